package model

import (
	"slices"
	"strings"

	"github.com/executor/executor"
)

// This file models Keyed and Group, which hold tasks back from the pool.

const keys = 3

type group struct {
	limit  int     // negative for no limit
	err    outcome // the first
	waited bool    // Wait has been called
}

// underLimit reports whether the Keyed or Group has room for a task whose submitter can be made to wait.
func (m *model) underLimit(t *task) bool {
	passes := m.hasTurn(t) && !slices.ContainsFunc(m.held, func(id int) bool { return sameLine(&m.tasks[id], t) })
	if !t.kind.hasKey() {
		return passes
	}
	unstarted := m.count(func(o *task) bool { return o.kind.hasKey() && o.runs == 0 && (o.waiting() || o.phase == taken) })
	return unstarted < m.keyedCapacity || passes && m.hasFreeWorker()
}

// hasFreeWorker reports whether one more task of the Keyed would start at once.
func (m *model) hasFreeWorker() bool {
	if slices.ContainsFunc(m.held, func(id int) bool { return m.tasks[id].kind.hasKey() && m.hasTurn(&m.tasks[id]) }) {
		return false // That one goes to the pool first.
	}
	places := min(max(m.workers(), m.wantedWorkers()), m.max)
	growsForEach := m.capacity == 0 && m.hasBuiltinQueue() && len(m.arrivals) == 0 && m.workers() < m.max
	return len(m.arrivals) < places-m.busy-m.free || growsForEach
}

func (m *model) limitKeys(n int) {
	if m.zeroKeyLimit = n == 0; n != 0 {
		m.keyLimit = n
	}
}

// hasTurn reports whether the task's key or group is below the limit.
func (m *model) hasTurn(t *task) bool {
	limit := m.keyLimit
	if t.kind == groupMember {
		limit = m.groups[t.group].limit
	}
	return limit < 0 || limit > m.count(func(o *task) bool {
		metShutdown := o.kind == groupMember && o.phase == turnedAway && o.result == shutDown // That was past the limit.
		return sameLine(o, t) && (metShutdown || o.hasRunner() || slices.Contains([]phase{cleared, blocked, delayed, beside, queued, failing}, o.phase))
	})
}

func sameGate(a, b *task) bool {
	return a.kind.hasKey() && b.kind.hasKey() || a.kind == b.kind && a.group == b.group
}
func sameLine(a, b *task) bool { return sameGate(a, b) && a.key == b.key }

// exempt reports whether the submitter might wait for itself, as a running task of the Keyed or Group or its descendant.
func (m *model) exempt(t *task) bool {
	return m.actsForTask(t.from) && m.runningAncestor(t.from.task, func(o *task) bool { return sameGate(o, t) }) != none
}

func (m *model) submitLimited(id int) {
	if t := &m.tasks[id]; m.exempt(t) {
		m.hold(id)
	} else {
		t.phase = atLimit // until a release move, which may come at once
	}
}

func (m *model) hold(id int) {
	m.accept(id)
	m.tasks[id].phase = held
	m.held = append(m.held, id)
}

// pass lets in a task whose submitter waited at the limit. Only a member needs room in the pool too.
func (m *model) pass(id int) {
	t := &m.tasks[id]
	if t.phase == atLimit {
		t.justLetIn, t.offered = t.justLetIn || m.actsForTask(t.from), m.now
	}
	switch {
	case t.kind.hasKey():
		m.hold(id)
	case m.hasRoom():
		m.accept(id)
		m.place(id)
	default:
		t.phase = cleared
	}
}

// release lets a task go that was accepted earlier, and so cannot be refused.
func (m *model) release(id int) {
	if m.hasRoom() {
		m.place(id)
	} else {
		m.setBeside(id)
	}
}

func (m *model) releaseMoves() (moves []move) {
	for i, id := range m.held {
		t := &m.tasks[id]
		first := !slices.ContainsFunc(m.held[:i], func(other int) bool { return sameLine(&m.tasks[other], t) })
		if first && m.hasTurn(t) && m.mayAdmit() {
			moves = append(moves, func(m *model) { m.release(id) })
		}
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == failing }) {
		moves = append(moves, func(m *model) {
			m.tasks[id].phase = over
			m.failGroup(m.tasks[id].group, m.tasks[id].result)
		})
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == atLimit && m.doom(t) == "" && m.isOpenTo(t) && m.underLimit(t) }) {
		if m.tasks[id].kind.hasKey() || m.mayAdmit() {
			moves = append(moves, func(m *model) { m.pass(id) })
		}
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == cleared }) {
		if m.submitterLends(id) {
			continue
		}
		moves = append(moves, func(m *model) {
			m.tasks[id].phase = blocked
			m.finishing = m.finishing || m.state == executor.StateShutdown && m.isOpenTo(&m.tasks[id])
		})
		if m.hasRoom() && m.mayAdmit() && m.isOpenTo(&m.tasks[id]) {
			moves = append(moves, func(m *model) { m.pass(id) }) // If it is doomed by now, it is accepted and dropped.
		}
	}
	return moves
}

// withThoseAhead lists the task, and while it is held, the others of its key.
func (m *model) withThoseAhead(id int) []int {
	if t := &m.tasks[id]; t.phase == held {
		return m.ids(func(other *task) bool { return sameLine(other, t) })
	}
	return []int{id}
}

func (m *model) members(g int) []int {
	return m.ids(func(t *task) bool { return t.kind == groupMember && t.group == g })
}

func (m *model) failGroup(g int, why outcome) {
	if m.groups[g].err != "" {
		return
	}
	m.groups[g].err = why
	var cause outcome
	if strings.Contains(string(why), string(stopped)) {
		cause = stopped
	}
	for _, id := range m.members(g) {
		m.abort(id, cause)
	}
}
