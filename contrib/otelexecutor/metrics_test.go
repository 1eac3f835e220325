package otelexecutor_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"reflect"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.uber.org/goleak"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/otelexecutor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = executor.WithErrorHandler(func(error) {})

// start makes a pool of one worker, which is closed when the test ends.
func start(t *testing.T, name string, telemetry executor.Option) *executor.ScheduledPool {
	t.Helper()
	pool, err := executor.NewScheduled(1, telemetry, quiet, executor.WithName(name))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, pool.Close()) })
	return pool
}

func failWith(err error) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return 0, err }
}

// A meterSDK is the real SDK, with the option that reports to it.
type meterSDK struct {
	reader    *sdkmetric.ManualReader
	provider  *sdkmetric.MeterProvider
	telemetry executor.Option
}

func newMeterSDK(opts ...sdkmetric.ManualReaderOption) meterSDK {
	reader := sdkmetric.NewManualReader(opts...)
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))
	return meterSDK{reader, provider, otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(provider))}
}

func (s meterSDK) collect(t *testing.T) []metricdata.Metrics {
	t.Helper()
	var data metricdata.ResourceMetrics
	require.NoError(t, s.reader.Collect(t.Context(), &data))
	var metrics []metricdata.Metrics
	for _, scope := range data.ScopeMetrics {
		assert.Equal(t, otelexecutor.ScopeName, scope.Scope.Name)
		metrics = append(metrics, scope.Metrics...)
	}
	return metrics
}

// values gives each data point under its instrument's name and its attributes' values.
func (s meterSDK) values(t *testing.T) map[string]float64 {
	t.Helper()
	values := map[string]float64{}
	put := func(name string, attributes attribute.Set, value float64) {
		for _, kv := range attributes.ToSlice() {
			name += " " + kv.Value.AsString()
		}
		values[name] = value
	}
	for _, m := range s.collect(t) {
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, point := range data.DataPoints {
				put(m.Name, point.Attributes, float64(point.Value))
			}
		case metricdata.Gauge[float64]:
			for _, point := range data.DataPoints {
				put(m.Name, point.Attributes, point.Value)
			}
		case metricdata.Histogram[float64]:
			for _, point := range data.DataPoints {
				put(m.Name+":sum", point.Attributes, point.Sum)
				put(m.Name+":count", point.Attributes, float64(point.Count))
			}
		}
	}
	return values
}

func TestLimitOfAnAdaptivePoolIsNotItsMaximum(t *testing.T) {
	sdk := newMeterSDK()
	pool, err := executor.NewAdaptive(sdk.telemetry)
	require.NoError(t, err)
	defer pool.Close()
	require.NoError(t, pool.Resize(3, 1000))

	values := sdk.values(t)
	assert.EqualValues(t, pool.Stats().Limit, values["executor.worker.limit default"])
	assert.Less(t, values["executor.worker.limit default"], values["executor.worker.max default"])
}

// The fields are driven to values that all differ, so that no instrument can pass by reading another's.
func TestEveryFieldOfStatsIsExported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newMeterSDK()
		var policy executor.Policy
		pool, err := executor.NewScheduled(9, sdk.telemetry, quiet,
			executor.WithPolicy(func(p *executor.Pool, task executor.Task) error { return policy(p, task) }))
		require.NoError(t, err)
		defer pool.Close()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		times := func(n int, do func()) {
			for range n {
				do()
				synctest.Wait()
			}
		}
		hold := func() { _ = pool.ExecuteContext(ctx, func(ctx context.Context) { <-ctx.Done() }) }
		schedule := func() *executor.Job {
			job, err := pool.Schedule(ctx, time.Hour, func(context.Context) error { return nil })
			require.NoError(t, err)
			return job
		}

		times(10, func() { _ = pool.Execute(func() { panic("boom") }) })
		times(1, func() { _ = pool.Execute(func() {}) })
		times(14, func() { _, _ = executor.Submit(ctx, pool.Pool, failWith(assert.AnError)) })
		times(12, func() { schedule() })
		times(13, func() { schedule().Cancel() })
		require.NoError(t, pool.Resize(7, 8))
		times(2, hold)
		want := map[string]float64{
			"executor.worker.core default":    7,
			"executor.worker.max default":     8,
			"executor.worker.limit default":   8,
			"executor.worker.count default":   8,
			"executor.worker.active default":  2,
			"executor.worker.idle default":    6,
			"executor.worker.largest default": 9,
			"executor.task.delayed default":   12,
			"executor.task.completed default": 25,
			"executor.task.failed default":    14,
			"executor.task.panicked default":  10,
			"executor.task.canceled default":  13,
		}
		assert.Subset(t, sdk.values(t), want)

		require.NoError(t, errors.Join(pool.Resize(1, 1), pool.SetQueueCapacity(3)))
		synctest.Wait()
		times(3, hold)
		policy = executor.Abort
		times(4, hold)
		policy = executor.Discard
		times(5, hold)
		policy = executor.Block
		times(6, func() { go hold() })
		saturated := map[string]float64{
			"executor.worker.max default":        1,
			"executor.worker.count default":      2,
			"executor.task.queued default":       3,
			"executor.task.rejected default":     4,
			"executor.task.discarded default":    5,
			"executor.submitter.blocked default": 6,
			"executor.task.accepted default":     60,
		}
		assert.Subset(t, sdk.values(t), saturated)

		sums := 0
		for _, m := range sdk.collect(t) {
			if _, ok := m.Data.(metricdata.Sum[int64]); ok {
				sums++
			}
		}
		assert.Equal(t, reflect.TypeFor[executor.Stats]().NumField()+1, sums, "one instrument for each field, and one for ShedCount")
	})
}

