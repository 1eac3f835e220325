package executor

import (
	"context"
	"slices"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/governor"
)

const (
	defaultKeepAlive = 60 * time.Second
	defaultCapacity  = 1024
	fixedCapacity    = 1 << 24
	cachedMaxSize    = 1 << 20
	adaptiveMaxSize  = 10_000
	adaptiveCapacity = 1 << 16
)

// New returns a pool that keeps up to coreSize workers and grows to maxSize while its queue is full.
// Unless options say otherwise, the queue holds 1024 tasks, workers above the core size retire after
// 60 s idle, and the policy is [Abort]. No goroutine starts until there is a task.
//
// So New(0, 8) runs one task at a time until 1024 wait. To grow before queueing, give [WithGrowFirst].
func New(coreSize, maxSize int, opts ...Option) (*Pool, error) {
	return newPool(preset{core: coreSize, max: maxSize, capacity: defaultCapacity}, opts)
}

// NewAdaptive returns a pool that needs no numbers. It finds out how many tasks should run at once, and in overload
// refuses those that would end too late. It is New(1, 10_000, [WithAutoSize](), [WithShedding]()) with a queue of 65,536.
func NewAdaptive(opts ...Option) (*Pool, error) {
	adaptive := []Option{WithAutoSize(), WithShedding()}
	return newPool(preset{core: 1, max: adaptiveMaxSize, capacity: adaptiveCapacity}, slices.Concat(opts, adaptive))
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

// newDelayingPool returns NewFixed(n) for a pool that will be given delayed tasks.
func newDelayingPool(n int, opts []Option) (*Pool, error) {
	return newPool(preset{core: n, max: n, capacity: fixedCapacity, scheduled: true}, opts)
}

type preset struct {
	core, max, capacity int
	single, scheduled   bool
}

func newPool(from preset, opts []Option) (*Pool, error) {
	if err := checkSizes(from.core, from.max); err != nil {
		return nil, err
	}
	p := &Pool{single: from.single, firstKeepAlive: defaultKeepAlive}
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
	store, err := newStore(p)
	if err != nil {
		return nil, err
	}
	p.init(store)
	p.resizeLocked(from.core, from.max) // Nobody else has the pool yet.
	if err := p.attachObservers(); err != nil {
		_ = p.Close() // This cannot fail.
		return nil, err
	}
	return p, nil
}

func (p *Pool) init(store backlog.Store) {
	p.backlog.Init(store)
	p.life = lifecycle{closing: make(chan struct{}), stopping: make(chan struct{}), terminated: make(chan struct{})}
	p.keepAlive, p.clock = p.firstKeepAlive, alarm.New(p.ring)
	p.signals.Store(lockBeforeOffer | balanceAfterOffer)
	p.tasks.Init((*host)(p), catcher, ErrShutdown)
	p.tasks.SetName(p.name)
	p.crew.Init(&p.clock)
	p.permits.Init(&p.clock)
	p.blocked.Init((*host)(p), &p.totals.blocked)
	p.fair, _ = store.(*backlog.Fair)
	p.blocked.Thrifty, p.tasks.Sheds = p.fair != nil, p.sheds
	if p.throttleWait != nil {
		p.throttle = new(throttling)
	}
	if p.autoSize || p.sheds || p.fair != nil || p.throttle != nil {
		p.governor = governor.New(&p.clock, &p.backlog, p.autoSize, p.sheds)
	}
	if p.setups.cancel = func(error) {}; p.setup != nil {
		p.setups.ctx, p.setups.cancel = context.WithCancelCause(p.tasks.Labels)
	}
}

func (p *Pool) attachObservers() error {
	for _, attach := range p.observers {
		h, err := attach(p)
		if err != nil {
			return err
		}
		p.lock() // The observer may already be reading the pool.
		p.hooks.add(h)
		p.tasks.Hooked = p.hooks.aboutTasks()
		p.unlock()
	}
	_, builtin := p.backlog.Store.(backlog.Builtin)
	p.bare = builtin && !p.tasks.Hooked && p.fair == nil
	p.ordered = p.tasks.Hooked || !p.backlog.HasFastPath()
	return nil
}
