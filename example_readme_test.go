package executor_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/executor/executor"
)

// The README's tour.
func Example_tour() {
	ctx := context.Background()
	tour := func() error {
		pool, err := executor.New(4, 16, executor.WithKeepAlive(time.Minute)) // core 4, max 16
		if err != nil {
			return err
		}
		defer pool.Close() // waits for every accepted task

		if err := pool.Execute(func() { log.Print("on a worker") }); err != nil {
			return err // the pool is full or shut down, and the task will not run
		}
		future, err := executor.Submit(ctx, pool, func(context.Context) (int, error) { return 6 * 7, nil })
		if err != nil {
			return err
		}
		fmt.Println(future.Get(ctx)) // 42 <nil>
		return nil
	}
	if err := tour(); err != nil {
		log.Fatal(err)
	}
	// Output: 42 <nil>
}
