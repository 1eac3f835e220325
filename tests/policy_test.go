package tests

import (
	"context"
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

func TestUsersPolicyGetsThePoolAndTheTask(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		ctx := context.WithValue(t.Context(), requestKey, "r1")
		submitter := goroutineID()
		var p *executor.Pool
		p, _ = fullPool(t, kind, func(asker *executor.Pool, task executor.Task) error {
			assert.Same(t, p, asker)
			assert.Same(t, ctx, task.Context())
			assert.Equal(t, 4, task.Priority())
			assert.Equal(t, submitter, goroutineID())
			callEverything(t, p)
			return errBoom
		})
		_, err := executor.Submit(ctx, p, calling(mustNotRun(t)), executor.Priority(4))
		assert.ErrorIs(t, err, errBoom)
		assert.EqualValues(t, 1, p.Stats().Rejected)
	})
}

func TestPolicyThatOnlyLogsDiscards(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, func(*executor.Pool, executor.Task) error { return nil })
		assert.ErrorIs(t, settledErr(t, submit(t, p, calling(mustNotRun(t)))), executor.ErrDiscarded)
		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Discarded)
	})
}

func TestPolicysPanicGoesToTheSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, func(*executor.Pool, executor.Task) error { panic(errBoom) }, ignoreErrors())
		var panicErr *executor.PanicError
		require.ErrorAs(t, p.Execute(mustNotRun(t)), &panicErr)
		assert.Equal(t, errBoom, panicErr.Value)
		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Rejected)
	})
}

func TestGoexitInAPolicyLeavesThePoolSound(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, func(*executor.Pool, executor.Task) error { runtime.Goexit(); return nil }, ignoreErrors())
		assert.False(t, survives(func() { _ = p.Execute(mustNotRun(t)) }))
		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Accepted)
		assert.NoError(t, p.Close())
	})
}

func TestPolicysFailureAfterDisposalGoesToTheHandler(t *testing.T) {
	for name, tc := range disposals {
		for failure, fail := range map[string]func(){"error": noop, "panic": explode} {
			bubble(t, name+"/"+failure, func(t *testing.T) {
				handler, errs := collectErrors()
				p, g := fullPool(t, boundedKinds[0], func(p *executor.Pool, task executor.Task) error {
					assert.NoError(t, tc.dispose(p, task))
					fail()
					return errBoom
				}, handler)
				var runs atomic.Int32
				f := submit(t, p, calling(func() { runs.Add(1) }))
				assertReported(t, errs, errBoom)

				g.open()
				assert.Zero(t, requireBalanced(t, p).Rejected)
				assert.Equal(t, tc.runs, runs.Load())
				assert.True(t, isClosed(f.Done()))
			})
		}
	}
}

func TestPolicyDisposesOfItsTaskOnce(t *testing.T) {
	for firstName, first := range disposals {
		for secondName, second := range disposals {
			bubble(t, firstName+" then "+secondName, func(t *testing.T) {
				var discarded uint64
				p, g := fullPool(t, boundedKinds[0], func(p *executor.Pool, task executor.Task) error {
					assert.NoError(t, first.dispose(p, task))
					discarded = p.Stats().Discarded
					return second.dispose(p, task)
				}, ignoreErrors())
				var runs atomic.Int32
				require.NoError(t, p.Execute(func() { runs.Add(1) }))

				g.open()
				s := requireBalanced(t, p)
				assert.Equal(t, first.runs, runs.Load())
				assert.EqualValues(t, 4, s.Accepted)
				assert.Equal(t, discarded, s.Discarded)
			})
		}
	}
}

func TestTaskKeptPastThePolicyCallNeverRuns(t *testing.T) {
	for name, tc := range disposals {
		for outcome, verdict := range map[string]error{"refused": errBoom, "discarded": nil} {
			bubble(t, name+"/"+outcome, func(t *testing.T) {
				var kept executor.Task
				p, g := fullPool(t, boundedKinds[0], func(_ *executor.Pool, task executor.Task) error {
					kept = task
					return verdict
				})
				require.ErrorIs(t, p.Execute(mustNotRun(t)), verdict)
				before := p.Stats()
				_ = tc.dispose(p, kept)
				assert.Equal(t, before, p.Stats())
				g.open()
				requireBalanced(t, p)
			})
		}
	}
}

func TestPolicyMayFallBackFromOneBuiltInToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, g := saturatedPool(t, func(p *executor.Pool, task executor.Task) error {
			assert.ErrorIs(t, executor.Abort(p, task), executor.ErrSaturated)
			assert.ErrorIs(t, executor.Block(p, task), context.DeadlineExceeded)
			return executor.Discard(p, task)
		})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		assert.ErrorIs(t, settledErr(t, f), executor.ErrDiscarded)
		g.open()
		assert.Zero(t, requireBalanced(t, p).Rejected)
	})
}

func TestPolicyCannotGiveItsTaskToAnotherPool(t *testing.T) {
	for _, name := range []string{"CallerRuns", "Discard", "DiscardOldest", "Block"} {
		bubble(t, name, func(t *testing.T) {
			other := newFixed(t, 1)
			p, g := saturatedPool(t, func(_ *executor.Pool, task executor.Task) error { return builtInPolicies[name](other, task) })
			assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrInvalid)
			g.open()
			requireBalanced(t, p)
			assert.Zero(t, requireBalanced(t, other).Accepted)
		})
	}
}

