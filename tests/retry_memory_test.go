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

// assertRetriesLeaveTheHeapFlat retries one task that many times, and measures the heap during its last attempt.
func assertRetriesLeaveTheHeapFlat(ctx context.Context, t *testing.T, s *executor.ScheduledPool, enter entrance, attempts int, opts ...executor.TaskOption) {
	growth, made := heapGrowth(), 0
	assert.NoError(t, enter(ctx, s, func(context.Context) error {
		if made++; made < attempts {
			return errBoom
		}
		assert.Less(t, growth(), int64(flat))
		return nil
	}, opts...).wait(ctx))
	assert.Equal(t, attempts, made)
}

func TestAMillionRetriesLeaveTheHeapFlat(t *testing.T) {
	attempts := bulk(1_000_000)
	assertRetriesLeaveTheHeapFlat(t.Context(), t, newScheduler(t, 1), entrances["Submit"], attempts, retryUpTo(attempts, 0))
}

func TestRetriesLeaveTheHeapFlatEveryWayIn(t *testing.T) {
	attempts := bulk(5_000)
	each(t, map[string]time.Duration{"no pause": 0, "pauses": time.Second}, func(t *testing.T, pause time.Duration) {
		each(t, callers, func(t *testing.T, from place) {
			eachBubble(t, unscheduledEntrances, func(t *testing.T, enter entrance) {
				s := newScheduler(t, 1)
				from(t, s, func(ctx context.Context) {
					assertRetriesLeaveTheHeapFlat(ctx, t, s, enter, attempts, retryUpTo(attempts, pause), executor.Timeout(time.Hour))
				})
			})
		})
	})
}

func TestWaitBesideARetriedTaskLeavesTheHeapFlat(t *testing.T) {
	attempts := bulk(20_000)
	eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
		s := newScheduler(t, 2)
		behind := func(_ context.Context, _ *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
			k := executor.NewKeyed[int](s.Pool, 10)
			submitKeyed(t, k, 0, fn, opts...)
			f := submitKeyed(t, k, 0, succeed)
			return receipt{wait: func(ctx context.Context) error { return wait(ctx, f) }}
		}
		inTask(t, s.Pool, func(ctx context.Context) {
			assertRetriesLeaveTheHeapFlat(ctx, t, s, behind, attempts, retryUpTo(attempts, time.Second))
		})
	})
}

func TestFinishedWorkLeavesNothingWithALongLivedContext(t *testing.T) {
	eachBubble(t, map[string]func(context.Context, *executor.Pool) error{
		"Timeout": func(ctx context.Context, p *executor.Pool) error {
			return errorOf(executor.Call(ctx, p, returning(0), executor.Timeout(time.Hour)))
		},
		"Retry": func(ctx context.Context, p *executor.Pool) error {
			return errorOf(executor.Call(ctx, p, yielding(0, newScript(nil, succeed).run), retryEvery(time.Second)))
		},
		"NewGroupContext": func(ctx context.Context, p *executor.Pool) error {
			g, ctx := executor.NewGroupContext(ctx, p)
			g.Go(ctx, succeed)
			return g.Wait(ctx)
		},
	}, func(t *testing.T, work func(context.Context, *executor.Pool) error) {
		p, growth := newFixed(t, 1), heapGrowth()
		for range bulk(10_000) {
			require.NoError(t, work(t.Context(), p))
		}
		assert.Less(t, growth(), int64(flat))
	})
}

func TestRefusalsLeaveTheHeapFlat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		k, _ := jammedKeyed(t, p)
		g, _ := heldGroup(t, p)
		growth := heapGrowth()
		for n := range bulk(10_000) {
			require.False(t, g.TryGo(t.Context(), succeed))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			require.Error(t, k.ExecuteContext(ctx, string(rune(n)), ignoring(succeed)))
			cancel()
		}
		assert.Less(t, growth(), int64(flat))
	})
}

func TestKeptContextsOfAttemptsHoldNoFunctionOrError(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		var held tracker
		var kept journal[context.Context]
		touch := held.closure(noop)
		require.NoError(t, enter(t.Context(), newScheduler(t, 1), func(ctx context.Context) error {
			touch()
			if kept.add(ctx); len(kept.all()) < 4 {
				return payloadError{held.payload()}
			}
			return nil
		}, retryEvery(time.Second), executor.Timeout(time.Hour)).wait(t.Context()))
		assert.Zero(t, held.alive())
		assert.Len(t, kept.all(), 4)
	})
}

func TestTaskInItsPauseHoldsOnlyItsLastError(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		var errs tracker
		enter.start(t.Context(), newScheduler(t, 1, ignoreErrors()), func(context.Context) error { return payloadError{errs.payload()} }, retryEvery(time.Second))
		synctest.Sleep(10 * time.Second)
		assert.Equal(t, 1, errs.alive())
	})
}

func TestKeptFutureOfARetriedTaskHoldsOnlyItsResult(t *testing.T) {
	each(t, cancelableEntrances, func(t *testing.T, enter entrance) {
		eachBubble(t, map[string]func(*executor.Pool, receipt){
			"giving up":   func(*executor.Pool, receipt) { synctest.Sleep(time.Hour) },
			"Cancel":      func(_ *executor.Pool, r receipt) { r.cancel() },
			"Shutdown":    func(p *executor.Pool, _ receipt) { beginShutdown(p) },
			"ShutdownNow": func(p *executor.Pool, _ receipt) { p.ShutdownNow() },
		}, func(t *testing.T, end func(*executor.Pool, receipt)) {
			var held tracker
			s, inTask, inRetry := newScheduler(t, 1, ignoreErrors()), held.closure(noop), held.closure(noop)
			kept := enter(context.WithValue(context.Background(), requestKey, held.payload()), s,
				func(context.Context) error { inTask(); return errBoom },
				executor.Retry(func(attempt int, _ error) (time.Duration, bool) { inRetry(); return time.Minute, attempt < 5 }),
				executor.Timeout(time.Second))
			synctest.Sleep(90 * time.Second)
			require.Equal(t, 3, held.alive())
			end(s.Pool, kept)
			assert.Zero(t, held.alive())
			runtime.KeepAlive(kept)
		})
	})
}

func TestKeptFutureAndContextOfAKeyedTaskHoldNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys tracker
		var kept journal[context.Context]
		k, key := executor.NewKeyed[*payload](newFixed(t, 1), 10), keys.payload()
		keep := func(ctx context.Context) error { kept.add(ctx); return errBoom }
		futures := []*executor.Future[int]{submitKeyed(t, k, key, keep, retryUpTo(2, time.Second)), submitKeyed(t, k, key, keep)}
		synctest.Sleep(time.Minute)
		assert.Zero(t, keys.alive())
		assert.Len(t, kept.all(), 3)
		runtime.KeepAlive(futures)
		runtime.KeepAlive(k)
	})
}

func TestKeptContextHoldsNoRetryFunction(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		var closures tracker
		var kept journal[context.Context]
		held := closures.closure(noop)
		require.Error(t, enter(t.Context(), newScheduler(t, 1, ignoreErrors()), func(ctx context.Context) error { kept.add(ctx); return errBoom },
			executor.Retry(func(attempt int, _ error) (time.Duration, bool) { held(); return time.Second, attempt < 3 })).wait(t.Context()))
		assert.Zero(t, closures.alive())
		assert.Len(t, kept.all(), 3)
	})
}
