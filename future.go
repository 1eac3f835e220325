package executor

import "context"

// A Future is the result of a task from [Submit] or [SubmitAfter]. It always settles: with what the
// function returned, with a [*PanicError] or [ErrGoexit], or with the reason why it never ran
// (its context's error, [ErrDiscarded], [ErrStopped]). Its methods are safe for concurrent use.
type Future[T any] struct {
	task
	fn    func(context.Context) (T, error)
	value T
}

// Submit is [Pool.ExecuteContext] for a function with a result. If it returns an error, fn never runs
// and there is no future.
func Submit[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	if err := p.check(ctx, fn != nil); err != nil {
		return nil, err
	}
	f := newBody(p, Future[T]{fn: fn}, opts)
	err := f.init(ctx)
	if err == nil {
		err = f.submit(ctx)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Get waits for the result. If ctx ends first it returns ctx's error and leaves the task alone;
// a future that has settled answers even then.
//
// A task of the same pool should pass its own context, not an enclosing task's. Get then runs the awaited task
// on the caller's worker if it has not started, so that the wait cannot deadlock.
func (f *Future[T]) Get(ctx context.Context) (T, error) {
	var zero T
	if ctx == nil {
		return zero, errNilContext
	}
	if f == nil || f.pool == nil {
		return zero, errNoFuture
	}
	if err := f.await(ctx); err != nil {
		return zero, err
	}
	return f.value, f.err()
}

var errNoFuture = invalid("future is nil or the zero value, want one from a submission that succeeded")

// Done returns a channel that is closed once the future has settled. Unlike Get, waiting on it never runs the task.
func (f *Future[T]) Done() <-chan struct{} { return f.doneChan() }

// Cancel reports whether this call kept the task from starting. If so, the future has settled with
// [context.Canceled] and its place in the queue is free. If a worker has the task already, Cancel ends
// the task's context, and the future gets whatever the task returns.
func (f *Future[T]) Cancel() bool { return f != nil && f.pool != nil && f.cancel() }

func (f *Future[T]) call(ctx context.Context) (err error) {
	f.value, err = f.fn(ctx)
	return err
}

func (f *Future[T]) function() func(context.Context) error {
	fn := f.fn
	return func(ctx context.Context) error {
		_, err := fn(ctx)
		return err
	}
}

func (f *Future[T]) release(ending) { f.fn = nil }
func (f *Future[T]) isFuture()      {}
