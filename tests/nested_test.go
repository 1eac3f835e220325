package tests

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// submitAndGet runs fn on the pool and waits for it, all with one context.
func submitAndGet[T any](ctx context.Context, p *executor.Pool, fn func(context.Context) (T, error)) (T, error) {
	f, err := executor.Submit(ctx, p, fn)
	if err != nil {
		var zero T
		return zero, err
	}
	return f.Get(ctx)
}

// inTask runs body as a task of the pool and waits for it.
func inTask(t *testing.T, p *executor.Pool, body func(ctx context.Context)) {
	t.Helper()
	valueOf(t, submit(t, p, func(ctx context.Context) (int, error) { body(ctx); return 0, nil }))
}

func forkJoinFibonacci(p *executor.Pool, n int) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		if n < 2 {
			return n, nil
		}
		left, err := executor.Submit(ctx, p, forkJoinFibonacci(p, n-1))
		if err != nil {
			return 0, err
		}
		right, err := submitAndGet(ctx, p, forkJoinFibonacci(p, n-2))
		if err != nil {
			return 0, err
		}
		sum, err := left.Get(ctx)
		return sum + right, err
	}
}

func TestForkJoinDoesNotDeadlock(t *testing.T) {
	for _, policy := range []string{"Block", "CallerRuns"} {
		for _, workers := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s/%d workers", policy, workers), func(t *testing.T) {
				eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
					p := newPool(t, workers, workers, kind.option(2), executor.WithPolicy(builtInPolicies[policy]))
					assert.Equal(t, 144, valueOf(t, submit(t, p, forkJoinFibonacci(p, 12))))
					s := requireBalanced(t, p)
					assert.EqualValues(t, 465, s.Completed)
					assert.LessOrEqual(t, s.Largest, workers)
				})
			})
		}
	}
}

func TestNestedWaitsGoToAnyDepthOnOneWorker(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(1), executor.WithPolicy(executor.Block))
		var descend func(levels int) func(context.Context) (int, error)
		descend = func(levels int) func(context.Context) (int, error) {
			return func(ctx context.Context) (int, error) {
				if levels == 0 {
					return 0, nil
				}
				depth, err := submitAndGet(ctx, p, descend(levels-1))
				return depth + 1, err
			}
		}
		assert.Equal(t, 300, valueOf(t, submit(t, p, descend(300))))
	})
}

func TestDerivedContextsLendTheWorkerToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			timed, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			for _, derived := range []context.Context{context.WithValue(ctx, requestKey, "r1"), timed, context.WithoutCancel(ctx)} {
				v, err := submitAndGet(derived, p, returning(7))
				assert.NoError(t, err)
				assert.Equal(t, 7, v)
			}
		})
	})
}

func TestWaitingTaskRunsOnlyWhatItWaitsFor(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(3))
		var order journal[string]
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, p.Execute(order.adding("ahead")))
			awaited, _ := executor.Submit(context.Background(), p, calling(order.adding("awaited")))
			assert.NoError(t, p.Execute(order.adding("behind")))
			_, err := awaited.Get(ctx)
			assert.NoError(t, err)
			assert.NoError(t, p.Execute(order.adding("in the freed place")))
			order.add("parent")
		})
		requireBalanced(t, p)
		assert.Equal(t, []string{"awaited", "parent", "ahead", "behind", "in the freed place"}, order.all())
	})
}

func TestTaskWaitingForAStartedTaskRunsNothingElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		_, started := runningTask(t.Context(), t, p)
		parent := submit(t, p, func(ctx context.Context) (int, error) {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			return started.Get(ctx)
		})
		unrelated := submit(t, p, returning(1))
		advance(time.Minute - 1)
		assert.False(t, isClosed(unrelated.Done()))
		advance(1)
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, parent))
	})
}

func TestBlockInsideATaskRunsTheNewTaskInPlace(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(1), executor.WithPolicy(executor.Block))
		var order journal[string]
		inTask(t, p, func(ctx context.Context) {
			for _, name := range []string{"queued", "no room"} {
				assert.NoError(t, p.ExecuteContext(ctx, func(context.Context) { order.add(name) }))
			}
			order.add("parent")
		})
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
		assert.Equal(t, []string{"no room", "parent", "queued"}, order.all())
	})
}

