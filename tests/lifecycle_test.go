package tests

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
)

func TestStatesOnlyAdvanceAndEveryMethodWorksInEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tidying := newGate(t)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Terminated: tidying.wait}))
		task := occupy(t, p, 1)
		assert.Equal(t, executor.StateRunning, p.State())

		for _, step := range []struct {
			take  func()
			state executor.State
		}{
			{func() { beginShutdown(p) }, executor.StateShutdown},
			{func() { p.ShutdownNow() }, executor.StateStop},
			{task.open, executor.StateTidying},
			{tidying.open, executor.StateTerminated},
		} {
			step.take()
			synctest.Wait()
			callEverything(t, p)
			beginShutdown(p)
			if step.state >= executor.StateStop {
				assert.Empty(t, p.ShutdownNow())
			}
			assert.NoError(t, p.Resize(2, 3))
			assert.NoError(t, p.SetQueueCapacity(5))
			assert.Zero(t, p.Prestart())
			assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrShutdown)

			assert.Equal(t, step.state, p.State())
			assert.Equal(t, step.state, p.Stats().State)
			assert.Equal(t, step.state == executor.StateTerminated, p.AwaitTermination(endedContext()) == nil)
		}
		assert.EqualValues(t, 1, tidying.arrived.Load())
		assert.NoError(t, p.Close())
	})
}

func TestUnusedPoolTerminatesAtOnce(t *testing.T) {
	for name, shutDown := range shutdowns {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 2)
			shutDown(p)
			synctest.Wait()
			assert.Equal(t, executor.StateTerminated, p.State())
		})
	}
}

func TestShutdownThatDoesNotWaitIsNotHeldByATerminatedHook(t *testing.T) {
	for name, shutDown := range shutdowns {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Terminated: func() { time.Sleep(time.Minute) }}))
			start := time.Now()
			shutDown(p)
			assert.Zero(t, time.Since(start))
			require.NoError(t, p.AwaitTermination(t.Context()))
			assert.Equal(t, time.Minute, time.Since(start))
		})
	}
}

func TestShutdownFinishesAcceptedTasksAndWaits(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 2, 2, kind.option(4))
		for range 6 {
			require.NoError(t, p.Execute(func() { time.Sleep(time.Second) }))
		}
		start := time.Now()
		require.NoError(t, p.Shutdown(t.Context()))
		assert.Equal(t, 3*time.Second, time.Since(start), "both workers drain the queue")
		assert.Equal(t, executor.Stats{
			State: executor.StateTerminated, Core: 2, Max: 2, Limit: 2, Largest: 2, Accepted: 6, Completed: 6,
		}, p.Stats())
	})
}

func TestShutdownsContextLimitsTheWaitNotTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		slow := func(ctx context.Context) (int, error) { time.Sleep(time.Minute); return 0, ctx.Err() }
		running, waiting := submit(t, p, slow), submit(t, p, slow)
		assert.Equal(t, context.Canceled, p.Shutdown(endedContext()))
		assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrShutdown)

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, context.DeadlineExceeded, p.Shutdown(ctx))
		assert.Equal(t, executor.StateShutdown, p.State())

		require.NoError(t, p.Shutdown(t.Context()))
		assert.NoError(t, settledErr(t, running))
		assert.NoError(t, settledErr(t, waiting))
	})
}

func TestWaitingTasksCanStillBeCancelledAfterShutdown(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(2))
		ctx, cancel := context.WithCancel(t.Context())
		byContext, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		byCall := submit(t, p, calling(mustNotRun(t)))
		closed := inBackground(p.Close)
		assertBlocked(t, closed)

		cancel()
		assert.True(t, byCall.Cancel())
		synctest.Sleep(promptly)
		assert.Equal(t, context.Canceled, settledErr(t, byContext))
		g.open()
		assert.NoError(t, returned(t, closed))
	})
}

