package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/executor/executor"
)

// This file models the waits that lend the place of a running task to a task that they want.

// On a pool with set-up, a wait that may soon be over holds out this long before it starts a stand-in.
const patience = time.Second

// A waiter is a call, the submitter of a task, or a batch that is submitting one. The other field may be none.
type waiter struct{ call, task int }

type wait struct {
	by      waiter
	from    origin
	wants   []int
	group   int  // none, or the group that fails if its context ends while it runs a task
	partial bool // it may be over before a task that it wants is
	stale   bool // it is over, but may have been about to lend
}

// A loan lasts until its task has left the lender's place.
type loan struct {
	by        waiter
	from      origin // its task is the lender
	task      int
	group     int  // none, or the group that fails if the wait's context ends
	recalled  bool // the wait is over, and wants a worker's place for the stand-in
	abandoned bool // the wait has seen its context end
}

// A hesitation is that of a wait which counts on the other workers, so as to spare a set-up.
type hesitation struct {
	by       waiter
	earliest time.Duration // for a stand-in
	latest   time.Duration // for a loan of either sort, or 0 while the wait could make none
}

// waits lists those in progress that have a task's context, and could want a task.
func (m *model) waits() (waits []wait) {
	for id := range m.tasks {
		t := &m.tasks[id]
		if t.from.task == none || t.kind == batchMember || !t.waitsForRoom() && !t.justLetIn {
			continue
		}
		w := wait{by: waiter{none, id}, from: t.from, wants: []int{id}, group: none, partial: true, stale: !t.waitsForRoom()}
		if t.phase != blocked && t.kind.gated() {
			w.wants = m.ids(func(other *task) bool { return sameGate(other, t) })
			if t.kind == groupMember {
				w.group = t.group
			}
		}
		waits = append(waits, w)
	}
	for i := range m.calls {
		if c := &m.calls[i]; c.from.task != none && !c.returned {
			waits = append(waits, m.waitOf(c))
			if c.sent > 0 && m.tasks[c.tasks[c.sent-1]].justLetIn && c.verdict == "" {
				last := c.tasks[c.sent-1]
				waits = append(waits, wait{by: waiter{i, last}, from: c.from, wants: []int{last}, group: none, partial: true, stale: true})
			}
		}
	}
	return waits
}

func (m *model) loanWhere(wanted func(loan) bool) *loan {
	if i := slices.IndexFunc(m.loans, wanted); i >= 0 {
		return &m.loans[i]
	}
	return nil
}

func (m *model) loanTo(id int) *loan { return m.loanWhere(func(l loan) bool { return l.task == id }) }

func (m *model) placeIsLent(id int) bool {
	return m.loanWhere(func(l loan) bool { return l.from.task == id }) != nil
}

// A waiter cannot go on while it lends.
func (m *model) submitterLends(id int) bool {
	return m.loanWhere(func(l loan) bool { return l.by.task == id }) != nil
}

func (m *model) callLends(c *call) bool {
	return m.loanWhere(func(l loan) bool { return l.by.call == c.id }) != nil
}

func (m *model) lends(by waiter) bool {
	return m.loanWhere(func(l loan) bool { return l.by == by || by.call != none && l.by.call == by.call }) != nil
}

func (m *model) standIns() (n int) {
	for _, l := range m.loans {
		if m.tasks[l.task].runner == onStandIn {
			n++
		}
	}
	return n
}

// neglected reports whether the task could start, but no worker is idle and the pool would start none for it.
func (m *model) neglected(t *task) bool {
	if len(m.idle) > 0 || m.workers() < m.wantedWorkers() || m.doom(t) != "" {
		return false
	}
	return t.phase == queued || t.phase == beside || t.phase == blocked && !m.hasRoom() && m.isOpenTo(t)
}

// borrowers lists the tasks that the wait has reason to run now.
func (m *model) borrowers(w wait) []int {
	if !m.actsForTask(w.from) || m.errOf(w.from) != "" || m.lends(w.by) || m.state >= executor.StateStop {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(w.wants), func(id int) bool { return !m.neglected(&m.tasks[id]) })
}

