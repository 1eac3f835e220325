package executor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/executor/executor/internal/crew"
)

// A RunningTask is one entry of [Pool.Running].
type RunningTask struct {
	// Name is that given by [Name], or else the function's.
	Name string
	// Context is the one that the task was submitted with, as [Task.Context] returns it. Its values say whose the task is.
	Context context.Context
	// For is how long the task, or its current attempt, has been running. It may be about 10 ms too high,
	// and by more in a process so busy that its timers run late.
	For time.Duration
}

// Running lists the tasks that are running, the longest first. It works on every pool, with nothing set up beforehand.
// The list includes tasks that wait for others, and those that run on their callers, so it can be longer than the pool's size.
// It leaves out a task whose function has ended, even if a hook or the error handler still holds its worker.
// It takes time in proportion to the workers.
func (p *Pool) Running() []RunningTask {
	p.lock()
	var seen []crew.Sighting
	for s := range p.seats.All() {
		if sighting, running := s.Look(); running {
			seen = append(seen, sighting)
		}
	}
	p.unlock()
	slices.SortStableFunc(seen, func(a, b crew.Sighting) int { return cmp.Compare(a.Since, b.Since) })
	now, tasks := p.now(), make([]RunningTask, len(seen))
	for i, s := range seen {
		tasks[i] = RunningTask{Name: s.Name(), Context: Task{s.Task}.Context(), For: now - s.Since}
	}
	return tasks
}

// OldestWait returns how long the oldest waiting task has waited, or 0 if there is none. Unlike the figures that hooks
// see, it grows while a pool is stuck. It takes time in proportion to the tasks in a priority queue,
// and to those that have joined a queue behind younger ones.
//
// A task counts from when the pool accepts it, or it falls due. Its age then includes the time that its submitter waited
// for room in the pool, but may leave out a wait at the limit of a [Group] or the capacity of a [Keyed].
// The age may be off by about 20 ms or a twentieth.
func (p *Pool) OldestWait() time.Duration {
	p.lock()
	defer p.unlock()
	since := p.backlog.OldestSince()
	return max(0, p.now()-since)
}

// ShedCount returns how many submissions [WithShedding] has turned away: those that met the policy, and those of
// helpers that got [ErrSaturated]. Under [Abort], they are a part of Stats.Rejected.
func (p *Pool) ShedCount() uint64 { return p.totals.shed.Load() }
