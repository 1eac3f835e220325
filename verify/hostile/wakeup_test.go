package hostile

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executor/executor/verify/internal/rounds"
)

// These tests aim at one race each, and set it up many times in a round.
const laps = 8

func blocking(rng *rand.Rand) shape { return anyShape(rng, block) }

func anyPolicy(rng *rand.Rand) shape {
	return anyShape(rng, abort, callerRuns, discard, discardOldest, block)
}

// submissions returns a script that submits the entries, each in any way.
func submissions(entries ...*entry) (steps script) {
	for _, e := range entries {
		submit := e.anyWay()
		steps = append(steps, func() { _ = submit() })
	}
	return steps
}

// apart gives each step a goroutine of its own.
func apart(steps script) (scripts []script) {
	for _, step := range steps {
		scripts = append(scripts, script{step})
	}
	return scripts
}

// newEntries plans n tasks that hold until gate is closed, if there is one.
func (r *rig) newEntries(n int, gate chan struct{}, endings ...ending) []*entry {
	entries := make([]*entry, n)
	for i := range entries {
		entries[i] = r.newEntry(endings...)
		entries[i].gate = gate
	}
	return entries
}

// room returns how many tasks fit in the pool, up to a few more than its workers.
func (r *rig) room() int { return r.max + min(r.capacity, 8) }

func TestTaskArrivesAsWorkersParkOrRetire(t *testing.T) {
	inRounds(t, 600, governed(blocking), func(r *rig) {
		for range laps {
			gate := make(chan struct{})
			r.race(submissions(r.newEntries(r.rng.IntN(r.max+1), gate, succeeds)...))
			r.rest()
			time.Sleep(rounds.Pick(r.rng, 0, tick))
			r.race(append(apart(submissions(r.newEntries(1+r.rng.IntN(2), nil, succeeds)...)), script{func() { close(gate) }})...)
			r.idle()
		}
	})
}

// A submitter counts on a worker that is awake, and that worker may be retired before it has looked.
func TestTaskArrivesAsWakingWorkerRetires(t *testing.T) {
	inRounds(t, 400, func(rng *rand.Rand) shape {
		s := blocking(rng)
		s.core, s.keepAlive, s.coreTimeout = s.max, 0, true
		return s
	}, func(r *rig) {
		for range laps {
			r.race(script{func() { r.pool.Prestart() }}, submissions(r.newEntry(succeeds)))
			r.idle()
		}
	})
}

// Tasks that hold cannot make up for a worker that was not woken or started, as quick ones would.
func TestEveryWorkerIsPutToWork(t *testing.T) {
	inRounds(t, 400, blocking, func(r *rig) {
		wanted := max(r.core, 1)
		if r.growFirst || r.capacity == 0 {
			wanted = r.max
		}
		previous := make(chan struct{})
		for range laps {
			gate := make(chan struct{})
			if r.rng.IntN(2) == 0 {
				close(previous)
				r.idle()
				previous = make(chan struct{})
			}
			finishing := previous
			r.race(append(apart(submissions(r.newEntries(wanted, gate, succeeds)...)), script{func() { close(finishing) }})...)
			r.must(r.rest().Active == wanted, "want %d tasks running", wanted)
			previous = gate
		}
		close(previous)
	})
}

func TestRoomAppearsAsSubmitterBlocks(t *testing.T) {
	full := func(rng *rand.Rand) shape {
		s := newShape(rng, rounds.Pick(rng, bounded, bounded, bounded, synchronous, priority, custom), block)
		s.capacity = min(s.capacity, 3)
		return s
	}
	inRounds(t, 400, full, func(r *rig) {
		var gates []chan struct{} // of the unfinished tasks
		add := func() *entry {
			gates = append(gates, make(chan struct{}))
			return r.newEntries(1, gates[len(gates)-1], succeeds)[0]
		}
		for range r.room() {
			r.race(submissions(add()))
		}
		for range laps {
			r.must(r.rest().Blocked == 0, "a submitter is blocked though there is room")
			var scripts []script
			for _, e := range r.entries {
				if len(scripts) > 0 && r.rng.IntN(2) == 0 {
					continue
				}
				switch {
				case e.isRunning():
					scripts = append(scripts, script{func() { close(e.gate) }})
				case e.runs.Load() == 0 && !e.isExcused() && e.future.Load() != nil:
					scripts = append(scripts, script{e.cancelFuture})
				}
			}
			for range scripts { // as many newcomers as leave
				scripts = append(scripts, submissions(add()))
			}
			r.race(scripts...)
		}
		r.must(r.rest().Blocked == 0, "a submitter is blocked though there is room")
		for _, gate := range gates {
			if !isClosed(gate) {
				close(gate)
			}
		}
	})
}

