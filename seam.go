package executor

import (
	"context"
	"iter"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/gate"
	"github.com/executor/executor/internal/shed"
	"github.com/executor/executor/internal/task"
)

// The seam.
//
// Futures, helpers and scheduling use the pool only through this file, and the pool never names their types.
// A helper embeds a task.Task in a struct of its own and gives that the methods of a task.Body. It makes the
// struct with newTask, submits it, and waits with await. To limit or order its tasks it submits through a gate.Gate.

// check validates the arguments that every submission has.
func (p *Pool) check(ctx context.Context, hasFunc bool, opts ...TaskOption) error {
	switch {
	case p == nil || p.backlog.Store == nil:
		return invalid("pool is nil or the zero value, want one from New or a preset")
	case ctx == nil:
		return errNilContext
	case !hasFunc:
		return invalid("function is nil, want one to run")
	}
	return checkTaskOptions(opts)
}

// newTask returns a copy of body, as a task that is about to be submitted to p with ctx. It is named for the user's fn.
func (p *Pool) newTask[B any, P task.BodyPointer[B], F any](ctx context.Context, kind task.Kind, fn F, body B, opts []TaskOption) P {
	if !p.ordered && len(opts) == 0 && kind < task.Delayed {
		return task.New[B, P](ctx, &p.tasks, kind, task.CodeOf(fn), body, nil)
	}
	order := orderOf(opts)
	if p.tasks.Hooked {
		order.Date(p.now())
	}
	if p.fair != nil {
		order.Share = p.fair.NewShare() // Whoever cancels the submitter may look for the task as soon as it is made.
	}
	made := task.New[B, P](ctx, &p.tasks, kind, task.CodeOf(fn), body, &order)
	if t := made.Record(); p.fair != nil {
		p.guardFor(t, func() { p.fair.Label(t) })
	}
	return made
}

// poolOf returns the pool that t was made for.
func poolOf(t *task.Task) *Pool { return (*Pool)(t.Owner().Host.(*host)) }

// now returns the time on the pool's monotonic clock.
func (p *Pool) now() time.Duration { return p.clock.Now() }

// submit gives t to the pool. A plain task meets the policy if the pool is full, and a subtask waits for room.
// If submit returns an error, t has ended and settled with it.
func (p *Pool) submit(t *task.Task) error {
	mode := task.AskPolicy
	if t.Kind() == task.Subtask {
		mode = task.WaitForRoom
	}
	return (*host)(p).Submit(t, mode)
}

// submitAt is submit for a task that starts no earlier than due. Both times are from Pool.now.
func (p *Pool) submitAt(t *task.Task, due, now time.Duration) error {
	mode := task.Delay
	if t.EditOrder().Date(due); due <= now {
		mode = task.Due
	}
	return (*host)(p).Submit(t, mode)
}

// submitUntil is submit for a subtask whose submitter would rather attend to another task, once that has settled,
// than go on waiting for room. It then returns task.ErrNoRoom. The other task may be nil.
func (p *Pool) submitUntil(t, other *task.Task) error {
	return t.Enter(func() error {
		err := p.execute(item{Task: t}, task.Try)
		if task.IsNoRoom(err) {
			return p.waitForRoomAsHelper(item{Task: t}, other)
		}
		return err
	})
}

// call is submit for a subtask that meets the policy, and returns once t has settled. It may run t itself.
// If it has had to cancel t, it returns why.
func (p *Pool) call(t *task.Task) error {
	parent := t.Parent()
	if !p.runInFreePlace(t) {
		_ = (*host)(p).Submit(t, task.AskPolicy) // OnEnd has the error.
	}
	if t.Settled() {
		return nil
	}
	err := t.WhileWanted(parent, t.Submitted(), func(ctx context.Context) error { return await(ctx, t) })
	if err != nil {
		t.CancelWith(err)
		join(context.Background(), t)
	}
	return err
}

// await returns nil once t has settled, or ctx's error if that ends first. If ctx belongs to a running task of
// t's pool, that one lends its place to t when no worker is coming for t.
func await(ctx context.Context, t *task.Task) error {
	if t.Settled() {
		return nil
	}
	switch t.Owner().Running(ctx).First() {
	case nil:
		poolOf(t).hasten()
		return t.Await(ctx)
	case t:
		return invalid("context is that of the awaited task, which would wait for itself; want a wait from outside it")
	}
	w := task.Wait{Over: t.Settled, Task: t, Wanted: only(t)}
	if line := t.LineFor(ctx); line != nil {
		w.Runnable, w.Wanted = line.Runnable(), func(yield func(*task.Task) bool) {
			if yield(t) && t.Place == backlog.Held {
				line.Unstarted(yield)
			}
		}
	}
	return poolOf(t).wait(ctx, w)
}

// join waits for a task that has been aborted, whatever becomes of ctx.
func join(ctx context.Context, t *task.Task) {
	if !t.Settled() {
		_ = await(context.WithoutCancel(ctx), t) // This cannot fail.
	}
}

// hurry runs t out of turn in the place of the running task of ctx, unless a worker has it.
// It is for a task that has nothing left to do.
func hurry(ctx context.Context, t *task.Task) {
	l := lending{pool: poolOf(t), ctx: ctx, lender: task.Of(ctx)}
	if l.lender.Borrow() {
		defer l.lender.GiveBack()
		l.site = l.lender.SharedSite()
		l.pool.lock()
		l.runInlineAndUnlock(t, false)
	}
}

