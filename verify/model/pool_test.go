package model

import (
	"cmp"
	"slices"

	"github.com/executor/executor"
)

// This file models admission, workers and the end of a task.

func (m *model) workers() int { return m.busy + m.free + len(m.idle) }

func (m *model) addWorker() {
	m.idle = append(m.idle, m.now)
	m.totals.Largest = max(m.totals.Largest, m.workers())
}

func (m *model) add(r request) int {
	m.tasks = append(m.tasks, task{request: r, parent: r.from.task, bound: r.from.bound, canceled: m.forbids(r.from), since: m.now})
	return len(m.tasks) - 1
}

func (m *model) submit(id int) {
	t := &m.tasks[id]
	switch {
	case t.kind.periodic():
		m.startJob(id)
	case t.kind.hasKey() && m.zeroKeyLimit:
		m.refuse(id, invalid)
	case m.doom(t) != "":
		m.refuse(id, m.doom(t))
	case t.kind == groupMember && m.groups[t.group].err != "":
		m.refuse(id, canceled)
	case !m.isOpenTo(t):
		m.reject(id, shutDown)
	case t.kind.scheduled():
		m.arm(id, later(m.now, t.delay))
	case t.kind.gated():
		m.submitLimited(id)
	case m.hasRoom():
		m.accept(id)
		m.place(id)
	case t.kind == batchMember:
		t.phase = cleared
	default:
		m.applyPolicy(id)
	}
}

// isOpenTo reports whether the pool's state lets it accept the task. A running task may finish its job during Shutdown.
func (m *model) isOpenTo(t *task) bool {
	return m.state == executor.StateRunning || m.state == executor.StateShutdown && t.kind.subtask() && m.actsForTask(t.from)
}

func (m *model) accept(id int) {
	m.totals.Accepted++
	m.tasks[id].answer = ok
	m.finishing = m.state == executor.StateShutdown
}

// answerOf is what the submitter has heard so far.
func (m *model) answerOf(id int) outcome {
	if m.submitterLends(id) {
		return ""
	}
	return m.tasks[id].answer
}

func (m *model) reject(id int, why outcome) {
	m.totals.Rejected++
	m.refuse(id, why)
}

func (m *model) refuse(id int, why outcome) {
	m.tasks[id].answer = why
	m.end(id, why)
}

func (m *model) hasRoom() bool {
	return len(m.idle) > 0 || m.workers() < m.max || len(m.queue) < m.capacity
}

// wantedWorkers is how many there must be before a task is left waiting.
func (m *model) wantedWorkers() int {
	if m.growFirst {
		return m.max
	}
	return max(m.core, 1)
}

func (m *model) queuesNext() bool {
	return len(m.queue) < m.capacity && m.workers() >= m.core && (!m.growFirst || m.workers() >= m.max)
}

// mayAdmit is false while a worker is about to make room: the pool neither grows nor refuses before it has.
func (m *model) mayAdmit() bool {
	return m.workers() < m.core || m.queuesNext() ||
		len(m.arrivals) == 0 || len(m.idle) == 0 && m.workers() > 0
}

// place gives a task to the queue or to a worker. There must be room.
func (m *model) place(id int) {
	if m.queuesNext() {
		m.enqueue(id)
		return
	}
	if m.workers() < m.core || len(m.idle) == 0 {
		m.addWorker()
		m.tasks[id].awaitsSetup = m.workerSetup
	}
	m.wake(id)
}

// wake gives a task to the worker that went idle last.
func (m *model) wake(id int) {
	m.idle = m.idle[:len(m.idle)-1]
	m.take(id)
}

func (m *model) take(id int) {
	m.assign(id, onWorker, true)
	m.busy++
}

func (m *model) assign(id int, to runner, seesSetup bool) {
	m.withdraw(id)
	t := &m.tasks[id]
	t.phase, t.runner, t.seesSetup = taken, to, seesSetup && m.workerSetup
}

func (m *model) enqueue(id int) {
	m.withdraw(id)
	m.tasks[id].phase = queued
	at := len(m.queue)
	switch m.queueKind {
	case userStack:
		at = 0
	case priorityQueue:
		for at > 0 && m.tasks[m.queue[at-1]].priority < m.tasks[id].priority {
			at--
		}
	}
	m.queue, m.arrivals = slices.Insert(m.queue, at, id), append(m.arrivals, id)
}

