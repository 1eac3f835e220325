package tests

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// An action is the body of a group member or a job.
type action = func(context.Context) error

func noop() {}

func succeed(context.Context) error { return nil }

// mustNotRun is a task that fails the test.
func mustNotRun(t *testing.T) func() {
	return func() { t.Error("a task ran that should never have started") }
}

func acting(fn func()) action {
	return func(context.Context) error {
		fn()
		return nil
	}
}

// lasting takes d, whatever its context does, and returns err.
func lasting(d time.Duration, err error) action {
	return func(context.Context) error {
		time.Sleep(d)
		return err
	}
}

// windingDown runs until its context ends, takes d more, and returns the cause.
// It gives up after a year, so that a lost cancellation fails one test and does not deadlock them all.
func windingDown(d time.Duration) action {
	return func(ctx context.Context) error {
		select {
		case <-ctx.Done():
		case <-time.After(365 * 24 * time.Hour):
		}
		time.Sleep(d)
		return context.Cause(ctx)
	}
}

// recording adds what an action returns to a journal.
func recording(results *journal[error], fn action) action {
	return func(ctx context.Context) error {
		err := fn(ctx)
		results.add(err)
		return err
	}
}

// ignoring drops an action's error.
func ignoring(fn action) func(context.Context) { return func(ctx context.Context) { _ = fn(ctx) } }

// yielding gives an action a result.
func yielding[T any](v T, fn action) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) { return v, fn(ctx) }
}

// returning is a task that returns v.
func returning[T any](v T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return v, nil }
}

// calling is a task that calls fn and has no result to speak of.
func calling(fn func()) func(context.Context) (int, error) {
	return func(context.Context) (int, error) {
		fn()
		return 0, nil
	}
}

// numbered makes each action return its index.
func numbered(fns ...action) []func(context.Context) (int, error) {
	tasks := make([]func(context.Context) (int, error), len(fns))
	for i, fn := range fns {
		tasks[i] = yielding(i, fn)
	}
	return tasks
}

func perform(ctx context.Context, fn action) (int, error) { return 0, fn(ctx) }

func identity(_ context.Context, n int) (int, error) { return n, nil }

// naturals yields 0, 1, 2 and so on without end, and counts how many have been read.
func naturals(read *int) iter.Seq[int] {
	return func(yield func(int) bool) {
		for n := 0; ; n++ {
			if *read++; !yield(n) {
				return
			}
		}
	}
}

func explode() { panic(errBoom) }

// A mishap is a way for a function not to return, and the error it should become.
type mishap struct {
	name   string
	happen func()
	err    error
}

var mishaps = []mishap{{"panic", explode, errBoom}, {"Goexit", runtime.Goexit, executor.ErrGoexit}}

func eachMishap(t *testing.T, test func(t *testing.T, m mishap)) {
	t.Helper()
	for _, m := range mishaps {
		bubble(t, m.name, func(t *testing.T) { test(t, m) })
	}
}

// submit is Submit with a background context, for a task that must be accepted.
func submit[T any](t *testing.T, p *executor.Pool, fn func(context.Context) (T, error), opts ...executor.TaskOption) *executor.Future[T] {
	t.Helper()
	f, err := executor.Submit(context.Background(), p, fn, opts...)
	require.NoError(t, err)
	return f
}

// submitAndGet runs fn on the pool and waits for it, all with one context.
func submitAndGet[T any](ctx context.Context, p *executor.Pool, fn func(context.Context) (T, error)) (T, error) {
	f, err := executor.Submit(ctx, p, fn)
	if err != nil {
		var zero T
		return zero, err
	}
	return f.Get(ctx)
}

func submitEach(ctx context.Context, p *executor.Pool, fns []action) (futures []*executor.Future[int], _ error) {
	for _, fn := range numbered(fns...) {
		f, err := executor.Submit(ctx, p, fn)
		if err != nil {
			return futures, err
		}
		futures = append(futures, f)
	}
	return futures, nil
}

func getEach(ctx context.Context, futures []*executor.Future[int]) (failure error) {
	for _, f := range futures {
		_, err := f.Get(ctx)
		failure = errors.Join(failure, err)
	}
	return failure
}

// valueOf waits for a future that must succeed.
func valueOf[T any](t *testing.T, f *executor.Future[T]) T {
	t.Helper()
	v, err := f.Get(t.Context())
	require.NoError(t, err)
	return v
}

// settledErr returns the error of a future that must have settled already.
func settledErr[T any](t *testing.T, f *executor.Future[T]) error {
	t.Helper()
	require.True(t, isClosed(f.Done()), "the future has not settled")
	_, err := f.Get(t.Context())
	return err
}

// completions runs AsCompleted to its end.
func completions(ctx context.Context, futures ...*executor.Future[int]) (yielded []*executor.Future[int], errs []error) {
	for f, err := range executor.AsCompleted(ctx, futures...) {
		yielded, errs = append(yielded, f), append(errs, err)
	}
	return yielded, errs
}

// drainMap runs a sequence to its end, and checks that nothing follows an error.
func drainMap(t *testing.T, results iter.Seq2[int, error]) (values []int, failure error) {
	t.Helper()
	for v, err := range results {
		assert.NoError(t, failure, "the sequence went on after an error")
		if failure = err; err == nil {
			values = append(values, v)
		}
	}
	return values, failure
}

