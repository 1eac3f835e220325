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

// An outage is the plan for a pool's attempts at set-up. In its zero value, all succeed.
type outage struct {
	endings []ending // of the first attempts
	endless bool     // all later ones fail
	lasting bool     // a worker may still be backing off

	attempts, failures, exits, reports atomic.Uint64
}

func (o *outage) attempt() error {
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
	return ctx, func() { rounds.Yield(id % 2); r.cleanUps.Add(1) }, nil
}

// mayGiveUp reports whether a failed set-up may have cost a task.
func (r *rig) mayGiveUp() bool {
	return r.closing.Load() && r.outage.failures.Load()+r.outage.exits.Load() > 0
}

// Tasks wait out an outage, unless the pool shuts down: then each runs or is counted as cancelled.
func TestSetUpFails(t *testing.T) {
	const firstBackoff = 10 * tick
	inRounds(t, 800, func(rng *rand.Rand) shape {
		s := anyShape(rng, abort, block)
		s.setup = true
		return s
	}, func(r *rig) {
		o := &r.outage
		o.lasting, o.endless = true, r.rng.IntN(4) == 0
		for range 1 + r.rng.IntN(6) {
			o.endings = append(o.endings, rounds.Pick(r.rng, succeeds, fails, fails, panics, exits))
		}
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
		time.Sleep(time.Minute)
		o.lasting = false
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
