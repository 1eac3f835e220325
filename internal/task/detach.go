package task

import "context"

// Reject lets a policy decide about t, which its pool had no room for. The policy's call ends with Decided.
func (t *Task) Reject() { t.state.Or(rejected | claimable) }

// Claim makes the caller the owner of a task that a policy has yet to dispose of.
func (t *Task) Claim() bool { return t.state.And(^claimable)&claimable != 0 }

// Unclaim undoes Claim, and reports whether the policy's call is still there to take t back.
func (t *Task) Unclaim() bool { return t.state.Or(claimable)&rejected != 0 || !t.Claim() }

// Decided ends the policy's call, and reports whether the policy disposed of t. If not, the caller owns t.
func (t *Task) Decided() (disposed bool) {
	t.state.And(^rejected)
	return !t.Claim()
}

// TakeToDetach makes the caller the owner of t, and the pool's guest, if t is waiting in the pool's care.
func (t *Task) TakeToDetach() bool { return !t.has(rejected) && t.take() }

// Detach counts t as dropped with err, and returns the task that can still run its function.
// That is a copy if t must end for the sake of those who wait for it. The caller owns t.
func (t *Task) Detach(err error, mayStayOpen bool) *Task {
	if fn := t.body.OnDetach(mayStayOpen); fn != nil {
		order := Order{Priority: t.Order().Priority}
		if terms := t.Order().Terms; terms != nil {
			order.Terms = &Terms{Name: terms.Name, Timeout: terms.Timeout}
		}
		twin := New(&origin{Context: t.ctx}, t.owner, Plain, t.code, twin{fn: fn}, &order)
		twin.state.Store(detached | unclaimed)
		t.DropAndSettle(err)
		return &twin.Task
	}
	t.state.Or(detached | unclaimed)
	t.unwatch()
	t.owner.Host.Dropped(t, err)
	return t
}

// ClaimDetached makes the caller the owner of a detached task that has not run.
func (t *Task) ClaimDetached() bool { return t.state.And(^unclaimed)&unclaimed != 0 }

// A twin runs the function of a task that has ended without it.
type twin struct {
	Task
	fn func(context.Context) error
}

func (t *twin) Call(ctx context.Context) error { return t.fn(ctx) }
func (t *twin) OnEnd(Outcome, error)           { t.fn = nil }
