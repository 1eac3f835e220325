package otelexecutor

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/executor/executor"
)

// A stat is an instrument that reports one field of [executor.Stats].
type stat[N int | uint64] struct {
	name, unit, description string
	read                    func(executor.Stats) N
}

var levels = []stat[int]{
	{"executor.worker.core", "{worker}", "Workers that the pool keeps: its core size.", func(s executor.Stats) int { return s.Core }},
	{"executor.worker.max", "{worker}", "Workers that the pool may have: its maximum size.", func(s executor.Stats) int { return s.Max }},
	{"executor.worker.limit", "{worker}", "Tasks that may run at once: the maximum size, unless the pool sizes itself.", func(s executor.Stats) int { return s.Limit }},
	{"executor.worker.count", "{worker}", "Workers that the pool has.", func(s executor.Stats) int { return s.Workers }},
	{"executor.worker.active", "{worker}", "Workers that are not idle.", func(s executor.Stats) int { return s.Active }},
	{"executor.worker.idle", "{worker}", "Workers that wait for a task.", func(s executor.Stats) int { return s.Idle }},
	{"executor.worker.largest", "{worker}", "The most workers that the pool has had at once.", func(s executor.Stats) int { return s.Largest }},
	{"executor.task.queued", "{task}", "Tasks that wait to start.", func(s executor.Stats) int { return s.Queued }},
	{"executor.task.delayed", "{task}", "Scheduled tasks that are not yet due.", func(s executor.Stats) int { return s.Delayed }},
	{"executor.submitter.blocked", "{submitter}", "Submitters that wait for room.", func(s executor.Stats) int { return s.Blocked }},
}

var totals = []stat[uint64]{
	{"executor.task.accepted", "{task}", "Tasks that the pool accepted.", func(s executor.Stats) uint64 { return s.Accepted }},
	{"executor.task.completed", "{task}", "Tasks that ran, whatever their outcome.", func(s executor.Stats) uint64 { return s.Completed }},
	{"executor.task.panicked", "{task}", "Completed tasks that panicked or called runtime.Goexit.", func(s executor.Stats) uint64 { return s.Panicked }},
	{"executor.task.discarded", "{task}", "Accepted tasks that a policy dropped.", func(s executor.Stats) uint64 { return s.Discarded }},
	{"executor.task.canceled", "{task}", "Accepted tasks that were canceled or handed back before they started.", func(s executor.Stats) uint64 { return s.Canceled }},
	{"executor.task.rejected", "{task}", "Submissions that were refused, or that gave up while they waited for room.", func(s executor.Stats) uint64 { return s.Rejected }},
}

// states leaves out the terminated state, since such a pool is no longer collected.
var states = []executor.State{executor.StateRunning, executor.StateShutdown, executor.StateStop, executor.StateTidying}

const stateKey = attribute.Key("executor.pool.state")

// The SDK's default bounds are meant for milliseconds.
var bucketsInSeconds = metric.WithExplicitBucketBoundaries(
	.0001, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300)

// metrics holds the instruments of one pool.
type metrics struct {
	pool  *executor.Pool
	name  attribute.KeyValue
	named metric.MeasurementOption // name as an option, built once

	wait, run      metric.Float64Histogram
	levels, totals []metric.Int64Observable // in the order of the tables above
	state          metric.Int64Observable
	oldestWait     metric.Float64Observable
	registration   metric.Registration
}

func newMetrics(meter metric.Meter, pool *executor.Pool, name string) (*metrics, error) {
	m := &metrics{pool: pool, name: poolNameKey.String(name)}
	m.named = metric.WithAttributes(m.name)

	var err, failures error
	var observed []metric.Observable
	keep := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		observed = append(observed, instrument)
		failures = errors.Join(failures, err)
		return instrument
	}
	histogram := func(name, description string) metric.Float64Histogram {
		instrument, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), bucketsInSeconds)
		failures = errors.Join(failures, err)
		return instrument
	}

	m.wait = histogram("executor.task.wait.duration", "Time from a task's submission, or its falling due, to its start.")
	m.run = histogram("executor.task.run.duration", "Time from a task's start to its end.")
	for _, s := range levels {
		m.levels = append(m.levels, keep(meter.Int64ObservableUpDownCounter(s.name, metric.WithUnit(s.unit), metric.WithDescription(s.description))))
	}
	for _, s := range totals {
		m.totals = append(m.totals, keep(meter.Int64ObservableCounter(s.name, metric.WithUnit(s.unit), metric.WithDescription(s.description))))
	}
	m.state = keep(meter.Int64ObservableUpDownCounter("executor.pool.status", metric.WithUnit("{pool}"),
		metric.WithDescription("1 for the state that the pool is in, 0 for the others.")))
	m.oldestWait, err = meter.Float64ObservableGauge("executor.task.oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest task that waits to start, or 0 if none waits."))
	if err := errors.Join(failures, err); err != nil {
		return nil, err
	}

	m.registration, err = meter.RegisterCallback(m.observe, append(observed, m.oldestWait)...)
	return m, err
}

func (m *metrics) observe(_ context.Context, o metric.Observer) error {
	stats := m.pool.Stats()
	for i, s := range levels {
		o.ObserveInt64(m.levels[i], int64(s.read(stats)), m.named)
	}
	for i, s := range totals {
		o.ObserveInt64(m.totals[i], int64(s.read(stats)), m.named)
	}
	for _, state := range states {
		var value int64
		if state == stats.State {
			value = 1
		}
		o.ObserveInt64(m.state, value, metric.WithAttributes(m.name, stateKey.String(state.String())))
	}
	o.ObserveFloat64(m.oldestWait, m.pool.OldestWait().Seconds(), m.named)
	return nil
}

func (m *metrics) recordWait(task executor.TaskInfo) {
	m.wait.Record(task.Context, task.Wait.Seconds(), m.named)
}

func (m *metrics) recordRun(task executor.TaskInfo) {
	attributes := m.named
	if task.Err != nil {
		attributes = metric.WithAttributes(m.name, errorType(task.Err))
	}
	m.run.Record(task.Context, task.Run.Seconds(), attributes)
}
