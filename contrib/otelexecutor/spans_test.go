package otelexecutor_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/otelexecutor"
)

// A traceSDK is the real SDK, with the option that reports to it and a request's span under way.
type traceSDK struct {
	*tracetest.SpanRecorder
	provider  *sdktrace.TracerProvider
	telemetry executor.Option
	ctx       context.Context
	request   trace.SpanContext
}

func newTraceSDK(opts ...otelexecutor.Option) traceSDK {
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	ctx, request := provider.Tracer("test").Start(context.Background(), "request")
	telemetry := otelexecutor.WithTelemetry(append(opts, otelexecutor.WithTracerProvider(provider))...)
	return traceSDK{recorder, provider, telemetry, ctx, request.SpanContext()}
}

// ended waits for the pool and returns the n spans that must have ended, in that order.
func (s traceSDK) ended(t *testing.T, pool *executor.Pool, n int) []sdktrace.ReadOnlySpan {
	t.Helper()
	require.NoError(t, pool.Close())
	require.Len(t, s.Ended(), n)
	require.Len(t, s.Started(), n+1, "only the request's span is still open")
	return s.Ended()
}

func nothing(context.Context) {}

func TestSpanContinuesTheTraceAndShowsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK()
		pool := start(t, "mail", sdk.telemetry)
		submitted := time.Now()
		require.NoError(t, pool.Execute(func() { time.Sleep(3 * time.Second) }))
		require.NoError(t, pool.ExecuteContext(sdk.ctx, func(ctx context.Context) {
			_, inner := sdk.provider.Tracer("test").Start(ctx, "inner")
			time.Sleep(2 * time.Second)
			inner.End()
		}, executor.Name("send")))

		spans := sdk.ended(t, pool.Pool, 3)
		plain, inner, task := spans[0], spans[1], spans[2]
		assert.False(t, plain.Parent().IsValid(), "Execute has no context to continue")
		assert.Equal(t, sdk.request, task.Parent())
		assert.Equal(t, task.SpanContext(), inner.Parent())
		assert.Equal(t, "send", task.Name())
		assert.Equal(t, codes.Unset, task.Status().Code)
		assert.ElementsMatch(t, []attribute.KeyValue{
			attribute.String("executor.pool.name", "mail"),
			attribute.Float64("executor.task.wait.duration", 3),
		}, task.Attributes())
		require.Len(t, task.Events(), 1)
		assert.Equal(t, "executor.task.start", task.Events()[0].Name)
		assert.Zero(t, task.StartTime().Sub(submitted))
		assert.Equal(t, 3*time.Second, task.Events()[0].Time.Sub(submitted))
		assert.Equal(t, 5*time.Second, task.EndTime().Sub(submitted))
	})
}

func TestSubtasksAreChildrenOfTheirTask(t *testing.T) {
	sdk := newTraceSDK()
	pool, other := start(t, "a", sdk.telemetry), start(t, "b", sdk.telemetry)
	call := func(ctx context.Context, on *executor.Pool) {
		_, err := executor.InvokeAll(ctx, on, func(context.Context) (int, error) { return 0, nil })
		assert.NoError(t, err)
	}

	require.NoError(t, pool.ExecuteContext(sdk.ctx, func(ctx context.Context) {
		call(ctx, pool.Pool) // runs on this goroutine, since the pool has one worker
		call(ctx, other.Pool)
	}))
	require.NoError(t, pool.WaitIdle(t.Context()))

	spans := sdk.ended(t, pool.Pool, 3)
	assert.Equal(t, spans[2].SpanContext(), spans[0].Parent())
	assert.Equal(t, spans[2].SpanContext(), spans[1].Parent())
	assert.Contains(t, spans[1].Attributes(), attribute.String("executor.pool.name", "b"))
}

func TestSpanWinsOverOneFromWorkerSetup(t *testing.T) {
	sdk := newTraceSDK()
	pool, err := executor.NewSingle(sdk.telemetry,
		executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
			ctx, span := sdk.provider.Tracer("test").Start(ctx, "worker")
			return ctx, func() { span.End() }, nil
		}))
	require.NoError(t, err)
	var seen trace.SpanContext

	require.NoError(t, pool.ExecuteContext(sdk.ctx, func(ctx context.Context) { seen = trace.SpanContextFromContext(ctx) }))

	task := sdk.ended(t, pool, 2)[0]
	assert.Equal(t, sdk.request, task.Parent())
	assert.Equal(t, task.SpanContext(), seen)
}

