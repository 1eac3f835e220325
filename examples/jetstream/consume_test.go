package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A call is a handler call that lasts until the test ends it.
type call struct {
	body string
	end  chan func() error
}

func (c call) succeed() { c.end <- func() error { return nil } }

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
	source := q.source()
	var wg sync.WaitGroup
	wg.Go(func() { c.result <- consume(ctx, source, lim, handle) })
	q.t.Cleanup(wg.Wait)
	return c
}

func TestFetchesNoMoreThanThePoolHasRoomFor(t *testing.T) {
	t.Parallel()
	const total = 30
	for _, lim := range []limits{{workers: 2, queue: 3}, {workers: 1, queue: 0}} {
		q := newTestQueue(t, never)
		q.publish(slices.Repeat([]string{"job"}, total)...)
		c := q.consume(lim)

		for finished := range total {
			want := min(total, finished+lim.workers+lim.queue)
			await(t, "the free places to fill", func() bool { return q.deliveries() >= want })
			next := receive(t, c.calls)
			require.Equal(t, want, q.deliveries(), "after %d jobs", finished)
			next.succeed()
		}
		q.awaitEmpty()
	}
}

func TestKeepsRunningAndWaitingMessagesAlive(t *testing.T) {
	t.Parallel()
	const ackWait = 2 * time.Second
	q := newTestQueue(t, ackWait)
	q.publish("running", "waiting")
	// The spare places keep a fetch open, so a message that expired would come again.
	c := q.consume(limits{workers: 1, queue: 3})

	first := receive(t, c.calls)
	time.Sleep(2 * ackWait)
	first.succeed()
	receive(t, c.calls).succeed()

	q.awaitEmpty()
	assert.Equal(t, 2, q.deliveries())
}

func TestAcknowledgesOnlyAfterSuccess(t *testing.T) {
	t.Parallel()
	const retry = 100 * time.Millisecond
	q := newTestQueue(t, never)
	q.publish("job")
	c := q.consume(limits{workers: 1, retry: retry})

	attempt := receive(t, c.calls)
	for _, failure := range []func() error{
		func() error { return errors.New("disk full") },
		func() error { return context.Canceled },
		func() error { panic("bug") },
	} {
		failed := time.Now()
		attempt.end <- failure
		attempt = receive(t, c.calls)
		assert.GreaterOrEqual(t, time.Since(failed), retry)
		assert.Equal(t, 1, q.stored())
	}
	attempt.succeed()

	q.awaitEmpty()
	assert.Equal(t, 4, q.deliveries())
}

func TestStopGivesBackUnstartedMessagesAndFinishesTheRest(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	q.publish("running", "a", "b")
	// The spare places keep a fetch open while it stops.
	leaving := q.consume(limits{workers: 1, queue: 5, retry: never, grace: never})
	running := receive(t, leaving.calls)
	await(t, "all three to be fetched", func() bool { return q.deliveries() == 3 })

	leaving.stop()
	other := q.consume(limits{workers: 2})
	first, second := receive(t, other.calls), receive(t, other.calls)
	assert.ElementsMatch(t, []string{"a", "b"}, []string{first.body, second.body})
	assert.Empty(t, leaving.result, "returned while a job was running")

	first.succeed()
	second.succeed()
	running.succeed()
	require.NoError(t, receive(t, leaving.result))
	q.awaitEmpty()
	assert.Empty(t, leaving.calls, "started a job after the stop")
	assert.Equal(t, 5, q.deliveries())
}

func TestStopInterruptsAndGivesBackWhatOutlastsTheGrace(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	q.publish("slow")
	leaving := q.consume(limits{workers: 1, retry: never, grace: 10 * time.Millisecond})
	receive(t, leaving.calls)

	leaving.stop()
	require.NoError(t, receive(t, leaving.result))

	assert.Equal(t, "slow", receive(t, q.consume(limits{workers: 1}).calls).body)
}

func TestClosedConnectionEndsTheConsumer(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, never)
	c := q.consume(limits{workers: 1})

	q.js.Conn().Close()

	assert.ErrorIs(t, receive(t, c.result), nats.ErrConnectionClosed)
}

func TestJoiningKeepsTheQueuesAckWait(t *testing.T) {
	t.Parallel()
	q := newTestQueue(t, time.Minute)

	source, err := openQueue(t.Context(), q.js, never)

	require.NoError(t, err)
	assert.Equal(t, time.Minute, source.CachedInfo().Config.AckWait)
}
