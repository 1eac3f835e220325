package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
)

const (
	deadline   = 500 * time.Millisecond
	sampleTime = 500 * time.Millisecond

	// A full queue of this length takes well under the deadline to drain, as long as calls take their usual time.
	queuePerWorker = 5
)

// A service is a pool with a dependency of its own.
type service struct {
	pool                        *executor.Pool
	dependency                  dependency
	answered, refused, timedOut atomic.Int32
}

func (s *service) request(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	switch _, err := executor.Call(ctx, s.pool, s.dependency.call); {
	case err == nil:
		s.answered.Add(1)
	case errors.Is(err, executor.ErrSaturated):
		s.refused.Add(1)
	default:
		s.timedOut.Add(1)
	}
}

// A reading has a service's limit now, and its requests a second since the last reading.
type reading struct {
	limit, goodput, refused, timedOut float64
}

func (s *service) read() reading {
	rate := func(count *atomic.Int32) float64 { return float64(count.Swap(0)) / sampleTime.Seconds() }
	return reading{float64(s.pool.Stats().Limit), rate(&s.answered), rate(&s.refused), rate(&s.timedOut)}
}

type sample struct {
	elapsed         time.Duration
	capacity        int
	possible        float64 // This is the goodput that the capacity and the load allow.
	fixed, adaptive reading
}

// A display shows samples as they come.
type display interface {
	show(sample) error
	close() error
}

// run sends the same requests to both services until the duration is over or ctx ends.
func run(ctx context.Context, o options, out display) (err error) {
	fixedPool, err := executor.NewFixed(o.workers, executor.WithQueue(executor.NewBoundedQueue(queuePerWorker*o.workers)))
	if err != nil {
		return err
	}
	defer fixedPool.Close()
	adaptivePool, err := executor.NewAdaptive()
	if err != nil {
		return err
	}
	defer adaptivePool.Close()
	defer func() { err = errors.Join(err, out.close()) }()

	start := time.Now()
	fixed := &service{pool: fixedPool, dependency: dependency{start: start}}
	adaptive := &service{pool: adaptivePool, dependency: dependency{start: start}}
	var load sync.WaitGroup
	defer load.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	load.Go(func() { offer(ctx, o.rate, fixed, adaptive) })

	ticker := time.NewTicker(sampleTime)
	defer ticker.Stop()
	for elapsed := time.Duration(0); o.duration == 0 || elapsed < o.duration; {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		elapsed = time.Since(start).Round(sampleTime)
		capacity := capacityAt(elapsed - sampleTime)
		possible := min(float64(o.rate), float64(capacity)/callTime.Seconds())
		if err := out.show(sample{elapsed, capacity, possible, fixed.read(), adaptive.read()}); err != nil {
			return err
		}
	}
	return nil
}

// offer makes requests at random times, however slowly they are answered.
func offer(ctx context.Context, rate int, services ...*service) {
	var requests sync.WaitGroup
	defer requests.Wait()
	for due := time.Now(); ; {
		due = due.Add(time.Duration(rand.ExpFloat64() * float64(time.Second) / float64(rate)))
		if time.Since(due) > deadline {
			due = time.Now() // A process that was suspended must not send all that it missed at once.
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(due)):
		}
		for _, s := range services {
			requests.Go(func() { s.request(ctx) })
		}
	}
}

// A score adds up the goodput of a run.
type score struct {
	possible, fixed, adaptive float64
}

func (s *score) add(next sample) {
	s.possible += next.possible
	s.fixed += next.fixed.goodput
	s.adaptive += next.adaptive.goodput
}

// percent is at most 100, though by chance a short run may have more requests than the rate would give.
func (s *score) percent(goodput float64) float64 { return min(100*goodput/s.possible, 100) }
