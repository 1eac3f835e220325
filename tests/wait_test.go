package tests

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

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

func TestDerivedContextsLendTheWorkerToo(t *testing.T) {
	each(t, wrappers, func(t *testing.T, wrap wrapper) {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			s := newScheduler(t, 1)
			inTask(t, s.Pool, func(ctx context.Context) { assert.NoError(t, c.run(wrap(t, ctx), s, succeed, succeed)) })
			assert.EqualValues(t, 3, s.Stats().Completed)
		})
	})
}

func TestWaitingTaskRunsOnlyWhatItWaitsFor(t *testing.T) {
	for _, c := range lendingComposers {
		t.Run(c.name, func(t *testing.T) {
			eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
				s := newScheduler(t, 1, kind.option(2), executor.WithPolicy(executor.Block))
				var order journal[string]
				inTask(t, s.Pool, func(ctx context.Context) {
					assert.NoError(t, s.Execute(order.adding("unrelated")))
					child := acting(order.adding("child"))
					assert.NoError(t, c.run(ctx, s, child, child, child))
					order.add("parent")
				})
				requireBalanced(t, s.Pool)
				assert.Equal(t, []string{"child", "child", "child", "parent", "unrelated"}, order.all())
			})
		})
	}
}

func TestWaitTakesItsTaskFromTheMiddleOfTheQueueAndFreesThePlace(t *testing.T) {
	each(t, futureWaiters, func(t *testing.T, start waiter) {
		eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
			p := newPool(t, 1, 1, kind.option(3))
			var order journal[string]
			inTask(t, p, func(ctx context.Context) {
				assert.NoError(t, p.Execute(order.adding("ahead")))
				wait := start(context.Background(), p, acting(order.adding("awaited")))
				assert.NoError(t, p.Execute(order.adding("behind")))
				assert.NoError(t, wait(ctx))
				assert.NoError(t, p.Execute(order.adding("in the freed place")))
				order.add("parent")
			})
			requireBalanced(t, p)
			assert.Equal(t, []string{"awaited", "parent", "ahead", "behind", "in the freed place"}, order.all())
		})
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
		synctest.Sleep(time.Minute - 1)
		assert.False(t, isClosed(unrelated.Done()))
		synctest.Sleep(1)
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, parent))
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

func TestNestedWaitsNeverDeadlock(t *testing.T) {
	mixes := map[string][]composer{"mixed": lendingComposers}
	for _, c := range lendingComposers {
		mixes[c.name] = []composer{c}
	}
	for name, mix := range mixes {
		for _, shape := range []struct{ workers, depth, width, leaves int }{{1, 40, 1, 1}, {1, 3, 4, 64}, {3, 4, 3, 81}} {
			t.Run(fmt.Sprintf("%s %+v", name, shape), func(t *testing.T) {
				eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
					s := newScheduler(t, shape.workers, kind.option(2), executor.WithPolicy(executor.Block))
					var running gauge
					var leaves atomic.Int32
					tree := nest(s, mix, shape.depth, shape.width, acting(func() {
						defer running.enter()()
						leaves.Add(1)
						time.Sleep(time.Second)
					}))
					inTask(t, s.Pool, func(ctx context.Context) { assert.NoError(t, tree(ctx)) })
					assert.EqualValues(t, shape.leaves, leaves.Load())
					assert.LessOrEqual(t, running.peak(), shape.workers)
					stats := requireBalanced(t, s.Pool)
					assert.Equal(t, stats.Accepted, stats.Completed)
					assert.LessOrEqual(t, stats.Largest, shape.workers)
				})
			})
		}
	}
}

func TestNestedWaitFromKeyedTaskAndJob(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		tree := nest(s, []composer{c}, 3, 2, succeed)
		require.NoError(t, viaSchedule.run(t.Context(), s, tree))
		result := make(chan error)
		require.NoError(t, executor.NewKeyed[int](s.Pool, 1).ExecuteContext(t.Context(), 0, func(ctx context.Context) { result <- tree(ctx) }))
		require.NoError(t, <-result)
		assert.EqualValues(t, 2*15, requireBalanced(t, s.Pool).Completed)
	})
}

