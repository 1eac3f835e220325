package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// On a pool with set-up, a wait that may soon be over gives the other workers this long before it starts a stand-in.
const standInDelay = time.Second

// holdBack makes the entries wait, once they have started, until the result is called.
func holdBack(entries ...*entry) (begin func()) {
	gate := make(chan struct{})
	for _, e := range entries {
		during := e.during
		e.during = func(ctx context.Context) {
			<-gate
			during(ctx)
		}
	}
	return func() { close(gate) }
}

// occupyWorkers gives a new pool the entries, and tasks for its other workers that hold until the result is called.
func (r *rig) occupyWorkers(entries ...*entry) (release func()) {
	gate := make(chan struct{})
	r.resizeTo(r.max, r.max)()
	defer r.resizeTo(r.core, r.max)()
	for _, e := range append(entries, r.newEntries(r.max-len(entries), gate, succeeds)...) {
		r.must(e.submit() == nil, "task %d got no worker", e.id)
	}
	return func() { close(gate) }
}

func awaitFirst(ctx context.Context, futures ...*executor.Future[int]) error {
	for _, err := range executor.AsCompleted(ctx, futures...) {
		return err
	}
	return nil
}

// lending returns a shape in which a task that submits to a full pool lends its place. One in three has set-up.
func lending(rng *rand.Rand) shape {
	s := blocking(rng)
	s.setup = rng.IntN(3) == 0
	return s
}

// Every wait finds the pool full. While it decides, or while its place is lent, workers come free, start and retire.
func TestLoansRaceWorkersThatComeAndGo(t *testing.T) {
	inRounds(t, 400, governed(lending), func(r *rig) {
		forks := r.twoOf(append(r.allForks(), r.forkAndRange, r.forkByMap))
		var roots []*entry
		for range 1 + r.rng.IntN(r.max) {
			roots = append(roots, r.newTree(1+r.rng.IntN(2), forks))
		}
		begin := holdBack(roots...)
		release := r.occupyWorkers(roots...)
		r.rest()
		scripts := []script{{begin}, r.lagging(30, release), r.maybeShutdown(), r.maybeReadStats()}
		resizes := r.rng.IntN(3)
		for range resizes {
			size := 1 + r.rng.IntN(4)
			scripts = append(scripts, r.lagging(30, r.resizeTo(r.rng.IntN(size+1), size)))
		}
		r.race(scripts...)
		if r.setup && resizes > 0 { // The worker that a wait was counting on may have left.
			time.Sleep(time.Minute)
		}
	})
}

// A standoff is a task whose wait can be over before its child is, and a child that holds until that task has gone on.
// So a wait that runs the child must get its place back from another worker.
type standoff struct {
	parent, child *entry
	prepare       func() // This submits the child, unless the wait does.
	wait          func(context.Context) error
	trigger       func() // This ends the wait, unless the start of the child does.
}

func (r *rig) newStandoff(mayQueue bool) *standoff {
	s := &standoff{parent: r.newEntry(succeeds), child: r.newEntries(1, make(chan struct{}), succeeds)[0], trigger: func() {}}
	ways := []func(*rig){s.underBlock, s.atCapacityOfKeyed}
	if mayQueue {
		ways = append(ways, s.atLimitOfGroup, s.inAsCompleted)
	}
	rounds.Pick(r.rng, ways...)(r)
	s.parent.during = func(ctx context.Context) {
		defer close(s.child.gate)
		s.parent.wait(func() { r.checkFork(nil, s.wait(ctx)) })
	}
	return s
}

func (s *standoff) underBlock(*rig) { s.wait = s.child.submitFrom }

func (s *standoff) atCapacityOfKeyed(r *rig) {
	keyed, next := executor.NewKeyed[int](r.pool, 1), r.newEntry(succeeds)
	key := r.rng.IntN(2)
	next.answer.Store(untold)
	s.prepare = func() {
		_ = s.child.send(func() error { return keyed.ExecuteContext(context.Background(), 0, s.child.runQuietly) })
	}
	s.wait = func(ctx context.Context) error { return keyed.ExecuteContext(ctx, key, next.runQuietly) }
}

