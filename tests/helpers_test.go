package tests

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
	"github.com/executor/executor/internal/calendar"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// bubble runs a subtest on the fake clock.
func bubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// advance moves the fake clock on and lets every goroutine come to rest.
func advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// scaled is the size of a stress test: n, or a tenth of it under -short.
func scaled(n int) int {
	if testing.Short() {
		return max(n/10, 1)
	}
	return n
}

// stopAtEnd stops the pool when the test is over, and fails the test unless it terminates.
func stopAtEnd(t *testing.T, p *executor.Pool) *executor.Pool {
	t.Cleanup(func() {
		p.ShutdownNow()
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		assert.NoError(t, p.AwaitTermination(ctx), "the pool did not terminate: %+v", p.Stats())
	})
	return p
}

func newPool(t *testing.T, coreSize, maxSize int, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := executor.New(coreSize, maxSize, opts...)
	require.NoError(t, err)
	return stopAtEnd(t, p)
}

func newFixed(t *testing.T, n int, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := executor.NewFixed(n, opts...)
	require.NoError(t, err)
	return stopAtEnd(t, p)
}

func withBound(capacity int) executor.Option {
	return executor.WithQueue(executor.NewBoundedQueue(capacity))
}

// A gate holds tasks until it is opened or the test is over.
type gate struct {
	opened  <-chan struct{}
	open    func()
	arrived atomic.Int32 // how many have called wait
}

func newGate(t *testing.T) *gate {
	ctx, cancel := context.WithCancel(t.Context())
	return &gate{opened: ctx.Done(), open: cancel}
}

func (g *gate) wait() {
	g.arrived.Add(1)
	<-g.opened
}

// occupy submits n tasks that hold until the returned gate opens. It needs a bubble.
func occupy(t *testing.T, p *executor.Pool, n int) *gate {
	t.Helper()
	g := newGate(t)
	for range n {
		require.NoError(t, p.Execute(g.wait))
		synctest.Wait()
	}
	return g
}

// A journal records values from any goroutine. The zero value is ready.
type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(v T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, v)
}

func (j *journal[T]) all() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries)
}

// adding returns a task that records v.
func (j *journal[T]) adding(v T) func() { return func() { j.add(v) } }

// collectErrors returns an error handler option and the journal it writes to.
func collectErrors() (executor.Option, *journal[error]) {
	errs := new(journal[error])
	return executor.WithErrorHandler(errs.add), errs
}

func ignoreErrors() executor.Option { return executor.WithErrorHandler(func(error) {}) }

// A gauge tracks how many goroutines are inside a section, and the most there ever were.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) enter() (leave func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now++
	g.most = max(g.most, g.now)
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.now--
	}
}

func (g *gauge) peak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.most
}

func noop() {}

// returning is a task that returns v.
func returning[T any](v T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return v, nil }
}

// calling is a task that calls fn and has no result to speak of.
func calling(fn func()) func(context.Context) (int, error) {
	return func(context.Context) (int, error) {
		fn()
		return 0, nil
	}
}

// mustNotRun is a task that fails the test.
func mustNotRun(t *testing.T) func() {
	return func() { t.Error("a task ran that should never have started") }
}

