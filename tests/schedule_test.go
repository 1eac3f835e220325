package tests

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestDelayedTaskStartsWhenDueAndNotBefore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		job := scheduleOnce(t, s, time.Hour, succeed)
		f, err := executor.SubmitAfter(t.Context(), s, time.Hour, returning("due"))
		require.NoError(t, err)

		stats := requireBalanced(t, s.Pool)
		assert.Equal(t, 2, stats.Delayed, "WaitIdle does not wait for tasks that are not due")
		assert.Zero(t, stats.Queued)
		synctest.Sleep(time.Hour - time.Nanosecond)
		assert.Zero(t, s.Stats().Completed)
		assert.False(t, isClosed(job.Done()))
		assert.NoError(t, job.Err())

		synctest.Sleep(time.Nanosecond)
		assert.NoError(t, settledErr(t, f))
		assert.Equal(t, "due", valueOf(t, f))
		assert.False(t, job.Cancel())
		assert.NoError(t, endedErr(t, job))
		assert.Zero(t, s.Stats().Delayed)
	})
}

func TestDelayedTasksStartByDueTimeThenBySubmission(t *testing.T) {
	for name, blocked := range map[string]time.Duration{"idle worker": 0, "busy worker": 10500 * time.Millisecond} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				s, elapsed := newScheduler(t, 1, kind.option(3)), startClock()
				require.NoError(t, s.Execute(func() { time.Sleep(blocked) }))
				type start struct {
					id int
					at time.Duration
				}
				var want []start
				var got journal[start]
				jobs, random := make([]*executor.Job, 200), rand.New(rand.NewPCG(1, 2))
				for id := range jobs {
					delay := time.Duration(1+random.IntN(20)) * time.Second
					jobs[id] = scheduleOnce(t, s, delay, acting(func() { got.add(start{id, elapsed()}) }))
					want = append(want, start{id, delay})
				}
				want = slices.DeleteFunc(want, func(s start) bool { return random.IntN(3) == 0 && jobs[s.id].Cancel() })
				slices.SortStableFunc(want, func(a, b start) int { return cmp.Compare(a.at, b.at) })
				for i := range want {
					want[i].at = max(want[i].at, blocked)
				}
				synctest.Sleep(time.Minute)
				assert.Equal(t, want, got.all())
			})
		})
	}
}

func TestNegativeDelayIsZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		busy := occupy(t, s.Pool, 1)
		var ran journal[time.Duration]
		delays := []time.Duration{0, -time.Hour, math.MinInt64, 0}
		for _, delay := range delays {
			scheduleOnce(t, s, delay, acting(ran.adding(delay)))
		}
		busy.open()
		requireBalanced(t, s.Pool)
		assert.Equal(t, delays, ran.all())
	})
}

func TestLargestDelayHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		synctest.Sleep(time.Hour)
		var ran journal[string]
		scheduleOnce(t, s, math.MaxInt64, acting(ran.adding("never")))
		_, err := s.ScheduleAtFixedRate(t.Context(), time.Second, math.MaxInt64, acting(ran.adding("rate")))
		require.NoError(t, err)
		_, err = s.ScheduleWithFixedDelay(t.Context(), 2*time.Second, math.MaxInt64, acting(ran.adding("delay")))
		require.NoError(t, err)
		_, err = s.ScheduleOn(t.Context(), calendarFunc(func(now time.Time) time.Time { return now.AddDate(5000, 0, 0) }), acting(ran.adding("never")))
		require.NoError(t, err)
		scheduleOnce(t, s, time.Minute, acting(ran.adding("soon")))
		synctest.Sleep(100 * 365 * 24 * time.Hour)
		assert.Equal(t, []string{"rate", "delay", "soon"}, ran.all())
		assert.Equal(t, 4, s.Stats().Delayed)
	})
}

