package window

import (
	"context"
	"slices"
	"sync"

	"github.com/executor/executor/internal/task"
)

// A stage is one window's place in a pipeline. It learns of the stage after it from its context, which is that one's input.
type stage struct {
	ctx       context.Context
	input     inputContext
	stopInput context.CancelFunc
	last      bool
}

// An inputContext is what a stage gives its source, and ends when the stage wants no more.
type inputContext struct {
	context.Context
	// An earlier stage submits its tasks with this, so that the work which they submit outlives the pipeline.
	tasksContext context.Context
	lender       *lender
}

type lenderKey struct{}

func (c *inputContext) Value(key any) any {
	if key == (lenderKey{}) {
		return c.lender
	}
	return c.Context.Value(key)
}

// A lender is a running task that waits for a pipeline. Only the last stage is on that task's goroutine, where a
// worker's set-up may be used, so its wait runs the tasks of all the stages. Nil is none.
type lender struct {
	task     *task.Task
	runnable task.Listeners

	mu    sync.Mutex
	lists []*task.Set // The slice is replaced, never changed.
}

func newStage(ctx context.Context) *stage {
	s := &stage{ctx: ctx, input: inputContext{tasksContext: ctx}}
	if next, ok := ctx.(*inputContext); ok {
		s.input.tasksContext = next.tasksContext
	}
	if t := task.Of(ctx); t != nil && t.Running() {
		l, _ := ctx.Value(lenderKey{}).(*lender)
		if s.last = l == nil || l.task != t; s.last {
			l = &lender{task: t}
		}
		s.input.lender = l
	}
	s.input.Context, s.stopInput = context.WithCancel(task.Steady(ctx))
	return s
}

// list lets the lender's wait run the tasks, until unlist is called. It could not run those of another pool,
// and would look through them all for each result.
func (s *stage) list(pool Pool, tasks *task.Set) (unlist func()) {
	l := s.input.lender
	if l == nil || any(l.task.Owner().Host) != pool {
		return func() {}
	}
	tasks.Runnable = &l.runnable
	l.edit(func(lists []*task.Set) []*task.Set { return append(lists, tasks) })
	return func() {
		l.edit(func(lists []*task.Set) []*task.Set {
			return slices.DeleteFunc(lists, func(other *task.Set) bool { return other == tasks })
		})
	}
}

func (l *lender) edit(change func([]*task.Set) []*task.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lists = change(slices.Clone(l.lists))
}

// wanted yields the tasks of the later stages first, since those are nearest to a result.
func (l *lender) wanted(yield func(*task.Task) bool) {
	l.mu.Lock()
	lists := l.lists
	l.mu.Unlock()
	for _, tasks := range lists {
		for t := range tasks.Unstarted {
			if !yield(t) {
				return
			}
		}
	}
}

// waiting returns a function that waits for w. The pool, which may be nil, is that of the stage's own tasks.
func (s *stage) waiting(ctx context.Context, pool Pool, w task.Wait) func() error {
	switch l := s.input.lender; {
	case s.last:
		w.Wanted, w.Runnable, w.Partial = l.wanted, &l.runnable, true
		return func() error { return l.task.Owner().Host.Await(ctx, w) }
	case pool != nil:
		return func() error { return pool.Await(ctx, w) }
	}
	return func() error { return w.Await(ctx) }
}
