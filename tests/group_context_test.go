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

// A groupFailure fails a group whose pool has one free worker and a queue of one, and the policy DiscardOldest.
type groupFailure struct {
	fail func(*testing.T, *executor.Pool, *executor.Group)
	want error
}

func failingMember(fn action) func(*testing.T, *executor.Pool, *executor.Group) {
	return func(t *testing.T, _ *executor.Pool, g *executor.Group) { g.Go(t.Context(), fn) }
}

var groupFailures = map[string]groupFailure{
	"error":        {failingMember(lasting(0, errBoom)), errBoom},
	"panic":        {failingMember(acting(explode)), errBoom},
	"Goexit":       {failingMember(acting(runtime.Goexit)), executor.ErrGoexit},
	"nil function": {failingMember(nil), executor.ErrInvalid},
	"zero limit":   {func(_ *testing.T, _ *executor.Pool, g *executor.Group) { g.SetLimit(0) }, executor.ErrInvalid},
	"last attempt": {func(t *testing.T, _ *executor.Pool, g *executor.Group) {
		g.Go(t.Context(), newScript().run, retryUpTo(3, 0))
	}, attemptError(3)},
	"Timeout": {func(t *testing.T, _ *executor.Pool, g *executor.Group) {
		g.Go(t.Context(), windingDown(0), executor.Timeout(time.Second))
		synctest.Sleep(time.Second)
	}, context.DeadlineExceeded},
	"ended context": {func(t *testing.T, _ *executor.Pool, g *executor.Group) {
		g.Go(endedContext(), acting(mustNotRun(t)))
	}, context.Canceled},
	"DiscardOldest": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
		keepBusy(t, p, time.Second)
		g.Go(t.Context(), acting(mustNotRun(t)))
		require.NoError(t, p.Execute(noop))
	}, executor.ErrDiscarded},
	"Shutdown": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
		beginShutdown(p)
		g.Go(t.Context(), acting(mustNotRun(t)))
	}, executor.ErrShutdown},
	"ShutdownNow": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
		keepBusy(t, p, time.Second)
		g.Go(t.Context(), acting(mustNotRun(t)))
		p.ShutdownNow()
	}, executor.ErrStopped},
}

func TestGroupContextEndsWhenTheGroupFails(t *testing.T) {
	eachBubble(t, groupFailures, func(t *testing.T, f groupFailure) {
		p := newPool(t, 1, 1, withBound(1), executor.WithPolicy(executor.DiscardOldest), ignoreErrors())
		g, ctx := executor.NewGroupContext(t.Context(), p)
		f.fail(t, p, g)
		synctest.Wait()
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.ErrorIs(t, context.Cause(ctx), f.want)
		assert.False(t, g.TryGo(t.Context(), acting(mustNotRun(t))))
		assert.Equal(t, context.Cause(ctx), g.Wait(ctx))
	})
}

func TestGroupContextEndsWhenWaitReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent := context.WithValue(t.Context(), requestKey, 7)
		g, ctx := executor.NewGroupContext(parent, newFixed(t, 2))
		assert.Equal(t, 7, ctx.Value(requestKey))
		g.Go(ctx, newScript(nil, succeed).run, retryEvery(time.Second))
		synctest.Sleep(time.Minute)
		require.NoError(t, ctx.Err(), "neither a failed attempt nor an empty group ends it")
		assert.NoError(t, g.Wait(ctx))
		assert.Equal(t, context.Canceled, context.Cause(ctx))
		assert.NoError(t, g.Wait(ctx), "a second Wait")
		assert.NoError(t, parent.Err())
	})
}

func TestGroupContextEndsWhenWaitGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, ctx := executor.NewGroupContext(t.Context(), newFixed(t, 1))
		g.Go(t.Context(), func(context.Context) error { return windingDown(0)(ctx) })
		elapsed := startClock()
		assert.Equal(t, context.DeadlineExceeded, g.Wait(endingAfter(t, time.Second)))
		assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx))
		assert.Equal(t, time.Second, elapsed())
	})
}

func TestGroupContextEndsWithItsParent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancelCause(t.Context())
		g, ctx := executor.NewGroupContext(parent, newFixed(t, 1))
		var causes journal[error]
		g.Go(ctx, recording(&causes, windingDown(0)))
		g.Go(ctx, acting(mustNotRun(t)))
		synctest.Wait()
		cancel(errBoom)
		assert.Error(t, g.Wait(ctx))
		assertReported(t, &causes, errBoom)
	})
}

func TestGroupUsedWithItsOwnContextReportsTheFirstError(t *testing.T) {
	each(t, union(smallPools, roomyPools), func(t *testing.T, kind poolKind) {
		eachBubble(t, callers, func(t *testing.T, from place) {
			s := kind.make(t)
			from(t, s, func(caller context.Context) {
				for _, want := range []error{nil, errBoom} {
					g, ctx := executor.NewGroupContext(caller, s.Pool)
					g.SetLimit(3)
					g.Go(ctx, lasting(time.Second, want))
					for range 10 {
						g.Go(ctx, pausing(time.Minute))
					}
					assert.Equal(t, want, g.Wait(ctx))
					assert.Error(t, ctx.Err())
					assert.NoError(t, caller.Err())
				}
			})
			requireBalanced(t, s.Pool)
		})
	})
}

func TestTaskCanUseAGroupContextDuringShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, member := newFixed(t, 1), newScript(succeed, succeed)
		inTask(t, p, func(ctx context.Context) {
			beginShutdown(p)
			g, ctx := executor.NewGroupContext(ctx, p)
			g.Go(ctx, member.run)
			assert.True(t, g.TryGo(ctx, member.run))
			assert.NoError(t, g.Wait(ctx))
		})
		member.assertStarts(t, 0, 0)
	})
}

