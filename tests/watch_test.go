package tests

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestNothingIsRefusedForAPlaceWhoseTasksContextHasEnded(t *testing.T) {
	each(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
			p, g := saturatedPool(t, policy, kind.option(2), ignoreErrors())
			oldest := submit(t, p, returning(0))
			const rounds = 30
			for n := range rounds {
				ctx, cancel := context.WithCancel(t.Context())
				require.NoError(t, []starter{starters["Submit"], starters["ExecuteContext"], starters["Group"]}[n%3](ctx, asScheduler(p), acting(mustNotRun(t))))
				cancel() // Its watcher has not had a turn by the next submission.
			}
			last := submit(t, p, returning(0))
			g.open()
			assert.NoError(t, errors.Join(errorOf(oldest.Get(t.Context())), errorOf(last.Get(t.Context()))))
			assert.EqualValues(t, rounds, requireBalanced(t, p).Canceled)
		})
	})
}

func TestPlaceOfAnEndedContextIsFoundAmongMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 1024
		p, _ := saturatedPool(t, executor.Abort, withBound(capacity))
		cancels := make([]context.CancelFunc, capacity)
		enqueue := func(i int) {
			var ctx context.Context
			ctx, cancels[i] = context.WithCancel(t.Context())
			require.NoError(t, errorOf(executor.Submit(ctx, p, returning(0))))
		}
		for i := range cancels {
			enqueue(i)
		}
		for round := range 100 {
			i := round * 101 % capacity
			cancels[i]()
			enqueue(i)
		}
		assert.ErrorIs(t, p.Execute(noop), executor.ErrSaturated)
	})
}

func TestSlowDroppedHookDoesNotHoldUpTheSubmitterThatWantedThePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.Abort, withBound(1), executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { time.Sleep(time.Second) }}))
		elapsed := startClock()
		for range 10 {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, errorOf(executor.Submit(ctx, p, calling(mustNotRun(t)))))
			cancel()
		}
		assert.Zero(t, elapsed())
	})
}

func TestWaitReturnsAtOnceForATaskWhoseContextHasEnded(t *testing.T) {
	each(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, waiters, func(t *testing.T, start waiter) {
			s, elapsed := kind.make(t), startClock()
			own, _ := runningTask(t.Context(), t, s.Pool)
			for _, waitCtx := range []context.Context{t.Context(), own} {
				ctx, cancel := context.WithCancel(context.Background())
				wait := start(ctx, s.Pool, acting(mustNotRun(t)))
				cancel()
				assert.Equal(t, context.Canceled, wait(waitCtx))
			}
			assert.Zero(t, elapsed())
			assert.Zero(t, s.Stats().Queued)
		})
	})
}

func TestASlowDroppedHookKeepsNoOtherTaskInItsPlace(t *testing.T) {
	eachBubble(t, map[string]func(*testing.T) (context.Context, func()){
		"their context ends": func(t *testing.T) (context.Context, func()) { return context.WithCancel(t.Context()) },
		"their submitter is cancelled": func(t *testing.T) (context.Context, func()) {
			ctx, submitter := runningTask(t.Context(), t, newFixed(t, 1))
			return ctx, func() { submitter.Cancel() }
		},
	}, func(t *testing.T, cancelable func(*testing.T) (context.Context, func())) {
		hook := make(chan struct{})
		defer close(hook)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { <-hook }}))
		occupy(t, p, 1)
		ctx, cancel := cancelable(t)
		for range 10 {
			_, err := executor.Submit(ctx, p, returning(0))
			require.NoError(t, err)
		}
		go cancel()
		synctest.Wait()
		assert.Zero(t, p.Stats().Queued)
	})
}

func TestWaitingTaskWhoseContextEndsFreesItsPlace(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(4))
		shared, cancel := context.WithCancel(t.Context())
		timed, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		var futures []*executor.Future[int]
		for _, ctx := range []context.Context{shared, timed, context.WithValue(shared, requestKey, "r1")} {
			f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
			require.NoError(t, err)
			futures = append(futures, f)
		}
		survivor := submit(t, p, returning(7))

		cancel()
		synctest.Wait()
		assert.Equal(t, 2, fill(t, p))
		assert.Equal(t, context.Canceled, settledErr(t, futures[0]))
		assert.Equal(t, context.Canceled, settledErr(t, futures[2]))
		advance(time.Second)
		assert.Equal(t, 1, fill(t, p))
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, futures[1]))

		g.open()
		assert.Equal(t, 7, valueOf(t, survivor))
		assert.EqualValues(t, 3, requireBalanced(t, p).Canceled)
	})
}

func TestTaskNeverStartsAfterItsContextHasEnded(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2), ignoreErrors())
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			g := newGate(t)
			// The worker reaches the second task before any watcher of the context has run.
			require.NoError(t, p.Execute(func() { g.wait(); cancel() }))
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { mustNotRun(t)() }))
			g.open()
			requireBalanced(t, p)
		}
		assert.EqualValues(t, 50, p.Stats().Canceled)
	})
}

func TestContextIsWatchedAgainAfterItsEarlierTasksHaveRun(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		ctx, cancel := context.WithCancel(t.Context())
		for range 3 {
			returnedTaskContext(ctx, t, p)
			synctest.Wait()
		}
		occupy(t, p, 1)
		f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		assert.Zero(t, p.Stats().Queued)
		assert.Equal(t, context.Canceled, settledErr(t, f))
	})
}

func TestFirstCancelledTaskWithoutAFutureIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p := newFixed(t, 1, handler)
		occupy(t, p, 1)
		cancelWhileWaiting := func(enqueue func(context.Context) error) {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, enqueue(ctx))
			cancel()
			synctest.Wait()
		}

		cancelWhileWaiting(func(ctx context.Context) error {
			_, err := executor.Submit(ctx, p, returning(1))
			return err
		})
		assert.Empty(t, errs.all(), "a future tells its own story")

		for range 3 {
			cancelWhileWaiting(func(ctx context.Context) error { return p.ExecuteContext(ctx, func(context.Context) {}) })
		}
		require.Len(t, errs.all(), 1)
		assert.ErrorIs(t, errs.all()[0], context.Canceled)
		assert.ErrorContains(t, errs.all()[0], "context.WithoutCancel")
		assert.EqualValues(t, 4, p.Stats().Canceled)
	})
}
