package tests

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// nest returns a tree of tasks, each level of which waits for the next through the next of the composers.
func nest(s *executor.ScheduledPool, composers []composer, depth, width int, leaf action) action {
	if depth == 0 {
		return leaf
	}
	children := slices.Repeat([]action{nest(s, composers, depth-1, width, leaf)}, width)
	return func(ctx context.Context) error {
		derived, cancel := context.WithCancel(context.WithValue(ctx, contextKey("depth"), depth))
		defer cancel()
		if depth%2 == 0 {
			ctx = derived
		}
		return composers[depth%len(composers)].run(ctx, s, children...)
	}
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
					asTask(t, s.Pool, nest(s, mix, shape.depth, shape.width, acting(func() {
						defer running.enter()()
						leaves.Add(1)
						time.Sleep(time.Second)
					})))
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

func TestNestedWaitRunsNoUnrelatedTask(t *testing.T) {
	for _, c := range lendingComposers {
		t.Run(c.name, func(t *testing.T) {
			eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
				s := newScheduler(t, 1, kind.option(2), executor.WithPolicy(executor.Block))
				var order journal[string]
				asTask(t, s.Pool, func(ctx context.Context) error {
					defer order.add("parent")
					assert.NoError(t, s.Execute(order.adding("unrelated")))
					child := acting(order.adding("child"))
					return c.run(ctx, s, child, child, child)
				})
				requireBalanced(t, s.Pool)
				assert.Equal(t, []string{"child", "child", "child", "parent", "unrelated"}, order.all())
			})
		})
	}
}

func TestNestedWaitOutlastsTheTaskItBegan(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1), startClock()
		asTask(t, s.Pool, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, c.run(ctx, s, windingDown(time.Second), acting(mustNotRun(t))), context.DeadlineExceeded)
			assert.Equal(t, 2*time.Second, elapsed())
			return nil
		})
		requireBalanced(t, s.Pool)
	})
}

func TestWaiterFromOutsideThePoolRunsNothing(t *testing.T) {
	for name, wait := range map[string]func(*testing.T, *executor.Pool, action){
		"task of another pool": func(t *testing.T, _ *executor.Pool, call action) { asTask(t, newFixed(t, 1), call) },
		"context of a task that has returned": func(t *testing.T, p *executor.Pool, call action) {
			stale := valueOf(t, submit(t, p, func(ctx context.Context) (context.Context, error) { return ctx, nil }))
			occupy(t, p, 1)
			assert.NoError(t, call(context.WithoutCancel(stale)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
				s := newScheduler(t, 1)
				wait(t, s.Pool, func(ctx context.Context) error {
					occupy(t, s.Pool, 1)
					ctx, cancel := context.WithTimeout(ctx, time.Hour)
					defer cancel()
					assert.ErrorIs(t, c.run(ctx, s, acting(mustNotRun(t))), context.DeadlineExceeded)
					return nil
				})
			})
		})
	}
}

func TestOneWaitAtATimeBorrowsTheWorker(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		var running gauge
		child := acting(func() {
			defer running.enter()()
			time.Sleep(time.Second)
		})
		asTask(t, s.Pool, func(ctx context.Context) error {
			for _, result := range []<-chan error{c.start(ctx, s, child, child), c.start(ctx, s, child), c.start(ctx, s, child)} {
				assert.NoError(t, <-result)
			}
			return nil
		})
		assert.Equal(t, 1, running.peak())
		assert.EqualValues(t, 5, requireBalanced(t, s.Pool).Completed)
	})
}

func TestPanicInNestedTaskSparesTheWaiter(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, seen := watchedScheduler(t)
		asTask(t, s.Pool, func(ctx context.Context) error {
			assert.ErrorIs(t, c.run(ctx, s, func(context.Context) error { panic(errBoom) }), errBoom)
			return c.run(ctx, s, succeed)
		})
		assertOnlyError(t, &seen.handled, errBoom)
		assert.Len(t, seen.ran.all(), 3)
		assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Panicked)
	})
}

func TestGoexitInNestedTaskEndsItsWaitersToo(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1, ignoreErrors())
		assert.ErrorIs(t, c.run(t.Context(), s, nest(s, []composer{c}, 2, 1, acting(runtime.Goexit))), executor.ErrGoexit)
		assert.EqualValues(t, 3, requireBalanced(t, s.Pool).Panicked)

		assert.ErrorIs(t, c.run(t.Context(), s, nest(s, []composer{c}, 2, 3, acting(runtime.Goexit))), executor.ErrGoexit)
		advance(time.Second)
		assert.Zero(t, requireBalanced(t, s.Pool).Queued, "siblings are not stranded")
	})
}

func TestShutdownNowUnwindsNestedWaits(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1), startClock()
		root := submit(t, s.Pool, yielding(0, nest(s, []composer{c}, 3, 2, windingDown(time.Second))))
		advance(time.Second)
		siblings := 3 // One waits at each level, but a limit keeps it from being accepted.
		if c.name == viaLimitedGroup.name {
			siblings = 0
		}
		assert.Len(t, s.ShutdownNow(), siblings)
		require.NoError(t, s.AwaitTermination(t.Context()))
		assert.Equal(t, 2*time.Second, elapsed())
		assert.Error(t, settledErr(t, root))
		assert.EqualValues(t, 4, requireBalanced(t, s.Pool).Completed)
	})
}

func TestNestedWaitRunsAcceptedTasksAfterShutdown(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 1)
		root := submit(t, s.Pool, yielding(0, nest(s, []composer{c}, 1, 2, lasting(time.Minute, nil))))
		advance(time.Second)
		require.NoError(t, s.Close())
		assert.NoError(t, settledErr(t, root))
		assert.EqualValues(t, 3, s.Stats().Completed)
	})
}

func TestTaskThatReturnsDuringALoanKeepsItsWorker(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		s, elapsed := newScheduler(t, 1), startClock()
		var result <-chan error
		submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			result = c.start(context.WithoutCancel(ctx), s, lasting(time.Minute, nil))
			time.Sleep(time.Second)
			return nil
		}))
		valueOf(t, submit(t, s.Pool, returning(0)))
		assert.GreaterOrEqual(t, elapsed(), time.Minute)
		assert.NoError(t, <-result)
	})
}
