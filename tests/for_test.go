package tests

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func eachIndex(fn action) func(context.Context, int) error {
	return func(ctx context.Context, _ int) error { return fn(ctx) }
}

// sleepingIf returns a body that takes a second for some indexes, and no time for the others.
func sleepingIf(slow func(i int) bool) func(context.Context, int) error {
	return func(_ context.Context, i int) error {
		if slow(i) {
			time.Sleep(time.Second)
		}
		return nil
	}
}

func TestForCallsItsBodyOnceForEachIndex(t *testing.T) {
	for _, n := range []int{0, 1, 2, 7, 1000, bulk(1_000_000)} {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			each(t, union(smallPools, roomyPools), func(t *testing.T, kind poolKind) {
				s := kind.make(t)
				runs := make([]uint8, n) // Plain integers: the race detector sees a call that outlives the loop.
				require.NoError(t, executor.For(t.Context(), s.Pool, n, func(_ context.Context, i int) error {
					if runs[i]++; i%(1+n/5) == 3 {
						time.Sleep(2 * time.Millisecond) // This makes a runner give back the rest of its chunk.
					}
					return nil
				}))
				assert.Equal(t, -1, slices.IndexFunc(runs, func(r uint8) bool { return r != 1 }))
				stats := requireBalanced(t, s.Pool)
				assert.Equal(t, stats.Accepted, stats.Completed)
			})
		})
	}
}

func TestForNeedsFewTasksForATinyBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 4)
		require.NoError(t, executor.For(t.Context(), p, 100_000, eachIndex(succeed)))
		assert.LessOrEqual(t, requireBalanced(t, p).Accepted, uint64(10))
	})
}

func TestForKeepsEveryWorkerBusy(t *testing.T) {
	const workers, slow = 8, 80
	for name, tc := range map[string]struct {
		n     int
		slow  func(int) bool
		extra time.Duration // A chunk is given back only once its first slow call has returned.
	}{
		"every call is slow":   {slow, func(int) bool { return true }, 0},
		"the first calls are":  {100_000, func(i int) bool { return i < slow }, 0},
		"the last calls are":   {100_000, func(i int) bool { return i >= 100_000-slow }, time.Second},
		"some in the middle":   {100_000, func(i int) bool { return i >= 50_000 && i < 50_000+slow }, time.Second},
		"two runs of them":     {100_000, func(i int) bool { return i%50_000 >= 20_000 && i%50_000 < 20_000+slow/2 }, 2 * time.Second},
		"one in a thousand is": {slow * 1000, func(i int) bool { return i%1000 == 999 }, time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			p, elapsed := newFixed(t, workers), startClock()
			require.NoError(t, executor.For(t.Context(), p, tc.n, sleepingIf(tc.slow)))
			assert.GreaterOrEqual(t, elapsed(), slow/workers*time.Second)
			assert.LessOrEqual(t, elapsed(), slow/workers*time.Second+tc.extra)
		})
	}
}

func TestForUsesTheWorkersThatThePoolGains(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 1), startClock()
		time.AfterFunc(time.Second, func() { assert.NoError(t, p.Resize(100, 100)) })
		require.NoError(t, executor.For(t.Context(), p, 100, eachIndex(lasting(time.Hour, nil))))
		assert.Equal(t, time.Hour+time.Second, elapsed())
	})
}

func TestForGrowsAPoolWithoutAQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newPool(t, 0, 10, withBound(0)), startClock()
		require.NoError(t, executor.For(t.Context(), p, 100, eachIndex(lasting(time.Second, nil))))
		assert.Equal(t, 10*time.Second, elapsed())
	})
}

func TestForLetsOtherTasksTakeTurns(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 2, kind.option(4), executor.WithPolicy(executor.Block))
		loop := inBackground(func() error {
			return executor.For(t.Context(), p, 200_000, sleepingIf(func(i int) bool { return i/1000 == 50 }))
		})
		synctest.Sleep(10 * time.Second)
		elapsed := startClock()
		require.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0))))
		assert.LessOrEqual(t, elapsed(), 2*time.Second)
		assert.NoError(t, <-loop)
	})
}

func TestForDoesNotWaitForTheTasksThatCameAfterItsLastCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		busy := occupy(t, p, 1)
		loop := inBackground(func() error { return executor.For(t.Context(), p, 100, eachIndex(succeed)) })
		synctest.Wait()
		require.NoError(t, p.Execute(newGate(t).wait))
		busy.open()
		assert.NoError(t, returned(t, loop))
	})
}

