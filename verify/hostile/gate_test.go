package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// A lane is the tasks of one key, which must be submitted in the order in which they were planned.
type lane struct {
	rig     *rig
	keyed   *executor.Keyed[int]
	key     int
	entries []*entry
}

// plan adds a task that has a context of its own, and returns it and the step that submits it.
func (l *lane) plan(gate chan struct{}) (*entry, func()) {
	e, earlier := l.rig.newEntries(1, gate, succeeds)[0], l.entries
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.during = func(context.Context) {
		for _, other := range earlier {
			if other.tooLate.Store(true); other.isRunning() {
				l.rig.errorf("task %d started while task %d of its key was running", e.id, other.id)
			}
		}
	}
	l.entries = append(l.entries, e)
	return e, func() { _ = l.submit(e.ctx, e) }
}

func (l *lane) submit(ctx context.Context, e *entry) error {
	return e.send(func() error { return l.keyed.ExecuteContext(ctx, l.key, e.runQuietly) })
}

// start submits a task that keeps the key's slot until the result is called, and n tasks that are held behind it.
func (l *lane) start(n int) (freeSlot func(), held []*entry) {
	gate := make(chan struct{})
	_, submit := l.plan(gate)
	submit()
	for range n {
		e, submit := l.plan(nil)
		submit()
		held = append(held, e)
	}
	return func() { close(gate) }, held
}

// ample returns a shape that has a worker for every task, so that only a gate keeps one waiting.
func ample(rng *rand.Rand) shape {
	s := anyShape(rng, abort)
	s.max, s.growFirst = 100, true
	return s
}

func TestHeldTasksAreCanceledAsTheirSlotComesFree(t *testing.T) {
	inRounds(t, 400, anyPolicy, func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 100)
		for range laps / 2 {
			l := &lane{rig: r, keyed: keyed}
			freeSlot, held := l.start(1 + r.rng.IntN(5))
			r.rest()
			_, submitNewcomer := l.plan(nil)
			scripts := []script{r.lagging(12, freeSlot), r.lagging(12, submitNewcomer)}
			for _, e := range held { // any of the front, the middle and the end
				if r.rng.IntN(2) == 0 {
					scripts = append(scripts, script{e.cancel})
				}
			}
			r.race(scripts...)
			r.idle()
		}
	})
}

// The gate looks for idle keys once it has many more of them than tasks. It must not forget one whose next task has just
// come. It also clears the key of what it forgets, which must then not be taken for the zero key.
func TestIdleKeysAreForgottenAsTheirNextTasksArrive(t *testing.T) {
	const keys = 24
	inRounds(t, 120, ample, func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 100)
		stuck := &lane{rig: r, keyed: keyed}
		freeStuck, _ := stuck.start(0)
		defer freeStuck()
		for range 2 {
			gate := make(chan struct{})
			var scripts []script
			var lanes []*lane
			for key := 1; key <= keys; key++ {
				l := &lane{rig: r, keyed: keyed, key: key}
				if len(lanes) == 3 || r.rng.IntN(4) > 0 {
					_, submit := l.plan(nil)
					scripts = append(scripts, script{submit})
					continue
				}
				freeSlot, held := l.start(r.rng.IntN(2))
				_, submitNext := l.plan(gate)
				lanes, scripts = append(lanes, l), append(scripts, r.lagging(20, freeSlot), r.lagging(20, submitNext))
				for _, e := range held {
					scripts = append(scripts, r.lagging(20, e.cancel))
				}
			}
			r.race(scripts...)
			r.rest()
			for _, l := range append(lanes, stuck) {
				_, submit := l.plan(nil)
				submit()
			}
			s := r.rest()
			r.must(s.Active == len(lanes)+1 && s.Queued == len(lanes)+len(stuck.entries)-1, "want one task of each key to run, and the others to wait")
			close(gate)
			r.rest()
		}
	})
}

