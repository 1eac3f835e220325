package tests

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestConsumerGoesOnWhileAsManyKeysRetryAsThereAreWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers, keys, rounds, outage = 8, 200, 100, 2 * time.Second
		p, elapsed := newFixed(t, workers), startClock()
		k := executor.NewKeyed[int](p, 1000)
		var done [keys][]int // A key's tasks need no lock between them.
		var duringOutage atomic.Int32
		for round := range scaled(rounds) {
			for key := range keys {
				submitKeyed(t, k, key, func(context.Context) error {
					time.Sleep(500 * time.Microsecond)
					if elapsed() < outage {
						if key < workers {
							return errBoom
						}
						duringOutage.Add(1)
					}
					done[key] = append(done[key], round)
					return nil
				}, retryEvery(100*time.Millisecond))
			}
		}
		requireBalanced(t, p)
		assert.EqualValues(t, (keys-workers)*scaled(rounds), duringOutage.Load())
		for key := range keys {
			require.Equal(t, span(0, scaled(rounds)-1), done[key], "key %d", key)
		}
	})
}

func TestLoopThatFeedsAGroupStopsAtItsFirstFailure(t *testing.T) {
	eachBubble(t, callers, func(t *testing.T, from place) {
		s := newScheduler(t, 8)
		from(t, s, func(ctx context.Context) {
			const limit = 4
			g, ctx := executor.NewGroupContext(ctx, s.Pool)
			g.SetLimit(limit)
			g.Go(ctx, lasting(time.Second, errBoom))
			read := 1
			for ; read < 3_000_000 && ctx.Err() == nil; read++ {
				g.Go(ctx, pausing(time.Minute))
			}
			assert.Equal(t, errBoom, g.Wait(ctx))
			assert.Equal(t, limit+1, read)
		})
	})
}

func TestCrawlerWithATimeoutAndALimitForEachHostFetchesEveryPage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pages, hosts, perHost = 600, 6, 2
		p := newFixed(t, 16)
		k := executor.NewKeyed[int](p, 10)
		k.SetLimit(perHost)
		var connections [hosts]gauge
		var fetched journal[int]
		var visit func(ctx context.Context, page int)
		visit = func(ctx context.Context, page int) {
			assert.NoError(t, k.ExecuteContext(ctx, page%hosts, func(ctx context.Context) {
				defer connections[page%hosts].enter()()
				if pausing(time.Second)(ctx) != nil {
					return
				}
				fetched.add(page)
				for link := 3*page + 1; link <= 3*page+3 && link < pages; link++ {
					visit(ctx, link)
				}
			}, executor.Timeout(2*time.Second)))
		}
		visit(t.Context(), 0)
		requireBalanced(t, p)
		assert.Equal(t, span(0, pages-1), slices.Sorted(slices.Values(fetched.all())))
		for host := range connections {
			assert.Equal(t, perHost, connections[host].peak(), "host %d", host)
		}
	})
}
