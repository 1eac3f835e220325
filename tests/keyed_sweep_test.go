package tests

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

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
			synctest.Wait()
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
