package hostile

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// A chain is the tasks of one key, which must be submitted in the order in which they were planned.
type chain struct {
	rig     *rig
	keyed   *executor.Keyed[int]
	key     int
	entries []*entry
}

// plan adds a task that has a context of its own, and returns it and the step that submits it.
func (c *chain) plan(gate chan struct{}) (*entry, func()) {
	e, earlier := c.rig.newEntries(1, gate, succeeds)[0], c.entries
	e.ctx, e.cancel = context.WithCancel(context.Background())
	e.during = func(context.Context) {
		for _, other := range earlier {
			if other.tooLate.Store(true); other.isRunning() {
				c.rig.errorf("task %d started while task %d of its key was running", e.id, other.id)
			}
		}
	}
	c.entries = append(c.entries, e)
	return e, func() { _ = e.send(func() error { return c.keyed.ExecuteContext(e.ctx, c.key, e.runQuietly) }) }
}

// start submits a head that holds until the result is called, and n tasks behind it.
func (c *chain) start(n int) (endHead func(), held []*entry) {
	gate := make(chan struct{})
	_, submit := c.plan(gate)
	submit()
	for range n {
		e, submit := c.plan(nil)
		submit()
		held = append(held, e)
	}
	return func() { close(gate) }, held
}

// lagging returns a script that takes its steps a little later than the others.
func (r *rig) lagging(mostYields int, steps ...func()) script {
	yields := r.rng.IntN(mostYields + 1)
	return slices.Concat(script{func() { rounds.Yield(yields) }}, steps)
}

func TestKeyedChainLosesTasksAsItsHeadEnds(t *testing.T) {
	inRounds(t, 400, anyPolicy, func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 100)
		for range laps / 2 {
			c := &chain{rig: r, keyed: keyed}
			endHead, held := c.start(1 + r.rng.IntN(5))
			r.rest()
			_, submitNewcomer := c.plan(nil)
			scripts := []script{r.lagging(12, endHead), r.lagging(12, submitNewcomer)}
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

// A sweep clears the key of a task that has ended, which must then not be taken for a task of the zero key.
func TestKeyedSweepsAsHeadsEndAndTheirFollowersAreCancelled(t *testing.T) {
	const firstSweep, workers = 66, 4 // about that many submissions bring the sweep
	inRounds(t, 200, func(rng *rand.Rand) shape {
		s := newShape(rng, unbounded, abort)
		s.core, s.max = workers, workers
		return s
	}, func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 2*firstSweep)
		var scripts []script
		for key := 1; key < workers; key++ {
			endHead, held := (&chain{rig: r, keyed: keyed, key: key}).start(1)
			scripts = append(scripts, script{endHead}, r.lagging(12, held[0].cancel))
		}
		stuck := &chain{rig: r, keyed: keyed}
		endStuck, _ := stuck.start(firstSweep - len(r.entries) - 2 - r.rng.IntN(2))
		r.rest()
		_, first := stuck.plan(nil)
		_, second := stuck.plan(nil)
		r.race(append(scripts, r.lagging(6, first, second))...)
		r.rest()
		_, last := stuck.plan(nil)
		last()
		r.must(r.rest().Queued == len(stuck.entries)-1, "want only the tasks behind the stuck one to wait")
		endStuck()
	})
}
