package executor

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/task"
)

// A Queue stores the tasks that wait for a worker. No method may block, call the pool or end its
// goroutine. The pool does all the waiting, and calls a queue of your own from one goroutine at a time,
// so it needs no lock. If that queue panics or mislays a task, the error handler is told once and the task still runs.
//
// A built-in queue can be wrapped in one of your own. One that a pool has been given directly answers
// Len from any goroutine, and refuses the other methods.
type Queue interface {
	// Offer adds a task, or reports false if there is no room for it.
	Offer(Task) bool
	// Poll removes the task that should start next. It must succeed when Len is above 0.
	Poll() (Task, bool)
	// Remove takes out a task that no longer waits, and reports whether it was there.
	Remove(Task) bool
	// Len returns the number of tasks held.
	Len() int
}

// Task is a handle on a submitted task, as a [Queue] or a [Policy] sees it and as [Pool.ShutdownNow]
// returns it. It is comparable, but for a task with a future or of a helper, ShutdownNow's handle
// is not equal to the queue's. The zero value is a task that does nothing.
type Task struct{ t *task.Task }

// Context returns the context that the task was submitted with; for [Pool.Execute], context.Background.
// If that was another task's own context, it returns one that outlives that task.
func (t Task) Context() context.Context {
	if t.t == nil {
		return context.Background()
	}
	return t.t.Submitted()
}

// Priority returns the task's [Priority].
func (t Task) Priority() int {
	if t.t == nil {
		return 0
	}
	return t.t.Order().Priority
}

// Unbounded is the capacity of a queue that never refuses.
const Unbounded = math.MaxInt

// NewBoundedQueue returns a first-in, first-out queue of exactly that capacity. Its memory follows the
// tasks it holds, not the capacity. A negative capacity is reported by the pool's constructor.
func NewBoundedQueue(capacity int) Queue {
	return &builtinQueue{store: backlog.NewFIFO(capacity), err: checkCapacity(capacity)}
}

// NewUnboundedQueue returns a first-in, first-out queue that never refuses, so that its pool never grows
// past the core size unless it has [WithGrowFirst].
func NewUnboundedQueue() Queue { return NewBoundedQueue(Unbounded) }

// NewSynchronousQueue returns a queue that holds nothing: a task goes straight to a worker, or to the policy.
func NewSynchronousQueue() Queue { return NewBoundedQueue(0) }

// NewPriorityQueue returns a queue that serves a higher [Priority] first, and equal ones in order of
// arrival. The capacity may be [Unbounded].
func NewPriorityQueue(capacity int) Queue {
	return &builtinQueue{store: backlog.NewPriority(capacity), err: checkCapacity(capacity)}
}

// NewFairQueue returns a queue that shares the workers' time among tenants, in proportion to their weights. The pool
// calls tenant once for each task, with the context that it was submitted with, and may do so concurrently. A weight
// below 1 counts as 1. If tenant panics, the error handler is told and the task belongs to the tenant with no name.
//
// A tenant that is alone may use every worker, and one that was idle has banked nothing. Each tenant's tasks start
// in order of arrival. No tenant may hold more places than are free, so one that floods the queue is refused when it
// has half of the capacity, and a quiet one still gets in. The capacity may be [Unbounded].
//
// Wrapped in a queue of your own, it cannot see how long tasks run, and shares out turns instead.
// Then tenant is a part of your queue's Offer: it must not block or call the pool, and its panic refuses the task.
func NewFairQueue(capacity int, tenant func(context.Context) (name string, weight int)) Queue {
	err := checkCapacity(capacity)
	if tenant == nil {
		tenant, err = func(context.Context) (string, int) { return "", 1 }, invalid("tenant function is nil, want one")
	}
	return &builtinQueue{store: backlog.NewFair(capacity, tenant), err: err}
}

// builtinQueue is the public face of a store. A pool goes to the store directly.
type builtinQueue struct {
	store backlog.Builtin
	err   error
	taken atomic.Bool
}

func (q *builtinQueue) Offer(t Task) bool {
	return t.t != nil && !q.taken.Load() && backlog.Alone(q.store).Offer(t.t)
}

func (q *builtinQueue) Poll() (Task, bool) {
	if q.taken.Load() {
		return Task{}, false
	}
	t := backlog.Alone(q.store).Poll()
	return Task{t}, t != nil
}

func (q *builtinQueue) Remove(t Task) bool {
	return t.t != nil && !q.taken.Load() && backlog.Alone(q.store).Remove(t.t)
}

func (q *builtinQueue) Len() int { return q.store.Len() }

// newStore returns the store of p's queue, which from now on belongs to p.
func newStore(p *Pool) (backlog.Store, error) {
	builtin, ok := p.queue.(*builtinQueue)
	switch {
	case !ok:
		return newUserStore(p)
	case builtin.err != nil:
		return nil, builtin.err
	case builtin.Len() > 0 || !builtin.taken.CompareAndSwap(false, true):
		return nil, invalid("queue belongs to another pool, want a new one for each")
	}
	return builtin.store, nil
}

func newUserStore(p *Pool) (backlog.Store, error) {
	var crash error
	length := 0
	catcher.Protect(&crash, func() { length = p.queue.Len() })
	if crash != nil {
		return nil, invalid("queue of type %T is unusable (%v), want one that is ready", p.queue, crash)
	}
	if length != 0 {
		return nil, invalid("queue of type %T holds %d tasks, want an empty one", p.queue, length)
	}
	q := &userQueue{pool: p}
	return backlog.NewUser(&p.tasks, q, func() {
		q.complain(invalid("queue of type %T did not return a task that it had accepted, want Poll to return each", p.queue))
	}), nil
}

// userQueue calls a user's queue, under the pool's lock, and survives its panics.
type userQueue struct {
	pool       *Pool
	complained bool
}

func (q *userQueue) Offer(t *task.Task) (ok bool) {
	q.call(func() { ok = q.pool.queue.Offer(Task{t}) })
	return ok
}

func (q *userQueue) Poll() *task.Task {
	var t Task
	q.call(func() { t, _ = q.pool.queue.Poll() })
	return t.t
}

func (q *userQueue) Remove(t *task.Task) (ok bool) {
	q.call(func() { ok = q.pool.queue.Remove(Task{t}) })
	return ok
}

func (q *userQueue) Len() (n int) {
	q.call(func() { n = q.pool.queue.Len() })
	return n
}

func (q *userQueue) call(method func()) {
	var crash error
	if catcher.Protect(&crash, method); crash != nil {
		q.complain(fmt.Errorf("in queue of type %T: %w", q.pool.queue, crash))
	}
}

// complain reports the queue's first fault, from a goroutine that holds no lock.
func (q *userQueue) complain(err error) {
	if q.complained {
		return
	}
	q.complained = true
	q.pool.guests++
	go func() {
		defer q.pool.leave()
		q.pool.report(err)
	}()
}

func checkCapacity(n int) error {
	if n < 0 {
		return invalid("queue capacity is %d, want 0 or more", n)
	}
	return nil
}
