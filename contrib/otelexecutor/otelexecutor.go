// Package otelexecutor reports [executor.Pool] values to OpenTelemetry, as metrics and as a span per task.
//
// Give [WithTelemetry] to the constructor of each pool:
//
//	pool, err := executor.New(4, 16,
//		executor.WithName("thumbnails"),
//		otelexecutor.WithTelemetry(),
//	)
//
// The instruments are named executor.* and carry the attribute executor.pool.name. They cover
// every field of [executor.Stats], [executor.Pool.ShedCount], [executor.Pool.OldestWait], the age of the
// longest running task, and the time that tasks wait and run.
//
// A task's span has the task's name; see [executor.Name]. It is a child of the span in the context that the task was
// submitted with, and the parent of the spans made from the task's own context. It begins at submission, so it covers
// the wait in the queue; the event executor.task.start marks where the wait ends and the run begins.
// A task that is dropped before it starts has a span with no such event. Each attempt of a retried task has its own span.
//
// Cancelling a task is no error, and neither is [executor.Pool.Shutdown] ending a job or a retry.
// Such a span has the attribute executor.task.canceled instead.
package otelexecutor

import (
	"cmp"
	"fmt"
	"slices"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/executor/executor"
)

// ScopeName is the instrumentation scope of this package's meter and tracer.
const ScopeName = "github.com/executor/executor/contrib/otelexecutor"

const poolNameKey = attribute.Key("executor.pool.name")

// An Option changes what [WithTelemetry] reports, or where.
type Option func(*config)

type config struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
	newRoot bool
}

// WithMeterProvider sends the metrics to provider instead of the global one.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.meters = provider }
}

// WithTracerProvider sends the spans to provider instead of the global one.
// A no-op provider turns them off, and a task then sees the span of its submitter.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(c *config) { c.tracers = provider }
}

// WithNewRoot gives each task a trace of its own, with a link to the submitter's span.
// Use it for periodic jobs and for tasks that resubmit themselves, whose trace would have no end.
func WithNewRoot() Option {
	return func(c *config) { c.newRoot = true }
}

// WithTelemetry returns a pool option that reports the pool's metrics and a span for each of
// its tasks, by default to the global providers. One option can serve any number of pools.
//
// The attribute executor.pool.name holds the name given with [executor.WithName], or "default" if there
// is none. The pool's constructor fails with [executor.ErrInvalid] if the name is not valid UTF-8 or if
// a live pool on the same meter provider has it. When a pool terminates its gauges are no longer
// collected, its name is free again, and the provider no longer keeps it in memory. The counters keep
// its final totals, and a later pool of that name adds to them.
func WithTelemetry(opts ...Option) executor.Option {
	opts = slices.Clone(opts)
	return executor.WithObserver(func(pool *executor.Pool) (executor.Hooks, error) {
		cfg := config{meters: otel.GetMeterProvider(), tracers: otel.GetTracerProvider()}
		for _, opt := range opts {
			opt(&cfg)
		}
		hooks, err := attach(pool, cfg)
		if err != nil {
			return executor.Hooks{}, fmt.Errorf("otelexecutor: %w", err)
		}
		return hooks, nil
	})
}

func attach(pool *executor.Pool, cfg config) (executor.Hooks, error) {
	if cfg.meters == nil || cfg.tracers == nil {
		return executor.Hooks{}, fmt.Errorf("%w: a provider is nil; leave its option out, or pass a no-op provider", executor.ErrInvalid)
	}
	name := cmp.Or(pool.Name(), "default")
	if !utf8.ValidString(name) {
		return executor.Hooks{}, fmt.Errorf("%w: pool name %q must be valid UTF-8", executor.ErrInvalid, name)
	}
	releaseName, err := claimName(cfg.meters, name)
	if err != nil {
		return executor.Hooks{}, err
	}
	metrics, err := newMetrics(cfg.meters.Meter(ScopeName), pool, name)
	if err != nil {
		releaseName()
		return executor.Hooks{}, fmt.Errorf("making the instruments of pool %q: %w", name, err)
	}
	spans := newSpans(cfg.tracers.Tracer(ScopeName), name, cfg.newRoot)

	return executor.Hooks{
		TaskValues: spans.taskStarts,
		// The wait is recorded at the start, so that it shows even if the task never ends.
		BeforeExecute: metrics.recordWait,
		AfterExecute: func(task executor.TaskInfo) {
			metrics.recordRun(task)
			spans.taskEnded(task)
		},
		Dropped: spans.taskDropped,
		Terminated: func() {
			defer releaseName()
			if err := metrics.close(); err != nil {
				otel.Handle(err)
			}
		},
	}, nil
}
