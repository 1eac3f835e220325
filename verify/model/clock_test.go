package model

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/executor/executor"
)

// This file models all that depends on time: keep-alive, deadlines, scheduling and retries.
// A time is the duration since the test began.

const never = time.Duration(math.MaxInt64)

func later(t, by time.Duration) time.Duration { return t + min(max(by, 0), never-t) }

// retirement says when the worker that has been idle longest retires.
func (m *model) retirement() time.Duration {
	switch {
	case len(m.idle) == 0:
		return never
	case m.state != executor.StateRunning && len(m.delayed) == 0 && len(m.held) == 0 && (!m.finishing || m.busy+m.standIns() == 0):
		return m.now
	case m.workers() <= m.core && !m.coreTimeout:
		return never
	}
	return later(m.idle[0], m.keepAlive)
}

// nextAlarm is the next time at which something happens by itself.
func (m *model) nextAlarm() time.Duration {
	next := m.retirement()
	if len(m.delayed) > 0 {
		next = min(next, m.tasks[m.delayed[0]].since)
	}
	for _, r := range m.roots {
		if r.err == "" && r.deadline > 0 {
			next = min(next, r.deadline)
		}
	}
	if len(m.hesitations) > 0 {
		next = min(next, m.now.Truncate(patience)+patience)
	}
	return next
}

func (m *model) clockMoves() (moves []move) {
	for i, r := range m.roots {
		if r.expired(m.now) {
			moves = append(moves, func(m *model) { m.endRoot(i, ending{err: deadline}) })
		}
	}
	if m.isAnyDue() {
		moves = append(moves, (*model).promote)
	}
	return moves
}

func (m *model) isAnyDue() bool { return len(m.delayed) > 0 && m.tasks[m.delayed[0]].since <= m.now }

// promote lets workers have the first task that is due, and the scheduled ones that follow it.
func (m *model) promote() {
	if id := m.delayed[0]; m.tasks[id].paused() {
		m.release(id)
		return
	}
	for m.isAnyDue() && !m.tasks[m.delayed[0]].paused() {
		m.setBeside(m.delayed[0])
	}
}

func (m *model) mayRetry(t *task) bool {
	groupHasFailed := t.kind == groupMember && m.groups[t.group].err != ""
	return t.runs <= t.retries && m.doom(t) == "" && !groupHasFailed && m.state == executor.StateRunning
}

// retry begins the pause after an attempt that has failed.
func (m *model) retry(id int, how outcome) {
	if m.loanTo(id) != nil { // A loan is for one attempt.
		m.repay(id)
	}
	m.disown(id)
	m.tasks[id].lastErr = how
	m.arm(id, later(m.now, m.tasks[id].pause))
}

func (m *model) startJob(id int) {
	switch t := &m.tasks[id]; {
	case t.period <= 0:
		m.refuse(id, invalid)
	case m.doom(t) != "":
		m.refuse(id, m.doom(t))
	case m.state != executor.StateRunning:
		m.reject(id, shutDown)
	case t.kind == onCalendar:
		t.answer = ok
		m.armOnCalendar(id)
	default:
		m.arm(id, later(m.now, t.delay))
	}
}

func (m *model) arm(id int, due time.Duration) {
	m.accept(id)
	m.tasks[id].phase, m.tasks[id].since = delayed, due
	m.delayed = append(m.delayed, id)
	slices.SortStableFunc(m.delayed, func(a, b int) int { return cmp.Compare(m.tasks[a].since, m.tasks[b].since) })
}

func (m *model) armOnCalendar(id int) {
	t := &m.tasks[id]
	if next, more := t.nextOnCalendar(m.now); more {
		m.arm(id, next)
	} else {
		m.end(id, ok)
	}
}

// nextOnCalendar is the test's calendar: every multiple of the period, up to a last time.
func (r request) nextOnCalendar(after time.Duration) (next time.Duration, more bool) {
	next = later(after.Truncate(r.period), r.period)
	return next, next <= r.last
}

// whyJobEnds says why a periodic job will not run again, if there is a reason.
func (m *model) whyJobEnds(t *task) outcome {
	switch {
	case t.lastRun:
		return canceled
	case m.roots[t.from.root].err != "":
		return m.roots[t.from.root].err
	case m.state == executor.StateShutdown:
		return shutDown
	case m.state == executor.StateStop:
		return stopped
	}
	return m.doom(t)
}

// repeat decides what follows a run of a periodic job.
func (m *model) repeat(id int) {
	m.disown(id)
	t := &m.tasks[id]
	switch why := m.whyJobEnds(t); {
	case why != "":
		m.end(id, why)
	case t.kind == onCalendar:
		m.armOnCalendar(id)
	case t.kind == fixedDelay:
		m.arm(id, later(m.now, t.period))
	default:
		// The first point of the grid after the run's start, or the last one missed during the run.
		onGrid := func(at time.Duration) time.Duration { return t.since + (at - t.since).Truncate(t.period) }
		m.arm(id, max(later(onGrid(t.started), t.period), onGrid(m.now)))
	}
}