func TestForStops(t *testing.T) {
	for name, tc := range map[string]struct {
		stop func(*executor.Pool, context.CancelFunc) error
		want error
	}{
		"an error":    {func(*executor.Pool, context.CancelFunc) error { return errBoom }, errBoom},
		"a panic":     {func(*executor.Pool, context.CancelFunc) error { panic(errBoom) }, errBoom},
		"its context": {func(_ *executor.Pool, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled},
		"ShutdownNow": {func(p *executor.Pool, _ context.CancelFunc) error { p.ShutdownNow(); return nil }, executor.ErrStopped},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 4, ignoreErrors())
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var calls, running atomic.Int64
			err := executor.For(ctx, p, math.MaxInt, func(context.Context, int) error {
				running.Add(1)
				defer running.Add(-1)
				switch n := calls.Add(1); {
				case n == 50_000:
					time.Sleep(time.Second / 2)
					return tc.stop(p, cancel)
				case n > 50_000: // These calls ignore their context, and are in long chunks.
					time.Sleep(time.Second)
				}
				return nil
			})
			assert.ErrorIs(t, err, tc.want)
			assert.Zero(t, running.Load())
			assert.LessOrEqual(t, calls.Load(), int64(50_000+3))
			requireBalanced(t, p)
		})
	}
}

func TestFailureOfForEndsTheOtherChunksAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		err := executor.For(t.Context(), newFixed(t, 4), math.MaxInt, func(context.Context, int) error {
			switch n := calls.Add(1); {
			case n == 50_000:
				time.Sleep(time.Microsecond)
				return errBoom
			case n > 50_000:
				time.Sleep(2 * time.Microsecond)
			}
			return nil
		})
		assert.Equal(t, errBoom, err)
		assert.LessOrEqual(t, calls.Load(), int64(50_000+3))
	})
}

func TestForThatBeganBeforeAShutdownFinishes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 4), startClock()
		time.AfterFunc(time.Second, func() { beginShutdown(p) })
		assert.NoError(t, executor.For(t.Context(), p, 40, eachIndex(lasting(time.Minute, nil))))
		assert.Equal(t, 10*time.Minute, elapsed())
	})
}

func TestWorkThatForSubmitsOutlivesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := newFixed(t, 2), newFixed(t, 1)
		var results journal[error]
		require.NoError(t, executor.For(t.Context(), p, 3, func(ctx context.Context, _ int) error {
			return other.ExecuteContext(ctx, ignoring(recording(&results, lasting(time.Second, nil))))
		}))
		requireBalanced(t, other)
		assert.Equal(t, []error{nil, nil, nil}, results.all())
	})
}

func TestForDoesNotWaitForAWorkerThatItNoLongerNeeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ready := newGate(t)
		p := newFixed(t, 2, withSetup(func(_ context.Context, id int) error {
			if id > 0 {
				ready.wait()
			}
			return nil
		}))
		assert.NoError(t, returned(t, inBackground(func() error { return executor.For(t.Context(), p, 10, eachIndex(succeed)) })))
	})
}

func TestForThatHasLostItsWorkersLeavesRoomInTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 16)
		loop := inBackground(func() error { return executor.For(t.Context(), p, 1000, eachIndex(lasting(time.Second, nil))) })
		synctest.Sleep(time.Second / 2)
		require.NoError(t, p.Resize(1, 1))
		synctest.Sleep(time.Minute)
		assert.Equal(t, 1, p.Stats().Queued)
		assert.NoError(t, <-loop)
	})
}

func TestTurnOfForThatIsHandedBackCallsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		var calls atomic.Int32
		loop := inBackground(func() error {
			return executor.For(t.Context(), p, 10, sleepingIf(func(int) bool { return calls.Add(1) == 1 }))
		})
		synctest.Wait()
		turns := p.ShutdownNow()
		require.Len(t, turns, 1)
		turns[0].Detach()()
		assert.ErrorIs(t, <-loop, executor.ErrStopped)
		assert.EqualValues(t, 1, calls.Load())
	})
}

func TestGoexitOnTheCallerOfForWaitsForTheOtherCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 2, ignoreErrors()), startClock()
		f := submit(t, p, func(ctx context.Context) (int, error) {
			defer func() { assert.Equal(t, time.Second, elapsed()) }()
			caller := goroutineID()
			return 0, executor.For(ctx, p, 2, func(context.Context, int) error {
				if goroutineID() == caller {
					time.Sleep(time.Millisecond)
					runtime.Goexit()
				}
				time.Sleep(time.Second)
				return nil
			})
		})
		assert.ErrorIs(t, errorOf(f.Get(t.Context())), executor.ErrGoexit)
	})
}
