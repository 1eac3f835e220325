package tests

import (
	"context"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// heapSlack is what a pool may keep after any number of tasks.
const heapSlack = 256 << 10

// heapGrowth returns a function that tells how much the live heap has grown since this call.
func heapGrowth() func() int64 {
	before := liveHeap()
	return func() int64 { return liveHeap() - before }
}

// aMillion is a tenth of that under -short, and under the race detector, which is ten times slower.
func aMillion() int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 100_000
	}
	return scaled(1_000_000)
}

func TestAMillionMembersPassInBoundedMemory(t *testing.T) {
	for name, tc := range map[string]struct{ capacity, limit int }{"limit": {executor.Unbounded, 256}, "bounded queue": {256, -1}} {
		t.Run(name, func(t *testing.T) {
			p, n := newFixed(t, 2, withBound(tc.capacity)), aMillion()
			g, growth := executor.NewGroup(p), heapGrowth()
			g.SetLimit(tc.limit)
			for range n {
				g.Go(t.Context(), succeed)
			}
			assert.Less(t, growth(), int64(heapSlack), "before Wait")
			require.NoError(t, g.Wait(t.Context()))
			assert.EqualValues(t, n, p.Stats().Completed)
		})
	}
}

func TestAMillionItemsPassInBoundedMemory(t *testing.T) {
	p, last, growth := newFixed(t, 2), aMillion(), heapGrowth()
	next := 0
	for n, err := range executor.Map(t.Context(), p, naturals(new(int)), 256, identity) {
		if err != nil || n != next {
			t.Fatalf("item %d is %d, %v", next, n, err)
		}
		if next++; n == last {
			assert.Less(t, growth(), int64(heapSlack), "inside the loop")
			break
		}
	}
	assert.Less(t, growth(), int64(heapSlack))
}

func TestIdleKeysCostNoMemory(t *testing.T) {
	for name, tc := range map[string]struct{ keys, atOnce int }{"a few at a time": {aMillion(), 256}, "all at once": {50_000, 50_000}} {
		t.Run(name, func(t *testing.T) {
			p, busy := newFixed(t, 1), newGate(t)
			k, growth := executor.NewKeyed[int](p, tc.atOnce), heapGrowth()
			require.NoError(t, p.Execute(busy.wait))
			for key := range tc.keys {
				if err := k.ExecuteContext(t.Context(), key, func(context.Context) {}); err != nil {
					t.Fatal(err)
				}
				if key == tc.atOnce-1 {
					busy.open()
				}
			}
			assert.EqualValues(t, tc.keys+1, requireBalanced(t, p).Completed)
			assert.Less(t, growth(), int64(heapSlack))
			runtime.KeepAlive(k)
		})
	}
}

func TestCancelledTimersCostNoMemory(t *testing.T) {
	for name, tc := range map[string]struct{ timers, atOnce int }{"a few at a time": {aMillion(), 100}, "all at once": {50_000, 50_000}} {
		t.Run(name, func(t *testing.T) {
			s, growth := newScheduler(t, 1), heapGrowth()
			scheduleOnce(t, s, time.Hour, succeed) // stays in front of the others
			for range tc.timers / tc.atOnce {
				jobs := make([]*executor.Job, tc.atOnce)
				for i := range jobs {
					var err error
					if jobs[i], err = s.Schedule(t.Context(), 2*time.Hour, succeed); err != nil {
						t.Fatal(err)
					}
				}
				for _, job := range jobs {
					job.Cancel()
				}
			}
			assert.EqualValues(t, tc.timers, s.Stats().Canceled)
			assert.Less(t, growth(), int64(heapSlack))
		})
	}
}

func TestLongLivedJobKeepsNothingOfItsRuns(t *testing.T) {
	eachRepeater(t, func(t *testing.T, repeat repeater) {
		const runs = 10_000
		j, growth := startRepeating(t, repeat, succeed), heapGrowth()
		advance(runs * time.Minute)
		assert.EqualValues(t, runs, j.pool.Stats().Completed)
		assert.Less(t, growth(), int64(heapSlack))
	})
}

func TestAbandonedHelpersLeaveNothingInThePool(t *testing.T) {
	s := newScheduler(t, 1)
	pending, err := executor.SubmitAfter(t.Context(), s, time.Hour, returning(0))
	require.NoError(t, err)
	settled, growth := submit(t, s.Pool, returning(0)), heapGrowth()
	for range 5000 {
		for _, c := range submittingComposers {
			if err := c.run(t.Context(), s, succeed); err != nil {
				t.Fatal(err)
			}
		}
		executeKeyed(t, executor.NewKeyed[int](s.Pool, 1), 0, noop)
		for _, err := range executor.AsCompleted(t.Context(), pending, settled) {
			require.NoError(t, err)
			break
		}
	}
	requireBalanced(t, s.Pool)
	assert.Less(t, growth(), int64(heapSlack))
}

func TestEndedJobLetsGoOfItsFunction(t *testing.T) {
	once := func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.Schedule(ctx, time.Minute, fn)
	}
	for name, schedule := range map[string]repeater{"one-shot": once, "periodic": repeaters["fixed rate"]} {
		for state, wait := range map[string]time.Duration{"before a run": 0, "after a run": time.Minute} {
			bubble(t, name+" "+state, func(t *testing.T) {
				payload := new([1024]byte)
				held := weak.Make(payload)
				j := startRepeating(t, schedule, acting(func() { payload[0]++ }))
				advance(wait)
				j.job.Cancel()
				runtime.GC()
				assert.True(t, held.Value() == nil)
				runtime.KeepAlive(j)
			})
		}
	}
}