func TestTaskThatResubmitsItselfUnderBlockUnwindsNowAndThen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const generations = 25_000
		p := newPool(t, 1, 1, withBound(1), executor.WithPolicy(executor.Block))
		var nested gauge
		left, leftForQueued := generations, 0
		var again func(context.Context)
		again = func(ctx context.Context) {
			defer nested.enter()()
			if left == generations {
				assert.NoError(t, p.Execute(func() { leftForQueued = left }))
				assert.NoError(t, p.SetQueueCapacity(0))
			}
			if left--; left > 0 {
				assert.NoError(t, p.ExecuteContext(ctx, again))
			}
		}
		require.NoError(t, p.ExecuteContext(t.Context(), again))
		assert.EqualValues(t, generations+1, requireBalanced(t, p).Completed)
		assert.LessOrEqual(t, nested.peak(), 10_001)
		assert.Positive(t, leftForQueued, "the queued task had its turn before the end")
	})
}

func TestWaitReturnsOnlyAfterTheTaskItBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			start := time.Now()
			child, _ := executor.Submit(ctx, p, func(ctx context.Context) (int, error) { time.Sleep(time.Minute); return 7, ctx.Err() })
			impatient, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			_, err := child.Get(impatient)
			assert.Equal(t, context.DeadlineExceeded, err)
			assert.Equal(t, time.Minute, time.Since(start))
		})
	})
}

func TestOnlyARunningTaskOfThePoolRunsATaskByWaiting(t *testing.T) {
	for name, waiter := range map[string]func(*testing.T, *executor.Pool) context.Context{
		"no task": func(t *testing.T, _ *executor.Pool) context.Context { return t.Context() },
		"another pool's task": func(t *testing.T, _ *executor.Pool) context.Context {
			ctx, _ := runningTask(t.Context(), t, newFixed(t, 1))
			return ctx
		},
		"a task that has returned": func(t *testing.T, p *executor.Pool) context.Context {
			return context.WithoutCancel(returnedTaskContext(t.Context(), t, p))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newPool(t, 1, 1, withBound(1), executor.WithPolicy(executor.Block))
			ctx, cancel := context.WithTimeout(waiter(t, p), time.Minute)
			defer cancel()
			occupy(t, p, 1)
			queued := submit(t, p, calling(mustNotRun(t)))
			blocked := inBackground(func() error { return p.ExecuteContext(ctx, func(context.Context) { mustNotRun(t)() }) })

			_, err := queued.Get(ctx)
			assert.Equal(t, context.DeadlineExceeded, err)
			assert.ErrorIs(t, <-blocked, context.DeadlineExceeded)
			queued.Cancel()
		})
	}
}

func TestOneCallAtATimeHasTheLoan(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2), executor.WithPolicy(executor.Block))
		var running gauge
		inTask(t, p, func(ctx context.Context) {
			var callers sync.WaitGroup
			for range 5 {
				callers.Go(func() {
					_, err := submitAndGet(ctx, p, calling(func() {
						defer running.enter()()
						time.Sleep(time.Second)
					}))
					assert.NoError(t, err)
				})
			}
			callers.Wait()
		})
		assert.Equal(t, 1, running.peak())
		assert.EqualValues(t, 6, requireBalanced(t, p).Completed)
	})
}

func TestCallWaitingForTheLoanEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1, 1, withBound(1), executor.WithPolicy(executor.Block))
		parent, _ := runningTask(t.Context(), t, p)
		g := newGate(t)
		go func() { _, _ = submitAndGet(parent, p, calling(g.wait)) }()
		synctest.Wait()
		queued := submit(t, p, calling(mustNotRun(t)))

		ctx, cancel := context.WithTimeout(parent, time.Second)
		defer cancel()
		blocked := inBackground(func() error { return p.ExecuteContext(ctx, func(context.Context) { mustNotRun(t)() }) })
		_, err := queued.Get(ctx)
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.ErrorIs(t, <-blocked, context.DeadlineExceeded)
		queued.Cancel()
	})
}

func TestWorkerStaysBusyWhileItsLoanIsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		g := newGate(t)
		require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) {
			go func() { _, _ = submitAndGet(ctx, p, calling(g.wait)) }()
			time.Sleep(time.Second)
		}))
		next := submit(t, p, returning(1))
		advance(time.Minute)
		require.EqualValues(t, 1, g.arrived.Load())
		assert.False(t, isClosed(next.Done()), "two tasks ran at once on one worker")
		g.open()
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
	})
}

func TestTaskRunByAWaiterIsATaskLikeAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log hookLog
		p := newFixed(t, 1, withWorkerIDs(), log.option())
		inTask(t, p, func(ctx context.Context) {
			child, _ := executor.Submit(context.Background(), p, func(ctx context.Context) (context.Context, error) { return ctx, nil })
			childCtx, err := child.Get(ctx)
			assert.NoError(t, err)
			assert.Equal(t, 0, childCtx.Value(workerKey))
			assert.Error(t, childCtx.Err())
			assert.NoError(t, ctx.Err())
			assert.Len(t, log.before.all(), 2)
			assert.Len(t, log.after.all(), 1)
			assert.EqualValues(t, 1, p.Stats().Completed)
		})
	})
}

