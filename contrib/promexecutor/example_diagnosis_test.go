package promexecutor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/executor/executor"
)

type userKey struct{}

func runningTasks(pool *executor.Pool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		for _, task := range pool.Running() {
			user, _ := task.Context.Value(userKey{}).(string)
			fmt.Fprintf(w, "%q for %q has run for %v\n", task.Name, user, task.For.Round(time.Millisecond))
		}
		fmt.Fprintf(w, "%d waiting, the oldest for %v\n", pool.Stats().Queued, pool.OldestWait().Round(time.Millisecond))
	}
}

// When an alert says that a pool is stuck, the pool can say on what.
func Example_stuckPool() {
	pool, err := executor.NewFixed(1, executor.WithName("reports"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	started := make(chan struct{})
	export := func(ctx context.Context) {
		close(started)
		<-ctx.Done()
	}

	ctx = pprof.WithLabels(ctx, pprof.Labels("tenant", "blue"))

	ctx = context.WithValue(ctx, userKey{}, "user 7")
	err = pool.ExecuteContext(ctx, export, executor.Name("export"))
	if err != nil {
		log.Fatal(err)
	}
	<-started

	page := httptest.NewRecorder()
	runningTasks(pool)(page, nil)
	first, _, _ := strings.Cut(page.Body.String(), " has run") // The time differs from run to run.
	fmt.Println(first)

	var profile strings.Builder
	if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(profile.String()) {
		if strings.Contains(line, `"tenant"`) {
			fmt.Print(line)
		}
	}
	// Output:
	// "export" for "user 7"
	// # labels: {"pool":"reports", "tenant":"blue"}
}

// The metrics count failures. The error handler hears which pool and task had one.
func Example_namedErrors() {
	ctx := context.Background()
	refresh := func(context.Context) error { return errors.New("connection refused") }

	pool, err := executor.NewScheduled(1,
		executor.WithName("billing"),
		executor.WithErrorHandler(func(err error) { fmt.Println(err) }),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	_, err = pool.Schedule(ctx, 0, refresh, executor.Name("refresh rates"))
	if err != nil {
		log.Print(err)
	}
	// Output: executor: pool "billing": task "refresh rates": connection refused
}
