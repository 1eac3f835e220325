package tests

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestFutureAnswersEveryWaiter(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		g := newGate(t)
		f := submit(t, p, func(context.Context) (string, error) { g.wait(); return "done", nil })
		var answers journal[string]
		for _, ctx := range []context.Context{context.Background(), context.Background(), t.Context(), t.Context()} {
			go func() {
				v, _ := f.Get(ctx)
				answers.add(v)
			}()
		}
		synctest.Wait()
		done := f.Done()
		assert.False(t, isClosed(done))
		assert.Empty(t, answers.all())

		g.open()
		synctest.Wait()
		assert.True(t, isClosed(done))
		assert.Equal(t, []string{"done", "done", "done", "done"}, answers.all())
		assert.Equal(t, "done", valueOf(t, f))
	})
}

func TestFutureSettlesAfterTheHookTheHandlerAndTheCounts(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		var steps journal[string]
		slowly := func(step string) { time.Sleep(time.Second); steps.add(step) }
		p := newFixed(t, 1,
			executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) { slowly("hook") }}),
			executor.WithErrorHandler(func(error) { slowly("handler") }))
		<-submit(t, p, calling(func() { defer slowly("task"); m.happen() })).Done()
		assert.ElementsMatch(t, []string{"task", "hook", "handler"}, steps.all())
		assert.EqualValues(t, 1, p.Stats().Panicked)
	})
	bubble(t, "return", func(t *testing.T) {
		p := newFixed(t, 2)
		for n := range scaled(3000) {
			<-submit(t, p, returning(n)).Done()
			require.EqualValues(t, n+1, p.Stats().Completed)
		}
	})
}

func TestGetGivesUpWithItsOwnContextAndLeavesTheTaskAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		slow := func(ctx context.Context) (int, error) { time.Sleep(time.Minute); return 7, ctx.Err() }
		running, waiting := submit(t, p, slow), submit(t, p, slow)
		for _, f := range []*executor.Future[int]{running, waiting} {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			v, err := f.Get(ctx)
			cancel()
			assert.Zero(t, v)
			assert.Equal(t, context.DeadlineExceeded, err)
		}
		assert.Equal(t, 7, valueOf(t, running))
		assert.Equal(t, 7, valueOf(t, waiting))
	})
}

func TestSettledFutureAnswersAnEndedContext(t *testing.T) {
	f := submit(t, newFixed(t, 1), returning(7))
	<-f.Done()
	for range 100 { // a bare select would pick either side
		v, err := f.Get(endedContext())
		require.NoError(t, err)
		require.Equal(t, 7, v)
	}
}

func TestCancelFreesTheWaitingTasksPlaceAtOnce(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		for doomed := range 3 {
			p, g := saturatedPool(t, executor.Abort, kind.option(3))
			var ran journal[int]
			var futures []*executor.Future[int]
			for n := range 3 {
				futures = append(futures, submit(t, p, calling(ran.adding(n))))
			}

			require.True(t, futures[doomed].Cancel())
			assert.Equal(t, 1, fill(t, p))
			assert.Equal(t, context.Canceled, settledErr(t, futures[doomed]))
			assert.False(t, futures[doomed].Cancel())

			g.open()
			assert.EqualValues(t, 1, requireBalanced(t, p).Canceled)
			assert.Equal(t, append(span(0, doomed-1), span(doomed+1, 2)...), ran.all())

			occupy(t, p, 1)
			assert.Equal(t, 3, fill(t, p), "the place is given back only once")
		}
	})
}

func TestCancelOfAStartedTaskKeepsWhatItReturns(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		// It goes straight to a new worker, so it has started however soon Cancel comes.
		f := submit(t, p, func(ctx context.Context) (string, error) { <-ctx.Done(); return "partial", nil })
		assert.False(t, f.Cancel())
		assert.Equal(t, "partial", valueOf(t, f))

		assert.False(t, f.Cancel())
		assert.Equal(t, "partial", valueOf(t, f))
		assert.Zero(t, requireBalanced(t, p).Canceled)
	})
}

func TestOneOfManyCancelCallsWins(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, _ := saturatedPool(t, executor.Abort, kind.option(1))
		for range 50 {
			f := submit(t, p, calling(mustNotRun(t)))
			var winners atomic.Int32
			var callers sync.WaitGroup
			for range 3 {
				callers.Go(func() {
					if f.Cancel() {
						winners.Add(1)
					}
				})
			}
			callers.Wait()
			require.EqualValues(t, 1, winners.Load())
		}
		assert.EqualValues(t, 50, p.Stats().Canceled)
	})
}