func TestNewGroupContextWithBadArguments(t *testing.T) {
	var noContext context.Context
	g, ctx := executor.NewGroupContext(noContext, newFixed(t, 1))
	g.Go(t.Context(), acting(mustNotRun(t)))
	assertInvalid(t, context.Cause(ctx), "context")
	assertInvalid(t, g.Wait(t.Context()), "context")

	g, ctx = executor.NewGroupContext(t.Context(), nil)
	assert.False(t, g.TryGo(ctx, acting(mustNotRun(t))))
	assertInvalid(t, context.Cause(ctx), "pool")
	assertInvalid(t, g.Wait(ctx), "pool")
}

func TestTryGoFailsTheGroupOnlyForMoreThanWantOfRoom(t *testing.T) {
	var noContext context.Context
	for name, tc := range map[string]struct {
		ctx     context.Context
		fn      action
		prepare func(*executor.Pool)
		want    error
	}{
		"nil context":   {noContext, succeed, func(*executor.Pool) {}, executor.ErrInvalid},
		"nil function":  {context.Background(), nil, func(*executor.Pool) {}, executor.ErrInvalid},
		"ended context": {endedContext(), succeed, func(*executor.Pool) {}, context.Canceled},
		"Shutdown":      {context.Background(), succeed, shutdowns["Shutdown"], executor.ErrShutdown},
		"ShutdownNow":   {context.Background(), succeed, shutdowns["ShutdownNow"], executor.ErrShutdown},
	} {
		t.Run(name, func(t *testing.T) {
			p := newFixed(t, 1)
			tc.prepare(p)
			g := executor.NewGroup(p)
			assert.False(t, g.TryGo(tc.ctx, tc.fn))
			assert.ErrorIs(t, g.Wait(t.Context()), tc.want)
			assert.Zero(t, p.Stats().Accepted)
		})
	}
}

func TestTryGoAtTheLimit(t *testing.T) {
	eachBubble(t, callers, func(t *testing.T, from place) {
		s := newScheduler(t, 8)
		from(t, s, func(ctx context.Context) {
			g, ctx := executor.NewGroupContext(ctx, s.Pool)
			g.SetLimit(2)
			elapsed := startClock()
			assert.True(t, g.TryGo(ctx, pausing(time.Second)))
			assert.True(t, g.TryGo(ctx, pausing(time.Minute)))
			for range 3 {
				assert.False(t, g.TryGo(ctx, acting(mustNotRun(t))))
			}
			assert.Zero(t, elapsed())
			time.Sleep(2 * time.Second)
			assert.True(t, g.TryGo(ctx, pausing(time.Second)))
			assert.False(t, g.TryGo(ctx, acting(mustNotRun(t))), "a refusal frees no place")
			assert.NoError(t, g.Wait(ctx))
			assert.Equal(t, time.Minute, elapsed())
		})
		requireBalanced(t, s.Pool)
	})
}

func TestTryGoOnAFullPoolWhateverThePolicy(t *testing.T) {
	each(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
			seen := new(hookLog)
			p, busy := fullPool(t, kind, policy, seen.option())
			g, ctx := executor.NewGroupContext(t.Context(), p)
			g.SetLimit(1)
			assert.False(t, g.TryGo(ctx, acting(mustNotRun(t))))
			busy.open()
			synctest.Wait()
			member := newScript(succeed)
			assert.True(t, g.TryGo(ctx, member.run), "the refusal has kept no place under the limit")
			assert.NoError(t, g.Wait(ctx))
			member.assertStarts(t, 0)
			stats := requireHooksAgree(t, p, seen)
			assert.Equal(t, stats.Accepted, stats.Completed)
		})
	})
}

func TestTryGoFindsTheRoomOfTasksWhoseContextHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, busy := saturatedPool(t, executor.Abort, withBound(1), ignoreErrors())
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, p.ExecuteContext(ctx, ignoring(acting(mustNotRun(t)))))
		cancel()
		g := executor.NewGroup(p)
		assert.True(t, g.TryGo(t.Context(), succeed))
		busy.open()
		assert.NoError(t, g.Wait(t.Context()))
	})
}

func TestTryGoDoesNotOvertakeAGoThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, first := heldGroup(t, newFixed(t, 4))
		added := inBackground(func() error { g.Go(t.Context(), lasting(time.Second, nil)); return nil })
		assertBlocked(t, added)
		first.open()
		for range 100 {
			assert.False(t, g.TryGo(t.Context(), acting(mustNotRun(t))))
			runtime.Gosched()
		}
		require.NoError(t, returned(t, added))
		assert.NoError(t, g.Wait(t.Context()))
	})
}

func TestTryGoFromAMemberSucceedsSinceGoWouldNotWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := executor.NewGroup(newFixed(t, 4))
		g.SetLimit(1)
		added := newScript(succeed)
		g.Go(t.Context(), func(ctx context.Context) error {
			assert.True(t, g.TryGo(ctx, added.run))
			return pausing(time.Second)(ctx)
		})
		assert.NoError(t, g.Wait(t.Context()))
		added.assertStarts(t, 1)
	})
}

func TestTryGoInATaskRunsNoMember(t *testing.T) {
	eachBubble(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
		p, member := kind.make(t).Pool, newScript(succeed)
		inTask(t, p, func(ctx context.Context) {
			g := executor.NewGroup(p)
			g.SetLimit(1)
			assert.True(t, g.TryGo(ctx, member.run))
			assert.False(t, g.TryGo(ctx, acting(mustNotRun(t))))
			member.assertStarts(t)
			assert.NoError(t, g.Wait(ctx))
			assert.EqualValues(t, 1, member.attempts.Load())
		})
	})
}
