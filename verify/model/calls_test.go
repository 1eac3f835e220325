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
	window, takes int // Map's window, and how many items the loop takes before it breaks
}

type call struct {
	query
	log      string // what it has yielded and returned
	returned bool
	slept    bool    // it has had to wait
	sent     int     // how many of its tasks it has submitted
	yielded  int     // how many results Map has yielded
	verdict  outcome // what it will return once its tasks are over
	borrower int     // the last task that ran on its caller's loan
}

func (c *call) say(words ...any) { c.log += fmt.Sprintln(words...) }

func (c *call) finish(words ...any) {
	c.say(words...)
	c.returned = true
}

func (m *model) begin(q query) {
	c := call{query: q, borrower: none}
	switch q.verb {
	case shutdown, closePool:
		m.shutdown()
	case groupWait:
		m.groups[q.group].waited = true
	}
	waitsForPool := q.verb == waitIdle || q.verb == awaitTermination || q.verb == shutdown
	if waitsForPool && q.from.inside || q.verb == invokeAny && len(q.tasks) == 0 {
		c.finish(invalid)
	}
	c.slept = q.verb == shutdown && m.state != executor.StateTerminated || m.awaited(&c) == ""
	m.calls = append(m.calls, c)
}

// A reply is one thing that a call can do next.
type reply func(*model, *call)

func (m *model) callMoves() (moves []move) {
	for i := range m.calls {
		for _, reply := range m.replies(&m.calls[i]) {
			moves = append(moves, func(m *model) { reply(m, &m.calls[i]) })
		}
	}
	return moves
}

func (m *model) replies(c *call) []reply {
	if c.returned {
		return nil
	}
	if c.borrower != none && m.tasks[c.borrower].phase == running {
		return m.giveUpOnGroup(c)
	}
	switch c.verb {
	case groupWait:
		return slices.Concat(m.giveUpOnGroup(c), m.groupWaitReplies(c), m.loans(c, m.members(c.group)))
	case asCompleted:
		return append(m.asCompletedReplies(c), m.loans(c, c.tasks)...)
	case invokeAll:
		return m.invokeAllReplies(c)
	case invokeAny:
		return m.invokeAnyReplies(c)
	case mapItems:
		return m.mapReplies(c)
	default:
		return append(m.waitReplies(c), m.loans(c, c.tasks)...)
	}
}

