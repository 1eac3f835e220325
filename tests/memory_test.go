package tests

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// instrumented reports whether the race detector or the jitter tag slows and shuffles the goroutines.
func instrumented() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-race" || s.Key == "-tags" && strings.Contains(s.Value, "jitter")
	})
}

// bulk is scaled for long runs of one operation, which instrumentation makes many times slower.
func bulk(n int) int {
	if instrumented() {
		n /= 20
	}
	return scaled(n)
}

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// flat is the most that the heap may grow, in bytes, where it should not grow with the tasks.
const flat = 75_000

func TestAllocationsPerCall(t *testing.T) {
	const batch = 1000
	task, ctx := returning(1), context.Background()
	for name, tc := range map[string]struct {
		call func(*executor.Pool) error
		want float64
	}{
		"Execute": {func(p *executor.Pool) error { return p.Execute(noop) }, 0},
		"Submit":  {func(p *executor.Pool) error { _, err := executor.Submit(ctx, p, task); return err }, 2},
	} {
		pools := map[string]*executor.Pool{"fixed": newFixed(t, 2), "bounded": newPool(t, 2, 2, withBound(batch))}
		if !instrumented() { // waiting for room allocates, and a shuffled submitter waits more often
			pools["blocking"] = newPool(t, 2, 2, withBound(256), executor.WithPolicy(executor.Block))
		}
		for shape, p := range pools {
			t.Run(name+"/"+shape, func(t *testing.T) {
				perBatch := testing.AllocsPerRun(20, func() {
					for range batch {
						if err := tc.call(p); err != nil {
							t.Fatal(err)
						}
					}
					require.NoError(t, p.WaitIdle(ctx))
				})
				assert.InDelta(t, tc.want, perBatch/batch, 0.05)
			})
		}
	}
}

func TestLongLivedContextCostsNothingExtraWhenTasksDoNotOverlap(t *testing.T) {
	p, task := newFixed(t, 1), returning(1)
	allocations := func(ctx context.Context) float64 {
		return testing.AllocsPerRun(1000, func() {
			if _, err := executor.Submit(ctx, p, task); err != nil {
				t.Fatal(err)
			}
			_ = p.WaitIdle(context.Background())
		})
	}
	assert.Equal(t, allocations(context.Background()), allocations(t.Context()))
}

func TestTasksThatShareAContextShareItsWatcher(t *testing.T) {
	p, g := newFixed(t, 1), newGate(t)
	require.NoError(t, p.Execute(g.wait))
	task := returning(1)
	assert.Equal(t, 2.0, testing.AllocsPerRun(1000, func() {
		if _, err := executor.Submit(t.Context(), p, task); err != nil {
			t.Fatal(err)
		}
	}))
}

func TestQueuedTaskCostsAtMost32Bytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tasks = 50_000
		p := newFixed(t, 1)
		g := occupy(t, p, 1)
		before := liveHeap()
		for range tasks {
			require.NoError(t, p.Execute(noop))
		}
		assert.LessOrEqual(t, liveHeap()-before, int64(32*tasks))
		g.open()
		requireBalanced(t, p)
	})
}

func TestFixedPoolRefusesOnlyAtSixteenMillionTasks(t *testing.T) {
	if testing.Short() || instrumented() {
		t.Skip("fills a queue of 1<<24 tasks")
	}
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		g := occupy(t, p, 1)
		accepted := 0
		for accepted <= 1<<24 && p.Execute(noop) == nil {
			accepted++
		}
		assert.Equal(t, 1<<24, accepted)
		g.open()
		requireBalanced(t, p)
	})
}

func TestMemoryFollowsTheTasksHeldNotTheCapacity(t *testing.T) {
	eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
		before := liveHeap()
		p, g := fullPool(t, queueKind{make: func(int) executor.Queue { return kind.make(1 << 30) }}, executor.Abort)
		assert.Less(t, liveHeap()-before, int64(flat), "nearly empty")

		for range bulk(40_000) {
			require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) {}))
		}
		g.open()
		synctest.Wait()
		assert.Less(t, liveHeap()-before, int64(flat), "after a burst")
	})
}

func TestCancelledTasksDoNotPileUpBehindABusyWorker(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, _ := saturatedPool(t, executor.Abort, kind.option(2))
		require.NoError(t, p.Execute(noop))
		before := liveHeap()
		for range bulk(20_000) {
			f, err := executor.Submit(t.Context(), p, returning(1))
			if err != nil || !f.Cancel() {
				require.FailNow(t, "could not submit and cancel", "%v", err)
			}
		}
		assert.Less(t, liveHeap()-before, int64(flat))
	})
}

func TestMemoryIsFlatWhenTasksShareALongLivedContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 2, 2, withBound(256), executor.WithPolicy(executor.Block))
		before := liveHeap()
		for n := range bulk(1_000_000) {
			task := func(context.Context) {}
			if n%8 == 0 {
				task = func(ctx context.Context) { ctx.Done() } // links the task's context to the shared one
			}
			if err := p.ExecuteContext(t.Context(), task); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		assert.Less(t, liveHeap()-before, int64(flat))
	})
}

func TestMemoryIsFlatWhenEachTaskHasAContextOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		before := liveHeap()
		for range bulk(20_000) {
			// Never cancelled, like a context whose owner has gone: the pool must not be what keeps it.
			ctx, cancel := context.WithCancel(context.Background())
			_ = cancel
			if _, err := submitAndGet(ctx, p, returning(1)); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		assert.Less(t, liveHeap()-before, int64(flat))
	})
}

