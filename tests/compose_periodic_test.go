package tests

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

type calendarFunc func(time.Time) time.Time

func (f calendarFunc) Next(after time.Time) time.Time { return f(after) }

// onTheMinute is the calendar of the cron line "* * * * *". The fake clock starts on a whole minute.
var onTheMinute = calendarFunc(func(after time.Time) time.Time { return after.Truncate(time.Minute).Add(time.Minute) })

// A repeater schedules a job that first runs in a minute, and then about once a minute.
type repeater func(context.Context, *executor.ScheduledPool, action) (*executor.Job, error)

var repeaters = map[string]repeater{
	"fixed rate": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleAtFixedRate(ctx, time.Minute, time.Minute, fn)
	},
	"fixed delay": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleWithFixedDelay(ctx, time.Minute, time.Minute, fn)
	},
	"calendar": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleOn(ctx, onTheMinute, fn)
	},
}

func eachRepeater(t *testing.T, test func(t *testing.T, repeat repeater)) {
	t.Helper()
	for name, repeat := range repeaters {
		bubble(t, name, func(t *testing.T) { test(t, repeat) })
	}
}

// timedRuns returns a job whose first runs take the given numbers of seconds, and the second at which each run starts.
func timedRuns(seconds ...int) (action, *journal[int]) {
	starts, elapsed := new(journal[int]), startClock()
	return acting(func() {
		starts.add(int(elapsed() / time.Second))
		if len(seconds) > 0 {
			time.Sleep(time.Duration(seconds[0]) * time.Second)
			seconds = seconds[1:]
		}
	}), starts
}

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
			advance(6 * time.Minute)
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
		advance(50 * time.Second)
		assert.Equal(t, []int{35, 40, 50}, starts.all())
	})
}

