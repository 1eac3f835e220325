package task

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/executor/executor/internal/stack"
)

// A Site is what a task gets from where it runs. Nil is a site with nothing.
type Site struct {
	// Goroutine is the one that the task runs on. It is set only in pools that need to know.
	Goroutine stack.Goroutine

	setup *values // These belong to the worker, and no other task inherits them.
	hooks *values // These belong to the task, and the work that it submits inherits them.
}

// NewSite returns the site of the calling goroutine, with the values of setup, which may be nil.
func NewSite(setup context.Context) *Site {
	return &Site{Goroutine: stack.Current(), setup: stackValues(nil, setup)}
}

// SharedSite returns the site for another task on the goroutine of t, or nil if the caller is not on that goroutine.
func (t *Task) SharedSite() *Site {
	if t.site == nil || t.site.Goroutine != stack.Current() {
		return nil
	}
	return &Site{Goroutine: t.site.Goroutine, setup: t.site.setup}
}

// AddValues shows the values of ctx, which may be nil, in front of those that t has. It is for t's owner, before t's function.
func (t *Task) AddValues(ctx context.Context) {
	var site Site
	if t.site != nil {
		site = *t.site
	}
	site.hooks = stackValues(site.hooks, ctx)
	t.site = &site
}

func (s *Site) value(key any) any {
	if s == nil {
		return nil
	}
	if value := s.hooks.value(key); value != nil {
		return value
	}
	return s.setup.value(key)
}

// values is a stack of contexts of which only the values count. Nil is the empty one.
type values struct {
	top   context.Context
	under *values
}

func stackValues(under *values, top context.Context) *values {
	if top == nil || top == context.Background() {
		return under
	}
	return &values{top: context.WithoutCancel(top), under: under}
}

func (v *values) value(key any) any {
	for ; v != nil; v = v.under {
		if value := v.top.Value(key); value != nil {
			return value
		}
	}
	return nil
}

// An origin is a submitter's context, taken apart.
type origin struct {
	// The new task has the values of this context, and ends with it.
	context.Context
	// This is the nearest task that the submitter's context derives from, or nil.
	parent *Task
	// This says that the submitter's context ends exactly when the parent's own does. The new task must survive the
	// parent's return, so it ends with what the parent was submitted with, and when the parent is cancelled.
	bound bool
	// This says that the parent's context had been interrupted, which forbids the submission.
	late bool
}

// Origin returns a stand-in for ctx, for submitting tasks as ctx would now, however much later.
func Origin(ctx context.Context) context.Context {
	from := resolve(ctx)
	return &from
}

// Refusal returns why a task that is submitted with ctx, which is from Origin, would be doomed, or nil.
func Refusal(ctx context.Context) error {
	from := resolve(ctx)
	if err := from.Err(); err != nil || !from.bound {
		return err
	}
	family, ancestor := from.parent.family(), from.parent.remembered()
	related := ancestor == from.parent || ancestor != nil && family != nil && ancestor.family() == family
	if from.late || related && ancestor.has(canceled) {
		return context.Canceled
	}
	return nil
}

func resolve(ctx context.Context) origin {
	var from origin
	switch c := ctx.(type) {
	case *origin:
		return *c
	case *taskContext:
		parent := (*Task)(c)
		from = origin{Context: parent.bequest(), parent: parent, bound: true}
	default:
		parent := Of(ctx)
		if parent == nil {
			return origin{Context: ctx}
		}
		from = origin{Context: parent.hideSetup(ctx), parent: parent}
		if done := ctx.Done(); done == nil || done != parent.Context().Done() {
			return from
		}
		from.Context, from.bound = &rebased{Context: ending(parent.ctx), values: from.Context}, true
	}
	if from.parent.TimedOut() { // It is too late to submit, and only ctx says why.
		return origin{Context: from.parent.hideSetup(ctx), parent: from.parent}
	}
	from.late = from.parent.Interrupted()
	return from
}

// bequest returns a context with the values that t passes on. It does not refer to t, so that a task which
// resubmits itself builds no chain.
func (t *Task) bequest() context.Context {
	if t.site == nil || t.site.hooks == nil {
		return t.ctx
	}
	return &inherited{Context: withoutValuesOf(t.owner, t.ctx), values: t.site.hooks, owner: t.owner}
}

// inherited has the values that a pool's hooks gave to an ancestor. A chain of them has one for each pool.
type inherited struct {
	context.Context
	values *values
	owner  *Owner
}

func (c *inherited) Value(key any) any {
	if value := c.values.value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func withoutValuesOf(owner *Owner, ctx context.Context) context.Context {
	c, ok := ctx.(*inherited)
	switch {
	case !ok:
		return ctx
	case c.owner == owner:
		return c.Context
	}
	return &inherited{Context: withoutValuesOf(owner, c.Context), values: c.values, owner: c.owner}
}

// rebased has the values of one context, and ends with another.
type rebased struct {
	context.Context
	values context.Context
}

func (c *rebased) Value(key any) any {
	if key == cancelKey {
		return c.Context.Value(key)
	}
	return c.values.Value(key)
}

// ending strips the wrappers above, leaving the context whose end they share.
func ending(ctx context.Context) context.Context {
	for {
		switch c := ctx.(type) {
		case *inherited:
			ctx = c.Context
		case *rebased:
			return c.Context
		default:
			return ctx
		}
	}
}

// hideSetup returns ctx, which derives from t's context, without the values of t's worker.
func (t *Task) hideSetup(ctx context.Context) context.Context {
	if t.site == nil || t.site.setup == nil {
		return ctx
	}
	return &withoutSetup{Context: ctx, setup: t.site.setup, beneath: t.bequest()}
}

type withoutSetup struct {
	context.Context
	setup   *values
	beneath context.Context
}

// Value cannot see where in the chain a value came from, so it knows the worker's by being the same.
func (c *withoutSetup) Value(key any) any {
	value := c.Context.Value(key)
	if value == nil {
		return nil
	}
	// If the set-up's value is not even the same as itself, there is no telling, and it is safer to hide too much.
	if own := c.setup.value(key); own != nil && (same(value, own) || !same(own, c.setup.value(key))) {
		return c.beneath.Value(key)
	}
	return value
}

// same is == for values that can be compared. For others, it reports whether a and b are copies of one interface value.
func same(a, b any) bool {
	type words [2]unsafe.Pointer
	return *(*words)(unsafe.Pointer(&a)) == *(*words)(unsafe.Pointer(&b)) || reflect.ValueOf(a).Comparable() && a == b
}
