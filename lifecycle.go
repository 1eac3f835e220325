package executor

import (
	"context"
	"slices"

	"github.com/executor/executor/internal/jitter"
)

// Shutdown closes admission at once: new and blocked submitters get [ErrShutdown], and accepted tasks
// go on. It then waits as [Pool.AwaitTermination] does. The context limits the wait, not the work:
// pass one that has ended to begin a shutdown without waiting.
//
// Running tasks' own submissions are refused too: where tasks submit tasks, call [Pool.WaitIdle] first.
// Accepted tasks include one-shot ones that are not yet due; see [WithCancelDelayedOnShutdown].
func (p *Pool) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	p.lock()
	var ended []*task
	if p.closeLocked(StateShutdown) {
		ended = p.takeEndedByShutdownLocked()
	}
	p.guests++
	p.unlock()
	func() {
		defer p.leave()
		each(ended, func(t *task) { t.dropAndSettle(ErrShutdown, &p.counts.canceled) })
	}()
	return p.AwaitTermination(ctx)
}

// Close is [Pool.Shutdown] with no deadline: it returns once every accepted task has ended.
// A task must not call it on its own pool.
func (p *Pool) Close() error { return p.Shutdown(context.Background()) }

// ShutdownNow closes admission, ends the contexts of running tasks with the cause [ErrStopped], and
// returns the tasks that no worker has taken: the queue's in its order, then those held by a [Keyed]
// or [Group], then delayed ones. Their futures get ErrStopped; [Task.Detach] can still run them.
// It does not wait for running tasks. Only the first call returns any.
func (p *Pool) ShutdownNow() []Task {
	p.lock()
	if !p.closeLocked(StateStop) {
		p.unlock()
		return nil
	}
	p.publishLocked()
	var waiting, delayed []*task
	for it := p.takeLocked(); !it.none(); it = p.takeLocked() {
		waiting = append(waiting, p.record(it))
	}
	for _, t := p.delayed.First(); t != nil; _, t = p.delayed.First() {
		p.removeLocked(t)
		delayed = append(delayed, t)
	}
	backlogs := p.backlogsLocked()
	p.guests++
	p.unlock()
	defer p.leave()
	for _, b := range backlogs {
		for _, t := range b.snapshot() {
			if t.body.unhold(true) {
				waiting = append(waiting, t)
			}
		}
	}
	p.interruptAll()
	var handedBack []Task
	each(slices.Concat(waiting, delayed), func(t *task) {
		handedBack = append(handedBack, Task{t.letGo(ErrStopped, &p.counts.canceled, false)})
	})
	return handedBack
}

// closeLocked advances the state, and reports whether the pool was in an earlier one.
func (p *Pool) closeLocked(to State) bool {
	wasRunning := p.State() == StateRunning
	if p.fifo != nil {
		p.fifo.Close() // first, so that whoever sees the new state is refused
		jitter.Point()
	}
	advanced := p.advanceLocked(to)
	if wasRunning {
		close(p.closing)
	}
	return advanced
}

// AwaitTermination returns nil once the pool has shut down and every task, cleanup and hook is over,
// even if ctx has ended. Until then an ended context gives its error, and it can be called again.
// Given the context of one of the pool's running tasks, which would wait for itself, it returns [ErrInvalid].
func (p *Pool) AwaitTermination(ctx context.Context) error {
	if err := p.checkWait(ctx); err != nil {
		return err
	}
	return receive(ctx, p.terminated)
}

// WaitIdle returns nil once no task is running or waiting. That includes tasks submitted by tasks,
// and excludes those not yet due. The pool stays open. It treats ctx as [Pool.AwaitTermination] does.
func (p *Pool) WaitIdle(ctx context.Context) error {
	if err := p.checkWait(ctx); err != nil {
		return err
	}
	p.lock()
	if p.quiet == nil {
		p.quiet = make(chan struct{})
	}
	quiet := p.quiet
	p.unlock()
	return receive(ctx, quiet)
}

func (p *Pool) checkWait(ctx context.Context) error {
	if ctx == nil {
		return errNilContext
	}
	if p.runningTask(ctx) != nil {
		return invalid("context is that of a running task of this pool, which would wait for itself; want a wait from outside")
	}
	return nil
}

// receive waits until done is closed or ctx ends. If both have happened, done wins.
func receive(ctx context.Context, done <-chan struct{}) error {
	ended := ctx.Done()
	if ended == nil {
		<-done
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ended:
	}
	select {
	case <-done:
		return nil
	default:
		return ctx.Err()
	}
}

// reportQuietLocked lets WaitIdle return if it may. No task is waiting, unless one has just fallen due.
func (p *Pool) reportQuietLocked() bool {
	if p.quiet == nil || p.busy > 0 || p.guests > 0 || p.backlogs.Len() > 0 {
		return false
	}
	if !p.promoteDueLocked() {
		close(p.quiet)
		p.quiet = nil
	}
	return true
}

// tryTerminate is called after each step that may have been the last of a pool that has shut down.
func (p *Pool) tryTerminate() {
	if p.State() == StateRunning {
		return
	}
	p.lock()
	over := p.goroutines == 0 && p.guests == 0 && p.delayed.Len() == 0 && p.backlogs.Len() == 0 &&
		!p.hasWorkLocked() && p.advanceLocked(StateTidying)
	if over && p.alarm.timer != nil {
		p.alarm.timer.Stop()
	}
	p.unlock()
	switch {
	case !over:
	case len(p.hooks.terminated) > 0:
		go p.terminate() // the caller may be one that must not wait
	default:
		p.terminate()
	}
}

func (p *Pool) terminate() {
	defer func() {
		stayFatal(recover())
		p.lock()
		p.advanceLocked(StateTerminated)
		close(p.terminated)
		p.unlock()
	}()
	p.stopSetup(ErrShutdown)
	p.watchers.release()
	each(p.hooks.terminated, func(hook func()) { p.guard(hook) })
}
