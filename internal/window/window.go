// Package window runs a function on the items of a sequence, as tasks of a pool, and holds the results until one
// consumer has had them. It is all of Map and of a stream's stage that does not depend on where the input is read.
//
// Results lie in a chain of cells. In an ordered window an item gets its cell when it is read, and in any other when
// it is done. A failure is not a result: it sets the position at which the consumer stops, and cancels the items
// after that. An earlier failure moves the position forward. In an unordered window it is always the very front.
//
// The producer lists a task and then looks at that position. A failure sets the position and then looks at the list.
package window

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

// A Pool is what a window needs of its pool.
type Pool interface {
	// Submit gives t to the pool. If it returns an error, t has ended and settled.
	Submit(t *task.Task, mode task.Mode) error
	// Await returns nil once w is over, or ctx's error.
	Await(ctx context.Context, w task.Wait) error
	// Workers returns how many there are now.
	Workers() int
	// MayShare reports whether the pool is open, and would not miss the starts of items that share a task.
	MayShare() bool
}

// A Window is ready once it has had Init. One goroutine at a time adds items, and one takes results.
type Window[In, Out any] struct {
	Pool Pool
	Func func(context.Context, In) (Out, error)
	// NewTask returns an empty step, as a task that is about to be submitted with ctx.
	NewTask   func(ctx context.Context) *Step[In, Out]
	Unordered bool

	ctx   context.Context
	tasks *taskList
	results[Out]
	tail  cursor[cell[Out]] // This is the producer's, or if the window is unordered, under the lock of the results.
	turns turns[In, Out]

	aborting  sync.Mutex
	abortable []placed // These are the tasks that the first failure has spared, in order. It is nil until then.
}

// A taskList has a window's tasks until they settle. It stands apart, since somebody may keep a task's context.
type taskList struct {
	task.Set
	emptied  task.Listeners
	runnable *task.Listeners // This is set if a wait may have to run the tasks.
}

type placed struct {
	task     *task.Task
	position uint64
}

// An item is an input, and where its result goes.
type item[In, Out any] struct {
	in       In
	position uint64
	size     int64
	cell     *cell[Out] // This is nil in an unordered window.
}

// A Step is a task of a window. It is made for one item, or else it is a runner, which claims its items.
type Step[In, Out any] struct {
	task.Task
	window *Window[In, Out]
	list   *taskList
	inList task.Membership
	item[In, Out]
	out             Out
	runner, hasItem bool
}

var errOver = errors.New("executor: an item was given to a stage that is over")

// Init readies w for tasks that are submitted with ctx.
func (w *Window[In, Out]) Init(ctx context.Context) {
	w.ctx, w.tasks, w.tail, w.onFailure = ctx, new(taskList), w.init(), w.abortFrom
	w.tasks.Emptied = &w.tasks.emptied
}

// Add makes a task for the next item, and has submit give that to the pool. If it returns [task.ErrNoRoom],
// the item can be added again. Any other error ends the window.
func (w *Window[In, Out]) Add(in In, size int64, submit func(*task.Task) error) error {
	s := w.NewTask(w.ctx)
	if s.item, s.hasItem = w.next(in, size), true; s.cell != nil {
		s.cell.task = &s.Task
	}
	err := w.launch(s, w.read, submit)
	if err == nil {
		w.added(size)
	}
	return err
}

func (w *Window[In, Out]) next(in In, size int64) item[In, Out] {
	it := item[In, Out]{in: in, position: w.read, size: size}
	if !w.Unordered {
		it.cell = w.tail.prepare()
	}
	return it
}

func (w *Window[In, Out]) added(size int64) {
	if w.count(size); !w.Unordered {
		w.tail.advance()
	}
}

// launch submits s, unless the window ends at the given position or before.
func (w *Window[In, Out]) launch(s *Step[In, Out], position uint64, submit func(*task.Task) error) error {
	s.window, s.list = w, w.tasks
	s.inList = w.tasks.Join(&s.Task)
	if jitter.Point(); position >= w.endAt.Load() {
		task.Abort(context.Canceled, &s.Task)
	}
	err := submit(&s.Task)
	s.OnRunnable()
	return err
}

// First returns the task of the next result of an ordered window, or nil. It is for a producer that is the consumer too.
func (w *Window[In, Out]) First() *task.Task {
	if w.Len() == 0 {
		return nil
	}
	return w.head.cell().task
}

// Pass waits for the next result of an ordered window and gives it to out. It reports false at the end, or with an
// error. It is for a producer that is the consumer too. Inside a task of the pool, it may run the result's task.
func (w *Window[In, Out]) Pass(out func(Out) error) (more bool, _ error) {
	return w.pass(func() error {
		return w.Pool.Await(w.ctx, task.Wait{Over: w.Ready, Signal: w.toConsumer, Wanted: w.first})
	}, out)
}

