package tests

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// restingPool returns a fixed pool whose workers are all parked.
func restingPool(t *testing.T, n int, opts ...executor.Option) *executor.Pool {
	p := newFixed(t, n, opts...)
	p.Prestart()
	synctest.Wait()
	return p
}

func callInBackground(ctx context.Context, p *executor.Pool, fn action) <-chan error {
	defer synctest.Wait()
	return inBackground(func() error { return viaCall.run(ctx, asScheduler(p), fn) })
}

func whereAmI(context.Context) (string, error) { return goroutineID(), nil }

// calledPool is restingPool after a call, which leaves its place to the next without telling the pool.
func calledPool(t *testing.T, n int, opts ...executor.Option) *executor.Pool {
	p := restingPool(t, n, opts...)
	require.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0))))
	return p
}

// A callSite makes a pool of one worker on which a call will run in one of its ways.
type callSite func(*testing.T, ...executor.Option) *executor.Pool

var callSites = map[string]callSite{
	"on the caller":                func(t *testing.T, opts ...executor.Option) *executor.Pool { return restingPool(t, 1, opts...) },
	"on the caller, after another": func(t *testing.T, opts ...executor.Option) *executor.Pool { return calledPool(t, 1, opts...) },
	"on a worker":                  func(t *testing.T, opts ...executor.Option) *executor.Pool { return newFixed(t, 1, opts...) },
}

func TestCallRunsOnItsCallerWhenAWorkerIsIdle(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1))
		for n := range 3 {
			where, err := executor.Call(t.Context(), p, whereAmI)
			require.NoError(t, err)
			assert.Equal(t, n > 0, where == goroutineID(), "the first call starts the worker, and the others borrow its place")
		}
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
	})
}

func TestCallOnAPoolWithSetupRunsOnAWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		id, err := executor.Call(t.Context(), restingPool(t, 1, withWorkerIDs()), workerID)
		require.NoError(t, err)
		assert.Equal(t, 0, id)
	})
}

func TestCallsCountAgainstTheSize(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p, elapsed := restingPool(t, 3, kind.option(2), executor.WithPolicy(executor.Block)), startClock()
		var running gauge
		var callers sync.WaitGroup
		for n := range 30 {
			callers.Go(func() {
				assert.NoError(t, []composer{viaCall, viaCall, viaGet}[n%3].run(t.Context(), asScheduler(p), running.during(time.Second)))
			})
		}
		synctest.Wait()
		assert.Equal(t, 3, p.Stats().Active)
		callers.Wait()
		assert.Equal(t, 3, running.peak())
		assert.Equal(t, 10*time.Second, elapsed())
	})
}

var callerSites = only(callSites, "on the caller", "on the caller, after another")

func TestCallTakesItsTurn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // The woken worker then has no turn until the call waits.
	eachBubble(t, callerSites, func(t *testing.T, newPool callSite) {
		p := newPool(t)
		var ran journal[int]
		require.NoError(t, p.Execute(ran.adding(1)))
		require.NoError(t, viaCall.run(t.Context(), asScheduler(p), acting(ran.adding(2))))
		assert.Equal(t, []int{1, 2}, ran.all())
	})
}

func TestTaskThatArrivesDuringACallStartsAsThatEnds(t *testing.T) {
	eachBubble(t, callSites, func(t *testing.T, newPool callSite) {
		p, elapsed := newPool(t), startClock()
		callInBackground(context.Background(), p, lasting(time.Hour, nil))
		started := make(chan struct{})
		require.NoError(t, p.Execute(func() { close(started) }))
		<-started
		assert.Equal(t, time.Hour, elapsed())
	})
}

func TestWhoeverWaitsForThePlaceOfACallGetsIt(t *testing.T) {
	each(t, callerSites, func(t *testing.T, newPool callSite) {
		eachBubble(t, map[string]func(*executor.Pool) error{
			"a blocked submitter": func(p *executor.Pool) error { return p.Execute(noop) },
			"WaitIdle":            func(p *executor.Pool) error { return p.WaitIdle(context.Background()) },
		}, func(t *testing.T, wait func(*executor.Pool) error) {
			p, elapsed := newPool(t, withBound(0), executor.WithPolicy(executor.Block)), startClock()
			callInBackground(t.Context(), p, lasting(time.Hour, nil))
			require.NoError(t, wait(p))
			assert.Equal(t, time.Hour, elapsed())
		})
	})
}

