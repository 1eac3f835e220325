package tests

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestRetryAsksAfterEachErrorAndPausesAsTold(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t)
		task := newScript(nil, nil, nil, succeed)
		var asked journal[error]
		result, _ := enter.start(t.Context(), s, task.run, executor.Retry(func(attempt int, err error) (time.Duration, bool) {
			assert.Equal(t, attemptError(attempt), err)
			asked.add(err)
			return time.Duration(attempt) * time.Second, true
		}))
		assert.NoError(t, <-result)
		task.assertStarts(t, 0, 1, 3, 6)
		assertReported(t, &asked, attemptError(1), attemptError(2), attemptError(3))

		assert.EqualValues(t, 4, requireHooksAgree(t, s.Pool, seen).Accepted, "each attempt counts as a task")
		assertReported(t, errorsIn(&seen.after), attemptError(1), attemptError(2), attemptError(3), nil)
		assertReported(t, &seen.handled)
		for _, info := range seen.before.all() {
			assert.Zero(t, info.Wait, "a pause is no wait")
		}
	})
}

func TestRetryThatGivesUpLeavesTheLastError(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t)
		task := newScript()
		result, _ := enter.start(t.Context(), s, task.run, retryUpTo(3, time.Second))
		assert.Equal(t, attemptError(3), <-result)
		assert.Equal(t, 2*time.Second, task.elapsed(), "no pause follows the last attempt")
		assert.EqualValues(t, 3, requireHooksAgree(t, s.Pool, seen).Completed)
		for _, err := range seen.handled.all() {
			assert.ErrorIs(t, err, attemptError(3))
		}
	})
}

func TestRetryGivesTheFutureOnlyTheLastValue(t *testing.T) {
	for name, tc := range map[string]struct {
		last action
		want int
	}{
		"success": {succeed, 3},
		"error":   {nil, 3},
		"panic":   {acting(explode), 0},
	} {
		bubble(t, name, func(t *testing.T) {
			task := newScript(nil, nil, tc.last)
			f := submit(t, newFixed(t, 1, ignoreErrors()), func(ctx context.Context) (int, error) {
				err := task.run(ctx)
				return int(task.attempts.Load()), err
			}, retryUpTo(3, time.Second))
			got, _ := f.Get(t.Context())
			assert.Equal(t, tc.want, got)
		})
	}
}

func TestRetryTakesAnyPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		for _, pause := range []time.Duration{0, -time.Second, math.MinInt64} {
			task := newScript(nil, nil, succeed)
			valueOf(t, submit(t, p, yielding(0, task.run), retryEvery(pause)))
			task.assertStarts(t, 0, 0, 0)
		}
		synctest.Sleep(time.Hour)
		task := newScript()
		f := submit(t, p, yielding(0, task.run), retryEvery(math.MaxInt64))
		synctest.Sleep(10_000 * time.Hour)
		task.assertStarts(t, 0)
		assert.True(t, f.Cancel())
	})
}

func TestRetryIsNotAskedWithoutAnError(t *testing.T) {
	eachBubble(t, allEntrances, func(t *testing.T, enter entrance) {
		task := newScript(succeed)
		enter.start(t.Context(), newScheduler(t, 1), task.run, mustNotRetry(t))
		synctest.Sleep(time.Minute)
		task.assertStarts(t, 0)
	})
}

func TestRetryEndsWithACrash(t *testing.T) {
	each(t, entrances, func(t *testing.T, enter entrance) {
		each(t, map[string]int{"first attempt": 0, "later attempt": 2}, func(t *testing.T, failures int) {
			eachMishap(t, func(t *testing.T, m mishap) {
				s, seen := watchedScheduler(t)
				task := newScript(append(make([]action, failures), acting(m.happen))...)
				result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Second))
				assert.ErrorIs(t, <-result, m.err)
				stats := requireHooksAgree(t, s.Pool, seen)
				assert.EqualValues(t, failures+1, stats.Completed)
				assert.EqualValues(t, 1, stats.Panicked)
				assertReported(t, &seen.handled, m.err)
			})
		})
	})
}

