package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime/debug"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/internal/task"
)

const (
	mostGrowth = 1.5
	trials     = 3
)

// A cost is that of one task.
type cost struct{ nanoseconds, bytes float64 }

// A workload is one way to queue tasks. Each adds 1 to *ran, on the pool's only worker.
type workload struct {
	name     string
	newQueue func(capacity int) executor.Queue
	submit   func(ctx context.Context, p *executor.Pool, i int, ran *int) error
}

var workloads = []workload{
	{"Execute", executor.NewBoundedQueue, func(_ context.Context, p *executor.Pool, _ int, ran *int) error {
		return p.Execute(func() { *ran++ })
	}},
	{"Submit", executor.NewBoundedQueue, func(ctx context.Context, p *executor.Pool, _ int, ran *int) error {
		_, err := executor.Submit(ctx, p, func(context.Context) (int, error) { *ran++; return 0, nil })
		return err
	}},
	{"Priority", executor.NewPriorityQueue, func(_ context.Context, p *executor.Pool, i int, ran *int) error {
		return p.Execute(func() { *ran++ }, executor.Priority(i%8))
	}},
}

// backlog compares the cost of a task in a long queue with that in one a tenth as long.
func (c config) backlog() (err error) {
	for _, w := range workloads {
		lengths := [...]int{c.queued / 10, c.queued}
		best := [...]cost{{math.Inf(1), math.Inf(1)}, {math.Inf(1), math.Inf(1)}}
		for i := range trials * len(lengths) {
			i %= len(lengths)
			got, err := w.measure(lengths[i])
			if err != nil {
				return fmt.Errorf("%s: %w", w.name, err)
			}
			best[i] = cost{min(best[i].nanoseconds, got.nanoseconds), min(best[i].bytes, got.bytes)}
		}
		slower, larger := best[1].nanoseconds/best[0].nanoseconds, best[1].bytes/best[0].bytes
		c.printf("backlog: %-8s %4.0f ns and %3.0f B a task with %d queued, %4.0f ns (%.2fx) and %3.0f B (%.2fx) with %d",
			w.name, best[0].nanoseconds, best[0].bytes, lengths[0], best[1].nanoseconds, slower, best[1].bytes, larger, lengths[1])
		if larger > mostGrowth || slower > mostGrowth && !c.small {
			err = errors.Join(err, fmt.Errorf("%s: a task takes %.2fx the time and %.2fx the memory, want at most %vx", w.name, slower, larger, mostGrowth))
		}
	}
	return err
}

// measure queues n tasks behind one that holds the worker, and then lets them run.
func (w workload) measure(n int) (cost, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p, err := executor.NewSingle(executor.WithQueue(w.newQueue(executor.Unbounded)))
	if err != nil {
		return cost{}, err
	}
	debug.FreeOSMemory() // or a short queue would find its pages mapped already, and a long one not
	empty := liveHeap()
	gate := make(chan struct{})
	err = p.Execute(func() { <-gate })
	ran, began := 0, time.Now()
	for i := 0; i < n && err == nil; i++ {
		err = w.submit(ctx, p, i, &ran)
	}
	spent := time.Since(began)
	time.Sleep(5 * task.WatchDelay) // Otherwise only a long queue would be sure to include the cost of watching contexts.
	full := liveHeap()

	began = time.Now()
	close(gate)
	err = errors.Join(err, p.WaitIdle(ctx))
	spent += time.Since(began)
	kept := liveHeap() - empty
	if err = errors.Join(err, p.Close()); err == nil && (ran != n || kept > heapSlack) {
		err = fmt.Errorf("%d tasks ran out of %d, and the idle pool kept %d bytes", ran, n, kept)
	}
	return cost{float64(spent) / float64(n), float64(full-empty) / float64(n)}, err
}
