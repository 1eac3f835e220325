package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// timeLeft records how long each task has until its deadline, or -1 if it has none, and then does fn.
func timeLeft(left *journal[time.Duration], fn action) action {
	return func(ctx context.Context) error {
		if deadline, ok := ctx.Deadline(); ok {
			left.add(time.Until(deadline))
		} else {
			left.add(-1)
		}
		return fn(ctx)
	}
}

func TestTimeoutCountsFromTheStart(t *testing.T) {
	eachBubble(t, allEntrances, func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t)
		keepBusy(t, s.Pool, time.Minute)
		var left journal[time.Duration]
		var causes journal[error]
		ctx := context.WithValue(t.Context(), requestKey, 7)
		enter.start(ctx, s, timeLeft(&left, recording(&causes, func(ctx context.Context) error {
			assert.Equal(t, 7, ctx.Value(requestKey))
			<-ctx.Done()
			assert.Equal(t, context.DeadlineExceeded, ctx.Err())
			return context.Cause(ctx)
		})), executor.Timeout(time.Second))
		synctest.Sleep(time.Minute + time.Second - time.Microsecond)
		assertReported(t, &causes)
		synctest.Sleep(time.Microsecond)
		assertReported(t, &causes, context.DeadlineExceeded)
		assert.Equal(t, []time.Duration{time.Second}, left.all())
		assert.EqualValues(t, 2, requireHooksAgree(t, s.Pool, seen).Completed)
	})
}

func TestTimeoutLeavesTheResultToTheTask(t *testing.T) {
	type ending struct {
		fn   action
		took time.Duration
		want error
	}
	each(t, entrances, func(t *testing.T, enter entrance) {
		eachBubble(t, map[string]ending{
			"success in time": {lasting(time.Second, nil), time.Second, nil},
			"error in time":   {lasting(time.Second, errBoom), time.Second, errBoom},
			"late success":    {lasting(time.Hour, nil), time.Hour, nil},
			"late error":      {lasting(time.Hour, errBoom), time.Hour, errBoom},
			"giving up":       {pausing(time.Hour), time.Minute, context.DeadlineExceeded},
			"panic":           {acting(mishaps[0].happen), 0, mishaps[0].err},
			"Goexit":          {acting(mishaps[1].happen), 0, mishaps[1].err},
		}, func(t *testing.T, tc ending) {
			s, seen := watchedScheduler(t)
			elapsed := startClock()
			result, _ := enter.start(t.Context(), s, tc.fn, executor.Timeout(time.Minute))
			assert.ErrorIs(t, <-result, tc.want)
			assert.Equal(t, tc.took, elapsed())
			assert.EqualValues(t, 1, requireHooksAgree(t, s.Pool, seen).Completed)
		})
	})
}

func TestTimeoutAndTheSubmittersDeadlineLeaveTheEarlier(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s := newScheduler(t, 1, ignoreErrors())
		var left journal[time.Duration]
		for _, submitters := range []time.Duration{time.Second, time.Hour} {
			elapsed := startClock()
			result, _ := enter.start(endingAfter(t, submitters), s, timeLeft(&left, windingDown(0)), executor.Timeout(time.Minute))
			assert.ErrorIs(t, <-result, context.DeadlineExceeded)
			assert.Equal(t, min(submitters, time.Minute), elapsed())
		}
		assert.Equal(t, []time.Duration{time.Second, time.Minute}, left.all())
	})
}

func TestTimedTaskCanStillBeInterrupted(t *testing.T) {
	eachIntervention(t, func(t *testing.T, enter entrance, in intervention) {
		s, seen := watchedScheduler(t)
		var causes journal[error]
		result, interrupt := in.start(t, enter, s, recording(&causes, windingDown(0)), executor.Timeout(time.Hour))
		interrupt()
		assert.Error(t, returned(t, result))
		assertReported(t, &causes, in.cause)
		requireHooksAgree(t, s.Pool, seen)
	})
}

