package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/executor/executor"
)

const (
	batchSize   = 50_000
	mostWorkers = 64
	// The runtime keeps the records of dead goroutines and of waits, so the heap is not quite constant.
	// At full size this allows for a leak of less than a tenth of a byte a task.
	heapSlack = 2 << 20
	// How long anything may take before it counts as stuck.
	patience = time.Minute
)

// churn runs batches of tasks. Every other one goes to a pool that lasts the whole run, in which a leak
// would add up. The rest each get a new pool, which is shut down in the midst of the batch.
func (c config) churn() error {
	rng := rand.New(rand.NewPCG(c.seed, 0))
	root, cancel := context.WithCancel(context.Background())
	defer cancel()
	resident, err := newSubject(executor.WithQueue(executor.NewBoundedQueue(1024)), executor.WithPolicy(executor.Block))
	if err != nil {
		return err
	}
	defer resident.pool.ShutdownNow()

	ledger := make([]entry, batchSize)
	began, firstHeap, goroutines := time.Now(), liveHeap(), runtime.NumGoroutine()
	var sum totals
	var growth int64
	for batches, reported := 0, 0; sum.ran < c.tasks; batches++ {
		b := &batch{subject: resident, root: root, ledger: ledger, restarts: batches%2 == 1}
		if b.restarts {
			if b.subject, err = newSubject(randomOptions(rng)...); err != nil {
				return err
			}
		}
		if err := b.run(rng, &sum); err != nil {
			return fmt.Errorf("batch %d of seed %d: %w", batches, c.seed, err)
		}
		if !eventually(func() bool { return runtime.NumGoroutine() <= goroutines+resident.pool.Stats().Workers }) {
			return fmt.Errorf("%d goroutines after batch %d, want %d and the idle workers", runtime.NumGoroutine(), batches, goroutines)
		}
		if growth = max(growth, liveHeap()-firstHeap); growth > heapSlack {
			return fmt.Errorf("the heap has grown by %d bytes after batch %d", growth, batches)
		}
		if tenths := 10 * int64(sum.ran) / int64(c.tasks); int(tenths) > reported {
			reported = int(tenths)
			c.printf("churn: %9d tasks ran in %v; heap at most %d KiB above the start", sum.ran, time.Since(began).Round(time.Second), growth>>10)
		}
	}
	c.printf("churn: none lost or run twice: %+v", sum)
	return nil
}

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func randomOptions(rng *rand.Rand) []executor.Option {
	newQueue := pick(rng, executor.NewBoundedQueue, executor.NewBoundedQueue, executor.NewPriorityQueue)
	opts := []executor.Option{
		executor.WithQueue(newQueue(pick(rng, 0, 1, 100, 10_000, executor.Unbounded))),
		executor.WithPolicy(pick[executor.Policy](rng, executor.Block, executor.Block, executor.Abort, executor.Discard, executor.DiscardOldest)),
	}
	for _, opt := range []executor.Option{
		executor.WithGrowFirst(),
		executor.WithCoreTimeout(),
		executor.WithKeepAlive(0),
		executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) {}}),
	} {
		if rng.IntN(3) == 0 {
			opts = append(opts, opt)
		}
	}
	return opts
}

// eventually reports whether done became true before patience ran out.
func eventually(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}
