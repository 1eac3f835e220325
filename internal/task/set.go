package task

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A Set lists tasks in the order they joined, and notices when none is left. Tasks sit in rows, and only
// the last to leave a row takes the lock, which keeps workers off it. It is safe for concurrent use.
type Set struct {
	// Emptied is told, under the set's lock, when the last task has left. It is set before the first joins.
	Emptied Listener

	mu    sync.Mutex
	rows  list.List[row] // None of these is empty.
	spare *row
}

// Rows double in length up to this, so that a set of one task is small.
const maxRowLength = 128

type row struct {
	set   *Set
	seats []atomic.Pointer[Task]
	node  list.Node[row]
	taken atomic.Int32 // This is written under the set's lock.
	left  atomic.Int32
}

// A Seat is a task's place in a Set. The zero value is no place.
type Seat struct {
	row   *row
	index uint8
}

// Join adds t.
func (s *Set) Join(t *Task) Seat {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joinLocked(t)
}

func (s *Set) joinLocked(t *Task) Seat {
	last := s.rows.Back()
	if last == nil || int(last.taken.Load()) == len(last.seats) {
		length := 1
		if last != nil {
			length = min(2*len(last.seats), maxRowLength)
		}
		if last, s.spare = s.spare, nil; last == nil || len(last.seats) < length {
			last = &row{set: s, seats: make([]atomic.Pointer[Task], length)}
		}
		s.rows.PushBack(&last.node, last)
	}
	index := last.taken.Add(1) - 1
	last.seats[index].Store(t)
	return Seat{last, uint8(index)}
}

// Leave takes the seat's task out of its set. It is called once.
func (seat Seat) Leave() {
	r := seat.row
	if r == nil {
		return
	}
	r.seats[seat.index].Store(nil)
	left := r.left.Add(1)
	jitter.Point()
	if left != r.taken.Load() {
		return
	}
	jitter.Point()
	s := r.set
	s.mu.Lock()
	defer s.mu.Unlock()
	if !r.node.Linked() || r.left.Load() != r.taken.Load() {
		return // Another task has joined meanwhile, and has seen to the row or will.
	}
	s.rows.Remove(&r.node)
	r.taken.Store(0)
	r.left.Store(0)
	s.spare = r
	if s.rows.Len() == 0 {
		s.Emptied.Notify(nil)
	}
}

// Empty reports whether no task is left.
func (s *Set) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rows.Len() == 0
}

// All yields the tasks, under the set's lock.
func (s *Set) All(yield func(*Task) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.rows.All() {
		for index := range r.taken.Load() {
			if t := r.seats[index].Load(); t != nil && !yield(t) {
				return
			}
		}
	}
}

// Snapshot returns the tasks.
func (s *Set) Snapshot() []*Task { return slices.Collect(s.All) }
