package tests

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestWaitRunsNothingWhileThePoolHasAWorkerToGive(t *testing.T) {
	each(t, map[string]func(*testing.T, ...executor.Option) *executor.Pool{
		"idle workers": func(t *testing.T, opts ...executor.Option) *executor.Pool { return grownPool(t, 8, 8, opts...) },
		"below core":   func(t *testing.T, opts ...executor.Option) *executor.Pool { return newFixed(t, 8, opts...) },
		"grow first": func(t *testing.T, opts ...executor.Option) *executor.Pool {
			return newPool(t, 1, 8, append(opts, executor.WithGrowFirst())...)
		},
		"no queue": func(t *testing.T, opts ...executor.Option) *executor.Pool {
			return newPool(t, 1, 8, append(opts, withBound(0))...)
		},
		"idle workers and a priority queue": func(t *testing.T, opts ...executor.Option) *executor.Pool {
			return grownPool(t, 8, 8, append(opts, executor.WithQueue(executor.NewPriorityQueue(8)))...)
		},
	}, func(t *testing.T, build func(*testing.T, ...executor.Option) *executor.Pool) {
		each(t, map[string][]executor.Option{"plain": nil, "set-up": {withWorkerIDs()}}, func(t *testing.T, opts []executor.Option) {
			eachComposer(t, slices.Concat(submittingComposers, []composer{viaGet, viaAsCompleted}), func(t *testing.T, c composer) {
				p := build(t, opts...)
				inTask(t, p, func(ctx context.Context) {
					waiting := goroutineID()
					child := acting(func() {
						assert.NotEqual(t, waiting, goroutineID())
						assert.GreaterOrEqual(t, p.Stats().Active, 2, "an extra worker would not count")
						time.Sleep(time.Second)
					})
					for range 5 { // The wait races with the worker that is waking.
						assert.NoError(t, c.run(ctx, asScheduler(p), child, child))
					}
				})
			})
		})
	})
}

func TestWaitHandsTheTasksAheadToIdleWorkersBeforeItRunsItsOwn(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, ahead := grownPool(t, 3, 3, kind.option(4)), newGate(t)
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, p.Execute(ahead.wait))
			assert.NoError(t, p.Execute(ahead.wait))
			waiting := goroutineID()
			assert.NoError(t, viaGet.run(ctx, asScheduler(p), acting(func() {
				assert.Equal(t, waiting, goroutineID())
				assert.Zero(t, p.Stats().Idle)
			})))
		})
	})
}

func TestWaitThatGivesUpLeavesATaskWithAWorkerAlone(t *testing.T) {
	each(t, roomyPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, futureWaiters, func(t *testing.T, start waiter) {
			s, elapsed := kind.make(t), startClock()
			s.Prestart()
			synctest.Wait()
			var child journal[error]
			inTask(t, s.Pool, func(ctx context.Context) {
				wait := start(ctx, s.Pool, recording(&child, func(ctx context.Context) error { time.Sleep(time.Hour); return ctx.Err() }))
				assert.Equal(t, context.DeadlineExceeded, wait(within(ctx, t, time.Second)))
				assert.Equal(t, time.Second, elapsed())
			})
			requireBalanced(t, s.Pool)
			assert.Equal(t, []error{nil}, child.all())
		})
	})
}

func TestTaskRunByAWaitIsOnTheWaitersTime(t *testing.T) {
	submitted := union(wrappers, map[string]wrapper{
		"no task's context": func(*testing.T, context.Context) context.Context { return context.Background() },
	})
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		each(t, waiters, func(t *testing.T, start waiter) {
			eachBubble(t, submitted, func(t *testing.T, wrap wrapper) {
				s, elapsed := kind.makeForOneTask(t), startClock()
				var child journal[error]
				inTask(t, s.Pool, func(ctx context.Context) {
					wait := start(wrap(t, ctx), s.Pool, recording(&child, windingDown(time.Second)))
					assert.Equal(t, context.DeadlineExceeded, wait(within(ctx, t, time.Minute)))
					assert.Equal(t, time.Minute+time.Second, elapsed(), "the wait ends as soon as the task has returned")
					assertReported(t, &child, context.DeadlineExceeded)
					assert.NoError(t, ctx.Err(), "the waiting task itself goes on")
				})
			})
		})
	})
}

