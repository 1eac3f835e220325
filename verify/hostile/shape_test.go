package hostile

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

type queueKind string

const (
	synchronous queueKind = "synchronous"
	bounded     queueKind = "bounded"
	unbounded   queueKind = "unbounded"
	priority    queueKind = "priority"
	custom      queueKind = "custom"
	wrapped     queueKind = "wrapped" // a built-in queue inside a user's
)

type policyKind string

const (
	abort         policyKind = "abort"
	callerRuns    policyKind = "caller-runs"
	discard       policyKind = "discard"
	discardOldest policyKind = "discard-oldest"
	block         policyKind = "block"
	detach        policyKind = "detach"
)

var (
	queueKinds  = []queueKind{synchronous, bounded, unbounded, priority, custom, wrapped}
	policyKinds = []policyKind{abort, callerRuns, discard, discardOldest, block, detach}
)

// All times are multiples of tick, so that timers and callers keep meeting at the same instant.
const tick = time.Millisecond

// A shape describes a pool. Sizes are tiny, since races are at the edges: empty, full, first and last.
type shape struct {
	queue                                queueKind
	policy                               policyKind
	core, max, capacity                  int
	keepAlive                            time.Duration
	coreTimeout, growFirst, hooks, setup bool
	scheduled, single                    bool
	plainBlock                           bool // This says that Block is given as it is, which the pool recognizes.
	autoSize, sheds, fair                bool
	verdicts                             []verdict // These are the throttle's, if there is one.
}

func newShape(rng *rand.Rand, queue queueKind, policy policyKind) shape {
	s := shape{
		queue:       queue,
		policy:      policy,
		max:         rounds.Pick(rng, 1, 1, 2, 2, 3, 4),
		capacity:    rounds.Pick(rng, 1, 1, 2, 3, 8),
		keepAlive:   rounds.Pick(rng, 0, tick, time.Hour),
		coreTimeout: rng.IntN(3) == 0,
		growFirst:   rng.IntN(4) == 0,
		hooks:       rng.IntN(4) == 0,
		setup:       rng.IntN(6) == 0,
		plainBlock:  policy == block && rng.IntN(2) == 0,
	}
	s.core = rounds.Pick(rng, rng.IntN(s.max+1), s.max)
	switch queue {
	case synchronous:
		s.capacity = 0
	case unbounded:
		s.capacity = executor.Unbounded
	}
	return s
}

// anyShape favours the queues that have a lock-free path.
func anyShape(rng *rand.Rand, policies ...policyKind) shape {
	queue := rounds.Pick(rng, bounded, unbounded, rounds.Pick(rng, queueKinds...), rounds.Pick(rng, queueKinds...))
	return newShape(rng, queue, rounds.Pick(rng, policies...))
}

func (s shape) hasBuiltinQueue() bool { return s.queue != custom && s.queue != wrapped }

func (s shape) newQueue() executor.Queue {
	switch s.queue {
	case priority:
		return executor.NewPriorityQueue(s.capacity)
	case custom:
		return &sliceQueue{capacity: s.capacity}
	case wrapped:
		return struct{ executor.Queue }{s.newPlainQueue()}
	}
	return s.newPlainQueue()
}

func (s shape) newPlainQueue() executor.Queue {
	if s.fair {
		return executor.NewFairQueue(s.capacity, anyTenant)
	}
	return executor.NewBoundedQueue(s.capacity)
}

// sliceQueue has no lock, so the race detector sees any two calls that overlap.
type sliceQueue struct {
	tasks    []executor.Task
	capacity int
}

func (q *sliceQueue) Len() int { return len(q.tasks) }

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
	t := q.tasks[0]
	q.tasks = q.tasks[1:]
	return t, true
}

func (q *sliceQueue) Remove(t executor.Task) bool {
	i := slices.Index(q.tasks, t)
	if i >= 0 {
		q.tasks = slices.Delete(q.tasks, i, i+1)
	}
	return i >= 0
}
