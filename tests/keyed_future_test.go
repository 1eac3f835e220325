package tests

import (
	"context"
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestSubmitKeyedGivesEachTaskItsOwnEnding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, seen := watchedScheduler(t)
		k := executor.NewKeyed[string](s.Pool, 10)
		failed := submitKeyed(t, k, "a", lasting(time.Second, errBoom))
		panicked := submitKeyed(t, k, "a", acting(mishaps[0].happen))
		exited := submitKeyed(t, k, "a", acting(mishaps[1].happen))
		last, err := executor.SubmitKeyed(t.Context(), k, "a", returning("done"))
		require.NoError(t, err)

		assert.Equal(t, "done", valueOf(t, last))
		assert.EqualValues(t, 4, requireHooksAgree(t, s.Pool, seen).Completed)
		assert.Equal(t, errBoom, settledErr(t, failed))
		assert.ErrorAs(t, settledErr(t, panicked), new(*executor.PanicError))
		assert.ErrorIs(t, settledErr(t, exited), executor.ErrGoexit)
		assertReported(t, &seen.handled, errBoom, executor.ErrGoexit)
	})
}

// onKey is the way in through one key of a Keyed that other tasks use too.
func onKey(k *executor.Keyed[string], key string) entrance {
	return func(ctx context.Context, _ *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return receiptOf(executor.SubmitKeyed(ctx, k, key, yielding(0, fn), opts...))
	}
}

// keyedInterventions leave the pool running, so that a key can go on.
var keyedInterventions = only(interventions, "context", "Cancel", "cancelled ancestor", "ancestor's group fails")

func TestSubmitKeyedTellsOfAHeldTaskThatIsSkipped(t *testing.T) {
	eachBubble(t, keyedInterventions, func(t *testing.T, in intervention) {
		seen := new(hookLog)
		s := newScheduler(t, 4, seen.option(), executor.WithErrorHandler(seen.handled.add))
		k, next := executor.NewKeyed[string](s.Pool, 1), newScript(succeed)
		submitKeyed(t, k, "a", lasting(time.Minute, nil))
		result, interrupt := in.start(t, onKey(k, "a"), s, acting(mustNotRun(t)))
		synctest.Sleep(time.Second)
		interrupt()
		assert.ErrorIs(t, returned(t, result), context.Canceled)
		submitKeyed(t, k, "a", next.run)
		assert.Equal(t, time.Second, next.elapsed(), "its room is free")
		assert.EqualValues(t, 1, requireHooksAgree(t, s.Pool, seen).Canceled)
		next.assertStarts(t, 60)
		assertReported(t, &seen.handled)
	})
}

func TestSubmitKeyedTellsOfADeadlineMissedBehindItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, elapsed := executor.NewKeyed[int](newFixed(t, 2), 1), startClock()
		submitKeyed(t, k, 0, pausing(time.Hour))
		held, err := executor.SubmitKeyed(endingAfter(t, time.Minute), k, 0, calling(mustNotRun(t)))
		require.NoError(t, err)
		refused, err := executor.SubmitKeyed(endingAfter(t, time.Second), k, 0, calling(mustNotRun(t)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Nil(t, refused)
		assert.ErrorIs(t, errorOf(held.Get(t.Context())), context.DeadlineExceeded)
		assert.Equal(t, time.Minute, elapsed())
	})
}

func TestKeyPassesOnWhenItsTaskIsInterrupted(t *testing.T) {
	for name, tc := range map[string]struct {
		fn   action
		next time.Duration
	}{
		"running":    {windingDown(time.Second), 91},
		"in a pause": {lasting(0, errBoom), 90},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, keyedInterventions, func(t *testing.T, in intervention) {
				s := newScheduler(t, 4)
				k, next := executor.NewKeyed[string](s.Pool, 10), newScript(lasting(time.Second, nil), succeed)
				result, interrupt := in.start(t, onKey(k, "a"), s, tc.fn, retryEvery(time.Minute))
				submitKeyed(t, k, "a", next.run)
				submitKeyed(t, k, "a", next.run)
				synctest.Sleep(90 * time.Second)
				interrupt()
				assert.Error(t, <-result)
				requireBalanced(t, s.Pool)
				next.assertStarts(t, tc.next, tc.next+1)
			})
		})
	}
}

func TestRetriedTaskKeepsItsKeyUntilItsLastAttempt(t *testing.T) {
	eachBubble(t, map[string]action{
		"success": succeed, "error": nil, "panic": acting(mishaps[0].happen), "Goexit": acting(mishaps[1].happen),
	}, func(t *testing.T, last action) {
		p := newFixed(t, 2, ignoreErrors())
		k, same, other := executor.NewKeyed[string](p, 10), newScript(lasting(time.Second, nil), succeed), newScript(succeed)
		submitKeyed(t, k, "a", newScript(nil, nil, last).run, retryUpTo(3, time.Minute))
		submitKeyed(t, k, "a", same.run)
		submitKeyed(t, k, "a", same.run)
		submitKeyed(t, k, "b", other.run)
		requireBalanced(t, p)
		same.assertStarts(t, 120, 121)
		other.assertStarts(t, 0)
	})
}

