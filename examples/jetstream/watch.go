package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const watchInterval = time.Second

// isFatal reports whether err means that the queue will never deliver again.
func isFatal(err error) bool {
	return errors.Is(err, jetstream.ErrConsumerDeleted) || errors.Is(err, jetstream.ErrConsumerNotFound) ||
		errors.Is(err, jetstream.ErrStreamNotFound) || errors.Is(err, nats.ErrConnectionClosed)
}

// watch keeps the consumer's settings fresh and removes stranded jobs. It returns nil when ctx ends, and the cause
// when the queue is gone. Fetches cannot do this work, because a process that is full makes none.
func (q *queue) watch(ctx context.Context) error {
	advisories := make(chan *nats.Msg, 1024)
	sub, err := q.js.Conn().ChanQueueSubscribe(maxDeliverAdvisory, consumerName, advisories)
	if err != nil {
		return fmt.Errorf("subscribe to advisories: %w", err)
	}
	defer func() { _ = sub.Unsubscribe() }()

	stranded := strandedJobs{queue: q}
	for tick := time.Tick(watchInterval); ; {
		select {
		case <-ctx.Done():
			return nil
		case advisory := <-advisories:
			err = stranded.removeNamed(ctx, advisory.Data)
		case <-tick:
			if _, err = q.consumer.Info(ctx); err == nil {
				err = stranded.sweep(ctx)
			}
		}
		switch {
		case isFatal(err):
			return fmt.Errorf("consumer %s: %w", consumerName, err)
		case err != nil && ctx.Err() == nil:
			slog.Warn("cannot check the queue", "err", err)
		}
	}
}
