package tests

import (
	"context"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestWorkersAboveCoreRetireAfterTheKeepAlive(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := grownPool(t, 2, 5, kind.option(4), executor.WithKeepAlive(10*time.Second))
		assertRetirement(t, p, 10*time.Second, 5, 2)
		synctest.Sleep(24 * time.Hour)
		assert.Equal(t, 2, p.Stats().Workers)
		assert.Equal(t, 5, p.Stats().Largest)
	})
}

func TestKeepAlive(t *testing.T) {
	bubble(t, "is a minute by default", func(t *testing.T) {
		assertRetirement(t, grownPool(t, 1, 3), time.Minute, 3, 1)
	})
	bubble(t, "of zero retires at once", func(t *testing.T) {
		assert.Equal(t, 1, grownPool(t, 1, 3, executor.WithKeepAlive(0)).Stats().Workers)
	})
	bubble(t, "of the largest duration does not overflow", func(t *testing.T) {
		p := newPool(t, 0, 1, executor.WithKeepAlive(math.MaxInt64))
		require.NoError(t, p.Execute(func() { time.Sleep(time.Hour) }))
		synctest.Sleep(1000 * time.Hour)
		assert.Equal(t, 1, p.Stats().Idle)
	})
	bubble(t, "applies to core workers with a core timeout", func(t *testing.T) {
		p := grownPool(t, 3, 3, executor.WithCoreTimeout())
		assertRetirement(t, p, time.Minute, 3, 0)
		assert.Equal(t, 1, valueOf(t, submit(t, p, returning(1))), "an empty pool starts again")
	})
	bubble(t, "applies to prestarted workers", func(t *testing.T) {
		p := newFixed(t, 3, executor.WithCoreTimeout())
		p.Prestart()
		assertRetirement(t, p, time.Minute, 3, 0)
	})
	bubble(t, "counts for each worker from the end of its last task", func(t *testing.T) {
		p := newPool(t, 0, 3, withBound(0))
		for _, busy := range []time.Duration{0, 10 * time.Second, 5 * time.Minute} {
			require.NoError(t, p.Execute(func() { time.Sleep(time.Second + busy) }))
		}
		assertRetirement(t, p, 61*time.Second, 3, 2)
		assertRetirement(t, p, 10*time.Second, 2, 1)
		assertRetirement(t, p, 290*time.Second, 1, 0)
	})
	bubble(t, "starts again after a task", func(t *testing.T) {
		p := grownPool(t, 0, 1)
		synctest.Sleep(45 * time.Second)
		require.NoError(t, p.Execute(noop))
		assertRetirement(t, p, time.Minute, 1, 0)
	})
}

func TestWorkerThatWentIdleLastIsWokenFirst(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 3, 3, kind.option(4))
		var wentIdle journal[string]
		for _, busy := range []time.Duration{2, 3, 1} {
			require.NoError(t, p.Execute(func() { time.Sleep(busy); wentIdle.add(goroutineID()) }))
		}
		synctest.Sleep(time.Second)
		woken := submit(t, p, func(context.Context) (string, error) { return goroutineID(), nil })
		assert.Equal(t, wentIdle.all()[2], valueOf(t, woken))
	})
}

func TestTrickleOfWorkLetsTheOtherWorkersRetire(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := grownPool(t, 0, 8, kind.option(4))
		for range 60 {
			require.NoError(t, p.Execute(noop))
			synctest.Sleep(time.Second)
		}
		assert.Equal(t, 1, p.Stats().Workers)
	})
}

// The first workers to start take over most of a burst of short tasks, so the others have never run.
func TestWorkersThatABurstSparedAreStillOfUse(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const workers = 200
	eachBubble(t, map[string]func(*testing.T, *executor.Pool){
		"they run tasks": func(t *testing.T, p *executor.Pool) {
			g := newGate(t)
			for range workers {
				require.NoError(t, p.Execute(g.wait))
			}
			synctest.Wait()
			assert.EqualValues(t, workers, g.arrived.Load())
		},
		"they retire": func(t *testing.T, p *executor.Pool) { assertRetirement(t, p, time.Minute, workers, 0) },
	}, func(t *testing.T, check func(*testing.T, *executor.Pool)) {
		p := newPool(t, workers, workers, withBound(0), executor.WithKeepAlive(time.Minute), executor.WithCoreTimeout())
		for range workers {
			require.NoError(t, p.Execute(noop))
		}
		synctest.Wait()
		require.Equal(t, workers, p.Stats().Idle)
		check(t, p)
	})
}

// The fake clock stops at every timer, and not at all while a goroutine spins:
// a periodic timer or a busy loop would keep this test from ever ending.
func TestIdlePoolSleepsThroughACentury(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 2, 4, executor.WithKeepAlive(time.Millisecond))
		synctest.Sleep(100 * 365 * 24 * time.Hour)
		assert.Equal(t, 2, p.Stats().Idle)
	})
}

// A channel or timer that crossed from one bubble to another would be fatal.
func TestPoolsInParallelBubblesShareNothing(t *testing.T) {
	for range 4 {
		t.Run("bubble", func(t *testing.T) {
			t.Parallel()
			for range 5 {
				synctest.Test(t, func(t *testing.T) {
					p := newPool(t, 0, 2, withBound(1), executor.WithPolicy(executor.Block))
					var clients sync.WaitGroup
					for range 6 {
						clients.Go(func() {
							f, err := executor.Submit(t.Context(), p, calling(func() { time.Sleep(time.Second) }))
							if assert.NoError(t, err) {
								<-f.Done()
								<-f.Done()
							}
						})
					}
					clients.Wait()
					assert.EqualValues(t, 6, requireBalanced(t, p).Completed)
					synctest.Sleep(time.Hour)
					assert.Zero(t, p.Stats().Workers)
				})
			}
		})
	}
}
