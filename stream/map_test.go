package stream_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

func TestResultsComeInTheChosenOrder(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		laterIsFaster := func(ctx context.Context, i int) (int, error) { return i, sleep(ctx, time.Duration(4-i)*time.Second) }
		s := stream.Map(newPool(t, 4), span(0, 4), laterIsFaster, &options{Unordered: unordered})
		for range 2 { // Each loop runs the source afresh.
			got, err := collect(t.Context(), t, s)
			require.NoError(t, err)
			assert.Equal(t, map[bool][]int{false: {0, 1, 2, 3}, true: {3, 2, 1, 0}}[unordered], got)
		}
	})
}

func TestResultIsPassedOnWhileTheSourceIsQuiet(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		const ms = time.Millisecond
		p, opts := newPool(t, 4), &options{Unordered: unordered}
		bursts := concat(span(0, 2), pause(time.Second), span(2, 3), pause(time.Second))
		s := stream.Map(p, stream.Map(p, bursts, taking(ms), opts), taking(ms), opts)
		assert.Equal(t, []time.Duration{2 * ms, 2 * ms, time.Second + 2*ms}, arrivals(t, s))
	})
}

func TestSourceMayWaitForTheReplyToEachRequest(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		const last = 2000
		requests, replies := make(chan int, 1), 0
		requests <- 1
		for reply, err := range stream.Map(newPool(t, 2), stream.FromChan(requests), same, &options{Unordered: unordered}).All(t.Context()) {
			require.NoError(t, err)
			if replies++; reply == last {
				close(requests)
			} else {
				requests <- reply + 1
			}
		}
		assert.Equal(t, last, replies)
	})
}

func TestSlowLoopHoldsTheSourceAtTheWindow(t *testing.T) {
	table(t, orders, func(t *testing.T, unordered bool) {
		each(t, map[string][2]int{"one": {1, 1}, "five": {5, 5}, "default": {0, 64 + 4*2}}, func(t *testing.T, window [2]int) {
			const items = 100
			var offered atomic.Int64
			passed, opts := 0, &options{Window: window[0], Unordered: unordered}
			for _, err := range stream.Map(newPool(t, 2), counted(span(0, items), &offered), same, opts).All(t.Context()) {
				require.NoError(t, err)
				time.Sleep(time.Second)
				require.EqualValues(t, min(passed+window[1]+1, items), offered.Load())
				passed++
			}
			assert.Equal(t, items, passed)
		})
	})
}

func TestDefaultWindowKeepsAGrowingPoolBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewCached()
		times := arrivals(t, stream.Map(closing(t, p, err), span(0, 500), taking(time.Second), nil))
		assert.Equal(t, time.Second, times[499])
	})
}

func TestBudgetIsFilledAndNeverExceeded(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		const budget, small, large, huge = 64 << 20, 16 << 10, 16 << 20, 100 << 20
		sizes := []int64{large, large, large, large, small, large, huge, 0, small, large, large, huge, huge, small}
		var held, most, calls atomic.Int64
		hold := func(ctx context.Context, i int) (int, error) {
			now := held.Add(sizes[i])
			assert.True(t, now <= budget || now == huge && sizes[i] == huge, "item %d makes %d bytes", i, now)
			if now == budget {
				most.Store(now)
			}
			return i, sleep(ctx, time.Duration(1+i%3)*time.Second)
		}
		opts := &options{Unordered: unordered, Budget: budget, Size: func(i int) int64 { calls.Add(1); return sizes[i] }}
		var got []int
		for i, err := range stream.Map(newPool(t, 16), span(0, len(sizes)), hold, opts).All(t.Context()) {
			require.NoError(t, err)
			time.Sleep(time.Second)
			held.Add(-sizes[i])
			got = append(got, i)
		}
		assertItems(t, upTo(len(sizes)), got, unordered)
		assert.EqualValues(t, budget, most.Load())
		assert.EqualValues(t, len(sizes), calls.Load())
	})
}

