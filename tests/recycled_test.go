package tests

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// A recycledContext is a web framework's, which serves the next request once this one is over.
// So whoever is woken by its Done channel finds that its Err is nil.
type recycledContext struct {
	context.Context
	done atomic.Pointer[chan struct{}]
	errs atomic.Int32
}

func (c *recycledContext) Done() <-chan struct{} { return *c.done.Load() }

// Err stops a caller that spins, since that would stop the fake clock and hang the test.
func (c *recycledContext) Err() error {
	if c.errs.Add(1) > 1000 {
		return errSpinning
	}
	return nil
}

// recycle returns a context with the values of ctx that ends after d. With renew, it then has a new Done channel.
func recycle(ctx context.Context, d time.Duration, renew bool) *recycledContext {
	c, first, second := &recycledContext{Context: context.WithoutCancel(ctx)}, make(chan struct{}), make(chan struct{})
	c.done.Store(&first)
	time.AfterFunc(d, func() {
		if renew {
			c.done.Store(&second)
		}
		close(first)
	})
	return c
}

var errSpinning = errors.New("the caller keeps asking a context that has ended")

var renewals = map[string]bool{"same channel": false, "new channel": true}

func TestTaskWhoseContextIsRecycledWhileItWaitsFails(t *testing.T) {
	each(t, renewals, func(t *testing.T, renew bool) {
		eachComposer(t, allComposers, func(t *testing.T, c composer) {
			s, seen := watchedScheduler(t)
			busy, elapsed := occupy(t, s.Pool, 1), startClock()
			assert.ErrorIs(t, c.run(recycle(t.Context(), time.Minute, renew), s, acting(mustNotRun(t))), context.Canceled)
			assert.Equal(t, time.Minute, elapsed())
			synctest.Wait()
			assertReported(t, errorsIn(&seen.dropped), context.Canceled)
			busy.open()
			assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Canceled)
		})
		eachBubble(t, waiters, func(t *testing.T, start waiter) {
			p := newFixed(t, 1)
			occupy(t, p, 1)
			assert.Equal(t, context.Canceled, start(recycle(t.Context(), time.Minute, renew), p, acting(mustNotRun(t)))(t.Context()))
		})
		eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
			job, err := repeat(recycle(t.Context(), time.Second, renew), newScheduler(t, 1), acting(mustNotRun(t)))
			require.NoError(t, err)
			synctest.Sleep(time.Second)
			assert.Equal(t, context.Canceled, endedErr(t, job))
		})
	})
}

func TestRunningTaskSeesItsRecycledContextEndForGood(t *testing.T) {
	eachBubble(t, renewals, func(t *testing.T, renew bool) {
		ctx, _ := runningTask(recycle(t.Context(), time.Minute, renew), t, newFixed(t, 1))
		derived := within(ctx, t, time.Hour)
		synctest.Sleep(time.Minute)
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.Equal(t, context.Canceled, derived.Err())
	})
}

func TestWaitWhoseContextIsRecycledFails(t *testing.T) {
	each(t, renewals, func(t *testing.T, renew bool) {
		eachBubble(t, waiters, func(t *testing.T, start waiter) {
			p := newFixed(t, 1)
			occupy(t, p, 1)
			assert.Equal(t, context.Canceled, start(t.Context(), p, succeed)(recycle(t.Context(), time.Minute, renew)))
		})
		eachBubble(t, map[string]func(*executor.Pool, context.Context) error{
			"WaitIdle": (*executor.Pool).WaitIdle, "AwaitTermination": (*executor.Pool).AwaitTermination, "Shutdown": (*executor.Pool).Shutdown,
		}, func(t *testing.T, wait func(*executor.Pool, context.Context) error) {
			p := newFixed(t, 1)
			occupy(t, p, 1)
			assert.Equal(t, context.Canceled, wait(p, recycle(t.Context(), time.Minute, renew)))
		})
		eachBubble(t, only(producers, "Block", "Keyed"), func(t *testing.T, produce producer) {
			p := newFixed(t, 1, blocking()...)
			busy, add := occupy(t, p, 1), produce(p)
			require.NoError(t, add(t.Context(), succeed))
			assert.Equal(t, context.Canceled, add(recycle(t.Context(), time.Minute, renew), acting(mustNotRun(t))))
			busy.open()
			assert.EqualValues(t, 2, requireBalanced(t, p).Accepted)
		})
	})
}

func TestWaitInATaskWhoseContextIsRecycledFails(t *testing.T) {
	each(t, renewals, func(t *testing.T, renew bool) {
		each(t, union(smallPools, roomyPools), func(t *testing.T, kind poolKind) {
			eachBubble(t, waiters, func(t *testing.T, start waiter) {
				s, elapsed := kind.make(t), startClock()
				occupy(t, s.Pool, min(kind.workers-1, 1))
				inTask(t, s.Pool, func(ctx context.Context) {
					partial := func(ctx context.Context) error { _ = windingDown(0)(ctx); return nil }
					assert.Equal(t, context.Canceled, start(ctx, s.Pool, partial)(recycle(ctx, time.Minute, renew)))
					assert.Equal(t, time.Minute, elapsed())
				})
			})
		})
	})
}

func TestWaitWhoseContextIsRecycledWhileAnExtraWorkerSetsUpFails(t *testing.T) {
	eachBubble(t, renewals, func(t *testing.T, renew bool) {
		db := connector{dial: func(_ context.Context, id int) error { time.Sleep(time.Duration(min(id, 1)) * time.Hour); return nil }}
		p, elapsed := newFixed(t, 1, db.option(t)), startClock()
		ctx, _ := runningTask(t.Context(), t, p)
		assert.Equal(t, context.Canceled, waiters["Get"](ctx, p, succeed)(recycle(ctx, time.Minute, renew)))
		assert.Equal(t, time.Minute, elapsed())
		synctest.Sleep(time.Hour)
	})
}

func TestMapWhoseInputStopsWithARecycledContextFails(t *testing.T) {
	eachBubble(t, renewals, func(t *testing.T, renew bool) {
		ctx := recycle(t.Context(), time.Minute, renew)
		_, err := drainMap(t, executor.Map(ctx, newFixed(t, 1), func(func(int) bool) { <-ctx.Done() }, 1, identity))
		assert.Equal(t, context.Canceled, err)
	})
}

func TestTaskWhoseContextIsRecycledBeforeItIsWatchedFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		busy := occupy(t, p, 1)
		f, err := executor.Submit(recycle(t.Context(), time.Microsecond, true), p, calling(mustNotRun(t)))
		require.NoError(t, err)
		synctest.Sleep(time.Microsecond)
		busy.open()
		assert.Equal(t, context.Canceled, errorOf(f.Get(t.Context())))
	})
}
