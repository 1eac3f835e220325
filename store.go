package executor

import (
	"fmt"
	"sync/atomic"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/ordered"
)

// A store is a Queue as the pool uses it, under the pool's lock. Only len needs none.
type store interface {
	offer(item) bool
	poll() item
	remove(*task) bool
	// evict removes the task that DiscardOldest should drop for newcomer, if dropping one would help.
	evict(newcomer *task) item
	oldest() *task
	len() int
	empty() bool
	// picky reports whether the store may refuse one task and accept another.
	picky() bool

	offered() uint64 // tasks ever accepted
	passed() uint64  // reaches an earlier value of offered once the tasks of that time have had their turn
	polled() uint64  // tasks ever returned by poll or evict
}

type builtinStore interface {
	store
	setCapacity(int)
}

type fifoStore struct{ queue *fifo.Queue[task] }

func slotOf(it item) *fifo.Slot[task] {
	if it.Record == nil {
		return nil
	}
	return &it.Record.slot
}

// polled must see each item that the FIFO's Poll returns.
func polled(it item) item {
	if it.Record != nil {
		it.Record.slot.Clear()
	}
	return it
}

func (s fifoStore) offer(it item) bool  { return s.queue.Offer(it, slotOf(it)) }
func (s fifoStore) poll() item          { return polled(s.queue.Poll()) }
func (s fifoStore) remove(t *task) bool { return s.queue.Remove(t, &t.slot) }
func (s fifoStore) oldest() *task       { return s.queue.Peek() }
func (s fifoStore) len() int            { return s.queue.Len() }
func (s fifoStore) empty() bool         { return s.queue.Empty() }
func (s fifoStore) picky() bool         { return false }
func (s fifoStore) offered() uint64     { return s.queue.Offered() }
func (s fifoStore) passed() uint64      { return s.queue.Passed() }
func (s fifoStore) polled() uint64      { return s.queue.Polled() }
func (s fifoStore) setCapacity(n int)   { s.queue.SetCapacity(n) }

func (s fifoStore) evict(*task) item {
	if s.queue.Len() > s.queue.Capacity() {
		return item{}
	}
	return s.poll()
}

// treeStore is what the stores that need the pool's lock have in common.
type treeStore struct {
	tasks         ordered.Tree[task]
	length        atomic.Int64
	offers, polls uint64
}

func (s *treeStore) add(key ordered.Key, t *task) {
	s.tasks.Insert(key, t)
	s.offers++
	s.length.Add(1)
}

func (s *treeStore) delete(key ordered.Key, t *task) bool {
	if !s.tasks.Delete(key, t) {
		return false
	}
	s.length.Add(-1)
	return true
}

func (s *treeStore) take(key ordered.Key, t *task) item {
	if !s.delete(key, t) {
		return item{}
	}
	s.polls++
	return item{Record: t}
}

func (s *treeStore) len() int        { return int(s.length.Load()) }
func (s *treeStore) empty() bool     { return s.tasks.Len() == 0 }
func (s *treeStore) offered() uint64 { return s.offers }
func (s *treeStore) passed() uint64  { return s.offers - uint64(s.tasks.Len()) }
func (s *treeStore) polled() uint64  { return s.polls }

type priorityStore struct {
	treeStore
	capacity int
}

func (s *priorityStore) offer(it item) bool {
	if s.tasks.Len() >= s.capacity {
		return false
	}
	t := it.Record
	t.key = ordered.Key{Rank: ^int64(t.priority), Seq: s.offers} // unlike minus, ^ cannot overflow
	s.add(t.key, t)
	return true
}

func (s *priorityStore) poll() item          { return s.take(s.tasks.First()) }
func (s *priorityStore) remove(t *task) bool { return s.delete(t.key, t) }
func (s *priorityStore) picky() bool         { return false }
func (s *priorityStore) setCapacity(n int)   { s.capacity = n }

func (s *priorityStore) evict(newcomer *task) item {
	t := s.tasks.FirstOfLastRank()
	if t == nil || s.tasks.Len() > s.capacity || newcomer.priority < t.priority {
		return item{}
	}
	return s.take(t.key, t)
}

func (s *priorityStore) oldest() (oldest *task) {
	var least uint64
	for key, t := range s.tasks.All() {
		if oldest == nil || key.Seq < least {
			oldest, least = t, key.Seq
		}
	}
	return oldest
}

// userStore keeps its own list of what the user's queue holds, and trusts the queue only for the order
// and the capacity. So one that panics or gives wrong answers cannot lose a task or run one twice.
type userStore struct {
	treeStore
	pool       *Pool
	queue      Queue
	longest    int
	complained bool
}

func (s *userStore) offer(it item) (ok bool) {
	t := it.Record
	s.call(func() { ok = s.queue.Offer(Task{t}) })
	if ok {
		t.ticket = s.offers
		s.add(ordered.Key{Seq: t.ticket}, t)
		s.longest = max(s.longest, s.len())
	}
	return ok
}

func (s *userStore) poll() (it item) {
	if s.empty() {
		return item{}
	}
	s.call(func() {
		// Tasks that Remove left behind are passed over.
		for left := s.queue.Len(); left > 0 && it.None(); left-- {
			if t, _ := s.queue.Poll(); t.t != nil && t.t.pool == s.pool {
				it = s.take(ordered.Key{Seq: t.t.ticket}, t.t)
			}
		}
	})
	if it.None() {
		s.complain(invalid("queue of type %T did not return a task that it had accepted, want Poll to return each", s.queue))
		it = s.take(s.tasks.First())
	}
	return it
}

func (s *userStore) remove(t *task) bool {
	if !s.delete(ordered.Key{Seq: t.ticket}, t) {
		return false
	}
	s.call(func() { s.queue.Remove(Task{t}) })
	return true
}

func (s *userStore) evict(*task) item { return s.poll() }

// A queue that is as long as it has ever been is most likely just full, and not worth offering every blocked task.
func (s *userStore) picky() bool { return s.len() < s.longest }

func (s *userStore) oldest() *task {
	_, t := s.tasks.First()
	return t
}

func (s *userStore) call(method func()) {
	var crash error
	if protect(&crash, method); crash != nil {
		s.complain(fmt.Errorf("executor: in queue of type %T: %w", s.queue, crash))
	}
}

// complain reports the queue's first fault, from a goroutine that holds no lock.
func (s *userStore) complain(err error) {
	if s.complained {
		return
	}
	s.complained = true
	s.pool.guests++
	go func() {
		defer s.pool.leave()
		s.pool.report(err)
	}()
}
