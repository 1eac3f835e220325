package otelexecutor

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/executor/executor"
)

// A reading is what a pool counts.
type reading struct {
	executor.Stats
	shed uint64
}

// A stat is an instrument that reports one field of a reading.
type stat[N int | uint64] struct {
	name, unit, description string
	read                    func(reading) N
}

var levels = []stat[int]{
	{"executor.worker.core", "{worker}", "Workers that the pool keeps: its core size.", func(s reading) int { return s.Core }},
	{"executor.worker.max", "{worker}", "Workers that the pool may have: its maximum size.", func(s reading) int { return s.Max }},
	{"executor.worker.limit", "{worker}", "Tasks that may run at once: the maximum size, unless the pool sizes itself.", func(s reading) int { return s.Limit }},
	{"executor.worker.count", "{worker}", "Workers that the pool has.", func(s reading) int { return s.Workers }},
	{"executor.worker.active", "{worker}", "Workers that are not idle.", func(s reading) int { return s.Active }},
	{"executor.worker.idle", "{worker}", "Workers that wait for a task.", func(s reading) int { return s.Idle }},
	{"executor.worker.largest", "{worker}", "The most workers that the pool has had at once.", func(s reading) int { return s.Largest }},
	{"executor.task.queued", "{task}", "Tasks that wait to start.", func(s reading) int { return s.Queued }},
	{"executor.task.delayed", "{task}", "Tasks that are not yet due, or that pause before a retry.", func(s reading) int { return s.Delayed }},
	{"executor.submitter.blocked", "{submitter}", "Submitters that wait for room.", func(s reading) int { return s.Blocked }},
}

var totals = []stat[uint64]{
	{"executor.task.accepted", "{task}", "Tasks that the pool accepted.", func(s reading) uint64 { return s.Accepted }},
	{"executor.task.completed", "{task}", "Tasks that ran, whatever their outcome.", func(s reading) uint64 { return s.Completed }},
	{"executor.task.failed", "{task}", "Completed tasks that returned an error.", func(s reading) uint64 { return s.Failed }},
	{"executor.task.panicked", "{task}", "Completed tasks that panicked or called runtime.Goexit.", func(s reading) uint64 { return s.Panicked }},
	{"executor.task.discarded", "{task}", "Accepted tasks that a policy dropped.", func(s reading) uint64 { return s.Discarded }},
	{"executor.task.canceled", "{task}", "Accepted tasks that were canceled or handed back before they started.", func(s reading) uint64 { return s.Canceled }},
	{"executor.task.rejected", "{task}", "Submissions that were refused, or that gave up while they waited for room.", func(s reading) uint64 { return s.Rejected }},
	{"executor.task.shed", "{task}", "Submissions that were shed because they would end too late.", func(s reading) uint64 { return s.shed }},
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

	wait, run              metric.Float64Histogram
	levels                 []metric.Int64Observable // in the order of the table above
	state                  metric.Int64Observable
	oldestWait, longestRun metric.Float64Observable
	registration           metric.Registration

	// The totals are not observed, but added to as they grow. An observed total would fall when a new pool takes
	// the name of an old one, and would miss what a pool counts between the last collection and its end.
	totals []metric.Int64Counter // in the order of the table above
	mu     sync.Mutex            // Each reader of the provider collects for itself.
	added  reading
}

func newMetrics(meter metric.Meter, pool *executor.Pool, name string) (*metrics, error) {
	m := &metrics{pool: pool, name: poolNameKey.String(name)}
	m.named = metric.WithAttributes(m.name)

	var failures error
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
	age := func(name, description string) metric.Float64Observable {
		instrument, err := meter.Float64ObservableGauge(name, metric.WithUnit("s"), metric.WithDescription(description))
		observed = append(observed, instrument)
		failures = errors.Join(failures, err)
		return instrument
	}

	m.wait = histogram("executor.task.wait.duration", "Time from a task's submission, or its falling due, to its start.")
	m.run = histogram("executor.task.run.duration", "Time from a task's start to its end.")
	for _, s := range levels {
		m.levels = append(m.levels, keep(meter.Int64ObservableUpDownCounter(s.name, metric.WithUnit(s.unit), metric.WithDescription(s.description))))
	}
	for _, s := range totals {
		counter, err := meter.Int64Counter(s.name, metric.WithUnit(s.unit), metric.WithDescription(s.description))
		m.totals, failures = append(m.totals, counter), errors.Join(failures, err)
	}
	m.state = keep(meter.Int64ObservableUpDownCounter("executor.pool.status", metric.WithUnit("{pool}"),
		metric.WithDescription("1 for the state that the pool is in, 0 for the others.")))
	m.oldestWait = age("executor.task.oldest_wait", "Age of the oldest task that waits to start, or 0 if none waits.")
	m.longestRun = age("executor.task.longest_run", "Time for which the longest running task has run, or 0 if none runs.")
	if failures != nil {
		return nil, failures
	}

	var err error
	m.registration, err = meter.RegisterCallback(m.observe, observed...)
	return m, err
}

// close reports the final totals of a pool that has terminated, and lets go of it.
func (m *metrics) close() error {
	m.updateTotals()
	return m.registration.Unregister()
}

// updateTotals adds what the pool has counted since the last call, and returns the new reading.
func (m *metrics) updateTotals() reading {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := reading{Stats: m.pool.Stats(), shed: m.pool.ShedCount()}
	for i, s := range totals {
		m.totals[i].Add(context.Background(), int64(s.read(now)-s.read(m.added)), m.named)
	}
	m.added = now
	return now
}

func (m *metrics) observe(_ context.Context, o metric.Observer) error {
	stats := m.updateTotals()
	for i, s := range levels {
		o.ObserveInt64(m.levels[i], int64(s.read(stats)), m.named)
	}
	for _, state := range states {
		var value int64
		if state == stats.State {
			value = 1
		}
		o.ObserveInt64(m.state, value, metric.WithAttributes(m.name, stateKey.String(state.String())))
	}
	o.ObserveFloat64(m.oldestWait, m.pool.OldestWait().Seconds(), m.named)
	o.ObserveFloat64(m.longestRun, longestRun(m.pool).Seconds(), m.named)
	return nil
}

// longestRun leaves out the task's name, since nothing bounds the number of names.
func longestRun(pool *executor.Pool) time.Duration {
	if running := pool.Running(); len(running) > 0 {
		return running[0].For
	}
	return 0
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
