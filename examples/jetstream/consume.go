package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/executor/executor"
)

// giveBackWait bounds the last step of a stop, in case the server is unreachable.
const giveBackWait = 5 * time.Second

type limits struct {
	workers, queue int
	retry, grace   time.Duration
}

// A handler processes one job, and may see it more than once.
type handler func(ctx context.Context, data []byte) error

// errBadJob is wrapped by a handler to say that another attempt would not help.
var errBadJob = errors.New("bad job")

// A feeder moves jobs from the queue to a pool, with their subjects as keys.
type feeder struct {
	limits
	held     *heldJobs
	subjects *executor.Keyed[string]
	handle   func(data []byte) error
}

// consume handles jobs from q until ctx ends or the queue is gone.
// It returns once every job that it fetched is acknowledged, terminated or given back.
func consume(ctx context.Context, q *queue, lim limits, handle handler) error {
	pool, err := executor.NewFixed(lim.workers, executor.WithName("jobs"))
	if err != nil {
		return err
	}

	// Tasks are submitted with ctx, so the pool drops those that wait or pause when it
	// ends. Handlers run with a context that outlasts it by the grace period.
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	running, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	context.AfterFunc(ctx, func() { time.AfterFunc(lim.grace, interrupt) })

	f := &feeder{
		limits:   lim,
		held:     &heldJobs{queue: q, bySeq: map[uint64]delivery{}},
		subjects: executor.NewKeyed[string](pool, lim.queue),
		handle:   func(data []byte) error { return handle(running, data) },
	}
	var background sync.WaitGroup
	var watchErr error
	holding, letGo := context.WithCancel(context.WithoutCancel(ctx))
	background.Go(func() { f.held.keepAlive(holding) })
	background.Go(func() { watchErr = q.watch(ctx); stop() })

	feedErr := f.feed(ctx, q)
	stop() // Close alone would cut a job's retries short, and then run the later jobs of its subject.
	closeErr := pool.Close()
	letGo()
	background.Wait()

	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), giveBackWait)
	defer cancel()
	f.held.giveBack(leaving)
	slog.Info("stopped", "pool", pool.Stats())
	return errors.Join(feedErr, watchErr, closeErr)
}

// feed fetches only when the last batch has been accepted, so the backlog stays where any process can take it.
func (f *feeder) feed(ctx context.Context, q *queue) error {
	for ctx.Err() == nil {
		batch, fetchErr := f.nextBatch(ctx, q)
		for _, d := range batch {
			if err := f.submit(ctx, d, q.config().MaxDeliver); err != nil && ctx.Err() == nil {
				return err
			}
		}
		if isFatal(fetchErr) {
			return fmt.Errorf("consumer %s: %w", consumerName, fetchErr)
		}
		if fetchErr != nil {
			slog.Warn("fetch failed", "err", fetchErr)
			sleep(ctx, fetchWait)
		}
	}
	return nil
}

// nextBatch holds and returns the next jobs, oldest first, with or without an error.
// The server sends redeliveries before new jobs, but in no sure order, so they all have to be here before one starts.
func (f *feeder) nextBatch(ctx context.Context, q *queue) (batch []delivery, err error) {
	for more := true; more && err == nil && ctx.Err() == nil; {
		var msgs []jetstream.Msg
		msgs, err = q.fetch(f.queue)
		fresh := f.held.add(msgs)
		batch = append(batch, fresh...)
		more = len(fresh) > 0 && fresh[len(fresh)-1].count > 1
	}
	slices.SortFunc(batch, oldestFirst)
	return batch, err
}

// submit waits while the pool is full. The task answers the server before it gives up its
// subject, so nothing has to wait for its future. A job that gets no answer stays held.
func (f *feeder) submit(ctx context.Context, d delivery, maxAttempts int) error {
	attempt := func(ctx context.Context) (struct{}, error) {
		err := f.try(d.Data())
		if err == nil {
			f.held.acknowledge(ctx, d)
		}
		return struct{}{}, err
	}
	retry := executor.Retry(func(attempts int, err error) (time.Duration, bool) {
		switch {
		case ctx.Err() != nil: // The stop may be what made it fail.
			return 0, false
		case errors.Is(err, errBadJob), attempts == maxAttempts:
			f.held.terminate(d, fmt.Errorf("attempt %d: %w", attempts, err))
			return 0, false
		}
		slog.Warn("job failed", "subject", d.Subject(), "seq", d.seq, "attempt", attempts, "err", err)
		return f.retry, true
	})
	_, err := executor.SubmitKeyed(ctx, f.subjects, d.Subject(), attempt, retry)
	return err
}

// try turns a panic into an error. The pool does not retry a panic, so the subject would go on without the job.
func (f *feeder) try(data []byte) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
		}
	}()
	return f.handle(data)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
