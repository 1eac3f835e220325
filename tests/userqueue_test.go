package tests

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestUsersQueueDecidesTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stack := quirkyQueue{poll: func(q *sliceQueue) (executor.Task, bool) {
			if q.Len() == 0 {
				return executor.Task{}, false
			}
			top := q.tasks[q.Len()-1]
			return top, q.Remove(top)
		}}
		p := newPool(t, 1, 1, stack.option(4))
		g := occupy(t, p, 1)
		var order journal[int]
		for n := 1; n <= 4; n++ {
			require.NoError(t, p.Execute(order.adding(n)))
		}
		g.open()
		require.NoError(t, p.Close())
		assert.Equal(t, []int{4, 3, 2, 1}, order.all())
	})
}

func TestUsersQueueMayRefuseByTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		selective := quirkyQueue{offer: func(q *sliceQueue, task executor.Task) bool {
			return task.Priority() > 0 && q.Offer(task)
		}}
		p := newPool(t, 1, 1, selective.option(4))
		occupy(t, p, 1)
		assert.ErrorIs(t, p.Execute(mustNotRun(t)), executor.ErrSaturated)
		assert.NoError(t, p.Execute(noop, executor.Priority(1)))
	})
}

func TestBlockedTaskThatAUsersQueueRefusesHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		selective := quirkyQueue{offer: func(q *sliceQueue, task executor.Task) bool { return task.Priority() == 0 && q.Offer(task) }}
		p, g := saturatedPool(t, executor.Block, selective.option(1))
		queued := submit(t, p, calling(mustNotRun(t)))
		unwelcome := inBackground(func() error { return p.Execute(noop, executor.Priority(1)) })
		assertBlocked(t, unwelcome)
		welcome := executeInBackground(p, noop)
		assertBlocked(t, welcome)

		queued.Cancel()
		assert.NoError(t, returned(t, welcome))
		g.open()
		assert.NoError(t, returned(t, unwelcome))
	})
}

func TestBlockedSubmittersCostAUsersQueueAFewOffersEach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const submitters = 400
		offers := 0
		p, g := saturatedPool(t, executor.Block, countingOffers(&offers, 4))
		for range submitters {
			executeInBackground(p, func() { time.Sleep(time.Second) })
		}
		synctest.Wait()
		assert.LessOrEqual(t, offers, 10*submitters, "while they arrive")

		g.open()
		assert.EqualValues(t, submitters+1, requireBalanced(t, p).Completed)
		assert.LessOrEqual(t, offers, 20*submitters, "by the time all have run")
	})
}

func TestUsersQueueIsToldOfCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &sliceQueue{capacity: 4}
		p := newPool(t, 1, 1, executor.WithQueue(q))
		occupy(t, p, 2)
		require.True(t, submit(t, p, calling(mustNotRun(t))).Cancel())
		assert.Equal(t, 1, q.Len())
		p.ShutdownNow()
		assert.Zero(t, q.Len())
	})
}

func TestDetachTakesATaskOutOfAUsersQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := &sliceQueue{capacity: 4}
		p, g := saturatedPool(t, executor.Abort, executor.WithQueue(q))
		f := submit(t, p, returning(7))
		run := q.tasks[0].Detach()
		assert.Zero(t, q.Len())
		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Discarded)
		assert.False(t, isClosed(f.Done()))
		run()
		assert.Equal(t, 7, valueOf(t, f))
	})
}

