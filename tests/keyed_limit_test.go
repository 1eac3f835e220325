package tests

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// startTimes submits n tasks of a key that each take a minute, and returns the minutes at which they start.
func startTimes(t *testing.T, k *executor.Keyed[string], key string, n int) []time.Duration {
	starts, elapsed := make([]time.Duration, n), startClock()
	for i := range starts {
		executeKeyed(t, k, key, func() {
			starts[i] = elapsed() / time.Minute
			time.Sleep(time.Minute)
		})
	}
	return starts
}

func TestKeyedLimitIsForEachKeyAndKeepsTheOrder(t *testing.T) {
	for name, tc := range map[string]struct {
		limit int
		want  []time.Duration
	}{
		"one":  {1, []time.Duration{0, 1, 2, 3, 4}},
		"two":  {2, []time.Duration{0, 0, 1, 1, 2}},
		"none": {-1, []time.Duration{0, 0, 0, 0, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				p := newFixed(t, 10, kind.option(1))
				k := executor.NewKeyed[string](p, 100)
				k.SetLimit(tc.limit)
				a, b := startTimes(t, k, "a", 5), startTimes(t, k, "b", 5)
				requireBalanced(t, p)
				assert.Equal(t, tc.want, a)
				assert.Equal(t, tc.want, b)
			})
		})
	}
}

func TestKeyedLimitTiesUpNoWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 3)
		k := executor.NewKeyed[string](p, 100)
		k.SetLimit(2)
		startTimes(t, k, "a", 10)
		synctest.Wait()
		assert.Equal(t, []int{2, 8}, []int{p.Stats().Active, p.Stats().Queued})
		other := startTimes(t, k, "b", 1)
		requireBalanced(t, p)
		assert.Equal(t, []time.Duration{0}, other)
	})
}

func TestKeyedLimitCanChangeUnderLoad(t *testing.T) {
	for name, tc := range map[string]struct {
		from, to int
		want     []time.Duration
	}{
		"raised":  {1, 3, []time.Duration{0, 0, 0, 1, 1}},
		"lifted":  {1, -1, []time.Duration{0, 0, 0, 0, 0}},
		"lowered": {3, 1, []time.Duration{0, 0, 0, 1, 2}},
		"zero":    {2, 0, []time.Duration{0, 0, 1, 1, 2}},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 10)
			k := executor.NewKeyed[string](p, 100)
			k.SetLimit(tc.from)
			a, b := startTimes(t, k, "a", 5), startTimes(t, k, "b", 5)
			synctest.Wait()
			k.SetLimit(tc.to)
			requireBalanced(t, p)
			assert.Equal(t, tc.want, a)
			assert.Equal(t, tc.want, b)
		})
	}
}

func TestKeyedLimitOfZeroRefusesUntilItIsChanged(t *testing.T) {
	k := executor.NewKeyed[int](newFixed(t, 1), 1)
	k.SetLimit(0)
	assertInvalid(t, k.ExecuteContext(t.Context(), 0, ignoring(acting(mustNotRun(t)))), "limit.*0")
	assertInvalid(t, errorOf(executor.SubmitKeyed(t.Context(), k, 0, calling(mustNotRun(t)))), "limit.*0")
	k.SetLimit(2)
	valueOf(t, submitKeyed(t, k, 0, succeed))

	k = executor.NewKeyed[int](nil, 1)
	k.SetLimit(2)
	assertInvalid(t, k.ExecuteContext(t.Context(), 0, ignoring(succeed)), "pool")
}

func TestKeyedLimitCountsTasksInTheirPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 8)
		k := executor.NewKeyed[string](p, 100)
		k.SetLimit(2)
		submitKeyed(t, k, "a", newScript().run, retryUpTo(2, 2*time.Minute))
		starts := startTimes(t, k, "a", 4)
		requireBalanced(t, p)
		assert.Equal(t, []time.Duration{0, 1, 2, 2}, starts)
	})
}

func TestRaisedKeyedLimitEndsAWaitInATask(t *testing.T) {
	eachBubble(t, futureWaits, func(t *testing.T, wait func(context.Context, *executor.Future[int]) error) {
		p, elapsed := newFixed(t, 2), startClock()
		k := executor.NewKeyed[int](p, 10)
		executeKeyed(t, k, 0, newGate(t).wait)
		held := submitKeyed(t, k, 0, succeed)
		time.AfterFunc(time.Minute, func() { k.SetLimit(2) })
		inTask(t, p, func(ctx context.Context) { assert.NoError(t, wait(within(ctx, t, time.Hour), held)) })
		assert.Equal(t, time.Minute, elapsed())
	})
}

