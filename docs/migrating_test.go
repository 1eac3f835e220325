package docs_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/executor/executor"
)

func Example_likeAnts() {
	pool, err := executor.New(0, 100,
		executor.WithQueue(executor.NewSynchronousQueue()),
		executor.WithPolicy(executor.Block))
	check(err)

	for range 1000 {
		check(pool.Execute(func() {}))
	}
	check(pool.Close())
	fmt.Println(pool.Stats().Completed)
	// Output: 1000
}

func Example_likeErrgroup() {
	ctx := context.Background()
	pool := must(executor.NewFixed(16))
	defer pool.Close()
	names := []string{"a", "b", "c"}
	upload := func(ctx context.Context, name string) error {
		if name == "b" {
			return fmt.Errorf("upload %s: disk full", name)
		}
		<-ctx.Done()
		return nil
	}

	group := executor.NewGroup(pool)
	group.SetLimit(8)
	for _, name := range names {
		group.Go(ctx, func(ctx context.Context) error { return upload(ctx, name) })
	}
	err := group.Wait(ctx)

	fmt.Println(err)
	// Output: upload b: disk full
}

func Example_errorsOfInvokeAll() {
	pool := must(executor.NewFixed(2))
	defer pool.Close()
	ctx := context.Background()
	saveOrder := func(context.Context) (int, error) { return 1, nil }
	sendReceipt := func(context.Context) (int, error) { return 0, errors.New("no such address") }

	futures, err := executor.InvokeAll(ctx, pool, saveOrder, sendReceipt)
	for _, future := range futures {
		_, failure := future.Get(ctx)
		err = errors.Join(err, failure)
	}
	fmt.Println(err)
	// Output: no such address
}
