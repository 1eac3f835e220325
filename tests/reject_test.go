package tests

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestAbortRefusesEveryFormOfSubmission(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, g := fullPool(t, kind, executor.Abort)
		assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrSaturated)
		assert.ErrorIs(t, p.ExecuteContext(t.Context(), func(context.Context) { mustNotRun(t)() }), executor.ErrSaturated)
		f, err := executor.Submit(t.Context(), p, calling(mustNotRun(t)))
		assert.ErrorIs(t, err, executor.ErrRejected)
		assert.Nil(t, f)

		g.open()
		assert.EqualValues(t, 3, requireBalanced(t, p).Rejected)
		assert.NoError(t, p.Execute(noop))
	})
}

func TestCallerRunsRunsOnTheSubmitter(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, g := fullPool(t, kind, executor.CallerRuns, withWorkerIDs())
		before := p.Stats()
		var taskCtx context.Context
		f, err := executor.Submit(context.WithValue(t.Context(), requestKey, "r1"), p, func(ctx context.Context) (string, error) {
			taskCtx = ctx
			return goroutineID(), ctx.Err()
		})
		require.NoError(t, err)
		require.NoError(t, settledErr(t, f))
		assert.Equal(t, goroutineID(), valueOf(t, f))
		assert.Equal(t, "r1", taskCtx.Value(requestKey))
		assert.Nil(t, taskCtx.Value(workerKey), "no worker ran it")
		assert.Error(t, taskCtx.Err(), "the context ends with the task")

		before.Accepted++
		before.Completed++
		assert.Equal(t, before, p.Stats())
		g.open()
		requireBalanced(t, p)
	})
}

func TestWaitsCoverATaskThatItsCallerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, worker := saturatedPool(t, executor.CallerRuns)
		caller := newGate(t)
		submitted := executeInBackground(p, caller.wait)
		synctest.Wait()
		worker.open()

		idle := inBackground(func() error { return p.WaitIdle(t.Context()) })
		assertBlocked(t, idle)
		closed := inBackground(p.Close)
		assertBlocked(t, closed)
		assert.Equal(t, executor.StateShutdown, p.State())

		caller.open()
		for _, result := range []<-chan error{submitted, idle, closed} {
			assert.NoError(t, returned(t, result))
		}
	})
}

func TestShutdownNowInterruptsATaskThatItsCallerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.CallerRuns)
		var cause error
		submitted := inBackground(func() error {
			return p.ExecuteContext(t.Context(), func(ctx context.Context) { <-ctx.Done(); cause = context.Cause(ctx) })
		})
		assertBlocked(t, submitted)
		assert.Empty(t, p.ShutdownNow())
		require.NoError(t, returned(t, submitted))
		assert.ErrorIs(t, cause, executor.ErrStopped)
	})
}

func TestDiscardDropsTheNewTask(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, g := fullPool(t, kind, executor.Discard)
		require.NoError(t, p.Execute(mustNotRun(t)))
		f := submit(t, p, calling(mustNotRun(t)))
		assert.ErrorIs(t, settledErr(t, f), executor.ErrDiscarded)
		assert.False(t, f.Cancel())

		g.open()
		s := requireBalanced(t, p)
		assert.EqualValues(t, 2, s.Discarded)
		assert.Zero(t, s.Rejected)
	})
}

func TestDiscardOldestDropsTheHead(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.DiscardOldest, kind.option(3))
		var ran journal[int]
		oldest := submit(t, p, calling(mustNotRun(t)))
		for n := 1; n <= 6; n++ {
			require.NoError(t, p.Execute(ran.adding(n)))
		}
		assert.ErrorIs(t, settledErr(t, oldest), executor.ErrDiscarded)
		assert.Equal(t, 3, p.Stats().Queued)

		g.open()
		assert.EqualValues(t, 4, requireBalanced(t, p).Discarded)
		assert.Equal(t, []int{4, 5, 6}, ran.all())
	})
}

