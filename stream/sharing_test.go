package stream_test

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
	"github.com/executor/executor/stream"
)

// On the fake clock every item is brief, so those after this many share tasks.
const warm = 512

// pileUp emits enough items for the next to share tasks. It then keeps the workers busy for a minute, and emits n more.
func pileUp(t *testing.T, p *executor.Pool, n int) source {
	return concat(span(0, warm), pause(time.Second), doing(func() { occupy(t, p, p.Stats().Core, time.Minute) }), span(warm, warm+n))
}

func TestBriefItemsShareATask(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		p := newPool(t, 1, executor.WithQueue(executor.NewBoundedQueue(1)))
		got, err := collect(t.Context(), t, stream.Map(p, pileUp(t, p, 100), same, &options{Unordered: unordered}))
		require.NoError(t, err)
		assertItems(t, upTo(warm+100), got, unordered)
		require.NoError(t, p.WaitIdle(t.Context()))
		assert.LessOrEqual(t, p.Stats().Completed, uint64(warm+3))
	})
}

func TestSlowItemAmongBriefOnesHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 2)
		fn := func(_ context.Context, i int) (int, error) {
			if i == warm+10 {
				time.Sleep(time.Hour)
			}
			return i, nil
		}
		times := arrivals(t, stream.Map(p, pileUp(t, p, 100), fn, &options{Unordered: true}))
		require.Len(t, times, warm+100)
		assert.Less(t, times[len(times)-2], 2*time.Minute)
	})
}

func TestFailureAmongBriefItemsComesInItsPlace(t *testing.T) {
	each(t, crashes, func(t *testing.T, c crash) {
		const slow, failing = warm + 10, warm + 20
		var running census
		p := newPool(t, 4)
		fn := func(ctx context.Context, i int) (int, error) {
			switch i {
			case slow:
				return i, sleep(ctx, time.Hour)
			case failing:
				time.Sleep(time.Second)
				return i, c.act()
			}
			return running.holdingFrom(failing)(ctx, i)
		}
		time.AfterFunc(30*time.Minute, func() { assert.Zero(t, running.Load(), "the later items are not cancelled") })
		got, err := collect(t.Context(), t, stream.Map(p, concat(pileUp(t, p, 100), silent), fn, nil))
		assert.ErrorIs(t, err, c.want)
		assert.Equal(t, upTo(failing), got)
	})
}

func TestContextOfABriefItemEndsWithIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var done <-chan struct{}
		p := newPool(t, 1)
		fn := func(ctx context.Context, i int) (int, error) {
			switch i {
			case warm + 10:
				done = ctx.Done()
			case warm + 11:
				<-done
			}
			return i, ctx.Err()
		}
		got, err := collect(t.Context(), t, stream.Map(p, pileUp(t, p, 100), fn, nil))
		require.NoError(t, err)
		assert.Equal(t, upTo(warm+100), got)
	})
}

// meeting returns a function in which n items, from the given one on, wait for each other.
func meeting(first, n int) func(context.Context, int) (int, error) {
	var all sync.WaitGroup
	all.Add(n)
	return func(_ context.Context, i int) (int, error) {
		if first <= i && i < first+n {
			all.Done()
			all.Wait()
		}
		return i, nil
	}
}

func TestBriefItemsMayWaitForEachOther(t *testing.T) {
	each(t, map[string]func(*executor.Pool){"running": func(*executor.Pool) {}, "shut down": beginShutdown}, func(t *testing.T, then func(*executor.Pool)) {
		p := newPool(t, 4)
		got, err := collect(t.Context(), t, stream.Map(p, concat(pileUp(t, p, 100), doing(func() { then(p) })), meeting(warm+10, 4), nil))
		require.NoError(t, err)
		assert.Equal(t, upTo(warm+100), got)
		assert.Zero(t, p.Stats().Rejected)
	})
}

func TestItemDoesNotOvertakeThoseThatShareTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started []int
		p := newPool(t, 1)
		fn := func(_ context.Context, i int) (int, error) {
			if started = append(started, i); i >= warm {
				time.Sleep(time.Minute)
			}
			return i, nil
		}
		in := concat(pileUp(t, p, 5), pause(150*time.Second), span(warm+5, warm+7))
		_, err := collect(t.Context(), t, stream.Map(p, in, fn, nil))
		require.NoError(t, err)
		assert.Equal(t, upTo(warm + 7)[warm:], started[warm:])
	})
}

