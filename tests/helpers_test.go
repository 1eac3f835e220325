package tests

import (
	"context"
	"errors"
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
