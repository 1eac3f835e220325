package main

import (
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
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
	t      *testing.T
	server *server.Server
	url    string
	js     jetstream.JetStream
}

// newTestServer leaves the stream and the consumer to the test.
func newTestServer(t *testing.T, limits server.JSLimitOpts) *testQueue {
	t.Helper()
	srv, stop, err := embedServer(&server.Options{Port: -1, JetStreamLimits: limits})
	require.NoError(t, err)
	t.Cleanup(stop)
	conn, err := nats.Connect(srv.ClientURL())
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	return &testQueue{t: t, server: srv, url: srv.ClientURL(), js: js}
}

func newTestQueue(t *testing.T, ackWait time.Duration) *testQueue {
	t.Helper()
	return newTestQueueWith(t, jetstream.ConsumerConfig{AckWait: ackWait})
}

func newTestQueueWith(t *testing.T, cfg jetstream.ConsumerConfig) *testQueue {
	t.Helper()
	q := newTestServer(t, server.JSLimitOpts{})
	q.createStream(jetstream.WorkQueuePolicy)
	q.configure(cfg)
	return q
}

func (q *testQueue) createStream(retention jetstream.RetentionPolicy) {
	q.t.Helper()
	_, err := q.js.CreateStream(q.t.Context(), jetstream.StreamConfig{
		Name: streamName, Subjects: []string{subjectPrefix + ">"}, Retention: retention, MaxBytes: 1 << 20,
	})
	require.NoError(q.t, err)
}

// configure creates or changes the consumer, as an operator would.
func (q *testQueue) configure(cfg jetstream.ConsumerConfig) {
	q.t.Helper()
	cfg.Durable = consumerName
	_, err := q.js.CreateOrUpdateConsumer(q.t.Context(), streamName, cfg)
	require.NoError(q.t, err)
}

// publish takes each body's first letter as its subject, so a2 follows a1 and b1 is independent.
// The body is the message's ID too.
func (q *testQueue) publish(bodies ...string) {
	q.t.Helper()
	for _, body := range bodies {
		_, err := q.js.Publish(q.t.Context(), subjectPrefix+body[:1], []byte(body), jetstream.WithMsgID(body))
		require.NoError(q.t, err)
	}
}

// publishJobs gives each job a subject of its own.
func (q *testQueue) publishJobs(n int, template job) {
	q.t.Helper()
	require.NoError(q.t, publishJobs(q.t.Context(), q.js, n, n, template))
}

// fetchAsAnotherProcess takes the next job, for the test to abandon.
func (q *testQueue) fetchAsAnotherProcess() jetstream.Msg {
	q.t.Helper()
	msg, err := q.source().Next()
	require.NoError(q.t, err)
	return msg
}

func (q *testQueue) awaitDeliveries(n int) {
	q.t.Helper()
	await(q.t, "jobs to be fetched", func() bool { return q.deliveries() >= n })
}

func (q *testQueue) awaitFetches(n int) {
	q.t.Helper()
	await(q.t, "fetches to be open", func() bool { return q.source().CachedInfo().NumWaiting == n })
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
