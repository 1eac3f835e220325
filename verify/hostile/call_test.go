package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// call runs e through Call, and requires it to be over or never to start when that returns.
func (e *entry) call() {
	r := e.rig
	defer e.tooLate.Store(true)
	value, err := executor.Call(e.ctx, r.pool, e.run)
	switch {
	case e.isRunning():
		r.errorf("task %d outlived its Call", e.id)
	case e.runs.Load() == 0 && (errors.Is(err, executor.ErrShutdown) && r.closing.Load() || errors.Is(err, executor.ErrSaturated) && r.policy == abort):
	default:
		e.checkResult(value, err)
	}
}

// Calls borrow the places of parked workers, while those are woken, retired and stopped.
func TestCallsRaceForFreePlaces(t *testing.T) {
	inRounds(t, 600, governed(func(rng *rand.Rand) shape { return anyShape(rng, abort, block) }), func(r *rig) {
		r.pool.Prestart()
		for bursts := 3; bursts > 0; bursts-- {
			r.rest()
			ctx, cancel := context.WithCancel(context.Background())
			size := 1 + r.rng.IntN(4)
			scripts := []script{r.lagging(30, cancel), r.maybeReadStats(), r.oneIn(2, submissions(r.newEntries(2, nil, succeeds)...))}
			if r.rng.IntN(3) == 0 {
				scripts = append(scripts, r.lagging(10, r.resizeTo(r.rng.IntN(size+1), size)))
			}
			for range 1 + r.rng.IntN(4) {
				var calls script
				for range 1 + r.rng.IntN(3) {
					e := r.newEntry(mostlySuccess...)
					e.answer.Store(untold)
					e.ctx, calls = rounds.Pick(r.rng, e.ctx, ctx), append(calls, e.call)
				}
				scripts = append(scripts, calls)
			}
			if bursts == 1 {
				scripts = append(scripts, r.oneIn(2, r.lagging(20, r.shutDown)))
			}
			time.Sleep(rounds.Pick(r.rng, 0, tick)) // The burst may begin just as workers retire.
			r.race(scripts...)
			r.idle()
		}
	})
}

func (r *rig) forkByCall(ctx context.Context, children []*entry) error {
	r.forkedByCall.Store(true)
	for _, e := range children {
		if _, err := executor.Call(ctx, r.pool, e.run); err != nil {
			return err
		}
	}
	return nil
}

// Runners claim, give back, recruit and leave, while the loop may fail and the pool changes size or stops.
// The ledger is not used, since it takes each call for a task.
func TestForRacesItsRunners(t *testing.T) {
	rounds.Run(t, 400, func(t *testing.T, rng *rand.Rand) {
		synctest.Test(t, func(t *testing.T) {
			s := governed(func(rng *rand.Rand) shape { return shape{max: 1 + rng.IntN(4), capacity: rng.IntN(3)} })(rng)
			th := newThrottle(s.verdicts, t.Errorf)
			opts := append(s.governorOptions(th), executor.WithQueue(s.newQueue()), executor.WithErrorHandler(func(error) {}))
			p, err := executor.New(rng.IntN(s.max+1), s.max, opts...)
			require.NoError(t, err)
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			runs := make([]int, 1+rng.IntN(200)) // These are plain, so that the race detector sees a call that outlives the loop.
			slow, cue := 1+rng.IntN(len(runs)), rng.IntN(len(runs))
			mishap := rounds.Pick(rng, []struct {
				cause func() error
				want  error
			}{
				{func() error { return nil }, nil},
				{func() error { return p.Resize(4, 4) }, nil},
				{func() error { return p.Resize(1, 1) }, nil},
				{func() error { return errTask }, errTask},
				{func() error { cancel(); return nil }, context.Canceled},
				{func() error { p.ShutdownNow(); return nil }, executor.ErrRejected},
			}...)
			var running atomic.Int32
			var runners sync.Map // Only those that find something to do need a turn.
			err = executor.For(ctx, p, len(runs), func(ctx context.Context, i int) error {
				if s.verdicts != nil {
					if _, seen := runners.LoadOrStore(ctx, true); !seen {
						th.noteStart()
					}
				}
				running.Add(1)
				defer running.Add(-1)
				if runs[i]++; i%slow == 0 {
					time.Sleep(time.Millisecond) // This ends just as the loop's timer rings.
				}
				if i == cue {
					return mishap.cause()
				}
				return nil
			})
			assert.Zero(t, running.Load())
			stopped := p.State() >= executor.StateStop && errors.Is(err, executor.ErrStopped)
			assert.True(t, stopped || errors.Is(err, mishap.want) || err == nil && mishap.want != errTask, "For returned %v", err) //nolint:errorlint // It is the test's own.
			for i, n := range runs {
				assert.True(t, n == 1 || n == 0 && err != nil, "index %d had %d calls, and For returned %v", i, n, err)
			}
			require.NoError(t, p.Close())
			th.noteTermination()
		})
	})
}
