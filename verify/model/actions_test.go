package model

import (
	"fmt"
	"slices"
	"time"

	"github.com/executor/executor"
)

// An action draws a step and takes it. It does nothing if no such step is possible now.
type action func(*machine)

var background = origin{root: 0, task: none}

func (x *machine) crowded() bool {
	m := x.model()
	sleepers := m.stats().Blocked
	for _, c := range m.calls {
		if !c.returned {
			sleepers++
		}
	}
	return sleepers >= maxSleepers || len(m.tasks) >= maxTasks
}

// outside draws one of the test's contexts; mostly a recent one, since old ones tend to have ended.
func (x *machine) outside() origin {
	if oneIn(x.t, "background", 2) {
		return background
	}
	last := len(x.model().roots) - 1
	return origin{root: between(x.t, "context", max(last-1, 0), last), task: none}
}

// anywhere draws a context of the test's, or a running task to make the call with its own.
func (x *machine) anywhere() origin {
	callers := slices.DeleteFunc(x.attentive(), func(id int) bool { return !x.model().tasks[id].sharesContext() })
	if len(callers) == 0 || !oneIn(x.t, "inside", 3) {
		return x.outside()
	}
	return x.contextOf(pick(x.t, "caller", callers...))
}

func (x *machine) contextOf(id int) origin {
	t := x.model().tasks[id]
	return origin{root: t.from.root, task: id, inside: t.phase == running}
}

// sharesContext reports whether the test makes calls with this task's context.
func (t *task) sharesContext() bool {
	return t.runs > 0 && t.kind != execute && !t.kind.periodic() && t.runner != detached
}

// submitter also draws the context of a task that has returned.
func (x *machine) submitter() origin {
	returned := x.model().ids(func(t *task) bool { return t.phase == over && t.sharesContext() })
	if len(returned) == 0 || !oneIn(x.t, "outlived", 8) {
		return x.anywhere()
	}
	return x.contextOf(pick(x.t, "parent", returned...))
}

func (x *machine) priority() int { return pick(x.t, "priority", 0, 0, 1, -1) }

func submitTask(x *machine) {
	if x.crowded() {
		return
	}
	r := request{kind: pick(x.t, "kind", execute, executeContext, submit, submit), from: background, priority: x.priority()}
	if r.kind != execute {
		r.from = x.submitter()
	}
	x.submit(r)
}

func scheduleTask(x *machine) {
	if x.crowded() || x.real.scheduler == nil {
		return
	}
	r := request{
		kind:   pick(x.t, "kind", submitAfter, submitAfter, schedule, fixedRate, fixedRate, fixedDelay, onCalendar),
		from:   x.submitter(),
		delay:  seconds(x.t, "delay", -1, 5),
		period: seconds(x.t, "period", 1, 4),
		last:   x.model().now + seconds(x.t, "calendar's length", 0, 12),
	}
	switch between(x.t, "extreme", 0, 20) {
	case 1:
		r.delay = never
	case 2:
		r.period = never
	case 3:
		if r.kind != onCalendar {
			r.period = seconds(x.t, "bad period", -1, 0)
		}
	}
	x.submit(r)
}

func submitKeyed(x *machine) {
	if !x.crowded() {
		x.submit(request{kind: keyed, from: x.anywhere(), key: between(x.t, "key", 0, keys-1)})
	}
}

func addMember(x *machine) {
	if x.crowded() {
		return
	}
	r := request{kind: groupMember, from: x.anywhere(), priority: x.priority(), group: len(x.model().groups) - 1}
	if r.from.inside && x.model().tasks[r.from.task].kind == groupMember {
		r.group = x.model().tasks[r.from.task].group // as with errgroup, only members add to a group once Wait is called
	} else if r.group == none || x.model().groups[r.group].waited {
		r.group++
		addGroup(x)
	}
	x.submit(r)
}

func addGroup(x *machine) {
	g, limit := executor.NewGroup(x.real.pool), pick(x.t, "limit", -1, 1, 2, 3)
	g.SetLimit(limit)
	x.real.groups = append(x.real.groups, g)
	x.do(fmt.Sprint("new group with limit ", limit), func(m *model) { m.groups = append(m.groups, group{limit: limit}) })
}

func waitForGroup(x *machine) {
	m := x.model()
	q := query{verb: groupWait, from: x.anywhere(), group: len(m.groups) - 1}
	if x.crowded() || q.group == none || m.groups[q.group].waited {
		return
	}
	members := m.members(q.group)
	if slices.ContainsFunc(members, func(id int) bool { return waitsInGo(&m.tasks[id]) }) {
		return // Wait must not overlap a Go from outside
	}
	if q.from.inside && (slices.Contains(members, q.from.task) || !x.onWorker(q.from.task)) {
		return // it could be waiting for its own caller, or for the task that runs its caller
	}
	x.begin(q)
}

