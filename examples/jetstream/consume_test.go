package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A call is a handler call that lasts until the test ends it.
type call struct {
	body string
	end  chan func() error
}

func (c call) succeed() { c.end <- func() error { return nil } }

func (c call) fail() { c.end <- func() error { return errors.New("disk full") } }

// A testConsumer runs consume and shows the test each call of its handler.
type testConsumer struct {
	calls  chan call
	stop   context.CancelFunc
	result chan error
}

func (q *testQueue) consume(lim limits) *testConsumer {
	ctx, stop := context.WithCancel(q.t.Context())
	c := &testConsumer{calls: make(chan call, 100), stop: stop, result: make(chan error, 1)}
	handle := func(ctx context.Context, data []byte) error {
		end := make(chan func() error, 1)
		c.calls <- call{string(data), end}
		select {
		case outcome := <-end:
			return outcome()
		case <-ctx.Done():
			return ctx.Err()
		case <-q.t.Context().Done():
			return context.Canceled
		}
	}
	source, err := openQueue(ctx, q.js, never)
	require.NoError(q.t, err)
	var wg sync.WaitGroup
	wg.Go(func() { c.result <- consume(ctx, source, lim, handle) })
	q.t.Cleanup(wg.Wait)
	return c
}

// expect returns the next call, which must be for body.
func (c *testConsumer) expect(t *testing.T, body string) call {
	t.Helper()
	next := receive(t, c.calls)
	require.Equal(t, body, next.body)
	return next
}

func TestHoldsNoMoreThanThePoolAndOneFetch(t *testing.T) {
	t.Parallel()
	const total = 26
	for _, lim := range []limits{{workers: 2, queue: 3}, {workers: 1, queue: 1}} {
		q := newTestQueue(t, never)
		for i := range total {
			q.publish(fmt.Sprintf("%c", 'a'+i))
		}
		c := q.consume(lim)

		for finished := range total {
			q.awaitDeliveries(min(total, finished+lim.workers+lim.queue))
			next := receive(t, c.calls)
			require.LessOrEqual(t, q.deliveries(), finished+lim.workers+2*lim.queue)
			next.succeed()
		}
		q.awaitEmpty()
	}
}

func TestAFailingJobHoldsItsSubjectButNoWorker(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	q.publish("a1", "a2", "b1", "b2")
	c := q.consume(limits{workers: 1, queue: 4, retry: never})

	c.expect(t, "a1").fail()
	c.expect(t, "b1").succeed()
	c.expect(t, "b2").succeed()
	await(t, "both to be acknowledged", func() bool { return q.stored() == 2 })
	c.stop()

	require.NoError(t, receive(t, c.result))
	assert.Empty(t, c.calls, "a2 overtook a1")
	assert.Equal(t, 2, q.stored())
}

func TestRetriesEveryKindOfFailureBeforeTheSubjectGoesOn(t *testing.T) {
	t.Parallel()
	const retry = 50 * time.Millisecond
	q := newTestQueue(t, never)
	q.publish("a1", "a2")
	c := q.consume(limits{workers: 2, queue: 2, retry: retry})

	attempt := c.expect(t, "a1")
	for _, failure := range []func() error{
		func() error { return errors.New("disk full") },
		func() error { return context.Canceled },
		func() error { panic("bug") },
	} {
		failed := time.Now()
		attempt.end <- failure
		attempt = c.expect(t, "a1")
		assert.GreaterOrEqual(t, time.Since(failed), retry)
		assert.Equal(t, 2, q.stored())
	}
	attempt.succeed()
	c.expect(t, "a2").succeed()

	q.awaitEmpty()
	assert.Equal(t, 2, q.deliveries())
}

