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
	inRounds(t, 2000, governed(anyPolicy), func(r *rig) {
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
	inRounds(t, 1000, governed(anyPolicy), func(r *rig) {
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

// A submitter that stalls leaves a gap in the queue, which the worker passes and which ShutdownNow must wait out.
// What ran and what was handed back are still every accepted task, in the order of the calls that had returned.
func TestShutdownRacesUnwrittenCells(t *testing.T) {
	inRounds(t, 600, func(rng *rand.Rand) shape {
		s := newShape(rng, rounds.Pick(rng, unbounded, unbounded, bounded), abort)
		s.core, s.max, s.scheduled = rng.IntN(2), 1, rng.IntN(3) == 0
		return s
	}, func(r *rig) {
		gate, order := make(chan struct{}), new(runOrder)
		r.race(submissions(r.newEntries(1, gate, succeeds)...))
		r.rest()
		scripts := make([]script, 2+r.rng.IntN(3))
		for i, e := range r.newEntries(len(scripts)*(1+r.rng.IntN(3)), nil, succeeds) {
			submit := e.anyWay()
			if r.scheduled && r.rng.IntN(3) == 0 {
				submit = func(...executor.TaskOption) error { return e.submitAfter(0) }
			}
			scripts[i%len(scripts)] = append(scripts[i%len(scripts)], order.plan(e, submit))
		}
		end := r.lagging(20, rounds.Pick(r.rng, r.stop, r.stop, r.shutDown))
		r.race(append(scripts, r.lagging(20, func() { close(gate) }), end, r.maybeReadStats())...)
		r.idle()
		r.runLoose()
		order.check(r)
		r.must(uint64(len(order.ran)) == r.tally().accepted-1, "an accepted task neither ran nor was handed back")
	})
}

// Workers leave a pool that has shut down as soon as they are idle, just as running tasks find more for them to do.
func TestTasksFinishTheirJobsDuringShutdown(t *testing.T) {
	inRounds(t, 400, func(rng *rand.Rand) shape {
		s := governed(anyPolicy)(rng)
		if s.verdicts != nil { // A root that waits for its turn can fill the queue.
			s.policy = block
		}
		return s
	}, func(r *rig) {
		forks := r.twoOf(r.helperForks())
		for i, fork := range forks {
			forks[i] = func(ctx context.Context, children []*entry) error {
				err := fork(ctx, children)
				if errors.Is(err, executor.ErrShutdown) || err != nil && !r.racing.Load() {
					r.errorf("a running task could not finish its job: %v", err)
				}
				return err
			}
		}
		r.resizeTo(r.max, r.max)() // So no root meets the policy.
		var roots []*entry
		for range 1 + r.rng.IntN(r.max) {
			roots = append(roots, r.newTree(1+r.rng.IntN(2), forks))
		}
		begin := holdBack(roots...)
		for _, root := range roots {
			r.must(root.submit() == nil, "a root was refused")
		}
		r.resizeTo(r.core, r.max)()
		stranger := r.newEntries(1, nil, succeeds)
		r.race(r.lagging(8, begin), r.lagging(20, r.shutDown, submissions(stranger...)[0]), r.maybeReadStats())
	})
}

// The right to submit during shutdown ends with the task, whose goroutines may be anywhere in a call by then.
func TestSubtaskArrivesAsLastTaskReturns(t *testing.T) {
	inRounds(t, 400, governed(blocking), func(r *rig) {
		g := executor.NewGroup(r.pool)
		g.SetLimit(rounds.Pick(r.rng, -1, 1))
		parent, members := r.newEntry(succeeds), r.newChildren(0, nil)
		yields := r.rng.IntN(20)
		parent.during = func(ctx context.Context) {
			parent.waitAside(func() {
				for _, e := range members {
					g.Go(ctx, e.runForError)
				}
			})
			rounds.Yield(yields)
		}
		begin := holdBack(parent)
		r.must(parent.submit() == nil, "the parent was refused")
		r.shutDown()
		r.race(script{begin}, r.maybeReadStats())
		r.idle()
		err := g.Wait(context.Background())
		r.must(err == nil || errors.Is(err, executor.ErrShutdown), "Wait returned %v", err)
		r.checkFork(members, err)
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
