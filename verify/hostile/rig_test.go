package hostile

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/verify/internal/rounds"
)

// A rig is one round's pool and ledger. Only the round's own goroutine plans: it alone uses rng and
// adds entries.
type rig struct {
	shape
	t         *testing.T
	rng       *rand.Rand
	pool      *executor.Pool
	scheduler *executor.ScheduledPool
	entries   []*entry
	outage    outage
	throttle  *throttle
	began     time.Time
	calm      bool // whether callers and tasks leave all the yielding to the pool

	actors       atomic.Int32 // goroutines of race that have not finished
	running      atomic.Int32 // tasks that occupy a worker
	waits        atomic.Int32 // waits in progress that may lend a task's place
	ceiling      atomic.Int32 // the most that running may reach
	onCallers    atomic.Int32 // calls of CallerRuns in progress
	runningLoose atomic.Bool
	racing       atomic.Bool // InvokeAny has been called, so the descendants of its losers may be cancelled

	closing, closed   atomic.Bool // a shutdown has been called; it has closed admission
	stopping, stopped atomic.Bool // the same for ShutdownNow

	rejections, withdrawals, handedBack atomic.Uint64
	before, after, dropped, terminated  atomic.Uint64 // calls of hooks
	setUps, cleanUps, crashReports      atomic.Uint64

	forkedByCall atomic.Bool // The function of a Call does not run once it has been handed back.

	mu    sync.Mutex
	loose []func() // of detached tasks
}

// With no delay, a pool's patrol races with the calls of each burst, and is over by the silence that follows.
func init() { task.WatchDelay = 0 }

// inRounds plays n rounds, each on a new pool in a bubble of its own, and closes the pool after each.
func inRounds(t *testing.T, n int, newShape func(*rand.Rand) shape, round func(*rig)) {
	rounds.Run(t, n, func(t *testing.T, rng *rand.Rand) {
		crew.Spell = rounds.Pick(rng, time.Hour, -1) // The fake clock stands still while a worker is on its way.
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, rng, newShape(rng), rng.IntN(3) == 0)
			round(r)
			r.finish()
		})
	})
}

func newRig(t *testing.T, rng *rand.Rand, s shape, calm bool) *rig {
	r := &rig{shape: s, t: t, rng: rng, calm: calm, began: time.Now()}
	r.throttle = newThrottle(s.verdicts, r.errorf)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("pool: %+v", r.shape)
		}
	})
	r.open()
	return r
}

// neighbor returns a second pool for the round, with a ledger of its own. The round must finish it.
func (r *rig) neighbor(s shape) *rig { return newRig(r.t, r.rng, s, r.calm) }

func (r *rig) open() {
	r.ceiling.Store(int32(r.max))
	opts := []executor.Option{executor.WithQueue(r.newQueue()), executor.WithKeepAlive(r.keepAlive), executor.WithErrorHandler(r.handle)}
	add := func(wanted bool, opt executor.Option) {
		if wanted {
			opts = append(opts, opt)
		}
	}
	add(r.policy != abort, executor.WithPolicy(r.decide))
	add(r.plainBlock, executor.WithPolicy(executor.Block))
	add(r.coreTimeout, executor.WithCoreTimeout())
	add(r.growFirst, executor.WithGrowFirst())
	opts = append(opts, r.governorOptions(r.throttle)...)
	add(r.setup, executor.WithWorkerSetup(r.setUp))
	add(r.hooks, executor.WithHooks(executor.Hooks{BeforeExecute: r.counting(&r.before), AfterExecute: r.counting(&r.after), Dropped: r.counting(&r.dropped)}))
	add(true, executor.WithHooks(executor.Hooks{Terminated: r.onTerminated}))
	var err error
	switch {
	case r.scheduled:
		r.scheduler, err = executor.NewScheduled(r.max, opts...)
		require.NoError(r.t, err)
		r.pool = r.scheduler.Pool
		err = r.pool.Resize(r.core, r.max)
	case r.single:
		r.pool, err = executor.NewSingle(opts...)
	default:
		r.pool, err = executor.New(r.core, r.max, opts...)
	}
	require.NoError(r.t, err)
}

// counting returns a hook that counts its calls.
func (r *rig) counting(calls *atomic.Uint64) func(executor.TaskInfo) {
	return func(executor.TaskInfo) {
		rounds.Yield(int(calls.Add(1) % 3))
		if r.terminated.Load() > 0 {
			r.errorf("a task's hook ran after termination")
		}
	}
}

func (r *rig) decide(p *executor.Pool, t executor.Task) error {
	switch r.policy {
	case callerRuns:
		r.onCallers.Add(1)
		defer r.onCallers.Add(-1)
		defer r.vacate()()
		return executor.CallerRuns(p, t)
	case discard:
		return executor.Discard(p, t)
	case discardOldest:
		return executor.DiscardOldest(p, t)
	case detach:
		r.keep(t)
		return nil
	}
	return executor.Block(p, t)
}

