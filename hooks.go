package executor

import (
	"context"
	"time"
)

// Hooks observe a pool. Any may be nil. They run with no lock held, may run concurrently, and may call
// the pool. A hook's panic goes to the error handler, and costs no worker and no task.
// A runtime.Goexit before the task counts as the task's own.
type Hooks struct {
	// BeforeExecute and AfterExecute run on the goroutine that runs the task, before its future settles.
	BeforeExecute, AfterExecute func(TaskInfo)
	// Dropped runs once for each task counted in Stats.Discarded or Stats.Canceled.
	Dropped func(TaskInfo)
	// Terminated runs once, after the last task and before AwaitTermination returns.
	Terminated func()
	// TaskValues runs just before BeforeExecute. The values of the context that it returns show in the
	// task's context, in front of those of earlier hooks, the worker and the submitter; this is how a tracer
	// gives a task its span. Build that context on context.Background: one built on the submitted context
	// keeps that alive, and with it every ancestor of a task that resubmits itself.
	TaskValues func(TaskInfo) context.Context
}

// TaskInfo tells a hook about a task.
type TaskInfo struct {
	// Context has the values of the submitted context. In BeforeExecute and AfterExecute it is the task's own.
	Context context.Context
	// Wait is the time from submission, or from falling due, to the start or the drop.
	// Run is the time from the start to the end; only AfterExecute has it.
	Wait, Run time.Duration
	// Err is the task's error or panic, or why it was dropped.
	Err error
}

type hookLists struct {
	before, after, dropped []func(TaskInfo)
	values                 []func(TaskInfo) context.Context
	terminated             []func()
}

func (p *Pool) attachObservers() error {
	for _, attach := range p.observers {
		h, err := attach(p)
		if err != nil {
			return err
		}
		p.lock() // the observer may already be reading the pool
		p.hooks.add(h)
		p.timed = len(p.hooks.before)+len(p.hooks.after)+len(p.hooks.dropped)+len(p.hooks.values) > 0
		p.unlock()
	}
	_, builtin := p.store.(builtinStore)
	p.bare = builtin && !p.timed
	p.detailed = p.timed || p.fifo == nil || p.setup != nil
	return nil
}

func (l *hookLists) add(h Hooks) {
	if h.BeforeExecute != nil {
		l.before = append(l.before, h.BeforeExecute)
	}
	if h.AfterExecute != nil {
		l.after = append(l.after, h.AfterExecute)
	}
	if h.Dropped != nil {
		l.dropped = append(l.dropped, h.Dropped)
	}
	if h.TaskValues != nil {
		l.values = append(l.values, h.TaskValues)
	}
	if h.Terminated != nil {
		l.terminated = append(l.terminated, h.Terminated)
	}
}

func (p *Pool) callHooks(hooks []func(TaskInfo), info TaskInfo) {
	for _, hook := range hooks {
		p.guard(func() { hook(info) })
	}
}

// beforeExecute runs the hooks that precede t, which starts at the given time.
func (t *task) beforeExecute(started time.Duration) {
	p := t.pool
	info := TaskInfo{Context: t.ctx, Wait: started - t.read().since}
	for _, hook := range p.hooks.values {
		p.guard(func() { t.edit().front = overlaid(t.read().front, hook(info)) })
	}
	info.Context = t.context()
	p.callHooks(p.hooks.before, info)
}

func (t *task) afterExecute(started time.Duration) {
	if p := t.pool; len(p.hooks.after) > 0 {
		p.callHooks(p.hooks.after, TaskInfo{Context: t.context(), Wait: started - t.read().since, Run: p.now() - started, Err: t.err()})
	}
}

func (t *task) afterDrop(err error) {
	if p := t.pool; len(p.hooks.dropped) > 0 {
		p.callHooks(p.hooks.dropped, TaskInfo{Context: t.ctx, Wait: max(0, p.now()-t.read().since), Err: err})
	}
}