func (w *Window[In, Out]) first(yield func(*task.Task) bool) {
	if t := w.First(); t != nil {
		yield(t)
	}
}

// Finish says that the input is over, and why if it is not complete.
func (w *Window[In, Out]) Finish(err error) { w.fail(w.read, err) }

func (w *Window[In, Out]) fail(position uint64, err error) {
	if w.Unordered && err != nil {
		position = 0
	}
	w.End(position, err)
}

// Stop cancels what is left, and returns once every task has settled. The producer has stopped.
func (w *Window[In, Out]) Stop() {
	w.End(0, context.Canceled)
	if !w.tasks.Empty() {
		w.abortFrom(0, nil) // A window may have ended with no failure, or a task may have ended the goroutine that was at this.
		defer w.tasks.emptied.Listen(w.toConsumer).Cancel()
		_ = w.Pool.Await(context.WithoutCancel(w.ctx), task.Wait{Over: w.tasks.Empty, Signal: w.toConsumer}) // This cannot fail.
	}
}

// abortFrom cancels the tasks of the items from a position on.
func (w *Window[In, Out]) abortFrom(position uint64, _ error) {
	if position == 0 {
		task.Abort(context.Canceled, w.tasks.Snapshot()...)
	} else {
		task.Abort(context.Canceled, w.takeFrom(position)...)
	}
}

// takeFrom sorts the tasks once, so that a cascade of ever earlier failures does not look at them all each time.
func (w *Window[In, Out]) takeFrom(position uint64) (later []*task.Task) {
	w.aborting.Lock()
	defer w.aborting.Unlock()
	if w.abortable == nil {
		tasks := w.tasks.Snapshot()
		w.abortable = make([]placed, len(tasks))
		w.mu.Lock() // A runner's position changes under this.
		for i, t := range tasks {
			w.abortable[i] = placed{t, t.Body().(*Step[In, Out]).position}
		}
		w.mu.Unlock()
		slices.SortFunc(w.abortable, func(a, b placed) int { return cmp.Compare(a.position, b.position) })
	}
	for last := len(w.abortable) - 1; last >= 0 && w.abortable[last].position >= position; last-- {
		later, w.abortable = append(later, w.abortable[last].task), w.abortable[:last]
	}
	return later
}

// Call runs the function on the step's item, or on those of a runner's turn.
func (s *Step[In, Out]) Call(ctx context.Context) (err error) {
	if s.runner {
		return s.takeTurn(ctx)
	}
	s.out, err = s.window.Func(ctx, s.in)
	return err
}

// OnDetach gives nobody a runner's items, since they would not be waited for.
func (s *Step[In, Out]) OnDetach(bool) func(context.Context) error {
	fn, in, runner := s.window.Func, s.in, s.runner
	return func(ctx context.Context) (err error) {
		if !runner {
			_, err = fn(ctx, in)
		}
		return err
	}
}

// OnEnd ends the window if the step has failed.
func (s *Step[In, Out]) OnEnd(how task.Outcome, err error) {
	var none In
	if s.in = none; err == nil {
		return
	}
	hadItem := s.hasItem
	switch s.hasItem = false; {
	case task.IsNoRoom(err):
	case hadItem:
		s.window.fail(s.position, err)
	case how != task.Refused: // Whoever submits a runner sees to that.
		s.window.failUnclaimed(err)
	}
}

// OnRunnable tells the wait that may want to run s.
func (s *Step[In, Out]) OnRunnable() {
	if runnable := s.list.runnable; runnable != nil {
		if s.Latest() != &s.Task {
			s.inList.Refresh()
		}
		runnable.Notify(&s.Task)
	}
}

// OnSettled hands the result over, and leaves nothing for a kept context to hold.
func (s *Step[In, Out]) OnSettled() {
	if s.hasItem {
		s.deliver()
	}
	var none Out
	s.window, s.cell, s.out = nil, nil, none
	s.inList.End()
}

func (s *Step[In, Out]) deliver() {
	w, c := s.window, s.cell
	if s.hasItem = false; w.Unordered {
		w.mu.Lock()
		c = w.takeCellLocked()
		w.mu.Unlock()
	}
	if c != nil {
		w.publish(c, s.out, s.size)
	}
}

// takeCellLocked returns the next cell of an unordered window, or nil once that has failed.
func (w *Window[In, Out]) takeCellLocked() *cell[Out] {
	if w.endErr != nil {
		return nil
	}
	defer w.tail.advance()
	return w.tail.prepare()
}