func TestTaskRunByAWaitOnAnotherGoroutineIsOnThatWaitsTime(t *testing.T) {
	each(t, only(oneWorkerPools, "one worker", "one worker with set-up"), func(t *testing.T, kind poolKind) {
		eachBubble(t, waiters, func(t *testing.T, start waiter) {
			s, elapsed := kind.make(t), startClock()
			var child journal[error]
			ctx, _ := runningTask(t.Context(), t, s.Pool)
			wait := start(ctx, s.Pool, recording(&child, windingDown(time.Second)))
			assert.Equal(t, context.DeadlineExceeded, wait(within(ctx, t, time.Minute)))
			assert.Equal(t, time.Minute+time.Second, elapsed())
			assertReported(t, &child, context.DeadlineExceeded)
		})
	})
}

func TestTaskRunByAWaitForRoomIsOnTheWaitersTime(t *testing.T) {
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, producers, func(t *testing.T, produce producer) {
			s, elapsed := kind.makeForOneTask(t, blocking(ignoreErrors())...), startClock()
			var ran journal[error]
			inTask(t, s.Pool, func(ctx context.Context) {
				add, child := produce(s.Pool), recording(&ran, windingDown(0))
				assert.NoError(t, add(ctx, child))
				assert.NoError(t, add(within(ctx, t, time.Minute), child), "the task was accepted")
				assert.Equal(t, time.Minute, elapsed())
				assertReported(t, &ran, context.DeadlineExceeded)
			})
		})
	})
}

// A wait that ends only with its task can stay on its own goroutine. Any other must be free to go on.
func TestWhichWaitsRunATaskOnTheirOwnGoroutine(t *testing.T) {
	partial := map[string]bool{"AsCompleted": true, "Group.Go": true}
	each(t, smallPools, func(t *testing.T, kind poolKind) {
		for name, start := range waiters {
			bubble(t, name, func(t *testing.T) {
				s := kind.makeForOneTask(t)
				inTask(t, s.Pool, func(ctx context.Context) {
					var ranOn string
					assert.NoError(t, start(ctx, s.Pool, acting(func() { ranOn = goroutineID() }))(ctx))
					assert.Equal(t, kind.workers == 1 || !partial[name], ranOn == goroutineID())
				})
				assert.Equal(t, kind.workers, s.Stats().Largest)
			})
		}
	})
}

func TestAsCompletedInATaskYieldsAFastResultBeforeASlowOne(t *testing.T) {
	each(t, union(roomyPools, twoWorkerPools), func(t *testing.T, kind poolKind) {
		synctest.Test(t, func(t *testing.T) {
			s, elapsed, fastAt := kind.make(t), startClock(), time.Duration(0)
			s.Prestart()
			if synctest.Wait(); kind.workers == 2 { // The slow one then runs in the waiter's place.
				fastAt = time.Minute
				keepBusy(t, s.Pool, fastAt)
			}
			inTask(t, s.Pool, func(ctx context.Context) {
				futures, err := submitEach(ctx, s.Pool, []action{lasting(time.Hour, nil), succeed})
				assert.NoError(t, err)
				var order []int
				var times []time.Duration
				for f, err := range executor.AsCompleted(ctx, futures...) {
					assert.NoError(t, err)
					order, times = append(order, slices.Index(futures, f)), append(times, elapsed().Truncate(time.Minute))
				}
				assert.Equal(t, []int{1, 0}, order)
				assert.Equal(t, []time.Duration{fastAt, time.Hour}, times)
			})
			assert.Equal(t, kind.workers, requireBalanced(t, s.Pool).Workers)
		})
	})
}

