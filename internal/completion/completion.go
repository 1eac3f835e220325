// Package completion tells one goroutine of each of a set of tasks as it settles, and which tasks it may have to run meanwhile.
package completion

import (
	"context"
	"slices"
	"sync"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/task"
)

// A Set has tasks that its owner knows by their keys. Only that goroutine calls its methods.
type Set[K comparable] struct {
	signal  task.Signal
	pending map[K]*member[K]
	lines   map[task.Line]*lineListener[K]

	mu         sync.Mutex
	settled    []K            // These are in order, and may repeat.
	candidates []candidate[K] // These may be runnable.
	pruneAt    int            // This is the length at which offer next looks for those that have started.
}

// A member listens to one task.
type member[K comparable] struct {
	set          *Set[K]
	key          K
	subscription *task.Subscription
}

// A lineListener listens to a line, whose tasks the owner wants only while one of its own is held behind them.
type lineListener[K comparable] struct {
	set          *Set[K]
	held         []*task.Task
	subscription *task.Subscription
}

// A candidate is a member's task, or else one of a line.
type candidate[K comparable] struct {
	task *task.Task
	line *lineListener[K]
}

// NewSet returns an empty set with room for the given number of tasks. Its owner must call Close.
func NewSet[K comparable](size int) *Set[K] {
	return &Set[K]{signal: task.NewSignal(), pending: make(map[K]*member[K], size), lines: map[task.Line]*lineListener[K]{}}
}

// Add puts t in the set for a wait with ctx, unless its key is there already.
func (s *Set[K]) Add(ctx context.Context, key K, t *task.Task) {
	if s.pending[key] != nil {
		return
	}
	m := &member[K]{set: s, key: key}
	s.pending[key], m.subscription = m, t.Listen(m)
	m.Notify(t)
	if line := t.LineFor(ctx); line != nil {
		l := s.follow(line)
		l.held = append(l.held, t)
	}
}

func (s *Set[K]) follow(line task.Line) *lineListener[K] {
	l := s.lines[line]
	if l == nil {
		l = &lineListener[K]{set: s}
		s.lines[line], l.subscription = l, line.Runnable().Listen(l)
		for _, ahead := range slices.Collect(line.Unstarted) {
			l.Notify(ahead)
		}
	}
	return l
}

// Len returns how many tasks Settled has yet to yield.
func (s *Set[K]) Len() int { return len(s.pending) }

// Wait returns a wait that is over once a task has settled.
func (s *Set[K]) Wait() task.Wait {
	return task.Wait{Over: s.anySettled, Signal: s.signal, Wanted: s.wanted, Partial: true}
}

// Settled takes out the tasks that have settled so far, and yields their keys in that order.
func (s *Set[K]) Settled(yield func(K) bool) {
	s.mu.Lock()
	keys := s.settled
	s.settled = nil
	s.mu.Unlock()
	for _, key := range keys {
		if m := s.pending[key]; m != nil {
			m.subscription.Cancel()
			if delete(s.pending, key); !yield(key) {
				return
			}
		}
	}
}

// Close stops listening.
func (s *Set[K]) Close() {
	for _, m := range s.pending {
		m.subscription.Cancel()
	}
	for _, l := range s.lines {
		l.subscription.Cancel()
	}
}

func (m *member[K]) Notify(t *task.Task) {
	s := m.set
	if !t.Settled() {
		s.offer(t, nil)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settled = append(s.settled, m.key)
	s.signal.Notify(t)
}

func (l *lineListener[K]) Notify(t *task.Task) { l.set.offer(t, l) }

// holdsUp needs the pool's lock.
func (l *lineListener[K]) holdsUp() bool {
	for len(l.held) > 0 && l.held[0].Place != backlog.Held {
		l.held = l.held[1:]
	}
	return len(l.held) > 0
}

// offer hears of a task that the owner may have to run.
func (s *Set[K]) offer(t *task.Task, line *lineListener[K]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.candidates) >= s.pruneAt { // An owner that runs no task would otherwise keep one for every attempt.
		s.candidates = slices.DeleteFunc(s.candidates, func(c candidate[K]) bool { return !c.task.Unstarted() })
		s.pruneAt = 2 * len(s.candidates)
	}
	if attempt := t.Startable(); attempt != nil {
		s.candidates = append(s.candidates, candidate[K]{attempt, line})
	}
	s.signal.Notify(t)
}

func (s *Set[K]) anySettled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.settled) > 0
}

// wanted forgets each task that the pool passes over. One that becomes runnable later will be offered again.
func (s *Set[K]) wanted(yield func(*task.Task) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for ; len(s.candidates) > 0; s.candidates = s.candidates[1:] {
		if next := s.candidates[0]; (next.line == nil || next.line.holdsUp()) && !yield(next.task) {
			return
		}
	}
}
