package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
)

func TestPlaceThatHasRestedShedsNothing(t *testing.T) {
	ways := map[string]starter{"limited Group": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		g := executor.NewGroup(s.Pool)
		g.SetLimit(1)
		g.Go(ctx, fn)
		return g.Wait(ctx)
	}}
	for _, c := range []composer{viaGet, viaCall, viaGroup, viaInvokeAll, viaInvokeAny, viaMap, viaFor} {
		ways[c.name] = func(ctx context.Context, s *executor.ScheduledPool, fn action) error { return c.run(ctx, s, fn) }
	}
	eachBubble(t, union(ways, only(starters, "ExecuteContext", "Keyed")), func(t *testing.T, start starter) {
		p := collapsedPool(t, time.Second)
		synctest.Sleep(time.Hour)
		assert.NoError(t, start(endingAfter(t, time.Second), asScheduler(p), succeed))
		synctest.Wait()
	})
}
