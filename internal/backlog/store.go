package backlog

import (
	"sync/atomic"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/ordered"
	"github.com/executor/executor/internal/task"
)

// A Store is the queue of a backlog. Only Len and Capacity need no lock.
type Store interface {
	Len() int
	// Capacity is the largest int if it is not known.
	Capacity() int
	// Selective reports whether the store may refuse one task and accept another.
	Selective() bool

	offer(Item) bool
	poll() Item
	remove(*task.Task) bool
	holds(*task.Task) bool
	evict(newcomer *task.Task) Item
	// ahead returns how many of the tasks would start before a new one.
	ahead(*task.Task) int
	// oldest returns the task that has been here longest, which is nil for a bare function, and the value of offered that it met.
	oldest() (t *task.Task, position uint64, found bool)
	ready() bool
	empty() bool
	// offered returns how many tasks were ever accepted.
	offered() uint64
	// pollBefore is poll, until the tasks of an earlier value of offered have had their turn.
	pollBefore(offered uint64) Item
}

// A Builtin is a store of the library's own.
type Builtin interface {
	Store
	SetCapacity(int)
}

// Alone returns a store that no backlog has, as a queue of tasks.
func Alone(store Builtin) UserQueue { return alone{store} }

type alone struct{ Store }

func (q alone) Offer(t *task.Task) bool {
	if fair, ok := q.Store.(*Fair); ok && !fair.labeled(t) { // A blocked submitter's task is offered again and again.
		fair.Label(t)
	}
	return q.offer(Item{Task: t})
}

func (q alone) Poll() *task.Task         { return q.poll().Task }
func (q alone) Remove(t *task.Task) bool { return q.remove(t) }

// NewFIFO returns a store that serves in order of arrival, and has a fast path.
func NewFIFO(capacity int) Builtin { return fifoStore{fifo.New[task.Task](capacity, 0)} }

type fifoStore struct{ queue *fifo.Queue[task.Task] }

type entry = fifo.Entry[task.Task]

func itemOf(e entry) Item { return Item{Func: e.Func, Task: e.Record} }

func (it Item) entry() (entry, *fifo.Slot) {
	if it.Task == nil {
		return entry{Func: it.Func}, nil
	}
	return entry{Record: it.Task}, &it.Task.Slot
}

func (s fifoStore) Len() int                 { return s.queue.Len() }
func (s fifoStore) Capacity() int            { return s.queue.Capacity() }
func (s fifoStore) SetCapacity(n int)        { s.queue.SetCapacity(n) }
func (s fifoStore) Selective() bool          { return false }
func (s fifoStore) offer(it Item) bool       { return s.queue.OfferEvenIfClosed(it.entry()) }
func (s fifoStore) poll() Item               { return itemOf(s.queue.Poll()) }
func (s fifoStore) remove(t *task.Task) bool { return s.queue.Remove(t, &t.Slot) }
func (s fifoStore) holds(t *task.Task) bool  { return s.queue.Holds(t, &t.Slot) }
func (s fifoStore) ahead(*task.Task) int     { return s.Len() }
func (s fifoStore) ready() bool              { return s.queue.Ready() }
func (s fifoStore) empty() bool              { return s.queue.Empty() }
func (s fifoStore) offered() uint64          { return s.queue.Offered() }

func (s fifoStore) oldest() (*task.Task, uint64, bool) { return s.queue.Peek() }

func (s fifoStore) pollBefore(offered uint64) Item { return itemOf(s.queue.PollBefore(offered)) }

func (s fifoStore) evict(*task.Task) Item {
	if s.queue.Len() > s.queue.Capacity() {
		return Item{}
	}
	return s.poll()
}

// A tally is what the stores without a fast path have in common.
type tally struct {
	length atomic.Int64
	offers uint64
}

func (s *tally) entered() {
	s.offers++
	s.length.Add(1)
}

func (s *tally) left()           { s.length.Add(-1) }
func (s *tally) Len() int        { return int(s.length.Load()) }
func (s *tally) ready() bool     { return s.Len() > 0 }
func (s *tally) empty() bool     { return s.Len() == 0 }
func (s *tally) offered() uint64 { return s.offers }

