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

func TestAcceptedTaskFinishesItsJobDuringShutdown(t *testing.T) {
	each(t, wrappers, func(t *testing.T, wrap wrapper) {
		eachPoolAndComposer(t, union(smallPools, roomyPools), submittingComposers, func(t *testing.T, kind poolKind, c composer) {
			// The tasks are still waiting, or one of them is waiting for room, or the other workers have left.
			for _, closeAfter := range []time.Duration{0, 1500 * time.Millisecond} {
				s := kind.make(t, withBound(2))
				var leaves atomic.Int32
				tree := nest(s, []composer{c}, 2, 4, acting(func() { time.Sleep(time.Second); leaves.Add(1) }))
				keepBusy(t, s.Pool, time.Second)
				f := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
					time.Sleep(time.Millisecond)
					return tree(wrap(t, ctx))
				}))
				synctest.Sleep(closeAfter)
				require.NoError(t, s.Close())
				assert.NoError(t, settledErr(t, f))
				assert.EqualValues(t, 16, leaves.Load())
				assert.Zero(t, requireBalanced(t, s.Pool).Rejected)
			}
		})
	})
}

func TestEveryKindOfTaskFinishesItsJobDuringShutdown(t *testing.T) {
	eachBubble(t, starters, func(t *testing.T, start starter) {
		s := newScheduler(t, 1)
		var result journal[error]
		require.NoError(t, start(t.Context(), s, recording(&result, func(ctx context.Context) error {
			time.Sleep(time.Hour)
			return viaGroup.run(ctx, s, succeed, succeed)
		})))
		synctest.Sleep(time.Minute)
		require.NoError(t, s.Close())
		assert.Equal(t, []error{nil}, result.all())
	})
}

func TestJobThatIsFinishedDuringShutdownUsesEveryWorker(t *testing.T) {
	eachBubble(t, roomyPools, func(t *testing.T, kind poolKind) {
		s, elapsed := kind.make(t), startClock()
		var running gauge
		member := running.during(time.Second)
		inTask(t, s.Pool, func(ctx context.Context) {
			beginShutdown(s.Pool)
			for range 2 {
				assert.NoError(t, viaGroup.run(ctx, s, slices.Repeat([]action{member}, kind.workers)...))
				synctest.Wait()
				assert.Equal(t, kind.workers, s.Stats().Workers, "the workers stay for the next step")
			}
		})
		require.NoError(t, s.Close())
		assert.Equal(t, 2*time.Second, elapsed())
		assert.Equal(t, kind.workers, running.peak())
	})
}

func TestRunningTasksOtherSubmissionsAreRefusedDuringShutdown(t *testing.T) {
	eachBubble(t, refusableStarters, func(t *testing.T, start starter) {
		s := newScheduler(t, 2)
		inTask(t, s.Pool, func(ctx context.Context) {
			beginShutdown(s.Pool)
			assert.Equal(t, executor.ErrShutdown, start(ctx, s, acting(mustNotRun(t))))
			assert.NoError(t, viaGroup.run(ctx, s, succeed))
			assert.Equal(t, executor.ErrShutdown, s.Execute(mustNotRun(t)), "a job in progress does not reopen the pool")
		})
		assert.EqualValues(t, 2, requireBalanced(t, s.Pool).Rejected)
	})
}

func TestOnlyARunningTaskOfThePoolUsesHelpersDuringShutdown(t *testing.T) {
	each(t, outsiders, func(t *testing.T, outsider func(*testing.T, *executor.Pool) context.Context) {
		eachComposer(t, submittingComposers, func(t *testing.T, c composer) {
			s := newScheduler(t, 2)
			ctx := outsider(t, s.Pool)
			insider, _ := runningTask(t.Context(), t, s.Pool)
			beginShutdown(s.Pool)
			assert.NoError(t, c.run(insider, s, succeed))
			assert.ErrorIs(t, c.run(ctx, s, acting(mustNotRun(t))), executor.ErrShutdown)
		})
	})
}

func TestNoJobIsFinishedAfterShutdownNow(t *testing.T) {
	eachComposer(t, submittingComposers, func(t *testing.T, c composer) {
		s := newScheduler(t, 2)
		inTask(t, s.Pool, func(ctx context.Context) {
			s.ShutdownNow()
			assert.ErrorIs(t, c.run(context.WithoutCancel(ctx), s, acting(mustNotRun(t))), executor.ErrShutdown)
		})
	})
}

func TestShutdownNowEndsTheWaitForRoomOfAJobThatIsBeingFinished(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		g, first := heldGroup(t, p)
		ctx, _ := runningTask(t.Context(), t, p)
		beginShutdown(p)
		added := inBackground(func() error { g.Go(context.WithoutCancel(ctx), acting(mustNotRun(t))); return nil })
		assertBlocked(t, added)
		p.ShutdownNow()
		require.NoError(t, returned(t, added))
		first.open()
		assert.ErrorIs(t, g.Wait(t.Context()), executor.ErrShutdown)
	})
}

func TestRunningTaskDoesNotWaitAtAFullKeyedDuringShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		add := producers["Keyed"](p)
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, add(ctx, succeed))
			beginShutdown(p)
			assert.Equal(t, executor.ErrShutdown, add(ctx, acting(mustNotRun(t))))
			assert.Zero(t, p.Stats().Completed, "nothing was run to make room")
		})
	})
}

func TestShutdownNowLetsGoOfTheWorkersThatWereKeptForAJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, rest := newScheduler(t, 2), newGate(t)
		submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			time.Sleep(time.Second)
			defer rest.wait()
			return viaInvokeAll.run(ctx, s, succeed)
		}))
		beginShutdown(s.Pool)
		synctest.Sleep(time.Minute)
		require.Equal(t, 1, s.Stats().Idle)
		s.ShutdownNow()
		assert.Zero(t, s.Stats().Idle)
	})
}
