package hostile

import (
	"context"
	"math/rand/v2"
	"slices"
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
		order := new(runOrder)
		scripts := make([]script, 1+r.rng.IntN(3))
		for i, e := range r.newEntries(4*laps, nil, mostlySuccess...) {
			submit, pause := e.anyWay(), rounds.Pick(r.rng, 0, 0, 0, 0, tick)
			if r.scheduled && r.rng.IntN(3) == 0 { // a task that is due at once waits beside the queue, for the same turn
				submit = func(...executor.TaskOption) error { return e.submitAfter(0) }
			}
			scripts[i%len(scripts)] = append(scripts[i%len(scripts)], func() { time.Sleep(pause) }, order.plan(e, submit))
		}
		r.race(scripts...)
		time.Sleep(4 * laps * tick)
		r.idle()
		order.check(r)
	})
}

// A runOrder records when tasks were submitted, and the order in which they ran, one at a time.
type runOrder struct {
	clock atomic.Int64
	ran   []*submission // This is plain, since one task's writes must be visible to the next.
}

type submission struct {
	id              int
	began, returned int64
}

// plan returns the step that submits e.
func (o *runOrder) plan(e *entry, submit func(...executor.TaskOption) error) func() {
	s := &submission{id: e.id}
	e.during = func(context.Context) { o.ran = append(o.ran, s) }
	return func() {
		s.began = o.clock.Add(1)
		_ = submit()
		s.returned = o.clock.Add(1)
	}
}

func (o *runOrder) check(r *rig) {
	latest := new(submission)
	for _, s := range o.ran {
		r.must(s.returned > latest.began, "task %d was overtaken by task %d, which was submitted later", s.id, latest.id)
		if s.began > latest.began {
			latest = s
		}
	}
}

// Each submitter keeps one task waiting in a pool that has a place for each, and cancels it before it submits the next.
// Delayed tasks need no place, so theirs are the contexts that the pool starts and stops watching meanwhile.
func replaceWaitingTasks(r *rig, submitters int) {
	gate := make(chan struct{})
	defer close(gate)
	r.race(submissions(r.newEntries(r.max, gate, succeeds)...))
	r.rest()
	r.race(submissions(r.newEntries(r.capacity-submitters, nil, succeeds)...))
	r.rest()
	withOwnContexts := func(n int) []*entry {
		entries := r.newEntries(n, nil, succeeds)
		for _, e := range entries {
			e.ctx, e.cancel = context.WithCancel(context.Background())
		}
		return entries
	}
	scripts := make([]script, submitters)
	for i := range scripts {
		for _, e := range withOwnContexts(laps) {
			submit := rounds.Pick(r.rng, e.submit, e.executeContext)
			scripts[i] = append(scripts[i], func() { _ = submit() }, e.cancel)
		}
	}
	for range r.rng.IntN(3) {
		var opens, closes script
		for _, e := range withOwnContexts(rounds.Pick(r.rng, 2, 4, 12)) {
			opens = append(opens, func() { _ = e.submitAfter(time.Hour) })
			closes = append(closes, rounds.Pick(r.rng, (func())(e.cancel), e.cancelFuture))
		}
		scripts = append(scripts, slices.Concat(opens, closes))
	}
	r.race(append(scripts, r.maybeReadStats())...)
	s := r.rest()
	r.must(s.Rejected+s.Discarded == 0, "the policy got a task while a cancelled one had a place")
	r.must(s.Queued == r.capacity-submitters && s.Delayed == 0, "a task outlasted its context")
}

// refusing returns shapes whose policy turns a task away once that many wait, or a few more.
func refusing(capacity int) func(*rand.Rand) shape {
	return func(rng *rand.Rand) shape {
		s := newShape(rng, rounds.Pick(rng, bounded, bounded, priority, custom), rounds.Pick(rng, abort, abort, discard, discardOldest))
		s.core, s.capacity, s.scheduled = s.max, capacity+rng.IntN(2), true
		return s
	}
}

func TestCanceledTaskLeavesItsPlaceToTheNext(t *testing.T) {
	inRounds(t, 200, refusing(1), func(r *rig) { replaceWaitingTasks(r, 1) })
}

// One submitter can take the place that another has just swept free, and leave that of its own dead task.
func TestCanceledTasksLeaveTheirPlacesToRivals(t *testing.T) {
	inRounds(t, 200, refusing(3), func(r *rig) { replaceWaitingTasks(r, 2+r.rng.IntN(2)) })
}
