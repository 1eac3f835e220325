package tests

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// seasonedPool has one worker, sheds, and has seen that tasks take a second.
func seasonedPool(t *testing.T, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p := newFixed(t, 1, append(opts, executor.WithShedding())...)
	for range 40 {
		keepBusy(t, p, time.Second)
		synctest.Sleep(time.Second)
	}
	return p
}

// busyForAMinute is a seasonedPool with sixty more such tasks. The journal has an entry for each that has run.
func busyForAMinute(t *testing.T, opts ...executor.Option) (*executor.Pool, *journal[int]) {
	t.Helper()
	p, ran := seasonedPool(t, opts...), new(journal[int])
	for n := range 60 {
		require.NoError(t, p.Execute(func() { time.Sleep(time.Second); ran.add(n) }))
		synctest.Wait()
	}
	return p, ran
}

func assertShed(t *testing.T, err error) {
	t.Helper()
	assert.ErrorIs(t, err, executor.ErrSaturated)
	assert.ErrorContains(t, err, "deadline")
}

func TestTaskThatWouldMissItsDeadlineIsRefusedAtOnce(t *testing.T) {
	eachQueue(t, append(slices.Clone(holdingKinds), fairKinds...), func(t *testing.T, kind queueKind) {
		p, ran := busyForAMinute(t, kind.option(200))
		elapsed := startClock()
		assertShed(t, p.ExecuteContext(endingAfter(t, 50*time.Second), ignoring(acting(mustNotRun(t)))))
		assert.Zero(t, elapsed())
		assert.NoError(t, viaGet.run(endingAfter(t, 80*time.Second), asScheduler(p), lasting(time.Second, nil)))
		assert.EqualValues(t, 1, requireBalanced(t, p).Rejected)
		assert.Equal(t, span(0, 59), ran.all())
	})
}

func TestFullQueueIsNotBlamedOnTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := busyForAMinute(t, withBound(59))
		err := p.ExecuteContext(endingAfter(t, time.Hour), ignoring(succeed))
		require.ErrorIs(t, err, executor.ErrSaturated)
		assert.NotContains(t, err.Error(), "deadline")
	})
}

func TestPolicyAnswersForAShedTask(t *testing.T) {
	want := map[string]error{
		"Abort": executor.ErrSaturated, "CallerRuns": nil, "Block": context.DeadlineExceeded,
		"Discard": executor.ErrDiscarded, "DiscardOldest": executor.ErrDiscarded,
	}
	for name, policy := range builtInPolicies {
		for _, c := range []composer{viaGet, viaCall} {
			bubble(t, name+"/"+c.name, func(t *testing.T) {
				p, ran := busyForAMinute(t, executor.WithPolicy(policy))
				assert.ErrorIs(t, c.run(endingAfter(t, 5*time.Second), asScheduler(p), succeed), want[name])
				requireBalanced(t, p)
				assert.Len(t, ran.all(), 60, "no accepted task is dropped for it")
			})
		}
	}
}

func TestTaskThatCanStartNowIsNeverShed(t *testing.T) {
	// The deadline is far shorter than any task that the pool has seen.
	ways := map[string]starter{}
	for _, c := range []composer{viaGet, viaCall, viaGroup, viaInvokeAll, viaInvokeAny, viaMap, viaFor} {
		ways[c.name] = func(ctx context.Context, s *executor.ScheduledPool, fn action) error { return c.run(ctx, s, fn) }
	}
	eachBubble(t, union(ways, only(starters, "ExecuteContext", "Keyed")), func(t *testing.T, start starter) {
		p := seasonedPool(t)
		assert.NoError(t, start(endingAfter(t, time.Millisecond), asScheduler(p), succeed), "on an idle worker")
		synctest.Wait()
		occupy(t, p, 1)
		require.NoError(t, p.Resize(2, 2))
		assert.NoError(t, start(endingAfter(t, time.Millisecond), asScheduler(p), succeed), "on a new core worker")
		synctest.Wait()
		assert.Zero(t, p.Stats().Rejected)
	})
}

func TestPoolGrowsRatherThanShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := busyForAMinute(t)
		require.NoError(t, p.Resize(1, 2))
		assert.NoError(t, viaGet.run(endingAfter(t, 5*time.Second), asScheduler(p), succeed))
	})
}

func TestTaskWhoseContextCannotEndIsNeverShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := seasonedPool(t)
		impatient := traffic{perSecond: 3, length: time.Minute, patience: 5 * time.Second, hangsUp: true}
		require.Positive(t, impatient.send(viaCall.through(p, pausing(time.Second))).refused)
		for _, ctx := range []context.Context{context.Background(), context.WithoutCancel(endingAfter(t, time.Second))} {
			executeAs(ctx, t, p, 100, func() { time.Sleep(time.Second) })
		}
	})
}

func TestSheddingCountsOnlyTheTasksThatWouldGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := busyForAMinute(t, executor.WithQueue(executor.NewPriorityQueue(100)))
		ctx := endingAfter(t, 5*time.Second)
		assertShed(t, errorOf(executor.Call(ctx, p, returning(0), executor.Priority(-1))))
		assert.NoError(t, errorOf(executor.Call(ctx, p, returning(0), executor.Priority(1))))
	})
}

