package backlog

import "github.com/executor/executor/internal/task"

// unwatched lists the waiting tasks that TakeUnwatched has yet to return, apart from those in a queue with a fast path.
type unwatched []*task.Task

func (u *unwatched) add(t *task.Task) {
	if t.Unwatched() {
		*u = append(*u, t)
		t.EditOrder().Unwatched = len(*u)
	}
}

func (u *unwatched) remove(t *task.Task) {
	if len(*u) == 0 || t == nil || t.Order().Unwatched == 0 {
		return
	}
	tasks, at := *u, t.Order().Unwatched
	last := tasks[len(tasks)-1]
	tasks[at-1], last.EditOrder().Unwatched = last, at
	tasks[len(tasks)-1], t.EditOrder().Unwatched = nil, 0
	*u = tasks[:len(tasks)-1]
}

// TakeUnwatched returns the waiting tasks that have come since the last call and need watching.
// It leaves out those in a queue with a fast path, for which there is ScanUnwatched.
func (b *Backlog) TakeUnwatched() []*task.Task {
	tasks := b.unwatched
	b.unwatched = nil
	for _, t := range tasks {
		t.EditOrder().Unwatched = 0
	}
	return tasks
}

// ScanUnwatched returns the rest, and may repeat some. It needs no lock, but calls must not overlap.
func (b *Backlog) ScanUnwatched() (tasks []*task.Task) {
	if b.fast != nil {
		b.fast.Scan(func(t *task.Task) {
			if t.Unwatched() {
				tasks = append(tasks, t)
			}
		})
	}
	return tasks
}
