package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// newUntold plans n tasks for a helper. In half of the rounds none fails.
func (r *rig) newUntold(n int) []*entry {
	entries := r.newEntries(n, nil, rounds.Pick(r.rng, []ending{succeeds}, mostlySuccess)...)
	for _, e := range entries {
		e.answer.Store(untold)
	}
	return entries
}

// fewOrMany is now and then enough to fill several rows of a gate's set of tasks, and to cross a segment of the queue.
func (r *rig) fewOrMany() int {
	if r.rng.IntN(100) == 0 {
		return 300
	}
	return 1 + r.rng.IntN(8)
}

// maybeCanceled returns a context and, for one round in four, a script that ends it.
func (r *rig) maybeCanceled() (context.Context, script) {
	if r.rng.IntN(4) > 0 {
		return context.Background(), nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	yields := r.rng.IntN(30)
	return ctx, script{func() { rounds.Yield(yields) }, cancel}
}

// explains reports whether a helper whose tasks are the entries has cause to end with err.
func (r *rig) explains(ctx context.Context, entries []*entry, err error) bool {
	switch {
	case errors.Is(err, errTask), errors.Is(err, executor.ErrGoexit):
		return slices.ContainsFunc(entries, func(e *entry) bool { return e.over.Load() && e.ending != succeeds })
	case errors.Is(err, executor.ErrShutdown):
		return r.closing.Load()
	case errors.Is(err, executor.ErrStopped):
		return r.stopping.Load()
	}
	return errors.Is(err, context.Canceled) && (ctx.Err() != nil || r.stopping.Load())
}

// noneOutlives checks that no entry is running when a helper's wait is over, and that none starts later.
func (r *rig) noneOutlives(entries []*entry) {
	for _, e := range entries {
		if e.isRunning() {
			r.errorf("task %d is running after the wait for it", e.id)
		}
		e.tooLate.Store(true)
	}
}

func TestGroup(t *testing.T) {
	inRounds(t, 1500, governed(anyPolicy), func(r *rig) {
		g := executor.NewGroup(r.pool)
		limit := rounds.Pick(r.rng, -1, 1, 2, 3)
		g.SetLimit(limit)
		ctx, cancel := r.maybeCanceled()
		members := r.newUntold(r.fewOrMany())
		var running atomic.Int32
		var adding sync.WaitGroup
		added := make(map[*entry][]*entry) // by each member
		scripts := make([]script, 1+r.rng.IntN(3))
		for i, e := range members {
			e.during = func(ctx context.Context) {
				defer running.Add(-1)
				if n := int(running.Add(1)); limit > 0 && n > limit {
					r.errorf("%d members ran at once under a limit of %d", n, limit)
				}
				for _, child := range added[e] {
					g.Go(ctx, child.runForError)
				}
				rounds.Yield(e.yields)
			}
			if i > 0 && r.rng.IntN(3) == 0 {
				parent := members[r.rng.IntN(i)]
				added[parent] = append(added[parent], e)
			} else {
				scripts[i%len(scripts)] = append(scripts[i%len(scripts)], func() { g.Go(ctx, e.runForError) })
			}
		}
		adding.Add(len(scripts))
		for i := range scripts {
			scripts[i] = append(scripts[i], adding.Done)
		}
		waitCtx := rounds.Pick(r.rng, ctx, context.Background())
		wait := func() {
			err := g.Wait(waitCtx)
			r.noneOutlives(members)
			unfinished := slices.ContainsFunc(members, func(e *entry) bool { return e.output != e.id || e.ending != succeeds })
			if err == nil && unfinished || err != nil && !r.explains(ctx, members, err) {
				r.errorf("Wait returned %v", err)
			}
		}
		r.race(append(scripts, script{adding.Wait, wait}, cancel, r.maybeShutdown())...)
	})
}

// The other members hold until their contexts end, so one that the failure misses never returns.
func TestFailureReachesEveryMember(t *testing.T) {
	inRounds(t, 1000, blocking, func(r *rig) {
		g := executor.NewGroup(r.pool)
		g.SetLimit(rounds.Pick(r.rng, -1, -1, 2))
		gate := make(chan struct{})
		first := r.newEntries(1, gate, fails, panics, exits)[0]
		first.answer.Store(untold)
		g.Go(context.Background(), first.runForError)
		r.rest()
		scripts := []script{{func() { close(gate) }}}
		for _, e := range r.newEntries(1+r.rng.IntN(4), make(chan struct{}), succeeds) {
			e.answer.Store(untold)
			scripts = append(scripts, script{func() { g.Go(context.Background(), e.runForError) }})
		}
		r.race(scripts...)
		r.idle()
		err := g.Wait(context.Background())
		r.must(errors.Is(err, errTask) || errors.Is(err, executor.ErrGoexit), "Wait returned %v", err)
	})
}

// oneSeat is a pool that one task fills.
func oneSeat(rng *rand.Rand) shape {
	s := newShape(rng, synchronous, block)
	s.core, s.max = 1, 1
	return s
}

// The member stands in line behind a stranger, so the pool has no reason of its own to look at it.
func TestFailureReachesBlockedMember(t *testing.T) {
	inRounds(t, 300, oneSeat, func(r *rig) {
		gate := make(chan struct{})
		defer close(gate)
		r.race(submissions(r.newEntries(2, gate, succeeds)...))
		r.rest()
		g, member := executor.NewGroup(r.pool), r.newUntold(1)[0]
		r.race(script{func() { g.Go(context.Background(), member.runForError) }}, script{func() { g.SetLimit(0) }})
		r.must(r.rest().Blocked == 1, "Go is still blocked after its group has failed")
	})
}

// A task that waits for a group holds the only worker, so it must run a member that is waiting for room.
func TestWaiterRunsBlockedMember(t *testing.T) {
	inRounds(t, 600, oneSeat, func(r *rig) {
		g, gate := executor.NewGroup(r.pool), make(chan struct{})
		waiter, member := r.newEntry(succeeds), r.newEntry(succeeds)
		member.answer.Store(untold)
		waiter.during = func(ctx context.Context) {
			<-gate
			waiter.wait(func() { r.checkFork(nil, g.Wait(ctx)) })
		}
		r.race(script{func() { _ = waiter.submit() }})
		r.rest()
		r.race(script{func() { g.Go(context.Background(), member.runForError) }}, script{func() { close(gate) }})
		r.must(r.idle().Completed == 2, "the member did not run")
	})
}

func TestKeyed(t *testing.T) {
	inRounds(t, 1200, governed(anyPolicy), func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, rounds.Pick(r.rng, 1, 2, 4, 100))
		ctx, cancel := r.maybeCanceled()
		// Plain, since the tasks of one key must see each other's writes. Those handed back keep the order too.
		type key struct {
			busy   bool
			latest [3]int // by submitter
		}
		keys := make([]key, 1+r.rng.IntN(3))
		scripts := make([]script, 1+r.rng.IntN(3))
		for _, e := range r.newEntries(r.fewOrMany()+2, nil, mostlySuccess...) {
			k, submitter := r.rng.IntN(len(keys)), r.rng.IntN(len(scripts))
			e.ctx = rounds.Pick(r.rng, ctx, context.Background())
			e.during = func(context.Context) {
				key := &keys[k]
				if key.busy || key.latest[submitter] > e.id {
					r.errorf("task %d ran out of turn; its key is %+v", e.id, *key)
				}
				key.busy, key.latest[submitter] = true, e.id
				rounds.Yield(e.yields)
				key.busy = false
			}
			scripts[submitter] = append(scripts[submitter], func() {
				_ = e.send(func() error { return keyed.ExecuteContext(e.ctx, k, e.runQuietly) })
			})
		}
		r.race(append(scripts, cancel, r.maybeShutdown())...)
		s := r.idle()
		r.must(s.Discarded == 0 && (r.rejections.Load() == 0 || r.closing.Load()), "a Keyed does not ask the policy")
	})
}

