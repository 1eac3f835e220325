// Package crew keeps track of what a pool's workers are doing, and parks and wakes them.
// The pool's lock guards everything, except where a method says otherwise.
package crew

import (
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// State is what a worker is doing.
type State uint8

// The states. A worker that is Awake, Late or Parked is idle.
const (
	Free     State = iota // It is between two other states, or is a stand-in that has no task yet.
	Starting              // It is trying its set-up for the first time.
	Failing               // Its set-up has failed, and it will try again.
	Busy                  // It holds a task.
	Awake                 // It is about to look for a task.
	Late                  // It has been Awake for so long that nobody counts on it.
	Parked
	Retired

	states
)

// A Member is a worker, as the crew sees it.
type Member struct {
	Seat
	// Start is run on a new goroutine when the member is first woken.
	Start func()

	node      list.Node[Member]
	state     State
	idleSince time.Duration
	spell     uint64       // This is the crew's, from when it was last woken with a task.
	handed    backlog.Item // This was given to it while it was awake.

	// These are written under the lock while it is parked, and read once it has been woken.
	delivered  backlog.Item
	nextToWake *Member
	wake       chan struct{} // This is nil until its goroutine first parks.
}

// State returns what m is doing.
func (m *Member) State() State { return m.state }

// IdleSince returns when m, which is idle, became so.
func (m *Member) IdleSince() time.Duration { return m.idleSince }

// A Crew is ready once it has had Init.
type Crew struct {
	clock  *alarm.Clock
	idle   list.List[Member] // This is a stack, with the longest idle at the front.
	counts [states]int
	toWake *Member

	unwoken    list.List[Member] // These are Busy, and wait for the relay to reach them.
	spell      uint64            // This numbers the current spell.
	spellBegan time.Duration
	underWay   int          // This counts the members that were woken with a task in that spell, and have yet to call Relay.
	nudgedAt   atomic.Int64 // This is read without the lock.
}

// Init gives c its pool's clock.
func (c *Crew) Init(clock *alarm.Clock) { c.clock = clock }

// Count returns how many members are in a state other than Free and Retired.
func (c *Crew) Count(state State) int { return c.counts[state] }

// Idle returns how many members are idle.
func (c *Crew) Idle() int { return c.idle.Len() }

// Engaged returns how many members can be expected to come free: those that are Busy or Starting.
func (c *Crew) Engaged() int { return c.counts[Busy] + c.counts[Starting] }

// NotSetUp returns how many members are Starting or Failing.
func (c *Crew) NotSetUp() int { return c.counts[Starting] + c.counts[Failing] }

// LongestIdle returns the member that has been idle longest, or nil.
func (c *Crew) LongestIdle() *Member { return c.idle.Front() }

// LastIdle returns the member that went idle last, or nil.
func (c *Crew) LastIdle() *Member { return c.idle.Back() }

func (c *Crew) lastIdle(matches func(State) bool) *Member {
	for m := range c.idle.Backward() {
		if matches(m.state) {
			return m
		}
	}
	return nil
}

// Set puts m in a state that is not idle.
func (c *Crew) Set(m *Member, state State) {
	c.count(m, state)
	if m.node.Linked() {
		c.idle.Remove(&m.node)
	}
}

func (c *Crew) count(m *Member, state State) {
	c.counts[m.state]--
	c.counts[state]++
	m.state = state
}

// Rest makes m Awake or Parked. If it was not idle, it is so from now.
func (c *Crew) Rest(m *Member, state State, now time.Duration) {
	c.count(m, state)
	if !m.node.Linked() {
		m.idleSince = now
		c.idle.PushBack(&m.node, m)
	}
}

// Bed is Rest for a member whose goroutine is about to call Park.
func (c *Crew) Bed(m *Member, now time.Duration) {
	if c.Rest(m, Parked, now); m.wake == nil {
		m.wake = make(chan struct{}, 1)
	}
}

// Launch starts the goroutine of a new member once the lock is released.
// If first is an item, the member is busy with it, and may have to wait for the relay.
func (c *Crew) Launch(m *Member, first backlog.Item) {
	if first.None() {
		c.wakeLater(m)
	} else {
		c.deliver(m, first)
	}
}

// HandOff gives an item to the member that went idle last, and to a Late one only if all are. There is one.
func (c *Crew) HandOff(it backlog.Item) {
	m := c.idle.Back()
	if c.counts[Late] < c.idle.Len() {
		m = c.lastIdle(func(s State) bool { return s != Late })
	}
	if m.state == Parked {
		c.deliver(m, it)
	} else {
		m.handed = it
		c.Set(m, Busy)
	}
}

// Retire tells m to exit.
func (c *Crew) Retire(m *Member) {
	if m.state == Parked {
		c.wakeLater(m)
	}
	c.Set(m, Retired)
}

func (c *Crew) wakeLater(m *Member) { m.nextToWake, c.toWake = c.toWake, m }

// Wakeups are the members to wake once the lock is released, since they need it next.
type Wakeups struct{ first *Member }

// TakeWakeups is called just before the lock is released.
func (c *Crew) TakeWakeups() Wakeups {
	first := c.toWake
	c.toWake = nil
	return Wakeups{first}
}

// Send wakes the members. It is called without the lock.
func (w Wakeups) Send() {
	for m := w.first; m != nil; {
		next := m.nextToWake
		m.nextToWake = nil
		jitter.Point()
		if m.wake == nil {
			go m.Start()
		} else {
			m.wake <- struct{}{}
		}
		m = next
	}
}

// Park sleeps until m is woken. It is called without the lock.
func (m *Member) Park() { <-m.wake }

// TakeDelivered returns what m was given while it was asleep. Once m has been woken, it needs no lock.
func (m *Member) TakeDelivered() (it backlog.Item) {
	it, m.delivered = m.delivered, it
	return it
}

// TakeHanded returns what m was given while it was awake.
func (m *Member) TakeHanded() (it backlog.Item) {
	it, m.handed = m.handed, it
	return it
}
