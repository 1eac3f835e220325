package tests

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func newAdaptive(t *testing.T, opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := executor.NewAdaptive(opts...)
	require.NoError(t, err)
	return stopAtEnd(t, p)
}

// A dependency answers in a second up to its knee. Beyond that it slows by the power of the excess, or refuses.
type dependency struct {
	power     float64
	refuses   bool
	errorRate float64

	knee, inside, served atomic.Int32
	mu                   sync.Mutex
	random               rand.PCG
}

func (d *dependency) call(context.Context) error {
	excess := func() float64 { return max(float64(d.inside.Load())/float64(d.knee.Load()), 1) }
	d.mu.Lock()
	random := rand.New(&d.random)
	jitter, fails := 0.9+random.Float64()/5, random.Float64() < d.errorRate
	d.mu.Unlock()
	if d.inside.Add(1); d.refuses && excess() > 1 {
		d.inside.Add(-1)
		time.Sleep(time.Second / 10)
		return errBoom
	}
	const steps = 4 // A call is slowed by those that come after it too.
	for range steps {
		time.Sleep(time.Duration(math.Pow(excess(), d.power) * jitter * float64(time.Second/steps)))
	}
	if d.inside.Add(-1); fails {
		return errBoom
	}
	d.served.Add(1)
	return nil
}

// press keeps tasks waiting in the pool for the rest of the test.
func (d *dependency) press(t *testing.T, p *executor.Pool, knee int32) {
	d.knee.Store(knee)
	for range 200 {
		go func() {
			for t.Context().Err() == nil && p.State() == executor.StateRunning {
				_, _ = executor.Call(context.Background(), p, yielding(0, d.call))
			}
		}()
	}
}

// assertFollows moves the knee, gives the pool time to find it, and then watches.
func (d *dependency) assertFollows(t *testing.T, p *executor.Pool, knee int32) {
	t.Helper()
	const seconds = 100
	d.knee.Store(knee)
	synctest.Sleep(200 * time.Second)
	d.served.Store(0)
	limits := 0
	for range seconds {
		synctest.Sleep(time.Second)
		limits += p.Stats().Limit
	}
	assert.Greater(t, float64(d.served.Load())/seconds, 0.7*float64(knee)*(1-d.errorRate), "successes a second, with the knee at %d", knee)
	assert.Less(t, float64(limits)/seconds, 2*float64(knee), "the mean limit, with the knee at %d", knee)
}

func TestAutoSizeFollowsTheKneeOfADependency(t *testing.T) {
	eachBubble(t, map[string]func() *dependency{
		"slows":            func() *dependency { return &dependency{power: 1} },
		"thrashes":         func() *dependency { return &dependency{power: 2} },
		"refuses":          func() *dependency { return &dependency{refuses: true} },
		"unrelated errors": func() *dependency { return &dependency{power: 1, errorRate: 0.2} },
	}, func(t *testing.T, newDependency func() *dependency) {
		p, d := newAdaptive(t), newDependency()
		d.press(t, p, 16)
		for _, knee := range []int32{16, 5, 16} {
			d.assertFollows(t, p, knee)
		}
	})
}

func TestAutoSizeDoesNotDriftInLastingOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newAdaptive(t), &dependency{power: 1}
		d.press(t, p, 16)
		synctest.Sleep(30 * time.Minute)
		d.assertFollows(t, p, 16)
	})
}

func TestAutoSizeGrowsThroughEveryHelperWhereNothingIsABottleneck(t *testing.T) {
	eachComposer(t, []composer{viaGet, viaGroup, viaInvokeAll, viaFor, viaKeyed}, func(t *testing.T, c composer) {
		p, running, elapsed := newPool(t, 1, 50, executor.WithAutoSize()), new(gauge), startClock()
		tasks := make([]action, 1000)
		for i := range tasks {
			tasks[i] = running.during(time.Second + time.Duration(i)*time.Microsecond)
		}
		require.NoError(t, c.run(t.Context(), asScheduler(p), tasks...))
		assert.Less(t, elapsed(), 100*time.Second)
		assert.LessOrEqual(t, running.peak(), 50)
	})
}

