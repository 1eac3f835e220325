package executor

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/shrinkmap"
)

// Keyed runs the tasks of one key one at a time, in order of submission, and different keys in parallel.
// Busy keys take turns, a panic does not end a key, and an idle key costs no memory.
// It is safe for concurrent use, and needs no closing: its tasks are the pool's.
type Keyed[K comparable] struct {
	backlog
	capacity int
	err      error
	slab     slab[keyedTask[K], *keyedTask[K]]

	// Guarded by backlog.mu.
	keys     shrinkmap.Map[K, *keyQueue[K]]
	accepted uint64
	seenLeft uint64 // an earlier value of left, which spares submitters that cache line
	_        cacheLine

	left atomic.Uint64 // accepted tasks that no longer wait
}

// A keyQueue exists while its key has a task.
type keyQueue[K comparable] struct {
	key     K
	current *keyedTask[K] // the one that the pool has
	held    list.List[keyedTask[K]]
}

type keyedTask[K comparable] struct {
	contextTask
	keyed *Keyed[K]
	queue *keyQueue[K] // guarded by backlog.mu, like node
	node  list.Node[keyedTask[K]]
}

// NewKeyed returns a Keyed on p in which at most capacity tasks wait, counting all keys.
// A nil pool or a capacity below 1 is reported by ExecuteContext.
func NewKeyed[K comparable](p *Pool, capacity int) *Keyed[K] {
	k := &Keyed[K]{capacity: capacity}
	k.pool, k.tasks = p, k.heldTasks
	if capacity < 1 {
		k.err = invalid("Keyed capacity is %d, want 1 or more", capacity)
	}
	return k
}

// ExecuteContext is [Pool.ExecuteContext] for a task that starts only after the earlier ones of its key
// have ended. At capacity it waits for room, whatever the pool's policy, until ctx ends or the pool shuts
// down. Given the context of one of the pool's tasks it exceeds the capacity instead.
// If [DiscardOldest] drops the task, the error handler gets [ErrDiscarded] and the key goes on.
func (k *Keyed[K]) ExecuteContext(ctx context.Context, key K, fn func(context.Context)) error {
	p := k.pool
	if err := p.check(ctx, fn != nil); err != nil {
		return err
	}
	if k.err != nil {
		return k.err
	}
	if !equalsItself(key) {
		return invalid("key is %v, want one that is comparable and equal to itself", key)
	}
	t := k.slab.newBody(p, nil)
	t.keyed, t.fn = k, fn
	if err := t.init(ctx); err != nil {
		return err
	}
	return t.enter(func() error {
		err := k.tryNow(func() error { return k.admitLocked(ctx, key, t) })
		if isFull(err) {
			err = k.waitInLine(ctx, &t.task, func() error { return k.admitLocked(ctx, key, t) })
		}
		return p.countRefusal(err)
	})
}

// equalsItself is false for NaN, which a map could never find again, and for a slice in an interface, which it cannot hash.
func equalsItself[K comparable](key K) (equal bool) {
	defer func() { _ = recover() }()
	same := key
	return key == same
}

func (k *Keyed[K]) admitLocked(ctx context.Context, key K, t *keyedTask[K]) error {
	if k.accepted-k.seenLeft >= uint64(k.capacity) {
		k.seenLeft = k.left.Load()
		if k.accepted-k.seenLeft >= uint64(k.capacity) && !k.pool.isTaskContext(ctx) {
			return ErrSaturated
		}
	}
	if q := k.keys.Get(key); q != nil {
		if err := k.holdLocked(); err != nil {
			return err
		}
		t.queue = q
		q.held.PushBack(&t.node, t)
	} else {
		if err := k.pool.force(&t.task, StateRunning); err != nil {
			return err
		}
		t.queue = &keyQueue[K]{key: key, current: t}
		k.keys.Set(key, t.queue)
	}
	k.accepted++
	return nil
}

func (k *Keyed[K]) heldTasks(yield func(*task) bool) {
	for q := range k.keys.Values() {
		for t := range q.held.All() {
			if !yield(&t.task) {
				return
			}
		}
	}
}

// forgetIfIdleLocked ends a key that has no task left.
func (k *Keyed[K]) forgetIfIdleLocked(q *keyQueue[K]) {
	if q.current == nil && q.held.Len() == 0 {
		k.keys.Delete(q.key)
	}
}

func (t *keyedTask[K]) stopWaiting() {
	t.keyed.left.Add(1)
	t.keyed.madeRoom()
}

func (t *keyedTask[K]) function() func(context.Context) error {
	fn := t.fn
	return func(ctx context.Context) error { fn(ctx); return nil }
}

func (t *keyedTask[K]) release(how ending) {
	if how != refused {
		t.passKeyOn()
	}
	t.contextTask.release(how)
	if how == dropped && is(t.err(), ErrDiscarded) {
		t.pool.report(fmt.Errorf("executor: a task of a Keyed never started: %w", t.err()))
	}
}

func (t *keyedTask[K]) passKeyOn() {
	k := t.keyed
	k.lock()
	defer k.unlock()
	q := t.queue
	if t.queue = nil; q.current != t {
		return
	}
	q.current = nil
	if next := q.held.Front(); next != nil && k.passOnLocked(&next.task) {
		q.held.Remove(&next.node)
		q.current = next
	}
	k.forgetIfIdleLocked(q)
}

func (t *keyedTask[K]) unhold(collecting bool) bool {
	k := t.keyed
	k.lock()
	defer k.unlock()
	if !t.node.Linked() || !k.unholdLocked(collecting) {
		return false
	}
	t.queue.held.Remove(&t.node)
	k.forgetIfIdleLocked(t.queue)
	return true
}
