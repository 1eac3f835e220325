package task

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/executor/executor/internal/jitter"
)

// taskContext is a task, seen as the context of its function. It works out its state on demand, and
// makes a live context of the standard library only when somebody needs the channel or the cause.
type taskContext Task

type liveContext struct {
	context.Context
	cancel context.CancelCauseFunc
	parent steadyContext
}

type taskKey struct{}

var errReturned = fmt.Errorf("executor: the task has returned: %w", context.Canceled)

// Context returns the context of t's function.
func (t *Task) Context() context.Context { return (*taskContext)(t) }

// Submitted returns the context that t was submitted with. If that was a task's own, this one outlives that task.
func (t *Task) Submitted() context.Context { return t.ctx }

// Of returns the nearest task that ctx derives from, or nil.
func Of(ctx context.Context) *Task {
	t, _ := ctx.Value(taskKey{}).(*Task)
	return t
}

func (c *taskContext) Deadline() (time.Time, bool) {
	if (*Task)(c).has(timed) {
		return c.live.Load().Deadline()
	}
	return c.ctx.Deadline()
}

func (c *taskContext) Done() <-chan struct{} { return (*Task)(c).makeLive().Done() }

func (c *taskContext) Err() error {
	t := (*Task)(c)
	if t.live.Load() == nil && t.cause() == nil && t.ctx.Err() == nil {
		return nil
	}
	return t.makeLive().Err()
}

func (c *taskContext) Value(key any) any {
	t := (*Task)(c)
	switch key {
	case taskKey{}:
		return t
	case cancelKey:
		return t.makeLive().Value(key)
	case labelsKey:
		return t.owner.labels(t.ctx)
	}
	if value := t.site.value(key); value != nil {
		return value
	}
	return t.ctx.Value(key)
}

func (c *taskContext) String() string { return fmt.Sprintf("executor.Task(%T)", c.ctx) }

// cause returns why the pool has ended t's context, or nil.
func (t *Task) cause() error {
	switch state := t.state.Load(); {
	case state&interrupted != 0:
		return *t.links.Load().cause.Load()
	case state&ended != 0:
		return errReturned
	}
	return t.stopCause()
}

// EndedOnlyByReturning reports whether ctx, which derives from t's context and has ended, did so because t returned.
func (t *Task) EndedOnlyByReturning(ctx context.Context) bool {
	return t.has(ended) && context.Cause(ctx) == errReturned //nolint:errorlint // It is never wrapped here.
}

// Interrupted reports whether a cancellation or ShutdownNow reached t before it ended.
func (t *Task) Interrupted() bool {
	state := t.state.Load()
	return state&interrupted != 0 || state&ended == 0 && t.stopCause() != nil
}

// Halted returns why t, which is running, should begin nothing more, or nil.
func (t *Task) Halted() error {
	if cause := t.stopCause(); cause != nil {
		return cause
	}
	if t.has(doomed|interrupted) || t.Expired() {
		return ErrOf(t.ctx)
	}
	return nil
}

// ContextUsed reports whether somebody may be watching t's context, or has submitted work with it.
func (t *Task) ContextUsed() bool { return t.has(isParent) || t.live.Load() != nil }

func (t *Task) makeLive() *liveContext {
	if t.live.Load() == nil {
		parent := t.ctx
		if t.Interrupted() {
			parent = context.WithoutCancel(parent) // It may have ended since, for another cause.
		}
		live := new(liveContext)
		if done := parent.Done(); done != nil && !isStandard(parent) {
			live.parent = steadyContext{parent, done}
			parent = &live.parent
		}
		live.Context, live.cancel = context.WithCancelCause(parent)
		live.Done() // This gives it a channel of its own, by which resolve knows it.
		jitter.Point()
		if !t.live.CompareAndSwap(nil, live) {
			live.cancel(nil)
		}
		jitter.Point()
	}
	t.syncContext()
	return t.live.Load()
}

// syncContext ends the live context, if there is one, once t's state calls for that.
func (t *Task) syncContext() {
	if live := t.live.Load(); live != nil {
		if cause := t.cause(); cause != nil {
			live.cancel(cause)
		}
	}
}

// Interrupt ends t's context, unless it has ended already. It leaves the work that t has submitted alone.
func (t *Task) Interrupt(cause error) {
	if t.has(ended) || t.ctx.Err() != nil {
		return
	}
	first := cmp.Or(t.stopCause(), cause)
	t.makeLinks().cause.CompareAndSwap(nil, &first)
	t.setUnlessEnded(interrupted)
	jitter.Point()
	t.syncContext()
}

// setUnlessEnded reports whether this call set the bit.
func (t *Task) setUnlessEnded(bit uint32) bool {
	for {
		state := t.state.Load()
		if state&(ended|bit) != 0 {
			return false
		}
		jitter.Point()
		if t.state.CompareAndSwap(state, state|bit) {
			return true
		}
	}
}

// ErrOf returns the error of a context that was seen to end. It is never nil, though the context's own
// may be by now: some web frameworks reuse a request's context for the next.
func ErrOf(ctx context.Context) error { return cmp.Or(ctx.Err(), context.Canceled) }

// steadyContext stays ended once its first Done channel has closed. The context package panics on a parent that does not.
type steadyContext struct {
	context.Context
	done <-chan struct{}
}

// Steady returns ctx in a form that stays ended, even if ctx is reused.
func Steady(ctx context.Context) context.Context {
	switch ctx.(type) {
	case *taskContext, *steadyContext:
		return ctx
	}
	if done := ctx.Done(); done != nil {
		return &steadyContext{ctx, done}
	}
	return ctx
}

func (c *steadyContext) Done() <-chan struct{} { return c.done }

func (c *steadyContext) Err() error {
	if IsClosed(c.done) {
		return ErrOf(c.Context)
	}
	return nil
}

// cancelKey is the private key under which the context package looks for the cause of a context's end,
// and for the parent to attach a child to.
var cancelKey = probeKey(func(ctx context.Context) { _ = context.Cause(ctx) })

// probeKey returns the key that look asks a context for.
func probeKey(look func(context.Context)) any {
	probe := &keyProbe{Context: context.Background()}
	look(probe)
	return probe.key
}

type keyProbe struct {
	context.Context
	key any
}

func (p *keyProbe) Err() error { return context.Canceled }

func (p *keyProbe) Value(key any) any {
	p.key = key
	return nil
}
