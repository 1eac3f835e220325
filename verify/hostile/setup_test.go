package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executor/executor/verify/internal/rounds"
)

var errSetUp = errors.New("the set-up's own error")

const firstBackoff = 10 * tick

// An outage is the plan for a pool's attempts at set-up. In its zero value, all succeed.
type outage struct {
	endings []ending      // of the first attempts
	endless bool          // all later ones fail
	lasting bool          // a worker may still be backing off
	stall   chan struct{} // if there is one, attempts hold until it is closed

	attempts, failures, exits, reports atomic.Uint64
}

func (o *outage) attempt() error {
	if o.stall != nil {
		<-o.stall
	}
	how := succeeds
	if i := o.attempts.Add(1) - 1; i < uint64(len(o.endings)) {
		how = o.endings[i]
	} else if o.endless {
		how = fails
	}
	switch how {
	case succeeds:
		return nil
	case exits:
		o.exits.Add(1)
		runtime.Goexit()
	}
	if o.failures.Add(1); how == panics {
		panic(errSetUp)
	}
	return errSetUp
}

func (r *rig) setUp(ctx context.Context, id int) (context.Context, func(), error) {
	rounds.Yield(id % 3)
	if err := r.outage.attempt(); err != nil {
		return nil, nil, err
	}
	r.setUps.Add(1)
	c := &conn{rig: r}
	return context.WithValue(ctx, connKey{}, c), func() {
		if c.user != 0 {
			r.errorf("the set-up of worker %d was cleaned up under task %d", id, c.user)
		}
		c.user = cleanedUp
		rounds.Yield(id % 2)
		r.cleanUps.Add(1)
	}, nil
}

// A conn is what a set-up provides. It has no lock, so the race detector sees any use from a second goroutine.
type conn struct {
	rig  *rig
	user int // This is the id of a task, or 0.
}

type connKey struct{}

const cleanedUp = -1

func (c *conn) take(e *entry) {
	switch {
	case c == nil:
		return
	case c.rig != e.rig:
		e.rig.errorf("task %d sees a set-up of another pool", e.id)
	case c.user == cleanedUp:
		e.rig.errorf("task %d sees a set-up that has been cleaned up", e.id)
	case c.user != 0:
		e.rig.errorf("task %d shares a set-up with task %d", e.id, c.user)
	}
	c.user = e.id
}

func (c *conn) release() {
	if c != nil {
		c.user = 0
	}
}

// planOutage makes some of the next attempts at set-up fail.
func (r *rig) planOutage(endings ...ending) {
	o := &r.outage
	o.lasting, o.endings = true, make([]ending, o.attempts.Load())
	for range 1 + r.rng.IntN(6) {
		o.endings = append(o.endings, rounds.Pick(r.rng, endings...))
	}
}

// endOutage lets every worker finish backing off.
func (r *rig) endOutage() {
	time.Sleep(time.Minute)
	for unsettled := r.verdicts != nil || r.autoSize; unsettled; { // A throttle or a limit can make workers start late.
		r.outlastGovernor()
		attempts := r.outage.attempts.Load()
		time.Sleep(time.Minute)
		r.outlastGovernor()
		if unsettled = attempts != r.outage.attempts.Load(); !unsettled {
			r.outage.endings = nil // Workers may yet retire between two turns, and be replaced.
		}
	}
	r.outage.lasting = false
}

// mayGiveUp reports whether a failed set-up may have cost a task.
func (r *rig) mayGiveUp() bool {
	return r.closing.Load() && r.outage.failures.Load()+r.outage.exits.Load() > 0
}

// Tasks wait out an outage, unless the pool shuts down: then each runs or is counted as cancelled.
func TestSetUpFails(t *testing.T) {
	inRounds(t, 800, governed(func(rng *rand.Rand) shape {
		s := anyShape(rng, abort, block)
		s.setup = true
		return s
	}), func(r *rig) {
		o := &r.outage
		o.endless = r.rng.IntN(4) == 0
		r.planOutage(succeeds, fails, fails, panics, exits)
		onRetry := func(steps ...func()) script { // the steps meet the first, second or third attempt
			pause := rounds.Pick(r.rng, 0, 0, firstBackoff, 3*firstBackoff)
			return append(script{func() { time.Sleep(pause) }}, r.lagging(8, steps...)...)
		}
		var scripts []script
		for _, e := range r.newEntries(1+r.rng.IntN(laps), nil, mostlySuccess...) {
			if scripts = append(scripts, onRetry(submissions(e)...)); r.rng.IntN(4) == 0 {
				scripts = append(scripts, onRetry(e.cancelFuture))
			}
		}
		if o.endless || r.rng.IntN(3) == 0 {
			scripts = append(scripts, onRetry(rounds.Pick(r.rng, r.shutDown, r.shutDown, r.stop)))
		}
		r.race(scripts...)
		r.rest()
		r.endOutage()
		s := r.idle()
		r.must(o.reports.Load() == o.failures.Load(), "the error handler heard of %d failed set-ups out of %d", o.reports.Load(), o.failures.Load())
		sum, failed := r.tally(), o.failures.Load()+o.exits.Load()
		excused := r.handedBack.Load()
		for _, e := range r.entries {
			if e.isExcused() {
				excused++
			}
		}
		r.must(s.Canceled == sum.accepted-sum.completed && s.Canceled <= excused+failed, "%d failed set-ups do not explain the tasks that never ran", failed)
	})
}
