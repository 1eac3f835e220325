package tests

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestHooksSurroundTheTaskOnItsGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps journal[[2]string]
		step := func(name string) { steps.add([2]string{name, goroutineID()}) }
		p := newPool(t, 1, 1, withBound(0), executor.WithPolicy(executor.CallerRuns), executor.WithHooks(executor.Hooks{
			BeforeExecute: func(executor.TaskInfo) { step("before") },
			AfterExecute:  func(executor.TaskInfo) { step("after") },
		}))
		g := newGate(t)
		require.NoError(t, p.Execute(func() { step("task"); g.wait() }))
		synctest.Wait()
		require.NoError(t, p.Execute(func() { step("task") }))
		g.open()
		requireBalanced(t, p)

		worker, caller := steps.all()[1][1], goroutineID()
		assert.NotEqual(t, caller, worker)
		assert.Equal(t, [][2]string{
			{"before", worker}, {"task", worker}, {"before", caller}, {"task", caller}, {"after", caller}, {"after", worker},
		}, steps.all())
	})
}

func TestHooksAreToldTheContextTimesAndError(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		var log hookLog
		p := newPool(t, 1, 1, kind.option(4), log.option(), ignoreErrors())
		synctest.Sleep(time.Hour)
		ctx := context.WithValue(t.Context(), requestKey, "r1")
		require.NoError(t, p.Execute(func() { time.Sleep(2 * time.Second) }))
		_, err := executor.Submit(ctx, p, func(context.Context) (int, error) { time.Sleep(3 * time.Second); return 0, errBoom })
		require.NoError(t, err)
		for _, m := range mishaps {
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { time.Sleep(time.Second); m.happen() }))
		}
		requireBalanced(t, p)

		before, after := log.before.all(), log.after.all()
		require.Len(t, before, 4)
		require.Len(t, after, 4)
		for i, want := range []struct {
			request   any
			wait, run time.Duration
			err       error
		}{
			{nil, 0, 2 * time.Second, nil},
			{"r1", 2 * time.Second, 3 * time.Second, errBoom},
			{"r1", 5 * time.Second, time.Second, errBoom},
			{"r1", 6 * time.Second, time.Second, executor.ErrGoexit},
		} {
			for _, info := range []executor.TaskInfo{before[i], after[i]} {
				assert.Equal(t, want.request, info.Context.Value(requestKey), "task %d", i)
				assert.Equal(t, want.wait, info.Wait, "task %d", i)
			}
			assert.Zero(t, before[i].Run)
			assert.NoError(t, before[i].Err)
			assert.Equal(t, want.run, after[i].Run, "task %d", i)
			assert.ErrorIs(t, after[i].Err, want.err, "task %d", i)
		}
		assert.Empty(t, log.dropped.all())
	})
}

func TestDroppedIsCalledOnceForEachDiscardedOrCancelledTask(t *testing.T) {
	overflow := func(s scene) { _ = s.pool.Execute(noop) }
	for name, tc := range map[string]struct {
		drop func(scene)
		err  error
	}{
		"Cancel":        {func(s scene) { s.future.Cancel(); s.future.Cancel() }, context.Canceled},
		"context":       {func(s scene) { s.cancel(nil) }, context.Canceled},
		"DiscardOldest": {overflow, executor.ErrDiscarded},
		"ShutdownNow":   {func(s scene) { s.pool.ShutdownNow()[0].Detach() }, executor.ErrStopped},
	} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
				var log hookLog
				p, g := saturatedPool(t, executor.DiscardOldest, kind.option(1), log.option())
				ctx, cancel := context.WithCancelCause(context.WithValue(t.Context(), requestKey, "r1"))
				f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
				require.NoError(t, err)
				synctest.Sleep(time.Second)
				tc.drop(scene{p, f, cancel})
				synctest.Wait()
				cancel(nil)
				g.open()

				s := requireBalanced(t, p)
				require.Len(t, log.dropped.all(), 1)
				info := log.dropped.all()[0]
				assert.ErrorIs(t, info.Err, tc.err)
				assert.Equal(t, "r1", info.Context.Value(requestKey))
				assert.Equal(t, time.Second, info.Wait)
				assert.Zero(t, info.Run)
				assert.Len(t, log.after.all(), int(s.Completed))
			})
		})
	}
}

