package tests

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestThrottleStartsOneTaskForEachCall(t *testing.T) {
	eachQueue(t, append(slices.Clone(holdingKinds), fairKinds...), func(t *testing.T, kind queueKind) {
		ts, started := newTurnstile(), new(journal[int])
		p := newFixed(t, 3, ts.option(), kind.option(10))
		p.Prestart()
		synctest.Sleep(time.Hour)
		assert.Zero(t, ts.calls.Load(), "no task is waiting")

		for n := 1; n <= 4; n++ {
			require.NoError(t, p.Execute(started.adding(n)))
		}
		for n := range 4 {
			synctest.Sleep(time.Hour)
			assert.Equal(t, span(1, n), started.all())
			assert.EqualValues(t, n+1, ts.calls.Load())
			assert.Equal(t, 4-n, p.Stats().Queued)
			assert.Zero(t, p.Stats().Active, "a task that waits holds no worker")
			ts.admit(1)
		}
		synctest.Sleep(time.Hour)
		assert.EqualValues(t, 4, requireBalanced(t, p).Completed)
		assert.EqualValues(t, 4, ts.calls.Load())
	})
}

func TestThrottleCoversEveryWayIn(t *testing.T) {
	eachBubble(t, starters, func(t *testing.T, start starter) {
		ts, ran := newTurnstile(), new(journal[int])
		s := newScheduler(t, 2, ts.option())
		s.Prestart()
		require.NoError(t, start(t.Context(), s, acting(ran.adding(1))))
		synctest.Sleep(time.Hour)
		assert.Empty(t, ran.all())
		ts.admit(1)
		assert.Len(t, ran.all(), 1)
		assert.EqualValues(t, 1, ts.calls.Load(), "a task that is not due is not waiting")
	})
}

func TestThrottleHoldsBackTheTasksOfEveryComposer(t *testing.T) {
	eachPoolAndComposer(t, oneWorkerPools, lendingComposers, func(t *testing.T, kind poolKind, c composer) {
		ts, ran := newTurnstile(), new(journal[int])
		s := kind.make(t, ts.option())
		result := viaCall.start(t.Context(), s, func(ctx context.Context) error { return c.run(ctx, s, acting(ran.adding(1))) })
		ts.admit(1)
		synctest.Sleep(time.Hour)
		assert.Empty(t, ran.all(), "a wait that lends its place needs a turn too")
		ts.admit(1)
		assert.NoError(t, returned(t, result))
		assert.EqualValues(t, 2, ts.calls.Load())
	})
}

func TestThrottlePacesEachRunOfAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run, starts := timedRuns()
		_, err := repeaters["fixed delay"](t.Context(), newScheduler(t, 1, auditedThrottle(t, 10*time.Second)...), run)
		require.NoError(t, err)
		synctest.Sleep(4 * time.Minute)
		assert.Equal(t, []int{70, 140, 210}, starts.all())
	})
}

func TestThrottleSavesUpNoBurstWhileWorkersAreBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := newFixed(t, 3, auditedThrottle(t, time.Second)...), newGate(t)
		starts, elapsed := new(journal[time.Duration]), startClock()
		for range 3 {
			require.NoError(t, p.Execute(g.wait))
		}
		for range 3 {
			require.NoError(t, p.Execute(func() { starts.add(elapsed() / time.Second) }))
		}
		synctest.Sleep(time.Minute)
		g.open()
		requireBalanced(t, p)
		assert.Equal(t, []time.Duration{61, 62, 63}, starts.all())
	})
}

