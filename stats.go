package executor

import (
	"log/slog"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
)

// Stats is a pool's gauges and totals. They need not be of one instant, but no gauge is negative and no
// total falls. After [Pool.WaitIdle], Accepted = Completed + Discarded + Canceled + Delayed.
type Stats struct {
	State State

	Core    int // the core size
	Max     int // the maximum size
	Workers int // workers now
	Active  int // Workers - Idle
	Idle    int // workers that wait for a task
	Largest int // the most workers there have been
	Queued  int // tasks that wait to start, those held by a Keyed or a Group included
	Delayed int // tasks not yet due
	Blocked int // submitters that wait for room

	Accepted  uint64 // submissions that returned nil, and each run of a periodic job as it is armed
	Completed uint64 // tasks that ran
	Panicked  uint64 // those of them that panicked or called runtime.Goexit
	Discarded uint64 // tasks that a policy dropped or detached
	Canceled  uint64 // tasks cancelled while they waited, or handed back by ShutdownNow
	Rejected  uint64 // submissions that got a policy's error or ErrShutdown
}

// The fast path counts nothing. The totals follow from the queue's positions and from tally,
// which is guarded by Pool.mu.
type tally struct {
	accepted     uint64 // tasks accepted other than by the queue or a backlog
	assigned     uint64 // tasks that workers took to run, less the store's polls; it may wrap below 0
	largest      int
	lastAccepted uint64
}

// counts are the totals of what is rare, or slow anyway.
type counts struct {
	ranOffWorker, panicked, discarded, canceled, rejected atomic.Uint64
}

// Stats returns the pool's gauges and totals. It is cheap, however many workers and tasks there are.
func (p *Pool) Stats() Stats {
	p.lock()
	defer p.unlock()
	p.promoteDueLocked()
	s := Stats{
		State: p.State(), Core: p.core, Max: p.max, Largest: p.tally.largest,
		Workers: p.workerCount(), Idle: p.idle.Len(), Active: p.workerCount() - p.idle.Len(),
		Queued: p.waitingLocked(), Delayed: p.delayed.Len(), Blocked: p.blocked.waiters.Len(),

		Completed: p.store.polled() + p.tally.assigned - uint64(p.busy) + p.counts.ranOffWorker.Load(),
		Discarded: p.counts.discarded.Load(),
		Canceled:  p.counts.canceled.Load(),
		Rejected:  p.counts.rejected.Load(),
	}
	jitter.Point()
	s.Panicked = min(p.counts.panicked.Load(), s.Completed) // a panic is counted before its task is over
	s.Accepted = p.store.offered() + p.tally.accepted
	for b := range p.backlogs.All() {
		held := b.held.Load()
		s.Queued += int(held)
		s.Accepted += uint64(held)
	}
	s.Blocked += int(p.blockedInHelpers.Load())
	// A task on its way from a backlog to the queue is in neither for a moment.
	s.Accepted = max(s.Accepted, p.tally.lastAccepted, s.Completed+s.Discarded+s.Canceled)
	p.tally.lastAccepted = s.Accepted
	return s
}

// LogValue makes [log/slog] show the stats as a group.
func (s Stats) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("state", s.State.String()),
		slog.Int("core", s.Core), slog.Int("max", s.Max),
		slog.Int("workers", s.Workers), slog.Int("active", s.Active), slog.Int("idle", s.Idle), slog.Int("largest", s.Largest),
		slog.Int("queued", s.Queued), slog.Int("delayed", s.Delayed), slog.Int("blocked", s.Blocked),
		slog.Uint64("accepted", s.Accepted), slog.Uint64("completed", s.Completed), slog.Uint64("panicked", s.Panicked),
		slog.Uint64("discarded", s.Discarded), slog.Uint64("canceled", s.Canceled), slog.Uint64("rejected", s.Rejected),
	)
}
