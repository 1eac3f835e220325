package tests

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestNothingIsRefusedForAPlaceWhoseTasksContextHasEnded(t *testing.T) {
	each(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
			p, g := saturatedPool(t, policy, kind.option(2), ignoreErrors())
			oldest := submit(t, p, returning(0))
			const rounds = 30
			for n := range rounds {
				ctx, cancel := context.WithCancel(t.Context())
				require.NoError(t, []starter{starters["Submit"], starters["ExecuteContext"], starters["Group"]}[n%3](ctx, asScheduler(p), acting(mustNotRun(t))))
				cancel() // Its watcher has not had a turn by the next submission.
			}
			last := submit(t, p, returning(0))
			g.open()
			assert.NoError(t, errors.Join(errorOf(oldest.Get(t.Context())), errorOf(last.Get(t.Context()))))
			assert.EqualValues(t, rounds, requireBalanced(t, p).Canceled)
		})
	})
}

func TestPlaceOfAnEndedContextIsFoundAmongMany(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 1024
		p, _ := saturatedPool(t, executor.Abort, withBound(capacity))
		cancels := make([]context.CancelFunc, capacity)
		enqueue := func(i int) {
			var ctx context.Context
			ctx, cancels[i] = context.WithCancel(t.Context())
			require.NoError(t, errorOf(executor.Submit(ctx, p, returning(0))))
		}
		for i := range cancels {
			enqueue(i)
		}
		for round := range 100 {
			i := round * 101 % capacity
			cancels[i]()
			enqueue(i)
		}
		assert.ErrorIs(t, p.Execute(noop), executor.ErrSaturated)
	})
}

func TestSlowDroppedHookDoesNotHoldUpTheSubmitterThatWantedThePlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.Abort, withBound(1), executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { time.Sleep(time.Second) }}))
		elapsed := startClock()
		for range 10 {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, errorOf(executor.Submit(ctx, p, calling(mustNotRun(t)))))
			cancel()
		}
		assert.Zero(t, elapsed())
	})
}

func TestGetReturnsAtOnceForATaskWhoseContextHasEndedAndOtherWaitsPromptly(t *testing.T) {
	each(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
		for name, start := range waiters {
			bubble(t, name, func(t *testing.T) {
				s, limit := kind.make(t), promptly
				if name == "Get" {
					limit = 0
				}
				own, _ := runningTask(t.Context(), t, s.Pool)
				for _, waitCtx := range []context.Context{t.Context(), own} {
					ctx, cancel := context.WithCancel(context.Background())
					wait, elapsed := start(ctx, s.Pool, acting(mustNotRun(t))), startClock()
					cancel()
					assert.Equal(t, context.Canceled, wait(waitCtx))
					assert.LessOrEqual(t, elapsed(), limit)
				}
				assert.Zero(t, s.Stats().Queued)
			})
		}
	})
}

func TestASlowDroppedHookKeepsNoOtherTaskInItsPlace(t *testing.T) {
	eachBubble(t, map[string]func(*testing.T) (context.Context, func()){
		"their context ends": func(t *testing.T) (context.Context, func()) { return context.WithCancel(t.Context()) },
		"their submitter is cancelled": func(t *testing.T) (context.Context, func()) {
			ctx, submitter := runningTask(t.Context(), t, newFixed(t, 1))
			return ctx, func() { submitter.Cancel() }
		},
	}, func(t *testing.T, cancelable func(*testing.T) (context.Context, func())) {
		hook := make(chan struct{})
		defer close(hook)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { <-hook }}))
		occupy(t, p, 1)
		ctx, cancel := cancelable(t)
		for range 10 {
			_, err := executor.Submit(ctx, p, returning(0))
			require.NoError(t, err)
		}
		go cancel()
		synctest.Sleep(promptly)
		assert.Zero(t, p.Stats().Queued)
	})
}

func TestWaitingTaskWhoseContextEndsFreesItsPlace(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(4))
		shared, cancel := context.WithCancel(t.Context())
		timed, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		var futures []*executor.Future[int]
		for _, ctx := range []context.Context{shared, timed, context.WithValue(shared, requestKey, "r1")} {
			f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
			require.NoError(t, err)
			futures = append(futures, f)
		}
		survivor := submit(t, p, returning(7))

		cancel()
		synctest.Sleep(promptly)
		assert.Equal(t, 2, fill(t, p))
		assert.Equal(t, context.Canceled, settledErr(t, futures[0]))
		assert.Equal(t, context.Canceled, settledErr(t, futures[2]))
		synctest.Sleep(time.Second)
		assert.Equal(t, 1, fill(t, p))
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, futures[1]))

		g.open()
		assert.Equal(t, 7, valueOf(t, survivor))
		assert.EqualValues(t, 3, requireBalanced(t, p).Canceled)
	})
}

