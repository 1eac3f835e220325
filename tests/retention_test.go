package tests

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestSettledFutureAndEndedJobHoldNoContext(t *testing.T) {
	submissions := map[string]func(context.Context, *executor.ScheduledPool) (interface{ Cancel() bool }, error){
		"Submit": func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return executor.Submit(ctx, s.Pool, yielding(0, windingDown(0)))
		},
		"SubmitAfter": func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return executor.SubmitAfter(ctx, s, time.Minute, yielding(0, windingDown(0)))
		},
	}
	for name, schedule := range union(repeaters, oneShot) {
		submissions[name] = func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return schedule(ctx, s, windingDown(0))
		}
	}
	for name, start := range submissions {
		for _, ending := range []string{"Cancel", "context", "ShutdownNow"} {
			bubble(t, name+"/"+ending, func(t *testing.T) {
				s := newScheduler(t, 2, executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) {}}))
				var values tracker
				var kept []interface{ Cancel() bool }
				root, cancel := context.WithCancel(context.Background())
				defer cancel()
				for range 6 { // Two will be running at the end, and the others waiting.
					handle, err := start(context.WithValue(root, requestKey, values.payload()), s)
					require.NoError(t, err)
					kept = append(kept, handle)
				}
				synctest.Sleep(time.Minute)
				require.Equal(t, 6, values.alive())
				switch ending {
				case "Cancel":
					for _, handle := range kept {
						handle.Cancel()
					}
					synctest.Wait()
					cancel() // The pool itself goes on watching the latest context until then.
				case "context":
					cancel()
				default:
					s.ShutdownNow()
				}
				assert.Zero(t, values.alive())
				runtime.KeepAlive(kept)
			})
		}
	}
}

type payloadTask = func(context.Context) (*payload, error)

// resultTakers run a task three times, and let go of the results.
var resultTakers = map[string]func(context.Context, *executor.Pool, payloadTask){
	"Submit": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		for range 3 {
			_, _ = submitAndGet(ctx, p, fn)
		}
	},
	"InvokeAll": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		_, _ = executor.InvokeAll(ctx, p, fn, fn, fn)
	},
	"InvokeAny": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		_, _ = executor.InvokeAny(ctx, p, fn, fn, fn)
	},
	"Map": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		results := executor.Map(ctx, p, slices.Values(span(1, 3)), 3, func(ctx context.Context, _ int) (*payload, error) { return fn(ctx) })
		results(func(*payload, error) bool { return false }) // One result is yielded, and two are left behind.
	},
}

type payloadError struct{ *payload }

func (payloadError) Error() string { return "an error with a payload" }

func TestKeptContextHoldsNoResult(t *testing.T) {
	each(t, resultTakers, func(t *testing.T, run func(context.Context, *executor.Pool, payloadTask)) {
		eachBubble(t, map[string]bool{"value": false, "error": true}, func(t *testing.T, fails bool) {
			var results tracker
			var kept journal[context.Context]
			run(t.Context(), newFixed(t, 3), func(ctx context.Context) (*payload, error) {
				kept.add(ctx)
				if time.Sleep(time.Second); fails {
					return nil, payloadError{results.payload()}
				}
				return results.payload(), nil
			})
			assert.Zero(t, results.alive())
			assert.Len(t, kept.all(), 3)
		})
	})
}

func TestKeptContextHoldsNoFunction(t *testing.T) {
	eachBubble(t, starters, func(t *testing.T, start starter) {
		var closures tracker
		var kept journal[context.Context]
		s, held := newScheduler(t, 1), closures.closure(noop)
		require.NoError(t, start(t.Context(), s, func(ctx context.Context) error { held(); kept.add(ctx); return nil }))
		synctest.Sleep(time.Minute)
		require.NoError(t, s.Close())
		assert.Zero(t, closures.alive())
		assert.Len(t, kept.all(), 1)
	})
}

func TestKeptContextHoldsNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var keys tracker
		var kept journal[context.Context]
		require.NoError(t, executor.NewKeyed[*payload](newFixed(t, 1), 1).ExecuteContext(t.Context(), keys.payload(), kept.add))
		assert.Zero(t, keys.alive())
		assert.Len(t, kept.all(), 1)
	})
}

func TestTaskThatResubmitsItselfKeepsNoEarlierResult(t *testing.T) {
	eachBubble(t, only(wrappers, "own context", "WithValue", "WithoutCancel"), func(t *testing.T, wrap wrapper) {
		const generations = 100
		p, last := newFixed(t, 1), newGate(t)
		var results tracker
		var again payloadTask
		again = func(ctx context.Context) (*payload, error) {
			if len(results.made.all()) == generations {
				last.wait()
				return nil, ctx.Err()
			}
			return results.payload(), errorOf(executor.Submit(wrap(t, ctx), p, again))
		}
		submit(t, p, again)
		assert.Zero(t, results.alive())
		assert.EqualValues(t, 1, last.arrived.Load())
	})
}

func TestFutureOfATaskThatRanHoldsItsResultAndNothingElse(t *testing.T) {
	eachBubble(t, callers, func(t *testing.T, in place) {
		s := newScheduler(t, 1)
		var values, results tracker
		var kept []*executor.Future[*payload]
		fn := func(ctx context.Context) (*payload, error) { ctx.Done(); return results.payload(), nil }
		in(t, s, func(ctx context.Context) {
			for range 5 {
				ctx := context.WithValue(ctx, requestKey, values.payload())
				f, err := executor.Submit(ctx, s.Pool, fn)
				assert.NoError(t, errors.Join(err, errorOf(f.Get(ctx))))
				futures, err := executor.InvokeAll(ctx, s.Pool, fn)
				assert.NoError(t, err)
				kept = append(kept, f, futures[0])
			}
		})
		assert.Zero(t, values.alive())
		assert.Equal(t, len(kept), results.alive())
		runtime.KeepAlive(kept)
	})
}