// asProducer returns a step that calls produce, from outside the pool or in a new task with that one's context.
func (r *rig) asProducer(produce func(context.Context)) func() {
	if r.rng.IntN(2) == 0 {
		return func() { produce(context.Background()) }
	}
	producer := r.newEntry(succeeds)
	producer.during = func(ctx context.Context) { producer.wait(func() { produce(ctx) }) }
	return func() { _ = producer.submit() }
}

// Tasks hold, so a slot or a share of the capacity that is not passed on stays unused in the silence.
func TestKeyedFillsEverySlotAndItsCapacity(t *testing.T) {
	inRounds(t, 150, ample, func(r *rig) {
		capacity := 1 + r.rng.IntN(3)
		keyed := executor.NewKeyed[int](r.pool, capacity)
		lanes := make([]*lane, 1+r.rng.IntN(4))
		for key := range lanes {
			lanes[key] = &lane{rig: r, keyed: keyed, key: key}
		}
		waits := func(e *entry) bool { return e.answer.Load() == accepted && e.runs.Load() == 0 && !e.isExcused() }
		blocked := func(e *entry) bool { return e.answer.Load() == pending }
		for range laps {
			scripts := []script{r.maybeReadStats()}
			for _, l := range lanes {
				for _, e := range l.entries {
					if e.isRunning() && r.rng.IntN(3) == 0 {
						scripts = append(scripts, r.lagging(8, func() { close(e.gate) }))
					} else if (waits(e) || blocked(e)) && r.rng.IntN(6) == 0 {
						scripts = append(scripts, r.lagging(8, e.cancel))
					}
				}
				if !slices.ContainsFunc(l.entries, blocked) { // Two calls that overlap have no order.
					e, _ := l.plan(make(chan struct{}))
					scripts = append(scripts, script{r.asProducer(func(ctx context.Context) {
						if ctx == context.Background() {
							ctx = e.ctx
						}
						_ = l.submit(ctx, e)
					})})
				}
			}
			r.race(scripts...)
			s := r.rest()
			r.must(s.Queued == capacity || s.Queued < capacity && s.Blocked == 0, "want submitters to wait exactly at the capacity, %d", capacity)
			for _, l := range lanes {
				r.must(!slices.ContainsFunc(l.entries, waits) || slices.ContainsFunc(l.entries, (*entry).isRunning), "key %d has lost its slot", l.key)
			}
		}
		for _, e := range r.entries {
			if e.gate != nil && !isClosed(e.gate) {
				close(e.gate)
			}
		}
	})
}

// Members hold, so a slot that is not passed on stays unused in the silence. Those that members add are held by the gate,
// and for the others their producers wait.
func TestGroupFillsEverySlotAsItsLimitChanges(t *testing.T) {
	inRounds(t, 200, ample, func(r *rig) {
		g, limit := executor.NewGroup(r.pool), 1+r.rng.IntN(3)
		g.SetLimit(limit)
		var members []*entry
		var added, running, ceiling atomic.Int32
		var plan func(children int) func(context.Context)
		plan = func(children int) (add func(context.Context)) {
			e := r.newEntries(1, make(chan struct{}), succeeds)[0]
			e.answer.Store(untold)
			members = append(members, e)
			var adds []func(context.Context)
			for range children {
				adds = append(adds, plan(0))
			}
			e.during = func(ctx context.Context) {
				for _, add := range adds {
					add(ctx)
				}
			}
			return func(ctx context.Context) {
				added.Add(1)
				g.Go(ctx, func(ctx context.Context) error {
					added.Add(-1)
					defer running.Add(-1)
					if n := running.Add(1); n > ceiling.Load() {
						r.errorf("%d members ran at once under a limit of %d", n, ceiling.Load())
					}
					return e.runForError(ctx)
				})
			}
		}
		aborts := r.rng.IntN(2) == 0
		for left := 1 + r.rng.IntN(laps); left > 0; left-- {
			scripts, earlier := []script{r.maybeReadStats()}, limit
			if r.rng.IntN(2) == 0 {
				limit = rounds.Pick(r.rng, 1, 1, 2, 3, 4, r.max)
				scripts = append(scripts, r.lagging(8, func() { g.SetLimit(limit) }))
			}
			ceiling.Store(int32(max(earlier, limit)))
			for _, e := range members {
				if e.isRunning() && r.rng.IntN(2) == 0 {
					scripts = append(scripts, r.lagging(8, func() { close(e.gate) }))
				}
			}
			for range r.rng.IntN(3) {
				scripts = append(scripts, script{r.asProducer(plan(rounds.Pick(r.rng, 0, 0, 1, 2)))})
			}
			if left == 1 && aborts {
				r.race(append(scripts, r.lagging(12, func() { g.SetLimit(0) }))...)
				r.idle()
				r.must(errors.Is(g.Wait(context.Background()), executor.ErrInvalid), "want the error of SetLimit")
				return
			}
			r.race(scripts...)
			s := r.rest()
			r.must(s.Queued+s.Blocked == int(added.Load()), "%d members have yet to start", added.Load())
			r.must(added.Load() == 0 || int(running.Load()) >= limit, "a member waits, with %d running under a limit of %d", running.Load(), limit)
		}
		for _, e := range members {
			if !isClosed(e.gate) {
				close(e.gate)
			}
		}
		r.idle()
		r.checkFork(members, g.Wait(context.Background()))
	})
}