func TestTaskNeverStartsAfterItsContextHasEnded(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2), ignoreErrors())
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			g := newGate(t)
			// The worker reaches the second task before any watcher of the context has run.
			require.NoError(t, p.Execute(func() { g.wait(); cancel() }))
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { mustNotRun(t)() }))
			g.open()
			requireBalanced(t, p)
		}
		assert.EqualValues(t, 50, p.Stats().Canceled)
	})
}

func TestContextIsWatchedAgainAfterItsEarlierTasksHaveRun(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		ctx, cancel := context.WithCancel(t.Context())
		for range 3 {
			busy := occupy(t, p, 1)
			require.NoError(t, errorOf(executor.Submit(ctx, p, returning(0))))
			synctest.Sleep(promptly)
			busy.open()
			synctest.Wait()
		}
		occupy(t, p, 1)
		f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		cancel()
		synctest.Sleep(promptly)
		assert.Zero(t, p.Stats().Queued)
		assert.Equal(t, context.Canceled, settledErr(t, f))
	})
}

func TestFirstCancelledTaskWithoutAFutureIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p := newFixed(t, 1, handler)
		occupy(t, p, 1)
		cancelWhileWaiting := func(enqueue func(context.Context) error) {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, enqueue(ctx))
			cancel()
			synctest.Sleep(promptly)
		}

		cancelWhileWaiting(func(ctx context.Context) error {
			_, err := executor.Submit(ctx, p, returning(1))
			return err
		})
		assert.Empty(t, errs.all(), "a future tells its own story")

		for range 3 {
			cancelWhileWaiting(func(ctx context.Context) error { return p.ExecuteContext(ctx, func(context.Context) {}) })
		}
		require.Len(t, errs.all(), 1)
		assert.ErrorIs(t, errs.all()[0], context.Canceled)
		assert.ErrorContains(t, errs.all()[0], "context.WithoutCancel")
		assert.EqualValues(t, 4, p.Stats().Canceled)
	})
}

// The context of a task is not watched until it has waited a little, and by then the task may have moved.
func TestTaskIsDroppedPromptlyWhereverItWaits(t *testing.T) {
	type start func(context.Context, *testing.T, action) *executor.Pool
	eachBubble(t, map[string]start{
		"held": func(ctx context.Context, t *testing.T, fn action) *executor.Pool {
			p := newFixed(t, 1, ignoreErrors())
			k := executor.NewKeyed[int](p, 2)
			executeKeyed(t, k, 0, newGate(t).wait)
			require.NoError(t, k.ExecuteContext(ctx, 0, ignoring(fn)))
			return p
		},
		"delayed": func(ctx context.Context, t *testing.T, fn action) *executor.Pool {
			s := newScheduler(t, 1)
			require.NoError(t, errorOf(s.Schedule(ctx, time.Hour, fn)))
			return s.Pool
		},
		"queued once it was due": func(ctx context.Context, t *testing.T, fn action) *executor.Pool {
			s := newScheduler(t, 1)
			occupy(t, s.Pool, 1)
			require.NoError(t, errorOf(s.Schedule(ctx, time.Microsecond, fn)))
			return s.Pool
		},
		"let in after it was blocked": func(ctx context.Context, t *testing.T, fn action) *executor.Pool {
			p, _ := fullPool(t, boundedKinds[0], executor.Block, ignoreErrors())
			go func() { assert.NoError(t, p.ExecuteContext(ctx, ignoring(fn))) }()
			synctest.Sleep(time.Hour)
			require.NoError(t, p.SetQueueCapacity(p.Stats().Queued+1))
			return p
		},
		"promised to a worker in its set-up": func(ctx context.Context, t *testing.T, fn action) *executor.Pool {
			ready := newGate(t)
			p := newFixed(t, 1, withSetup(func(context.Context, int) error { ready.wait(); return nil }), ignoreErrors())
			require.NoError(t, p.ExecuteContext(ctx, ignoring(fn)))
			return p
		},
	}, func(t *testing.T, start start) {
		ctx, cancel := context.WithCancel(t.Context())
		p := start(ctx, t, acting(mustNotRun(t)))
		synctest.Wait()
		cancel()
		synctest.Sleep(promptly)
		assert.EqualValues(t, 1, p.Stats().Canceled)
	})
}

func TestTaskThatStartsSoonIsNeverWatched(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1))
		ctx := &watchCounter{Context: within(t.Context(), t, time.Hour)}
		for range 10 {
			require.NoError(t, errorOf(submitAndGet(ctx, p, yielding(0, lasting(time.Second, nil)))))
		}
		assert.Zero(t, ctx.lookups.Load())
		occupy(t, p, 1)
		if _, err := executor.Submit(ctx, p, returning(0)); err == nil {
			synctest.Sleep(promptly)
			assert.NotZero(t, ctx.lookups.Load(), "a task that waits is watched")
		}
	})
}

