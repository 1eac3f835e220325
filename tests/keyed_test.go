package tests

import (
	"context"
	"math"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// executeKeyed submits a task that must be accepted.
func executeKeyed[K comparable](t *testing.T, k *executor.Keyed[K], key K, fn func()) {
	t.Helper()
	require.NoError(t, k.ExecuteContext(context.Background(), key, func(context.Context) { fn() }))
}

// recordKeyed submits a task for each of the labels, such as "a1 b1", under the label's letter.
func recordKeyed(t *testing.T, k *executor.Keyed[byte], ran *journal[string], labels string) {
	t.Helper()
	for label := range strings.FieldsSeq(labels) {
		executeKeyed(t, k, label[0], ran.adding(label))
	}
}

func TestKeyedKeepsOrderWithinAKeyAndRunsKeysInParallel(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p, elapsed := newFixed(t, 8, kind.option(1)), startClock()
		k := executor.NewKeyed[int](p, 100)
		var ran [3][]int // no lock: each task sees the writes of the one before it
		for n := range 4 {
			for key := range ran {
				executeKeyed(t, k, key, func() {
					time.Sleep(time.Second)
					ran[key] = append(ran[key], n)
				})
			}
		}
		assert.EqualValues(t, 12, requireBalanced(t, p).Completed)
		assert.Equal(t, [3][]int{{0, 1, 2, 3}, {0, 1, 2, 3}, {0, 1, 2, 3}}, ran)
		assert.Equal(t, 4*time.Second, elapsed())
	})
}

func TestKeyedSlowKeyHoldsOneWorkerOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, slow := newFixed(t, 2), newGate(t)
		k := executor.NewKeyed[byte](p, 100)
		var ran journal[string]
		executeKeyed(t, k, 'a', slow.wait)
		recordKeyed(t, k, &ran, "a1 a2 b1 b2")
		synctest.Wait()
		assert.Equal(t, []string{"b1", "b2"}, ran.all())
		assert.Equal(t, 2, p.Stats().Queued)

		recordKeyed(t, executor.NewKeyed[byte](p, 1), &ran, "a9")
		synctest.Wait()
		assert.Contains(t, ran.all(), "a9", "another Keyed has keys of its own")
	})
}

func TestKeyedBusyKeysTakeTurns(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(4))
		busy := occupy(t, p, 1)
		var ran journal[string]
		recordKeyed(t, executor.NewKeyed[byte](p, 100), &ran, "a1 a2 a3 b1 b2 b3 c1")
		busy.open()
		requireBalanced(t, p)
		assert.Equal(t, strings.Fields("a1 b1 c1 a2 b2 a3 b3"), ran.all())
	})
}

func TestKeyedEndlessKeyDoesNotStarveThePool(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1), executor.WithPolicy(executor.Block), ignoreErrors())
		k := executor.NewKeyed[int](p, 1)
		var again func(context.Context)
		again = func(ctx context.Context) {
			_ = k.ExecuteContext(ctx, 0, again)
			time.Sleep(time.Second)
		}
		require.NoError(t, k.ExecuteContext(t.Context(), 0, again))
		ctx := endingAfter(t, time.Minute)
		for range 3 {
			f, err := executor.Submit(ctx, p, returning(1))
			require.NoError(t, err)
			_, err = f.Get(ctx)
			require.NoError(t, err)
		}
	})
}

func TestKeyedKeyOutlivesPanicAndGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, seen := watchedScheduler(t)
		k := executor.NewKeyed[byte](s.Pool, 10)
		var ran journal[string]
		executeKeyed(t, k, 'a', func() { panic(errBoom) })
		recordKeyed(t, k, &ran, "a1")
		executeKeyed(t, k, 'a', runtime.Goexit)
		recordKeyed(t, k, &ran, "a2")
		assert.EqualValues(t, 2, requireBalanced(t, s.Pool).Panicked)
		assert.Equal(t, []string{"a1", "a2"}, ran.all())
		assert.Len(t, seen.ran.all(), 4)
		handled := seen.handled.all()
		require.Len(t, handled, 2)
		assert.ErrorIs(t, handled[0], errBoom)
		assert.ErrorIs(t, handled[1], executor.ErrGoexit)
	})
}

