package executor

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"
)

// InvokeAll runs every function on p and returns a settled future for each, in input order. A failure
// does not stop the rest, and is not InvokeAll's error. It waits for room whatever the pool's policy.
//
// If ctx ends, the rest are cancelled; at shutdown, those not yet accepted get [ErrShutdown]. Either way
// it returns that error beside the futures. A task of the same pool should pass its own context,
// as for [Future.Get].
func InvokeAll[T any](ctx context.Context, p *Pool, fns ...func(context.Context) (T, error)) ([]*Future[T], error) {
	if err := checkFuncs(ctx, p, fns); err != nil {
		return nil, err
	}
	futures, tasks := make([]*Future[T], len(fns)), make([]*task, len(fns))
	for i, fn := range fns {
		f := newBody(p, Future[T]{fn: fn}, nil)
		_ = f.init(ctx) // invoke looks at ctx again
		futures[i], tasks[i] = f, &f.task
	}
	return futures, invoke(ctx, p, tasks)
}

// InvokeAny runs the functions on p until one succeeds. It then cancels the rest, and returns the result
// once they have returned. If all fail it returns their errors, joined; if ctx ends first, ctx's error.
// It waits as [InvokeAll] does.
func InvokeAny[T any](ctx context.Context, p *Pool, fns ...func(context.Context) (T, error)) (T, error) {
	var zero T
	if err := checkFuncs(ctx, p, fns); err != nil {
		return zero, err
	}
	if len(fns) == 0 {
		return zero, invalid("InvokeAny has 0 functions, want 1 or more")
	}
	r := &race[T]{tasks: make([]*task, len(fns))}
	for i, fn := range fns {
		t := newBody(p, racer[T]{race: r}, nil)
		t.fn = fn
		_ = t.init(ctx) // invoke looks at ctx again
		r.tasks[i] = &t.task
	}
	err := invoke(ctx, p, r.tasks)
	if winner := r.winner.Load(); winner != nil {
		return winner.value, nil
	}
	if err != nil && !is(err, ErrShutdown) {
		return zero, err
	}
	errs := make([]error, len(fns))
	for i, t := range r.tasks {
		errs[i] = t.err()
	}
	return zero, errors.Join(errs...)
}

type race[T any] struct {
	tasks  []*task
	winner atomic.Pointer[racer[T]]
}

type racer[T any] struct {
	Future[T]
	race *race[T]
}

func (t *racer[T]) release(how ending) {
	t.Future.release(how)
	if t.err() == nil && t.race.winner.CompareAndSwap(nil, t) {
		abortAll(t.race.tasks, context.Canceled)
	}
}

func checkFuncs[T any](ctx context.Context, p *Pool, fns []func(context.Context) (T, error)) error {
	if err := p.check(ctx, true); err != nil {
		return err
	}
	for i, fn := range fns {
		if fn == nil {
			return invalid("function %d is nil, want one to run", i)
		}
	}
	return nil
}

// invoke submits the tasks and returns once all have settled, with the reason if it had to cut them short.
func invoke(ctx context.Context, p *Pool, tasks []*task) (err error) {
	cancel := func() { abortAll(tasks, context.Cause(ctx)) }
	lender, stop := p.whileLending(ctx, cancel)
	defer stop()
	unwinding := true
	defer func() {
		if unwinding { // a task that ran here has ended the goroutine, and nobody is left to want the rest
			cancel()
		}
	}()
	for _, t := range tasks {
		if err == nil {
			err = t.refusal(ctx)
		}
		if err == nil {
			err = t.submitWaiting(ctx, nil)
		} else {
			t.refuse(p.countRefusal(err))
		}
	}
	for i := 0; lender != nil && i < len(tasks); i++ {
		lender.help(ctx, tasks[i])
	}
	// Backwards, since the others have mostly settled by the time the last has.
	for _, t := range slices.Backward(tasks) {
		if t.await(ctx) != nil {
			cancel()
			break
		}
	}
	for _, t := range tasks {
		t.join()
	}
	unwinding = false
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// AsCompleted yields each future once, as it settles, with a nil error. If ctx ends first, it yields a
// last nil with ctx's error. It cancels nothing. A task of the futures' pool should pass its own context,
// as for [Future.Get].
func AsCompleted[T any](ctx context.Context, futures ...*Future[T]) iter.Seq2[*Future[T], error] {
	return func(yield func(*Future[T], error) bool) {
		if err := asCompleted(ctx, futures, yield); err != nil {
			yield(nil, err)
		}
	}
}

func asCompleted[T any](ctx context.Context, futures []*Future[T], yield func(*Future[T], error) bool) error {
	if ctx == nil {
		return errNilContext
	}
	in := newInbox()
	in.keeps = true
	defer in.close()
	pending := make(map[*task]*Future[T], len(futures))
	var lender *task
	for _, f := range futures {
		if f == nil || f.pool == nil {
			return errNoFuture
		}
		pending[&f.task] = f
		if !f.has(settled) {
			in.follow(&f.task)
			if lender == nil {
				lender = f.pool.runningTask(ctx)
				in.follow(lender)
			}
		}
		in.post(&f.task)
	}
	var unstarted []*task
	for len(pending) > 0 {
		news := in.take()
		for _, t := range news {
			switch f := pending[t]; {
			case f == nil:
			case t.has(settled):
				delete(pending, t)
				if !yield(f, nil) {
					return nil
				}
			case lender != nil && t.pool == lender.pool:
				unstarted = append(unstarted, t)
			}
		}
		switch {
		case len(news) > 0:
		case ctx.Err() != nil:
			return ctx.Err()
		case len(unstarted) > 0 && lender.tryHelp(unstarted[0]) != loanTaken:
			unstarted = unstarted[1:] // one that is not yet due will be news again
		default:
			in.wait(ctx)
		}
	}
	return nil
}
