package executor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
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

// Call is the pool as a limit around a function. The function is over when Call returns, so it may use the ResponseWriter.
func ExampleCall() {
	pool, err := executor.NewFixed(8, executor.WithQueue(executor.NewBoundedQueue(100)))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	handler := func(w http.ResponseWriter, r *http.Request) {
		_, err := executor.Call(r.Context(), pool, func(context.Context) (int, error) {
			return fmt.Fprint(w, "one of at most 8 at a time")
		})
		if errors.Is(err, executor.ErrRejected) {
			http.Error(w, "too busy", http.StatusServiceUnavailable)
		}
	}

	response := httptest.NewRecorder()
	handler(response, httptest.NewRequest(http.MethodGet, "/", nil))
	fmt.Println(response.Code, response.Body)
	// Output: 200 one of at most 8 at a time
}

func ExampleFor() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	squares := make([]int, 40_000)
	err = executor.For(context.Background(), pool, len(squares), func(_ context.Context, i int) error {
		squares[i] = i * i
		return nil
	})
	fmt.Println(squares[:5], squares[30_000], err)
	// Output: [0 1 4 9 16] 900000000 <nil>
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
		if panicErr, ok := errors.AsType[*executor.PanicError](err); ok {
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

// The group's context tells the loop that feeds it when to stop reading.
func ExampleNewGroupContext() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	group, ctx := executor.NewGroupContext(context.Background(), pool)
	group.SetLimit(4)
	for line := 1; ctx.Err() == nil; line++ { // an input with no end
		group.Go(ctx, func(context.Context) error {
			if line == 100 {
				return fmt.Errorf("line %d is malformed", line)
			}
			return nil
		})
	}
	fmt.Println(group.Wait(ctx))
	fmt.Println(context.Cause(ctx))
	// Output:
	// line 100 is malformed
	// line 100 is malformed
}

// A refresh is skipped while the one before it is still going.
func ExampleGroup_TryGo() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	refreshes := executor.NewGroup(pool)
	refreshes.SetLimit(1)
	reply := make(chan struct{})
	refresh := func(context.Context) error {
		<-reply
		return nil
	}
	fmt.Println(refreshes.TryGo(ctx, refresh))
	fmt.Println(refreshes.TryGo(ctx, refresh))
	close(reply)
	fmt.Println(refreshes.Wait(ctx))
	// Output:
	// true
	// false
	// <nil>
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

func ExampleSubmitKeyed() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	ctx := context.Background()

	type account struct{ balance int }
	savings := &account{balance: 100}
	byAccount := executor.NewKeyed[*account](pool, 1000)
	var withdrawals []*executor.Future[int]
	for _, amount := range []int{70, 50, 30} {
		withdrawal, err := executor.SubmitKeyed(ctx, byAccount, savings, func(context.Context) (int, error) {
			if amount > savings.balance {
				return savings.balance, fmt.Errorf("cannot withdraw %d", amount)
			}
			savings.balance -= amount
			return savings.balance, nil
		})
		if err != nil {
			log.Fatal(err)
		}
		withdrawals = append(withdrawals, withdrawal)
	}
	for _, withdrawal := range withdrawals {
		fmt.Println(withdrawal.Get(ctx))
	}
	// Output:
	// 30 <nil>
	// 30 cannot withdraw 50
	// 0 <nil>
}

