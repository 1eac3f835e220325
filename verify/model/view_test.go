package model

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/executor/executor"
)

// A view is all that a user can see of a pool at rest.
type view struct {
	Answer     string // of the last step
	Stats      executor.Stats
	OldestWait time.Duration
	leeway     time.Duration // by how much OldestWait may be higher
	SetUp      int           // workers that have been set up and not cleaned up
	Tasks      []taskView
	Calls      []string
	Events     []string
}

type taskView struct {
	Answer  outcome // of the submission
	Runs    int
	Running bool
	Context contextView // while it runs
	Result  outcome     // of its future or job
}

type contextView struct {
	Value    int // each of the test's contexts carries its number
	Deadline time.Duration
	Err      outcome
	Stopped  bool // its cause is ErrStopped
}

// The events of hooks and the error handler.
const terminated = "terminated"

func began(wait time.Duration) string           { return fmt.Sprint("began after ", wait) }
func ran(run time.Duration, how outcome) string { return fmt.Sprint("ran for ", run, ": ", how) }
func dropped(why outcome) string                { return fmt.Sprint("dropped: ", why) }
func handled(err outcome) string                { return fmt.Sprint("handled: ", err) }

func (m *model) view() view {
	v := view{Answer: m.answer, Stats: m.stats(), Events: m.events, Tasks: make([]taskView, len(m.tasks))}
	if m.workerSetup {
		v.SetUp = m.workers()
	}
	if m.hooks {
		// It need not look past the tasks that came first.
		v.OldestWait = m.longestWait(slices.Concat(m.arrivals[:min(len(m.arrivals), 1)], m.held))
		v.leeway = m.longestWait(m.ids((*task).waiting)) - v.OldestWait
	}
	for id, t := range m.tasks {
		v.Tasks[id] = t.view()
		if v.Tasks[id].Running && t.kind != execute {
			v.Tasks[id].Context = contextView{
				Value: t.from.root, Deadline: m.roots[t.from.root].deadline, Err: t.ctxErr, Stopped: t.stopped,
			}
		}
	}
	for _, c := range m.calls {
		v.Calls = append(v.Calls, c.log)
	}
	return v
}

func (m *model) longestWait(ids []int) (longest time.Duration) {
	for _, id := range ids {
		longest = max(longest, m.now-m.tasks[id].since)
	}
	return longest
}

func (m *model) stats() executor.Stats {
	s := m.totals
	s.State, s.Core, s.Max = m.state, m.core, m.max
	s.Workers, s.Active, s.Idle = m.workers(), m.busy, len(m.idle)
	s.Queued, s.Delayed = m.count((*task).waiting), len(m.delayed)
	s.Blocked = m.count(func(t *task) bool { return t.phase == blocked || t.phase == atLimit })
	return s
}

func (t *task) view() taskView {
	v := taskView{Answer: t.answer, Runs: t.runs, Running: t.phase == running}
	switch {
	case t.kind == batchMember:
		v.Answer = ""
	case t.kind == groupMember && t.answer != "":
		v.Answer = ok // Go returns nothing
	}
	if t.answer == ok && (t.kind.future() || t.kind.job()) {
		v.Result = t.result
	}
	return v
}

// nearest describes how got differs from the view of the model that is most like it.
func nearest(models []*model, got view) string {
	var all [][]string
	for _, m := range models {
		all = append(all, differences(m.view(), got))
	}
	return lines(slices.MinFunc(all, func(a, b []string) int { return len(a) - len(b) }))
}

func differences(want, got view) []string {
	found := slices.Concat(
		compare("answer", want.Answer, got.Answer),
		compare("stats", want.Stats, got.Stats),
		compare("oldest wait", min(max(got.OldestWait, want.OldestWait), want.OldestWait+want.leeway), got.OldestWait),
		compare("workers set up", want.SetUp, got.SetUp),
		compare("events", strings.Join(want.Events, "; "), strings.Join(got.Events, "; ")),
	)
	for id, t := range want.Tasks {
		if t != got.Tasks[id] {
			found = append(found, compare(fmt.Sprint("task ", id), t, got.Tasks[id])...)
		}
	}
	for i, log := range want.Calls {
		if log != got.Calls[i] {
			found = append(found, compare(fmt.Sprint("call ", i), strconv.Quote(log), strconv.Quote(got.Calls[i]))...)
		}
	}
	return found
}

func compare[T comparable](what string, want, got T) []string {
	if want == got {
		return nil
	}
	return []string{fmt.Sprintf("%s:\n  model %+v\n  pool  %+v", what, want, got)}
}

func lines(texts []string) string { return strings.Join(texts, "\n") }
