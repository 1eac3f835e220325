package hostile

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// eager returns a small shape in which no task waits while the pool could have another worker.
func eager(rng *rand.Rand) shape {
	s := anyShape(rng, abort)
	if s.max += rng.IntN(3); !s.growFirst {
		s.core = s.max
	}
	return s
}

func countOf(entries []*entry, wanted func(*entry) bool) (n int) {
	for _, e := range entries {
		if wanted(e) {
			n++
		}
	}
	return n
}

// Tasks hold, and the Keyed is mostly full. Slots and workers come free as submitters arrive and give up, and the limit
// changes. A slot and a worker that do not find each other stay unused in the silence.
func TestFullKeyedUsesEverySlotThatHasWorker(t *testing.T) {
	inRounds(t, 200, eager, func(r *rig) {
		capacity, limit := 1+r.rng.IntN(2), 1
		keyed := executor.NewKeyed[int](r.pool, capacity)
		byKey := make([][]*entry, 2+r.rng.IntN(3))
		running := make([]atomic.Int32, len(byKey))
		var ceiling atomic.Int32
		ceiling.Store(1)
		waits := func(e *entry) bool { return e.runs.Load() == 0 && !e.isExcused() }
		for range laps {
			scripts := []script{r.maybeReadStats()}
			if r.rng.IntN(4) == 0 {
				limit = 1 + r.rng.IntN(3)
				ceiling.Store(max(ceiling.Load(), int32(limit))) // The tasks that have passed a higher one may start much later.
				scripts = append(scripts, r.lagging(8, func() { keyed.SetLimit(limit) }))
			}
			for _, e := range r.entries {
				if e.isRunning() && r.rng.IntN(3) == 0 {
					scripts = append(scripts, r.lagging(8, func() { close(e.gate) }))
				} else if waits(e) && r.rng.IntN(5) == 0 {
					scripts = append(scripts, r.lagging(8, e.cancel))
				}
			}
			for range 1 + r.rng.IntN(3) {
				e, key := r.newEntries(1, make(chan struct{}), succeeds)[0], rounds.Pick(r.rng, 0, r.rng.IntN(len(byKey)), r.rng.IntN(len(byKey)))
				e.ctx, e.cancel = context.WithCancel(context.Background())
				byKey[key] = append(byKey[key], e)
				run := func(ctx context.Context) {
					defer running[key].Add(-1)
					if n := running[key].Add(1); n > ceiling.Load() {
						r.errorf("%d tasks of one key ran at once under a limit of %d", n, ceiling.Load())
					}
					e.runQuietly(ctx)
				}
				scripts = append(scripts, script{func() { _ = e.send(func() error { return keyed.ExecuteContext(e.ctx, key, run) }) }})
			}
			r.race(scripts...)
			s := r.rest()
			r.must(s.Queued == capacity || s.Queued < capacity && s.Blocked == 0, "want submitters to wait exactly at the capacity, %d", capacity)
			for key, entries := range byKey {
				r.must(s.Active == r.max || countOf(entries, (*entry).isRunning) >= limit || !slices.ContainsFunc(entries, waits),
					"a task of key %d waits, though it has a slot and a worker", key)
			}
		}
		for _, e := range r.entries {
			if !isClosed(e.gate) {
				close(e.gate)
			}
		}
	})
}

// A member that TryGo turns away has had a slot for a moment, which it must pass on to a producer that waits.
func TestTryGoRacesGoForSlotsAndRoom(t *testing.T) {
	inRounds(t, 200, governed(blocking), func(r *rig) {
		g, limit := executor.NewGroup(r.pool), 1+r.rng.IntN(r.room()+1)
		g.SetLimit(limit)
		var running atomic.Int32
		scripts := make([]script, 2+r.rng.IntN(3))
		members := r.newEntries(2*laps, nil, succeeds)
		for i, e := range members {
			e.answer.Store(untold)
			run := func(ctx context.Context) error {
				defer running.Add(-1)
				if n := int(running.Add(1)); n > limit {
					r.errorf("%d members ran at once under a limit of %d", n, limit)
				}
				return e.runForError(ctx)
			}
			try := func() {
				if !g.TryGo(context.Background(), run) {
					e.excused.Store(true)
				}
			}
			scripts[i%len(scripts)] = append(scripts[i%len(scripts)], rounds.Pick(r.rng, try, try, func() { g.Go(context.Background(), run) }))
		}
		r.race(scripts...)
		r.idle()
		r.checkFork(members, g.Wait(context.Background()))
		r.must(!slices.ContainsFunc(members, func(e *entry) bool { return e.excused.Load() && e.runs.Load() > 0 }), "a member ran, though TryGo returned false")
	})
}
