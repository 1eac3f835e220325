package tests

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// An action is the body of a group member or a job.
type action = func(context.Context) error

func succeed(context.Context) error { return nil }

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

// yielding gives an action a result.
func yielding[T any](v T, fn action) func(context.Context) (T, error) {
	return func(ctx context.Context) (T, error) { return v, fn(ctx) }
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

func endingAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

// startClock returns a function that tells the time since this call.
func startClock() func() time.Duration {
	start := time.Now()
	return func() time.Duration { return time.Since(start) }
}

func newScheduler(t *testing.T, n int, opts ...executor.Option) *executor.ScheduledPool {
	t.Helper()
	s, err := executor.NewScheduled(n, opts...)
	require.NoError(t, err)
	stopAtEnd(t, s.Pool)
	return s
}

// asTask runs fn as a task of the pool, and waits for it from outside.
func asTask(t *testing.T, p *executor.Pool, fn action) {
	t.Helper()
	_, err := submit(t, p, yielding(0, fn)).Get(t.Context())
	assert.NoError(t, err)
}

// A composer runs actions through one of the library's ways of waiting for tasks, and returns a failure if there was one.
type composer struct {
	name string
	run  func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error
}

var viaGroup = composer{"Group", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	g := executor.NewGroup(s.Pool)
	for _, fn := range fns {
		g.Go(ctx, fn)
	}
	return g.Wait(ctx)
}}

var viaLimitedGroup = composer{"Group with a limit", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	g := executor.NewGroup(s.Pool)
	g.SetLimit(1)
	for _, fn := range fns {
		g.Go(ctx, fn)
	}
	return g.Wait(ctx)
}}

var viaInvokeAll = composer{"InvokeAll", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	futures, err := executor.InvokeAll(ctx, s.Pool, numbered(fns...)...)
	if err != nil {
		return err
	}
	return getEach(ctx, futures)
}}

var viaInvokeAny = composer{"InvokeAny", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	// Only the last to finish succeeds, so that all of them run.
	var finished atomic.Int32
	rivals := make([]action, len(fns))
	for i, fn := range fns {
		rivals[i] = func(ctx context.Context) error {
			if err := fn(ctx); err != nil || int(finished.Add(1)) == len(fns) {
				return err
			}
			return errors.New("not the last")
		}
	}
	_, err := executor.InvokeAny(ctx, s.Pool, numbered(rivals...)...)
	return err
}}

var viaMap = composer{"Map", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	for _, err := range executor.Map(ctx, s.Pool, slices.Values(fns), 2, perform) {
		if err != nil {
			return err
		}
	}
	return nil
}}

var viaGet = composer{"Get", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	futures, err := submitEach(ctx, s.Pool, fns)
	return errors.Join(err, getEach(ctx, futures))
}}

var viaAsCompleted = composer{"AsCompleted", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	futures, failure := submitEach(ctx, s.Pool, fns)
	for f, err := range executor.AsCompleted(ctx, futures...) {
		if err == nil {
			_, err = f.Get(ctx)
		}
		failure = errors.Join(failure, err)
	}
	return failure
}}

var viaSubmitAfter = composer{"SubmitAfter", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	var futures []*executor.Future[int]
	for _, fn := range numbered(fns...) {
		f, err := executor.SubmitAfter(ctx, s, time.Millisecond, fn)
		if err != nil {
			return errors.Join(err, getEach(ctx, futures))
		}
		futures = append(futures, f)
	}
	return getEach(ctx, futures)
}}

var viaSchedule = composer{"Schedule", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	for _, fn := range fns {
		job, err := s.Schedule(ctx, time.Millisecond, fn)
		if err != nil {
			return err
		}
		if <-job.Done(); job.Err() != nil {
			return job.Err()
		}
	}
	return nil
}}

var (
	// submittingComposers submit the tasks themselves, and return only after those that started.
	submittingComposers = []composer{viaGroup, viaLimitedGroup, viaInvokeAll, viaInvokeAny, viaMap}
	// lendingComposers borrow the worker of a task that calls them.
	lendingComposers = slices.Concat(submittingComposers, []composer{viaGet, viaAsCompleted, viaSubmitAfter})
	allComposers     = slices.Concat(lendingComposers, []composer{viaSchedule})
)

// start runs the actions on a goroutine outside the pool.
func (c composer) start(ctx context.Context, s *executor.ScheduledPool, fns ...action) <-chan error {
	return inBackground(func() error { return c.run(ctx, s, fns...) })
}

// eachComposer runs the test on the fake clock, once for each composer.
func eachComposer(t *testing.T, composers []composer, test func(t *testing.T, c composer)) {
	t.Helper()
	for _, c := range composers {
		bubble(t, c.name, func(t *testing.T) { test(t, c) })
	}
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