// submit is Submit with a background context, for a task that must be accepted.
func submit[T any](t *testing.T, p *executor.Pool, fn func(context.Context) (T, error), opts ...executor.TaskOption) *executor.Future[T] {
	t.Helper()
	f, err := executor.Submit(context.Background(), p, fn, opts...)
	require.NoError(t, err)
	return f
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// valueOf waits for a future that must succeed.
func valueOf[T any](t *testing.T, f *executor.Future[T]) T {
	t.Helper()
	v, err := f.Get(t.Context())
	require.NoError(t, err)
	return v
}

// settledErr returns the error of a future that must have settled already.
func settledErr[T any](t *testing.T, f *executor.Future[T]) error {
	t.Helper()
	require.True(t, isClosed(f.Done()), "the future has not settled")
	_, err := f.Get(t.Context())
	return err
}

// inBackground makes a call that may block, and returns where its result will arrive.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// beginShutdown closes admission and does not wait.
func beginShutdown(p *executor.Pool) { _ = p.Shutdown(endedContext()) }

type contextKey string

// requireBalanced waits for the pool to go idle and checks that every accepted task is accounted for.
func requireBalanced(t *testing.T, p *executor.Pool) executor.Stats {
	t.Helper()
	require.NoError(t, p.WaitIdle(t.Context()))
	s := p.Stats()
	require.Equal(t, s.Accepted, s.Completed+s.Discarded+s.Canceled+uint64(s.Delayed), "%+v", s)
	return s
}

// sliceQueue is a user's FIFO. It has no lock, so the race detector sees any concurrent call.
type sliceQueue struct {
	capacity int
	tasks    []executor.Task
}

func (q *sliceQueue) Offer(t executor.Task) bool {
	if len(q.tasks) >= q.capacity {
		return false
	}
	q.tasks = append(q.tasks, t)
	return true
}

func (q *sliceQueue) Poll() (executor.Task, bool) {
	if len(q.tasks) == 0 {
		return executor.Task{}, false
	}
	head := q.tasks[0]
	q.tasks[0] = executor.Task{}
	q.tasks = q.tasks[1:]
	return head, true
}

func (q *sliceQueue) Remove(t executor.Task) bool {
	i := slices.Index(q.tasks, t)
	if i >= 0 {
		q.tasks = slices.Delete(q.tasks, i, i+1)
	}
	return i >= 0
}

func (q *sliceQueue) Len() int { return len(q.tasks) }

// wrappedQueue is a user's queue that delegates to another.
type wrappedQueue struct{ executor.Queue }

// A queueKind makes one sort of queue. Some ignore the capacity they are given.
type queueKind struct {
	name    string
	builtIn bool
	make    func(capacity int) executor.Queue
}

func (k queueKind) option(capacity int) executor.Option { return executor.WithQueue(k.make(capacity)) }

var (
	// boundedKinds hold exactly the capacity they are given.
	boundedKinds = []queueKind{
		{"bounded", true, executor.NewBoundedQueue},
		{"priority", true, executor.NewPriorityQueue},
		{"user", false, func(n int) executor.Queue { return &sliceQueue{capacity: n} }},
		{"wrapped bounded", false, func(n int) executor.Queue { return wrappedQueue{executor.NewBoundedQueue(n)} }},
		{"wrapped priority", false, func(n int) executor.Queue { return wrappedQueue{executor.NewPriorityQueue(n)} }},
	}
	unboundedKind   = queueKind{"unbounded", true, func(int) executor.Queue { return executor.NewUnboundedQueue() }}
	synchronousKind = queueKind{"synchronous", true, func(int) executor.Queue { return executor.NewSynchronousQueue() }}

	// holdingKinds hold at least the capacity they are given, and refusingKinds at most.
	holdingKinds  = slices.Concat(boundedKinds, []queueKind{unboundedKind})
	refusingKinds = slices.Concat(boundedKinds, []queueKind{synchronousKind})
	allKinds      = slices.Concat(holdingKinds, []queueKind{synchronousKind})
)

// eachQueue runs the test on the fake clock, once for each kind.
func eachQueue(t *testing.T, kinds []queueKind, test func(t *testing.T, kind queueKind)) {
	t.Helper()
	for _, kind := range kinds {
		bubble(t, kind.name, func(t *testing.T) { test(t, kind) })
	}
}

var builtInPolicies = map[string]executor.Policy{
	"Abort":         executor.Abort,
	"CallerRuns":    executor.CallerRuns,
	"Discard":       executor.Discard,
	"DiscardOldest": executor.DiscardOldest,
	"Block":         executor.Block,
}

func builtInOf(kinds []queueKind) []queueKind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k queueKind) bool { return !k.builtIn })
}

// each runs a subtest for every case.
func each[V any](t *testing.T, cases map[string]V, test func(*testing.T, V)) {
	t.Helper()
	for _, name := range slices.Sorted(maps.Keys(cases)) {
		t.Run(name, func(t *testing.T) { test(t, cases[name]) })
	}
}

// eachBubble is each on the fake clock.
func eachBubble[V any](t *testing.T, cases map[string]V, test func(*testing.T, V)) {
	t.Helper()
	each(t, cases, func(t *testing.T, v V) { synctest.Test(t, func(t *testing.T) { test(t, v) }) })
}

// only returns some of the cases.
func only[V any](cases map[string]V, names ...string) map[string]V {
	some := map[string]V{}
	for _, name := range names {
		v, ok := cases[name]
		if !ok {
			panic("no case is named " + name)
		}
		some[name] = v
	}
	return some
}

// asScheduler lets a pool of any constructor be given to the composers that schedule nothing.
func asScheduler(p *executor.Pool) *executor.ScheduledPool { return &executor.ScheduledPool{Pool: p} }

// A poolKind is one of the sorts of pool that differ in where a wait may run a task.
type poolKind struct {
	workers       int
	single, setUp bool
}

