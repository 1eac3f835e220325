package executor

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync/atomic"

	"github.com/executor/executor/internal/completion"
	"github.com/executor/executor/internal/task"
)

// A Future is the result of a task from [Submit], [SubmitAfter] or [SubmitKeyed]. It always settles: with what the
// function returned, with a [*PanicError] or [ErrGoexit], or with the reason why it never ran
// (its context's error, [ErrDiscarded], [ErrStopped]). From then on it holds that result and nothing else.
// Its methods are safe for concurrent use.
type Future[T any] struct {
	task  atomic.Pointer[task.Task] // This becomes settledTask once the task has settled.
	value T
	err   error
}

// settledTask stands for the task of a future that has let go of its own.
var settledTask = task.NewSettled()

// A promise is the part of a task that settles a future. The two let go of each other at the end, so that a future
// that is kept holds no context, and a context that is kept holds no result.
type promise[T any] struct {
	fn     func(context.Context) (T, error)
	future *Future[T]
}

type futureTask[T any] struct {
	task.Task
	promise[T]
}

// Submit is [Pool.ExecuteContext] for a function with a result. If it returns an error, fn never runs
// and there is no future.
func Submit[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	if err := p.check(ctx, fn != nil, opts...); err != nil {
		return nil, err
	}
	f := new(Future[T])
	if err := p.submit(p.newTask(ctx, task.Plain, fn, futureTask[T]{fn: fn}, opts).settling(f)); err != nil {
		return nil, err
	}
	return f, nil
}

// settling makes f the future of t.
func (t *futureTask[T]) settling(f *Future[T]) *task.Task { return t.bind(&t.Task, f) }

func (t *futureTask[T]) OnSettled() { t.letGo() }

func (t *futureTask[T]) OnDetach(mayStayOpen bool) func(context.Context) error {
	if mayStayOpen {
		return nil
	}
	return t.withoutResult()
}

func (p *promise[T]) bind(t *task.Task, f *Future[T]) *task.Task {
	p.future = f
	f.task.Store(t)
	return t
}

func (p *promise[T]) Call(ctx context.Context) (err error) {
	p.future.value, err = p.fn(ctx)
	return err
}

func (p *promise[T]) OnEnd(how task.Outcome, err error) {
	p.fn, p.future.value, p.future.err = nil, ifRan(how, p.future.value), err
}

func (p *promise[T]) letGo() {
	p.future.task.Store(settledTask)
	p.future = nil
}

func (p *promise[T]) withoutResult() func(context.Context) error {
	fn := p.fn
	return func(ctx context.Context) error {
		_, err := fn(ctx)
		return err
	}
}

// ifRan leaves out the value of an earlier attempt, if the last did not return.
func ifRan[T any](how task.Outcome, value T) (last T) {
	if how == task.Ran {
		return value
	}
	return last
}

// Get waits for the result. If ctx ends first it returns ctx's error and leaves the task alone;
// a future that has settled answers even then.
//
// A task of the same pool should pass its own context, not an enclosing task's. If no worker is free for the
// awaited task, Get then runs it in the caller's place, so that the wait cannot deadlock.
// A task that Get runs is cancelled when ctx ends.
func (f *Future[T]) Get(ctx context.Context) (T, error) {
	var zero T
	t, err := f.pending(ctx)
	if err == nil {
		err = await(ctx, t)
	}
	if err != nil {
		return zero, err
	}
	return f.value, f.err
}

// pending returns f's task, for a wait with ctx.
func (f *Future[T]) pending(ctx context.Context) (*task.Task, error) {
	if ctx == nil {
		return nil, errNilContext
	}
	if f == nil || f.task.Load() == nil {
		return nil, invalid("future is nil or the zero value, want one from a submission that succeeded")
	}
	return f.task.Load(), nil
}

// Done returns a channel that is closed once the future has settled. Unlike Get, waiting on it never runs the task.
func (f *Future[T]) Done() <-chan struct{} {
	if t := f.task.Load(); t != nil {
		return t.Done()
	}
	return nil
}

// Cancel reports whether this call kept the task from starting. If so, the future has settled with
// [context.Canceled] and its place in the queue is free. If a worker has the task already, Cancel ends the task's
// context and cancels the work that the task has submitted with it. The future then gets whatever the task returns.
// Either way a task with [Retry] gets no further attempt, and between two attempts it counts as not started.
// The work that its earlier attempts have submitted goes on, as after any return.
func (f *Future[T]) Cancel() bool { return f != nil && f.task.Load() != nil && f.task.Load().Cancel() }

// Call is [Submit] and [Future.Get] in one: the pool as a limit around a function. It returns only once fn has returned
// or will never start, so fn may use what the caller has, such as an http.ResponseWriter. If ctx ends while fn waits for
// its turn, Call returns ctx's error; once fn has started, Call returns what fn does.
//
// When a worker is idle, fn may run on the calling goroutine in that worker's place, and a runtime.Goexit then ends the
// caller. That never happens on a pool with [WithWorkerSetup]. A call that [Pool.ShutdownNow] hands back cannot be run.
// A task of the same pool should pass its own context, as for Get, and can then use Call during shutdown too.
func Call[T any](ctx context.Context, p *Pool, fn func(context.Context) (T, error), opts ...TaskOption) (T, error) {
	var value T
	err := p.check(ctx, fn != nil, opts...)
	if err == nil {
		t := p.newTask(ctx, task.Subtask, fn, callTask[T]{fn: fn}, opts)
		reason := p.call(&t.Task)
		value, err, t.value, t.err = t.value, t.err, value, nil // Somebody may keep the task's context.
		if reason != nil && is(err, context.Canceled) {         // The caller's Timeout reaches fn as a cancellation.
			err = reason
		}
	}
	return value, err
}

