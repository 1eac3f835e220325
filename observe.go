package executor

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

// Hooks observe a pool. Any may be nil. They run with no lock held, may run concurrently, and may call
// the pool. A hook's panic goes to the error handler, and costs no worker and no task.
// A runtime.Goexit before the task counts as the task's own.
type Hooks struct {
	// BeforeExecute and AfterExecute run on the goroutine that runs the task, before its future settles.
	BeforeExecute, AfterExecute func(TaskInfo)
	// Dropped runs once for each task counted in Stats.Discarded or Stats.Canceled.
	Dropped func(TaskInfo)
	// Terminated runs once, after the last task and before AwaitTermination returns.
	Terminated func()
	// TaskValues runs just before BeforeExecute. The values of the context that it returns show in the
	// task's context, in front of those of earlier hooks, the worker and the submitter; this is how a tracer
	// gives a task its span. Build that context on context.Background: one built on the submitted context
	// keeps that alive, and with it every ancestor of a task that resubmits itself.
	TaskValues func(TaskInfo) context.Context
}

// TaskInfo tells a hook about a task.
type TaskInfo struct {
	// Name is that given by [Name], or else the function's.
	Name string
	// Context has the values of the submitted context. In BeforeExecute and AfterExecute it is the task's own.
	Context context.Context
	// Wait is the time from submission, or from falling due, to the start or the drop.
	// Run is the time from the start to the end; only AfterExecute has it.
	Wait, Run time.Duration
	// Err is the task's error or panic, or why it was dropped.
	Err error
}

type hookLists struct {
	onValues                     []func(TaskInfo) context.Context
	onBefore, onAfter, onDropped []func(TaskInfo)
	onTerminated                 []func()
}

func (l *hookLists) add(h Hooks) {
	if h.TaskValues != nil {
		l.onValues = append(l.onValues, h.TaskValues)
	}
	if h.BeforeExecute != nil {
		l.onBefore = append(l.onBefore, h.BeforeExecute)
	}
	if h.AfterExecute != nil {
		l.onAfter = append(l.onAfter, h.AfterExecute)
	}
	if h.Dropped != nil {
		l.onDropped = append(l.onDropped, h.Dropped)
	}
	if h.Terminated != nil {
		l.onTerminated = append(l.onTerminated, h.Terminated)
	}
}

func (l *hookLists) aboutTasks() bool {
	return len(l.onValues)+len(l.onBefore)+len(l.onAfter)+len(l.onDropped) > 0
}

func (l *hookLists) starting(p *Pool, t *task.Task, began time.Duration) {
	info := TaskInfo{Name: t.Name(), Context: t.Submitted(), Wait: began - t.Order().Since}
	for _, hook := range l.onValues {
		p.guardFor(t, func() { t.AddValues(hook(info)) })
	}
	info.Context = t.Context()
	callHooks(p, t, l.onBefore, info)
}

func (l *hookLists) finished(p *Pool, t *task.Task, began time.Duration, err error) {
	if len(l.onAfter) > 0 {
		callHooks(p, t, l.onAfter, TaskInfo{Name: t.Name(), Context: t.Context(), Wait: began - t.Order().Since, Run: p.now() - began, Err: err})
	}
}

func (l *hookLists) dropped(p *Pool, t *task.Task, err error) {
	if len(l.onDropped) > 0 {
		callHooks(p, t, l.onDropped, TaskInfo{Name: t.Name(), Context: t.Submitted(), Wait: max(0, p.now()-t.Order().Since), Err: err})
	}
}

func callHooks(p *Pool, t *task.Task, hooks []func(TaskInfo), info TaskInfo) {
	for _, hook := range hooks {
		p.guardFor(t, func() { hook(info) })
	}
}

