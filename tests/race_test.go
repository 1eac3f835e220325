package tests

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// eachRace runs a race several times for every queue and policy, on pools whose workers come and go.
func eachRace(t *testing.T, rounds int, race func(t *testing.T, l *ledger, round int)) {
	for name, policy := range builtInPolicies {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				for round := range max(scaled(rounds), 2) {
					opts := []executor.Option{kind.option(3), executor.WithPolicy(policy), ignoreErrors()}
					if round%2 == 0 {
						opts = append(opts, executor.WithKeepAlive(0), executor.WithCoreTimeout())
					}
					if round%5 == 4 {
						opts = append(opts, executor.WithGrowFirst())
					}
					if round%7 == 3 {
						opts = append(opts, withWorkerIDs(), new(hookLog).option())
					}
					race(t, newLedger(newPool(t, round%3, 3, opts...), 120), round)
				}
			})
		})
	}
}

func TestSubmissionRacesWithRetirement(t *testing.T) {
	eachRace(t, 10, func(t *testing.T, l *ledger, _ int) {
		l.submitAll(t, 4)
		assert.Zero(t, l.audit(t).Canceled)
	})
}

func TestSubmissionRacesWithCancellation(t *testing.T) {
	eachRace(t, 10, func(t *testing.T, l *ledger, _ int) {
		l.meddle = true
		l.submitAll(t, 4)
		l.audit(t)
	})
}

func TestSubmissionRacesWithShutdown(t *testing.T) {
	eachRace(t, 20, func(t *testing.T, l *ledger, round int) {
		l.meddle = round%4 == 1
		var atTermination executor.Stats
		l.interruptAt(t, round*13, func() {
			assert.NoError(t, l.pool.Close())
			atTermination = l.pool.Stats()
		})
		assert.Equal(t, atTermination.Completed, l.audit(t).Completed, "a task ran after termination")
	})
}

func TestSubmissionRacesWithShutdownNow(t *testing.T) {
	eachRace(t, 20, func(t *testing.T, l *ledger, round int) {
		l.meddle = round%4 == 1
		l.interruptAt(t, round*13, func() {
			var rivals sync.WaitGroup
			rivals.Go(l.stop)
			l.stop()
			rivals.Wait()
		})
		require.NoError(t, l.pool.AwaitTermination(t.Context()))
		if s := l.audit(t); !l.meddle {
			assert.EqualValues(t, l.handedBack.Load(), s.Canceled)
		}
	})
}

func TestSubmissionRacesWithTuning(t *testing.T) {
	eachRace(t, 10, func(t *testing.T, l *ledger, _ int) {
		l.meddle = true
		l.onEntry = func(n int) {
			switch n % 12 {
			case 0:
				assert.NoError(t, l.pool.Resize(n%5, n%5+1))
			case 3:
				_ = l.pool.SetQueueCapacity(n % 7) // a user's queue refuses
			case 6:
				assert.NoError(t, l.pool.SetKeepAlive(time.Duration(n%24/12)))
			case 9:
				l.pool.Prestart()
			}
		}
		l.submitAll(t, 4)
		assert.LessOrEqual(t, l.audit(t).Largest, 5)
	})
}

func TestLongBacklogRacesWithCancellation(t *testing.T) {
	eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
		l := newLedger(newPool(t, 2, 2, kind.option(2000), executor.WithPolicy(executor.Block), ignoreErrors()), bulk(60_000))
		l.meddle = true
		l.submitAll(t, 16)
		l.audit(t)
	})
}

func TestStatsStaySaneUnderLoad(t *testing.T) {
	eachRace(t, 4, func(t *testing.T, l *ledger, _ int) {
		l.meddle = true
		l.onEntry = func(int) { l.watchStats(t, 1) }
		l.submitAll(t, 4)
		l.audit(t)
	})
}

// raceRounds runs many short rounds in which the callers race with each other, with their
// contexts and with the end of the pool. The fake clock turns a lost wake-up into a failure.
func raceRounds(t *testing.T, round func(t *testing.T, r *raceRound)) {
	for seed := range uint64(scaled(300)) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			kind := allKinds[random.IntN(len(allKinds))]
			s := newScheduler(t, 1+random.IntN(3), kind.option(1+random.IntN(4)), executor.WithPolicy(executor.Block), ignoreErrors())
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r := &raceRound{ledger: newLedger(s.Pool, 0), s: s, ctx: ctx, random: random}
			cue, cueAt := newGate(t), 1+random.IntN(40)
			r.onRun = func(number int) {
				if number == cueAt {
					cue.open()
				}
				runtime.Gosched()
			}
			end := []func(){noop, cancel, func() { beginShutdown(s.Pool) }, func() { s.ShutdownNow() }}[seed%4]
			r.callers.Go(func() {
				select {
				case <-cue.opened:
				case <-time.After(time.Second):
				}
				end()
			})

			r.callers.Go(func() { r.watchStats(t, 50) })
			round(t, r)
			r.callers.Wait()
			require.NoError(t, s.Close())
			r.audit(t)
		})
	}
}

type raceRound struct {
	*ledger
	s       *executor.ScheduledPool
	ctx     context.Context
	random  *rand.Rand // This is for the test's own goroutine.
	callers sync.WaitGroup
}

func TestComposersRaceWithTheEndOfThePool(t *testing.T) {
	// A round counts a task for each action.
	outers, inners := except(submittingComposers, viaFor), except(lendingComposers, viaFor)
	raceRounds(t, func(t *testing.T, r *raceRound) {
		for range 4 {
			c, inner := outers[r.random.IntN(len(outers))], inners[r.random.IntN(len(inners))]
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
