package executor

import (
	"cmp"
	"context"
	"runtime/pprof"
	"sync/atomic"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/patience"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/throttle"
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
// comes free then retires, the stand-in takes over from it, and the waiter goes on. (Below its maximum size, the pool
// just keeps the stand-in.) So a stand-in is used when the wait may be over before the task is, when the waiter's
// stack is deep, and when the waiter is not on the goroutine that its worker's set-up belongs to.
// On a pool with set-up, package patience qualifies the first of those.

// loans is a pool's record of lending. The pool's lock guards it.
type loans struct {
	recalled list.List[loan]
	// This says that the last worker to come free gave up its place, so that the next one takes a task.
	yielded bool
	waits   patience.Waits // Only a pool with set-up uses this.
}

// wantPlaceLocked reports whether a worker that has come free should go idle, and so repay a loan.
func (l *loans) wantPlaceLocked() bool {
	l.yielded = l.recalled.Len() > 0 && !l.yielded
	return l.yielded
}

// A lending is one wait that acts for a running task, the lender.
type lending struct {
	task.Wait
	pool   *Pool
	ctx    context.Context
	lender *task.Task

	site *task.Site // This is nil if the pool has no sites, or the wait is not on the lender's goroutine.

	// A wait subscribes to these only once it has looked in vain. It hears of runnable tasks only while it can run one.
	listening                    bool
	toLender, toTask, toRunnable *task.Subscription

	asker        *throttle.Asker
	patience     *patience.Wait
	wantsDelayed bool // A wait for a delayed task may end with no worker's help.
}

const (
	// This many tasks may share a goroutine's stack.
	maxInlineDepth = 1024
	// What lies beneath a task that runs on its submitter's stack is not known, so only a few waits may go on top of it.
	submittersDepth = maxInlineDepth - 16
)

// wait returns nil once w is over, or else why it ended. It lends the place of the running task that ctx belongs to, if any.
func (p *Pool) wait(ctx context.Context, w task.Wait) error {
	p.hasten()
	lender := p.tasks.Running(ctx)
	if lender == nil {
		return w.Await(ctx)
	}
	l := lending{Wait: w, pool: p, ctx: task.Steady(ctx), lender: lender}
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
		switch found, lent := l.lend(); {
		case lent:
			if err := l.ctx.Err(); err != nil {
				return err
			}
		case l.listen(!found): // Anything may have changed before this, so the loop looks again.
		default:
			if err := l.Sleep(l.ctx); err != nil && !l.Over() {
				return err
			}
		}
	}
	return nil
}

// listen makes the subscriptions that the wait needs in order to sleep, and reports whether any was missing.
func (l *lending) listen(toRunnable bool) (missing bool) {
	if l.Signal == nil {
		l.Signal = task.NewSignal()
	}
	if toRunnable && l.Runnable != nil && l.toRunnable == nil {
		l.toRunnable, missing = l.Runnable.Listen(l.Signal), true
	}
	if l.listening {
		return missing
	}
	l.listening, l.toLender = true, l.lender.Listen(l.Signal)
	if l.Task != nil {
		l.toTask = l.Task.Listen(l.Signal)
	}
	if p := l.pool; p.setup != nil {
		p.lock()
		defer p.unlock()
		// A wait on another goroutine does not hold up its worker.
		l.patience = p.loans.waits.Join(l.Signal, l.site != nil && !l.wantsDelayed, p.crew.Engaged())
	}
	return true
}

// passOnRunnable leaves it to another wait to hear of runnable tasks.
func (l *lending) passOnRunnable() {
	l.toRunnable.Cancel()
	l.toRunnable = nil
}

func (l *lending) stopListening() {
	l.passOnRunnable()
	l.toLender.Cancel()
	l.toTask.Cancel()
	l.listening, l.toLender, l.toTask = false, nil, nil
	if l.patience == nil && l.asker == nil {
		return
	}
	p := l.pool
	p.lock()
	defer p.unlock()
	if l.stopAskingLocked(); l.patience != nil {
		p.loans.waits.Remove(l.patience)
		l.patience = nil
	}
}

// lend runs one wanted task in the lender's place if that is called for.
// It reports whether it found one that has no worker, and whether it went on to lend the place.
func (l *lending) lend() (found, lent bool) {
	p := l.pool
	p.lock()
	l.stopAskingLocked()
	t := l.dispatchAndFindLocked()
	if t == nil {
		p.unlock()
		return false, false
	}
	l.passOnRunnable()
	how := patience.Hesitate
	if l.hasTurnLocked() {
		how = l.methodLocked(t)
	}
	// A stand-in's loan ends with a notice, for which the wait must be listening.
	if how == patience.Hesitate || how == patience.StartStandIn && !l.listening || !l.lender.Borrow() {
		l.patience.Hesitate()
		p.unlock()
		return true, false
	}
	defer l.lender.GiveBack()
	if how == patience.StartStandIn {
		l.runOnStandInAndUnlock(t)
	} else {
		l.runInlineAndUnlock(t, true)
	}
	return true, true
}

