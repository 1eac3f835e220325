package docs_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func Example_tenants() {
	ctx := context.Background()
	release := make(chan struct{})
	work := func(context.Context) { <-release }

	type tenantKey struct{}
	tenantOf := func(ctx context.Context) (name string, weight int) {
		name, _ = ctx.Value(tenantKey{}).(string)
		return name, 1
	}
	pool, err := executor.NewAdaptive(executor.WithQueue(executor.NewFairQueue(100, tenantOf)))
	check(err)
	defer pool.Close()

	submitAs := func(tenant string) error {
		return pool.ExecuteContext(context.WithValue(ctx, tenantKey{}, tenant), work)
	}

	for err == nil {
		err = submitAs("noisy")
	}
	fmt.Println("noisy is refused:", errors.Is(err, executor.ErrSaturated))
	fmt.Println("quiet is accepted:", submitAs("quiet") == nil)
	close(release)
	// Output:
	// noisy is refused: true
	// quiet is accepted: true
}

func TestALimitPerTenantLeavesTheOtherWorkersFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		pool := must(executor.NewFixed(4))
		defer pool.Close()
		export := func(context.Context) { time.Sleep(time.Minute) }

		perTenant := executor.NewKeyed[string](pool, 1000) // Up to 1000 tasks may wait, counting all tenants.
		perTenant.SetLimit(3)                              // Each tenant may have 3 running.
		for range 10 {
			check(perTenant.ExecuteContext(ctx, "noisy", export))
		}
		check(perTenant.ExecuteContext(ctx, "quiet", export)) // This starts at once if the pool has a fourth worker.

		start := time.Now()
		time.Sleep(time.Minute + time.Second)
		assert.EqualValues(t, 3+1, pool.Stats().Completed)
		require.NoError(t, pool.WaitIdle(ctx))
		assert.Equal(t, 4*time.Minute, time.Since(start), "ten tasks, three at a time")
	})
}
