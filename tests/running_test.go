package tests

import (
	"context"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

const thisPackage = "github.com/executor/executor/tests."

// assertAbout checks a time that the pool may overstate by a little.
func assertAbout(t *testing.T, want, got time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, got, want)
	assert.LessOrEqual(t, got, want+max(20*time.Millisecond, want/15))
}

func runningNames(p *executor.Pool) (names []string) {
	for _, task := range p.Running() {
		names = append(names, task.Name)
	}
	return names
}

var hookings = map[string]executor.Hooks{"no hooks": {}, "hooks": {AfterExecute: func(executor.TaskInfo) {}}}

func sleepAnHour()                     { time.Sleep(time.Hour) }
func lastAnHour(context.Context) error { sleepAnHour(); return nil }

func countAnHour(context.Context) (int, error) { sleepAnHour(); return 0, nil }

func TestRunningListsTheLongestFirst(t *testing.T) {
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
			p := newFixed(t, 3, kind.option(4), executor.WithHooks(hooks))
			assert.Empty(t, p.Running())
			require.NoError(t, p.Execute(sleepAnHour))
			synctest.Sleep(time.Minute)
			request := context.WithValue(t.Context(), requestKey, "r1")
			require.NoError(t, errorOf(executor.Submit(request, p, countAnHour)))
			synctest.Sleep(time.Second)
			require.NoError(t, p.Execute(sleepAnHour, executor.Name("nap")))
			synctest.Sleep(time.Second)

			running := p.Running()
			require.Equal(t, []string{thisPackage + "sleepAnHour", thisPackage + "countAnHour", "nap"}, runningNames(p))
			for i, want := range []time.Duration{62 * time.Second, 2 * time.Second, time.Second} {
				assertAbout(t, want, running[i].For)
			}
			assert.Equal(t, context.Background(), running[0].Context)
			assert.Equal(t, "r1", running[1].Context.Value(requestKey))

			requireBalanced(t, p)
			assert.Empty(t, p.Running())
		})
	})
}

func TestEachWayInNamesItsTaskForTheUsersFunction(t *testing.T) {
	step := func(ctx context.Context, _ int) error { return lastAnHour(ctx) }
	for name, tc := range map[string]struct {
		run  func(context.Context, *executor.ScheduledPool) error
		want string
	}{
		"Group":    {func(ctx context.Context, s *executor.ScheduledPool) error { return viaGroup.run(ctx, s, lastAnHour) }, "lastAnHour"},
		"Schedule": {func(ctx context.Context, s *executor.ScheduledPool) error { return viaSchedule.run(ctx, s, lastAnHour) }, "lastAnHour"},
		"Map":      {func(ctx context.Context, s *executor.ScheduledPool) error { return viaMap.run(ctx, s, lastAnHour) }, "perform"},
		"For": {func(ctx context.Context, s *executor.ScheduledPool) error { return executor.For(ctx, s.Pool, 1, step) },
			"TestEachWayInNamesItsTaskForTheUsersFunction.func1"},
		"Call": {func(ctx context.Context, s *executor.ScheduledPool) error {
			return errorOf(executor.Call(ctx, s.Pool, countAnHour))
		}, "countAnHour"},
		"InvokeAny": {func(ctx context.Context, s *executor.ScheduledPool) error {
			return errorOf(executor.InvokeAny(ctx, s.Pool, countAnHour))
		}, "countAnHour"},
		"SubmitKeyed": {func(ctx context.Context, s *executor.ScheduledPool) error {
			return errorOf(executor.SubmitKeyed(ctx, executor.NewKeyed[int](s.Pool, 1), 0, countAnHour))
		}, "countAnHour"},
		"a periodic job": {func(ctx context.Context, s *executor.ScheduledPool) error {
			return errorOf(s.ScheduleWithFixedDelay(ctx, 0, 24*time.Hour, lastAnHour))
		}, "lastAnHour"},
	} {
		bubble(t, name, func(t *testing.T) {
			s, hooks := watchedScheduler(t)
			s.Prestart()
			synctest.Wait()
			result := inBackground(func() error { return tc.run(t.Context(), s) })
			synctest.Sleep(time.Minute)
			assert.Equal(t, []string{thisPackage + tc.want}, runningNames(s.Pool))
			synctest.Sleep(time.Hour)
			require.NoError(t, returned(t, result))
			assert.Equal(t, thisPackage+tc.want, hooks.before.all()[0].Name)
			assert.Equal(t, thisPackage+tc.want, hooks.after.all()[0].Name)
		})
	}
}

func TestAMethodAndARetryKeepTheirNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := newFixed(t, 2), newGate(t)
		require.NoError(t, p.Execute(g.wait))
		synctest.Sleep(time.Second)
		again := executor.Retry(func(int, error) (time.Duration, bool) { return time.Second, true })
		f := submit(t, p, yielding(0, lasting(time.Minute, errBoom)), again, executor.Name("sync"))
		synctest.Sleep(70 * time.Second)
		require.Equal(t, []string{thisPackage + "(*gate).wait", "sync"}, runningNames(p))
		assertAbout(t, 9*time.Second, p.Running()[1].For)
		f.Cancel()
		synctest.Sleep(time.Minute)
	})
}

func TestRunningListsTasksThatAreNotOnAWorker(t *testing.T) {
	bubble(t, "in a wait", func(t *testing.T) {
		p := newFixed(t, 1)
		submit(t, p, func(ctx context.Context) (int, error) {
			time.Sleep(time.Second)
			return submitAndGet(ctx, p, countAnHour)
		}, executor.Name("parent"))
		synctest.Sleep(time.Minute)
		assert.Equal(t, []string{"parent", thisPackage + "countAnHour"}, runningNames(p))
		requireBalanced(t, p)
	})
	bubble(t, "on their submitters", func(t *testing.T) {
		p, _ := saturatedPool(t, executor.CallerRuns)
		synctest.Sleep(time.Second)
		result := executeInBackground(p, sleepAnHour)
		synctest.Sleep(time.Minute)
		require.Len(t, p.Running(), 2)
		assert.Equal(t, thisPackage+"sleepAnHour", p.Running()[1].Name)
		assertAbout(t, time.Minute, p.Running()[1].For)
		require.NoError(t, <-result)
	})
}

func TestRunningIsRightAfterAFloodOfTinyTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2)
		for range 50 {
			for range 100 {
				require.NoError(t, p.Execute(noop))
				require.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0))))
			}
			synctest.Sleep(3 * time.Millisecond)
			assert.Empty(t, p.Running())
		}
		require.NoError(t, p.Execute(sleepAnHour))
		synctest.Sleep(time.Second)
		result := inBackground(func() error { return errorOf(executor.Call(t.Context(), p, countAnHour)) })
		synctest.Sleep(time.Second)
		running := p.Running()
		require.Len(t, running, 2)
		assertAbout(t, 2*time.Second, running[0].For)
		assertAbout(t, time.Second, running[1].For)
		require.NoError(t, <-result)
	})
}

func TestRunningMayBeCalledWhileTasksComeAndGo(t *testing.T) {
	p := newFixed(t, 4)
	var load sync.WaitGroup
	defer load.Wait()
	for range 2 {
		load.Go(func() {
			for range scaled(5000) {
				assert.NoError(t, p.Execute(noop))
				assert.NoError(t, errorOf(executor.Call(t.Context(), p, returning(0), executor.Name("call"))))
			}
		})
	}
	for range scaled(2000) {
		for _, task := range p.Running() {
			require.Contains(t, []string{thisPackage + "noop", "call"}, task.Name)
			require.GreaterOrEqual(t, task.For, time.Duration(0))
		}
	}
}

func TestOldestWait(t *testing.T) {
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
			p, g := saturatedPool(t, executor.Abort, kind.option(4), executor.WithHooks(hooks))
			synctest.Sleep(time.Hour)
			assert.Zero(t, p.OldestWait(), "a running task does not wait")

			oldest := submit(t, p, calling(noop))
			synctest.Sleep(3 * time.Second)
			require.NoError(t, p.Execute(noop))
			synctest.Sleep(2 * time.Second)
			require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) {}, executor.Priority(9)))
			assert.Equal(t, 5*time.Second, p.OldestWait())
			oldest.Cancel()
			assert.Equal(t, 2*time.Second, p.OldestWait())

			g.open()
			synctest.Sleep(time.Second)
			assert.Zero(t, p.OldestWait())
		})
	})
}

