package executor

import (
	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/stack"
	"github.com/executor/executor/internal/task"
)

// Running a task on its caller.
//
// When no task is waiting, a caller may take the place of a parked worker, which sleeps on and counts as busy.
// It does not hand the place back to the pool afterwards, but leaves a crew.Permit for the next caller.
// Pool.lock revokes every permit, so the rest of the pool never sees one. While there are any, the signals send
// each submitter to the lock, so no caller overtakes a task. Only this file takes the lock without revoking.

// runInFreePlace runs t on the calling goroutine, and reports whether it could.
func (p *Pool) runInFreePlace(t *task.Task) bool {
	// When t's submitter runs out of time, or another pool stops it, only a wait would hear of that.
	parent := t.Parent()
	if p.hasSites() || p.throttle != nil || parent != nil && (parent.Timed() || parent.Owner() != &p.tasks) || t.Doom() != nil {
		return false
	}
	if p.ctl.workers() > maxInlineDepth && stack.Deep() { // Each call within another needs a place of its own.
		return false
	}
	now := p.roughNow() // This may take the lock, which would revoke a permit.
	var m *crew.Member
	permit := p.permits.Take()
	if permit != nil {
		m = permit.Member
	} else if m = p.takePlace(t); m == nil {
		return false
	}
	m.Begin(t, now)
	defer func() {
		m.Settle()
		if last := lastOf(t); permit != nil && last.orderly() && !t.Lent() && p.permits.Return(permit) {
			p.totals.countFailure(last)
		} else {
			p.returnPlace(m, t, permit)
		}
		t.ReturnLabels(parent)
	}()
	t.Depth = submittersDepth
	panics.Fatal(func() { // The caller may be a task, which is not to blame for what the pool does here.
		t.WearLabels()
		t.Run(nil)
	})
	return true
}

// takePlace accepts t and returns the worker whose place it has, or else nil.
func (p *Pool) takePlace(t *task.Task) *crew.Member {
	p.mu.Lock()
	defer p.unlock()
	if p.crew.Idle() == 0 || p.vacanciesLocked() <= 0 || p.permits.Mislaid() {
		p.revokePermitsLocked()
	}
	m := p.crew.LastIdle()
	if m == nil || m.State() != crew.Parked || p.vacanciesLocked() <= 0 || p.hasWaitingLocked() || p.blocked.Len() > 0 ||
		p.acceptLocked(item{Task: t}, task.Keep) != nil {
		return nil
	}
	p.crew.Set(m, crew.Busy)
	p.beginLocked(&m.Seat, item{Task: t}, governor.Own)
	return m
}

// returnPlace counts t, which ran in the place of m, by a permit or by nil.
func (p *Pool) returnPlace(m *crew.Member, t *task.Task, used *crew.Permit) {
	m.Note(t)
	p.mu.Lock()
	if used != nil && !used.Revoked() {
		p.revokePermitsLocked()
	}
	p.totals.count(lastOf(t))
	p.endLocked(&m.Seat)
	now := p.readClockLocked()
	var next *crew.Permit
	switch {
	case t.Lent(): // A goroutine that t left behind is using the place.
		go func() {
			t.AwaitPlace()
			p.lock()
			defer p.unlock()
			p.crew.Rest(m, crew.Parked, p.readClockLocked())
		}()
	case p.wantsIdleWorkerLocked():
		p.crew.Rest(m, crew.Parked, now)
	default:
		if next = p.permits.Issue(m, now, p.mayRetireLocked()); p.mayRetireLocked() {
			p.clock.Set(alarm.Later(now, p.keepAlive))
		}
	}
	p.unlock()
	if next != nil {
		p.permits.Offer(next)
	}
}

// wantsIdleWorkerLocked reports whether balancing would have a use for one, other than a task that is waiting.
// A governor has one too, unless tasks are brief: it cannot time those that run on a permit.
func (p *Pool) wantsIdleWorkerLocked() bool {
	return p.State() != StateRunning || p.life.quiet != nil || p.wantsPlaceLocked() ||
		p.ctl.workers() > p.max || p.keepAlive == 0 && p.mayRetireLocked() ||
		p.governor != nil && (!p.governor.Brief() || p.vacanciesLocked() < 0)
}

func (p *Pool) revokePermitsLocked() {
	if p.permits.Any() {
		started, finished := p.permits.Revoke(&p.crew)
		p.totals.accepted += started
		p.totals.completed += finished
	}
}