func TestNestedWaitOutlastsTheTaskItBegan(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, c.run(ctx, s, windingDown(time.Second), acting(mustNotRun(t))), context.DeadlineExceeded)
			assert.Equal(t, 2*time.Second, elapsed())
		})
		requireBalanced(t, s.Pool)
	})
}

func TestPanicInNestedTaskSparesTheWaiter(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		inTask(t, s.Pool, func(ctx context.Context) {
			assert.ErrorIs(t, c.run(ctx, s, func(context.Context) error { panic(errBoom) }), errBoom)
			assert.NoError(t, c.run(ctx, s, succeed))
		})
		assertReported(t, &seen.handled, errBoom)
		assert.Len(t, seen.after.all(), 3)
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Panicked)
	})
}

func TestGoexitInNestedTaskEndsItsWaitersToo(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1, ignoreErrors())
		assert.ErrorIs(t, c.run(t.Context(), s, nest(s, []composer{c}, 2, 1, acting(runtime.Goexit))), executor.ErrGoexit)
		assert.EqualValues(t, 3, requireBalanced(t, s.Pool).Panicked)

		// The worker is idle now, so a Call from here would end the test's own goroutine.
		assert.ErrorIs(t, viaGet.run(t.Context(), s, nest(s, []composer{c}, 3, 3, acting(runtime.Goexit))), executor.ErrGoexit)
		synctest.Sleep(time.Second)
		assert.Zero(t, requireBalanced(t, s.Pool).Queued, "siblings are not stranded")
	})
}

func TestShutdownNowUnwindsNestedWaits(t *testing.T) {
	each(t, only(wrappers, "own context", "WithoutCancel"), func(t *testing.T, wrap wrapper) {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			s, elapsed := newScheduler(t, 1), startClock()
			var causes journal[error]
			tree := nest(s, []composer{c}, 3, 2, recording(&causes, windingDown(time.Second)))
			root := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
				defer func() { causes.add(context.Cause(ctx)) }()
				return tree(wrap(t, ctx))
			}))
			synctest.Sleep(time.Second)
			siblings := 3 // One waits at each level, unless it is submitted only after the first has ended.
			if c.is(viaLimitedGroup, viaCall) {
				siblings = 0
			}
			assert.Len(t, s.ShutdownNow(), siblings)
			require.NoError(t, s.AwaitTermination(t.Context()))
			assert.Equal(t, 2*time.Second, elapsed())
			assert.Error(t, settledErr(t, root))
			assertReported(t, &causes, executor.ErrStopped, executor.ErrStopped)
			assert.EqualValues(t, 4, requireBalanced(t, s.Pool).Completed)
		})
	})
}

func TestNestedWaitRunsAcceptedTasksAfterShutdown(t *testing.T) {
	eachComposer(t, []composer{viaGet, viaAsCompleted, viaSubmitAfter}, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		root := submit(t, s.Pool, yielding(0, nest(s, []composer{c}, 1, 2, lasting(time.Minute, nil))))
		synctest.Sleep(time.Second)
		require.NoError(t, s.Close())
		assert.NoError(t, settledErr(t, root))
		assert.EqualValues(t, 3, s.Stats().Completed)
	})
}

func TestTaskCanWaitForAnotherToWindDownAfterShutdownNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 2), startClock()
		sibling := submit(t, p, yielding(0, windingDown(time.Second)))
		inTask(t, p, func(ctx context.Context) {
			p.ShutdownNow()
			assert.ErrorIs(t, errorOf(sibling.Get(context.WithoutCancel(ctx))), executor.ErrStopped)
		})
		assert.Equal(t, time.Second, elapsed())
	})
}
