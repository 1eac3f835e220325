package tests

import (
	"context"
	"iter"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestMapYieldsInInputOrder(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p, elapsed := newFixed(t, 4, kind.option(1)), startClock()
		squares := executor.Map(t.Context(), p, slices.Values([]int{4, 1, 3, 2}), 4, func(_ context.Context, n int) (int, error) {
			time.Sleep(time.Duration(n) * time.Second)
			return n * n, nil
		})
		assert.Zero(t, p.Stats().Accepted, "nothing starts before the loop")
		for range 2 {
			values, err := drainMap(t, squares)
			assert.NoError(t, err)
			assert.Equal(t, []int{16, 1, 9, 4}, values)
		}
		assert.Equal(t, 2*4*time.Second, elapsed())
	})
}

func TestMapOfNothing(t *testing.T) {
	values, err := drainMap(t, executor.Map(t.Context(), newFixed(t, 1), slices.Values([]int{}), 1, identity))
	assert.NoError(t, err)
	assert.Empty(t, values)
}

func TestMapReadsAtMostAWindowAhead(t *testing.T) {
	for _, window := range []int{1, 3, 100} {
		synctest.Test(t, func(t *testing.T) {
			var running gauge
			read, next := 0, 0
			for n, err := range executor.Map(t.Context(), newFixed(t, 200), naturals(&read), window, func(_ context.Context, n int) (int, error) {
				defer running.enter()()
				time.Sleep(time.Second)
				return n, nil
			}) {
				require.NoError(t, err)
				require.Equal(t, next, n)
				next++
				time.Sleep(time.Minute)
				require.LessOrEqual(t, read-next, window)
				if next == 3*window {
					break
				}
			}
			assert.Equal(t, window, running.peak())
		})
	}
}

func TestMapWithAHugeWindow(t *testing.T) {
	values, err := drainMap(t, executor.Map(t.Context(), newFixed(t, 1), slices.Values([]int{1, 2}), executor.Unbounded, identity))
	assert.NoError(t, err)
	assert.Equal(t, []int{1, 2}, values)
}

func TestMapYieldsTheFirstErrorInInputOrder(t *testing.T) {
	for name, tc := range map[string]struct {
		fail func() error
		want error
	}{
		"error":  {func() error { return errBoom }, errBoom},
		"panic":  {func() error { panic(errBoom) }, errBoom},
		"Goexit": {func() error { runtime.Goexit(); return nil }, executor.ErrGoexit},
	} {
		bubble(t, name, func(t *testing.T) {
			steps := []action{
				func(ctx context.Context) error { time.Sleep(time.Minute); return ctx.Err() },
				succeed,
				func(context.Context) error { time.Sleep(time.Second); return tc.fail() },
				lasting(0, assert.AnError),
				windingDown(time.Second),
			}
			p := newFixed(t, 5, ignoreErrors())
			values, err := drainMap(t, executor.Map(t.Context(), p, slices.Values([]int{0, 1, 2, 3, 4}), 5, func(ctx context.Context, i int) (int, error) {
				return i, steps[i](ctx)
			}))
			assert.Equal(t, []int{0, 1}, values)
			assert.ErrorIs(t, err, tc.want)
			assert.NotErrorIs(t, err, assert.AnError)
		})
	}
}

func TestMapLeavesNothingRunning(t *testing.T) {
	for name, goOn := range map[string]func() bool{
		"break":              func() bool { return false },
		"error":              func() bool { return true },
		"panic in the loop":  func() bool { panic(errBoom) },
		"Goexit in the loop": func() bool { runtime.Goexit(); return false },
	} {
		bubble(t, name, func(t *testing.T) {
			p, elapsed := newFixed(t, 3), startClock()
			var running atomic.Int32
			results := executor.Map(t.Context(), p, naturals(new(int)), 10, func(ctx context.Context, n int) (int, error) {
				running.Add(1)
				defer running.Add(-1)
				if n > 1 {
					return n, windingDown(time.Second)(ctx)
				}
				time.Sleep(time.Second)
				return n, []error{nil, errBoom}[n]
			})
			over := make(chan struct{})
			go func() {
				defer close(over)
				defer func() { _ = recover() }()
				results(func(int, error) bool { return goOn() })
			}()
			<-over
			assert.Zero(t, running.Load())
			assert.Equal(t, 2*time.Second, elapsed())
			assert.Zero(t, p.Stats().Queued)
			assert.GreaterOrEqual(t, requireBalanced(t, p).Canceled, uint64(5))
		})
	}
}

func TestMapWaitsForItsTasksWhenTheInputPanics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 1), startClock()
		input := func(yield func(action) bool) {
			yield(windingDown(time.Second))
			synctest.Wait()
			panic(errBoom)
		}
		assert.PanicsWithValue(t, errBoom, func() { _, _ = drainMap(t, executor.Map(t.Context(), p, input, 2, perform)) })
		assert.Equal(t, time.Second, elapsed())
	})
}