func TestRetryFunctionThatCrashesEndsTheTask(t *testing.T) {
	each(t, entrances, func(t *testing.T, enter entrance) {
		eachMishap(t, func(t *testing.T, m mishap) {
			s, seen := watchedScheduler(t)
			task := newScript()
			result, _ := enter.start(t.Context(), s, task.run, executor.Retry(func(attempt int, _ error) (time.Duration, bool) {
				if attempt == 2 {
					m.happen()
				}
				return time.Second, true
			}))
			assert.ErrorIs(t, <-result, m.err)
			requireHooksAgree(t, s.Pool, seen)
			task.assertStarts(t, 0, 1)
			assertReported(t, &seen.handled, m.err)
			assert.Equal(t, 1, valueOf(t, submit(t, s.Pool, returning(1))))
		})
	})
}

func TestRetryFunctionMayUseThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, task := newFixed(t, 1), newScript()
		busy := occupy(t, p, 1)
		var f *executor.Future[int]
		f = submit(t, p, yielding(0, task.run), executor.Retry(func(attempt int, _ error) (time.Duration, bool) {
			callEverything(t, p)
			if attempt == 2 {
				f.Cancel()
			}
			return time.Second, attempt < 5
		}))
		busy.open()
		assert.Error(t, errorOf(f.Get(t.Context())))
		requireBalanced(t, p)
		assert.Equal(t, time.Second, task.elapsed())
	})
}

func TestOneRetryOptionCountsForEachTaskApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, shared := newFixed(t, 2), retryUpTo(3, time.Second)
		tasks := []*script{newScript(), newScript(), newScript()}
		for _, task := range tasks {
			submit(t, p, yielding(0, task.run), shared)
		}
		requireBalanced(t, p)
		for _, task := range tasks {
			task.assertStarts(t, 0, 1, 2)
		}
	})
}

func TestRetryPauseHoldsNoWorkerButHoldsOffWaitIdle(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s, task := newScheduler(t, 1), newScript(nil, succeed)
		result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Minute))
		stats := s.Stats()
		assert.Equal(t, []int{0, 0, 1}, []int{stats.Active, stats.Queued, stats.Delayed})
		idle := inBackground(func() error { return s.WaitIdle(t.Context()) })
		valueOf(t, submit(t, s.Pool, returning(0)))
		assert.Zero(t, task.elapsed())
		assertBlocked(t, idle)
		synctest.Sleep(time.Minute)
		assert.NoError(t, returned(t, idle))
		assert.NoError(t, returned(t, result))
	})
}

func TestRetryOutlastsEveryWorker(t *testing.T) {
	each(t, map[string]func(...executor.Option) (*executor.Pool, error){
		"NewCached": executor.NewCached, "NewAdaptive": executor.NewAdaptive, "NewSingle": executor.NewSingle,
	}, func(t *testing.T, construct func(...executor.Option) (*executor.Pool, error)) {
		eachBubble(t, unscheduledEntrances, func(t *testing.T, enter entrance) {
			p, task := newPreset(t, construct, executor.WithCoreTimeout()), newScript(nil, nil, succeed)
			result, _ := enter.start(t.Context(), asScheduler(p), task.run, retryEvery(time.Hour))
			synctest.Sleep(30 * time.Minute)
			assert.Zero(t, p.Stats().Workers)
			assert.NoError(t, <-result)
			task.assertStarts(t, 0, 3600, 7200)
		})
	})
}

func TestRetriedTaskWaitsItsTurn(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(10))
		var ran journal[string]
		task := newScript(lasting(time.Second, errBoom), acting(ran.adding("retried")))
		submit(t, p, yielding(0, task.run), retryEvery(0))
		synctest.Wait()
		require.NoError(t, p.Execute(func() { time.Sleep(time.Second); ran.add("earlier") }))
		synctest.Sleep(time.Second)
		require.NoError(t, p.Execute(ran.adding("later")))
		requireBalanced(t, p)
		assert.Equal(t, []string{"earlier", "retried", "later"}, ran.all())
	})
}