// Tasks arrive in bursts and lulls of every length, and are then let through one at a time.
func TestOldestWaitFollowsALongBacklogWithoutHooks(t *testing.T) {
	eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
		p, random, elapsed := newFixed(t, 1, kind.option(executor.Unbounded)), rand.New(rand.NewPCG(1, 2)), startClock()
		next := make(chan struct{})
		var arrivals []time.Duration
		for range 300 {
			time.Sleep(time.Duration(random.Int64N(1 << (18 + random.IntN(16)))))
			for range 1 + random.IntN(2)*random.IntN(40) {
				require.NoError(t, p.Execute(func() { <-next }))
				arrivals = append(arrivals, elapsed())
			}
		}
		for chunk := range slices.Chunk(arrivals[1:], 7) {
			synctest.Wait()
			assertAbout(t, elapsed()-chunk[0], p.OldestWait())
			for range chunk {
				next <- struct{}{}
			}
		}
		close(next)
	})
}

func TestOldestWaitCountsTheTimeThatAKeyHeldATask(t *testing.T) {
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
			p := newFixed(t, 1, kind.option(4), executor.WithHooks(hooks))
			k := executor.NewKeyed[int](p, 4)
			executeKeyed(t, k, 0, func() { time.Sleep(time.Minute) })
			executeKeyed(t, k, 0, noop)
			synctest.Sleep(50 * time.Second)
			assert.Equal(t, 50*time.Second, p.OldestWait())
			require.NoError(t, p.Execute(sleepAnHour))
			require.NoError(t, p.Execute(noop))
			synctest.Sleep(20 * time.Second)
			assert.Equal(t, 70*time.Second, p.OldestWait(), "it has joined the queue behind a younger task")
			requireBalanced(t, p)
		})
	})
}

// Each ring of the pool's alarm offers the first blocked task to the queue again, which shows a timer that goes on.
func TestAStuckPoolKeepsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var offers atomic.Int64
		counting := quirkyQueue{offer: func(q *sliceQueue, task executor.Task) bool { offers.Add(1); return q.Offer(task) }}
		p, _ := saturatedPool(t, executor.Block, counting.option(64))
		for range 100 {
			executeInBackground(p, noop)
		}
		synctest.Wait()
		inBurst := offers.Load()
		synctest.Sleep(promptly)
		afterRing := offers.Load()
		assert.Greater(t, afterRing, inBurst, "the burst has set the alarm once")
		synctest.Sleep(time.Hour)
		assert.Equal(t, afterRing, offers.Load())
	})
}

// A timer would keep the pool alive.
func TestAPoolThatIsIdleAfterAFloodKeepsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(0, 1, executor.WithKeepAlive(0))
		require.NoError(t, err)
		for range 100 {
			require.NoError(t, p.Execute(noop))
		}
		time.Sleep(promptly)
		assertCollected(t, weak.Make(p))
	})
}

func TestFailedCountsTheTasksThatReturnedAnError(t *testing.T) {
	eachComposer(t, except(allComposers, viaInvokeAny), func(t *testing.T, c composer) {
		s := newScheduler(t, 2, ignoreErrors())
		for range 3 {
			require.NoError(t, c.run(t.Context(), s, succeed))
			require.Error(t, c.run(t.Context(), s, lasting(0, errBoom)))
			require.Error(t, c.run(t.Context(), s, acting(explode)))
		}
		stats := requireBalanced(t, s.Pool)
		assert.EqualValues(t, 3, stats.Failed)
		assert.EqualValues(t, 3, stats.Panicked)
	})
}

