package tests

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestComposedTaskIsATaskOfThePool(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		ctx := context.WithValue(endingAfter(t, time.Hour), contextKey("user"), "value")
		var own context.Context
		require.NoError(t, c.run(ctx, s, func(ctx context.Context) error {
			own = ctx
			return ctx.Err()
		}))

		assert.Equal(t, "value", own.Value(contextKey("user")))
		want, _ := ctx.Deadline()
		got, _ := own.Deadline()
		assert.Equal(t, want, got)
		assert.Error(t, own.Err(), "a task's context ends when it returns")
		assertReported(t, errorsIn(&seen.after), nil)
		assert.EqualValues(t, 1, s.Stats().Completed)
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Accepted)
	})
}

func TestComposedTaskFails(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		assert.ErrorIs(t, c.run(t.Context(), s, lasting(0, errBoom)), errBoom)
		assertReported(t, errorsIn(&seen.after), errBoom)
		if c.name == viaSchedule.name {
			assertReported(t, &seen.handled, errBoom)
		} else {
			assert.Empty(t, seen.handled.all(), "the caller has the error")
		}
		assert.Zero(t, requireBalanced(t, s.Pool).Panicked)
	})
}

func TestComposedTaskPanics(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		var panicked *executor.PanicError
		require.ErrorAs(t, c.run(t.Context(), s, func(context.Context) error { panic(errBoom) }), &panicked)
		assert.Equal(t, errBoom, panicked.Value)
		assert.Contains(t, string(panicked.Stack), "TestComposedTaskPanics")
		assertReported(t, &seen.handled, panicked)
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Panicked)
		assert.NoError(t, c.run(t.Context(), s, succeed))
	})
}

func TestComposedTaskCallsGoexit(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		assert.ErrorIs(t, c.run(t.Context(), s, acting(runtime.Goexit)), executor.ErrGoexit)
		assertReported(t, &seen.handled, executor.ErrGoexit)
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Panicked)
		assert.NoError(t, c.run(t.Context(), s, succeed))
	})
}

func TestComposingWithAnEndedContext(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		assert.ErrorIs(t, c.run(endedContext(), s, acting(mustNotRun(t))), context.Canceled)
		assert.Zero(t, requireBalanced(t, s.Pool).Accepted)
	})
}

func TestContextEndsWhileComposedTaskWaits(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		busy, elapsed := occupy(t, s.Pool, 1), startClock()
		assert.ErrorIs(t, c.run(endingAfter(t, time.Second), s, acting(mustNotRun(t))), context.DeadlineExceeded)
		assert.Equal(t, time.Second, elapsed())
		synctest.Sleep(0)
		assert.Zero(t, s.Stats().Queued, "its place is free while the worker is still busy")
		assert.Len(t, seen.dropped.all(), 1)
		busy.open()
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Canceled)
	})
}

func TestContextEndsWhileComposedTaskRuns(t *testing.T) {
	eachComposer(t, slices.Concat(submittingComposers, []composer{viaSchedule}), func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1, ignoreErrors()), startClock()
		assert.ErrorIs(t, c.run(endingAfter(t, time.Second), s, windingDown(time.Second), acting(mustNotRun(t))), context.DeadlineExceeded)
		assert.Equal(t, 2*time.Second, elapsed(), "the call outlasts the task that started")
		requireBalanced(t, s.Pool)
	})
}

func TestComposingAfterShutdown(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		busy := occupy(t, s.Pool, 1)
		beginShutdown(s.Pool)
		assert.ErrorIs(t, c.run(t.Context(), s, acting(mustNotRun(t))), executor.ErrShutdown)
		assert.EqualValues(t, 1, s.Stats().Rejected)
		busy.open()
		require.NoError(t, s.Close())
		assert.ErrorIs(t, c.run(t.Context(), s, acting(mustNotRun(t))), executor.ErrShutdown)
	})
}

func TestShutdownLetsComposedTaskRun(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		busy := occupy(t, s.Pool, 1)
		result := c.start(t.Context(), s, context.Context.Err)
		synctest.Sleep(time.Second)
		beginShutdown(s.Pool)
		synctest.Sleep(time.Second)
		assert.Empty(t, result)
		busy.open()
		require.NoError(t, s.Close())
		assert.NoError(t, <-result)
		assert.EqualValues(t, 2, s.Stats().Completed)
	})
}