func TestDiscardOldestPassesOverCancelledTasks(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.DiscardOldest, kind.option(2))
		var ran journal[int]
		canceled := submit(t, p, calling(mustNotRun(t)))
		require.NoError(t, p.Execute(mustNotRun(t)))
		require.True(t, canceled.Cancel())
		require.NoError(t, p.Execute(ran.adding(1)))
		require.NoError(t, p.Execute(ran.adding(2)))

		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Discarded)
		assert.Equal(t, []int{1, 2}, ran.all())
	})
}

func TestDiscardOldestOnThePriorityQueue(t *testing.T) {
	for name, tc := range map[string]struct {
		priority int
		want     []string
	}{
		"higher evicts the oldest of the lowest": {3, []string{"high", "new", "second low"}},
		"equal evicts it too":                    {1, []string{"high", "second low", "new"}},
		"lower is dropped itself":                {0, []string{"high", "first low", "second low"}},
	} {
		bubble(t, name, func(t *testing.T) {
			p, g := saturatedPool(t, executor.DiscardOldest, executor.WithQueue(executor.NewPriorityQueue(3)))
			var ran journal[string]
			require.NoError(t, p.Execute(ran.adding("high"), executor.Priority(5)))
			require.NoError(t, p.Execute(ran.adding("first low"), executor.Priority(1)))
			require.NoError(t, p.Execute(ran.adding("second low"), executor.Priority(1)))
			require.NoError(t, p.Execute(ran.adding("new"), executor.Priority(tc.priority)))
			g.open()
			assert.EqualValues(t, 1, requireBalanced(t, p).Discarded)
			assert.Equal(t, tc.want, ran.all())
		})
	}
}

func TestDiscardOldestDropsTheNewTaskWhereThatMakesNoRoom(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, _ := saturatedPool(t, executor.DiscardOldest, kind.option(0))
		assert.ErrorIs(t, settledErr(t, submit(t, p, calling(mustNotRun(t)))), executor.ErrDiscarded)
	})
	t.Run("over capacity", func(t *testing.T) {
		eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
			p, _ := fullPool(t, kind, executor.DiscardOldest)
			require.NoError(t, p.SetQueueCapacity(1))
			assert.ErrorIs(t, settledErr(t, submit(t, p, calling(mustNotRun(t)))), executor.ErrDiscarded)
			assert.Equal(t, 2, p.Stats().Queued)
		})
	})
	bubble(t, "a queue that refuses this task", func(t *testing.T) {
		selective := quirkyQueue{offer: func(q *sliceQueue, task executor.Task) bool { return task.Priority() == 0 && q.Offer(task) }}
		p, g := saturatedPool(t, executor.DiscardOldest, selective.option(5))
		occupy(t, p, 5).open()
		assert.ErrorIs(t, settledErr(t, submit(t, p, calling(mustNotRun(t)), executor.Priority(1))), executor.ErrDiscarded)
		assert.GreaterOrEqual(t, p.Stats().Queued, 4, "one submission does not empty the queue")
		g.open()
		requireBalanced(t, p)
	})
}

func TestBlockWaitsForRoom(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, g := fullPool(t, kind, executor.Block)
		before := p.Stats()
		var ranOn journal[string]
		var submitter string
		submitted := inBackground(func() error {
			submitter = goroutineID()
			return p.Execute(func() { ranOn.add(goroutineID()) })
		})
		synctest.Sleep(time.Hour)
		assertBlocked(t, submitted)
		before.Blocked = 1
		assert.Equal(t, before, p.Stats())

		g.open()
		require.NoError(t, returned(t, submitted))
		assert.Zero(t, requireBalanced(t, p).Blocked)
		assert.Len(t, ranOn.all(), 1)
		assert.NotContains(t, ranOn.all(), submitter)
	})
}

func TestBlockEndsWithTheTasksContext(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p, g := fullPool(t, kind, executor.Block)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		_, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Second, time.Since(start))

		g.open()
		s := requireBalanced(t, p)
		assert.EqualValues(t, 1, s.Rejected)
		assert.Zero(t, s.Blocked)
		assert.Zero(t, s.Canceled)
	})
}

