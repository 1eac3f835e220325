package executor

import (
	"context"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/shed"
	"github.com/executor/executor/internal/task"
)

// Where the pool meets its governor.
//
// Only a pool that sizes itself, sheds, or has a fair queue or a throttle has a governor. It acts through two facts.
// The limit says how many tasks may run, and workers beyond it stay parked. A task that is late finds the queue full.

// WithAutoSize makes the pool choose how many tasks run at once, from the core size to the maximum. It looks for the
// fewest that give the most successful tasks a second, and goes on looking as that changes. A task succeeds unless it
// returns an error, panics or outlasts its deadline, so let a dependency's refusal be the task's error.
//
// The limit, which [Stats] shows, starts at the core size and grows only while tasks wait. If they wait and none ends,
// it grows slowly, so tasks that need each other get going. Workers above a lower limit retire after the keep-alive.
func WithAutoSize() Option {
	return option(nil, func(c *config) { c.autoSize, c.growFirst = true, true })
}

// WithShedding refuses a task at once if it would not end before its context's deadline: the task finds the queue full,
// and the [Policy] answers. Where callers give up without a deadline, the pool learns how long they stay.
// In lasting overload it also keeps waits to about a third of the time that tasks have.
//
// A task that can start now is never shed, nor is one whose context cannot end, and no accepted task is dropped.
// [Group], [Map], [For], [InvokeAll], [InvokeAny] and [Keyed] get [ErrSaturated] for a task that would miss
// its deadline. With no deadline they wait for room.
func WithShedding() Option {
	return option(nil, func(c *config) { c.sheds = true })
}

// runningLocked returns the number of workers that have a task, or have yet to tell the pool that it is over.
func (p *Pool) runningLocked() int { return p.ctl.workers() - p.crew.Idle() - p.crew.NotSetUp() }

// vacanciesLocked returns how many more tasks the limit would let run. It is negative while more run than that.
func (p *Pool) vacanciesLocked() int { return p.open - p.runningLocked() }

func (p *Pool) governorAllowsLocked(freed int) bool {
	return p.vacanciesLocked()+freed > 0 && p.turnsLocked() > 0
}

// placesLocked returns how many tasks run at once while tasks wait.
func (p *Pool) placesLocked() int {
	return max(min(max(p.ctl.workers(), p.wantedWorkersLocked()), p.open), 1)
}

func (p *Pool) resizeLocked(coreSize, maxSize int) {
	p.core, p.max = coreSize, maxSize
	if sizer := p.governor.Sizer(); sizer != nil {
		sizer.SetBounds(max(coreSize, 1), maxSize, p.readClockLocked())
	}
	p.updateLimitLocked()
}

// updateLimitLocked reports whether the number of open places has changed.
func (p *Pool) updateLimitLocked() bool {
	before, limit := p.open, p.max
	p.open = p.max
	if sizer := p.governor.Sizer(); sizer != nil {
		limit, p.open = sizer.Limit(), sizer.Open()
	}
	if limit != int(p.limit.Load()) {
		p.limit.Store(int32(limit))
	}
	return p.open != before
}

// beginLocked starts the timing of an item that is about to run in a seat.
func (p *Pool) beginLocked(s *crew.Seat, it item, place governor.Place) {
	if p.governor != nil {
		p.openStintLocked(s, it.Task, place)
	}
}

func (p *Pool) openStintLocked(s *crew.Seat, t *task.Task, place governor.Place) {
	if s.Stint == nil {
		s.Stint = new(governor.Stint)
	}
	p.governor.Begin(s.Stint, t, place, p.readClockLocked())
}

// endLocked ends the timing of a seat's tasks, if there is one.
func (p *Pool) endLocked(s *crew.Seat) {
	if s.Stint != nil {
		p.closeStintLocked(s.Stint)
	}
}

func (p *Pool) closeStintLocked(s *governor.Stint) {
	if p.governor.End(s, p.readClockLocked(), p.placesLocked()) {
		p.refundTurnLocked()
	}
	p.updateLimitLocked()
}

