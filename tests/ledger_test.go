package tests

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// A ledger counts the runs of a pool's tasks, so that a race can be audited once it is over.
// If the ledger makes the submissions itself, it has a line for each.
type ledger struct {
	pool    *executor.Pool
	lines   []ledgerLine
	next    atomic.Int32
	runs    atomic.Int32     // This counts the runs that have no line.
	meddle  bool             // This makes it cancel some tasks, by context or by future.
	onEntry func(number int) // This is called before each submission.
	onRun   func(number int) // This is called by each of those runs.
	// handedBack is the number of tasks that ShutdownNow returned and the test then ran.
	handedBack atomic.Int32
}

type ledgerLine struct {
	runs      atomic.Int32
	err       error
	future    *executor.Future[int]
	prevented bool // This says that Cancel returned true.
}

func newLedger(p *executor.Pool, tasks int) *ledger {
	return &ledger{pool: p, lines: make([]ledgerLine, tasks), onEntry: func(int) {}, onRun: func(int) {}}
}

// ran enters a run of a task that the ledger did not submit.
func (l *ledger) ran() { l.onRun(int(l.runs.Add(1))) }

// watchStats reads Stats a number of times as tasks move, and checks that the gauges are sane and that no total falls.
func (l *ledger) watchStats(t *testing.T, times int) {
	totals := func(s executor.Stats) []uint64 {
		return []uint64{s.Accepted, s.Completed, s.Panicked, s.Discarded, s.Canceled, s.Rejected, uint64(s.Largest)}
	}
	earlier := l.pool.Stats()
	for range times {
		s := l.pool.Stats()
		sane := min(s.Workers, s.Active, s.Idle, s.Queued, s.Delayed, s.Blocked) >= 0 &&
			s.Active == s.Workers-s.Idle && s.Workers <= s.Largest && s.Largest <= s.Max &&
			s.Completed+s.Discarded+s.Canceled <= s.Accepted
		for i, total := range totals(s) {
			sane = sane && total >= totals(earlier)[i]
		}
		if !sane {
			t.Errorf("%+v\nthen %+v", earlier, s)
		}
		earlier = s
		runtime.Gosched()
	}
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
	accepted, runs := 0, int(l.runs.Load())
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
	if len(l.lines) > 0 {
		require.EqualValues(t, accepted, s.Accepted, "%+v", s)
		require.EqualValues(t, len(l.lines)-accepted, s.Rejected, "%+v", s)
	}
	require.EqualValues(t, runs-int(l.handedBack.Load()), s.Completed, "%+v", s)
	require.Zero(t, s.Queued+s.Delayed+s.Blocked, "%+v", s)
	return s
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
