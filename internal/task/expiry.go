package task

import (
	"context"
	"reflect"
)

// A task expires when the context that it was submitted with ends. That must hold even if the context is reused, and
// the pool must be able to tell under its lock, where it calls no user code. So a task keeps the Done channel that
// its context had at first. The standard library's own contexts need no such care, which spares them making a channel.

var cancelType, timerType = func() (reflect.Type, reflect.Type) {
	plain, cancel := context.WithCancel(context.Background())
	defer cancel()
	timed, stop := context.WithTimeout(plain, 0)
	defer stop()
	return reflect.TypeOf(plain), reflect.TypeOf(timed)
}()

// isStandard reports whether ctx is straight from context.WithCancel or one of its kind.
func isStandard(ctx context.Context) bool {
	kind := reflect.TypeOf(ctx)
	return kind == cancelType || kind == timerType
}

// noteExpiry is called once, before anybody else knows t.
func (t *Task) noteExpiry() {
	if !isStandard(t.ctx) {
		t.firstDone = t.ctx.Done()
	}
}

// MayExpire reports whether t's context can end.
func (t *Task) MayExpire() bool { return t.firstDone != nil || isStandard(t.ctx) }

// Expired reports whether t's context has ended.
func (t *Task) Expired() bool {
	if t.firstDone != nil {
		return IsClosed(t.firstDone)
	}
	return isStandard(t.ctx) && t.ctx.Err() != nil
}

// expiry returns a channel that is closed when t expires, or nil if it never will.
func (t *Task) expiry() <-chan struct{} {
	if isStandard(t.ctx) {
		return t.ctx.Done()
	}
	return t.firstDone
}

// A contextID tells apart the contexts that have ended. The standard ones may share a closed channel,
// and the others may not be comparable.
type contextID struct {
	standard  context.Context
	firstDone <-chan struct{}
}

func (t *Task) contextID() contextID {
	if t.firstDone != nil {
		return contextID{firstDone: t.firstDone}
	}
	return contextID{standard: t.ctx}
}

// Caller returns a number that tasks share if they expire together. Unlike a contextID, it keeps nothing alive.
func (t *Task) Caller() uintptr {
	if isStandard(t.ctx) {
		return reflect.ValueOf(t.ctx).Pointer()
	}
	return reflect.ValueOf(t.firstDone).Pointer()
}