func (r *rig) mayDiscard() bool {
	return r.policy == discard || r.policy == discardOldest || r.policy == detach
}

func (r *rig) keep(t executor.Task) {
	run := t.Detach()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.loose = append(r.loose, run)
}

func (r *rig) handle(err error) {
	switch panicked := new(executor.PanicError); {
	case errors.Is(err, errSetUp):
		r.outage.reports.Add(1)
	case errors.Is(err, errThrottle):
	case errors.As(err, &panicked) && !errors.Is(err, errTask):
		r.errorf("a panic that no task planned: %v\n%s", err, panicked.Stack)
	case errors.As(err, &panicked), errors.Is(err, executor.ErrGoexit):
		r.crashReports.Add(1)
	case errors.Is(err, errTask), isEndOfContext(err), errors.Is(err, executor.ErrDiscarded):
	default:
		r.errorf("the error handler got %v", err)
	}
}

func (r *rig) onTerminated() {
	r.terminated.Add(1)
	r.throttle.noteTermination()
	if r.running.Load() > 0 || r.setUps.Load() != r.cleanUps.Load() {
		r.errorf("the pool terminated with %d tasks running, %d set-ups and %d clean-ups", r.running.Load(), r.setUps.Load(), r.cleanUps.Load())
	}
}

func (r *rig) occupy() {
	if running, ceiling := r.running.Add(1), r.ceiling.Load(); running > ceiling {
		r.errorf("%d tasks ran at once on at most %d workers", running, ceiling)
	}
}

// vacate allows for a task that the caller may run on its own goroutine, until the result is called.
func (r *rig) vacate() (undo func()) {
	r.running.Add(-1)
	return func() { r.running.Add(1) }
}

// errorf may be called from any goroutine.
func (r *rig) errorf(format string, args ...any) {
	r.t.Helper()
	r.t.Errorf(format, args...)
}

// must ends the round unless ok. It is for the round's own goroutine.
func (r *rig) must(ok bool, format string, args ...any) {
	if !ok {
		r.t.Helper()
		r.t.Fatalf("%s\nledger: %+v\nstats: %+v", fmt.Sprintf(format, args...), r.tally(), r.pool.Stats())
	}
}

func (r *rig) someYields() int {
	if r.calm {
		return 0
	}
	return rounds.Pick(r.rng, 0, 0, 0, 1, 2, r.rng.IntN(12))
}

// A script is what one goroutine does, in order.
type script []func()

// race starts a goroutine for each script.
func (r *rig) race(scripts ...script) {
	r.rng.Shuffle(len(scripts), func(i, j int) { scripts[i], scripts[j] = scripts[j], scripts[i] })
	for _, steps := range scripts {
		yields := make([]int, len(steps))
		for i := range yields {
			yields[i] = r.someYields()
		}
		r.actors.Add(1)
		go func() {
			defer r.actors.Add(-1)
			for i, step := range steps {
				rounds.Yield(yields[i])
				step()
			}
		}()
	}
}

// lagging returns a script that takes its steps a little later than the others.
func (r *rig) lagging(mostYields int, steps ...func()) script {
	yields := r.rng.IntN(mostYields + 1)
	return slices.Concat(script{func() { rounds.Yield(yields) }}, steps)
}

// oneIn returns the steps for one round in n, and otherwise none.
func (r *rig) oneIn(n int, steps script) script {
	if r.rng.IntN(n) > 0 {
		return nil
	}
	return steps
}

// resizeTo returns a step that resizes the pool. The higher of the two maxima binds from now on.
func (r *rig) resizeTo(core, size int) func() {
	r.ceiling.Store(max(r.ceiling.Load(), int32(size)))
	return func() {
		if err := r.pool.Resize(core, size); err != nil {
			r.errorf("Resize: %v", err)
		}
	}
}

// shutDown begins a shutdown, and does not wait.
func (r *rig) shutDown() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	r.closing.Store(true)
	_ = r.pool.Shutdown(ended)
	r.closed.Store(true)
}

func (r *rig) stop() {
	r.closing.Store(true)
	r.stopping.Store(true)
	for _, t := range r.pool.ShutdownNow() {
		r.handedBack.Add(1)
		r.keep(t)
	}
	r.closed.Store(true)
	r.stopped.Store(true)
}

// maybeShutdown returns, for one round in three, a script that ends the pool in the midst of the others.
func (r *rig) maybeShutdown() script {
	return r.oneIn(3, r.lagging(40, rounds.Pick(r.rng, r.shutDown, r.stop)))
}