// A watchCounter counts the lookups by which the context package attaches to a parent.
type watchCounter struct {
	context.Context
	lookups atomic.Int32
}

func (c *watchCounter) Value(key any) any {
	value := c.Context.Value(key)
	if _, isContext := value.(context.Context); isContext {
		c.lookups.Add(1)
	}
	return value
}

func TestSeveralGetsOfOneFutureAllReturn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := submit(t, newFixed(t, 1), yielding(7, lasting(time.Hour, nil)))
		impatient := inBackground(func() error { return errorOf(f.Get(endingAfter(t, time.Second))) })
		var patient []<-chan error
		for range 3 {
			synctest.Wait()
			patient = append(patient, inBackground(func() error { return errorOf(f.Get(t.Context())) }))
			synctest.Sleep(time.Second)
		}
		assert.Equal(t, context.DeadlineExceeded, <-impatient)
		for _, result := range patient {
			assert.NoError(t, <-result)
		}
	})
}

// A trappedContext calls a function in Err and Value, once it has one.
type trappedContext struct {
	context.Context
	inErr, inValue atomic.Pointer[func()]
}

func spring(trap *atomic.Pointer[func()]) {
	if fn := trap.Swap(nil); fn != nil {
		(*fn)()
	}
}

func (c *trappedContext) Err() error        { spring(&c.inErr); return c.Context.Err() }
func (c *trappedContext) Value(key any) any { spring(&c.inValue); return c.Context.Value(key) }

func TestNothingIsRefusedForAPlaceThatACancellerHasYetToFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stalled := newPool(t, 1, 1, withBound(1)), newGate(t)
		g, running := executor.NewGroup(p), &trappedContext{Context: t.Context()}
		g.Go(running, acting(newGate(t).wait))
		ctx, cancel := context.WithCancel(t.Context())
		g.Go(ctx, acting(mustNotRun(t)))
		synctest.Wait()
		stall := stalled.wait
		running.inErr.Store(&stall)
		go g.SetLimit(0) // This fails the group, and stalls at its running member.
		synctest.Wait()
		require.EqualValues(t, 1, stalled.arrived.Load())
		cancel()
		assert.NoError(t, p.Execute(noop))
	})
}

func TestSlowDroppedHookHoldsUpNoTaskOfAnotherContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := newGate(t)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { hook.wait() }}))
		occupy(t, p, 1)
		for range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, errorOf(executor.Submit(ctx, p, calling(mustNotRun(t)))))
			cancel()
		}
		synctest.Sleep(promptly)
		assert.EqualValues(t, 3, hook.arrived.Load())
	})
}

func TestContextThatPanicsWhenWatchedLosesNoOtherTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.Abort, withBound(3))
		ctx, cancel := context.WithCancel(t.Context())
		broken, crash := &trappedContext{Context: t.Context()}, explode
		var futures []*executor.Future[int]
		for _, ctx := range []context.Context{ctx, broken, ctx} {
			f, err := executor.Submit(ctx, p, returning(0))
			require.NoError(t, err)
			futures = append(futures, f)
		}
		cancel()
		broken.inValue.Store(&crash)
		assert.Panics(t, func() { _ = p.Execute(noop) })
		synctest.Wait()
		assert.Equal(t, context.Canceled, settledErr(t, futures[0]))
		assert.Equal(t, context.Canceled, settledErr(t, futures[2]))
	})
}

func TestNothingStaysOfWatchedTasksThatFellDueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, growth := newScheduler(t, 1, executor.WithPolicy(executor.CallerRuns)), heapGrowth()
		busy := occupy(t, s.Pool, 1)
		for range bulk(200_000) {
			require.NoError(t, errorOf(s.Schedule(t.Context(), time.Second, succeed)))
		}
		synctest.Sleep(time.Minute)
		busy.open()
		synctest.Sleep(time.Minute)
		assert.Less(t, growth(), int64(flat))
	})
}

// A dawdlingContext takes a second to give its first answer, which is out of date by then.
type dawdlingContext struct {
	context.Context
	asked atomic.Bool
}

func (c *dawdlingContext) Err() error {
	err := c.Context.Err()
	if !c.asked.Swap(true) {
		time.Sleep(time.Second)
	}
	return err
}

func TestDeadlineThatPassesDuringASubmissionIsNotTakenForACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := &dawdlingContext{Context: endingAfter(t, time.Millisecond)}
		f, err := executor.Submit(ctx, newFixed(t, 1), calling(mustNotRun(t)))
		if err == nil {
			err = errorOf(f.Get(t.Context()))
		}
		assert.Equal(t, context.DeadlineExceeded, err)
	})
}
