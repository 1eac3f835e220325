package executor

import (
	"context"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/task"
)

type worker struct {
	crew.Member
	pool *Pool
	loan *loan // This is set while the worker is a stand-in. The pool's lock guards it.

	// These belong to its goroutine.
	last    lastTask
	mayPoll bool // This says that it may take its next task by the fast path.
	exiting bool
	pacer   backlog.Pacer
	site    *task.Site
	setup   *workerSetup // This is nil in a pool without WithWorkerSetup.
}

// lastTask is how a worker's last task ended, until the worker tells the pool under the lock.
type lastTask uint8

const (
	lastNone lastTask = iota
	lastReturned
	lastFailed // It returned an error.
	lastCrashed
	lastUncounted // The task was dropped, or has been counted already.
)

// orderly reports whether the task's function returned, so that it can be counted without the lock.
func (l lastTask) orderly() bool { return l == lastReturned || l == lastFailed }

func lastOf(t *task.Task) lastTask {
	switch ran, crashed := t.Ran(); {
	case crashed:
		return lastCrashed
	case ran && t.Failed():
		return lastFailed
	case ran:
		return lastReturned
	}
	return lastUncounted
}

// newWorker needs the pool's lock.
func newWorker(p *Pool) *worker {
	w := &worker{pool: p, mayPoll: p.backlog.HasFastPath()}
	w.Start = w.runWorker
	if p.setup != nil {
		w.setup, p.backlog.TaskOf = new(workerSetup), p.taskOf // There are no first tasks until there is such a worker.
	}
	p.seats.PushBack(&w.Node, &w.Seat)
	return w
}

func (w *worker) runWorker() {
	defer w.processWorkerExit()
	w.wearOwnLabels() // This sheds those of whoever happened to start the worker.
	if w.setup == nil {
		w.site = w.pool.newSite()
	} else if !w.setUp() {
		w.exiting = true
		return
	}
	it := w.wakeUp()
	if it.None() {
		it = w.getTask()
	}
	for !it.None() {
		if it.Task != nil {
			w.runTask(it.Task)
			it = w.getTask()
		} else if it = w.runFuncs(it); it.None() {
			it = w.getTask()
		}
	}
	w.exiting = true
}

func (w *worker) wearOwnLabels() { pprof.SetGoroutineLabels(w.pool.tasks.Labels) }

// runFuncs runs a bare function and those that follow it on the fast path. It returns the task that ended the run, if one did.
// They share one Protect, which would otherwise add a tenth to the cost of each.
func (w *worker) runFuncs(it item) item {
	var crash error
	var running task.Code // This is 0 while the pool's own code runs.
	defer func() {
		if crash != nil {
			w.noteCrash(running, crash)
		}
	}()
	w.last = lastReturned
	catcher.Protect(&crash, func() {
		for ; it.Func != nil; it = w.pollFast() {
			w.pacer.Step(&w.pool.backlog)
			code := task.CodeOf(it.Func)
			w.BeginBare(code, w.pool.roughNow())
			w.wearOwnLabels()
			running = code
			it.Func()
			running = 0
		}
	})
	return item{Task: it.Task} // After a panic, it still holds the function.
}

// noteCrash follows a panic or a Goexit in a run of bare functions.
func (w *worker) noteCrash(in task.Code, crash error) {
	if in == 0 {
		panic(crash) // The fault is the pool's own.
	}
	w.Clear() // The handler and a cleanup may take long.
	if w.last = lastCrashed; w.Stint != nil {
		w.Stint.NoteCrash()
	}
	w.pool.reportAs(in.Name(), crash)
}

func (w *worker) runTask(t *task.Task) {
	w.pacer.Step(&w.pool.backlog)
	w.Begin(t, w.pool.roughNow())
	jitter.Point()
	t.WearLabels()
	t.Run(w.site)
	w.noteEnding(t)
}

// noteEnding follows the worker's task, even one that called runtime.Goexit.
func (w *worker) noteEnding(t *task.Task) {
	w.last = lastOf(t)
	if w.Note(t); !t.Lent() {
		return
	}
	// A goroutine that t left behind is using the worker's place, and must finish before the worker moves on.
	p := w.pool
	p.lock()
	p.totals.count(w.last)
	w.last = lastUncounted
	w.Settle()
	p.unlock()
	p.awaitPlace(t)
}

