package tests

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// A composer runs actions through one of the library's ways of waiting for tasks, and returns a failure if there was one.
type composer struct {
	name string
	run  func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error
}

// start runs the actions on a goroutine outside the pool.
func (c composer) start(ctx context.Context, s *executor.ScheduledPool, fns ...action) <-chan error {
	return inBackground(func() error { return c.run(ctx, s, fns...) })
}

func (c composer) is(others ...composer) bool {
	return slices.ContainsFunc(others, func(other composer) bool { return other.name == c.name })
}

// except returns the composers other than one.
func except(composers []composer, one composer) []composer {
	return slices.DeleteFunc(slices.Clone(composers), func(c composer) bool { return c.is(one) })
}

// assertCompleted checks a count that takes each action for a task. For has a task for each turn instead.
func (c composer) assertCompleted(t *testing.T, want int, stats executor.Stats) {
	t.Helper()
	if c.is(viaFor) {
		assert.Equal(t, stats.Accepted, stats.Completed)
	} else {
		assert.EqualValues(t, want, stats.Completed)
	}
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

var viaFor = composer{"For", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	return executor.For(ctx, s.Pool, len(fns), func(ctx context.Context, i int) error { return fns[i](ctx) })
}}

var viaCall = composer{"Call", func(ctx context.Context, s *executor.ScheduledPool, fns ...action) error {
	for _, fn := range fns {
		if _, err := executor.Call(ctx, s.Pool, yielding(0, fn)); err != nil {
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
	submittingComposers = []composer{viaGroup, viaLimitedGroup, viaInvokeAll, viaInvokeAny, viaMap, viaFor}
	// lendingComposers borrow the worker of a task that calls them.
	lendingComposers = slices.Concat(submittingComposers, []composer{viaCall, viaGet, viaAsCompleted, viaSubmitAfter})
	allComposers     = slices.Concat(lendingComposers, []composer{viaSchedule})
)

// eachComposer runs the test on the fake clock, once for each composer.
func eachComposer(t *testing.T, composers []composer, test func(t *testing.T, c composer)) {
	t.Helper()
	for _, c := range composers {
		bubble(t, c.name, func(t *testing.T) { test(t, c) })
	}
}

// eachPoolAndComposer runs the test on the fake clock, once for each composer that works on each kind of pool.
func eachPoolAndComposer(t *testing.T, kinds map[string]poolKind, composers []composer, test func(*testing.T, poolKind, composer)) {
	t.Helper()
	each(t, kinds, func(t *testing.T, kind poolKind) {
		usable := slices.DeleteFunc(slices.Clone(composers), func(c composer) bool {
			return kind.single && c.is(viaSubmitAfter, viaSchedule)
		})
		eachComposer(t, usable, func(t *testing.T, c composer) { test(t, kind, c) })
	})
}

// nest returns a tree of tasks, each level of which waits for the next through the next of the composers.
func nest(s *executor.ScheduledPool, composers []composer, depth, width int, leaf action) action {
	if depth == 0 {
		return leaf
	}
	children := slices.Repeat([]action{nest(s, composers, depth-1, width, leaf)}, width)
	return func(ctx context.Context) error {
		derived, cancel := context.WithCancel(context.WithValue(ctx, contextKey("depth"), depth))
		defer cancel()
		if depth%2 == 0 {
			ctx = derived
		}
		return composers[depth%len(composers)].run(ctx, s, children...)
	}
}

// A waiter submits an action with one context, and returns a wait for it that takes another.
type waiter func(ctx context.Context, p *executor.Pool, fn action) (wait action)

var waiters = map[string]waiter{
	"Get": func(ctx context.Context, p *executor.Pool, fn action) action {
		futures, err := submitEach(ctx, p, []action{fn})
		return func(ctx context.Context) error { return cmp.Or(err, errorOf(futures[0].Get(ctx))) }
	},
	"AsCompleted": func(ctx context.Context, p *executor.Pool, fn action) action {
		futures, err := submitEach(ctx, p, []action{fn})
		return func(ctx context.Context) error {
			_, errs := completions(ctx, futures...)
			if err = cmp.Or(err, cmp.Or(errs...)); err != nil {
				return err
			}
			return errorOf(futures[0].Get(ctx))
		}
	},
	"Group.Wait": func(ctx context.Context, p *executor.Pool, fn action) action {
		g := executor.NewGroup(p)
		g.Go(ctx, fn)
		return g.Wait
	},
	"Group.Go": func(ctx context.Context, p *executor.Pool, fn action) action {
		g := executor.NewGroup(p)
		g.SetLimit(1)
		g.Go(ctx, fn)
		return func(ctx context.Context) error {
			g.Go(ctx, succeed)
			return g.Wait(context.WithoutCancel(ctx))
		}
	},
}

// futureWaiters leave the task alone when they give up, unless they are running it.
var futureWaiters = only(waiters, "Get", "AsCompleted")

// A starter submits an action in one of the library's ways, and does not wait for it. It starts within a minute.
type starter func(context.Context, *executor.ScheduledPool, action) error

var starters = map[string]starter{
	"ExecuteContext": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return s.ExecuteContext(ctx, ignoring(fn))
	},
	"Submit": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(executor.Submit(ctx, s.Pool, yielding(0, fn)))
	},
	"Group": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		g := executor.NewGroup(s.Pool)
		g.Go(ctx, fn)
		return nil // Only Wait would tell of a refusal.
	},
	"Keyed": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return executor.NewKeyed[int](s.Pool, 1).ExecuteContext(ctx, 0, ignoring(fn))
	},
	"SubmitAfter": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(executor.SubmitAfter(ctx, s, time.Second, yielding(0, fn)))
	},
	"Schedule": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.Schedule(ctx, time.Second, fn))
	},
	"ScheduleAtFixedRate": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.ScheduleAtFixedRate(ctx, time.Second, 1000*time.Hour, fn))
	},
	"ScheduleOn": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.ScheduleOn(ctx, timetable(1), fn))
	},
}

