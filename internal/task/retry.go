package task

import (
	"context"

	"github.com/executor/executor/internal/jitter"
)

// Retrying.
//
// Each further attempt is a task of its own, with its own context, hooks and counts, which waits out the pause as a
// delayed one. The first attempt goes on standing for them all: it has ended, but its body hears of the end only from
// the last, and it settles when they all have. So a future, a key or a place in a group is kept with no code of its own.
// Arming one record again was turned down: every bit of its state would have to be able to go back.
//
// A canceller marks the first attempt as final and then looks for the latest. An attempt publishes its successor and
// then looks for that mark.

// An attempt is one after the first.
type attempt struct {
	Task
	first   *Task
	lastErr error // This is the error of the attempt before.
}

// First returns the first attempt of the submission that t, which may be nil, is an attempt of.
func (t *Task) First() *Task {
	if t != nil && t.kind == Retried {
		return t.body.(*attempt).first
	}
	return t
}

// Latest returns the latest attempt of t, which is a first one.
func (t *Task) Latest() *Task {
	if t.has(retried) {
		return t.Order().Terms.latest.Load()
	}
	return t
}

// Startable returns the latest attempt of t if that has yet to start and is past its pause, or else nil.
func (t *Task) Startable() *Task {
	if latest := t.Latest(); latest.Unstarted() && !latest.has(paused) {
		return latest
	}
	return nil
}

// Resume ends the pause of t and announces it. The caller then makes it runnable, before it releases the pool's lock.
func (t *Task) Resume() {
	t.state.And(^paused)
	t.Announce()
}

// finalize forbids more attempts of t's submission, and returns the latest. It leaves the given marks on the first.
func (t *Task) finalize(marks uint32) *Task {
	first := t.First()
	first.state.Or(final | marks)
	jitter.Point()
	latest := first.Latest()
	if latest != first {
		latest.state.Or(doomed) // It may be on its way into the pool, and would then sit out its pause.
	}
	return latest
}

// askRetry calls the user's function, unless no attempt could follow anyway. It runs as a part of t's own.
func (t *Task) askRetry(err error) {
	terms := t.Order().Terms
	if terms.attempts++; terms.Retry != nil && t.mayRetry() && t.owner.Host.Accepting() {
		terms.pause, terms.again = terms.Retry(terms.attempts, err)
	}
}

func (t *Task) mayRetry() bool {
	return !t.has(doomed|canceled|interrupted|detached) && !t.First().has(final) && !t.Expired()
}

// conclude follows t's function and hooks. It submits the next attempt, or else tells the body of the end.
func (t *Task) conclude(how Outcome, err error) {
	terms := t.Order().Terms
	if terms == nil || !terms.again || !t.mayRetry() {
		t.body.OnEnd(how, err)
		return
	}
	first, next := t.First(), t.successor(err)
	if terms.again = false; t == first {
		terms.unsettled.Add(1)
	}
	terms.unsettled.Add(1)
	terms.latest.Store(next)
	jitter.Point()
	if first.state.Or(retried)&final != 0 {
		next.state.Or(doomed)
	}
	if t.owner.Host.SubmitAfter(next, terms.pause) == nil {
		Watch(next) // The pause ends with the context at once, and not only when the pool next patrols.
	}
}

// successor returns the attempt after t, which has ended with err. It has the ancestors that t has.
func (t *Task) successor(err error) *Task {
	from := &origin{Context: t.ctx}
	if t.Generation() > 0 { // Those may all have ended, but a gate would take an earlier generation for a stranger.
		from.parent, from.bound = t, t.kin().bound
	}
	order := Order{Priority: t.Order().Priority, Terms: t.Order().Terms}
	if share := t.Order().Share; share != nil {
		order.Share = &Share{Of: share.Of, Tenant: share.Tenant, Weight: share.Weight}
	}
	next := New(from, t.owner, Retried, t.code, attempt{first: t.First()}, &order)
	next.lastErr = err
	next.state.Or(paused)
	if previous, ok := t.body.(*attempt); ok {
		previous.lastErr = nil // Somebody may keep its context.
	}
	return &next.Task
}

func (a *attempt) Call(ctx context.Context) error { return a.first.body.Call(ctx) }

func (a *attempt) OnEnd(how Outcome, err error) {
	if how == Refused || how == Dropped && err == a.owner.errShutdown { //nolint:errorlint // It is never wrapped here.
		how, err = Ran, a.lastErr
	}
	a.lastErr = nil
	a.first.body.OnEnd(how, err)
}

func (a *attempt) OnDetach(bool) func(context.Context) error { return a.first.body.OnDetach(false) }
func (a *attempt) OnRunnable()                               { a.first.Announce() }
func (a *attempt) OnSettled()                                { a.first.Settle() }