func TestThrottledTaskThatNeverStartsUsesUpNoCall(t *testing.T) {
	eachBubble(t, map[string]func(scene){
		"Cancel":  func(s scene) { s.future.Cancel() },
		"context": func(s scene) { s.cancel(nil) },
	}, func(t *testing.T, end func(scene)) {
		for _, pause := range []time.Duration{0, promptly} {
			ts := newTurnstile()
			p := newFixed(t, 1, ts.option())
			ctx, cancel := context.WithCancelCause(t.Context())
			f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
			require.NoError(t, err)
			synctest.Wait()
			end(scene{p, f, cancel})
			time.Sleep(pause)
			ts.admit(1)
			assert.ErrorIs(t, settledErr(t, f), context.Canceled)

			next := submit(t, p, calling(noop))
			synctest.Wait()
			assert.NoError(t, settledErr(t, next))
			assert.EqualValues(t, 1, requireBalanced(t, p).Canceled)
		}
	})
}

func TestThrottleKeepsTheQueuesOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ts, started := newTurnstile(), new(journal[int])
		p := newFixed(t, 4, ts.option(), executor.WithQueue(executor.NewPriorityQueue(10)))
		for _, n := range []int{1, 3, 2} {
			require.NoError(t, p.Execute(started.adding(n), executor.Priority(n)))
			synctest.Wait()
		}
		ts.admit(3)
		assert.Equal(t, []int{3, 2, 1}, started.all())
	})
}

func TestFailingThrottleIsReportedAndTriedAgain(t *testing.T) {
	eachBubble(t, setupFailures, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		var failures atomic.Int32
		p := newFixed(t, 1, handler, executor.WithThrottle(func(context.Context) error {
			if failures.Add(-1) < 0 {
				return nil
			}
			m.happen()
			return errBoom
		}))
		delayAfter := func(n int32) time.Duration {
			failures.Store(n)
			elapsed := startClock()
			valueOf(t, submit(t, p, calling(noop)))
			return elapsed()
		}
		assert.Equal(t, (10+20+40)*time.Millisecond, delayAfter(3))
		assert.Equal(t, (5110+2*5000)*time.Millisecond, delayAfter(11), "the pause starts afresh, and stops doubling")
		assertReported(t, errs, slices.Repeat([]error{m.err}, 3+11)...)
		assert.Zero(t, requireBalanced(t, p).Panicked)
	})
}

func TestShutdownNowCutsShortTheThrottlesBackOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, ignoreErrors(), executor.WithThrottle(lasting(0, errBoom)))
		require.NoError(t, p.Execute(mustNotRun(t)))
		synctest.Sleep(time.Minute)
		assert.Len(t, p.ShutdownNow(), 1)
		synctest.Wait()
		assert.Equal(t, executor.StateTerminated, p.State())
	})
}

func TestThrottlesContextEndsWhenNothingIsLeftToStart(t *testing.T) {
	type ending struct {
		end  func(scene)
		want error
	}
	eachBubble(t, map[string]ending{
		"ShutdownNow": {func(s scene) { s.pool.ShutdownNow() }, executor.ErrStopped},
		"Cancel":      {func(s scene) { s.future.Cancel() }, executor.ErrShutdown},
	}, func(t *testing.T, tc ending) {
		handler, errs := collectErrors()
		ts := newTurnstile()
		p := newFixed(t, 1, ts.option(), handler)
		first, last := submit(t, p, calling(noop)), submit(t, p, calling(mustNotRun(t)))
		beginShutdown(p)
		synctest.Sleep(time.Hour)
		ts.admit(1)
		assert.NoError(t, settledErr(t, first), "Shutdown drains at the throttle's pace")
		assert.Empty(t, ts.ended.all())

		tc.end(scene{pool: p, future: last})
		synctest.Wait()
		assertReported(t, &ts.ended, tc.want)
		assertReported(t, errs)
		assert.Equal(t, executor.StateTerminated, p.State())
	})
}

func TestTerminationWaitsForTheThrottleButWaitIdleDoesNot(t *testing.T) {
	eachBubble(t, shutdowns, func(t *testing.T, shutDown func(*executor.Pool)) {
		p, elapsed := newFixed(t, 1, executor.WithThrottle(windingDown(time.Second))), startClock()
		f := submit(t, p, calling(mustNotRun(t)))
		synctest.Wait()
		f.Cancel()
		requireBalanced(t, p)
		shutDown(p)
		require.NoError(t, p.AwaitTermination(t.Context()))
		assert.Equal(t, time.Second, elapsed())
	})
}

func TestThrottleMayCallThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p *executor.Pool
		p = newFixed(t, 1, executor.WithThrottle(acting(func() { callEverything(t, p) })))
		valueOf(t, submit(t, p, calling(noop)))
	})
}

func TestPausedPoolAppliesItsPolicy(t *testing.T) {
	eachBubble(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		ts, ran := newTurnstile(), new(journal[int])
		p := newFixed(t, 2, ts.option(), withBound(2), executor.WithPolicy(policy))
		var results []<-chan error
		for n := range 4 {
			results = append(results, executeInBackground(p, ran.adding(n)))
			synctest.Wait()
		}
		synctest.Sleep(time.Hour)
		assert.Empty(t, ran.all(), "no policy gets round the throttle")
		assert.Equal(t, 2, p.Stats().Queued)

		for n := 1; p.Stats().Queued > 0 || p.Stats().Blocked > 0; n++ {
			ts.admit(1)
			require.Len(t, ran.all(), n)
		}
		for _, result := range results {
			if err := returned(t, result); err != nil {
				assert.ErrorIs(t, err, executor.ErrSaturated)
			}
		}
		s := requireBalanced(t, p)
		assert.EqualValues(t, 4, s.Completed+s.Discarded+s.Rejected)
	})
}

func TestCallerThatWaitsForItsTurnCanBeTurnedAway(t *testing.T) {
	type ending struct {
		end  func(*executor.Pool)
		want error
	}
	eachBubble(t, map[string]ending{
		"context":     {func(*executor.Pool) { synctest.Sleep(time.Minute) }, context.DeadlineExceeded},
		"Shutdown":    {beginShutdown, executor.ErrShutdown},
		"ShutdownNow": {shutdowns["ShutdownNow"], executor.ErrShutdown},
	}, func(t *testing.T, tc ending) {
		p := newFixed(t, 1, newTurnstile().option(), withBound(1), executor.WithPolicy(executor.CallerRuns))
		require.NoError(t, p.Execute(mustNotRun(t)))
		ctx := endingAfter(t, time.Minute)
		result := inBackground(func() error { return p.ExecuteContext(ctx, ignoring(acting(mustNotRun(t)))) })
		assertBlocked(t, result)
		tc.end(p)
		assert.ErrorIs(t, returned(t, result), tc.want)
		assert.EqualValues(t, 1, p.Stats().Rejected)
		assert.Zero(t, p.Stats().Blocked)
	})
}

func TestThrottledPoolWithNoQueueGrowsToItsMaximum(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ts, g := newTurnstile(), newGate(t)
		p := newPool(t, 0, 3, ts.option(), synchronousKind.option(0))
		for range 3 {
			require.NoError(t, p.Execute(g.wait))
			ts.admit(1)
		}
		assert.EqualValues(t, 3, g.arrived.Load())
		assert.ErrorIs(t, p.Execute(noop), executor.ErrSaturated)
	})
}

func TestThrottleKeepsItsRateInOverloadAndRecoversAtOnce(t *testing.T) {
	eachBubble(t, map[string][]executor.Option{"alone": nil, "with shedding": {executor.WithShedding()}}, func(t *testing.T, opts []executor.Option) {
		request := viaCall.through(newFixed(t, 8, append(auditedThrottle(t, 10*time.Millisecond), opts...)...), succeed)
		flood := traffic{perSecond: 300, length: 5 * time.Second, patience: 250 * time.Millisecond}.send(request)
		assert.InEpsilon(t, 500, flood.served, 0.06, "%+v", flood)
		calm := traffic{perSecond: 20, length: 2 * time.Second, patience: 250 * time.Millisecond}.send(request)
		assert.Equal(t, calm.offered(), calm.served)
	})
}
