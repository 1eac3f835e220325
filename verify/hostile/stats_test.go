package hostile

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// statsReader returns a step that reads the figures that many times, and checks what holds of them at any time.
func (r *rig) statsReader(from executor.Stats, times int) func() {
	return func() {
		earlier := from
		for i := range times {
			now := r.pool.Stats()
			switch {
			case min(now.Workers, now.Active, now.Idle, now.Queued, now.Delayed, now.Blocked) < 0 || now.Workers > now.Largest:
				r.errorf("a gauge is out of range: %+v", now)
			case now.State < earlier.State || now.Largest < earlier.Largest ||
				now.Accepted < earlier.Accepted || now.Completed < earlier.Completed || now.Panicked < earlier.Panicked ||
				now.Discarded < earlier.Discarded || now.Canceled < earlier.Canceled || now.Rejected < earlier.Rejected:
				r.errorf("a total fell:\n%+v\n%+v", earlier, now)
			case max(now.Completed, now.Completed+now.Discarded+now.Canceled) > now.Accepted: // The sum alone could wrap around.
				r.errorf("more tasks have ended than were accepted: %+v", now)
			case now.Panicked > now.Completed:
				r.errorf("more tasks have panicked than ran: %+v", now)
			}
			earlier = now
			rounds.Yield(i % 3)
		}
	}
}

// maybeReadStats reads in few rounds, since each reading would repair a lost wake-up.
func (r *rig) maybeReadStats() script {
	return r.oneIn(5, r.lagging(12, r.statsReader(executor.Stats{}, laps)))
}

// The totals are put together from the queue's words, the pool's counts and atomics, which all move while they are read.
// The endings stay close behind Accepted, since submitters wait for their tasks or go about as fast as the workers.
func TestStatsAddUpWhileTasksEndInEveryWay(t *testing.T) {
	inRounds(t, 200, governed(func(rng *rand.Rand) shape {
		return newShape(rng, rounds.Pick(rng, bounded, bounded, unbounded, synchronous), rounds.Pick(rng, abort, callerRuns, discard, discardOldest, block))
	}), func(r *rig) {
		endings := rounds.Pick(r.rng, []ending{succeeds}, []ending{succeeds, succeeds, panics}, []ending{panics})
		scripts := make([]script, 1+r.rng.IntN(4))
		streams := r.rng.IntN(2) == 0 // A worker that never runs out of tasks stays on the fast path during a reading.
		for i, e := range r.newEntries(3*laps, nil, endings...) {
			get := func() { e.get(context.Background()) }
			if streams {
				get, e.yields = func() { rounds.Yield(1) }, len(scripts)%2
			}
			scripts[i%len(scripts)] = append(scripts[i%len(scripts)], submissions(e)[0], rounds.Pick(r.rng, get, get, e.cancelFuture))
		}
		read := script{r.statsReader(executor.Stats{}, 3*laps)}
		r.race(append(scripts, read, read, r.maybeShutdown())...)
	})
}