func TestRetriedTaskKeepsItsPriority(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s := newScheduler(t, 1, executor.WithQueue(executor.NewPriorityQueue(10)))
		var ran journal[int]
		enter.start(t.Context(), s, newScript(nil, acting(ran.adding(5))).run, executor.Priority(5), retryEvery(time.Second))
		keepBusy(t, s.Pool, time.Minute)
		for _, priority := range []int{1, 9} {
			require.NoError(t, s.Execute(ran.adding(priority), executor.Priority(priority)))
		}
		requireBalanced(t, s.Pool)
		assert.Equal(t, []int{9, 5, 1}, ran.all())
	})
}

func TestRetriedTaskIsNeverRefused(t *testing.T) {
	each(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
			p, task := newPool(t, 1, 1, kind.option(1), executor.WithPolicy(policy)), newScript(nil, succeed)
			f := submit(t, p, yielding(0, task.run), retryEvery(time.Second))
			synctest.Wait()
			keepBusy(t, p, time.Minute)
			if kind.name != synchronousKind.name {
				require.NoError(t, p.Execute(noop))
			}
			valueOf(t, f)
			task.assertStarts(t, 0, 60)
			stats := requireBalanced(t, p)
			assert.Zero(t, stats.Rejected+stats.Discarded)
		})
	})
}

func TestRetriedTaskThatDiscardOldestDropsEndsThere(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t, withBound(1), executor.WithPolicy(executor.DiscardOldest))
		task := newScript()
		result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Second))
		keepBusy(t, s.Pool, time.Minute)
		synctest.Sleep(time.Second)
		require.NoError(t, s.Execute(noop))
		assert.ErrorIs(t, returned(t, result), executor.ErrDiscarded)
		assert.EqualValues(t, 1, requireHooksAgree(t, s.Pool, seen).Discarded)
		task.assertStarts(t, 0)
	})
}

func TestRetryFollowsAnAttemptThatRanOnItsSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, busy := saturatedPool(t, executor.CallerRuns)
		task := newScript(nil, succeed)
		f := submit(t, p, yielding(0, task.run), retryEvery(time.Second))
		assert.Zero(t, task.elapsed(), "the submitter does not sit out the pause")
		time.AfterFunc(time.Minute, busy.open)
		valueOf(t, f)
		task.assertStarts(t, 0, 60)
		requireBalanced(t, p)
	})
}

func TestDetachedTaskRunsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, disposals["detach"].dispose)
		f := submit(t, p, yielding(0, newScript().run), mustNotRetry(t))
		assert.Equal(t, attemptError(1), settledErr(t, f))
	})
}

func TestRetryEndsAtOnceInItsPause(t *testing.T) {
	each(t, map[string]time.Duration{"first pause": 0, "third pause": 2}, func(t *testing.T, pauses time.Duration) {
		eachIntervention(t, func(t *testing.T, enter entrance, in intervention) {
			s, seen := watchedScheduler(t)
			task := newScript()
			result, interrupt := in.start(t, enter, s, task.run, retryEvery(time.Hour))
			synctest.Sleep(pauses*time.Hour + time.Second)
			interrupt()
			want := context.Canceled
			if errors.Is(in.cause, executor.ErrStopped) {
				want = executor.ErrStopped
			}
			assert.ErrorIs(t, returned(t, result), want)
			stats := requireHooksAgree(t, s.Pool, seen)
			assert.Equal(t, []uint64{uint64(pauses) + 1, 1, 0}, []uint64{stats.Completed, stats.Canceled, uint64(stats.Delayed)})
			assert.Equal(t, pauses*time.Hour+time.Second, task.elapsed())
		})
	})
}

func TestRetryEndsWhileItWaitsForAWorker(t *testing.T) {
	eachIntervention(t, func(t *testing.T, enter entrance, in intervention) {
		s, seen := watchedScheduler(t)
		task := newScript()
		result, interrupt := in.start(t, enter, s, task.run, retryEvery(time.Second))
		busy := occupy(t, s.Pool, 1)
		synctest.Sleep(time.Minute)
		require.Equal(t, 1, s.Stats().Queued)
		interrupt()
		assert.Error(t, returned(t, result))
		assert.Zero(t, s.Stats().Queued)
		busy.open()
		requireHooksAgree(t, s.Pool, seen)
		task.assertStarts(t, 0)
	})
}

