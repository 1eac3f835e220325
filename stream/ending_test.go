package stream_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

// A layout puts a stage with fn among others.
type layout func(p *executor.Pool, in source, fn func(context.Context, int) (int, error)) source

var layouts = map[string]layout{
	"ordered": func(p *executor.Pool, in source, fn func(context.Context, int) (int, error)) source {
		return stream.Map(p, in, fn, nil)
	},
	"unordered": func(p *executor.Pool, in source, fn func(context.Context, int) (int, error)) source {
		return stream.Map(p, in, fn, &options{Unordered: true})
	},
	"first of many": func(p *executor.Pool, in source, fn func(context.Context, int) (int, error)) source {
		return threeStages(p, stream.Map(p, in, fn, nil), nil)
	},
	"last of many": func(p *executor.Pool, in source, fn func(context.Context, int) (int, error)) source {
		return stream.Map(p, threeStages(p, in, nil), fn, nil)
	},
}

func TestLoopThatLeavesEarlyLeavesNothingRunning(t *testing.T) {
	table(t, map[string]func(){"break": func() {}, "panic": func() { panic(errBoom) }, "Goexit": runtime.Goexit}, func(t *testing.T, leave func()) {
		each(t, layouts, func(t *testing.T, lay layout) {
			var running census
			p, left := newPool(t, 8), make(chan any)
			go func() {
				defer func() { left <- recover() }()
				for _, err := range lay(p, running.source(concat(span(0, 6), silent)), running.holdingFrom(3)).All(t.Context()) {
					assert.NoError(t, err)
					time.Sleep(time.Second)
					assert.EqualValues(t, 4, running.Load())
					leave()
					break
				}
			}()
			assert.Contains(t, []any{nil, errBoom}, <-left)
			assert.Zero(t, running.Load())
		})
	})
}

func TestFailureOfAnItemEndsAQuietPipeline(t *testing.T) {
	table(t, crashes, func(t *testing.T, c crash) {
		each(t, layouts, func(t *testing.T, lay layout) {
			var running census
			fn := func(ctx context.Context, i int) (int, error) {
				if i == 3 {
					time.Sleep(time.Minute)
					return i, c.act()
				}
				return running.holdingFrom(4)(ctx, i)
			}
			began := time.Now()
			got, err := collect(t.Context(), t, lay(newPool(t, 8), running.source(concat(span(0, 6), silent)), fn))
			assert.ErrorIs(t, err, c.want)
			assert.ElementsMatch(t, upTo(3), got)
			assert.Zero(t, running.Load())
			assert.Equal(t, time.Minute+time.Second+time.Millisecond, time.Since(began))
		})
	})
}

func TestOrderedStageEndsWithTheEarliestFailureAndCancelsOnlyLaterItems(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var running census
		fn := func(ctx context.Context, i int) (int, error) {
			switch i {
			case 0:
				err := sleep(ctx, time.Hour)
				assert.Zero(t, running.Load(), "neither the source nor a later item need wait for this one")
				return i, err
			case 1:
				return i, errors.Join(sleep(ctx, time.Minute), errBoom)
			case 3:
				return i, errors.Join(sleep(ctx, time.Second), errors.New("a later item's error"))
			}
			return running.holdingFrom(0)(ctx, i)
		}
		got, err := collect(t.Context(), t, stream.Map(newPool(t, 8), running.source(concat(span(0, 6), silent)), fn, nil))
		assert.Equal(t, []int{0}, got)
		assert.EqualError(t, err, "boom")
	})
}

func TestFailureOfTheInputFollowsOrderedResultsAndCancelsUnorderedOnes(t *testing.T) {
	table(t, crashes, func(t *testing.T, c crash) {
		check := func(t *testing.T, in source, opts *options) {
			got, err := collect(t.Context(), t, stream.Map(newPool(t, 2), in, taking(time.Second), opts))
			assert.ErrorIs(t, err, c.want)
			assert.Equal(t, map[bool][]int{false: upTo(3)}[opts.Unordered], got)
		}
		each(t, orders, func(t *testing.T, unordered bool) {
			check(t, concat(span(0, 3), failing(c)), &options{Unordered: unordered})
			size := func(i int) int64 {
				if i == 3 && c.act() != nil {
					panic(errBoom) // Size has no error to return.
				}
				return 1
			}
			check(t, span(0, 9), &options{Unordered: unordered, Budget: 9, Size: size})
		})
	})
}

