package promexecutor_test

import (
	"context"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/promexecutor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// scrape returns the value of each series, by its name and labels as a scraper reads them.
func scrape(t *testing.T, registry *prometheus.Registry) map[string]float64 {
	t.Helper()
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(t, http.StatusOK, w.Code, w.Body)
	values := map[string]float64{}
	for line := range strings.Lines(w.Body.String()) {
		if !strings.HasPrefix(line, "#") {
			series, number, _ := strings.CutLast(strings.TrimSpace(line), " ")
			value, err := strconv.ParseFloat(number, 64)
			require.NoError(t, err)
			values[series] = value
		}
	}
	return values
}

func newPool(t *testing.T, name string, opts ...executor.Option) *executor.Pool {
	t.Helper()
	pool, err := executor.NewFixed(1, append(opts, executor.WithName(name))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

var seriesOfField = map[string]string{
	"Core":      "executor_core_workers",
	"Max":       "executor_max_workers",
	"Limit":     "executor_worker_limit",
	"Workers":   "executor_workers",
	"Active":    "executor_active_workers",
	"Idle":      "executor_idle_workers",
	"Largest":   "executor_largest_workers",
	"Queued":    "executor_queued_tasks",
	"Delayed":   "executor_delayed_tasks",
	"Blocked":   "executor_blocked_submitters",
	"Accepted":  "executor_tasks_accepted_total",
	"Completed": "executor_tasks_completed_total",
	"Failed":    "executor_tasks_failed_total",
	"Panicked":  "executor_tasks_panicked_total",
	"Discarded": "executor_tasks_discarded_total",
	"Canceled":  "executor_tasks_canceled_total",
	"Rejected":  "executor_tasks_rejected_total",
}

// The pool is compared with its series after every step, and each field moves in some step.
func TestEveryFieldOfStatsIsExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		policy := executor.Policy(executor.Abort)
		pool, err := executor.NewScheduled(1,
			promexecutor.WithMetrics(registry),
			executor.WithErrorHandler(func(error) {}),
			executor.WithPolicy(func(p *executor.Pool, task executor.Task) error { return policy(p, task) }),
		)
		require.NoError(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		hold := func(ctx context.Context) { <-ctx.Done() }
		moved := map[string]bool{}
		step := func(err error) {
			t.Helper()
			require.NoError(t, err)
			synctest.Wait()
			series := scrape(t, registry)
			for field, value := range reflect.ValueOf(pool.Stats()).Fields() {
				if field.Name != "State" {
					assert.EqualValues(t, value.Interface(), series[seriesOfField[field.Name]+`{pool="default"}`], field.Name)
					moved[field.Name] = moved[field.Name] || !value.IsZero()
				}
			}
		}

		step(pool.SetQueueCapacity(1))
		step(pool.Resize(1, 2))
		step(pool.Execute(func() {}))
		step(pool.Execute(func() { panic("boom") }))
		for range 2 {
			_, err = pool.Schedule(ctx, 0, func(context.Context) error { return (*fs.PathError)(nil) })
			step(err)
		}
		_, err = pool.Schedule(ctx, time.Hour, func(context.Context) error { return nil })
		step(err)
		for range 3 {
			step(pool.ExecuteContext(ctx, hold))
		}
		require.ErrorIs(t, pool.ExecuteContext(ctx, hold), executor.ErrSaturated)
		step(nil)
		policy = executor.Discard
		step(pool.ExecuteContext(ctx, hold))
		policy = executor.Block
		go func() { _ = pool.ExecuteContext(ctx, hold) }()
		step(nil)
		cancel()
		step(nil)
		time.Sleep(time.Hour) // the second worker retires
		step(pool.Resize(1, 5))

		for field, ok := range moved {
			assert.True(t, ok, "%s stayed at 0", field)
		}
		require.NoError(t, pool.Close())
	})
}

func TestLimitOfAnAdaptivePoolIsNotItsMaximum(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	pool, err := executor.NewAdaptive(promexecutor.WithMetrics(registry))
	require.NoError(t, err)
	defer pool.Close()
	require.NoError(t, pool.Resize(3, 1000))

	series := scrape(t, registry)
	assert.EqualValues(t, pool.Stats().Limit, series[`executor_worker_limit{pool="default"}`])
	assert.Less(t, series[`executor_worker_limit{pool="default"}`], series[`executor_max_workers{pool="default"}`])
}

func TestLinterFindsNothing(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	newPool(t, "a", promexecutor.WithMetrics(registry))

	problems, err := testutil.GatherAndLint(registry)

	require.NoError(t, err)
	assert.Empty(t, problems)
	assert.NotEmpty(t, scrape(t, registry))
}

func TestHistogramsHoldWaitAndRunTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		pool := newPool(t, "a", promexecutor.WithMetrics(registry, promexecutor.WithBuckets(time.Second, 4*time.Second)))

		require.NoError(t, pool.Execute(func() { time.Sleep(2 * time.Second) }))
		require.NoError(t, pool.Execute(func() { time.Sleep(5 * time.Second) }))
		require.NoError(t, pool.WaitIdle(t.Context()))

		assert.Subset(t, scrape(t, registry), map[string]float64{
			`executor_task_wait_seconds_sum{pool="a"}`:             2,
			`executor_task_wait_seconds_bucket{pool="a",le="1"}`:   1,
			`executor_task_wait_seconds_bucket{pool="a",le="4"}`:   2,
			`executor_task_run_seconds_sum{pool="a"}`:              7,
			`executor_task_run_seconds_bucket{pool="a",le="1"}`:    0,
			`executor_task_run_seconds_bucket{pool="a",le="4"}`:    1,
			`executor_task_run_seconds_bucket{pool="a",le="+Inf"}`: 2,
		})
	})
}

