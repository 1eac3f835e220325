package model

import (
	"fmt"
	"slices"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/executor/executor"
)

// These bounds keep the orders that the model has to follow few.
const (
	maxTasks    = 60
	maxBatch    = 5
	maxSleepers = 5 // blocked submitters and calls that wait
)

// A machine takes each step on the real pool and on every model that still fits it.
type machine struct {
	t       *rapid.T
	real    *system
	models  []*model
	steps   []string
	failure string
	nesting int // how many calls in six are made with the context of a running task
}

// model is for choosing steps, by facts on which all the models agree.
func (x *machine) model() *model { return x.models[0] }

// step compares the pool at rest with the models. The pool has just been told to do what
// the description says and has given the answer; apply tells a model the same.
func (x *machine) step(description string, answer any, apply func(*model) any) {
	x.steps = append(x.steps, description)
	synctest.Wait()
	got := x.real.view(fmt.Sprint(answer))
	for _, m := range x.models {
		m.events = nil
		m.reviewWaits()
		m.answer = fmt.Sprint(apply(m))
		m.spread() // Cancel, and a worker whose task has failed, see to that before they go on.
	}
	before := x.models
	x.models = settle(before, func(m *model) bool { return m.mayLeadTo(got) })
	x.models = slices.DeleteFunc(x.models, func(m *model) bool { return len(differences(m.view(), got)) > 0 })
	if len(x.models) == 0 {
		possible := settle(before, func(*model) bool { return true })
		x.fail("the pool is in none of the %d states that the model allows; the nearest differs in\n%s",
			len(possible), nearest(possible, got))
	}
}

func (x *machine) fail(format string, args ...any) {
	x.failure = fmt.Sprintf(format, args...)
	x.t.Fatal(lines(x.steps) + "\n\n" + x.failure)
}

// do is step for an action with no answer.
func (x *machine) do(description string, apply func(*model)) {
	x.step(description, nil, func(m *model) any {
		apply(m)
		return nil
	})
}

func (x *machine) submit(r request) {
	x.real.submit(r)
	x.do(fmt.Sprintf("task %d: %+v", len(x.model().tasks), r), func(m *model) { m.submit(m.add(r)) })
}

func (x *machine) begin(q query) {
	x.real.begin(q)
	x.do(fmt.Sprintf("call %d: %+v", len(x.model().calls), q), func(m *model) {
		for _, id := range q.tasks {
			if id == len(m.tasks) {
				m.add(request{kind: batchMember, from: q.from})
			}
		}
		m.begin(q)
	})
}

func (x *machine) finish(id int, how outcome) {
	if m := x.model(); m.roots[m.tasks[id].from.root].task != none {
		// This step may also end the context that the task was submitted with. Only one that is watched can tell which came first.
		x.real.task(id).ctx.Done()
	}
	x.real.task(id).finish <- how
	x.do(fmt.Sprintf("finish task %d: %s", id, how), func(m *model) { m.finish(id, how) })
}

func (x *machine) stop() {
	ids := x.real.stop()
	x.step("ShutdownNow", ids, func(m *model) any { return m.stop(ids) })
}

// sleep stops the clock at every alarm and just before it, to see that nothing is early or late.
func (x *machine) sleep(d time.Duration) {
	for end := x.model().now + d; x.model().now < end; {
		alarm := never
		for _, m := range x.models {
			alarm = min(alarm, m.nextAlarm())
		}
		if x.model().now < alarm-1 {
			alarm--
		}
		until := min(alarm, end)
		time.Sleep(until - x.model().now)
		x.do(fmt.Sprint("sleep until ", until), func(m *model) { m.now = until })
	}
}

// runsOn reports whether all the models give the task one of these runners.
func (x *machine) runsOn(id int, runners ...runner) bool {
	return !slices.ContainsFunc(x.models, func(m *model) bool { return !slices.Contains(runners, m.tasks[id].runner) })
}

func (x *machine) addRoot(r root) int {
	x.real.addRoot(r)
	x.do(fmt.Sprintf("context %d: %+v", len(x.model().roots), r), func(m *model) { m.addRoot(r) })
	return len(x.model().roots) - 1
}

// attentive lists the running tasks that are not inside a call, and so can take an order.
func (x *machine) attentive() []int {
	m := x.model()
	ids := m.ids(func(t *task) bool { return t.phase == running })
	for id, t := range m.tasks {
		if t.from.inside && t.kind != batchMember && m.answerOf(id) == "" {
			ids = without(ids, t.from.task)
		}
	}
	for _, c := range m.calls {
		if c.from.inside && !c.returned {
			ids = without(ids, c.from.task)
		}
	}
	return ids
}

// drain ends the run as a program would, and expects the pool to end with all counts in balance.
func (x *machine) drain() {
	finishAll := func() {
		for ids := x.attentive(); len(ids) > 0; ids = x.attentive() {
			x.finish(ids[0], ok)
		}
	}
	x.begin(query{verb: closePool, from: background})
	finishAll()
	x.sleep(10 * time.Second)
	finishAll()
	x.stop() // for tasks due in the far future, and tasks that wait for each other
	finishAll()

	if s := x.real.pool.Stats(); s.State != executor.StateTerminated || s.Accepted != s.Completed+s.Discarded+s.Canceled {
		x.fail("the pool has not ended in balance: %+v", s)
	}
}
