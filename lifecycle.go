package executor

import (
	"context"
	"runtime"
	"slices"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/task"
)

type lifecycle struct {
	// Each of these is closed as the pool reaches that state, or skips it.
	closing, stopping, terminated chan struct{}

	// The pool's lock guards these.
	quiet     chan struct{} // This is closed when the pool is next idle.
	finishing bool          // This says that running tasks have submitted subtasks since shutdown.
}

// Shutdown closes admission at once: new and blocked submitters get [ErrShutdown], and accepted tasks
// go on. It then waits as [Pool.AwaitTermination] does. The context limits the wait, not the work:
// pass one that has ended to begin a shutdown without waiting.
//
// A running task can finish its job: with its own context it may still use [Call], [For], [Group], [Map], [InvokeAll],
// [InvokeAny] and package stream. Its other submissions are refused, so where tasks submit tasks, call [Pool.WaitIdle] first.
// Accepted tasks include one-shot ones that are not yet due; see [WithCancelDelayedOnShutdown].
// A task with [Retry] is not retried any more. If it is in a pause, it ends with its last error.
func (p *Pool) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	p.lock()
	var ended []item
	if p.closeLocked(StateShutdown) {
		ended = p.takeEndedByShutdownLocked()
	}
	p.dropAndUnlock(ErrShutdown, ended...)
	return p.AwaitTermination(ctx)
}

// takeEndedByShutdownLocked removes the waiting tasks that a shutdown does not wait for.
func (p *Pool) takeEndedByShutdownLocked() (ended []item) {
	now := p.readClockLocked()
	for t := range p.backlog.Beside() {
		early := t.Place == backlog.Delayed && t.Order().Since > now
		if t.First().Kind() == task.Periodic || early && (p.cancelDelayed || t.Kind() == task.Retried) {
			ended = append(ended, item{Task: t})
		}
	}
	for _, it := range ended {
		p.backlog.Remove(it.Task)
	}
	return ended
}

// Close is [Pool.Shutdown] with no deadline: it returns once every accepted task has ended.
// A task must not call it on its own pool.
func (p *Pool) Close() error { return p.Shutdown(context.Background()) }

// ShutdownNow closes admission, ends the contexts of running tasks with the cause [ErrStopped], and
// returns the tasks that no worker has taken: the queue's in its order, then those between two attempts,
// those held by a [Keyed] or [Group], and delayed ones.
// Their futures get ErrStopped; [Task.Detach] can still run them.
// It does not wait for running tasks. Only the first call returns any.
func (p *Pool) ShutdownNow() []Task {
	p.lock()
	if !p.closeLocked(StateStop) {
		p.unlock()
		return nil
	}
	p.guests++
	defer p.leave()
	waiting := p.takeAllLocked()
	var running []*task.Task
	for s := range p.seats.All() {
		running = append(running, s.Task.Load())
	}
	p.unlock()
	p.setups.cancel(ErrStopped)
	for _, t := range running {
		if t != nil {
			t.Interrupt(ErrStopped)
		}
	}
	var handedBack []Task
	panics.Each(waiting, func(it item) { handedBack = append(handedBack, Task{p.taskOf(it).Detach(ErrStopped, false)}) })
	return handedBack
}

// takeAllLocked empties the backlog of a pool that has stopped. It may release the lock meanwhile.
func (p *Pool) takeAllLocked() []item {
	drain := func(items []item, take func() item) []item {
		for it := take(); !it.None(); it = take() {
			items = append(items, it)
		}
		return items
	}
	p.publishLocked()
	runnable := drain(nil, p.backlog.Take)
	held := drain(nil, func() item { return p.backlog.TakeFrom(backlog.Held) })
	delayed := drain(nil, func() item { return p.backlog.TakeFrom(backlog.Delayed) })
	for !p.backlog.Idle() { // A submitter has been accepted, and has yet to write its task into the queue.
		p.unlock()
		runtime.Gosched()
		p.lock()
		runnable = drain(runnable, p.backlog.Take)
	}
	// A task between two attempts has its key, and so must come before those that are held behind it.
	isPaused := func(it item) bool { return it.Task.Kind() == task.Retried }
	paused := slices.DeleteFunc(slices.Clone(delayed), func(it item) bool { return !isPaused(it) })
	return slices.Concat(runnable, paused, held, slices.DeleteFunc(delayed, isPaused))
}

// closeLocked advances the state, and reports whether the pool was in an earlier one.
func (p *Pool) closeLocked(to State) bool {
	from := p.State()
	if from >= to {
		return false
	}
	p.backlog.CloseFast() // This comes first, so that whoever sees the new state is refused.
	jitter.Point()
	if to == StateStop {
		p.tasks.Stop(ErrStopped)
		defer close(p.life.stopping)
	}
	p.ctl.advance(to)
	if from == StateRunning {
		close(p.life.closing)
	}
	return true
}

