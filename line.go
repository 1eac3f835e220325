package executor

import (
	"cmp"
	"context"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A line is where submitters wait for room: in the pool, at a Group's limit or at a Keyed's capacity.
// Its owner's lock guards it.
//
// Whoever makes room admits the first waiter's task on its behalf, so none starves. The next is not
// served until that waiter has resumed; meanwhile newcomers may take the room, which lets a
// submitter fill a queue in one go instead of waking once for each task.
type line struct {
	waiters  list.List[waiter]
	resuming *waiter
	spare    *waiter
}

type waiter struct {
	node  list.Node[waiter]
	task  *task
	admit func() error // ErrSaturated while there is no room
	err   error        // admit's last answer
	inbox *inbox
	own   *inbox // for a caller that has none
}

type lineOwner interface {
	lock()
	unlock() // serves the line
}

func (l *line) wantsService() bool { return l.waiters.Len() > 0 && l.resuming == nil }

// serve reports whether a waiter got its answer. With picky room, that need not be the first.
func (l *line) serve(picky bool) bool {
	if !l.wantsService() {
		return false
	}
	for w := range l.waiters.All() {
		err := w.task.doom()
		if err == nil {
			err = w.admit()
		}
		if !isFull(err) {
			l.answer(w, err)
			l.resuming = w
			return true
		}
		if !picky {
			break
		}
	}
	return false
}

func (l *line) answer(w *waiter, err error) {
	l.waiters.Remove(&w.node)
	w.err = err
	w.inbox.poke()
}

func (l *line) find(t *task) *waiter {
	for w := range l.waiters.All() {
		if w.task == t {
			return w
		}
	}
	return nil
}

// turnAway makes the submitter of t look again at why it waits.
func (l *line) turnAway(t *task) {
	if w := l.find(t); w != nil {
		w.inbox.poke()
	}
}

// wait stands in line until admit has an answer, ctx ends or the pool shuts down.
// It returns ErrSaturated if something else poked the inbox, which may be nil. The owner is locked before and after.
func (l *line) wait(ctx context.Context, owner lineOwner, t *task, in *inbox, admit func() error) error {
	if err := t.refusal(ctx); err != nil {
		return err
	}
	if ctx.Err() != nil {
		ctx = t.ctx // the submitting task has returned, which is no reason to give up
	}
	w := l.spare
	if l.spare = nil; w == nil {
		w = &waiter{own: newInbox()}
	}
	w.task, w.admit, w.err, w.inbox = t, admit, ErrSaturated, cmp.Or(in, w.own)
	l.waiters.PushBack(&w.node, w)
	owner.unlock()
	select {
	case <-w.inbox.signal:
	case <-ctx.Done():
	case <-t.pool.closing:
	}
	jitter.Point()
	owner.lock()
	if l.resuming == w {
		l.resuming = nil
	}
	if w.node.Linked() {
		l.waiters.Remove(&w.node)
	}
	err := w.err
	w.own.drain() // every poke was made under the lock
	*w = waiter{own: w.own}
	l.spare = w
	return err
}

// refusal returns the reason, if any, for which a submission of t with ctx fails now.
func (t *task) refusal(ctx context.Context) error {
	if err := t.doom(); err != nil {
		return err
	}
	if _, err := follow(ctx); err != nil {
		return err
	}
	if t.pool.State() != StateRunning {
		return ErrShutdown
	}
	return nil
}

// A task that resubmits itself to a full pool would otherwise recurse until the stack ran out.
const maxInlineDepth = 10_000

// waitForRoom admits t once the pool has room, or runs it here if ctx lends a worker.
// Given a task to mind, it returns ErrSaturated when the caller had better attend to that one.
func (t *task) waitForRoom(ctx context.Context, mind *task) error {
	p := t.pool
	lender := p.runningTask(ctx)
	if lender != nil && mind != nil {
		return ErrSaturated
	}
	var in *inbox
	if lender != nil || mind != nil {
		in = newInbox(lender, mind)
		defer in.close()
	}
	for mind == nil || !mind.has(settled) {
		if lender != nil && lender.depth >= maxInlineDepth {
			return p.force(t)
		}
		if lender != nil && lender.borrow() {
			t.depth = lender.depth + 1
			defer lender.giveBack()
			if err := t.refusal(ctx); err != nil {
				return err
			}
			return t.runOnSubmitter(lender)
		}
		if err := t.standInLine(ctx, in); !isFull(err) {
			return err
		}
	}
	return ErrSaturated
}

func (t *task) standInLine(ctx context.Context, in *inbox) error {
	p := t.pool
	p.lock()
	defer p.unlock()
	p.seq++
	t.where, t.edit().ticket = inLine, p.seq
	t.body.announce()
	err := p.blocked.wait(ctx, p, t, in, func() error {
		t.where = elsewhere
		err := p.admitLocked(item{task: t})
		if err != nil {
			t.where = inLine
		}
		return err
	})
	if t.where == inLine {
		t.where = elsewhere
	}
	return err
}

func (p *Pool) serveBlockedLocked() bool {
	return p.blocked.wantsService() && p.State() == StateRunning && p.blocked.serve(p.store.picky())
}

// takeBlockedLocked accepts the task of a blocked submitter, for a caller that runs it at once.
func (p *Pool) takeBlockedLocked(w *waiter) bool {
	if w == nil || p.State() != StateRunning || w.task.doom() != nil {
		return false
	}
	w.task.where = elsewhere
	p.tally.accepted++
	p.blocked.answer(w, nil)
	return true
}

// overdueBlockedLocked gives a free worker a blocked task that is older than the lane's first. A
// synchronous queue has room only while a worker is idle, and a busy lane would never let one be.
func (p *Pool) overdueBlockedLocked() item {
	w := p.blocked.waiters.Front()
	if w == nil || p.reserved.Len() > 0 {
		return item{}
	}
	if key, t := p.lane.First(); t == nil || key.Seq < w.task.read().ticket || !p.store.empty() || !p.takeBlockedLocked(w) {
		return item{}
	}
	return item{task: w.task}
}
