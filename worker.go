package executor

import (
	"context"
	"runtime/pprof"
	"time"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

type workerState uint8

const (
	workerFree     workerState = iota // between two of the others, within one hold of the lock
	workerStarting                    // not yet set up
	workerBusy
	workerAwake // idle, and about to look for a task
	workerParked
	workerRetired
)

// What a worker last did, and has not yet told the pool under the lock.
type lastTask uint8

const (
	lastNone    lastTask = iota
	lastCounts           // it ran a task, which counts as completed once the worker has moved on
	lastIgnored          // it dropped one, or has counted it already
)

type worker struct {
	// Guarded by Pool.mu.
	node      list.Node[worker]
	idleSince time.Duration
	handed    item // given to it while it was awake
	state     workerState

	// Written under Pool.mu while it is parked, and read once it has been resumed.
	delivered  item
	nextToWake *worker
	wake       chan struct{} // nil until its goroutine first parks

	// Its goroutine's own.
	last     lastTask
	exiting  bool
	pace     pacer
	finished *task // to be settled once the worker is available again
	setup    *workerSetup
}

// addWorker reserves a slot for a worker and gives it first, which may be none.
// The caller holds the lock; the goroutine starts when it is released.
func (p *Pool) addWorker(first item) {
	p.addWorkerCount(1)
	p.goroutines++
	p.tally.largest = max(p.tally.largest, p.workerCount())
	w := &worker{pace: newPacer()}
	switch {
	case p.setup != nil:
		w.setup = new(workerSetup)
		p.setStateLocked(w, workerStarting)
		p.reserveLocked(first)
	case first.none():
		p.setStateLocked(w, workerAwake)
	default:
		p.assignLocked(w)
		w.delivered = first
	}
	p.wakeLaterLocked(w)
}

func (p *Pool) runWorker(w *worker) {
	defer p.processWorkerExit(w)
	// Also sheds the labels of whoever happened to start the worker.
	pprof.SetGoroutineLabels(p.labeled(context.Background()))
	if w.setup != nil && !p.setUp(w) {
		w.exiting = true
		return
	}
	it := w.takeDelivery()
	if it.none() {
		it = p.getTask(w)
	}
	for !it.none() {
		w.last = lastCounts
		if it.task == nil {
			it = p.runFuncs(w, it.fn)
		} else {
			w.runRecord(it.task)
			it = item{}
		}
		if it.none() && !w.exiting {
			it = p.getTask(w)
		}
	}
}

func (p *Pool) labeled(ctx context.Context) context.Context {
	if p.name == "" {
		return ctx
	}
	return pprof.WithLabels(ctx, pprof.Labels("pool", p.name))
}

// runFuncs runs fn and the bare functions that follow it, all under one recover.
// It returns the record that ends the series, or none after a panic or when the worker retires.
func (p *Pool) runFuncs(w *worker, fn func()) (next item) {
	var crash error
	defer func() {
		if crash != nil {
			p.counts.panicked.Add(1)
			p.report(crash)
		}
	}()
	protect(&crash, func() {
		it := item{fn: fn}
		fn = nil // a parked worker must keep no closure alive
		for it.fn != nil {
			it.fn()
			it = p.getTask(w)
			w.last = lastCounts
		}
		next = it
	})
	return next
}

func (w *worker) runRecord(t *task) {
	w.finished = t
	jitter.Point()
	t.run(w.setup.values())
	w.noteEnding()
}

// noteEnding looks at how the worker's last record ended, which may have been by runtime.Goexit.
func (w *worker) noteEnding() {
	switch t := w.finished; {
	case t == nil:
	case !t.has(returned):
		w.last = lastIgnored
	case t.has(lent): // by a goroutine that it left behind, which must finish before the worker moves on
		w.finished, w.last = nil, lastIgnored
		t.settleOffWorker()
	}
}

// getTask returns the worker's next task, waiting for one if need be, or none when it is to exit.
func (p *Pool) getTask(w *worker) item {
	caughtUp := w.pace.caughtUp(p)
	if !caughtUp && w.last == lastCounts && p.fifo != nil {
		if it := itemOf(p.fifo.TryPoll()); !it.none() {
			if p.signaled(balanceAfterPoll) {
				p.balance()
			}
			w.settleFinished()
			return it
		}
	}
	return p.getTaskSlow(w, caughtUp)
}

func (p *Pool) getTaskSlow(w *worker, caughtUp bool) item {
	p.lock()
	p.checkInLocked(w)
	for caughtUp = caughtUp && w.state == workerFree; ; caughtUp = false {
		if !caughtUp {
			it := p.lookLocked(w)
			if w.exiting = w.state == workerRetired; w.exiting || !it.none() {
				w.settleFinished()
				p.unlock()
				return it
			}
		}
		if caughtUp || w.state == workerFree && w.pace.paying() {
			afterRecord := w.finished != nil
			p.rest(w, workerAwake)
			w.pace.holdBack(p, afterRecord)
		} else {
			if w.wake == nil {
				w.wake = make(chan struct{}, 1)
			}
			p.rest(w, workerParked)
			<-w.wake
			if it := w.takeDelivery(); !it.none() {
				return it
			}
		}
		p.lock()
	}
}

// rest makes w idle, and releases the lock.
func (p *Pool) rest(w *worker, state workerState) {
	p.setStateLocked(w, state)
	w.settleFinished()
	p.unlock()
}

// checkInLocked frees a worker that has finished a task or its set-up.
func (p *Pool) checkInLocked(w *worker) {
	if w.last == lastIgnored {
		p.tally.assigned--
	}
	if w.last != lastNone || w.state == workerStarting {
		p.setStateLocked(w, workerFree)
	}
	w.last = lastNone
}

// lookLocked finds w a task, or retires it if the pool has too many workers.
func (p *Pool) lookLocked(w *worker) (it item) {
	switch {
	case w.state == workerRetired:
	case w.state == workerBusy:
		it, w.handed = w.handed, item{}
	case p.workerCount() > p.max:
		p.retireLocked(w)
	default:
		if it = p.overdueBlockedLocked(); it.none() {
			it = p.takeLocked()
		}
		if !it.none() {
			p.assignLocked(w)
		}
	}
	return it
}

func (w *worker) takeDelivery() item {
	it := w.delivered
	w.delivered = item{}
	return it
}

func (w *worker) settleFinished() {
	if t := w.finished; t != nil {
		w.finished = nil
		jitter.Point()
		t.settle()
	}
}

// processWorkerExit is deferred by the worker's goroutine. If user code ended that with
// runtime.Goexit, a new one carries on in the same slot.
func (p *Pool) processWorkerExit(w *worker) {
	stayFatal(recover())
	w.noteEnding()
	defer func() {
		if !w.exiting {
			go p.runWorker(w)
			return
		}
		p.lock()
		p.goroutines--
		last := p.goroutines == 0
		p.unlock()
		if last {
			p.watchers.release() // or a long-lived context would keep a pool that nobody closes
			p.tryTerminate()
		}
	}()
	p.cleanUp(w.setup)
}
