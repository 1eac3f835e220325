// Package promexecutor exports the metrics of [executor.Pool] values to Prometheus.
//
// Give [WithMetrics] to the constructor of each pool:
//
//	pool, err := executor.New(4, 16,
//		executor.WithName("thumbnails"),
//		promexecutor.WithMetrics(prometheus.DefaultRegisterer),
//	)
//
// The series are named executor_* and carry the pool's name in the label "pool". They cover
// every field of [executor.Stats], [executor.Pool.ShedCount], [executor.Pool.OldestWait], the age of the
// longest running task, and the time that tasks wait and run.
// Beside this package are a Grafana dashboard (dashboard.json) and alert rules (alerts.yml).
package promexecutor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/executor/executor"
)

// An Option changes how [WithMetrics] measures a pool.
type Option func(*config)

type config struct {
	buckets []time.Duration
}

// WithBuckets sets the upper bounds of the wait and run time histograms. They must be positive
// and rising. The default has 18 bounds from 100 µs to 5 min. Pools whose histograms are
// added together in a query need the same bounds.
func WithBuckets(bounds ...time.Duration) Option {
	bounds = slices.Clone(bounds)
	return func(c *config) { c.buckets = bounds }
}

// WithMetrics returns a pool option that registers the pool's metrics with reg. One option
// can serve any number of pools. Gauges and totals are read from the pool at each scrape.
//
// The label "pool" holds the name given with [executor.WithName], or "default" if there is none.
// The pool's constructor fails with [executor.ErrInvalid] if the name is not valid UTF-8 or
// if a live pool in the same registry has it. When a pool terminates its series leave the registry,
// its name is free again, and the registry no longer keeps it in memory.
func WithMetrics(reg prometheus.Registerer, opts ...Option) executor.Option {
	cfg := config{buckets: defaultBuckets}
	for _, opt := range opts {
		opt(&cfg)
	}
	return executor.WithObserver(func(pool *executor.Pool) (executor.Hooks, error) {
		c, err := register(reg, pool, cfg)
		if err != nil {
			return executor.Hooks{}, fmt.Errorf("promexecutor: %w", err)
		}
		return executor.Hooks{
			// The wait is recorded at the start, so that it shows even if the task never ends.
			BeforeExecute: func(task executor.TaskInfo) { c.wait.observe(task.Wait) },
			AfterExecute:  func(task executor.TaskInfo) { c.run.observe(task.Run) },
			Terminated:    func() { reg.Unregister(c) },
		}, nil
	})
}

func register(reg prometheus.Registerer, pool *executor.Pool, cfg config) (*collector, error) {
	if reg == nil {
		return nil, fmt.Errorf("%w: the registerer is nil; pass a registry or prometheus.DefaultRegisterer", executor.ErrInvalid)
	}
	// Prometheus reads an empty label as no label, which would hide the pool from the dashboard.
	name := cmp.Or(pool.Name(), "default")
	if !utf8.ValidString(name) {
		return nil, fmt.Errorf("%w: pool name %q must be valid UTF-8", executor.ErrInvalid, name)
	}
	buckets, err := bucketSeconds(cfg.buckets)
	if err != nil {
		return nil, err
	}

	c := newCollector(pool, name, buckets)
	if err := reg.Register(c); err != nil {
		if _, taken := errors.AsType[prometheus.AlreadyRegisteredError](err); taken {
			return nil, fmt.Errorf("%w: the registry has a live pool named %q; give each its own name with executor.WithName", executor.ErrInvalid, name)
		}
		return nil, fmt.Errorf("registering pool %q: %w", name, err)
	}
	return c, nil
}

var defaultBuckets = []time.Duration{
	100 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second,
	10 * time.Second, 30 * time.Second, time.Minute, 5 * time.Minute,
}

// bucketSeconds checks the bounds here because the Prometheus client panics on bad ones.
func bucketSeconds(bounds []time.Duration) ([]float64, error) {
	if len(bounds) == 0 {
		return nil, fmt.Errorf("%w: WithBuckets needs at least one bound", executor.ErrInvalid)
	}
	seconds := make([]float64, len(bounds))
	previous := 0.0
	for i, bound := range bounds {
		seconds[i] = bound.Seconds()
		if seconds[i] <= previous {
			return nil, fmt.Errorf("%w: bucket bounds %v must be positive and rising", executor.ErrInvalid, bounds)
		}
		previous = seconds[i]
	}
	return seconds, nil
}
