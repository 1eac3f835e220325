package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// spinUntil returns as soon as the state shows, while the call that set it is still at work.
func (r *rig) spinUntil(state executor.State) {
	for r.pool.State() < state {
		rounds.Yield(1)
	}
}

func TestShutdownRacesSubmission(t *testing.T) {
	inRounds(t, 2000, anyPolicy, func(r *rig) {
		r.race(submissions(r.newEntries(r.rng.IntN(r.max+1), nil, succeeds)...))
		r.idle()
		end := rounds.Pick(r.rng, r.shutDown, r.stop)
		entries := r.newEntries(1+r.rng.IntN(4), nil, mostlySuccess...)
		scripts := append(apart(submissions(entries...)), script{end})
		switch r.rng.IntN(4) {
		case 0:
			scripts = append(scripts, script{r.stop})
		case 1:
			scripts[0] = append(script{func() { r.spinUntil(executor.StateShutdown) }}, scripts[0]...)
		}
		r.race(scripts...)
	})
}

func TestShutdownNowReachesEveryRunningTask(t *testing.T) {
	inRounds(t, 1000, anyPolicy, func(r *rig) {
		scripts := []script{{r.stop}}
		for _, e := range r.newEntries(1+r.rng.IntN(4), make(chan struct{}), succeeds) { // only its context ends one
			scripts = append(scripts, script{func() { _ = e.executeContext() }})
		}
		r.race(scripts...)
	})
}

// What ran and what was handed back, put end to end, are the order of submission.
func TestShutdownNowCutsTheQueueInOnePlace(t *testing.T) {
	inRounds(t, 600, func(rng *rand.Rand) shape {
		s := newShape(rng, unbounded, abort)
		s.core, s.max = 1, 1
		return s
	}, func(r *rig) {
		gate := make(chan struct{})
		var order []int
		entries := r.newEntries(laps, gate, succeeds)
		for _, e := range entries {
			e.during = func(context.Context) { order = append(order, e.id) }
		}
		r.race(submissions(entries...))
		r.rest()
		r.race(script{func() { close(gate) }}, script{r.stop})
		r.idle()
		r.runLoose()
		r.must(len(order) == laps && slices.IsSorted(order), "the order was %v", order)
	})
}

// holdMembers returns a group whose one running member fails once gate is closed or its context ends,
// and which holds n others at its limit.
func (r *rig) holdMembers(n int, gate chan struct{}) *executor.Group {
	g := executor.NewGroup(r.pool)
	g.SetLimit(1)
	first, held := r.newEntries(1, gate, fails)[0], r.newUntold(n)
	first.answer.Store(untold)
	first.during = func(ctx context.Context) {
		for _, e := range held {
			g.Go(ctx, e.runForError)
		}
	}
	g.Go(context.Background(), first.runForError)
	r.must(r.rest().Queued == n, "want %d members held", n)
	return g
}

// Whoever fails a group from outside drops its held members one by one, and is no task of the pool.
func TestWaitsOutlastMembersOfFailedGroup(t *testing.T) {
	inRounds(t, 600, blocking, func(r *rig) {
		gate := make(chan struct{})
		g := r.holdMembers(1+r.rng.IntN(laps), gate)
		wait := rounds.Pick(r.rng, r.pool.WaitIdle, func(ctx context.Context) error {
			r.shutDown()
			return r.pool.AwaitTermination(ctx)
		})
		r.race(script{func() { g.SetLimit(0) }}, script{func() { close(gate) }}, script{func() {
			err := wait(context.Background())
			if s := r.pool.Stats(); err != nil || s.Queued > 0 || s.Accepted != s.Completed+s.Canceled {
				r.errorf("the wait returned %v with %+v", err, s)
			}
		}})
	})
}

// A member that sees the stop at once fails its group, which must not cancel what ShutdownNow is collecting.
func TestShutdownNowHandsBackHeldMembers(t *testing.T) {
	inRounds(t, 600, blocking, func(r *rig) {
		gate, held := make(chan struct{}), 1+r.rng.IntN(laps)
		g := r.holdMembers(held, gate)
		r.race(script{r.stop}, script{func() { r.spinUntil(executor.StateStop); close(gate) }})
		r.idle()
		err := g.Wait(context.Background())
		r.must(errors.Is(err, errTask) || errors.Is(err, executor.ErrStopped), "Wait returned %v", err)
		r.must(r.handedBack.Load() == uint64(held), "%d members out of %d were handed back", r.handedBack.Load(), held)
	})
}
