package docs_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"time"

	"github.com/executor/executor"
)

func Example_contextEndsWhileWaiting() {
	pool := must(executor.NewFixed(1, executor.WithErrorHandler(func(error) {})))
	defer pool.Close()
	busy := make(chan struct{})
	check(pool.Execute(func() { <-busy }))
	defer close(busy)

	request, answered := context.WithCancel(context.Background())
	check(pool.ExecuteContext(request, func(context.Context) { fmt.Println("this never starts") }))
	check(pool.ExecuteContext(context.WithoutCancel(request), func(context.Context) { fmt.Println("this does") }))
	answered()
	// Output: this does
}

func Example_resultBoundToContext() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }))
	defer server.Close()
	ctx, url := context.Background(), server.URL

	body, err := executor.Call(ctx, pool, func(ctx context.Context) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return nil, err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		return io.ReadAll(response.Body) // Returning the response instead would leave a body that cannot be read.
	})
	fmt.Println(string(body), err)
	// Output: hello <nil>
}

func Example_childOutlivesParent() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	ctx := context.Background()

	check(pool.ExecuteContext(ctx, func(ctx context.Context) {
		check(pool.ExecuteContext(ctx, func(context.Context) { fmt.Println("runs after its parent has returned") }))

		derived, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		_, err := executor.Submit(derived, pool, func(context.Context) (int, error) { return fmt.Println("lost to the deferred cancel") })
		check(err)
	}))
	check(pool.WaitIdle(ctx))
	// Output: runs after its parent has returned
}

func Example_waitInsideATask() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	ctx := context.Background()

	sum, err := executor.Call(ctx, pool, func(ctx context.Context) (int, error) { // This ctx hides the outer one.
		child, err := executor.Submit(ctx, pool, func(context.Context) (int, error) { return 40, nil })
		if err != nil {
			return 0, err
		}
		n, err := child.Get(ctx) // The pool's only worker is here, so Get runs the child.
		return n + 2, err
	})
	fmt.Println(sum, err)
	// Output: 42 <nil>
}

func Example_shortWaitInsideATask() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	slow := func(ctx context.Context) (int, error) {
		<-ctx.Done()
		return 0, ctx.Err()
	}

	must(executor.Call(context.Background(), pool, func(ctx context.Context) (int, error) {
		child := must(executor.Submit(ctx, pool, slow))
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		_, err := child.Get(brief) // With no worker free, this runs the child, and cancels it after 50 ms.
		fmt.Println(errors.Is(err, context.DeadlineExceeded))
		child.Cancel()
		return 0, nil
	}))
	// Output: true
}

func Example_lockedThread() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	callIntoC := func() { fmt.Println("on one thread") }

	err := pool.Execute(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		callIntoC()
	})
	check(err)
	// Output: on one thread
}
