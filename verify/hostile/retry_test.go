package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// No round lasts for this pause, so only a cancellation or a shutdown can end it.
const endlessPause = 1000 * time.Hour

// A retried is one submission with Retry. It has an entry for each attempt, and all but the last fail.
type retried struct {
	rig      *rig
	attempts []*entry
	pause    time.Duration
	timed    bool // This says that each attempt which fails holds until its Timeout.
	cutShort atomic.Bool

	// These are plain, so that the race detector checks that each attempt comes after the one before.
	started  int
	failedAt time.Time
}

func (r *rig) newRetried(pause time.Duration, last ending) *retried {
	rt := &retried{rig: r, pause: pause, timed: r.rng.IntN(3) == 0}
	var gate chan struct{}
	if rt.timed {
		gate = make(chan struct{})
	}
	rt.attempts = append(r.newEntries(1+r.rng.IntN(3), gate, fails), r.newEntry(last))
	for _, e := range rt.attempts {
		e.answer.Store(untold)
	}
	return rt
}

func (rt *retried) last() *entry { return rt.attempts[len(rt.attempts)-1] }

func (rt *retried) options() []executor.TaskOption {
	opts := []executor.TaskOption{executor.Retry(func(attempt int, err error) (time.Duration, bool) {
		if attempt != rt.started || !errors.Is(err, errTask) {
			rt.rig.errorf("attempt %d was reported as %d, with %v", rt.started, attempt, err)
		}
		rt.failedAt = time.Now()
		return rt.pause, attempt < len(rt.attempts)
	})}
	if rt.timed {
		opts = append(opts, executor.Timeout(tick))
	}
	return opts
}

func (rt *retried) run(ctx context.Context) (int, error) {
	e := rt.attempts[rt.started]
	if rt.started++; !rt.rig.runningLoose.Load() {
		if rt.started > 1 && time.Since(rt.failedAt) < rt.pause {
			rt.rig.errorf("task %d started before the pause was over", e.id)
		}
		if deadline, _ := ctx.Deadline(); rt.timed && time.Until(deadline) != tick {
			rt.rig.errorf("task %d started with %v of its time left", e.id, time.Until(deadline))
		}
	}
	return e.run(ctx)
}

func (rt *retried) runForError(ctx context.Context) error {
	_, err := rt.run(ctx)
	return err
}

func (rt *retried) unstarted() []*entry {
	return slices.DeleteFunc(slices.Clone(rt.attempts), func(e *entry) bool { return e.runs.Load() > 0 })
}

// forbid lets no attempt start from now on, but for the given number.
func (rt *retried) forbid(but int) {
	rest := rt.unstarted()
	for _, e := range rest[min(but, len(rest)):] {
		e.tooLate.Store(true)
	}
}

// cut calls cancel. Afterwards only an attempt that a worker had taken may start.
func (rt *retried) cut(cancel func()) {
	rt.cutShort.Store(true)
	cancel()
	rt.forbid(1)
}

func (rt *retried) cancelFuture(f *executor.Future[int]) {
	rt.cut(func() {
		if f.Cancel() {
			if rt.forbid(0); !isClosed(f.Done()) {
				rt.rig.errorf("the future of task %d had not settled when Cancel returned true", rt.attempts[0].id)
			}
		}
	})
}

// checkResult compares what a wait has reported with the latest attempt.
func (rt *retried) checkResult(value int, err error) {
	r, left := rt.rig, len(rt.unstarted())
	if rt.forbid(0); slices.ContainsFunc(rt.attempts, (*entry).isRunning) && !r.runningLoose.Load() {
		r.errorf("task %d had a result, %v, while an attempt was running", rt.attempts[0].id, err)
	}
	switch {
	case left == 0:
		rt.last().checkResult(value, err)
	case errors.Is(err, errTask) && left < len(rt.attempts) && (rt.cutShort.Load() || r.closing.Load()),
		isEndOfContext(err) && (rt.cutShort.Load() || r.stopping.Load()),
		errors.Is(err, executor.ErrStopped) && r.stopping.Load(),
		errors.Is(err, executor.ErrDiscarded) && r.mayDiscard(),
		errors.Is(err, executor.ErrShutdown) && left == len(rt.attempts) && r.closing.Load():
	default:
		r.errorf("task %d gave %d, %v with %d attempts to go", rt.attempts[0].id, value, err, left)
	}
}

// outlastPauses lets time pass until the pool is idle, which it must be long before an endless pause is over.
func (r *rig) outlastPauses() {
	r.t.Helper()
	for step, slept := tick, time.Duration(0); slept < time.Minute; step = max(tick, slept/4).Truncate(tick) {
		if s := r.rest(); r.actors.Load() == 0 && s.Active+s.Queued+s.Delayed == 0 {
			break
		}
		time.Sleep(step)
		slept += step
	}
	r.idle()
}

// afterTicks returns a script that takes its steps just as some pause or time limit may end.
func (r *rig) afterTicks(steps ...func()) script {
	d := time.Duration(r.rng.IntN(3)) * tick
	return slices.Concat(script{func() { time.Sleep(d) }}, r.lagging(20, steps...))
}