func TestMapCutShortHasNoGap(t *testing.T) {
	// When the end comes, item 0 is done, 1 runs, 2 and 3 are queued and 4 waits for room.
	for name, tc := range map[string]struct {
		end    func(*executor.Pool)
		values []int
		want   error
	}{
		"Shutdown":      {beginShutdown, []int{0, 1, 2, 3}, executor.ErrShutdown},
		"ShutdownNow":   {func(p *executor.Pool) { p.ShutdownNow() }, []int{0, 1}, executor.ErrStopped},
		"DiscardOldest": {func(p *executor.Pool) { _ = p.Execute(noop) }, []int{0, 1}, executor.ErrDiscarded},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, withBound(2), executor.WithPolicy(executor.DiscardOldest))
			time.AfterFunc(90*time.Second, func() { tc.end(p) })
			values, err := drainMap(t, executor.Map(t.Context(), p, naturals(new(int)), 8, func(_ context.Context, n int) (int, error) {
				time.Sleep(time.Minute)
				return n, nil
			}))
			assert.Equal(t, tc.values, values)
			assert.ErrorIs(t, err, tc.want)
			requireBalanced(t, p)
		})
	}
}

func TestMapOfEndlessInputEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		values, err := drainMap(t, executor.Map(endingAfter(t, 2500*time.Millisecond), newFixed(t, 1), naturals(new(int)), 4,
			func(ctx context.Context, n int) (int, error) {
				time.Sleep(time.Second)
				return n, ctx.Err()
			}))
		assert.Equal(t, []int{0, 1}, values)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
}

func TestMapFeedsAnotherMapInsideATask(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1))
		double := func(_ context.Context, n int) (int, error) { return 2 * n, nil }
		inTask(t, p, func(ctx context.Context) {
			doubled := func(yield func(int) bool) {
				for n, err := range executor.Map(ctx, p, slices.Values([]int{1, 2, 3, 4, 5}), 2, double) {
					if !assert.NoError(t, err) || !yield(n) {
						return
					}
				}
			}
			values, err := drainMap(t, executor.Map(ctx, p, doubled, 2, double))
			assert.Equal(t, []int{4, 8, 12, 16, 20}, values)
			assert.NoError(t, err)
		})
	})
}

// everySecond is naturals with a pause after each item.
func everySecond(read *int) iter.Seq[int] {
	return func(yield func(int) bool) {
		naturals(read)(func(n int) bool {
			defer time.Sleep(time.Second)
			return yield(n)
		})
	}
}

func TestMapErrorStopsLaterItemsWhileEarlierOnesRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		read, elapsed := 0, startClock()
		values, err := drainMap(t, executor.Map(t.Context(), newFixed(t, 8), everySecond(&read), 100, func(ctx context.Context, n int) (int, error) {
			switch n {
			case 0:
				time.Sleep(time.Hour)
				return n, ctx.Err()
			case 1:
				time.Sleep(1500 * time.Millisecond)
				return n, errBoom
			}
			<-ctx.Done()
			assert.LessOrEqual(t, elapsed(), 3*time.Second)
			return n, nil
		}))
		assert.Equal(t, []int{0}, values)
		assert.ErrorIs(t, err, errBoom)
		assert.LessOrEqual(t, read, 4)
	})
}

func TestMapYieldsWithoutWaitingForAFullWindow(t *testing.T) {
	firstAt := func(t *testing.T, results iter.Seq2[int, error]) (at time.Duration) {
		elapsed := startClock()
		results(func(_ int, err error) bool {
			assert.NoError(t, err)
			at = elapsed()
			return false
		})
		return at
	}
	bubble(t, "slow input", func(t *testing.T) {
		assert.LessOrEqual(t, firstAt(t, executor.Map(t.Context(), newFixed(t, 1), everySecond(new(int)), 100, identity)), time.Second)
	})
	bubble(t, "no room for the next item", func(t *testing.T) {
		p := newFixed(t, 2, withBound(0))
		occupy(t, p, 1)
		first := acting(func() {
			time.Sleep(time.Second)
			assert.NoError(t, p.Resize(1, 1)) // so that its return makes no room
		})
		results := executor.Map(endingAfter(t, time.Hour), p, slices.Values([]action{first, succeed}), 100, perform)
		assert.Equal(t, time.Second, firstAt(t, results))
	})
}

func TestMapWhoseInputStopsWithTheContextFails(t *testing.T) {
	for _, items := range []int{0, 1, 5} {
		eachBubble(t, places, func(t *testing.T, in place) {
			s := newScheduler(t, 2)
			in(t, s, func(ctx context.Context) {
				ctx = within(ctx, t, time.Minute)
				input := func(yield func(int) bool) {
					slices.Values(span(1, items))(yield)
					<-ctx.Done()
				}
				values, err := drainMap(t, executor.Map(ctx, s.Pool, input, 2, identity))
				assert.Equal(t, span(1, items), values)
				assert.Equal(t, context.DeadlineExceeded, err)
			})
		})
	}
}

func TestMapLeavesNothingBehindWhenGoexitEndsItsWaitForRoom(t *testing.T) {
	eachBubble(t, map[string]int{"the second item has been let in": 1, "it is still blocked": 0}, func(t *testing.T, room int) {
		s := newScheduler(t, 1, withBound(1), ignoreErrors())
		input := func(yield func(action) bool) {
			yield(acting(runtime.Goexit)) // This one is run to make room for the next.
			assert.NoError(t, s.SetQueueCapacity(room))
			yield(acting(mustNotRun(t)))
		}
		err := viaGet.run(t.Context(), s, func(ctx context.Context) error {
			return errorOf(drainMap(t, executor.Map(ctx, s.Pool, input, 2, perform)))
		})
		assert.ErrorIs(t, err, executor.ErrGoexit)
		assert.EqualValues(t, room, requireBalanced(t, s.Pool).Canceled)
	})
}
