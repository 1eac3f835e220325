package executor

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/task"
)

// Lending.
//
// A task that waits for other tasks of its pool would deadlock once every worker did the same. So when a task that
// a wait wants has no worker coming for it, the waiting task lends its place. A loan is for one task, so several
// waits of one lender take turns. The task runs in one of two ways.
//
// Inline, on the waiter's goroutine, is the cheap way. But the waiter cannot go on until the task returns.
//
// A stand-in is an extra worker, started for that one task. The waiter can recall such a loan: the next worker that
// comes free then retires, the stand-in takes over from it, and the waiter goes on. So a stand-in is used when the
// wait may be over before the task is, when the waiter's stack is deep, and when the waiter is not on the goroutine
// that its worker's set-up belongs to.

// loans is a pool's record of lending. The pool's lock guards it.
type loans struct {
	recalled list.List[loan]
	// This says that the last worker to come free gave up its place, so that the next one takes a task.
	yielded bool
	// These are the waits that are not running a task inline. Only a pool with set-up lists them.
	waits list.List[listedWait]
}

type listedWait struct {
	node     list.Node[listedWait]
	signal   task.Signal
	hesitant bool
}

// wantPlaceLocked reports whether a worker that has come free should go idle, and so repay a loan.
func (l *loans) wantPlaceLocked() bool {
	l.yielded = l.recalled.Len() > 0 && !l.yielded
	return l.yielded
}

func (l *loans) wakeHesitantLocked() {
	for w := range l.waits.All() {
		if w.hesitant {
			w.hesitant = false
			w.signal.Notify(nil)
		}
	}
}

// A lending is one wait that acts for a running task, the lender.
type lending struct {
	task.Wait
	pool   *Pool
	ctx    context.Context
	lender *task.Task

	site      *task.Site // This is nil if the pool has no sites, or the wait is not on the lender's goroutine.
	listening bool
	listed    *listedWait
	patience  *time.Timer
	impatient *atomic.Bool
}

const (
	// This many tasks may share a goroutine's stack.
	maxInlineDepth = 1024
	// On a pool with set-up, a wait that may soon be over gives the other workers this long before it starts a stand-in.
	standInDelay = time.Second
)

// wait returns nil once w is over, or else why it ended. It lends the place of the running task that ctx belongs to, if any.
func (p *Pool) wait(ctx context.Context, w task.Wait) error {
	lender := p.tasks.Running(ctx)
	if lender == nil {
		return w.Await(ctx)
	}
	l := lending{Wait: w, pool: p, ctx: ctx, lender: lender}
	return l.await()
}

func (l *lending) await() error {
	if l.pool.hasSites() {
		l.site = l.lender.SharedSite()
	}
	defer l.stopListening()
	for !l.Over() {
		if err := l.ctx.Err(); err != nil {
			return err
		}
		if task.IsClosed(l.Closed) {
			return task.ErrClosed
		}
		switch {
		case l.lend():
			if err := l.ctx.Err(); err != nil {
				return err
			}
		case !l.listening:
			l.listen() // Anything may have changed before this, so the loop looks again.
		default:
			if err := l.Sleep(l.ctx); err != nil && !l.Over() {
				return err
			}
		}
	}
	return nil
}

func (l *lending) listen() {
	if l.listening = true; l.Signal == nil {
		l.Signal = task.NewSignal()
	}
	l.lender.Listen(l.Signal)
	if l.Changes != nil {
		l.Changes.Listen(l.Signal)
	}
	if p := l.pool; p.setup != nil {
		l.listed = &listedWait{signal: l.Signal}
		p.lock()
		defer p.unlock()
		if p.loans.waits.PushBack(&l.listed.node, l.listed); l.everyWorkerWaitsLocked() {
			p.loans.wakeHesitantLocked()
		}
	}
}

func (l *lending) stopListening() {
	if !l.listening {
		return
	}
	l.listening = false
	l.lender.Unlisten(l.Signal)
	if l.Changes != nil {
		l.Changes.Unlisten(l.Signal)
	}
	if l.patience != nil {
		l.patience.Stop()
		l.patience = nil
	}
	if p := l.pool; l.listed != nil {
		p.lock()
		defer p.unlock()
		p.loans.waits.Remove(&l.listed.node)
		l.listed = nil
	}
}