// runInlineAndUnlock runs t on the wait's goroutine. Unless t has work to do, it needs no turn and is not timed.
func (l *lending) runInlineAndUnlock(t *task.Task, hasWork bool) {
	p := l.pool
	if !p.takeForLenderLocked(t, l.lender) {
		p.unlock()
		return
	}
	guest := p.seatGuestLocked(t)
	if hasWork {
		p.spendTurnLocked(false)
		p.beginLocked(guest, item{Task: t}, governor.Borrowed)
	}
	p.unlock()
	p.runAsGuest(guest, func() {
		if l.patience != nil {
			l.stopListening()
		}
		if l.Abandon != nil || !t.EndsWith(l.ctx) {
			defer context.AfterFunc(l.ctx, l.canceler(t))()
		}
		defer pprof.SetGoroutineLabels(l.ctx)
		t.WearLabels()
		t.Run(l.site)
	})
}

// dispatchAndFindLocked returns a wanted task that is still waiting once every worker that is idle,
// or would be started, has been given a task.
func (l *lending) dispatchAndFindLocked() *task.Task {
	p := l.pool
	if p.State() >= StateStop || l.Wanted == nil {
		return nil
	}
	for t := range l.Wanted {
		if t = t.Latest(); t.Owner() != &p.tasks || !t.Unstarted() {
			continue
		}
		l.wantsDelayed = l.wantsDelayed || t.Place == backlog.Delayed
		if p.waitsForWorkerLocked(t) && (!p.dispatchLocked() || p.waitsForWorkerLocked(t)) {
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
		if !spare && !p.lacksWorkersLocked() || p.throttle != nil {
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

func (l *lending) methodLocked(t *task.Task) patience.Method {
	p := l.pool
	elsewhere := p.hasSites() && l.site == nil
	switch {
	case t.Place == backlog.FirstTasks && p.crew.Count(crew.Starting) >= p.backlog.Len(backlog.FirstTasks):
		return patience.Hesitate // Its worker is on the way.
	case elsewhere && p.single:
		return patience.Hesitate // The lender may be running, and the pool promises one task at a time.
	case elsewhere || (l.lender.Depth+1)%maxInlineDepth == 0:
		return patience.StartStandIn
	case !l.Partial || p.max == 1: // Nothing would be gained by a loan that can be recalled.
		return patience.RunInline
	case p.setup == nil:
		return patience.StartStandIn
	}
	engaged := p.crew.Engaged()
	if p.open < p.max { // The limit may rise, and bring another worker.
		engaged++
	}
	return p.loans.waits.Choose(l.patience, l.site.Goroutine, engaged)
}

// hasTurnLocked reports whether the throttle, if there is one, would let the wait run a task. If not, it asks.
func (l *lending) hasTurnLocked() bool {
	p := l.pool
	if p.throttle == nil || p.throttle.Unspent() > 0 && p.startableLocked() == 0 {
		return true
	}
	if l.listening {
		l.asker = &throttle.Asker{Signal: l.Signal}
		p.throttle.Ask(l.asker)
	}
	return false
}

func (l *lending) stopAskingLocked() {
	if l.asker != nil {
		l.pool.throttle.Collect(l.asker)
		l.asker = nil
	}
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
	if !ln.repaid.Swap(true) && !ln.taken {
		ln.standIn.pool.refundTurnLocked()
	}
	ln.signal.Notify(nil)
}

// takeOverLocked makes the stand-in one of the pool's workers: in the place of an idle one, or else as one more.
func (ln *loan) takeOverLocked() {
	p := ln.standIn.pool
	if idle := p.crew.LongestIdle(); idle != nil {
		p.retireLocked(idle)
	}
	p.countWorkerLocked()
	ln.standIn.loan = nil
	ln.repayLocked()
}

// callIn ends the loan, unless the stand-in is running the task, which it reports.
// With recall, it then asks for the place of the next worker that comes free.
func (ln *loan) callIn(recall bool) (running bool) {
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

// runOnStandInAndUnlock returns once the lender has its place back.
func (l *lending) runOnStandInAndUnlock(t *task.Task) {
	ln := &loan{standIn: newWorker(l.pool), lender: l.lender, task: t, signal: l.Signal}
	ln.standIn.loan = ln
	l.pool.spendTurnLocked(false)
	l.pool.crew.Launch(&ln.standIn.Member, item{})
	l.pool.unlock()
	defer l.patience.Renew()

	repaid := task.Wait{Over: ln.repaid.Load, Signal: l.Signal}
	over := func() bool { return ln.repaid.Load() || l.Over() || l.patience.RanOut() }
	either := task.Wait{Over: over, Signal: l.Signal, Closed: l.Closed}
	err := either.Await(l.ctx)
	if (err == nil || is(err, task.ErrClosed)) && ln.callIn(true) {
		err = repaid.Await(l.ctx)
	}
	if err != nil && ln.callIn(false) {
		l.canceler(ln.task)()
		_ = repaid.Await(context.Background()) // This cannot fail.
	}
}

// awaitPlace returns once t, which has returned, has its place back. Until then its worker cannot come free.
func (p *Pool) awaitPlace(t *task.Task) {
	if p.setup != nil && t.Lent() {
		p.lock()
		stuck := p.loans.waits.Join(nil, true, p.crew.Engaged())
		p.unlock()
		defer func() {
			p.lock()
			defer p.unlock()
			p.loans.waits.Remove(stuck)
		}()
	}
	t.AwaitPlace()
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