func TestHistogramsAddUpTheTasksOfEveryProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		pool := newPool(t, "a", promexecutor.WithMetrics(registry, promexecutor.WithBuckets(time.Second, 4*time.Second)))
		for n := range 6 {
			require.NoError(t, pool.Execute(func() { time.Sleep(time.Duration(n) * time.Second) }))
			require.NoError(t, pool.WaitIdle(t.Context()))
			runtime.GC()
			runtime.GC() // After two collections, the next task counts as another processor's.
		}
		for range 2 {
			assert.Subset(t, scrape(t, registry), map[string]float64{
				`executor_task_run_seconds_sum{pool="a"}`:           15,
				`executor_task_run_seconds_count{pool="a"}`:         6,
				`executor_task_run_seconds_bucket{pool="a",le="1"}`: 2,
				`executor_task_run_seconds_bucket{pool="a",le="4"}`: 5,
			})
		}
	})
}

func TestStuckPoolShowsWhileItIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		pool := newPool(t, "a", promexecutor.WithMetrics(registry))
		require.NoError(t, pool.Execute(func() { time.Sleep(time.Hour) }))
		time.Sleep(time.Minute)
		require.NoError(t, pool.Execute(func() {}))
		time.Sleep(90 * time.Second)

		assert.Subset(t, scrape(t, registry), map[string]float64{
			`executor_oldest_wait_seconds{pool="a"}`:     90,
			`executor_longest_run_seconds{pool="a"}`:     150,
			`executor_task_wait_seconds_count{pool="a"}`: 1,
			`executor_task_run_seconds_count{pool="a"}`:  0,
		})

		require.NoError(t, pool.WaitIdle(t.Context()))
		assert.Subset(t, scrape(t, registry), map[string]float64{`executor_oldest_wait_seconds{pool="a"}`: 0})
	})
}

func TestLongestRunIsOneSeriesWhateverTheTasksAreCalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewPedanticRegistry()
		pool := newPool(t, "a", promexecutor.WithMetrics(registry))
		require.NoError(t, pool.Resize(2, 2))
		idle := scrape(t, registry)
		for _, name := range []string{"cut \xe7\x94", "say \"hi\"\n"} {
			require.NoError(t, pool.ExecuteContext(t.Context(), func(context.Context) { time.Sleep(time.Minute) }, executor.Name(name)))
			time.Sleep(20 * time.Second)
		}

		busy := scrape(t, registry)
		assert.Subset(t, busy, map[string]float64{`executor_longest_run_seconds{pool="a"}`: 40})
		assert.Len(t, busy, len(idle))

		require.NoError(t, pool.WaitIdle(t.Context()))
		assert.Subset(t, scrape(t, registry), map[string]float64{`executor_longest_run_seconds{pool="a"}`: 0})
	})
}

func TestShedTasksAreCountedApartFromOtherRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		pool, err := executor.New(1, 1, promexecutor.WithMetrics(registry), executor.WithShedding(), executor.WithQueue(executor.NewBoundedQueue(2)))
		require.NoError(t, err)
		defer pool.Close()
		slow := func(context.Context) { time.Sleep(time.Second) }
		for range 20 {
			require.NoError(t, pool.ExecuteContext(t.Context(), slow))
			require.NoError(t, pool.WaitIdle(t.Context()))
		}
		hurried, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()

		patient := context.Background()
		for _, ctx := range []context.Context{patient, patient, hurried, patient, patient} {
			_ = pool.ExecuteContext(ctx, slow)
			synctest.Wait()
		}

		assert.Subset(t, scrape(t, registry), map[string]float64{
			`executor_tasks_shed_total{pool="default"}`:     1,
			`executor_tasks_rejected_total{pool="default"}`: 2,
		})
	})
}