func TestPeriodicJobGoesOnAfterAFailure(t *testing.T) {
	eachRepeater(t, func(t *testing.T, repeat repeater) {
		s, seen := watchedScheduler(t)
		runs := []action{lasting(0, errBoom), func(context.Context) error { panic(assert.AnError) }, acting(runtime.Goexit), context.Context.Err}
		job, err := repeat(t.Context(), s, func(ctx context.Context) error {
			run := runs[0]
			runs = runs[1:]
			return run(ctx)
		})
		require.NoError(t, err)
		advance(4 * time.Minute)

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

type jobUnderTest struct {
	pool   *executor.Pool
	job    *executor.Job
	cancel context.CancelFunc
}

var jobEndings = map[string]struct {
	end        func(*testing.T, jobUnderTest)
	want       error
	interrupts bool
}{
	"Cancel":      {func(t *testing.T, j jobUnderTest) { assert.True(t, j.job.Cancel()) }, context.Canceled, true},
	"context":     {func(_ *testing.T, j jobUnderTest) { j.cancel() }, context.Canceled, true},
	"Shutdown":    {func(_ *testing.T, j jobUnderTest) { beginShutdown(j.pool) }, executor.ErrShutdown, false},
	"ShutdownNow": {func(_ *testing.T, j jobUnderTest) { j.pool.ShutdownNow() }, executor.ErrStopped, true},
}

func startRepeating(t *testing.T, repeat repeater, fn action) jobUnderTest {
	s := newScheduler(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	job, err := repeat(ctx, s, fn)
	require.NoError(t, err)
	return jobUnderTest{s.Pool, job, cancel}
}

func TestPeriodicJobEndsBetweenRuns(t *testing.T) {
	for name, tc := range jobEndings {
		for state, wait := range map[string]time.Duration{"before its time": time.Second, "when due": time.Hour} {
			t.Run(name+" "+state, func(t *testing.T) {
				eachRepeater(t, func(t *testing.T, repeat repeater) {
					fn, starts := timedRuns()
					j := startRepeating(t, repeat, fn)
					advance(time.Minute)
					busy := occupy(t, j.pool, 1)
					advance(wait)
					tc.end(t, j)
					synctest.Wait()
					assert.ErrorIs(t, endedErr(t, j.job), tc.want)
					assert.Zero(t, j.pool.Stats().Delayed+j.pool.Stats().Queued)

					assert.False(t, j.job.Cancel())
					busy.open()
					advance(time.Hour)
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
			eachRepeater(t, func(t *testing.T, repeat repeater) {
				var interrupted journal[bool]
				j := startRepeating(t, repeat, func(ctx context.Context) error {
					time.Sleep(time.Second)
					interrupted.add(isClosed(ctx.Done()))
					return nil
				})
				advance(time.Minute)
				tc.end(t, j)
				synctest.Wait()
				assert.False(t, isClosed(j.job.Done()), "a run is in progress")
				advance(time.Second)
				assert.ErrorIs(t, endedErr(t, j.job), tc.want)
				advance(time.Hour)
				assert.Equal(t, []bool{tc.interrupts}, interrupted.all())
				assert.Zero(t, requireBalanced(t, j.pool).Delayed)
			})
		})
	}
}

func TestPeriodicJobCancelsItself(t *testing.T) {
	eachRepeater(t, func(t *testing.T, repeat repeater) {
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
	eachRepeater(t, func(t *testing.T, repeat repeater) {
		s := newScheduler(t, 1)
		fn, starts := timedRuns()
		parent, err := executor.Submit(endingAfter(t, 150*time.Second), s.Pool, func(ctx context.Context) (*executor.Job, error) {
			return repeat(ctx, s, fn)
		})
		require.NoError(t, err)
		advance(150 * time.Second)
		assert.ErrorIs(t, endedErr(t, valueOf(t, parent)), context.DeadlineExceeded)
		assert.Equal(t, []int{60, 120}, starts.all())
	})
}

func TestPeriodicJobIsRefused(t *testing.T) {
	eachRepeater(t, func(t *testing.T, repeat repeater) {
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
		advance(time.Minute)
		valueOf(t, submit(t, s.Pool, returning(0)))
		assert.LessOrEqual(t, elapsed(), time.Minute+2*time.Second)
	})
}

// timetable is a calendar of the given seconds from now, after which it answers the zero time.
func timetable(seconds ...time.Duration) executor.Calendar {
	start := time.Now()
	return calendarFunc(func(after time.Time) time.Time {
		i := slices.IndexFunc(seconds, func(n time.Duration) bool { return start.Add(n * time.Second).After(after) })
		if i < 0 {
			return time.Time{}
		}
		return start.Add(seconds[i] * time.Second)
	})
}

func TestCalendarJobEndsAtTheZeroTime(t *testing.T) {
	for _, times := range [][]time.Duration{nil, {5}, {5, 7, 30}} {
		synctest.Test(t, func(t *testing.T) {
			s, elapsed := newScheduler(t, 1, ignoreErrors()), startClock()
			var starts journal[time.Duration]
			job, err := s.ScheduleOn(t.Context(), timetable(times...), func(context.Context) error {
				starts.add(elapsed() / time.Second)
				return errBoom
			})
			require.NoError(t, err)
			<-job.Done()
			assert.NoError(t, job.Err())
			assert.False(t, job.Cancel())
			assert.Equal(t, times, starts.all())
			assert.EqualValues(t, len(times), requireBalanced(t, s.Pool).Accepted)
		})
	}
}

func TestCalendarJobNeverRunsTwiceForOneTime(t *testing.T) {
	bubble(t, "a calendar that answers the time it is asked about", func(t *testing.T) {
		inclusive := calendarFunc(func(after time.Time) time.Time { return onTheMinute(after.Add(-time.Nanosecond)) })
		advance(time.Second)
		fn, starts := timedRuns()
		_, err := newScheduler(t, 1).ScheduleOn(t.Context(), inclusive, fn)
		require.NoError(t, err)
		advance(3 * time.Minute)
		assert.Equal(t, []int{59, 119, 179}, starts.all())
	})
	bubble(t, "a calendar that is stuck", func(t *testing.T) {
		only := time.Now().Add(time.Minute)
		fn, starts := timedRuns()
		job, err := newScheduler(t, 1, ignoreErrors()).ScheduleOn(t.Context(), calendarFunc(func(time.Time) time.Time { return only }), fn)
		require.NoError(t, err)
		<-job.Done()
		assert.ErrorIs(t, job.Err(), executor.ErrInvalid)
		assert.Equal(t, []int{60}, starts.all())
	})
}

func TestCalendarThatPanicsEndsOnlyItsJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, seen := watchedScheduler(t)
		job, err := s.ScheduleOn(t.Context(), calendarFunc(func(after time.Time) time.Time {
			if s.Stats().Accepted > 0 {
				panic(errBoom)
			}
			return onTheMinute(after)
		}), succeed)
		require.NoError(t, err)
		<-job.Done()
		assert.ErrorIs(t, job.Err(), errBoom)
		assert.NoError(t, viaSchedule.run(t.Context(), s, succeed))
		assertOnlyError(t, &seen.handled, errBoom)
	})
}

func TestPeriodicJobEndsWhileItsCalendarIsAsked(t *testing.T) {
	// The calendar is asked between one run and the next, when there is no run to cancel.
	for name, tc := range jobEndings {
		bubble(t, name, func(t *testing.T) {
			self := make(chan jobUnderTest, 1)
			fn, starts := timedRuns()
			j := startRepeating(t, func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
				return s.ScheduleOn(ctx, calendarFunc(func(after time.Time) time.Time {
					if len(starts.all()) > 0 {
						tc.end(t, <-self)
					}
					return onTheMinute(after)
				}), fn)
			}, fn)
			self <- j
			advance(time.Minute)
			assert.ErrorIs(t, endedErr(t, j.job), tc.want)
			advance(time.Hour)
			assert.Equal(t, []int{60}, starts.all())
			assert.Zero(t, requireBalanced(t, j.pool).Delayed)
		})
	}
}

func TestLateFixedRateRunWaitsFromTheLastTimeItMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits journal[time.Duration]
		s := newScheduler(t, 1, executor.WithHooks(executor.Hooks{BeforeExecute: func(info executor.TaskInfo) { waits.add(info.Wait) }}))
		fn, _ := timedRuns(200)
		_, err := s.ScheduleAtFixedRate(t.Context(), 0, time.Minute, fn)
		require.NoError(t, err)
		advance(4 * time.Minute)
		assert.Equal(t, []time.Duration{0, 20 * time.Second, 0}, waits.all())
	})
}

// oneShot schedules a job that runs once, in a minute.
var oneShot = map[string]repeater{"one-shot": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
	return s.Schedule(ctx, time.Minute, fn)
}}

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
					advance(time.Minute)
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
			advance(90 * time.Second)
			require.NoError(t, s.Close())
			assertReported(t, &seen.handled, failure)
		})
	})
}
