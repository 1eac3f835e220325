package model

import (
	"slices"

	"github.com/executor/executor"
)

// This file models Keyed and Group, which hold tasks back from the pool.

const keys = 3

type group struct {
	limit  int     // negative for no limit
	err    outcome // the first
	waited bool    // Wait has been called
}

// underLimit reports whether the Keyed or Group has room for a task from outside the pool.
func (m *model) underLimit(t *task) bool {
	if t.kind == keyed {
		return m.count(func(o *task) bool { return o.kind == keyed && (o.waiting() || o.phase == taken) }) < m.keyedCapacity
	}
	return m.hasTurn(t)
}

// hasTurn reports whether the task's key is free, or its group below the limit.
func (m *model) hasTurn(t *task) bool {
	limit := 1
	if t.kind == groupMember {
		limit = m.groups[t.group].limit
	}
	return limit < 0 || limit > m.count(func(o *task) bool {
		return sameLine(o, t) && slices.Contains([]phase{blocked, beside, queued, taken, running, failing}, o.phase)
	})
}

func sameLine(a, b *task) bool { return a.kind == b.kind && a.key == b.key && a.group == b.group }

func (m *model) submitLimited(id int) {
	switch t := &m.tasks[id]; {
	case !t.from.inside && !m.underLimit(t):
		t.phase = atLimit
	case !t.from.inside && t.kind == groupMember:
		t.phase = blocked // until an admission move, which may come at once
	default:
		m.accept(id)
		t.phase = held
		m.held = append(m.held, id)
	}
}

// release lets a task go that was accepted earlier, and so cannot be refused.
func (m *model) release(id int) {
	if m.state == executor.StateRunning && m.hasRoom() {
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
	if m.state != executor.StateRunning {
		return moves
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == atLimit && t.ctxErr == "" && m.underLimit(t) }) {
		moves = append(moves, func(m *model) { m.submitLimited(id) })
	}
	return moves
}

func (m *model) members(g int) []int {
	return m.ids(func(t *task) bool { return t.kind == groupMember && t.group == g })
}

func (m *model) failGroup(g int, why outcome) {
	if m.groups[g].err != "" {
		return
	}
	m.groups[g].err = why
	for _, id := range m.members(g) {
		m.interrupt(id)
	}
}