// A task that starts makes room, and holds: nothing else will let the next submitter in.
func TestKeyedMakesRoomAsSubmitterBlocks(t *testing.T) {
	inRounds(t, 400, blocking, func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 1)
		next := func() (submit script, finish script) {
			e := r.newEntries(1, make(chan struct{}), succeeds)[0]
			return script{func() { _ = e.send(func() error { return keyed.ExecuteContext(e.ctx, 0, e.runQuietly) }) }},
				script{func() { close(e.gate) }}
		}
		var finishes []script
		for lap := range laps {
			submit, finish := next()
			if finishes = append(finishes, finish); lap < 2 {
				r.race(submit)
			} else {
				r.race(submit, finishes[0])
				finishes = finishes[1:]
			}
			s := r.rest()
			r.must(s.Active == 1 && s.Queued == min(lap, 1) && s.Blocked == 0, "want one task running and the next waiting")
		}
		r.race(finishes...)
	})
}

func TestMap(t *testing.T) {
	inRounds(t, 1200, governed(func(rng *rand.Rand) shape { return anyShape(rng, abort, discard, block) }), func(r *rig) {
		ctx, cancel := r.maybeCanceled()
		scripts := []script{cancel, r.maybeShutdown()}
		for range 1 + r.rng.IntN(2) {
			items, window := r.newUntold(r.fewOrMany()), 1+r.rng.IntN(5)
			wanted := rounds.Pick(r.rng, len(items), len(items), 1+r.rng.IntN(len(items)))
			// Items after a failure hold until they are cancelled. With one worker and one tenant they cannot get ahead of it.
			failing := slices.IndexFunc(items, func(e *entry) bool { return e.ending != succeeds })
			if r.max == 1 && !r.fair && failing >= 0 {
				for _, e := range items[failing+1:] {
					e.gate = make(chan struct{})
				}
			}
			scripts = append(scripts, script{func() { r.loopOverMap(ctx, items, window, wanted) }})
		}
		r.race(scripts...)
	})
}