// executeKeyed submits a task that must be accepted.
func executeKeyed[K comparable](t *testing.T, k *executor.Keyed[K], key K, fn func()) {
	t.Helper()
	require.NoError(t, k.ExecuteContext(context.Background(), key, func(context.Context) { fn() }))
}

// heldGroup has a limit of one, a member that runs until the gate opens, and the given members behind it.
func heldGroup(t *testing.T, p *executor.Pool, behind ...action) (*executor.Group, *gate) {
	g, first := executor.NewGroup(p), newGate(t)
	g.SetLimit(1)
	g.Go(t.Context(), func(ctx context.Context) error {
		for _, fn := range behind {
			g.Go(ctx, fn)
		}
		first.wait()
		return nil
	})
	synctest.Wait()
	return g, first
}

// inTask runs body as a task of the pool and waits for it.
func inTask(t *testing.T, p *executor.Pool, body func(ctx context.Context)) {
	t.Helper()
	valueOf(t, submit(t, p, func(ctx context.Context) (int, error) { body(ctx); return 0, nil }))
}

// runningTask starts a task that holds until the test is over, and returns its context and future.
func runningTask(ctx context.Context, t *testing.T, p *executor.Pool) (context.Context, *executor.Future[int]) {
	t.Helper()
	started := make(chan context.Context)
	f, err := executor.Submit(ctx, p, func(ctx context.Context) (int, error) {
		started <- ctx
		<-t.Context().Done()
		return 0, nil
	})
	require.NoError(t, err)
	return <-started, f
}

// returnedTaskContext is the context of a task that was submitted with ctx and has returned.
func returnedTaskContext(ctx context.Context, t *testing.T, p *executor.Pool) context.Context {
	t.Helper()
	f, err := executor.Submit(ctx, p, func(ctx context.Context) (context.Context, error) { return ctx, nil })
	require.NoError(t, err)
	return valueOf(t, f)
}

// A scene is a task and the means to end it early.
type scene struct {
	pool   *executor.Pool
	future *executor.Future[int]
	cancel context.CancelCauseFunc
}

// A place calls a function with a context of its own, and waits for it.
type place func(*testing.T, *executor.ScheduledPool, func(context.Context))

// places are the contexts of tasks, of every kind.
var places = map[string]place{
	"a task": func(t *testing.T, s *executor.ScheduledPool, call func(context.Context)) {
		inTask(t, s.Pool, call)
	},
	"a task of another pool": func(t *testing.T, _ *executor.ScheduledPool, call func(context.Context)) {
		inTask(t, newFixed(t, 1), call)
	},
	"a member of another Group": func(t *testing.T, s *executor.ScheduledPool, call func(context.Context)) {
		require.NoError(t, viaGroup.run(t.Context(), s, func(ctx context.Context) error { call(ctx); return nil }))
	},
	"a task of another Keyed": func(t *testing.T, s *executor.ScheduledPool, call func(context.Context)) {
		require.NoError(t, executor.NewKeyed[int](s.Pool, 1).ExecuteContext(t.Context(), 0, call))
		requireBalanced(t, s.Pool)
	},
	"a job": func(t *testing.T, s *executor.ScheduledPool, call func(context.Context)) {
		require.NoError(t, viaSchedule.run(t.Context(), s, func(ctx context.Context) error { call(ctx); return nil }))
	},
	"a task that has returned": func(t *testing.T, s *executor.ScheduledPool, call func(context.Context)) {
		call(context.WithoutCancel(returnedTaskContext(t.Context(), t, s.Pool)))
	},
}

// callers make a call with a context from outside the pool, or from within it.
var callers = map[string]place{
	"from outside": func(_ *testing.T, _ *executor.ScheduledPool, call func(context.Context)) { call(context.Background()) },
	"from a task":  places["a task"],
}

// outsiders return contexts that belong to no running task of the pool.
var outsiders = map[string]func(*testing.T, *executor.Pool) context.Context{
	"no task": func(t *testing.T, _ *executor.Pool) context.Context { return t.Context() },
	"another pool's task": func(t *testing.T, _ *executor.Pool) context.Context {
		ctx, _ := runningTask(t.Context(), t, newFixed(t, 1))
		return ctx
	},
	"a task that has returned": func(t *testing.T, p *executor.Pool) context.Context {
		return context.WithoutCancel(returnedTaskContext(t.Context(), t, p))
	},
}

// A wrapper derives a context from a task's own.
type wrapper func(*testing.T, context.Context) context.Context

var wrappers = map[string]wrapper{
	"own context": func(_ *testing.T, ctx context.Context) context.Context { return ctx },
	"WithValue": func(_ *testing.T, ctx context.Context) context.Context {
		return context.WithValue(context.WithValue(ctx, contextKey("depth"), 1), contextKey("url"), "/")
	},
	"WithoutCancel": func(_ *testing.T, ctx context.Context) context.Context { return context.WithoutCancel(ctx) },
	"WithTimeout":   func(t *testing.T, ctx context.Context) context.Context { return within(ctx, t, 1000*time.Hour) },
}

// boundWrappers leave a task tied to its submitter's cancellation, and free of its submitter's return.
var boundWrappers = only(wrappers, "own context", "WithValue")