func (s *standoff) atLimitOfGroup(r *rig) {
	g, next := executor.NewGroup(r.pool), r.newEntry(succeeds)
	g.SetLimit(1)
	s.child.answer.Store(untold)
	next.answer.Store(untold)
	s.prepare = func() { g.Go(context.Background(), s.child.runForError) }
	s.wait = func(ctx context.Context) error { g.Go(ctx, next.runForError); return nil }
	s.trigger = func() { g.SetLimit(2) }
}

func (s *standoff) inAsCompleted(r *rig) {
	elsewhere, err := executor.NewScheduled(1)
	r.must(err == nil, "NewScheduled: %v", err)
	distant, err := executor.SubmitAfter(context.Background(), elsewhere, time.Hour, func(context.Context) (int, error) { return 0, nil })
	r.must(err == nil, "SubmitAfter: %v", err)
	s.prepare = func() { _ = s.child.submit() }
	s.wait = func(ctx context.Context) error { return awaitFirst(ctx, s.child.future.Load(), distant) }
	s.trigger = func() { distant.Cancel() }
}

// planStandoffs fills a new pool, with standoffs on all its workers but one or more.
func (r *rig) planStandoffs() (all []*standoff, begin, release func()) {
	var parents []*entry
	room := r.capacity
	for range 1 + r.rng.IntN(r.max-1) {
		s := r.newStandoff(room > 0)
		if all, parents = append(all, s), append(parents, s.parent); s.prepare != nil {
			room--
		}
	}
	begin = holdBack(parents...)
	release = r.occupyWorkers(parents...)
	for _, s := range all {
		if s.prepare != nil {
			s.prepare()
		}
	}
	for _, e := range r.newEntries(max(room, 0), nil, succeeds) {
		r.must(e.execute() == nil, "task %d found no room", e.id)
	}
	return all, begin, release
}

func crowded(rng *rand.Rand) shape {
	s := newShape(rng, rounds.Pick(rng, bounded, bounded, bounded, synchronous, priority, custom), block)
	s.max, s.capacity, s.setup = max(s.max, 2), min(s.capacity, 3), rng.IntN(3) == 0
	s.core = rounds.Pick(rng, rng.IntN(s.max+1), s.max)
	return s
}

// The workers that could take over from a stand-in come free, or retire, before, as or after its loan is recalled.
func TestLenderGetsItsPlaceBackFromFreeWorker(t *testing.T) {
	inRounds(t, 600, crowded, func(r *rig) {
		all, begin, release := r.planStandoffs()
		if r.rng.IntN(2) == 0 { // Otherwise workers may still be starting.
			r.rest()
		}
		// The pause meets the end of a wait's patience.
		pause := rounds.Pick(r.rng, 0, 0, standInDelay)
		meanwhile := func(steps ...func()) script {
			return append(script{func() { time.Sleep(pause) }}, r.lagging(20, steps...)...)
		}
		size := len(all) + 1 + r.rng.IntN(2)
		scripts := []script{
			{begin}, meanwhile(release), meanwhile(r.maybeShutdown()...), meanwhile(r.maybeReadStats()...),
			r.oneIn(3, meanwhile(r.resizeTo(r.rng.IntN(size+1), size))),
		}
		for _, s := range all {
			scripts = append(scripts, meanwhile(s.trigger))
		}
		r.race(scripts...)
		time.Sleep(pause + time.Duration(2*len(all))*standInDelay)
	})
}

