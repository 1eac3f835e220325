package docs_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/executor/executor"
)

func Example_rateLimit() {
	start := time.Now()
	limiter := rate.NewLimiter(100, 1) // 100 starts a second, with no bursts
	pool, err := executor.NewFixed(8, executor.WithThrottle(limiter.Wait))
	check(err)

	for range 11 {
		check(pool.Execute(func() {}))
	}
	check(pool.Close())
	fmt.Println("spread over 100 ms:", time.Since(start).Round(time.Millisecond) >= 100*time.Millisecond)
	// Output: spread over 100 ms: true
}

// A tally is what became of the calls that were made in one second.
type tally struct {
	started, refused int
	longestWait      time.Duration
}

// offer makes calls at a steady rate, and returns a tally for each second once all have ended.
func offer(pool *executor.Pool, perSecond, seconds int, deadline time.Duration) []tally {
	var (
		calls   sync.WaitGroup
		mu      sync.Mutex
		tallies = make([]tally, seconds)
	)
	for i := range perSecond * seconds {
		calls.Go(func() {
			sent := time.Now()
			ctx, cancel := context.WithTimeout(context.Background(), deadline)
			defer cancel()
			wait, err := executor.Call(ctx, pool, func(context.Context) (time.Duration, error) { return time.Since(sent), nil })

			mu.Lock()
			defer mu.Unlock()
			switch second := &tallies[i/perSecond]; {
			case errors.Is(err, executor.ErrSaturated):
				second.refused++
			case err == nil && wait < deadline:
				second.started++
				second.longestWait = max(second.longestWait, wait)
			}
		})
		time.Sleep(time.Second / time.Duration(perSecond))
	}
	calls.Wait()
	return tallies
}

func TestRateLimitHoldsInOverloadAndOwesNothingAfterwards(t *testing.T) {
	const deadline = 250 * time.Millisecond
	for _, c := range []struct {
		name    string
		sheds   bool
		newPool func(throttle executor.Option) (*executor.Pool, error)
	}{
		{"alone", false, func(o executor.Option) (*executor.Pool, error) { return executor.NewFixed(8, o) }},
		{"shedding", true, func(o executor.Option) (*executor.Pool, error) {
			return executor.NewFixed(8, o, executor.WithShedding())
		}},
		{"adaptive", true, func(o executor.Option) (*executor.Pool, error) { return executor.NewAdaptive(o) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool, err := c.newPool(executor.WithThrottle(rate.NewLimiter(100, 1).Wait))
				require.NoError(t, err)
				defer pool.Close()

				overload := offer(pool, 300, 10, deadline)
				assert.InDelta(t, 110, overload[0].started, 16, "the first second also fills the queue")
				for _, second := range overload[1:] {
					assert.InDelta(t, 100, second.started, 5)
					if c.sheds {
						assert.InDelta(t, 300, second.started+second.refused, 3, "the excess is refused, not left to time out")
					}
				}

				time.Sleep(10 * time.Millisecond) // The limiter keeps this gap after the last start.
				for _, second := range offer(pool, 20, 3, deadline) {
					assert.Equal(t, tally{started: 20}, second)
				}
			})
		})
	}
}

// A gate holds tasks back while it is paused. The zero value is open.
type gate struct {
	mu      sync.Mutex
	resumed chan struct{} // nil unless paused
}

func (g *gate) Pause() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.resumed == nil {
		g.resumed = make(chan struct{})
	}
}

func (g *gate) Resume() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.resumed != nil {
		close(g.resumed)
		g.resumed = nil
	}
}

func (g *gate) Wait(ctx context.Context) error {
	g.mu.Lock()
	resumed := g.resumed
	g.mu.Unlock()
	if resumed == nil {
		return nil
	}
	select {
	case <-resumed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func Example_pause() {
	var g gate
	pool, err := executor.NewFixed(4, executor.WithThrottle(g.Wait))
	check(err)
	defer pool.Close()

	g.Pause()
	defer g.Resume() // This runs before Close, which would otherwise wait for ever.
	check(pool.Execute(func() { fmt.Println("ran") }))

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
	defer cancel()
	fmt.Println("paused:", pool.WaitIdle(ctx))
	// Output:
	// paused: context deadline exceeded
	// ran
}

func TestPausedPoolHandsItsTasksBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g gate
		pool := must(executor.NewFixed(4, executor.WithThrottle(g.Wait)))
		require.NoError(t, pool.Execute(func() {}))
		synctest.Wait()

		g.Pause()
		for range 3 {
			require.NoError(t, pool.Execute(func() { t.Error("a task started during the pause") }))
		}
		time.Sleep(time.Hour)
		assert.Len(t, pool.ShutdownNow(), 3)
		assert.NoError(t, pool.AwaitTermination(t.Context()))
	})
}
