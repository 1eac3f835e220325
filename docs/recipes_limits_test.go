package docs_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/executor/executor"
)

var errOverQuota = errors.New("too many unfinished tasks")

// quota caps each tenant's unfinished tasks, running and waiting together.
type quota struct {
	limit int
	mu    sync.Mutex
	used  map[string]int
}

func (q *quota) take(tenant string) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[tenant] == q.limit {
		return false
	}
	q.used[tenant]++
	return true
}

func (q *quota) release(tenant string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.used[tenant]--; q.used[tenant] == 0 {
		delete(q.used, tenant)
	}
}

func submitAs[T any](ctx context.Context, pool *executor.Pool, q *quota, tenant string, fn func(context.Context) (T, error)) (*executor.Future[T], error) {
	if !q.take(tenant) {
		return nil, fmt.Errorf("tenant %q: %w", tenant, errOverQuota)
	}
	future, err := executor.Submit(ctx, pool, fn)
	if err != nil {
		q.release(tenant)
		return nil, err
	}
	go func() {
		<-future.Done()
		q.release(tenant)
	}()
	return future, nil
}

func Example_limitPerTenant() {
	pool := must(executor.New(4, 4))
	defer pool.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	hold := func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}

	q := &quota{limit: 2, used: map[string]int{}}
	for _, tenant := range []string{"noisy", "noisy", "noisy", "quiet"} {
		_, err := submitAs(ctx, pool, q, tenant, hold)
		fmt.Println(tenant, err)
	}
	// Output:
	// noisy <nil>
	// noisy <nil>
	// noisy tenant "noisy": too many unfinished tasks
	// quiet <nil>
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

func (g *gate) wait(info executor.TaskInfo) {
	g.mu.Lock()
	resumed := g.resumed
	g.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-info.Context.Done():
		}
	}
}

func Example_pause() {
	var g gate
	pool, err := executor.New(4, 4, executor.WithHooks(executor.Hooks{BeforeExecute: g.wait}))
	check(err)
	defer pool.Close()

	g.Pause()
	check(pool.Execute(func() { fmt.Println("ran") }))
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Millisecond)
	defer cancel()
	fmt.Println("paused:", pool.WaitIdle(ctx))
	g.Resume()
	// Output:
	// paused: context deadline exceeded
	// ran
}

func Example_rateLimit() {
	start := time.Now()
	limiter := rate.NewLimiter(100, 1) // 100 starts a second, with no bursts
	throttle := executor.WithHooks(executor.Hooks{
		BeforeExecute: func(info executor.TaskInfo) {
			select {
			case <-time.After(limiter.Reserve().Delay()):
			case <-info.Context.Done():
			}
		},
	})
	pool := must(executor.NewSingle(throttle))

	for range 11 {
		check(pool.Execute(func() {}))
	}
	check(pool.Close())
	fmt.Println("spread over 100 ms:", time.Since(start).Round(time.Millisecond) >= 100*time.Millisecond)
	// Output: spread over 100 ms: true
}