func TestKeyedSubmissionWaitsAtCapacity(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(p *executor.Pool, busy *gate, cancelWaiting func())
		took time.Duration
		want error
	}{
		"until a task starts":       {func(_ *executor.Pool, busy *gate, _ func()) { busy.open() }, time.Second, nil},
		"until a task is cancelled": {func(_ *executor.Pool, _ *gate, cancelWaiting func()) { cancelWaiting() }, time.Second, nil},
		"until its context ends":    {func(*executor.Pool, *gate, func()) {}, time.Minute, context.DeadlineExceeded},
		"until the pool shuts down": {func(p *executor.Pool, _ *gate, _ func()) { beginShutdown(p) }, time.Second, executor.ErrShutdown},
		"until the pool stops":      {func(p *executor.Pool, _ *gate, _ func()) { p.ShutdownNow() }, time.Second, executor.ErrShutdown},
	} {
		bubble(t, name, func(t *testing.T) {
			p, busy, elapsed := newFixed(t, 1, ignoreErrors()), newGate(t), startClock()
			k := executor.NewKeyed[string](p, 2)
			executeKeyed(t, k, "a", busy.wait)
			waiting, cancel := context.WithCancel(t.Context())
			defer cancel()
			require.NoError(t, k.ExecuteContext(waiting, "a", func(context.Context) {}))
			executeKeyed(t, k, "b", noop)
			require.Zero(t, elapsed(), "the running task does not count")

			time.AfterFunc(time.Second, func() {
				assert.Equal(t, 1, p.Stats().Blocked)
				tc.end(p, busy, cancel)
			})
			ran := false
			assert.ErrorIs(t, k.ExecuteContext(endingAfter(t, time.Minute), "c", func(context.Context) { ran = true }), tc.want)
			assert.Equal(t, tc.took, elapsed())
			busy.open()
			assert.Zero(t, requireBalanced(t, p).Blocked)
			assert.Equal(t, tc.want == nil, ran)
		})
	}
}

func TestKeyedTaskOfThePoolPassesTheCapacity(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1))
		k := executor.NewKeyed[string](p, 1)
		var ran journal[int]
		require.NoError(t, k.ExecuteContext(t.Context(), "a", func(ctx context.Context) {
			defer ran.add(0)
			for n := range 4 {
				assert.NoError(t, k.ExecuteContext(ctx, "a", func(context.Context) { ran.add(n + 1) }))
			}
		}))
		requireBalanced(t, p)
		assert.Equal(t, []int{0, 1, 2, 3, 4}, ran.all())
	})
}

func TestKeyedTaskOfAnotherPoolWaitsAtCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		occupy(t, p, 1)
		k := executor.NewKeyed[string](p, 1)
		executeKeyed(t, k, "a", noop)
		asTask(t, newFixed(t, 1), func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			assert.ErrorIs(t, k.ExecuteContext(ctx, "b", func(context.Context) {}), context.DeadlineExceeded)
			return nil
		})
	})
}

func TestKeyedTasksOutlastAFullQueueWhateverThePolicy(t *testing.T) {
	for name, policy := range builtInPolicies {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, withBound(1), executor.WithPolicy(policy))
			busy := occupy(t, p, 2)
			var ran journal[string]
			recordKeyed(t, executor.NewKeyed[byte](p, 3), &ran, "a1 a2 b1")
			advance(time.Hour)
			assert.Empty(t, ran.all())
			busy.open()
			assert.EqualValues(t, 5, requireBalanced(t, p).Completed)
			assert.Equal(t, []string{"a1", "b1", "a2"}, ran.all())
		})
	}
}

func TestKeyedLosesNothingSilentlyToDiscardOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		handler, handled := collectErrors()
		p := newFixed(t, 1, withBound(1), executor.WithPolicy(executor.DiscardOldest), handler)
		busy := occupy(t, p, 1)
		var ran journal[string]
		recordKeyed(t, executor.NewKeyed[byte](p, 3), &ran, "a1 a2 a3")
		require.NoError(t, p.Execute(noop))
		busy.open()
		requireBalanced(t, p)
		assertOnlyError(t, handled, executor.ErrDiscarded)
		assert.Equal(t, []string{"a2", "a3"}, ran.all())
	})
}

func TestKeyedTaskWhoseContextEndsIsSkipped(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		s, seen := watchedScheduler(t, kind.option(1))
		busy := occupy(t, s.Pool, 1)
		k := executor.NewKeyed[byte](s.Pool, 10)
		never := func(context.Context) { mustNotRun(t)() }
		assert.ErrorIs(t, k.ExecuteContext(endedContext(), 'a', never), context.Canceled)

		var ran journal[string]
		ctx := endingAfter(t, time.Second)
		for _, label := range []string{"a1", "a2", ""} {
			require.NoError(t, k.ExecuteContext(ctx, 'a', never))
			recordKeyed(t, k, &ran, label)
		}
		advance(time.Second)
		assert.Equal(t, 2, s.Stats().Queued)
		assert.Len(t, seen.dropped.all(), 3)
		assertOnlyError(t, &seen.handled, context.DeadlineExceeded)

		recordKeyed(t, k, &ran, "a3")
		busy.open()
		assert.EqualValues(t, 3, requireBalanced(t, s.Pool).Canceled)
		assert.Equal(t, []string{"a1", "a2", "a3"}, ran.all())
	})
}