func (r *rig) maybeShutdownAfterTicks() script {
	return r.oneIn(3, r.afterTicks(rounds.Pick(r.rng, r.shutDown, r.stop)))
}

// A retryWay submits rt, and returns a function that cancels it and one that waits for its result.
type retryWay func(rt *retried) (cancel, await func())

func awaitRetried(rt *retried, f *executor.Future[int], err error) func() {
	return func() {
		if err != nil {
			rt.checkResult(0, err)
		} else {
			rt.checkResult(f.Get(context.Background()))
		}
	}
}

func (r *rig) retryWays() []retryWay {
	keyed := executor.NewKeyed[int](r.pool, 2)
	return []retryWay{
		func(rt *retried) (cancel, await func()) {
			f, err := executor.Submit(context.Background(), r.pool, rt.run, rt.options()...)
			return func() { rt.cancelFuture(f) }, awaitRetried(rt, f, err)
		},
		func(rt *retried) (cancel, await func()) {
			f, err := executor.SubmitKeyed(context.Background(), keyed, rt.last().id%2, rt.run, rt.options()...)
			return func() { rt.cancelFuture(f) }, awaitRetried(rt, f, err)
		},
		func(rt *retried) (cancel, await func()) {
			ctx, end := context.WithCancel(context.Background())
			f, err := executor.Submit(ctx, r.pool, rt.run, rt.options()...)
			return func() { rt.cut(end) }, awaitRetried(rt, f, err)
		},
		func(rt *retried) (cancel, await func()) {
			g := executor.NewGroup(r.pool)
			g.Go(context.Background(), rt.runForError, rt.options()...)
			return func() { rt.cut(func() { g.SetLimit(0) }) }, func() {
				if err := g.Wait(context.Background()); errors.Is(err, executor.ErrInvalid) {
					rt.forbid(0)
				} else {
					rt.checkResult(rt.last().id, err)
				}
			}
		},
	}
}

// The canceller comes as an attempt ends, as the next is on its way in, or as that falls due. One that misses leaves
// an endless pause behind.
func TestCancelAndShutdownRaceAttempts(t *testing.T) {
	newShape := func(rng *rand.Rand) shape { return anyShape(rng, block, block, callerRuns, discardOldest) }
	inRounds(t, 400, governed(newShape), func(r *rig) {
		ways := r.retryWays()
		scripts := []script{r.maybeShutdownAfterTicks(), r.maybeReadStats()}
		for range 1 + r.rng.IntN(4) {
			rt := r.newRetried(rounds.Pick(r.rng, 0, 0, tick, endlessPause), rounds.Pick(r.rng, succeeds, fails, panics))
			var cancel, await func()
			way := rounds.Pick(r.rng, ways...)
			steps := script{func() { cancel, await = way(rt) }}
			if rt.pause == endlessPause || r.rng.IntN(2) == 0 {
				steps = append(steps, r.afterTicks(func() { cancel() })...)
			}
			scripts = append(scripts, append(steps, func() { await() }))
		}
		r.race(scripts...)
		r.outlastPauses()
	})
}

// Between two attempts a task has no marks in its family, so the next must find out that an ancestor was cancelled.
func TestCancelReachesDescendantBetweenAttempts(t *testing.T) {
	inRounds(t, 300, ample, func(r *rig) {
		root := r.newEntries(1, make(chan struct{}), succeeds)[0]
		rt := r.newRetried(rounds.Pick(r.rng, 0, endlessPause), succeeds)
		submit := func(ctx context.Context) { _, _ = executor.Submit(ctx, r.pool, rt.run, rt.options()...) }
		if root.during = submit; r.rng.IntN(2) == 0 {
			middle := r.newUntold(1)[0]
			middle.during = submit
			root.during = func(ctx context.Context) { _, _ = executor.Submit(ctx, r.pool, middle.run) }
		}
		r.race(append(script{func() { _ = root.submit() }}, r.afterTicks(func() { rt.cut(root.cancelFuture) })...))
		r.outlastPauses()
	})
}

// A retriedFork submits tasks with a running task's context, and waits for them.
type retriedFork func(ctx context.Context, children []*retried) error