func TestFailedKeepsUpWithTheFastPathsAndNeverPassesCompleted(t *testing.T) {
	p, n := newFixed(t, 2), scaled(5000)
	var load sync.WaitGroup
	load.Go(func() {
		for range n {
			assert.NoError(t, errorOf(executor.Submit(t.Context(), p, yielding(0, lasting(0, errBoom)))))
		}
		for range n {
			assert.ErrorIs(t, errorOf(executor.Call(t.Context(), p, yielding(0, lasting(0, errBoom)))), errBoom)
		}
	})
	for range n {
		stats := p.Stats()
		require.LessOrEqual(t, stats.Failed, stats.Completed)
	}
	load.Wait()
	assert.EqualValues(t, 2*n, requireBalanced(t, p).Failed)
}

func TestReportedErrorsNameThePoolAndTheTask(t *testing.T) {
	for name, tc := range map[string]struct {
		start func(*executor.ScheduledPool) error
		want  string
	}{
		"a job's error": {func(s *executor.ScheduledPool) error {
			return errorOf(s.Schedule(context.Background(), 0, lasting(0, errBoom), executor.Name("sync\nusers")))
		}, `executor: pool "db": task "sync\nusers": boom`},
		"a plain panic": {func(s *executor.ScheduledPool) error { return s.Execute(explode) },
			`executor: pool "db": task "` + thisPackage + `explode": panic: boom`},
	} {
		bubble(t, name, func(t *testing.T) {
			handler, errs := collectErrors()
			require.NoError(t, tc.start(newScheduler(t, 1, handler, executor.WithName("db"))))
			synctest.Wait()
			assertReported(t, errs, errBoom)
			assert.EqualError(t, errs.all()[0], tc.want)
		})
	}
	bubble(t, "a hook's panic in the default log", func(t *testing.T) {
		logged := captureDefaultLog(t)
		p := newFixed(t, 1, executor.WithName("db"), executor.WithHooks(executor.Hooks{BeforeExecute: func(executor.TaskInfo) { explode() }}))
		valueOf(t, submit(t, p, returning(0), executor.Name("query")))
		assert.Contains(t, logged.String(), `error="executor: panic: boom" pool=db task=query stack=`)
	})
}

func TestACrashAmongPlainFunctionsIsBlamedOnItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, errs := collectErrors()
		p, ran, crashes := newFixed(t, 1, handler), new(journal[int]), 0
		explodeOnce := func() {
			if crashes++; crashes == 1 {
				explode()
			}
		}
		keepBusy(t, p, time.Second) // The rest are queued by then, so the worker takes them one after another.
		for n, fn := range []func(){noop, explodeOnce, noop, runtime.Goexit, noop} {
			require.NoError(t, p.Execute(func() { ran.add(n) }))
			require.NoError(t, p.Execute(fn))
		}
		require.NoError(t, p.Close())

		assert.Equal(t, []int{0, 1, 2, 3, 4}, ran.all())
		assert.Equal(t, 1, crashes)
		require.Len(t, errs.all(), 2)
		assert.ErrorContains(t, errs.all()[0], `"`+runtime.FuncForPC(reflect.ValueOf(explodeOnce).Pointer()).Name()+`": panic: boom`)
		assert.ErrorContains(t, errs.all()[1], `"runtime.Goexit"`)
		assert.EqualValues(t, 11, p.Stats().Completed)
		assert.EqualValues(t, 2, p.Stats().Panicked)
	})
}

func TestShedCountLeavesOutOtherRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1, withBound(2), executor.WithShedding())
		for range 20 {
			require.NoError(t, viaGet.run(t.Context(), s, lasting(time.Second, nil)))
		}
		occupy(t, s.Pool, 1)
		require.NoError(t, s.Execute(noop))
		for _, c := range []composer{viaCall, viaGroup, viaMap} {
			require.ErrorIs(t, c.run(endingAfter(t, 100*time.Millisecond), s, succeed), executor.ErrSaturated)
		}
		require.ErrorIs(t, starters["Keyed"](endingAfter(t, 100*time.Millisecond), s, succeed), executor.ErrSaturated)
		fill(t, s.Pool)
		assert.EqualValues(t, 4, s.ShedCount())
		assert.EqualValues(t, 5, s.Stats().Rejected)
	})
}

