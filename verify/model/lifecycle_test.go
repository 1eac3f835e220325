package model

import (
	"cmp"
	"slices"
	"time"

	"github.com/executor/executor"
)

// This file models contexts, cancellation, tuning and shutdown.

// errOf says why the context has ended, if it has. That its task returned is no reason.
func (m *model) errOf(from origin) outcome {
	if from.task != none {
		return m.tasks[from.task].ctxErr
	}
	return m.roots[from.root].err
}

func (m *model) endRoot(i int, why outcome) {
	m.roots[i].err = cmp.Or(m.roots[i].err, why)
	for _, id := range m.ids(func(t *task) bool { return t.from.root == i }) {
		m.tasks[id].ctxErr = cmp.Or(m.tasks[id].ctxErr, why)
	}
}

func (m *model) interrupt(id int) {
	if t := &m.tasks[id]; t.phase != over {
		t.ctxErr = cmp.Or(t.ctxErr, canceled)
	}
}

// conclude draws the consequences whose order does not matter.
func (m *model) conclude() {
	// Whether a task that is let go finds room in the queue depends on how many have been dropped by then.
	orderMatters := m.count(func(t *task) bool { return t.phase == held || t.phase == atLimit }) > 0
	for !orderMatters && len(m.doomed()) > 0 {
		m.dropForContext(m.doomed()[0])
	}
	if m.state != executor.StateRunning && m.state != executor.StateTerminated &&
		m.quiet() && len(m.delayed) == 0 && m.workers() == 0 {
		m.state = executor.StateTerminated
		m.hook(terminated)
	}
}

func (m *model) doomed() []int {
	return m.ids(func(t *task) bool { return t.pending() && t.ctxErr != "" })
}

func (m *model) dropForContext(id int) {
	t := &m.tasks[id]
	if (t.kind == executeContext || t.kind == keyed) && !m.warned {
		m.warned = true
		m.report(handled(t.ctxErr))
	}
	m.drop(id, t.ctxErr)
}

// cancelMoves drops tasks whose contexts have ended, and sends away submitters that wait in vain.
func (m *model) cancelMoves() (moves []move) {
	for _, id := range m.doomed() {
		moves = append(moves, func(m *model) { m.dropForContext(id) })
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == blocked || t.phase == atLimit }) {
		switch t := m.tasks[id]; {
		case t.ctxErr != "" && (t.kind == executeContext || t.kind == submit):
			moves = append(moves, func(m *model) { m.reject(id, t.ctxErr) }) // it is the policy's error
		case t.ctxErr != "":
			moves = append(moves, func(m *model) { m.refuse(id, t.ctxErr) })
		case m.state != executor.StateRunning:
			moves = append(moves, func(m *model) { m.reject(id, shutDown) })
		}
	}
	return moves
}

// quiet reports whether no task of the pool runs or waits.
func (m *model) quiet() bool {
	return m.count(func(t *task) bool {
		return t.waiting() || t.phase == taken || t.phase == running && t.runner != detached
	}) == 0
}

// cancel models Cancel on a future or a job.
func (m *model) cancel(id int) bool {
	t := &m.tasks[id]
	if t.pending() {
		m.drop(id, canceled)
		return true
	}
	live := t.kind.periodic() && t.phase == running && t.ctxErr == "" && m.state == executor.StateRunning
	if live {
		t.ending = canceled
	}
	m.interrupt(id)
	return live
}

func (m *model) shutdown() {
	if m.state != executor.StateRunning {
		return
	}
	m.state = executor.StateShutdown
	for _, id := range m.ids(func(t *task) bool {
		return t.kind.periodic() && t.pending() || m.cancelDelayed && t.phase == delayed
	}) {
		m.drop(id, shutDown)
	}
}

// stop models ShutdownNow. Only part of the order of the tasks that it hands back is promised,
// so stop returns the pool's list if that is a right one.
func (m *model) stop(got []int) []int {
	waiting, notDue := m.ids((*task).waiting), slices.Clone(m.delayed)
	chains := [][]int{slices.Clone(m.queue)}
	for key := range keys {
		otherwise := func(id int) bool { return m.tasks[id].kind != keyed || m.tasks[id].key != key }
		chains = append(chains, slices.DeleteFunc(slices.Concat(m.arrivals, m.held), otherwise))
	}

	m.state = max(m.state, executor.StateStop)
	want := slices.Concat(waiting, notDue)
	for _, id := range want {
		m.drop(id, stopped)
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == running && t.runner != detached }) {
		m.tasks[id].stopped = m.tasks[id].stopped || m.tasks[id].ctxErr == ""
		m.interrupt(id)
	}

	if len(got) != len(want) || !sameSet(got[:len(waiting)], waiting) || !sameSet(got[len(waiting):], notDue) {
		return want
	}
	for _, chain := range chains {
		inChain := slices.DeleteFunc(slices.Clone(got), func(id int) bool { return !slices.Contains(chain, id) })
		if !slices.Equal(inChain, chain) {
			return append(chain, none) // unlike any list of the pool's, and shows the order that was broken
		}
	}
	return got
}

func sameSet(a, b []int) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func (m *model) prestart() (started int) {
	for ; m.state == executor.StateRunning && m.workers() < m.core; started++ {
		m.addWorker()
	}
	return started
}

func (m *model) resize(core, maxSize int) outcome {
	if core < 0 || maxSize < 1 || maxSize < core || m.preset == newSingle {
		return invalid
	}
	m.core, m.max = core, maxSize
	return ok
}

func (m *model) setKeepAlive(d time.Duration) outcome {
	if d < 0 {
		return invalid
	}
	m.keepAlive = d
	return ok
}

func (m *model) setQueueCapacity(n int) outcome {
	if n < 0 || m.queueKind == userStack || m.queueKind == userWrapper {
		return invalid
	}
	m.capacity = n
	return ok
}