type callTask[T any] struct {
	task.Task
	fn    func(context.Context) (T, error)
	value T
	err   error
}

func (t *callTask[T]) Call(ctx context.Context) (err error) {
	t.value, err = t.fn(ctx)
	return err
}

func (t *callTask[T]) OnEnd(how task.Outcome, err error) {
	t.fn, t.value, t.err = nil, ifRan(how, t.value), err
}

// OnDetach gives nobody the function once its caller has gone on.
func (t *callTask[T]) OnDetach(mayStayOpen bool) func(context.Context) error {
	if mayStayOpen {
		return nil
	}
	return doNothing
}

// InvokeAll runs every function on p and returns a settled future for each, in input order. A failure
// does not stop the rest, and is not InvokeAll's error. It waits for room whatever the pool's policy.
//
// If ctx ends, the rest are cancelled; at shutdown, those not yet accepted get [ErrShutdown]. Either way
// it returns that error beside the futures. A task of the same pool should pass its own context,
// as for [Future.Get], and can then call it during shutdown too.
func InvokeAll[T any](ctx context.Context, p *Pool, fns ...func(context.Context) (T, error)) ([]*Future[T], error) {
	if err := checkFuncs(ctx, p, fns); err != nil {
		return nil, err
	}
	futures, tasks := make([]*Future[T], len(fns)), make([]*task.Task, len(fns))
	for i, fn := range fns {
		futures[i] = new(Future[T])
		tasks[i] = p.newTask(ctx, task.Subtask, fn, futureTask[T]{fn: fn}, nil).settling(futures[i])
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
	r, futures := &race[T]{tasks: make([]*task.Task, len(fns))}, make([]Future[T], len(fns))
	for i, fn := range fns {
		r.tasks[i] = p.newTask(ctx, task.Subtask, fn, racer[T]{futureTask[T]{fn: fn}, r}, nil).settling(&futures[i])
	}
	err := invoke(ctx, p, r.tasks)
	if winner := r.winner.Load(); winner != nil {
		return winner.value, nil
	}
	if err != nil && !errors.Is(err, ErrShutdown) {
		return zero, err
	}
	errs := make([]error, len(fns))
	for i := range futures {
		errs[i] = futures[i].err
	}
	return zero, errors.Join(errs...)
}

type race[T any] struct {
	tasks  []*task.Task
	winner atomic.Pointer[Future[T]]
}

type racer[T any] struct {
	futureTask[T]
	race *race[T]
}

func (t *racer[T]) OnEnd(how task.Outcome, err error) {
	r := t.race
	t.race = nil
	t.futureTask.OnEnd(how, err)
	if err == nil && r.winner.CompareAndSwap(nil, t.future) {
		task.Abort(context.Canceled, r.tasks...)
	}
}

// OnDetach never leaves a racer open, since InvokeAny waits for it.
func (t *racer[T]) OnDetach(bool) func(context.Context) error { return t.futureTask.OnDetach(false) }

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
func invoke(ctx context.Context, p *Pool, tasks []*task.Task) (err error) {
	unsubmitted := tasks
	defer func() { // This also runs if a task that ran here has ended the goroutine.
		task.Abort(cmp.Or(context.Cause(ctx), context.Canceled), slices.DeleteFunc(slices.Clone(tasks), (*task.Task).Settled)...)
		for _, t := range unsubmitted {
			_ = p.submit(t) // It is doomed, so this only settles it.
		}
		for _, t := range tasks {
			join(ctx, t)
		}
		if ctx.Err() != nil {
			err = ctx.Err()
		}
	}()
	for _, t := range tasks {
		unsubmitted = unsubmitted[1:]
		if refusal := p.submit(t); err == nil {
			err = refusal
		}
	}
	untried := tasks
	wanted := func(yield func(*task.Task) bool) {
		for len(untried) > 0 && yield(untried[0]) {
			untried = untried[1:]
		}
	}
	for _, t := range slices.Backward(tasks) { // The others have mostly settled by the time the last has.
		if t.Settled() {
			continue
		}
		if cutShort := awaitAny(ctx, task.Wait{Over: t.Settled, Task: t, Wanted: wanted}, t); cutShort != nil {
			return cutShort
		}
	}
	return err
}

// AsCompleted yields each future once, as it settles, with a nil error. If ctx ends first, it yields a
// last nil with ctx's error. A task of the futures' pool should pass its own context, as for [Future.Get].
// It cancels nothing, but for a task that it is running in the caller's place when ctx ends.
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
	set := completion.NewSet[*Future[T]](len(futures))
	defer set.Close()
	var sample *task.Task // This is of the caller's own pool, if any is.
	for _, f := range futures {
		t, err := f.pending(ctx)
		if err != nil {
			return err
		}
		if set.Add(ctx, f, t); !t.Settled() && (sample == nil || t.Owner().Running(ctx) != nil) {
			sample = t
		}
	}
	for set.Len() > 0 {
		if err := awaitAny(ctx, set.Wait(), sample); err != nil {
			return err
		}
		for f := range set.Settled {
			if !yield(f, nil) {
				return nil
			}
		}
	}
	return nil
}