// While the first item holds, the loop cannot yield the failure of the second. The rest must not wait for that.
func TestFailureReachesLaterItemsOfMap(t *testing.T) {
	inRounds(t, 600, func(rng *rand.Rand) shape {
		s := newShape(rng, unbounded, abort)
		s.max = max(s.max, 2)
		s.core = s.max
		return s
	}, func(r *rig) {
		gate := make(chan struct{})
		items := slices.Concat(r.newEntries(1, gate, succeeds), r.newEntries(1, nil, fails), r.newEntries(laps, make(chan struct{}), succeeds))
		for _, e := range items {
			e.answer.Store(untold)
		}
		r.race(script{func() { r.loopOverMap(context.Background(), items, len(items), len(items)) }})
		s := r.rest()
		r.must(s.Active == 1 && s.Queued == 0, "an item after the failure was not cancelled")
		close(gate)
	})
}

func (r *rig) loopOverMap(ctx context.Context, items []*entry, window, wanted int) {
	defer r.noneOutlives(items)
	yielded, failed := 0, false
	input := func(yield func(*entry) bool) {
		for read, e := range items {
			if read-yielded >= window {
				r.errorf("Map read item %d with %d yielded and a window of %d", read, yielded, window)
			}
			if !yield(e) {
				return
			}
		}
	}
	for value, err := range executor.Map(ctx, r.pool, input, window, runEntry) {
		switch e := items[min(yielded, len(items)-1)]; {
		case failed:
			r.errorf("Map went on after an error")
		case err == nil:
			e.checkResult(value, nil)
		case !r.explains(ctx, []*entry{e}, err):
			r.errorf("Map yielded %v for task %d", err, e.id)
		}
		failed = err != nil
		if yielded++; yielded == wanted && wanted < len(items) {
			break
		}
	}
	if yielded != wanted && !failed {
		r.errorf("Map yielded %d results out of %d", yielded, wanted)
	}
}