func TestRunningLeavesOutAFunctionThatHasCrashed(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		handling := newGate(t)
		defer handling.open()
		p := newFixed(t, 1, executor.WithErrorHandler(func(error) { handling.wait() }))
		require.NoError(t, p.Execute(m.happen))
		synctest.Sleep(time.Minute)
		assert.Empty(t, p.Running())
	})
}

// A preset's queue takes the tasks that fall due. Beside any other they wait in the overflow, as do those of a key when it is full.
func TestOldestWaitFindsAHeldTaskBehindTasksThatFellDue(t *testing.T) {
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		eachBubble(t, map[string][]executor.Option{"queue": nil, "overflow": {withBound(0)}}, func(t *testing.T, opts []executor.Option) {
			s := newScheduler(t, 1, append(opts, executor.WithHooks(hooks))...)
			k := executor.NewKeyed[int](s.Pool, 4)
			executeKeyed(t, k, 0, func() { time.Sleep(time.Minute) })
			executeKeyed(t, k, 0, noop)
			scheduleOnce(t, s, 40*time.Second, lastAnHour)
			scheduleOnce(t, s, 50*time.Second, succeed)
			synctest.Sleep(70 * time.Second)
			assert.Equal(t, 70*time.Second, s.OldestWait())
			requireBalanced(t, s.Pool)
		})
	})
}

func TestOldestWaitGoesOnWhenATaskIsKeptForAWorkerInSetUp(t *testing.T) {
	stuckSetup := withSetup(func(ctx context.Context, _ int) error { <-ctx.Done(); return ctx.Err() })
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
			p := newFixed(t, 1, kind.option(1), stuckSetup, executor.WithHooks(hooks))
			p.Prestart()
			synctest.Sleep(time.Hour)
			require.NoError(t, p.Execute(noop))
			synctest.Sleep(time.Minute)
			require.NoError(t, p.Execute(noop))
			assert.Equal(t, time.Minute, p.OldestWait())
		})
	})
}

func TestOldestWaitCountsTheTimeThatASubmitterWaitedForRoom(t *testing.T) {
	each(t, hookings, func(t *testing.T, hooks executor.Hooks) {
		each(t, map[string]func(*executor.Pool) error{
			"Execute": func(p *executor.Pool) error { return p.Execute(noop) },
			"Submit":  func(p *executor.Pool) error { return errorOf(executor.Submit(context.Background(), p, returning(0))) },
		}, func(t *testing.T, start func(*executor.Pool) error) {
			eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
				p, g := saturatedPool(t, executor.Block, kind.option(1), executor.WithHooks(hooks))
				require.NoError(t, p.Execute(sleepAnHour))
				synctest.Sleep(time.Minute)
				result := inBackground(func() error { return start(p) })
				synctest.Sleep(time.Minute)
				g.open()
				require.NoError(t, returned(t, result))
				synctest.Sleep(time.Second)
				assert.Equal(t, 61*time.Second, p.OldestWait())
				requireBalanced(t, p)
			})
		})
	})
}

func TestTasksThatWaitedForTheirKeysAreNotKeptOnceTheyHaveLeft(t *testing.T) {
	for name, end := range map[string]func(*executor.Pool, context.CancelFunc){
		"cancelled":   func(_ *executor.Pool, cancel context.CancelFunc) { cancel() },
		"handed back": func(p *executor.Pool, _ context.CancelFunc) { p.ShutdownNow() },
	} {
		bubble(t, name, func(t *testing.T) {
			p, first, values := newFixed(t, 1, ignoreErrors()), newGate(t), new(tracker)
			k := executor.NewKeyed[int](p, 100)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.NoError(t, p.Execute(first.wait))
			for key := range 10 {
				executeKeyed(t, k, key, noop)
				require.NoError(t, errorOf(executor.SubmitKeyed(context.WithValue(ctx, requestKey, values.payload()), k, key, returning(0))))
			}
			synctest.Sleep(time.Second)
			stuck := newGate(t)
			defer stuck.open()
			require.NoError(t, p.Execute(stuck.wait))
			first.open()
			synctest.Sleep(time.Second)
			require.NoError(t, p.Execute(noop))
			end(p, cancel)
			synctest.Sleep(time.Second)
			assert.Zero(t, values.alive())
		})
	}
}
