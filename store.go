package executor

import (
	"fmt"
	"sync/atomic"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/ordered"
)

// A store is a Queue as the pool uses it, under the pool's lock. Only len and capacity need none.
type store interface {
	offer(item) bool
	poll() item
	remove(*task) bool
	// evict removes the task that DiscardOldest should drop for newcomer, if dropping one would help.
	evict(newcomer *task) item
	oldest() *task
	len() int
	capacity() int // Unbounded if unknown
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

type entry = fifo.Entry[task]

func itemOf(e entry) item { return item{fn: e.Func, task: e.Record} }

func (it item) entry() (entry, *fifo.Slot) {
	if it.task == nil {
		return entry{Func: it.fn}, nil
	}
	return entry{Record: it.task}, &it.task.slot
}

func (s fifoStore) offer(it item) bool  { return s.queue.Offer(it.entry()) }
func (s fifoStore) poll() item          { return itemOf(s.queue.Poll()) }
func (s fifoStore) remove(t *task) bool { return s.queue.Remove(t, &t.slot) }
func (s fifoStore) oldest() *task       { return s.queue.Peek() }
func (s fifoStore) len() int            { return s.queue.Len() }
func (s fifoStore) capacity() int       { return s.queue.Capacity() }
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
	tasks         ordered.Tree[entry]
	length        atomic.Int64
	offers, polls uint64
}

func (s *treeStore) add(key ordered.Key, it item) {
	s.tasks.Insert(key, entry{Func: it.fn, Record: it.task})
	s.offers++
	s.length.Add(1)
}

func (s *treeStore) holds(key ordered.Key, t *task) bool { return s.tasks.Get(key).Record == t }

func (s *treeStore) delete(key ordered.Key, t *task) bool {
	if !s.holds(key, t) {
		return false
	}
	s.tasks.Delete(key)
	s.length.Add(-1)
	return true
}

func (s *treeStore) take(key ordered.Key, e entry) item {
	if e.None() {
		return item{}
	}
	s.tasks.Delete(key)
	s.length.Add(-1)
	s.polls++
	return item{fn: e.Func, task: e.Record, priority: int(^key.Rank)}
}

func (s *treeStore) len() int        { return int(s.length.Load()) }
func (s *treeStore) empty() bool     { return s.tasks.Len() == 0 }
func (s *treeStore) offered() uint64 { return s.offers }
func (s *treeStore) passed() uint64  { return s.offers - uint64(s.tasks.Len()) }
func (s *treeStore) polled() uint64  { return s.polls }

type priorityStore struct {
	treeStore
	limit atomic.Int64
}

func (s *priorityStore) offer(it item) bool {
	if s.tasks.Len() >= s.capacity() {
		return false
	}
	key := ordered.Key{Rank: rank(it.priority), Seq: s.offers}
	if t := it.task; t != nil {
		key.Rank = rank(t.read().priority)
		t.edit().key = key
	}
	s.add(key, it)
	return true
}

// rank puts a higher priority first. Unlike minus, ^ cannot overflow.
func rank(priority int) int64 { return ^int64(priority) }

func (s *priorityStore) poll() item          { return s.take(s.tasks.First()) }
func (s *priorityStore) remove(t *task) bool { return s.delete(t.read().key, t) }
func (s *priorityStore) picky() bool         { return false }
func (s *priorityStore) setCapacity(n int)   { s.limit.Store(int64(n)) }
func (s *priorityStore) capacity() int       { return int(s.limit.Load()) }

func (s *priorityStore) evict(newcomer *task) item {
	key, e := s.tasks.FirstOfLastRank()
	if s.tasks.Len() > s.capacity() || rank(newcomer.read().priority) > key.Rank {
		return item{}
	}
	return s.take(key, e)
}

func (s *priorityStore) oldest() (oldest *task) {
	var least uint64
	for key, e := range s.tasks.All() {
		if oldest == nil || key.Seq < least {
			oldest, least = e.Record, key.Seq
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

func arrival(t *task) ordered.Key { return ordered.Key{Seq: t.read().ticket} }

func (s *userStore) offer(it item) (ok bool) {
	t := it.task
	s.call(func() { ok = s.queue.Offer(Task{t}) })
	if ok {
		t.edit().ticket = s.offers
		s.add(arrival(t), it)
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
		for left := s.queue.Len(); left > 0 && it.none(); left-- {
			if t, _ := s.queue.Poll(); t.t != nil && t.t.pool == s.pool && s.holds(arrival(t.t), t.t) {
				it = s.take(arrival(t.t), entry{Record: t.t})
			}
		}
	})
	if it.none() {
		s.complain(invalid("queue of type %T did not return a task that it had accepted, want Poll to return each", s.queue))
		it = s.take(s.tasks.First())
	}
	return it
}

func (s *userStore) remove(t *task) bool {
	if !s.delete(arrival(t), t) {
		return false
	}
	s.call(func() { s.queue.Remove(Task{t}) })
	return true
}

func (s *userStore) evict(*task) item { return s.poll() }
func (s *userStore) capacity() int    { return Unbounded }

// A queue that is as long as it has ever been is most likely just full, and not worth offering every blocked task.
func (s *userStore) picky() bool { return s.len() < s.longest }

func (s *userStore) oldest() *task {
	_, e := s.tasks.First()
	return e.Record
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
