package main

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/executor/executor"
	"github.com/sourcegraph/conc/stream"
)

// This file has the contenders with results, groups, keys and timers.

// answer is the body of a task with a result, which expect checks.
func (t *trial) answer(i int) (int, error) {
	t.do(i)
	return i, nil
}

func expect(want, got int) {
	if got != want {
		panic(fmt.Sprintf("the result of task %d came back for task %d", got, want))
	}
}

// A futureStyle says when results are collected.
type futureStyle bool

const (
	fannedOut futureStyle = false // submit all, then collect
	inTurn    futureStyle = true  // collect each before submitting the next
)

func collect[F any](t *trial, style futureStyle, submit func(i int) F, get func(F) (int, error)) {
	if style == inTurn {
		t.produce(func(i int) { expect(i, must(get(submit(i)))) })
		return
	}
	futures := make([]F, t.tasks)
	t.produce(func(i int) { futures[i] = submit(i) })
	for i, f := range futures {
		expect(i, must(get(f)))
	}
}

func futureContenders(style futureStyle) []contender {
	return []contender{
		onPool(fixed(), func(t *trial, p *executor.Pool) {
			collect(t, style, func(i int) *executor.Future[int] {
				return must(executor.Submit(t.context(i), p, func(context.Context) (int, error) { return t.answer(i) }))
			}, func(f *executor.Future[int]) (int, error) { return f.Get(t.shared) })
		}),
		{name: "pond", role: library, run: func(t *trial) {
			p := pond.NewResultPool[int](t.workers)
			collect(t, style, func(i int) pond.ResultTask[int] {
				return p.SubmitErr(func() (int, error) { return t.answer(i) })
			}, pond.ResultTask[int].Wait)
			p.StopAndWait()
		}},
		{name: goStatement.name, run: func(t *trial) {
			collect(t, style, func(i int) chan int {
				result := make(chan int, 1)
				go func() { result <- must(t.answer(i)) }()
				return result
			}, func(result chan int) (int, error) { return <-result, nil })
		}},
	}
}

// weighAfter records, if the shape asks, the heap that p and helper hold once their work is over.
func (t *trial) weighAfter(p *executor.Pool, helper any) {
	if t.weigh {
		check(p.WaitIdle(t.shared))
		t.recordHeld()
		runtime.KeepAlive(helper)
	}
}

func group(limited bool) contender {
	return onPool(fixed(), func(t *trial, p *executor.Pool) {
		g := executor.NewGroup(p)
		if limited {
			g.SetLimit(t.workers)
		}
		t.produce(func(i int) { g.Go(t.shared, func(context.Context) error { t.do(i); return nil }) })
		check(g.Wait(t.shared))
		t.weighAfter(p, g)
	})
}

var pondGroup = contender{name: "pond", role: library, run: func(t *trial) {
	p := newPond(t)
	g := p.NewGroup()
	t.produce(func(i int) { g.SubmitErr(func() error { t.do(i); return nil }) })
	check(g.Wait())
	p.StopAndWait()
}}

func invokeAll(t *trial, p *executor.Pool) {
	fns := make([]func(context.Context) (int, error), t.tasks)
	t.produce(func(i int) { fns[i] = func(context.Context) (int, error) { return t.answer(i) } })
	for i, f := range must(executor.InvokeAll(t.shared, p, fns...)) {
		expect(i, must(f.Get(t.shared)))
	}
}

var pondResultGroup = contender{name: "pond", role: library, run: func(t *trial) {
	p := pond.NewResultPool[int](t.workers)
	g := p.NewGroup()
	t.produce(func(i int) { g.SubmitErr(func() (int, error) { return t.answer(i) }) })
	for i, result := range must(g.Wait()) {
		expect(i, result)
	}
	p.StopAndWait()
}}