func TestMemoryIsFlatWhenATaskResubmitsItself(t *testing.T) {
	taskValues := executor.WithHooks(executor.Hooks{TaskValues: func(executor.TaskInfo) context.Context {
		return context.WithValue(context.Background(), contextKey("span"), 1)
	}})
	for name, tc := range map[string]struct {
		opts               []executor.Option
		pools, generations int
	}{
		"plain":             {nil, 1, bulk(1_000_000)},
		"worker set-up":     {[]executor.Option{withWorkerIDs()}, 1, bulk(20_000)},
		"task values":       {[]executor.Option{taskValues}, 1, bulk(20_000)},
		"around some pools": {[]executor.Option{withWorkerIDs(), taskValues}, 3, bulk(20_000)},
	} {
		bubble(t, name, func(t *testing.T) {
			var pools []*executor.Pool
			for range tc.pools {
				pools = append(pools, newFixed(t, 1, tc.opts...))
			}
			before, left := liveHeap(), tc.generations
			var again func(context.Context)
			again = func(ctx context.Context) {
				if left--; left == 0 {
					assert.Less(t, liveHeap()-before, int64(flat))
					assert.Equal(t, "r1", ctx.Value(requestKey))
				} else if err := pools[left%tc.pools].ExecuteContext(ctx, again); err != nil {
					t.Error(err)
				}
			}
			require.NoError(t, pools[0].ExecuteContext(context.WithValue(t.Context(), requestKey, "r1"), again))
			synctest.Wait()
			assert.Zero(t, left)
		})
	}
}

// tracked returns a task, and a way to ask whether anything still keeps its closure alive.
func tracked(body func()) (task func(), alive func() bool) {
	payload := new([64]byte)
	ref := weak.Make(payload)
	return func() { payload[0]++; body() }, func() bool { return ref.Value() != nil }
}

func TestNothingKeepsAnEndedTasksClosureAlive(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		policy := executor.Abort
		p := newPool(t, 1, 1, kind.option(2), ignoreErrors(),
			executor.WithPolicy(func(p *executor.Pool, task executor.Task) error { return policy(p, task) }))
		var futures []*executor.Future[int]
		probes := map[string]func() bool{}
		track := func(fate string, body func()) (task func()) {
			task, probes[fate] = tracked(body)
			return task
		}
		keep := func(ctx context.Context, task func()) *executor.Future[int] {
			f, err := executor.Submit(ctx, p, calling(task))
			require.NoError(t, err)
			futures = append(futures, f)
			return f
		}
		check := func() {
			t.Helper()
			synctest.Wait()
			runtime.GC()
			for fate, alive := range probes {
				assert.False(t, alive(), "the closure of a task that %s", fate)
			}
			clear(probes)
		}

		require.NoError(t, p.Execute(track("was a worker's first", noop)))
		check()
		require.NoError(t, p.Execute(track("was an idle worker's last", noop)))
		check()
		keep(t.Context(), track("has a future", noop))
		keep(t.Context(), track("panicked", explode))
		check()

		occupy(t, p, 1)
		require.NoError(t, p.Execute(track("was evicted", noop)))
		keep(t.Context(), track("was cancelled", noop)).Cancel()
		timed, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		keep(timed, track("timed out", noop))
		advance(time.Second)
		require.NoError(t, p.Execute(noop))
		require.Error(t, p.Execute(track("was refused", noop)))
		policy = executor.Discard
		keep(t.Context(), track("was discarded", noop))
		policy = executor.CallerRuns
		keep(t.Context(), track("ran on its caller", noop))
		policy = executor.DiscardOldest
		require.NoError(t, p.Execute(noop))
		check()

		keep(t.Context(), track("was handed back and let go", noop))
		p.ShutdownNow()
		check()
		runtime.KeepAlive(futures)
	})
}

func TestWaitingTasksDoNotKeepFinishedOnesThatSharedTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := executor.NewScheduled(1)
		require.NoError(t, err)
		stopAtEnd(t, s.Pool)
		for range 200 {
			_, err := executor.SubmitAfter(t.Context(), s, time.Hour, returning(1))
			require.NoError(t, err)
		}
		var results []weak.Pointer[[64]byte]
		for range 100 {
			result, err := submitAndGet(t.Context(), s.Pool, returning(new([64]byte)))
			require.NoError(t, err)
			results = append(results, weak.Make(result))
		}
		synctest.Wait()
		runtime.GC()
		assert.Empty(t, slices.DeleteFunc(results, func(ref weak.Pointer[[64]byte]) bool { return ref.Value() == nil }))
	})
}

func TestTerminatedPoolIsNotKeptByTheContextsItWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(0, 1)
		require.NoError(t, err)
		for range 5 {
			require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) { ctx.Done() }))
		}
		require.NoError(t, p.Close())
		ref := weak.Make(p)
		synctest.Wait()
		runtime.GC()
		assert.True(t, ref.Value() == nil)
	})
}

func TestTerminatedPoolThatNeverHadAWorkerIsNotKeptByAContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := executor.NewScheduled(1)
		require.NoError(t, err)
		job, err := s.Schedule(t.Context(), time.Hour, succeed)
		require.NoError(t, err)
		require.True(t, job.Cancel())
		require.NoError(t, s.Close())
		require.Zero(t, s.Stats().Largest)
		ref := weak.Make(s.Pool)
		advance(2 * time.Hour) // the runtime may keep a stopped timer until it is due
		runtime.GC()
		assert.True(t, ref.Value() == nil)
	})
}

func TestUnclosedPoolIsNotKeptByAContextOnceItsWorkersRetire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(0, 1, executor.WithKeepAlive(0))
		require.NoError(t, err)
		require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) {}))
		ref := weak.Make(p)
		synctest.Wait()
		runtime.GC()
		assert.True(t, ref.Value() == nil)
	})
}
