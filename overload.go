package executor

import (
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/shed"
	"github.com/executor/executor/internal/task"
)

// Where the pool meets its governor.
//
// Only a pool that sizes itself, sheds, or has a fair queue or a throttle has a governor. It acts through two facts.
// The limit says how many tasks may run, and workers beyond it stay parked. A task that is late finds the queue full.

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
	if sizer == nil || p.vacanciesLocked() > 0 || !refusing && !p.wantsPlaceLocked() && !p.hasWaitingLocked() {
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
