package model

import (
	"cmp"
	"slices"
)

// This file models InvokeAll, InvokeAny and Map: the calls that submit a batch of tasks and wait for them.

func (m *model) submitting(c *call) bool {
	return c.sent > 0 && m.tasks[c.tasks[c.sent-1]].answer == ""
}

// sendNext submits the batch's next task, if it may.
func (m *model) sendNext(c *call) []reply {
	if m.submitting(c) || !m.mayAdmit() {
		return nil
	}
	return []reply{func(m *model, c *call) {
		id := c.tasks[c.sent]
		if t := &m.tasks[id]; c.verb == mapItems { // It makes each task as it reads the item.
			t.since, t.canceled = m.now, m.forbids(c.from)
		}
		c.sent++
		m.tasks[id].offered = m.now
		m.submit(id)
	}}
}

// decide fixes what the batch returns, and cancels the rest of it.
func decide(verdict, cause outcome) reply {
	return func(m *model, c *call) {
		c.verdict = verdict
		for _, id := range c.tasks {
			m.abort(id, cause)
		}
	}
}

// stopMap ends a Map because of a result. It has left the line to attend to that, which is no rejection.
func stopMap(verdict outcome) reply {
	return func(m *model, c *call) {
		if m.submitting(c) && m.tasks[c.tasks[c.sent-1]].phase == blocked {
			m.refuse(c.tasks[c.sent-1], canceled)
		}
		decide(verdict, "")(m, c)
	}
}

// endRace makes a task that has succeeded the winner, if it is the first of an InvokeAny to do so.
func (m *model) endRace(id int) {
	for i := range m.calls {
		if c := &m.calls[i]; c.verb == invokeAny && c.winner == "" && slices.Contains(c.tasks, id) {
			c.winner = valued(id)
			decide(cmp.Or(c.verdict, ok), "")(m, c)
		}
	}
}

func (m *model) invokeReplies(c *call) []reply {
	switch why := m.endingOf(c.from); {
	case c.sent < len(c.tasks):
		return m.sendNext(c)
	case m.allOver(c.tasks):
		return []reply{func(m *model, c *call) { c.finish(m.invokeResult(c)...) }}
	case why.err != "" && c.verdict == "" && !m.submitting(c):
		return []reply{decide(why.err, why.cause)}
	}
	return nil
}

func (m *model) invokeResult(c *call) []any {
	var results []outcome
	err := m.errOf(c.from)
	for _, id := range c.tasks {
		t := &m.tasks[id]
		if results = append(results, t.result); t.answer != ok && c.verb == invokeAll {
			err = cmp.Or(err, t.answer)
		}
	}
	if c.verb == invokeAll {
		return []any{results, cmp.Or(err, ok)}
	}
	return []any{cmp.Or(c.winner, err, joined(results))}
}

// firstFailure returns the position of the first item of a Map that has failed, or none.
func (m *model) firstFailure(c *call) int {
	return slices.IndexFunc(c.tasks[:c.sent], func(id int) bool { return m.tasks[id].phase == over && m.tasks[id].result != ok })
}

// readsOn reports whether Map turns to its input before it waits for a result.
func (m *model) readsOn(c *call) bool {
	return c.inputEnd == "" && c.sent-c.yielded < c.window && m.firstFailure(c) == none
}

func (m *model) mapReplies(c *call) (replies []reply) {
	ctxErr := m.errOf(c.from)
	switch {
	case c.verdict != "":
		if !m.allOver(c.tasks[:c.sent]) {
			return nil
		}
		return []reply{func(_ *model, c *call) {
			if c.verdict != ok {
				c.say(c.verdict)
			}
			c.finish("end")
		}}
	case c.stalled:
		if ctxErr == "" {
			return nil
		}
		return []reply{func(_ *model, c *call) { c.stalled, c.inputEnd = false, ctxErr }}
	case c.late:
		return []reply{decide(ctxErr, "")}
	case c.yielded == c.takes:
		return []reply{stopMap(ok)}
	case c.yielded == len(c.tasks) && c.inputEnd != "":
		return []reply{decide(c.inputEnd, "")}
	case !m.readsOn(c) || m.submitting(c):
	case c.sent < len(c.tasks):
		replies = m.sendNext(c)
	default:
		replies = []reply{func(_ *model, c *call) {
			if c.stalled = c.stalls; !c.stalled {
				c.inputEnd = cmp.Or(ctxErr, ok)
			}
		}}
	}
	if c.yielded == c.sent {
		return replies
	}
	switch id := c.tasks[c.yielded]; {
	case m.tasks[id].phase != over:
	case m.tasks[id].runs > 0 && m.tasks[id].runner == onWorker && m.free > 0 && !m.repaid: // A worker is available again before its task's result is.
	case m.tasks[id].result == ok:
		replies = append(replies, func(m *model, c *call) {
			c.say(valued(id))
			c.yielded++
			if last := c.tasks[c.sent-1]; m.submitting(c) { // It left the line to yield, and submits anew.
				m.tasks[last].since = m.now
				m.stopHesitating(waiter{c.id, last})
			}
		})
	default:
		replies = append(replies, stopMap(m.tasks[id].result))
	}
	if ctxErr != "" && !m.submitting(c) {
		replies = append(replies, decide(ctxErr, ""))
	}
	return replies
}

// cancelAfterFailure cancels the items of a Map that come after one that has failed, even one that waits for room.
func (m *model) cancelAfterFailure(c *call) (replies []reply) {
	failedAt := m.firstFailure(c)
	if failedAt == none {
		return nil
	}
	for _, id := range c.tasks[failedAt+1 : c.sent] {
		if t := &m.tasks[id]; t.phase != over && !t.canceled {
			replies = append(replies, func(m *model, _ *call) { m.abort(id, "") })
		}
	}
	return replies
}
