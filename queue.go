package executor

import (
	"math"
	"sync/atomic"

	"github.com/executor/executor/internal/fifo"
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

// Unbounded is the capacity of a queue that never refuses.
const Unbounded = math.MaxInt

// NewBoundedQueue returns a first-in, first-out queue of exactly that capacity. Its memory follows the
// tasks it holds, not the capacity. A negative capacity is reported by the pool's constructor.
func NewBoundedQueue(capacity int) Queue {
	return &builtinQueue{store: fifoStore{fifo.New[task](capacity, 0)}, err: checkCapacity(capacity)}
}

// NewUnboundedQueue returns a first-in, first-out queue that never refuses, so that its pool never grows
// past the core size unless it has [WithGrowFirst].
func NewUnboundedQueue() Queue { return NewBoundedQueue(Unbounded) }

// NewSynchronousQueue returns a queue that holds nothing: a task goes straight to a worker, or to the policy.
func NewSynchronousQueue() Queue { return NewBoundedQueue(0) }

// NewPriorityQueue returns a queue that serves a higher [Priority] first, and equal ones in order of
// arrival. The capacity may be [Unbounded].
func NewPriorityQueue(capacity int) Queue {
	store := new(priorityStore)
	store.setCapacity(capacity)
	return &builtinQueue{store: store, err: checkCapacity(capacity)}
}

// builtinQueue is the public face of a store. A pool goes to the store directly.
type builtinQueue struct {
	store builtinStore
	err   error
	taken atomic.Bool
}

func (q *builtinQueue) Offer(t Task) bool {
	return t.t != nil && !q.taken.Load() && q.store.offer(item{task: t.t})
}

func (q *builtinQueue) Poll() (Task, bool) {
	if q.taken.Load() {
		return Task{}, false
	}
	t := q.store.poll().task
	return Task{t}, t != nil
}

func (q *builtinQueue) Remove(t Task) bool {
	return t.t != nil && !q.taken.Load() && q.store.remove(t.t)
}

func (q *builtinQueue) Len() int { return q.store.len() }

func (p *Pool) attachQueue() error {
	builtin, ok := p.queue.(*builtinQueue)
	if !ok {
		var crash error
		length := 0
		protect(&crash, func() { length = p.queue.Len() })
		if crash != nil {
			return invalid("queue of type %T is unusable (%v), want one that is ready", p.queue, crash)
		}
		if length != 0 {
			return invalid("queue of type %T holds %d tasks, want an empty one", p.queue, length)
		}
		p.store = &userStore{pool: p, queue: p.queue}
		return nil
	}
	if builtin.err != nil {
		return builtin.err
	}
	if builtin.Len() > 0 || !builtin.taken.CompareAndSwap(false, true) {
		return invalid("queue belongs to another pool, want a new one for each")
	}
	p.store = builtin.store
	if store, ok := p.store.(fifoStore); ok {
		p.fifo = store.queue
	}
	return nil
}