func TestTaskRunByAWaiterGetsNoneOfTheWaitersValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const spanKey contextKey = "span"
		p := newFixed(t, 1, withWorkerIDs(), executor.WithHooks(executor.Hooks{TaskValues: func(info executor.TaskInfo) context.Context {
			return context.WithValue(context.Background(), spanKey, info.Context.Value(requestKey))
		}}))
		values, err := submitAndGet(context.WithValue(t.Context(), requestKey, "r1"), p, func(ctx context.Context) ([]any, error) {
			stranger, _ := executor.Submit(context.Background(), p, func(ctx context.Context) ([]any, error) {
				return []any{ctx.Value(requestKey), ctx.Value(spanKey), ctx.Value(workerKey)}, nil
			})
			return stranger.Get(ctx)
		})
		require.NoError(t, err)
		assert.Equal(t, []any{nil, nil, 0}, values)
	})
}

func TestWaiterDoesNotStartATaskWhoseContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			childCtx, cancel := context.WithCancel(context.Background())
			child, _ := executor.Submit(childCtx, p, calling(mustNotRun(t)))
			cancel()
			_, err := child.Get(ctx)
			assert.Equal(t, context.Canceled, err)
		})
	})
}

func TestWaiterSurvivesAPanicButNotGoexit(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		p := newFixed(t, 1, ignoreErrors())
		var child *executor.Future[int]
		parent := submit(t, p, func(ctx context.Context) (int, error) {
			child, _ = executor.Submit(ctx, p, calling(m.happen))
			_, _ = child.Get(ctx)
			return 0, nil
		})
		valueOf(t, submit(t, p, returning(1)))
		assert.ErrorIs(t, settledErr(t, child), m.err)

		s := requireBalanced(t, p)
		assert.EqualValues(t, 3, s.Completed)
		if m.name == "Goexit" {
			assert.ErrorIs(t, settledErr(t, parent), executor.ErrGoexit)
			assert.EqualValues(t, 2, s.Panicked)
		} else {
			assert.NoError(t, settledErr(t, parent))
			assert.EqualValues(t, 1, s.Panicked)
		}
	})
}

func TestShutdownNowInterruptsEveryLevelOfANestedWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		parent := submit(t, p, func(ctx context.Context) (int, error) {
			_, err := submitAndGet(context.WithoutCancel(ctx), p, yielding(0, windingDown(0)))
			assert.ErrorIs(t, err, executor.ErrStopped)
			return 0, windingDown(0)(ctx)
		})
		synctest.Wait()
		assert.Empty(t, p.ShutdownNow())
		synctest.Wait()
		assert.ErrorIs(t, settledErr(t, parent), executor.ErrStopped)
	})
}

func TestNestedWaitFinishesAfterShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			child, _ := executor.Submit(ctx, p, returning(7))
			beginShutdown(p)
			v, err := child.Get(ctx)
			assert.NoError(t, err)
			assert.Equal(t, 7, v)
		})
		assert.NoError(t, p.Close())
	})
}

func TestTaskCannotWaitForItsOwnPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := newFixed(t, 1), newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			derived, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			for _, own := range []context.Context{ctx, derived} {
				assert.ErrorIs(t, p.WaitIdle(own), executor.ErrInvalid)
				assert.ErrorIs(t, p.AwaitTermination(own), executor.ErrInvalid)
			}
			assert.Equal(t, executor.StateRunning, p.State())
			assert.ErrorIs(t, p.Shutdown(ctx), executor.ErrInvalid)
			assert.Equal(t, executor.StateShutdown, p.State())

			assert.NoError(t, other.WaitIdle(ctx))
			assert.NoError(t, other.Shutdown(ctx))
		})
	})
}

func TestContextOfAReturnedTaskMayWaitForThePool(t *testing.T) {
	p := newFixed(t, 1)
	ctx := context.WithoutCancel(returnedTaskContext(t.Context(), t, p))
	assert.NoError(t, p.WaitIdle(ctx))
	assert.NoError(t, p.Shutdown(ctx))
}

func TestTaskCannotWaitForItsOwnFuture(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, f := runningTask(t.Context(), t, newFixed(t, 1))
		_, err := f.Get(ctx)
		assert.ErrorIs(t, err, executor.ErrInvalid)
	})
}
