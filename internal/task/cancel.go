package task

import (
	"context"
	"slices"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/panics"
)

// Withdraw drops t with err if it is waiting, and reports whether it was.
func (t *Task) Withdraw(err error) bool {
	if !t.take() {
		return false
	}
	t.dropAsGuest(err)
	return true
}

// take makes the caller the owner of t, and the pool's guest, if t is waiting.
func (t *Task) take() bool { return !t.has(started|ended|detached) && t.owner.Host.Withdraw(t) }

func (t *Task) dropAsGuest(err error) {
	defer t.owner.Host.Leave()
	t.DropAndSettle(err)
}

// Cancel keeps t from starting, which it reports. If a worker has t already, t does run,
// but its context ends and the work that it has submitted is cancelled.
func (t *Task) Cancel() bool { return t.CancelWith(context.Canceled) }

// CancelWith is Cancel with the error for a task that it keeps from starting, or the cause for one that runs.
func (t *Task) CancelWith(err error) bool {
	first := t
	if t.Order().Terms != nil {
		t = first.finalize(0)
	}
	if t.Withdraw(err) {
		if t != first { // The owner of the attempt before may be a few steps short of settling that.
			_ = first.Await(context.Background()) // This cannot fail.
		}
		return true
	}
	jitter.Point()
	if t.ClaimDetached() {
		t.Refuse(err)
		return true
	}
	descendants := t.cancelKin(nil)
	jitter.Point()
	t.Interrupt(err)
	dropDoomed(descendants, context.Canceled)
	return false
}

// Abort cancels the tasks and the work that they have submitted. None that has not started will,
// even if it is still being submitted, and the contexts of the others end with cause.
func Abort(cause error, tasks ...*Task) {
	// All are doomed first, so that none starts while this deals with another. The last comes first,
	// or a worker could drop one and start the next.
	all := make([]*Task, len(tasks))
	for i, t := range slices.Backward(tasks) {
		all[i] = t.finalize(doomed)
	}
	jitter.Point()
	for _, t := range all { // This does not reach the descendants that it appends.
		all = t.cancelKin(all)
	}
	dropDoomed(all, cause)
}

// dropDoomed drops the tasks that are waiting, and interrupts the others. It frees every place before it runs
// a hook, which may be slow or want one.
func dropDoomed(tasks []*Task, cause error) {
	panics.Fatal(func() {
		var taken []*Task
		for _, t := range tasks {
			if t.take() {
				taken = append(taken, t)
			} else {
				t.Interrupt(cause)
			}
		}
		dropTaken(taken)
	})
}

func dropTaken(tasks []*Task) { panics.Each(tasks, func(t *Task) { t.dropAsGuest(t.Doom()) }) }