// No result comes to wake the source, which is waiting for the last item that shares a task to start.
func TestItemMayWaitForOneThatComesAfterSharingHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, lastRan := newPool(t, 2), make(chan struct{})
		fn := func(ctx context.Context, i int) (int, error) {
			switch {
			case i == warm:
				<-lastRan
			case i == warm+5:
				close(lastRan)
			case i > warm:
				return i, sleep(ctx, time.Minute)
			}
			return i, nil
		}
		got, err := collect(t.Context(), t, stream.Map(p, concat(pileUp(t, p, 5), pause(150*time.Second), span(warm+5, warm+6)), fn, nil))
		require.NoError(t, err)
		assert.Equal(t, upTo(warm+6), got)
	})
}

func TestShutdownRefusesTheNextBriefItemAndRunsTheEarlierOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 2)
		in := concat(pileUp(t, p, 100), doing(func() { beginShutdown(p) }), span(warm+100, warm+200))
		got, err := collect(t.Context(), t, stream.Map(p, in, same, nil))
		assert.ErrorIs(t, err, executor.ErrShutdown)
		assert.Equal(t, upTo(warm+100), got)
	})
}

func TestLossOfASharedTaskEndsThePipeline(t *testing.T) {
	type loss struct {
		cause func(*testing.T, *executor.Pool)
		want  error
	}
	table(t, map[string]loss{
		"ShutdownNow":   {func(_ *testing.T, p *executor.Pool) { p.ShutdownNow()[0].Detach()() }, executor.ErrStopped},
		"DiscardOldest": {func(t *testing.T, p *executor.Pool) { assert.NoError(t, p.Execute(func() {})) }, executor.ErrDiscarded},
	}, func(t *testing.T, l loss) {
		each(t, orders, func(t *testing.T, unordered bool) {
			var calls atomic.Int32
			p := newPool(t, 1, executor.WithQueue(executor.NewBoundedQueue(1)), executor.WithPolicy(executor.DiscardOldest))
			fn := func(_ context.Context, i int) (int, error) { calls.Add(1); return i, nil }
			in := concat(pileUp(t, p, 100), doing(func() { l.cause(t, p) }), silent)
			got, err := collect(t.Context(), t, stream.Map(p, in, fn, &options{Unordered: unordered}))
			assert.ErrorIs(t, err, l.want)
			assertItems(t, upTo(warm), got, unordered)
			assert.EqualValues(t, warm, calls.Load())
		})
	})
}

func TestBreakAmongBriefItemsLeavesNothingRunning(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		var running census
		p, passed := newPool(t, 4), 0
		for _, err := range stream.Map(p, pileUp(t, p, 5000), running.holdingFrom(warm+10), &options{Unordered: unordered}).All(t.Context()) {
			assert.NoError(t, err)
			if passed++; passed == warm+10 {
				time.Sleep(time.Second)
				assert.EqualValues(t, 4, running.Load())
				break
			}
		}
		assert.Zero(t, running.Load())
		assert.Zero(t, p.Stats().Queued)
	})
}

func TestItemThatWouldMissItsDeadlineIsShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1, executor.WithShedding())
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		got, err := collect(ctx, t, stream.Map(p, span(0, 1000), taking(time.Second), &options{Window: 20}))
		assert.ErrorIs(t, err, executor.ErrSaturated)
		assert.Equal(t, upTo(len(got)), got)
	})
}

// Items that share a task would never fill the queue.
func TestPoolThatGrowsOnAFullQueueDoesSoAfterBriefItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(1, 32, executor.WithQueue(executor.NewBoundedQueue(4)))
		fn := func(_ context.Context, i int) (int, error) {
			if i >= warm {
				time.Sleep(time.Second)
			}
			return i, nil
		}
		in := concat(span(0, warm), pause(time.Hour), span(warm, warm+320))
		times := arrivals(t, stream.Map(closing(t, p, err), in, fn, nil))
		assert.Less(t, times[len(times)-1], time.Hour+20*time.Second)
	})
}