func TestDroppedFollowsThePolicysVerdict(t *testing.T) {
	for name, tc := range map[string]struct {
		policy executor.Policy
		drops  int
	}{
		"Abort":   {executor.Abort, 0},
		"Discard": {executor.Discard, 1},
		"detach":  {disposals["detach"].dispose, 1},
		"log":     {func(*executor.Pool, executor.Task) error { return nil }, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			var log hookLog
			p, _ := saturatedPool(t, tc.policy, log.option())
			_ = p.Execute(noop)
			assert.Len(t, log.dropped.all(), tc.drops)
			assert.Empty(t, log.after.all())
		})
	}
}

func TestTerminationWaitsForADroppedHook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := newGate(t)
		p, g := saturatedPool(t, executor.Abort, withBound(1),
			executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { hook.wait() }}))
		go submit(t, p, calling(mustNotRun(t))).Cancel()
		synctest.Wait()
		g.open()
		closed := inBackground(p.Close)
		assertBlocked(t, closed)
		hook.open()
		assert.NoError(t, returned(t, closed))
	})
}

// everyHook calls fn, with the hook's name, from each of the hooks.
func everyHook(fn func(hook string)) executor.Option {
	return executor.WithHooks(executor.Hooks{
		TaskValues:    func(executor.TaskInfo) context.Context { fn("values"); return context.Background() },
		BeforeExecute: func(executor.TaskInfo) { fn("before") },
		AfterExecute:  func(executor.TaskInfo) { fn("after") },
		Dropped:       func(executor.TaskInfo) { fn("dropped") },
		Terminated:    func() { fn("terminated") },
	})
}

var hookNames = []string{"values", "before", "dropped", "after", "terminated"}

// fireEveryHook sets off each hook once, in the order of hookNames, and checks that no task suffers.
func fireEveryHook(t *testing.T, p *executor.Pool) {
	t.Helper()
	g := newGate(t)
	running := submit(t, p, calling(g.wait))
	synctest.Wait()
	waiting := submit(t, p, calling(mustNotRun(t)))
	survives(func() { waiting.Cancel() })
	assert.Equal(t, context.Canceled, settledErr(t, waiting))
	g.open()
	synctest.Wait()
	assert.True(t, isClosed(running.Done()))
	assert.EqualValues(t, 1, g.arrived.Load(), "runs of the task")
	requireBalanced(t, p)
	survives(func() { beginShutdown(p) })
	synctest.Wait()
	assert.Equal(t, executor.StateTerminated, p.State())
}

func TestHooksMayBeGivenSeveralTimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var first, second journal[string]
		fireEveryHook(t, newFixed(t, 1, everyHook(first.add), executor.WithHooks(executor.Hooks{}), everyHook(second.add)))
		assert.Equal(t, hookNames, first.all())
		assert.Equal(t, hookNames, second.all())
	})
}

func TestHooksMayCallThePool(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		var called journal[string]
		var p *executor.Pool
		p = newPool(t, 1, 1, kind.option(2), everyHook(func(hook string) {
			callEverything(t, p)
			if hook == "terminated" {
				assert.Empty(t, p.ShutdownNow())
				assert.ErrorIs(t, p.Execute(noop), executor.ErrShutdown)
			}
			called.add(hook)
		}))
		fireEveryHook(t, p)
		assert.Equal(t, hookNames, called.all())
	})
}

func failingHook(name string, fail func()) executor.Option {
	return everyHook(func(hook string) {
		if hook == name {
			fail()
		}
	})
}

func TestPanicInAHookIsReportedAndLosesNothing(t *testing.T) {
	for _, failing := range hookNames {
		bubble(t, failing, func(t *testing.T) {
			handler, errs := collectErrors()
			var others journal[string]
			p := newFixed(t, 1, handler, failingHook(failing, explode), everyHook(others.add))
			fireEveryHook(t, p)
			assertReported(t, errs, errBoom)
			assert.Equal(t, hookNames, others.all())
			assert.Zero(t, p.Stats().Panicked, "the task did not panic")
		})
	}
}

func TestGoexitInAHookIsReportedAndEveryFutureSettles(t *testing.T) {
	for _, failing := range []string{"dropped", "after", "terminated"} {
		bubble(t, failing, func(t *testing.T) {
			handler, errs := collectErrors()
			fireEveryHook(t, newFixed(t, 1, handler, failingHook(failing, runtime.Goexit)))
			assertReported(t, errs, executor.ErrGoexit)
		})
	}
	// These hooks end the goroutine that was about to run the task, so that is how the task ends.
	for _, failing := range []string{"values", "before"} {
		bubble(t, failing, func(t *testing.T) {
			handler, errs := collectErrors()
			p := newFixed(t, 1, handler, failingHook(failing, runtime.Goexit))
			first, second := submit(t, p, returning(1)), submit(t, p, returning(2))
			assert.EqualValues(t, 2, requireBalanced(t, p).Panicked)
			assert.ErrorIs(t, settledErr(t, first), executor.ErrGoexit)
			assert.ErrorIs(t, settledErr(t, second), executor.ErrGoexit)
			assertReported(t, errs, executor.ErrGoexit, executor.ErrGoexit)
		})
	}
}

