package executor

import (
	"context"
	"errors"
	"iter"

	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/window"
)

// Map runs fn on p for each item of in, and yields the results in input order. It reads at most window
// items ahead of the loop, and waits for room whatever the pool's policy.
//
// The first error in that order is yielded after every result before it, and ends the sequence. If ctx ends before
// the input does, that is an error too. An error or a break cancels the rest, and no call of fn is running once
// the loop is over.
//
// The input is read on the loop's goroutine, so while it blocks, no result is yielded. For input that waits, such as
// a channel, a socket or another Map, use [github.com/executor/executor/stream.Map].
//
// A task of the same pool should pass its own context, as for [Future.Get], and can then call Map during shutdown too.
func Map[In, Out any](ctx context.Context, p *Pool, in iter.Seq[In], window int, fn func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		err := p.check(ctx, fn != nil)
		switch {
		case err != nil:
		case in == nil:
			err = invalid("Map input is nil, want a sequence")
		case window < 1:
			err = invalid("Map window is %d, want 1 or more", window)
		default:
			err = mapHere(ctx, p, in, window, fn, func(out Out) error {
				if !yield(out, nil) {
					return errBreak
				}
				return nil
			})
		}
		if err != nil && !is(err, errBreak) {
			var zero Out
			yield(zero, err)
		}
	}
}

var errBreak = errors.New("executor: the loop wants no more")

func newWindow[In, Out any](p *Pool, fn func(context.Context, In) (Out, error), opts []TaskOption) *window.Window[In, Out] {
	return &window.Window[In, Out]{
		Pool: (*host)(p), Func: fn,
		NewTask: func(ctx context.Context) *window.Step[In, Out] {
			return p.newTask(ctx, task.Subtask, fn, window.Step[In, Out]{}, opts)
		},
	}
}

// mapHere is both the producer and the consumer of a window.
func mapHere[In, Out any](ctx context.Context, p *Pool, in iter.Seq[In], limit int, fn func(context.Context, In) (Out, error), out func(Out) error) (err error) {
	w, watched, more := newWindow(p, fn, nil), task.Steady(ctx), true
	w.Init(ctx)
	defer w.Stop()
	submit := func(t *task.Task) error { return p.submitUntil(t, w.First()) }
	for value := range in {
		// A result that becomes ready during the wait for room goes first: the loop may want no more after that.
		for more && task.IsNoRoom(w.Add(value, 0, submit)) {
			more, err = w.Pass(out)
		}
		for more && (w.Len() >= limit || w.Ready()) {
			more, err = w.Pass(out)
		}
		if !more || w.Ended() {
			break
		}
	}
	for w.Finish(watched.Err()); more; { // An input that watches the context ends without saying why.
		more, err = w.Pass(out)
	}
	return err
}

// PipeOptions are those of [Pipe]. [github.com/executor/executor/stream.Options] describes them.
type PipeOptions[In any] struct {
	Window    int
	Unordered bool
	Budget    int64
	Size      func(In) int64
	Task      []TaskOption
}

// Pipe is one run of [github.com/executor/executor/stream.Map], which describes it and is easier to use.
// It calls in on a goroutine of its own, fn on p for each item that in emits, and out on the caller's goroutine for
// each result. It returns the first error of the three, once none of them is running.
func Pipe[In, Out any](ctx context.Context, p *Pool, in func(ctx context.Context, emit func(In) error) error,
	fn func(context.Context, In) (Out, error), out func(Out) error, opts PipeOptions[In],
) error {
	switch err := p.check(ctx, fn != nil, opts.Task...); {
	case err != nil:
		return err
	case in == nil || out == nil:
		return errNoEnds
	case opts.Window < 0:
		return invalid("Window is %d, want 1 or more, or 0 for the default", opts.Window)
	case opts.Budget < 0:
		return invalid("Budget is %d, want 1 or more, or 0 for none", opts.Budget)
	case opts.Budget > 0 && opts.Size == nil:
		return invalid("Size is nil, want a function to go with the Budget of %d", opts.Budget)
	}
	limits := window.Limits[In]{Items: opts.Window, Budget: opts.Budget, Alone: len(opts.Task) > 0}
	if opts.Budget > 0 {
		limits.Size = func(item In) (size int64, err error) {
			if size = opts.Size(item); size < 0 {
				err = invalid("Size of an item is %d, want 0 or more", size)
			}
			return size, err
		}
	}
	w := newWindow(p, fn, opts.Task)
	w.Unordered = opts.Unordered
	return w.Pump(ctx, catcher, limits, in, out)
}

// Forward is [Pipe] with no pool and no function, for a stage of a stream that must act while its source is quiet,
// as stream.Batch does. Each call of emit waits until out has returned from the item before. Whatever in emits is
// passed on, even after ctx has ended. Inside a task, Forward runs the tasks of the earlier stages if no worker will.
func Forward[T any](ctx context.Context, in func(ctx context.Context, emit func(T) error) error, out func(T) error) error {
	switch {
	case ctx == nil:
		return errNilContext
	case in == nil || out == nil:
		return errNoEnds
	}
	return window.Forward(ctx, catcher, in, out)
}

var errNoEnds = invalid("source or receiver is nil, want a function for each")
