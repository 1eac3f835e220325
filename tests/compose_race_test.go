package tests

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// raceRounds runs many short rounds in which the callers race with each other, with their
// contexts and with the end of the pool. The fake clock turns a lost wake-up into a failure.
// Once the pool has ended, its counts must agree with the ledger of runs.
func raceRounds(t *testing.T, round func(t *testing.T, r *raceRound)) {
	for seed := range uint64(scaled(300)) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			kind := allKinds[random.IntN(len(allKinds))]
			r := &raceRound{
				s:      newScheduler(t, 1+random.IntN(3), kind.option(1+random.IntN(4)), executor.WithPolicy(executor.Block), ignoreErrors()),
				random: random,
				cue:    make(chan struct{}),
				cueAt:  1 + random.Int32N(40),
			}
			var cancel context.CancelFunc
			r.ctx, cancel = context.WithCancel(t.Context())
			defer cancel()
			end := []func(){noop, cancel, func() { beginShutdown(r.s.Pool) }, func() { r.s.ShutdownNow() }}[seed%4]
			r.callers.Go(func() {
				select {
				case <-r.cue:
				case <-time.After(time.Second):
				}
				end()
			})

			r.callers.Go(func() { watchTotals(t, r.s.Pool) })
			round(t, r)
			r.callers.Wait()
			require.NoError(t, r.s.Close())
			stats := requireBalanced(t, r.s.Pool)
			assert.EqualValues(t, r.runs.Load(), stats.Completed, "seed %d", seed)
			assert.Zero(t, stats.Queued+stats.Delayed+stats.Blocked, "seed %d: %+v", seed, stats)
		})
	}
}

// watchTotals reads Stats for a while, as tasks move between a helper and the pool.
func watchTotals(t *testing.T, p *executor.Pool) {
	var before executor.Stats
	for range 50 {
		now := p.Stats()
		if now.Accepted < before.Accepted || now.Completed < before.Completed || now.Canceled < before.Canceled ||
			min(now.Queued, now.Delayed, now.Blocked) < 0 {
			t.Errorf("Stats went from %+v to %+v", before, now)
		}
		before = now
		runtime.Gosched()
	}
}

type raceRound struct {
	s       *executor.ScheduledPool
	ctx     context.Context
	random  *rand.Rand // for the test's own goroutine
	callers sync.WaitGroup
	runs    atomic.Int32
	cue     chan struct{} // closed by run number cueAt
	cueAt   int32
}

// ran enters a run in the ledger.
func (r *raceRound) ran() {
	if r.runs.Add(1) == r.cueAt {
		close(r.cue)
	}
	runtime.Gosched()
}

func TestComposersRaceWithTheEndOfThePool(t *testing.T) {
	raceRounds(t, func(t *testing.T, r *raceRound) {
		for range 4 {
			c := submittingComposers[r.random.IntN(len(submittingComposers))]
			inner := lendingComposers[r.random.IntN(len(lendingComposers))]
			failing := r.random.IntN(16)
			r.callers.Go(func() {
				// Plain integers: the race detector sees a task that outlives the call.
				runs := make([]int, 8)
				fns := make([]action, len(runs))
				for i := range fns {
					fns[i] = func(ctx context.Context) error {
						defer func() { runs[i]++ }()
						r.ran()
						if i == failing {
							return errBoom
						}
						return inner.run(ctx, r.s, acting(r.ran), acting(r.ran))
					}
				}
				err := c.run(r.ctx, r.s, fns...)
				for _, n := range runs {
					assert.True(t, n == 1 || n == 0 && err != nil, "%s ran a task %d times and returned %v", c.name, n, err)
				}
				assert.True(t, err != nil || failing >= len(fns), "%s lost a failure", c.name)
			})
		}
	})
}

func TestKeyedRacesWithCancellationAndTheEndOfThePool(t *testing.T) {
	raceRounds(t, func(t *testing.T, r *raceRound) {
		const producers, keys = 3, 3
		k := executor.NewKeyed[int](r.s.Pool, 1+r.random.IntN(8))
		var latest [keys][producers]int // no lock: the race detector sees two tasks of a key overlap
		var accepted atomic.Uint64
		var submitters sync.WaitGroup
		for producer := range producers {
			submitters.Go(func() {
				for n := 1; n <= 30; n++ {
					key := n / 2 % keys
					ctx, cancel := context.WithCancel(r.ctx)
					t.Cleanup(cancel)
					if k.ExecuteContext(ctx, key, func(context.Context) {
						r.ran()
						assert.Less(t, latest[key][producer], n)
						latest[key][producer] = n
					}) == nil {
						accepted.Add(1)
					}
					if n%3 == 0 {
						cancel()
					}
				}
			})
		}
		submitters.Wait()
		assert.Equal(t, accepted.Load(), requireBalanced(t, r.s.Pool).Accepted)
	})
}

func TestCancelRacesWithFallingDue(t *testing.T) {
	raceRounds(t, func(t *testing.T, r *raceRound) {
		for range 20 {
			delay := time.Duration(r.random.IntN(3))
			r.callers.Go(func() {
				runs := 0
				job, err := r.s.Schedule(r.ctx, delay, acting(func() { runs++; r.ran() }))
				if err != nil {
					return
				}
				time.Sleep(delay)
				prevented := job.Cancel()
				<-job.Done()
				assert.Equal(t, job.Err() == nil, runs == 1, "%d runs, and Err is %v", runs, job.Err())
				assert.False(t, prevented && !errors.Is(job.Err(), context.Canceled), "Cancel won, and Err is %v", job.Err())
			})
		}
	})
}

func TestCancelRacesWithRearming(t *testing.T) {
	raceRounds(t, func(t *testing.T, r *raceRound) {
		for range 8 {
			lifetime := time.Duration(r.random.IntN(8))
			r.callers.Go(func() {
				runs := 0
				job, err := r.s.ScheduleAtFixedRate(r.ctx, 0, 1, acting(func() { runs++; r.ran() }))
				if err != nil {
					return
				}
				time.Sleep(lifetime)
				job.Cancel()
				<-job.Done()
				atEnd := runs
				assert.Error(t, job.Err())
				time.Sleep(time.Second)
				assert.Equal(t, atEnd, runs)
				assert.LessOrEqual(t, runs, int(lifetime)+1)
			})
		}
	})
}

func TestShutdownNowRacesWithTheFailureItCausesInAGroup(t *testing.T) {
	const held = 200
	for range scaled(300) {
		p, added := newFixed(t, 1), make(chan struct{})
		g := executor.NewGroup(p)
		g.SetLimit(1)
		g.Go(t.Context(), func(ctx context.Context) error {
			for range held {
				g.Go(ctx, succeed)
			}
			close(added)
			for ctx.Err() == nil { // polling learns of the stop sooner than Done does
				runtime.Gosched()
			}
			return ctx.Err()
		})
		<-added
		require.Equal(t, held, len(p.ShutdownNow()))
		require.ErrorIs(t, g.Wait(t.Context()), executor.ErrStopped)
	}
}