func TestSubmitKeyedTellsOfADiscardAndTheHandlerDoesNot(t *testing.T) {
	eachBubble(t, map[string]int{"first attempt": 0, "later attempt": 1}, func(t *testing.T, attempts int) {
		s, seen := watchedScheduler(t, withBound(1), executor.WithPolicy(executor.DiscardOldest))
		k, task := executor.NewKeyed[int](s.Pool, 10), newScript()
		if attempts == 0 {
			keepBusy(t, s.Pool, time.Minute)
		}
		dropped, next := submitKeyed(t, k, 0, task.run, retryEvery(time.Second)), submitKeyed(t, k, 0, succeed)
		if synctest.Wait(); attempts > 0 {
			keepBusy(t, s.Pool, time.Minute)
		}
		synctest.Sleep(time.Second)
		require.NoError(t, s.Execute(noop))
		assert.ErrorIs(t, settledErr(t, dropped), executor.ErrDiscarded)
		requireHooksAgree(t, s.Pool, seen)
		assert.True(t, isClosed(next.Done()), "the key goes on")
		assert.EqualValues(t, attempts, task.attempts.Load())
		assertReported(t, &seen.handled)
	})
}

func TestSubmitKeyedDrainsAtShutdownBehindAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, elapsed := newFixed(t, 2), startClock()
		k := executor.NewKeyed[int](p, 10)
		var futures []*executor.Future[int]
		for range 3 {
			futures = append(futures, submitKeyed(t, k, 0, newScript().run, retryEvery(time.Hour)))
		}
		synctest.Wait()
		require.NoError(t, p.Close())
		for _, f := range futures {
			assert.Equal(t, attemptError(1), settledErr(t, f))
		}
		assert.Zero(t, elapsed())
		f, err := executor.SubmitKeyed(t.Context(), k, 0, calling(mustNotRun(t)))
		assert.ErrorIs(t, err, executor.ErrShutdown)
		assert.Nil(t, f)
	})
}

func TestSubmitKeyedTasksAreHandedBackInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		occupy(t, p, 1)
		k := executor.NewKeyed[int](p, 10)
		var ran journal[int]
		var futures []*executor.Future[int]
		for n := range 4 {
			futures = append(futures, submitKeyed(t, k, 0, acting(ran.adding(n))))
		}
		for _, task := range p.ShutdownNow() {
			task.Detach()()
		}
		assert.Equal(t, span(0, 3), ran.all())
		for _, f := range futures {
			assert.ErrorIs(t, settledErr(t, f), executor.ErrStopped)
		}
	})
}

func TestSubmitKeyedWithBadArguments(t *testing.T) {
	p, ctx, never := newFixed(t, 1), t.Context(), calling(mustNotRun(t))
	var noContext context.Context
	k := executor.NewKeyed[any](p, 1)
	assertInvalid(t, errorOf(executor.SubmitKeyed(noContext, k, 0, never)), "context")
	assertInvalid(t, errorOf(executor.SubmitKeyed[any, int](ctx, k, 0, nil)), "function")
	assertInvalid(t, errorOf(executor.SubmitKeyed[any](ctx, k, math.NaN(), never)), "NaN")
	assertInvalid(t, errorOf(executor.SubmitKeyed[any](ctx, k, []int{7}, never)), "key")
	assertInvalid(t, errorOf(executor.SubmitKeyed(ctx, nil, 0, never)), "Keyed")
	assertInvalid(t, errorOf(executor.SubmitKeyed(ctx, new(executor.Keyed[int]), 0, never)), "pool")
	assertInvalid(t, errorOf(executor.SubmitKeyed(ctx, executor.NewKeyed[int](nil, 1), 0, never)), "pool")
	assertInvalid(t, errorOf(executor.SubmitKeyed(ctx, executor.NewKeyed[int](p, -3), 0, never)), "-3")
	assert.Zero(t, p.Stats().Accepted)
}

func TestTaskCanWaitForAHeldKeyedTaskOnItsOnlyWorker(t *testing.T) {
	each(t, map[string]int{"limit 1": 1, "limit 2": 2}, func(t *testing.T, limit int) {
		each(t, smallPools, func(t *testing.T, kind poolKind) {
			eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
				p := kind.makeForOneTask(t).Pool
				k := executor.NewKeyed[string](p, 100)
				k.SetLimit(limit)
				var ran journal[int]
				inTask(t, p, func(ctx context.Context) {
					executeKeyed(t, k, "another key", ran.adding(-1))
					executeKeyed(t, k, "a", ran.adding(1))
					submitKeyed(t, k, "a", acting(ran.adding(2)))
					submitKeyed(t, k, "a", acting(ran.adding(3)))
					assert.NoError(t, wait(within(ctx, t, time.Hour), submitKeyed(t, k, "a", acting(ran.adding(4)))))
					assert.NotContains(t, ran.all(), -1, "the wait runs only what it needs")
					if limit == 1 {
						assert.Equal(t, span(1, 4), ran.all())
					}
				})
			})
		})
	})
}