// setBeside is for an accepted task, which the queue may not refuse.
func (m *model) setBeside(id int) {
	m.withdraw(id)
	m.tasks[id].phase, m.arrivals = beside, append(m.arrivals, id)
}

func (m *model) withdraw(id int) {
	m.queue, m.arrivals = without(m.queue, id), without(m.arrivals, id)
	m.held, m.delayed = without(m.held, id), without(m.delayed, id)
}

func (m *model) applyPolicy(id int) {
	t := &m.tasks[id]
	switch m.policy {
	case abort:
		m.reject(id, saturated)
	case userVeto:
		m.reject(id, vetoed)
	case userPanic:
		m.reject(id, panicked)
	case block:
		t.phase = blocked
	case callerRuns:
		m.accept(id)
		m.assign(id, onCaller, t.from.inside && m.tasks[t.from.task].seesSetup)
		t.answer = ""
	case discard, userIgnore:
		m.accept(id)
		m.drop(id, discarded)
	case userDiscardAndVeto:
		m.accept(id)
		m.drop(id, discarded)
		m.report(handled(vetoed))
	case userDetach:
		m.accept(id)
		m.countDrop(discarded)
		m.assign(id, detached, false)
	case discardOldest:
		m.accept(id)
		victim := m.victim(id)
		m.drop(victim, discarded)
		if victim != id {
			m.enqueue(id)
		}
	}
}

// victim is the task that DiscardOldest drops when newcomer finds no room.
func (m *model) victim(newcomer int) int {
	if len(m.queue) == 0 || len(m.queue) > m.capacity {
		return newcomer
	}
	if m.queueKind != priorityQueue {
		return m.queue[0]
	}
	return slices.MinFunc(append(slices.Clone(m.queue), newcomer), func(a, b int) int {
		return cmp.Compare(m.tasks[a].priority, m.tasks[b].priority)
	})
}

// admissible lists the blocked submitters' tasks, any of which may be next.
func (m *model) admissible() []int {
	return m.ids(func(t *task) bool { return t.phase == blocked && m.doom(t) == "" && m.isOpenTo(t) })
}

func (m *model) admissionMoves() (moves []move) {
	if !m.hasRoom() || !m.mayAdmit() {
		return nil
	}
	for _, id := range m.admissible() {
		moves = append(moves, func(m *model) {
			m.tasks[id].justLetIn = m.actsForTask(m.tasks[id].from)
			m.accept(id)
			m.place(id)
		})
	}
	return moves
}

// upNext lists the tasks that a worker may take now.
func (m *model) upNext() []int {
	i := slices.IndexFunc(m.arrivals, func(id int) bool { return m.tasks[id].phase == beside })
	switch {
	case i < 0:
		return m.queue[:min(len(m.queue), 1)]
	case len(m.queue) == 0:
		return append(m.admissible(), m.arrivals[i]) // or else they could starve
	case m.queueKind == priorityQueue || m.queueKind == userStack || m.queueKind == userWrapper:
		return []int{m.queue[0], m.arrivals[i]}
	default:
		return m.arrivals[:1]
	}
}

func (m *model) workerMoves() (moves, optional []move) {
	for _, id := range m.ids(func(t *task) bool { return t.phase == returning }) {
		moves = append(moves, func(m *model) { m.wrapUp(id, m.tasks[id].how, ending{}) })
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == taken }) {
		moves = append(moves, func(m *model) { m.runOrDrop(id) })
		if m.tasks[id].awaitsSetup && len(m.idle) > 0 {
			moves = append(moves, func(m *model) { // an idle worker gets there first, and the new one is idle instead
				m.idle[len(m.idle)-1] = m.now
				m.runOrDrop(id)
			})
		}
	}
	if m.workers() > m.max {
		return append(moves, m.surplusMoves()...), nil
	}
	for _, id := range m.upNext() {
		if m.free > 0 && !m.passedOver {
			moves = append(moves, func(m *model) {
				// Loans and tasks take turns, except that a worker which has just been set up owes a task its start.
				m.passedOver = m.anyRecalled() && !m.workerSetup
				if m.tasks[id].phase == blocked {
					m.accept(id)
				}
				m.free--
				m.take(id)
			})
		}
		if len(m.idle) > 0 && m.tasks[id].phase != blocked {
			moves = append(moves, func(m *model) { m.wake(id) })
		}
	}
	if len(m.arrivals) > len(m.idle) && m.workers() < m.wantedWorkers() {
		moves = append(moves, (*model).addWorker)
	}
	if len(m.arrivals) > 0 {
		return moves, nil
	}
	if m.free > 0 {
		moves = append(moves, func(m *model) { m.free, m.idle = m.free-1, append(m.idle, m.now) })
	}
	if m.retirement() <= m.now {
		moves = append(moves, func(m *model) { m.idle = m.idle[1:] })
	} else if n := len(m.idle); n > 0 && m.idle[n-1] == m.now && m.workerSetup && m.state != executor.StateRunning {
		optional = append(optional, func(m *model) { m.idle = m.idle[:n-1] }) // It has no task to be set up for.
	}
	return moves, optional
}

