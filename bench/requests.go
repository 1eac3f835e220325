package main

import (
	"context"
	"math"
	"runtime"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/executor/executor"
	"github.com/executor/executor/contrib/promexecutor"
	"github.com/sourcegraph/conc/iter"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
)

// This file has the shapes of a server, with a new context for each request, and those of a parallel loop.

// serve makes the shape's requests from its producers. Each is for the tasks from first on, as many as it fans out to.
func (t *trial) serve(handle func(ctx context.Context, first int)) {
	t.produce(func(i int) {
		if i%t.fanOut != 0 {
			return
		}
		var ctx context.Context
		var cancel context.CancelFunc
		if t.contexts == deadlinePerRequest {
			ctx, cancel = context.WithTimeout(context.Background(), time.Minute)
		} else {
			ctx, cancel = context.WithCancel(context.Background())
		}
		defer cancel()
		handle(ctx, i)
	})
}

func submitAndGet(t *trial, p *executor.Pool) {
	t.serve(func(ctx context.Context, i int) {
		f := must(executor.Submit(ctx, p, func(context.Context) (int, error) { return t.answer(i) }))
		expect(i, must(f.Get(ctx)))
	})
}

func call(t *trial, p *executor.Pool) {
	t.serve(func(ctx context.Context, i int) {
		expect(i, must(executor.Call(ctx, p, func(context.Context) (int, error) { return t.answer(i) })))
	})
}

// measured is use on a pool with the Prometheus adapter, and beside it the same without.
func measured(use func(*trial, *executor.Pool)) []contender {
	withMetrics := func(s shape) (*executor.Pool, error) {
		return executor.NewFixed(s.workers, executor.WithName("bench"), promexecutor.WithMetrics(prometheus.NewRegistry()))
	}
	return []contender{onPool(withMetrics, use), without(onPool(fixed(), use))}
}

// receive honours ctx, which no shape ends.
func receive[T any](ctx context.Context, from <-chan T) T {
	select {
	case value := <-from:
		return value
	case <-ctx.Done():
		panic(ctx.Err())
	}
}

var channelWithReply = contender{name: channelPool.name, run: func(t *trial) {
	tasks := make(chan func(), channelSize)
	var workers sync.WaitGroup
	for range t.workers {
		serveChannel(&workers, tasks)
	}
	t.serve(func(ctx context.Context, i int) {
		reply := make(chan int, 1)
		select {
		case tasks <- func() { check(ctx.Err()); reply <- must(t.answer(i)) }:
		case <-ctx.Done():
		}
		expect(i, receive(ctx, reply))
	})
	close(tasks)
	workers.Wait()
}}

var pondWithResult = contender{name: "pond", role: library, run: func(t *trial) {
	p := pond.NewResultPool[int](t.workers)
	t.serve(func(ctx context.Context, i int) {
		result := p.SubmitErr(func() (int, error) { check(ctx.Err()); return t.answer(i) })
		receive(ctx, result.Done())
		expect(i, must(result.Wait()))
	})
	p.StopAndWait()
}}

var aroundSemaphore = contender{name: "semaphore", run: func(t *trial) {
	places := semaphore.NewWeighted(int64(t.workers))
	t.serve(func(ctx context.Context, i int) {
		check(places.Acquire(ctx, 1))
		defer places.Release(1)
		expect(i, must(t.answer(i)))
	})
}}

// attend is a task that selects on its context, as database/sql and net/http do.
func (t *trial) attend(ctx context.Context, i int) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		t.do(i)
		return nil
	}
}

func smallGroups(t *trial, p *executor.Pool) {
	t.serve(func(ctx context.Context, first int) {
		g := executor.NewGroup(p)
		for i := first; i < min(first+t.fanOut, t.tasks); i++ {
			g.Go(ctx, func(ctx context.Context) error { return t.attend(ctx, i) })
		}
		check(g.Wait(ctx))
	})
}

var smallErrgroups = contender{name: "errgroup", role: library, run: func(t *trial) {
	t.serve(func(ctx context.Context, first int) {
		g, ctx := errgroup.WithContext(ctx)
		for i := first; i < min(first+t.fanOut, t.tasks); i++ {
			g.Go(func() error { return t.attend(ctx, i) })
		}
		check(g.Wait())
	})
}}

// floats returns the input of a loop, and starts the clock afresh.
func (t *trial) floats() []float64 {
	xs := make([]float64, t.tasks)
	for i := range xs {
		xs[i] = float64(i)
	}
	t.startClock()
	return xs
}

func forLoop(t *trial, p *executor.Pool) {
	xs := t.floats()
	check(executor.For(t.shared, p, len(xs), func(_ context.Context, i int) error {
		xs[i] = math.Sqrt(xs[i])
		t.do(i)
		return nil
	}))
}

var concLoop = contender{name: "conc", role: library, run: func(t *trial) {
	iter.Iterator[float64]{MaxGoroutines: t.workers}.ForEachIdx(t.floats(), func(i int, x *float64) {
		*x = math.Sqrt(*x)
		t.do(i)
	})
}}

var chunkedByHand = contender{name: "by hand", role: yardstick, run: func(t *trial) {
	xs, chunks := t.floats(), max(t.workers, runtime.GOMAXPROCS(0))
	var all sync.WaitGroup
	for k := range chunks {
		all.Go(func() {
			for i, end := k*len(xs)/chunks, (k+1)*len(xs)/chunks; i < end; i++ {
				xs[i] = math.Sqrt(xs[i])
				t.do(i)
			}
		})
	}
	all.Wait()
}}
