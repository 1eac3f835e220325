package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
)

// This file has the shapes for a process in which other goroutines want every processor.

// startHogs starts the shape's computing goroutines.
func (t *trial) startHogs() (stop func()) {
	var stopped atomic.Bool
	var hogs sync.WaitGroup
	for range t.hogs {
		hogs.Go(func() {
			for !stopped.Load() {
				spin(1000)
			}
		})
	}
	return func() {
		stopped.Store(true)
		hogs.Wait()
	}
}

// A busyUse is a load on a pool of the shape's size, which it reaches through submit. It starts the hogs itself.
type busyUse func(t *trial, submit func(func()) error)

func busyContenders(newPool constructor, use busyUse) []contender {
	return []contender{onPool(newPool, func(t *trial, p *executor.Pool) { use(t, executeOn(p)) }), busyChannel(use)}
}

func busyChannel(use busyUse) contender {
	return contender{name: channelPool.name, run: func(t *trial) {
		tasks := make(chan func(), min(t.capacity, t.tasks))
		var workers sync.WaitGroup
		for range t.workers {
			serveChannel(&workers, tasks)
		}
		use(t, func(task func()) error { tasks <- task; return nil })
		close(tasks)
		workers.Wait()
	}}
}

// besideParkedWorkers makes every worker park, and then calls timed at the start of a time slice among the hogs.
func (t *trial) besideParkedWorkers(submit func(func()) error, timed func()) {
	t.holdWorkers(submit)()
	time.Sleep(time.Millisecond)
	defer t.startHogs()()
	time.Sleep(time.Millisecond)
	t.startClock()
	timed()
	t.stopClock()
}

// callsAlone times the submissions, and not the tasks.
func callsAlone(t *trial, submit func(func()) error) {
	t.besideParkedWorkers(submit, func() {
		t.produce(func(i int) { check(submit(func() { t.do(i) })) })
	})
}

// untilDone times the submissions and the tasks.
func untilDone(t *trial, submit func(func()) error) {
	var done sync.WaitGroup
	done.Add(t.tasks)
	t.besideParkedWorkers(submit, func() {
		t.produce(func(i int) { check(submit(func() { t.do(i); done.Done() })) })
		done.Wait()
	})
}

// blockedSubmitters gives each task a submitter of its own, and times from when the held workers come free.
func blockedSubmitters(t *trial, submit func(func()) error) {
	release := t.holdWorkers(submit)
	var arrived, done sync.WaitGroup
	arrived.Add(t.tasks)
	done.Add(2 * t.tasks)
	for i := range t.tasks {
		go func() {
			defer done.Done()
			arrived.Done()
			check(submit(func() { t.do(i); done.Done() }))
		}()
	}
	arrived.Wait()
	time.Sleep(5 * time.Millisecond)
	defer t.startHogs()()
	time.Sleep(time.Millisecond)
	t.startClock()
	release()
	done.Wait()
	t.stopClock()
}

// roundTrips are one task and the wait for it, just after a task whose worker is still waiting for a processor.
func roundTrips(newPool constructor) []contender {
	behindAnother := func(t *trial, submit func(func()) error, roundTrip func(i int)) {
		t.besideParkedWorkers(submit, func() {
			check(submit(func() {}))
			go func() {}() // This takes that worker's place at the front of the processor's queue.
			spin(t.spins)
			t.startClock()
			t.spins = 0
			t.produce(roundTrip)
		})
	}
	withReply := busyChannel(func(t *trial, submit func(func()) error) {
		reply := make(chan struct{}, 1)
		behindAnother(t, submit, func(i int) {
			check(submit(func() { t.do(i); reply <- struct{}{} }))
			<-reply
		})
	})
	withFuture := onPool(newPool, func(t *trial, p *executor.Pool) {
		behindAnother(t, executeOn(p), func(i int) {
			f := must(executor.Submit(t.shared, p, func(context.Context) (int, error) { return t.answer(i) }))
			expect(i, must(f.Get(t.shared)))
		})
	})
	return []contender{withFuture, withReply}
}