func TestShutdownNowSettlesEveryFutureThoughAHookCallsGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, ignoreErrors(), failingHook("dropped", runtime.Goexit))
		var futures []*executor.Future[int]
		for range 4 {
			futures = append(futures, submit(t, p, yielding(0, windingDown(0))))
		}
		synctest.Wait()
		assert.False(t, survives(func() { p.ShutdownNow() }))
		synctest.Wait()
		for _, f := range futures {
			assert.ErrorIs(t, settledErr(t, f), executor.ErrStopped)
		}
	})
}

func TestPanickingHookLosesNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, withWorkerIDs(), ignoreErrors(), everyHook(func(string) { explode() }))
		for range 3 {
			assert.Equal(t, 0, valueOf(t, submit(t, p, workerID)))
		}
	})
}

func TestTaskValuesShowInTheTaskItsHooksAndItsChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const spanKey, tenantKey contextKey = "span", "tenant"
		var log hookLog
		p := newFixed(t, 1, log.option(),
			executor.WithHooks(executor.Hooks{TaskValues: func(info executor.TaskInfo) context.Context {
				assert.Empty(t, log.before.all())
				return context.WithValue(context.Background(), spanKey, info.Context.Value(spanKey).(string)+"/task")
			}}),
			executor.WithHooks(executor.Hooks{TaskValues: func(executor.TaskInfo) context.Context { return nil }}),
			executor.WithHooks(executor.Hooks{TaskValues: func(executor.TaskInfo) context.Context {
				return context.WithValue(endedContext(), tenantKey, "acme")
			}}))
		submitted := context.WithValue(context.WithValue(t.Context(), spanKey, "root"), requestKey, "r1")
		other := newFixed(t, 1)
		f, err := executor.Submit(submitted, p, func(ctx context.Context) ([]context.Context, error) {
			assert.NoError(t, ctx.Err(), "only the values are taken")
			child, err := submitAndGet(ctx, other, func(ctx context.Context) (context.Context, error) { return ctx, nil })
			return []context.Context{ctx, child}, err
		})
		require.NoError(t, err)

		for _, ctx := range append(valueOf(t, f), log.before.all()[0].Context, log.after.all()[0].Context) {
			assert.Equal(t, []any{"root/task", "acme", "r1"}, []any{ctx.Value(spanKey), ctx.Value(tenantKey), ctx.Value(requestKey)})
		}
	})
}

func TestObserverGetsTheNewPoolAndAddsItsHooks(t *testing.T) {
	var attached []*executor.Pool
	var own, observed journal[executor.TaskInfo]
	p := newPool(t, 2, 3, executor.WithHooks(executor.Hooks{AfterExecute: own.add}),
		executor.WithObserver(func(p *executor.Pool) (executor.Hooks, error) {
			attached = append(attached, p)
			assert.Equal(t, "watched", p.Name())
			assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 2, Max: 3, Limit: 3}, p.Stats())
			return executor.Hooks{AfterExecute: observed.add}, nil
		}), executor.WithName("watched"))
	require.Len(t, attached, 1)
	assert.Same(t, p, attached[0])

	require.NoError(t, p.Execute(noop))
	require.NoError(t, p.Close())
	assert.Len(t, own.all(), 1)
	assert.Len(t, observed.all(), 1)
}

func TestObserversErrorFailsTheConstructorAndDetachesTheOthers(t *testing.T) {
	var steps journal[string]
	p, err := executor.NewFixed(1,
		executor.WithObserver(func(*executor.Pool) (executor.Hooks, error) {
			return executor.Hooks{Terminated: steps.adding("detached")}, nil
		}),
		executor.WithObserver(func(*executor.Pool) (executor.Hooks, error) {
			return executor.Hooks{Terminated: steps.adding("never added")}, errBoom
		}))
	assert.ErrorIs(t, err, errBoom)
	assert.Nil(t, p)
	assert.Equal(t, []string{"detached"}, steps.all())
}
