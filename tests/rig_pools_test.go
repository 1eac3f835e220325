package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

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

func newScheduler(t *testing.T, n int, opts ...executor.Option) *executor.ScheduledPool {
	t.Helper()
	s, err := executor.NewScheduled(n, opts...)
	require.NoError(t, err)
	stopAtEnd(t, s.Pool)
	return s
}

// asScheduler lets a pool of any constructor be given to the composers that schedule nothing.
func asScheduler(p *executor.Pool) *executor.ScheduledPool { return &executor.ScheduledPool{Pool: p} }

// grownPool has max workers, all of which went idle just now.
func grownPool(t *testing.T, coreSize, maxSize int, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p := newPool(t, coreSize, maxSize, append(opts, executor.WithGrowFirst())...)
	occupy(t, p, maxSize).open()
	synctest.Wait()
	return p
}

// saturatedPool has one worker, held by the gate, and an empty queue that by default has no room.
func saturatedPool(t *testing.T, policy executor.Policy, opts ...executor.Option) (*executor.Pool, *gate) {
	t.Helper()
	p := newPool(t, 1, 1, append([]executor.Option{withBound(0), executor.WithPolicy(policy)}, opts...)...)
	return p, occupy(t, p, 1)
}

// fullPool has one worker, held by the gate, and a full queue of the given kind.
func fullPool(t *testing.T, kind queueKind, policy executor.Policy, opts ...executor.Option) (*executor.Pool, *gate) {
	t.Helper()
	p, g := saturatedPool(t, policy, append(opts, kind.option(2))...)
	if kind.name != synchronousKind.name {
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Execute(noop))
	}
	return p, g
}

