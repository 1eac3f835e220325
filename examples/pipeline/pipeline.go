package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

const (
	workers        = 16
	maxWindow      = 2048
	attemptTimeout = 5 * time.Second
	maxAttempts    = 5
	firstPause     = 50 * time.Millisecond
	// A batch that is not full is written after this long, so that slow input shows its results.
	batchWait = 200 * time.Millisecond
)

type limits struct {
	rate  int // requests in a second
	batch int // records in a write
}

// A record is a line with what the service knows about it.
type record struct {
	line
	facts
}

// enrich looks up the lines in parallel, and writes their records in batches and in order.
// After an error it writes the records of the earlier lines, and no others.
func enrich(ctx context.Context, lines stream.Source[line], lookUp func(context.Context, line) (facts, error),
	write func([]record) error, limits limits,
) error {
	// Each attempt is a start of its own, so the throttle counts retries too.
	// Timers fire late, so a high rate is reached only with a small burst.
	limiter := rate.NewLimiter(rate.Limit(limits.rate), max(1, limits.rate/100))
	pool, err := executor.NewFixed(workers, executor.WithThrottle(limiter.Wait))
	if err != nil {
		return err
	}
	defer pool.Close()

	toRecord := func(ctx context.Context, l line) (record, error) {
		found, err := lookUp(ctx, l)
		if err != nil {
			return record{}, fmt.Errorf("line %d: %w", l.Number, err)
		}
		return record{l, found}, nil
	}
	records := stream.Map(pool, lines, toRecord, &stream.Options[line]{
		// Half a second of requests keeps the others going while a line waits for its retry, and is soon finished after Ctrl-C.
		Window: min(max(limits.rate/2, workers), maxWindow),
		Task:   []executor.TaskOption{executor.Timeout(attemptTimeout), executor.Retry(doublingPause)},
	})
	for batch, err := range stream.Batch(records, limits.batch, batchWait).All(ctx) {
		if err != nil {
			return err
		}
		if err := write(batch); err != nil {
			return err
		}
	}
	return nil
}

// doublingPause keeps no state, because all the lines share it.
func doublingPause(attempt int, err error) (pause time.Duration, again bool) {
	return firstPause << (attempt - 1), attempt < maxAttempts && !errors.Is(err, errRefused)
}