func TestShutdownNowHandsBackTheQueueInOrder(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(4))
		var ran journal[int]
		require.NoError(t, p.Execute(ran.adding(1)))
		require.True(t, submit(t, p, calling(mustNotRun(t))).Cancel())
		f := submit(t, p, calling(ran.adding(2)))
		require.NoError(t, p.ExecuteContext(context.WithValue(t.Context(), requestKey, 3), func(ctx context.Context) {
			assert.NoError(t, ctx.Err())
			ran.add(ctx.Value(requestKey).(int))
		}))

		tasks := p.ShutdownNow()
		assert.Equal(t, executor.StateStop, p.State(), "it does not wait for the running task")
		assert.ErrorIs(t, settledErr(t, f), executor.ErrStopped)
		assert.False(t, f.Cancel())
		assert.Empty(t, p.ShutdownNow())
		g.open()
		require.NoError(t, p.AwaitTermination(t.Context()))
		assert.Empty(t, ran.all())

		require.Len(t, tasks, 3)
		assert.Equal(t, context.Background(), tasks[0].Context())
		assert.Equal(t, 3, tasks[2].Context().Value(requestKey))
		for _, task := range tasks {
			run := task.Detach()
			run()
			run()
			task.Detach()()
		}
		assert.Equal(t, []int{1, 2, 3}, ran.all())
		assert.ErrorIs(t, settledErr(t, f), executor.ErrStopped, "a settled future does not change")
		s := requireBalanced(t, p)
		assert.EqualValues(t, 4, s.Canceled)
		assert.Zero(t, s.Queued)
	})
}

func TestShutdownNowHandsBackAPriorityQueueByPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.Abort, executor.WithQueue(executor.NewPriorityQueue(8)))
		for _, priority := range []int{2, 5, 1, 4, 3} {
			require.NoError(t, p.Execute(mustNotRun(t), executor.Priority(priority)))
		}
		beginShutdown(p)
		var priorities []int
		for _, task := range p.ShutdownNow() {
			priorities = append(priorities, task.Priority())
		}
		assert.Equal(t, []int{5, 4, 3, 2, 1}, priorities)
	})
}

func TestShutdownNowLetsNoWorkerTakeFromTheMiddleOfWhatItHandsBack(t *testing.T) {
	const tasks = 2000
	want := span(1, tasks)
	for range bulk(600) {
		p, g := newFixed(t, 1), newGate(t)
		require.NoError(t, p.Execute(g.wait))
		var order []int
		var underway atomic.Bool
		for _, n := range want {
			if err := p.Execute(func() { order = append(order, n); underway.Store(true) }); err != nil {
				t.Fatal(err)
			}
		}
		g.open()
		for !underway.Load() { // a sleeper would wake only after the worker had emptied the queue
			runtime.Gosched()
		}
		handedBack := p.ShutdownNow()
		require.NoError(t, p.AwaitTermination(t.Context()))
		for _, task := range handedBack {
			task.Detach()()
		}
		require.True(t, slices.Equal(want, order), "what ran is not a prefix of the queue")
	}
}

func TestShutdownNowInterruptsRunningTasksBeforeItCallsHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := newGate(t)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { hook.wait() }}))
		running := submit(t, p, yielding(0, windingDown(0)))
		require.NoError(t, p.Execute(mustNotRun(t)))
		synctest.Wait()
		go p.ShutdownNow()
		synctest.Wait()
		require.EqualValues(t, 1, hook.arrived.Load())
		assert.ErrorIs(t, settledErr(t, running), executor.ErrStopped)
	})
}

func TestShutdownNowInterruptsATaskOnItsWayToAWorker(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		for round := range 40 {
			p := newPool(t, 1, 1, kind.option(1))
			if round%2 == 0 {
				p.Prestart()
				synctest.Wait()
			}
			f := submit(t, p, yielding(0, windingDown(0)))
			p.ShutdownNow()
			synctest.Wait()
			require.ErrorIs(t, settledErr(t, f), executor.ErrStopped)
		}
	})
}

func TestContextOfAStoppedTaskKeepsItsCauseAfterTheTaskReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		earlier := returnedTaskContext(t.Context(), t, p)
		stopped := valueOf(t, submit(t, p, func(ctx context.Context) (context.Context, error) {
			p.ShutdownNow()
			return ctx, nil
		}))
		assert.ErrorIs(t, context.Cause(stopped), executor.ErrStopped)
		assert.ErrorIs(t, context.Cause(earlier), context.Canceled)
		assert.ErrorContains(t, context.Cause(earlier), "returned")
	})
}

func TestTaskMayStopItsOwnPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, p.Execute(mustNotRun(t)))
			assert.Len(t, p.ShutdownNow(), 1)
			cause := windingDown(0)(ctx)
			assert.ErrorIs(t, cause, executor.ErrStopped)
		})
	})
}

