package hostile

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

func builtinAborting(rng *rand.Rand) shape {
	s := newShape(rng, rounds.Pick(rng, synchronous, bounded, bounded, priority), abort)
	s.capacity = min(s.capacity, 3)
	return s
}

func TestNothingIsRejectedBelowMaxPlusCapacity(t *testing.T) {
	inRounds(t, 400, builtinAborting, func(r *rig) {
		readsStats := r.rng.IntN(4) == 0
		var reported atomic.Uint64
		scripts := make([]script, r.room())
		for i := range scripts {
			for _, e := range r.newEntries(laps, nil, mostlySuccess...) {
				cancels := r.rng.IntN(6) == 0
				scripts[i] = append(scripts[i], func() {
					if err := e.submit(); err != nil {
						r.errorf("with fewer than %d tasks unfinished: %v", r.room(), err)
					}
					if cancels {
						e.cancelFuture()
					}
					e.get(context.Background())
					if readsStats {
						if want, s := reported.Add(1), r.pool.Stats(); s.Completed+s.Canceled < want {
							r.errorf("%d futures have settled, but the counts are %+v", want, s)
						}
					}
				})
			}
		}
		r.race(scripts...)
	})
}

func TestExactlyMaxPlusCapacityAreAccepted(t *testing.T) {
	inRounds(t, 300, builtinAborting, func(r *rig) {
		for range laps / 2 {
			gate := make(chan struct{})
			r.race(apart(submissions(r.newEntries(r.room()+r.rng.IntN(3), gate, succeeds)...))...)
			s := r.rest()
			r.must(s.Active == r.max && s.Queued == r.capacity, "want a pool that is exactly full")
			close(gate)
			r.idle()
			time.Sleep(rounds.Pick(r.rng, 0, tick))
		}
	})
}

func TestOneWorkerKeepsTheOrder(t *testing.T) {
	single := func(rng *rand.Rand) shape {
		s := newShape(rng, rounds.Pick(rng, bounded, bounded, unbounded, rounds.Pick(rng, queueKinds...)), rounds.Pick(rng, abort, block, discardOldest))
		s.core, s.max, s.scheduled = rng.IntN(2), 1, rng.IntN(2) == 0
		return s
	}
	inRounds(t, 600, single, func(r *rig) {
		var clock atomic.Int64
		began, returned := make([]int64, 4*laps), make([]int64, 4*laps)
		var order []int // plain: one task's writes must be visible to the next
		scripts := make([]script, 1+r.rng.IntN(3))
		for i, e := range r.newEntries(len(began), nil, mostlySuccess...) {
			e.during = func(context.Context) { order = append(order, i) }
			submit, pause := e.anyWay(), rounds.Pick(r.rng, 0, 0, 0, 0, tick)
			if r.scheduled && r.rng.IntN(3) == 0 { // a task that is due at once waits beside the queue, for the same turn
				submit = func(...executor.TaskOption) error { return e.submitAfter(0) }
			}
			scripts[i%len(scripts)] = append(scripts[i%len(scripts)], func() {
				time.Sleep(pause)
				began[i] = clock.Add(1)
				_ = submit()
				returned[i] = clock.Add(1)
			})
		}
		r.race(scripts...)
		time.Sleep(time.Duration(len(began)) * tick)
		r.idle()
		latest := int64(0)
		for _, i := range order {
			r.must(returned[i] > latest, "task %d was overtaken by a later submission; order %v", i, order)
			latest = max(latest, began[i])
		}
	})
}