// jammedKeyed is full of the tasks of the key "stuck", whose first holds a worker until the gate opens.
func jammedKeyed(t *testing.T, p *executor.Pool) (*executor.Keyed[string], *gate) {
	t.Helper()
	k, stuck := executor.NewKeyed[string](p, 3), newGate(t)
	executeKeyed(t, k, "stuck", stuck.wait)
	synctest.Sleep(time.Second)
	for range 3 {
		executeKeyed(t, k, "stuck", noop)
	}
	return k, stuck
}

func executeKeyedInBackground(ctx context.Context, k *executor.Keyed[string], key string, fn action) <-chan error {
	defer synctest.Wait()
	return inBackground(func() error { return k.ExecuteContext(ctx, key, ignoring(fn)) })
}

// roomierPools can all run a second task beside one that is stuck, at once or after a while.
var roomierPools = map[string]func(*testing.T) *executor.Pool{
	"fixed":       func(t *testing.T) *executor.Pool { return newFixed(t, 8) },
	"two workers": func(t *testing.T) *executor.Pool { return newFixed(t, 2) },
	"set-up":      func(t *testing.T) *executor.Pool { return newFixed(t, 2, withWorkerIDs()) },
	"grow first":  func(t *testing.T) *executor.Pool { return newPool(t, 1, 2, executor.WithGrowFirst()) },
	"no queue":    func(t *testing.T) *executor.Pool { return newPool(t, 0, 2, withBound(0)) },
	"fair":        func(t *testing.T) *executor.Pool { return newFixed(t, 2, withFairQueue(10)) },
	"shedding":    func(t *testing.T) *executor.Pool { return newFixed(t, 2, executor.WithShedding()) },
	"throttled":   func(t *testing.T) *executor.Pool { return newFixed(t, 2, auditedThrottle(t, time.Millisecond)...) },
	"NewCached":   func(t *testing.T) *executor.Pool { return newPreset(t, executor.NewCached) },
	"NewAdaptive": func(t *testing.T) *executor.Pool { return newPreset(t, executor.NewAdaptive) },
	"NewCached, throttled": func(t *testing.T) *executor.Pool {
		return newPreset(t, executor.NewCached, auditedThrottle(t, time.Millisecond)...)
	},
}

func TestStuckKeyThatFillsAKeyedStopsNoOther(t *testing.T) {
	each(t, roomierPools, func(t *testing.T, makePool func(*testing.T) *executor.Pool) {
		eachBubble(t, map[string]int{"alone": 0, "behind blocked submitters": 5}, func(t *testing.T, blocked int) {
			p := makePool(t)
			k, stuck := jammedKeyed(t, p)
			var results []<-chan error
			var late, ran journal[int]
			for n := range blocked {
				results = append(results, executeKeyedInBackground(t.Context(), k, "stuck", acting(late.adding(n))))
			}
			ctx := endingAfter(t, time.Hour)
			for n := range 20 {
				require.NoError(t, k.ExecuteContext(ctx, "idle", func(context.Context) { time.Sleep(time.Second); ran.add(n) }))
			}
			synctest.Sleep(time.Minute)
			assert.Equal(t, span(0, 19), ran.all())
			assert.Equal(t, []int{3, blocked}, []int{p.Stats().Queued, p.Stats().Blocked})

			stuck.open()
			for _, result := range results {
				assert.NoError(t, <-result)
			}
			requireBalanced(t, p)
			assert.Equal(t, span(0, blocked-1), late.all())
		})
	})
}

func TestFullKeyedAdmitsATaskOnceItWouldNotWait(t *testing.T) {
	// Each case takes something away from the key "idle" on a pool of two, and returns how to give it back.
	eachBubble(t, map[string]func(*testing.T, *executor.Pool, *executor.Keyed[string]) func(){
		"a worker comes free": func(t *testing.T, p *executor.Pool, _ *executor.Keyed[string]) func() {
			return occupy(t, p, 1).open
		},
		"the queue drains": func(t *testing.T, p *executor.Pool, _ *executor.Keyed[string]) func() {
			busy := occupy(t, p, 1)
			for range 100 {
				require.NoError(t, p.Execute(noop))
			}
			return busy.open
		},
		"the pool grows": func(t *testing.T, p *executor.Pool, _ *executor.Keyed[string]) func() {
			occupy(t, p, 1)
			return func() { assert.NoError(t, p.Resize(3, 3)) }
		},
		"the key's task returns": func(t *testing.T, p *executor.Pool, k *executor.Keyed[string]) func() {
			require.NoError(t, p.Resize(3, 3))
			earlier := newGate(t)
			executeKeyed(t, k, "idle", earlier.wait)
			return earlier.open
		},
		"the key's task is cancelled in its pause": func(t *testing.T, _ *executor.Pool, k *executor.Keyed[string]) func() {
			earlier := submitKeyed(t, k, "idle", newScript().run, retryEvery(time.Hour))
			return func() { earlier.Cancel() }
		},
		"the key comes free, and then a worker": func(t *testing.T, p *executor.Pool, k *executor.Keyed[string]) func() {
			earlier := submitKeyed(t, k, "idle", newScript().run, retryEvery(time.Hour))
			synctest.Wait()
			busy := occupy(t, p, 1)
			time.AfterFunc(time.Second, func() { earlier.Cancel() })
			return busy.open
		},
	}, func(t *testing.T, withhold func(*testing.T, *executor.Pool, *executor.Keyed[string]) func()) {
		p := newFixed(t, 2)
		k, _ := jammedKeyed(t, p)
		giveBack := withhold(t, p, k)
		synctest.Wait()
		task := newScript(succeed)
		ahead := executeKeyedInBackground(t.Context(), k, "stuck", succeed)
		result := executeKeyedInBackground(t.Context(), k, "idle", task.run)
		synctest.Sleep(time.Minute)
		assertBlocked(t, result)
		giveBack()
		assert.NoError(t, returned(t, result))
		task.assertStarts(t, 60)
		assertBlocked(t, ahead)
	})
}

