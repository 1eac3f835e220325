package main

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var roomy = limits{rate: 1_000_000, batch: 100}

// A trial runs the pipeline on the fake clock, with a function in the place of the service.
type trial struct {
	answer   func(ctx context.Context, number, attempt int) error // Nil answers at once.
	writeErr error

	mu       sync.Mutex
	attempts map[int]int
	requests []time.Time
	batches  [][]int
}

func (tr *trial) run(reading context.Context, input io.Reader, limits limits) error {
	tr.attempts = map[int]int{}
	return enrich(context.Background(), readLines(reading, input), tr.lookUp, tr.write, limits)
}

func (tr *trial) lookUp(ctx context.Context, l line) (facts, error) {
	tr.mu.Lock()
	tr.attempts[l.Number]++
	attempt := tr.attempts[l.Number]
	tr.requests = append(tr.requests, time.Now())
	tr.mu.Unlock()
	if tr.answer == nil {
		return facts{}, nil
	}
	return facts{}, tr.answer(ctx, l.Number, attempt)
}

func (tr *trial) write(batch []record) error {
	var numbers []int
	for _, r := range batch {
		numbers = append(numbers, r.Number)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.batches = append(tr.batches, numbers)
	return tr.writeErr
}

func (tr *trial) written() []int {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return slices.Concat(tr.batches...)
}

func busyLikeTheService(_ context.Context, number, attempt int) error {
	if number%busyEvery == 0 && attempt == 1 {
		return errors.New("busy")
	}
	return nil
}

func someLines(n int) *strings.Reader { return strings.NewReader(strings.Repeat("abc\n", n)) }

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i+1)
	}
	return numbers
}

// thenSilence gives the text, and then blocks until the test is over.
func thenSilence(t *testing.T, text string) io.Reader {
	silent, _ := io.Pipe()
	t.Cleanup(func() { silent.Close() })
	return io.MultiReader(strings.NewReader(text), silent)
}

func TestBatchesKeepTheOrderOfTheInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trial{answer: func(_ context.Context, number, _ int) error {
			time.Sleep(time.Duration(10-number) * time.Millisecond)
			return nil
		}}
		require.NoError(t, tr.run(t.Context(), someLines(7), limits{rate: roomy.rate, batch: 3}))
		assert.Equal(t, [][]int{{1, 2, 3}, {4, 5, 6}, {7}}, tr.batches)
	})
}

func TestRetriesCountAgainstTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trial{answer: func(_ context.Context, _, attempt int) error {
			if attempt == 1 {
				return errors.New("busy")
			}
			return nil
		}}
		require.NoError(t, tr.run(t.Context(), someLines(200), limits{rate: 10, batch: 100}))
		assert.Equal(t, upTo(200), tr.written())
		require.Len(t, tr.requests, 400)
		for i, at := range tr.requests[1:] {
			require.InDelta(t, 100*time.Millisecond, at.Sub(tr.requests[i]), float64(time.Microsecond))
		}
	})
}

func TestPausesBeforeRetriesDoNotLowerTheRate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr, start := trial{answer: busyLikeTheService}, time.Now()
		require.NoError(t, tr.run(t.Context(), someLines(5000), limits{rate: 5000, batch: 100}))
		require.Len(t, tr.requests, 5500)
		assert.InDelta(t, 1.1, time.Since(start).Seconds(), 0.1)
	})
}

func TestALineThatKeepsFailingEndsTheRunAfterTheEarlierOnes(t *testing.T) {
	for name, c := range map[string]struct {
		fail     func(context.Context) error
		attempts int
		want     string
	}{
		"busy":    {func(context.Context) error { return errors.New("busy") }, maxAttempts, "line 3: busy"},
		"refused": {func(context.Context) error { return errRefused }, 1, "line 3: the service refused it"},
		"hangs":   {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, maxAttempts, "line 3: context deadline exceeded"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tr := trial{answer: func(ctx context.Context, number, _ int) error {
					if number == 3 {
						return c.fail(ctx)
					}
					return nil
				}}
				require.EqualError(t, tr.run(t.Context(), thenSilence(t, "a\nb\nc\nd\n"), roomy), c.want)
				assert.Equal(t, upTo(2), tr.written())
				assert.Equal(t, c.attempts, tr.attempts[3])
			})
		})
	}
}

func TestAFailedWriteEndsTheRunWhileInputIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trial{writeErr: errors.New("disk full")}
		assert.ErrorIs(t, tr.run(t.Context(), thenSilence(t, "abc\n"), roomy), tr.writeErr)
	})
}

func TestResultsComeWhileInputIsSilentAndHalfALineNeverDoes(t *testing.T) {
	for _, input := range []string{"a\n", "a\r", "abc\nhalf a li", "\ufeffabc\r\nhalf", utf16LE("\ufeffabc\nhalf")} {
		synctest.Test(t, func(t *testing.T) {
			var tr trial
			reading, ctrlC := context.WithCancel(t.Context())
			time.AfterFunc(batchWait+time.Millisecond, func() {
				assert.Equal(t, upTo(1), tr.written(), "%q", input)
				ctrlC()
			})
			require.NoError(t, tr.run(reading, thenSilence(t, input), roomy))
			assert.Equal(t, upTo(1), tr.written(), "%q", input)
		})
	}
}

func TestCtrlCFinishesEveryLineThatWasTakenFromTheInput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tr := trial{answer: busyLikeTheService}
		reading, ctrlC := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, ctrlC)
		input := someLines(100_000)
		require.NoError(t, tr.run(reading, input, limits{rate: 100, batch: 100}))

		taken := (int(input.Size()) - input.Len()) / len("abc\n")
		assert.Equal(t, upTo(taken), tr.written())
		assert.Greater(t, taken, 100, "the run went on after Ctrl-C")
		assert.Less(t, taken, 600, "it had read only a little ahead")
	})
}
