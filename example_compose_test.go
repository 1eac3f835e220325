package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
)

func ExampleGroup() {
	pool, err := executor.NewFixed(8)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	group := executor.NewGroup(pool)
	group.SetLimit(2) // leaves six workers for the pool's other users
	var total atomic.Int64
	for _, field := range []string{"10", "20", "12"} {
		group.Go(ctx, func(context.Context) error {
			n, err := strconv.ParseInt(field, 10, 64)
			total.Add(n)
			return err
		})
	}
	err = group.Wait(ctx)
	fmt.Println(total.Load(), err)
	// Output: 42 <nil>
}

// A task that waits with its own context lends its worker to the tasks it
// waits for, so recursion needs no more than one.
func ExampleGroup_nested() {
	pool, err := executor.NewSingle()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	imports := map[string][]string{"app": {"api", "store"}, "api": {"auth"}}
	var build func(ctx context.Context, name string) error
	build = func(ctx context.Context, name string) error {
		group := executor.NewGroup(pool)
		for _, dep := range imports[name] {
			group.Go(ctx, func(ctx context.Context) error { return build(ctx, dep) })
		}
		if err := group.Wait(ctx); err != nil {
			return err
		}
		fmt.Println("built", name)
		return nil
	}
	if err := build(context.Background(), "app"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// built auth
	// built api
	// built store
	// built app
}

func ExampleInvokeAll() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	futures, err := executor.InvokeAll(ctx, pool,
		func(context.Context) (string, error) { return "database is up", nil },
		func(context.Context) (string, error) { return "", errors.New("cache is down") },
		func(context.Context) (string, error) { return "disk is up", nil },
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, future := range futures {
		status, err := future.Get(ctx)
		fmt.Printf("%q %v\n", status, err)
	}
	// Output:
	// "database is up" <nil>
	// "" cache is down
	// "disk is up" <nil>
}

func ExampleInvokeAny() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	hung := func(ctx context.Context) (string, error) {
		<-ctx.Done()
		return "", ctx.Err()
	}
	broken := func(context.Context) (string, error) { return "", errors.New("connection refused") }
	healthy := func(context.Context) (string, error) { return "answer from the third replica", nil }
	fmt.Println(executor.InvokeAny(context.Background(), pool, hung, broken, healthy))
	// Output: answer from the third replica <nil>
}

func ExampleAsCompleted() {
	pool, err := executor.NewFixed(2)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	printed := make(chan struct{}, 2)
	slow, err := executor.Submit(ctx, pool, func(context.Context) (string, error) {
		<-printed
		return "slow", nil
	})
	if err != nil {
		log.Fatal(err)
	}
	quick, err := executor.Submit(ctx, pool, func(context.Context) (string, error) { return "quick", nil })
	if err != nil {
		log.Fatal(err)
	}

	for future, err := range executor.AsCompleted(ctx, slow, quick) {
		if err != nil {
			log.Fatal(err) // ctx has ended
		}
		fmt.Println(future.Get(ctx))
		printed <- struct{}{}
	}
	// Output:
	// quick <nil>
	// slow <nil>
}

func ExampleMap() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	fields := strings.SplitSeq("3,1,4,one,5", ",")
	parse := func(_ context.Context, field string) (int, error) { return strconv.Atoi(field) }
	for n, err := range executor.Map(context.Background(), pool, fields, 16, parse) {
		if err != nil {
			fmt.Println(err)
			break
		}
		fmt.Println(n)
	}
	// Output:
	// 3
	// 1
	// 4
	// strconv.Atoi: parsing "one": invalid syntax
}

func ExampleKeyed() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}

	type order struct{ history []string }
	first, second := new(order), new(order)
	byOrder := executor.NewKeyed[*order](pool, 1000)
	for _, event := range []string{"placed", "paid", "shipped"} {
		for _, o := range []*order{first, second} {
			// Tasks of one key run one at a time, so the order needs no lock.
			err := byOrder.ExecuteContext(context.Background(), o, func(context.Context) {
				o.history = append(o.history, event)
			})
			if err != nil {
				log.Fatal(err)
			}
		}
	}
	pool.Close()
	fmt.Println(first.history, second.history)
	// Output: [placed paid shipped] [placed paid shipped]
}

func ExampleScheduledPool_Schedule() {
	pool, err := executor.NewScheduled(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	reminder, err := pool.Schedule(context.Background(), time.Hour, func(context.Context) error {
		fmt.Println("still no reply")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reminder.Cancel(), reminder.Err())
	// Output: true context canceled
}

func ExampleSubmitAfter() {
	pool, err := executor.NewScheduled(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	start := time.Now()
	future, err := executor.SubmitAfter(ctx, pool, 5*time.Millisecond, func(context.Context) (bool, error) {
		return time.Since(start) >= 5*time.Millisecond, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(future.Get(ctx))
	// Output: true <nil>
}

func ExampleScheduledPool_ScheduleAtFixedRate() {
	pool, err := executor.NewScheduled(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	beats := 0
	job, err := pool.ScheduleAtFixedRate(ctx, 0, time.Millisecond, func(context.Context) error {
		beats++
		fmt.Println("beat", beats)
		if beats == 3 {
			stop()
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	<-job.Done()
	fmt.Println(job.Err())
	// Output:
	// beat 1
	// beat 2
	// beat 3
	// context canceled
}

// A run that fails is reported to the error handler, and the job goes on.
func ExampleScheduledPool_ScheduleWithFixedDelay() {
	pool, err := executor.NewScheduled(1, executor.WithErrorHandler(func(err error) { fmt.Println(err) }))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	attempts := 0
	job, err := pool.ScheduleWithFixedDelay(ctx, 0, time.Millisecond, func(context.Context) error {
		if attempts++; attempts < 3 {
			return fmt.Errorf("attempt %d: not ready", attempts)
		}
		fmt.Println("ready")
		stop()
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	<-job.Done()
	// Output:
	// attempt 1: not ready
	// attempt 2: not ready
	// ready
}

// countdown is a Calendar that has a number of runs left, a millisecond apart.
type countdown struct{ runs int }

func (c *countdown) Next(after time.Time) time.Time {
	if c.runs == 0 {
		return time.Time{} // ends the job
	}
	c.runs--
	return after.Add(time.Millisecond)
}

func ExampleScheduledPool_ScheduleOn() {
	pool, err := executor.NewScheduled(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	job, err := pool.ScheduleOn(context.Background(), &countdown{runs: 2}, func(context.Context) error {
		fmt.Println("run")
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	<-job.Done()
	fmt.Println(job.Err())
	// Output:
	// run
	// run
	// <nil>
}
