package executor

import (
	"context"
	"sync/atomic"
)

// Task is a handle on a submitted task, as a [Queue] or a [Policy] sees it and as [Pool.ShutdownNow]
// returns it. It is comparable, but for a task with a future or of a helper, ShutdownNow's handle
// is not equal to the queue's. The zero value is a task that does nothing.
type Task struct{ t *task }

// Context returns the context that the task was submitted with; for [Pool.Execute], context.Background.
// If that was another task's own context, it returns one that outlives that task.
func (t Task) Context() context.Context {
	if t.t == nil {
		return context.Background()
	}
	return t.t.ctx
}

// Priority returns the task's [Priority].
func (t Task) Priority() int {
	if t.t == nil {
		return 0
	}
	return t.t.read().priority
}

// Detach takes the task out of the pool's care, and returns a function that runs it on the calling
// goroutine, at most once and without hooks. A panic still goes to the pool's error handler.
//
// A task that a policy detaches counts as discarded, but its future settles only when the function has
// run, or on Cancel. A task from [Pool.ShutdownNow] runs all the same, though its future has settled.
// For a task that has started or been dropped, the function does nothing.
func (t Task) Detach() func() {
	r := t.t
	if r == nil {
		return func() {}
	}
	p := r.pool
	letGo := func() {
		defer p.leave()
		r = r.letGo(ErrDiscarded, &p.counts.discarded, true)
	}
	if !r.has(asked) && r.withdraw() {
		letGo()
	} else {
		// This fails when the task is not a policy's to dispose of, and then there is nothing to do.
		_ = p.dispose(t, func(*task) error {
			err := p.acceptAsGuest()
			if err == nil {
				letGo()
			}
			return err
		})
	}
	return func() {
		if r.takeLoose() {
			r.runOffWorker(nil)
		}
	}
}

// letGo counts t as dropped, and returns the record that can still run its function.
func (t *task) letGo(err error, count *atomic.Uint64, keepFuture bool) *task {
	_, isFuture := t.body.(interface{ isFuture() })
	if !isFuture || !keepFuture {
		if fn := t.body.function(); fn != nil {
			// Somebody waits for t. A stand-in takes the function, so that t can settle and let go of it.
			standIn := newBody(t.pool, errorTask{fn: fn}, []TaskOption{Priority(t.read().priority)})
			standIn.ctx = t.ctx
			standIn.state.Store(detached | loose)
			t.dropAndSettle(err, count)
			return &standIn.task
		}
	}
	t.unwatch()
	t.state.Or(detached | loose)
	count.Add(1)
	t.afterDrop(err)
	return t
}

// takeLoose makes the caller the owner of a detached task that has not run.
func (t *task) takeLoose() bool { return t.state.And(^loose)&loose != 0 }
