package stream_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

var withSetup = executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) { return ctx, nil, nil })

// These are pools in which a task that waits for a pipeline leaves it few workers or none.
var tightPools = map[string]func(*testing.T) *executor.Pool{
	"one worker":  func(t *testing.T) *executor.Pool { return newPool(t, 1) },
	"two workers": func(t *testing.T) *executor.Pool { return newPool(t, 2) },
	"no queue": func(t *testing.T) *executor.Pool {
		return newPool(t, 1, executor.WithQueue(executor.NewSynchronousQueue()))
	},
	"set-up": func(t *testing.T) *executor.Pool { return newPool(t, 1, withSetup) },
	"set-up and no queue": func(t *testing.T) *executor.Pool {
		return newPool(t, 1, withSetup, executor.WithQueue(executor.NewSynchronousQueue()))
	},
	"throttle": func(t *testing.T) *executor.Pool {
		return newPool(t, 1, executor.WithThrottle(func(ctx context.Context) error { return sleep(ctx, time.Millisecond) }))
	},
	"single": func(t *testing.T) *executor.Pool {
		p, err := executor.NewSingle(quietly)
		return closing(t, p, err)
	},
	"single and a short queue": func(t *testing.T) *executor.Pool {
		p, err := executor.NewSingle(quietly, executor.WithQueue(executor.NewBoundedQueue(1)))
		return closing(t, p, err)
	},
}

func inTask(t *testing.T, p *executor.Pool, job func(context.Context) ([]int, error)) ([]int, error) {
	f, err := executor.Submit(t.Context(), p, job)
	require.NoError(t, err)
	return f.Get(t.Context())
}

func TestTaskRunsAPipelineOnItsOwnPool(t *testing.T) {
	table(t, map[string]func(*executor.Pool){"running": func(*executor.Pool) {}, "shut down": beginShutdown}, func(t *testing.T, midway func(*executor.Pool)) {
		table(t, orders, func(t *testing.T, unordered bool) {
			each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
				const items = 40
				p := open(t)
				in := concat(span(0, items/2), doing(func() { midway(p) }), span(items/2, items))
				got, err := inTask(t, p, func(ctx context.Context) ([]int, error) {
					return collect(ctx, t, threeStages(p, in, &options{Unordered: unordered, Window: 8}))
				})
				require.NoError(t, err)
				assertItems(t, upTo(items), got, unordered)
			})
		})
	})
}

func TestTaskRunsTheSharedTasksOfItsPipeline(t *testing.T) {
	each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
		p := open(t)
		in := concat(span(0, warm), pause(time.Second), span(warm, warm+50), doing(func() { beginShutdown(p) }), span(warm+50, warm+100))
		got, err := inTask(t, p, func(ctx context.Context) ([]int, error) { return collect(ctx, t, stream.Map(p, in, same, nil)) })
		require.NoError(t, err)
		assert.Equal(t, upTo(warm+100), got)
	})
}

func TestTaskRunsTheRetriesOfItsPipeline(t *testing.T) {
	each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
		var attempts [5]int
		thirdTimeLucky := func(_ context.Context, i int) (int, error) {
			if attempts[i]++; attempts[i] < 3 {
				return 0, errBoom
			}
			return i, nil
		}
		p, retry := open(t), executor.Retry(func(int, error) (time.Duration, bool) { return time.Second, true })
		s := threeStages(p, stream.Map(p, span(0, 5), thirdTimeLucky, &options{Task: []executor.TaskOption{retry}}), nil)
		got, err := inTask(t, p, func(ctx context.Context) ([]int, error) { return collect(ctx, t, s) })
		require.NoError(t, err)
		assert.Equal(t, upTo(5), got)
	})
}

func TestItemRunsAPipelineOfItsOwn(t *testing.T) {
	each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
		p := open(t)
		count := func(ctx context.Context, n int) (int, error) {
			items, err := collect(ctx, t, threeStages(p, span(0, n), nil))
			return len(items), err
		}
		got, err := inTask(t, p, func(ctx context.Context) ([]int, error) {
			return collect(ctx, t, threeStages(p, stream.Map(p, span(0, 8), count, nil), nil))
		})
		require.NoError(t, err)
		assert.Equal(t, upTo(8), got)
	})
}

func TestTaskRunsAPipelineAcrossPools(t *testing.T) {
	each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
		own, other := open(t), newPool(t, 1)
		s := stream.Map(other, stream.Map(own, stream.Map(other, span(0, 50), same, nil), same, nil), same, nil)
		got, err := inTask(t, own, func(ctx context.Context) ([]int, error) { return collect(ctx, t, s) })
		require.NoError(t, err)
		assert.Equal(t, upTo(50), got)
	})
}

func TestTimeoutOfATaskEndsItsPipeline(t *testing.T) {
	each(t, tightPools, func(t *testing.T, open func(*testing.T) *executor.Pool) {
		var running census
		p := open(t)
		s := threeStages(p, stream.Map(p, running.source(concat(span(0, 9), silent)), running.holdingFrom(3), nil), nil)
		_, err := executor.Call(t.Context(), p, func(ctx context.Context) ([]int, error) { return collect(ctx, t, s) }, executor.Timeout(time.Minute))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, running.Load())
	})
}
