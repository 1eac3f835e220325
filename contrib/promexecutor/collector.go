package promexecutor

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/executor/executor"
)

// A collector reports one pool. The pool's name is a constant label, so the registry itself
// tells pools apart and refuses a duplicate.
type collector struct {
	pool      *executor.Pool
	labels    prometheus.Labels
	wait, run *histogram
}

func newCollector(pool *executor.Pool, name string, buckets []float64) *collector {
	labels := prometheus.Labels{"pool": name}
	timing := func(name, help string) *histogram {
		return newHistogram(prometheus.HistogramOpts{Name: name, Help: help, ConstLabels: labels, Buckets: buckets})
	}
	return &collector{
		pool:   pool,
		labels: labels,
		wait:   timing("executor_task_wait_seconds", "Time from a task's submission, or its falling due, to its start."),
		run:    timing("executor_task_run_seconds", "Time from a task's start to its end."),
	}
}

// Describe implements [prometheus.Collector]. Every scrape has the same series.
func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(c, ch)
}

// Collect implements [prometheus.Collector].
func (c *collector) Collect(ch chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType, name, help string, value float64) {
		ch <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, c.labels), kind, value)
	}
	gauge := func(name, help string, n int) { send(prometheus.GaugeValue, name, help, float64(n)) }
	counter := func(name, help string, n uint64) { send(prometheus.CounterValue, name, help, float64(n)) }
	age := func(name, help string, d time.Duration) { send(prometheus.GaugeValue, name, help, d.Seconds()) }

	stats := c.pool.Stats()
	gauge("executor_core_workers", "Workers that the pool keeps: its core size.", stats.Core)
	gauge("executor_max_workers", "Workers that the pool may have: its maximum size.", stats.Max)
	gauge("executor_worker_limit", "Tasks that may run at once: the maximum size, unless the pool sizes itself.", stats.Limit)
	gauge("executor_workers", "Workers that the pool has.", stats.Workers)
	gauge("executor_active_workers", "Workers that are not idle.", stats.Active)
	gauge("executor_idle_workers", "Workers that wait for a task.", stats.Idle)
	gauge("executor_largest_workers", "The most workers that the pool has had at once.", stats.Largest)
	gauge("executor_queued_tasks", "Tasks that wait to start.", stats.Queued)
	gauge("executor_delayed_tasks", "Tasks that are not yet due, or that pause before a retry.", stats.Delayed)
	gauge("executor_blocked_submitters", "Submitters that wait for room.", stats.Blocked)

	counter("executor_tasks_accepted_total", "Tasks that the pool accepted.", stats.Accepted)
	counter("executor_tasks_completed_total", "Tasks that ran, whatever their outcome.", stats.Completed)
	counter("executor_tasks_failed_total", "Completed tasks that returned an error.", stats.Failed)
	counter("executor_tasks_panicked_total", "Completed tasks that panicked or called runtime.Goexit.", stats.Panicked)
	counter("executor_tasks_discarded_total", "Accepted tasks that a policy dropped.", stats.Discarded)
	counter("executor_tasks_canceled_total", "Accepted tasks that were canceled or handed back before they started.", stats.Canceled)
	counter("executor_tasks_rejected_total", "Submissions that were refused, or that gave up while they waited for room.", stats.Rejected)
	counter("executor_tasks_shed_total", "Submissions that were shed because they would end too late.", c.pool.ShedCount())

	age("executor_oldest_wait_seconds", "Age of the oldest task that waits to start, or 0 if none waits.", c.pool.OldestWait())
	age("executor_longest_run_seconds", "Time for which the longest running task has run, or 0 if none runs.", longestRun(c.pool))
	c.collectState(ch, stats.State)
	ch <- c.wait
	ch <- c.run
}

// longestRun leaves out the task's name, since nothing bounds the number of names.
func longestRun(pool *executor.Pool) time.Duration {
	if running := pool.Running(); len(running) > 0 {
		return running[0].For
	}
	return 0
}

// collectState leaves out the terminated state, since such a pool is no longer registered.
func (c *collector) collectState(ch chan<- prometheus.Metric, current executor.State) {
	desc := prometheus.NewDesc("executor_state", "1 for the state that the pool is in, 0 for the others.", []string{"state"}, c.labels)
	for _, state := range []executor.State{executor.StateRunning, executor.StateShutdown, executor.StateStop, executor.StateTidying} {
		value := 0.0
		if state == current {
			value = 1
		}
		ch <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, state.String())
	}
}