// pollIfBehind cannot follow the tasks of that time, which may leave in any order. It lets as many tasks go first.
func (s *tally) pollIfBehind(offered uint64, poll func() Item) Item {
	if left := s.offers - uint64(s.Len()); left < offered {
		return poll()
	}
	return Item{}
}

type limit struct{ capacity atomic.Int64 }

func (l *limit) Capacity() int     { return int(l.capacity.Load()) }
func (l *limit) SetCapacity(n int) { l.capacity.Store(int64(n)) }

// A treeStore keeps its tasks in the order of their keys.
type treeStore struct {
	tally
	tasks ordered.Tree[entry]
	ranks *ordered.Tree[*int] // If this is set, it counts the tasks of each rank.
}

func (s *treeStore) add(key ordered.Key, it Item) {
	s.tasks.Insert(key, entry{Func: it.Func, Record: it.Task})
	s.entered()
	if s.ranks != nil {
		s.countRank(key, 1)
	}
}

func (s *treeStore) take(key ordered.Key, e entry) Item {
	if e.None() {
		return Item{}
	}
	s.tasks.Delete(key)
	s.left()
	if s.ranks != nil {
		s.countRank(key, -1)
	}
	return Item{Func: e.Func, Task: e.Record, Priority: int(^key.Rank)}
}

func (s *treeStore) countRank(of ordered.Key, delta int) {
	key := ordered.Key{Rank: of.Rank}
	count := s.ranks.Get(key)
	if count == nil {
		count = new(int)
		s.ranks.Insert(key, count)
	}
	if *count += delta; *count == 0 {
		s.ranks.Delete(key)
	}
}

// ahead takes a task for the last in line if it would have to add up too many ranks.
func (s *treeStore) ahead(t *task.Task) int {
	const mostRanks = 64
	if s.ranks == nil {
		return s.Len()
	}
	tasks, ranks := 0, 0
	for key, count := range s.ranks.All() {
		if key.Rank > rank(t.Order().Priority) {
			break
		}
		if tasks, ranks = tasks+*count, ranks+1; ranks > mostRanks {
			return s.Len()
		}
	}
	return tasks
}

// NewPriority returns a store that serves a higher priority first, and equal ones in order of arrival.
func NewPriority(capacity int) Builtin {
	s := new(priorityStore)
	s.SetCapacity(capacity)
	return s
}

type priorityStore struct {
	treeStore
	limit
}

// rank puts a higher priority first. Unlike minus, ^ cannot overflow.
func rank(priority int) int64 { return ^int64(priority) }

func (s *priorityStore) offer(it Item) bool {
	if s.tasks.Len() >= s.Capacity() {
		return false
	}
	key := ordered.Key{Rank: rank(it.Priority), Seq: s.offers}
	if t := it.Task; t != nil {
		key.Rank = rank(t.Order().Priority)
		t.EditOrder().Key = key
	}
	s.add(key, it)
	return true
}

func (s *priorityStore) Selective() bool         { return false }
func (s *priorityStore) poll() Item              { return s.take(s.tasks.First()) }
func (s *priorityStore) holds(t *task.Task) bool { return s.tasks.Get(t.Order().Key).Record == t }

func (s *priorityStore) pollBefore(offered uint64) Item { return s.pollIfBehind(offered, s.poll) }

func (s *priorityStore) remove(t *task.Task) bool {
	return s.holds(t) && !s.take(t.Order().Key, entry{Record: t}).None()
}

func (s *priorityStore) evict(newcomer *task.Task) Item {
	key, e := s.tasks.FirstOfLastRank()
	if s.tasks.Len() > s.Capacity() || rank(newcomer.Order().Priority) > key.Rank {
		return Item{}
	}
	return s.take(key, e)
}

func (s *priorityStore) oldest() (oldest *task.Task, position uint64, found bool) {
	for key, e := range s.tasks.All() {
		if !found || key.Seq < position {
			oldest, position, found = e.Record, key.Seq, true
		}
	}
	return oldest, position, found
}
