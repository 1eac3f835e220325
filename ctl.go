package executor

import (
	"fmt"
	"sync/atomic"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/jitter"
)

// The protocol.
//
// A pool has a fast path and a slow one. On the fast path, a submitter offers to the lock-free queue and a
// worker polls it, each with one contended CAS. Everything else happens under Pool.mu: starting, parking,
// waking and retiring workers, blocked submitters, the other queues, and changes of state.
//
// Change facts, and balance on unlock. Code under the lock only changes facts. Pool.unlock then does whatever they
// call for, so no path can forget a wake-up. It also sums them up in the signals word, which is all that the
// fast path reads, and bars the queue's head while workers must come to the lock for their tasks.
//
// Publish, then look. The lock holder stores the signals and then looks at the queue. A submitter offers,
// or a worker polls, and then looks at the signals. Atomics are sequentially consistent, so at least one
// of the two sees the other, and the fast one calls balance if it does. This one rule covers a task that
// arrives as the last worker parks or retires, and room that appears as a submitter blocks.
//
// Wake one worker at a time. A woken worker stays on the idle stack, marked awake, until it has a task. While
// one is awake, nobody wakes another; when it takes a task, balance wakes the next if work remains.
// A goroutine that waits for tasks gives up on an awake worker that is slow to come. Package crew has the rest.
//
// Never wait for a turn on a processor. In a busy process a goroutine that yields is gone for many milliseconds.
// So nothing yields, and nothing spins while it holds the lock or is the awake worker.
//
// Every worker is idle or holds a task. A worker takes its next task, or joins the idle stack, before it
// settles the last one. So a submitter that finds the queue full and the stack empty knows that the pool
// is truly full, and each fast poll counts one completed task. An owner of a task that is not a worker
// is counted as a guest, which holds off WaitIdle and termination.
//
// Shutdown closes the queue's tail to the fast path, so a submitter that won the tail has been accepted
// and nothing need be taken back.
//
// Locks are taken in this order: the patrol's or a gate's, Pool.mu, a task.Set's, and then any one of the rest. Hooks, policies
// and the error handler run with none held, and no method of a user's context runs under a gate's or Pool.mu.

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

// State returns the pool's state.
func (p *Pool) State() State { return p.ctl.state() }

// A ctlWord has the state in its top 3 bits, and the number of workers in the other 29.
type ctlWord struct{ bits atomic.Uint32 }

const (
	countBits  = 29
	maxWorkers = 1<<countBits - 1
)

func (c *ctlWord) state() State         { return State(c.bits.Load() >> countBits) }
func (c *ctlWord) workers() int         { return int(c.bits.Load() & maxWorkers) }
func (c *ctlWord) addWorkers(delta int) { c.bits.Add(uint32(delta)) }

// advance reports whether the pool was in an earlier state.
func (c *ctlWord) advance(to State) bool {
	if c.state() >= to {
		return false
	}
	c.bits.Store(uint32(to)<<countBits | uint32(c.workers()))
	return true
}

// The signals, which send the fast path to the lock.
const (
	lockBeforeOffer uint32 = 1 << iota
	balanceAfterOffer
	balanceAfterPoll
	hastenBeforeWait
)

func (p *Pool) signaled(signal uint32) bool {
	jitter.Point()
	return p.signals.Load()&signal != 0
}

func (p *Pool) publishLocked() {
	var signals uint32
	fast := p.backlog.HasFastPath()
	if !fast || p.throttle != nil || p.lacksWorkersLocked() {
		signals |= lockBeforeOffer | balanceAfterOffer
	}
	if _, timed := p.rough.Load(); !timed {
		signals |= lockBeforeOffer
	}
	if p.mayNudgeLocked() && p.mayStartLocked(0) || p.permits.Any() || p.autoSize && p.missesCrowdLocked() {
		signals |= balanceAfterOffer
	}
	if p.blocked.Urgent() {
		signals |= lockBeforeOffer | balanceAfterPoll
	}
	if p.crew.CanHasten() {
		signals |= hastenBeforeWait
	}
	if fast {
		// A signal would not do here: a worker that had just looked could still take a task out of turn.
		p.backlog.Bar(p.ctl.workers() > p.max || p.autoSize && p.vacanciesLocked() < 0 || p.throttle != nil ||
			p.loans.recalled.Len() > 0 || p.State() >= StateStop)
	}
	if signals != p.signals.Load() {
		jitter.Point()
		p.signals.Store(signals)
		jitter.Point()
	}
}

