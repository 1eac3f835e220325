package tests

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

var (
	fairKind  = queueKind{"fair", true, func(n int) executor.Queue { return executor.NewFairQueue(n, tenantOf) }}
	fairKinds = []queueKind{fairKind, {"wrapped fair", false, func(n int) executor.Queue { return wrappedQueue{fairKind.make(n)} }}}
)

var wrappings = map[string]func(executor.Queue) executor.Queue{
	"direct":  func(q executor.Queue) executor.Queue { return q },
	"wrapped": func(q executor.Queue) executor.Queue { return wrappedQueue{q} },
}

// executeAs submits n tasks that must be accepted.
func executeAs(ctx context.Context, t *testing.T, p *executor.Pool, n int, fn func()) {
	t.Helper()
	for range n {
		require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { fn() }))
	}
}

// fillAs submits tasks until the pool refuses one, and says how many it took.
func fillAs(ctx context.Context, t *testing.T, p *executor.Pool) (n int) {
	t.Helper()
	for ; n < 1000; n++ {
		if err := p.ExecuteContext(ctx, ignoring(succeed)); err != nil {
			require.ErrorIs(t, err, executor.ErrSaturated)
			break
		}
	}
	return n
}

// A hog is a tenant that always has work.
type hog struct {
	weight int
	run    time.Duration
	share  float64 // This is the percentage of the workers' time that is its due.
}

// assertShares gives each hog more work than the workers can do in the period, and checks how they divide it.
func assertShares(t *testing.T, p *executor.Pool, period time.Duration, hogs ...hog) {
	t.Helper()
	used, elapsed, workers := make([]atomic.Int64, len(hogs)), startClock(), p.Stats().Max
	for i, h := range hogs {
		ctx := asTenant(strconv.Itoa(i), h.weight)
		var work func()
		work = func() {
			if left := period - elapsed(); left > 0 {
				used[i].Add(int64(min(h.run, left)))
				time.Sleep(h.run)
				executeAs(ctx, t, p, 1, work)
			}
		}
		executeAs(ctx, t, p, 2*workers, work)
	}
	requireBalanced(t, p)
	for i, h := range hogs {
		assert.InDelta(t, h.share, 100*float64(used[i].Load())/float64(period)/float64(workers), 5, "%+v", h)
	}
}

func TestFairQueueSharesTimeByWeight(t *testing.T) {
	const short, long = 20 * time.Millisecond, time.Second
	eachBubble(t, map[string][]hog{
		"alone":              {{1, long, 100}},
		"equal":              {{1, short, 50}, {1, long, 50}},
		"long ones first":    {{1, long, 50}, {1, short, 50}},
		"heavy and long":     {{1, short, 25}, {3, long, 75}},
		"heavy and short":    {{1, long, 25}, {3, short, 75}},
		"three":              {{1, short, 10}, {3, long, 30}, {6, 5 * short, 60}},
		"weights below one":  {{0, long, 25}, {-7, short, 25}, {2, long, 50}},
		"one far above both": {{1, long, 0}, {1, long, 0}, {1 << 30, long, 100}},
	}, func(t *testing.T, hogs []hog) {
		for _, workers := range []int{1, 4} {
			assertShares(t, newFixed(t, workers, withFairQueue(executor.Unbounded)), time.Minute/time.Duration(workers)*2, hogs...)
		}
	})
}

func TestWrappedFairQueueSharesTurnsByWeight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		assertShares(t, newFixed(t, 2, fairKinds[1].option(100)), 2*time.Minute, hog{1, 3 * time.Second, 50}, hog{3, time.Second, 50})
	})
}

func TestFairQueueKeepsEachTenantsOrder(t *testing.T) {
	eachQueue(t, fairKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(100))
		var started [3]journal[int]
		for n := range 30 {
			f, err := executor.Submit(asTenant(strconv.Itoa(n%3), 1+n%3), p, calling(started[n%3].adding(n/3)), executor.Priority(n))
			require.NoError(t, err)
			if n/3 == 4 {
				assert.True(t, f.Cancel())
			}
		}
		assert.Equal(t, 27, p.Stats().Queued)
		g.open()
		requireBalanced(t, p)
		for i := range started {
			assert.Equal(t, append(span(0, 3), span(5, 9)...), started[i].all())
		}
	})
}