func (r *rig) retriedForks() []retriedFork {
	type future = *executor.Future[int]
	byFutures := func(submit func(context.Context, *retried) (future, error), await func(context.Context, []future) error) retriedFork {
		return func(ctx context.Context, children []*retried) error {
			var futures []future
			for _, rt := range children {
				f, err := submit(ctx, rt)
				if err != nil {
					return err
				}
				futures = append(futures, f)
			}
			return await(ctx, futures)
		}
	}
	plainly := func(ctx context.Context, rt *retried) (future, error) {
		return executor.Submit(ctx, r.pool, rt.run, rt.options()...)
	}
	keyed := executor.NewKeyed[int](r.pool, 1+r.rng.IntN(3))
	keyed.SetLimit(1 + r.rng.IntN(2))
	byKey := func(ctx context.Context, rt *retried) (future, error) {
		return executor.SubmitKeyed(ctx, keyed, 0, rt.run, rt.options()...)
	}
	lastFirst := func(ctx context.Context, futures []future) (errs error) {
		for _, f := range slices.Backward(futures) {
			_, err := f.Get(ctx)
			errs = errors.Join(errs, err)
		}
		return errs
	}
	asCompleted := func(ctx context.Context, futures []future) (errs error) {
		for f, err := range executor.AsCompleted(ctx, futures...) {
			if err == nil {
				_, err = f.Get(ctx)
			}
			errs = errors.Join(errs, err)
		}
		return errs
	}
	limit := rounds.Pick(r.rng, -1, 1, 2)
	inGroup := func(ctx context.Context, children []*retried) error {
		g := executor.NewGroup(r.pool)
		g.SetLimit(limit)
		for _, rt := range children {
			g.Go(ctx, rt.runForError, rt.options()...)
		}
		return g.Wait(ctx)
	}
	byCall := func(ctx context.Context, children []*retried) (errs error) {
		r.forkedByCall.Store(true)
		for _, rt := range children {
			_, err := executor.Call(ctx, r.pool, rt.run, rt.options()...)
			errs = errors.Join(errs, err)
		}
		return errs
	}
	return []retriedFork{
		byFutures(plainly, lastFirst), byFutures(plainly, asCompleted), byFutures(byKey, lastFirst), byFutures(byKey, asCompleted), inGroup, byCall,
	}
}

// Waits have every worker, so each must hear of an attempt that falls due: of its own task, or of one that has the key.
func TestWaitsRunFurtherAttempts(t *testing.T) {
	inRounds(t, 300, governed(lending), func(r *rig) {
		fork := rounds.Pick(r.rng, r.retriedForks()...)
		scripts := []script{r.maybeShutdownAfterTicks()}
		for range r.max {
			parent := r.newEntry(succeeds)
			var children []*retried
			var lasts []*entry
			for range 1 + r.rng.IntN(3) {
				rt := r.newRetried(rounds.Pick(r.rng, 0, tick), succeeds)
				children, lasts = append(children, rt), append(lasts, rt.last())
			}
			parent.during = func(ctx context.Context) { parent.wait(func() { r.checkFork(lasts, fork(ctx, children)) }) }
			scripts = append(scripts, script{func() { _ = parent.submit() }})
		}
		r.race(scripts...)
		r.outlastPauses()
	})
}

// A member that adds another at the limit must not wait for itself, in a later attempt too, when its submitter is long gone.
func TestFurtherAttemptAddsToItsOwnGroup(t *testing.T) {
	inRounds(t, 40, blocking, func(r *rig) {
		g, submitter, added := executor.NewGroup(r.pool), r.newEntry(succeeds), r.newUntold(1)[0]
		g.SetLimit(1)
		rt := r.newRetried(tick, succeeds)
		added.ending = succeeds
		rt.last().during = func(ctx context.Context) { g.Go(ctx, added.runForError) }
		submitter.during = func(ctx context.Context) { submitter.wait(func() { g.Go(ctx, rt.runForError, rt.options()...) }) }
		r.race(script{func() { _ = submitter.submit() }})
		r.outlastPauses()
		r.checkFork([]*entry{rt.last(), added}, g.Wait(context.Background()))
	})
}

// A key that is given up early lets two tasks overlap, and one that is never given up strands the rest.
func TestKeyIsKeptAcrossAttempts(t *testing.T) {
	inRounds(t, 200, governed(blocking), func(r *rig) {
		keyed := executor.NewKeyed[int](r.pool, 1+r.rng.IntN(4))
		scripts := []script{r.maybeShutdownAfterTicks()}
		for key := range 1 + r.rng.IntN(2) {
			var earlier []*retried
			var submits script
			for range 2 + r.rng.IntN(3) {
				rt, ahead := r.newRetried(rounds.Pick(r.rng, 0, tick), rounds.Pick(r.rng, succeeds, fails, panics)), earlier
				rt.attempts[0].during = func(context.Context) {
					for _, other := range ahead {
						if other.forbid(0); slices.ContainsFunc(other.attempts, (*entry).isRunning) {
							r.errorf("task %d started while an earlier one of its key was running", rt.attempts[0].id)
						}
					}
				}
				var f *executor.Future[int]
				var err error
				submitted := make(chan struct{})
				submits = append(submits, func() {
					defer close(submitted)
					f, err = executor.SubmitKeyed(context.Background(), keyed, key, rt.run, rt.options()...)
				})
				earlier, scripts = append(earlier, rt), append(scripts, slices.Concat(
					script{func() { <-submitted }},
					r.oneIn(3, r.afterTicks(func() { rt.cancelFuture(f) })),
					script{func() { awaitRetried(rt, f, err)() }}))
			}
			scripts = append(scripts, submits)
		}
		r.race(scripts...)
		r.outlastPauses()
	})
}