// lacksWorkersLocked reports whether the pool would start a worker rather than leave a task waiting.
func (p *Pool) lacksWorkersLocked() bool { return p.ctl.workers() < p.wantedWorkersLocked() }

func (p *Pool) wantedWorkersLocked() int {
	switch {
	case p.setups.gaveUp:
		return 1
	case p.growFirst || p.throttle != nil && p.backlog.HasOverflow():
		return p.open
	}
	return max(p.core, 1)
}

func (p *Pool) lock() {
	jitter.Point()
	p.mu.Lock()
	p.revokePermitsLocked()
}

// unlock balances the pool and releases the lock.
func (p *Pool) unlock() {
	for p.publishLocked(); p.balanceLocked(); {
		p.publishLocked()
	}
	p.backlog.Tidy()
	wakeups := p.crew.TakeWakeups()
	p.mu.Unlock()
	wakeups.Send()
}

func (p *Pool) balance() {
	p.lock()
	p.unlock()
}

// balanceLocked takes one step that the facts call for, and reports whether there was one.
func (p *Pool) balanceLocked() bool {
	switch idle := p.crew.Idle; {
	case idle() > 0 && p.ctl.workers() > p.max:
		p.retireLocked(p.crew.LongestIdle())
	case p.loans.recalled.Len() > 0 && p.ctl.workers()-idle() < p.open:
		p.loans.recalled.Front().takeOverLocked()
	case p.serveBlockedLocked():
	case p.onFreeWorker.Len() > 0 && p.startsNowLocked():
		for request := range p.onFreeWorker.All() {
			p.onFreeWorker.Remove(&request.Node)
			go request.Tell() // A gate's lock comes before the pool's.
		}
	case p.permits.Any() && p.hasWaitingLocked():
		p.revokePermitsLocked()
	case p.governor != nil && (p.crowdLocked(false) || p.throttle != nil && p.balanceThrottleLocked()):
	case !p.hasWaitingLocked() || !p.mayStartLocked(0):
		jitter.Point()
		return p.retireIdleLocked() || p.reportQuietLocked()
	case p.mayNudgeLocked():
		p.crew.Nudge()
	case p.lacksWorkersLocked() && p.backlog.RunnableLen() > idle()+p.crew.NotSetUp() &&
		p.turnsLocked() > idle()+p.crew.Count(crew.Starting): // No turn is kept for a worker whose set-up is failing.
		p.addWorker(item{})
	default:
		return false
	}
	return true
}

func (p *Pool) mayNudgeLocked() bool {
	return p.crew.Count(crew.Parked) > 0 && p.crew.Count(crew.Awake) == 0
}

// hasten is called by a goroutine that is about to wait for tasks. If the workers that were woken are slow to come,
// it wakes another, which can have the caller's processor.
func (p *Pool) hasten() {
	if p.signaled(hastenBeforeWait) && p.crew.NudgeIsOld() {
		p.lock()
		p.crew.Hasten()
		p.unlock()
	}
}

// hasWaitingLocked reports whether a task is waiting for a worker.
func (p *Pool) hasWaitingLocked() bool { return p.State() < StateStop && p.backlog.Ready() }

// mayStartLocked reports whether the governor would let a task start, once the given number of workers have gone idle.
func (p *Pool) mayStartLocked(freed int) bool {
	return p.governor == nil || p.governorAllowsLocked(freed)
}

func (p *Pool) governorAllowsLocked(freed int) bool {
	return p.vacanciesLocked()+freed > 0 && p.turnsLocked() > 0
}

// runningLocked returns the number of workers that have a task, or have yet to tell the pool that it is over.
func (p *Pool) runningLocked() int { return p.ctl.workers() - p.crew.Idle() - p.crew.NotSetUp() }

// vacanciesLocked returns how many more tasks the limit would let run. It is negative while more run than that.
func (p *Pool) vacanciesLocked() int { return p.open - p.runningLocked() }

