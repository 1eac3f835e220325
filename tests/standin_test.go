package tests

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// failingSetup makes the set-up of one worker fail in the given way, a number of times.
func failingSetup(worker, times int, m mishap) func(context.Context, int) error {
	return func(_ context.Context, id int) error {
		if id != worker || times == 0 {
			return nil
		}
		times--
		m.happen()
		return errBoom
	}
}

func TestWaitOnAnotherGoroutineGetsAWorkerWithASetupOfItsOwn(t *testing.T) {
	each(t, wrappers, func(t *testing.T, wrap wrapper) {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			var db connector
			var parents, children journal[int]
			s := newScheduler(t, 1, db.option(t))
			inTask(t, s.Pool, func(ctx context.Context) {
				result := c.start(wrap(t, ctx), s, querying(t, &children), querying(t, &children))
				assert.NoError(t, querying(t, &parents)(ctx))
				assert.Equal(t, 1, s.Stats().Workers, "the extra worker does not count")
				assert.NoError(t, <-result)
			})
			synctest.Wait()
			assert.Equal(t, []int{0}, parents.all())
			assert.Equal(t, []int{1, 2}, children.all())
			assert.ElementsMatch(t, []int{1, 2}, db.closed.all())
			c.assertCompleted(t, 3, requireBalanced(t, s.Pool))
		})
	})
}

func TestWaitOnTheTasksOwnGoroutineSharesItsSetup(t *testing.T) {
	eachPoolAndComposer(t, only(oneWorkerPools, "one worker", "NewSingle"), lendingComposers, func(t *testing.T, kind poolKind, c composer) {
		var db connector
		var ids journal[int]
		s := kind.make(t, db.option(t))
		require.NoError(t, viaGet.run(t.Context(), s, nest(s, []composer{c}, 2, 2, querying(t, &ids))))
		assert.Equal(t, []int{0, 0, 0, 0}, ids.all())
		assert.Equal(t, []int{0}, db.opened.all())
	})
}

func TestWaitOnAnotherGoroutineRunsNothingOnNewSingle(t *testing.T) {
	each(t, wrappers, func(t *testing.T, wrap wrapper) {
		singles := only(oneWorkerPools, "NewSingle", "NewSingle with set-up")
		eachPoolAndComposer(t, singles, lendingComposers, func(t *testing.T, kind poolKind, c composer) {
			s := kind.make(t, blocking()...)
			var order journal[string]
			inTask(t, s.Pool, func(ctx context.Context) {
				ctx, cancel := context.WithTimeout(wrap(t, ctx), time.Hour)
				defer cancel()
				never := acting(order.adding("child"))
				assert.ErrorIs(t, <-c.start(ctx, s, never, never), context.DeadlineExceeded)
				order.add("parent")
			})
			requireBalanced(t, s.Pool)
			assert.Equal(t, []string{"parent"}, order.all())
		})
	})
}

func TestNewSingleRunsTheChildOfAnotherGoroutinesWaitAfterItsParent(t *testing.T) {
	eachBubble(t, waiters, func(t *testing.T, start waiter) {
		s := oneWorkerPools["NewSingle"].make(t)
		var order []string // The tasks must not overlap, so this needs no lock.
		var result <-chan error
		inTask(t, s.Pool, func(ctx context.Context) {
			wait := start(ctx, s.Pool, acting(func() { order = append(order, "child") }))
			result = inBackground(func() error { return wait(context.WithoutCancel(ctx)) })
			time.Sleep(time.Hour)
			order = append(order, "parent")
		})
		require.NoError(t, <-result)
		assert.Equal(t, []string{"parent", "child"}, order)
	})
}

func TestWaitLeavesATaskToTheWorkerThatIsSettingUpForIt(t *testing.T) {
	eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
		db := connector{dial: func(context.Context, int) error { time.Sleep(time.Minute); return nil }}
		var ids journal[int]
		s, elapsed := newScheduler(t, 2, db.option(t)), startClock()
		inTask(t, s.Pool, func(ctx context.Context) { assert.NoError(t, c.run(ctx, s, querying(t, &ids))) })
		assert.Equal(t, []int{1}, ids.all())
		assert.Equal(t, 2*time.Minute+time.Second, elapsed().Truncate(time.Second))
	})
}

