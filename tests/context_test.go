package tests

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestSubmittingWithAnEndedContextReturnsItsError(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		assert.Equal(t, context.Canceled, p.ExecuteContext(endedContext(), func(context.Context) { mustNotRun(t)() }))
		f, err := executor.Submit(expired, p, calling(mustNotRun(t)))
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Nil(t, f)
		assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 1, Max: 1, Limit: 1}, p.Stats())
	})
}

func TestTaskContextHasTheValuesAndDeadlineOfTheSubmittedOne(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		deadline := time.Now().Add(time.Minute)
		ctx, cancel := context.WithDeadline(context.WithValue(t.Context(), requestKey, "r1"), deadline)
		defer cancel()
		p := newPool(t, 2, 2, kind.option(2))
		taskCtx, _ := runningTask(ctx, t, p)
		assert.Equal(t, "r1", taskCtx.Value(requestKey))
		assert.Nil(t, taskCtx.Value(workerKey))
		got, ok := taskCtx.Deadline()
		assert.True(t, ok)
		assert.Equal(t, deadline, got)

		endless, _ := runningTask(context.Background(), t, p)
		_, ok = endless.Deadline()
		assert.False(t, ok)
	})
}

// newScene starts a task that has a minute to run, and returns its context.
func newScene(t *testing.T) (context.Context, scene) {
	timed, stop := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(stop)
	ctx, cancel := context.WithCancelCause(timed)
	p := newFixed(t, 1)
	taskCtx, f := runningTask(ctx, t, p)
	return taskCtx, scene{p, f, cancel}
}

var interruptions = map[string]struct {
	interrupt  func(scene)
	err, cause error
}{
	"submitted context": {func(s scene) { s.cancel(errBoom) }, context.Canceled, errBoom},
	"deadline":          {func(scene) { time.Sleep(time.Minute) }, context.DeadlineExceeded, context.DeadlineExceeded},
	"Cancel":            {func(s scene) { s.future.Cancel() }, context.Canceled, context.Canceled},
	"ShutdownNow":       {func(s scene) { s.pool.ShutdownNow() }, context.Canceled, executor.ErrStopped},
}

func TestTaskContextEnds(t *testing.T) {
	for name, tc := range interruptions {
		// A context makes its channel on first use, so both orders matter.
		for _, watched := range []bool{false, true} {
			bubble(t, fmt.Sprintf("%s/watched=%t", name, watched), func(t *testing.T) {
				taskCtx, s := newScene(t)
				contexts := []context.Context{taskCtx}
				if watched {
					derived, release := context.WithCancel(taskCtx)
					defer release()
					contexts = append(contexts, derived)
					assert.False(t, isClosed(taskCtx.Done()))
				}
				require.NoError(t, taskCtx.Err())

				tc.interrupt(s)
				synctest.Wait()
				for _, ended := range contexts {
					assert.Equal(t, tc.err, ended.Err())
					assert.True(t, isClosed(ended.Done()))
					assert.ErrorIs(t, context.Cause(ended), tc.cause)
				}
				assert.False(t, isClosed(s.future.Done()), "the future waits for the task to return")

				s.cancel(executor.ErrInvalid)
				s.pool.ShutdownNow()
				synctest.Wait()
				assert.Equal(t, tc.err, taskCtx.Err(), "the first reason stays")
				assert.ErrorIs(t, context.Cause(taskCtx), tc.cause)
			})
		}
	}
}

func TestTaskThatLooksLateStillSeesTheFirstCause(t *testing.T) {
	for _, name := range []string{"Cancel", "ShutdownNow"} {
		bubble(t, name, func(t *testing.T) {
			taskCtx, s := newScene(t)
			interruptions[name].interrupt(s)
			s.cancel(errBoom)
			assert.ErrorIs(t, context.Cause(taskCtx), interruptions[name].cause)
		})
	}
}

func TestTaskContextEndsWhenTheTaskReturns(t *testing.T) {
	// A context makes its channel on first use, so both orders matter.
	each(t, map[string]bool{"watched": true, "unwatched": false}, func(t *testing.T, watched bool) {
		eachBubble(t, starters, func(t *testing.T, start starter) {
			var contexts journal[context.Context]
			var told atomic.Bool
			require.NoError(t, start(context.Background(), newScheduler(t, 1), func(ctx context.Context) error {
				if contexts.add(ctx); watched {
					contexts.add(within(ctx, t, time.Hour))
					context.AfterFunc(ctx, func() { told.Store(true) })
				}
				return nil
			}))
			synctest.Sleep(time.Minute)
			assert.Equal(t, watched, told.Load())
			require.NotEmpty(t, contexts.all())
			for _, ctx := range contexts.all() {
				assert.Equal(t, context.Canceled, ctx.Err())
				assert.True(t, isClosed(ctx.Done()))
				assert.ErrorIs(t, context.Cause(ctx), context.Canceled)
				assert.ErrorContains(t, context.Cause(ctx), "returned")
			}
		})
	})
}

func TestShutdownDoesNotEndATasksContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		taskCtx, _ := runningTask(t.Context(), t, p)
		beginShutdown(p)
		synctest.Sleep(time.Hour)
		assert.NoError(t, taskCtx.Err())
	})
}

// Printing must not read the fields that the worker is writing.
func TestTaskContextCanBePrinted(t *testing.T) {
	p := newFixed(t, 1)
	f := submit(t, p, func(ctx context.Context) (string, error) { return fmt.Sprint(ctx), nil })
	assert.Regexp(t, `^executor\.[^{]*$`, valueOf(t, f))
}

