package docs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

// withBackOff makes up to maxAttempts attempts at a task. Any number of tasks may share the option.
func withBackOff(maxAttempts int) executor.TaskOption {
	return executor.Retry(func(attempt int, err error) (pause time.Duration, again bool) {
		if attempt >= maxAttempts || errors.Is(err, backoff.ErrPermanent) {
			return 0, false
		}
		if retryAfter, ok := errors.AsType[*backoff.RetryAfterError](err); ok {
			return retryAfter.Duration, true
		}
		// A BackOff has state and no lock, so each call makes its own and advances it to this attempt.
		pauses := backoff.NewExponentialBackOff()
		pauses.InitialInterval = 100 * time.Millisecond
		for range attempt {
			pause = pauses.NextBackOff()
		}
		return pause, pause != backoff.Stop
	})
}

func Example_retry() {
	ctx := context.Background()
	pool := must(executor.NewFixed(2))
	defer pool.Close()
	calls := 0
	fetch := func(context.Context) (string, error) {
		if calls++; calls < 2 {
			return "", errors.New("connection reset")
		}
		return "hello", nil
	}

	body, err := executor.Call(ctx, pool, fetch, withBackOff(5), executor.Timeout(10*time.Second))

	fmt.Println(body, err, "after", calls, "calls")
	// Output: hello <nil> after 2 calls
}

var errBusy = errors.New("busy")

func TestTasksThatShareABackOffEachGetTheirOwnPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(executor.NewFixed(2))
		defer pool.Close()
		attempts := make([][]time.Time, 50)
		succeedsFifthTime := func(_ context.Context, i int) ([]time.Time, error) {
			if attempts[i] = append(attempts[i], time.Now()); len(attempts[i]) < 5 {
				return nil, errBusy
			}
			return attempts[i], nil
		}
		shared := &stream.Options[int]{Task: []executor.TaskOption{withBackOff(5)}}

		items := stream.FromSeq(slices.Values(upTo(len(attempts))))
		for times, err := range stream.Map(pool, items, succeedsFifthTime, shared).All(t.Context()) {
			require.NoError(t, err)
			for i, milliseconds := range []float64{100, 150, 225, 337.5} {
				assert.InEpsilon(t, milliseconds, times[i+1].Sub(times[i]).Seconds()*1000, 0.501)
			}
		}
		assert.Len(t, slices.Concat(attempts...), 5*len(attempts))
	})
}

func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}

func TestBackOffObeysTheTasksError(t *testing.T) {
	for name, c := range map[string]struct {
		err      error
		attempts int
		took     time.Duration
	}{
		"permanent":   {backoff.Permanent(errBusy), 1, 0},
		"retry after": {backoff.RetryAfter(30*time.Second, errBusy), 3, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool := must(executor.NewFixed(1))
				defer pool.Close()
				start, attempts := time.Now(), 0
				_, err := executor.Call(t.Context(), pool, func(context.Context) (int, error) {
					attempts++
					return 0, c.err
				}, withBackOff(3))
				assert.ErrorIs(t, err, errBusy)
				assert.Equal(t, c.attempts, attempts)
				assert.Equal(t, c.took, time.Since(start))
			})
		})
	}
}

func TestRetriesInTheBackgroundFinishOnlyIfTheyAreWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, calls := t.Context(), 0
		pool := must(executor.NewFixed(1))
		fetch := func(context.Context) (int, error) {
			if calls++; calls != 2 {
				return 0, errBusy
			}
			return calls, nil
		}

		future, err := executor.Submit(ctx, pool, fetch, withBackOff(5))
		check(err)
		check(pool.WaitIdle(ctx)) // Without this, Close would end the task at its next error.
		check(pool.Close())

		assert.Equal(t, 2, must(future.Get(ctx)))

		pool = must(executor.NewFixed(1))
		future = must(executor.Submit(ctx, pool, fetch, withBackOff(5)))
		check(pool.Close())
		_, err = future.Get(ctx)
		assert.ErrorIs(t, err, errBusy)
		assert.Equal(t, 3, calls)
	})
}
