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
		assert.Len(t, seen.after.all(), 4)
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

func TestKeyedOwnTaskPassesTheCapacityAndKeepsTheOrder(t *testing.T) {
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

func TestKeyedTasksOutlastAFullQueueWhateverThePolicy(t *testing.T) {
	for name, policy := range builtInPolicies {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, withBound(1), executor.WithPolicy(policy))
			busy := occupy(t, p, 2)
			var ran journal[string]
			recordKeyed(t, executor.NewKeyed[byte](p, 3), &ran, "a1 a2 b1")
			synctest.Sleep(time.Hour)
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
		assertReported(t, handled, executor.ErrDiscarded)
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
		synctest.Sleep(time.Second)
		assert.Equal(t, 2, s.Stats().Queued)
		assert.Len(t, seen.dropped.all(), 3)
		assertReported(t, &seen.handled, context.DeadlineExceeded)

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
		synctest.Sleep(time.Hour)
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

func TestADroppedHookCanWaitForRoomBehindItsOwnKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var k *executor.Keyed[string]
		var ran journal[string]
		add := func(ctx context.Context, name string) error {
			return k.ExecuteContext(ctx, "key", func(context.Context) { ran.add(name) })
		}
		p := newFixed(t, 1, ignoreErrors(), executor.WithHooks(executor.Hooks{
			Dropped: func(executor.TaskInfo) { assert.NoError(t, add(context.Background(), "from the hook")) },
		}))
		k = executor.NewKeyed[string](p, 1)
		release := make(chan struct{})
		require.NoError(t, p.Execute(func() { <-release }))
		ctx, cancel := context.WithCancel(t.Context())
		require.NoError(t, add(ctx, "cancelled"))
		blocked := inBackground(func() error { return add(context.Background(), "blocked") })
		synctest.Wait()

		cancel()
		synctest.Sleep(promptly)
		close(release)
		synctest.Wait()
		require.NoError(t, <-blocked)
		assert.Equal(t, []string{"blocked", "from the hook"}, ran.all())
	})
}

const stuckKey = -1

// withStuckKey returns a Keyed on two workers, one of which is held by stuckKey until the gate opens.
func withStuckKey(t *testing.T, capacity int) (*executor.Pool, *executor.Keyed[int], *gate) {
	p, stuck := newFixed(t, 2, ignoreErrors()), newGate(t)
	k := executor.NewKeyed[int](p, capacity)
	// The stuck task follows one that ends, so that a sweep finds both under one key.
	first := newGate(t)
	require.NoError(t, k.ExecuteContext(t.Context(), stuckKey, func(context.Context) { first.wait() }))
	require.NoError(t, k.ExecuteContext(t.Context(), stuckKey, func(context.Context) { stuck.wait() }))
	first.open()
	synctest.Wait()
	return p, k, stuck
}

func submitToKeys(ctx context.Context, t *testing.T, k *executor.Keyed[int], n int, keyOf func(int) int) {
	for i := range n {
		if err := k.ExecuteContext(ctx, keyOf(i), func(context.Context) {}); err != nil {
			t.Fatal(err)
		}
	}
}

func ownKey(i int) int { return i }

func TestKeyedMemoryFollowsTheUnfinishedTasksWhileAKeyIsStuck(t *testing.T) {
	const tasks = 30_000
	for name, tc := range map[string]struct {
		capacity int
		keyOf    func(int) int
		cancel   bool
	}{
		"other keys, a few at a time": {16, ownKey, false},
		"other keys, all at once":     {tasks, ownKey, false},
		"one other key, all at once":  {tasks, func(int) int { return 0 }, false},
		"the stuck key, cancelled":    {tasks, func(int) int { return stuckKey }, true},
	} {
		bubble(t, name, func(t *testing.T) {
			p, k, _ := withStuckKey(t, tc.capacity)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			growth, busy := heapGrowth(), occupy(t, p, 1)
			if tc.capacity < tasks {
				busy.open()
			}
			submitToKeys(ctx, t, k, tasks, tc.keyOf)
			if busy.open(); tc.cancel {
				cancel()
			}
			synctest.Sleep(promptly)
			assert.Less(t, growth(), int64(2*flat))
			s := p.Stats()
			assert.Equal(t, []int{1, 0}, []int{s.Active, s.Queued}, "want only the stuck task left")
			runtime.KeepAlive(k)
		})
	}
}

func TestKeyedSweepsSpareAStuckKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, k, stuck := withStuckKey(t, 16)
		var order journal[int]
		for i := range 3 {
			submitToKeys(t.Context(), t, k, 500, ownKey)
			require.NoError(t, k.ExecuteContext(t.Context(), stuckKey, func(context.Context) { order.add(i) }))
		}
		synctest.Wait()
		assert.Empty(t, order.all())
		stuck.open()
		requireBalanced(t, p)
		assert.Equal(t, []int{0, 1, 2}, order.all())
	})
}
