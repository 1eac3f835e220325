package executor

import (
	"context"
	"time"
)

const (
	defaultKeepAlive = 60 * time.Second
	defaultCapacity  = 1024
	fixedCapacity    = 1 << 24
	cachedMaxSize    = 1 << 20
)

// New returns a pool that keeps up to coreSize workers and grows to maxSize while its queue is full.
// Unless options say otherwise, the queue holds 1024 tasks, workers above the core size retire after
// 60 s idle, and the policy is [Abort]. No goroutine starts until there is a task.
//
// So New(0, 8) runs one task at a time until 1024 wait. To grow before queueing, give [WithGrowFirst].
func New(coreSize, maxSize int, opts ...Option) (*Pool, error) {
	return newPool(preset{core: coreSize, max: maxSize, capacity: defaultCapacity}, opts)
}

// NewFixed returns a pool of n workers whose queue refuses only at 1<<24 tasks.
func NewFixed(n int, opts ...Option) (*Pool, error) {
	return newPool(preset{core: n, max: n, capacity: fixedCapacity}, opts)
}

// NewSingle returns a pool that runs its tasks one at a time, in order. It is NewFixed(1) that cannot be resized.
func NewSingle(opts ...Option) (*Pool, error) {
	return newPool(preset{core: 1, max: 1, capacity: fixedCapacity, single: true}, opts)
}

// NewCached returns a pool in which no task waits: each goes to an idle worker or a new one, up to 1<<20 workers.
func NewCached(opts ...Option) (*Pool, error) {
	return newPool(preset{max: cachedMaxSize}, opts)
}

// NewScheduled returns NewFixed(n) with a delay queue, for tasks that start later or repeat.
func NewScheduled(n int, opts ...Option) (*ScheduledPool, error) {
	p, err := newPool(preset{core: n, max: n, capacity: fixedCapacity, scheduled: true}, opts)
	if err != nil {
		return nil, err
	}
	return &ScheduledPool{Pool: p}, nil
}

type preset struct {
	core, max, capacity int
	single, scheduled   bool
}

func newPool(from preset, opts []Option) (*Pool, error) {
	if err := checkSizes(from.core, from.max); err != nil {
		return nil, err
	}
	p := &Pool{
		config:     config{single: from.single, firstKeepAlive: defaultKeepAlive},
		core:       from.core,
		max:        from.max,
		epoch:      time.Now(),
		closing:    make(chan struct{}),
		terminated: make(chan struct{}),
		stopSetup:  func(error) {},
	}
	for i, opt := range opts {
		if opt == nil {
			return nil, invalid("option %d is nil, want the result of a With function", i)
		}
		if err := opt(&p.config); err != nil {
			return nil, err
		}
	}
	if p.cancelDelayed && !from.scheduled {
		return nil, invalid("WithCancelDelayedOnShutdown was given to another constructor, want NewScheduled")
	}
	if p.queue == nil {
		p.queue = NewBoundedQueue(from.capacity)
	}
	if err := p.attachQueue(); err != nil {
		return nil, err
	}
	if p.setup != nil {
		p.setupCtx, p.stopSetup = context.WithCancelCause(p.labeled(context.Background()))
	}
	p.keepAlive = p.firstKeepAlive
	p.signals.Store(lockBeforeOffer | balanceAfterOffer)
	if err := p.attachObservers(); err != nil {
		_ = p.Close() // which cannot fail
		return nil, err
	}
	return p, nil
}