// loanMoves starts loans. The optional moves are those that a wait is free to put off.
func (m *model) loanMoves() (moves, optional []move) {
	for _, w := range m.waits() {
		borrowers := m.borrowers(w)
		if len(borrowers) == 0 {
			continue
		}
		lend := func(how runner) (moves []move) {
			for _, id := range borrowers {
				if !m.placeIsLent(w.from.task) {
					moves = append(moves, func(m *model) { m.lend(w, id, how) })
				}
			}
			return moves
		}
		h := m.hesitationOf(w.by)
		var must, may []move
		switch {
		case !w.from.inside && m.preset == newSingle: // Its task may be at work, and only one may be.
		case !w.from.inside && m.workerSetup: // The set-up belongs to the task's goroutine.
			must = lend(onStandIn)
		case !w.partial || m.max == 1 && h == nil:
			must = lend(onWaiter)
		case !m.workerSetup:
			must = lend(onStandIn)
		default:
			if m.max == 1 || m.lostPatience || m.mayAllWait() {
				may = lend(onWaiter)
			}
			if h != nil && h.earliest <= m.now {
				may = append(may, lend(onStandIn)...)
			}
			hesitate := func(m *model) { m.hesitate(w.by) }
			if h == nil || h.latest == 0 {
				must = []move{hesitate}
			} else if h.latest <= m.now {
				must, may = may, nil
				if slices.ContainsFunc(w.wants, func(id int) bool { return m.tasks[id].runs > 0 && m.tasks[id].started == m.now }) {
					may = []move{hesitate} // Its stand-in may have come for that task too late.
				}
			}
		}
		if w.stale {
			must, may = nil, append(may, must...)
		}
		moves, optional = append(moves, must...), append(optional, may...)
	}
	return moves, optional
}

// reviewWaits begins a step. A wait that could make no loan is in no hurry to.
func (m *model) reviewWaits() {
	for id := range m.tasks {
		m.tasks[id].justLetIn = false
	}
	for _, w := range m.waits() {
		if h := m.hesitationOf(w.by); h != nil && (len(m.borrowers(w)) == 0 || m.placeIsLent(w.from.task)) {
			h.latest = 0
		}
	}
	m.mostSleepers, m.repaid = 0, false
	m.trackWaits()
}

// trackWaits follows what a pool with set-up goes by when it chooses between a stand-in and the waiter's goroutine.
func (m *model) trackWaits() {
	if !m.workerSetup {
		return
	}
	waits, sleepers := m.waits(), 0
	for _, l := range m.loans {
		if l.from.inside && m.tasks[l.task].runner == onStandIn || m.tasks[l.from.task].phase == over {
			sleepers++
		}
	}
	for _, w := range waits {
		if w.from.inside && !m.lends(w.by) {
			sleepers++
		}
	}
	m.mostSleepers = max(m.mostSleepers, sleepers)
	m.hesitations = slices.DeleteFunc(m.hesitations, func(h hesitation) bool {
		m.lostPatience = m.lostPatience || h.earliest <= m.now
		return !m.lends(h.by) && !slices.ContainsFunc(waits, func(w wait) bool { return w.by == h.by })
	})
}

// mayAllWait reports whether perhaps no worker will come free. A wait counts until its goroutine has run again.
func (m *model) mayAllWait() bool { return m.mostSleepers >= m.busy+m.standIns() }

func (m *model) hesitationOf(by waiter) *hesitation {
	if i := slices.IndexFunc(m.hesitations, func(h hesitation) bool { return h.by == by }); i >= 0 {
		return &m.hesitations[i]
	}
	return nil
}

func (m *model) hesitate(by waiter) {
	if h := m.hesitationOf(by); h != nil {
		h.latest = m.now + patience
		return
	}
	m.hesitations = append(m.hesitations, hesitation{by, m.now + patience, m.now + patience})
	slices.SortFunc(m.hesitations, func(a, b hesitation) int { return cmp.Or(a.by.call-b.by.call, a.by.task-b.by.task) })
}

