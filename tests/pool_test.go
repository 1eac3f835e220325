package tests

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestAdmissionGoesCoreThenQueueThenMaxThenPolicy(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 10, 20, kind.option(10))
		g := newGate(t)
		var started journal[int]
		for n := 1; n <= 30; n++ {
			require.NoError(t, p.Execute(func() { started.add(n); g.wait() }), "task %d", n)
		}
		require.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrSaturated, "task 31")

		synctest.Wait()
		assert.ElementsMatch(t, append(span(1, 10), span(21, 30)...), started.all())
		assert.Equal(t, executor.Stats{
			State: executor.StateRunning, Core: 10, Max: 20, Limit: 20,
			Workers: 20, Active: 20, Largest: 20, Queued: 10, Accepted: 30, Rejected: 1,
		}, p.Stats())

		g.open()
		require.NoError(t, p.Close())
		assert.ElementsMatch(t, span(1, 30), started.all())
	})
}

func TestBelowCoreEachSubmissionStartsAWorker(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 3, 6, kind.option(4))
		for n := 1; n <= 6; n++ {
			require.NoError(t, p.Execute(noop))
			synctest.Wait()
			assert.Equal(t, min(n, 3), p.Stats().Workers, "after task %d", n)
		}
	})
}

func TestQueuedTaskHasAWorkerWithCoreZero(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 0, 4, kind.option(4))
		g := occupy(t, p, 3)
		assert.EqualValues(t, 1, g.arrived.Load())
		assert.Equal(t, 1, p.Stats().Workers, "the pool grows only when the queue refuses")
		g.open()
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
	})
}

func TestNoTaskWaitsWhileAWorkerIsIdle(t *testing.T) {
	const workers = 8
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, workers, workers, kind.option(workers))
		p.Prestart()
		for range scaled(100) {
			g := newGate(t)
			for range workers {
				require.NoError(t, p.Execute(g.wait))
			}
			synctest.Wait()
			require.EqualValues(t, workers, g.arrived.Load())
			g.open()
			require.NoError(t, p.WaitIdle(t.Context()))
		}
	})
}

func TestPoolDoesNotGrowWhileAnIdleWorkerCouldMakeRoom(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 4, 8, kind.option(1))
		p.Prestart()
		for range scaled(100) {
			synctest.Wait()
			g := newGate(t)
			// The burst outruns the wake-ups, so it finds the queue full and workers asleep.
			for range 5 {
				require.NoError(t, p.Execute(g.wait))
			}
			require.Equal(t, 4, p.Stats().Largest)
			g.open()
		}
	})
}

func TestSubmitThenGetIsNeverRejected(t *testing.T) {
	for name, keepAlive := range map[string]time.Duration{"resident": time.Minute, "retiring": 0} {
		bubble(t, name, func(t *testing.T) {
			p := newPool(t, 0, 1, synchronousKind.option(0), executor.WithKeepAlive(keepAlive))
			for n := range scaled(5000) {
				require.Equal(t, n, valueOf(t, submit(t, p, returning(n))))
			}
		})
	}
}

func TestNothingIsRejectedBelowMaxPlusCapacity(t *testing.T) {
	const maxSize, capacity = 3, 2
	eachQueue(t, builtInOf(boundedKinds), func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, maxSize, kind.option(capacity))
		var clients sync.WaitGroup
		for range maxSize + capacity {
			clients.Go(func() {
				for range scaled(2000) {
					f, err := executor.Submit(t.Context(), p, calling(noop))
					if !assert.NoError(t, err) {
						return
					}
					<-f.Done()
				}
			})
		}
		clients.Wait()
	})
}

func TestAtMostMaxTasksRunAtOnce(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 3, kind.option(2), executor.WithPolicy(executor.Block), executor.WithKeepAlive(0))
		var running gauge
		var clients sync.WaitGroup
		for range 10 {
			clients.Go(func() {
				for range 20 {
					assert.NoError(t, p.Execute(func() {
						defer running.enter()()
						time.Sleep(time.Second)
					}))
				}
			})
		}
		clients.Wait()
		assert.EqualValues(t, 200, requireBalanced(t, p).Completed)
		assert.Equal(t, 3, running.peak())
	})
}