// While a submitter that was served is on its way back, workers make room without looking at those who still wait.
// So that one must serve them, even if it was woken only to learn that its context had ended.
func TestRoomAppearsWhileServedSubmitterResumes(t *testing.T) {
	inRounds(t, 200, func(rng *rand.Rand) shape {
		s := newShape(rng, bounded, block)
		s.core, s.capacity = s.max, min(s.capacity, 3)
		return s
	}, func(r *rig) {
		for range laps / 2 {
			// The first to run hold until the race, and the last beyond it. Those between pass by the fast path.
			first := make(chan struct{})
			r.race(submissions(r.newEntries(r.max, first, succeeds)...))
			r.rest()
			r.race(submissions(r.newEntries(r.capacity, nil, succeeds)...))
			r.rest()
			scripts := []script{{func() { close(first) }}, r.maybeReadStats()}
			last := make(chan struct{})
			line := slices.Concat(r.newEntries(1+r.rng.IntN(3), nil, succeeds), r.newEntries(r.room()+r.rng.IntN(2), last, succeeds))
			for _, e := range line {
				if e.gate == nil && r.rng.IntN(3) == 0 {
					e.ctx, e.cancel = context.WithCancel(context.Background())
					scripts = append(scripts, r.lagging(8, e.cancel))
				}
				r.race(submissions(e))
				synctest.Wait()
			}
			r.race(scripts...)
			s := r.rest()
			r.must(s.Active == r.max && s.Queued == r.capacity, "a submitter is blocked though there is room")
			r.must(s.Blocked == 0 || line[len(line)-1].answer.Load() == pending, "the last submitter was served out of turn")
			close(last)
			r.idle()
		}
	})
}

func TestCancelRacesStart(t *testing.T) {
	inRounds(t, 300, governed(blocking), func(r *rig) {
		for range laps {
			var scripts []script
			for _, e := range r.newEntries(1+r.rng.IntN(4), make(chan struct{}), succeeds) { // only its context ends one
				e.ctx, e.cancel = context.WithCancel(context.Background())
				submit := func() { _ = e.submit() }
				if r.rng.IntN(2) == 0 {
					scripts = append(scripts, script{submit}, script{e.cancel})
				} else {
					scripts = append(scripts, script{submit, e.cancelFuture}, script{e.cancelFuture})
				}
			}
			r.race(scripts...)
			r.idle()
		}
	})
}

func fixedSize(rng *rand.Rand) shape {
	s := anyShape(rng, block, abort, discardOldest)
	s.core = s.max
	return s
}

// With every worker busy, nobody comes by to find that a waiting task is doomed.
func TestEndedContextFreesItsPlaceInBusyPool(t *testing.T) {
	inRounds(t, 300, fixedSize, func(r *rig) {
		gate := make(chan struct{})
		defer close(gate)
		r.race(submissions(r.newEntries(r.max, gate, succeeds)...))
		r.rest()
		for range laps {
			ctx, cancel := context.WithCancel(context.Background())
			scripts := []script{{cancel}}
			for _, e := range r.newEntries(1+r.rng.IntN(3), nil, succeeds) {
				e.ctx = ctx
				scripts = append(scripts, script{func() { _ = e.submit() }, rounds.Pick(r.rng, e.cancelFuture, func() {})})
			}
			r.race(scripts...)
			s := r.rest()
			r.must(s.Queued+s.Blocked == 0, "a task outlasted its context")
		}
	})
}

// The pool stops watching a context once it has no task and another has come, just as its next task arrives.
func TestContextIsStillWatchedWhenAnotherTakesItsPlace(t *testing.T) {
	inRounds(t, 200, fixedSize, func(r *rig) {
		gate := make(chan struct{})
		defer close(gate)
		r.race(submissions(r.newEntries(r.max, gate, succeeds)...))
		r.rest()
		for range laps {
			entries := r.newEntries(3, nil, succeeds)
			earlier, next, other := entries[0], entries[1], entries[2]
			next.ctx, next.cancel = context.WithCancel(context.Background())
			other.ctx, other.cancel = context.WithCancel(context.Background())
			earlier.ctx = next.ctx
			r.race(script{func() { _ = earlier.submit() }})
			r.rest()
			r.race(script{earlier.cancelFuture}, script{func() { _ = next.submit() }}, script{func() { _ = other.submit() }})
			r.rest()
			r.race(script{next.cancel}, script{other.cancel})
			s := r.rest()
			r.must(s.Queued+s.Blocked == 0, "a task outlasted its context")
		}
	})
}

func TestDoneIsAskedForAsTheTaskSettles(t *testing.T) {
	inRounds(t, 200, fixedSize, func(r *rig) {
		for range laps {
			e := r.newEntry(succeeds)
			r.race(script{func() { _ = e.submit() }, func() {
				if f := e.future.Load(); f != nil {
					<-f.Done()
				}
			}})
			r.rest()
			r.must(r.actors.Load() == 0, "the Done channel of task %d is still open", e.id)
		}
	})
}

// A long stream crosses the queue's segments, and lets workers catch up with submitters and hold back.
func TestFlood(t *testing.T) {
	inRounds(t, 24, governed(anyPolicy), func(r *rig) {
		ctx, cancel := context.WithCancel(context.Background())
		scripts := make([]script, 1+r.rng.IntN(4))
		for i, e := range r.newEntries(600, nil, succeeds) {
			steps := &scripts[i%len(scripts)]
			e.ctx, e.yields = ctx, e.yields/4
			*steps = append(*steps, submissions(e)...)
			if r.rng.IntN(4) == 0 {
				*steps = append(*steps, r.entries[max(0, i-r.rng.IntN(20))].cancelFuture)
			}
		}
		scripts[0] = append(scripts[0], rounds.Pick(r.rng, cancel, r.stop, r.shutDown, func() {}))
		r.race(scripts...)
		r.idle()
		cancel()
	})
}