func TestInterruptedAttemptIsTheLast(t *testing.T) {
	each(t, map[string]int{"first attempt": 0, "later attempt": 2}, func(t *testing.T, failures int) {
		eachIntervention(t, func(t *testing.T, enter entrance, in intervention) {
			s, seen := watchedScheduler(t)
			var causes journal[error]
			task := newScript(append(make([]action, failures), recording(&causes, windingDown(time.Second)))...)
			result, interrupt := in.start(t, enter, s, task.run, retryEvery(time.Second))
			synctest.Sleep(time.Minute)
			interrupt()
			assertBlocked(t, result)
			synctest.Sleep(time.Second)
			assert.Error(t, returned(t, result))
			assertReported(t, &causes, in.cause)
			assert.EqualValues(t, failures+1, requireHooksAgree(t, s.Pool, seen).Accepted)
		})
	})
}

func TestRetryEndsAtTheSubmittersDeadline(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		task := newScript()
		result, _ := enter.start(endingAfter(t, 90*time.Second), newScheduler(t, 1), task.run, retryEvery(time.Minute))
		assert.ErrorIs(t, <-result, context.DeadlineExceeded)
		assert.Equal(t, 90*time.Second, task.elapsed())
		task.assertStarts(t, 0, 60)
	})
}

func TestCancelTellsWhetherItKeptAnAttemptFromStarting(t *testing.T) {
	eachBubble(t, cancelableEntrances, func(t *testing.T, enter entrance) {
		s := newScheduler(t, 1, ignoreErrors())
		_, cancel := enter.start(t.Context(), s, newScript().run, retryEvery(time.Second))
		assert.True(t, cancel(), "in a pause")
		assert.False(t, cancel(), "a second time")

		result, cancel := enter.start(t.Context(), s, newScript(nil, lasting(time.Minute, nil)).run, retryEvery(0))
		assert.False(t, cancel(), "during an attempt")
		assert.NoError(t, <-result)
	})
}

func TestCancelOfALaterAttemptReachesItsWork(t *testing.T) {
	eachBubble(t, cancelableEntrances, func(t *testing.T, enter entrance) {
		s := newScheduler(t, 2, ignoreErrors())
		var causes journal[error]
		task := newScript(nil, func(ctx context.Context) error {
			assert.NoError(t, s.ExecuteContext(ctx, ignoring(recording(&causes, windingDown(0)))))
			return windingDown(0)(ctx)
		})
		_, cancel := enter.start(t.Context(), s, task.run, retryEvery(0))
		cancel()
		synctest.Wait()
		assertReported(t, &causes, context.Canceled)
	})
}

func TestRetryOutlivesTheTaskThatSubmittedIt(t *testing.T) {
	each(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		eachBubble(t, only(entrances, "Submit", "Group.Go", "SubmitKeyed", "SubmitAfter", "Schedule"), func(t *testing.T, enter entrance) {
			s, task := newScheduler(t, 2), newScript(nil, nil, func(ctx context.Context) error {
				assert.Equal(t, 7, ctx.Value(requestKey))
				return ctx.Err()
			})
			var r receipt
			_, err := executor.Call(context.WithValue(t.Context(), requestKey, 7), s.Pool, yielding(0, func(ctx context.Context) error {
				r = enter(wrap(t, ctx), s, task.run, retryEvery(time.Minute))
				return pausing(time.Second)(ctx)
			}))
			require.NoError(t, err)
			assert.NoError(t, r.wait(t.Context()))
			task.assertStarts(t, 0, 60, 120)
		})
	})
}

