package tests

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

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
		growth := heapGrowth()
		for range tasks {
			require.NoError(t, p.Execute(noop))
		}
		assert.LessOrEqual(t, growth(), int64(32*tasks))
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
		growth := heapGrowth()
		p, g := fullPool(t, queueKind{make: func(int) executor.Queue { return kind.make(1 << 30) }}, executor.Abort)
		assert.Less(t, growth(), int64(flat), "nearly empty")

		for range bulk(40_000) {
			require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) {}))
		}
		g.open()
		synctest.Sleep(promptly)
		assert.Less(t, growth(), int64(flat), "after a burst")
	})
}

func TestCancelledTasksDoNotPileUpBehindABusyWorker(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p, _ := saturatedPool(t, executor.Abort, kind.option(2))
		require.NoError(t, p.Execute(noop))
		growth := heapGrowth()
		for range bulk(20_000) {
			f, err := executor.Submit(t.Context(), p, returning(1))
			if err != nil || !f.Cancel() {
				require.FailNow(t, "could not submit and cancel", "%v", err)
			}
		}
		assert.Less(t, growth(), int64(flat))
	})
}

func TestMemoryIsFlatWhenTasksShareALongLivedContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 2, 2, withBound(256), executor.WithPolicy(executor.Block))
		growth := heapGrowth()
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
		assert.Less(t, growth(), int64(flat))
	})
}

func TestMemoryIsFlatWhenEachTaskHasAContextOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		growth := heapGrowth()
		for range bulk(20_000) {
			// Never cancelled, like a context whose owner has gone: the pool must not be what keeps it.
			ctx, cancel := context.WithCancel(context.Background())
			_ = cancel
			if _, err := submitAndGet(ctx, p, returning(1)); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		assert.Less(t, growth(), int64(flat))
	})
}