func TestStateFollowsThePool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		registry := prometheus.NewRegistry()
		pool := newPool(t, "a", promexecutor.WithMetrics(registry))
		require.NoError(t, pool.Execute(func() { time.Sleep(time.Hour) }))
		expect := func(running, shutdown, stop float64) {
			t.Helper()
			synctest.Wait()
			assert.Subset(t, scrape(t, registry), map[string]float64{
				`executor_state{pool="a",state="running"}`:  running,
				`executor_state{pool="a",state="shutdown"}`: shutdown,
				`executor_state{pool="a",state="stop"}`:     stop,
			})
		}

		expect(1, 0, 0)
		go pool.Close()
		expect(0, 1, 0)
		pool.ShutdownNow()
		expect(0, 0, 1)
	})
}

func TestPoolsAreToldApartByName(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	metrics := promexecutor.WithMetrics(registry)
	want := map[string]float64{}
	for name, label := range map[string]string{
		"":                 `"default"`,
		"mail":             `"mail"`,
		"画像 {v2}":          `"画像 {v2}"`,
		"a\"} 1\nfake{\\b": `"a\"} 1\nfake{\\b"`,
	} {
		size := len(want) + 1
		require.NoError(t, newPool(t, name, metrics).Resize(size, size))
		want["executor_max_workers{pool="+label+"}"] = float64(size)
	}

	assert.Subset(t, scrape(t, registry), want)
}

func TestNameIsTakenUntilItsPoolTerminates(t *testing.T) {
	registry := prometheus.NewRegistry()
	metrics := promexecutor.WithMetrics(registry)
	first := newPool(t, "mail", metrics)

	_, err := executor.NewFixed(2, executor.WithName("mail"), metrics)
	require.ErrorIs(t, err, executor.ErrInvalid)
	assert.ErrorContains(t, err, `a live pool named "mail"`)
	assert.Equal(t, 1.0, scrape(t, registry)[`executor_max_workers{pool="mail"}`], "the first pool stays")
	newPool(t, "mail", promexecutor.WithMetrics(prometheus.NewRegistry()))

	require.NoError(t, first.Close())
	assert.Empty(t, scrape(t, registry))
	newPool(t, "mail", metrics)
}

func TestTerminatedPoolIsLetGo(t *testing.T) {
	registry := prometheus.NewRegistry()
	wrapped := prometheus.WrapRegistererWithPrefix("app_", registry)
	var ref weak.Pointer[executor.Pool]
	synctest.Test(t, func(t *testing.T) {
		pool := newPool(t, "a", promexecutor.WithMetrics(wrapped))
		require.NoError(t, pool.Execute(func() {}))
		assert.Contains(t, scrape(t, registry), `app_executor_workers{pool="a"}`)
		ref = weak.Make(pool)
	})

	runtime.GC()
	runtime.GC() // a sync.Pool keeps what it holds, and its owner, for one more cycle

	assert.True(t, ref.Value() == nil, "the pool is still in memory")
	assert.Empty(t, scrape(t, registry))
}

func TestBadInputFailsTheConstructor(t *testing.T) {
	registry := prometheus.NewRegistry()
	buckets := func(bounds ...time.Duration) executor.Option {
		return promexecutor.WithMetrics(registry, promexecutor.WithBuckets(bounds...))
	}
	for want, opts := range map[string][]executor.Option{
		"registerer is nil":           {promexecutor.WithMetrics(nil)},
		`"a\xff" must be valid UTF-8`: {promexecutor.WithMetrics(registry), executor.WithName("a\xff")},
		"at least one bound":          {buckets()},
		"[0s] must be positive":       {buckets(0)},
		"[1s 1s] must be positive":    {buckets(time.Second, time.Second)},
		`live pool named "default"`:   {promexecutor.WithMetrics(registry), promexecutor.WithMetrics(registry)},
	} {
		_, err := executor.NewFixed(1, opts...)
		assert.ErrorIs(t, err, executor.ErrInvalid)
		assert.ErrorContains(t, err, want)
		assert.Empty(t, scrape(t, registry), want)
	}
}

func TestClashWithAnotherMetricFailsTheConstructor(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "executor_workers", Help: "Something else."}))

	_, err := executor.NewFixed(1, promexecutor.WithMetrics(registry))

	assert.ErrorContains(t, err, "executor_workers")
}

func TestScrapesRaceWithPoolsComingAndGoing(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	ctx, done := context.WithCancel(t.Context())
	var scraper sync.WaitGroup
	defer scraper.Wait()
	defer done()
	scraper.Go(func() {
		for ctx.Err() == nil {
			_, err := registry.Gather()
			assert.NoError(t, err)
			runtime.Gosched() // on one processor, let the pools go on
		}
	})

	for range 200 {
		pool := newPool(t, "a", promexecutor.WithMetrics(registry))
		for range 10 {
			require.NoError(t, pool.Execute(func() {}))
		}
		require.NoError(t, pool.Close())
	}
}