func TestEndOfTheContextIsNeverASuccess(t *testing.T) {
	table(t, map[string]int{"with items running": 3, "with none running": 6}, func(t *testing.T, ready int) {
		each(t, layouts, func(t *testing.T, lay layout) {
			var running census
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			passed := 0
			s := lay(newPool(t, 8), running.source(concat(span(0, 6), silent)), running.holdingFrom(ready))
			assert.ErrorIs(t, s(ctx, func(int) error { passed++; return nil }), context.DeadlineExceeded)
			assert.Equal(t, ready, passed)
			assert.Zero(t, running.Load())
		})
	})
}

func TestEndedContextStartsNothing(t *testing.T) {
	each(t, layouts, func(t *testing.T, lay layout) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := collect(ctx, t, lay(newPool(t, 1), doing(func() { t.Error("the source ran") }), same))
		assert.ErrorIs(t, err, context.Canceled)
	})
}

// A recycledContext is a web framework's, which serves the next request once this one is over.
// So whoever is woken by its Done channel finds that its Err is nil.
type recycledContext struct {
	context.Context
	done chan struct{}
}

func (c recycledContext) Done() <-chan struct{} { return c.done }

func TestEndOfARecycledContextIsNeverASuccess(t *testing.T) {
	each(t, map[string]func(*executor.Pool, source) source{
		"alone":  func(_ *executor.Pool, in source) source { return in },
		"stages": func(p *executor.Pool, in source) source { return threeStages(p, in, nil) },
	}, func(t *testing.T, lay func(*executor.Pool, source) source) {
		ctx := recycledContext{context.Background(), make(chan struct{})}
		time.AfterFunc(time.Minute, func() { close(ctx.done) })
		_, err := collect(ctx, t, lay(newPool(t, 1), stream.FromChan(make(chan int))))
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestSourceCannotSwallowARefusal(t *testing.T) {
	each(t, layouts, func(t *testing.T, lay layout) {
		p := newPool(t, 2)
		deaf := func(_ context.Context, emit func(int) error) error {
			assert.Error(t, emit(3))
			assert.Error(t, emit(4))
			return nil
		}
		in := concat(span(0, 3), pause(time.Minute), doing(func() { beginShutdown(p) }), deaf)
		got, err := collect(t.Context(), t, lay(p, in, same))
		assert.ErrorIs(t, err, executor.ErrShutdown)
		assert.ElementsMatch(t, upTo(3), got)
	})
}

func TestShutdownNowEndsThePipeline(t *testing.T) {
	each(t, orders, func(t *testing.T, unordered bool) {
		var running census
		var handedBack atomic.Int32
		p := newPool(t, 2)
		time.AfterFunc(time.Minute, func() { handedBack.Store(int32(len(p.ShutdownNow()))) })
		got, err := collect(t.Context(), t, stream.Map(p, running.source(concat(span(0, 9), silent)), running.holdingFrom(3), &options{Unordered: unordered}))
		assert.ErrorIs(t, err, map[bool]error{false: context.Canceled, true: executor.ErrStopped}[unordered])
		assert.ElementsMatch(t, upTo(3), got)
		assert.Zero(t, running.Load())
		assert.EqualValues(t, 4, handedBack.Load())
	})
}

func TestEmptySourceIsASuccess(t *testing.T) {
	each(t, layouts, func(t *testing.T, lay layout) {
		got, err := collect(t.Context(), t, lay(newPool(t, 1), span(0, 0), same))
		require.NoError(t, err)
		assert.Empty(t, got)
	})
}
