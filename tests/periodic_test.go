package tests

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestPeriodicJobStartTimes(t *testing.T) {
	for name, tc := range map[string]struct {
		repeater   string
		runs, want []int
	}{
		"fixed rate keeps to its grid":               {"fixed rate", []int{10, 59, 1}, []int{60, 120, 180, 240, 300, 360}},
		"fixed rate with runs as long as a period":   {"fixed rate", []int{60, 60}, []int{60, 120, 180, 240, 300, 360}},
		"fixed rate makes up for one missed run":     {"fixed rate", []int{200}, []int{60, 260, 300, 360}},
		"fixed rate late by whole periods":           {"fixed rate", []int{180}, []int{60, 240, 300, 360}},
		"fixed rate never overlaps its runs":         {"fixed rate", []int{90, 90, 90}, []int{60, 150, 240, 330, 360}},
		"fixed delay counts from the end of a run":   {"fixed delay", []int{10, 100}, []int{60, 130, 290, 350}},
		"a calendar is asked when the run has ended": {"calendar", []int{10, 130}, []int{60, 120, 300, 360}},
	} {
		bubble(t, name, func(t *testing.T) {
			fn, starts := timedRuns(tc.runs...)
			_, err := repeaters[tc.repeater](t.Context(), newScheduler(t, 4), fn)
			require.NoError(t, err)
			synctest.Sleep(6 * time.Minute)
			assert.Equal(t, tc.want, starts.all())
		})
	}
}

func TestFixedRateSkipsRunsMissedForWantOfAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		require.NoError(t, s.Execute(func() { time.Sleep(35 * time.Second) }))
		fn, starts := timedRuns()
		_, err := s.ScheduleAtFixedRate(t.Context(), -time.Second, 10*time.Second, fn)
		require.NoError(t, err)
		synctest.Sleep(50 * time.Second)
		assert.Equal(t, []int{35, 40, 50}, starts.all())
	})
}

func TestPeriodicJobGoesOnAfterAFailure(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		s, seen := watchedScheduler(t)
		runs := []action{lasting(0, errBoom), func(context.Context) error { panic(assert.AnError) }, acting(runtime.Goexit), context.Context.Err}
		job, err := repeat(t.Context(), s, func(ctx context.Context) error {
			run := runs[0]
			runs = runs[1:]
			return run(ctx)
		})
		require.NoError(t, err)
		synctest.Sleep(4 * time.Minute)

		handled := seen.handled.all()
		require.Len(t, handled, 3)
		for i, want := range []error{errBoom, assert.AnError, executor.ErrGoexit} {
			assert.ErrorIs(t, handled[i], want)
		}
		assert.False(t, isClosed(job.Done()))
		assert.NoError(t, job.Err())
		stats := requireBalanced(t, s.Pool)
		assert.EqualValues(t, 5, stats.Accepted, "each run counts as it is armed")
		assert.EqualValues(t, 4, stats.Completed)
		assert.EqualValues(t, 2, stats.Panicked)
	})
}

func TestPeriodicJobEndsBetweenRuns(t *testing.T) {
	for name, tc := range jobEndings {
		for state, wait := range map[string]time.Duration{"before its time": time.Second, "when due": time.Hour} {
			t.Run(name+" "+state, func(t *testing.T) {
				eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
					fn, starts := timedRuns()
					j := startRepeating(t, repeat, fn)
					synctest.Sleep(time.Minute)
					busy := occupy(t, j.pool, 1)
					synctest.Sleep(wait)
					tc.end(t, j)
					synctest.Wait()
					assert.ErrorIs(t, endedErr(t, j.job), tc.want)
					assert.Zero(t, j.pool.Stats().Delayed+j.pool.Stats().Queued)

					assert.False(t, j.job.Cancel())
					busy.open()
					synctest.Sleep(time.Hour)
					require.NoError(t, j.pool.Close())
					assert.ErrorIs(t, j.job.Err(), tc.want, "the first reason stands")
					assert.Equal(t, []int{60}, starts.all())
					assert.EqualValues(t, 1, requireBalanced(t, j.pool).Canceled)
				})
			})
		}
	}
}

func TestPeriodicJobEndsDuringARun(t *testing.T) {
	for name, tc := range jobEndings {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
				var interrupted journal[bool]
				j := startRepeating(t, repeat, func(ctx context.Context) error {
					time.Sleep(time.Second)
					interrupted.add(isClosed(ctx.Done()))
					return nil
				})
				synctest.Sleep(time.Minute)
				tc.end(t, j)
				synctest.Wait()
				assert.False(t, isClosed(j.job.Done()), "a run is in progress")
				synctest.Sleep(time.Second)
				assert.ErrorIs(t, endedErr(t, j.job), tc.want)
				synctest.Sleep(time.Hour)
				assert.Equal(t, []bool{tc.interrupts}, interrupted.all())
				assert.Zero(t, requireBalanced(t, j.pool).Delayed)
			})
		})
	}
}

func TestPeriodicJobCancelsItself(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		self := make(chan *executor.Job, 1)
		j := startRepeating(t, repeat, acting(func() {
			job := <-self
			assert.True(t, job.Cancel())
			assert.False(t, job.Cancel())
		}))
		self <- j.job
		<-j.job.Done()
		assert.ErrorIs(t, j.job.Err(), context.Canceled)
		assert.EqualValues(t, 1, requireBalanced(t, j.pool).Completed)
	})
}