func TestEachAttemptHasAContextOfItsOwn(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s := newScheduler(t, 2)
		var first context.Context
		var work journal[error]
		result, _ := enter.start(t.Context(), s, newScript(func(ctx context.Context) error {
			first = ctx
			assert.NoError(t, s.ExecuteContext(ctx, ignoring(recording(&work, pausing(time.Minute)))))
			return errBoom
		}, func(ctx context.Context) error {
			assert.ErrorIs(t, first.Err(), context.Canceled)
			return ctx.Err()
		}).run, retryUpTo(2, time.Second))
		assert.NoError(t, <-result)
		requireBalanced(t, s.Pool)
		assertReported(t, &work, nil)
	})
}

func TestShutdownLetsTheLastErrorStand(t *testing.T) {
	for name, tc := range map[string]struct {
		second action
		want   error
		took   time.Duration
	}{
		"in a pause":        {nil, attemptError(2), 90 * time.Second},
		"during an attempt": {lasting(time.Minute, errBoom), errBoom, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, entrances, func(t *testing.T, enter entrance) {
				s, seen := watchedScheduler(t)
				task := newScript(nil, tc.second)
				result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Minute))
				synctest.Sleep(90 * time.Second)
				require.NoError(t, s.Close())
				assert.Equal(t, tc.want, returned(t, result))
				assert.Equal(t, tc.took, task.elapsed())
				assert.Zero(t, requireHooksAgree(t, s.Pool, seen).Rejected)
				task.assertStarts(t, 0, 60)
			})
		})
	}
}

func TestShutdownLeavesNoPauseAfterAnAttemptThatWasWaitingForAWorker(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		s, seen := watchedScheduler(t)
		task := newScript()
		result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Second))
		keepBusy(t, s.Pool, time.Minute)
		synctest.Sleep(2 * time.Second)
		require.NoError(t, s.Close())
		assert.Equal(t, attemptError(task.attempts.Load()), returned(t, result))
		assert.Equal(t, time.Minute, task.elapsed())
		requireHooksAgree(t, s.Pool, seen)
	})
}

func TestShutdownNowHandsBackATaskInItsPause(t *testing.T) {
	eachBubble(t, union(cancelableEntrances, only(entrances, "Group.Go")), func(t *testing.T, enter entrance) {
		s, task := newScheduler(t, 1, ignoreErrors()), newScript()
		result, _ := enter.start(t.Context(), s, task.run, retryEvery(time.Minute))
		back := s.ShutdownNow()
		require.Len(t, back, 1)
		assert.ErrorIs(t, returned(t, result), executor.ErrStopped)
		run := back[0].Detach()
		run()
		run()
		synctest.Sleep(time.Hour)
		task.assertStarts(t, 0, 0)
	})
}

func TestEachRunOfAJobHasAttemptsOfItsOwn(t *testing.T) {
	for name, starts := range map[string][]time.Duration{
		"ScheduleAtFixedRate":    {0, 60, 120, 3600, 3660},
		"ScheduleOn":             {0, 60, 120, 3600, 3660},
		"ScheduleWithFixedDelay": {0, 60, 120, 3720, 3780},
	} {
		bubble(t, name, func(t *testing.T) {
			s, seen := watchedScheduler(t)
			task := newScript(nil, nil, nil, nil, succeed)
			result, _ := periodicEntrances[name].start(t.Context(), s, task.run, retryUpTo(3, time.Minute))
			synctest.Sleep(90 * time.Minute)
			task.assertStarts(t, starts...)
			assertReported(t, &seen.handled, attemptError(3))
			assertBlocked(t, result)
			assert.Equal(t, 1, requireHooksAgree(t, s.Pool, seen).Delayed)
		})
	}
}

func TestRunsOfAJobDoNotOverlapItsAttempts(t *testing.T) {
	eachBubble(t, periodicEntrances, func(t *testing.T, enter entrance) {
		task := newScript(nil, succeed, succeed, succeed)
		enter.start(t.Context(), newScheduler(t, 2), task.run, retryEvery(150*time.Minute))
		synctest.Sleep(149 * time.Minute)
		task.assertStarts(t, 0)
		synctest.Sleep(62 * time.Minute)
		assert.Greater(t, task.attempts.Load(), int32(2), "the job goes on")
	})
}

