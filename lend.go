package executor

import (
	"context"

	"github.com/executor/executor/internal/jitter"
)

// A task that waits for other tasks of its pool lends its worker to the wait, which runs them if they
// have not started. The loan lasts for one such task, so several waits of one lender take turns.

// runningTask returns the task of p that ctx belongs to, if it is still running.
func (p *Pool) runningTask(ctx context.Context) *task {
	if t := taskOf(ctx); t != nil && t.pool == p && !t.has(returned|detached) {
		return t
	}
	return nil
}

// isTaskContext reports whether ctx belongs to a task of p, for which waiting for room could be waiting for itself.
func (p *Pool) isTaskContext(ctx context.Context) bool {
	t := taskOf(ctx)
	return t != nil && t.pool == p
}

func (t *task) borrow() bool {
	for {
		state := t.state.Load()
		if state&(lent|returned) != 0 {
			return false
		}
		jitter.Point()
		if t.state.CompareAndSwap(state, state|lent) {
			return true
		}
	}
}

func (t *task) giveBack() {
	t.state.And(^lent)
	t.notify()
}

// awaitLoan waits until t, which has returned, has its worker back.
func (t *task) awaitLoan() {
	if !t.has(lent) {
		return
	}
	jitter.Point()
	in := newInbox(t)
	defer in.close()
	for t.has(lent) {
		<-in.signal
	}
}

// What came of an offer to run an awaited task.
type helped uint8

const (
	needless helped = iota // it has run now, or is in other hands
	notDue
	loanTaken
)

// tryHelp runs awaited on t's worker, if it is waiting to start.
func (t *task) tryHelp(awaited *task) helped {
	if awaited.has(returned | settled | detached) {
		return needless
	}
	if t.has(lent) {
		return loanTaken
	}
	p := t.pool
	p.lock()
	if awaited.where == inDelay {
		p.unlock()
		return notDue
	}
	if !t.borrow() {
		p.unlock()
		return loanTaken
	}
	defer t.giveBack()
	taken := p.removeLocked(awaited) || awaited.where == inLine && p.takeBlockedLocked(p.blocked.find(awaited))
	p.unlock()
	if taken {
		awaited.runOffWorker(t)
	}
	return needless
}

// help returns once awaited has run on t's worker or is in other hands, or ctx has ended.
func (t *task) help(ctx context.Context, awaited *task) {
	var in *inbox
	for ctx.Err() == nil && t.tryHelp(awaited) != needless {
		if in == nil {
			in = newInbox(t, awaited)
			defer in.close()
		} else {
			in.wait(ctx)
		}
	}
}

// await returns nil once t has settled, or ctx's error if that ends first.
func (t *task) await(ctx context.Context) error {
	if t.has(settled) {
		return nil
	}
	if lender := t.pool.runningTask(ctx); lender == t {
		return invalid("context is that of the awaited task, which would wait for itself; want a wait from outside it")
	} else if lender != nil {
		lender.help(ctx, t)
		if t.has(settled) {
			return nil
		}
	}
	return receive(ctx, t.doneChan())
}

// join waits until t has settled, whatever happens.
func (t *task) join() {
	if !t.has(settled) {
		<-t.doneChan()
	}
}

// whileLending arranges for cancel to be called if ctx ends, since a wait that is running a task cannot
// see that for itself. Any other wait can, and pays nothing. The result undoes the arrangement.
func (p *Pool) whileLending(ctx context.Context, cancel func()) (lender *task, stop func() bool) {
	if lender = p.runningTask(ctx); lender == nil {
		return nil, func() bool { return true }
	}
	return lender, context.AfterFunc(ctx, cancel)
}
