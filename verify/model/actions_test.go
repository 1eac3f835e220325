package model

import (
	"cmp"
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

// recentRoot draws one of the last two contexts that are wanted, since old ones tend to have ended.
func (x *machine) recentRoot(wanted func(root) bool) int {
	var all []int
	for i, r := range x.model().roots {
		if wanted(r) {
			all = append(all, i)
		}
	}
	return pick(x.t, "context", all[max(len(all)-2, 0):]...)
}

// outside draws a context that has nothing to do with any task.
func (x *machine) outside() origin {
	if oneIn(x.t, "background", 2) {
		return background
	}
	return origin{root: x.recentRoot(func(r root) bool { return r.task == none }), task: none}
}

// anywhere draws an outside context, or that of a running task for a call on its goroutine or on another.
func (x *machine) anywhere() origin {
	callers := x.model().ids(func(t *task) bool { return t.phase == running && t.sharesContext() })
	if len(callers) == 0 || between(x.t, "outside", 1, 6) > x.nesting {
		return x.outside()
	}
	from := x.contextOf(pick(x.t, "caller", callers...))
	from.inside = true
	if oneIn(x.t, "derived", 4) {
		r := root{task: from.task, severed: oneIn(x.t, "severed", 3), deadline: x.drawDeadline(4)}
		from.root, from.bound = x.addRoot(r), false
	}
	if !slices.Contains(x.attentive(), from.task) || oneIn(x.t, "other goroutine", 6) {
		return x.aside(from)
	}
	return from
}

// aside moves a call off its task's goroutine.
func (x *machine) aside(from origin) origin {
	if x.model().tasks[from.task].runsAgain() {
		return x.outside() // The model would take a call that outlasts one run for the next run's.
	}
	from.inside = false
	return from
}

func (x *machine) drawDeadline(atMost int) time.Duration {
	if oneIn(x.t, "no deadline", 2) {
		return 0
	}
	return x.model().now + seconds(x.t, "timeout", 1, atMost)
}

func (x *machine) contextOf(id int) origin {
	return origin{root: x.model().tasks[id].from.root, task: id, bound: true, wrapped: oneIn(x.t, "wrapped", 4)}
}

// sharesContext reports whether the test makes calls with this task's context.
func (t *task) sharesContext() bool { return t.runs > 0 && t.kind != execute && t.runner != detached }

// submitter also draws the context of a task that has returned.
func (x *machine) submitter() origin {
	returned := x.model().ids(func(t *task) bool { return t.phase == over && t.sharesContext() && !t.runsAgain() })
	if len(returned) == 0 || !oneIn(x.t, "outlived", 8) {
		return x.anywhere()
	}
	return x.contextOf(pick(x.t, "parent", returned...))
}

// waiter draws a context for a call that may wait for its own caller. The test must be able to end that.
func (x *machine) waiter() origin {
	from := x.anywhere()
	if r := x.model().roots[from.root]; !from.bound && r.severed && r.deadline == 0 {
		return x.aside(from)
	}
	return from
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
	x.submit(x.maybeRetried(r))
}

// maybeRetried gives further attempts to some of the tasks whose errors go to a future or a group.
func (x *machine) maybeRetried(r request) request {
	if (r.kind.future() || r.kind == groupMember) && oneIn(x.t, "retried", 3) {
		r.retries, r.pause = between(x.t, "retries", 1, 3), seconds(x.t, "pause", 0, 3)
	}
	return r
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
	x.submit(x.maybeRetried(r))
}

func submitKeyed(x *machine) {
	if !x.crowded() {
		x.submit(x.maybeRetried(request{kind: pick(x.t, "kind", keyed, keyedFuture), from: x.submitter(), key: between(x.t, "key", 0, keys-1)}))
	}
}

func limitKeys(x *machine) {
	n := pick(x.t, "limit", 1, 1, 1, 2, 2, 2, 3, -1, 0)
	x.real.keyed.SetLimit(n)
	x.do(fmt.Sprint("Keyed.SetLimit ", n), func(m *model) { m.limitKeys(n) })
}

func addMember(x *machine) {
	if x.crowded() {
		return
	}
	r := request{kind: groupMember, from: x.submitter(), priority: x.priority(), group: len(x.model().groups) - 1}
	m, member := x.model(), none
	if m.actsForTask(r.from) && !oneIn(x.t, "any group", 4) {
		member = m.runningAncestor(r.from.task, func(t *task) bool { return t.kind == groupMember })
	}
	if member != none {
		r.group = m.tasks[member].group // as with errgroup, only members add to a group once Wait is called
	} else if r.group == none || m.groups[r.group].waited {
		r.group++
		addGroup(x)
	}
	x.submit(x.maybeRetried(r))
}

func addGroup(x *machine) {
	g, limit := executor.NewGroup(x.real.pool), pick(x.t, "limit", -1, 1, 2, 3)
	g.SetLimit(limit)
	x.real.groups = append(x.real.groups, g)
	x.do(fmt.Sprint("new group with limit ", limit), func(m *model) { m.groups = append(m.groups, group{limit: limit}) })
}

func waitForGroup(x *machine) {
	m := x.model()
	g := len(m.groups) - 1
	if x.crowded() || g == none || m.groups[g].waited {
		return
	}
	members := m.members(g)
	if slices.ContainsFunc(members, func(id int) bool { return m.answerOf(id) == "" }) {
		return // Wait must not overlap a Go from outside
	}
	from := x.waiter()
	if from.inside && !slices.Contains(members, from.task) && x.mayHoldUp(from.task, members) {
		from = x.aside(from)
	}
	x.begin(query{verb: groupWait, from: from, group: g})
}

// mayHoldUp reports whether one of the members might be unable to return before the task, even once it is cancelled.
func (x *machine) mayHoldUp(id int, members []int) bool {
	t := x.model().tasks[id]
	return slices.Contains(members, id) || !x.runsOn(id, onWorker) || t.kind == batchMember && t.from.inside && x.mayHoldUp(t.from.task, members)
}

func startBatch(x *machine) {
	if x.crowded() {
		return
	}
	q := query{
		verb:   pick(x.t, "verb", invokeAll, invokeAny, mapItems),
		from:   x.waiter(),
		window: between(x.t, "window", 1, 3),
		takes:  between(x.t, "takes", 1, 2*maxBatch),
	}
	q.stalls = q.verb == mapItems && q.from != background && oneIn(x.t, "stalls", 3)
	for i := range between(x.t, "size", 0, maxBatch) {
		q.tasks = append(q.tasks, len(x.model().tasks)+i)
	}
	x.begin(q)
}

func waitForFutures(x *machine) {
	futures := x.recent(kind.future)
	if x.crowded() || len(futures) == 0 {
		return
	}
	q := query{verb: asCompleted, from: x.waiter()}
	if oneIn(x.t, "several", 3) {
		q.tasks = futures[between(x.t, "first", 0, len(futures)):]
	} else {
		q.verb, q.tasks = get, []int{pick(x.t, "future", futures...)}
	}
	if q.verb == get || !slices.Contains(q.tasks, q.from.task) {
		x.begin(q)
	}
}

// recent lists the last few tasks of the wanted kinds that the test has a handle on.
func (x *machine) recent(wanted func(kind) bool) (ids []int) {
	m := x.model()
	for id, t := range m.tasks {
		if wanted(t.kind) && m.answerOf(id) == ok && t.runner != detached {
			ids = append(ids, id)
		}
	}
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
		ways = append(ways, failed(id), failed(id), cmp.Or(t.ctx.err, ok), cmp.Or(t.ctx.err, canceled))
	}
	if t.runs <= t.retries { // Otherwise few runs would come to a second attempt.
		ways = append(ways, slices.Repeat([]outcome{failed(id)}, 12)...)
	}
	if t.runner != detached {
		ways = append(ways, panicked)
	}
	if x.runsOn(id, onWorker, onStandIn) {
		ways = append(ways, exited) // elsewhere it would take the caller with it
	}
	x.finish(id, pick(x.t, "how", ways...))
}

func cancelTask(x *machine) {
	ids := x.recent(func(k kind) bool { return k.future() || k.job() })
	if len(ids) > 0 {
		id := pick(x.t, "task", ids...)
		x.step(fmt.Sprint("cancel task ", id), x.real.cancel(id), func(m *model) any { return m.cancel(id) })
	}
}

func addContext(x *machine) { x.addRoot(root{task: none, deadline: x.drawDeadline(8)}) }

func cancelContext(x *machine) {
	i := x.recentRoot(func(r root) bool { return r.err == "" && !r.severed })
	if i == background.root {
		return
	}
	x.real.cancels[i]()
	x.do(fmt.Sprint("cancel context ", i), func(m *model) { m.endRoot(i, ending{err: canceled}) })
	if x.model().roots[i].task == none {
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

// endPool holds back at first, or most of a run would be spent on a pool that has ended.
func endPool(x *machine) {
	switch {
	case len(x.steps) < 25:
	case oneIn(x.t, "now", 2):
		x.stop()
	case !x.crowded():
		x.begin(query{verb: shutdown, from: x.anywhere()})
	}
}