func TestNoCallHasAPlaceAboveALoweredMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, other := calledPool(t, 2), newGate(t)
		callInBackground(t.Context(), p, acting(other.wait))
		require.NoError(t, viaCall.run(t.Context(), asScheduler(p), func(context.Context) error { return p.Resize(1, 1) }))
		assertBlocked(t, callInBackground(t.Context(), p, succeed))
	})
}

func TestStatsCountEveryCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := calledPool(t, 2)
		for range 99 {
			require.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0))))
		}
		during, err := executor.Call(t.Context(), p, func(context.Context) (executor.Stats, error) { return p.Stats(), nil })
		require.NoError(t, err)
		want := executor.Stats{Core: 2, Max: 2, Limit: 2, Workers: 2, Largest: 2, Active: 1, Idle: 1, Accepted: 101, Completed: 100}
		assert.Equal(t, want, during)
		want.Active, want.Idle, want.Completed = 0, 2, 101
		assert.Equal(t, want, p.Stats())
	})
}

func TestCallMeetsThePolicy(t *testing.T) {
	for name, want := range map[string]error{"Abort": executor.ErrSaturated, "Discard": executor.ErrDiscarded, "CallerRuns": nil} {
		bubble(t, name, func(t *testing.T) {
			p, _ := fullPool(t, boundedKinds[0], builtInPolicies[name])
			assert.ErrorIs(t, errorOf(executor.Call(t.Context(), p, returning(1))), want)
		})
	}
}

func TestCallWaitsForAFunctionThatAPolicyHasDetached(t *testing.T) {
	eachBubble(t, map[string]bool{"it is run": true, "the context ends first": false}, func(t *testing.T, runFirst bool) {
		detached, runs := make(chan func(), 1), 0
		p, _ := fullPool(t, boundedKinds[0], func(_ *executor.Pool, task executor.Task) error { detached <- task.Detach(); return nil })
		result := callInBackground(endingAfter(t, time.Second), p, acting(func() { runs++ }))
		assertBlocked(t, result)
		if !runFirst {
			synctest.Sleep(time.Second)
		}
		(<-detached)()
		if err := returned(t, result); runFirst {
			assert.NoError(t, err)
			assert.Equal(t, 1, runs)
		} else {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Zero(t, runs)
		}
	})
}

func TestCallWhoseContextEndsWhileItWaitsNeverStarts(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, busy := saturatedPool(t, executor.Abort, kind.option(1))
		elapsed := startClock()
		_, err := executor.Call(endingAfter(t, time.Millisecond), p, calling(mustNotRun(t)))
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Equal(t, time.Millisecond, elapsed())
		assert.Zero(t, p.Stats().Queued)
		busy.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Canceled)
	})
}

func TestCallReturnsOnlyOnceItsFunctionHas(t *testing.T) {
	each(t, callSites, func(t *testing.T, newPool callSite) {
		eachBubble(t, map[string]func(*executor.Pool, context.CancelFunc){
			"its context ends": func(_ *executor.Pool, cancel context.CancelFunc) { cancel() },
			"ShutdownNow":      func(p *executor.Pool, _ context.CancelFunc) { p.ShutdownNow() },
		}, func(t *testing.T, interrupt func(*executor.Pool, context.CancelFunc)) {
			p, elapsed := newPool(t), startClock()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			time.AfterFunc(time.Second, func() { interrupt(p, cancel) })
			value, err := executor.Call(ctx, p, func(ctx context.Context) (int, error) {
				_ = windingDown(time.Second)(ctx)
				return 7, errBoom
			})
			assert.Equal(t, []any{7, errBoom, 2 * time.Second}, []any{value, err, elapsed()})
		})
	})
}

func TestCallIsRefusedThoughAWorkerIsIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		scheduleOnce(t, s, time.Hour, succeed) // This keeps the worker during the shutdown.
		s.Prestart()
		synctest.Wait()
		assert.Equal(t, context.Canceled, errorOf(executor.Call(endedContext(), s.Pool, calling(mustNotRun(t)))))
		beginShutdown(s.Pool)
		assert.Equal(t, executor.ErrShutdown, errorOf(executor.Call(t.Context(), s.Pool, calling(mustNotRun(t)))))
		stats := s.Stats()
		assert.Equal(t, []uint64{1, 1}, []uint64{stats.Accepted, stats.Rejected})
	})
}

func TestRunningTaskCanCallDuringShutdown(t *testing.T) {
	eachBubble(t, union(smallPools, roomyPools), func(t *testing.T, kind poolKind) {
		s := kind.make(t)
		f := submit(t, s.Pool, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			return executor.Call(ctx, s.Pool, returning(7))
		})
		require.NoError(t, s.Close())
		assert.Equal(t, 7, valueOf(t, f))
	})
}

