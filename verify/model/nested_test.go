package model

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/executor/executor"
)

// A node is a task that sleeps, then has the pool evaluate its children and waits for them.
// Which goroutine runs a child is the pool's choice, so here the model is plain recursion.
type node struct {
	id       int
	verb     verb
	sleep    time.Duration
	limit    int // of a group, or Map's window
	children []*node
}

func drawTree(t *rapid.T, depth int, count *int) *node {
	n := &node{
		id:    *count,
		verb:  pick(t, "verb", get, asCompleted, groupWait, invokeAll, invokeAny, mapItems),
		sleep: seconds(t, "sleep", 0, 2),
		limit: between(t, "limit", 1, 3),
	}
	*count++
	for range between(t, "children", 0, min(depth*2, 4)) {
		n.children = append(n.children, drawTree(t, depth-1, count))
	}
	return n
}

// sum is the model: the sum of the tree's ids.
func (n *node) sum() int {
	sum := n.id
	for _, child := range n.children {
		sum += child.sum()
	}
	return sum
}

// An evaluation adds up a tree on a pool.
type evaluation struct {
	pool *executor.Pool

	mu                  sync.Mutex
	runs                map[int]int
	working, mostAtOnce int
}

func (e *evaluation) work(n *node) {
	e.mu.Lock()
	e.runs[n.id]++
	e.working++
	e.mostAtOnce = max(e.mostAtOnce, e.working)
	e.mu.Unlock()
	time.Sleep(n.sleep)
	e.mu.Lock()
	e.working--
	e.mu.Unlock()
}

func (e *evaluation) task(n *node) intFunc {
	return func(ctx context.Context) (int, error) {
		e.work(n)
		var children []intFunc
		for _, child := range n.children {
			children = append(children, e.task(child))
		}
		values, err := e.gather(ctx, n, children)
		sum := n.id
		for _, value := range values {
			sum += value
		}
		return sum, err
	}
}

func (e *evaluation) gather(ctx context.Context, n *node, fns []intFunc) (values []int, err error) {
	keep := func(value int, failure error) {
		values, err = append(values, value), errors.Join(err, failure)
	}
	switch n.verb {
	case groupWait:
		values = make([]int, len(fns))
		g := executor.NewGroup(e.pool)
		g.SetLimit(n.limit)
		for i, fn := range fns {
			g.Go(ctx, func(ctx context.Context) (err error) {
				values[i], err = fn(ctx)
				return err
			})
		}
		err = g.Wait(ctx)
	case invokeAny:
		for _, fn := range fns {
			keep(executor.InvokeAny(ctx, e.pool, func(context.Context) (int, error) { return 0, errVeto }, fn))
		}
	case mapItems:
		for value, failure := range executor.Map(ctx, e.pool, slices.Values(fns), n.limit, apply) {
			keep(value, failure)
		}
	default:
		var futures []*executor.Future[int]
		if futures, err = e.futures(ctx, n.verb, fns); err != nil {
			return nil, err
		}
		for _, f := range futures {
			keep(f.Get(ctx))
		}
	}
	return values, err
}

func (e *evaluation) futures(ctx context.Context, v verb, fns []intFunc) ([]*executor.Future[int], error) {
	if v == invokeAll {
		return executor.InvokeAll(ctx, e.pool, fns...)
	}
	var submitted, completed []*executor.Future[int]
	for _, fn := range fns {
		f, err := executor.Submit(ctx, e.pool, fn)
		if err != nil {
			return nil, err
		}
		submitted = append(submitted, f)
	}
	if v == get {
		return submitted, nil
	}
	for f, err := range executor.AsCompleted(ctx, submitted...) {
		if err != nil {
			return nil, err
		}
		completed = append(completed, f)
	}
	return completed, nil
}

func TestTasksThatWaitForTasks(t *testing.T) {
	property := func(t *rapid.T) {
		c := drawConfig(t, anyPreset)
		c.policy = pick(t, "policy that drops nothing", block, callerRuns)
		pool, _, err := c.build()
		require.NoError(t, err)
		defer pool.ShutdownNow()

		nodes := 0
		tree := drawTree(t, 4, &nodes)
		e := &evaluation{pool: pool, runs: map[int]int{}}
		// The fake clock reaches this deadline only if the tasks are deadlocked.
		ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
		defer cancel()
		f, err := executor.Submit(ctx, pool, e.task(tree))
		require.NoError(t, err)
		sum, err := f.Get(ctx)

		require.NoError(t, err, "%+v", c)
		require.Equal(t, tree.sum(), sum)
		require.NoError(t, pool.Shutdown(ctx))
		for id := range nodes {
			require.Equal(t, 1, e.runs[id], "runs of task %d", id)
		}
		require.LessOrEqual(t, e.mostAtOnce, c.max)
		stats := pool.Stats()
		require.Equal(t, stats.Accepted, stats.Completed+stats.Canceled)
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, property) })
}
