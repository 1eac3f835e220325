package executor

import (
	"math"
	"time"

	"github.com/executor/executor/internal/ordered"
)

// A place is where a task waits, when that is not the queue or a helper's backlog.
type place uint8

const (
	elsewhere place = iota
	inReserve
	inLane
	inDelay
	inLine // its submitter is blocked, so it has not been accepted
)

func (p *Pool) treeOf(where place) *ordered.Tree[*task] {
	switch where {
	case inReserve:
		return &p.reserved
	case inLane:
		return &p.lane
	}
	return &p.delayed
}

func (p *Pool) keepLocked(t *task, where place, rank int64) {
	p.seq++
	key := ordered.Key{Rank: rank, Seq: p.seq}
	t.where, t.edit().key = where, key
	p.treeOf(where).Insert(key, t)
}

// laneLocked makes t wait beside the queue, for its turn after the tasks that are there now.
func (p *Pool) laneLocked(t *task) { p.keepLocked(t, inLane, int64(p.store.offered())) }

func (p *Pool) besideQueueLocked() int { return p.reserved.Len() + p.lane.Len() }

func (p *Pool) hasWorkLocked() bool { return p.besideQueueLocked() > 0 || !p.store.empty() }

// waitingLocked returns the number of tasks that a worker could take now.
func (p *Pool) waitingLocked() int { return p.besideQueueLocked() + p.store.len() }

// takeLocked removes the task that should start next.
func (p *Pool) takeLocked() item {
	if _, t := p.reserved.First(); t != nil {
		p.removeLocked(t)
		return item{task: t}
	}
	return p.nextLocked()
}

// nextLocked merges the queue and the lane.
func (p *Pool) nextLocked() item {
	key, t := p.lane.First()
	if t == nil || uint64(key.Rank) > p.store.passed() {
		if it := p.polledLocked(p.store.poll()); t == nil || !it.none() {
			return it
		}
	}
	p.lane.Delete(key) // t.where is left stale, so as not to wait for the record's cache line under the lock
	return item{task: t}
}

// polledLocked notes that an item left the queue other than by a worker's fast path.
func (p *Pool) polledLocked(it item) item {
	if !it.none() {
		p.tally.assigned--
	}
	return it
}

// removeLocked reports whether t was waiting in the pool itself. If so, the caller owns it.
func (p *Pool) removeLocked(t *task) bool {
	switch t.where {
	case elsewhere:
		return p.store.remove(t)
	case inLine:
		return false
	}
	found := p.treeOf(t.where).Delete(t.read().key)
	t.where = elsewhere
	return found
}

// withdraw reports whether t was waiting. If so, the caller owns it and is a guest.
func (t *task) withdraw() bool {
	if t.has(returned | settled | detached) {
		return false
	}
	// The backlog comes first, since tasks only move from there to the pool.
	if t.body.unhold(false) {
		return true
	}
	p := t.pool
	p.lock()
	defer p.unlock()
	if t.where == inLine {
		p.blocked.turnAway(t)
	}
	if !p.removeLocked(t) {
		return false
	}
	p.guests++
	return true
}

// leave ends a guest's stay.
func (p *Pool) leave() {
	p.lock()
	if p.guests--; p.quiet == nil {
		p.mu.Unlock() // only WaitIdle depends on guests, so there is nothing to balance
	} else {
		p.unlock()
	}
	p.tryTerminate()
}

// OldestWait returns how long the oldest waiting task has waited, or 0 if there is none. Unlike the figures
// that hooks see, it grows while a pool is stuck. Of a first-in, first-out queue it looks only at the head,
// though a task behind that may have waited longer before it joined. It takes time in proportion to the
// tasks in a priority queue, a [Keyed] or a [Group].
//
// Only a pool with hooks on its tasks reads the clock for them, so any other returns 0.
func (p *Pool) OldestWait() time.Duration {
	p.lock()
	if !p.timed {
		p.unlock()
		return 0
	}
	since := time.Duration(math.MaxInt64)
	note := func(t *task) {
		if t != nil {
			since = min(since, t.read().since)
		}
	}
	_, reserved := p.reserved.First()
	_, inLane := p.lane.First()
	note(reserved)
	note(inLane)
	note(p.store.oldest())
	backlogs := p.backlogsLocked()
	p.unlock()
	for _, b := range backlogs {
		b.lock()
		for t := range b.tasks {
			note(t)
		}
		b.unlock()
	}
	return max(0, p.now()-since)
}
