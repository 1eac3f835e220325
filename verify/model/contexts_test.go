package model

import (
	"cmp"
	"time"
)

// This file models contexts, and how their ends pass from a task to the work that it has submitted.

// An origin says with which context, and on which goroutine, a call is made.
type origin struct {
	root    int  // one of the test's contexts, with which this one ends
	task    int  // none, or the task whose context this one is or derives from
	bound   bool // it is that task's own context
	wrapped bool // a value has been added to it, which must change nothing
	inside  bool // the call is made on that task's goroutine
}

// An ending says why a context has ended. The zero ending means that it has not.
type ending struct {
	err   outcome
	cause outcome // stopped or returned, the causes that are promised, and otherwise nothing
}

var byReturning = ending{canceled, returned}

// A root is a context that the test makes.
type root struct {
	deadline time.Duration // 0 for none
	task     int           // none, or the task from whose context it derives
	severed  bool          // it does so through WithoutCancel
	ending
}

// follows reports whether the context has yet to end, and will when its task's does.
func (r root) follows() bool { return r.task != none && !r.severed && r.err == "" }

func (r root) expired(now time.Duration) bool {
	return r.err == "" && r.deadline > 0 && r.deadline <= now
}

func (m *model) addRoot(r root) {
	if r.follows() {
		parent := &m.tasks[r.task]
		r.ending = parent.ctx
		if inherited := m.roots[parent.from.root].deadline; inherited > 0 {
			r.deadline = min(cmp.Or(r.deadline, never), inherited)
		}
	}
	m.roots = append(m.roots, r)
}

// endingOf is what a call that waits sees of its context.
func (m *model) endingOf(from origin) ending {
	if from.bound {
		return m.tasks[from.task].ctx
	}
	return m.roots[from.root].ending
}

func (m *model) errOf(from origin) outcome { return m.endingOf(from).err }

// outlived reports whether the context has ended only because its task has returned.
func (m *model) outlived(from origin) bool {
	return from.task != none && m.tasks[from.task].hasEnded() && m.endingOf(from) == byReturning
}

// actsForTask reports whether the context has the privileges of a running task.
func (m *model) actsForTask(from origin) bool {
	return from.task != none && m.tasks[from.task].phase == running
}

// forbids reports whether the context is that of a cancelled or stopped task, which can submit no more.
func (m *model) forbids(from origin) bool {
	return from.bound && (m.tasks[from.task].canceled || m.tasks[from.task].stopped)
}

// doom says why the task must not start, if there is a reason. That its submitter has returned is none.
func (m *model) doom(t *task) outcome {
	if t.canceled {
		return cmp.Or(m.roots[t.from.root].err, canceled)
	}
	return m.roots[t.from.root].err
}

func (m *model) endRoot(i int, why ending) {
	if m.roots[i].err != "" {
		return
	}
	m.roots[i].ending = why
	for _, id := range m.ids(func(t *task) bool { return t.from.root == i }) {
		m.endContext(id, why)
	}
}

// endContext ends the context of a task that is running.
func (m *model) endContext(id int, why ending) {
	if t := &m.tasks[id]; t.phase == running && t.ctx.err == "" {
		t.ctx, t.cause = why, ""
	}
}

// contextMoves passes ends on, one context at a time: meanwhile the pool goes on, and the first reason stands.
func (m *model) contextMoves() (moves []move) {
	if len(m.spreading) > 0 {
		return []move{(*model).spread}
	}
	for _, id := range m.ids(func(t *task) bool { return t.phase == running && t.canceled && t.ctx.err == "" }) {
		moves = append(moves, func(m *model) { m.endContext(id, ending{canceled, m.tasks[id].cause}) })
	}
	for i, r := range m.roots {
		if r.follows() && m.tasks[r.task].ctx.err != "" {
			moves = append(moves, func(m *model) { m.endRoot(i, m.tasks[r.task].ctx) })
		}
	}
	return moves
}

// endByReturning ends a task's context and those that derive from it, before its worker goes on.
func (m *model) endByReturning(id int) {
	m.endContext(id, byReturning)
	for i, r := range m.roots {
		if r.follows() && r.task == id {
			m.endRoot(i, byReturning)
		}
	}
}

// abort cancels a task that has not ended. What was submitted with its context follows a moment later.
func (m *model) abort(id int, cause outcome) {
	if m.tasks[id].hasEnded() {
		return
	}
	m.markCanceled(id, cause)
	for _, child := range m.children(id) {
		m.spreading = append(m.spreading, cancellation{child, cause})
	}
}

type cancellation struct {
	task  int
	cause outcome
}

// spread cancels the descendants of the aborted tasks, and passes through those that have returned.
func (m *model) spread() {
	for len(m.spreading) > 0 {
		next := m.spreading[0]
		m.spreading = m.spreading[1:]
		m.markCanceled(next.task, next.cause)
		for _, child := range m.children(next.task) {
			m.spreading = append(m.spreading, cancellation{child, next.cause})
		}
	}
}

func (m *model) markCanceled(id int, cause outcome) {
	t := &m.tasks[id]
	if t.canceled = true; t.phase == running && t.ctx.err == "" {
		t.cause = cause
	}
}

// children lists the tasks that are cancelled along with this one.
func (m *model) children(id int) []int {
	return m.ids(func(t *task) bool { return t.parent == id && t.bound })
}

// disown hands the children of a run or an attempt to the task's own parent, since the next is another task.
func (m *model) disown(id int) {
	job := &m.tasks[id]
	for _, child := range m.ids(func(t *task) bool { return t.parent == id }) {
		t := &m.tasks[child]
		t.parent, t.bound = job.parent, t.bound && job.bound
	}
}

// runningAncestor returns the nearest running task that is wanted, among the given one and its ancestors, or none.
func (m *model) runningAncestor(id int, wanted func(*task) bool) int {
	for id != none && (m.tasks[id].phase != running || !wanted(&m.tasks[id])) {
		id = m.tasks[id].parent
	}
	return id
}