func TestTaskCanWaitBehindARetriedTaskOfTheKeyOnItsOnlyWorker(t *testing.T) {
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
			p := kind.makeForOneTask(t).Pool
			k := executor.NewKeyed[int](p, 100)
			var ran journal[int]
			inTask(t, p, func(ctx context.Context) {
				var last *executor.Future[int]
				for n := range 3 {
					last = submitKeyed(t, k, 0, newScript(nil, nil, acting(ran.adding(n))).run, retryEvery(time.Duration(n)*time.Second))
				}
				assert.NoError(t, wait(within(ctx, t, time.Hour), last))
				assert.Equal(t, span(0, 2), ran.all())
			})
		})
	})
}

func TestWaitInATaskFollowsAHeldTaskPastThoseThatEndEarly(t *testing.T) {
	eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
		p, elapsed := newFixed(t, 1), startClock()
		k := executor.NewKeyed[int](p, 100)
		paused := submitKeyed(t, k, 0, newScript().run, retryEvery(time.Hour))
		held := submitKeyed(t, k, 0, acting(mustNotRun(t)))
		submitKeyed(t, k, 0, lasting(time.Second, errBoom))
		wanted := submitKeyed(t, k, 0, succeed)
		time.AfterFunc(time.Minute, func() { held.Cancel(); paused.Cancel() })
		inTask(t, p, func(ctx context.Context) { assert.NoError(t, wait(within(ctx, t, time.Hour), wanted)) })
		assert.Equal(t, time.Minute+time.Second, elapsed())
	})
}

func TestWaitThatGivesUpCancelsOnlyTheKeyedTaskThatItRuns(t *testing.T) {
	eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
		p := newFixed(t, 1)
		k := executor.NewKeyed[int](p, 100)
		var ahead, wanted *executor.Future[int]
		inTask(t, p, func(ctx context.Context) {
			ahead, wanted = submitKeyed(t, k, 0, pausing(time.Hour)), submitKeyed(t, k, 0, succeed)
			assert.ErrorIs(t, wait(within(ctx, t, time.Second), wanted), context.DeadlineExceeded)
		})
		requireBalanced(t, p)
		assert.Error(t, settledErr(t, ahead))
		assert.NoError(t, settledErr(t, wanted))
	})
}

func TestKeyedTasksCanWaitForThoseOfOtherKeysOnOneWorker(t *testing.T) {
	eachBubble(t, oneWorkerPools, func(t *testing.T, kind poolKind) {
		k := executor.NewKeyed[int](kind.make(t).Pool, 1)
		var sum func(ctx context.Context, key int) (int, error)
		sum = func(ctx context.Context, key int) (int, error) {
			if key == 0 {
				return 0, nil
			}
			if err := k.ExecuteContext(ctx, key, func(context.Context) {}); err != nil {
				return 0, err
			}
			f, err := executor.SubmitKeyed(ctx, k, key, func(ctx context.Context) (int, error) { return sum(ctx, key-1) })
			if err != nil {
				return 0, err
			}
			below, err := f.Get(ctx)
			return key + below, err
		}
		got, err := sum(endingAfter(t, time.Hour), 10)
		assert.NoError(t, err)
		assert.Equal(t, 55, got)
	})
}

func TestShutdownNowHandsBackAPausedTaskBeforeTheRestOfItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		k := executor.NewKeyed[int](p, 10)
		var ran journal[int]
		submitKeyed(t, k, 0, newScript(nil, acting(ran.adding(1))).run, retryEvery(time.Minute))
		submitKeyed(t, k, 0, acting(ran.adding(2)))
		synctest.Wait()
		for _, task := range p.ShutdownNow() {
			task.Detach()()
		}
		assert.Equal(t, []int{1, 2}, ran.all())
	})
}

func TestAsCompletedInsideATaskRunsNoLaterTaskOfTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		k := executor.NewKeyed[int](s.Pool, 8)
		inTask(t, s.Pool, func(ctx context.Context) {
			submitKeyed(t, k, 0, succeed)
			mine := submitKeyed(t, k, 0, succeed)
			submitKeyed(t, k, 0, windingDown(0))
			soon, err := executor.SubmitAfter(ctx, s, time.Second, returning(0))
			assert.NoError(t, err)
			yielded, _ := completions(ctx, mine, soon)
			assert.Equal(t, []*executor.Future[int]{mine, soon}, yielded)
			assert.Equal(t, time.Second, elapsed())
		})
	})
}

func TestBusyPoolDoesNotKeepAKeyedThatWantedAFreeWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, ignoreErrors())
		occupy(t, p, 1)
		use := func() weak.Pointer[executor.Keyed[int]] {
			k := executor.NewKeyed[int](p, 1)
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			require.NoError(t, k.ExecuteContext(ctx, 1, ignoring(succeed)))
			require.ErrorIs(t, k.ExecuteContext(ctx, 2, ignoring(succeed)), context.DeadlineExceeded)
			return weak.Make(k)
		}
		first := use()
		synctest.Sleep(promptly)
		runtime.GC()
		assert.Nil(t, first.Value())
	})
}
