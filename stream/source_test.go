package stream_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

func filled(n int) chan int {
	ch := make(chan int, n)
	for i := range n {
		ch <- i
	}
	close(ch)
	return ch
}

func TestSourcesStopWithTheirItemsTheirReceiverOrTheirContext(t *testing.T) {
	each(t, map[string]func() source{
		"FromSeq":  func() source { return stream.FromSeq(slices.Values(upTo(5))) },
		"FromChan": func() source { return stream.FromChan(filled(5)) },
	}, func(t *testing.T, open func() source) {
		got, err := collect(t.Context(), t, open())
		assert.NoError(t, err)
		assert.Equal(t, upTo(5), got)

		calls := 0
		assert.Equal(t, errBoom, open()(t.Context(), func(int) error { calls++; return errBoom }))
		ctx, cancel := context.WithCancel(t.Context())
		assert.Equal(t, context.Canceled, open()(ctx, func(int) error { calls++; cancel(); return nil }))
		assert.Equal(t, 2, calls)
	})
}

func TestBreakLeavesTheRestInTheChannel(t *testing.T) {
	ch := filled(5)
	for _, err := range stream.FromChan(ch).All(t.Context()) {
		assert.NoError(t, err)
		break
	}
	assert.Len(t, ch, 4)
}

func TestLoopIsNotEnteredAgainAfterABreak(t *testing.T) {
	var deaf source = func(_ context.Context, emit func(int) error) error {
		assert.Error(t, emit(0))
		assert.Error(t, emit(1))
		return errBoom
	}
	for _, err := range deaf.All(t.Context()) {
		assert.NoError(t, err)
		break
	}
}

func failureOf[T any](s stream.Source[T]) func(context.Context, *testing.T) error {
	return func(ctx context.Context, t *testing.T) error {
		items, err := collect(ctx, t, s)
		assert.Empty(t, items)
		return err
	}
}

func TestNonsenseIsInvalid(t *testing.T) {
	p, in := newPool(t, 1), span(0, 1)
	with := func(opts options) source { return stream.Map(p, in, same, &opts) }
	table(t, map[string]func(context.Context, *testing.T) error{
		"nil source":          failureOf[int](nil),
		"nil sequence":        failureOf(stream.FromSeq[int](nil)),
		"nil channel":         failureOf(stream.FromChan[int](nil)),
		"nil context":         func(_ context.Context, t *testing.T) error { return failureOf(in)(nil, t) },
		"nil pool":            failureOf(stream.Map(nil, in, same, nil)),
		"zero pool":           failureOf(stream.Map(new(executor.Pool), in, same, nil)),
		"nil input of Map":    failureOf(stream.Map(p, nil, same, nil)),
		"nil function":        failureOf(stream.Map[int, int](p, in, nil, nil)),
		"nil receiver of Map": func(ctx context.Context, _ *testing.T) error { return with(options{})(ctx, nil) },
		"negative Window":     failureOf(with(options{Window: -1})),
		"negative Budget":     failureOf(with(options{Budget: -1})),
		"Budget without Size": failureOf(with(options{Budget: 1})),
		"negative Size":       failureOf(with(options{Budget: 1, Size: func(int) int64 { return -1 }})),
		"negative Timeout":    failureOf(with(options{Task: []executor.TaskOption{executor.Timeout(-1)}})),
		"nil input of Batch":  failureOf(stream.Batch[int](nil, 1, 0)),
		"batch of none":       failureOf(stream.Batch(in, 0, 0)),
		"negative wait":       failureOf(stream.Batch(in, 1, -time.Second)),
	}, func(t *testing.T, run func(context.Context, *testing.T) error) {
		assert.ErrorIs(t, run(t.Context(), t), executor.ErrInvalid)
	})
}