// A slow host gets two requests at a time, and the rest of its pages hold no worker meanwhile.
func ExampleKeyed_SetLimit() {
	pool, err := executor.NewFixed(3)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	byHost := executor.NewKeyed[string](pool, 1000)
	byHost.SetLimit(2)
	requests, replies := make(chan string, 6), make(chan struct{})
	defer close(replies)
	fetch := func(host string) {
		err := byHost.ExecuteContext(context.Background(), host, func(context.Context) {
			requests <- host
			<-replies
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	for range 5 {
		fetch("slow.example")
	}
	fmt.Println(<-requests, <-requests)
	fetch("other.example")
	fmt.Println(<-requests)
	fmt.Println(pool.Stats().Queued, "pages wait")
	// Output:
	// slow.example slow.example
	// other.example
	// 3 pages wait
}

func ExampleTimeout() {
	pool, err := executor.NewFixed(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	_, err = executor.Call(context.Background(), pool, func(ctx context.Context) (string, error) {
		<-ctx.Done() // a server that never answers
		return "", ctx.Err()
	}, executor.Timeout(10*time.Millisecond)) // counts from the start, not from the submission
	fmt.Println(err)
	// Output: context deadline exceeded
}

func ExampleRetry() {
	pool, err := executor.NewFixed(1)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	errBusy := errors.New("server is busy")
	backOff := executor.Retry(func(attempt int, err error) (time.Duration, bool) {
		fmt.Printf("attempt %d: %v\n", attempt, err)
		return time.Millisecond << attempt, attempt < 5 && errors.Is(err, errBusy)
	})
	requests := 0
	fmt.Println(executor.Call(context.Background(), pool, func(context.Context) (string, error) {
		if requests++; requests < 3 {
			return "", errBusy
		}
		return "pong", nil
	}, backOff))
	// Output:
	// attempt 1: server is busy
	// attempt 2: server is busy
	// pong <nil>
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
	}, executor.Name("connect"))
	if err != nil {
		log.Fatal(err)
	}
	<-job.Done()
	// Output:
	// executor: task "connect": attempt 1: not ready
	// executor: task "connect": attempt 2: not ready
	// ready
}

func ExamplePool_Running() {
	pool, err := executor.NewFixed(4)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	type userKey struct{}
	ctx := context.WithValue(context.Background(), userKey{}, "user 7")

	_, err = executor.Call(ctx, pool, func(context.Context) (struct{}, error) {
		for _, task := range pool.Running() { // An admin page would do this, and show task.For too.
			fmt.Println(task.Name, "for", task.Context.Value(userKey{}))
		}
		return struct{}{}, nil
	}, executor.Name("export"))
	if err != nil {
		log.Fatal(err)
	}
	// Output: export for user 7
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

func ExampleNewAdaptive() {
	pool, err := executor.NewAdaptive()
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	// The deadline tells the pool how long the call may wait, and the call's error whether the dependency coped.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	price, err := executor.Call(ctx, pool, func(context.Context) (int, error) { return 42, nil })
	if errors.Is(err, executor.ErrSaturated) {
		fmt.Println("overloaded, try later")
		return
	}
	fmt.Println(price, err)
	// Output: 42 <nil>
}

func ExampleWithShedding() {
	pool, err := executor.NewFixed(1, executor.WithShedding())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.ShutdownNow()

	query := func(context.Context) (string, error) {
		time.Sleep(20 * time.Millisecond)
		return "rows", nil
	}
	// The pool learns how long a query takes, and is then given twenty seconds of them.
	fmt.Println(executor.Call(context.Background(), pool, query))
	for range 1000 {
		if _, err := executor.Submit(context.Background(), pool, query); err != nil {
			log.Fatal(err)
		}
	}

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, err = executor.Call(ctx, pool, query)
	fmt.Println("refused:", errors.Is(err, executor.ErrSaturated))
	fmt.Println("with time to try elsewhere:", ctx.Err() == nil)
	// Output:
	// rows <nil>
	// refused: true
	// with time to try elsewhere: true
}

func ExampleNewFairQueue() {
	type customerKey struct{}
	queue := executor.NewFairQueue(8, func(ctx context.Context) (name string, weight int) {
		name, _ = ctx.Value(customerKey{}).(string)
		return name, 1
	})
	pool, err := executor.NewFixed(1, executor.WithQueue(queue))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	release := make(chan struct{})
	defer close(release)
	send := func(customer string, tasks int) {
		ctx, accepted := context.WithValue(context.Background(), customerKey{}, customer), 0
		for range tasks {
			if pool.ExecuteContext(ctx, func(context.Context) { <-release }) == nil {
				accepted++
			}
		}
		fmt.Println(customer, "got in", accepted, "of", tasks)
	}
	send("loud", 100) // One runs, and the others may fill half of the queue.
	send("quiet", 2)
	// Output:
	// loud got in 5 of 100
	// quiet got in 2 of 2
}

func ExampleWithThrottle() {
	// For a rate limit, pass the Wait method of a rate.Limiter instead.
	tickets := make(chan struct{})
	pool, err := executor.NewFixed(4, executor.WithThrottle(func(ctx context.Context) error {
		select {
		case <-tickets:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	sent := make(chan string)
	for _, mail := range []string{"first", "second"} {
		if err := pool.Execute(func() { sent <- mail }); err != nil {
			log.Fatal(err)
		}
	}
	for range 2 {
		fmt.Println(pool.Stats().Queued, "waiting")
		tickets <- struct{}{}
		fmt.Println("sent the", <-sent)
	}
	// Output:
	// 2 waiting
	// sent the first
	// 1 waiting
	// sent the second
}
