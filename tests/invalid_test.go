package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// assertInvalid checks for an ErrInvalid whose message matches the pattern.
func assertInvalid(t *testing.T, err error, pattern string) {
	t.Helper()
	if assert.ErrorIs(t, err, executor.ErrInvalid) {
		assert.Regexp(t, "(?i)"+pattern, err.Error())
		assert.NotErrorIs(t, err, executor.ErrRejected)
	}
}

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
			assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 2, Max: 3}, p.Stats())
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
	for _, kind := range builtInOf(allKinds) {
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
