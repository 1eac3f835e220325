package tests

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func errorOf[T any](_ T, err error) error { return err }

func TestComposingWithBadArguments(t *testing.T) {
	s, ctx := newScheduler(t, 1), t.Context()
	var noContext context.Context
	never := acting(mustNotRun(t))
	task, keyed := calling(mustNotRun(t)), func(context.Context) { mustNotRun(t)() }
	items := slices.Values([]action{never})
	group := func(p *executor.Pool, use func(*executor.Group)) error {
		g := executor.NewGroup(p)
		use(g)
		return g.Wait(ctx)
	}
	settled := submit(t, s.Pool, returning(0))
	lastError := func(_ []*executor.Future[int], errs []error) error {
		require.NotEmpty(t, errs)
		return errs[len(errs)-1]
	}

	for _, tc := range []struct {
		call, names string
		err         error
	}{
		{"NewScheduled", "0", errorOf(executor.NewScheduled(0))},
		{"Schedule", "context", errorOf(s.Schedule(noContext, 0, never))},
		{"Schedule", "function", errorOf(s.Schedule(ctx, 0, nil))},
		{"ScheduleAtFixedRate", "0s", errorOf(s.ScheduleAtFixedRate(ctx, 0, 0, never))},
		{"ScheduleAtFixedRate", "-1s", errorOf(s.ScheduleAtFixedRate(ctx, 0, -time.Second, never))},
		{"ScheduleAtFixedRate", "context", errorOf(s.ScheduleAtFixedRate(noContext, 0, 1, never))},
		{"ScheduleAtFixedRate", "function", errorOf(s.ScheduleAtFixedRate(ctx, 0, 1, nil))},
		{"ScheduleWithFixedDelay", "0s", errorOf(s.ScheduleWithFixedDelay(ctx, 0, 0, never))},
		{"ScheduleWithFixedDelay", "-1s", errorOf(s.ScheduleWithFixedDelay(ctx, 0, -time.Second, never))},
		{"ScheduleWithFixedDelay", "context", errorOf(s.ScheduleWithFixedDelay(noContext, 0, 1, never))},
		{"ScheduleWithFixedDelay", "function", errorOf(s.ScheduleWithFixedDelay(ctx, 0, 1, nil))},
		{"ScheduleOn", "calendar", errorOf(s.ScheduleOn(ctx, nil, never))},
		{"ScheduleOn", "context", errorOf(s.ScheduleOn(noContext, onTheMinute, never))},
		{"ScheduleOn", "function", errorOf(s.ScheduleOn(ctx, onTheMinute, nil))},
		{"SubmitAfter", "context", errorOf(executor.SubmitAfter(noContext, s, 0, task))},
		{"SubmitAfter", "function", errorOf(executor.SubmitAfter[int](ctx, s, 0, nil))},
		{"SubmitAfter", "pool", errorOf(executor.SubmitAfter(ctx, nil, 0, task))},

		{"NewGroup", "pool", group(nil, func(g *executor.Group) { g.SetLimit(1); g.Go(ctx, never) })},
		{"SetLimit", "0", group(s.Pool, func(g *executor.Group) { g.SetLimit(0); g.Go(ctx, never) })},
		{"Go", "context", group(s.Pool, func(g *executor.Group) { g.Go(noContext, never) })},
		{"Go", "function", group(s.Pool, func(g *executor.Group) { g.Go(ctx, nil) })},
		{"Wait", "context", executor.NewGroup(s.Pool).Wait(noContext)},

		{"InvokeAll", "context", errorOf(executor.InvokeAll(noContext, s.Pool, task))},
		{"InvokeAll", "pool", errorOf(executor.InvokeAll(ctx, nil, task))},
		{"InvokeAll", "function", errorOf(executor.InvokeAll(ctx, s.Pool, task, nil))},
		{"InvokeAny", "context", errorOf(executor.InvokeAny(noContext, s.Pool, task))},
		{"InvokeAny", "pool", errorOf(executor.InvokeAny(ctx, nil, task))},
		{"InvokeAny", "function", errorOf(executor.InvokeAny(ctx, s.Pool, task, nil))},
		{"InvokeAny of nothing", "function", errorOf(executor.InvokeAny[int](ctx, s.Pool))},
		{"AsCompleted", "context", lastError(completions(noContext, settled))},
		{"AsCompleted", "future", lastError(completions(ctx, settled, nil))},

		{"Map", "context", errorOf(drainMap(t, executor.Map(noContext, s.Pool, items, 1, perform)))},
		{"Map", "pool", errorOf(drainMap(t, executor.Map(ctx, nil, items, 1, perform)))},
		{"Map", "nil", errorOf(drainMap(t, executor.Map(ctx, s.Pool, nil, 1, perform)))},
		{"Map", "0", errorOf(drainMap(t, executor.Map(ctx, s.Pool, items, 0, perform)))},
		{"Map", "-3", errorOf(drainMap(t, executor.Map(ctx, s.Pool, items, -3, perform)))},
		{"Map", "function", errorOf(drainMap(t, executor.Map[action, int](ctx, s.Pool, items, 1, nil)))},

		{"NewKeyed", "pool", executor.NewKeyed[int](nil, 1).ExecuteContext(ctx, 0, keyed)},
		{"NewKeyed", "0", executor.NewKeyed[int](s.Pool, 0).ExecuteContext(ctx, 0, keyed)},
		{"NewKeyed", "-3", executor.NewKeyed[int](s.Pool, -3).ExecuteContext(ctx, 0, keyed)},
		{"Keyed", "context", executor.NewKeyed[int](s.Pool, 1).ExecuteContext(noContext, 0, keyed)},
		{"Keyed", "function", executor.NewKeyed[int](s.Pool, 1).ExecuteContext(ctx, 0, nil)},
	} {
		if assert.ErrorIs(t, tc.err, executor.ErrInvalid, "%s: %s", tc.call, tc.names) {
			assert.Regexp(t, "(?i)"+tc.names, tc.err.Error(), tc.call)
		}
	}
	assert.False(t, (*executor.Job)(nil).Cancel(), "what a refused call returns")
	assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Accepted)
}
