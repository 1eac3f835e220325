package tests

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
	"github.com/executor/executor/internal/calendar"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

type contextKey string

const requestKey contextKey = "request"

// bubble runs a subtest on the fake clock.
func bubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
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

func union[V any](a, b map[string]V) map[string]V {
	both := maps.Clone(a)
	maps.Copy(both, b)
	return both
}

// startClock returns a function that tells the time since this call.
func startClock() func() time.Duration {
	start := time.Now()
	return func() time.Duration { return time.Since(start) }
}

// A wallClock runs with the fake clock, and can be set apart from it as a machine's can.
type wallClock struct{ offset atomic.Int64 }

func (c *wallClock) now() time.Time       { return time.Now().UTC().Add(time.Duration(c.offset.Load())) }
func (c *wallClock) jump(d time.Duration) { c.offset.Add(int64(d)) }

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

// scaled is the size of a stress test: n, or a tenth of it under -short.
func scaled(n int) int {
	if testing.Short() {
		return max(n/10, 1)
	}
	return n
}

// instrumented reports whether the race detector or the jitter tag slows and shuffles the goroutines.
func instrumented() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-race" || s.Key == "-tags" && strings.Contains(s.Value, "jitter")
	})
}

// bulk is scaled for long runs of one operation, which instrumentation makes many times slower.
func bulk(n int) int {
	if instrumented() {
		return max(n/10, 1)
	}
	return scaled(n)
}

// A gate holds tasks until it is opened or the test is over.
type gate struct {
	opened  <-chan struct{}
	open    func()
	arrived atomic.Int32 // how many have called wait
}

func (g *gate) wait() {
	g.arrived.Add(1)
	<-g.opened
}

func newGate(t *testing.T) *gate {
	ctx, cancel := context.WithCancel(t.Context())
	return &gate{opened: ctx.Done(), open: cancel}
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

// during returns an action that stays inside the section for d.
func (g *gauge) during(d time.Duration) action {
	return acting(func() {
		defer g.enter()()
		time.Sleep(d)
	})
}

func (g *gauge) peak() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.most
}

// within derives a context that ends after d, or with the test.
func within(ctx context.Context, t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(ctx, d)
	t.Cleanup(cancel)
	return ctx
}

func endingAfter(t *testing.T, d time.Duration) context.Context {
	return within(context.Background(), t, d)
}

func endedContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// inBackground makes a call that may block, and returns where its result will arrive.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func assertBlocked(t *testing.T, result <-chan error) {
	t.Helper()
	synctest.Wait()
	assert.Empty(t, result, "the call has returned")
}

// returned is the result of a background call that must be over without the clock moving.
func returned(t *testing.T, result <-chan error) error {
	t.Helper()
	synctest.Wait()
	require.NotEmpty(t, result, "the call is still blocked")
	return <-result
}

// survives reports whether fn returns rather than ending its goroutine.
func survives(fn func()) (returned bool) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
		returned = true
	}()
	<-done
	return returned
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func errorOf[T any](_ T, err error) error { return err }

// span lists the integers from first to last.
func span(first, last int) []int {
	var numbers []int
	for n := first; n <= last; n++ {
		numbers = append(numbers, n)
	}
	return numbers
}

// goroutineID tells goroutines apart by the header of their stack trace.
func goroutineID() string {
	header := make([]byte, 64)
	return strings.Fields(string(header[:runtime.Stack(header, false)]))[1]
}

// assertReported checks that the journal has exactly these errors, in this order.
func assertReported(t *testing.T, errs *journal[error], want ...error) {
	t.Helper()
	got := errs.all()
	if assert.Len(t, got, len(want)) {
		for i := range want {
			assert.ErrorIs(t, got[i], want[i])
		}
	}
}

// assertInvalid checks for an ErrInvalid whose message matches the pattern.
func assertInvalid(t *testing.T, err error, pattern string) {
	t.Helper()
	if assert.ErrorIs(t, err, executor.ErrInvalid) {
		assert.Regexp(t, "(?i)"+pattern, err.Error())
		assert.NotErrorIs(t, err, executor.ErrRejected)
	}
}

// captureDefaultLog diverts slog.Default for the length of the test.
func captureDefaultLog(t *testing.T) *strings.Builder {
	logger, output, flags := slog.Default(), log.Writer(), log.Flags()
	t.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(output)
		log.SetFlags(flags)
	})
	logged := new(strings.Builder)
	slog.SetDefault(slog.New(slog.NewTextHandler(logged, nil)))
	return logged
}

// flat is the most that the heap may grow, in bytes, where it should not grow with the tasks.
const flat = 75_000

// fewInFlight is how many tasks may be waiting when a test compares the heap with flat.
// Each rightly holds over 300 bytes, so a few hundred would exceed that on their own.
const fewInFlight = 32

// heapGrowth returns a function that tells how much the live heap has grown since this call.
func heapGrowth() func() int64 {
	live := func() int64 {
		runtime.GC()
		var m runtime.MemStats
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := live()
	return func() int64 { return live() - before }
}

type payload = [64]byte

// A tracker makes payloads, and tells how many of them something still keeps alive.
type tracker struct {
	made journal[weak.Pointer[payload]]
}

func (tr *tracker) payload() *payload {
	p := new(payload)
	tr.made.add(weak.Make(p))
	return p
}

// closure returns a function that calls body, and holds a payload.
func (tr *tracker) closure(body func()) func() {
	held := tr.payload()
	return func() { held[0]++; body() }
}

// alive needs a bubble.
func (tr *tracker) alive() int {
	synctest.Wait()
	runtime.GC()
	return len(slices.DeleteFunc(tr.made.all(), func(ref weak.Pointer[payload]) bool { return ref.Value() == nil }))
}

// promptly is how long a waiting task may keep its place after its context has ended.
const promptly = 10 * time.Millisecond