// stopHesitating is for a waiter whose next wait, if it has one, starts afresh.
func (m *model) stopHesitating(by waiter) {
	m.hesitations = slices.DeleteFunc(m.hesitations, func(h hesitation) bool { return h.by == by })
}

func (m *model) lend(w wait, id int, how runner) {
	l := loan{by: w.by, from: w.from, task: id, group: w.group}
	at, _ := slices.BinarySearchFunc(m.loans, id, func(l loan, id int) int { return l.task - id })
	m.loans = slices.Insert(m.loans, at, l)
	if m.tasks[id].phase == blocked {
		m.accept(id)
	}
	if how == onWaiter {
		m.stopHesitating(w.by)
	}
	m.assign(id, how, how == onStandIn || m.tasks[w.from.task].seesSetup)
}

// repaymentMoves has each lender attend to its context, and to getting its place back.
func (m *model) repaymentMoves() (moves, optional []move) {
	for i, l := range m.loans {
		if !l.abandoned && m.errOf(l.from) != "" {
			moves = append(moves, func(m *model) { m.abandon(&m.loans[i]) })
		}
		if !l.abandoned && !l.recalled && m.tasks[l.task].runner == onStandIn {
			recall := func(m *model) { m.loans[i].recalled = true }
			if m.couldGoOn(l.by) {
				moves = append(moves, recall)
			} else if m.hesitationOf(l.by) != nil || l.by.task == none && m.calls[l.by.call].invokes() {
				optional = append(optional, recall) // The wait may tire of its stand-in, or be for one task at a time.
			}
		}
		if m.tasks[l.task].phase == over && !m.placeIsLent(l.task) {
			moves = append(moves, func(m *model) { m.repay(l.task) })
		}
		if l.recalled && m.workers() <= m.max {
			moves = append(moves, m.takeOverMoves(l.task)...)
		}
	}
	return moves, optional
}

// abandon ends a task that is on the time of a wait whose context has ended.
func (m *model) abandon(l *loan) {
	l.abandoned = true
	switch why := m.endingOf(l.from); {
	case m.outlived(l.from), m.state >= executor.StateStop: // A return cancels nothing, and a stop needs no help.
	case m.tasks[l.task].phase == over && m.tasks[l.task].runner == onWaiter: // The wait fails its group once it can go on.
	case l.group != none:
		m.failGroup(l.group, why.err)
	default:
		m.abort(l.task, why.cause)
	}
}

// couldGoOn reports whether nothing but its loan keeps the waiter.
func (m *model) couldGoOn(by waiter) bool {
	if by.task != none && (!m.tasks[by.task].waitsForRoom() || m.mustNoticeShutdown(&m.tasks[by.task])) {
		return true
	}
	return by.call != none && m.hasNews(&m.calls[by.call])
}

// takeOverMoves makes a stand-in one of the workers, in the place of one that has no task, or else as one more.
func (m *model) takeOverMoves(id int) (moves []move) {
	instead := func(leave move) {
		moves = append(moves, func(m *model) {
			leave(m)
			m.busy++
			m.totals.Largest = max(m.totals.Largest, m.workers())
			m.tasks[id].runner, m.passedOver = onWorker, false
			m.repay(id)
			m.vacate(id)
		})
	}
	if len(m.idle) > 0 {
		instead(func(m *model) { m.idle = m.idle[1:] })
	} else if m.workers() < m.max {
		instead(func(*model) {})
	}
	if m.free > 0 {
		instead(func(m *model) { m.free-- })
	}
	return moves
}

func (m *model) anyRecalled() bool {
	return m.loanWhere(func(l loan) bool { return l.recalled }) != nil
}

func (m *model) repay(id int) {
	l := *m.loanTo(id)
	m.loans = slices.DeleteFunc(m.loans, func(l loan) bool { return l.task == id })
	m.passedOver = m.passedOver && m.anyRecalled()
	if l.by.task == none && l.abandoned {
		m.calls[l.by.call].late = true
	}
	m.repaid = true
	m.vacate(l.from.task)
}