func TestWaitRunsItsNextTaskOnceANewWorkerHasTakenTheFirst(t *testing.T) {
	eachComposer(t, []composer{viaGroup, viaInvokeAll}, func(t *testing.T, c composer) {
		db := connector{dial: func(context.Context, int) error { time.Sleep(time.Minute); return nil }}
		s, elapsed := newScheduler(t, 2, db.option(t)), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			assert.NoError(t, c.run(ctx, s, lasting(time.Hour, nil), lasting(time.Hour, nil)))
		})
		assert.Equal(t, 2*time.Minute+time.Hour, elapsed())
	})
}

func TestWaitRunsATaskWhoseWorkerRetiresBeforeItsSetup(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // The new worker then has its first turn once the wait is asleep.
	eachBubble(t, futureWaiters, func(t *testing.T, start waiter) {
		p := newFixed(t, 2, withWorkerIDs())
		inTask(t, p, func(ctx context.Context) {
			wait := start(ctx, p, succeed)
			assert.NoError(t, p.Resize(1, 1))
			assert.NoError(t, wait(within(ctx, t, time.Hour)))
		})
	})
}

func TestWaitRunsATaskWhoseWorkerFailsToSetUp(t *testing.T) {
	each(t, setupFailures, func(t *testing.T, m mishap) {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			db := connector{dial: func(_ context.Context, id int) error {
				if id == 0 {
					return nil
				}
				time.Sleep(time.Minute)
				m.happen()
				return errBoom
			}}
			var ids journal[int]
			s, elapsed := newScheduler(t, 2, db.option(t), ignoreErrors()), startClock()
			inTask(t, s.Pool, func(ctx context.Context) {
				assert.NoError(t, c.run(within(ctx, t, time.Hour), s, querying(t, &ids)))
			})
			assert.Equal(t, []int{0}, ids.all())
			assert.Equal(t, time.Minute+time.Second, elapsed().Truncate(time.Second))
			synctest.Sleep(time.Second) // The next try is under way, and ends before the pool must have.
		})
	})
}

func TestWaitThatMayEndSoonGivesTheWorkersASecondBeforeAnExtraSetup(t *testing.T) {
	type timing struct {
		otherBusyFor, startsAt time.Duration
		connection             int
	}
	each(t, map[string]timing{
		"a worker comes free": {time.Second - 1, time.Second - 1, 0},
		"none does":           {time.Hour, time.Second, 2},
	}, func(t *testing.T, tc timing) {
		eachBubble(t, only(waiters, "AsCompleted", "Group.Go"), func(t *testing.T, start waiter) {
			var db connector
			var ids journal[int]
			s, elapsed := newScheduler(t, 2, db.option(t)), startClock()
			keepBusy(t, s.Pool, tc.otherBusyFor)
			inTask(t, s.Pool, func(ctx context.Context) {
				assert.NoError(t, start(ctx, s.Pool, querying(t, &ids))(ctx))
			})
			assert.Equal(t, tc.startsAt+time.Second, elapsed())
			assert.Equal(t, []int{tc.connection}, ids.all())
			assert.Len(t, db.opened.all(), max(2, tc.connection+1))
			requireBalanced(t, s.Pool)
		})
	})
}