// surplusMoves has a worker above the maximum leave.
func (m *model) surplusMoves() []move {
	switch {
	case m.free > 0:
		return []move{func(m *model) { m.free-- }}
	case len(m.idle) > 0:
		return []move{func(m *model) { m.idle = m.idle[1:] }}
	}
	return nil
}

func (m *model) runOrDrop(id int) {
	t := &m.tasks[id]
	if m.doom(t) != "" {
		m.dropForContext(id)
		m.vacate(id)
		return
	}
	t.phase, t.started, t.awaitsSetup, t.ctx, t.lastErr = running, m.now, false, ending{}, ""
	t.runs++
	if t.runner != detached {
		m.hook(began(m.now - t.since))
	}
}

// finish has a running task return, panic or exit.
func (m *model) finish(id int, how outcome) {
	t := &m.tasks[id]
	cutShort, followed := t.ctx, slices.ContainsFunc(m.roots, func(r root) bool { return r.follows() && r.task == id })
	m.endByReturning(id)
	if followed && t.runner != detached {
		t.phase, t.how = returning, how // What the end of those contexts sets off may overtake the rest.
	} else {
		m.wrapUp(id, how, cutShort)
	}
}

// wrapUp is what a runner does after a task, whose context had the given ending before.
func (m *model) wrapUp(id int, how outcome, cutShort ending) {
	t := &m.tasks[id]
	if t.runner == detached {
		m.end(id, how)
		return
	}
	t.phase = over
	m.vacate(id)
	m.hook(ran(m.now-t.started, how))
	m.totals.Completed++
	abrupt := how == panicked || how == exited
	if abrupt {
		m.totals.Panicked++
	} else if how != ok {
		m.totals.Failed++
	}
	// A job that only says that its context has ended has stopped in an orderly way.
	if abrupt || t.kind.job() && how != ok && how != cutShort.err {
		m.report(handled(how))
	}
	switch {
	case t.kind.periodic():
		m.repeat(id)
	case how != ok && !abrupt && m.mayRetry(t):
		m.retry(id, how)
	case t.kind == groupMember && how == canceled && cutShort.cause == stopped:
		m.end(id, joined([]outcome{canceled, stopped}))
	default:
		m.end(id, how)
	}
}

// vacate frees the runner of a task that is over, unless a wait is still using its place. A loan ends by a move of its own.
func (m *model) vacate(id int) {
	switch t := &m.tasks[id]; {
	case t.hasRunner(), m.placeIsLent(id):
	case t.runner == onWorker:
		m.busy--
		m.free++
	case t.runner == onCaller:
		t.answer = ok
	}
}

// drop ends a task that was accepted and has not started.
func (m *model) drop(id int, why outcome) {
	m.countDrop(why)
	if why == discarded && m.tasks[id].kind == keyed {
		m.report(handled(why))
	}
	m.end(id, why)
}

func (m *model) countDrop(why outcome) {
	if why == discarded {
		m.totals.Discarded++
	} else {
		m.totals.Canceled++
	}
	m.hook(dropped(why))
}

func (m *model) end(id int, result outcome) {
	m.withdraw(id)
	t := &m.tasks[id]
	t.phase, t.result = over, result
	switch {
	case t.kind == batchMember && result == ok:
		m.endRace(id)
	case t.kind != groupMember || result == ok || m.groups[t.group].err != "":
	case t.runs > 0 && t.lastErr == "":
		m.failGroup(t.group, result) // before its worker can start another member
	default:
		t.phase = failing
	}
}
