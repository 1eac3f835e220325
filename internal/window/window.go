// Package window runs a function on the items of a sequence, as tasks of a pool, and holds the results until one
// consumer has had them. It is all of Map and of a stream's stage that does not depend on where the input is read.
//
// Results lie in a chain of cells. In an ordered window an item gets its cell when it is read, and in any other when
// it is done. A failure is not a result: it sets the position at which the consumer stops, and cancels the items
// after that. An earlier failure moves the position forward. In an unordered window it is always the very front.
//
// The producer puts a task in its cell, or in the list if it has none, and then looks at that position.
// A failure sets the position and then looks for tasks.
package window

import (
	"context"
	"errors"
	"slices"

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
	// MayShare reports whether the pool is open and would not miss the tasks of that many items if they shared one.
	MayShare(items int) bool
	// Accepting reports whether the pool has yet to shut down.
	Accepting() bool
}

// A Window is ready once it has had Init. One goroutine at a time adds items, and one takes results.
type Window[In, Out any] struct {
	Pool Pool
	Func func(context.Context, In) (Out, error)
	// NewTask returns an empty step, as a task that is about to be submitted with ctx.
	NewTask   func(ctx context.Context) *Step[In, Out]
	Unordered bool

	ctx context.Context
	// This has, until they settle, the tasks that no cell has and those that a wait may have to run.
	// It stands apart, since somebody may keep a task's context.
	tasks *task.Set
	results[Out]
	tail  cursor[cell[Out]] // This is the producer's, or if the window is unordered, under the lock of the results.
	turns turns[In, Out]
}

// An item is an input, and where its result goes.
type item[In, Out any] struct {
	in    In
	size  int64
	place cursor[cell[Out]] // In an unordered window this is unset, which puts every item at the very front.
}

// A Step is a task of a window. It is made for one item, or else it is a runner, which claims its items.
type Step[In, Out any] struct {
	task.Task
	window *Window[In, Out]
	inList task.Membership
	item[In, Out]
	out             Out
	runner, hasItem bool
	spell           uint32
}

var errOver = errors.New("executor: an item was given to a stage that is over")

// Init readies w for tasks that are submitted with ctx.
func (w *Window[In, Out]) Init(ctx context.Context) {
	w.ctx, w.tasks, w.tail = ctx, new(task.Set), w.init()
}

// Add makes a task for the next item, and has submit give that to the pool. If it returns [task.ErrNoRoom],
// the item can be added again. Any other error ends the window.
func (w *Window[In, Out]) Add(in In, size int64, submit func(*task.Task) error) error {
	s := w.NewTask(w.ctx)
	s.item, s.hasItem = item[In, Out]{in, size, w.nextPlace()}, true
	if !w.Unordered {
		s.place.cell().task.Store(&s.Task)
	}
	err := w.launch(s, submit)
	if err == nil {
		w.added(size)
	}
	return err
}

func (w *Window[In, Out]) nextPlace() (place cursor[cell[Out]]) {
	if !w.Unordered {
		w.tail.prepare()
		place = w.tail
	}
	return place
}

func (w *Window[In, Out]) added(size int64) {
	if w.count(size); !w.Unordered {
		w.tail.advance()
	}
}

// launch submits s, unless the window ends before its item.
func (w *Window[In, Out]) launch(s *Step[In, Out], submit func(*task.Task) error) error {
	if s.window = w; s.runner || w.Unordered || w.tasks.Runnable != nil {
		s.inList = w.tasks.Join(&s.Task)
	}
	if jitter.Point(); s.place.position() >= w.endAt.Load() {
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
	return w.head.cell().task.Load()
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
func (w *Window[In, Out]) Finish(err error) {
	if err == nil {
		w.End(w.read, nil)
	} else {
		w.fail(w.nextPlace(), err)
	}
}

// fail ends the window at an item, and cancels those after it.
func (w *Window[In, Out]) fail(place cursor[cell[Out]], err error) {
	if before := w.endAt.Load(); w.End(place.position(), err) {
		task.Abort(context.Canceled, w.tasksBetween(place, before)...)
	}
}

// tasksBetween returns the tasks of the items from a place up to a position.
// The items from there on have been seen to, so a cascade of ever earlier failures does not look at them all each time.
func (w *Window[In, Out]) tasksBetween(place cursor[cell[Out]], to uint64) []*task.Task {
	tasks, from := w.tasks.Snapshot(), place.position()
	if from > 0 {
		w.mu.Lock() // A runner's position changes under this.
		tasks = slices.DeleteFunc(tasks, func(t *task.Task) bool {
			s := t.Body().(*Step[In, Out])
			return !s.runner || s.place.position() < from
		})
		w.mu.Unlock()
	}
	return append(tasks, tasksOfCells(place, to)...)
}

func tasksOfCells[Out any](from cursor[cell[Out]], to uint64) (tasks []*task.Task) {
	for ; from.segment != nil && from.position() < to; from.advance() {
		if t := from.cell().task.Load(); t != nil {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// cancel ends the window at once, and returns the tasks that were left. It is for the consumer.
func (w *Window[In, Out]) cancel() []*task.Task {
	w.End(0, context.Canceled)
	left := slices.DeleteFunc(append(w.tasks.Snapshot(), tasksOfCells(w.head, noEnd)...), (*task.Task).Settled)
	task.Abort(context.Canceled, left...)
	return left
}

// Stop cancels what is left, and returns once every task has settled. The producer has stopped.
func (w *Window[In, Out]) Stop() {
	ctx := context.WithoutCancel(w.ctx)
	for left := w.cancel(); len(left) > 0; left = w.cancel() { // A runner may have called for another meanwhile.
		for _, t := range left {
			_ = w.Pool.Await(ctx, task.Wait{Over: t.Settled, Task: t}) // This cannot fail.
		}
	}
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
		s.window.fail(s.place, err)
	case how != task.Refused: // Whoever submits a runner sees to that.
		s.window.failUnclaimed(err)
	}
}

// OnRunnable tells the wait that may want to run s.
func (s *Step[In, Out]) OnRunnable() { s.inList.Announce(&s.Task) }

// OnSettled hands the result over, and leaves nothing for a kept context to hold.
func (s *Step[In, Out]) OnSettled() {
	if s.hasItem {
		s.deliver()
	}
	if s.inList.End(); s.runner { // A failure may be reading its place.
		w := s.window
		w.mu.Lock()
		defer w.mu.Unlock()
	}
	var none Out
	s.window, s.place.segment, s.out = nil, nil, none
}

func (s *Step[In, Out]) deliver() {
	w := s.window
	if !w.Unordered {
		w.publish(s.place.cell(), s.out, s.size)
		return
	}
	w.mu.Lock()
	c := s.cellLocked()
	w.mu.Unlock()
	if c != nil {
		w.publish(c, s.out, s.size)
	}
}

// cellLocked returns the cell for the result of s. In an unordered window it takes the next, or none after a failure.
func (s *Step[In, Out]) cellLocked() *cell[Out] {
	w := s.window
	if !w.Unordered {
		return s.place.cell()
	}
	if w.endErr != nil {
		return nil
	}
	defer w.tail.advance()
	return w.tail.prepare()
}