func TestAwaitTermination(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		assert.Equal(t, context.Canceled, p.AwaitTermination(endedContext()))
		await := func() error { return p.AwaitTermination(t.Context()) }
		first, second := inBackground(await), inBackground(await)
		assertBlocked(t, first)
		g := occupy(t, p, 1) // waiting did not close the pool

		p.ShutdownNow()
		assertBlocked(t, first)
		g.open()
		assert.NoError(t, returned(t, first))
		assert.NoError(t, returned(t, second))
		for range 100 { // a bare select would pick either side
			require.NoError(t, p.AwaitTermination(endedContext()))
			require.NoError(t, p.Shutdown(endedContext()))
		}
	})
}

func TestTerminatedPoolLeavesNoGoroutine(t *testing.T) {
	before := goleak.IgnoreCurrent()
	for _, shutDown := range shutdowns {
		for _, kind := range allKinds {
			p := newPool(t, 1, 4, kind.option(4), executor.WithPolicy(executor.Block))
			for range 50 {
				require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) { ctx.Done() }))
			}
			shutDown(p)
			require.NoError(t, p.AwaitTermination(t.Context()))
		}
	}
	goleak.VerifyNone(t, before)
}

func TestConcurrentShutdownsTerminateOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range scaled(200) {
			var terminated atomic.Int32
			p := newFixed(t, 2, executor.WithHooks(executor.Hooks{Terminated: func() { terminated.Add(1) }}))
			p.Prestart()
			var closers sync.WaitGroup
			for range 2 {
				closers.Go(func() { p.ShutdownNow() })
				closers.Go(func() {
					assert.NoError(t, p.Close())
					assert.EqualValues(t, 1, terminated.Load())
				})
			}
			closers.Wait()
		}
	})
}

func TestWaitIdle(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 2, 2, kind.option(4))
		require.NoError(t, p.WaitIdle(t.Context()), "a new pool is idle")

		var relay func(legs int) func()
		relay = func(legs int) func() {
			return func() {
				time.Sleep(time.Second)
				if legs > 1 {
					assert.NoError(t, p.Execute(relay(legs-1)))
				}
			}
		}
		for range 2 { // the pool stays open
			start := time.Now()
			require.NoError(t, p.Execute(relay(5)))
			other := inBackground(func() error { return p.WaitIdle(t.Context()) })
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			assert.Equal(t, context.DeadlineExceeded, p.WaitIdle(ctx))
			cancel()
			require.NoError(t, p.WaitIdle(t.Context()))
			assert.Equal(t, 5*time.Second, time.Since(start))
			assert.NoError(t, returned(t, other))
		}
	})
}

func TestWaitIdleNeverReturnsBetweenATaskAndItsChild(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 0, 3, kind.option(4), executor.WithGrowFirst(), executor.WithKeepAlive(0))
		for range scaled(200) {
			legs := 0 // unguarded: each leg happens before the next, and the last before WaitIdle returns
			var relay func()
			relay = func() {
				if legs++; legs < 5 {
					assert.NoError(t, p.Execute(relay))
				}
			}
			require.NoError(t, p.Execute(relay))
			require.NoError(t, p.WaitIdle(t.Context()))
			require.Equal(t, 5, legs)
		}
	})
}

func TestShutdownNowIsNotTakenForTheEndOfASubmittersContext(t *testing.T) {
	for range scaled(100) { // The stopped pool ends the wait in two ways at once, and either may be seen.
		synctest.Test(t, func(t *testing.T) {
			p := newFixed(t, 1)
			ctx, g := returnedTaskContext(t.Context(), t, p), executor.NewGroup(p)
			g.SetLimit(1)
			g.Go(t.Context(), acting(func() { time.Sleep(time.Second) }))
			synctest.Wait()
			p.ShutdownNow()
			g.Go(ctx, succeed)
			require.ErrorIs(t, g.Wait(t.Context()), executor.ErrShutdown)
		})
	}
}

func TestTaskThatShutdownNowHandsBackIsNotReportedLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p := newFixed(t, 1, handler)
		running, _ := runningTask(t.Context(), t, p)
		require.NoError(t, executor.NewKeyed[int](p, 1).ExecuteContext(within(running, t, time.Hour), 0, ignoring(succeed)))
		assert.Len(t, p.ShutdownNow(), 1)
		synctest.Wait()
		assertReported(t, errs)
	})
}
