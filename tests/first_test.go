package tests

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
)

// These are a few first tests, which use no rig and so show the plainest way to test a pool.

func TestNewPoolHasNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	p, err := executor.New(4, 8, executor.WithName("quiet"), executor.WithCoreTimeout())
	require.NoError(t, err)
	fixed, err := executor.NewFixed(4)
	require.NoError(t, err)

	goleak.VerifyNone(t, before)
	assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 4, Max: 8, Limit: 8}, p.Stats())
	assert.Equal(t, "quiet", p.Name())
	assert.NoError(t, errors.Join(p.Close(), fixed.Close()))
}

// The clock of synctest is a fake one, so these minutes take no time and are exact.
func TestHundredTasksOfThreeSeconds(t *testing.T) {
	for name, tc := range map[string]struct {
		build   func() (*executor.Pool, error)
		workers int
		takes   time.Duration
	}{
		"cached": {func() (*executor.Pool, error) { return executor.NewCached() }, 100, 3 * time.Second},
		"fixed":  {func() (*executor.Pool, error) { return executor.NewFixed(10) }, 10, 30 * time.Second},
		"single": {func() (*executor.Pool, error) { return executor.NewSingle() }, 1, 300 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p, err := tc.build()
				require.NoError(t, err)
				start := time.Now()
				for range 100 {
					require.NoError(t, p.Execute(func() { time.Sleep(3 * time.Second) }))
				}
				require.NoError(t, p.Close())
				assert.Equal(t, tc.takes, time.Since(start))
				assert.Equal(t, tc.workers, p.Stats().Largest)
				assert.EqualValues(t, 100, p.Stats().Completed)
			})
		})
	}
}

func TestAbortNamesThePoolAndItsLoad(t *testing.T) {
	p, err := executor.New(13, 13, executor.WithQueue(executor.NewBoundedQueue(27)), executor.WithName("uploads"))
	require.NoError(t, err)
	defer p.Close()
	release := make(chan struct{})
	defer close(release)
	for range 13 + 27 {
		require.NoError(t, p.Execute(func() { <-release }))
	}

	err = p.Execute(func() { t.Error("a task ran that was refused") })
	assert.ErrorIs(t, err, executor.ErrSaturated)
	for _, want := range []string{"uploads", "13", "27"} {
		assert.ErrorContains(t, err, want)
	}
}

func TestReturnedErrorGoesOnlyToTheFuture(t *testing.T) {
	p, err := executor.NewFixed(1, executor.WithErrorHandler(func(err error) { t.Errorf("the handler got %v", err) }))
	require.NoError(t, err)
	defer p.Close()

	f, err := executor.Submit(t.Context(), p, func(context.Context) (int, error) { return 7, assert.AnError })
	require.NoError(t, err)
	v, err := f.Get(t.Context())
	assert.Equal(t, 7, v)
	assert.Equal(t, assert.AnError, err)
	assert.Zero(t, p.Stats().Panicked)
}
