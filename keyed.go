package executor

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/shrinkmap"
)

// Keyed runs the tasks of one key one at a time, in order of submission, and different keys in parallel.
// Busy keys take turns, a panic does not end a key, and an idle key costs no memory:
// what a Keyed holds follows its unfinished tasks.
// It is safe for concurrent use, and needs no closing: its tasks are the pool's.
type Keyed[K comparable] struct {
	capacity int
	err      error
	_        cacheLine

	// The tasks of a key form a chain, whose first is the pool's. One that ends with none behind it takes
	// no lock, so its key is forgotten only by a later sweep. Sweeps keep the keys remembered in proportion
	// to the unfinished tasks, and leave none once those are over.
	backlog
	last     shrinkmap.Map[K, *keyedTask[K]]
	unswept  []*keyedTask[K] // in order of submission
	sweepAt  int             // the length of unswept at which a submitter sweeps
	accepted uint64
	seenLeft uint64 // an earlier value of left, which spares submitters that cache line
	_        cacheLine

	left   atomic.Uint64 // accepted tasks that no longer wait
	over   atomic.Uint64 // those that have ended
	tidyAt atomic.Uint64 // the value of over at which a task that ends looks whether to sweep
}

type keyedTask[K comparable] struct {
	contextTask
	keyed *Keyed[K]
	link  atomic.Uint32

	// Guarded by backlog.mu.
	isLast     bool
	prev, next *keyedTask[K] // prev is set while the task is held
	key        K
}

// The bits of keyedTask.link. The task sets ended, and passes the key on if it finds followed.
// The key's next submitter sets followed, and holds its task unless it finds ended.
const (
	followed uint32 = 1 << iota
	ended
)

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
//
// A task that ran keeps its key until its hooks and the error handler have returned,
// so those must not wait here for room.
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
	t := newBody(p, keyedTask[K]{keyed: k, key: key}, nil)
	t.fn = fn
	if err := t.init(ctx); err != nil {
		return err
	}
	return t.enter(func() error {
		err := k.tryNow(func() error { return k.admitLocked(ctx, t) })
		if isFull(err) {
			err = k.waitInLine(ctx, &t.task, func() error { return k.admitLocked(ctx, t) })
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

func (k *Keyed[K]) admitLocked(ctx context.Context, t *keyedTask[K]) error {
	if k.accepted-k.seenLeft >= uint64(k.capacity) {
		k.seenLeft = k.left.Load()
		if k.accepted-k.seenLeft >= uint64(k.capacity) && !k.pool.isTaskContext(ctx) {
			return ErrSaturated
		}
	}
	last := k.last.Get(t.key)
	if last != nil && last.link.Or(followed)&ended == 0 {
		jitter.Point()
		if err := k.holdLocked(); err != nil {
			return err
		}
		t.prev, last.next = last, t
	} else if err := k.pool.force(&t.task); err != nil {
		return err
	}
	k.replaceLastLocked(last, t)
	k.accepted++
	if k.unswept = append(k.unswept, t); len(k.unswept) >= k.sweepAt {
		k.sweepLocked()
	}
	return nil
}

// replaceLastLocked changes the last task of a key. Either may be nil.
func (k *Keyed[K]) replaceLastLocked(old, t *keyedTask[K]) {
	if old != nil {
		old.isLast = false
	}
	if t == nil {
		k.last.Delete(old.key)
		return
	}
	t.isLast = true
	k.last.Set(t.key, t)
}

func (k *Keyed[K]) sweepLocked() {
	const few = 64
	k.unswept = slices.DeleteFunc(k.unswept, func(t *keyedTask[K]) bool {
		if !t.hasEnded() {
			return false
		}
		if t.isLast {
			k.replaceLastLocked(t, nil)
		}
		var zero K
		t.key = zero // somebody may keep the task's context
		return true
	})
	k.sweepAt = 2*len(k.unswept) + few
	if cap(k.unswept) > 16*k.sweepAt {
		k.unswept = append([]*keyedTask[K](nil), k.unswept...)
	}
}

// tidy is for when no submitter comes to sweep. It looks again each time half of the unfinished tasks have ended.
func (k *Keyed[K]) tidy() {
	k.lock()
	defer k.unlock()
	// A task that ends meanwhile sees the old mark, and so comes here too.
	if over := k.over.Load(); over >= k.tidyAt.Load() {
		unfinished := k.accepted - over
		jitter.Point()
		k.tidyAt.Store(over + max(1, unfinished/2))
		if uint64(len(k.unswept)) > 8*unfinished {
			k.sweepLocked()
		}
	}
}

func (k *Keyed[K]) heldTasks(yield func(*task) bool) {
	for _, t := range k.unswept {
		if t.prev != nil && !yield(&t.task) {
			return
		}
	}
}

func (t *keyedTask[K]) hasEnded() bool { return t.link.Load()&ended != 0 }

func (t *keyedTask[K]) stopWaiting(how ending) {
	t.keyed.left.Add(1)
	t.keyed.madeRoom()
	if how == dropped {
		t.passKeyOn() // before the hooks, which may wait for room that only this makes
	}
}

func (t *keyedTask[K]) function() func(context.Context) error {
	fn := t.fn
	return func(ctx context.Context) error { fn(ctx); return nil }
}

func (t *keyedTask[K]) release(how ending) {
	if how == ran || how == crashed {
		t.passKeyOn()
	}
	t.contextTask.release(how)
	if how == dropped && is(t.err(), ErrDiscarded) {
		t.pool.report(fmt.Errorf("executor: a task of a Keyed never started: %w", t.err()))
	}
}

func (t *keyedTask[K]) passKeyOn() {
	k := t.keyed
	if t.link.Or(ended)&followed != 0 {
		k.lock()
		if next := t.next; next != nil && k.passOnLocked(&next.task) {
			t.next, next.prev = nil, nil
		}
		k.unlock()
	}
	over := k.over.Add(1)
	jitter.Point()
	if over >= k.tidyAt.Load() {
		k.tidy()
	}
}

func (t *keyedTask[K]) unhold(collecting bool) bool {
	k := t.keyed
	k.lock()
	defer k.unlock()
	prev, next := t.prev, t.next
	if prev == nil || !k.unholdLocked(collecting) {
		return false
	}
	t.prev, t.next, prev.next = nil, nil, next
	switch {
	case next != nil:
		next.prev = prev
	case prev.hasEnded(): // and may have been swept
		k.replaceLastLocked(t, nil)
	default:
		k.replaceLastLocked(t, prev)
	}
	return true
}
