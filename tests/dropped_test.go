package tests

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestASlowDroppedHookKeepsNoOtherTaskInItsPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := make(chan struct{})
		defer close(hook)
		p := newFixed(t, 1, executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) { <-hook }}))
		occupy(t, p, 1)
		ctx, cancel := context.WithCancel(t.Context())
		for range 10 {
			_, err := executor.Submit(ctx, p, returning(0))
			require.NoError(t, err)
		}
		cancel()
		synctest.Wait()
		assert.Zero(t, p.Stats().Queued)
	})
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
		synctest.Wait()
		close(release)
		synctest.Wait()
		require.NoError(t, <-blocked)
		assert.Equal(t, []string{"blocked", "from the hook"}, ran.all())
	})
}

func TestALongLivedContextDoesNotKeepAPoolWithNoWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		abandoned := func() weak.Pointer[executor.Pool] {
			p, err := executor.NewCached(executor.WithKeepAlive(0))
			require.NoError(t, err)
			require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) { time.Sleep(time.Nanosecond) }))
			return weak.Make(p)
		}()
		advance(2)
		runtime.GC()
		assert.Nil(t, abandoned.Value())
	})
}

// Each request submits one follow-up with a context derived from its own, while the next is under way.
func TestOverlappingRequestsLeaveNoChainOfContexts(t *testing.T) {
	p := newFixed(t, 4)
	k, g := executor.NewKeyed[int](p, 100), executor.NewGroup(p)
	for name, add := range map[string]func(context.Context, int, func(context.Context)){
		"Keyed": func(ctx context.Context, key int, fn func(context.Context)) {
			assert.NoError(t, k.ExecuteContext(ctx, key, fn))
		},
		"Group": func(ctx context.Context, _ int, fn func(context.Context)) {
			g.Go(ctx, func(ctx context.Context) error { fn(ctx); return nil })
		},
	} {
		before := liveHeap()
		previous, followedUp := make(chan struct{}), make(chan struct{}, 1)
		followedUp <- struct{}{}
		for i := range 10_000 {
			proceed := make(chan struct{})
			add(context.Background(), i, func(ctx context.Context) {
				<-proceed
				add(context.WithoutCancel(ctx), -i-1, func(context.Context) { followedUp <- struct{}{} })
			})
			close(previous)
			<-followedUp
			previous = proceed
		}
		close(previous)
		require.NoError(t, p.WaitIdle(t.Context()))
		assert.Less(t, liveHeap()-before, int64(512<<10), name)
	}
	runtime.KeepAlive(k)
	runtime.KeepAlive(g)
}
