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
	Context contextView // while it runs, and only its ending afterwards
	Result  outcome     // of its future or job
}

type contextView struct {
	Value    int // each of the test's contexts carries its number
	Deadline time.Duration
	Setup    setupView
	ending
}

// A setupView says whose set-up a task sees.
type setupView string

const (
	ownSetup    setupView = "its goroutine's"
	othersSetup setupView = "another goroutine's"
	closedSetup setupView = "one that was cleaned up"
)

// The events of hooks and the error handler.
const terminated = "terminated"

func began(wait time.Duration) string           { return fmt.Sprint("began after ", wait) }
func ran(run time.Duration, how outcome) string { return fmt.Sprint("ran for ", run, ": ", how) }
func dropped(why outcome) string                { return fmt.Sprint("dropped: ", why) }
func handled(err outcome) string                { return fmt.Sprint("handled: ", err) }

func (m *model) view() view {
	v := view{Answer: m.answer, Stats: m.stats(), Events: m.events, Tasks: make([]taskView, len(m.tasks))}
	if m.workerSetup {
		v.SetUp = m.workers() + m.standIns()
	}
	least, most := m.oldestWait()
	v.OldestWait, v.leeway = least, most-least
	for id := range m.tasks {
		v.Tasks[id] = m.taskView(id)
	}
	for _, c := range m.calls {
		v.Calls = append(v.Calls, c.log)
	}
	return v
}

// oldestWait returns the bounds of OldestWait, which may leave out the time before a task was offered to the pool.
func (m *model) oldestWait() (least, most time.Duration) {
	waiting := m.ids((*task).waiting)
	if len(waiting) == 0 {
		return 0, 0
	}
	for _, id := range waiting {
		t := &m.tasks[id]
		least, most = max(least, m.now-max(t.since, t.offered)), max(most, m.now-t.since)
	}
	margin := func(age time.Duration) time.Duration { return max(20*time.Millisecond, age/20) }
	return max(0, least-margin(least)), later(most, margin(most))
}

func (m *model) stats() executor.Stats {
	s := m.totals
	s.State, s.Core, s.Max, s.Limit = m.state, m.core, m.max, m.max
	s.Workers, s.Active, s.Idle = m.workers(), m.busy, len(m.idle)
	s.Queued, s.Delayed = m.count((*task).waiting), len(m.delayed)
	s.Blocked = m.count((*task).waitsForRoom)
	return s
}

func (m *model) taskView(id int) taskView {
	t := &m.tasks[id]
	v := taskView{Answer: m.answerOf(id), Runs: t.runs, Running: t.phase == running}
	if v.Answer == ok && (t.kind.future() || t.kind.job()) {
		v.Result = t.result
	}
	switch {
	case t.kind == batchMember:
		v.Answer = ""
	case t.kind == groupMember && v.Answer != "":
		v.Answer = ok // Go returns nothing
	}
	if t.kind == execute {
		return v
	}
	if v.Context.ending = t.ctx; v.Running {
		v.Context.Value, v.Context.Deadline = t.from.root, m.roots[t.from.root].deadline
		if t.seesSetup {
			v.Context.Setup = ownSetup
		}
	}
	return v
}

// mayLeadTo is false if something has happened in the model that cannot be undone, and has not in the pool.
// It only spares the search: with many tasks to drop at once, the orders run into millions.
func (m *model) mayLeadTo(got view) bool {
	if m.totals.Accepted > got.Stats.Accepted || m.totals.Canceled > got.Stats.Canceled || m.totals.Rejected > got.Stats.Rejected {
		return false
	}
	for id := range m.tasks {
		t, seen := &m.tasks[id], &got.Tasks[id]
		if t.runs > seen.Runs || t.phase == over && (t.runs < seen.Runs || seen.Result != "" && seen.Result != t.result) {
			return false
		}
		if t.phase == running && t.kind != execute && t.ctx.err != "" && t.ctx != seen.Context.ending {
			return false
		}
	}
	for i := range m.calls {
		if !strings.HasPrefix(got.Calls[i], m.calls[i].log) {
			return false
		}
	}
	return true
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