func TestBlockWithTheContextOfAReturnedTaskWaitsForAsLongAsTheRoot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		stale := returnedTaskContext(root, t, newFixed(t, 1))
		p, _ := saturatedPool(t, executor.Block)
		start := time.Now()
		_, err := executor.Submit(stale, p, calling(mustNotRun(t)))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestBlockEndsAtShutdown(t *testing.T) {
	for name, shutDown := range shutdowns {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
				p, _ := fullPool(t, kind, executor.Block)
				first, second := executeInBackground(p, mustNotRun(t)), executeInBackground(p, mustNotRun(t))
				assertBlocked(t, first)
				shutDown(p)
				assert.ErrorIs(t, returned(t, first), executor.ErrShutdown)
				assert.ErrorIs(t, returned(t, second), executor.ErrShutdown)
				assert.EqualValues(t, 2, p.Stats().Rejected)
				assert.Zero(t, p.Stats().Blocked)
			})
		})
	}
}

func TestBlockedSubmitterGetsEachFreedPlaceAtOnce(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(64), executor.WithPolicy(executor.Block))
		task := func() { time.Sleep(time.Second) }
		var last *executor.Future[int]
		for range 65 {
			last = submit(t, p, calling(task))
		}
		for range 4 {
			executeInBackground(p, task)
		}
		synctest.Wait()
		require.Equal(t, 4, p.Stats().Blocked)

		require.True(t, last.Cancel())
		for blocked := 3; blocked >= 0; blocked-- {
			synctest.Wait()
			assert.Equal(t, blocked, p.Stats().Blocked)
			time.Sleep(time.Second)
		}
		requireBalanced(t, p)
	})
}

// A submitter that was let in usually lets in the next as it wakes, but this one is running its own task.
func TestBlockedSubmitterGetsRoomWhileAnEarlierOneLendsItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, inPlace, queued := newFixed(t, 1, blocking()...), newGate(t), newGate(t)
		submit(t, p, yielding(0, func(ctx context.Context) error {
			assert.NoError(t, p.Execute(queued.wait))
			return p.ExecuteContext(ctx, ignoring(acting(inPlace.wait)))
		}))
		synctest.Wait()
		require.NoError(t, p.Resize(2, 2))
		occupy(t, p, 1)
		blocked := executeInBackground(p, noop)
		assertBlocked(t, blocked)
		queued.open()
		assert.NoError(t, returned(t, blocked))
	})
}

func TestBlockedSubmitterThatGivesUpLeavesTheRoomToTheNext(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		for range scaled(30) {
			p, _ := saturatedPool(t, executor.Block, kind.option(1))
			queued := submit(t, p, calling(mustNotRun(t)))
			ctx, cancel := context.WithCancel(t.Context())
			go func() { _, _ = executor.Submit(ctx, p, calling(noop)) }()
			synctest.Wait()
			patient := executeInBackground(p, noop)
			synctest.Wait()

			go cancel()
			queued.Cancel()
			synctest.Sleep(promptly)
			require.NoError(t, returned(t, patient))
		}
	})
}

func TestBlockedSubmitterDoesNotStarve(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(1), executor.WithPolicy(executor.Block))
		task := func() { time.Sleep(time.Second) }
		var enough atomic.Bool
		var rivals sync.WaitGroup
		for range 4 {
			rivals.Go(func() {
				for !enough.Load() {
					assert.NoError(t, p.Execute(task))
				}
			})
		}
		synctest.Wait()
		for range 10 {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Second)
			f, err := executor.Submit(ctx, p, calling(task))
			if assert.NoError(t, err) {
				valueOf(t, f)
			}
			cancel()
		}
		enough.Store(true)
		rivals.Wait()
	})
}

func TestNoPolicyIsAskedAfterShutdown(t *testing.T) {
	for name, shutDown := range shutdowns {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				p, _ := fullPool(t, kind, func(*executor.Pool, executor.Task) error { return errors.New("asked") })
				shutDown(p)
				assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrShutdown)
				_, err := executor.Submit(t.Context(), p, calling(mustNotRun(t)))
				assert.ErrorIs(t, err, executor.ErrShutdown)
				assert.EqualValues(t, 2, p.Stats().Rejected)
			})
		})
	}
}
