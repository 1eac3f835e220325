package executor

import (
	"fmt"

	"github.com/executor/executor/internal/jitter"
)

// The protocol.
//
// A pool has a fast path and a slow one. On the fast path, a submitter offers to the lock-free FIFO and a
// worker polls it, each with one contended CAS. Everything else happens under Pool.mu: starting, parking,
// waking and retiring workers, blocked submitters, the other queues, and changes of state.
//
// Balance. Code under the lock only changes facts. Pool.unlock then does whatever the facts call for
// (balanceLocked), so no path can forget a wake-up. It also sums them up in the signals word, which is
// all that the fast path reads, and bars the FIFO's head while workers must come to the lock for their tasks.
//
// Publish, then look. The lock holder stores the signals and then looks at the FIFO. A submitter offers,
// or a worker polls, and then looks at the signals. Atomics are sequentially consistent, so at least one
// of the two sees the other, and the fast one calls balance if it does. This one rule covers a task that
// arrives as the last worker parks or retires, and room that appears as a submitter blocks.
//
// One waker at a time. A woken worker stays on the idle stack, marked awake, until it has a task. While
// one is awake, nobody wakes another; when it takes a task, balance wakes the next if work remains.
// Blocked submitters are let in the same way (see line).
//
// Every worker is idle or holds a task. A worker takes its next task, or joins the idle stack, before it
// settles the last one. So a submitter that finds the queue full and the stack empty knows that the pool
// is truly full, and the number of finished tasks follows from the number taken, with no counter.
//
// Whoever takes a task out of the place where it waits owns it: a worker, a canceller, a waiter that
// lends its worker, a policy or ShutdownNow. The owner alone ends it, in three steps: run or drop; release,
// which may call the pool; settle, which wakes waiters and may run under the lock. An owner that is not
// a worker is counted as a guest meanwhile, which holds off WaitIdle and termination. A state word that
// owners compete for was turned down: a worker that lost would be neither idle nor holding a task.
//
// Shutdown closes the FIFO's tail, so a submitter that won the tail has been accepted and nothing need be
// taken back.
//
// Locks are taken in this order: a helper's backlog, Pool.mu, the FIFO or a roster, a task's extras (a child's
// before its parent's), and last the lists of watchers, of interrupts and in an inbox. Hooks, policies and the
// error handler run with none held. The methods of a user's queue or context may run under any.

// State is a stage in a pool's life. States only advance.
type State int32

// The states, in order.
const (
	StateRunning    State = iota // accepts tasks and runs them
	StateShutdown                // accepts none, but runs those it has
	StateStop                    // starts none, and has ended the contexts of those that run
	StateTidying                 // has no task or worker left, and runs the Terminated hooks
	StateTerminated              // is over
)

var stateNames = [...]string{"running", "shutdown", "stop", "tidying", "terminated"}

// String returns the state's name in lower case, such as "running".
func (s State) String() string {
	if s < 0 || int(s) >= len(stateNames) {
		return fmt.Sprintf("State(%d)", int32(s))
	}
	return stateNames[s]
}

// MarshalText returns the same as String, so that JSON shows the name.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText is the reverse of MarshalText.
func (s *State) UnmarshalText(text []byte) error {
	for state, name := range stateNames {
		if name == string(text) {
			*s = State(state)
			return nil
		}
	}
	return invalid("state is %q, want one of %q", text, stateNames)
}

// The ctl word:
//
//	| run state: 3 | worker count: 29 |
const (
	countBits  = 29
	maxWorkers = 1<<countBits - 1
)

// State returns the pool's state.
func (p *Pool) State() State { return State(uint32(p.ctl.Load()) >> countBits) }

func (p *Pool) workerCount() int { return int(p.ctl.Load() & maxWorkers) }

func (p *Pool) addWorkerCount(delta int32) {
	for {
		if ctl := p.ctl.Load(); p.ctl.CompareAndSwap(ctl, ctl+delta) {
			return
		}
	}
}

// advanceLocked reports whether the pool was in an earlier state.
func (p *Pool) advanceLocked(to State) bool {
	if p.State() >= to {
		return false
	}
	p.ctl.Store(int32(uint32(to)<<countBits) | int32(p.workerCount()))
	return true
}

// The signals, which send the fast path to the lock.
const (
	lockBeforeOffer uint32 = 1 << iota
	balanceAfterOffer
	balanceAfterPoll
	workerWaking
)

func (p *Pool) signaled(signal uint32) bool {
	jitter.Point()
	return p.signals.Load()&signal != 0
}

func (p *Pool) publishLocked() {
	if p.fifo == nil {
		return // there is no fast path, and the signals say so for good
	}
	var signals uint32
	workers := p.workerCount()
	if workers < p.wantedWorkersLocked() {
		signals |= lockBeforeOffer | balanceAfterOffer
	}
	if p.idle.Len() > 0 && p.awake == 0 {
		signals |= balanceAfterOffer
	}
	if p.awake > 0 {
		signals |= workerWaking
	}
	if p.blocked.wantsService() {
		signals |= lockBeforeOffer | balanceAfterPoll
	}
	// A signal would not do here: a worker that had just looked could still take a task out of turn.
	if bar := p.besideQueueLocked() > 0 || workers > p.max || p.State() >= StateStop; bar != p.barred {
		p.barred = bar
		p.fifo.Bar(bar)
	}
	if signals != p.signals.Load() {
		jitter.Point()
		p.signals.Store(signals)
		jitter.Point()
	}
}

// wantedWorkersLocked returns how many workers there should be before a task is left to wait.
func (p *Pool) wantedWorkersLocked() int {
	switch {
	case p.setupGaveUp:
		return 1
	case p.growFirst:
		return p.max
	}
	return max(p.core, 1)
}

func (p *Pool) lock() {
	jitter.Point()
	p.mu.Lock()
}

// unlock balances the pool and releases the lock. Workers are woken after that, since they need it next.
func (p *Pool) unlock() {
	for p.publishLocked(); p.balanceLocked(); {
		p.publishLocked()
	}
	w := p.toWake
	p.toWake = nil
	p.mu.Unlock()
	for w != nil {
		next := w.nextToWake
		w.nextToWake = nil
		jitter.Point()
		p.resume(w)
		w = next
	}
}

func (p *Pool) balance() {
	p.lock()
	p.unlock()
}

// balanceLocked takes one step that the facts call for, and reports whether there was one.
func (p *Pool) balanceLocked() bool {
	if p.serveBlockedLocked() {
		return true
	}
	if p.idle.Len() > 0 && p.workerCount() > p.max {
		p.retireLocked(p.idle.Front())
		return true
	}
	if !p.hasWorkLocked() {
		jitter.Point()
		return p.retireIdleLocked() || p.reportQuietLocked()
	}
	if p.idle.Len() > 0 && p.awake == 0 {
		p.nudgeLocked(p.idle.Back())
		return true
	}
	if p.workerCount() < p.wantedWorkersLocked() && p.waitingLocked() > p.idle.Len()+p.starting {
		p.addWorker(item{})
		return true
	}
	return false
}
