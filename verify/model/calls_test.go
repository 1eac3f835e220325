package model

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/executor/executor"
)

// This file models the calls that wait.

type verb string

const (
	get              verb = "Get"
	waitIdle         verb = "WaitIdle"
	awaitTermination verb = "AwaitTermination"
	shutdown         verb = "Shutdown"
	closePool        verb = "Close"
	groupWait        verb = "Group.Wait"
	asCompleted      verb = "AsCompleted"
	invokeAll        verb = "InvokeAll"
	invokeAny        verb = "InvokeAny"
	mapItems         verb = "Map"
)

// A query is a waiting call as the test makes it.
type query struct {
	verb          verb
	from          origin
	tasks         []int // the futures it is given, or the tasks it submits; never changed in place
	group         int
	window, takes int  // Map's window, and how many items the loop takes before it breaks
	stalls        bool // Map's input has no end of its own: after its items it waits for the context's
}

type call struct {
	query
	id  int
	log string // what it has yielded and returned
	progress
}

type progress struct {
	returned bool
	slept    bool    // it has had to wait
	late     bool    // its context ended while it was running a task, so that error is all it may return
	sent     int     // how many of its tasks it has submitted
	yielded  int     // how many results Map has yielded
	stalled  bool    // Map is waiting for its input
	inputEnd outcome // why Map's input has ended
	winner   outcome // the value of InvokeAny
	verdict  outcome // what it will return once its tasks are over
}

func (c *call) invokes() bool { return c.verb == invokeAll || c.verb == invokeAny }

func (c *call) say(words ...any) { c.log += fmt.Sprintln(words...) }

func (c *call) finish(words ...any) {
	c.say(words...)
	c.returned = true
}

func (m *model) begin(q query) {
	c := call{query: q, id: len(m.calls)}
	if q.verb == shutdown || q.verb == closePool {
		m.shutdown()
	}
	if m.waitsForItself(q) || q.verb == invokeAny && len(q.tasks) == 0 {
		c.finish(invalid)
	} else if q.verb == groupWait {
		m.groups[q.group].waited = true
	}
	c.slept = q.verb == shutdown && m.state != executor.StateTerminated || m.awaited(&c) == ""
	m.calls = append(m.calls, c)
}

func (m *model) waitsForItself(q query) bool {
	if !m.actsForTask(q.from) {
		return false
	}
	switch q.verb {
	case get:
		return q.tasks[0] == q.from.task
	case groupWait:
		return slices.Contains(m.members(q.group), q.from.task)
	}
	return q.verb == waitIdle || q.verb == awaitTermination || q.verb == shutdown
}

// A reply is one thing that a call can do next.
type reply func(*model, *call)

func (m *model) callMoves() (moves []move) {
	for i := range m.calls {
		c := &m.calls[i]
		if c.returned {
			continue
		}
		var replies []reply
		if c.verb == mapItems {
			replies = m.cancelAfterFailure(c)
		}
		if !m.callLends(c) {
			replies = append(replies, m.replies(c)...)
		}
		for _, reply := range replies {
			moves = append(moves, func(m *model) { reply(m, &m.calls[i]) })
		}
	}
	return moves
}

func (m *model) replies(c *call) []reply {
	switch c.verb {
	case groupWait:
		return m.groupWaitReplies(c)
	case asCompleted:
		return m.asCompletedReplies(c)
	case invokeAll, invokeAny:
		return m.invokeReplies(c)
	case mapItems:
		return m.mapReplies(c)
	default:
		return m.waitReplies(c)
	}
}

