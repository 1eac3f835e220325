package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/executor/executor"
)

// A Source calls emit for each item, one at a time, and stops when emit returns an error or ctx ends.
// It returns that error or one of its own, or nil at the end of its items.
//
// [Map] and [Batch] call their source on a goroutine of their own. Its panic ends the pipeline with an
// [*executor.PanicError].
type Source[T any] func(ctx context.Context, emit func(T) error) error

// FromSeq returns the source of a sequence's items. It can see that its context has ended only between items,
// so the sequence should not block for long.
func FromSeq[T any](seq iter.Seq[T]) Source[T] {
	return func(ctx context.Context, emit func(T) error) error {
		if err := check(ctx, seq != nil, "sequence"); err != nil {
			return err
		}
		for item := range seq {
			if err := emitUnlessEnded(ctx, emit, item); err != nil {
				return err
			}
		}
		return ctx.Err() // A sequence that watches the context ends without saying why.
	}
}

// FromChan returns the source of the items that arrive on ch, until that is closed. If the pipeline ends early,
// what is left in ch stays there, so its sender should watch a context that the caller ends after the loop.
func FromChan[T any](ch <-chan T) Source[T] {
	return func(ctx context.Context, emit func(T) error) error {
		err := check(ctx, ch != nil, "channel")
		for open := true; err == nil && open; err = cmp.Or(err, ctx.Err()) {
			var item T
			if item, open = receive(ctx, ch); open {
				err = emit(item)
			}
		}
		return err
	}
}

func receive[T any](ctx context.Context, ch <-chan T) (item T, open bool) {
	select {
	case item, open = <-ch: // An item that is waiting is spared the cost of a select with two cases.
	default:
		select {
		case item, open = <-ch:
		case <-ctx.Done():
		}
	}
	return item, open
}

// All runs the source for each loop over the result. An error is yielded last, with the zero value.
func (s Source[T]) All(ctx context.Context) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		wanted := true
		err := check(ctx, s != nil, "source")
		if err == nil {
			done := ctx.Done()
			err = s(ctx, func(item T) error {
				if wanted = wanted && yield(item, nil); !wanted {
					return errBreak
				}
				return nil
			})
			err = cmp.Or(err, endOf(ctx, done)) // A source that watches the context may end without saying why.
		}
		if wanted && err != nil {
			var zero T
			yield(zero, err)
		}
	}
}

var errBreak = errors.New("stream: the loop wants no more items")

// endOf returns why ctx has ended, or nil. It goes by the channel that ctx had at first,
// since some web frameworks reuse a request's context for the next.
func endOf(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return cmp.Or(ctx.Err(), context.Canceled)
	default:
		return nil
	}
}

func emitUnlessEnded[T any](ctx context.Context, emit func(T) error, item T) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return emit(item)
}

// check returns why a source cannot begin.
func check(ctx context.Context, given bool, what string) error {
	switch {
	case ctx == nil:
		return invalid("context is nil, want context.Background() or another")
	case !given:
		return invalid("%s is nil, want one", what)
	}
	return ctx.Err()
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", executor.ErrInvalid, fmt.Sprintf(format, args...))
}
