package model

import (
	"slices"
	"time"

	"github.com/executor/executor"
)

// This file models cancellation, tuning and shutdown.

// conclude draws the consequences whose order does not matter.
func (m *model) conclude() {
	// Whether a task that is still to come finds room, or goes first, depends on how many have been dropped by then.
	toCome := m.count(func(t *task) bool {
		comesAgain := t.paused() && t.since <= m.now || t.phase == returning && t.runs <= t.retries
		return comesAgain || t.waitsForRoom() || t.phase == cleared || t.phase == held || t.phase == unsent && !t.canceled
	})
	noneToWake := len(m.idle) == 0 && m.workers() >= m.wantedWorkers()
	roomAtTheEnd := toCome <= m.capacity-len(m.queue) && m.queueKind != userStack && m.queueKind != priorityQueue
	for _, id := range m.doomed() {
		t := &m.tasks[id]
		r, gated := m.roots[t.from.root], t.kind.gated()
		reasonIsFinal := !r.follows() && !r.expired(m.now)
		if reasonIsFinal && noneToWake && (toCome == 0 || !gated && roomAtTheEnd) {
			m.dropForContext(id)
		}
	}
	if m.state == executor.StateShutdown && len(m.admissible()) > 0 {
		m.finishing = true
	}
	m.trackWaits()
	if m.state != executor.StateRunning && m.state != executor.StateTerminated &&
		m.quiet() && len(m.delayed) == 0 && m.workers() == 0 {
		m.state = executor.StateTerminated
		m.hook(terminated)
	}
}

func (m *model) doomed() []int {
	return m.ids(func(t *task) bool { return t.pending() && m.doom(t) != "" })
}

func (m *model) dropForContext(id int) {
	t := &m.tasks[id]
	// Work that is cancelled along with its submitter is not lost by mistake.
	if (t.kind == executeContext || t.kind == keyed) && m.roots[t.from.root].err != "" && !m.warned {
		m.warned = true
		m.report(handled(m.doom(t)))
	}
	m.drop(id, m.doom(t))
}

// cancelMoves drops tasks whose contexts have ended, and sends away submitters that wait in vain.
func (m *model) cancelMoves() (moves, optional []move) {
	for _, id := range m.doomed() {
		moves = append(moves, func(m *model) { m.dropForContext(id) })
	}
	for _, id := range m.ids(func(t *task) bool { return t.waitsForRoom() || t.phase == turnedAway }) {
		for _, why := range m.refusals(&m.tasks[id]) {
			t, leave := &m.tasks[id], func(m *model) { m.reject(id, why) }
			switch {
			case m.submitterLends(id):
				if t.phase != turnedAway && (why != shutDown || t.kind != groupMember || m.underLimit(t)) {
					optional = append(optional, func(m *model) { m.tasks[id].phase, m.tasks[id].result = turnedAway, why })
				}
			case why == shutDown && !m.mustNoticeShutdown(t):
				optional = append(optional, leave)
			default:
				moves = append(moves, leave)
			}
		}
	}
	return moves, optional
}

// refusals lists the reasons for which a submitter should stop waiting for room.
func (m *model) refusals(t *task) (reasons []outcome) {
	if t.phase == turnedAway {
		reasons = append(reasons, t.result)
	}
	if why := m.doom(t); why != "" {
		reasons = append(reasons, why)
	}
	if why := m.errOf(t.from); why != "" && !m.outlived(t.from) {
		reasons = append(reasons, why)
	}
	if !m.isOpenTo(t) {
		reasons = append(reasons, shutDown)
	}
	return slices.Compact(reasons)
}

// mustNoticeShutdown makes one exception. A goroutine that began to wait for a running task, with a context that
// outlives that task, may be refused only when its turn comes.
func (m *model) mustNoticeShutdown(t *task) bool {
	leftBehind := m.state == executor.StateShutdown && t.kind.subtask() && !t.from.bound && m.roots[t.from.root].severed
	keptWaiting := t.phase == atLimit && !m.underLimit(t) || t.phase == blocked && !m.hasRoom()
	return !m.isOpenTo(t) && (!leftBehind || !keptWaiting)
}

// quiet reports whether no task of the pool runs or waits.
func (m *model) quiet() bool {
	return m.count(func(t *task) bool {
		return t.waiting() || t.paused() || t.hasRunner() && t.runner != detached
	}) == 0
}

// cancel models Cancel on a future or a job.
func (m *model) cancel(id int) bool {
	t := &m.tasks[id]
	if t.pending() {
		m.drop(id, canceled)
		return true
	}
	live := t.kind.periodic() && t.phase == running && m.whyJobEnds(t) == ""
	t.lastRun = t.lastRun || live
	m.abort(id, "")
	return live
}

func (m *model) shutdown() {
	if m.state != executor.StateRunning {
		return
	}
	m.state = executor.StateShutdown
	for _, id := range m.ids((*task).paused) {
		m.countDrop(shutDown)
		m.end(id, m.tasks[id].lastErr)
	}
	for _, id := range m.ids(func(t *task) bool {
		return t.kind.periodic() && t.pending() || m.cancelDelayed && t.phase == delayed
	}) {
		m.drop(id, shutDown)
	}
}

// stop models ShutdownNow. Only part of the order of the tasks that it hands back is promised,
// so stop returns the pool's list if that is a right one.
func (m *model) stop(got []int) []int {
	waiting := m.ids(func(t *task) bool { return t.waiting() || t.paused() })
	notDue := m.ids(func(t *task) bool { return t.phase == delayed && !t.paused() })
	chains := [][]int{slices.Clone(m.queue)}
	for key := range keys {
		otherwise := func(id int) bool { return !m.tasks[id].kind.hasKey() || m.tasks[id].key != key }
		passed := slices.DeleteFunc(slices.Concat(m.arrivals, m.delayed), otherwise) // The queue may put these in any order.
		chains = append(chains, slices.DeleteFunc(slices.Concat(passed[max(len(passed)-1, 0):], m.held), otherwise))
	}

	m.state, m.finishing = max(m.state, executor.StateStop), false
	want := slices.Concat(waiting, notDue)
	for _, id := range want {
		m.drop(id, stopped)
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == running && t.runner != detached }) {
		m.tasks[id].stopped = true
		m.endContext(id, ending{canceled, stopped})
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
	if n < 0 || !m.hasBuiltinQueue() {
		return invalid
	}
	m.capacity = n
	return ok
}
