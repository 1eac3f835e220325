package tests

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// A canceller runs the victim as a task, and cancels it after an hour. It keeps one more worker busy until then.
type canceller func(t *testing.T, s *executor.ScheduledPool, victim action)

var cancellers = map[string]canceller{
	"Future.Cancel": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		keepBusy(t, s.Pool, time.Hour)
		f := submit(t, s.Pool, yielding(0, victim))
		time.Sleep(time.Hour)
		assert.False(t, f.Cancel())
	},
	"Job.Cancel of a one-shot": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		keepBusy(t, s.Pool, time.Hour)
		job := scheduleOnce(t, s, 0, victim)
		time.Sleep(time.Hour)
		assert.False(t, job.Cancel())
	},
	"Job.Cancel of a periodic job": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		keepBusy(t, s.Pool, time.Hour)
		job, err := s.ScheduleWithFixedDelay(t.Context(), 0, time.Minute, victim)
		require.NoError(t, err)
		time.Sleep(time.Hour)
		assert.True(t, job.Cancel())
	},
	"a failed Group": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		assert.ErrorIs(t, viaGroup.run(t.Context(), s, lasting(time.Hour, errBoom), victim), errBoom)
	},
	"a lost InvokeAny": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		assert.NoError(t, errorOf(executor.InvokeAny(t.Context(), s.Pool, numbered(lasting(time.Hour, nil), victim)...)))
	},
	"a Map that fails": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		assert.ErrorIs(t, viaMap.run(t.Context(), s, lasting(time.Hour, errBoom), victim), errBoom)
	},
	"a break from Map": func(t *testing.T, s *executor.ScheduledPool, victim action) {
		for _, err := range executor.Map(t.Context(), s.Pool, slices.Values([]action{lasting(time.Hour, nil), victim}), 2, perform) {
			assert.NoError(t, err)
			break
		}
	},
}

func TestCancellingATaskEndsItsWaitAndTheChildThatItWaitsFor(t *testing.T) {
	each(t, cancellers, func(t *testing.T, cancel canceller) {
		eachPoolAndComposer(t, union(twoWorkerPools, roomyPools), lendingComposers, func(t *testing.T, kind poolKind, c composer) {
			handler, errs := collectErrors()
			s, elapsed := kind.make(t, handler), startClock()
			var ended journal[error]
			cancel(t, s, recording(&ended, nest(s, []composer{c}, 3, 1, recording(&ended, windingDown(time.Second)))))
			requireBalanced(t, s.Pool)
			assert.Equal(t, time.Hour+time.Second, elapsed())
			if assert.Len(t, ended.all(), 2) {
				assert.Error(t, ended.all()[0])
				assert.Error(t, ended.all()[1])
			}
			assert.Empty(t, errs.all())
		})
	})
}

// leaving is a task that submits fn, does not wait for it, and runs until it is interrupted.
func leaving(t *testing.T, start starter, wrap wrapper, s *executor.ScheduledPool, fn action) action {
	return func(ctx context.Context) error {
		assert.NoError(t, start(wrap(t, ctx), s, fn))
		return windingDown(0)(ctx)
	}
}

func TestCancellingATaskCancelsWhatItSubmitted(t *testing.T) {
	each(t, cancellers, func(t *testing.T, cancel canceller) {
		each(t, starters, func(t *testing.T, start starter) {
			eachBubble(t, only(wrappers, "own context", "WithValue", "WithTimeout"), func(t *testing.T, wrap wrapper) {
				s, other, elapsed := newScheduler(t, 3, ignoreErrors()), newScheduler(t, 1, ignoreErrors()), startClock()
				var ended journal[error]
				child := recording(&ended, windingDown(0))
				cancel(t, s, func(ctx context.Context) error {
					// They share one derived context, since the context package ends several one after another.
					ctx = wrap(t, ctx)
					assert.NoError(t, start(ctx, s, child))
					assert.NoError(t, start(ctx, other, child))
					time.Sleep(time.Minute)
					assert.NoError(t, start(ctx, other, acting(mustNotRun(t))))
					return windingDown(0)(ctx)
				})
				assert.Zero(t, requireBalanced(t, s.Pool).Delayed)
				stats := requireBalanced(t, other.Pool)
				assert.Equal(t, time.Hour, elapsed())
				assert.Len(t, ended.all(), 2)
				assert.Zero(t, stats.Delayed)
				assert.EqualValues(t, 1, stats.Canceled)
			})
		})
	})
}