func TestFullKeyedAdmitsAsManyAsARaisedLimitAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, running := newFixed(t, 20), newGate(t)
		k := executor.NewKeyed[string](p, 1)
		for range 6 {
			executeKeyedInBackground(t.Context(), k, "a", acting(running.wait))
		}
		k.SetLimit(4)
		synctest.Wait()
		assert.Equal(t, []int{4, 1, 1}, []int{int(running.arrived.Load()), p.Stats().Queued, p.Stats().Blocked})
	})
}

func TestFullKeyedAdmitsOneTaskForEachFreeWorker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 3)
		k, _ := jammedKeyed(t, p)
		busy := occupy(t, p, 2)
		task := newScript(slices.Repeat([]action{lasting(time.Second, nil)}, 6)...)
		for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
			executeKeyedInBackground(t.Context(), k, key, task.run)
		}
		busy.open()
		for _, blocked := range []int{4, 2, 0} {
			synctest.Wait()
			assert.Equal(t, []int{3, blocked}, []int{p.Stats().Queued, p.Stats().Blocked})
			time.Sleep(time.Second)
		}
		task.assertStarts(t, 0, 0, 1, 1, 2, 2)
	})
}

func TestFullKeyedKeepsTheOrderOfBlockedSubmittersPastOneThatGivesUp(t *testing.T) {
	eachBubble(t, map[string]time.Duration{"waiting for the key": time.Second, "waiting for a worker": 90 * time.Second},
		func(t *testing.T, patience time.Duration) {
			p := newFixed(t, 2)
			k, _ := jammedKeyed(t, p)
			earlier := submitKeyed(t, k, "a", newScript().run, retryEvery(time.Hour))
			synctest.Wait()
			impatient := executeKeyedInBackground(endingAfter(t, patience), k, "a", acting(mustNotRun(t)))
			var ran journal[int]
			for n := range 4 {
				executeKeyedInBackground(t.Context(), k, "a", acting(ran.adding(n)))
			}
			keepBusy(t, p, 2*time.Minute)
			synctest.Sleep(time.Minute)
			earlier.Cancel()
			synctest.Sleep(time.Minute)
			assert.ErrorIs(t, returned(t, impatient), context.DeadlineExceeded)
			assert.Equal(t, span(0, 3), ran.all())
			assert.EqualValues(t, 1, p.Stats().Rejected)
		})
}

func TestFullKeyedHoldsBackSubmittersWhileTheThrottleIsShut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		throttle := newTurnstile()
		p := newFixed(t, 8, throttle.option())
		throttle.admit(1)
		k, _ := jammedKeyed(t, p)
		var ran journal[string]
		for _, key := range []string{"a", "b", "c", "d"} {
			executeKeyedInBackground(t.Context(), k, key, acting(ran.adding(key)))
		}
		assert.GreaterOrEqual(t, p.Stats().Blocked, 3, "idle workers do not make the capacity endless")
		throttle.admit(4)
		assert.Equal(t, []string{"a", "b", "c", "d"}, ran.all())
	})
}

func TestShutdownReleasesSubmittersOfAFullKeyed(t *testing.T) {
	eachBubble(t, shutdowns, func(t *testing.T, shutdown func(*executor.Pool)) {
		p := newFixed(t, 2, ignoreErrors())
		k, stuck := jammedKeyed(t, p)
		busy := occupy(t, p, 1)
		forKey := executeKeyedInBackground(t.Context(), k, "stuck", acting(mustNotRun(t)))
		forWorker := executeKeyedInBackground(t.Context(), k, "idle", acting(mustNotRun(t)))
		shutdown(p)
		assert.ErrorIs(t, returned(t, forKey), executor.ErrShutdown)
		assert.ErrorIs(t, returned(t, forWorker), executor.ErrShutdown)
		busy.open()
		stuck.open()
		assert.EqualValues(t, 2, requireBalanced(t, p).Rejected)
	})
}