func TestJobEndsAtOnceInAPause(t *testing.T) {
	for name, ending := range jobEndings {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, map[string]int{"first pause": 1, "third pause": 3}, func(t *testing.T, attempts int) {
				s, seen := watchedScheduler(t)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				job, err := s.ScheduleAtFixedRate(ctx, 0, time.Hour, newScript().run, retryEvery(time.Minute))
				require.NoError(t, err)
				synctest.Sleep(time.Duration(attempts)*time.Minute - time.Second)
				ending.end(t, jobUnderTest{s.Pool, job, cancel})
				synctest.Wait()
				assert.ErrorIs(t, endedErr(t, job), ending.want)
				stats := requireHooksAgree(t, s.Pool, seen)
				assert.EqualValues(t, attempts, stats.Completed)
				assert.Zero(t, stats.Delayed)
			})
		})
	}
}

func TestRetriedMemberKeepsItsPlaceUnderTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, first, second := executor.NewGroup(newFixed(t, 4)), newScript(nil, nil, succeed), newScript(succeed)
		g.SetLimit(1)
		g.Go(t.Context(), first.run, retryEvery(time.Minute))
		synctest.Wait()
		assert.False(t, g.TryGo(t.Context(), acting(mustNotRun(t))))
		g.Go(t.Context(), second.run)
		assert.NoError(t, g.Wait(t.Context()), "the group sees only the last attempt")
		second.assertStarts(t, 120)
	})
}

func TestGroupThatEndsEarlyEndsThePausesOfItsMembers(t *testing.T) {
	for name, tc := range map[string]struct {
		sibling action
		want    error
		took    time.Duration
	}{
		"a member fails": {lasting(90*time.Second, errBoom), errBoom, 90 * time.Second},
		"Wait gives up":  {succeed, context.DeadlineExceeded, 100 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			p, task := newFixed(t, 2), newScript()
			g := executor.NewGroup(p)
			g.Go(t.Context(), task.run, retryEvery(time.Minute))
			g.Go(t.Context(), tc.sibling)
			assert.Equal(t, tc.want, g.Wait(endingAfter(t, 100*time.Second)))
			assert.EqualValues(t, 1, requireBalanced(t, p).Canceled)
			assert.Equal(t, tc.took, task.elapsed())
		})
	}
}

func TestLaterAttemptOfAMemberIsStillAMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, added := executor.NewGroup(newFixed(t, 2)), newScript(succeed)
		g.SetLimit(1)
		g.Go(t.Context(), newScript(nil, func(ctx context.Context) error {
			assertInvalid(t, g.Wait(ctx), "itself")
			g.Go(ctx, added.run)
			return pausing(time.Second)(ctx)
		}).run, retryUpTo(2, time.Second))
		assert.NoError(t, g.Wait(endingAfter(t, time.Hour)))
		added.assertStarts(t, 2)
	})
}

func TestLaterAttemptCannotWaitForItsOwnFuture(t *testing.T) {
	eachBubble(t, only(entrances, "Submit", "SubmitKeyed", "SubmitAfter"), func(t *testing.T, enter entrance) {
		own := make(chan receipt, 1)
		r := enter(endingAfter(t, time.Hour), newScheduler(t, 1), newScript(nil, func(ctx context.Context) error {
			return (<-own).wait(ctx)
		}).run, retryUpTo(2, time.Second))
		own <- r
		assertInvalid(t, r.wait(t.Context()), "itself")
	})
}

func TestTaskCanWaitForARetriedOneOnItsOnlyWorker(t *testing.T) {
	each(t, map[string]time.Duration{"no pause": 0, "pauses": time.Minute}, func(t *testing.T, pause time.Duration) {
		each(t, smallPools, func(t *testing.T, kind poolKind) {
			eachBubble(t, unscheduledEntrances, func(t *testing.T, enter entrance) {
				s := kind.makeForOneTask(t)
				retried := func(last action) action {
					return func(ctx context.Context) error {
						return enter(ctx, s, newScript(nil, nil, last).run, retryUpTo(3, pause)).wait(ctx)
					}
				}
				elapsed := startClock()
				assert.NoError(t, errorOf(submitAndGet(endingAfter(t, time.Hour), s.Pool, yielding(0, retried(retried(succeed))))))
				assert.GreaterOrEqual(t, elapsed(), 4*pause)
				assert.Less(t, elapsed(), 4*pause+time.Minute)
			})
		})
	})
}

