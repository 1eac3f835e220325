package tests

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestInvokeAllReturnsSettledFuturesInInputOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 2, ignoreErrors()), startClock()
		futures, err := executor.InvokeAll(t.Context(), p, numbered(
			lasting(3*time.Second, nil),
			lasting(time.Second, errBoom),
			func(context.Context) error { panic("burst") },
			acting(runtime.Goexit),
			context.Context.Err,
		)...)
		require.NoError(t, err)
		require.Len(t, futures, 5)
		assert.Equal(t, 3*time.Second, elapsed())
		assert.NoError(t, settledErr(t, futures[0]))
		assert.ErrorIs(t, settledErr(t, futures[1]), errBoom)
		assert.ErrorContains(t, settledErr(t, futures[2]), "burst")
		assert.ErrorIs(t, settledErr(t, futures[3]), executor.ErrGoexit)
		assert.Equal(t, 4, valueOf(t, futures[4]))
	})
}

func TestInvokeAllOfNothing(t *testing.T) {
	futures, err := executor.InvokeAll[int](t.Context(), newFixed(t, 1))
	assert.NoError(t, err)
	assert.Empty(t, futures)
}

func TestInvokeAllCutShortSettlesEveryFuture(t *testing.T) {
	// When the end comes, one function is done, one runs, one is queued and two are not yet accepted.
	deadline, shutdown := context.DeadlineExceeded, executor.ErrShutdown
	for name, tc := range map[string]struct {
		end      func(*executor.Pool)
		futures  []error
		rejected uint64
	}{
		"context":     {func(*executor.Pool) {}, []error{nil, errBoom, deadline, deadline, deadline}, 1},
		"Shutdown":    {beginShutdown, []error{nil, errBoom, nil, shutdown, shutdown}, 2},
		"ShutdownNow": {func(p *executor.Pool) { p.ShutdownNow() }, []error{nil, errBoom, executor.ErrStopped, shutdown, shutdown}, 2},
	} {
		bubble(t, name, func(t *testing.T) {
			p, ctx, last := newFixed(t, 1, withBound(1)), t.Context(), tc.futures[4]
			if errors.Is(last, deadline) {
				ctx = endingAfter(t, time.Second)
			}
			time.AfterFunc(time.Second, func() { tc.end(p) })
			futures, err := executor.InvokeAll(ctx, p, numbered(succeed, lasting(time.Minute, errBoom), succeed, succeed, succeed)...)
			assert.ErrorIs(t, err, last)
			require.Len(t, futures, 5)
			for i, f := range futures {
				assert.ErrorIs(t, settledErr(t, f), tc.futures[i], "future %d", i)
				assert.False(t, f.Cancel())
			}
			assert.EqualValues(t, 3, requireBalanced(t, p).Accepted)
			assert.Equal(t, tc.rejected, p.Stats().Rejected)
		})
	}
}

func TestInvokeAnyReturnsTheFirstSuccessOnceTheRestAreOver(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p, elapsed := newFixed(t, 3, kind.option(1)), startClock()
		never := acting(mustNotRun(t))
		winner, err := executor.InvokeAny(t.Context(), p, numbered(
			windingDown(time.Second), lasting(0, errBoom), lasting(time.Second, nil), lasting(3*time.Second, nil), never, never, never,
		)...)
		require.NoError(t, err)
		assert.Equal(t, 2, winner)
		assert.Equal(t, 3*time.Second, elapsed())
		assert.EqualValues(t, 4, requireBalanced(t, p).Completed)
	})
}

func TestInvokeAnyJoinsEveryFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2, ignoreErrors())
		v, err := executor.InvokeAny(t.Context(), p, numbered(
			acting(runtime.Goexit), func(context.Context) error { panic("burst") }, lasting(time.Second, errBoom),
		)...)
		assert.Zero(t, v)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, executor.ErrGoexit)
		assert.ErrorAs(t, err, new(*executor.PanicError))
	})
}

func TestInvokeAnySucceedsDespiteLostRivals(t *testing.T) {
	for name, lose := range map[string]func(*executor.Pool){
		"Shutdown":      beginShutdown,
		"DiscardOldest": func(p *executor.Pool) { _ = p.Execute(noop) },
	} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, withBound(1), executor.WithPolicy(executor.DiscardOldest))
			time.AfterFunc(time.Second, func() { lose(p) })
			v, err := executor.InvokeAny(t.Context(), p, yielding("slow", func(ctx context.Context) error {
				time.Sleep(time.Minute)
				return ctx.Err()
			}), returning("queued"), returning("not yet accepted"))
			assert.NoError(t, err)
			assert.Equal(t, "slow", v)
		})
	}
}