func TestWaitThatMayEndSoonCountsOnlyOnWorkersThatCanComeFree(t *testing.T) {
	// The wait begins after a minute, on connection 1, in a member of the group that the other worker is given.
	type rival struct {
		run        func(context.Context, *executor.ScheduledPool, *executor.Group) error
		delay      time.Duration
		connection int
	}
	eachBubble(t, map[string]rival{
		"the other begins to wait for it": {func(ctx context.Context, _ *executor.ScheduledPool, g *executor.Group) error {
			time.Sleep(time.Minute + time.Millisecond)
			return g.Wait(ctx)
		}, time.Millisecond, 1},
		"the other's wait has found a task to run": {func(ctx context.Context, _ *executor.ScheduledPool, g *executor.Group) error {
			time.AfterFunc(time.Second, func() { g.Go(context.Background(), lasting(time.Hour, nil)) })
			return g.Wait(ctx)
		}, time.Second, 2},
		"the other has returned, with its place lent to a task that waits for it": {func(ctx context.Context, s *executor.ScheduledPool, g *executor.Group) error {
			viaGet.start(context.WithoutCancel(ctx), s, g.Wait)
			time.Sleep(time.Second)
			return nil
		}, 0, 1},
	}, func(t *testing.T, other rival) {
		var db connector
		var ids journal[int]
		s, elapsed, together := newScheduler(t, 2, db.option(t)), startClock(), newGate(t)
		g := executor.NewGroup(s.Pool)
		submit(t, s.Pool, yielding(0, func(ctx context.Context) error { together.wait(); return other.run(ctx, s, g) }))
		synctest.Wait()
		g.Go(t.Context(), func(ctx context.Context) error {
			time.Sleep(time.Minute)
			assert.NoError(t, viaAsCompleted.run(ctx, s, querying(t, &ids)))
			assert.Equal(t, time.Minute+other.delay+time.Second, elapsed())
			return nil
		})
		synctest.Wait()
		together.open()
		requireBalanced(t, s.Pool)
		assert.Equal(t, []int{other.connection}, ids.all())
	})
}

func TestWorkerThatHasWaitedInVainCountsOnNoOtherUntilOneComesFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 2, withWorkerIDs())
		delay := func() time.Duration {
			elapsed := startClock()
			inTask(t, s.Pool, func(ctx context.Context) { assert.NoError(t, viaAsCompleted.run(ctx, s, succeed)) })
			synctest.Wait()
			return elapsed()
		}
		other := occupy(t, s.Pool, 1)
		assert.Equal(t, time.Second, delay())
		assert.Zero(t, delay(), "in the same worker's next task")
		other.open()
		synctest.Wait()
		occupy(t, s.Pool, 1)
		assert.Equal(t, time.Second, delay(), "once the other worker has come free")
	})
}

func TestWaitSleepsWhileItCountsOnAnotherWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := twoWorkerPools["two workers with set-up"].makeForOneTask(t)
		inTask(t, s.Pool, func(ctx context.Context) {
			// With no Done channel, this context is asked for its error in each turn of the wait, and ends one that spins.
			endless := &recycledContext{Context: context.WithoutCancel(ctx)}
			endless.done.Store(new(chan struct{}))
			assert.NoError(t, viaLimitedGroup.run(endless, s, succeed, succeed))
		})
	})
}

func TestProducerBesideALongTaskWaitsOnlyOnceForAWorker(t *testing.T) {
	for name, tc := range map[string]struct {
		dial   func(context.Context, int) error
		took   time.Duration
		opened int
	}{
		"an extra worker runs one task": {nil, time.Second, 3},
		"its set-up fails":              {failingSetup(2, -1, setupFailures["error"]), 2 * time.Second, 2},
	} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, producers, func(t *testing.T, produce producer) {
				db, elapsed := connector{dial: tc.dial}, startClock()
				s := newScheduler(t, 2, blocking(db.option(t), ignoreErrors())...)
				occupy(t, s.Pool, 1)
				inTask(t, s.Pool, func(ctx context.Context) {
					add := produce(s.Pool)
					for range 50 {
						assert.NoError(t, add(within(ctx, t, time.Hour), succeed))
					}
				})
				assert.Equal(t, tc.took, elapsed())
				assert.Len(t, db.opened.all(), tc.opened)
			})
		})
	}
}