// getTask returns the worker's next task, waiting for one if need be, or none when it is to exit.
func (w *worker) getTask() item {
	if it := w.pollFast(); !it.None() {
		w.Settle()
		return it
	}
	return w.getTaskSlow()
}

// pollFast takes the next task without the lock, if it may. That counts the last one as completed.
func (w *worker) pollFast() (it item) {
	if p := w.pool; w.last.orderly() && w.mayPoll && (w.Stint == nil || p.governor.MayExtend(w.Stint)) {
		if it = p.backlog.PollFast(); !it.None() {
			if p.totals.countFailure(w.last); w.Stint != nil {
				w.Stint.Extend()
			}
			if p.signaled(balanceAfterPoll) {
				p.balance()
			}
		}
	}
	return it
}

func (w *worker) getTaskSlow() item {
	p := w.pool
	w.wearOwnLabels()
	p.lock()
	w.checkInLocked()
	for {
		it := w.lookLocked()
		found := !it.None() || w.State() == crew.Retired
		if !found {
			p.crew.Bed(&w.Member, p.readClockLocked())
		}
		w.Settle()
		p.unlock()
		if found {
			return it
		}
		w.Park()
		if it := w.wakeUp(); !it.None() {
			return it
		}
		p.lock()
	}
}

// wakeUp returns the task that the worker was woken with, if any, once it has passed the relay on.
func (w *worker) wakeUp() item {
	it := w.TakeDelivered()
	if p := w.pool; !it.None() {
		p.lock()
		p.crew.Relay(&w.Member)
		p.beginLocked(&w.Seat, it, governor.Own)
		p.unlock()
	}
	return it
}

// checkInLocked frees a worker that has finished a task or its set-up.
func (w *worker) checkInLocked() {
	p := w.pool
	w.Clear()
	p.totals.count(w.last)
	p.endLocked(&w.Seat)
	if state := w.State(); w.last != lastNone || state == crew.Starting || state == crew.Failing {
		p.crew.Set(&w.Member, crew.Free)
	}
	if w.setup != nil && w.loan == nil {
		if p.loans.waits.NoteFree(w.site.Goroutine); w.last == lastNone {
			p.loans.waits.WakeHesitant()
		}
	}
	w.last, w.mayPoll = lastNone, w.loan == nil && p.backlog.HasFastPath()
}

// lookLocked finds the worker a task, or retires it if the pool has too many workers.
func (w *worker) lookLocked() (it item) {
	p, place, freed := w.pool, governor.Own, 0
	if w.State() == crew.Free {
		freed = 1
	}
	switch {
	case w.State() == crew.Retired:
	case w.State() == crew.Busy:
		it = w.TakeHanded()
	case w.loan != nil:
		if it, place = w.loan.takeLocked(), governor.Borrowed; it.None() {
			w.retireLocked()
		}
	case p.ctl.workers() > p.max:
		w.retireLocked()
	case p.State() >= StateStop:
	case p.crew.CanRelieve():
		it = p.crew.Relieve(p.readClockLocked())
	case !p.owesFirstTaskLocked() && p.loans.wantPlaceLocked():
	case p.mayStartLocked(freed):
		if it = p.takeOverdueLocked(); it.None() {
			it = p.takeLocked()
		}
		if !it.None() {
			p.spendTurnLocked(true)
		}
	}
	if !it.None() {
		p.crew.Set(&w.Member, crew.Busy)
		p.beginLocked(&w.Seat, it, place)
	} else if p.throttle != nil { // A wait may have counted on this worker, which has found no turn.
		p.loans.waits.WakeHesitant()
	}
	return it
}

// owesFirstTaskLocked reports whether a task was promised to a worker that has since been set up.
func (p *Pool) owesFirstTaskLocked() bool {
	return p.backlog.Len(backlog.FirstTasks) > p.crew.NotSetUp()
}

// takeLocked removes the item that should start next.
func (p *Pool) takeLocked() item {
	it := p.backlog.Take()
	// This spares a crowd of due tasks a ring for each batch. A further attempt might be handed to the very caller.
	if it.None() && p.backlog.Overdue(p.lastRead) && p.promoteByLocked(nil) {
		it = p.backlog.Take()
	}
	return it
}

func (w *worker) retireLocked() {
	if w.loan == nil {
		w.pool.retireLocked(&w.Member)
		return
	}
	w.pool.crew.Retire(&w.Member)
	w.loan.repayLocked()
}