func TestCancellingATaskCancelsATaskOfAnotherFamilyThatItsWaitRuns(t *testing.T) {
	submitted := union(only(wrappers, "WithoutCancel"), map[string]wrapper{
		"no task's context": func(t *testing.T, _ context.Context) context.Context { return t.Context() },
		"another task's context": func(t *testing.T, _ context.Context) context.Context {
			ctx, _ := runningTask(t.Context(), t, newFixed(t, 1))
			return ctx
		},
	})
	each(t, futureWaiters, func(t *testing.T, start waiter) {
		eachBubble(t, submitted, func(t *testing.T, wrap wrapper) {
			p := newFixed(t, 1)
			var child journal[error]
			waiting := submit(t, p, yielding(0, func(ctx context.Context) error {
				return start(wrap(t, ctx), p, recording(&child, windingDown(0)))(ctx)
			}))
			synctest.Wait()
			waiting.Cancel()
			synctest.Wait()
			assertReported(t, &child, context.Canceled)
		})
	})
}

func TestCancellingATaskSparesWhatItSubmittedWithoutCancel(t *testing.T) {
	each(t, cancellers, func(t *testing.T, cancel canceller) {
		eachBubble(t, starters, func(t *testing.T, start starter) {
			s, other := newScheduler(t, 2), newScheduler(t, 2)
			var ended journal[error]
			child := leaving(t, start, wrappers["own context"], other, recording(&ended, windingDown(0)))
			cancel(t, s, leaving(t, start, wrappers["WithoutCancel"], other, child))
			synctest.Sleep(time.Hour)
			assert.Equal(t, 2, other.Stats().Active)
			assert.Empty(t, ended.all())
		})
	})
}

func TestWaitThatGivesUpCancelsTheDescendantsOfTheTaskThatItRuns(t *testing.T) {
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, waiters, func(t *testing.T, start waiter) {
			s, other := kind.makeForOneTask(t), newScheduler(t, 1)
			var grandchild journal[error]
			inTask(t, s.Pool, func(ctx context.Context) {
				child := leaving(t, starters["Submit"], wrappers["own context"], other, recording(&grandchild, windingDown(0)))
				assert.Error(t, start(ctx, s.Pool, child)(within(ctx, t, time.Minute)))
				synctest.Wait()
				assertReported(t, &grandchild, context.DeadlineExceeded)
			})
		})
	})
}

// Tasks submit, return and are cancelled in a random order. After each step, every context must be as a plain tree says.
func TestCancellationReachesExactlyTheDescendants(t *testing.T) {
	type node struct {
		parent             *node // This is nil if the task was submitted without cancellation.
		ctx                context.Context
		future             *executor.Future[int]
		end                func()
		returned, canceled bool
	}
	cutOff := func(n *node) bool {
		for n != nil && !n.canceled {
			n = n.parent
		}
		return n != nil
	}
	for seed := range uint64(scaled(100)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			pools := []*executor.Pool{newFixed(t, 100), newFixed(t, 100, withWorkerIDs())}
			nodes := []*node{{ctx: t.Context(), returned: true}}
			for step := range 80 {
				n := nodes[max(0, len(nodes)-1-random.IntN(1+random.IntN(8)))]
				switch move := random.IntN(16); {
				case move < 9:
					child, g := &node{parent: n}, newGate(t)
					ctx := boundWrappers[[]string{"own context", "WithValue"}[move%2]](t, n.ctx)
					if move == 0 {
						child.parent, ctx = nil, context.WithoutCancel(ctx)
					}
					var err error
					child.future, err = executor.Submit(ctx, pools[random.IntN(2)], yielding(0, func(ctx context.Context) error {
						child.ctx, child.end = ctx, g.open
						g.wait()
						return nil
					}))
					require.Equal(t, cutOff(child), errors.Is(err, context.Canceled), "seed %d, step %d: the submission got %v", seed, step, err)
					if err == nil {
						nodes = append(nodes, child)
					}
				case n.future == nil:
				case move < 15:
					n.returned = true
					n.end()
				default:
					n = nodes[1+random.IntN(len(nodes)-1)]
					n.canceled = n.canceled || !n.returned
					n.future.Cancel()
				}
				synctest.Wait()
				for i, n := range nodes[1:] {
					if n.returned || cutOff(n) != (n.ctx.Err() == nil) {
						continue
					}
					t.Fatalf("seed %d, step %d: the context of task %d has the error %v", seed, step, i, n.ctx.Err())
				}
			}
		})
	}
}