func TestWaitThatGivesUpInAPauseLeavesTheTaskAlone(t *testing.T) {
	eachBubble(t, only(entrances, "Submit", "AsCompleted", "SubmitKeyed"), func(t *testing.T, enter entrance) {
		s, task := newScheduler(t, 1), newScript(nil, succeed)
		var r receipt
		inTask(t, s.Pool, func(ctx context.Context) {
			r = enter(ctx, s, task.run, retryEvery(time.Minute))
			assert.ErrorIs(t, r.wait(within(ctx, t, time.Second)), context.DeadlineExceeded)
		})
		assert.NoError(t, r.wait(t.Context()))
		task.assertStarts(t, 0, 60)
	})
}

func TestAttemptThatAWaitRunsIsOnTheWaitersTime(t *testing.T) {
	eachBubble(t, only(entrances, "Submit", "AsCompleted", "Group.Go", "SubmitKeyed"), func(t *testing.T, enter entrance) {
		s, task := newScheduler(t, 1), newScript(nil, windingDown(0))
		inTask(t, s.Pool, func(ctx context.Context) {
			r := enter(ctx, s, task.run, retryEvery(time.Second))
			assert.ErrorIs(t, r.wait(within(ctx, t, time.Minute)), context.DeadlineExceeded)
		})
		requireBalanced(t, s.Pool)
		assert.Equal(t, time.Minute, task.elapsed())
		task.assertStarts(t, 0, 1)
	})
}

func TestRetryWorksOnEveryGovernedPool(t *testing.T) {
	each(t, governances, func(t *testing.T, govern governance) {
		eachBubble(t, unscheduledEntrances, func(t *testing.T, enter entrance) {
			s := asScheduler(newPool(t, 1, 1, govern(t, 4)...))
			ctx := within(asTenant("a", 1), t, time.Hour)
			retried := func(ctx context.Context) error {
				return enter(ctx, s, newScript(nil, lasting(time.Second, errBoom), succeed).run, retryEvery(time.Second)).wait(ctx)
			}
			assert.NoError(t, retried(ctx), "from outside")
			assert.NoError(t, errorOf(submitAndGet(ctx, s.Pool, yielding(0, retried))), "from a task")
			assert.EqualValues(t, 7, requireBalanced(t, s.Pool).Completed)
		})
	})
}

func TestDueRetryOfAPeriodicJobIsNeitherDiscardedNorRunAfterShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1, withBound(1), executor.WithPolicy(executor.DiscardOldest), ignoreErrors())
		var attempts journal[error]
		job, err := s.ScheduleAtFixedRate(t.Context(), 0, time.Hour, recording(&attempts, lasting(0, errBoom)), retryEvery(time.Second))
		require.NoError(t, err)
		synctest.Wait()
		keepBusy(t, s.Pool, time.Minute)
		synctest.Sleep(2 * time.Second)
		require.NoError(t, errors.Join(s.Execute(noop), s.Execute(noop)))
		assert.NoError(t, job.Err())

		require.NoError(t, s.Close())
		assert.Len(t, attempts.all(), 1)
		assert.ErrorIs(t, job.Err(), executor.ErrShutdown)
	})
}

func TestPauseEndsWithItsContextWithNobodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		f, err := executor.Submit(ctx, newFixed(t, 1), yielding(0, lasting(0, errBoom)), retryEvery(time.Hour))
		require.NoError(t, err)
		synctest.Wait()
		cancel()
		synctest.Wait()
		assert.ErrorIs(t, settledErr(t, f), context.Canceled)
	})
}
