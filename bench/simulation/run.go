package simulation

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executor/executor"
)

// A result is how one contender did in one scenario.
type result struct {
	goodput           float64 // This is the requests answered in time, over those that the dependency could have answered.
	refused, timedOut float64 // These are shares of all requests.
	crowding          float64 // This is the mean number of calls in the dependency, over its knee.
	samples           []sample
}

// A sample is the state of a run at one time.
type sample struct {
	at                        time.Duration
	knee, limit, queued       int
	answered, refused, missed int64
}

const samplesPerPart = 5

// A trial is one run in progress.
type trial struct {
	*scenario
	dependency *dependency
	guards     []guard
	random     *rand.Rand
	began      time.Time

	possible                  float64
	requests                  int64
	answered, refused, missed atomic.Int64
}

// simulate runs a scenario from a cold start. A batch needs a contender that is a pool.
func simulate(t *testing.T, s scenario, c contender) (r result) {
	synctest.Test(t, func(*testing.T) {
		tr := &trial{scenario: &s, dependency: newDependency(&s), random: rand.New(rand.NewPCG(s.seed, 1)), began: time.Now()}
		offer, opts := tr.offerRequests, []executor.Option(nil)
		if s.event == batch {
			offer, opts = tr.offerBatch, append(opts, executor.WithPolicy(executor.Block))
		}
		for range s.pools() {
			tr.guards = append(tr.guards, c.make(&s, opts...))
		}
		var callers sync.WaitGroup
		callers.Go(func() { offer(&callers) })
		r.samples = tr.direct()
		d := tr.dependency
		d.change(func() { r.crowding = d.callSeconds / d.kneeSeconds })
		callers.Wait()
		for _, g := range tr.guards {
			if g.pool != nil {
				_ = g.pool.Close() // This cannot fail.
			}
		}
		d.change(func() { d.calls = nil })
		r.goodput = min(float64(tr.answered.Load())/tr.possible, 1) // A queue can carry a spike's work into the lull.
		r.refused, r.timedOut = float64(tr.refused.Load())/float64(tr.requests), float64(tr.missed.Load())/float64(tr.requests)
	})
	return r
}

// direct takes the dependency through its phases, and returns when the run is over.
func (tr *trial) direct() (samples []sample) {
	for part := range parts {
		phase := tr.phase(part)
		tr.dependency.change(func() { tr.dependency.phase = phase })
		for range samplesPerPart {
			time.Sleep(tr.length / parts / samplesPerPart)
			s := sample{at: time.Since(tr.began), knee: phase.knee,
				answered: tr.answered.Load(), refused: tr.refused.Load(), missed: tr.missed.Load()}
			if pool := tr.guards[0].pool; pool != nil {
				stats := pool.Stats()
				s.limit, s.queued = stats.Limit, stats.Queued
			}
			samples = append(samples, s)
		}
	}
	return samples
}

func (tr *trial) drawWork() float64 {
	return tr.run.Seconds() * math.Exp(tr.sigma*tr.random.NormFloat64()-tr.sigma*tr.sigma/2)
}

// offerRequests starts callers at random times, whatever becomes of the earlier ones.
func (tr *trial) offerRequests(callers *sync.WaitGroup) {
	for elapsed := time.Duration(0); elapsed < tr.length; elapsed = time.Since(tr.began) {
		phase := tr.phase(int(parts * elapsed / tr.length))
		patience := tr.deadline
		if tr.hangUp {
			patience = time.Duration(float64(patience) * (0.8 + 0.4*tr.random.Float64()))
		}
		fails, longest := tr.random.Float64() < tr.errors, 0.0
		calls := make([]work, tr.fanOut)
		for i := range calls {
			j := job{work: tr.drawWork(), fails: fails && i == 0}
			longest = max(longest, j.work)
			calls[i] = func(ctx context.Context) error { return tr.dependency.serve(ctx, j) }
		}
		if tr.requests++; !fails && longest*phase.slowness < patience.Seconds() {
			tr.possible += tr.servable(phase)
		}
		g := tr.guards[tr.random.IntN(len(tr.guards))]
		callers.Go(func() { tr.ask(g, calls, patience) })
		gap := float64(tr.run) * float64(tr.fanOut) / (phase.load * float64(tr.knee))
		time.Sleep(time.Duration(gap * tr.random.ExpFloat64()))
	}
}

func (tr *trial) ask(g guard, calls []work, patience time.Duration) {
	var ctx context.Context
	var cancel context.CancelFunc
	if tr.hangUp {
		ctx, cancel = context.WithCancel(context.Background())
		defer time.AfterFunc(patience, cancel).Stop()
	} else {
		ctx, cancel = context.WithTimeout(context.Background(), patience)
	}
	defer cancel()
	switch err := g.request(ctx, calls); {
	case ctx.Err() != nil:
		tr.missed.Add(1)
	case err == nil && time.Since(tr.began) <= tr.length+tr.grace():
		tr.answered.Add(1)
	case errors.Is(err, executor.ErrSaturated) || errors.Is(err, errLimited):
		tr.refused.Add(1)
	}
}

// grace returns how long after the end of the run an answer still counts. In overload, a queue that drains
// afterwards must not pass for more capacity.
func (tr *trial) grace() time.Duration {
	if tr.servable(tr.phase(parts-1)) < 1 {
		return tr.run
	}
	return tr.deadline
}

// offerBatch gives a pool tasks with no deadline, as fast as it takes them.
func (tr *trial) offerBatch(*sync.WaitGroup) {
	ctx, cancel := context.WithTimeout(context.Background(), tr.length)
	defer cancel()
	pool := tr.guards[0].pool
	context.AfterFunc(ctx, func() { pool.ShutdownNow() })
	tr.possible = tr.tasks() * (1 - tr.errors)
	for err := error(nil); err == nil; tr.requests++ {
		j := job{work: tr.drawWork(), fails: tr.random.Float64() < tr.errors}
		_, err = executor.Submit(context.Background(), pool, func(ctx context.Context) (struct{}, error) {
			err := tr.dependency.serve(ctx, j)
			if err == nil {
				tr.answered.Add(1)
			}
			return struct{}{}, err
		})
	}
}