func TestInstrumentsFollowTheConventions(t *testing.T) {
	sdk := newMeterSDK()
	pool := start(t, "a", sdk.telemetry)
	require.NoError(t, pool.Execute(func() {}))
	require.NoError(t, pool.WaitIdle(t.Context()))

	var monotonic []string
	for _, m := range sdk.collect(t) {
		assert.Regexp(t, `^executor(\.[a-z_]+)+$`, m.Name)
		assert.NotEmpty(t, m.Description, m.Name)
		sum, isSum := m.Data.(metricdata.Sum[int64])
		if !isSum {
			assert.Equal(t, "s", m.Unit, m.Name)
			continue
		}
		assert.Regexp(t, `^{\w+}$`, m.Unit, m.Name)
		assert.True(t, sum.DataPoints[0].Attributes.HasValue("executor.pool.name"), m.Name)
		if sum.IsMonotonic {
			monotonic = append(monotonic, m.Name)
		}
	}
	assert.ElementsMatch(t, []string{
		"executor.task.accepted", "executor.task.completed", "executor.task.failed", "executor.task.panicked",
		"executor.task.discarded", "executor.task.canceled", "executor.task.rejected", "executor.task.shed",
	}, monotonic)
}

func TestTimesAndStateOfASlowPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newMeterSDK()
		pool := start(t, "a", sdk.telemetry)
		for _, run := range []time.Duration{time.Minute, 5 * time.Second} {
			require.NoError(t, pool.Execute(func() { time.Sleep(run) }))
		}

		time.Sleep(40 * time.Second)
		assert.Subset(t, sdk.values(t), map[string]float64{
			"executor.task.oldest_wait a":         40,
			"executor.task.longest_run a":         40,
			"executor.task.wait.duration:count a": 1,
			"executor.pool.status a running":      1,
			"executor.pool.status a shutdown":     0,
		})

		go pool.Close()
		time.Sleep(21 * time.Second)
		assert.Subset(t, sdk.values(t), map[string]float64{
			"executor.task.oldest_wait a":     0,
			"executor.task.longest_run a":     1,
			"executor.pool.status a running":  0,
			"executor.pool.status a shutdown": 1,
		})

		require.NoError(t, pool.AwaitTermination(t.Context()))
		assert.Equal(t, map[string]float64{
			"executor.task.wait.duration:count a": 2,
			"executor.task.wait.duration:sum a":   60,
			"executor.task.run.duration:count a":  2,
			"executor.task.run.duration:sum a":    65,
			"executor.task.accepted a":            2,
			"executor.task.completed a":           2,
			"executor.task.failed a":              0,
			"executor.task.panicked a":            0,
			"executor.task.discarded a":           0,
			"executor.task.canceled a":            0,
			"executor.task.rejected a":            0,
			"executor.task.shed a":                0,
		}, sdk.values(t), "the histograms and the final totals outlive the pool")
	})
}

func TestLongestRunIsThatOfTheOldestRunningTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newMeterSDK()
		pool := start(t, "a", sdk.telemetry)
		require.NoError(t, pool.Resize(2, 2))
		for range 2 {
			require.NoError(t, pool.Execute(func() { time.Sleep(time.Minute) }))
			time.Sleep(20 * time.Second)
		}
		assert.Subset(t, sdk.values(t), map[string]float64{"executor.task.longest_run a": 40})

		require.NoError(t, pool.WaitIdle(t.Context()))
		assert.Subset(t, sdk.values(t), map[string]float64{"executor.task.longest_run a": 0})
	})
}

func TestShedTasksAreCountedApartFromOtherRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newMeterSDK()
		pool, err := executor.New(1, 1, sdk.telemetry, executor.WithShedding(), executor.WithQueue(executor.NewBoundedQueue(2)))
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

		assert.Subset(t, sdk.values(t), map[string]float64{"executor.task.shed default": 1, "executor.task.rejected default": 2})
	})
}

func TestTotalsNeverFallWhenANameIsUsedAgain(t *testing.T) {
	for temporality, want := range map[metricdata.Temporality][]float64{
		metricdata.DeltaTemporality:      {100, 3, 0, 7},
		metricdata.CumulativeTemporality: {100, 103, 103, 110},
	} {
		t.Run(temporality.String(), func(t *testing.T) {
			sdk := newMeterSDK(sdkmetric.WithTemporalitySelector(func(sdkmetric.InstrumentKind) metricdata.Temporality { return temporality }))
			var got []float64
			collect := func() { got = append(got, sdk.values(t)["executor.task.completed a"]) }
			run := func(tasks int) *executor.ScheduledPool {
				pool := start(t, "a", sdk.telemetry)
				for range tasks {
					require.NoError(t, pool.Execute(func() {}))
				}
				require.NoError(t, pool.WaitIdle(t.Context()))
				return pool
			}

			for _, tasks := range []int{100, 3} {
				pool := run(tasks)
				collect()
				require.NoError(t, pool.Close())
			}
			collect()
			require.NoError(t, run(7).Close()) // This pool comes and goes between two collections.
			collect()

			assert.Equal(t, want, got)
		})
	}
}

func TestReadersThatRaceWithPoolsEachCountEveryTaskOnce(t *testing.T) {
	first, second := meterSDK{reader: sdkmetric.NewManualReader()}, meterSDK{reader: sdkmetric.NewManualReader()}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(first.reader), sdkmetric.WithReader(second.reader))
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	for _, sdk := range []meterSDK{first, second} {
		readers.Go(func() {
			for ctx.Err() == nil {
				assert.NoError(t, sdk.reader.Collect(context.Background(), new(metricdata.ResourceMetrics)))
				runtime.Gosched() // On one processor, this lets the pools go on.
			}
		})
	}

	for range 50 {
		pool := start(t, "a", otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(provider)))
		for range 20 {
			require.NoError(t, pool.Execute(func() {}))
		}
		require.NoError(t, pool.Close())
	}
	stop()
	readers.Wait()

	assert.Equal(t, 1000.0, first.values(t)["executor.task.completed a"])
	assert.Equal(t, 1000.0, second.values(t)["executor.task.completed a"])
}

func TestRunTimeIsLabeledWithTheKindOfError(t *testing.T) {
	sdk := newMeterSDK()
	pool := start(t, "a", sdk.telemetry)
	for _, fn := range []func() error{
		func() error { return errors.New("user 1 not found") },
		func() error { return errors.New("user 2 not found") },
		func() error { return fmt.Errorf("calling: %w", context.DeadlineExceeded) },
		func() error { return (*fs.PathError)(nil) },
		func() error { return context.Canceled },
		func() error { panic(context.Canceled) },
		func() error { runtime.Goexit(); return nil },
	} {
		_, err := executor.Submit(t.Context(), pool.Pool, func(context.Context) (int, error) { return 0, fn() })
		require.NoError(t, err)
	}
	require.NoError(t, pool.WaitIdle(t.Context()))

	assert.Subset(t, sdk.values(t), map[string]float64{
		"executor.task.run.duration:count _OTHER a":   3,
		"executor.task.run.duration:count timeout a":  1,
		"executor.task.run.duration:count canceled a": 1,
		"executor.task.run.duration:count panic a":    2,
	})
}

func TestOneLivePoolForEachName(t *testing.T) {
	sdk := newMeterSDK()
	const odd = "画像 \"v2\"\n"
	first := start(t, "mail", sdk.telemetry)
	require.NoError(t, start(t, odd, sdk.telemetry).Resize(3, 3))
	start(t, "mail", newMeterSDK().telemetry)

	another := otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(sdk.provider))
	_, err := executor.NewFixed(2, executor.WithName("mail"), another)
	require.ErrorIs(t, err, executor.ErrInvalid)
	assert.ErrorContains(t, err, `a live pool named "mail"`)
	assert.Subset(t, sdk.values(t), map[string]float64{"executor.worker.max mail": 1, "executor.worker.max " + odd: 3})

	require.NoError(t, first.Close())
	assert.NotContains(t, sdk.values(t), "executor.worker.max mail")
	start(t, "mail", another)
	assert.Contains(t, sdk.values(t), "executor.worker.max mail")
}