// AwaitTermination returns nil once the pool has shut down and every task, cleanup and hook is over,
// even if ctx has ended. Until then an ended context gives its error, and it can be called again.
// Given the context of one of the pool's running tasks, which would wait for itself, it returns [ErrInvalid].
func (p *Pool) AwaitTermination(ctx context.Context) error {
	if err := p.checkWait(ctx); err != nil {
		return err
	}
	return task.Receive(ctx, p.life.terminated)
}

// WaitIdle returns nil once no task is running or waiting. That includes tasks submitted by tasks and those that
// wait for a [Retry], and excludes scheduled ones that are not yet due.
// The pool stays open. It treats ctx as [Pool.AwaitTermination] does.
func (p *Pool) WaitIdle(ctx context.Context) error {
	if err := p.checkWait(ctx); err != nil {
		return err
	}
	p.lock()
	if p.life.quiet == nil {
		p.life.quiet = make(chan struct{})
	}
	quiet := p.life.quiet
	p.unlock()
	return task.Receive(ctx, quiet)
}

func (p *Pool) checkWait(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	if p.tasks.Running(ctx) != nil {
		return invalid("context is that of a running task of this pool, which would wait for itself; want a wait from outside")
	}
	return nil
}

// reportQuietLocked lets WaitIdle return if it may. No task can start, unless one has just fallen due.
func (p *Pool) reportQuietLocked() bool {
	if p.life.quiet == nil || p.crew.Count(crew.Busy) > 0 || p.guests > 0 || !p.backlog.Idle() || p.backlog.Paused() {
		return false
	}
	if p.promoteLocked(); p.backlog.Idle() && !p.backlog.Overdue(p.lastRead) {
		close(p.life.quiet)
		p.life.quiet = nil
	}
	return true
}

// dropAndUnlock drops the items that the caller has taken, as a guest. Any of them may be none.
func (p *Pool) dropAndUnlock(err error, items ...item) {
	p.guests++
	p.unlock()
	defer p.leave()
	panics.Each(items, func(it item) {
		if it.Task != nil {
			it.Task.DropAndSettle(err)
		} else if it.Func != nil { // A bare function has nobody to tell.
			p.totals.countDrop(err)
		}
	})
}

// leave ends a guest's stay.
func (p *Pool) leave() {
	p.lock()
	p.guests--
	p.unlock()
	p.tryTerminate()
}

// seatGuestLocked makes the caller a guest that is about to run t, which it owns.
func (p *Pool) seatGuestLocked(t *task.Task) *crew.Seat {
	guest := new(crew.Seat)
	guest.Begin(t, p.roughNowLocked())
	p.seats.PushBack(&guest.Node, guest)
	p.guests++
	return guest
}

// runAsGuest calls run, which runs the guest's task, and then does what a worker would.
func (p *Pool) runAsGuest(guest *crew.Seat, run func()) {
	t := guest.Task.Load()
	defer func() {
		guest.Note(t)
		p.lock()
		p.totals.count(lastOf(t))
		p.endLocked(guest)
		guest.Settle()
		p.guests--
		p.vacateAndUnlock(guest)
		p.awaitPlace(t)
	}()
	panics.Fatal(run) // The caller may be a task, which is not to blame for what the pool does here.
}

func (p *Pool) vacateAndUnlock(s *crew.Seat) {
	p.seats.Remove(&s.Node)
	last := p.seats.Len() == 0
	p.unlock()
	if last {
		p.tryTerminate()
	}
}

// tryTerminate is called after each step that may have been the last of a pool that has shut down.
func (p *Pool) tryTerminate() {
	if p.State() == StateRunning {
		return
	}
	p.lock()
	over := p.seats.Len() == 0 && p.guests == 0 && p.backlog.Len(backlog.Delayed) == 0 && p.backlog.Idle() &&
		p.ctl.advance(StateTidying)
	if over {
		p.clock.Stop()
	}
	p.unlock()
	switch {
	case !over:
	case len(p.hooks.onTerminated) > 0:
		go p.terminate() // The caller may be one that must not wait.
	default:
		p.terminate()
	}
}

func (p *Pool) terminate() {
	defer func() {
		panics.StayFatal(recover())
		p.lock()
		p.ctl.advance(StateTerminated)
		close(p.life.terminated)
		p.unlock()
	}()
	p.setups.cancel(ErrShutdown)
	panics.Each(p.hooks.onTerminated, p.guard)
}
