package executor

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/gate"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/waitlist"
)

// A Pool runs tasks on a bounded set of goroutines, its workers. Make one with [New] or a preset,
// and end it with [Pool.Close] or [Pool.Shutdown]. All its methods are safe for concurrent use, in any state.
type Pool struct {
	// These are fixed once the constructor has returned.
	config
	hooks   hookLists
	bare    bool // This says that Execute can queue its function without a task record.
	ordered bool // This says that every task will need its Order.
	life    lifecycle
	// Most pools have none of these.
	governor *governor.Governor
	fair     *backlog.Fair
	throttle *throttling

	// These are written under mu, and read without it.
	ctl     ctlWord
	signals atomic.Uint32
	limit   atomic.Int32 // This is max, unless the pool sizes itself.
	rough   alarm.Rough
	tasks   task.Owner
	backlog backlog.Backlog
	patrol  patrol
	permits crew.Permits

	mu           sync.Mutex
	core, max    int
	open         int // This is how many tasks may run now: the limit, less any places that it keeps closed for a moment.
	keepAlive    time.Duration
	crew         crew.Crew
	seats        list.List[crew.Seat] // These are the goroutines that can be running a task.
	guests       int                  // These are the owners of a task that are not workers.
	blocked      waitlist.List[blockedItem]
	onFreeWorker list.List[gate.Request] // Each of these is told once, when a task could start at once.
	loans        loans
	setups       setups
	clock        alarm.Clock
	lastRead     time.Duration // This is the latest time that was read under the lock.
	totals       totals
}

type item = backlog.Item

// Name returns the name given by [WithName].
func (p *Pool) Name() string { return p.name }

// Execute submits fn. If it returns an error, fn never runs. If it returns nil, fn runs once,
// unless the policy discards it or [Pool.ShutdownNow] hands it back.
//
// When the queue is full and the pool is at its maximum size, the [Policy] decides; only a policy can
// make Execute block. After shutdown it returns [ErrShutdown]. A panic in fn goes to the error handler.
func (p *Pool) Execute(fn func(), opts ...TaskOption) error {
	it := item{Func: fn}
	if p == nil || !p.bare || fn == nil || len(opts) > 0 {
		if err := p.check(context.Background(), fn != nil, opts...); err != nil {
			return err
		}
		// A cell of the first-in, first-out queue has no room for a priority, and no queue has any for the rest.
		order := orderOf(opts)
		if it.Priority = order.Priority; !p.bare || it.Priority != 0 && p.backlog.HasFastPath() || order.Terms != nil {
			return p.submit(&p.newTask(context.Background(), task.Plain, fn, funcTask{fn: fn}, opts).Task)
		}
	}
	err := p.execute(it, task.AskPolicy)
	if err != nil {
		p.countShutdown(err)
	}
	return err
}

// ExecuteContext is [Pool.Execute] for a function that takes a context. If ctx has ended it returns
// ctx's error; if ctx ends while the task waits, the task never starts, and the first time that happens
// the error handler is told. Pass [context.WithoutCancel] for work that must outlive a request.
//
// The task's context has ctx's values and deadline. It ends with ctx, on [Pool.ShutdownNow], and when
// fn returns. Work that fn submits with it goes on after fn returns, and still ends with ctx.
func (p *Pool) ExecuteContext(ctx context.Context, fn func(context.Context), opts ...TaskOption) error {
	if err := p.check(ctx, fn != nil, opts...); err != nil {
		return err
	}
	return p.submit(&p.newTask(ctx, task.Plain, fn, contextTask{fn: fn}, opts).Task)
}

// execute is the one way into the pool. It returns nil if it has accepted the item.
func (p *Pool) execute(it item, mode task.Mode) error {
	if mode.Queues() && !p.signaled(lockBeforeOffer) && (!p.sheds || !it.Task.Assessed()) && p.backlog.OfferFast(it) {
		if p.signaled(balanceAfterOffer) {
			p.balance()
		}
		if p.patrol.missing(it.Task) {
			p.lock()
			p.wantPatrolLocked(it.Task)
			p.unlock()
		}
		return nil
	}
	return p.executeSlow(it, mode)
}

func (p *Pool) executeSlow(it item, mode task.Mode) error {
	p.lock()
	if mode.Queues() {
		p.serveBlockedLocked() // They came first.
	}
	err := p.acceptLocked(it, mode)
	p.unlock()
	switch {
	case !task.IsNoRoom(err) || mode == task.Try:
		return err
	case mode == task.WaitForRoom || p.State() != StateRunning: // The policy is not asked after shutdown.
		return p.waitForRoomAsHelper(it, nil)
	}
	return p.reject(it)
}

// acceptLocked is the only place that accepts a task, apart from the fast path, whose queue counts for itself.
// It returns nil, ErrShutdown or task.ErrNoRoom.
func (p *Pool) acceptLocked(it item, mode task.Mode) error {
	if state := p.State(); state != StateRunning {
		if state > StateShutdown || !p.finishesAJob(it.Task) {
			return ErrShutdown
		}
		p.life.finishing = true
	}
	now, fresh := p.markLocked()
	switch mode {
	case task.Hold:
		p.backlog.Put(it.Task, backlog.Held)
	case task.Delay:
		p.backlog.Put(it.Task, backlog.Delayed)
		p.clock.Set(it.Task.Order().Since)
	case task.Due:
		p.backlog.Put(it.Task, backlog.Delayed)
		p.promoteLocked()
	case task.Keep:
	case task.Overflow:
		p.placeOrOverflowLocked(it.Task)
	default:
		if !p.placeLocked(it, p.sheds) && (!p.crowdLocked(true) || !p.placeLocked(it, p.sheds)) {
			return task.ErrNoRoom
		}
	}
	if mode != task.Keep {
		p.wantPatrolLocked(it.Task)
	}
	if fresh { // After a refusal this would keep the alarm ringing, since each ring retries the blocked submitters.
		p.rough.Offer(&p.clock, now)
	}
	p.totals.accepted++
	return nil
}