// Stats is a pool's gauges and totals. They need not be of one instant, but no gauge is negative and no
// total falls. After [Pool.WaitIdle], Accepted = Completed + Discarded + Canceled + Delayed.
type Stats struct {
	State State

	Core    int // the core size
	Max     int // the maximum size
	Limit   int // how many tasks may run at once: Max, unless the pool has WithAutoSize
	Workers int // workers now
	Active  int // Workers - Idle
	Idle    int // workers that wait for a task
	Largest int // the most workers there have been
	Queued  int // tasks that wait to start, those held by a Keyed or a Group included
	Delayed int // tasks not yet due, and those in the pause before a retry
	Blocked int // submitters that wait for room

	Accepted  uint64 // submissions that returned nil, and each further attempt or run of a job as it is armed
	Completed uint64 // tasks that ran
	Failed    uint64 // those of them that returned an error
	Panicked  uint64 // those of them that panicked or called runtime.Goexit
	Discarded uint64 // tasks that a policy dropped or detached
	Canceled  uint64 // tasks cancelled while they waited, or handed back by ShutdownNow
	Rejected  uint64 // submissions that were refused, or that gave up while they waited for room
}

// totals are the counts of what does not go by the fast path, whose queue counts for itself.
type totals struct {
	// The pool's lock guards these.
	accepted, completed, panicked uint64
	largest                       int

	failed                              atomic.Uint64 // This is raised after the task has been counted as completed.
	discarded, canceled, rejected, shed atomic.Uint64
	withdrawn                           atomic.Uint64 // This counts the tasks that cancellers have taken from the queue.
	blocked                             atomic.Int64
}

func (t *totals) count(last lastTask) {
	if last.orderly() || last == lastCrashed {
		t.completed++
	}
	if last == lastCrashed {
		t.panicked++
	}
	t.countFailure(last)
}

func (t *totals) countFailure(last lastTask) {
	if last == lastFailed {
		t.failed.Add(1)
	}
}

func (t *totals) countDrop(err error) {
	if is(err, ErrDiscarded) {
		t.discarded.Add(1)
	} else {
		t.canceled.Add(1)
	}
}

// countShutdown counts a submission that failed with err, if that was because the pool has shut down.
func (p *Pool) countShutdown(err error) {
	if is(err, ErrShutdown) {
		p.totals.rejected.Add(1)
	}
}

// Stats returns the pool's gauges and totals. It is cheap, however many workers and tasks there are.
func (p *Pool) Stats() Stats {
	p.lock()
	defer p.unlock()
	p.promoteLocked()
	workers, idle := p.ctl.workers(), p.crew.Idle()
	s := Stats{
		State: p.State(), Core: p.core, Max: p.max, Limit: int(p.limit.Load()),
		Workers: workers, Active: workers - idle, Idle: idle, Largest: p.totals.largest,
		Queued:  p.backlog.RunnableLen() + p.backlog.Len(backlog.Held),
		Delayed: p.backlog.Len(backlog.Delayed), Blocked: int(p.totals.blocked.Load()),

		Failed: p.totals.failed.Load(), Panicked: p.totals.panicked,
		Discarded: p.totals.discarded.Load(), Canceled: p.totals.canceled.Load(), Rejected: p.totals.rejected.Load(),
	}
	jitter.Point()
	polls, offers := p.backlog.FastCounts() // The endings are read first, so that they never exceed Accepted.
	s.Completed, s.Accepted = p.totals.completed+polls, p.totals.accepted+offers
	return s
}

// LogValue makes [log/slog] show the stats as a group.
func (s Stats) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("state", s.State.String()),
		slog.Int("core", s.Core), slog.Int("max", s.Max), slog.Int("limit", s.Limit),
		slog.Int("workers", s.Workers), slog.Int("active", s.Active), slog.Int("idle", s.Idle), slog.Int("largest", s.Largest),
		slog.Int("queued", s.Queued), slog.Int("delayed", s.Delayed), slog.Int("blocked", s.Blocked),
		slog.Uint64("accepted", s.Accepted), slog.Uint64("completed", s.Completed),
		slog.Uint64("failed", s.Failed), slog.Uint64("panicked", s.Panicked),
		slog.Uint64("discarded", s.Discarded), slog.Uint64("canceled", s.Canceled), slog.Uint64("rejected", s.Rejected),
	)
}
