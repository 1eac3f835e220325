package tests

import (
	"context"
	"errors"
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

// A ledger has a line for every submission, so that a race can be audited once it is over.
type ledger struct {
	pool    *executor.Pool
	lines   []ledgerLine
	next    atomic.Int32
	meddle  bool             // cancel some tasks, by context or by future
	onEntry func(number int) // called before each submission
	// handedBack is the number of tasks that ShutdownNow returned and the test then ran.
	handedBack atomic.Int32
}

type ledgerLine struct {
	runs      atomic.Int32
	err       error
	future    *executor.Future[int]
	prevented bool // Cancel returned true
}

func newLedger(p *executor.Pool, tasks int) *ledger {
	return &ledger{pool: p, lines: make([]ledgerLine, tasks), onEntry: func(int) {}}
}

// submitAll fills in every line, from several goroutines, with every form of submission.
func (l *ledger) submitAll(t *testing.T, submitters int) {
	var group sync.WaitGroup
	for seed := range submitters {
		group.Go(func() {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			for n := int(l.next.Add(1)) - 1; n < len(l.lines); n = int(l.next.Add(1)) - 1 {
				l.onEntry(n)
				l.submit(t.Context(), &l.lines[n], random)
				if random.IntN(8) == 0 {
					runtime.Gosched()
				}
			}
		})
	}
	group.Wait()
}

func (l *ledger) submit(ctx context.Context, line *ledgerLine, random *rand.Rand) {
	quirk := random.IntN(8)
	task := func() {
		line.runs.Add(1)
		if quirk == 0 {
			runtime.Gosched()
		}
	}
	if l.meddle && quirk < 3 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
	}
	switch random.IntN(4) {
	case 0:
		line.err = l.pool.Execute(task)
	case 1:
		line.err = l.pool.ExecuteContext(ctx, func(context.Context) { task() }, executor.Priority(quirk))
	default:
		line.future, line.err = executor.Submit(ctx, l.pool, calling(task))
		if l.meddle && line.err == nil && quirk%2 == 0 {
			line.prevented = line.future.Cancel()
		}
	}
}

// stop calls ShutdownNow and runs what it hands back.
func (l *ledger) stop() {
	for _, task := range l.pool.ShutdownNow() {
		l.handedBack.Add(1)
		task.Detach()()
	}
}

// audit checks, once the pool is quiet, that each submission ended in exactly one way.
func (l *ledger) audit(t *testing.T) executor.Stats {
	t.Helper()
	s := requireBalanced(t, l.pool)
	var accepted, runs int
	for n := range l.lines {
		line := &l.lines[n]
		ran := int(line.runs.Load())
		runs += ran
		if line.err == nil {
			accepted++
		}
		if ran > 1 || ran == 1 && (line.err != nil || line.prevented) {
			require.Failf(t, "wrong number of runs", "task %d ran %d times; submission: %v; prevented: %t", n, ran, line.err, line.prevented)
		}
		if line.future != nil {
			err := settledErr(t, line.future)
			if wantRun := err == nil || errors.Is(err, executor.ErrStopped); wantRun != (ran == 1) {
				require.Failf(t, "the future lies", "task %d ran %d times and its future says %v", n, ran, err)
			}
		}
	}
	require.EqualValues(t, accepted, s.Accepted, "%+v", s)
	require.EqualValues(t, len(l.lines)-accepted, s.Rejected, "%+v", s)
	require.EqualValues(t, runs-int(l.handedBack.Load()), s.Completed, "%+v", s)
	require.Zero(t, s.Queued)
	require.Zero(t, s.Blocked)
	return s
}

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

// interruptAt submits everything, and starts the interruption alongside submission number n.
func (l *ledger) interruptAt(t *testing.T, n int, interruption func()) {
	var interrupter sync.WaitGroup
	l.onEntry = func(number int) {
		if number == n%len(l.lines) {
			interrupter.Go(interruption)
			runtime.Gosched()
		}
	}
	l.submitAll(t, 4)
	interrupter.Wait()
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
		totals := func(s executor.Stats) []uint64 {
			return []uint64{s.Accepted, s.Completed, s.Panicked, s.Discarded, s.Canceled, s.Rejected, uint64(s.Largest)}
		}
		l.meddle = true
		l.onEntry = func(int) {
			earlier, s := l.pool.Stats(), l.pool.Stats()
			sane := min(s.Workers, s.Active, s.Idle, s.Queued, s.Delayed, s.Blocked) >= 0 &&
				s.Active == s.Workers-s.Idle && s.Workers <= s.Largest && s.Largest <= s.Max
			for i, total := range totals(s) {
				sane = sane && total >= totals(earlier)[i]
			}
			if !sane {
				t.Errorf("%+v\nthen %+v", earlier, s)
			}
		}
		l.submitAll(t, 4)
		l.audit(t)
	})
}
