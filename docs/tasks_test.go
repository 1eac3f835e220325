package docs_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/executor/executor"
)

func Example_timeoutOption() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	ctx := context.Background()

	_, err := executor.Call(ctx, pool, func(ctx context.Context) (string, error) {
		<-ctx.Done() // This stands for a call that hangs.
		return "", ctx.Err()
	}, executor.Timeout(10*time.Millisecond))
	fmt.Println(err) // context deadline exceeded
	// Output: context deadline exceeded
}

func Example_retryOption() {
	pool := must(executor.NewFixed(1))
	defer pool.Close()
	ctx, errBusy, calls := context.Background(), errors.New("busy"), 0
	fetch := func(context.Context) (string, error) {
		if calls++; calls < 3 {
			return "", errBusy
		}
		return "page", nil
	}

	upToFive := executor.Retry(func(attempt int, err error) (pause time.Duration, again bool) {
		return time.Duration(attempt) * 10 * time.Millisecond, attempt < 5 && errors.Is(err, errBusy)
	})
	page, err := executor.Call(ctx, pool, fetch, upToFive, executor.Timeout(time.Second))
	fmt.Println(page, err, calls)
	// Output: page <nil> 3
}

func Example_feedingAGroup() {
	pool := must(executor.NewFixed(2))
	defer pool.Close()
	ctx, next := context.Background(), 0
	readRecord := func() (int, bool) { next++; return next, true }
	store := func(_ context.Context, record int) error {
		if record == 10 {
			return errors.New("record 10 is bad")
		}
		return nil
	}

	group, ctx := executor.NewGroupContext(ctx, pool)
	group.SetLimit(8)
	for ctx.Err() == nil { // The first failure ends ctx, and so the reading.
		record, more := readRecord()
		if !more {
			break
		}
		group.Go(ctx, func(ctx context.Context) error { return store(ctx, record) })
	}
	err := group.Wait(ctx)
	fmt.Println(err)
	// Output: record 10 is bad
}

func Example_orderPerKey() {
	pool := must(executor.NewFixed(4))
	defer pool.Close()
	ctx, balance := context.Background(), 0
	deposit := func(amount int) func(context.Context) (int, error) {
		return func(context.Context) (int, error) { balance += amount; return balance, nil }
	}

	accounts := executor.NewKeyed[string](pool, 1000) // At most 1,000 tasks wait, counting all keys.
	must(executor.SubmitKeyed(ctx, accounts, "account 1", deposit(5)))
	second := must(executor.SubmitKeyed(ctx, accounts, "account 1", deposit(10)))
	fmt.Println(second.Get(ctx)) // 15 <nil>
	// Output: 15 <nil>
}