func TestTimeoutIsFreshForEachAttempt(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		var left journal[time.Duration]
		slow := timeLeft(&left, pausing(time.Hour))
		task := newScript(slow, slow, timeLeft(&left, pausing(time.Second)))
		result, _ := enter.start(t.Context(), newScheduler(t, 1), task.run, executor.Timeout(2*time.Second), retryEvery(time.Minute))
		assert.NoError(t, <-result)
		task.assertStarts(t, 0, 62, 124)
		assert.Equal(t, []time.Duration{2 * time.Second, 2 * time.Second, 2 * time.Second}, left.all())
	})
}

func TestTimeoutIsFreshForEachRunOfAJob(t *testing.T) {
	eachBubble(t, periodicEntrances, func(t *testing.T, enter entrance) {
		var left journal[time.Duration]
		opts := []executor.TaskOption{executor.Timeout(time.Second)}
		result, _ := enter.start(t.Context(), newScheduler(t, 1, ignoreErrors()), timeLeft(&left, windingDown(0)), opts...)
		opts[0] = executor.Timeout(time.Minute) // The slice is the caller's again.
		synctest.Sleep(150 * time.Minute)
		assert.Equal(t, []time.Duration{time.Second, time.Second, time.Second}, left.all())
		assertBlocked(t, result)
	})
}

func TestSubmittedWorkOutlivesItsSubmittersTimeout(t *testing.T) {
	each(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		each(t, map[string]int{"started in time": 2, "started afterwards": 1}, func(t *testing.T, workers int) {
			eachBubble(t, starters, func(t *testing.T, start starter) {
				s := newScheduler(t, workers)
				var left journal[time.Duration]
				var results journal[error]
				parent := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
					assert.NoError(t, start(wrap(t, ctx), s, timeLeft(&left, recording(&results, pausing(time.Hour)))))
					return windingDown(time.Minute)(ctx)
				}), executor.Timeout(time.Minute))
				synctest.Sleep(2 * time.Hour)
				assert.ErrorIs(t, settledErr(t, parent), context.DeadlineExceeded)
				assert.Equal(t, []time.Duration{-1}, left.all())
				assertReported(t, &results, nil)
			})
		})
	})
}

func TestWorkOfATimedTaskInheritsTheSubmittersDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		var left journal[time.Duration]
		require.NoError(t, p.ExecuteContext(endingAfter(t, time.Hour), func(ctx context.Context) {
			assert.NoError(t, p.ExecuteContext(ctx, ignoring(timeLeft(&left, succeed))))
		}, executor.Timeout(time.Second)))
		requireBalanced(t, p)
		assert.Equal(t, []time.Duration{time.Hour}, left.all())
	})
}

func TestCancelAfterTheTimeoutStillReachesSubmittedWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		var causes journal[error]
		parent := submit(t, p, yielding(0, func(ctx context.Context) error {
			assert.NoError(t, p.ExecuteContext(ctx, ignoring(recording(&causes, windingDown(0)))))
			return windingDown(time.Minute)(ctx)
		}), executor.Timeout(time.Second))
		synctest.Sleep(2 * time.Second)
		assertReported(t, &causes)
		parent.Cancel()
		synctest.Wait()
		assertReported(t, &causes, context.Canceled)
		requireBalanced(t, p)
	})
}

func TestHelpersGiveUpAtTheirCallersTimeout(t *testing.T) {
	composers := append([]composer{viaCall}, submittingComposers...)
	eachPoolAndComposer(t, union(smallPools, roomyPools), composers, func(t *testing.T, kind poolKind, c composer) {
		s, elapsed := kind.make(t), startClock()
		parent := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			return c.run(ctx, s, pausing(time.Hour), pausing(time.Hour))
		}), executor.Timeout(time.Minute))
		assert.ErrorIs(t, errorOf(parent.Get(t.Context())), context.DeadlineExceeded)
		requireBalanced(t, s.Pool)
		assert.Equal(t, time.Minute, elapsed(), "what the helper waited for was cancelled")
	})
}

func TestTimeoutOfAnAwaitedTaskSparesTheWaiter(t *testing.T) {
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, unscheduledEntrances, func(t *testing.T, enter entrance) {
			s := kind.makeForOneTask(t)
			inTask(t, s.Pool, func(ctx context.Context) {
				var left journal[time.Duration]
				r := enter(ctx, s, timeLeft(&left, pausing(time.Hour)), executor.Timeout(time.Minute))
				assert.ErrorIs(t, r.wait(ctx), context.DeadlineExceeded)
				assert.Equal(t, []time.Duration{time.Minute}, left.all())
				assert.NoError(t, ctx.Err())
			})
		})
	})
}