// No worker comes free and no task is queued, so only the recalled loan can tell the pool that its limit is too low.
func TestLenderGetsItsPlaceBackFromHigherLimit(t *testing.T) {
	inRounds(t, 150, func(rng *rand.Rand) shape {
		s := governed(crowded)(rng)
		s.autoSize, s.core = true, rng.IntN(2)
		return s
	}, func(r *rig) {
		s := r.newStandoff(r.capacity > 0)
		begin := holdBack(s.parent)
		r.must(s.parent.submit() == nil, "the parent was refused")
		if r.rest(); s.prepare != nil {
			s.prepare()
		}
		r.race(script{begin}, r.lagging(20, s.trigger), r.maybeReadStats())
		time.Sleep(time.Hour)
	})
}

// No worker comes free, so the only place to be had is the one that a larger pool lacks.
func TestLenderGetsItsPlaceBackFromResize(t *testing.T) {
	inRounds(t, 250, crowded, func(r *rig) {
		all, begin, release := r.planStandoffs()
		defer release()
		r.rest()
		scripts := []script{{begin}, r.maybeReadStats()}
		if r.rng.IntN(2) == 0 {
			r.race(scripts...)
			time.Sleep(standInDelay)
			r.rest()
			scripts = nil
		}
		for _, s := range all {
			scripts = append(scripts, r.lagging(20, s.trigger))
		}
		r.race(append(scripts, r.lagging(20, r.resizeTo(r.max+1, r.max+1)))...)
		if r.setup {
			time.Sleep(time.Duration(2*len(all)) * standInDelay)
		}
		synctest.Wait()
		for _, s := range all {
			r.must(s.parent.over.Load(), "task %d has not gone on", s.parent.id)
		}
	})
}

// strangerForks wait for a child that was submitted with another context, so that only the wait can cancel it.
// The child holds, and so each must end with its context's error. They need a place in the queue.
func (r *rig) strangerForks() []fork {
	outside := context.Background()
	wantCanceled := func(err error) error {
		if !errors.Is(err, context.Canceled) {
			r.errorf("a wait whose context had ended returned %v", err)
		}
		return err
	}
	return []fork{
		func(ctx context.Context, children []*entry) error {
			futures, _ := r.submitAll(outside, children[:1])
			_, err := futures[0].Get(ctx)
			return wantCanceled(err)
		},
		func(ctx context.Context, children []*entry) error {
			futures, _ := r.submitAll(outside, children[:1])
			return wantCanceled(awaitFirst(ctx, futures...))
		},
		func(ctx context.Context, children []*entry) error {
			g := executor.NewGroup(r.pool)
			g.SetLimit(1)
			g.Go(outside, children[0].runForError)
			for _, e := range children[1:] {
				g.Go(ctx, e.runForError)
			}
			return wantCanceled(g.Wait(ctx))
		},
	}
}

// The children hold until their contexts end, so one that the wait runs and fails to cancel keeps it for good.
func TestWaitEndsAsItTakesOrRunsTask(t *testing.T) {
	inRounds(t, 600, lending, func(r *rig) {
		gate := make(chan struct{})
		defer close(gate)
		parent, children := r.newEntry(succeeds), r.newEntries(1+r.rng.IntN(3), gate, succeeds)
		for _, e := range children {
			e.answer.Store(untold)
		}
		fork := rounds.Pick(r.rng, r.allForks()...)
		if r.capacity > 0 && r.rng.IntN(2) == 0 {
			fork = rounds.Pick(r.rng, r.strangerForks()...)
		}
		parent.ctx, parent.cancel = context.WithCancel(context.Background())
		narrow, end := func(ctx context.Context) context.Context { return ctx }, rounds.Pick(r.rng, (func())(parent.cancel), parent.cancelFuture)
		if r.rng.IntN(2) == 0 {
			cancels := make(chan func(), 1)
			narrow = func(ctx context.Context) context.Context {
				ctx, cancel := context.WithCancel(ctx)
				cancels <- cancel
				return ctx
			}
			end = func() { (<-cancels)() }
		}
		waited, elsewhere := make(chan struct{}), r.rng.IntN(3) == 0
		parent.during = func(ctx context.Context) {
			wait := func() {
				defer close(waited)
				_ = fork(narrow(ctx), children)
			}
			if elsewhere {
				parent.waitElsewhere(func() { go wait(); <-waited })
			} else {
				parent.wait(wait)
			}
			<-gate // Its worker must not come for the children.
		}
		begin := holdBack(parent)
		release := r.occupyWorkers(parent)
		r.rest()
		pause, releases := rounds.Pick(r.rng, 0, 0, 0, standInDelay), r.rng.IntN(3) == 0
		scripts := []script{{begin}, append(script{func() { time.Sleep(pause) }}, r.lagging(30, end)...), r.maybeReadStats()}
		if releases {
			scripts = append(scripts, r.lagging(30, release))
		} else {
			defer release()
		}
		r.race(scripts...)
		time.Sleep(pause)
		r.rest()
		r.must(isClosed(waited), "the wait outlasted its context")
		for _, e := range children {
			r.must(releases || !e.isRunning(), "task %d runs on in a place that was lent", e.id)
		}
	})
}

