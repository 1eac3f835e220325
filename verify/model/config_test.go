package model

import (
	"errors"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/executor/executor"
)

type preset string

const (
	newPool      preset = "New"
	newFixed     preset = "NewFixed"
	newSingle    preset = "NewSingle"
	newCached    preset = "NewCached"
	newScheduled preset = "NewScheduled"
)

type queueKind string

const (
	presetQueue      queueKind = "preset"
	boundedQueue     queueKind = "bounded"
	unboundedQueue   queueKind = "unbounded"
	priorityQueue    queueKind = "priority"
	synchronousQueue queueKind = "synchronous"
	userStack        queueKind = "user's stack"
	userWrapper      queueKind = "user's wrapper"
)

type policy string

const (
	abort              policy = "Abort"
	block              policy = "Block"
	callerRuns         policy = "CallerRuns"
	discard            policy = "Discard"
	discardOldest      policy = "DiscardOldest"
	userIgnore         policy = "returns nil"
	userVeto           policy = "returns an error"
	userPanic          policy = "panics"
	userDiscardAndVeto policy = "discards and returns an error"
	userDetach         policy = "detaches"
)

var errVeto = errors.New("vetoed")

var policies = map[policy]executor.Policy{
	abort:         executor.Abort,
	block:         executor.Block,
	callerRuns:    executor.CallerRuns,
	discard:       executor.Discard,
	discardOldest: executor.DiscardOldest,
	userIgnore:    func(*executor.Pool, executor.Task) error { return nil },
	userVeto:      func(*executor.Pool, executor.Task) error { return errVeto },
	userPanic:     func(*executor.Pool, executor.Task) error { panic("on purpose") },
	userDiscardAndVeto: func(p *executor.Pool, t executor.Task) error {
		return errors.Join(executor.Discard(p, t), errVeto)
	},
	userDetach: func(_ *executor.Pool, t executor.Task) error {
		go t.Detach()()
		return nil
	},
}

type config struct {
	preset    preset
	queueKind queueKind
	policy    policy
	keepAlive time.Duration

	core, max, capacity, keyedCapacity int

	coreTimeout, growFirst, cancelDelayed, hooks, workerSetup bool
}

func drawConfig(t *rapid.T, presets []preset) config {
	seedJitter(rapid.Uint32().Draw(t, "jitter"))
	c := config{
		preset:        pick(t, "preset", presets...),
		queueKind:     presetQueue,
		keepAlive:     seconds(t, "keep-alive", 0, 6),
		core:          between(t, "core", 0, 3),
		keyedCapacity: between(t, "keyed capacity", 1, 4),
		coreTimeout:   oneIn(t, "core timeout", 4),
		growFirst:     oneIn(t, "grow first", 4),
		hooks:         oneIn(t, "hooks", 2),
		workerSetup:   oneIn(t, "worker setup", 4),
		policy: pick(t, "policy", abort, block, block, block, callerRuns, callerRuns, discard, discardOldest,
			discardOldest, discardOldest, userIgnore, userVeto, userPanic, userDiscardAndVeto, userDetach),
	}
	c.max = max(1, c.core+between(t, "workers above core", 0, 2))
	switch c.preset {
	case newPool:
		c.drawQueue(t)
	case newCached:
		c.core, c.max = 0, 1<<20
	case newSingle:
		c.core, c.max, c.capacity = 1, 1, 1<<24
	default:
		c.core = max(c.core, 1)
		c.max, c.capacity = c.core, 1<<24
		c.cancelDelayed = c.preset == newScheduled && oneIn(t, "cancel delayed", 3)
	}
	return c
}

func (c *config) drawQueue(t *rapid.T) {
	c.queueKind = pick(t, "queue", boundedQueue, boundedQueue, boundedQueue, priorityQueue, priorityQueue,
		synchronousQueue, unboundedQueue, userStack, userWrapper, presetQueue)
	switch c.queueKind {
	case presetQueue:
		c.capacity = 1024
	case unboundedQueue:
		c.capacity = executor.Unbounded
	case synchronousQueue:
	default:
		c.capacity = pick(t, "capacity", 1, 1, 2, 2, 3, 4, 0)
	}
}

func (c config) hasBuiltinQueue() bool { return c.queueKind != userStack && c.queueKind != userWrapper }

// build makes the real pool. The second result is nil unless it can schedule.
func (c config) build(opts ...executor.Option) (p *executor.Pool, s *executor.ScheduledPool, err error) {
	opts = append(opts, executor.WithKeepAlive(c.keepAlive), executor.WithPolicy(policies[c.policy]))
	if c.queueKind != presetQueue {
		opts = append(opts, executor.WithQueue(c.newQueue()))
	}
	if c.coreTimeout {
		opts = append(opts, executor.WithCoreTimeout())
	}
	if c.growFirst {
		opts = append(opts, executor.WithGrowFirst())
	}
	if c.cancelDelayed {
		opts = append(opts, executor.WithCancelDelayedOnShutdown())
	}
	switch c.preset {
	case newPool:
		p, err = executor.New(c.core, c.max, opts...)
	case newFixed:
		p, err = executor.NewFixed(c.core, opts...)
	case newSingle:
		p, err = executor.NewSingle(opts...)
	case newCached:
		p, err = executor.NewCached(opts...)
	case newScheduled:
		if s, err = executor.NewScheduled(c.core, opts...); err == nil {
			p = s.Pool
		}
	}
	return p, s, err
}

func (c config) newQueue() executor.Queue {
	switch c.queueKind {
	case unboundedQueue:
		return executor.NewUnboundedQueue()
	case priorityQueue:
		return executor.NewPriorityQueue(c.capacity)
	case synchronousQueue:
		return executor.NewSynchronousQueue()
	case userStack:
		return &stack{capacity: c.capacity}
	case userWrapper:
		return struct{ executor.Queue }{executor.NewBoundedQueue(c.capacity)}
	default:
		return executor.NewBoundedQueue(c.capacity)
	}
}

// stack is a user's queue: last in, first out, and with no lock.
type stack struct {
	tasks    []executor.Task
	capacity int
}

func (s *stack) Len() int { return len(s.tasks) }

func (s *stack) Offer(t executor.Task) bool {
	if len(s.tasks) == s.capacity {
		return false
	}
	s.tasks = append(s.tasks, t)
	return true
}

func (s *stack) Poll() (executor.Task, bool) {
	if len(s.tasks) == 0 {
		return executor.Task{}, false
	}
	top := s.tasks[len(s.tasks)-1]
	return top, s.Remove(top)
}

func (s *stack) Remove(t executor.Task) bool {
	i := slices.Index(s.tasks, t)
	if i >= 0 {
		s.tasks = slices.Delete(s.tasks, i, i+1)
	}
	return i >= 0
}

func pick[T any](t *rapid.T, label string, from ...T) T {
	return from[between(t, label, 0, len(from)-1)]
}

// between draws evenly. Rapid's own ranges favour small values, which would starve the later choices.
func between(t *rapid.T, label string, low, high int) int {
	const scatter = 0x9e3779b97f4a7c15
	return low + int(rapid.Uint64().Draw(t, label)*scatter>>32%uint64(high-low+1))
}

func oneIn(t *rapid.T, label string, n int) bool { return between(t, label, 1, n) == n }

// seconds draws whole seconds, so that timers often coincide.
func seconds(t *rapid.T, label string, low, high int) time.Duration {
	return time.Duration(between(t, label, low, high)) * time.Second
}