func TestInvokeAnyInATaskStopsAtTheFirstSuccess(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p, successes := newFixed(t, 1, kind.option(1)), 0
		rival := acting(func() { successes++ })
		inTask(t, p, func(ctx context.Context) {
			_, err := executor.InvokeAny(ctx, p, numbered(rival, rival, rival, rival)...)
			assert.NoError(t, err)
		})
		requireBalanced(t, p)
		assert.Equal(t, 1, successes)
	})
}

func TestAsCompletedYieldsEachFutureAsItSettles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other, elapsed := newFixed(t, 2), newScheduler(t, 1), startClock()
		settled := submit(t, p, returning(0))
		valueOf(t, settled)
		slow := submit(t, p, yielding(0, lasting(3*time.Second, nil)))
		failing := submit(t, p, yielding(0, lasting(time.Second, errBoom)))
		canceled, err := executor.SubmitAfter(t.Context(), other, time.Hour, returning(0))
		require.NoError(t, err)
		time.AfterFunc(2*time.Second, func() { canceled.Cancel() })

		want, n := []*executor.Future[int]{settled, failing, canceled, slow}, 0
		for f, err := range executor.AsCompleted(t.Context(), slow, canceled, failing, settled) {
			require.NoError(t, err)
			assert.Same(t, want[n], f)
			assert.True(t, isClosed(f.Done()))
			assert.Equal(t, time.Duration(n)*time.Second, elapsed())
			n++
		}
		assert.Equal(t, 4, n)
	})
}

func TestAsCompletedYieldsARepeatedFutureOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submit(t, newFixed(t, 1), yielding(0, lasting(time.Second, nil)))
		_, errs := completions(t.Context(), f, f)
		assert.Equal(t, []error{nil}, errs)
		_, errs = completions(t.Context())
		assert.Empty(t, errs)
	})
}

func TestAsCompletedKeepsTheOrderForASlowLoop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		futures, err := submitEach(t.Context(), newFixed(t, 4), []action{
			lasting(4*time.Second, nil), lasting(2*time.Second, nil), lasting(3*time.Second, nil), lasting(time.Second, nil),
		})
		require.NoError(t, err)
		var order []int
		for f, err := range executor.AsCompleted(t.Context(), futures...) {
			require.NoError(t, err)
			order = append(order, valueOf(t, f))
			time.Sleep(time.Hour)
		}
		assert.Equal(t, []int{3, 1, 2, 0}, order)
	})
}

func TestAsCompletedEndsEarlyAndLeavesTheTasksAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		futures, err := submitEach(t.Context(), newFixed(t, 1), []action{succeed, lasting(time.Minute, nil), context.Context.Err})
		require.NoError(t, err)
		for _, err := range executor.AsCompleted(t.Context(), futures...) {
			require.NoError(t, err)
			break
		}
		yielded, errs := completions(endingAfter(t, time.Second), futures...)
		assert.Equal(t, []*executor.Future[int]{futures[0], nil}, yielded)
		assert.Equal(t, []error{nil, context.DeadlineExceeded}, errs)
		assert.NoError(t, getEach(t.Context(), futures))
	})
}

func TestAsCompletedServesSeveralLoopsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		futures, err := submitEach(t.Context(), newFixed(t, 1), []action{lasting(time.Second, nil), lasting(time.Second, nil)})
		require.NoError(t, err)
		var counts journal[int]
		for _, patience := range []time.Duration{time.Hour, time.Millisecond, time.Hour} {
			ctx := endingAfter(t, patience)
			go func() {
				yielded, _ := completions(ctx, futures...)
				counts.add(len(yielded))
			}()
			synctest.Wait()
		}
		synctest.Sleep(2 * time.Second)
		assert.Equal(t, []int{1, 2, 2}, counts.all())
	})
}

func TestInvokeAllCancelsTheRestWhenGoexitEndsItsCaller(t *testing.T) {
	// With no queue, the caller runs the first function before it has submitted the second.
	eachBubble(t, map[string]int{"while it waits": 1, "while it submits": 0}, func(t *testing.T, accepted int) {
		s := newScheduler(t, 1, withBound(2*accepted), ignoreErrors())
		err := viaGet.run(t.Context(), s, func(ctx context.Context) error {
			return viaInvokeAll.run(ctx, s, acting(runtime.Goexit), acting(mustNotRun(t)))
		})
		assert.ErrorIs(t, err, executor.ErrGoexit)
		assert.EqualValues(t, accepted, requireBalanced(t, s.Pool).Canceled)
	})
}