func TestCancellationReachesThroughALongLineOfTasksThatHaveReturned(t *testing.T) {
	eachBubble(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		pools := []*executor.Pool{newFixed(t, 2), newFixed(t, 1)}
		ctx, ancestor := runningTask(t.Context(), t, pools[0])
		for n := range 1000 {
			ctx = returnedTaskContext(wrap(t, ctx), t, pools[n%2])
		}
		last, _ := runningTask(ctx, t, pools[1])
		waiting, err := executor.Submit(ctx, pools[1], calling(mustNotRun(t)))
		require.NoError(t, err)
		require.NoError(t, last.Err())

		ancestor.Cancel()
		assert.Equal(t, context.Canceled, last.Err())
		assert.Equal(t, context.Canceled, settledErr(t, waiting))
	})
}

func TestReturnedDescendantOfACancelledTaskCannotSubmit(t *testing.T) {
	each(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		eachBubble(t, refusableStarters, func(t *testing.T, start starter) {
			s := newScheduler(t, 2)
			var stale context.Context
			ancestor := submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
				stale = returnedTaskContext(returnedTaskContext(ctx, t, s.Pool), t, s.Pool)
				return windingDown(time.Second)(ctx)
			}))
			synctest.Wait()
			ancestor.Cancel()
			for _, when := range []string{"while the ancestor winds down", "after it has returned"} {
				assert.Equal(t, context.Canceled, start(wrap(t, stale), s, acting(mustNotRun(t))), when)
				synctest.Sleep(time.Minute)
			}
			assert.EqualValues(t, 3, requireBalanced(t, s.Pool).Accepted)
		})
	})
}

func TestCancellingATaskEndsTheJobThatItScheduledBetweenRuns(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		s, seen := watchedScheduler(t)
		ctx, scheduler := runningTask(t.Context(), t, newFixed(t, 1))
		fn, starts := timedRuns()
		job, err := repeat(ctx, s, fn)
		require.NoError(t, err)
		synctest.Sleep(150 * time.Second)
		scheduler.Cancel()
		synctest.Wait()
		assert.Equal(t, context.Canceled, endedErr(t, job))
		assert.Equal(t, []int{60, 120}, starts.all())
		assert.Empty(t, seen.handled.all())
	})
}

func TestJobCancelSparesTheWorkOfEarlierRuns(t *testing.T) {
	type timing struct {
		after    time.Duration
		canceled []bool
	}
	each(t, map[string]timing{
		"during a run": {time.Second, []bool{false, false, true}},
		"between runs": {10 * time.Second, []bool{false, false, false}},
	}, func(t *testing.T, tc timing) {
		eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
			other := newFixed(t, 3)
			left := make(chan context.Context, 3)
			j := startRepeating(t, repeat, func(ctx context.Context) error {
				child, _ := runningTask(ctx, t, other)
				left <- child
				time.Sleep(5 * time.Second)
				return nil
			})
			children := []context.Context{<-left, <-left, <-left}
			synctest.Sleep(tc.after)
			require.True(t, j.job.Cancel())
			<-j.job.Done()
			for i, child := range children {
				assert.Equal(t, tc.canceled[i], child.Err() != nil, "the child of run %d", i)
			}
		})
	})
}

func TestShutdownNowLeavesWorkOnAnotherPoolAlone(t *testing.T) {
	each(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		eachBubble(t, starters, func(t *testing.T, start starter) {
			p, other := newFixed(t, 1), newScheduler(t, 1)
			var ended journal[error]
			child := recording(&ended, func(ctx context.Context) error { time.Sleep(time.Hour); return ctx.Err() })
			parent := submit(t, p, yielding(0, func(ctx context.Context) error {
				assert.NoError(t, start(wrap(t, ctx), other, child))
				return leaving(t, start, wrap, other, child)(ctx)
			}))
			synctest.Sleep(time.Minute)
			p.ShutdownNow()
			synctest.Sleep(2 * time.Hour)
			assert.ErrorIs(t, settledErr(t, parent), executor.ErrStopped)
			assert.Equal(t, []error{nil, nil}, ended.all())
		})
	})
}