func TestContextOfATimedTaskEndsWhenItReturns(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		var kept journal[context.Context]
		result, _ := enter.start(t.Context(), newScheduler(t, 1), func(ctx context.Context) error { kept.add(ctx); return nil }, executor.Timeout(time.Second))
		require.NoError(t, returned(t, result))
		ctx := kept.all()[0]
		assert.True(t, isClosed(ctx.Done()))
		synctest.Sleep(time.Minute)
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.ErrorContains(t, context.Cause(ctx), "returned")
	})
}

func TestTimeoutHoldsWhereverThePolicyRunsTheTask(t *testing.T) {
	eachBubble(t, map[string]executor.Policy{
		"run": executor.CallerRuns, "queue": disposals["queue"].dispose, "detach": disposals["detach"].dispose,
	}, func(t *testing.T, policy executor.Policy) {
		p, busy := saturatedPool(t, policy)
		var left journal[time.Duration]
		f := submit(t, p, yielding(0, timeLeft(&left, pausing(time.Hour))), executor.Timeout(time.Second))
		busy.open()
		assert.ErrorIs(t, errorOf(f.Get(t.Context())), context.DeadlineExceeded)
		assert.Equal(t, []time.Duration{time.Second}, left.all())
	})
}

func TestTimeoutHoldsForATaskThatWasHandedBack(t *testing.T) {
	eachBubble(t, union(errorlessEntrances, only(entrances, "Submit", "Group.Go", "SubmitKeyed", "Schedule")), func(t *testing.T, enter entrance) {
		s := newScheduler(t, 1, ignoreErrors())
		occupy(t, s.Pool, 1)
		var left journal[time.Duration]
		enter.start(t.Context(), s, timeLeft(&left, succeed), executor.Timeout(time.Second))
		back := s.ShutdownNow()
		require.Len(t, back, 1)
		synctest.Sleep(time.Minute)
		back[0].Detach()()
		assert.Equal(t, []time.Duration{time.Second}, left.all())
	})
}

func TestTimeoutShowsInTheContextThatHooksAndSetUpShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, seen := watchedScheduler(t, withWorkerIDs(), withTaskValues(), executor.WithHooks(executor.Hooks{
			BeforeExecute: func(info executor.TaskInfo) { info.Context.Done() },
		}))
		f := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			assert.Equal(t, []any{0, 1}, []any{ctx.Value(workerKey), ctx.Value(contextKey("span"))})
			return pausing(time.Hour)(ctx)
		}), executor.Timeout(time.Second))
		assert.ErrorIs(t, errorOf(f.Get(t.Context())), context.DeadlineExceeded)
		assert.Equal(t, time.Second, seen.after.all()[0].Run)
		assert.Equal(t, context.DeadlineExceeded, seen.before.all()[0].Context.Err())
	})
}

func TestAttemptThatTimesOutInAHelperIsRetried(t *testing.T) {
	composers := append([]composer{viaCall}, submittingComposers...)
	eachPoolAndComposer(t, smallPools, composers, func(t *testing.T, kind poolKind, c composer) {
		s := kind.make(t)
		through := func(fn action) action { return func(ctx context.Context) error { return c.run(ctx, s, fn) } }
		task := newScript(through(pausing(time.Hour)), through(pausing(time.Hour)), through(succeed))
		valueOf(t, submit(t, s.Pool, yielding(0, task.run), executor.Timeout(time.Minute), retryUpTo(3, time.Second)))
		task.assertStarts(t, 0, 61, 122)
	})
}

func TestJobThatTimesOutIsReported(t *testing.T) {
	eachBubble(t, union(periodicEntrances, only(entrances, "Schedule")), func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t)
		enter.start(t.Context(), s, pausing(time.Hour), executor.Timeout(time.Second))
		synctest.Sleep(time.Minute)
		assertReported(t, &seen.handled, context.DeadlineExceeded)
	})
}
