package tests

import (
	"slices"
	"testing"

	"github.com/executor/executor"
)

// sliceQueue is a user's FIFO. It has no lock, so the race detector sees any concurrent call.
type sliceQueue struct {
	capacity int
	tasks    []executor.Task
}

func (q *sliceQueue) Offer(t executor.Task) bool {
	if len(q.tasks) >= q.capacity {
		return false
	}
	q.tasks = append(q.tasks, t)
	return true
}

func (q *sliceQueue) Poll() (executor.Task, bool) {
	if len(q.tasks) == 0 {
		return executor.Task{}, false
	}
	head := q.tasks[0]
	q.tasks[0] = executor.Task{}
	q.tasks = q.tasks[1:]
	return head, true
}

func (q *sliceQueue) Remove(t executor.Task) bool {
	i := slices.Index(q.tasks, t)
	if i >= 0 {
		q.tasks = slices.Delete(q.tasks, i, i+1)
	}
	return i >= 0
}

func (q *sliceQueue) Len() int { return len(q.tasks) }

// quirkyQueue is a sliceQueue with some of its methods replaced.
type quirkyQueue struct {
	sliceQueue
	offer  func(*sliceQueue, executor.Task) bool
	poll   func(*sliceQueue) (executor.Task, bool)
	remove func(*sliceQueue, executor.Task) bool
	length func(*sliceQueue) int
}

func (q *quirkyQueue) Offer(t executor.Task) bool {
	if q.offer != nil {
		return q.offer(&q.sliceQueue, t)
	}
	return q.sliceQueue.Offer(t)
}

func (q *quirkyQueue) Poll() (executor.Task, bool) {
	if q.poll != nil {
		return q.poll(&q.sliceQueue)
	}
	return q.sliceQueue.Poll()
}

func (q *quirkyQueue) Remove(t executor.Task) bool {
	if q.remove != nil {
		return q.remove(&q.sliceQueue, t)
	}
	return q.sliceQueue.Remove(t)
}

func (q *quirkyQueue) Len() int {
	if q.length != nil && len(q.tasks) > 0 { // the constructor turns down a queue that is faulty while empty
		return q.length(&q.sliceQueue)
	}
	return q.sliceQueue.Len()
}

func (q quirkyQueue) option(capacity int) executor.Option {
	q.capacity = capacity
	return executor.WithQueue(&q)
}

// wrappedQueue is a user's queue that delegates to another.
type wrappedQueue struct{ executor.Queue }

// A queueKind makes one sort of queue. Some ignore the capacity they are given.
type queueKind struct {
	name    string
	builtIn bool
	make    func(capacity int) executor.Queue
}

func (k queueKind) option(capacity int) executor.Option { return executor.WithQueue(k.make(capacity)) }

var (
	// boundedKinds hold exactly the capacity they are given.
	boundedKinds = []queueKind{
		{"bounded", true, executor.NewBoundedQueue},
		{"priority", true, executor.NewPriorityQueue},
		{"user", false, func(n int) executor.Queue { return &sliceQueue{capacity: n} }},
		{"wrapped bounded", false, func(n int) executor.Queue { return wrappedQueue{executor.NewBoundedQueue(n)} }},
		{"wrapped priority", false, func(n int) executor.Queue { return wrappedQueue{executor.NewPriorityQueue(n)} }},
	}
	unboundedKind   = queueKind{"unbounded", true, func(int) executor.Queue { return executor.NewUnboundedQueue() }}
	synchronousKind = queueKind{"synchronous", true, func(int) executor.Queue { return executor.NewSynchronousQueue() }}

	// holdingKinds hold at least the capacity they are given, and refusingKinds at most.
	holdingKinds  = slices.Concat(boundedKinds, []queueKind{unboundedKind})
	refusingKinds = slices.Concat(boundedKinds, []queueKind{synchronousKind})
	allKinds      = slices.Concat(holdingKinds, []queueKind{synchronousKind})
)

func builtInOf(kinds []queueKind) []queueKind {
	return slices.DeleteFunc(slices.Clone(kinds), func(k queueKind) bool { return !k.builtIn })
}

// eachQueue runs the test on the fake clock, once for each kind.
func eachQueue(t *testing.T, kinds []queueKind, test func(t *testing.T, kind queueKind)) {
	t.Helper()
	for _, kind := range kinds {
		bubble(t, kind.name, func(t *testing.T) { test(t, kind) })
	}
}

// countingOffers is a user's queue that counts the calls of its Offer.
func countingOffers(offers *int, capacity int) executor.Option {
	return quirkyQueue{offer: func(q *sliceQueue, task executor.Task) bool { *offers++; return q.Offer(task) }}.option(capacity)
}