func TestKeyedCancellationDoesNotLetATaskOvertake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, first := newFixed(t, 2, ignoreErrors()), newGate(t)
		k := executor.NewKeyed[byte](p, 10)
		ctx := endingAfter(t, time.Second)
		require.NoError(t, k.ExecuteContext(ctx, 'a', func(context.Context) { first.wait() }))
		require.NoError(t, k.ExecuteContext(ctx, 'a', func(context.Context) { mustNotRun(t)() }))
		var ran journal[string]
		recordKeyed(t, k, &ran, "a1")
		advance(time.Hour)
		assert.Empty(t, ran.all())
		first.open()
		requireBalanced(t, p)
		assert.Equal(t, []string{"a1"}, ran.all())
	})
}

func TestKeyedDrainsAtShutdown(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 0, 1, kind.option(1), executor.WithKeepAlive(0))
		busy := occupy(t, p, 1)
		k := executor.NewKeyed[byte](p, 10)
		var ran journal[string]
		recordKeyed(t, k, &ran, "a1 a2 a3")
		beginShutdown(p)
		assert.ErrorIs(t, k.ExecuteContext(t.Context(), 'a', func(context.Context) { ran.add("late") }), executor.ErrShutdown)
		busy.open()
		require.NoError(t, p.Close())
		assert.Equal(t, []string{"a1", "a2", "a3"}, ran.all())
		assert.EqualValues(t, 1, requireBalanced(t, p).Rejected)
	})
}

func TestKeyedTasksAreHandedBackInEachKeysOrder(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1))
		k := executor.NewKeyed[byte](p, 10)
		var cause error
		require.NoError(t, k.ExecuteContext(t.Context(), 'a', func(ctx context.Context) { cause = windingDown(time.Second)(ctx) }))
		var ran journal[string]
		recordKeyed(t, k, &ran, "a1 b1 c1 c2 b2 a2 b3")
		synctest.Wait()
		left := p.ShutdownNow()
		require.NoError(t, p.Close())
		assert.ErrorIs(t, cause, executor.ErrStopped)
		assert.Empty(t, ran.all())

		for _, task := range left {
			task.Detach()()
		}
		byKey := map[string]string{}
		for _, label := range ran.all() {
			byKey[label[:1]] += label[1:]
		}
		assert.Equal(t, map[string]string{"a": "12", "b": "123", "c": "12"}, byKey)
		assert.EqualValues(t, 7, requireBalanced(t, p).Canceled)
	})
}

func TestKeyedRefusesAKeyThatCannotBeLookedUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k := executor.NewKeyed[any](newFixed(t, 1), 1)
		for _, key := range []any{math.NaN(), []int{1}} {
			assert.ErrorIs(t, k.ExecuteContext(t.Context(), key, func(context.Context) {}), executor.ErrInvalid, "key %v", key)
		}
		executeKeyed(t, k, nil, noop)
	})
}

func TestKeyedPlaceIsFreeBeforeTheHooksRun(t *testing.T) {
	for _, name := range []string{"Dropped", "BeforeExecute"} {
		bubble(t, name, func(t *testing.T) {
			var k *executor.Keyed[byte]
			var ran journal[string]
			patience := endingAfter(t, time.Hour)
			resubmit := func(info executor.TaskInfo) {
				if info.Context.Value(contextKey("first")) != nil {
					assert.NoError(t, k.ExecuteContext(patience, 'a', func(context.Context) { ran.add("second") }))
				}
			}
			p := newFixed(t, 1, ignoreErrors(), executor.WithHooks(executor.Hooks{Dropped: resubmit, BeforeExecute: resubmit}))
			k = executor.NewKeyed[byte](p, 1)
			busy := occupy(t, p, 1)
			ctx, cancel := context.WithCancel(context.WithValue(t.Context(), contextKey("first"), true))
			defer cancel()
			require.NoError(t, k.ExecuteContext(ctx, 'a', func(context.Context) {}))
			if name == "Dropped" {
				cancel()
			}
			synctest.Wait()
			busy.open()
			requireBalanced(t, p)
			assert.Equal(t, []string{"second"}, ran.all())
		})
	}
}