func TestWorkersThatAllWaitForRoomNeedNoDelayAndNoExtraSetup(t *testing.T) {
	eachBubble(t, producers, func(t *testing.T, produce producer) {
		var db connector
		p, elapsed := grownPool(t, 3, 3, blocking(db.option(t))...), startClock()
		together := newGate(t)
		for range 3 {
			require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) {
				together.wait()
				add := produce(p)
				for range 50 {
					assert.NoError(t, add(ctx, succeed))
				}
			}))
			synctest.Wait()
		}
		together.open()
		assert.EqualValues(t, 3+3+150, requireBalanced(t, p).Completed)
		assert.Zero(t, elapsed())
		assert.Len(t, db.opened.all(), 3)
	})
}

// lendElsewhere waits for fn from the test's goroutine, with the context of the only worker's task.
func lendElsewhere(t *testing.T, p *executor.Pool, patience time.Duration, fn action) (*executor.Future[int], <-chan error) {
	ctx, _ := runningTask(t.Context(), t, p)
	child, err := executor.Submit(ctx, p, yielding(0, fn))
	require.NoError(t, err)
	impatient := within(ctx, t, patience)
	return child, inBackground(func() error { return errorOf(child.Get(impatient)) })
}

func TestExtraWorkersSetupIsRetriedWithBackOff(t *testing.T) {
	eachBubble(t, setupFailures, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		db, elapsed := connector{dial: failingSetup(1, 2, m)}, startClock()
		var ids journal[int]
		_, result := lendElsewhere(t, newFixed(t, 1, db.option(t), handler), time.Hour, querying(t, &ids))
		assert.NoError(t, <-result)
		assert.Equal(t, time.Second+30*time.Millisecond, elapsed())
		assert.Equal(t, []int{1}, ids.all())
		assertReported(t, errs, m.err, m.err)
	})
}

func TestExtraWorkersFailureAfterShutdownCancelsItsTask(t *testing.T) {
	eachBubble(t, setupFailures, func(t *testing.T, m mishap) {
		db := connector{dial: failingSetup(1, -1, m)}
		p := newFixed(t, 1, db.option(t), ignoreErrors())
		_, result := lendElsewhere(t, p, time.Hour, acting(mustNotRun(t)))
		synctest.Sleep(time.Minute)
		assertBlocked(t, result)
		beginShutdown(p)
		assert.ErrorIs(t, returned(t, result), m.err)
		assert.EqualValues(t, 1, p.Stats().Canceled)
	})
}

func TestExtraWorkerIsSetUpAfterShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := connector{hangUp: func(id int) { time.Sleep(time.Duration(id) * time.Hour) }}
		var ids journal[int]
		s, elapsed := newScheduler(t, 1, db.option(t)), startClock()
		inTask(t, s.Pool, func(ctx context.Context) {
			beginShutdown(s.Pool)
			assert.NoError(t, <-viaGroup.start(ctx, s, querying(t, &ids)))
		})
		assert.Equal(t, time.Second, elapsed(), "the wait is not held up by the cleanup")
		require.NoError(t, s.Close())
		assert.Equal(t, time.Hour+time.Second, elapsed(), "termination is")
		assert.Equal(t, []int{1}, ids.all())
	})
}

func TestWaitDoesNotOutlastItsReasonsWhileAnExtraWorkerSetsUp(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*executor.Pool, *executor.Future[int])
		took time.Duration
		want error
	}{
		"its context ends":      {func(*executor.Pool, *executor.Future[int]) {}, time.Minute, context.DeadlineExceeded},
		"the task is cancelled": {func(_ *executor.Pool, f *executor.Future[int]) { f.Cancel() }, time.Second, context.Canceled},
		"a worker takes it":     {func(p *executor.Pool, _ *executor.Future[int]) { _ = p.Resize(2, 2) }, time.Second, nil},
	} {
		bubble(t, name, func(t *testing.T) {
			db := connector{dial: func(_ context.Context, id int) error { time.Sleep(time.Duration(id%2) * time.Hour); return nil }}
			p, elapsed := newFixed(t, 1, db.option(t)), startClock()
			child, result := lendElsewhere(t, p, time.Minute, succeed)
			synctest.Sleep(time.Second)
			tc.end(p, child)
			assert.Equal(t, tc.want, <-result)
			assert.Equal(t, tc.took, elapsed())
			synctest.Sleep(time.Hour)
			assert.Equal(t, []int{1}, db.closed.all())
			assert.Equal(t, tc.took == time.Second, isClosed(child.Done()), "a task that the wait never began stays in the queue")
		})
	}
}

