package tests

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestPrestartStartsTheMissingCoreWorkers(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 4, 8, kind.option(2))
		occupy(t, p, 1)
		assert.Equal(t, 3, p.Prestart())
		assert.Zero(t, p.Prestart())
		synctest.Wait()
		assert.Equal(t, 4, p.Stats().Workers)
		assert.Equal(t, 3, p.Stats().Idle)
	})
}

func TestResizeSetsBothSizesInOneStep(t *testing.T) {
	p := newPool(t, 1, 2)
	var resizers sync.WaitGroup
	for _, coreSize := range []int{1, 10} {
		resizers.Go(func() {
			for range scaled(2000) {
				assert.NoError(t, p.Resize(coreSize, 2*coreSize))
				s := p.Stats()
				assert.Equal(t, 2*s.Core, s.Max)
			}
		})
	}
	resizers.Wait()
	assert.Zero(t, p.Stats().Largest, "with no backlog, no worker starts")
}

func TestHigherCoreStartsWorkersForTheBacklog(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(8))
		g := occupy(t, p, 6)
		for _, step := range []struct{ core, running int }{{1, 1}, {3, 3}, {20, 6}} {
			require.NoError(t, p.Resize(step.core, 20))
			synctest.Wait()
			assert.EqualValues(t, step.running, g.arrived.Load(), "core %d", step.core)
			assert.Equal(t, step.running, p.Stats().Workers)
		}
	})
}

func TestHigherMaxStartsWorkersForTheBacklogOfAGrowFirstPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1, 1, executor.WithGrowFirst())
		g := occupy(t, p, 6)
		require.NoError(t, p.Resize(1, 4))
		synctest.Wait()
		assert.EqualValues(t, 4, g.arrived.Load())
	})
}

func TestMoreRoomLetsBlockedSubmittersIn(t *testing.T) {
	for name, tc := range map[string]struct {
		kinds    []queueKind
		makeRoom func(*executor.Pool) error
	}{
		"core":     {refusingKinds, func(p *executor.Pool) error { return p.Resize(3, 3) }},
		"max":      {refusingKinds, func(p *executor.Pool) error { return p.Resize(1, 3) }},
		"capacity": {builtInOf(refusingKinds), func(p *executor.Pool) error { return p.SetQueueCapacity(p.Stats().Queued + 2) }},
	} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, tc.kinds, func(t *testing.T, kind queueKind) {
				p, g := saturatedPool(t, executor.Block, kind.option(2))
				for range 7 {
					executeInBackground(p, g.wait)
				}
				synctest.Wait()
				blocked := p.Stats().Blocked
				require.NoError(t, tc.makeRoom(p))
				synctest.Wait()
				assert.Equal(t, blocked-2, p.Stats().Blocked)
			})
		})
	}
}

func TestLowerMaxRetiresWorkersAsTheyBecomeFree(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 4, 4, kind.option(8))
		var futures []*executor.Future[int]
		for n := range 4 {
			futures = append(futures, submit(t, p, func(ctx context.Context) (int, error) {
				time.Sleep(time.Duration(n+1) * time.Second)
				return n, ctx.Err()
			}))
		}
		backlog := occupy(t, p, 4)
		require.NoError(t, p.Resize(1, 1))
		for workers := 4; workers > 1; workers-- {
			assertRetirement(t, p, time.Second, workers, workers-1)
			assert.Zero(t, backlog.arrived.Load(), "a surplus worker took another task")
		}
		synctest.Sleep(time.Second)
		assert.EqualValues(t, 1, backlog.arrived.Load())
		for n, f := range futures {
			assert.Equal(t, n, valueOf(t, f))
		}
	})
}

func TestLowerMaxRetiresIdleWorkersAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 5, 5)
		require.NoError(t, p.Resize(1, 2))
		synctest.Wait()
		assert.Equal(t, 2, p.Stats().Workers)
		assertRetirement(t, p, time.Minute, 2, 1)
	})
}

func TestLowerCoreRetiresWorkersAfterTheKeepAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 4, 4)
		require.NoError(t, p.Resize(1, 4))
		assertRetirement(t, p, time.Minute, 4, 1)
	})
}

func TestHigherCoreKeepsIdleWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 1, 4)
		require.NoError(t, p.Resize(3, 4))
		assertRetirement(t, p, time.Minute, 4, 3)
	})
}

func TestTuningDoesNotRestartIdleClocks(t *testing.T) {
	for name, tc := range map[string]struct {
		tune func(*executor.Pool) error
		left time.Duration
	}{
		"same sizes":         {func(p *executor.Pool) error { return p.Resize(1, 4) }, 40 * time.Second},
		"higher max":         {func(p *executor.Pool) error { return p.Resize(1, 9) }, 40 * time.Second},
		"capacity":           {func(p *executor.Pool) error { return p.SetQueueCapacity(5) }, 40 * time.Second},
		"shorter keep-alive": {func(p *executor.Pool) error { return p.SetKeepAlive(30 * time.Second) }, 10 * time.Second},
		"longer keep-alive":  {func(p *executor.Pool) error { return p.SetKeepAlive(90 * time.Second) }, 70 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			p := grownPool(t, 1, 4)
			synctest.Sleep(20 * time.Second)
			require.NoError(t, tc.tune(p))
			assertRetirement(t, p, tc.left, 4, 1)
		})
	}
	bubble(t, "keep-alive already over", func(t *testing.T) {
		p := grownPool(t, 1, 4)
		synctest.Sleep(20 * time.Second)
		require.NoError(t, p.SetKeepAlive(10*time.Second))
		synctest.Wait()
		assert.Equal(t, 1, p.Stats().Workers)
	})
	bubble(t, "lower core", func(t *testing.T) {
		p := grownPool(t, 4, 4)
		synctest.Sleep(20 * time.Second)
		require.NoError(t, p.Resize(1, 4))
		assertRetirement(t, p, 40*time.Second, 4, 1)
	})
}

func TestSetQueueCapacityResizesTheBuiltInQueues(t *testing.T) {
	eachQueue(t, builtInOf(allKinds), func(t *testing.T, kind queueKind) {
		p, _ := saturatedPool(t, executor.Abort, kind.option(1))
		require.NoError(t, p.SetQueueCapacity(0))
		assert.Zero(t, fill(t, p))
		require.NoError(t, p.SetQueueCapacity(3))
		assert.Equal(t, 3, fill(t, p))
		require.NoError(t, p.SetQueueCapacity(300))
		assert.Equal(t, 297, fill(t, p))
		require.NoError(t, p.SetQueueCapacity(executor.Unbounded))
		assert.NoError(t, p.Execute(noop))
	})
}

func TestShrunkQueueDropsNothingAndRefusesUntilItIsUnderTheLimit(t *testing.T) {
	eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(5))
		for range 6 {
			require.NoError(t, p.Execute(func() { time.Sleep(time.Second) }))
		}
		require.NoError(t, p.SetQueueCapacity(2))
		for queued := 5; queued >= 2; queued-- {
			assert.Equal(t, queued, p.Stats().Queued)
			assert.Zero(t, fill(t, p))
			synctest.Sleep(time.Second)
		}
		assert.Equal(t, 1, fill(t, p))
		assert.EqualValues(t, 7, requireBalanced(t, p).Completed)
	})
}

func TestSetQueueCapacityRefusesAUsersQueue(t *testing.T) {
	for _, q := range []executor.Queue{&sliceQueue{capacity: 1}, wrappedQueue{executor.NewBoundedQueue(1)}} {
		assertInvalid(t, newPool(t, 1, 1, executor.WithQueue(q)).SetQueueCapacity(5), "queue")
	}
}