func TestChildOutlivesItsParentAndStopsWithTheRoot(t *testing.T) {
	for name, wrap := range boundWrappers {
		for _, samePool := range []bool{true, false} {
			bubble(t, fmt.Sprintf("%s/same pool=%t", name, samePool), func(t *testing.T) {
				parents := newFixed(t, 1)
				children := parents
				if !samePool {
					children = newFixed(t, 1)
				}
				root, cancel := context.WithCancelCause(context.WithValue(t.Context(), requestKey, "r1"))
				var running, waiting *executor.Future[int]
				require.NoError(t, parents.ExecuteContext(root, func(ctx context.Context) {
					running, _ = executor.Submit(wrap(t, ctx), children, func(child context.Context) (int, error) {
						assert.Equal(t, "r1", child.Value(requestKey))
						assert.Equal(t, wrap(t, ctx).Value(contextKey("depth")), child.Value(contextKey("depth")))
						return 0, windingDown(0)(child)
					})
					waiting, _ = executor.Submit(wrap(t, ctx), children, calling(mustNotRun(t)))
				}))
				synctest.Sleep(time.Hour)
				assert.False(t, isClosed(running.Done()))
				assert.False(t, isClosed(waiting.Done()))

				cancel(errBoom)
				synctest.Wait()
				assert.Equal(t, errBoom, settledErr(t, running))
				assert.Equal(t, context.Canceled, settledErr(t, waiting))
			})
		}
	}
}

func TestDescendantsFollowTheRootThroughEveryKindOfWrapper(t *testing.T) {
	eachBubble(t, map[string]executor.Option{"set-up": withWorkerIDs(), "task values": withTaskValues()}, func(t *testing.T, option executor.Option) {
		p := newFixed(t, 1, option)
		root, cancel := context.WithCancelCause(t.Context())
		ctx := root
		for generation := range 9 {
			if generation%3 == 2 || generation == 3 {
				ctx = context.WithValue(ctx, contextKey(fmt.Sprint(generation)), generation)
			}
			ctx = returnedTaskContext(ctx, t, p)
		}
		last, _ := runningTask(ctx, t, p)
		assert.NoError(t, last.Err())
		assert.Equal(t, 2, last.Value(contextKey("2")))
		assert.Equal(t, 8, last.Value(contextKey("8")))
		assert.Nil(t, last.Value(requestKey))

		cancel(errBoom)
		synctest.Wait()
		assert.Equal(t, errBoom, context.Cause(last))
	})
}

func TestContextOfAReturnedTaskStillSubmits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		root, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		stale := returnedTaskContext(root, t, p)
		require.Error(t, stale.Err())

		f, err := executor.Submit(context.WithValue(stale, requestKey, "r1"), p, func(ctx context.Context) (bool, error) {
			_, hasDeadline := ctx.Deadline()
			return hasDeadline, ctx.Err()
		})
		require.NoError(t, err)
		assert.True(t, valueOf(t, f))

		synctest.Sleep(time.Minute)
		_, err = executor.Submit(stale, p, calling(mustNotRun(t)))
		assert.Equal(t, context.DeadlineExceeded, err, "the root has ended since")
	})
}

func TestContextOfAnInterruptedTaskDoesNotSubmit(t *testing.T) {
	for name, tc := range interruptions {
		bubble(t, name, func(t *testing.T) {
			taskCtx, s := newScene(t)
			tc.interrupt(s)
			synctest.Wait()
			_, err := executor.Submit(taskCtx, newFixed(t, 1), calling(mustNotRun(t)))
			assert.Equal(t, tc.err, err)
		})
	}
}

func TestChildFollowsAContextThatItsParentDerived(t *testing.T) {
	bubble(t, "WithCancel ends with the parent", func(t *testing.T) {
		p := newFixed(t, 1)
		var release context.CancelFunc
		child := valueOf(t, submit(t, p, func(ctx context.Context) (*executor.Future[int], error) {
			ctx, release = context.WithCancel(ctx)
			return executor.Submit(ctx, p, yielding(0, windingDown(0)))
		}))
		defer release()
		synctest.Wait()
		assert.ErrorIs(t, settledErr(t, child), context.Canceled)
	})
	bubble(t, "WithTimeout ends before the parent", func(t *testing.T) {
		p := newFixed(t, 2)
		parent, _ := runningTask(t.Context(), t, p)
		timed, cancel := context.WithTimeout(parent, time.Second)
		defer cancel()
		child, err := executor.Submit(timed, p, yielding(0, windingDown(0)))
		require.NoError(t, err)
		synctest.Sleep(time.Second)
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, child))
	})
	bubble(t, "WithoutCancel outlives the root", func(t *testing.T) {
		p := newFixed(t, 2)
		root, cancel := context.WithCancel(t.Context())
		parent, _ := runningTask(root, t, p)
		child, _ := runningTask(context.WithoutCancel(parent), t, p)
		cancel()
		synctest.Wait()
		assert.Error(t, parent.Err())
		assert.NoError(t, child.Err())
	})
}

func TestCrawlerVisitsEveryPage(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 3, 3, kind.option(256))
		var pages atomic.Int32
		var crawl func(depth int) func(context.Context)
		crawl = func(depth int) func(context.Context) {
			return func(ctx context.Context) {
				pages.Add(1)
				assert.NoError(t, ctx.Err())
				if depth < 7 {
					assert.NoError(t, p.ExecuteContext(ctx, crawl(depth+1)))
					assert.NoError(t, p.ExecuteContext(ctx, crawl(depth+1)))
				}
			}
		}
		require.NoError(t, p.ExecuteContext(t.Context(), crawl(0)))
		requireBalanced(t, p)
		assert.EqualValues(t, 255, pages.Load())
	})
}
