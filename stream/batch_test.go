package stream_test

import (
	"context"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor/stream"
)

func TestBatchIsPassedOnWhenFullOrDueOrLast(t *testing.T) {
	const s = time.Second
	type limits struct {
		size    int
		wait    time.Duration
		batches [][]int
		times   []time.Duration
	}
	each(t, map[string]limits{
		"both":    {3, 10 * s, [][]int{{0, 1, 2}, {3, 4}, {5}}, []time.Duration{2 * s, 12 * s, 66 * s}},
		"no wait": {3, 0, [][]int{{0, 1, 2}, {3, 4, 5}}, []time.Duration{2 * s, 66 * s}},
		"no size": {math.MaxInt, 10 * s, [][]int{{0, 1, 2, 3, 4}, {5}}, []time.Duration{10 * s, 66 * s}},
	}, func(t *testing.T, l limits) {
		in := concat(span(0, 1), pause(2*s), span(1, 4), pause(4*s), span(4, 5), pause(60*s), span(5, 6))
		got, err := collect(t.Context(), t, stream.Batch(in, l.size, l.wait))
		require.NoError(t, err)
		assert.Equal(t, l.batches, got)
		assert.Equal(t, l.times, arrivals(t, stream.Batch(in, l.size, l.wait)))
	})
}

func TestBatchIsPassedOnBeforeTheFailureOfItsSource(t *testing.T) {
	each(t, crashes, func(t *testing.T, c crash) {
		got, err := collect(t.Context(), t, stream.Batch(concat(span(0, 3), failing(c)), 2, time.Hour))
		assert.ErrorIs(t, err, c.want)
		assert.Equal(t, [][]int{{0, 1}, {2}}, got)
	})
}

func TestBatchIsPassedOnWhenTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got, err := collect(ctx, t, stream.Batch(concat(span(0, 3), silent), 2, time.Hour))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, [][]int{{0, 1}, {2}}, got)
	})
}

func TestSourceThatEndsWithTheContextFailsABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, stream.Batch(silent, 2, 0)(ctx, func([]int) error { return errBoom }), context.DeadlineExceeded)
	})
}

// Where items trickle, the second batch falls due while the loop has the first, and the source then offers another item.
func TestSlowLoopHoldsTheSourceOfABatchAndBreakFreesIt(t *testing.T) {
	type feed struct {
		in      source
		offered int64
	}
	each(t, map[string]feed{
		"flood":   {span(0, 100), 6},
		"trickle": {concat(span(0, 4), pause(time.Minute), span(4, 100)), 5},
	}, func(t *testing.T, f feed) {
		var running census
		var offered atomic.Int64
		for _, err := range stream.Batch(running.source(counted(f.in, &offered)), 3, time.Second).All(t.Context()) {
			assert.NoError(t, err)
			time.Sleep(time.Hour)
			break
		}
		assert.Equal(t, f.offered, offered.Load())
		assert.Zero(t, running.Load())
	})
}

func TestBatchThatFallsDueAsItFillsLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var parts []source
		for i := range 500 {
			parts = append(parts, span(i, i+1), pause(time.Second))
		}
		var got []int
		for batch, err := range stream.Batch(concat(parts...), 3, 2*time.Second).All(t.Context()) {
			require.NoError(t, err)
			require.NotEmpty(t, batch)
			got = append(got, batch...)
			time.Sleep(time.Duration(len(got)%5) * time.Second)
		}
		assert.Equal(t, upTo(500), got)
	})
}