// loans lets a task that waits run any task that it waits for.
func (m *model) loans(c *call, awaited []int) (replies []reply) {
	if !c.from.inside || m.errOf(c.from) != "" {
		return nil
	}
	for _, id := range awaited {
		t := &m.tasks[id]
		awaitsSetup := t.phase == taken && t.awaitsSetup
		if t.ctxErr == "" && (t.phase == queued || t.phase == beside || awaitsSetup) {
			replies = append(replies, func(m *model, c *call) {
				if awaitsSetup {
					m.busy, m.free = m.busy-1, m.free+1
				}
				c.borrower = id
				m.start(id, onCaller)
			})
		}
	}
	return replies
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
	if result != "" {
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

// giveUpOnGroup cancels the members if Wait's context has ended.
func (m *model) giveUpOnGroup(c *call) []reply {
	if c.verb != groupWait || m.errOf(c.from) == "" || m.groups[c.group].err != "" {
		return nil
	}
	return []reply{func(m *model, c *call) { m.failGroup(c.group, m.errOf(c.from)) }}
}

func (m *model) groupWaitReplies(c *call) []reply {
	if !m.allOver(m.members(c.group)) {
		return nil
	}
	return []reply{func(m *model, c *call) { c.finish(cmp.Or(m.groups[c.group].err, ok)) }}
}

func (m *model) asCompletedReplies(c *call) (replies []reply) {
	if len(c.tasks) == 0 {
		return []reply{func(_ *model, c *call) { c.finish("end") }}
	}
	for _, id := range c.tasks {
		if m.tasks[id].phase == over {
			replies = append(replies, func(_ *model, c *call) {
				c.say(id)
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

func (m *model) submitting(c *call) bool {
	return c.sent > 0 && m.tasks[c.tasks[c.sent-1]].phase == blocked
}

// sendNext submits the batch's next task, if it has one and may.
func (m *model) sendNext(c *call) []reply {
	if c.sent == len(c.tasks) || c.verdict != "" || m.submitting(c) || !m.mayAdmit() {
		return nil
	}
	return []reply{func(m *model, c *call) {
		if c.verb == mapItems {
			m.tasks[c.tasks[c.sent]].since = m.now
		}
		c.sent++
		m.submit(c.tasks[c.sent-1])
	}}
}

// decide fixes what the batch returns, and cancels the rest of it.
func decide(verdict outcome) reply {
	return func(m *model, c *call) {
		c.verdict = verdict
		for _, id := range c.tasks[:c.sent] {
			m.interrupt(id)
		}
	}
}

func (m *model) results(c *call) (results []outcome) {
	for _, id := range c.tasks {
		results = append(results, m.tasks[id].result)
	}
	return results
}

func (m *model) invokeAllReplies(c *call) []reply {
	if !m.allOver(c.tasks) {
		return m.sendNext(c)
	}
	err := ok
	if len(c.tasks) > 0 {
		err = m.tasks[c.tasks[len(c.tasks)-1]].answer // once one submission has failed, the rest do
	}
	return []reply{func(m *model, c *call) { c.finish(m.results(c), cmp.Or(m.errOf(c.from), err)) }}
}

func (m *model) invokeAnyReplies(c *call) []reply {
	if c.verdict != "" {
		if !m.allOver(c.tasks[:c.sent]) {
			return nil
		}
		return []reply{func(_ *model, c *call) { c.finish(c.verdict) }}
	}
	for _, id := range c.tasks {
		if m.tasks[id].result == ok {
			return append(m.sendNext(c), decide(valued(id)))
		}
	}
	if m.allOver(c.tasks) {
		return []reply{decide(cmp.Or(m.errOf(c.from), joined(m.results(c))))}
	}
	return m.sendNext(c)
}

func (m *model) mapReplies(c *call) (replies []reply) {
	if c.verdict != "" {
		if !m.allOver(c.tasks[:c.sent]) {
			return nil
		}
		return []reply{func(_ *model, c *call) {
			if c.verdict != ok {
				c.say(c.verdict)
			}
			c.finish("end")
		}}
	}
	if c.yielded == min(len(c.tasks), c.takes) {
		return []reply{decide(ok)}
	}
	replies = m.mapAhead(c)
	if m.free > 0 {
		return replies // a worker is available again before its task's result is
	}
	switch id := c.tasks[c.yielded]; m.tasks[id].result {
	case "":
	case ok:
		replies = append(replies, func(m *model, c *call) {
			c.say(valued(id))
			c.yielded++
			if m.submitting(c) {
				m.tasks[c.tasks[c.sent-1]].since = m.now // it left the line to yield, and submits anew
			}
		})
	default:
		replies = append(replies, decide(m.tasks[id].result))
	}
	if ctxErr := m.errOf(c.from); ctxErr != "" {
		replies = append(replies, decide(ctxErr))
	}
	return replies
}

// mapAhead fills Map's window or, once an item has failed, cancels the accepted items after that one.
func (m *model) mapAhead(c *call) (replies []reply) {
	sent := c.tasks[:c.sent]
	failedAt := slices.IndexFunc(sent, func(id int) bool { return m.tasks[id].phase == over && m.tasks[id].result != ok })
	if failedAt < 0 {
		if c.sent-c.yielded == c.window {
			return nil
		}
		return m.sendNext(c)
	}
	for _, id := range sent[failedAt+1:] {
		if t := &m.tasks[id]; t.answer == ok && t.phase != over && t.ctxErr == "" {
			replies = append(replies, func(m *model, _ *call) { m.interrupt(id) })
		}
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