// finishesAJob reports whether t, which may be nil, is a part of the work of a task that the pool is running.
func (p *Pool) finishesAJob(t *task.Task) bool {
	return t != nil && t.Kind() == task.Subtask && p.submitterOf(t) != nil
}

// submitterOf returns the running task of this pool that is submitting t, or nil.
func (p *Pool) submitterOf(t *task.Task) *task.Task {
	if parent := t.Parent(); parent != nil && parent.Owner() == &p.tasks && parent.Running() {
		return parent
	}
	return nil
}

// placeLocked is the JDK's order of admission: a core worker, the queue, an extra worker. It reports false if all are full.
func (p *Pool) placeLocked(it item, mayShed bool) bool {
	if p.throttle != nil {
		return p.queueThrottledLocked(it, mayShed && p.shedsLocked(it.Task, 0))
	}
	workers := p.ctl.workers()
	if workers >= p.core {
		queueFirst := !p.growFirst || workers >= p.open
		for {
			if queueFirst && (!mayShed || !p.shedsLocked(it.Task, 0)) && p.backlog.Offer(it) {
				return true
			}
			jitter.Point()
			if !p.hasSpareWorkerLocked() {
				break
			}
			// The spare worker takes what has waited longest, which keeps the order and may make room.
			first := p.backlog.TakeQueued()
			if first.None() {
				p.handOffLocked(it)
				return true
			}
			jitter.Point()
			p.handOffLocked(first)
		}
		if workers >= p.open {
			return false
		}
	}
	p.addWorker(it)
	return true
}

func (p *Pool) placeOrOverflowLocked(t *task.Task) {
	p.serveBlockedLocked() // They came first.
	if !p.placeLocked(item{Task: t}, false) {
		p.backlog.Put(t, backlog.Overflow)
	}
}

// Prestart starts the missing core workers, and returns how many that was.
func (p *Pool) Prestart() int {
	p.lock()
	defer p.unlock()
	started := 0
	for ; p.State() == StateRunning && p.ctl.workers() < p.core; started++ {
		p.addWorker(item{})
	}
	return started
}

// Resize sets both sizes in one step, or returns [ErrInvalid] and changes nothing. A higher core size
// starts workers for the waiting tasks. Above a lower maximum, workers leave as they become free;
// above a lower core size, after the keep-alive. No running task is disturbed.
// On a pool with [WithAutoSize], the sizes are the bounds of its limit.
func (p *Pool) Resize(coreSize, maxSize int) error {
	if p.single {
		return invalid("cannot resize a pool from NewSingle to core %d, max %d; want NewFixed(1) for that", coreSize, maxSize)
	}
	return p.tune(checkSizes(coreSize, maxSize), func() { p.resizeLocked(coreSize, maxSize) })
}

// SetKeepAlive changes how long a worker that may retire stays idle first. The time that workers
// have already been idle counts.
func (p *Pool) SetKeepAlive(d time.Duration) error {
	return p.tune(checkKeepAlive(d), func() { p.keepAlive = d })
}

// SetQueueCapacity changes the capacity of a built-in queue; for any other it returns [ErrInvalid].
// Shrinking drops nothing: the queue refuses tasks until it is under the new limit.
func (p *Pool) SetQueueCapacity(n int) error {
	builtin, ok := p.backlog.Store.(backlog.Builtin)
	if !ok {
		return invalid("cannot set capacity %d on a queue of type %T, want a built-in queue", n, p.queue)
	}
	return p.tune(checkCapacity(n), func() { builtin.SetCapacity(n) })
}

// tune applies a change, unless err says that its argument is invalid.
func (p *Pool) tune(err error, change func()) error {
	if err != nil {
		return err
	}
	p.lock()
	defer p.unlock()
	change()
	p.readClockLocked()
	return nil
}

// funcTask is the task of an Execute that needs one.
type funcTask struct {
	task.Task
	fn func()
}

// taskOf returns the task of an item, making one for a bare function.
func (p *Pool) taskOf(it item) *task.Task {
	if it.Task != nil {
		return it.Task
	}
	var opts []TaskOption
	if it.Priority != 0 {
		opts = []TaskOption{Priority(it.Priority)}
	}
	return &p.newTask(context.Background(), task.Plain, it.Func, funcTask{fn: it.Func}, opts).Task
}

func (t *funcTask) Call(context.Context) error { t.fn(); return nil }
func (t *funcTask) OnEnd(task.Outcome, error)  { t.fn = nil }

// contextTask is the task of an ExecuteContext.
type contextTask struct {
	task.Task
	fn func(context.Context)
}

func (t *contextTask) Call(ctx context.Context) error { t.fn(ctx); return nil }

func (t *contextTask) OnEnd(how task.Outcome, err error) {
	t.fn = nil
	if how == task.Dropped {
		t.ReportLoss(err)
	}
}