func TestNothingStartsWhenThePoolEndsDuringThePolicyCall(t *testing.T) {
	for _, name := range []string{"CallerRuns", "Discard", "DiscardOldest", "Block"} {
		bubble(t, name, func(t *testing.T) {
			asked := newGate(t)
			p, g := fullPool(t, boundedKinds[0], func(p *executor.Pool, task executor.Task) error {
				asked.wait()
				return builtInPolicies[name](p, task)
			})
			submitted := executeInBackground(p, mustNotRun(t))
			assertBlocked(t, submitted)
			beginShutdown(p)
			g.open()
			synctest.Wait()
			asked.open()
			assert.ErrorIs(t, returned(t, submitted), executor.ErrShutdown)
			requireBalanced(t, p)
		})
	}
}

func TestTaskWhoseContextEndsOnItsWayToTheQueueIsCancelled(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		ctx, cancel := context.WithCancel(t.Context())
		p, _ := fullPool(t, kind, func(p *executor.Pool, task executor.Task) error {
			cancel()
			synctest.Wait()
			return executor.DiscardOldest(p, task)
		})
		f, err := executor.Submit(ctx, p, calling(mustNotRun(t)))
		require.NoError(t, err)
		synctest.Wait()
		assert.Equal(t, context.Canceled, settledErr(t, f))
		assert.Equal(t, 1, p.Stats().Queued)
	})
}

func TestTaskLeftBlockingOnAnotherGoroutineStillEnds(t *testing.T) {
	for name, end := range map[string]func(scene, *gate){
		"room":     func(_ scene, g *gate) { g.open() },
		"context":  func(s scene, _ *gate) { s.cancel(nil) },
		"shutdown": func(s scene, _ *gate) { beginShutdown(s.pool) },
	} {
		bubble(t, name, func(t *testing.T) {
			p, g := saturatedPool(t, func(p *executor.Pool, task executor.Task) error {
				assertBlocked(t, inBackground(func() error { return executor.Block(p, task) }))
				return nil
			})
			ctx, cancel := context.WithCancelCause(t.Context())
			f, err := executor.Submit(ctx, p, returning(1))
			require.NoError(t, err)
			end(scene{p, f, cancel}, g)
			synctest.Wait()
			assert.Equal(t, name == "room", settledErr(t, f) == nil)
			g.open()
			requireBalanced(t, p)
		})
	}
}

// detachingPool is a saturated pool whose policy detaches each task and sends it on the channel.
func detachingPool(t *testing.T, opts ...executor.Option) (*executor.Pool, *gate, <-chan func()) {
	detached := make(chan func(), 1)
	p, g := saturatedPool(t, func(_ *executor.Pool, task executor.Task) error {
		detached <- task.Detach()
		return nil
	}, opts...)
	return p, g, detached
}

func TestDetachedTask(t *testing.T) {
	bubble(t, "counts as discarded and settles when it has run", func(t *testing.T) {
		p, g, detached := detachingPool(t)
		f, err := executor.Submit(context.WithValue(t.Context(), requestKey, "r1"), p, func(ctx context.Context) (any, error) {
			return ctx.Value(requestKey), ctx.Err()
		})
		require.NoError(t, err)
		g.open()
		require.NoError(t, p.Close(), "the pool does not wait for it")
		assert.False(t, isClosed(f.Done()))

		(<-detached)()
		assert.Equal(t, "r1", valueOf(t, f))
		s := requireBalanced(t, p)
		assert.EqualValues(t, 1, s.Discarded)
		assert.EqualValues(t, 1, s.Completed)
	})
	bubble(t, "runs at most once", func(t *testing.T) {
		p, _, detached := detachingPool(t)
		var runs atomic.Int32
		require.NoError(t, p.Execute(func() { runs.Add(1) }))
		run := <-detached
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(run)
		}
		callers.Wait()
		assert.EqualValues(t, 1, runs.Load())
	})
	bubble(t, "settles on Cancel and then never runs", func(t *testing.T) {
		p, g, detached := detachingPool(t)
		f := submit(t, p, calling(mustNotRun(t)))
		assert.True(t, f.Cancel())
		assert.ErrorIs(t, settledErr(t, f), context.Canceled)
		(<-detached)()
		g.open()
		assert.Zero(t, requireBalanced(t, p).Canceled, "it was counted as discarded")
	})
	bubble(t, "is interrupted by Cancel while it runs", func(t *testing.T) {
		p, _, detached := detachingPool(t)
		f := submit(t, p, yielding(0, windingDown(0)))
		go (<-detached)()
		synctest.Wait()
		assert.False(t, f.Cancel())
		synctest.Wait()
		assert.ErrorIs(t, settledErr(t, f), context.Canceled)
	})
	eachMishap(t, func(t *testing.T, m mishap) {
		p, _, detached := detachingPool(t, ignoreErrors())
		f := submit(t, p, calling(m.happen))
		survives(<-detached)
		assert.ErrorIs(t, settledErr(t, f), m.err)
	})
}

func TestPolicyCanSpillIntoAnotherPool(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		overflow := newFixed(t, 1)
		p, _ := saturatedPool(t, func(_ *executor.Pool, task executor.Task) error { return overflow.Execute(task.Detach()) })
		assert.Equal(t, 7, valueOf(t, submit(t, p, returning(7))))
		assert.EqualValues(t, 1, requireBalanced(t, overflow).Completed)
	})
}
