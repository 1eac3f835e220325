package executor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/ordered"
)

// A Pool runs tasks on a bounded set of goroutines, its workers. Make one with [New] or a preset,
// and end it with [Pool.Close] or [Pool.Shutdown]. All its methods are safe for concurrent use, in any state.
type Pool struct {
	// Fixed once the constructor has returned.
	config
	hooks      hookLists
	store      store
	fifo       *fifo.Queue[task] // the store's, if it has a fast path
	bare       bool              // whether Execute can queue its function with no record
	detailed   bool              // whether every record needs its details
	timed      bool              // whether there are hooks to tell about tasks
	epoch      time.Time
	closing    chan struct{} // closed when admission closes
	terminated chan struct{}
	setupCtx   context.Context
	stopSetup  context.CancelCauseFunc

	// Written under mu, read without.
	ctl     atomic.Int32
	signals atomic.Uint32
	_       cacheLine

	mu          sync.Mutex
	core, max   int
	keepAlive   time.Duration
	idle        list.List[worker] // a stack, with the longest idle at the front
	awake       int               // idle workers that are about to look for a task
	busy        int               // workers that hold a task
	starting    int               // workers that are not yet set up
	goroutines  int               // of workers, those that are retiring included
	guests      int               // owners of a task that are not workers
	barred      bool              // the FIFO's head is
	toWake      *worker
	workerIDs   int
	setupGaveUp bool // set-up has failed since shutdown
	blocked     line
	reserved    ordered.Tree[*task] // tasks handed to workers that are not yet set up
	lane        ordered.Tree[*task] // accepted tasks that the queue may not refuse
	delayed     ordered.Tree[*task]
	seq         uint64
	backlogs    list.List[backlog] // of the helpers that hold tasks
	alarm       alarm
	quiet       chan struct{} // closed when the pool is next idle
	tally       tally

	counts           counts
	watchers         watchers
	interrupts       interrupts
	toldOfCancel     atomic.Bool
	blockedInHelpers atomic.Int32
}

type cacheLine [64]byte

// An item is what waits for a worker: a record, or the bare function of a plain Execute.
type item struct {
	fn       func()
	task     *task
	priority int // of a bare function
}

func (it item) none() bool { return it.fn == nil && it.task == nil }

// Name returns the name given by [WithName].
func (p *Pool) Name() string { return p.name }

// Execute submits fn. If it returns an error, fn never runs. If it returns nil, fn runs once,
// unless the policy discards it or [Pool.ShutdownNow] hands it back.
//
// When the queue is full and the pool is at its maximum size, the [Policy] decides; only a policy can
// make Execute block. After shutdown it returns [ErrShutdown]. A panic in fn goes to the error handler.
func (p *Pool) Execute(fn func(), opts ...TaskOption) error {
	if p != nil && p.bare && fn != nil && len(opts) == 0 && p.offer(item{fn: fn}, true) {
		return nil
	}
	return p.executeSlow(fn, opts)
}

func (p *Pool) executeSlow(fn func(), opts []TaskOption) error {
	ctx := context.Background()
	if err := p.check(ctx, fn != nil); err != nil {
		return err
	}
	it := item{fn: fn, priority: priorityOf(opts)}
	if !p.bare || it.priority != 0 && p.fifo != nil { // a cell of the FIFO has no room for a priority
		return p.record(it).submit(ctx)
	}
	p.lock()
	err := p.executeLocked(it)
	p.unlock()
	if isFull(err) {
		return p.reject(ctx, it)
	}
	return p.countRefusal(err)
}

// ExecuteContext is [Pool.Execute] for a function that takes a context. If ctx has ended it returns
// ctx's error; if ctx ends while the task waits, the task never starts, and the first time that happens
// the error handler is told. Pass [context.WithoutCancel] for work that must outlive a request.
//
// The task's context has ctx's values and deadline. It ends with ctx, on [Pool.ShutdownNow], and when
// fn returns. Work that fn submits with it is not cancelled by fn's return, and follows ctx instead.
func (p *Pool) ExecuteContext(ctx context.Context, fn func(context.Context), opts ...TaskOption) error {
	if err := p.check(ctx, fn != nil); err != nil {
		return err
	}
	t := newBody(p, contextTask{fn: fn}, opts)
	if err := t.init(ctx); err != nil {
		return err
	}
	return t.submit(ctx)
}

