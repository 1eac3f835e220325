package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	streamName   = "JOBS"
	subject      = "jobs"
	consumerName = "workers"
)

// embedServer starts a NATS server on loopback. Its queue lasts until stop is called.
func embedServer(port int) (url string, stop func(), err error) {
	dir, err := os.MkdirTemp("", "jetstream-")
	if err != nil {
		return "", nil, err
	}
	srv, err := server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: dir, NoSigs: true,
	})
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() {
		srv.Shutdown()
		srv.WaitForShutdown()
		os.RemoveAll(dir)
	}
	srv.Start()
	if !srv.ReadyForConnections(5 * time.Second) {
		stop()
		return "", nil, fmt.Errorf("cannot serve on port %d: choose another with -port, or join a running server with -url", port)
	}
	return srv.ClientURL(), stop, nil
}

// openQueue returns the consumer that all processes share. It creates the stream
// and the consumer if they are missing, and never changes ones that exist.
func openQueue(ctx context.Context, js jetstream.JetStream, ackWait time.Duration) (jetstream.Consumer, error) {
	_, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name:      streamName,
		Subjects:  []string{subject},
		Retention: jetstream.WorkQueuePolicy,
	})
	if err != nil && !errors.Is(err, jetstream.ErrStreamNameAlreadyInUse) {
		return nil, fmt.Errorf("create stream %s: %w", streamName, err)
	}
	_, err = js.CreateConsumer(ctx, streamName, jetstream.ConsumerConfig{
		Durable:       consumerName,
		AckPolicy:     jetstream.AckExplicitPolicy,
		AckWait:       ackWait,
		MaxAckPending: -1, // Each process sets its own bound.
	})
	if err != nil && !errors.Is(err, jetstream.ErrConsumerExists) {
		return nil, fmt.Errorf("create consumer %s: %w", consumerName, err)
	}
	return js.Consumer(ctx, streamName, consumerName)
}
