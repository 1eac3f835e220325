package tests

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestQueueCapacityIsExact(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		for _, capacity := range []int{0, 1, 2, 3, 63, 64, 65, 1025} {
			p := newPool(t, 1, 1, kind.option(capacity))
			for round := range 3 {
				g := occupy(t, p, 1)
				require.Equal(t, capacity, fill(t, p), "round %d", round)
				require.Equal(t, capacity, p.Stats().Queued)
				g.open()
				synctest.Wait()
			}
		}
	})
}

func TestQueueOfCapacityZeroHandsOverAndHoldsNothing(t *testing.T) {
	eachQueue(t, refusingKinds, func(t *testing.T, kind queueKind) {
		p := newPool(t, 1, 2, kind.option(0))
		p.Prestart()
		synctest.Wait()
		first := occupy(t, p, 1)
		assert.Equal(t, 1, p.Stats().Workers, "the idle worker takes it")
		second := occupy(t, p, 1)
		assert.EqualValues(t, 2, first.arrived.Load()+second.arrived.Load())
		assert.Zero(t, fill(t, p))
	})
}

func TestFIFOQueuesKeepOrderAndIgnorePriority(t *testing.T) {
	for name, q := range map[string]executor.Queue{
		"bounded":   executor.NewBoundedQueue(executor.Unbounded),
		"unbounded": executor.NewUnboundedQueue(),
	} {
		bubble(t, name, func(t *testing.T) {
			p := newPool(t, 1, 1, executor.WithQueue(q))
			g := occupy(t, p, 1)
			var order journal[int]
			for n := 1; n <= 3000; n += 2 {
				require.NoError(t, p.Execute(order.adding(n)))
				submit(t, p, calling(order.adding(n+1)), executor.Priority(n))
			}
			g.open()
			require.NoError(t, p.Close())
			assert.Equal(t, span(1, 3000), order.all())
		})
	}
}

func TestPriorityQueueServesHigherFirstAndTiesInOrder(t *testing.T) {
	type entry struct{ priority, arrival int }
	priorities := []int{math.MinInt, -1, 0, 1, 5, math.MaxInt}
	for name, q := range map[string]executor.Queue{
		"owned":   executor.NewPriorityQueue(executor.Unbounded),
		"wrapped": wrappedQueue{executor.NewPriorityQueue(executor.Unbounded)},
	} {
		bubble(t, name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			p := newPool(t, 1, 1, executor.WithQueue(q))
			g := occupy(t, p, 1)
			var order journal[entry]
			var want []entry
			var doomed []*executor.Future[int]
			for arrival := range 500 {
				e := entry{priorities[random.IntN(len(priorities))], arrival}
				option := executor.Priority(e.priority)
				switch random.IntN(5) {
				case 0:
					e.priority = 0
					require.NoError(t, p.Execute(order.adding(e)))
				case 1:
					require.NoError(t, p.Execute(order.adding(e), option))
				case 2:
					require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) { order.add(e) }, option))
				case 3:
					submit(t, p, calling(order.adding(e)), option)
				default:
					doomed = append(doomed, submit(t, p, calling(mustNotRun(t)), option))
					continue
				}
				want = append(want, e)
			}
			for _, f := range doomed {
				require.True(t, f.Cancel())
			}
			g.open()
			require.NoError(t, p.Close())

			slices.SortStableFunc(want, func(a, b entry) int { return cmp.Compare(b.priority, a.priority) })
			assert.Equal(t, want, order.all())
		})
	}
}

// unqueuedTasks makes tasks that no queue holds, one of each given priority.
func unqueuedTasks(t *testing.T, priorities ...int) []executor.Task {
	t.Helper()
	p := newFixed(t, 1)
	occupy(t, p, 1)
	for _, priority := range priorities {
		require.NoError(t, p.Execute(noop, executor.Priority(priority)))
	}
	return p.ShutdownNow()
}

func drain(q executor.Queue) (tasks []executor.Task) {
	for task, ok := q.Poll(); ok; task, ok = q.Poll() {
		tasks = append(tasks, task)
	}
	return tasks
}

func TestQueuesWorkOnTheirOwn(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		tasks := unqueuedTasks(t, 0, 0, 0, 0)
		q := kind.make(3)
		assert.Empty(t, drain(q))
		for _, task := range tasks[:3] {
			require.True(t, q.Offer(task))
		}
		assert.False(t, q.Offer(tasks[3]))
		assert.Equal(t, 3, q.Len())

		assert.False(t, q.Remove(tasks[3]))
		assert.False(t, q.Remove(executor.Task{}))
		assert.True(t, q.Remove(tasks[1]))
		assert.False(t, q.Remove(tasks[1]))
		assert.Equal(t, 2, q.Len())
		assert.True(t, q.Offer(tasks[3]))

		assert.True(t, slices.Equal([]executor.Task{tasks[0], tasks[2], tasks[3]}, drain(q)))
		assert.Zero(t, q.Len())
	})
	bubble(t, "synchronous", func(t *testing.T) {
		q := executor.NewSynchronousQueue()
		assert.False(t, q.Offer(unqueuedTasks(t, 0)[0]))
		assert.Zero(t, q.Len())
		assert.Empty(t, drain(q))
	})
}

func TestQueueThatAPoolOwnsOnlyAnswersLen(t *testing.T) {
	eachQueue(t, builtInOf(holdingKinds), func(t *testing.T, kind queueKind) {
		stranger := unqueuedTasks(t, 0)[0]
		q := kind.make(4)
		p := newPool(t, 1, 1, executor.WithQueue(q))
		g := occupy(t, p, 3)

		assert.False(t, q.Offer(stranger))
		assert.False(t, q.Remove(stranger))
		assert.Empty(t, drain(q))
		assert.Equal(t, 2, q.Len())
		g.open()
		assert.EqualValues(t, 3, requireBalanced(t, p).Completed)
	})
}

func TestTaskShowsItsContextAndPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &sliceQueue{capacity: 4}
		p := newPool(t, 1, 1, executor.WithQueue(q))
		occupy(t, p, 1)
		ctx := context.WithValue(t.Context(), requestKey, "r1")
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.ExecuteContext(ctx, func(context.Context) {}, executor.Priority(-3)))
		_, err := executor.Submit(ctx, p, returning(1), executor.Priority(1), executor.Priority(9))
		require.NoError(t, err)

		assert.True(t, q.tasks[0] != q.tasks[1], "two submissions of one function are two tasks")
		for i, want := range []struct {
			ctx      context.Context
			priority int
		}{{context.Background(), 0}, {context.Background(), 0}, {ctx, -3}, {ctx, 9}} {
			assert.True(t, want.ctx == q.tasks[i].Context(), "context of task %d", i)
			assert.Equal(t, want.priority, q.tasks[i].Priority())
		}
	})
}

func TestZeroTaskIsHarmless(t *testing.T) {
	var task executor.Task
	assert.Equal(t, context.Background(), task.Context())
	assert.Zero(t, task.Priority())
	assert.NotPanics(t, task.Detach())

	p := newFixed(t, 1)
	for name, policy := range builtInPolicies {
		assert.NotPanics(t, func() { _ = policy(p, task) }, name)
	}
	assert.Zero(t, requireBalanced(t, p).Accepted)
}