func TestCallDuringShutdownDoesNotMeetThePolicy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1, 1, withBound(1))
		f := submit(t, p, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			return executor.Call(ctx, p, returning(7))
		})
		require.Equal(t, 1, fill(t, p))
		require.NoError(t, p.Close())
		assert.Equal(t, 7, valueOf(t, f))
	})
}

func TestCloseWaitsForACall(t *testing.T) {
	eachBubble(t, callSites, func(t *testing.T, newPool callSite) {
		p, elapsed := newPool(t), startClock()
		result := callInBackground(t.Context(), p, lasting(time.Hour, nil))
		require.NoError(t, p.Close())
		assert.Equal(t, time.Hour, elapsed())
		assert.NoError(t, <-result)
	})
}

func TestCrashOfACallOnItsCallerCostsNoPlace(t *testing.T) {
	each(t, callerSites, func(t *testing.T, newPool callSite) {
		eachMishap(t, func(t *testing.T, m mishap) {
			handler, errs := collectErrors()
			p := newPool(t, handler)
			var err error
			if survives(func() { _, err = executor.Call(t.Context(), p, calling(m.happen)) }) {
				assert.ErrorIs(t, err, m.err)
			}
			assertReported(t, errs, m.err)
			stats := requireBalanced(t, p)
			assert.Equal(t, []int{1, 1}, []int{int(stats.Panicked), stats.Idle})
		})
	})
}

func TestWorkerRetiresAfterTheLastCallThatHadItsPlace(t *testing.T) {
	each(t, callerSites, func(t *testing.T, newPool callSite) {
		eachBubble(t, map[string]time.Duration{"a short call": time.Second, "a long call": time.Hour}, func(t *testing.T, takes time.Duration) {
			p := newPool(t, executor.WithKeepAlive(time.Minute), executor.WithCoreTimeout())
			require.NoError(t, viaCall.run(t.Context(), asScheduler(p), lasting(takes, nil)))
			assertRetirement(t, p, time.Minute, 1, 0)
		})
	})
}

func TestOccasionalCallsKeepOneWorkerAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 0, 8, executor.WithKeepAlive(10*time.Second))
		for range 25 {
			require.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0))))
			synctest.Sleep(time.Second)
			runtime.GC()
			runtime.GC() // Two collections make the next call look for a place afresh.
		}
		assert.Equal(t, 1, p.Stats().Workers)
	})
}

func TestUnclosedPoolIsCollectedAfterItsLastCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(0, 1, executor.WithKeepAlive(time.Minute))
		require.NoError(t, err)
		for range 3 {
			require.NoError(t, viaCall.run(t.Context(), asScheduler(p), lasting(time.Hour, nil)))
		}
		time.Sleep(time.Minute)
		assertCollected(t, weak.Make(p))
	})
}

func TestCallsPlaceStaysTakenWhileAGoroutineThatItLeftUsesIt(t *testing.T) {
	eachBubble(t, callSites, func(t *testing.T, newPool callSite) {
		s, child := asScheduler(newPool(t)), newGate(t)
		require.NoError(t, viaCall.run(t.Context(), s, func(ctx context.Context) error {
			viaGet.start(context.WithoutCancel(ctx), s, acting(child.wait))
			time.Sleep(time.Second)
			return nil
		}))
		next := callInBackground(t.Context(), s.Pool, succeed)
		assertBlocked(t, next)
		child.open()
		assert.NoError(t, returned(t, next))
	})
}

func TestCallEndsWhenAnotherPoolStopsItsCaller(t *testing.T) {
	eachBubble(t, callSites, func(t *testing.T, newPool callSite) {
		outer, inner := newFixed(t, 1), newPool(t)
		ctx, _ := runningTask(t.Context(), t, outer)
		result := callInBackground(ctx, inner, windingDown(0))
		outer.ShutdownNow()
		synctest.Sleep(time.Second)
		assert.ErrorIs(t, returned(t, result), context.Canceled)
	})
}

func TestKeptContextOfACallHoldsNoResult(t *testing.T) {
	eachBubble(t, callSites, func(t *testing.T, newPool callSite) {
		var results tracker
		var kept journal[context.Context]
		require.NoError(t, errorOf(executor.Call(t.Context(), newPool(t), func(ctx context.Context) (*payload, error) {
			kept.add(ctx)
			return results.payload(), nil
		})))
		assert.Zero(t, results.alive())
		assert.Len(t, kept.all(), 1)
	})
}
