package tests

import (
	"context"
	"maps"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// producingPlaces run a producer with the context of one place, and wait for it.
var producingPlaces = map[string]func(*testing.T, *executor.ScheduledPool, func(context.Context)){
	"a task": func(t *testing.T, s *executor.ScheduledPool, produce func(context.Context)) {
		inTask(t, s.Pool, produce)
	},
	"a task of another pool": func(t *testing.T, _ *executor.ScheduledPool, produce func(context.Context)) {
		inTask(t, newFixed(t, 1), produce)
	},
	"a member of another Group": func(t *testing.T, s *executor.ScheduledPool, produce func(context.Context)) {
		require.NoError(t, viaGroup.run(t.Context(), s, func(ctx context.Context) error { produce(ctx); return nil }))
	},
	"a task of another Keyed": func(t *testing.T, s *executor.ScheduledPool, produce func(context.Context)) {
		require.NoError(t, executor.NewKeyed[int](s.Pool, 1).ExecuteContext(t.Context(), 0, produce))
		requireBalanced(t, s.Pool)
	},
	"a job": func(t *testing.T, s *executor.ScheduledPool, produce func(context.Context)) {
		require.NoError(t, viaSchedule.run(t.Context(), s, func(ctx context.Context) error { produce(ctx); return nil }))
	},
	"a task that has returned": func(t *testing.T, s *executor.ScheduledPool, produce func(context.Context)) {
		produce(context.WithoutCancel(returnedTaskContext(t.Context(), t, s.Pool)))
	},
}

// A bound is a helper with a limit. Its function adds a task, and at most limit of those are unfinished on one worker.
type bound struct {
	limit int
	make  func(*executor.Pool) (add func(context.Context, action))
}

var bounds = map[string]bound{
	"Group": {2, func(p *executor.Pool) func(context.Context, action) {
		g := executor.NewGroup(p)
		g.SetLimit(2)
		return func(ctx context.Context, fn action) { g.Go(ctx, fn) }
	}},
	"Keyed": {10 + 1, func(p *executor.Pool) func(context.Context, action) {
		k := executor.NewKeyed[int](p, 10)
		return func(ctx context.Context, fn action) { _ = k.ExecuteContext(ctx, 0, ignoring(fn)) }
	}},
}

// flood adds many tasks, and checks that the producer is never further ahead of them than the limit.
func flood(ctx context.Context, t *testing.T, add func(context.Context, action), limit int) (finished *atomic.Int32) {
	finished = new(atomic.Int32)
	for added := 1; added <= floodSize; added++ {
		add(ctx, acting(func() { time.Sleep(time.Second); finished.Add(1) }))
		if ahead := added - int(finished.Load()); ahead > limit {
			t.Errorf("%d tasks are unfinished, want at most %d", ahead, limit)
			break
		}
	}
	return finished
}

const floodSize = 30

func TestProducerIsHeldBackWhereverItRuns(t *testing.T) {
	each(t, bounds, func(t *testing.T, b bound) {
		each(t, union(smallPools, roomyPools), func(t *testing.T, kind poolKind) {
			places := maps.Clone(producingPlaces)
			if kind.single {
				delete(places, "a job")
			}
			each(t, places, func(t *testing.T, in func(*testing.T, *executor.ScheduledPool, func(context.Context))) {
				eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
					s := kind.make(t, ignoreErrors())
					in(t, s, func(ctx context.Context) {
						finished := flood(wrap(t, ctx), t, b.make(s.Pool), b.limit)
						assert.GreaterOrEqual(t, int(finished.Load()), floodSize-b.limit)
					})
				})
			})
		})
	})
}

func TestProducingTaskIsHeldBackByTheQueueOfAGroupWithNoLimit(t *testing.T) {
	eachBubble(t, smallPools, func(t *testing.T, kind poolKind) {
		s := kind.make(t, withBound(3))
		inTask(t, s.Pool, func(ctx context.Context) {
			g := executor.NewGroup(s.Pool)
			finished := flood(ctx, t, func(ctx context.Context, fn action) { g.Go(ctx, fn) }, 3+kind.workers)
			assert.NoError(t, g.Wait(ctx))
			assert.EqualValues(t, floodSize, finished.Load())
		})
	})
}

func TestContextOfAHelpersOwnTaskHasNoPrivilegesOnceThatHasReturned(t *testing.T) {
	each(t, bounds, func(t *testing.T, b bound) {
		each(t, map[string]bool{"the task itself": false, "a descendant that still runs": true}, func(t *testing.T, descend bool) {
			eachBubble(t, boundWrappers, func(t *testing.T, wrap wrapper) {
				p := newFixed(t, 4)
				add := b.make(p)
				var kept context.Context
				add(t.Context(), func(ctx context.Context) error {
					if kept = ctx; descend {
						kept, _ = runningTask(ctx, t, p)
					}
					return nil
				})
				synctest.Wait()
				finished := flood(wrap(t, kept), t, add, b.limit)
				advance(time.Minute)
				assert.EqualValues(t, floodSize, finished.Load())
			})
		})
	})
}

func TestDescendantOfAHelpersRunningTaskNeverWaits(t *testing.T) {
	each(t, bounds, func(t *testing.T, b bound) {
		each(t, map[string]int{"the task itself": 0, "its child": 1, "through tasks that have returned": 4}, func(t *testing.T, generations int) {
			eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
				p, other, elapsed := newFixed(t, 1, withBound(1), ignoreErrors()), newFixed(t, 2), startClock()
				add := b.make(p)
				var finished atomic.Int32
				add(t.Context(), func(ctx context.Context) error {
					for range generations - 1 {
						ctx = returnedTaskContext(context.WithoutCancel(ctx), t, other)
					}
					if generations > 0 {
						ctx, _ = runningTask(context.WithoutCancel(ctx), t, other)
					}
					ctx = within(wrap(t, ctx), t, time.Hour)
					for range floodSize {
						add(ctx, acting(func() { finished.Add(1) }))
					}
					assert.Zero(t, elapsed())
					assert.Zero(t, finished.Load(), "nothing ran in the producer's place")
					assert.Equal(t, floodSize, p.Stats().Queued)
					return nil
				})
				requireBalanced(t, p)
				assert.EqualValues(t, floodSize+1, p.Stats().Accepted)
			})
		})
	})
}
