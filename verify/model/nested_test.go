package model

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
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
	limit    int  // of a group, or Map's window
	aside    bool // it waits on another goroutine than its own
	abroad   bool // its children are on the next pool, if there is one
	children []*node
}

var (
	helperVerbs = []verb{groupWait, invokeAll, invokeAny, mapItems}
	allVerbs    = append([]verb{get, asCompleted}, helperVerbs...)
)

func drawTree(t *rapid.T, verbs []verb, depth int, count *int) *node {
	n := &node{
		id:     *count,
		verb:   pick(t, "verb", verbs...),
		sleep:  seconds(t, "sleep", 0, 2),
		limit:  between(t, "limit", 1, 3),
		aside:  oneIn(t, "aside", 4),
		abroad: oneIn(t, "abroad", 4),
	}
	*count++
	for range between(t, "children", 0, min(depth*2, 4)) {
		n.children = append(n.children, drawTree(t, verbs, depth-1, count))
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

// An evaluation is one pool's part in adding up a tree.
type evaluation struct {
	config
	pool *executor.Pool
	next *evaluation // Work only ever moves on, since a cycle across pools could deadlock.

	mu                  sync.Mutex
	runs                []int
	working, mostAtOnce int
	strayed             []int // the tasks that saw no set-up of their goroutine's, or one that was in use
}

// A connection is what a worker's set-up provides.
type connection struct {
	goroutine string
	inUse     atomic.Bool
}

func newEvaluation(t *rapid.T, next *evaluation) *evaluation {
	e := &evaluation{config: drawConfig(t, anyPreset), next: next}
	e.policy = pick(t, "policy that drops nothing", block, callerRuns)
	var opts []executor.Option
	if e.workerSetup {
		opts = append(opts, executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
			return context.WithValue(ctx, setupKey{}, &connection{goroutine: goroutine()}), nil, nil
		}))
	}
	var err error
	e.pool, _, err = e.build(opts...)
	require.NoError(t, err)
	return e
}

func (e *evaluation) work(ctx context.Context, n *node) {
	conn, _ := ctx.Value(setupKey{}).(*connection)
	sound := !e.workerSetup || e.policy == callerRuns
	if conn != nil {
		sound = e.workerSetup && conn.goroutine == goroutine() && !conn.inUse.Swap(true)
		defer conn.inUse.Store(false)
	}
	e.mu.Lock()
	if e.runs = append(e.runs, n.id); !sound {
		e.strayed = append(e.strayed, n.id)
	}
	e.working++
	e.mostAtOnce = max(e.mostAtOnce, e.working)
	e.mu.Unlock()
	select {
	case <-time.After(n.sleep):
	case <-ctx.Done():
	}
	e.mu.Lock()
	e.working--
	e.mu.Unlock()
}

func (e *evaluation) task(n *node) intFunc {
	return func(ctx context.Context) (int, error) {
		e.work(ctx, n)
		where := e
		if n.abroad && e.next != nil {
			where = e.next
		}
		var children []intFunc
		for _, child := range n.children {
			children = append(children, where.task(child))
		}
		var values []int
		var err error
		gather := func() { values, err = where.gather(ctx, n, children) }
		if n.aside && e.preset != newSingle { // That pool would run nothing for the other goroutine.
			var other sync.WaitGroup
			other.Go(gather)
			other.Wait()
		} else {
			gather()
		}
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

// A trial is a tree that has been started on two pools.
type trial struct {
	*rapid.T
	ctx           context.Context
	first, second *evaluation
	tree          *node
	nodes         int
	future        *executor.Future[int]
}

// checkTrees runs a property on trials, and then checks what holds however a trial went.
func checkTrees(t *testing.T, verbs []verb, property func(*trial)) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			// The fake clock reaches this deadline only if the tasks are deadlocked.
			ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
			defer cancel()
			r := &trial{T: t, ctx: ctx, second: newEvaluation(t, nil)}
			defer r.second.pool.ShutdownNow()
			r.first = newEvaluation(t, r.second)
			defer r.first.pool.ShutdownNow()
			t.Logf("%+v\n%+v", r.first.config, r.second.config)

			r.tree = drawTree(t, verbs, 4, &r.nodes)
			var err error
			r.future, err = executor.Submit(ctx, r.first.pool, r.first.task(r.tree))
			require.NoError(t, err)
			synctest.Wait()
			property(r)

			for _, e := range []*evaluation{r.first, r.second} {
				require.NoError(t, e.pool.Shutdown(ctx))
				require.Empty(t, e.strayed)
				if e == r.first || e.policy != callerRuns { // The other pool's tasks are extra callers.
					require.LessOrEqual(t, e.mostAtOnce, e.max)
				}
				stats := e.pool.Stats()
				require.Equal(t, stats.Accepted, stats.Completed+stats.Canceled)
			}
		})
	})
}

func (r *trial) requireSum() {
	sum, err := r.future.Get(r.ctx)
	require.NoError(r, err)
	require.Equal(r, r.tree.sum(), sum)
	runs := slices.Concat(r.first.runs, r.second.runs)
	slices.Sort(runs)
	require.Len(r, runs, r.nodes)
	require.Len(r, slices.Compact(runs), r.nodes)
}

func TestTasksThatWaitForTasks(t *testing.T) { checkTrees(t, allVerbs, (*trial).requireSum) }

func TestTreeFinishesDuringShutdown(t *testing.T) {
	checkTrees(t, helperVerbs, func(r *trial) {
		time.Sleep(seconds(r.T, "shutdown", 0, 4))
		require.NoError(r, r.first.pool.Shutdown(r.ctx))
		r.requireSum()
	})
}

func TestCancelEndsTreeAtOnce(t *testing.T) {
	checkTrees(t, allVerbs, func(r *trial) {
		time.Sleep(seconds(r.T, "cancel", 0, 6))
		canceledAt := time.Now()
		r.future.Cancel()
		require.NoError(r, r.first.pool.WaitIdle(r.ctx))
		require.NoError(r, r.second.pool.WaitIdle(r.ctx))
		require.Zero(r, time.Since(canceledAt))
	})
}