func TestLimitStartsAtTheCoreSizeAndGrowsOnlyWhileTasksWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newAdaptive(t).Stats()
		assert.Equal(t, []int{1, 1, 10_000}, []int{s.Core, s.Limit, s.Max})
		assert.Equal(t, 1, newPool(t, 0, 9, executor.WithAutoSize()).Stats().Limit)

		p := newPool(t, 3, 100, executor.WithAutoSize())
		for range 100 {
			for range 3 {
				keepBusy(t, p, time.Second)
			}
			synctest.Sleep(time.Second)
		}
		occupy(t, p, 3)
		synctest.Sleep(time.Hour)
		assert.Equal(t, 3, p.Stats().Limit)
	})
}

func TestTasksThatWaitForEachOtherGetGoingWithinAMinute(t *testing.T) {
	for name, briefTasks := range map[string]int{"cold": 0, "after brief tasks": 1000} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, map[string][]executor.Option{
				"default":    nil,
				"set-up":     {withWorkerIDs()},
				"no queue":   {withBound(0), executor.WithPolicy(executor.Block)},
				"fair queue": {withFairQueue(1000)},
				"throttle":   {executor.WithThrottle(pausing(time.Millisecond))},
			}, func(t *testing.T, opts []executor.Option) {
				p, g := newAdaptive(t, opts...), newGate(t)
				for range briefTasks {
					valueOf(t, submit(t, p, calling(noop)))
				}
				for range 100 {
					executeInBackground(p, g.wait)
				}
				synctest.Sleep(time.Second)
				assert.Less(t, g.arrived.Load(), int32(50), "the limit grows slowly")
				synctest.Sleep(59 * time.Second)
				assert.EqualValues(t, 100, g.arrived.Load())
			})
		})
	}
}

func TestResizeMovesTheBoundsOfTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, d := newAdaptive(t), &dependency{power: 1}
		d.press(t, p, 10)
		for _, bounds := range [][2]int{{1, 100}, {1, 3}, {40, 50}, {2, 2}} {
			require.NoError(t, p.Resize(bounds[0], bounds[1]))
			for second := range 40 {
				limit := p.Stats().Limit
				require.True(t, bounds[0] <= limit && limit <= bounds[1], "the limit is %d, with bounds %v", limit, bounds)
				if synctest.Sleep(time.Second); second > 20 {
					require.LessOrEqual(t, int(d.inside.Load()), bounds[1])
				}
			}
		}
		require.NoError(t, p.Resize(1, 100))
		d.assertFollows(t, p, 10)
	})
}

func TestLimitOfAnyOtherPoolIsItsMaximum(t *testing.T) {
	p := newPool(t, 1, 5, executor.WithShedding())
	assert.Equal(t, 5, p.Stats().Limit)
	require.NoError(t, p.Resize(2, 7))
	assert.Equal(t, 7, p.Stats().Limit)
}

func TestLowerLimitParksWorkersUntilTheirKeepAliveIsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conns, d := new(connector), &dependency{power: 2}
		p := newPool(t, 1, 30, executor.WithAutoSize(), conns.option(t), executor.WithKeepAlive(time.Hour))
		d.press(t, p, 30)
		synctest.Sleep(100 * time.Second)
		require.Equal(t, 30, p.Stats().Workers)

		d.assertFollows(t, p, 4)
		assert.Greater(t, p.Stats().Idle, 15)
		d.assertFollows(t, p, 20)
		assert.Len(t, conns.opened.all(), 30, "the parked workers go back to work")
		assert.Empty(t, conns.closed.all())

		d.assertFollows(t, p, 4)
		require.NoError(t, p.SetKeepAlive(time.Minute))
		synctest.Sleep(2 * time.Minute)
		assert.Greater(t, len(conns.closed.all()), 15, "they retire though tasks are waiting")
	})
}
