// Package backlog holds the tasks that a pool has accepted and that have not started: those in its queue,
// and those that wait beside it. The pool's lock guards everything but the fast path.
package backlog

import (
	"iter"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/ordered"
	"github.com/executor/executor/internal/task"
)

// An Item is what waits for a worker: a task, or the bare function of a plain Execute.
type Item struct {
	Func     func()
	Task     *task.Task
	Priority int // This is a bare function's.
}

// None reports whether it is the zero value.
func (it Item) None() bool { return it.Func == nil && it.Task == nil }

// A Place is where a task waits. Only the queue has a capacity.
type Place = uint8

// The places.
const (
	Queue      Place = iota // This is also the place of a task that is not in the backlog.
	FirstTasks              // These tasks started workers that are not yet set up. Any worker takes them first.
	Overflow                // The queue could not refuse these. Each starts after the tasks that were queued before it.
	Held                    // These wait for a gate to release them.
	Delayed                 // These are not yet due.

	places
)

// A Backlog is ready once it has had Init.
type Backlog struct {
	Store Store
	fast  *fifo.Queue[task.Task] // This is the store's, if it has a fast path.
	_     [64]byte

	// TaskOf returns an item's task, making one for a bare function. It is set if the backlog can have first tasks.
	TaskOf func(Item) *task.Task

	beside         [places]ordered.Tree[*task.Task]
	unwatched      unwatched
	ages           ages
	arrivals       atomic.Uint64
	barred, fenced bool
	paused         int    // This counts the delayed tasks that are further attempts.
	offers, took   uint64 // These count what entered and left the store under the lock.
}

// Init gives b its queue.
func (b *Backlog) Init(store Store) {
	b.Store = store
	if store, ok := store.(fifoStore); ok {
		b.fast = store.queue
	}
}

// HasFastPath reports whether OfferFast and PollFast may be called. They need no lock.
func (b *Backlog) HasFastPath() bool { return b.fast != nil }

// OfferFast queues an item, unless the queue is full or the fast path is closed.
func (b *Backlog) OfferFast(it Item) bool { return b.fast.Offer(it.entry()) }

// PollFast takes the head of the queue, unless there is none or the fast path is barred.
func (b *Backlog) PollFast() Item { return itemOf(b.fast.TryPoll()) }

// CloseFast makes every later OfferFast fail.
func (b *Backlog) CloseFast() {
	if b.fast != nil {
		b.fast.Close()
	}
}

// Bar makes PollFast fail, even in a call that is under way, while the caller has a reason or a task
// beside the queue is next.
func (b *Backlog) Bar(reason bool) {
	if bar := reason || b.Len(FirstTasks) > 0; bar != b.barred {
		b.barred = bar
		b.fast.Bar(bar)
	}
	if b.fenced || b.Len(Overflow) > 0 {
		key, t := b.beside[Overflow].First()
		b.fenced = t != nil
		b.fast.Fence(b.fenced, uint64(key.Rank))
	}
}

// FastCounts returns how many calls of PollFast and of OfferFast have succeeded. It reads them in that order.
func (b *Backlog) FastCounts() (polls, offers uint64) {
	if b.fast == nil {
		return 0, 0
	}
	polls = b.fast.Polled() - b.took
	jitter.Point()
	return polls, b.fast.Offered() - b.offers
}

// Offer queues an item, unless the queue refuses.
func (b *Backlog) Offer(it Item) bool {
	t := it.Task
	if t != nil && b.fast == nil {
		b.ages.date(t)
	}
	if !b.Store.offer(it) {
		return false
	}
	if t != nil && t.Order().Dated {
		b.ages.noted++
		b.noteRunnable(t)
	}
	if b.offers++; b.fast == nil {
		b.unwatched.add(it.Task)
	}
	return true
}

// Arrival returns a number that orders the caller among the tasks beside the queue. It needs no lock.
func (b *Backlog) Arrival() uint64 { return b.arrivals.Add(1) }

// Put makes t wait beside the queue. A delayed task is due at the time in its Order.
func (b *Backlog) Put(t *task.Task, place Place) {
	b.ages.date(t)
	key := ordered.Key{Seq: b.Arrival()}
	switch place {
	case FirstTasks:
		b.noteRunnable(t)
	case Overflow:
		key.Rank = int64(b.Store.offered())
		b.noteRunnable(t)
	case Delayed:
		key.Rank = int64(t.Order().Since)
		if t.Kind() == task.Retried {
			b.paused++
		}
	}
	b.insert(t, place, key)
}

func (b *Backlog) insert(t *task.Task, place Place, key ordered.Key) {
	t.Place, t.EditOrder().Key = place, key
	b.beside[place].Insert(key, t)
	b.unwatched.add(t)
}

// Remove reports whether t was in the backlog. If so, the caller owns it.
func (b *Backlog) Remove(t *task.Task) bool {
	b.ages.recount = b.ages.recount || t.Doomed()
	if b.unwatched.remove(t); t.Place == Queue {
		return b.Store.remove(t)
	}
	if t.Place == Delayed && t.Kind() == task.Retried {
		b.paused--
	}
	b.beside[t.Place].Delete(t.Order().Key)
	t.Place = Queue
	return true
}

// Runnable reports whether t is among the tasks that a worker could take now.
func (b *Backlog) Runnable(t *task.Task) bool {
	return t.Place == FirstTasks || t.Place == Overflow || t.Place == Queue && b.Store.holds(t)
}

