package main

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/executor/executor"
)

const (
	// A fetch is left to run out, because cancelling it would strand the messages
	// on their way here until their ack wait ends. So it has to be short.
	fetchWait  = 500 * time.Millisecond
	minAckWait = 2 * fetchWait
)

type limits struct {
	workers, queue int
	retry, grace   time.Duration
}

// A handler processes one message, and may see it more than once.
type handler func(ctx context.Context, data []byte) error

// A feeder moves messages from a JetStream consumer to a pool.
type feeder struct {
	source jetstream.Consumer
	pool   *executor.Pool
	handle func(data []byte) error
	retry  time.Duration

	places    chan struct{} // one token for each message held or asked for
	fetchOver chan struct{} // closed once the last fetch has ended
	held      sync.WaitGroup
}

// consume handles messages from source until ctx ends or the connection closes.
// It returns once every message it fetched is acknowledged or given back.
func consume(ctx context.Context, source jetstream.Consumer, lim limits, handle handler) error {
	pool, err := executor.NewFixed(lim.workers,
		executor.WithName("jobs"),
		executor.WithQueue(executor.NewBoundedQueue(lim.queue)))
	if err != nil {
		return err
	}

	// Tasks are submitted with ctx, so the pool drops the waiting ones when it
	// ends. Handlers run with a context that outlasts it by the grace period.
	running, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lim.grace, interrupt) })()

	f := &feeder{
		source:    source,
		pool:      pool,
		handle:    func(data []byte) error { return handle(running, data) },
		retry:     lim.retry,
		places:    make(chan struct{}, lim.workers+lim.queue),
		fetchOver: make(chan struct{}),
	}
	err = f.feed(ctx)
	close(f.fetchOver)
	f.held.Wait()
	err = errors.Join(err, pool.Close())
	slog.Info("stopped", "pool", pool.Stats())
	return err
}

func (f *feeder) feed(ctx context.Context) error {
	for ctx.Err() == nil {
		select {
		case f.places <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
		err := f.fetch(ctx)
		if errors.Is(err, nats.ErrConnectionClosed) {
			return err
		}
		if err != nil {
			slog.Warn("fetch failed", "err", err)
			time.Sleep(fetchWait)
		}
	}
	return nil
}

// fetch asks for as many messages as there are free places, counting the one
// that the caller took. A message keeps its place; the others are freed.
func (f *feeder) fetch(ctx context.Context) error {
	free := 1
	for ; len(f.places) < cap(f.places); free++ {
		f.places <- struct{}{}
	}
	defer func() {
		for range free {
			<-f.places
		}
	}()

	batch, err := f.source.Fetch(free, jetstream.FetchMaxWait(fetchWait))
	if err != nil {
		return err
	}
	for msg := range batch.Messages() {
		free--
		f.submit(ctx, msg)
	}
	return batch.Error()
}

func (f *feeder) submit(ctx context.Context, msg jetstream.Msg) {
	future, err := executor.Submit(ctx, f.pool, func(context.Context) (struct{}, error) {
		return struct{}{}, f.handle(msg.Data())
	})
	f.held.Go(func() {
		defer func() { <-f.places }()
		if err == nil {
			// The future settles however the task ends: run, panicked or dropped.
			f.keepAlive(msg, future.Done())
			_, err = future.Get(ctx)
		}
		if err := f.reply(ctx, msg, err); err != nil {
			slog.Warn("reply failed, so the job may run again", "err", err)
		}
	})
}

// keepAlive stops the server from redelivering msg while its task waits or runs.
func (f *feeder) keepAlive(msg jetstream.Msg, done <-chan struct{}) {
	beat := time.Tick(f.source.CachedInfo().Config.AckWait / 3)
	for {
		select {
		case <-done:
			return
		case <-beat:
			if err := msg.InProgress(); err != nil {
				slog.Warn("keep-alive failed", "err", err)
			}
		}
	}
}

// reply tells the server how the task for msg ended.
func (f *feeder) reply(ctx context.Context, msg jetstream.Msg, result error) error {
	switch {
	case result == nil:
		return msg.DoubleAck(context.WithoutCancel(ctx))
	case ctx.Err() != nil && errors.Is(result, context.Canceled):
		<-f.fetchOver // An open fetch would bring the message straight back.
		return msg.Nak()
	default:
		slog.Warn("job failed", "err", result, "retry", f.retry)
		return msg.NakWithDelay(f.retry)
	}
}