func TestCrashOnAnExtraWorkerSparesTheWaiter(t *testing.T) {
	for _, where := range []string{"task", "cleanup"} {
		t.Run(where, func(t *testing.T) {
			eachMishap(t, func(t *testing.T, m mishap) {
				crashIn := func(here string) {
					if here == where {
						m.happen()
					}
				}
				handler, errs := collectErrors()
				db := connector{hangUp: func(id int) {
					if id == 1 {
						crashIn("cleanup")
					}
				}}
				p := newFixed(t, 1, db.option(t), handler)
				_, result := lendElsewhere(t, p, time.Hour, acting(func() { crashIn("task") }))
				assert.Equal(t, where == "task", errors.Is(returned(t, result), m.err))
				assertReported(t, errs, m.err)
				assert.Equal(t, []int{0, 1}, db.opened.all())
				assert.Equal(t, []int{1}, db.closed.all())
				assert.EqualValues(t, 1, p.Stats().Completed)
			})
		})
	}
}

func TestExtraWorkerThatTakesOverKeepsItsSetup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var db connector
		var ids journal[int]
		s, child := newScheduler(t, 2, blocking(db.option(t))...), newGate(t)
		_, other := lendForRoom(t, s, acting(child.wait))
		other.open()
		synctest.Wait()
		assert.Equal(t, []int{0}, db.closed.all(), "the worker that came free has made way")
		child.open()
		require.NoError(t, viaGroup.run(t.Context(), s, querying(t, &ids), querying(t, &ids)))
		assert.ElementsMatch(t, []int{1, 2}, ids.all())
	})
}

func TestWaitOnAnotherGoroutineDoesNotPassForAStuckWorker(t *testing.T) {
	eachBubble(t, producers, func(t *testing.T, produce producer) {
		s, elapsed, known := newScheduler(t, 2, blocking(withWorkerIDs())...), startClock(), newGate(t)
		var parent *executor.Future[int]
		awaitParent := func(ctx context.Context) error { return errorOf(parent.Get(within(ctx, t, time.Hour))) }
		parent = submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			known.wait()
			add := produce(s.Pool)
			return errors.Join(add(ctx, awaitParent), add(ctx, awaitParent))
		}))
		submit(t, s.Pool, yielding(0, func(ctx context.Context) error {
			go ignoring(awaitParent)(ctx)
			time.Sleep(time.Minute)
			return nil
		}))
		synctest.Wait()
		known.open()
		valueOf(t, parent)
		assert.Equal(t, time.Minute, elapsed(), "the other worker came free then")
	})
}

func TestRecalledLoanDoesNotTakeTheWorkerThatWasPromisedToATask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, crash, rest := newFixed(t, 2, withBound(1), executor.WithPolicy(executor.Block), withWorkerIDs(), ignoreErrors()), newGate(t), newGate(t)
		lender, _ := runningTask(t.Context(), t, p)
		require.NoError(t, p.Execute(func() { crash.wait(); runtime.Goexit() }))
		synctest.Wait()
		require.NoError(t, p.Execute(rest.wait))
		inBackground(func() error { return p.ExecuteContext(lender, ignoring(acting(rest.wait))) }) // This runs on a stand-in.
		synctest.Wait()
		executeInBackground(p, rest.wait)
		synctest.Wait()
		crash.open()
		synctest.Wait()
		assert.LessOrEqual(t, p.Stats().Queued, 1)
	})
}