func TestStagesShareOneWorkerWhateverThePolicy(t *testing.T) {
	table(t, orders, func(t *testing.T, unordered bool) {
		each(t, map[string]int{"no queue": 0, "short queue": 1, "long queue": executor.Unbounded}, func(t *testing.T, capacity int) {
			p := newPool(t, 1, executor.WithQueue(executor.NewBoundedQueue(capacity)), executor.WithPolicy(executor.Discard))
			got, err := collect(t.Context(), t, threeStages(p, span(0, 700), &options{Unordered: unordered}))
			require.NoError(t, err)
			assertItems(t, upTo(700), got, unordered)
		})
	})
}

// threeStages passes the items on as they are, through Map, Batch and Map twice.
func threeStages(p *executor.Pool, in source, opts *options) source {
	batches := stream.Batch(stream.Map(p, in, same, opts), 3, time.Second)
	flat := func(ctx context.Context, emit func(int) error) error {
		return batches(ctx, func(batch []int) error { return stream.FromSeq(slices.Values(batch))(ctx, emit) })
	}
	return stream.Map(p, stream.Map(p, flat, same, opts), same, opts)
}

func TestEachItemHasItsOwnTimeoutAndRetries(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		const items = 1000
		var attempts [items]int
		hangsAtFirst := func(ctx context.Context, i int) (int, error) {
			if attempts[i]++; i >= items-2 && attempts[i] < 3 {
				return -1, sleep(ctx, time.Hour)
			}
			return i, nil
		}
		retry := executor.Retry(func(_ int, err error) (time.Duration, bool) {
			return time.Minute, assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		p, began := newPool(t, 2), time.Now()
		opts := &options{Unordered: unordered, Task: []executor.TaskOption{executor.Timeout(time.Second), retry}}
		got, err := collect(t.Context(), t, stream.Map(p, span(0, items), hangsAtFirst, opts))
		require.NoError(t, err)
		assertItems(t, upTo(items), got, unordered)
		assert.Equal(t, 2*(time.Second+time.Minute), time.Since(began))
		synctest.Wait()
		assert.EqualValues(t, items+4, p.Stats().Completed)
	})
}

func TestBreakEndsThePauseOfARetry(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		onlyFirstWorks := func(ctx context.Context, i int) (int, error) {
			if i > 0 {
				return 0, errBoom
			}
			return i, sleep(ctx, time.Second)
		}
		forever := executor.Retry(func(int, error) (time.Duration, bool) { return time.Hour, true })
		p, began := newPool(t, 2), time.Now()
		for _, err := range stream.Map(p, span(0, 5), onlyFirstWorks, &options{Unordered: unordered, Task: []executor.TaskOption{forever}}).All(t.Context()) {
			assert.NoError(t, err)
			assert.Equal(t, 4, p.Stats().Delayed)
			break
		}
		assert.Equal(t, time.Second, time.Since(began))
		assert.Zero(t, p.Stats().Delayed)
	})
}

func TestThrottleAndHooksSeeEveryItem(t *testing.T) {
	each(t, map[string]func(note func()) executor.Option{
		"throttle": func(note func()) executor.Option {
			return executor.WithThrottle(func(context.Context) error { note(); return nil })
		},
		"hooks": func(note func()) executor.Option {
			return executor.WithHooks(executor.Hooks{BeforeExecute: func(executor.TaskInfo) { note() }})
		},
	}, func(t *testing.T, watching func(func()) executor.Option) {
		var starts atomic.Int64
		got, err := collect(t.Context(), t, stream.Map(newPool(t, 2, watching(func() { starts.Add(1) })), span(0, 2000), same, nil))
		require.NoError(t, err)
		assert.Equal(t, upTo(2000), got)
		assert.GreaterOrEqual(t, starts.Load(), int64(2000))
	})
}

func TestWorkThatAnItemSubmitsOutlivesThePipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 4)
		fork := func(ctx context.Context, i int) (*executor.Future[int], error) {
			return executor.Submit(ctx, p, func(ctx context.Context) (int, error) { return i, sleep(ctx, time.Hour) })
		}
		futures, err := collect(t.Context(), t, stream.Batch(stream.Map(p, span(7, 8), fork, nil), 1, 0))
		require.NoError(t, err)
		got, err := futures[0][0].Get(t.Context())
		require.NoError(t, err)
		assert.Equal(t, 7, got)
	})
}
