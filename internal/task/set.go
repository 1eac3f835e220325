package task

import (
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A Set lists tasks in the order they joined, and notices when none is left. Tasks sit in rows, and only
// the last to leave a row takes the lock, which keeps workers off it. It is safe for concurrent use.
type Set struct {
	// Emptied, if not nil, is told, under the set's lock, when the last task has left. It is set before the first joins.
	Emptied Listener
	// Runnable, if not nil, is told when a wait could run one of the tasks. It too is set before the first joins.
	Runnable *Listeners

	mu    sync.Mutex
	rows  list.List[row] // None of these is empty.
	fresh list.List[row] // These are the rows that may have unstarted tasks.
	spare *row
}

// Rows double in length, so that a set of a few tasks is small.
const firstRowLength, maxRowLength = 4, 128

type row struct {
	set   *Set
	tasks []atomic.Pointer[Task]
	taken atomic.Int32 // This is written under the set's lock.
	left  atomic.Int32

	// The set's lock guards these.
	node, freshNode list.Node[row]
	stale           int32 // No task before this index is unstarted.
}

func newRow(s *Set, length int) *row {
	if length > firstRowLength {
		return &row{set: s, tasks: make([]atomic.Pointer[Task], length)}
	}
	both := new(struct {
		row   row
		tasks [firstRowLength]atomic.Pointer[Task]
	})
	both.row.set, both.row.tasks = s, both.tasks[:]
	return &both.row
}

// A Membership is a task's entry in a Set. The zero value is none.
type Membership struct {
	row   *row
	index uint8
}

// Join adds t.
func (s *Set) Join(t *Task) Membership {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.joinLocked(t)
}

func (s *Set) joinLocked(t *Task) Membership {
	last := s.rows.Back()
	if last == nil || int(last.taken.Load()) == len(last.tasks) {
		length := firstRowLength
		if last != nil {
			length = min(2*len(last.tasks), maxRowLength)
		}
		if last, s.spare = s.spare, nil; last == nil || len(last.tasks) < length {
			last = newRow(s, length)
		}
		s.rows.PushBack(&last.node, last)
		s.fresh.PushBack(&last.freshNode, last)
	}
	index := last.taken.Add(1) - 1
	last.tasks[index].Store(t)
	return Membership{last, uint8(index)}
}

// End takes the task out of its set. It is called once.
func (m Membership) End() {
	r := m.row
	if r == nil {
		return
	}
	r.tasks[m.index].Store(nil)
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
	if r.freshNode.Linked() {
		s.fresh.Remove(&r.freshNode)
	}
	r.stale = 0
	r.taken.Store(0)
	r.left.Store(0)
	s.spare = r
	if s.rows.Len() == 0 && s.Emptied != nil {
		s.Emptied.Notify(nil)
	}
}

// Announce says that a wait could now run t, whose membership m is.
func (m Membership) Announce(t *Task) {
	if m.row == nil || m.row.set.Runnable == nil {
		return
	}
	if t.has(retried) {
		m.refresh()
	}
	m.row.set.Runnable.Notify(t)
}

// refresh makes Unstarted look at the task again, which has a new attempt to offer.
func (m Membership) refresh() {
	r := m.row
	r.set.mu.Lock()
	defer r.set.mu.Unlock()
	if r.stale = min(r.stale, int32(m.index)); r.node.Linked() && !r.freshNode.Linked() {
		r.set.fresh.PushBack(&r.freshNode, r)
	}
}

// Empty reports whether no task is left.
func (s *Set) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.rows.Len() == 0
}

// Unstarted yields the tasks that have yet to start, under the set's lock. It passes each of the others only once.
func (s *Set) Unstarted(yield func(*Task) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.fresh.All() {
		for index := r.stale; index < r.taken.Load(); index++ {
			if t := r.tasks[index].Load(); t != nil && t.Startable() != nil {
				if !yield(t) {
					return
				}
			} else if index == r.stale {
				r.stale++
			}
		}
		if int(r.stale) == len(r.tasks) {
			s.fresh.Remove(&r.freshNode)
		}
	}
}

// Snapshot returns the tasks.
func (s *Set) Snapshot() (tasks []*Task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r := range s.rows.All() {
		for index := range r.taken.Load() {
			if t := r.tasks[index].Load(); t != nil {
				tasks = append(tasks, t)
			}
		}
	}
	return tasks
}