// sited returns a shape in which it matters which goroutine a task runs on.
func sited(rng *rand.Rand) shape {
	s := blocking(rng)
	if s.single, s.setup = rng.IntN(3) == 0, true; s.single {
		s.core, s.max, s.setup = 1, 1, rng.IntN(2) == 0
	}
	return s
}

// A task keeps using its set-up, or its turn on NewSingle, while other goroutines wait with its context.
// It returns in the midst of that, which ends the waits and must leave the children alone.
func TestTaskCarriesOnBesideItsWaits(t *testing.T) {
	inRounds(t, 500, governed(func(rng *rand.Rand) shape { return rounds.Pick(rng, sited, sited, blocking)(rng) }), func(r *rig) {
		gate := rounds.Pick(r.rng, nil, make(chan struct{}))
		parent, children := r.newEntry(succeeds), r.newEntries(1+r.rng.IntN(3), gate, succeeds)
		var waits []func(context.Context)
		for _, e := range children {
			ranges := r.rng.IntN(2) == 0
			waits = append(waits, func(ctx context.Context) {
				switch {
				case e.submitFrom(ctx) != nil:
				case ranges:
					_ = awaitFirst(ctx, e.future.Load())
				default:
					_, _ = e.future.Load().Get(ctx)
				}
			})
		}
		yields, pause := r.rng.IntN(40), rounds.Pick(r.rng, 0, 0, firstBackoff)
		parent.during = func(ctx context.Context) {
			for _, wait := range waits {
				parent.waitAside(func() { wait(ctx) })
			}
			time.Sleep(pause)
			rounds.Yield(yields)
		}
		begin, release := holdBack(parent), func() {}
		if r.single {
			r.must(parent.submit() == nil, "the parent was refused")
		} else {
			release = r.occupyWorkers(parent)
		}
		r.rest()
		if r.setup && r.rng.IntN(3) == 0 {
			r.planOutage(succeeds, fails, panics, exits)
		}
		r.race(script{begin}, r.lagging(60, release), r.maybeShutdown(), r.maybeReadStats())
		if time.Sleep(pause); r.outage.lasting {
			r.endOutage()
		}
		if r.rest(); gate != nil {
			close(gate)
		}
		r.idle()
		for _, e := range children {
			ran := e.over.Load() && !e.interrupted.Load()
			r.must(ran || r.stopping.Load() || r.mayGiveUp() || r.closing.Load() && e.answer.Load() == refused,
				"the return of its parent cancelled task %d", e.id)
		}
	})
}