// hasPlaceLocked reports whether a worker is idle or would be started, and the limit would let it run a task.
func (p *Pool) hasPlaceLocked() bool {
	return p.vacanciesLocked() > 0 && (p.crew.Idle() > 0 || p.lacksWorkersLocked())
}

// startsNowLocked reports whether one more task would wait for no other to end, and no other waits for the throttle.
func (p *Pool) startsNowLocked() bool {
	waiting := p.backlog.RunnableLen()
	if p.throttle == nil && p.hasPlaceLocked() {
		return waiting < p.placesLocked()-p.runningLocked()
	}
	return waiting == 0 && (p.hasPlaceLocked() || p.backlog.Store.Capacity() == 0 && p.ctl.workers() < p.open)
}

// wantsPlaceLocked reports whether somebody other than a task in the backlog is waiting for a worker to come free.
func (p *Pool) wantsPlaceLocked() bool {
	return p.blocked.Len()+p.loans.recalled.Len()+p.onFreeWorker.Len() > 0
}

// turnsLocked returns how many tasks the throttle would let start, if there is one.
func (p *Pool) turnsLocked() int {
	if p.throttle == nil {
		return maxWorkers
	}
	return p.throttle.Unspent()
}

func (p *Pool) spendTurnLocked(byWorker bool) {
	if p.throttle != nil {
		p.throttle.Spend(byWorker)
	}
}

func (p *Pool) refundTurnLocked() {
	if p.throttle != nil {
		p.throttle.Refund()
	}
}

func (p *Pool) hasSpareWorkerLocked() bool {
	return (p.crew.Idle() > 0 || p.crew.NotSetUp() > p.backlog.Len(backlog.FirstTasks)) && p.mayStartLocked(0)
}

// handOffLocked gives an item to a spare worker: an idle one, or else one that is not yet set up.
func (p *Pool) handOffLocked(it item) {
	if p.crew.Idle() > 0 {
		p.crew.HandOff(it)
	} else {
		p.promiseLocked(it)
	}
}

// promiseLocked keeps an item for a worker that is not yet set up.
func (p *Pool) promiseLocked(it item) {
	t := p.taskOf(it)
	p.backlog.Put(t, backlog.FirstTasks)
	p.wantPatrolLocked(t) // It may come from the queue, which a patrol has yet to scan.
}

// addWorker adds a worker and gives it first, which may be none.
// The caller holds the lock, and the goroutine starts when that is released.
func (p *Pool) addWorker(first item) {
	p.countWorkerLocked()
	w := newWorker(p)
	switch {
	case p.setup != nil:
		p.crew.Set(&w.Member, crew.Starting)
		if !first.None() {
			p.promiseLocked(first)
			first = item{}
		}
	case first.None():
		p.crew.Rest(&w.Member, crew.Awake, p.readClockLocked())
	}
	p.crew.Launch(&w.Member, first)
}

func (p *Pool) countWorkerLocked() {
	p.ctl.addWorkers(1)
	p.totals.largest = max(p.totals.largest, p.ctl.workers())
}

func (p *Pool) retireLocked(m *crew.Member) {
	p.crew.Retire(m)
	p.ctl.addWorkers(-1)
}

func (p *Pool) mayRetireLocked() bool { return p.coreTimeout || p.ctl.workers() > p.core }

// retireIdleLocked retires the worker that has been idle longest if its time has come, or sets the
// alarm for that time. It has no task to start.
func (p *Pool) retireIdleLocked() bool {
	m := p.crew.LongestIdle()
	if m == nil {
		return false
	}
	if p.expectsWorkLocked() {
		if !p.mayRetireLocked() {
			return false
		}
		if at := alarm.Later(m.IdleSince(), p.keepAlive); at > p.lastRead {
			p.clock.Set(at)
			return false
		}
	}
	p.retireLocked(m)
	return true
}

func (p *Pool) expectsWorkLocked() bool {
	return p.State() == StateRunning || p.hasWaitingLocked() || p.backlog.Len(backlog.Delayed)+p.backlog.Len(backlog.Held) > 0 ||
		p.life.finishing && p.State() == StateShutdown && p.crew.Count(crew.Busy) > 0
}