// processWorkerExit is deferred by the worker's goroutine. If user code ended that with
// runtime.Goexit, a new one carries on as the same worker.
func (w *worker) processWorkerExit() {
	panics.StayFatal(recover())
	if t := w.Task.Load(); t != nil {
		w.noteEnding(t)
	}
	defer func() {
		if !w.exiting {
			go w.runWorker()
			return
		}
		w.pool.lock()
		w.pool.vacateAndUnlock(&w.Seat)
	}()
	if s := w.setup; s != nil && s.cleanup != nil {
		cleanup := s.cleanup
		s.cleanup = nil
		w.wearOwnLabels() // A task may have ended the goroutine.
		w.pool.guard(cleanup)
	}
}

// nextBackoff returns the pause after a set-up or a throttle has failed, given the one before or 0.
func nextBackoff(last time.Duration) time.Duration {
	return min(max(2*last, 10*time.Millisecond), 5*time.Second)
}

// setups is what the workers of a pool with WithWorkerSetup share.
type setups struct {
	ctx    context.Context
	cancel context.CancelCauseFunc

	// The pool's lock guards these.
	nextID int
	gaveUp bool // This says that a set-up has failed since shutdown.
}

type workerSetup struct {
	id      int
	hasID   bool
	cleanup func()
	failure error // This is the last attempt's. It is kept here so that it survives runtime.Goexit.
	backoff time.Duration
}

// setUp tries until the worker is set up, and reports false if it retired instead.
func (w *worker) setUp() bool {
	p, s := w.pool, w.setup
	for w.backOff() && w.mayTrySetup() {
		var ctx context.Context
		var cleanup func()
		var err error
		if catcher.Protect(&s.failure, func() { ctx, cleanup, err = p.setup(p.setups.ctx, s.id) }); s.failure == nil {
			s.failure = err
		}
		if s.failure == nil {
			*s, w.site = workerSetup{cleanup: cleanup}, task.NewSite(ctx)
			return true
		}
	}
	return false
}

func (w *worker) mayTrySetup() bool {
	p, s := w.pool, w.setup
	p.lock()
	defer p.unlock()
	if w.last != lastNone { // This goroutine replaces one that a task ended.
		w.checkInLocked()
		w.Settle()
		if w.loan == nil {
			p.crew.Set(&w.Member, crew.Starting)
		}
	}
	needless := p.State() != StateRunning || s.backoff > 0 && p.mayRetireLocked()
	if w.loan != nil && !w.loan.neededLocked() || w.loan == nil && (needless && !p.hasWaitingLocked() || p.ctl.workers() > p.max) {
		w.retireLocked()
		p.loans.waits.WakeHesitant()
		return false
	}
	if !s.hasID {
		s.id, s.hasID = p.setups.nextID, true
		p.setups.nextID++
	}
	return true
}

// backOff deals with the last attempt's failure, if it had one, and reports false if the worker retired.
func (w *worker) backOff() bool {
	p, s := w.pool, w.setup
	err, silent := panics.Unsilence(s.failure)
	if err == nil {
		return true
	}
	p.lock()
	if w.loan == nil {
		p.crew.Set(&w.Member, crew.Failing)
		p.loans.waits.WakeHesitant()
	}
	p.unlock()
	if !silent && !p.tasks.IsEndOf(p.setups.ctx, err) {
		s.failure = panics.Silence(err) // The handler may end this goroutine.
		p.report(fmt.Errorf("setting up worker %d: %w", s.id, err))
	}
	s.failure = nil
	if p.State() != StateRunning {
		return w.giveUp(err)
	}
	s.backoff = nextBackoff(s.backoff)
	select {
	case <-time.After(s.backoff):
	case <-p.life.closing:
	}
	return true
}

// giveUp makes each failure after shutdown cost a worker or a task, so that the pool ends.
func (w *worker) giveUp(err error) bool {
	p := w.pool
	p.lock()
	p.setups.gaveUp = true
	var it item
	switch {
	case w.loan != nil:
		it = w.loan.takeLocked()
	case p.ctl.workers() > p.crew.NotSetUp():
		w.retireLocked()
		p.unlock()
		return false
	case p.State() == StateShutdown:
		it = p.backlog.Take()
	}
	p.dropAndUnlock(err, it)
	return true
}