func TestSheddingFollowsResize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := busyForAMinute(t)
		ctx := endingAfter(t, 20*time.Second)
		assertShed(t, viaGet.run(ctx, asScheduler(p), succeed))
		require.NoError(t, p.Resize(10, 10))
		synctest.Wait()
		assert.NoError(t, viaGet.run(ctx, asScheduler(p), succeed))
	})
}

func TestHelpersAreRefusedATaskThatWouldMissItsDeadline(t *testing.T) {
	each(t, only(builtInPolicies, "Abort", "Block", "CallerRuns"), func(t *testing.T, policy executor.Policy) {
		eachComposer(t, append(slices.Clone(submittingComposers), viaKeyed), func(t *testing.T, c composer) {
			p, _ := busyForAMinute(t, executor.WithPolicy(policy))
			elapsed := startClock()
			assertShed(t, c.run(endingAfter(t, 5*time.Second), asScheduler(p), acting(mustNotRun(t))))
			assert.Zero(t, elapsed())
			assert.EqualValues(t, 1, requireBalanced(t, p).Rejected)
		})
	})
}

func TestHelpersWithNoDeadlineWaitForRoom(t *testing.T) {
	eachComposer(t, append(slices.Clone(submittingComposers), viaKeyed), func(t *testing.T, c composer) {
		p := seasonedPool(t)
		impatient := traffic{perSecond: 3, length: time.Minute, patience: 5 * time.Second, hangsUp: true}
		require.Positive(t, impatient.send(viaCall.through(p, pausing(time.Second))).refused)
		executeAs(context.Background(), t, p, 20, func() { time.Sleep(time.Second) })
		assertShed(t, p.ExecuteContext(t.Context(), ignoring(succeed)))
		assert.NoError(t, c.run(t.Context(), asScheduler(p), succeed, succeed))
	})
}

func TestKeyedShedsByTheWaitOfItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := seasonedPool(t)
		require.NoError(t, p.Resize(4, 4))
		k, ctx := executor.NewKeyed[string](p, 100), endingAfter(t, 10*time.Second)
		for range 30 {
			executeKeyed(t, k, "hot", func() { time.Sleep(time.Second) })
		}
		synctest.Wait()
		assertShed(t, k.ExecuteContext(ctx, "hot", ignoring(succeed)))
		assert.NoError(t, k.ExecuteContext(ctx, "cold", ignoring(succeed)))
		requireBalanced(t, p)
	})
}

func TestPartsOfARunningTaskAreNotShed(t *testing.T) {
	eachComposer(t, append(slices.Clone(submittingComposers), viaCall), func(t *testing.T, c composer) {
		p := seasonedPool(t)
		assert.NoError(t, viaGet.run(endingAfter(t, 5*time.Second), asScheduler(p), func(ctx context.Context) error {
			executeAs(context.Background(), t, p, 60, func() { time.Sleep(time.Second) })
			return c.run(ctx, asScheduler(p), succeed, succeed)
		}))
	})
}

func TestScheduledTaskIsNotJudgedByTheQueueOfToday(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1, executor.WithShedding())
		executeAs(context.Background(), t, s.Pool, 70, func() { time.Sleep(time.Second) })
		synctest.Sleep(10 * time.Second)
		job, err := s.Schedule(endingAfter(t, 64*time.Second), 63*time.Second, succeed)
		require.NoError(t, err)
		<-job.Done()
		assert.NoError(t, job.Err())
	})
}

func TestSheddingKeepsGoodputAtTwiceCapacity(t *testing.T) {
	const workers, run, length = 8, 100 * time.Millisecond, 30 * time.Second
	const capacity = float64(workers * time.Second / run)
	for name, hangsUp := range map[string]bool{"deadlines": false, "callers hang up": true} {
		for _, c := range []composer{viaCall, viaGet} {
			bubble(t, name+"/"+c.name, func(t *testing.T) {
				request := c.through(newFixed(t, workers, executor.WithShedding()), pausing(run))
				got := traffic{perSecond: 2 * capacity, length: length, patience: 4 * run, hangsUp: hangsUp}.send(request)
				assert.GreaterOrEqual(t, got.served, 0.95*capacity*length.Seconds(), "%+v", got)
				assert.Less(t, got.late, 0.02*got.offered(), "%+v", got)

				calm := traffic{perSecond: 0.7 * capacity, length: length / 3, patience: 4 * run, hangsUp: hangsUp}.send(request)
				assert.Greater(t, calm.served, 0.98*calm.offered(), "%+v", calm)
			})
		}
	}
}

func TestLastingOverloadKeepsWaitsShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const patience = 3 * time.Second
		p, waits := newFixed(t, 2, executor.WithShedding()), new(journal[time.Duration])
		traffic{perSecond: 40, length: 20 * time.Second, patience: patience}.send(func(ctx context.Context) error {
			waited := startClock()
			return viaCall.run(ctx, asScheduler(p), acting(func() { waits.add(waited()); time.Sleep(100 * time.Millisecond) }))
		})
		all := waits.all()
		assert.Less(t, slices.Max(all[len(all)/2:]), patience/2)
	})
}