func TestProducerGoesOnOnceAWorkerIsFreeThoughItsChildWaitsForIt(t *testing.T) {
	others := map[string]func(*testing.T, *executor.ScheduledPool, time.Duration){
		"the other worker computes": func(t *testing.T, s *executor.ScheduledPool, d time.Duration) { keepBusy(t, s.Pool, d) },
		"the other worker waits for a delayed task": func(t *testing.T, s *executor.ScheduledPool, d time.Duration) {
			submit(t, s.Pool, func(ctx context.Context) (int, error) {
				f, err := executor.SubmitAfter(ctx, s, d, returning(0))
				assert.NoError(t, err)
				return f.Get(ctx)
			})
		},
		"the other worker waits for another pool": func(t *testing.T, s *executor.ScheduledPool, d time.Duration) {
			other := newScheduler(t, 1)
			submit(t, s.Pool, yielding(0, func(ctx context.Context) error { return viaAsCompleted.run(ctx, other, lasting(d, nil)) }))
		},
	}
	each(t, twoWorkerPools, func(t *testing.T, kind poolKind) {
		each(t, others, func(t *testing.T, keepOtherBusy func(*testing.T, *executor.ScheduledPool, time.Duration)) {
			eachBubble(t, producers, func(t *testing.T, produce producer) {
				s, elapsed := kind.make(t, blocking()...), startClock()
				keepOtherBusy(t, s, time.Minute)
				synctest.Wait()
				var parent *executor.Future[int]
				var children journal[error]
				child := recording(&children, func(ctx context.Context) error { return errorOf(parent.Get(within(ctx, t, time.Hour))) })
				known := newGate(t)
				parent = submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
					known.wait()
					add := produce(s.Pool)
					return errors.Join(add(ctx, child), add(ctx, child))
				}))
				known.open()
				valueOf(t, parent)
				assert.Equal(t, time.Minute, elapsed())
				requireBalanced(t, s.Pool)
				assert.Equal(t, []error{nil, nil}, children.all())
			})
		})
	})
}

func TestGroupProducerAtItsLimitGoesOnWhenAnyMemberEnds(t *testing.T) {
	eachBubble(t, twoWorkerPools, func(t *testing.T, kind poolKind) {
		s, elapsed := kind.make(t), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			g := executor.NewGroup(s.Pool)
			g.SetLimit(2)
			g.Go(ctx, lasting(time.Minute, nil))
			g.Go(ctx, lasting(time.Hour, nil))
			g.Go(ctx, succeed)
			assert.Equal(t, time.Minute, elapsed(), "the member in the producer's place is still running")
			assert.NoError(t, g.Wait(ctx))
		})
		assert.Equal(t, time.Hour, elapsed().Truncate(time.Minute))
		assert.Equal(t, 2, requireBalanced(t, s.Pool).Largest)
	})
}

func TestProducerGetsItsPlaceBackWhenThePoolGrows(t *testing.T) {
	each(t, map[string]int{"both sizes": 3, "the maximum alone": 2}, func(t *testing.T, coreSize int) {
		eachBubble(t, twoWorkerPools, func(t *testing.T, kind poolKind) {
			s, child := kind.make(t, blocking()...), newGate(t)
			parent, _ := lendForRoom(t, s, acting(child.wait))
			require.NoError(t, s.Resize(coreSize, 3))
			synctest.Wait()
			assert.NoError(t, settledErr(t, parent))
			assert.Equal(t, 3, s.Stats().Workers)
			assert.Equal(t, 2, s.Stats().Active, "the child now counts as a worker's task")
		})
	})
}

func TestTaskInALentPlaceEndsLikeAnyOther(t *testing.T) {
	each(t, twoWorkerPools, func(t *testing.T, kind poolKind) {
		each(t, map[string]bool{"before it is taken over": false, "after it is taken over": true}, func(t *testing.T, takenOver bool) {
			eachMishap(t, func(t *testing.T, m mishap) {
				handler, errs := collectErrors()
				s, child := kind.make(t, blocking(handler)...), newGate(t)
				parent, other := lendForRoom(t, s, acting(func() { child.wait(); m.happen() }))
				if takenOver {
					other.open()
					synctest.Wait()
				}
				child.open()
				synctest.Wait()
				assert.NoError(t, settledErr(t, parent))
				assertReported(t, errs, m.err)
				other.open()
				assert.EqualValues(t, 1, requireBalanced(t, s.Pool).Panicked)
				assert.EqualValues(t, 2, occupy(t, s.Pool, 3).arrived.Load(), "the pool has neither lost nor gained a worker")
			})
		})
		bubble(t, "ShutdownNow", func(t *testing.T) {
			s := kind.make(t, blocking()...)
			var child journal[error]
			parent, other := lendForRoom(t, s, recording(&child, windingDown(time.Second)))
			assert.Len(t, s.ShutdownNow(), 1)
			other.open()
			require.NoError(t, s.AwaitTermination(t.Context()))
			assertReported(t, &child, executor.ErrStopped)
			assert.NoError(t, settledErr(t, parent))
		})
	})
}