// The variable is unguarded on purpose: the race detector is the judge.
func TestWritesAreVisibleAcrossSubmissionAndEveryWait(t *testing.T) {
	waits := map[string]func(*executor.Pool, *executor.Future[int]) error{
		"Get": func(_ *executor.Pool, f *executor.Future[int]) error {
			_, err := f.Get(context.Background())
			return err
		},
		"Done":     func(_ *executor.Pool, f *executor.Future[int]) error { <-f.Done(); return nil },
		"WaitIdle": func(p *executor.Pool, _ *executor.Future[int]) error { return p.WaitIdle(context.Background()) },
		"Close":    func(p *executor.Pool, _ *executor.Future[int]) error { return p.Close() },
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				for range 10 {
					p := newPool(t, 2, 2, kind.option(2))
					p.Prestart()
					shared := 1
					require.NoError(t, wait(p, submit(t, p, calling(func() { shared *= 2 }))))
					require.Equal(t, 2, shared)
				}
			})
		})
	}
}

func TestGrowFirst(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 4, kind.option(2), executor.WithGrowFirst())
		for range 5 {
			require.NoError(t, p.Execute(noop))
			synctest.Wait()
		}
		assert.Equal(t, 1, p.Stats().Workers, "an idle worker is used first")

		g := newGate(t)
		for range 6 {
			require.NoError(t, p.Execute(g.wait))
		}
		synctest.Wait()
		assert.EqualValues(t, 4, g.arrived.Load())
		assert.Equal(t, 2, p.Stats().Queued)
		assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrSaturated)
	})
}

func TestGrowFirstLeavesNoTaskOfABurstInTheQueue(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		for range scaled(50) {
			p := newPool(t, 2, 8, kind.option(100), executor.WithGrowFirst())
			p.Prestart()
			g := newGate(t)
			for range 8 {
				require.NoError(t, p.Execute(g.wait))
			}
			synctest.Wait()
			require.EqualValues(t, 8, g.arrived.Load())
		}
	})
}

func TestOneWorkerKeepsOrderAcrossPanicsAndRetirements(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		for variant := range 4 {
			opts := []executor.Option{
				kind.option(3), executor.WithPolicy(executor.Block), executor.WithKeepAlive(0), executor.WithCoreTimeout(), ignoreErrors(),
			}
			if variant >= 2 {
				opts = append(opts, withWorkerIDs())
			}
			p := newPool(t, variant%2, 1, opts...)
			var order []int // unguarded: the tasks must not overlap
			tasks := scaled(600)
			for n := 1; n <= tasks; n++ {
				require.NoError(t, p.Execute(func() {
					order = append(order, n)
					switch n % 20 {
					case 3:
						panic(errBoom)
					case 11:
						runtime.Goexit()
					}
				}))
				if n%7 == 0 {
					runtime.Gosched()
				}
			}
			require.NoError(t, p.Close())
			assert.Equal(t, span(1, tasks), order)
		}
	})
}

func TestPresets(t *testing.T) {
	bubble(t, "New queues 1024 and aborts", func(t *testing.T) {
		p := newPool(t, 1, 1)
		occupy(t, p, 1)
		for range 1024 {
			require.NoError(t, p.Execute(noop))
		}
		assert.ErrorIs(t, p.Execute(noop), executor.ErrSaturated)
	})
	bubble(t, "NewFixed keeps its workers and queues far more", func(t *testing.T) {
		p := newFixed(t, 3)
		g := occupy(t, p, 3)
		var ran atomic.Int32
		for range 5000 {
			require.NoError(t, p.Execute(func() { ran.Add(1) }))
		}
		g.open()
		synctest.Sleep(time.Hour)
		assert.EqualValues(t, 5000, ran.Load())
		s := p.Stats()
		assert.Equal(t, []int{3, 3, 3, 3}, []int{s.Core, s.Max, s.Workers, s.Largest})
	})
	bubble(t, "NewCached queues nothing and empties after a minute", func(t *testing.T) {
		p, err := executor.NewCached()
		require.NoError(t, err)
		occupy(t, stopAtEnd(t, p), 50).open()
		synctest.Sleep(time.Minute - 1)
		s := p.Stats()
		assert.Equal(t, []int{0, 1 << 20, 50}, []int{s.Core, s.Max, s.Idle})

		occupy(t, p, 50).open()
		assert.Equal(t, 50, p.Stats().Largest, "idle workers are reused")
		synctest.Sleep(time.Minute)
		assert.Zero(t, p.Stats().Workers)
	})
}
