package executor

import "context"

// follow returns the context that work submitted with ctx depends on, and ctx's error if that forbids
// the submission. It is ctx itself, unless ctx ends exactly when some task's own context does: then the
// work must survive that task's return, and follows what that task was submitted with.
func follow(ctx context.Context) (context.Context, error) {
	var parent *task
	var followed context.Context
	if own, ok := ctx.(*taskContext); ok {
		parent = (*task)(own)
		followed = parent.legacy()
	} else if parent = taskOf(ctx); parent != nil && ctx.Done() != nil && ctx.Done() == parent.context().Done() {
		followed = &adopted{Context: origin(parent.ctx), values: context.WithoutCancel(ctx)}
	} else {
		return ctx, ctx.Err()
	}
	if parent.isInterrupted() {
		return followed, parent.context().Err()
	}
	return followed, followed.Err()
}

// legacy returns a context with t's values that does not refer to t, so that a task which resubmits
// itself builds no chain.
func (t *task) legacy() context.Context {
	front := t.read().front
	if front == nil {
		return t.ctx
	}
	return &inherited{Context: withoutValuesOf(t.pool, t.ctx), front: front, pool: t.pool}
}

// inherited has the values that a pool gave to an ancestor. A chain of them has one for each pool.
type inherited struct {
	context.Context
	front *overlay
	pool  *Pool
}

func (c *inherited) Value(key any) any {
	if value := c.front.value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}

func withoutValuesOf(p *Pool, ctx context.Context) context.Context {
	c, ok := ctx.(*inherited)
	switch {
	case !ok:
		return ctx
	case c.pool == p:
		return c.Context
	}
	return &inherited{Context: withoutValuesOf(p, c.Context), front: c.front, pool: c.pool}
}

// adopted has the values of one context, and ends with another.
type adopted struct {
	context.Context
	values context.Context
}

func (c *adopted) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	// WithoutCancel hides the one key under which the context package finds a cancellable ancestor.
	if ancestor, ok := c.Context.Value(key).(context.Context); ok {
		return ancestor
	}
	return nil
}

// origin strips the wrappers above, leaving the context whose end they share.
func origin(ctx context.Context) context.Context {
	for {
		switch c := ctx.(type) {
		case *inherited:
			ctx = c.Context
		case *adopted:
			return c.Context
		default:
			return ctx
		}
	}
}

// An overlay holds values that show in front of the submitter's: a worker's, or a TaskValues hook's.
// Nil is the empty one.
type overlay struct {
	under  *overlay // asked after this one
	values context.Context
	worker bool
}

func overlaid(under *overlay, values context.Context) *overlay {
	if values == nil {
		return under
	}
	return &overlay{under: under, values: context.WithoutCancel(values)}
}

func (o *overlay) value(key any) any {
	if o == nil {
		return nil
	}
	if value := o.values.Value(key); value != nil {
		return value
	}
	return o.under.value(key)
}

// ofWorker returns the part of o that came from a worker's set-up.
func (o *overlay) ofWorker() *overlay {
	for o != nil && !o.worker {
		o = o.under
	}
	return o
}
