package tests

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// stackIsDeeperThan counts the calling goroutine's frames, in time proportional to their number.
func stackIsDeeperThan(frames int) bool { return runtime.Callers(frames, make([]uintptr, 1)) > 0 }

// descend returns a chain of tasks, each of which calls step with the next.
// It fails the test if a stack grows with the chain, long before that would overflow.
func descend(t *testing.T, levels, maxFrames int, step func(ctx context.Context, next action) error) action {
	return func(ctx context.Context) error {
		if levels%500 == 0 && stackIsDeeperThan(maxFrames) {
			t.Errorf("the stack has more than %d frames, with %d levels to go", maxFrames, levels)
			return errBoom
		}
		if levels == 0 {
			return nil
		}
		return step(ctx, descend(t, levels-1, maxFrames, step))
	}
}

const (
	// This is more levels of nested waits than share one stack, and more frames than those levels have.
	deep, framesOfWaits = 4500, 32_000
	// CallerRuns looks at its stack only now and then, so it needs a wider margin.
	deeper, framesOfCallerRuns = 25_000, 120_000
)

func TestNoDepthOfNestedWaitsOverflowsTheStack(t *testing.T) {
	test := func(t *testing.T, kind poolKind, c composer) {
		s := kind.makeForOneTask(t)
		inTask(t, s.Pool, func(ctx context.Context) {
			assert.NoError(t, descend(t, deep, framesOfWaits, func(ctx context.Context, next action) error {
				return c.run(ctx, s, next)
			})(ctx))
		})
		stats := s.Stats()
		assert.EqualValues(t, deep+1, stats.Completed)
		assert.Equal(t, kind.workers, stats.Largest)
	}
	// Deep stacks are slow, so each composer meets one kind of pool, and each other kind meets both sorts of wait.
	eachPoolAndComposer(t, only(smallPools, "one worker"), lendingComposers, test)
	others := only(smallPools, "one worker with set-up", "NewSingle", "two workers")
	eachPoolAndComposer(t, others, []composer{viaGet, viaAsCompleted}, test)
}

func TestNoDepthOfWaitsForRoomOverflowsTheStack(t *testing.T) {
	eachBubble(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
		s := kind.make(t, withBound(0), executor.WithPolicy(executor.Block))
		chain := descend(t, deep, framesOfWaits, func(ctx context.Context, next action) error { return s.ExecuteContext(ctx, ignoring(next)) })
		require.NoError(t, s.ExecuteContext(t.Context(), ignoring(chain)))
		assert.EqualValues(t, deep+1, requireBalanced(t, s.Pool).Completed)
	})
}

func TestDeepTasksKeepToTheSetupOfTheirGoroutine(t *testing.T) {
	eachBubble(t, only(oneWorkerPools, "one worker", "NewSingle"), func(t *testing.T, kind poolKind) {
		var db connector
		var ids journal[int]
		s, level := kind.make(t, db.option(t)), 0
		require.NoError(t, viaGet.run(t.Context(), s, descend(t, 2500, framesOfWaits, func(ctx context.Context, next action) error {
			if level++; level%1200 == 1 {
				defer func() { _ = querying(t, &ids)(ctx) }()
			}
			return viaGet.run(ctx, s, next)
		})))
		require.NoError(t, s.Close())
		assert.Equal(t, []int{2, 1, 0}, ids.all())
		assert.ElementsMatch(t, []int{0, 1, 2}, db.closed.all())
	})
}

func TestDeepWaitsUnwind(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*executor.Pool, *executor.Future[int])
		want error
	}{
		"Cancel":      {func(_ *executor.Pool, root *executor.Future[int]) { root.Cancel() }, context.Canceled},
		"ShutdownNow": {func(p *executor.Pool, _ *executor.Future[int]) { p.ShutdownNow() }, executor.ErrStopped},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
				s, level := kind.make(t), 0
				var leaf journal[error]
				root := submit(t, s.Pool, yielding(0, descend(t, 1500, framesOfWaits, func(ctx context.Context, next action) error {
					if level++; level == 1500 {
						next = recording(&leaf, windingDown(time.Second))
					}
					return errorOf(submitAndGet(ctx, s.Pool, yielding(0, next)))
				})))
				synctest.Wait()
				tc.end(s.Pool, root)
				synctest.Sleep(time.Second)
				assertReported(t, &leaf, tc.want)
				assert.Error(t, settledErr(t, root))
				assert.EqualValues(t, 1501, requireBalanced(t, s.Pool).Completed)
			})
		})
	}
}

func TestNoDepthOfCallerRunsOverflowsTheStack(t *testing.T) {
	resubmissions := map[string]func(context.Context, *executor.Pool, action) error{
		"Execute": func(ctx context.Context, p *executor.Pool, next action) error {
			return p.Execute(func() { _ = next(ctx) })
		},
		"ExecuteContext": func(ctx context.Context, p *executor.Pool, next action) error {
			return p.ExecuteContext(ctx, ignoring(next))
		},
	}
	each(t, resubmissions, func(t *testing.T, resubmit func(context.Context, *executor.Pool, action) error) {
		eachBubble(t, only(oneWorkerPools, "one worker", "NewSingle with set-up"), func(t *testing.T, kind poolKind) {
			s := kind.make(t, withBound(0), executor.WithPolicy(executor.CallerRuns))
			inTask(t, s.Pool, func(ctx context.Context) {
				assert.NoError(t, descend(t, deeper, framesOfCallerRuns, func(ctx context.Context, next action) error {
					return resubmit(ctx, s.Pool, next)
				})(ctx))
				assert.EqualValues(t, deeper, s.Stats().Completed, "each submitter waited for its task")
			})
		})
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

func TestNoMixOfWaitsAndCallerRunsOverflowsTheStack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, level := newScheduler(t, 1, executor.WithPolicy(executor.CallerRuns)), 0
		// Each stretch of waits is too short to need a new stack, and CallerRuns is too rare to look at the old one.
		require.NoError(t, viaGet.run(t.Context(), s, descend(t, deep, framesOfWaits, func(ctx context.Context, next action) error {
			level++
			assert.NoError(t, s.SetQueueCapacity(min(level%900, 1)))
			return viaGet.run(ctx, s, next)
		})))
		assert.EqualValues(t, deep+1, requireBalanced(t, s.Pool).Completed)
	})
}