// waitOf says what a call that has not returned is waiting for.
func (m *model) waitOf(c *call) wait {
	w := wait{by: waiter{c.id, none}, from: c.from, group: none}
	switch {
	case c.verdict != "" || c.stalled || m.submitting(c) && m.tasks[c.tasks[c.sent-1]].phase == cleared:
	case m.submitting(c):
		w.by.task, w.partial = c.tasks[c.sent-1], true
		if w.wants = []int{w.by.task}; c.verb == mapItems && c.yielded < c.sent-1 {
			w.wants = append(w.wants, c.tasks[c.yielded])
		}
	case c.verb == groupWait:
		w.wants, w.group = m.members(c.group), c.group
	case c.verb == get, c.verb == asCompleted:
		w.partial = c.verb == asCompleted
		for _, id := range c.tasks {
			w.wants = append(w.wants, m.withThoseAhead(id)...)
		}
	case c.invokes() && c.sent == len(c.tasks):
		w.wants = c.tasks
	case c.verb == mapItems && c.yielded < min(c.sent, c.takes) && !m.readsOn(c):
		w.wants = c.tasks[c.yielded : c.yielded+1]
	}
	return w
}

// hasNews reports whether the call has something to yield or return.
func (m *model) hasNews(c *call) bool {
	switch c.verb {
	case mapItems:
		return m.tasks[c.tasks[c.yielded]].phase == over
	case groupWait:
		return m.allOver(m.members(c.group))
	case invokeAll, invokeAny:
		return m.allOver(c.tasks)
	}
	return slices.ContainsFunc(c.tasks, func(id int) bool { return m.tasks[id].phase == over })
}

// awaited is what a simple wait would return now, leaving its context aside.
func (m *model) awaited(c *call) outcome {
	switch {
	case c.verb == get:
		return m.tasks[c.tasks[0]].result
	case c.verb == waitIdle && m.quiet(), m.state == executor.StateTerminated:
		return ok
	}
	return ""
}

func (m *model) waitReplies(c *call) (replies []reply) {
	result, ctxErr := m.awaited(c), m.errOf(c.from)
	if result != "" && !c.late {
		replies = append(replies, func(_ *model, c *call) { c.finish(result) })
	}
	// One cause can end both the context and the wait. Then a call that slept may see either first.
	if ctxErr != "" && c.slept {
		replies = append(replies, func(_ *model, c *call) { c.finish(ctxErr) })
	}
	return replies
}

func (m *model) allOver(ids []int) bool {
	return !slices.ContainsFunc(ids, func(id int) bool { return m.tasks[id].phase != over })
}

func (m *model) groupWaitReplies(c *call) (replies []reply) {
	if ctxErr := m.errOf(c.from); ctxErr != "" && m.groups[c.group].err == "" {
		if replies = append(replies, func(m *model, c *call) { m.failGroup(c.group, ctxErr) }); c.late {
			return replies
		}
	}
	if m.allOver(m.members(c.group)) {
		replies = append(replies, func(m *model, c *call) { c.finish(cmp.Or(m.groups[c.group].err, ok)) })
	}
	return replies
}

func (m *model) asCompletedReplies(c *call) (replies []reply) {
	if len(c.tasks) == 0 {
		return []reply{func(_ *model, c *call) { c.finish("end") }}
	}
	for _, id := range c.tasks {
		if m.tasks[id].phase == over && !c.late {
			replies = append(replies, func(m *model, c *call) {
				c.say(id)
				m.stopHesitating(waiter{c.id, none})
				c.tasks = without(slices.Clone(c.tasks), id)
			})
		}
	}
	if ctxErr := m.errOf(c.from); ctxErr != "" {
		replies = append(replies, func(_ *model, c *call) {
			c.say(ctxErr)
			c.tasks = nil
		})
	}
	return replies
}

// valued is the outcome of a call that gives the value of a task, which is its id.
func valued(id int) outcome { return outcome(fmt.Sprint("value ", id)) }

// joined is the outcome of an error that matches all of errs.
func joined(errs []outcome) outcome {
	var names []string
	for _, err := range errs {
		names = append(names, string(err))
	}
	slices.Sort(names)
	return outcome(strings.Join(slices.Compact(names), "+"))
}
