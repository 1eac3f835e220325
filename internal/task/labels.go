package task

import (
	"context"
	"runtime/pprof"
)

// labelsKey is the private key under which a context has its profiler labels.
var labelsKey = probeKey(func(ctx context.Context) { pprof.Label(ctx, "") })

// SetName gives o's tasks the profiler label "pool", unless name is empty. It is called before the first.
func (o *Owner) SetName(name string) {
	if o.Labels = context.Background(); name != "" {
		o.label = pprof.Labels("pool", name)
		o.Labels = pprof.WithLabels(o.Labels, o.label)
		o.labelsValue = o.Labels.Value(labelsKey)
	}
}

// labels returns those of a task of o that was submitted with ctx, as a context's value.
func (o *Owner) labels(ctx context.Context) any {
	submitted := ctx.Value(labelsKey)
	switch {
	case submitted == nil:
		return o.labelsValue
	case o.labelsValue == nil:
		return submitted
	}
	return pprof.WithLabels(ctx, o.label).Value(labelsKey)
}

// WearLabels gives t's profiler labels to the calling goroutine.
func (t *Task) WearLabels() { pprof.SetGoroutineLabels(t.Context()) }

// SubmitterHasLabels reports whether anything is known of the profiler labels of t's submitter.
func (t *Task) SubmitterHasLabels() bool { return t.Parent() != nil || t.ctx.Value(labelsKey) != nil }

// ReturnLabels undoes WearLabels on the goroutine of t's submitter, whose task is given if it has one.
// Nobody can read a goroutine's labels, so like pprof.Do it takes them to be those of the context.
func (t *Task) ReturnLabels(submitter *Task) {
	ctx := t.ctx
	if submitter != nil && submitter.owner.labelsValue != nil {
		ctx = pprof.WithLabels(ctx, submitter.owner.label)
	}
	pprof.SetGoroutineLabels(ctx)
}
