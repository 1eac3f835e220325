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

func untilCanceled(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

// collapsedPool is idle. It has seen one task take the usual time, and then so many time out that its one place rests.
func collapsedPool(t *testing.T, usual time.Duration, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p := newPool(t, 1, 8, append([]executor.Option{executor.WithAutoSize(), executor.WithShedding()}, opts...)...)
	keepBusy(t, p, usual)
	synctest.Sleep(usual)
	for range 5 {
		require.NoError(t, p.ExecuteContext(endingAfter(t, 10*time.Millisecond), ignoring(untilCanceled)))
		synctest.Sleep(10 * time.Millisecond)
	}
	return p
}

func TestTasksThatWaitForARestingPlaceStart(t *testing.T) {
	throttle, block := executor.WithThrottle(neverThrottles), executor.WithPolicy(executor.Block)
	eachBubble(t, map[string][]executor.Option{
		"default":            nil,
		"set-up":             {withWorkerIDs()},
		"fair queue":         {withFairQueue(10)},
		"no queue":           {withBound(0), block},
		"throttle":           {throttle},
		"throttle, no queue": {throttle, withBound(0), block},
	}, func(t *testing.T, opts []executor.Option) {
		p := collapsedPool(t, time.Second, opts...)
		require.NoError(t, p.Resize(0, 1))
		require.NoError(t, p.SetKeepAlive(0))
		elapsed := startClock()
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Close())
		assert.EqualValues(t, 7, p.Stats().Completed)
		assert.Positive(t, elapsed(), "the place has not rested")
		assert.Less(t, elapsed(), time.Minute)
	})
}

func TestCallWaitsForARestingPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := collapsedPool(t, time.Second)
		elapsed := startClock()
		require.NoError(t, viaCall.run(context.Background(), asScheduler(p), succeed))
		assert.Positive(t, elapsed())
	})
}

func TestCollapseShedsOnlyTheTenantsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := collapsedPool(t, time.Second, withFairQueue(10))
		submit := func(tenant string) error {
			ctx, cancel := context.WithTimeout(asTenant(tenant, 1), time.Hour)
			t.Cleanup(cancel)
			return p.ExecuteContext(ctx, func(context.Context) {})
		}
		executeAs(asTenant("flood", 1), t, p, 1, noop)
		require.ErrorIs(t, submit("flood"), executor.ErrSaturated)
		require.NoError(t, submit("quiet"))
	})
}