func TestPeriodicJobFollowsTheContextOfTheTaskThatScheduledIt(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		s := newScheduler(t, 1)
		fn, starts := timedRuns()
		parent, err := executor.Submit(endingAfter(t, 150*time.Second), s.Pool, func(ctx context.Context) (*executor.Job, error) {
			return repeat(ctx, s, fn)
		})
		require.NoError(t, err)
		synctest.Sleep(150 * time.Second)
		assert.ErrorIs(t, endedErr(t, valueOf(t, parent)), context.DeadlineExceeded)
		assert.Equal(t, []int{60, 120}, starts.all())
	})
}

func TestPeriodicJobIsRefused(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		s := newScheduler(t, 1)
		_, err := repeat(endedContext(), s, succeed)
		assert.ErrorIs(t, err, context.Canceled)
		require.NoError(t, s.Close())
		_, err = repeat(t.Context(), s, succeed)
		assert.ErrorIs(t, err, executor.ErrShutdown)
		assert.Zero(t, s.Stats().Accepted)
	})
}

func TestJobThatIsAlwaysBehindSharesItsWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		_, err := s.ScheduleAtFixedRate(endingAfter(t, time.Hour), 0, time.Nanosecond, lasting(time.Second, nil))
		require.NoError(t, err)
		synctest.Sleep(time.Minute)
		valueOf(t, submit(t, s.Pool, returning(0)))
		assert.LessOrEqual(t, elapsed(), time.Minute+2*time.Second)
	})
}

func TestLateFixedRateRunWaitsFromTheLastTimeItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits journal[time.Duration]
		s := newScheduler(t, 1, executor.WithHooks(executor.Hooks{BeforeExecute: func(info executor.TaskInfo) { waits.add(info.Wait) }}))
		fn, _ := timedRuns(200)
		_, err := s.ScheduleAtFixedRate(t.Context(), 0, time.Minute, fn)
		require.NoError(t, err)
		synctest.Sleep(4 * time.Minute)
		assert.Equal(t, []time.Duration{0, 20 * time.Second, 0}, waits.all())
	})
}

func TestOrderlyStopOfAJobReportsNothing(t *testing.T) {
	stops := map[string]func(jobUnderTest){
		"Cancel":      func(j jobUnderTest) { j.job.Cancel() },
		"context":     func(j jobUnderTest) { j.cancel() },
		"deadline":    func(jobUnderTest) { time.Sleep(time.Hour) },
		"ShutdownNow": func(j jobUnderTest) { j.pool.ShutdownNow() },
	}
	answers := map[string]action{
		"its error":     context.Context.Err,
		"its cause":     context.Cause,
		"one wrapped":   func(ctx context.Context) error { return fmt.Errorf("syncing: %w", ctx.Err()) },
		"another error": lasting(0, errBoom),
	}
	each(t, union(repeaters, oneShot), func(t *testing.T, schedule repeater) {
		each(t, stops, func(t *testing.T, stop func(jobUnderTest)) {
			for name, answer := range answers {
				bubble(t, name, func(t *testing.T) {
					s, seen := watchedScheduler(t)
					ctx, cancel := context.WithCancelCause(within(t.Context(), t, time.Hour))
					job, err := schedule(ctx, s, func(ctx context.Context) error { <-ctx.Done(); return answer(ctx) })
					require.NoError(t, err)
					synctest.Sleep(time.Minute)
					stop(jobUnderTest{s.Pool, job, func() { cancel(assert.AnError) }})
					synctest.Wait()
					assert.Error(t, endedErr(t, job))
					if name == "another error" {
						assertReported(t, &seen.handled, errBoom)
					} else {
						assert.Empty(t, seen.handled.all())
					}
				})
			}
		})
	})
}

func TestJobThatWasNotStoppedReportsAContextsError(t *testing.T) {
	each(t, union(repeaters, oneShot), func(t *testing.T, schedule repeater) {
		eachBubble(t, map[string]error{"Canceled": context.Canceled, "DeadlineExceeded": context.DeadlineExceeded}, func(t *testing.T, failure error) {
			s, seen := watchedScheduler(t)
			require.NoError(t, errorOf(schedule(t.Context(), s, lasting(time.Minute, failure))))
			synctest.Sleep(90 * time.Second)
			require.NoError(t, s.Close())
			assertReported(t, &seen.handled, failure)
		})
	})
}

func TestPeriodicJobOfACancelledTaskIsRefusedLikeAnyOther(t *testing.T) {
	eachBubble(t, union(repeaters, oneShot), func(t *testing.T, repeat repeater) {
		s := newScheduler(t, 1)
		ctx, parent := runningTask(t.Context(), t, s.Pool)
		parent.Cancel()
		beginShutdown(s.Pool)
		assert.ErrorIs(t, errorOf(repeat(ctx, s, succeed)), context.Canceled)
	})
}

func TestPeriodicJobHasEndedOnceItsSubmitterIsCancelled(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		s := newScheduler(t, 2)
		ctx, parent := runningTask(t.Context(), t, s.Pool)
		job, err := repeat(ctx, s, acting(newGate(t).wait))
		require.NoError(t, err)
		synctest.Sleep(time.Hour)
		parent.Cancel()
		assert.False(t, job.Cancel())
	})
}