// A wait leaves a task to the worker that is starting for it. The clock stands still, so once that worker's set-up
// has failed, or it has taken another task, nothing but a notice can bring the wait back to its own.
func TestWaitHesitatesOnlyWhileWorkerIsStarting(t *testing.T) {
	inRounds(t, 400, func(rng *rand.Rand) shape {
		s := blocking(rng)
		s.max, s.setup = max(s.max, 2), true
		s.core = rounds.Pick(rng, s.max, s.max, rng.IntN(s.max+1))
		return s
	}, func(r *rig) {
		root := r.newTree(1+r.rng.IntN(2), r.twoOf(r.allForks()))
		begin := holdBack(root)
		r.must(root.submit() == nil, "the root was refused")
		r.rest()
		r.planOutage(succeeds, fails, fails, panics, exits)
		r.outage.stall = make(chan struct{})
		scripts := []script{r.lagging(30, func() { close(r.outage.stall) }), r.maybeReadStats(), r.oneIn(4, r.lagging(30, r.shutDown))}
		if r.race(script{begin}, r.oneIn(3, script{func() { r.pool.Prestart() }})); r.rng.IntN(3) == 0 {
			synctest.Wait()
		}
		r.race(scripts...)
		r.rest()
		r.must(root.over.Load(), "a wait is counting on a worker that is not coming")
		r.endOutage()
	})
}

// There is a worker for every task, though it may be parking, retiring or yet to start. Stats counts neither a task
// that a wait runs nor a stand-in, so every child must show as an active worker.
func TestWaitRunsNothingWhileWorkerIsToBeHad(t *testing.T) {
	inRounds(t, 150, func(rng *rand.Rand) shape {
		s := lending(rng)
		if s.max += 1 + rng.IntN(2); !s.growFirst && s.capacity > 0 {
			s.core = s.max
		}
		return s
	}, func(r *rig) {
		for range laps / 2 {
			gate := make(chan struct{})
			parents := r.newEntries(1+r.rng.IntN(r.max/2), nil, succeeds)
			scripts, tasks := []script{r.oneIn(4, script{func() { r.pool.Prestart() }}), r.maybeReadStats()}, 0
			for _, parent := range parents {
				children := r.newEntries(1+r.rng.IntN(min(2, r.max/len(parents)-1)), gate, succeeds)
				for _, e := range children {
					e.answer.Store(untold)
				}
				fork := rounds.Pick(r.rng, r.forkAndGet, r.forkAndRange, r.forkInGroup(-1), r.invokeAll, r.forkByMap)
				parent.during = func(ctx context.Context) {
					parent.wait(func() { r.checkFork(children, fork(ctx, children)) })
				}
				scripts, tasks = append(scripts, script{func() { _ = parent.submit() }}), tasks+1+len(children)
			}
			time.Sleep(rounds.Pick(r.rng, 0, tick))
			r.race(scripts...)
			r.must(r.rest().Active == tasks, "want a worker for each of %d tasks", tasks)
			close(gate)
			r.idle()
		}
	})
}

// A submitter that saw enough workers queues its task just after one has retired, and has yet to start another.
// A wait that finds the task in that moment must start the worker itself.
func TestWaitFindsStrangersTaskAsWorkerRetires(t *testing.T) {
	inRounds(t, 200, func(rng *rand.Rand) shape {
		s := newShape(rng, unbounded, abort)
		s.core, s.max, s.keepAlive, s.coreTimeout, s.setup = 2, 2, 0, true, false
		return s
	}, func(r *rig) {
		for range laps {
			g, leave, gate := executor.NewGroup(r.pool), make(chan struct{}), make(chan struct{})
			waiter, member := r.newEntries(1, gate, succeeds)[0], r.newEntries(1, gate, succeeds)[0]
			member.answer.Store(untold)
			waiter.during = func(ctx context.Context) { waiter.wait(func() { r.checkFork(nil, g.Wait(ctx)) }) }
			begin := holdBack(waiter)
			r.race(submissions(r.newEntries(1, leave, succeeds)...), script{func() { _ = waiter.submit() }})
			r.rest()
			awaitRetirement := func() {
				for r.pool.Stats().Workers == 2 && !member.isRunning() {
					rounds.Yield(1)
				}
			}
			r.race(script{func() { g.Go(context.Background(), member.runForError) }}, script{func() { close(leave) }, awaitRetirement, begin})
			r.must(r.rest().Active == 2, "the wait ran a task for which the pool had a worker to start")
			close(gate)
			r.idle()
		}
	})
}