func TestShutdownNowHandsBackComposedTask(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		busy, runs := occupy(t, s.Pool, 1), 0
		result := c.start(t.Context(), s, acting(func() { runs++ }))
		synctest.Sleep(time.Second)
		left := s.ShutdownNow()
		assert.ErrorIs(t, <-result, executor.ErrStopped)
		assertReported(t, errorsIn(&seen.dropped), executor.ErrStopped)
		busy.open()
		require.NoError(t, s.Close())
		assert.Zero(t, runs)

		require.Len(t, left, 1)
		body := left[0].Detach()
		body()
		body()
		if c.is(viaCall, viaFor) {
			assert.Zero(t, runs, "the function ran after its caller had gone on")
		} else {
			assert.Equal(t, 1, runs)
		}
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Canceled)
	})
}

func TestShutdownNowInterruptsComposedTask(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1, ignoreErrors()), startClock()
		result := c.start(t.Context(), s, windingDown(time.Second))
		synctest.Sleep(time.Second)
		assert.Empty(t, s.ShutdownNow())
		assert.ErrorIs(t, <-result, executor.ErrStopped)
		assert.Equal(t, 2*time.Second, elapsed())
	})
}

func TestComposersWaitForRoomWhateverThePolicy(t *testing.T) {
	for name, policy := range builtInPolicies {
		t.Run(name, func(t *testing.T) {
			eachComposer(t, slices.Concat(submittingComposers, []composer{viaSubmitAfter, viaSchedule}), func(t *testing.T, c composer) {
				s := newScheduler(t, 1, withBound(1), executor.WithPolicy(policy))
				busy := occupy(t, s.Pool, 2)
				var ran journal[int]
				result := c.start(t.Context(), s, acting(ran.adding(1)), acting(ran.adding(2)), acting(ran.adding(3)))
				synctest.Sleep(time.Hour)
				assert.Empty(t, result)
				assert.Empty(t, ran.all())

				busy.open()
				assert.NoError(t, <-result)
				assert.Equal(t, []int{1, 2, 3}, ran.all())
				stats := requireBalanced(t, s.Pool)
				c.assertCompleted(t, 5, stats)
				assert.Zero(t, stats.Rejected)
			})
		})
	}
}

func TestComposersStopWaitingForRoom(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*executor.Pool, context.CancelFunc)
		want error
	}{
		"context":     {func(_ *executor.Pool, cancel context.CancelFunc) { cancel() }, context.Canceled},
		"Shutdown":    {func(p *executor.Pool, _ context.CancelFunc) { beginShutdown(p) }, executor.ErrShutdown},
		"ShutdownNow": {func(p *executor.Pool, _ context.CancelFunc) { p.ShutdownNow() }, executor.ErrShutdown},
	} {
		t.Run(name, func(t *testing.T) {
			eachComposer(t, submittingComposers, func(t *testing.T, c composer) {
				s := newScheduler(t, 1, withBound(1))
				busy := occupy(t, s.Pool, 2)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				result := c.start(ctx, s, acting(mustNotRun(t)), acting(mustNotRun(t)))
				synctest.Sleep(time.Second)
				assert.Equal(t, 1, s.Stats().Blocked)

				tc.end(s.Pool, cancel)
				assert.ErrorIs(t, <-result, tc.want)
				assert.Zero(t, s.Stats().Blocked)
				busy.open()
				assert.EqualValues(t, 2, requireBalanced(t, s.Pool).Accepted)
			})
		})
	}
}

func TestDiscardOldestIsAnErrorToComposers(t *testing.T) {
	eachComposer(t, slices.Concat(submittingComposers, []composer{viaAsCompleted}), func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t, withBound(1), executor.WithPolicy(executor.DiscardOldest))
		busy := occupy(t, s.Pool, 1)
		result := c.start(t.Context(), s, acting(mustNotRun(t)))
		synctest.Sleep(time.Second)
		require.NoError(t, s.Execute(noop))
		assert.ErrorIs(t, <-result, executor.ErrDiscarded)
		assertReported(t, errorsIn(&seen.dropped), executor.ErrDiscarded)
		busy.open()
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Discarded)
	})
}

func TestWorkSubmittedByComposedTaskOutlivesIt(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1), startClock()
		var child *executor.Future[int]
		require.NoError(t, c.run(endingAfter(t, time.Hour), s, func(ctx context.Context) (err error) {
			child, err = executor.Submit(ctx, s.Pool, yielding(0, windingDown(time.Second)))
			return err
		}))
		_, err := child.Get(t.Context())
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Hour+time.Second, elapsed())
	})
}