// Producers may have every worker, so they must run one another's tasks. Some of those wait for a child that adds
// one more, and that child would wait for its own parent if the gate held it back.
func TestProducersInTasksShareOneGate(t *testing.T) {
	inRounds(t, 400, governed(lending), func(r *rig) {
		limit := 1 + r.rng.IntN(2)
		g, keyed := executor.NewGroup(r.pool), executor.NewKeyed[int](r.pool, limit)
		g.SetLimit(limit)
		grouped, aborts := r.rng.IntN(2) == 0, r.rng.IntN(4) == 0
		r.racing.Store(grouped && aborts)
		var running [2]atomic.Int32 // These are by key.
		var tasks []*entry
		var plan func(begets bool) func(context.Context)
		plan = func(begets bool) (add func(context.Context)) {
			e, key, slots := r.newEntry(succeeds), r.rng.IntN(len(running)), 1
			if e.answer.Store(untold); grouped {
				key, slots = 0, limit
			}
			if tasks = append(tasks, e); begets {
				child, add := r.newEntry(succeeds), plan(false)
				child.answer.Store(untold)
				child.during = func(ctx context.Context) { child.wait(func() { add(ctx) }) }
				e.during = func(ctx context.Context) {
					e.wait(func() { r.checkFork([]*entry{child}, r.forkAndGet(ctx, []*entry{child})) })
				}
			}
			run := func(ctx context.Context) {
				defer running[key].Add(-1)
				if n := int(running[key].Add(1)); n > slots {
					r.errorf("%d tasks had passed a gate with %d slots", n, slots)
				}
				e.runQuietly(ctx)
			}
			if grouped {
				return func(ctx context.Context) { g.Go(ctx, func(ctx context.Context) error { run(ctx); return nil }) }
			}
			return func(ctx context.Context) { r.checkFork(nil, keyed.ExecuteContext(ctx, key, run)) }
		}
		scripts := []script{r.maybeShutdown(), r.maybeReadStats()}
		if r.racing.Load() {
			scripts = append(scripts, r.lagging(40, func() { g.SetLimit(0) }))
		}
		for range 1 + r.rng.IntN(r.max+1) {
			var adds []func(context.Context)
			for range 2 + r.rng.IntN(3) {
				adds = append(adds, plan(r.rng.IntN(4) == 0))
			}
			scripts = append(scripts, script{r.asProducer(func(ctx context.Context) {
				for _, add := range adds {
					add(ctx)
				}
			})})
		}
		r.race(scripts...)
		r.idle()
		if err := g.Wait(context.Background()); !r.closing.Load() {
			r.checkFork(tasks, err)
		}
	})
}