var (
	// oneWorkerPools leave a waiting task nobody to count on.
	oneWorkerPools = map[string]poolKind{
		"one worker":             {workers: 1},
		"one worker with set-up": {workers: 1, setUp: true},
		"NewSingle":              {workers: 1, single: true},
		"NewSingle with set-up":  {workers: 1, single: true, setUp: true},
	}
	twoWorkerPools = map[string]poolKind{"two workers": {workers: 2}, "two workers with set-up": {workers: 2, setUp: true}}
	smallPools     = union(oneWorkerPools, twoWorkerPools)
	roomyPools     = map[string]poolKind{"eight workers": {workers: 8}, "eight workers with set-up": {workers: 8, setUp: true}}
)

func union[V any](a, b map[string]V) map[string]V {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

func (k poolKind) make(t *testing.T, opts ...executor.Option) *executor.ScheduledPool {
	t.Helper()
	if k.setUp {
		opts = append([]executor.Option{withWorkerIDs()}, opts...)
	}
	if !k.single {
		return newScheduler(t, k.workers, opts...)
	}
	p, err := executor.NewSingle(opts...)
	require.NoError(t, err)
	return asScheduler(stopAtEnd(t, p))
}

// makeForOneTask returns a pool that has a single free worker.
func (k poolKind) makeForOneTask(t *testing.T, opts ...executor.Option) *executor.ScheduledPool {
	t.Helper()
	s := k.make(t, opts...)
	occupy(t, s.Pool, k.workers-1)
	return s
}

// eachPoolAndComposer runs the test on the fake clock, once for each composer that works on each kind of pool.
func eachPoolAndComposer(t *testing.T, kinds map[string]poolKind, composers []composer, test func(*testing.T, poolKind, composer)) {
	t.Helper()
	each(t, kinds, func(t *testing.T, kind poolKind) {
		usable := slices.DeleteFunc(slices.Clone(composers), func(c composer) bool {
			return kind.single && (c.name == viaSubmitAfter.name || c.name == viaSchedule.name)
		})
		eachComposer(t, usable, func(t *testing.T, c composer) { test(t, kind, c) })
	})
}

// A wrapper derives a context from a task's own.
type wrapper func(*testing.T, context.Context) context.Context

var wrappers = map[string]wrapper{
	"own context": func(_ *testing.T, ctx context.Context) context.Context { return ctx },
	"WithValue": func(_ *testing.T, ctx context.Context) context.Context {
		return context.WithValue(context.WithValue(ctx, contextKey("depth"), 1), contextKey("url"), "/")
	},
	"WithoutCancel": func(_ *testing.T, ctx context.Context) context.Context { return context.WithoutCancel(ctx) },
	"WithTimeout":   func(t *testing.T, ctx context.Context) context.Context { return within(ctx, t, 1000*time.Hour) },
}

// boundWrappers leave a task tied to its submitter's cancellation, and free of its submitter's return.
var boundWrappers = only(wrappers, "own context", "WithValue")

// A starter submits an action in one of the library's ways, and does not wait for it. It starts within a minute.
type starter func(context.Context, *executor.ScheduledPool, action) error

var starters = map[string]starter{
	"ExecuteContext": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return s.ExecuteContext(ctx, ignoring(fn))
	},
	"Submit": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(executor.Submit(ctx, s.Pool, yielding(0, fn)))
	},
	"Group": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		g := executor.NewGroup(s.Pool)
		g.Go(ctx, fn)
		return nil // Only Wait would tell of a refusal.
	},
	"Keyed": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return executor.NewKeyed[int](s.Pool, 1).ExecuteContext(ctx, 0, ignoring(fn))
	},
	"SubmitAfter": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(executor.SubmitAfter(ctx, s, time.Second, yielding(0, fn)))
	},
	"Schedule": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.Schedule(ctx, time.Second, fn))
	},
	"ScheduleAtFixedRate": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.ScheduleAtFixedRate(ctx, time.Second, 1000*time.Hour, fn))
	},
	"ScheduleOn": func(ctx context.Context, s *executor.ScheduledPool, fn action) error {
		return errorOf(s.ScheduleOn(ctx, timetable(1), fn))
	},
}

// refusableStarters return the error of a refusal.
var refusableStarters = only(starters, "ExecuteContext", "Submit", "Keyed", "SubmitAfter", "Schedule", "ScheduleAtFixedRate", "ScheduleOn")

// ignoring drops an action's error.
func ignoring(fn action) func(context.Context) { return func(ctx context.Context) { _ = fn(ctx) } }