// crowdLocked tells a pool that sizes itself if its limit is holding a task back, and reports whether the limit rose.
// While that lasts the alarm is set, since a pool in which no task ends has no other occasion to grow.
func (p *Pool) crowdLocked(refusing bool) bool {
	sizer := p.governor.Sizer()
	if sizer == nil || p.vacanciesLocked() > 0 || !refusing && p.blocked.Len()+p.loans.recalled.Len() == 0 && !p.hasWaitingLocked() {
		return false
	}
	if refusing {
		p.readClockLocked()
	}
	if sizer.Crowd(p.lastRead, refusing); p.updateLimitLocked() {
		p.governor.Doubt()
		return true
	}
	if at, mayOpen := sizer.OpensAt(); mayOpen && !refusing {
		p.clock.Set(at)
	}
	return false
}

// missesCrowdLocked reports whether a task could begin to wait for the limit with no alarm set for crowdLocked.
// The pool sizes itself.
func (p *Pool) missesCrowdLocked() bool {
	if p.vacanciesLocked() > 0 {
		return false
	}
	at, mayOpen := p.governor.Sizer().OpensAt()
	return mayOpen && !p.clock.RingsBy(at)
}

// shedsLocked reports whether t, which may be nil, should find the queue full, and marks it so. The given number
// of tasks must run before it, one after another. A part of a running task's work is never shed: its wait can run it.
func (p *Pool) shedsLocked(t *task.Task, turns int) bool {
	if !t.Assessed() || p.finishesAJob(t) {
		return false
	}
	outlook := shed.Outlook{Places: p.placesLocked(), Turns: turns}
	if p.throttle != nil {
		if p.backlog.RunnableLen()+turns == 0 && p.hasPlaceLocked() {
			return t.MarkShed(false)
		}
		outlook.Gap = p.throttleGapLocked()
	}
	return t.MarkShed(p.governor.Late(t, outlook, p.readClockLocked()))
}

// unlessDoomedToMiss returns err, the pool's answer to a helper's task. If that task was shed for its deadline,
// the helper is refused instead of waiting for room. It needs no lock.
func (p *Pool) unlessDoomedToMiss(t *task.Task, err error) error {
	if task.IsNoRoom(err) && t.Shed() && t.Order().Deadline != shed.NoDeadline {
		return p.saturated(t)
	}
	return err
}

func (h *host) Assess(t *task.Task) { h.governor.Assess(t, h.throttle == nil) }

func (h *host) Shed(t *task.Task, turns int) error {
	p := (*Pool)(h)
	if !t.Assessed() {
		return nil
	}
	p.lock()
	defer p.unlock()
	late := func() bool {
		startsNow := turns == 0 && p.throttle == nil && p.hasPlaceLocked() && p.backlog.RunnableLen() < p.placesLocked()-p.runningLocked()
		return t.MarkShed(!startsNow && p.shedsLocked(t, turns))
	}
	if p.State() != StateRunning || t.Order().Deadline == shed.NoDeadline || !late() || p.crowdLocked(true) && !late() {
		return nil
	}
	return p.saturated(t)
}

// NewFairQueue returns a queue that shares the workers' time among tenants, in proportion to their weights. The pool
// calls tenant once for each task, with the context that it was submitted with, and may do so concurrently. A weight
// below 1 counts as 1. If tenant panics, the error handler is told and the task belongs to the tenant with no name.
//
// A tenant that is alone may use every worker, and one that was idle has banked nothing. Each tenant's tasks start
// in order of arrival. No tenant may hold more places than are free, so one that floods the queue is refused when it
// has half of the capacity, and a quiet one still gets in. The capacity may be [Unbounded].
//
// Wrapped in a queue of your own, it cannot see how long tasks run, and shares out turns instead.
// Then tenant is a part of your queue's Offer: it must not block or call the pool, and its panic refuses the task.
func NewFairQueue(capacity int, tenant func(context.Context) (name string, weight int)) Queue {
	err := checkCapacity(capacity)
	if tenant == nil {
		tenant, err = func(context.Context) (string, int) { return "", 1 }, invalid("tenant function is nil, want one")
	}
	return &builtinQueue{store: backlog.NewFair(capacity, tenant), err: err}
}
