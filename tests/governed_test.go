package tests

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// viaKeyed gives each action a key of its own. Only a refusal is a failure.
var viaKeyed = composer{"Keyed", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	k := executor.NewKeyed[int](s.Pool, len(fns))
	for key, fn := range fns {
		if err := k.ExecuteContext(ctx, key, ignoring(fn)); err != nil {
			return err
		}
	}
	return s.WaitIdle(ctx)
}}

func TestGovernedPoolRunsEveryComposer(t *testing.T) {
	each(t, governances, func(t *testing.T, options governance) {
		eachComposer(t, append(slices.Clone(allComposers), viaKeyed), func(t *testing.T, c composer) {
			s, running := newScheduler(t, 2, options(t, 100)...), new(gauge)
			require.NoError(t, c.run(c.audited(t), s, slices.Repeat([]action{running.during(time.Second)}, 6)...))
			c.assertCompleted(t, 6, requireBalanced(t, s.Pool))
			assert.LessOrEqual(t, running.peak(), 2)
		})
	})
}

func TestGovernedPoolFinishesNestedWaits(t *testing.T) {
	each(t, governances, func(t *testing.T, options governance) {
		eachBubble(t, only(smallPools, "one worker", "one worker with set-up", "two workers"), func(t *testing.T, kind poolKind) {
			for _, c := range lendingComposers {
				s, running := kind.make(t, append(options(t, 1), executor.WithPolicy(executor.Block))...), new(gauge)
				tree := nest(s, []composer{c}, 3, 2, running.during(time.Second))
				require.NoError(t, viaGet.run(c.audited(t), s, tree), c.name)
				assert.LessOrEqual(t, running.peak(), kind.workers, c.name)
				requireBalanced(t, s.Pool)
			}
		})
	})
}

func TestGovernedPoolLetsATaskFinishItsJobDuringShutdown(t *testing.T) {
	eachBubble(t, governances, func(t *testing.T, options governance) {
		for _, c := range append(slices.Clone(submittingComposers), viaCall) {
			s := newScheduler(t, 1, options(t, 4)...)
			assert.NoError(t, viaGet.run(c.audited(t), s, func(ctx context.Context) error {
				beginShutdown(s.Pool)
				return c.run(ctx, s, succeed, succeed, succeed)
			}), c.name)
			assert.NoError(t, s.AwaitTermination(endingAfter(t, time.Second)), c.name)
		}
	})
}

func TestGovernedPoolAccountsForEveryTaskInOverload(t *testing.T) {
	each(t, governances, func(t *testing.T, options governance) {
		eachBubble(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
			for name, shutDown := range shutdowns {
				p := newPool(t, 1, 4, append(options(t, 6), executor.WithPolicy(policy), ignoreErrors())...)
				bodies := []action{pausing(50 * time.Millisecond), lasting(20*time.Millisecond, errBoom), succeed, acting(explode)}
				var submitters sync.WaitGroup
				var ran atomic.Uint64
				const tasks = 80
				for n := range tasks {
					ctx := within(asTenant(strconv.Itoa(n%3), n%3), t, time.Duration(1+n%7)*20*time.Millisecond)
					submitters.Go(func() {
						_ = p.ExecuteContext(ctx, func(ctx context.Context) { ran.Add(1); _ = bodies[n%len(bodies)](ctx) })
					})
					switch time.Sleep(2 * time.Millisecond); n {
					case 20:
						require.NoError(t, p.Resize(1, 1))
					case 40:
						require.NoError(t, p.SetQueueCapacity(2))
					case 50:
						require.NoError(t, p.Resize(2, 3))
					case 70:
						shutDown(p)
					}
				}
				submitters.Wait()
				require.NoError(t, p.AwaitTermination(endingAfter(t, time.Minute)), name)
				s := requireBalanced(t, p)
				assert.Equal(t, ran.Load(), s.Completed, name)
				assert.EqualValues(t, tasks, s.Accepted+s.Rejected, name)
			}
		})
	})
}

// The fake clock stops at every timer, so one that repeated would keep this test from ending.
func TestIdleGovernedPoolHasNoTimer(t *testing.T) {
	eachBubble(t, governances, func(t *testing.T, options governance) {
		p := newPool(t, 1, 8, options(t, 100)...)
		require.NoError(t, viaGroup.run(endingAfter(t, time.Hour), asScheduler(p), slices.Repeat([]action{lasting(time.Second, nil)}, 20)...))
		limit := requireBalanced(t, p).Limit
		synctest.Sleep(200 * 365 * 24 * time.Hour)
		assert.Equal(t, 1, p.Stats().Workers)
		assert.LessOrEqual(t, p.Stats().Limit, limit)
		valueOf(t, submit(t, p, calling(noop)))
	})
}

func TestSubmitterThatGivesUpWaitingForRoomIsRejectedOnce(t *testing.T) {
	each(t, only(governances, "FIFO", "fair", "FIFO+sizing", "FIFO+throttle"), func(t *testing.T, options governance) {
		eachComposer(t, append(slices.Clone(submittingComposers), viaCall, viaGet), func(t *testing.T, c composer) {
			for want, end := range map[error]func(*executor.Pool){
				context.DeadlineExceeded: func(*executor.Pool) { synctest.Sleep(time.Minute) },
				executor.ErrShutdown:     beginShutdown,
			} {
				p := newFixed(t, 1, append(options(t, 0), executor.WithPolicy(executor.Block))...)
				occupy(t, p, 1)
				synctest.Sleep(time.Second)
				result := c.start(endingAfter(t, time.Minute), asScheduler(p), acting(mustNotRun(t)))
				assertBlocked(t, result)
				end(p)
				assert.ErrorIs(t, returned(t, result), want)
				s := p.Stats()
				assert.Equal(t, []uint64{1, 1, 0}, []uint64{s.Accepted, s.Rejected, s.Canceled}, want)
			}
		})
	})
}

func TestSubmitterThatGivesUpWaitingForAHelpersOwnBoundIsRejectedOnce(t *testing.T) {
	eachBubble(t, bounds, func(t *testing.T, b bound) {
		p, g := newFixed(t, 1), newGate(t)
		add := b.make(p)
		for range b.limit {
			add(t.Context(), acting(g.wait))
			synctest.Wait()
		}
		add(endingAfter(t, time.Second), acting(mustNotRun(t)))
		g.open()
		s := requireBalanced(t, p)
		assert.EqualValues(t, b.limit, s.Accepted)
		assert.EqualValues(t, 1, s.Rejected)
	})
}
