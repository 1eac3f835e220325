package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"

	"github.com/executor/executor"
)

func Example() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}

	var sum atomic.Int64
	for n := range int64(100) {
		if err := pool.Execute(func() { sum.Add(n + 1) }); err != nil {
			log.Fatal(err)
		}
	}

	pool.Close() // waits for the tasks
	fmt.Println(sum.Load())
	// Output: 5050
}

// A pool starts its core workers, then fills its queue, then grows to its maximum, and then refuses.
func ExampleNew() {
	pool, err := executor.New(1, 2, executor.WithQueue(executor.NewBoundedQueue(1)))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	release := make(chan struct{})
	defer close(release)
	for range 4 {
		err := pool.Execute(func() { <-release })
		s := pool.Stats()
		fmt.Println("workers:", s.Workers, "queued:", s.Queued, "refused:", errors.Is(err, executor.ErrSaturated))
	}
	// Output:
	// workers: 1 queued: 0 refused: false
	// workers: 1 queued: 1 refused: false
	// workers: 2 queued: 1 refused: false
	// workers: 2 queued: 1 refused: true
}

func ExampleSubmit() {
	pool, err := executor.NewFixed(2)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx := context.Background()
	future, err := executor.Submit(ctx, pool, func(context.Context) (string, error) {
		return strings.ToUpper("gopher"), nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(future.Get(ctx))
	// Output: GOPHER <nil>
}

// A task that waits with its own context lends its worker to the wait, so even one worker is enough.
func ExampleFuture_Get_nested() {
	pool, err := executor.NewSingle()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	var factorial func(ctx context.Context, n int) (int, error)
	factorial = func(ctx context.Context, n int) (int, error) {
		if n == 0 {
			return 1, nil
		}
		future, err := executor.Submit(ctx, pool, func(ctx context.Context) (int, error) { return factorial(ctx, n-1) })
		if err != nil {
			return 0, err
		}
		product, err := future.Get(ctx)
		return n * product, err
	}
	fmt.Println(factorial(context.Background(), 10))
	// Output: 3628800 <nil>
}

func ExampleFuture_Cancel() {
	pool, err := executor.NewSingle()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	ctx := context.Background()
	untilCancelled := func(ctx context.Context) (string, error) {
		<-ctx.Done()
		return "stopped early", nil
	}
	running, _ := executor.Submit(ctx, pool, untilCancelled)
	waiting, _ := executor.Submit(ctx, pool, untilCancelled)

	fmt.Println("kept from starting:", waiting.Cancel(), running.Cancel())
	_, err = waiting.Get(ctx)
	fmt.Println(err)
	fmt.Println(running.Get(ctx))
	// Output:
	// kept from starting: true false
	// context canceled
	// stopped early <nil>
}

// Tasks may submit tasks. WaitIdle returns when the last of them is done.
func ExamplePool_WaitIdle() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	links := map[string][]string{"/": {"/docs", "/blog"}, "/docs": {"/docs/install"}}
	var visit func(ctx context.Context, page string)
	visit = func(ctx context.Context, page string) {
		err := pool.ExecuteContext(ctx, func(ctx context.Context) {
			fmt.Println(page)
			for _, link := range links[page] {
				visit(ctx, link)
			}
		})
		if err != nil {
			log.Print(err)
		}
	}

	ctx := context.Background()
	visit(ctx, "/")
	if err := pool.WaitIdle(ctx); err != nil {
		log.Print(err)
	}
	// Unordered output:
	// /
	// /docs
	// /docs/install
	// /blog
}

func ExamplePool_ShutdownNow() {
	pool, err := executor.NewSingle()
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	_ = pool.ExecuteContext(ctx, func(ctx context.Context) {
		<-ctx.Done()
		fmt.Println("interrupted:", errors.Is(context.Cause(ctx), executor.ErrStopped))
	})
	_ = pool.Execute(func() { fmt.Println("handed back, and run here instead") })

	unstarted := pool.ShutdownNow()
	if err := pool.AwaitTermination(ctx); err != nil {
		log.Fatal(err)
	}
	for _, task := range unstarted {
		run := task.Detach()
		run()
	}
	// Output:
	// interrupted: true
	// handed back, and run here instead
}

func ExamplePool_Resize() {
	pool, err := executor.New(2, 4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	fmt.Println(pool.Resize(8, 16))
	fmt.Println(errors.Is(pool.Resize(32, 16), executor.ErrInvalid))
	fmt.Println(pool.Stats().Core, pool.Stats().Max)
	// Output:
	// <nil>
	// true
	// 8 16
}

func ExampleNewPriorityQueue() {
	pool, err := executor.NewSingle(executor.WithQueue(executor.NewPriorityQueue(100)))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	release := make(chan struct{})
	_ = pool.Execute(func() { <-release }) // keeps the worker busy while the rest arrive
	_ = pool.Execute(func() { fmt.Println("newsletter") }, executor.Priority(-1))
	_ = pool.Execute(func() { fmt.Println("receipt") })
	_ = pool.Execute(func() { fmt.Println("password reset") }, executor.Priority(10))
	close(release)
	// Output:
	// password reset
	// receipt
	// newsletter
}

// With Block, a producer that outruns the workers is slowed down instead of refused.
func ExampleBlock() {
	pool, err := executor.New(2, 2, executor.WithQueue(executor.NewBoundedQueue(4)), executor.WithPolicy(executor.Block))
	if err != nil {
		log.Fatal(err)
	}

	var done atomic.Int32
	for range 1000 {
		if err := pool.Execute(func() { done.Add(1) }); err != nil {
			log.Fatal(err)
		}
	}
	pool.Close()
	fmt.Println(done.Load(), "done,", pool.Stats().Rejected, "rejected")
	// Output: 1000 done, 0 rejected
}

// A policy of your own can choose among the built-in ones for each task.
func ExamplePolicy() {
	shedLowPriority := func(p *executor.Pool, t executor.Task) error {
		if t.Priority() < 0 {
			return executor.Discard(p, t)
		}
		return executor.CallerRuns(p, t)
	}
	pool, err := executor.NewSingle(executor.WithQueue(executor.NewSynchronousQueue()), executor.WithPolicy(shedLowPriority))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	release := make(chan struct{})
	defer close(release)
	_ = pool.Execute(func() { <-release }) // saturates the pool
	_ = pool.Execute(func() { fmt.Println("prefetch") }, executor.Priority(-1))
	_ = pool.Execute(func() { fmt.Println("checkout") })
	fmt.Println("discarded:", pool.Stats().Discarded)
	// Output:
	// checkout
	// discarded: 1
}

func ExampleWithErrorHandler() {
	pool, err := executor.NewSingle(executor.WithErrorHandler(func(err error) {
		var panicErr *executor.PanicError
		if errors.As(err, &panicErr) {
			fmt.Println("recovered:", panicErr.Value)
		}
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	_ = pool.Execute(func() { panic("out of cheese") })
	_ = pool.Execute(func() { fmt.Println("the pool carries on") })
	// Output:
	// recovered: out of cheese
	// the pool carries on
}

func ExampleWithHooks() {
	pool, err := executor.NewSingle(executor.WithHooks(executor.Hooks{
		BeforeExecute: func(executor.TaskInfo) { fmt.Println("starting") },
		AfterExecute:  func(info executor.TaskInfo) { fmt.Println("finished:", info.Err) },
		Terminated:    func() { fmt.Println("terminated") },
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	_, _ = executor.Submit(context.Background(), pool, func(context.Context) (int, error) {
		return 0, errors.New("disk full")
	})
	// Output:
	// starting
	// finished: disk full
	// terminated
}

// Each worker gets a resource of its own, which its tasks use without a lock.
func ExampleWithWorkerSetup() {
	type bufferKey struct{}
	setup := func(ctx context.Context, id int) (context.Context, func(), error) {
		buffer := new(strings.Builder)
		flush := func() { fmt.Printf("worker %d wrote %q\n", id, buffer) }
		return context.WithValue(ctx, bufferKey{}, buffer), flush, nil
	}
	pool, err := executor.NewSingle(executor.WithWorkerSetup(setup))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for _, letter := range "abc" {
		_ = pool.ExecuteContext(context.Background(), func(ctx context.Context) {
			ctx.Value(bufferKey{}).(*strings.Builder).WriteRune(letter)
		})
	}
	// Output: worker 0 wrote "abc"
}
