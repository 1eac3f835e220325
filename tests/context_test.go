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

const requestKey contextKey = "request"

// runningTask starts a task that holds until the test is over, and returns its context and future.
func runningTask(ctx context.Context, t *testing.T, p *executor.Pool) (context.Context, *executor.Future[int]) {
	t.Helper()
	started := make(chan context.Context)
	f, err := executor.Submit(ctx, p, func(ctx context.Context) (int, error) {
		started <- ctx
		<-t.Context().Done()
		return 0, nil
	})
	require.NoError(t, err)
	return <-started, f
}

// returnedTaskContext is the context of a task that was submitted with ctx and has returned.
func returnedTaskContext(ctx context.Context, t *testing.T, p *executor.Pool) context.Context {
	t.Helper()
	f, err := executor.Submit(ctx, p, func(ctx context.Context) (context.Context, error) { return ctx, nil })
	require.NoError(t, err)
	return valueOf(t, f)
}

func TestSubmittingWithAnEndedContextReturnsItsError(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		expired, cancel := context.WithTimeout(t.Context(), 0)
		defer cancel()
		assert.Equal(t, context.Canceled, p.ExecuteContext(endedContext(), func(context.Context) { mustNotRun(t)() }))
		f, err := executor.Submit(expired, p, calling(mustNotRun(t)))
		assert.Equal(t, context.DeadlineExceeded, err)
		assert.Nil(t, f)
		assert.Equal(t, executor.Stats{State: executor.StateRunning, Core: 1, Max: 1}, p.Stats())
	})
}

func TestWaitingTaskWhoseContextEndsFreesItsPlace(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(4))
		shared, cancel := context.WithCancel(t.Context())
		timed, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		var futures []*executor.Future[int]
		for _, ctx := range []context.Context{shared, timed, context.WithValue(shared, requestKey, "r1")} {
			f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
			require.NoError(t, err)
			futures = append(futures, f)
		}
		survivor := submit(t, p, returning(7))

		cancel()
		synctest.Wait()
		assert.Equal(t, 2, fill(t, p))
		assert.Equal(t, context.Canceled, settledErr(t, futures[0]))
		assert.Equal(t, context.Canceled, settledErr(t, futures[2]))
		advance(time.Second)
		assert.Equal(t, 1, fill(t, p))
		assert.Equal(t, context.DeadlineExceeded, settledErr(t, futures[1]))

		g.open()
		assert.Equal(t, 7, valueOf(t, survivor))
		assert.EqualValues(t, 3, requireBalanced(t, p).Canceled)
	})
}

func TestTaskNeverStartsAfterItsContextHasEnded(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2), ignoreErrors())
		for range 50 {
			ctx, cancel := context.WithCancel(t.Context())
			g := newGate(t)
			// The worker reaches the second task before any watcher of the context has run.
			require.NoError(t, p.Execute(func() { g.wait(); cancel() }))
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { mustNotRun(t)() }))
			g.open()
			requireBalanced(t, p)
		}
		assert.EqualValues(t, 50, p.Stats().Canceled)
	})
}

func TestContextIsWatchedAgainAfterItsEarlierTasksHaveRun(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(2))
		ctx, cancel := context.WithCancel(t.Context())
		for range 3 {
			returnedTaskContext(ctx, t, p)
			synctest.Wait()
		}
		occupy(t, p, 1)
		f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		cancel()
		synctest.Wait()
		assert.Zero(t, p.Stats().Queued)
		assert.Equal(t, context.Canceled, settledErr(t, f))
	})
}

func TestFirstCancelledTaskWithoutAFutureIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p := newFixed(t, 1, handler)
		occupy(t, p, 1)
		cancelWhileWaiting := func(enqueue func(context.Context) error) {
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, enqueue(ctx))
			cancel()
			synctest.Wait()
		}

		cancelWhileWaiting(func(ctx context.Context) error {
			_, err := executor.Submit(ctx, p, returning(1))
			return err
		})
		assert.Empty(t, errs.all(), "a future tells its own story")

		for range 3 {
			cancelWhileWaiting(func(ctx context.Context) error { return p.ExecuteContext(ctx, func(context.Context) {}) })
		}
		require.Len(t, errs.all(), 1)
		assert.ErrorIs(t, errs.all()[0], context.Canceled)
		assert.ErrorContains(t, errs.all()[0], "context.WithoutCancel")
		assert.EqualValues(t, 4, p.Stats().Canceled)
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

// A scene is a task and the means to end it early.
type scene struct {
	pool   *executor.Pool
	future *executor.Future[int]
	cancel context.CancelCauseFunc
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
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		unwatched := returnedTaskContext(context.Background(), t, p)
		assert.Equal(t, context.Canceled, unwatched.Err())
		assert.True(t, isClosed(unwatched.Done()))
		assert.ErrorIs(t, context.Cause(unwatched), context.Canceled)

		var ended atomic.Bool
		require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) {
			context.AfterFunc(ctx, func() { ended.Store(true) })
		}))
		synctest.Wait()
		assert.True(t, ended.Load())
	})
}

func TestShutdownDoesNotEndATasksContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		taskCtx, _ := runningTask(t.Context(), t, p)
		beginShutdown(p)
		advance(time.Hour)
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
	for name, wrap := range map[string]func(context.Context) context.Context{
		"own context": func(ctx context.Context) context.Context { return ctx },
		"with values": func(ctx context.Context) context.Context {
			return context.WithValue(context.WithValue(ctx, contextKey("depth"), 1), contextKey("url"), "/")
		},
	} {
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
					running, _ = executor.Submit(wrap(ctx), children, func(child context.Context) (int, error) {
						assert.Equal(t, "r1", child.Value(requestKey))
						assert.Equal(t, wrap(ctx).Value(contextKey("depth")), child.Value(contextKey("depth")))
						return 0, windingDown(0)(child)
					})
					waiting, _ = executor.Submit(wrap(ctx), children, calling(mustNotRun(t)))
				}))
				advance(time.Hour)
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
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, withWorkerIDs())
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

func TestCancellingAParentsFutureCancelsItsChildren(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		parent, f := runningTask(t.Context(), t, p)
		child, _ := runningTask(parent, t, p)
		f.Cancel()
		synctest.Wait()
		assert.Error(t, parent.Err())
		assert.Error(t, child.Err())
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

		advance(time.Minute)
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
		advance(time.Second)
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