// refusableStarters return the error of a refusal.
var refusableStarters = only(starters, "ExecuteContext", "Submit", "Keyed", "SubmitAfter", "Schedule", "ScheduleAtFixedRate", "ScheduleOn")

// A producer returns a function that submits an action, and waits while the pool has not started the one before.
// The pool has a queue of one and the policy Block.
type producer func(p *executor.Pool) (add func(context.Context, action) error)

var producers = map[string]producer{
	"Block": func(p *executor.Pool) func(context.Context, action) error {
		return func(ctx context.Context, fn action) error { return p.ExecuteContext(ctx, ignoring(fn)) }
	},
	"Group": func(p *executor.Pool) func(context.Context, action) error {
		g := executor.NewGroup(p)
		return func(ctx context.Context, fn action) error { g.Go(ctx, fn); return nil }
	},
	"Keyed": func(p *executor.Pool) func(context.Context, action) error {
		k := executor.NewKeyed[*action](p, 1)
		return func(ctx context.Context, fn action) error { return k.ExecuteContext(ctx, &fn, ignoring(fn)) }
	},
}

// lendForRoom starts a task whose producer has lent its place to child, while the only other worker is held by the gate.
func lendForRoom(t *testing.T, s *executor.ScheduledPool, child action) (*executor.Future[int], *gate) {
	other := occupy(t, s.Pool, 1)
	parent := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
		add := producers["Block"](s.Pool)
		return errors.Join(add(ctx, succeed), add(ctx, child))
	}))
	synctest.Sleep(time.Minute)
	require.False(t, isClosed(parent.Done()), "the producer has no place to go on in")
	return parent, other
}

// A bound is a helper with a limit. Its function adds a task, and at most limit of those are unfinished on one worker.
type bound struct {
	limit int
	make  func(*executor.Pool) (add func(context.Context, action))
}

var bounds = map[string]bound{
	"Group": {2, func(p *executor.Pool) func(context.Context, action) {
		g := executor.NewGroup(p)
		g.SetLimit(2)
		return func(ctx context.Context, fn action) { g.Go(ctx, fn) }
	}},
	"Keyed": {10 + 1, func(p *executor.Pool) func(context.Context, action) {
		k := executor.NewKeyed[int](p, 10)
		return func(ctx context.Context, fn action) { _ = k.ExecuteContext(ctx, 0, ignoring(fn)) }
	}},
}