func (l *lending) everyWorkerWaitsLocked() bool {
	return l.pool.loans.waits.Len() >= l.pool.crew.Count(crew.Busy)
}

// A method is how a wait deals with a task that has no worker.
type method uint8

const (
	hesitate method = iota
	runInline
	startStandIn
)

// lend runs one wanted task in the lender's place if that is called for, and reports whether it did.
func (l *lending) lend() bool {
	p := l.pool
	p.lock()
	t := l.neglectedLocked()
	if t == nil {
		p.unlock()
		return false
	}
	how := l.methodLocked(t)
	if how == hesitate && l.listed != nil {
		l.listed.hesitant = true
	}
	// A stand-in's loan ends with a notice, for which the wait must be listening.
	if how == hesitate || how == startStandIn && !l.listening || !l.lender.Borrow() {
		p.unlock()
		return false
	}
	defer l.lender.GiveBack()
	if how == startStandIn {
		loan := newLoanLocked(l, t)
		p.unlock()
		l.awaitRepayment(loan)
		return true
	}
	if !p.takeForLenderLocked(t, l.lender) {
		p.unlock()
		return true
	}
	guest := p.seatGuestLocked(t)
	p.unlock()
	p.runAsGuest(guest, func() {
		if l.listed != nil {
			l.stopListening()
		}
		if l.Abandon != nil || !t.EndsWith(l.ctx) {
			defer task.AfterFunc(l.ctx, l.canceler(t))()
		}
		t.Run(l.site)
	})
	return true
}

// neglectedLocked returns a wanted task that is waiting for a worker, and has none that is idle or would be started.
func (l *lending) neglectedLocked() *task.Task {
	p := l.pool
	if p.State() >= StateStop || l.Wanted == nil {
		return nil
	}
	for t := range l.Wanted {
		if t.Owner() == &p.tasks && t.Unstarted() && p.waitsForWorkerLocked(t) && (!p.dispatchLocked() || p.waitsForWorkerLocked(t)) {
			return t
		}
	}
	return nil
}

func (p *Pool) waitsForWorkerLocked(t *task.Task) bool {
	return p.blocked.Find(t) != nil || p.backlog.Runnable(t)
}

// dispatchLocked gives the waiting tasks, in their order, to every worker that could have one now.
// It reports whether there was such a worker.
func (p *Pool) dispatchLocked() (gave bool) {
	for {
		gave = p.serveBlockedLocked() || gave
		spare := p.hasSpareWorkerLocked()
		if !spare && !p.lacksWorkersLocked() {
			return gave
		}
		take := p.backlog.TakeQueued
		if p.crew.Idle() > 0 {
			take = p.backlog.Take
		}
		switch it := take(); {
		case it.None():
			return gave
		case spare:
			p.handOffLocked(it)
		default:
			p.addWorker(it)
		}
		gave = true
	}
}

func (l *lending) methodLocked(t *task.Task) method {
	p := l.pool
	elsewhere := p.hasSites() && l.site == nil
	switch {
	case t.Place == backlog.FirstTasks && p.crew.Count(crew.Starting) >= p.backlog.Len(backlog.FirstTasks):
		return hesitate // Its worker is on the way.
	case elsewhere && p.single:
		return hesitate // The lender may be running, and the pool promises one task at a time.
	case elsewhere || (l.lender.Depth+1)%maxInlineDepth == 0:
		return startStandIn
	case !l.Partial || p.max == 1:
		return runInline
	case p.setup == nil:
		return startStandIn
	case l.listed == nil:
		return hesitate
	case l.everyWorkerWaitsLocked():
		return runInline // No worker could come free to take over from a stand-in.
	case l.outOfPatience():
		return startStandIn
	}
	return hesitate
}

func (l *lending) outOfPatience() bool {
	if l.patience == nil {
		signal, impatient := l.Signal, new(atomic.Bool)
		l.impatient = impatient
		l.patience = time.AfterFunc(standInDelay, func() {
			impatient.Store(true)
			signal.Notify(nil)
		})
	}
	return l.impatient.Load()
}