// check validates the arguments that every submission has.
func (p *Pool) check(ctx context.Context, hasFunc bool) error {
	switch {
	case p == nil || p.store == nil:
		return invalid("pool is nil or the zero value, want one from New or a preset")
	case ctx == nil:
		return errNilContext
	case !hasFunc:
		return invalid("function is nil, want one to run")
	}
	return nil
}

// submit admits t, and leaves it to the policy if the pool is full.
func (t *task) submit(ctx context.Context) error {
	return t.enter(func() error {
		err := t.pool.execute(item{task: t})
		if isFull(err) {
			return t.pool.reject(ctx, item{task: t})
		}
		return t.pool.countRefusal(err)
	})
}

// executeWaiting admits t, and waits for room if the pool is full, whatever the policy.
func (t *task) executeWaiting(ctx context.Context, mind *task) error {
	err := t.pool.execute(item{task: t})
	if isFull(err) {
		return t.waitForRoom(ctx, mind)
	}
	return err
}

// submitWaiting is submit for helpers.
func (t *task) submitWaiting(ctx context.Context, mind *task) error {
	return t.enter(func() error { return t.pool.countRefusal(t.executeWaiting(ctx, mind)) })
}

// execute is admission. It returns nil, ErrShutdown or, if the pool is full, ErrSaturated.
func (p *Pool) execute(it item) error {
	if p.offer(it, true) {
		return nil
	}
	p.lock()
	defer p.unlock()
	return p.executeLocked(it)
}

// offer is the fast path of admission. For the sake of pace it may yield, unless the caller holds a lock.
func (p *Pool) offer(it item, mayYield bool) bool {
	e, slot := it.entry()
	if p.signaled(lockBeforeOffer) || !p.fifo.OfferYielding(e, slot, mayYield) {
		return false
	}
	if p.signaled(balanceAfterOffer) {
		p.balance()
	} else if mayYield && p.signaled(workerWaking) {
		p.makeWay()
	}
	return true
}

func (p *Pool) executeLocked(it item) error {
	if p.State() != StateRunning {
		return ErrShutdown
	}
	p.serveBlockedLocked() // they came first
	return p.admitLocked(it)
}

func (p *Pool) admitLocked(it item) error {
	workers := p.workerCount()
	if workers >= p.core {
		queueFirst := !p.growFirst || workers >= p.max
		for {
			if queueFirst && p.store.offer(it) {
				return nil
			}
			jitter.Point()
			if !p.hasSpareWorkerLocked() {
				break
			}
			// The spare worker takes what has waited longest, which keeps the order and may make room.
			first := p.nextLocked()
			if first.none() {
				p.handOffLocked(it)
				p.tally.accepted++
				return nil
			}
			jitter.Point()
			p.handOffLocked(first)
		}
		if workers >= p.max {
			return ErrSaturated
		}
	}
	p.addWorker(it)
	p.tally.accepted++
	return nil
}

// force admits t without waiting or asking the policy: it goes to the lane if the pool is full.
// It fails only if the pool has shut down.
func (p *Pool) force(t *task) error {
	if p.offer(item{task: t}, false) {
		return nil
	}
	p.lock()
	defer p.unlock()
	return p.forceLocked(t, StateRunning)
}

// forceLocked fails only if the pool is past the given state.
func (p *Pool) forceLocked(t *task, latest State) error {
	if p.State() > latest {
		return ErrShutdown
	}
	if p.executeLocked(item{task: t}) != nil {
		p.laneLocked(t)
		p.tally.accepted++
	}
	return nil
}