func TestIdleTenantBanksNothing(t *testing.T) {
	eachQueue(t, fairKinds, func(t *testing.T, kind queueKind) {
		p, started := newFixed(t, 1, kind.option(1000)), new(journal[string])
		send := func(name string, n int) {
			executeAs(asTenant(name, 1), t, p, n, func() { started.add(name); time.Sleep(time.Second) })
		}
		send("i", 1)
		send("b", 200)
		synctest.Sleep(100 * time.Second)
		before := len(started.all())
		send("i", 20)
		synctest.Sleep(20 * time.Second)
		assert.InDelta(t, 10, strings.Count(strings.Join(started.all()[before:], ""), "i"), 2)
	})
}

func TestFairQueueRefusesTheTenantsThatHoldMostOfIt(t *testing.T) {
	eachQueue(t, fairKinds, func(t *testing.T, kind queueKind) {
		p, g := saturatedPool(t, executor.Abort, kind.option(16))
		var taken []int
		for n := range 6 {
			taken = append(taken, fillAs(asTenant(strconv.Itoa(n), 1), t, p))
		}
		assert.Equal(t, []int{8, 4, 2, 1, 1, 0}, taken)
		g.open()
		assert.EqualValues(t, 1+16, requireBalanced(t, p).Completed, "nothing that was accepted is dropped")
	})
}

func TestFairQueueFollowsItsCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, executor.Abort, withFairQueue(8))
		assert.Equal(t, 4, fill(t, p))
		require.NoError(t, p.SetQueueCapacity(20))
		assert.Equal(t, 6, fill(t, p))
		require.NoError(t, p.SetQueueCapacity(2))
		assert.Zero(t, fillAs(asTenant("quiet", 1), t, p))
		g.open()
		assert.EqualValues(t, 1+10, requireBalanced(t, p).Completed)
	})
}

func TestQuietTenantGetsInWhateverThePolicyDoesWithAFlood(t *testing.T) {
	eachBubble(t, builtInPolicies, func(t *testing.T, policy executor.Policy) {
		p, g := saturatedPool(t, policy, withFairQueue(8))
		flood := func() {
			for range 30 {
				go func() { _ = p.ExecuteContext(asTenant("loud", 1), ignoring(lasting(time.Second, nil))) }()
			}
			synctest.Wait()
		}
		flood()
		quiet := viaGet.start(asTenant("quiet", 1), asScheduler(p), succeed)
		synctest.Wait()
		assert.Equal(t, 4+1, p.Stats().Queued)
		flood()
		g.open()
		synctest.Sleep(time.Second)
		assert.NoError(t, returned(t, quiet))
		requireBalanced(t, p)
	})
}

func TestDiscardOldestDropsTheOldestOfTheSameTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, executor.DiscardOldest, withFairQueue(5))
		ran := new(journal[int])
		executeAs(asTenant("quiet", 1), t, p, 1, ran.adding(0))
		for n := 1; n <= 9; n++ {
			executeAs(asTenant("loud", 1), t, p, 1, ran.adding(n))
		}
		g.open()
		requireBalanced(t, p)
		assert.ElementsMatch(t, []int{0, 8, 9}, ran.all())
	})
}

func TestQuietTenantIsServedPromptlyDuringAFlood(t *testing.T) {
	const run = 100 * time.Millisecond
	eachBubble(t, map[string][]executor.Option{"alone": nil, "with shedding": {executor.WithShedding()}}, func(t *testing.T, opts []executor.Option) {
		request := viaCall.through(newFixed(t, 8, append(opts, withFairQueue(256))...), pausing(run))
		flood := make(chan tally)
		go func() {
			flood <- traffic{perSecond: 6 * 80, length: 10 * time.Second, patience: time.Second, base: asTenant("loud", 1)}.send(request)
		}()
		synctest.Sleep(time.Second)
		quiet := traffic{perSecond: 10, length: 8 * time.Second, patience: run * 22 / 10, base: asTenant("quiet", 1)}.send(request)
		assert.GreaterOrEqual(t, quiet.served, 0.98*quiet.offered(), "%+v", quiet)
		assert.Positive(t, (<-flood).refused)
	})
}

func TestSheddingPredictsEachTenantsOwnWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := busyForAMinute(t, withFairQueue(1000))
		assertShed(t, p.ExecuteContext(endingAfter(t, 5*time.Second), ignoring(succeed)))
		assert.NoError(t, viaCall.run(within(asTenant("quiet", 1), t, 5*time.Second), asScheduler(p), lasting(time.Second, nil)))
	})
}

