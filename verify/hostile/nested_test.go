package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// A fork submits children with a task's context and waits for them.
type fork func(ctx context.Context, children []*entry) error

func TestNestedWaitsNeverDeadlock(t *testing.T) {
	inRounds(t, 800, governed(func(rng *rand.Rand) shape { return anyShape(rng, block, block, callerRuns) }), func(r *rig) {
		forks := r.twoOf(r.allForks())
		var scripts []script
		for range 1 + r.rng.IntN(3) {
			root := r.newTree(1+r.rng.IntN(3), forks)
			scripts = append(scripts, script{func() { _ = root.submit() }, func() { root.get(context.Background()) }})
		}
		r.race(append(scripts, r.maybeShutdown())...)
	})
}

// Several goroutines of one task wait with its context, and must take turns with its one worker.
func TestWaitsOfOneTaskShareItsWorker(t *testing.T) {
	inRounds(t, 600, governed(blocking), func(r *rig) {
		root := r.newEntry(succeeds)
		var waits []func(context.Context)
		for range 2 + r.rng.IntN(2) {
			children := r.newChildren(0, nil)
			fork := rounds.Pick(r.rng, r.forkAndGet, r.forkAndRange, r.forkInGroup(-1), r.invokeAll, r.forkByMap)
			waits = append(waits, func(ctx context.Context) { r.checkFork(children, fork(ctx, children)) })
		}
		root.during = func(ctx context.Context) {
			root.waitElsewhere(func() {
				var all sync.WaitGroup
				for _, wait := range waits {
					all.Go(func() { wait(ctx) })
				}
				all.Wait()
			})
		}
		r.race(script{func() { _ = root.submit() }})
	})
}

// helperForks are those whose children are subtasks.
func (r *rig) helperForks() []fork {
	return []fork{r.forkInGroup(-1), r.forkInGroup(1), r.invokeAll, r.invokeAny, r.forkByMap}
}

func (r *rig) allForks() []fork {
	return append(r.helperForks(), r.forkAndGet, r.forkAndRange, r.forkByCall)
}

// twoOf picks the forks of a round, which are few so that none covers up for another.
func (r *rig) twoOf(forks []fork) []fork {
	return []fork{rounds.Pick(r.rng, forks...), rounds.Pick(r.rng, forks...)}
}

func (r *rig) newTree(depth int, forks []fork) *entry {
	e := r.newEntry(succeeds)
	if depth == 0 {
		return e
	}
	children, fork := r.newChildren(depth-1, forks), rounds.Pick(r.rng, forks...)
	e.during = func(ctx context.Context) {
		e.wait(func() { r.checkFork(children, fork(ctx, children)) })
	}
	return e
}

func (r *rig) newChildren(depth int, forks []fork) []*entry {
	children := make([]*entry, 1+r.rng.IntN(3))
	for i := range children {
		children[i] = r.newTree(r.rng.IntN(depth+1), forks)
		children[i].answer.Store(untold)
	}
	return children
}

// checkFork requires the children to be over, unless something cut the fork short.
func (r *rig) checkFork(children []*entry, err error) {
	cutShort := r.closing.Load() || r.racing.Load()
	if err != nil && !cutShort {
		r.errorf("a nested wait failed: %v", err)
	}
	for _, e := range children {
		if err == nil && !e.excused.Load() && (!e.over.Load() || e.output != e.id) {
			r.errorf("a nested wait ended before task %d", e.id)
		}
	}
}

func (r *rig) submitAll(ctx context.Context, children []*entry) (futures []*executor.Future[int], err error) {
	for _, e := range children {
		f, err := executor.Submit(ctx, r.pool, e.run)
		if err != nil {
			return futures, err
		}
		futures = append(futures, f)
	}
	return futures, nil
}

func (r *rig) forkAndGet(ctx context.Context, children []*entry) error {
	futures, err := r.submitAll(ctx, children)
	for _, f := range slices.Backward(futures) {
		_, failure := f.Get(ctx)
		err = errors.Join(err, failure)
	}
	return err
}

func (r *rig) forkAndRange(ctx context.Context, children []*entry) error {
	futures, err := r.submitAll(ctx, children)
	for f, failure := range executor.AsCompleted(ctx, futures...) {
		if failure == nil {
			_, failure = f.Get(ctx)
		}
		err = errors.Join(err, failure)
	}
	return err
}

func (r *rig) forkInGroup(limit int) fork {
	return func(ctx context.Context, children []*entry) error {
		g := executor.NewGroup(r.pool)
		g.SetLimit(limit)
		for _, e := range children {
			g.Go(ctx, e.runForError)
		}
		return g.Wait(ctx)
	}
}

func functionsOf(entries []*entry) (fns []func(context.Context) (int, error)) {
	for _, e := range entries {
		fns = append(fns, e.run)
	}
	return fns
}

func (r *rig) invokeAll(ctx context.Context, children []*entry) error {
	futures, err := executor.InvokeAll(ctx, r.pool, functionsOf(children)...)
	for _, f := range futures {
		if !isClosed(f.Done()) {
			r.errorf("InvokeAll returned a future that has not settled")
		}
		_, failure := f.Get(ctx)
		err = errors.Join(err, failure)
	}
	return err
}

func (r *rig) invokeAny(ctx context.Context, children []*entry) error {
	r.racing.Store(true)
	winner, err := executor.InvokeAny(ctx, r.pool, functionsOf(children)...)
	for _, e := range children {
		e.excused.Store(e.id != winner)
		if e.isRunning() {
			r.errorf("task %d outlived InvokeAny", e.id)
		}
	}
	return err
}

func runEntry(ctx context.Context, e *entry) (int, error) { return e.run(ctx) }

func (r *rig) forkByMap(ctx context.Context, children []*entry) error {
	for _, err := range executor.Map(ctx, r.pool, slices.Values(children), 2, runEntry) {
		if err != nil {
			return err
		}
	}
	return nil
}