// A poolKind is one of the sorts of pool that differ in where a wait may run a task.
type poolKind struct {
	workers       int
	single, setUp bool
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

// keepBusy gives the pool a task that takes d. It needs a bubble.
func keepBusy(t *testing.T, p *executor.Pool, d time.Duration) {
	t.Helper()
	require.NoError(t, p.Execute(func() { time.Sleep(d) }))
	synctest.Wait()
}

// fill submits tasks until the pool refuses one, and says how many it took.
func fill(t *testing.T, p *executor.Pool) int {
	t.Helper()
	for n := range 100_000 {
		if err := p.Execute(noop); err != nil {
			require.ErrorIs(t, err, executor.ErrSaturated)
			return n
		}
	}
	require.FailNow(t, "the pool refuses nothing")
	return 0
}

func executeInBackground(p *executor.Pool, fn func()) <-chan error {
	return inBackground(func() error { return p.Execute(fn) })
}

// beginShutdown closes admission and does not wait.
func beginShutdown(p *executor.Pool) { _ = p.Shutdown(endedContext()) }

// shutdowns are the two ways to close admission without waiting.
var shutdowns = map[string]func(*executor.Pool){
	"Shutdown":    beginShutdown,
	"ShutdownNow": func(p *executor.Pool) { p.ShutdownNow() },
}

// callEverything calls the methods that take the pool's locks, in ways that change nothing.
func callEverything(t *testing.T, p *executor.Pool) {
	s := p.Stats()
	assert.GreaterOrEqual(t, p.State(), s.State)
	assert.GreaterOrEqual(t, p.OldestWait(), time.Duration(0))
	assert.NoError(t, p.Resize(s.Core, s.Max))
	assert.NoError(t, p.SetKeepAlive(time.Minute))
	_ = p.WaitIdle(endedContext())
	_ = p.AwaitTermination(endedContext())
}

// requireBalanced waits for the pool to go idle and checks that every accepted task is accounted for.
func requireBalanced(t *testing.T, p *executor.Pool) executor.Stats {
	t.Helper()
	require.NoError(t, p.WaitIdle(t.Context()))
	s := p.Stats()
	require.Equal(t, s.Accepted, s.Completed+s.Discarded+s.Canceled+uint64(s.Delayed), "%+v", s)
	return s
}

// assertRetirement checks that the worker count goes from before to after in exactly d.
func assertRetirement(t *testing.T, p *executor.Pool, d time.Duration, before, after int) {
	t.Helper()
	synctest.Sleep(d - 1)
	assert.Equal(t, before, p.Stats().Workers, "just before %v", d)
	synctest.Sleep(1)
	assert.Equal(t, after, p.Stats().Workers, "at %v", d)
}

func withBound(capacity int) executor.Option {
	return executor.WithQueue(executor.NewBoundedQueue(capacity))
}

// blocking is the options that producers need.
func blocking(opts ...executor.Option) []executor.Option {
	return append(opts, withBound(1), executor.WithPolicy(executor.Block))
}

var builtInPolicies = map[string]executor.Policy{
	"Abort":         executor.Abort,
	"CallerRuns":    executor.CallerRuns,
	"Discard":       executor.Discard,
	"DiscardOldest": executor.DiscardOldest,
	"Block":         executor.Block,
}

// disposals are the ways in which a policy can deal with its task, and how often the task then runs.
var disposals = map[string]struct {
	dispose executor.Policy
	runs    int32
}{
	"run":     {executor.CallerRuns, 1},
	"discard": {executor.Discard, 0},
	"evict":   {executor.DiscardOldest, 1},
	"queue": {func(p *executor.Pool, t executor.Task) error {
		if err := p.SetQueueCapacity(10); err != nil {
			return err
		}
		return executor.Block(p, t)
	}, 1},
	"detach": {func(_ *executor.Pool, t executor.Task) error { t.Detach()(); return nil }, 1},
}

// collectErrors returns an error handler option and the journal it writes to.
func collectErrors() (executor.Option, *journal[error]) {
	errs := new(journal[error])
	return executor.WithErrorHandler(errs.add), errs
}

func ignoreErrors() executor.Option { return executor.WithErrorHandler(func(error) {}) }

// A hookLog records what the task hooks are told. That of a watchedScheduler also has what the error handler is.
type hookLog struct {
	before, after, dropped journal[executor.TaskInfo]
	handled                journal[error]
}

func (l *hookLog) option() executor.Option {
	return executor.WithHooks(executor.Hooks{BeforeExecute: l.before.add, AfterExecute: l.after.add, Dropped: l.dropped.add})
}

// watchedScheduler has one worker, and a log of how its tasks end.
func watchedScheduler(t *testing.T, opts ...executor.Option) (*executor.ScheduledPool, *hookLog) {
	seen := new(hookLog)
	return newScheduler(t, 1, append(opts, executor.WithErrorHandler(seen.handled.add), seen.option())...), seen
}

func errorsIn(infos *journal[executor.TaskInfo]) *journal[error] {
	errs := new(journal[error])
	for _, info := range infos.all() {
		errs.add(info.Err)
	}
	return errs
}

const workerKey contextKey = "worker"

// withSetup runs prepare as the worker set-up, and shows the worker's id under workerKey.
func withSetup(prepare func(ctx context.Context, id int) error) executor.Option {
	return executor.WithWorkerSetup(func(ctx context.Context, id int) (context.Context, func(), error) {
		if err := prepare(ctx, id); err != nil {
			return nil, nil, err
		}
		return context.WithValue(ctx, workerKey, id), nil, nil
	})
}

func withWorkerIDs() executor.Option {
	return withSetup(func(context.Context, int) error { return nil })
}

func workerID(ctx context.Context) (any, error) { return ctx.Value(workerKey), nil }

// setupFailures are the ways in which a function that returns errBoom can end.
var setupFailures = map[string]mishap{"error": {"error", noop, errBoom}, "panic": mishaps[0], "Goexit": mishaps[1]}

// A connection is what a worker's set-up provides. Its uses are unguarded, so the race detector sees any sharing.
type connection struct {
	id        int
	goroutine string
	inUse     bool
}

// A connector is a worker set-up that opens a connection for each worker.
type connector struct {
	opened, closed journal[int]
	// These are called with the worker's id, if they are set.
	dial   func(ctx context.Context, id int) error
	hangUp func(id int)
}

func (c *connector) option(t *testing.T) executor.Option {
	return executor.WithWorkerSetup(func(ctx context.Context, id int) (context.Context, func(), error) {
		if c.dial != nil {
			if err := c.dial(ctx, id); err != nil {
				return nil, nil, err
			}
		}
		c.opened.add(id)
		conn := &connection{id: id, goroutine: goroutineID()}
		return context.WithValue(ctx, workerKey, conn), func() {
			assert.Equal(t, conn.goroutine, goroutineID(), "the goroutine of the cleanup")
			if c.closed.add(id); c.hangUp != nil {
				c.hangUp(id)
			}
		}, nil
	})
}

// querying uses its worker's connection for a second, and records the connection's id.
func querying(t *testing.T, ids *journal[int]) action {
	return func(ctx context.Context) error {
		conn := ctx.Value(workerKey).(*connection)
		assert.Equal(t, conn.goroutine, goroutineID(), "the goroutine of a task on connection %d", conn.id)
		assert.False(t, conn.inUse, "two tasks are using connection %d", conn.id)
		conn.inUse = true
		ids.add(conn.id)
		time.Sleep(time.Second)
		conn.inUse = false
		return nil
	}
}

// withTaskValues gives each task a value of its own, as a tracer would.
func withTaskValues() executor.Option {
	return executor.WithHooks(executor.Hooks{TaskValues: func(executor.TaskInfo) context.Context {
		return context.WithValue(context.Background(), contextKey("span"), 1)
	}})
}
