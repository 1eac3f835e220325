package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const (
	streamName    = "JOBS"
	subjectPrefix = "jobs."
	consumerName  = "workers"

	// A fetch is left to run out, because cancelling it would strand the messages
	// on their way here until their ack wait ends. So it has to be short.
	fetchWait = 500 * time.Millisecond
	// FetchNoWait would do for a backlog, but at MaxAckPending the server leaves it without an answer.
	backlogWait = 5 * time.Millisecond
)

// A queue is the stream and the consumer that all processes share.
type queue struct {
	js       jetstream.JetStream
	stream   jetstream.Stream
	consumer jetstream.Consumer
}

// openQueue creates the stream and the consumer if they are missing, and never changes ones that exist.
// It looks before it creates, because an account's limits can refuse even a request that would create nothing.
func openQueue(ctx context.Context, js jetstream.JetStream, ackWait time.Duration) (*queue, error) {
	stream, err := js.Stream(ctx, streamName)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name:      streamName,
			Subjects:  []string{subjectPrefix + ">"},
			Retention: jetstream.WorkQueuePolicy,
		})
	}
	if errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) { // Another process was faster.
		stream, err = js.Stream(ctx, streamName)
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", streamName, err)
	}

	consumer, err := stream.Consumer(ctx, consumerName)
	if errors.Is(err, jetstream.ErrConsumerNotFound) {
		consumer, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable:   consumerName,
			AckPolicy: jetstream.AckExplicitPolicy,
			AckWait:   ackWait,
		})
	}
	if errors.Is(err, jetstream.ErrConsumerExists) {
		consumer, err = stream.Consumer(ctx, consumerName)
	}
	if err == nil {
		err = checkUsable(consumer.CachedInfo().Config)
	}
	if err != nil {
		return nil, fmt.Errorf("open consumer %s: %w", consumerName, err)
	}
	return &queue{js: js, stream: stream, consumer: consumer}, nil
}

// checkUsable refuses a consumer on which jobs would be lost, or would never arrive.
func checkUsable(cfg jetstream.ConsumerConfig) error {
	switch {
	case cfg.AckPolicy != jetstream.AckExplicitPolicy:
		return fmt.Errorf("its AckPolicy is %v, want %v", cfg.AckPolicy, jetstream.AckExplicitPolicy)
	case cfg.HeadersOnly:
		return errors.New("it has HeadersOnly set, so jobs would arrive empty")
	case len(cfg.PriorityGroups) > 0:
		return errors.New("it has PriorityGroups, and this program fetches for no group")
	}
	return nil
}

// config returns the consumer's settings as watch last saw them.
func (q *queue) config() jetstream.ConsumerConfig { return q.consumer.CachedInfo().Config }

// fetch returns up to limit messages, with or without an error. It takes what is there, or else waits
// for just one, so that no message sits in an open fetch where nothing runs it or keeps it alive.
func (q *queue) fetch(limit int) ([]jetstream.Msg, error) {
	msgs, err := q.pull(limit, backlogWait)
	if len(msgs) > 0 || err != nil {
		return msgs, err
	}
	return q.pull(1, fetchWait)
}

// pull makes one request within the consumer's limits, which include the server's max_request_batch.
func (q *queue) pull(limit int, wait time.Duration) (msgs []jetstream.Msg, err error) {
	cfg := q.config()
	batch, err := q.consumer.Fetch(atMost(limit, cfg.MaxRequestBatch), jetstream.FetchMaxWait(atMost(wait, cfg.MaxRequestExpires)))
	if err != nil {
		return nil, err
	}
	for msg := range batch.Messages() {
		msgs = append(msgs, msg)
	}
	return msgs, batch.Error()
}

// atMost applies one of the consumer's limits, for which 0 means that there is none.
func atMost[T int | time.Duration](want, limit T) T {
	if limit > 0 {
		return min(want, limit)
	}
	return want
}
