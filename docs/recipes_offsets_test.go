package docs_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

type message struct {
	Offset int64
	Key    string
}

// A partition is what the recipes need from a broker's client.
type partition struct {
	Messages stream.Source[message]               // such as stream.FromChan(messages)
	Handle   func(context.Context, message) error // your work
	Commit   func(lastDone int64) error
}

// consume handles messages in parallel, and commits an offset once every message up to it is done.
func consume(ctx context.Context, pool *executor.Pool, p partition) error {
	done := stream.Map(pool, p.Messages, p.handle, &stream.Options[message]{
		Window: 1000,
		Task:   []executor.TaskOption{withBackOff(5)},
	})
	return p.commitInBatches(ctx, done)
}

func (p partition) handle(ctx context.Context, m message) (offset int64, err error) {
	return m.Offset, p.Handle(ctx, m)
}

// commitInBatches commits after 100 messages or a second, whichever comes first.
func (p partition) commitInBatches(ctx context.Context, done stream.Source[int64]) error {
	for offsets, err := range stream.Batch(done, 100, time.Second).All(ctx) {
		if err != nil {
			return err
		}
		if err := p.Commit(offsets[len(offsets)-1]); err != nil {
			return err
		}
	}
	return nil
}

// consumeByKey is consume for messages that must be handled in order within each key.
func consumeByKey(ctx context.Context, pool *executor.Pool, p partition) error {
	tasks, cancel := context.WithCancel(ctx)
	defer cancel() // This stops the messages that are still on their way after an error.

	// The capacity is above the window below, so a submission never waits for room.
	keys := executor.NewKeyed[string](pool, 1000)
	submitted := func(ctx context.Context, emit func(*executor.Future[int64]) error) error {
		return p.Messages(ctx, func(m message) error {
			future, err := executor.SubmitKeyed(tasks, keys, m.Key, func(ctx context.Context) (int64, error) {
				return p.handle(ctx, m)
			}, withBackOff(5))
			if err != nil {
				return err
			}
			return emit(future)
		})
	}

	// The waits have a pool of their own, so that they take no worker from the messages.
	waits, err := executor.NewSingle()
	if err != nil {
		return err
	}
	defer waits.Close()
	done := stream.Map(waits, submitted, func(ctx context.Context, future *executor.Future[int64]) (int64, error) {
		return future.Get(ctx)
	}, &stream.Options[*executor.Future[int64]]{Window: 500})
	return p.commitInBatches(ctx, done)
}

// A broker has messages of ten keys, and checks each commit against what has been handled.
type broker struct {
	t *testing.T

	mu      sync.Mutex
	handled []int64
	commits []int64
}

func (b *broker) partition(messages stream.Source[message], work func(context.Context, message) error) partition {
	return partition{Messages: messages, Commit: b.commit, Handle: func(ctx context.Context, m message) error {
		if err := work(ctx, m); err != nil {
			return err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.handled = append(b.handled, m.Offset)
		return nil
	}}
}

func (b *broker) commit(lastDone int64) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	sorted := slices.Sorted(slices.Values(b.handled))
	assert.True(b.t, len(sorted) > int(lastDone) && sorted[lastDone] == lastDone, "%d was committed too early", lastDone)
	b.commits = append(b.commits, lastDone)
	return nil
}

func (b *broker) progress() (handled, commits []int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.handled), slices.Clone(b.commits)
}

// backlog returns an open channel that holds n messages.
func backlog(n int) chan message {
	messages := make(chan message, n)
	for i := range n {
		messages <- message{Offset: int64(i), Key: fmt.Sprint(i % 10)}
	}
	return messages
}

type consumer func(context.Context, *executor.Pool, partition) error

func forBothConsumers(t *testing.T, test func(t *testing.T, b *broker, run func(context.Context, partition) error)) {
	for name, consume := range map[string]consumer{"any order": consume, "by key": consumeByKey} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool := must(executor.NewFixed(4, executor.WithErrorHandler(func(err error) { t.Error(err) })))
				defer pool.Close()
				test(t, &broker{t: t}, func(ctx context.Context, p partition) error { return consume(ctx, pool, p) })
			})
		})
	}
}

func TestCommitsWaitForASlowMessageButNotForMoreInput(t *testing.T) {
	forBothConsumers(t, func(t *testing.T, b *broker, run func(context.Context, partition) error) {
		messages := backlog(250)
		go func() {
			defer close(messages)
			time.Sleep(30 * time.Second)
			handled, commits := b.progress()
			assert.GreaterOrEqual(t, len(handled), 225, "the other keys go on")
			assert.Equal(t, []int64{4}, commits)

			time.Sleep(time.Minute)
			_, commits = b.progress()
			assert.Equal(t, []int64{4, 104, 204, 249}, commits)
		}()
		require.NoError(t, run(t.Context(), b.partition(stream.FromChan(messages), func(_ context.Context, m message) error {
			if m.Offset == 5 {
				time.Sleep(time.Minute)
			}
			return nil
		})))
	})
}

func TestCommitsStopBeforeAMessageThatKeepsFailing(t *testing.T) {
	forBothConsumers(t, func(t *testing.T, b *broker, run func(context.Context, partition) error) {
		messages := backlog(5000)
		err := run(t.Context(), b.partition(stream.FromChan(messages), func(_ context.Context, m message) error {
			if m.Offset == 150 {
				return errBusy
			}
			return nil
		}))
		require.ErrorIs(t, err, errBusy)
		assert.Equal(t, []int64{99, 149}, b.commits)
		assert.Greater(t, len(messages), 3800, "reading stays within the window")
	})
}

func TestCancelledConsumerCommitsWhatIsDone(t *testing.T) {
	forBothConsumers(t, func(t *testing.T, b *broker, run func(context.Context, partition) error) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		err := run(ctx, b.partition(stream.FromChan(backlog(50)), func(ctx context.Context, m message) error {
			if m.Offset == 20 {
				<-ctx.Done()
			}
			return ctx.Err()
		}))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, []int64{19}, b.commits)
	})
}

func TestConsumeByKeyKeepsEachKeyInOrderThroughRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(executor.NewFixed(4))
		defer pool.Close()
		b, messages := &broker{t: t}, backlog(300)
		close(messages)
		var failed sync.Map
		require.NoError(t, consumeByKey(t.Context(), pool, b.partition(stream.FromChan(messages), func(_ context.Context, m message) error {
			if _, again := failed.LoadOrStore(m.Offset, true); !again && m.Offset%7 == 0 {
				return errBusy
			}
			return nil
		})))

		require.Len(t, b.handled, 300)
		next := map[int64]int64{}
		for _, offset := range b.handled {
			require.Equal(t, next[offset%10], offset/10, "offset %d", offset)
			next[offset%10]++
		}
		assert.EqualValues(t, 299, slices.Max(b.commits))
	})
}
