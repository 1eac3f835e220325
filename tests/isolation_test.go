package tests

import (
	"context"
	"fmt"
	"math"
	"testing"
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

func providing(value any) executor.Option {
	return executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
		return context.WithValue(ctx, workerKey, value), nil, nil
	})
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

func TestSetupValuesOfAnyTypeAreHidden(t *testing.T) {
	each(t, setupValues, func(t *testing.T, value func(int) any) {
		eachBubble(t, wrappers, func(t *testing.T, wrap wrapper) {
			p, other := newFixed(t, 1, providing(value(1))), newFixed(t, 1)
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
		inTask(t, newFixed(t, 1, providing(value(1))), func(ctx context.Context) {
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
