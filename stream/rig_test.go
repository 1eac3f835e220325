package stream_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	source  = stream.Source[int]
	options = stream.Options[int]
)

var errBoom = errors.New("boom")

// each runs test for every case, on a fake clock. A goroutine that is left behind fails it.
func each[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, c) }) })
	}
}

// table is each for a test that has cases of its own.
func table[C any](t *testing.T, cases map[string]C, test func(*testing.T, C)) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { test(t, c) })
	}
}

var orders = map[string]bool{"ordered": false, "unordered": true}

// A crash is a way for user code to fail, and the error that stands for it.
type crash struct {
	act  func() error
	want error
}

var crashes = map[string]crash{
	"error":  {func() error { return errBoom }, errBoom},
	"panic":  {func() error { panic(errBoom) }, errBoom},
	"Goexit": {func() error { runtime.Goexit(); return nil }, executor.ErrGoexit},
}

var quietly = executor.WithErrorHandler(func(error) {})

func newPool(t *testing.T, workers int, opts ...executor.Option) *executor.Pool {
	p, err := executor.NewFixed(workers, append(opts, quietly)...)
	return closing(t, p, err)
}

func closing(t *testing.T, p *executor.Pool, err error) *executor.Pool {
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func beginShutdown(p *executor.Pool) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = p.Shutdown(ended)
}

// occupy keeps n workers busy for d, and returns once they are.
func occupy(t *testing.T, p *executor.Pool, n int, d time.Duration) {
	for range n {
		assert.NoError(t, p.Execute(func() { time.Sleep(d) }))
		time.Sleep(time.Nanosecond)
	}
}

func upTo(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

// span emits the numbers from one up to the other.
func span(from, to int) source {
	return func(_ context.Context, emit func(int) error) (err error) {
		for i := from; i < to && err == nil; i++ {
			err = emit(i)
		}
		return err
	}
}

// concat runs the sources in turn.
func concat(parts ...source) source {
	return func(ctx context.Context, emit func(int) error) error {
		for _, part := range parts {
			if err := part(ctx, emit); err != nil {
				return err
			}
		}
		return nil
	}
}

func pause(d time.Duration) source {
	return func(ctx context.Context, _ func(int) error) error { return sleep(ctx, d) }
}

func doing(act func()) source {
	return func(context.Context, func(int) error) error { act(); return nil }
}

func failing(c crash) source {
	return func(context.Context, func(int) error) error { return c.act() }
}

// silent emits nothing, and does not say why it ends.
func silent(ctx context.Context, _ func(int) error) error {
	<-ctx.Done()
	return nil
}

// counted adds up the items that in offers.
func counted(in source, offered *atomic.Int64) source {
	return func(ctx context.Context, emit func(int) error) error {
		return in(ctx, func(i int) error {
			offered.Add(1)
			return emit(i)
		})
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func same(_ context.Context, i int) (int, error) { return i, nil }

func taking(d time.Duration) func(context.Context, int) (int, error) {
	return func(ctx context.Context, i int) (int, error) { return i, sleep(ctx, d) }
}

// collect returns the items of s and its error, which must be the last thing that it yields.
func collect[T any](ctx context.Context, t *testing.T, s stream.Source[T]) (items []T, failure error) {
	for item, err := range s.All(ctx) {
		assert.NoError(t, failure, "the loop went on after an error")
		if failure = err; err == nil {
			items = append(items, item)
		} else {
			assert.Zero(t, item)
		}
	}
	return items, failure
}

// arrivals returns how long after the start each item of s came.
func arrivals[T any](t *testing.T, s stream.Source[T]) (times []time.Duration) {
	began := time.Now()
	for _, err := range s.All(t.Context()) {
		assert.NoError(t, err)
		times = append(times, time.Since(began))
	}
	return times
}

func assertItems(t *testing.T, want, got []int, unordered bool) {
	t.Helper()
	if unordered {
		got = slices.Sorted(slices.Values(got))
	}
	assert.Equal(t, want, got)
}

// A census counts the calls of user code that have yet to return. Each lingers, so a loop that does not wait is seen.
type census struct{ atomic.Int32 }

func (c *census) enter() (leave func()) {
	c.Add(1)
	return func() {
		time.Sleep(time.Millisecond)
		c.Add(-1)
	}
}

func (c *census) source(in source) source {
	return func(ctx context.Context, emit func(int) error) error {
		defer c.enter()()
		return in(ctx, emit)
	}
}

// holdingFrom returns a function whose items from the given one on wait until they are cancelled.
func (c *census) holdingFrom(first int) func(context.Context, int) (int, error) {
	return func(ctx context.Context, i int) (int, error) {
		if i < first {
			return i, nil
		}
		defer c.enter()()
		<-ctx.Done()
		time.Sleep(time.Second) // This outlasts the source.
		return i, ctx.Err()
	}
}