func TestShutdownNowLeavesAloneWhatATaskRunByAWaitHasOnAnotherPool(t *testing.T) {
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, futureWaiters, func(t *testing.T, start waiter) {
			s, other := kind.makeForOneTask(t), newFixed(t, 1)
			left := make(chan context.Context)
			submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
				return start(t.Context(), s.Pool, func(ctx context.Context) error {
					child, _ := runningTask(ctx, t, other)
					left <- child
					return windingDown(time.Second)(ctx)
				})(ctx)
			}))
			child := <-left
			s.ShutdownNow()
			synctest.Sleep(time.Minute)
			assert.NoError(t, child.Err())
		})
	})
}

func TestReturnCancelsNothingThatAnotherGoroutinesWaitIsRunning(t *testing.T) {
	submitted := union(boundWrappers, map[string]wrapper{
		"no task's context": func(t *testing.T, _ context.Context) context.Context { return t.Context() },
	})
	each(t, only(smallPools, "one worker", "one worker with set-up", "two workers"), func(t *testing.T, kind poolKind) {
		each(t, futureWaiters, func(t *testing.T, start waiter) {
			each(t, only(wrappers, "own context", "WithValue", "WithTimeout"), func(t *testing.T, waitWith wrapper) {
				eachBubble(t, submitted, func(t *testing.T, submitWith wrapper) {
					s, release := kind.makeForOneTask(t), newGate(t)
					var child journal[error]
					var result <-chan error
					inTask(t, s.Pool, func(ctx context.Context) {
						wait := start(submitWith(t, ctx), s.Pool, recording(&child, func(ctx context.Context) error { release.wait(); return ctx.Err() }))
						ctx = waitWith(t, ctx)
						result = inBackground(func() error { return wait(ctx) })
						time.Sleep(time.Minute)
						assert.EqualValues(t, 1, release.arrived.Load(), "the wait is running the child")
					})
					synctest.Sleep(time.Hour)
					release.open()
					assert.ErrorIs(t, <-result, context.Canceled, "the wait's own context has ended")
					synctest.Wait()
					assert.Equal(t, []error{nil}, child.all())
				})
			})
		})
	})
}

func TestSubmissionThatWaitsForRoomOutlivesItsTask(t *testing.T) {
	eachBubble(t, producers, func(t *testing.T, produce producer) {
		p := newFixed(t, 1, blocking()...)
		busy, add := occupy(t, p, 1), produce(p)
		var ran journal[error]
		var result <-chan error
		inTask(t, newFixed(t, 1), func(ctx context.Context) {
			child := recording(&ran, context.Context.Err)
			result = inBackground(func() error { return errors.Join(add(ctx, child), add(ctx, child)) })
			time.Sleep(time.Minute)
		})
		assertBlocked(t, result)
		busy.open()
		assert.NoError(t, returned(t, result))
		assert.Equal(t, []error{nil, nil}, ran.all())
	})
}

func TestCancellingATaskEndsItsWaitForRoom(t *testing.T) {
	each(t, boundWrappers, func(t *testing.T, wrap wrapper) {
		// A Group keeps the error for Wait.
		for name, want := range map[string]error{"Block": context.Canceled, "Keyed": context.Canceled, "Group": nil} {
			bubble(t, name, func(t *testing.T) {
				p := newFixed(t, 1, blocking()...)
				busy, add := occupy(t, p, 1), producers[name](p)
				require.NoError(t, add(t.Context(), succeed))
				ctx, submitter := runningTask(t.Context(), t, newFixed(t, 1))
				result := inBackground(func() error { return add(wrap(t, ctx), acting(mustNotRun(t))) })
				assertBlocked(t, result)
				submitter.Cancel()
				assert.ErrorIs(t, returned(t, result), want)
				assert.Zero(t, p.Stats().Blocked)
				busy.open()
				assert.EqualValues(t, 2, requireBalanced(t, p).Accepted)
			})
		}
	})
}

func TestRoomThatACancellationMakesGoesToNoTaskThatItCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, withBound(1))
		occupy(t, p, 1)
		g := executor.NewGroup(p)
		g.Go(t.Context(), acting(mustNotRun(t)))
		go g.Go(t.Context(), acting(mustNotRun(t)))
		synctest.Wait()
		assert.Equal(t, context.Canceled, g.Wait(endedContext()))
		assert.EqualValues(t, 2, p.Stats().Accepted, "the blocked member was accepted")
	})
}