// takeForLenderLocked takes t, which was waiting for a worker a moment ago. It reports false if one has taken it since.
func (p *Pool) takeForLenderLocked(t, lender *task.Task) (taken bool) {
	if w := p.blocked.Find(t); w != nil {
		taken = p.takeBlockedLocked(w)
	} else {
		taken = p.backlog.Remove(t)
	}
	if taken {
		t.Depth = lender.Depth + 1
	}
	return taken
}

// canceler returns what to call when the wait's context ends while t is running on its time.
func (l *lending) canceler(t *task.Task) func() {
	ctx, lender, abandon := l.ctx, l.lender, l.Abandon
	return func() {
		switch {
		case lender.EndedOnlyByReturning(ctx): // A task's return cancels nothing.
		case poolOf(t).State() >= StateStop: // ShutdownNow reaches every task by itself.
		case abandon != nil:
			abandon.Abort(task.ErrOf(ctx))
		default:
			task.Abort(cmp.Or(context.Cause(ctx), context.Canceled), t)
		}
	}
}

// A loan is a lender's place, given to a stand-in. The pool's lock guards it.
type loan struct {
	node    list.Node[loan]
	standIn *worker
	lender  *task.Task
	task    *task.Task
	taken   bool
	signal  task.Signal
	repaid  atomic.Bool
}

func newLoanLocked(l *lending, t *task.Task) *loan {
	w := newWorker(l.pool)
	w.loan = &loan{standIn: w, lender: l.lender, task: t, signal: l.Signal}
	l.pool.crew.Launch(&w.Member, item{})
	return w.loan
}

// neededLocked reports whether the stand-in still has a task to come to.
func (ln *loan) neededLocked() bool {
	p := ln.standIn.pool
	return !ln.taken && !ln.repaid.Load() && p.State() < StateStop && p.waitsForWorkerLocked(ln.task)
}

// takeLocked returns the loan's task, at most once. Until then any worker may take it.
func (ln *loan) takeLocked() item {
	if p := ln.standIn.pool; !ln.neededLocked() || !p.takeForLenderLocked(ln.task, ln.lender) {
		return item{}
	}
	ln.taken = true
	return item{Task: ln.task}
}

func (ln *loan) repayLocked() {
	if ln.node.Linked() {
		ln.standIn.pool.loans.recalled.Remove(&ln.node)
	}
	ln.repaid.Store(true)
	ln.signal.Notify(nil)
}

// takeOverLocked makes the stand-in one of the pool's workers, in the place of an idle one or of one that it lacks.
func (ln *loan) takeOverLocked() {
	p := ln.standIn.pool
	if idle := p.crew.LongestIdle(); idle != nil {
		p.retireLocked(idle)
	}
	p.countWorkerLocked()
	ln.standIn.loan = nil
	ln.repayLocked()
}

// inUse reports whether the stand-in is running the task, and otherwise ends the loan.
// With recall, it asks for the place back from the next worker that comes free.
func (ln *loan) inUse(recall bool) bool {
	p := ln.standIn.pool
	p.lock()
	defer p.unlock()
	switch {
	case ln.repaid.Load():
		return false
	case ln.standIn.State() != crew.Busy:
		ln.repayLocked()
		return false
	case recall:
		p.loans.recalled.PushBack(&ln.node, ln)
	}
	return true
}

// awaitRepayment returns once the lender has its place back.
func (l *lending) awaitRepayment(ln *loan) {
	repaid := task.Wait{Over: ln.repaid.Load, Signal: l.Signal}
	either := task.Wait{Over: func() bool { return ln.repaid.Load() || l.Over() }, Signal: l.Signal, Closed: l.Closed}
	err := either.Await(l.ctx)
	if (err == nil || is(err, task.ErrClosed)) && ln.inUse(true) {
		err = repaid.Await(l.ctx)
	}
	if err != nil && ln.inUse(false) {
		l.canceler(ln.task)()
		_ = repaid.Await(context.Background()) // This cannot fail.
	}
}

// hasSites reports whether it matters which goroutine a task runs on.
func (p *Pool) hasSites() bool { return p.single || p.setup != nil }

// newSite returns the site of the calling goroutine, which has no set-up.
func (p *Pool) newSite() *task.Site {
	if !p.hasSites() {
		return nil
	}
	return task.NewSite(context.Background())
}
