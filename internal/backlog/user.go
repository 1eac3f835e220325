package backlog

import (
	"math"

	"github.com/executor/executor/internal/ordered"
	"github.com/executor/executor/internal/task"
)

// A UserQueue is a queue that a user wrote. Poll returns nil if it has no task.
type UserQueue interface {
	Offer(*task.Task) bool
	Poll() *task.Task
	Remove(*task.Task) bool
	Len() int
}

// NewUser returns a store of owner's tasks that keeps its own list of what queue holds, and trusts queue only for
// the order and the capacity. So wrong answers cannot lose a task or run one twice. It calls mislaid when queue
// fails to return a task.
func NewUser(owner *task.Owner, queue UserQueue, mislaid func()) Store {
	return &userStore{owner: owner, queue: queue, mislaid: mislaid}
}

type userStore struct {
	treeStore
	owner   *task.Owner
	queue   UserQueue
	mislaid func()
	longest int
}

func arrival(t *task.Task) ordered.Key { return ordered.Key{Seq: t.Order().Arrival} }

func (s *userStore) offer(it Item) bool {
	if !s.queue.Offer(it.Task) {
		return false
	}
	it.Task.EditOrder().Arrival = s.offers
	s.add(arrival(it.Task), it)
	s.longest = max(s.longest, s.Len())
	return true
}

func (s *userStore) poll() Item {
	if s.empty() {
		return Item{}
	}
	// This passes over the tasks that the queue's Remove left behind.
	for left := s.queue.Len(); left > 0; left-- {
		if t := s.queue.Poll(); t != nil && t.Owner() == s.owner && s.holds(t) {
			return s.take(arrival(t), entry{Record: t})
		}
	}
	s.mislaid()
	return s.take(s.tasks.First())
}

func (s *userStore) pollBefore(offered uint64) Item { return s.pollIfBehind(offered, s.poll) }

func (s *userStore) holds(t *task.Task) bool { return s.tasks.Get(arrival(t)).Record == t }

func (s *userStore) remove(t *task.Task) bool {
	if !s.holds(t) {
		return false
	}
	s.take(arrival(t), entry{Record: t})
	s.queue.Remove(t)
	return true
}

func (s *userStore) evict(*task.Task) Item { return s.poll() }
func (s *userStore) Capacity() int         { return math.MaxInt }

// Selective is false for a queue that is as long as it has ever been. That one is most likely just full,
// and not worth offering the task of every blocked submitter.
func (s *userStore) Selective() bool { return s.Len() < s.longest }

func (s *userStore) oldest() (*task.Task, uint64, bool) {
	key, e := s.tasks.First()
	return e.Record, key.Seq, !e.None()
}
