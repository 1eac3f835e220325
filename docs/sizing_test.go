package docs_test

import (
	"fmt"

	"github.com/executor/executor"
)

func Example_admission() {
	pool, err := executor.New(2, 4, executor.WithQueue(executor.NewBoundedQueue(2)))
	check(err)
	defer pool.Close()
	release := make(chan struct{})
	defer close(release)

	for task := 1; task <= 7; task++ {
		err := pool.Execute(func() { <-release })
		stats := pool.Stats()
		fmt.Printf("task %d: workers %d, queued %d, accepted %t\n", task, stats.Workers, stats.Queued, err == nil)
	}
	// Output:
	// task 1: workers 1, queued 0, accepted true
	// task 2: workers 2, queued 0, accepted true
	// task 3: workers 2, queued 1, accepted true
	// task 4: workers 2, queued 2, accepted true
	// task 5: workers 3, queued 2, accepted true
	// task 6: workers 4, queued 2, accepted true
	// task 7: workers 4, queued 2, accepted false
}

func Example_sizing() {
	pool, err := executor.New(20, 30,
		executor.WithName("search"),
		executor.WithGrowFirst(),
		executor.WithQueue(executor.NewBoundedQueue(60)))
	check(err)
	defer pool.Close()
	release := make(chan struct{})
	defer close(release)

	for pool.Execute(func() { <-release }) == nil {
	}
	stats := pool.Stats()
	fmt.Println(stats.Workers, "run,", stats.Queued, "wait")
	// Output: 30 run, 60 wait
}