func TestTasksDueTogetherUseEveryWorker(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		s, held := newScheduler(t, 4, kind.option(1), executor.WithCoreTimeout()), newGate(t)
		s.Prestart()
		for range 6 {
			scheduleOnce(t, s, time.Hour, acting(held.wait))
		}
		synctest.Sleep(time.Hour - 1)
		assert.Zero(t, s.Stats().Workers, "waiting for a timer takes no worker")
		synctest.Sleep(1)
		assert.EqualValues(t, 4, held.arrived.Load())
		assert.Equal(t, 2, s.Stats().Queued)
	})
}

func TestDueTaskIsNeverDiscarded(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		s := newScheduler(t, 1, kind.option(2), executor.WithPolicy(executor.DiscardOldest))
		busy := occupy(t, s.Pool, 1)
		var ran journal[int]
		for n := range 4 {
			scheduleOnce(t, s, time.Second, acting(ran.adding(n)))
		}
		if synctest.Sleep(time.Second); kind.name == unboundedKind.name { // It had room to spare when they fell due.
			require.NoError(t, s.SetQueueCapacity(4))
		}
		for range 10 {
			require.NoError(t, s.Execute(noop))
		}
		busy.open()
		requireBalanced(t, s.Pool)
		assert.Equal(t, []int{0, 1, 2, 3}, ran.all())
	})
}

func TestWaitOfDelayedTaskCountsFromItsDueTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits journal[time.Duration]
		s := newScheduler(t, 1, executor.WithHooks(executor.Hooks{BeforeExecute: func(info executor.TaskInfo) { waits.add(info.Wait) }}))
		scheduleOnce(t, s, time.Hour, lasting(time.Minute, nil))
		scheduleOnce(t, s, time.Hour+time.Second, succeed)
		synctest.Sleep(time.Hour - time.Second)
		assert.Zero(t, s.OldestWait())
		synctest.Sleep(11 * time.Second)
		assert.Equal(t, 9*time.Second, s.OldestWait())
		require.NoError(t, s.Close())
		assert.Equal(t, []time.Duration{0, 59 * time.Second}, waits.all())
	})
}

func TestCancellingFreesADelayedTaskAtOnce(t *testing.T) {
	for name, wait := range map[string]time.Duration{"not yet due": time.Second, "due": time.Hour} {
		bubble(t, name, func(t *testing.T) {
			s, seen := watchedScheduler(t)
			busy := occupy(t, s.Pool, 1)
			job := scheduleOnce(t, s, time.Minute, acting(mustNotRun(t)))
			f, err := executor.SubmitAfter(t.Context(), s, time.Minute, calling(mustNotRun(t)))
			require.NoError(t, err)
			synctest.Sleep(wait)

			assert.True(t, job.Cancel())
			assert.True(t, f.Cancel())
			assert.Zero(t, s.Stats().Delayed+s.Stats().Queued)
			assert.False(t, job.Cancel())
			assert.ErrorIs(t, endedErr(t, job), context.Canceled)
			assert.ErrorIs(t, settledErr(t, f), context.Canceled)
			assert.Len(t, seen.dropped.all(), 2)
			assert.Empty(t, seen.handled.all())
			busy.open()
			synctest.Sleep(time.Hour)
			assert.EqualValues(t, 2, requireBalanced(t, s.Pool).Canceled)
		})
	}
}

func TestCancellingARunningOneShotInterruptsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := scheduleOnce(t, newScheduler(t, 1, ignoreErrors()), 0, func(ctx context.Context) error {
			_ = windingDown(time.Second)(ctx)
			return errBoom
		})
		synctest.Wait()
		assert.False(t, job.Cancel(), "it kept no run from starting")
		synctest.Wait()
		assert.False(t, isClosed(job.Done()))
		synctest.Sleep(time.Second)
		assert.ErrorIs(t, endedErr(t, job), errBoom)
	})
}

func TestShutdownLetsOneShotsRunWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		jobs := []*executor.Job{scheduleOnce(t, s, time.Minute, succeed), scheduleOnce(t, s, time.Hour, succeed)}
		embedded := s.Pool
		require.NoError(t, embedded.Close())
		assert.Equal(t, time.Hour, elapsed())
		for _, job := range jobs {
			assert.NoError(t, endedErr(t, job))
		}
	})
}

func TestShutdownEndsWhenTheLastOneShotIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		job := scheduleOnce(t, s, time.Hour, acting(mustNotRun(t)))
		time.AfterFunc(time.Second, func() { job.Cancel() })
		expiring, err := s.Schedule(endingAfter(t, time.Minute), time.Hour, acting(mustNotRun(t)))
		require.NoError(t, err)
		require.NoError(t, s.Close())
		assert.Equal(t, time.Minute, elapsed())
		assert.ErrorIs(t, endedErr(t, expiring), context.DeadlineExceeded)
	})
}

func TestCancelDelayedOnShutdownSparesDueTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1, executor.WithCancelDelayedOnShutdown())
		busy := occupy(t, s.Pool, 1)
		due, later := scheduleOnce(t, s, time.Second, succeed), scheduleOnce(t, s, time.Hour, acting(mustNotRun(t)))
		f, err := executor.SubmitAfter(t.Context(), s, time.Hour, calling(mustNotRun(t)))
		require.NoError(t, err)
		time.Sleep(time.Second)

		beginShutdown(s.Pool)
		assert.ErrorIs(t, endedErr(t, later), executor.ErrShutdown)
		assert.ErrorIs(t, settledErr(t, f), executor.ErrShutdown)
		busy.open()
		require.NoError(t, s.Close())
		assert.NoError(t, endedErr(t, due))
		assert.EqualValues(t, 2, requireBalanced(t, s.Pool).Canceled)
	})
}

func TestShutdownNowHandsBackDelayedTasksLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		busy := occupy(t, s.Pool, 1)
		var ran journal[int]
		var jobs []*executor.Job
		for _, hours := range []int{3, 1, 4, 2} {
			jobs = append(jobs, scheduleOnce(t, s, time.Duration(hours)*time.Hour, acting(ran.adding(hours))))
		}
		require.NoError(t, s.Execute(ran.adding(0)))
		beginShutdown(s.Pool)
		left := s.ShutdownNow()
		busy.open()
		synctest.Sleep(24 * time.Hour)
		assert.Empty(t, ran.all())
		for _, job := range jobs {
			assert.ErrorIs(t, endedErr(t, job), executor.ErrStopped)
		}
		for _, task := range left {
			task.Detach()()
		}
		assert.Equal(t, []int{0, 1, 2, 3, 4}, ran.all())
		assert.Zero(t, requireBalanced(t, s.Pool).Delayed)
	})
}

func TestTaskWaitingForADelayedTaskDoesNotStartItEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			var futures []*executor.Future[int]
			for _, delay := range []time.Duration{time.Hour, time.Minute, time.Second} {
				f, err := executor.SubmitAfter(ctx, s, delay, calling(func() { assert.Equal(t, delay, elapsed()) }))
				assert.NoError(t, err)
				futures = append(futures, f)
			}
			_, err := futures[2].Get(ctx)
			_, errs := completions(ctx, futures...)
			assert.Equal(t, []error{nil, nil, nil}, errs)
			assert.NoError(t, err)
		})
	})
}

func TestCrowdOfTasksDueTogetherStartsOnTimeAndInOrder(t *testing.T) {
	eachQueue(t, builtInOf(allKinds), func(t *testing.T, kind queueKind) {
		const tasks = 2000
		s, elapsed := newScheduler(t, 1, kind.option(4)), startClock()
		var order journal[int]
		for _, n := range span(1, tasks) {
			scheduleOnce(t, s, time.Second, acting(order.adding(n)))
		}
		time.Sleep(time.Second) // WaitIdle then races with the alarm, and must count the tasks as due.
		assert.EqualValues(t, tasks, requireBalanced(t, s.Pool).Completed)
		assert.Equal(t, time.Second, elapsed())
		assert.Equal(t, span(1, tasks), order.all())
	})
}
