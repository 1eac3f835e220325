package tests

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

var invalidSizes = map[string]struct {
	core, max int
	names     string
}{
	"negative core":  {-7, 4, "core.*-7"},
	"zero max":       {0, 0, "max.*0"},
	"negative max":   {0, -7, "max.*-7"},
	"max below core": {9, 4, "9.*4|4.*9"},
	"max too large":  {1, 1 << 29, "536870912"},
}

func TestInvalidSizes(t *testing.T) {
	for name, tc := range invalidSizes {
		t.Run(name, func(t *testing.T) {
			p, err := executor.New(tc.core, tc.max)
			assertInvalid(t, err, tc.names)
			assert.Nil(t, p)

			p = newPool(t, 2, 3)
			assertInvalid(t, p.Resize(tc.core, tc.max), tc.names)
			assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 2, Max: 3, Limit: 3}, p.Stats())
		})
	}
	_, err := executor.NewFixed(0)
	assertInvalid(t, err, "0")
	_, err = executor.NewFixed(-7)
	assertInvalid(t, err, "-7")
}

func TestLargestAllowedSizeWorks(t *testing.T) {
	p := newPool(t, 1<<29-1, 1<<29-1)
	assert.Equal(t, 1, valueOf(t, submit(t, p, returning(1))))
	assert.Equal(t, executor.StateRunning, p.State())
}

func TestInvalidOptions(t *testing.T) {
	constructors := []func(...executor.Option) (*executor.Pool, error){
		func(opts ...executor.Option) (*executor.Pool, error) { return executor.New(1, 2, opts...) },
		func(opts ...executor.Option) (*executor.Pool, error) { return executor.NewFixed(2, opts...) },
		executor.NewSingle,
		executor.NewCached,
		executor.NewAdaptive,
	}
	for name, tc := range map[string]struct {
		option executor.Option
		names  string
	}{
		"negative keep-alive":        {executor.WithKeepAlive(-7 * time.Second), "-7s"},
		"nil queue":                  {executor.WithQueue(nil), "queue"},
		"nil policy":                 {executor.WithPolicy(nil), "policy"},
		"nil handler":                {executor.WithErrorHandler(nil), "handler"},
		"nil set-up":                 {executor.WithWorkerSetup(nil), "set-?up"},
		"nil observer":               {executor.WithObserver(nil), "observer"},
		"nil throttle":               {executor.WithThrottle(nil), "throttle"},
		"nil tenant":                 {executor.WithQueue(executor.NewFairQueue(1, nil)), "tenant"},
		"negative fair capacity":     {withFairQueue(-7), "-7"},
		"zero option":                {*new(executor.Option), "option"},
		"negative capacity":          {withBound(-7), "-7"},
		"negative priority capacity": {executor.WithQueue(executor.NewPriorityQueue(-7)), "-7"},
		"nil pointer as a queue":     {executor.WithQueue((*sliceQueue)(nil)), "sliceQueue"},
		"queue that is not empty":    {executor.WithQueue(&sliceQueue{tasks: make([]executor.Task, 7)}), "7 tasks"},
		"option for NewScheduled":    {executor.WithCancelDelayedOnShutdown(), "NewScheduled"},
	} {
		t.Run(name, func(t *testing.T) {
			for _, construct := range constructors {
				p, err := construct(tc.option)
				assertInvalid(t, err, tc.names)
				assert.Nil(t, p)
			}
		})
	}
}

func TestBuiltInQueueServesOnePool(t *testing.T) {
	for _, kind := range append(builtInOf(allKinds), fairKind) {
		t.Run(kind.name, func(t *testing.T) {
			shared := kind.option(4)
			_, err := executor.New(2, 1, shared)
			require.Error(t, err)

			owner := newPool(t, 1, 1, shared) // the failed constructor did not claim it
			_, err = executor.New(1, 1, shared)
			assertInvalid(t, err, "queue")
			assert.Equal(t, 1, valueOf(t, submit(t, owner, returning(1))))
		})
	}
}

func TestInvalidCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var nilContext context.Context
		p := newFixed(t, 1)
		f := submit(t, p, returning(1))
		synctest.Wait()
		before := p.Stats()

		assertInvalid(t, p.Execute(nil), "func")
		assertInvalid(t, p.Execute(nil, executor.Priority(1)), "func")
		assertInvalid(t, p.ExecuteContext(t.Context(), nil), "func")
		assertInvalid(t, p.ExecuteContext(nilContext, func(context.Context) {}), "context")
		_, err := executor.Submit[int](t.Context(), p, nil)
		assertInvalid(t, err, "func")
		_, err = executor.Submit(nilContext, p, returning(1))
		assertInvalid(t, err, "context")
		_, err = executor.Submit(t.Context(), nil, returning(1))
		assertInvalid(t, err, "pool")
		assertInvalid(t, errorOf(executor.Call[int](t.Context(), p, nil)), "func")
		assertInvalid(t, errorOf(executor.Call(nilContext, p, returning(1))), "context")
		assertInvalid(t, errorOf(executor.Call(t.Context(), nil, returning(1))), "pool")
		body := func(context.Context, int) error { return nil }
		assertInvalid(t, executor.For(t.Context(), p, 1, nil), "func")
		assertInvalid(t, executor.For(nilContext, p, 1, body), "context")
		assertInvalid(t, executor.For(t.Context(), nil, 1, body), "pool")
		assertInvalid(t, executor.For(t.Context(), p, -7, body), "-7")
		_, err = f.Get(nilContext)
		assertInvalid(t, err, "context")
		assertInvalid(t, p.WaitIdle(nilContext), "context")
		assertInvalid(t, p.AwaitTermination(nilContext), "context")
		assertInvalid(t, p.Shutdown(nilContext), "context")
		assertInvalid(t, p.SetKeepAlive(-7*time.Second), "-7s")
		assertInvalid(t, p.SetQueueCapacity(-7), "-7")

		assert.Equal(t, before, p.Stats(), "nonsense changes nothing")
	})
}

func TestPoolsAndFuturesThatNoConstructorMade(t *testing.T) {
	for _, p := range []*executor.Pool{nil, {}} {
		assertInvalid(t, p.Execute(noop), "pool")
		assertInvalid(t, p.ExecuteContext(t.Context(), func(context.Context) {}), "pool")
		for _, policy := range builtInPolicies {
			assertInvalid(t, policy(p, executor.Task{}), "pool")
		}
	}
	for _, f := range []*executor.Future[int]{nil, {}} {
		_, err := f.Get(t.Context())
		assertInvalid(t, err, "future")
		assert.False(t, f.Cancel())
	}
	assert.False(t, isClosed(new(executor.Future[int]).Done()))
}

func TestSingleCannotBeResized(t *testing.T) {
	p, err := executor.NewSingle()
	require.NoError(t, err)
	assertInvalid(t, stopAtEnd(t, p).Resize(2, 2), "single")
	assert.Equal(t, 1, p.Stats().Max)
	assert.NoError(t, newFixed(t, 1).Resize(2, 2))
}

func TestSentinelErrorsMatchOnlyTheirFamily(t *testing.T) {
	sentinels := map[string]error{
		"rejected": executor.ErrRejected, "saturated": executor.ErrSaturated, "shutdown": executor.ErrShutdown,
		"discarded": executor.ErrDiscarded, "stopped": executor.ErrStopped, "goexit": executor.ErrGoexit,
		"invalid": executor.ErrInvalid,
	}
	for name, err := range sentinels {
		for targetName, target := range sentinels {
			if name == targetName || targetName == "rejected" && (name == "saturated" || name == "shutdown") {
				assert.ErrorIs(t, err, target)
			} else {
				assert.NotErrorIs(t, err, target)
			}
		}
	}
}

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
		t.Run(tc.call+"/"+tc.names, func(t *testing.T) { assertInvalid(t, tc.err, tc.names) })
	}
	assert.False(t, (*executor.Job)(nil).Cancel(), "what a refused call returns")
	assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Accepted)
}