func startBatch(x *machine) {
	if x.crowded() {
		return
	}
	q := query{
		verb:   pick(x.t, "verb", invokeAll, invokeAny, mapItems),
		from:   x.outside(),
		window: between(x.t, "window", 1, 3),
		takes:  between(x.t, "takes", 1, 2*maxBatch),
	}
	for i := range between(x.t, "size", 0, maxBatch) {
		q.tasks = append(q.tasks, len(x.model().tasks)+i)
	}
	x.begin(q)
}

func waitForFutures(x *machine) {
	futures := x.recent(func(t *task) bool { return t.kind.future() && t.answer == ok && t.runner != detached })
	if x.crowded() || len(futures) == 0 {
		return
	}
	q := query{verb: asCompleted, from: x.anywhere()}
	if oneIn(x.t, "several", 3) {
		q.tasks = futures[between(x.t, "first", 0, len(futures)):]
	} else {
		q.verb, q.tasks = get, []int{pick(x.t, "future", futures...)}
	}
	if !slices.Contains(q.tasks, q.from.task) {
		x.begin(q)
	}
}

// recent lists the last few tasks for which wanted is true.
func (x *machine) recent(wanted func(*task) bool) []int {
	ids := x.model().ids(wanted)
	return ids[max(len(ids)-4, 0):]
}

func waitForPool(x *machine) {
	if !x.crowded() {
		x.begin(query{verb: pick(x.t, "verb", waitIdle, waitIdle, waitIdle, awaitTermination), from: x.anywhere()})
	}
}

func finishTask(x *machine) {
	ids := x.attentive()
	if len(ids) == 0 {
		return
	}
	id := pick(x.t, "task", ids...)
	t := x.model().tasks[id]
	ways := []outcome{ok, ok, ok, ok, ok, ok}
	if t.kind != execute && t.kind != executeContext && t.kind != keyed {
		ways = append(ways, failed(id), failed(id))
	}
	if t.runner != detached {
		ways = append(ways, panicked)
	}
	if x.onWorker(id) {
		ways = append(ways, exited) // elsewhere it would take the caller with it
	}
	x.finish(id, pick(x.t, "how", ways...))
}

func cancelTask(x *machine) {
	ids := x.recent(func(t *task) bool { return (t.kind.future() || t.kind.job()) && t.answer == ok && t.runner != detached })
	if len(ids) > 0 {
		id := pick(x.t, "task", ids...)
		x.step(fmt.Sprint("cancel task ", id), x.real.cancel(id), func(m *model) any { return m.cancel(id) })
	}
}

func addContext(x *machine) {
	var r root
	if oneIn(x.t, "deadline", 2) {
		r.deadline = x.model().now + seconds(x.t, "timeout", 1, 8)
	}
	x.real.addRoot(r.deadline)
	x.do(fmt.Sprintf("context %d: %+v", len(x.model().roots), r), func(m *model) { m.roots = append(m.roots, r) })
}

func cancelContext(x *machine) {
	if from := x.outside(); from != background {
		x.real.cancels[from.root]()
		x.do(fmt.Sprint("cancel context ", from.root), func(m *model) { m.endRoot(from.root, canceled) })
		addContext(x)
	}
}

func passTime(x *machine) { x.sleep(seconds(x.t, "sleep", 1, 4)) }

func tune(x *machine) {
	pool := x.real.pool
	switch between(x.t, "setting", 0, 5) {
	case 0:
		x.step("Prestart", pool.Prestart(), func(m *model) any { return m.prestart() })
	case 1:
		d := pick(x.t, "keep-alive", 0, time.Second, 3*time.Second, 6*time.Second, never, -1)
		x.step(fmt.Sprint("SetKeepAlive ", d), outcomeOf(pool.SetKeepAlive(d)), func(m *model) any { return m.setKeepAlive(d) })
	case 2, 3:
		n := pick(x.t, "capacity", 0, 1, 1, 2, 3, 4, executor.Unbounded, -1)
		x.step(fmt.Sprint("SetQueueCapacity ", n), outcomeOf(pool.SetQueueCapacity(n)),
			func(m *model) any { return m.setQueueCapacity(n) })
	default:
		core := pick(x.t, "core", 0, 0, 1, 1, 2, 2, 3, 4, -1)
		size := core + pick(x.t, "workers above core", 0, 0, 1, 1, 2, -1)
		x.step(fmt.Sprint("Resize ", core, size), outcomeOf(pool.Resize(core, size)),
			func(m *model) any { return m.resize(core, size) })
	}
}

func waitsInGo(t *task) bool { return t.kind == groupMember && t.answer == "" }

// endPool holds back at first, or most of a run would be spent on a pool that has ended.
func endPool(x *machine) {
	switch {
	case len(x.steps) < 25:
	case oneIn(x.t, "now", 2) && x.model().count(waitsInGo) == 0:
		x.stop() // a Go that waits could fail its group halfway through, and to the model this is one move
	case !x.crowded():
		x.begin(query{verb: shutdown, from: x.anywhere()})
	}
}