func TestTenantIsAskedOnceForEachTaskWithItsContext(t *testing.T) {
	eachComposer(t, allComposers, func(t *testing.T, c composer) {
		asked := new(journal[string])
		var s *executor.ScheduledPool
		s = newScheduler(t, 2, executor.WithQueue(executor.NewFairQueue(100, func(ctx context.Context) (string, int) {
			callEverything(t, s.Pool)
			name, weight := tenantOf(ctx)
			asked.add(name)
			return name, weight
		})))
		require.NoError(t, c.run(asTenant("ann", 1), s, slices.Repeat([]action{lasting(time.Second, nil)}, 5)...))
		assert.Equal(t, slices.Repeat([]string{"ann"}, int(requireBalanced(t, s.Pool).Accepted)), asked.all())
	})
}

func TestTenantIsAskedOnceThoughItsTaskWaitsForRoom(t *testing.T) {
	eachBubble(t, wrappings, func(t *testing.T, wrap func(executor.Queue) executor.Queue) {
		var asked atomic.Uint64
		queue := executor.NewFairQueue(1, func(context.Context) (string, int) { asked.Add(1); return "", 1 })
		p := newFixed(t, 1, executor.WithQueue(wrap(queue)), executor.WithPolicy(executor.Block))
		executeAs(t.Context(), t, p, 5, func() { time.Sleep(time.Second) })
		assert.LessOrEqual(t, asked.Load(), requireBalanced(t, p).Accepted)
	})
}

func TestTaskWhoseTenantPanicsBelongsToTheNamelessTenantUnlessTheQueueIsWrapped(t *testing.T) {
	eachBubble(t, wrappings, func(t *testing.T, wrap func(executor.Queue) executor.Queue) {
		handler, errs := collectErrors()
		fair := executor.NewFairQueue(8, panickyTenant(explode))
		queue := wrap(fair)
		p, g := saturatedPool(t, executor.Abort, handler, executor.WithQueue(queue))
		if err := p.ExecuteContext(asTenant("bad", 1), func(context.Context) {}); queue == fair {
			require.NoError(t, err)
			assert.Equal(t, 3, fill(t, p))
		} else { // The panic is that of the wrapper's Offer, which refuses the task.
			require.ErrorIs(t, err, executor.ErrSaturated)
			assert.Equal(t, 4, fill(t, p))
		}
		g.open()
		assert.EqualValues(t, 1+4, requireBalanced(t, p).Completed)
		assertReported(t, errs, errBoom)
	})
}

// panickyTenant has a mishap for the tenant named "bad".
func panickyTenant(happen func()) func(context.Context) (string, int) {
	return func(ctx context.Context) (string, int) {
		if name, _ := tenantOf(ctx); name == "bad" {
			happen()
		}
		return tenantOf(ctx)
	}
}

func TestPoolOutlivesAMishapOfTheTenantFunction(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		for _, c := range allComposers {
			s := newScheduler(t, 1, ignoreErrors(), executor.WithQueue(executor.NewFairQueue(8, panickyTenant(m.happen))))
			survives(func() { assert.NoError(t, c.run(asTenant("bad", 1), s, succeed, succeed), c.name) })
			assert.NoError(t, c.run(t.Context(), s, succeed, succeed), c.name)
			requireBalanced(t, s.Pool)
		}
	})
}

func TestManyTenantsEachGetATurnAndThenCostNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tenants := bulk(100_000)
		p, g := saturatedPool(t, executor.Abort, withFairQueue(executor.Unbounded))
		growth := heapGrowth()
		var firsts, early int
		for n := range tenants {
			ctx := asTenant(strconv.Itoa(n), 1)
			executeAs(ctx, t, p, 1, func() { firsts++ })
			if n%10 == 0 {
				executeAs(ctx, t, p, 1, func() { early += min(max(tenants/2-firsts, 0), 1) })
			}
		}
		g.open()
		requireBalanced(t, p)
		assert.Equal(t, tenants, firsts)
		assert.Zero(t, early, "second turns while most tenants have had none")
		assert.Less(t, growth(), int64(flat))
	})
}

func TestPassingTenantsCostNoMemoryWhileThePoolStaysBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, tenants := newFixed(t, 1, withFairQueue(100)), bulk(20_000)
		var stay func()
		stay = func() {
			time.Sleep(time.Millisecond)
			_ = p.Execute(stay) // This ends with the pool.
		}
		executeAs(context.Background(), t, p, 2, stay)
		growth := heapGrowth()
		for n := range tenants {
			require.NoError(t, viaCall.run(asTenant(strconv.Itoa(n), 1), asScheduler(p), lasting(time.Millisecond, nil)))
		}
		assert.Less(t, growth(), int64(flat))
	})
}