func TestMemoryIsFlatWhenATaskResubmitsItself(t *testing.T) {
	for name, tc := range map[string]struct {
		opts               []executor.Option
		pools, generations int
	}{
		"plain":             {nil, 1, bulk(1_000_000)},
		"worker set-up":     {[]executor.Option{withWorkerIDs()}, 1, bulk(20_000)},
		"task values":       {[]executor.Option{withTaskValues()}, 1, bulk(20_000)},
		"around some pools": {[]executor.Option{withWorkerIDs(), withTaskValues()}, 3, bulk(20_000)},
	} {
		bubble(t, name, func(t *testing.T) {
			var pools []*executor.Pool
			for range tc.pools {
				pools = append(pools, newFixed(t, 1, tc.opts...))
			}
			growth, left := heapGrowth(), tc.generations
			var again func(context.Context)
			again = func(ctx context.Context) {
				if left--; left == 0 {
					assert.Less(t, growth(), int64(flat))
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

func TestAMillionMembersPassInBoundedMemory(t *testing.T) {
	for name, tc := range map[string]struct {
		workers, capacity, limit, members int
		in                                place
	}{
		"limit":                {2, executor.Unbounded, fewInFlight, 1_000_000, callers["from outside"]},
		"bounded queue":        {2, fewInFlight, -1, 1_000_000, callers["from outside"]},
		"from a task":          {2, executor.Unbounded, 2, 50_000, places["a task"]},
		"from the only worker": {1, executor.Unbounded, 2, 50_000, places["a job"]},
	} {
		t.Run(name, func(t *testing.T) {
			s, n := newScheduler(t, tc.workers, withBound(tc.capacity)), bulk(tc.members)
			g, growth := executor.NewGroup(s.Pool), heapGrowth()
			g.SetLimit(tc.limit)
			tc.in(t, s, func(ctx context.Context) {
				if ctx.Done() == nil {
					ctx = t.Context() // The pool then has a context to watch.
				}
				for range n {
					g.Go(ctx, succeed)
				}
				assert.Less(t, growth(), int64(flat), "before Wait")
				assert.NoError(t, g.Wait(ctx))
				assert.EqualValues(t, n, s.Stats().Completed)
			})
		})
	}
}

func TestAMillionItemsPassInBoundedMemory(t *testing.T) {
	p, last, growth := newFixed(t, 2), bulk(1_000_000), heapGrowth()
	next := 0
	for n, err := range executor.Map(t.Context(), p, naturals(new(int)), fewInFlight, identity) {
		if err != nil || n != next {
			t.Fatalf("item %d is %d, %v", next, n, err)
		}
		if next++; n == last {
			assert.Less(t, growth(), int64(flat), "inside the loop")
			break
		}
	}
	assert.Less(t, growth(), int64(flat))
}

func TestIdleKeysCostNoMemory(t *testing.T) {
	for name, tc := range map[string]struct{ keys, atOnce int }{"a few at a time": {bulk(1_000_000), 256}, "all at once": {50_000, 50_000}} {
		t.Run(name, func(t *testing.T) {
			p, busy := newFixed(t, 1), newGate(t)
			k, growth := executor.NewKeyed[int](p, tc.atOnce), heapGrowth()
			require.NoError(t, p.Execute(busy.wait))
			for key := range tc.keys {
				if err := k.ExecuteContext(t.Context(), key, func(context.Context) {}); err != nil {
					t.Fatal(err)
				}
				if key == tc.atOnce-1 {
					busy.open()
				}
			}
			assert.EqualValues(t, tc.keys+1, requireBalanced(t, p).Completed)
			assert.Less(t, growth(), int64(flat))
			runtime.KeepAlive(k)
		})
	}
}

func TestCancelledTimersCostNoMemory(t *testing.T) {
	for name, tc := range map[string]struct{ timers, atOnce int }{"a few at a time": {bulk(1_000_000), 100}, "all at once": {50_000, 50_000}} {
		t.Run(name, func(t *testing.T) {
			s, growth := newScheduler(t, 1), heapGrowth()
			scheduleOnce(t, s, time.Hour, succeed) // stays in front of the others
			for range tc.timers / tc.atOnce {
				jobs := make([]*executor.Job, tc.atOnce)
				for i := range jobs {
					var err error
					if jobs[i], err = s.Schedule(t.Context(), 2*time.Hour, succeed); err != nil {
						t.Fatal(err)
					}
				}
				for _, job := range jobs {
					job.Cancel()
				}
			}
			assert.EqualValues(t, tc.timers, s.Stats().Canceled)
			assert.Less(t, growth(), int64(flat))
		})
	}
}

func TestLongLivedJobKeepsNothingOfItsRuns(t *testing.T) {
	eachBubble(t, repeaters, func(t *testing.T, repeat repeater) {
		const runs = 10_000
		j, growth := startRepeating(t, repeat, succeed), heapGrowth()
		synctest.Sleep(runs * time.Minute)
		assert.EqualValues(t, runs, j.pool.Stats().Completed)
		assert.Less(t, growth(), int64(flat))
	})
}

func TestAbandonedHelpersLeaveNothingInThePool(t *testing.T) {
	s := newScheduler(t, 1)
	pending, err := executor.SubmitAfter(t.Context(), s, time.Hour, returning(0))
	require.NoError(t, err)
	settled, growth := submit(t, s.Pool, returning(0)), heapGrowth()
	for range 5000 {
		for _, c := range submittingComposers {
			if err := c.run(t.Context(), s, succeed); err != nil {
				t.Fatal(err)
			}
		}
		executeKeyed(t, executor.NewKeyed[int](s.Pool, 1), 0, noop)
		for _, err := range executor.AsCompleted(t.Context(), pending, settled) {
			require.NoError(t, err)
			break
		}
	}
	requireBalanced(t, s.Pool)
	assert.Less(t, growth(), int64(flat))
}

// Each request submits one follow-up with a context derived from its own, while the next is under way.
func TestOverlappingRequestsLeaveNoChainOfContexts(t *testing.T) {
	p := newFixed(t, 4)
	k, g := executor.NewKeyed[int](p, 100), executor.NewGroup(p)
	for name, add := range map[string]func(context.Context, int, func(context.Context)){
		"Keyed": func(ctx context.Context, key int, fn func(context.Context)) {
			assert.NoError(t, k.ExecuteContext(ctx, key, fn))
		},
		"Group": func(ctx context.Context, _ int, fn func(context.Context)) {
			g.Go(ctx, func(ctx context.Context) error { fn(ctx); return nil })
		},
	} {
		growth := heapGrowth()
		previous, followedUp := make(chan struct{}), make(chan struct{}, 1)
		followedUp <- struct{}{}
		for i := range 10_000 {
			proceed := make(chan struct{})
			add(context.Background(), i, func(ctx context.Context) {
				<-proceed
				add(context.WithoutCancel(ctx), -i-1, func(context.Context) { followedUp <- struct{}{} })
			})
			close(previous)
			<-followedUp
			previous = proceed
		}
		close(previous)
		require.NoError(t, p.WaitIdle(t.Context()))
		assert.Less(t, growth(), int64(512<<10), name)
	}
	runtime.KeepAlive(k)
	runtime.KeepAlive(g)
}