func TestTwoProvidersEachGetTheirSpan(t *testing.T) {
	first := newTraceSDK()
	second := newTraceSDK(otelexecutor.WithMeterProvider(newMeterSDK().provider))
	pool, err := executor.NewSingle(first.telemetry, second.telemetry)
	require.NoError(t, err)

	require.NoError(t, pool.ExecuteContext(first.ctx, nothing))

	first.ended(t, pool, 1)
	second.ended(t, pool, 1)
}

func idle() {}

func TestSpanTakesTheTasksName(t *testing.T) {
	sdk := newTraceSDK()
	pool := start(t, "a", sdk.telemetry)

	require.NoError(t, pool.Execute(idle))
	for _, name := range []string{"", "画像 \"%d\"\n", "cut \xe7\x94"} {
		require.NoError(t, pool.ExecuteContext(sdk.ctx, nothing, executor.Name(name)))
	}

	var names []string
	for _, span := range sdk.ended(t, pool.Pool, 4) {
		names = append(names, span.Name())
	}
	const here = otelexecutor.ScopeName + "_test."
	assert.Equal(t, []string{here + "idle", here + "nothing", "画像 \"%d\"\n", "cut \uFFFD"}, names)
}

func TestUnsampledSpanIsStillTheParentInsideItsTask(t *testing.T) {
	sdk := newTraceSDK()
	never := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.NeverSample()))
	pool := start(t, "a", otelexecutor.WithTelemetry(otelexecutor.WithTracerProvider(never)))

	require.NoError(t, pool.ExecuteContext(sdk.ctx, func(ctx context.Context) {
		_, inner := sdk.provider.Tracer("test").Start(ctx, "inner")
		defer inner.End()
		assert.False(t, inner.IsRecording(), "it follows the sampler's decision")
	}))
}

func TestTaskKeepsTheSubmittersSpanWhenSpansAreOff(t *testing.T) {
	off := otelexecutor.WithTracerProvider(noop.NewTracerProvider())
	for name, opts := range map[string][]otelexecutor.Option{
		"no-op provider":     {off},
		"with a new root":    {off, otelexecutor.WithNewRoot()},
		"no global provider": nil,
	} {
		t.Run(name, func(t *testing.T) {
			sdk := newTraceSDK()
			pool := start(t, "a", otelexecutor.WithTelemetry(opts...))

			_, err := executor.Call(sdk.ctx, pool.Pool, func(ctx context.Context) (int, error) {
				current := trace.SpanFromContext(ctx)
				current.AddEvent("inside")
				_, client := current.TracerProvider().Tracer("client").Start(ctx, "GET") // This is how otelhttp finds its tracer.
				client.End()
				return 0, assert.AnError
			})
			require.ErrorIs(t, err, assert.AnError)

			assert.Equal(t, sdk.request, sdk.ended(t, pool.Pool, 1)[0].Parent())
			request := sdk.Started()[0]
			require.Len(t, request.Events(), 1)
			assert.Equal(t, "inside", request.Events()[0].Name)
			assert.Equal(t, codes.Unset, request.Status().Code)
		})
	}
}

type brokenError struct{}

func (brokenError) Error() string { panic("no message") }
func (brokenError) Is(error) bool { panic("no answer") }

func TestFailureMarksTheSpan(t *testing.T) {
	for want, fn := range map[string]func(context.Context) (int, error){
		"no file \uFFFD":   failWith(errors.New("no file \xff")),
		"<nil>":            failWith((*fs.PathError)(nil)),
		"opening: <nil>":   failWith(fmt.Errorf("opening: %w", (*fs.PathError)(nil))),
		"no message":       failWith(brokenError{}),
		"context canceled": failWith(context.Canceled), // Nobody has cancelled this task.
		"boom":             func(context.Context) (int, error) { panic("boom") },
	} {
		t.Run(want, func(t *testing.T) {
			sdk := newTraceSDK()
			pool := start(t, "a", sdk.telemetry)

			_, err := executor.Submit(sdk.ctx, pool.Pool, fn)
			require.NoError(t, err)

			status := sdk.ended(t, pool.Pool, 1)[0].Status()
			assert.Equal(t, codes.Error, status.Code)
			assert.Contains(t, status.Description, want)
		})
	}
}

func TestDroppedTaskHasASpanOfItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK()
		pool, err := executor.New(1, 1, sdk.telemetry, quiet,
			executor.WithQueue(executor.NewBoundedQueue(1)), executor.WithPolicy(executor.DiscardOldest))
		require.NoError(t, err)
		require.NoError(t, pool.Execute(func() { time.Sleep(time.Hour) }))
		impatient, cancel := context.WithTimeout(sdk.ctx, time.Second)
		defer cancel()

		for _, ctx := range []context.Context{impatient, sdk.ctx, sdk.ctx} {
			require.NoError(t, pool.ExecuteContext(ctx, nothing))
			time.Sleep(2 * time.Second)
		}
		pool.ShutdownNow()

		spans := sdk.ended(t, pool, 4)
		for i, want := range []struct {
			reason string
			wait   time.Duration
		}{{"timeout", time.Second}, {"discarded", 2 * time.Second}, {"shutdown", 2 * time.Second}} {
			assert.Contains(t, spans[i].Attributes(), attribute.String("error.type", want.reason))
			assert.Equal(t, want.wait, spans[i].EndTime().Sub(spans[i].StartTime()))
			assert.Equal(t, sdk.request, spans[i].Parent())
			assert.Empty(t, spans[i].Events())
		}
	})
}

// endings says of each span how it ended.
func endings(spans []sdktrace.ReadOnlySpan) (all []string) {
	for _, span := range spans {
		ending := span.Status().Code.String()
		for _, kv := range span.Attributes() {
			if kv.Key == "error.type" || kv.Key == "executor.task.canceled" {
				ending += fmt.Sprintf(" %s=%v", kv.Key, kv.Value.AsInterface())
			}
		}
		all = append(all, ending)
	}
	return all
}

const (
	succeeded = "Unset"
	calledOff = "Unset executor.task.canceled=true"
	failed    = "Error error.type=_OTHER"
)

func TestOrderlyStopIsNoError(t *testing.T) {
	type stopping struct {
		job    *executor.Job
		pool   *executor.ScheduledPool
		cancel context.CancelCauseFunc
	}
	var (
		cancelJob     = func(s stopping) { s.job.Cancel() }
		cancelContext = func(s stopping) { s.cancel(errors.New("reloading")) }
		cancelWrapped = func(s stopping) { s.cancel(fmt.Errorf("reloading: %w", context.Canceled)) }
		closePool     = func(s stopping) { _ = s.pool.Close() }
		stopPool      = func(s stopping) { s.pool.ShutdownNow() }

		quick   = func(context.Context) error { return nil }
		failing = func(context.Context) error { return assert.AnError }
		atEnd   = func(result func(context.Context) error) func(context.Context) error {
			return func(ctx context.Context) error { <-ctx.Done(); return result(ctx) }
		}
		wrapped = func(ctx context.Context) error { return fmt.Errorf("polling: %w", ctx.Err()) }
		retry   = []executor.TaskOption{executor.Retry(func(int, error) (time.Duration, bool) { return time.Minute, true })}
		timeout = []executor.TaskOption{executor.Timeout(time.Millisecond)}
	)
	for name, c := range map[string]struct {
		run  func(context.Context) error
		opts []executor.TaskOption
		stop func(stopping)
		want []string
	}{
		"Cancel between runs":       {quick, nil, cancelJob, []string{succeeded, calledOff}},
		"context between runs":      {quick, nil, cancelContext, []string{succeeded, calledOff}},
		"Close between runs":        {quick, nil, closePool, []string{succeeded, calledOff}},
		"Cancel in a run":           {atEnd(wrapped), nil, cancelJob, []string{calledOff}},
		"context in a run":          {atEnd(wrapped), nil, cancelContext, []string{calledOff}},
		"cause wraps Canceled":      {atEnd(wrapped), nil, cancelWrapped, []string{calledOff}},
		"run returns the cause":     {atEnd(context.Cause), nil, cancelContext, []string{calledOff}},
		"Cancel in a retry's pause": {failing, retry, cancelJob, []string{failed, calledOff}},
		"Close in a retry's pause":  {failing, retry, closePool, []string{failed, calledOff}},

		"another error after Cancel": {atEnd(failing), nil, cancelJob, []string{failed}},
		"panic after Cancel":         {atEnd(func(ctx context.Context) error { panic(ctx.Err()) }), nil, cancelJob, []string{"Error error.type=panic"}},
		"timeout":                    {atEnd(wrapped), timeout, closePool, []string{"Error error.type=timeout", calledOff}},
		"ShutdownNow in a run":       {atEnd(context.Cause), nil, stopPool, []string{"Error error.type=shutdown"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				sdk := newTraceSDK()
				pool := start(t, "a", sdk.telemetry)
				ctx, cancel := context.WithCancelCause(sdk.ctx)
				defer cancel(nil)
				job, err := pool.ScheduleAtFixedRate(ctx, 0, time.Hour, c.run, c.opts...)
				require.NoError(t, err)
				time.Sleep(time.Second)

				c.stop(stopping{job, pool, cancel})
				<-job.Done()

				assert.Equal(t, c.want, endings(sdk.ended(t, pool.Pool, len(c.want))))
			})
		})
	}
}

