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
			usable := maps.Clone(places)
			if kind.single {
				delete(usable, "a job")
			}
			each(t, usable, func(t *testing.T, in place) {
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
				synctest.Sleep(time.Minute)
				assert.EqualValues(t, floodSize, finished.Load())
			})
		})
	})
}

func TestContextOfAReturnedChildOfAHelpersRunningTaskHasNoPrivileges(t *testing.T) {
	eachBubble(t, bounds, func(t *testing.T, b bound) {
		p := newFixed(t, 4)
		add, kept := b.make(p), make(chan context.Context)
		add(t.Context(), func(ctx context.Context) error {
			kept <- returnedTaskContext(ctx, t, p)
			time.Sleep(time.Minute)
			return nil
		})
		flood(<-kept, t, add, b.limit)
		requireBalanced(t, p)
	})
}

func TestDescendantOfAHelpersRunningTaskNeverWaits(t *testing.T) {
	each(t, bounds, func(t *testing.T, b bound) {
		each(t, map[string]int{"the task itself": 0, "its child": 1, "through tasks that have returned": 4}, func(t *testing.T, generations int) {
			eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
				p, other, elapsed := newFixed(t, 1, withBound(1), ignoreErrors()), newFixed(t, 2), startClock()
				add := b.make(p)
				var finished atomic.Int32
				// The helper's first task has more ancestors than the one that matters.
				add(returnedTaskContext(t.Context(), t, other), succeed)
				synctest.Wait()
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
				assert.EqualValues(t, floodSize+2, p.Stats().Accepted)
			})
		})
	})
}

func TestEveryWorkerCanProduceForOneHelper(t *testing.T) {
	each(t, bounds, func(t *testing.T, b bound) {
		eachBubble(t, roomyPools, func(t *testing.T, kind poolKind) {
			s, together := kind.make(t), newGate(t)
			add := b.make(s.Pool)
			for range kind.workers {
				require.NoError(t, s.ExecuteContext(endingAfter(t, time.Hour), func(ctx context.Context) {
					together.wait()
					for range floodSize {
						add(ctx, lasting(time.Second, nil))
					}
				}))
			}
			synctest.Wait()
			together.open()
			assert.EqualValues(t, kind.workers*(1+floodSize), requireBalanced(t, s.Pool).Completed)
		})
	})
}
