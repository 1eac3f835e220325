package main

import (
	"context"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"
)

const (
	callTime  = 40 * time.Millisecond // This is the mean time of a call within capacity.
	phaseTime = 8 * time.Second
)

// capacities lists how many calls the dependency can serve at once, phase by phase.
var capacities = [...]int{20, 6, 36}

func capacityAt(elapsed time.Duration) int {
	return capacities[int(elapsed/phaseTime)%len(capacities)]
}

// A dependency stands for a database or another service.
type dependency struct {
	start time.Time
	calls atomic.Int32
}

// call works in steps, so that it feels the calls that come and go beside it.
func (d *dependency) call(ctx context.Context) (struct{}, error) {
	d.calls.Add(1)
	defer d.calls.Add(-1)
	const steps = 4
	for range steps {
		step := float64(callTime/steps) * (0.5 + rand.Float64()) * d.slowdown()
		select {
		case <-time.After(time.Duration(step)):
		case <-ctx.Done():
			return struct{}{}, ctx.Err()
		}
	}
	return struct{}{}, nil
}

// slowdown grows faster than the excess of calls, so beyond its capacity the dependency gets less done.
func (d *dependency) slowdown() float64 {
	load := float64(d.calls.Load()) / float64(capacityAt(time.Since(d.start)))
	return math.Pow(max(load, 1), 1.4)
}
