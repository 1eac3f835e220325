package docs_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime"
	"time"

	"github.com/executor/executor"
)

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// stop gives accepted tasks the grace period, then interrupts those that run
// and returns those that never started.
func stop(pool *executor.Pool, grace time.Duration) (unstarted []executor.Task, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	if pool.Shutdown(ctx) == nil {
		return nil, nil
	}
	unstarted = pool.ShutdownNow()

	ctx, cancel = context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return unstarted, pool.AwaitTermination(ctx)
}

func Example_gracefulStop() {
	pool := must(executor.NewFixed(1))
	started := make(chan struct{})
	check(pool.ExecuteContext(context.Background(), func(ctx context.Context) {
		close(started)
		<-ctx.Done()
		fmt.Println("interrupted:", errors.Is(context.Cause(ctx), executor.ErrStopped))
	}))
	check(pool.Execute(func() { fmt.Println("never runs") }))
	<-started

	unstarted, err := stop(pool, 10*time.Millisecond)
	fmt.Println("unstarted:", len(unstarted), err)
	// Output:
	// interrupted: true
	// unstarted: 1 <nil>
}

func Example_stopTasksThatSubmitTasks() {
	ctx := context.Background()
	pool := must(executor.NewFixed(1))
	followUp := func(context.Context) { fmt.Println("followed up") }

	check(pool.ExecuteContext(ctx, func(ctx context.Context) {
		check(pool.ExecuteContext(ctx, followUp)) // This gets ErrShutdown once Close has been called.
	}))
	check(pool.WaitIdle(ctx)) // So wait for both tasks first.
	check(pool.Close())
	// Output: followed up
}

func Example_backgroundWork() {
	pool := must(executor.New(1, 1))
	defer pool.Close()
	requestOver := make(chan struct{})
	sendWelcome := func(ctx context.Context, address string) {
		<-requestOver
		fmt.Println("welcome", address, ctx.Err())
	}

	signUp := func(w http.ResponseWriter, r *http.Request) {
		address := r.FormValue("address") // Do not use r once the handler has returned.
		err := pool.ExecuteContext(context.WithoutCancel(r.Context()), func(ctx context.Context) {
			sendWelcome(ctx, address)
		}, executor.Timeout(time.Minute))
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
			return
		}
		w.WriteHeader(http.StatusAccepted)
	}

	ctx, endRequest := context.WithCancel(context.Background())
	response := httptest.NewRecorder()
	signUp(response, httptest.NewRequestWithContext(ctx, http.MethodPost, "/?address=new@example.com", nil))
	endRequest()
	fmt.Println(response.Code)
	close(requestOver)
	// Output:
	// 202
	// welcome new@example.com <nil>
}

func Example_workFromATask() {
	ctx := context.Background()
	pool := must(executor.NewFixed(1, executor.WithErrorHandler(func(error) {})))
	defer pool.Close()
	sendReceipt := func(context.Context) { fmt.Println("receipt sent") }

	err := pool.ExecuteContext(ctx, func(ctx context.Context) {
		// Right: the receipt is sent after this task has returned.
		check(pool.ExecuteContext(ctx, sendReceipt, executor.Timeout(time.Minute)))

		// Wrong: short ends when this task returns, so a receipt that is still waiting is never sent.
		short, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		check(pool.ExecuteContext(short, sendReceipt))
	})

	check(err)
	check(pool.WaitIdle(ctx))
	fmt.Println("lost:", pool.Stats().Canceled)
	// Output:
	// receipt sent
	// lost: 1
}

type session struct{ bytes.Buffer }

func openSession(id int) (*session, error) {
	fmt.Println("open", id)
	return new(session), nil
}

func (s *session) Close() { fmt.Println("close after", s.String()) }

func Example_resourcePerWorker() {
	ctx := context.Background()
	type sessionKey struct{}
	pool, err := executor.NewFixed(1, executor.WithWorkerSetup(
		func(ctx context.Context, id int) (context.Context, func(), error) {
			s, err := openSession(id)
			if err != nil {
				return nil, nil, err
			}
			return context.WithValue(ctx, sessionKey{}, s), s.Close, nil
		}))
	check(err)
	defer pool.Close()

	for _, line := range []string{"a", "b", "c"} {
		err = pool.ExecuteContext(ctx, func(ctx context.Context) {
			s := ctx.Value(sessionKey{}).(*session)
			s.WriteString(line)
		})
		check(err)
	}
	// Output:
	// open 0
	// close after abc
}

func newPoolOnOneThread() (*executor.Pool, error) {
	return executor.NewSingle(executor.WithWorkerSetup(
		func(ctx context.Context, _ int) (context.Context, func(), error) {
			runtime.LockOSThread()
			return ctx, runtime.UnlockOSThread, nil
		}))
}

func Example_customPolicy() {
	// When the pool is full, urgent tasks wait for room and the rest are refused.
	urgentWaits := func(p *executor.Pool, t executor.Task) error {
		if t.Priority() > 0 {
			return executor.Block(p, t)
		}
		return executor.Abort(p, t)
	}
	pool, err := executor.New(1, 1,
		executor.WithQueue(executor.NewPriorityQueue(1)),
		executor.WithPolicy(urgentWaits))
	check(err)
	defer pool.Close()

	release := make(chan struct{})
	defer close(release)
	for range 2 {
		check(pool.Execute(func() { <-release }))
	}
	ctx, cancel := context.WithTimeout(context.Background(), 50*time.Millisecond)
	defer cancel()
	err = pool.Execute(func() {})
	fmt.Println("routine is refused:", errors.Is(err, executor.ErrSaturated))
	err = pool.ExecuteContext(ctx, func(context.Context) {}, executor.Priority(1))
	fmt.Println("urgent waits to its deadline:", errors.Is(err, context.DeadlineExceeded))
	// Output:
	// routine is refused: true
	// urgent waits to its deadline: true
}