// Take removes the item that should start next.
func (b *Backlog) Take() Item {
	if it := b.TakeFrom(FirstTasks); !it.None() {
		return it
	}
	return b.takeQueued()
}

// TakeQueued is Take without the first tasks. The item keeps its age if it then becomes one of them.
func (b *Backlog) TakeQueued() Item {
	if b.TaskOf != nil && b.Store.ready() {
		return b.takeDated()
	}
	return b.takeQueued()
}

func (b *Backlog) takeQueued() Item {
	key, t := b.beside[Overflow].First()
	if t == nil {
		return b.TakeFrom(Queue)
	}
	if it := b.counted(b.Store.pollBefore(uint64(key.Rank))); !it.None() {
		return it
	}
	return b.TakeFrom(Overflow)
}

// TakeFrom removes the first item of one place.
func (b *Backlog) TakeFrom(place Place) Item {
	if place == Queue {
		return b.counted(b.Store.poll())
	}
	_, t := b.beside[place].First()
	if t != nil {
		b.Remove(t)
	}
	return Item{Task: t}
}

// Evict removes the item that DiscardOldest should drop for newcomer, if dropping one would help.
func (b *Backlog) Evict(newcomer *task.Task) Item { return b.counted(b.Store.evict(newcomer)) }

func (b *Backlog) counted(it Item) Item {
	if !it.None() {
		b.took++
		b.unwatched.remove(it.Task)
	}
	return it
}

// OverflowIsNext reports whether Take would return an overflow task that came after the given Arrival.
func (b *Backlog) OverflowIsNext(after uint64) bool {
	key, t := b.beside[Overflow].First()
	return t != nil && key.Seq > after && b.Len(FirstTasks) == 0 && b.Store.empty()
}

// Promote moves up to limit tasks that are due to where workers find them, and reports whether there were any.
// With mayQueue, the caller vouches that nothing will drop a task from the queue or want its room.
// A further attempt is given to readmit instead. If that is nil, Promote stops at the first.
func (b *Backlog) Promote(now time.Duration, limit int, mayQueue bool, readmit func(*task.Task)) (promoted bool) {
	for ; limit > 0; limit-- {
		key, t := b.beside[Delayed].First()
		if t == nil || time.Duration(key.Rank) > now || t.Kind() == task.Retried && readmit == nil {
			break
		}
		b.Remove(t)
		if order := t.EditOrder(); order.Postpone != nil {
			if wait := order.Postpone(); wait > 0 {
				order.Since = alarm.Later(now, wait)
				b.insert(t, Delayed, ordered.Key{Rank: int64(order.Since), Seq: key.Seq})
				continue
			}
		}
		if promoted = true; t.Kind() == task.Retried {
			if t.Resume(); t.First().Kind() == task.Periodic {
				b.Put(t, Overflow) // No policy may end the job, and Shutdown must find it.
			} else {
				readmit(t)
			}
			continue
		}
		// The queue has the fast path. But Shutdown must find a periodic run,
		// and until the queue is fenced a worker could take this task before an earlier one in the overflow.
		if !mayQueue || b.fast == nil || t.Kind() == task.Periodic || b.Len(Overflow) > 0 && !b.fenced || !b.Offer(Item{Task: t}) {
			b.Put(t, Overflow)
		}
		t.Announce()
	}
	return promoted
}

// Paused reports whether a task is in the pause between two attempts.
func (b *Backlog) Paused() bool { return b.paused > 0 }

// Overdue reports whether a delayed task was due at the given time.
func (b *Backlog) Overdue(at time.Duration) bool { return b.Len(Delayed) > 0 && b.NextDue() <= at }

// NextDue returns when the first delayed task is due. There is one.
func (b *Backlog) NextDue() time.Duration {
	key, _ := b.beside[Delayed].First()
	return time.Duration(key.Rank)
}

// Len returns the number of tasks in one place. For the queue it needs no lock.
func (b *Backlog) Len(place Place) int {
	if place == Queue {
		return b.Store.Len()
	}
	return b.beside[place].Len()
}

// HasOverflow reports whether a task waits in the overflow.
func (b *Backlog) HasOverflow() bool { return b.beside[Overflow].Len() > 0 }

func (b *Backlog) runnableBeside() int { return b.beside[FirstTasks].Len() + b.beside[Overflow].Len() }

// RunnableLen returns the number of tasks that a worker could take now.
func (b *Backlog) RunnableLen() int { return b.runnableBeside() + b.Store.Len() }

// CountRanks makes Ahead heed priorities. It is called before the first task.
func (b *Backlog) CountRanks() {
	if store, ok := b.Store.(*priorityStore); ok {
		store.ranks = new(ordered.Tree[*int])
	}
}

// Ahead returns how many runnable tasks would start before t, which is new. Of a fair queue it counts those of t's tenant.
func (b *Backlog) Ahead(t *task.Task) int { return b.runnableBeside() + b.Store.ahead(t) }

// Ready reports whether Take would find an item.
func (b *Backlog) Ready() bool { return b.runnableBeside() > 0 || b.Store.ready() }

// Idle reports whether no task is left but delayed ones, counting one that OfferFast is still writing.
func (b *Backlog) Idle() bool { return b.runnableBeside() == 0 && b.Len(Held) == 0 && b.Store.empty() }

// Beside yields the tasks that are not in the queue. The loop must not change the backlog.
func (b *Backlog) Beside() iter.Seq[*task.Task] {
	return func(yield func(*task.Task) bool) {
		for place := range b.beside {
			for _, t := range b.beside[place].All() {
				if !yield(t) {
					return
				}
			}
		}
	}
}
