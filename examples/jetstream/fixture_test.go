package main

import (
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
)

// These tests talk to a real server, so they run on the real clock.
const (
	patience = 30 * time.Second
	// never is longer than any test waits: what happens sooner is not a timeout's doing.
	never = time.Hour
)

// A testQueue is a work queue on a server of its own.
type testQueue struct {
	t   *testing.T
	url string
	js  jetstream.JetStream
}

func newTestQueue(t *testing.T, ackWait time.Duration) *testQueue {
	t.Helper()
	url, stop, err := embedServer(-1)
	require.NoError(t, err)
	t.Cleanup(stop)
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	_, err = openQueue(t.Context(), js, ackWait)
	require.NoError(t, err)
	return &testQueue{t: t, url: url, js: js}
}

func (q *testQueue) publish(bodies ...string) {
	q.t.Helper()
	for _, body := range bodies {
		_, err := q.js.Publish(q.t.Context(), subject, []byte(body))
		require.NoError(q.t, err)
	}
}

func (q *testQueue) source() jetstream.Consumer {
	q.t.Helper()
	source, err := q.js.Consumer(q.t.Context(), streamName, consumerName)
	require.NoError(q.t, err)
	return source
}

// deliveries counts first and repeated deliveries alike.
func (q *testQueue) deliveries() int {
	return int(q.source().CachedInfo().Delivered.Consumer)
}

// stored counts the messages that have not been acknowledged.
func (q *testQueue) stored() int {
	q.t.Helper()
	stream, err := q.js.Stream(q.t.Context(), streamName)
	require.NoError(q.t, err)
	return int(stream.CachedInfo().State.Msgs)
}

func (q *testQueue) awaitEmpty() {
	q.t.Helper()
	await(q.t, "every message to be acknowledged", func() bool { return q.stored() == 0 })
}

// await polls on the test's goroutine, so that cond may use require.
func await(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(5 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func receive[T any](t *testing.T, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		require.FailNow(t, "gave up waiting on a channel")
	}
	return v
}