func TestEndedJobLetsGoOfItsFunction(t *testing.T) {
	each(t, union(repeaters, oneShot), func(t *testing.T, schedule repeater) {
		eachBubble(t, map[string]time.Duration{"before a run": 0, "after a run": time.Minute}, func(t *testing.T, wait time.Duration) {
			var closures tracker
			j := startRepeating(t, schedule, acting(closures.closure(noop)))
			synctest.Sleep(wait)
			j.job.Cancel()
			assert.Zero(t, closures.alive())
			runtime.KeepAlive(j)
		})
	})
}

func TestNothingKeepsAnEndedTasksClosureAlive(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		policy := executor.Abort
		p := newPool(t, 1, 1, kind.option(2), ignoreErrors(),
			executor.WithPolicy(func(p *executor.Pool, task executor.Task) error { return policy(p, task) }))
		var futures []*executor.Future[int]
		probes := map[string]*tracker{}
		track := func(fate string, body func()) func() {
			probes[fate] = new(tracker)
			return probes[fate].closure(body)
		}
		keep := func(ctx context.Context, task func()) *executor.Future[int] {
			f, err := executor.Submit(ctx, p, calling(task))
			require.NoError(t, err)
			futures = append(futures, f)
			return f
		}
		check := func() {
			t.Helper()
			for fate, probe := range probes {
				assert.Zero(t, probe.alive(), "the closure of a task that %s", fate)
			}
			clear(probes)
		}

		require.NoError(t, p.Execute(track("was a worker's first", noop)))
		check()
		require.NoError(t, p.Execute(track("was an idle worker's last", noop)))
		check()
		keep(t.Context(), track("has a future", noop))
		keep(t.Context(), track("panicked", explode))
		check()

		occupy(t, p, 1)
		require.NoError(t, p.Execute(track("was evicted", noop)))
		keep(t.Context(), track("was cancelled", noop)).Cancel()
		timed, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		keep(timed, track("timed out", noop))
		synctest.Sleep(time.Second)
		require.NoError(t, p.Execute(noop))
		require.Error(t, p.Execute(track("was refused", noop)))
		policy = executor.Discard
		keep(t.Context(), track("was discarded", noop))
		policy = executor.CallerRuns
		keep(t.Context(), track("ran on its caller", noop))
		policy = executor.DiscardOldest
		require.NoError(t, p.Execute(noop))
		check()

		keep(t.Context(), track("was handed back and let go", noop))
		p.ShutdownNow()
		check()
		runtime.KeepAlive(futures)
	})
}

func TestWaitingTasksDoNotKeepFinishedOnesThatSharedTheirContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 1)
		for range 200 {
			require.NoError(t, errorOf(executor.SubmitAfter(t.Context(), s, time.Hour, returning(1))))
		}
		var held tracker
		for range 100 {
			// A task that has ended holds no result, so only its context shows whether the task itself is kept.
			ctx := context.WithValue(t.Context(), requestKey, held.payload())
			f, err := executor.SubmitAfter(ctx, s, promptly, returning(held.payload())) // It waits long enough to be watched.
			require.NoError(t, err)
			require.NoError(t, errorOf(f.Get(t.Context())))
		}
		assert.Zero(t, held.alive())
	})
}

// assertCollected checks that nothing keeps a pool alive. It needs a bubble.
func assertCollected(t *testing.T, p weak.Pointer[executor.Pool]) {
	t.Helper()
	synctest.Wait()
	runtime.GC()
	assert.True(t, p.Value() == nil, "the pool is still alive")
}

func TestTerminatedPoolIsNotKeptByTheContextsItWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.New(0, 1)
		require.NoError(t, err)
		for range 5 {
			require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) { ctx.Done() }))
		}
		require.NoError(t, p.Close())
		assertCollected(t, weak.Make(p))
	})
}

func TestTerminatedPoolThatNeverHadAWorkerIsNotKeptByAContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, err := executor.NewScheduled(1)
		require.NoError(t, err)
		job, err := s.Schedule(t.Context(), time.Hour, succeed)
		require.NoError(t, err)
		require.True(t, job.Cancel())
		require.NoError(t, s.Close())
		require.Zero(t, s.Stats().Largest)
		synctest.Sleep(2 * time.Hour) // the runtime may keep a stopped timer until it is due
		assertCollected(t, weak.Make(s.Pool))
	})
}

func TestTerminatedPoolIsNotKeptByTheContextOfATaskThatItRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, err := executor.NewFixed(1)
		require.NoError(t, err)
		require.NoError(t, p.Close())
		require.ErrorIs(t, p.ExecuteContext(t.Context(), ignoring(succeed)), executor.ErrShutdown)
		assertCollected(t, weak.Make(p))
	})
}

func TestUnclosedPoolIsNotKeptByAContextOnceItsWorkersRetire(t *testing.T) {
	eachBubble(t, map[string]int{"queued": 1, "handed to a worker": 0}, func(t *testing.T, capacity int) {
		for _, takes := range []time.Duration{0, time.Second} {
			p, err := executor.New(0, 1, executor.WithKeepAlive(0), withBound(capacity))
			require.NoError(t, err)
			require.NoError(t, p.ExecuteContext(t.Context(), ignoring(lasting(takes, nil))))
			time.Sleep(takes + promptly)
			assertCollected(t, weak.Make(p))
		}
	})
}