var brokenQueues = map[string]struct {
	quirkyQueue
	panics bool
}{
	"Offer panics": {quirkyQueue{offer: func(*sliceQueue, executor.Task) bool { panic(errBoom) }}, true},
	"Offer stores and panics": {quirkyQueue{offer: func(q *sliceQueue, t executor.Task) bool {
		if q.Offer(t); q.Len()%3 == 0 {
			panic(errBoom)
		}
		return true
	}}, true},
	"Offer stores and refuses": {quirkyQueue{offer: func(q *sliceQueue, t executor.Task) bool {
		return q.Offer(t) && q.Len()%3 != 0
	}}, false},
	"Offer forgets": {quirkyQueue{offer: func(*sliceQueue, executor.Task) bool { return true }}, false},
	"Offer stores twice": {quirkyQueue{offer: func(q *sliceQueue, t executor.Task) bool {
		q.Offer(t)
		return q.Offer(t)
	}}, false},
	"Poll panics":        {quirkyQueue{poll: func(*sliceQueue) (executor.Task, bool) { panic(errBoom) }}, true},
	"Poll finds nothing": {quirkyQueue{poll: func(*sliceQueue) (executor.Task, bool) { return executor.Task{}, false }}, false},
	"Poll invents tasks": {quirkyQueue{poll: func(*sliceQueue) (executor.Task, bool) { return executor.Task{}, true }}, false},
	"Poll loses tasks": {quirkyQueue{poll: func(q *sliceQueue) (executor.Task, bool) {
		q.Poll()
		return q.Poll()
	}}, false},
	"Poll keeps its head": {quirkyQueue{poll: func(q *sliceQueue) (executor.Task, bool) {
		if q.Len() == 0 {
			return executor.Task{}, false
		}
		return q.tasks[0], true
	}}, false},
	"Remove panics":   {quirkyQueue{remove: func(*sliceQueue, executor.Task) bool { panic(errBoom) }}, true},
	"Remove says no":  {quirkyQueue{remove: func(*sliceQueue, executor.Task) bool { return false }}, false},
	"Remove pretends": {quirkyQueue{remove: func(*sliceQueue, executor.Task) bool { return true }}, false},
	"Len panics":      {quirkyQueue{length: func(*sliceQueue) int { panic(errBoom) }}, true},
	"Len says empty":  {quirkyQueue{length: func(*sliceQueue) int { return 0 }}, false},
	"Len is negative": {quirkyQueue{length: func(*sliceQueue) int { return -1 }}, false},
	"Len is too high": {quirkyQueue{length: func(q *sliceQueue) int { return q.Len() + 5 }}, false},
}

func TestBrokenQueueLosesNoTask(t *testing.T) {
	for name, broken := range brokenQueues {
		for ending, stop := range map[string]bool{"drained": false, "stopped": true} {
			bubble(t, name+"/"+ending, func(t *testing.T) {
				handler, errs := collectErrors()
				p := newPool(t, 1, 1, broken.option(100), handler)
				g := occupy(t, p, 1)

				var runs [12]atomic.Int32
				var want [len(runs)]int32
				var waiting []*executor.Future[int]
				var refusals []error
				for n := range runs {
					f, err := executor.Submit(context.Background(), p, calling(func() { runs[n].Add(1) }))
					switch {
					case err != nil:
						refusals = append(refusals, err)
					case n%4 == 1:
						require.True(t, f.Cancel())
					default:
						waiting = append(waiting, f)
						want[n] = 1
					}
				}
				assert.Equal(t, len(waiting), p.Stats().Queued)

				if stop {
					for _, task := range p.ShutdownNow() {
						task.Detach()()
					}
				}
				g.open()
				synctest.Wait()
				for _, f := range waiting {
					assert.True(t, isClosed(f.Done()))
				}
				for n := range runs {
					assert.Equal(t, want[n], runs[n].Load(), "runs of task %d", n)
				}
				requireBalanced(t, p)
				require.NoError(t, p.Close())
				if broken.panics {
					told := append(errs.all(), refusals...)
					require.NotEmpty(t, told, "the panic was swallowed")
					assert.ErrorIs(t, told[0], errBoom)
				}
			})
		}
	}
}

func TestBrokenQueueHangsNoPolicy(t *testing.T) {
	for name, broken := range brokenQueues {
		for policyName, policy := range builtInPolicies {
			bubble(t, name+"/"+policyName, func(t *testing.T) {
				p := newPool(t, 1, 2, broken.option(2), executor.WithPolicy(policy), ignoreErrors())
				l := newLedger(p, 60)
				l.submitAll(t, 3)
				require.NoError(t, p.Close())
				l.audit(t)
			})
		}
	}
}
