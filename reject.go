package executor

import (
	"context"

	"github.com/executor/executor/internal/jitter"
)

// A Policy decides about a task for which the pool has no room. It runs on the submitter's goroutine,
// with no lock held, and is not asked after shutdown.
//
// A policy of your own can dispose of its task once, during the call: by passing it to one of the
// built-in policies, or with [Task.Detach]. Then the submitter gets nil, and an error from the policy goes
// to the error handler. Otherwise the submitter gets the policy's error or [*PanicError],
// and nil discards the task.
type Policy func(p *Pool, t Task) error

// Abort refuses the task with an [ErrSaturated] that gives the pool's name and load. It is the default.
func Abort(p *Pool, _ Task) error {
	if err := p.check(context.Background(), true); err != nil {
		return err
	}
	return &saturatedError{name: p.name, workers: p.workerCount(), queued: p.store.len()}
}

// CallerRuns runs the task on the submitter's goroutine, which slows the submitter down. Hooks, panics
// and counts are as on a worker.
func CallerRuns(p *Pool, t Task) error {
	return p.dispose(t, func(t *task) error { return t.runOnSubmitter(p.runningTask(t.submittedContext())) })
}

// Discard drops the task, and the submitter gets nil. Its future gets [ErrDiscarded].
func Discard(p *Pool, t Task) error { return p.dispose(t, (*task).discard) }

// DiscardOldest drops the head of the queue to make room; from a [NewPriorityQueue], the oldest task of
// the lowest priority, or the new task if that is lower still. Where dropping makes no room,
// it drops the new task. The future of a dropped task gets [ErrDiscarded].
func DiscardOldest(p *Pool, t Task) error { return p.dispose(t, (*task).displace) }

// Block waits for room, until the task's context ends (its error) or the pool shuts down ([ErrShutdown]).
// A task of the same pool that submits with its own context runs the new task itself instead,
// so that it cannot deadlock. Beyond 10,000 such calls within one another, the task is accepted
// over the queue's capacity instead.
func Block(p *Pool, t Task) error {
	return p.dispose(t, func(t *task) error { return t.waitForRoom(t.submittedContext(), nil) })
}

// reject asks the policy about an item that was submitted with ctx.
func (p *Pool) reject(ctx context.Context, it item) error {
	var err error
	if p.policy == nil {
		err = Abort(p, Task{})
	} else {
		err = p.record(it).askPolicy(ctx)
	}
	if err != nil {
		p.counts.rejected.Add(1)
	}
	return err
}

func (t *task) askPolicy(ctx context.Context) (err error) {
	p := t.pool
	if taskOf(ctx) != nil {
		t.setSubmittedContext(ctx)
		defer t.setSubmittedContext(t.ctx) // so as not to keep the submitting task alive
	}
	t.state.Or(asked | offered)
	var crash error
	unwinding := true
	defer func() {
		if crash != nil {
			err = crash
		}
		t.state.And(^asked)
		switch disposed := !t.claim(); {
		case disposed && unwinding && t.has(returned): // the task itself ended the goroutine, and has said so
		case disposed:
			p.report(err)
			err = nil
		case unwinding:
			t.refuse(err)
		case err == nil:
			err = t.discard()
		}
	}()
	protect(&crash, func() { err = p.policy(p, Task{t}) })
	unwinding = false
	return err
}

// claim makes the caller the owner of a task that is a policy's to dispose of.
func (t *task) claim() bool { return t.state.And(^offered)&offered != 0 }

// dispose lets a built-in policy act on t. If that fails, t is again the calling policy's.
func (p *Pool) dispose(t Task, act func(*task) error) error {
	r := t.t
	if r == nil || r.pool != p || !r.claim() {
		return errNotOffered
	}
	err := act(r)
	if err == nil {
		return nil
	}
	// If the policy has returned meanwhile, leaving this call on another goroutine, its submitter got nil.
	if r.state.Or(offered)&asked == 0 && r.claim() && r.discard() != nil {
		r.refuse(err)
	}
	return err
}

var errNotOffered = invalid("task is not this policy's to dispose of; want the pool and task of a call in progress, once")

// The built-in policies need the context that the submitter passed, if it is a task's, for the loan.
func (t *task) setSubmittedContext(ctx context.Context) {
	x := t.lockExtras()
	defer x.mu.Unlock()
	x.submitted = ctx
}

func (t *task) submittedContext() context.Context {
	if t.extras.Load() != nil {
		x := t.lockExtras()
		defer x.mu.Unlock()
		if x.submitted != nil {
			return x.submitted
		}
	}
	return t.ctx
}

// acceptAsGuest accepts a task that the caller will end by itself.
func (p *Pool) acceptAsGuest() error {
	p.lock()
	defer p.mu.Unlock() // nothing changes that needs balancing
	if p.State() != StateRunning {
		return ErrShutdown
	}
	p.tally.accepted++
	p.guests++
	return nil
}

func (t *task) discard() error {
	err := t.pool.acceptAsGuest()
	if err == nil {
		t.dropAsGuest(ErrDiscarded, &t.pool.counts.discarded)
	}
	return err
}

// A submitter on the fast path can take the room that displace has made. It then tries again, this often.
const maxEvictions = 4

func (t *task) displace() error {
	p := t.pool
	var room [maxEvictions + 1]item
	victims := room[:0]
	p.lock()
	err := p.executeLocked(item{task: t})
	for tries := 0; isFull(err) && tries < maxEvictions; tries++ {
		victim := p.polledLocked(p.store.evict(t))
		if !victim.none() {
			victims = append(victims, victim)
		}
		jitter.Point()
		if err = p.admitLocked(item{task: t}); victim.none() || p.fifo == nil {
			break
		}
	}
	if isFull(err) {
		victims, err = append(victims, item{task: t}), nil
		p.tally.accepted++
	}
	p.guests++
	p.unlock()
	defer p.leave()
	each(victims, func(it item) {
		if it.task == nil {
			p.counts.discarded.Add(1) // a bare function has nobody to tell
		} else {
			it.task.dropAndSettle(ErrDiscarded, &p.counts.discarded)
		}
	})
	return err
}

// countRefusal counts a submission that failed because the pool has shut down.
func (p *Pool) countRefusal(err error) error {
	if is(err, ErrShutdown) {
		p.counts.rejected.Add(1)
	}
	return err
}