// recording adds what an action returns to a journal.
func recording(results *journal[error], fn action) action {
	return func(ctx context.Context) error {
		err := fn(ctx)
		results.add(err)
		return err
	}
}

// within derives a context that ends after d, or with the test.
func within(ctx context.Context, t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(ctx, d)
	t.Cleanup(cancel)
	return ctx
}

// A waiter submits an action with one context, and returns a wait for it that takes another.
type waiter func(ctx context.Context, p *executor.Pool, fn action) (wait action)

var waiters = map[string]waiter{
	"Get": func(ctx context.Context, p *executor.Pool, fn action) action {
		futures, err := submitEach(ctx, p, []action{fn})
		return func(ctx context.Context) error { return cmp.Or(err, errorOf(futures[0].Get(ctx))) }
	},
	"AsCompleted": func(ctx context.Context, p *executor.Pool, fn action) action {
		futures, err := submitEach(ctx, p, []action{fn})
		return func(ctx context.Context) error {
			_, errs := completions(ctx, futures...)
			if err = cmp.Or(err, cmp.Or(errs...)); err != nil {
				return err
			}
			return errorOf(futures[0].Get(ctx))
		}
	},
	"Group.Wait": func(ctx context.Context, p *executor.Pool, fn action) action {
		g := executor.NewGroup(p)
		g.Go(ctx, fn)
		return g.Wait
	},
	"Group.Go": func(ctx context.Context, p *executor.Pool, fn action) action {
		g := executor.NewGroup(p)
		g.SetLimit(1)
		g.Go(ctx, fn)
		return func(ctx context.Context) error {
			g.Go(ctx, succeed)
			return g.Wait(context.WithoutCancel(ctx))
		}
	},
}

// futureWaiters leave the task alone when they give up, unless they are running it.
var futureWaiters = only(waiters, "Get", "AsCompleted")

// A producer returns a function that submits an action, and waits while the pool has not started the one before.
// The pool has a queue of one and the policy Block.
type producer func(p *executor.Pool) (add func(context.Context, action) error)

var producers = map[string]producer{
	"Block": func(p *executor.Pool) func(context.Context, action) error {
		return func(ctx context.Context, fn action) error { return p.ExecuteContext(ctx, ignoring(fn)) }
	},
	"Group": func(p *executor.Pool) func(context.Context, action) error {
		g := executor.NewGroup(p)
		return func(ctx context.Context, fn action) error { g.Go(ctx, fn); return nil }
	},
	"Keyed": func(p *executor.Pool) func(context.Context, action) error {
		k := executor.NewKeyed[*action](p, 1)
		return func(ctx context.Context, fn action) error { return k.ExecuteContext(ctx, &fn, ignoring(fn)) }
	},
}

// blocking is the options that producers need.
func blocking(opts ...executor.Option) []executor.Option {
	return append(opts, withBound(1), executor.WithPolicy(executor.Block))
}

// keepBusy gives the pool a task that takes d. It needs a bubble.
func keepBusy(t *testing.T, p *executor.Pool, d time.Duration) {
	t.Helper()
	require.NoError(t, p.Execute(func() { time.Sleep(d) }))
	synctest.Wait()
}

// A wallClock runs with the fake clock, and can be set apart from it as a machine's can.
type wallClock struct{ offset atomic.Int64 }

// newWallClock makes calendar jobs follow the returned clock for the length of the test.
func newWallClock(t *testing.T) *wallClock {
	c := new(wallClock)
	replaceWallClock(t, c.now)
	return c
}

func replaceWallClock(t *testing.T, now func() time.Time) {
	calendar.Now = now
	t.Cleanup(func() { calendar.Now = time.Now })
}

func (c *wallClock) now() time.Time       { return time.Now().UTC().Add(time.Duration(c.offset.Load())) }
func (c *wallClock) jump(d time.Duration) { c.offset.Add(int64(d)) }

// outsiders return contexts that belong to no running task of the pool.
var outsiders = map[string]func(*testing.T, *executor.Pool) context.Context{
	"no task": func(t *testing.T, _ *executor.Pool) context.Context { return t.Context() },
	"another pool's task": func(t *testing.T, _ *executor.Pool) context.Context {
		ctx, _ := runningTask(t.Context(), t, newFixed(t, 1))
		return ctx
	},
	"a task that has returned": func(t *testing.T, p *executor.Pool) context.Context {
		return context.WithoutCancel(returnedTaskContext(t.Context(), t, p))
	},
}