func TestOnlyTheMemberThatFailsAGroupIsAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK()
		pool := start(t, "a", sdk.telemetry)
		require.NoError(t, pool.Resize(2, 2))
		group := executor.NewGroup(pool.Pool)

		group.Go(sdk.ctx, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		group.Go(sdk.ctx, func(context.Context) error { time.Sleep(time.Second); return assert.AnError })
		group.Go(sdk.ctx, func(context.Context) error { return nil })

		require.ErrorIs(t, group.Wait(sdk.ctx), assert.AnError)
		assert.ElementsMatch(t, []string{failed, calledOff, calledOff}, endings(sdk.ended(t, pool.Pool, 3)))
	})
}

func TestEachAttemptHasASpanOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK()
		pool := start(t, "a", sdk.telemetry)
		results := []error{assert.AnError, assert.AnError, nil}

		_, err := executor.Call(sdk.ctx, pool.Pool, func(context.Context) (_ int, err error) {
			time.Sleep(time.Second)
			err, results = results[0], results[1:]
			return 0, err
		}, executor.Name("fetch"), executor.Retry(func(int, error) (time.Duration, bool) { return time.Minute, true }))
		require.NoError(t, err)

		spans := sdk.ended(t, pool.Pool, 3)
		assert.Equal(t, []string{failed, failed, succeeded}, endings(spans))
		for _, span := range spans {
			assert.Equal(t, "fetch", span.Name())
			assert.Equal(t, sdk.request, span.Parent())
			assert.Equal(t, time.Second, span.EndTime().Sub(span.StartTime()), "the pause is no wait")
		}
	})
}

func TestNewRootGivesEachRunALinkedTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK(otelexecutor.WithNewRoot())
		pool := start(t, "a", sdk.telemetry)

		_, err := pool.ScheduleAtFixedRate(sdk.ctx, time.Minute, time.Minute, func(context.Context) error { return nil })
		require.NoError(t, err)
		synctest.Sleep(150 * time.Second)

		runs := sdk.Ended()
		require.Len(t, runs, 2)
		assert.NotEqual(t, runs[0].SpanContext().TraceID(), runs[1].SpanContext().TraceID())
		for _, run := range runs {
			assert.False(t, run.Parent().IsValid())
			require.Len(t, run.Links(), 1)
			assert.Equal(t, sdk.request, run.Links()[0].SpanContext)
			assert.Equal(t, run.StartTime(), run.EndTime(), "time before it was due is no wait")
		}
	})
}

type baggageProcessor struct{ sdktrace.SpanProcessor }

func (baggageProcessor) OnStart(parent context.Context, span sdktrace.ReadWriteSpan) {
	span.SetAttributes(attribute.String("tenant", baggage.FromContext(parent).Member("tenant").Value()))
}

func TestBaggageReachesProcessorsAndTheTask(t *testing.T) {
	sdk := newTraceSDK()
	sdk.provider.RegisterSpanProcessor(baggageProcessor{tracetest.NewSpanRecorder()})
	pool := start(t, "a", sdk.telemetry)
	bag, err := baggage.Parse("tenant=blue")
	require.NoError(t, err)

	require.NoError(t, pool.ExecuteContext(baggage.ContextWithBaggage(sdk.ctx, bag), func(ctx context.Context) {
		assert.Equal(t, bag, baggage.FromContext(ctx))
	}))

	assert.Contains(t, sdk.ended(t, pool.Pool, 1)[0].Attributes(), attribute.String("tenant", "blue"))
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // the second cycle empties every sync.Pool
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryStaysFlatWhenATaskResubmitsItself(t *testing.T) {
	// With this setting the SDK's spans keep the context that they were started with.
	t.Setenv("OTEL_GO_X_OBSERVABILITY", "true")
	const rounds = 50_000
	provider := sdktrace.NewTracerProvider()
	pool := start(t, "a", otelexecutor.WithTelemetry(
		otelexecutor.WithTracerProvider(provider), otelexecutor.WithMeterProvider(newMeterSDK().provider)))

	before, round := liveHeap(), 0
	var again func(context.Context)
	again = func(ctx context.Context) {
		if round++; round < rounds {
			assert.NoError(t, pool.ExecuteContext(ctx, again))
			return
		}
		assert.Less(t, liveHeap()-before, int64(rounds*8), "not even a pointer is kept for each round")
		assert.True(t, trace.SpanFromContext(ctx).IsRecording())
	}
	require.NoError(t, pool.ExecuteContext(t.Context(), again))
	require.NoError(t, pool.WaitIdle(t.Context()))

	assert.Equal(t, rounds, round)
}
