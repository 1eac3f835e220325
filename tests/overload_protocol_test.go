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

func neverThrottles(context.Context) error { return nil }

// The child holds the task's place until the task goes on, so the limit has to rise though nothing is queued.
func TestLimitRisesForTaskThatWantsItsPlaceBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewAdaptive()
		require.NoError(t, err)
		defer p.ShutdownNow()
		elsewhere, err := executor.NewScheduled(1)
		require.NoError(t, err)
		defer elsewhere.ShutdownNow()
		timer, err := executor.SubmitAfter(context.Background(), elsewhere, time.Millisecond, func(context.Context) (int, error) { return 0, nil })
		require.NoError(t, err)
		wentOn := make(chan struct{})
		require.NoError(t, p.ExecuteContext(context.Background(), func(ctx context.Context) {
			defer close(wentOn)
			child, err := executor.Submit(ctx, p, func(ctx context.Context) (int, error) {
				select {
				case <-wentOn:
				case <-ctx.Done():
				}
				return 0, nil
			})
			assert.NoError(t, err)
			for _, err := range executor.AsCompleted(ctx, child, timer) {
				assert.NoError(t, err)
				break
			}
		}))
		time.Sleep(time.Hour)
		assert.EqualValues(t, 2, p.Stats().Completed, "%+v", p.Stats())
	})
}

// awaitChildren is a task that submits n others and waits for them.
func awaitChildren(p *executor.Pool, n int) func(context.Context) (int, error) {
	return func(ctx context.Context) (int, error) {
		g := executor.NewGroup(p)
		for range n {
			g.Go(ctx, func(context.Context) error { return nil })
		}
		return n, g.Wait(ctx)
	}
}

// A wait that spins keeps the fake clock from advancing, so the set-up never ends.
func TestThrottledWaitsSleepWhileWorkerIsSetUp(t *testing.T) {
	watchdog := time.AfterFunc(20*time.Second, func() { panic("a wait is spinning") })
	defer watchdog.Stop()
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewFixed(3, executor.WithThrottle(neverThrottles),
			executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
				time.Sleep(time.Second)
				return ctx, nil, nil
			}))
		require.NoError(t, err)
		f, err := executor.Submit(context.Background(), p, awaitChildren(p, 1))
		require.NoError(t, err)
		_, err = f.Get(context.Background())
		assert.NoError(t, err)
		assert.NoError(t, p.Close())
	})
}

func setUpOnly(works func(id int) bool) executor.Option {
	return executor.WithWorkerSetup(func(ctx context.Context, id int) (context.Context, func(), error) {
		if !works(id) {
			return nil, nil, errors.New("no connection")
		}
		return ctx, nil, nil
	})
}

func TestThrottledWaitRunsTaskWhoseWorkerCannotBeSetUp(t *testing.T) {
	watchdog := time.AfterFunc(20*time.Second, func() { panic("a wait is spinning") })
	defer watchdog.Stop()
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewFixed(3, executor.WithThrottle(neverThrottles), ignoreErrors(), setUpOnly(func(id int) bool { return id == 0 }))
		require.NoError(t, err)
		defer p.ShutdownNow()
		_, err = executor.Submit(context.Background(), p, awaitChildren(p, 1))
		require.NoError(t, err)
		time.Sleep(time.Minute)
		assert.EqualValues(t, 2, p.Stats().Completed, "%+v", p.Stats())
	})
}

func TestThrottledPoolGrowsPastWorkerThatCannotBeSetUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewFixed(3, executor.WithThrottle(neverThrottles), ignoreErrors(), setUpOnly(func(id int) bool { return id > 0 }))
		require.NoError(t, err)
		defer p.ShutdownNow()
		for range 10 {
			require.NoError(t, p.Execute(noop))
		}
		time.Sleep(time.Minute)
		assert.EqualValues(t, 10, p.Stats().Completed, "%+v", p.Stats())
	})
}

func TestThrottleBacksOffOnceForEachFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var mended atomic.Bool
		p, err := executor.NewFixed(1, ignoreErrors(), executor.WithThrottle(func(context.Context) error {
			if mended.Load() {
				return nil
			}
			return errors.New("the limiter is down")
		}))
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		require.NoError(t, p.ExecuteContext(ctx, func(context.Context) {}))
		time.Sleep(time.Hour)
		mended.Store(true)
		began := time.Now()
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Close())
		assert.Zero(t, time.Since(began))
	})
}

func TestWrappedFairQueueAsksOnceForEachTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		fair := executor.NewFairQueue(1, func(context.Context) (string, int) { calls.Add(1); return "", 1 })
		p, err := executor.NewFixed(1, executor.WithQueue(struct{ executor.Queue }{fair}), executor.WithPolicy(executor.Block))
		require.NoError(t, err)
		gate := make(chan struct{})
		for range 3 {
			go func() { assert.NoError(t, p.Execute(func() { <-gate })) }()
		}
		for range 10 {
			synctest.Wait()
			p.Stats()
		}
		close(gate)
		synctest.Wait()
		require.NoError(t, p.Close())
		assert.LessOrEqual(t, calls.Load(), int32(3))
	})
}

// This is for the race detector. The canceller finds the child through its parent, while its tenant is being asked for.
func TestSubmitterIsCanceledWhileFairQueueAsksForTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewFixed(1, executor.WithQueue(executor.NewFairQueue(8, func(context.Context) (string, int) { return "", 1 })))
		require.NoError(t, err)
		for range 200 {
			submitting := make(chan struct{})
			parent, err := executor.Submit(context.Background(), p, func(ctx context.Context) (int, error) {
				close(submitting)
				for ctx.Err() == nil {
					if child, err := executor.Submit(ctx, p, func(context.Context) (int, error) { return 0, nil }); err == nil {
						child.Cancel()
					}
				}
				return 0, nil
			})
			require.NoError(t, err)
			<-submitting
			parent.Cancel()
			require.NoError(t, p.WaitIdle(context.Background()))
		}
		require.NoError(t, p.Close())
	})
}

// A bare function takes the fast path, and no alarm is left that would notice it.
func TestLimitRisesForTaskThatArrivesAfterTheLastAlarm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newAdaptive(t)
		occupy(t, p, 1)
		synctest.Sleep(time.Hour)
		ran := make(chan struct{})
		require.NoError(t, p.Execute(func() { close(ran) }))
		synctest.Sleep(time.Minute)
		assert.True(t, isClosed(ran))
	})
}

func TestNewestOfTheShedSubmittersIsServedFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, ran := seasonedPool(t, executor.WithPolicy(executor.Block)), new(journal[int])
		g := occupy(t, p, 1)
		synctest.Sleep(time.Minute)
		for n := range 3 {
			viaGet.start(endingAfter(t, 30*time.Second), asScheduler(p), acting(ran.adding(n)))
			synctest.Wait()
		}
		require.Equal(t, 3, p.Stats().Blocked)
		g.open()
		synctest.Wait()
		assert.Equal(t, []int{2, 1, 0}, ran.all())
	})
}

func TestBlockedTenantIsServedPastABlockedFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, withFairQueue(4), executor.WithPolicy(executor.Block))
		occupy(t, p, 1)
		executeAs(asTenant("loud", 1), t, p, 2, noop)
		executeAs(asTenant("quiet", 1), t, p, 1, noop)
		block := func(name string) <-chan error {
			result := inBackground(func() error { return p.ExecuteContext(asTenant(name, 1), ignoring(succeed)) })
			assertBlocked(t, result)
			return result
		}
		loud, quiet := block("loud"), block("quiet")
		require.NoError(t, p.SetQueueCapacity(5))
		assert.NoError(t, returned(t, quiet))
		assertBlocked(t, loud)
	})
}

func TestCallWaitsForItsTurnThoughAWorkerIsParked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ts := newTurnstile()
		p := newFixed(t, 1, ts.option())
		p.Prestart()
		synctest.Wait()
		result := viaCall.start(t.Context(), asScheduler(p), succeed)
		assertBlocked(t, result)
		ts.admit(1)
		assert.NoError(t, returned(t, result))
	})
}