func TestLendingNeverRunsMoreThanMaxTasksAtOnce(t *testing.T) {
	each(t, union(smallPools, map[string]poolKind{"three workers": {workers: 3}}), func(t *testing.T, kind poolKind) {
		eachBubble(t, producers, func(t *testing.T, produce producer) {
			s := kind.make(t, blocking()...)
			var working gauge
			work := func(n int) {
				defer working.enter()()
				time.Sleep(time.Duration(1+n*n%7) * 400 * time.Millisecond)
			}
			for id := range 3 {
				require.NoError(t, s.ExecuteContext(t.Context(), func(ctx context.Context) {
					add := produce(s.Pool)
					for n := range 30 {
						assert.NoError(t, add(ctx, acting(func() { work(n + id) })))
						work(n / 3)
					}
				}))
			}
			assert.EqualValues(t, 3+90, requireBalanced(t, s.Pool).Completed)
			assert.Equal(t, kind.workers, working.peak())
		})
	})
}

func TestProducingTaskDoesNotStarveTheQueue(t *testing.T) {
	each(t, twoWorkerPools, func(t *testing.T, kind poolKind) {
		eachBubble(t, producers, func(t *testing.T, produce producer) {
			s := kind.make(t, blocking(ignoreErrors())...)
			require.NoError(t, s.ExecuteContext(within(t.Context(), t, time.Hour), func(ctx context.Context) {
				for add, n := produce(s.Pool), 0; ctx.Err() == nil; n++ {
					_ = add(ctx, lasting(time.Duration(5+n%3)*time.Second, nil))
				}
			}))
			for range 5 {
				synctest.Sleep(time.Minute)
				elapsed := startClock()
				valueOf(t, submit(t, s.Pool, returning(0)))
				assert.Less(t, elapsed(), 30*time.Second)
			}
		})
	})
}

func TestBlockInsideATaskRunsTheNewTaskInPlace(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 1, kind.option(1), executor.WithPolicy(executor.Block))
		var order journal[string]
		inTask(t, p, func(ctx context.Context) {
			for _, name := range []string{"queued", "no room"} {
				assert.NoError(t, p.ExecuteContext(ctx, func(context.Context) { order.add(name) }))
			}
			order.add("parent")
		})
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
		assert.Equal(t, []string{"no room", "parent", "queued"}, order.all())
	})
}

func TestOnlyARunningTaskOfThePoolRunsATaskByWaiting(t *testing.T) {
	each(t, outsiders, func(t *testing.T, outsider func(*testing.T, *executor.Pool) context.Context) {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			s := newScheduler(t, 1)
			ctx := within(outsider(t, s.Pool), t, time.Hour)
			occupy(t, s.Pool, 1)
			assert.ErrorIs(t, c.run(ctx, s, acting(mustNotRun(t))), context.DeadlineExceeded)
		})
		bubble(t, "Block", func(t *testing.T) {
			p := newFixed(t, 1, blocking()...)
			ctx := within(outsider(t, p), t, time.Hour)
			occupy(t, p, 1)
			assertWaitsRunNothing(ctx, t, p)
		})
	})
}

func TestWaitRunsNoTaskOfAnotherPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		neverReady := withSetup(func(ctx context.Context, _ int) error { <-ctx.Done(); return ctx.Err() })
		p, foreign := newFixed(t, 1), submit(t, newFixed(t, 1, neverReady), calling(mustNotRun(t)))
		inTask(t, p, func(ctx context.Context) {
			own := submit(t, p, returning(0))
			yielded, errs := completions(within(ctx, t, time.Hour), foreign, own)
			assert.Equal(t, []*executor.Future[int]{own, nil}, yielded)
			assert.Equal(t, []error{nil, context.DeadlineExceeded}, errs)
		})
	})
}

func TestWaitThatOutlivesItsTaskRunsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		var result <-chan error
		inTask(t, s.Pool, func(ctx context.Context) {
			child, err := executor.SubmitAfter(ctx, s, time.Minute, returning(0))
			assert.NoError(t, err)
			result = inBackground(func() error { return errorOf(child.Get(context.WithoutCancel(ctx))) })
			time.Sleep(time.Second)
		})
		busy := occupy(t, s.Pool, 1)
		synctest.Sleep(time.Hour)
		assertBlocked(t, result)
		busy.open()
		assert.NoError(t, returned(t, result))
	})
}

// assertWaitsRunNothing checks that a Get and a blocked submission both last until ctx times out.
// The pool has the options of blocking, and no free worker.
func assertWaitsRunNothing(ctx context.Context, t *testing.T, p *executor.Pool) {
	t.Helper()
	queued := submit(t, p, calling(mustNotRun(t)))
	blocked := inBackground(func() error { return p.ExecuteContext(ctx, ignoring(acting(mustNotRun(t)))) })
	assert.Equal(t, context.DeadlineExceeded, errorOf(queued.Get(ctx)))
	assert.ErrorIs(t, <-blocked, context.DeadlineExceeded)
	queued.Cancel()
}

func TestOneCallAtATimeHasTheLoan(t *testing.T) {
	for _, c := range lendingComposers {
		t.Run(c.name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				s := newScheduler(t, 1, kind.option(2), executor.WithPolicy(executor.Block))
				var running gauge
				child := running.during(time.Second)
				inTask(t, s.Pool, func(ctx context.Context) {
					results := []<-chan error{c.start(ctx, s, child, child)}
					for range 4 {
						results = append(results, c.start(ctx, s, child))
					}
					for _, result := range results {
						assert.NoError(t, <-result)
					}
				})
				assert.Equal(t, 1, running.peak())
				c.assertCompleted(t, 7, requireBalanced(t, s.Pool))
			})
		})
	}
}

func TestCallWaitingForTheLoanEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, blocking()...)
		parent, _ := runningTask(t.Context(), t, p)
		g := newGate(t)
		go func() { _, _ = submitAndGet(parent, p, calling(g.wait)) }()
		synctest.Wait()
		assertWaitsRunNothing(within(parent, t, time.Second), t, p)
	})
}

func TestWorkerStaysBusyWhileItsLoanIsOut(t *testing.T) {
	// The first of these waits ends with its task, and the second goes on.
	for name, want := range map[string]error{"own context": context.Canceled, "WithoutCancel": nil} {
		t.Run(name, func(t *testing.T) {
			eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
				s, child := newScheduler(t, 1), newGate(t)
				var result <-chan error
				submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
					result = c.start(wrappers[name](t, ctx), s, acting(child.wait))
					time.Sleep(time.Second)
					return nil
				}))
				next := submit(t, s.Pool, returning(1))
				synctest.Sleep(time.Minute)
				require.EqualValues(t, 1, child.arrived.Load())
				assert.False(t, isClosed(next.Done()), "two tasks ran at once on one worker")
				child.open()
				assert.EqualValues(t, 3, requireBalanced(t, s.Pool).Completed)
				if err := <-result; !c.is(viaInvokeAny, viaCall) || want == nil { // A success outranks the end of its context.
					assert.ErrorIs(t, err, want)
				}
			})
		})
	}
}

func TestWaitGoesOnOnlyOnceTheTaskThatItRanHasItsPlaceBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 1), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			assert.NoError(t, viaGet.run(ctx, s, func(ctx context.Context) error {
				viaGet.start(context.WithoutCancel(ctx), s, lasting(time.Hour, nil))
				time.Sleep(time.Second)
				return nil
			}))
			assert.Equal(t, time.Hour, elapsed(), "two tasks ran at once on one worker")
		})
	})
}
