package stream

import (
	"context"
	"sync"
	"time"

	"github.com/executor/executor"
)

// Batch returns the items of in as slices. It passes one on when that has size items, when its first item has waited
// for wait, and when in ends or fails, as it does when the context ends. No batch is empty, and the receiver may keep it.
//
// A wait of 0 means no time limit. A size below 1 or a negative wait is an [executor.ErrInvalid] when the source is used.
// While the receiver has one batch, the next is gathered, and no more than that is read.
func Batch[T any](in Source[T], size int, wait time.Duration) Source[[]T] {
	gather := func(ctx context.Context, send func([]T) error) error {
		b := &batcher[T]{size: size, wait: wait, send: send}
		b.sent.L = &b.mu
		defer b.close()
		return in(ctx, func(item T) error {
			if err := b.add(item); err != nil {
				return err
			}
			return ctx.Err()
		})
	}
	return func(ctx context.Context, emit func([]T) error) error {
		switch err := check(ctx, in != nil, "source"); {
		case size < 1:
			return invalid("Batch size is %d, want 1 or more", size)
		case wait < 0:
			return invalid("Batch wait is %v, want more than 0, or 0 for no limit", wait)
		case err != nil:
			return err
		}
		return executor.Forward(ctx, gather, emit)
	}
}

// A batcher gathers the items of one run. It takes none while a batch is being sent, which is what slows the source.
// The source must not wait for that on the lock, or the fake clock of testing/synctest would stall.
type batcher[T any] struct {
	size int
	wait time.Duration
	send func([]T) error

	mu      sync.Mutex
	sending bool
	sent    sync.Cond
	items   []T
	number  int // This counts the batches that have been sent, so that a timer that is late knows it.
	room    int // This is the length of the last batch. A size far above what arrives in time must not be allocated.
	timer   *time.Timer
	ringing sync.WaitGroup
}

func (b *batcher[T]) add(item T) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.sending {
		b.sent.Wait()
	}
	if b.items == nil {
		b.items = make([]T, 0, b.room)
	}
	if b.items = append(b.items, item); len(b.items) == b.size {
		return b.flushLocked()
	}
	if len(b.items) == 1 && b.wait > 0 {
		b.setTimerLocked()
	}
	return nil
}

func (b *batcher[T]) setTimerLocked() {
	number := b.number
	b.ringing.Add(1)
	b.timer = time.AfterFunc(b.wait, func() {
		defer b.ringing.Done()
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.number == number {
			_ = b.flushLocked() // If the receiver has gone, the source's context has ended.
		}
	})
}

// flushLocked lets go of the lock while it sends.
func (b *batcher[T]) flushLocked() error {
	if b.timer != nil && b.timer.Stop() {
		b.ringing.Done()
	}
	batch := b.items
	b.items, b.timer, b.number, b.room = nil, nil, b.number+1, len(batch)
	b.sending = true
	b.mu.Unlock()
	err := b.send(batch)
	b.mu.Lock()
	b.sending = false
	b.sent.Signal()
	return err
}

func (b *batcher[T]) close() {
	defer b.ringing.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.items) > 0 {
		_ = b.flushLocked() // If the receiver has gone, its error is the pipeline's.
	}
}