// awaitAny is await for a wait of any shape. It can run the wanted tasks of the pool of sample, which may be nil.
func awaitAny(ctx context.Context, w task.Wait, sample *task.Task) error {
	if sample == nil {
		return w.Await(ctx)
	}
	return poolOf(sample).wait(ctx, w)
}

func only(t *task.Task) iter.Seq[*task.Task] {
	return func(yield func(*task.Task) bool) { yield(t) }
}

// host is the pool as its tasks, gates and windows see it. It is a task.Host, a gate.Pool and a window.Pool.
type host Pool

func (h *host) Execute(t *task.Task, mode task.Mode) error {
	return (*Pool)(h).execute(item{Task: t}, mode)
}

func (h *host) Submit(t *task.Task, mode task.Mode) error {
	return t.Enter(func() error { return h.Execute(t, mode) })
}

func (h *host) Workers() int { return h.ctl.workers() }

func (h *host) MayShare(items int) bool {
	// Some pools grow only when their queue is full, and items that share a task would never fill it.
	capacity := h.backlog.Store.Capacity()
	wouldGrow := !h.growFirst && capacity > 0 && capacity < items && h.Workers() < int(h.limit.Load())
	return !h.tasks.Hooked && h.throttle == nil && h.Accepting() && !wouldGrow
}

func (h *host) Release(t *task.Task) {
	p := (*Pool)(h)
	p.lock()
	defer p.unlock()
	if t.Place == backlog.Held {
		p.backlog.Remove(t)
		p.placeOrOverflowLocked(t)
	}
}

func (h *host) Await(ctx context.Context, w task.Wait) error { return (*Pool)(h).wait(ctx, w) }

func (h *host) AwaitRoom(t *task.Task, w task.Wait) error {
	p := (*Pool)(h)
	wait := func(ctx context.Context) error {
		if w.Closed = p.life.closing; p.finishesAJob(t) {
			w.Closed = p.life.stopping
		}
		return p.wait(ctx, w)
	}
	var err error
	if t == nil {
		err = wait(context.Background())
	} else {
		err = t.WhileWanted(t.Parent(), t.Context(), wait)
	}
	// ShutdownNow also ends the context that the wait was given, which is not the submitter's doing.
	if is(err, task.ErrClosed) || err != nil && p.State() >= StateStop && t != nil && t.Doom() == nil {
		return ErrShutdown
	}
	return err
}

func (h *host) TryAgain(t *task.Task) error { return (*Pool)(h).retryAfterSweep(item{Task: t}) }

func (h *host) HasFreeWorker(later *gate.Request) bool {
	p := (*Pool)(h)
	p.lock()
	defer p.unlock()
	free := p.startsNowLocked()
	if !free {
		p.onFreeWorker.PushBack(&later.Node, later)
	}
	return free
}

func (h *host) Retract(later *gate.Request) bool {
	p := (*Pool)(h)
	p.lock()
	defer p.unlock()
	inTime := later.Node.Linked()
	if inTime {
		p.onFreeWorker.Remove(&later.Node)
	}
	return inTime
}

func (h *host) Accepting() bool { return h.ctl.state() == StateRunning }

func (h *host) SubmitAfter(t *task.Task, pause time.Duration) error {
	now := h.clock.Now()
	return (*Pool)(h).submitAt(t, alarm.Later(now, pause), now)
}

func (h *host) Assess(t *task.Task) { h.governor.Assess(t, h.throttle == nil) }

func (h *host) Shed(t *task.Task, turns int) error {
	p := (*Pool)(h)
	if !t.Assessed() {
		return nil
	}
	p.lock()
	defer p.unlock()
	late := func() bool {
		startsNow := turns == 0 && p.throttle == nil && p.startsNowLocked()
		return t.MarkShed(!startsNow && p.shedsLocked(t, turns))
	}
	if p.State() != StateRunning || t.Order().Deadline == shed.NoDeadline || !late() || p.crowdLocked(true) && !late() {
		return nil
	}
	return p.refuseLate(t)
}

func (h *host) GaveUp(err error) {
	if !is(err, ErrShutdown) { // Every way in counts that error for itself.
		h.totals.rejected.Add(1)
	}
}

func (h *host) Blocked() *atomic.Int64 { return &h.totals.blocked }

func (h *host) Withdraw(t *task.Task) bool {
	p := (*Pool)(h)
	p.lock()
	defer p.unlock()
	if w := p.blocked.Find(t); w != nil {
		p.blocked.Answer(w, context.Canceled)
	}
	queued := t.Place == backlog.Queue
	if !p.backlog.Remove(t) {
		return false
	}
	if queued {
		p.totals.withdrawn.Add(1)
	}
	if p.sheds {
		p.governor.Withdrawn(t)
	}
	p.guests++
	return true
}

func (h *host) Refused(t *task.Task, err error) {
	if t.Kind() < task.Periodic { // Only the first run or attempt is somebody's submission.
		(*Pool)(h).countShutdown(err)
	}
}

func (h *host) Dropped(t *task.Task, err error) {
	h.totals.countDrop(err)
	h.hooks.dropped((*Pool)(h), t, err)
}

func (h *host) Starting(t *task.Task, began time.Duration) { h.hooks.starting((*Pool)(h), t, began) }

func (h *host) Finished(t *task.Task, began time.Duration, err error) {
	h.hooks.finished((*Pool)(h), t, began, err)
}

func (h *host) Report(t *task.Task, err error) { (*Pool)(h).reportFor(t, err) }

func (h *host) Now() time.Duration { return h.clock.Now() }
func (h *host) Leave()             { (*Pool)(h).leave() }
func (h *host) Lock()              { (*Pool)(h).lock() }
func (h *host) Unlock()            { (*Pool)(h).unlock() }