func orderedMap(t *trial, p *executor.Pool) {
	items := func(yield func(int) bool) {
		for i := 0; i < t.tasks && yield(i); {
			i++
		}
	}
	next := 0
	results := executor.Map(t.shared, p, items, t.window, func(_ context.Context, i int) (int, error) { return t.answer(i) })
	for result, err := range results {
		expect(next, must(result, err))
		next++
	}
	expect(t.tasks, next)
	t.weighAfter(p, results)
}

var concStream = contender{name: "conc", role: library, run: func(t *trial) {
	s := stream.New().WithMaxGoroutines(t.workers)
	next := 0
	t.produce(func(i int) {
		s.Go(func() stream.Callback {
			result := must(t.answer(i))
			return func() { expect(next, result); next++ }
		})
	})
	s.Wait()
	expect(t.tasks, next)
}}

const keyCount = 10_000

func (t *trial) key(i int) int {
	switch {
	case t.weigh:
		return i
	case t.sleep > 0 && i%t.oneIn == 0:
		return keyCount // the slow key
	}
	return scatter(i, keyCount)
}

func keyed(t *trial, p *executor.Pool) {
	k := executor.NewKeyed[int](p, t.workers*channelSize)
	t.produce(func(i int) { check(k.ExecuteContext(t.shared, t.key(i), func(context.Context) { t.do(i) })) })
	t.weighAfter(p, k)
}

var hashedChannels = contender{name: "channel per worker", run: func(t *trial) {
	lanes := make([]chan func(), t.workers)
	var workers sync.WaitGroup
	for w := range lanes {
		lanes[w] = make(chan func(), channelSize)
		serveChannel(&workers, lanes[w])
	}
	t.produce(func(i int) { lanes[t.key(i)%len(lanes)] <- func() { t.do(i) } })
	for _, lane := range lanes {
		close(lane)
	}
	workers.Wait()
}}

// A timer can be cancelled, and says whether that kept it from running.
type timer interface{ Cancel() bool }

type standardTimer struct{ *time.Timer }

func (t standardTimer) Cancel() bool { return t.Stop() }

// A timerUse is a load on timers. Its arm schedules task i, which then calls done.Done.
type timerUse func(t *trial, done *sync.WaitGroup, arm func(i int, delay time.Duration) timer)

func timerContenders(use timerUse) []contender {
	return []contender{
		{name: us, role: ours, run: func(t *trial) {
			s := must(executor.NewScheduled(t.workers))
			var done sync.WaitGroup
			use(t, &done, func(i int, delay time.Duration) timer {
				return must(s.Schedule(t.shared, delay, func(context.Context) error { t.do(i); done.Done(); return nil }))
			})
			t.weighAfter(s.Pool, s)
			check(s.Close())
		}},
		{name: "time.AfterFunc", run: func(t *trial) {
			var done sync.WaitGroup
			use(t, &done, func(i int, delay time.Duration) timer {
				return standardTimer{time.AfterFunc(delay, func() { t.do(i); done.Done() })}
			})
		}},
	}
}

// fallDue arms every timer for one moment, and times from that moment on.
func fallDue(t *trial, done *sync.WaitGroup, arm func(int, time.Duration) timer) {
	done.Add(t.tasks)
	due := time.Now().Add(10*time.Millisecond + time.Duration(t.tasks)*2*time.Microsecond)
	t.produce(func(i int) { arm(i, time.Until(due)) })
	t.startClock()
	t.began.at = due
	done.Wait()
}

// cancel marks the ledger in the place of a task that it kept from running.
func (t *trial) cancel(i int, armed timer) {
	if armed.Cancel() {
		t.do(i)
	}
}

func cancelEach(t *trial, _ *sync.WaitGroup, arm func(int, time.Duration) timer) {
	t.produce(func(i int) { t.cancel(i, arm(i, time.Hour)) })
}

func cancelAll(t *trial, _ *sync.WaitGroup, arm func(int, time.Duration) timer) {
	timers := make([]timer, t.tasks)
	t.produce(func(i int) { timers[i] = arm(i, time.Hour+time.Duration(scatter(i, 1<<22))*time.Millisecond) })
	for i, armed := range timers {
		t.cancel(i, armed)
	}
}