func TestProviderDoesNotKeepATerminatedPool(t *testing.T) {
	sdk := newMeterSDK()
	var ref weak.Pointer[executor.Pool]
	synctest.Test(t, func(t *testing.T) {
		pool := start(t, "a", sdk.telemetry)
		ref = weak.Make(pool.Pool)
		require.NoError(t, pool.Execute(func() {}))
	})

	liveHeap()

	assert.True(t, ref.Value() == nil, "the pool is still in memory")
	assert.Equal(t, 1.0, sdk.values(t)["executor.task.run.duration:count a"])
}

// The global provider finds its delegate only once, so the test runs in a process of its own.
func TestNameStaysTakenWhenTheGlobalProviderIsSet(t *testing.T) {
	const alone = "OTELEXECUTOR_TEST_ALONE"
	if os.Getenv(alone) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), alone+"=1", "GORACE=atexit_sleep_ms=0")
		out, err := child.CombinedOutput()
		require.NoError(t, err, "%s", out)
		return
	}
	sdk, global := newMeterSDK(), otelexecutor.WithTelemetry()
	early := start(t, "a", global)
	require.NoError(t, early.Execute(func() {}))
	require.NoError(t, early.WaitIdle(t.Context()))

	otel.SetMeterProvider(sdk.provider)

	for _, telemetry := range []executor.Option{global, sdk.telemetry} {
		_, err := executor.NewFixed(2, executor.WithName("a"), telemetry)
		require.ErrorIs(t, err, executor.ErrInvalid)
	}
	start(t, "a", newMeterSDK().telemetry)
	start(t, "b", global)
	assert.Subset(t, sdk.values(t), map[string]float64{"executor.worker.max a": 1, "executor.task.completed a": 1, "executor.worker.max b": 1})
	require.NoError(t, early.Close())
	start(t, "a", global)
}

func TestNamesClashOnlyWhereTheMetricsMeet(t *testing.T) {
	wrap := func(provider metric.MeterProvider) metric.MeterProvider {
		return providerFunc{meter: func() metric.Meter { return provider.Meter(otelexecutor.ScopeName) }}
	}
	one, another := newMeterSDK().provider, newMeterSDK().provider
	for name, c := range map[string]struct {
		first, second metric.MeterProvider
		want          error
	}{
		"no-op providers":            {noop.NewMeterProvider(), noop.NewMeterProvider(), nil},
		"wrappers of two providers":  {wrap(one), wrap(another), nil},
		"a provider and its wrapper": {one, wrap(one), executor.ErrInvalid},
	} {
		t.Run(name, func(t *testing.T) {
			start(t, "", otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(c.first)))

			pool, err := executor.NewSingle(otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(c.second)))

			if assert.ErrorIs(t, err, c.want) && err == nil {
				assert.NoError(t, pool.Close())
			}
		})
	}
}

func TestNilProviderOrBrokenNameIsInvalid(t *testing.T) {
	for _, bad := range []struct {
		name   string
		option otelexecutor.Option
		want   string
	}{
		{"a", otelexecutor.WithMeterProvider(nil), "provider is nil"},
		{"a", otelexecutor.WithTracerProvider(nil), "provider is nil"},
		{"a\xff", otelexecutor.WithNewRoot(), `"a\xff" must be valid UTF-8`},
	} {
		_, err := executor.NewSingle(executor.WithName(bad.name), otelexecutor.WithTelemetry(bad.option))
		assert.ErrorIs(t, err, executor.ErrInvalid)
		assert.ErrorContains(t, err, bad.want)
	}
}

// A providerFunc cannot be compared, and so cannot be a map's key.
type providerFunc struct {
	noop.MeterProvider
	meter func() metric.Meter
}

func (p providerFunc) Meter(string, ...metric.MeterOption) metric.Meter { return p.meter() }

type refusingMeter struct{ noop.Meter }

func (refusingMeter) Float64Histogram(string, ...metric.Float64HistogramOption) (metric.Float64Histogram, error) {
	return nil, assert.AnError
}

func TestFailedInstrumentFailsTheConstructorAndFreesTheName(t *testing.T) {
	var meter metric.Meter = refusingMeter{}
	telemetry := otelexecutor.WithTelemetry(otelexecutor.WithMeterProvider(providerFunc{meter: func() metric.Meter { return meter }}))

	_, err := executor.NewSingle(executor.WithName("a"), telemetry)
	require.ErrorIs(t, err, assert.AnError)

	meter = newMeterSDK().provider.Meter(otelexecutor.ScopeName)
	start(t, "a", telemetry)
}
