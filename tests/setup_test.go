package tests

import (
	"context"
	"fmt"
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

func withCleanup(cleanup func()) executor.Option {
	return executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
		return ctx, cleanup, nil
	})
}

func withBrokenSetup() executor.Option {
	return withSetup(func(context.Context, int) error { return errBoom })
}

func TestSetupAndCleanupRunOnTheWorkersGoroutine(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		var steps, goroutines journal[string]
		step := func(name string) func() {
			return func() { steps.add(name); goroutines.add(goroutineID()) }
		}
		p := newPool(t, 1, 1, kind.option(2), executor.WithPolicy(executor.Block),
			executor.WithHooks(executor.Hooks{Terminated: steps.adding("terminated")}),
			executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
				step("set-up")()
				return ctx, func() { time.Sleep(time.Second); step("cleanup")() }, nil
			}))
		require.NoError(t, p.Execute(step("first")))
		require.NoError(t, p.Execute(step("second")))
		require.NoError(t, p.Close())

		assert.Equal(t, []string{"set-up", "first", "second", "cleanup", "terminated"}, steps.all())
		assert.Len(t, slices.Compact(goroutines.all()), 1)
		assert.NotContains(t, goroutines.all(), goroutineID())
	})
}

func TestWorkerIDsCountUpFromZero(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ids journal[int]
		p := grownPool(t, 0, 3, withSetup(func(_ context.Context, id int) error { ids.add(id); return nil }))
		assert.ElementsMatch(t, []int{0, 1, 2}, ids.all())
		synctest.Sleep(time.Hour)
		assert.Equal(t, 3, valueOf(t, submit(t, p, workerID)))
	})
}

func TestCleanupRunsWhenAWorkerRetires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cleanups atomic.Int32
		p := grownPool(t, 1, 3, withCleanup(func() { cleanups.Add(1) }))
		assert.Zero(t, cleanups.Load())
		synctest.Sleep(time.Minute)
		assert.EqualValues(t, 2, cleanups.Load())
		p.ShutdownNow()
		require.NoError(t, p.AwaitTermination(t.Context()))
		assert.EqualValues(t, 3, cleanups.Load())
	})
}

func TestTerminationWaitsForTheCleanupOfARetiredWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newGate(t)
		p := grownPool(t, 0, 1, withCleanup(g.wait))
		synctest.Sleep(time.Minute)
		require.EqualValues(t, 1, g.arrived.Load())
		closed := inBackground(p.Close)
		assertBlocked(t, closed)
		g.open()
		assert.NoError(t, <-closed)
	})
}

func TestEveryWorkerIsCleanedUpAfterPanicAndGoexit(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		var setUp, cleaned journal[string]
		p := newFixed(t, 1, ignoreErrors(), executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
			setUp.add(goroutineID())
			return ctx, func() { cleaned.add(goroutineID()) }, nil
		}))
		require.NoError(t, p.Execute(m.happen))
		next := submit(t, p, func(context.Context) (string, error) { return goroutineID(), nil })
		require.NoError(t, p.Close())
		assert.Contains(t, setUp.all(), valueOf(t, next))
		assert.ElementsMatch(t, setUp.all(), cleaned.all())
	})
}

func TestFailingCleanupIsReportedAndThePoolEnds(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		p := grownPool(t, 1, 2, handler, withCleanup(m.happen))
		assertRetirement(t, p, time.Minute, 2, 1)
		require.NoError(t, p.Close())
		assertReported(t, errs, m.err, m.err)
	})
}

func TestFailedSetupIsRetriedWithBackOff(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		handler, errs := collectErrors()
		var tries []time.Time
		p := newPool(t, 1, 1, kind.option(2), handler, withSetup(func(context.Context, int) error {
			if tries = append(tries, time.Now()); len(tries) < 4 {
				return errBoom
			}
			return nil
		}))
		assert.Equal(t, 7, valueOf(t, submit(t, p, returning(7))))
		assertReported(t, errs, errBoom, errBoom, errBoom)
		require.Len(t, tries, 4)
		assert.Positive(t, tries[1].Sub(tries[0]))
		assert.Greater(t, tries[3].Sub(tries[2]), tries[1].Sub(tries[0]))
	})
}

func TestPanicAndGoexitInSetupCountAsFailures(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		start := time.Now()
		var tries atomic.Int32
		p := newFixed(t, 1, handler, withSetup(func(context.Context, int) error {
			if tries.Add(1) <= 2 {
				m.happen()
			}
			return nil
		}))
		assert.Equal(t, 7, valueOf(t, submit(t, p, returning(7))))
		assertReported(t, errs, m.err, m.err)
		assert.Positive(t, time.Since(start), "no back-off")
	})
}

func TestHandlerThatCallsGoexitSkipsNeitherBackOffNorGivingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tries atomic.Int32
		p := newFixed(t, 1, executor.WithErrorHandler(func(error) { runtime.Goexit() }),
			withSetup(func(context.Context, int) error {
				if tries.Add(1) > 100 { // a pool that spins fails the test instead of hanging it
					return nil
				}
				return errBoom
			}))
		f := submit(t, p, calling(mustNotRun(t)))
		synctest.Wait()
		assert.EqualValues(t, 1, tries.Load())
		require.NoError(t, p.Close())
		assert.ErrorIs(t, settledErr(t, f), errBoom)
	})
}

func TestSetupRecoversAfterALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		recovery := time.Now().Add(time.Hour)
		p := newFixed(t, 1, ignoreErrors(), withSetup(func(context.Context, int) error {
			if time.Now().Before(recovery) {
				return errBoom
			}
			return nil
		}))
		var order journal[int]
		for n := 1; n <= 5; n++ {
			require.NoError(t, p.Execute(order.adding(n)))
		}
		requireBalanced(t, p)
		assert.Equal(t, span(1, 5), order.all())
		assert.Less(t, time.Since(recovery), 5*time.Minute, "the back-off has a ceiling")
	})
}

// withBrokenWorker never lets the worker of that id finish its set-up.
func withBrokenWorker(broken int) executor.Option {
	return withSetup(func(_ context.Context, id int) error {
		if id == broken {
			return errBoom
		}
		return nil
	})
}

func TestTaskOfAWorkerThatCannotSetUpGoesToAnother(t *testing.T) {
	for name, broken := range map[string]int{"started later": 0, "already idle": 1} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				p := newPool(t, 2, 2, kind.option(2), ignoreErrors(), withBrokenWorker(broken))
				first := submit(t, p, workerID)
				synctest.Wait()
				second := submit(t, p, workerID)
				synctest.Wait()
				for _, f := range []*executor.Future[any]{first, second} {
					require.NoError(t, settledErr(t, f))
					assert.Equal(t, 1-broken, valueOf(t, f))
				}
			})
		})
	}
}

func TestTaskBehindAFailingSetupStillWaits(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 2, 2, kind.option(2), ignoreErrors(), withBrokenSetup())
		canceled, stopped := submit(t, p, calling(mustNotRun(t))), submit(t, p, calling(mustNotRun(t)))
		idle := inBackground(func() error { return p.WaitIdle(t.Context()) })
		synctest.Sleep(time.Second)
		assertBlocked(t, idle)

		assert.True(t, canceled.Cancel())
		assert.Len(t, p.ShutdownNow(), 1)
		assert.ErrorIs(t, settledErr(t, stopped), executor.ErrStopped)
		start := time.Now()
		assert.NoError(t, p.AwaitTermination(t.Context()))
		assert.Zero(t, time.Since(start))
		assert.NoError(t, <-idle)
	})
}

func TestWorkerAboveCoreStopsRetryingOnceNoTaskWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 0, 1, ignoreErrors(), withBrokenSetup())
		f := submit(t, p, calling(mustNotRun(t)))
		synctest.Sleep(time.Second)
		require.True(t, f.Cancel())
		synctest.Sleep(time.Hour)
		assert.Zero(t, p.Stats().Workers)
	})
}

func TestShutdownCancelsOneTaskForEachFailedSetup(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		var tries atomic.Int32
		p := newPool(t, 1, 1, kind.option(4), ignoreErrors(), withSetup(func(context.Context, int) error {
			if tries.Add(1) <= 3 {
				return errBoom
			}
			return nil
		}))
		first, second := submit(t, p, calling(mustNotRun(t))), submit(t, p, calling(mustNotRun(t)))
		third := submit(t, p, returning(3))
		synctest.Wait()
		require.EqualValues(t, 1, tries.Load())

		start := time.Now()
		require.NoError(t, p.Close())
		assert.Zero(t, time.Since(start), "no back-off after shutdown")
		assert.ErrorIs(t, settledErr(t, first), errBoom)
		assert.ErrorIs(t, settledErr(t, second), errBoom)
		assert.NoError(t, settledErr(t, third))
		assert.EqualValues(t, 2, requireBalanced(t, p).Canceled)
	})
}

func TestShutdownEndsAPoolWhoseSetupNeverSucceeds(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		for _, m := range setupFailures {
			p := newPool(t, 3, 3, kind.option(8), ignoreErrors(),
				withSetup(func(context.Context, int) error { m.happen(); return errBoom }))
			for range 7 {
				require.NoError(t, p.Execute(mustNotRun(t)))
			}
			f := submit(t, p, calling(mustNotRun(t)))
			require.NoError(t, p.Close())
			assert.ErrorIs(t, settledErr(t, f), m.err)
			assert.EqualValues(t, 8, requireBalanced(t, p).Canceled)
		}
	})
}

func TestShutdownRetiresAFailingWorkerWhenAnotherIsSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2, ignoreErrors(), withBrokenWorker(1))
		g := occupy(t, p, 1)
		f := submit(t, p, workerID)
		beginShutdown(p)
		synctest.Wait()
		assert.Equal(t, 1, p.Stats().Workers)
		g.open()
		assert.Equal(t, 0, valueOf(t, f))
	})
}

func TestShutdownTriesNoSetupWhenNoTaskWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p := newFixed(t, 2, handler, withBrokenSetup())
		p.Prestart()
		synctest.Wait()
		require.NoError(t, p.Close())
		assertReported(t, errs, errBoom, errBoom)
	})
}

func TestShutdownNowEndsTheContextOfASetupInProgress(t *testing.T) {
	for name, tc := range map[string]struct {
		answer   action
		reported []error
	}{
		"its error is an orderly stop": {context.Context.Err, nil},
		"so is its cause, wrapped":     {func(ctx context.Context) error { return fmt.Errorf("dialing: %w", context.Cause(ctx)) }, nil},
		"another error is not":         {lasting(0, errBoom), []error{errBoom}},
	} {
		bubble(t, name, func(t *testing.T) {
			handler, errs := collectErrors()
			p := newFixed(t, 1, handler, withSetup(func(ctx context.Context, _ int) error {
				<-ctx.Done()
				return tc.answer(ctx)
			}))
			require.NoError(t, p.Execute(mustNotRun(t)))
			synctest.Wait()
			assert.Len(t, p.ShutdownNow(), 1)
			synctest.Wait()
			assert.Equal(t, executor.StateTerminated, p.State())
			assertReported(t, errs, tc.reported...)
		})
	}
}
