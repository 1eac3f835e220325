package tests

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// setupValues are what a set-up might provide. Each call makes a value that is like the others, but not the same.
var setupValues = map[string]func(n int) any{
	"number":                func(n int) any { return n },
	"pointer":               func(n int) any { return &n },
	"map":                   func(n int) any { return map[int]int{0: n} },
	"slice":                 func(n int) any { return []int{n} },
	"function":              func(n int) any { return func() int { return n } },
	"struct with a slice":   func(n int) any { return struct{ hosts []int }{[]int{n}} },
	"struct with a NaN":     func(n int) any { return [2]float64{math.NaN(), float64(n)} },
	"slice in an interface": func(n int) any { return struct{ any }{[]int{n}} },
}

// describe tells setupValues apart.
func describe(value any) string {
	if fn, ok := value.(func() int); ok {
		return fmt.Sprint("a function that returns ", fn())
	}
	return fmt.Sprint(value)
}

func providing(values context.Context) executor.Option {
	return executor.WithWorkerSetup(func(context.Context, int) (context.Context, func(), error) { return values, nil, nil })
}

func TestWorkThatATaskSubmitsDoesNotInheritItsWorkersSetup(t *testing.T) {
	each(t, starters, func(t *testing.T, start starter) {
		eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
			var log hookLog
			first, other := newFixed(t, 1, withWorkerIDs()), newScheduler(t, 2, log.option())
			var seen journal[context.Context]
			require.NoError(t, first.ExecuteContext(context.WithValue(t.Context(), requestKey, "r1"), func(ctx context.Context) {
				assert.NoError(t, start(wrap(t, ctx), other, func(ctx context.Context) error {
					seen.add(ctx)
					return viaGet.run(wrap(t, ctx), other, func(ctx context.Context) error { seen.add(ctx); return nil })
				}))
				time.Sleep(time.Hour)
				assert.Equal(t, 0, ctx.Value(workerKey))
			}))
			require.NoError(t, first.Close())
			require.Len(t, seen.all(), 2)
			for _, ctx := range append(seen.all(), log.before.all()[0].Context) {
				assert.Nil(t, ctx.Value(workerKey))
				assert.Equal(t, "r1", ctx.Value(requestKey))
			}
		})
	})
}

// A sessionContext is a set-up's own type of context, which puts its field in a new interface for each call of Value.
type sessionContext[T any] struct {
	context.Context
	session T
}

func (c sessionContext[T]) Value(key any) any {
	if key == workerKey {
		return c.session
	}
	return c.Context.Value(key)
}

func TestSetupValuesOfAnyTypeAreHidden(t *testing.T) {
	setups := map[string]context.Context{
		"a string in a field": sessionContext[string]{context.Background(), "db1"},
		"a slice in a field":  sessionContext[[]int]{context.Background(), []int{1}},
		"a struct in a field": sessionContext[struct{ hosts []int }]{Context: context.Background(), session: struct{ hosts []int }{[]int{1}}},
	}
	for name, value := range setupValues {
		setups[name] = context.WithValue(context.Background(), workerKey, value(1))
	}
	each(t, setups, func(t *testing.T, setup context.Context) {
		eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
			p, other := newFixed(t, 1, providing(setup)), newFixed(t, 1)
			for _, submitters := range []any{nil, "the first submitter's"} {
				seen, err := submitAndGet(context.WithValue(t.Context(), workerKey, submitters), p, func(ctx context.Context) (any, error) {
					return submitAndGet(wrap(t, ctx), other, workerID)
				})
				require.NoError(t, err)
				assert.Equal(t, submitters, seen)
			}
		})
	})
}

func TestTaskCanPassOnAValueOfItsOwnUnderTheSetupsKey(t *testing.T) {
	eachBubble(t, setupValues, func(t *testing.T, value func(int) any) {
		other := newFixed(t, 1)
		inTask(t, newFixed(t, 1, providing(context.WithValue(t.Context(), workerKey, value(1)))), func(ctx context.Context) {
			for _, own := range []any{value(2), "of another type"} {
				seen, err := submitAndGet(context.WithValue(ctx, workerKey, own), other, workerID)
				assert.NoError(t, err)
				assert.Equal(t, describe(own), describe(seen))
			}
		})
	})
}

func TestCallerRunsShowsASetupOnlyOnItsWorkersGoroutine(t *testing.T) {
	eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
		p := newFixed(t, 1, withWorkerIDs(), withBound(0), executor.WithPolicy(executor.CallerRuns))
		other, _ := saturatedPool(t, executor.CallerRuns)
		inTask(t, p, func(ctx context.Context) {
			seenOn := func(p *executor.Pool) any {
				seen, err := submitAndGet(wrap(t, ctx), p, workerID)
				assert.NoError(t, err)
				return seen
			}
			assert.Equal(t, 0, seenOn(p))
			assert.Nil(t, seenOn(other), "in another pool's task")
			survives(func() { assert.Nil(t, seenOn(p), "on another goroutine") })
		})
	})
}

func TestTaskThatLeavesThePoolTakesNoSetupWithIt(t *testing.T) {
	eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
		p, other := newFixed(t, 1, withWorkerIDs()), newFixed(t, 1)
		occupy(t, other, 1)
		ctx, _ := runningTask(t.Context(), t, p)
		var seen journal[any]
		require.NoError(t, errorOf(executor.Submit(wrap(t, ctx), other, yielding(0, func(ctx context.Context) error {
			seen.add(ctx.Value(workerKey))
			return nil
		}))))
		handedBack := other.ShutdownNow()
		require.Len(t, handedBack, 1)
		seen.add(handedBack[0].Context().Value(workerKey))
		handedBack[0].Detach()()
		assert.Equal(t, []any{nil, nil}, seen.all())
	})
}

func TestSetupValuesComeBeforeTheSubmitters(t *testing.T) {
	p := newFixed(t, 1, withWorkerIDs())
	ctx := context.WithValue(context.WithValue(t.Context(), workerKey, "submitter's"), requestKey, "r1")
	f, err := executor.Submit(ctx, p, func(ctx context.Context) ([]any, error) {
		return []any{ctx.Value(workerKey), ctx.Value(requestKey)}, nil
	})
	require.NoError(t, err)
	assert.Equal(t, []any{0, "r1"}, valueOf(t, f))
}

func TestSetupValuesStayWithTheirWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2, withWorkerIDs())
		parent := submit(t, p, func(ctx context.Context) (any, error) {
			child, err := executor.Submit(ctx, p, workerID)
			if err != nil {
				return nil, err
			}
			return child.Get(t.Context())
		})
		assert.Equal(t, 1, valueOf(t, parent), "the child sees its own worker")
	})
}

func TestSetupContextLendsOnlyItsValues(t *testing.T) {
	for name, returned := range map[string]context.Context{"ended": endedContext(), "nil": nil} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, providing(returned))
			ctx, cancel := context.WithCancelCause(context.WithValue(t.Context(), requestKey, "r1"))
			taskCtx, _ := runningTask(ctx, t, p)
			assert.NoError(t, taskCtx.Err())
			assert.NoError(t, context.Cause(taskCtx))
			assert.Equal(t, "r1", taskCtx.Value(requestKey))
			cancel(errBoom)
			synctest.Wait()
			assert.Equal(t, errBoom, context.Cause(taskCtx))
		})
	}
}