func TestNoHeldJobIsRedelivered(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, minAckWait)
	q.publish("a pauses", "b runs", "c waits in the pool", "d waits for room")
	c := q.consume(limits{workers: 1, queue: 1, retry: never, grace: never})
	c.expect(t, "a pauses").fail()
	c.expect(t, "b runs")
	q.awaitDeliveries(4)
	noneExpires := func() {
		msg, err := q.source().Next(jetstream.FetchMaxWait(minAckWait * 3 / 2))
		require.ErrorIs(t, err, nats.ErrTimeout, "got %v", msg)
	}

	noneExpires()
	c.stop()
	noneExpires()
}

func TestAJobThatComesAgainWhileHeldRunsOnce(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	q.publish("a1", "a2")
	c := q.consume(limits{workers: 2, queue: 4})
	first := c.expect(t, "a1")
	q.awaitDeliveries(2)

	// An ack wait that runs out in an outage has the same effect as this refusal of the first delivery.
	require.NoError(t, q.js.Conn().Publish("$JS.ACK."+streamName+"."+consumerName+".1.1.1.0.0", []byte("-NAK")))
	q.awaitDeliveries(3)
	q.publish("b1")
	c.expect(t, "b1").succeed() // So the process has seen a1 for the second time.
	q.publish("a3")
	first.succeed()

	c.expect(t, "a2").succeed()
	c.expect(t, "a3").succeed()
	q.awaitEmpty()
}

func TestRedeliveriesRunOldestFirstHoweverTheyArrive(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	bodies := []string{"a1", "a2", "a3", "a4", "a5", "a6"}
	q.publish(bodies...)
	var taken []jetstream.Msg
	for range len(bodies) - 1 {
		taken = append(taken, q.fetchAsAnotherProcess())
	}
	for _, msg := range slices.Backward(taken) {
		_, err := q.js.Conn().Request(msg.Reply(), []byte("-NAK"), patience) // Unlike Nak, this waits for the server.
		require.NoError(t, err)
	}

	c := q.consume(limits{workers: 2, queue: 2})

	for _, body := range bodies {
		c.expect(t, body).succeed()
	}
	q.awaitEmpty()
}

func TestStopFinishesRunningJobsAndGivesBackTheRestInOrder(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	rest := []string{"a1", "a2", "a3", "a4", "a5", "a6", "a7"}
	q.publish("a1", "b1")
	q.publish(rest[1:]...)
	leaving := q.consume(limits{workers: 1, queue: 3, retry: never, grace: never})
	leaving.expect(t, "a1").fail()
	running := leaving.expect(t, "b1")
	q.awaitDeliveries(6)

	leaving.stop()
	running.succeed()
	require.NoError(t, receive(t, leaving.result))
	assert.Empty(t, leaving.calls, "started a job after the stop")

	next := q.consume(limits{workers: 4, queue: 4})
	for _, body := range rest {
		next.expect(t, body).succeed()
	}
	q.awaitEmpty()
}

func TestStopInterruptsAndGivesBackWhatOutlastsTheGrace(t *testing.T) {
	t.Parallel()
	for name, maxDeliver := range map[string]int{"with deliveries left": -1, "on the last delivery": 1} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newTestQueueWith(t, jetstream.ConsumerConfig{AckWait: never, MaxDeliver: maxDeliver})
			q.publish("a1", "a2")
			leaving := q.consume(limits{workers: 1, queue: 2, retry: never, grace: 10 * time.Millisecond})
			leaving.expect(t, "a1")

			leaving.stop()
			require.NoError(t, receive(t, leaving.result))

			next := q.consume(limits{workers: 1, queue: 2})
			next.expect(t, "a1").succeed()
			next.expect(t, "a2").succeed()
			q.awaitEmpty()
		})
	}
}

func TestClosedConnectionEndsTheConsumer(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	c := q.consume(limits{workers: 1, queue: 1})

	q.js.Conn().Close()

	assert.ErrorIs(t, receive(t, c.result), nats.ErrConnectionClosed)
}

func TestJoiningKeepsTheQueuesAckWait(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, time.Minute)

	joined, err := openQueue(t.Context(), q.js, never)

	require.NoError(t, err)
	assert.Equal(t, time.Minute, joined.config().AckWait)
}
