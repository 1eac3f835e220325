package executor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// taskContext is a task, seen as the context of its function. It works out its state on demand, and
// becomes a real cancellable context only when somebody needs the channel or the cause.
type taskContext task

type taskKey struct{}

func (t *task) context() context.Context { return (*taskContext)(t) }

// taskOf returns the nearest task that ctx derives from, or nil.
func taskOf(ctx context.Context) *task {
	t, _ := ctx.Value(taskKey{}).(*task)
	return t
}

func (c *taskContext) Deadline() (time.Time, bool) { return c.ctx.Deadline() }

func (c *taskContext) Done() <-chan struct{} { return (*task)(c).liveContext().Done() }

func (c *taskContext) Err() error {
	t := (*task)(c)
	if !t.has(returned) && !t.isInterrupted() && t.ctx.Err() == nil {
		return nil
	}
	return t.liveContext().Err()
}

func (c *taskContext) Value(key any) any {
	t := (*task)(c)
	if key == (taskKey{}) {
		return t
	}
	if value := t.read().front.value(key); value != nil {
		return value
	}
	// The context package finds the cause, and the parent to attach a child to, through Value.
	if t.isInterrupted() || t.hasLiveContext() {
		return t.liveContext().Value(key)
	}
	return t.ctx.Value(key)
}

func (c *taskContext) String() string { return fmt.Sprintf("executor.Task(%T)", c.ctx) }

// isInterrupted reports whether Cancel or ShutdownNow reached t before it returned.
func (t *task) isInterrupted() bool {
	state := t.state.Load()
	return state&(interrupted|stopped) != 0 || state&(returned|detached) == 0 && t.pool.State() >= StateStop
}

type liveContext struct {
	context.Context
	cancel context.CancelCauseFunc
	node   list.Node[task] // in the pool's interrupts
	ended  bool
}

// interrupts are the running tasks with a live context, which ShutdownNow must end.
type interrupts struct {
	mu    sync.Mutex
	tasks list.List[task]
}

func (t *task) hasLiveContext() bool {
	if t.extras.Load() == nil {
		return false
	}
	x := t.lockExtras()
	defer x.mu.Unlock()
	return x.live != nil
}

func (t *task) liveContext() context.Context {
	x := t.lockExtras()
	defer x.mu.Unlock()
	if x.live == nil {
		x.live = new(liveContext)
		parent := t.ctx
		if t.isInterrupted() {
			parent = context.WithoutCancel(parent) // which may have ended since, for another cause
		}
		x.live.Context, x.live.cancel = context.WithCancelCause(parent)
		x.live.Done() // a channel of its own, by which follow knows it
		all := &t.pool.interrupts
		jitter.Point()
		all.mu.Lock()
		all.tasks.PushBack(&x.live.node, t)
		all.mu.Unlock()
	}
	t.syncContextLocked(x)
	return x.live.Context
}

// syncContextLocked ends the live context, if there is one, once t's state calls for that.
func (t *task) syncContextLocked(x *extras) {
	if x.live == nil || x.live.ended {
		return
	}
	switch {
	case t.has(interrupted):
		x.live.cancel(x.cause)
	case t.isInterrupted():
		x.live.cancel(ErrStopped)
	case t.has(returned):
		x.live.cancel(nil)
	default:
		return
	}
	x.live.ended = true
	all := &t.pool.interrupts
	all.mu.Lock()
	defer all.mu.Unlock()
	all.tasks.Remove(&x.live.node)
}

func (t *task) syncContext() {
	if t.extras.Load() != nil {
		x := t.lockExtras()
		defer x.mu.Unlock()
		t.syncContextLocked(x)
	}
}

func (t *task) markReturned() {
	bits := returned
	if t.pool.State() >= StateStop && !t.has(detached) {
		bits |= stopped
	}
	jitter.Point()
	t.state.Or(bits)
	jitter.Point()
	t.syncContext()
}

// interrupt ends t's context, unless t is over.
func (t *task) interrupt(cause error) {
	if t.has(returned|settled) || t.ctx.Err() != nil {
		return
	}
	x := t.lockExtras()
	defer x.mu.Unlock()
	if !t.has(returned) && !t.isInterrupted() {
		x.cause = cause
		t.state.Or(interrupted)
	}
	t.syncContextLocked(x)
}

func (p *Pool) interruptAll() {
	p.stopSetup(ErrStopped)
	p.interrupts.mu.Lock()
	running := slices.Collect(p.interrupts.tasks.All())
	p.interrupts.mu.Unlock()
	for _, t := range running {
		t.syncContext()
	}
}
