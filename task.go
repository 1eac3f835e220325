package executor

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/jitter"
)

// A task is the record of one submission. It is embedded in a body, which holds the function,
// and it doubles as the function's context, so that a submission is one allocation.
type task struct {
	state       atomic.Uint32
	where       place  // guarded by Pool.mu
	watchedSeat uint8  // its owner's, like watched and depth
	depth       uint16 // how many submissions are running their task beneath it
	watched     *row
	slot        fifo.Slot
	pool        *Pool
	ctx         context.Context // what it was submitted with; see follow
	body        body
	details     atomic.Pointer[details]
	extras      atomic.Pointer[extras]
}

// The bits of task.state.
const (
	doomed      uint32 = 1 << iota // must not start
	interrupted                    // its context was ended, for the cause in its extras
	lent                           // a call is using its worker
	returned                       // its function is over
	stopped                        // and ShutdownNow came before that
	settled                        // its waiters may go on
	asked                          // a policy's call is in progress
	offered                        // and may dispose of it
	detached                       // out of the pool's care
	loose                          // and not yet run
)

func (t *task) has(bits uint32) bool { return t.state.Load()&bits != 0 }

// How a task ended.
type ending uint8

const (
	ran     ending = iota
	crashed        // it ran, and the error handler has had its panic or Goexit
	dropped
	refused // its submitter got an error
)

// A body is what differs between the kinds of task. *task supplies the methods that most do not need.
type body interface {
	record() *task
	// call runs the function.
	call(ctx context.Context) error
	// function returns the same as call, in a form that outlives release. It returns nil if nothing
	// waits for the task to settle, so that the record itself can be detached.
	function() func(context.Context) error
	// release lets go of the function, and does whatever follows from its error. It may call the pool.
	release(how ending)
	// wake tells waiters that the task has settled. It may run under the pool's lock.
	wake()
	// announce tells waiters that they could now run the task. It may run under the pool's lock.
	announce()
	// unhold takes the task out of a helper's backlog. If it was there, the caller owns it, and is a guest
	// unless it is collecting for ShutdownNow.
	unhold(collecting bool) bool
	// stopWaiting is called as the task starts or is dropped, before any hook.
	stopWaiting(how ending)
}

func (t *task) record() *task      { return t }
func (t *task) wake()              {}
func (t *task) announce()          {}
func (t *task) unhold(bool) bool   { return false }
func (t *task) stopWaiting(ending) {}

// init readies t for submission with ctx, and returns ctx's error if that is too late.
func (t *task) init(ctx context.Context) (err error) {
	t.ctx, err = follow(ctx)
	return err
}

// enter surrounds admission with what every record needs: from here on, the end of its context drops it.
func (t *task) enter(admit func() error) error {
	t.watch()
	jitter.Point()
	if err := admit(); err != nil {
		t.refuse(err)
		return err
	}
	// A canceller that came while t was on its way did not find it. It published its reason first.
	jitter.Point()
	if err := t.doom(); err != nil {
		t.cancelWaiting(err)
	}
	return nil
}

// doom returns why t must not start, or nil.
func (t *task) doom() error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	if t.has(doomed) {
		return context.Canceled
	}
	return nil
}

// run runs t, or drops it if it is doomed. The caller owns t, and settles it afterwards even if run does not return.
func (t *task) run(front *overlay) {
	p := t.pool
	inCare := !t.has(detached)
	if err := t.doom(); err != nil && inCare {
		t.drop(err, &p.counts.canceled)
		return
	}
	t.unwatch()
	jitter.Point()
	t.body.stopWaiting(ran)
	if front != nil {
		t.edit().front = front
	}
	var started time.Duration
	crash := errHookLeft
	defer func() { t.finish(crash, started, inCare) }()
	if p.timed && inCare {
		started = p.now()
		t.beforeExecute(started)
	}
	protect(&crash, func() { t.setErr(t.body.call(t.context())) })
}

// errHookLeft is the end of a task whose goroutine did not get past the hooks.
var errHookLeft error = &reportedError{ErrGoexit}

func (t *task) finish(crash error, started time.Duration, inCare bool) {
	p := t.pool
	t.markReturned()
	how := ran
	if crash != nil {
		how = crashed
	}
	defer t.body.release(how)
	if crash != nil {
		t.edit().err, _ = unmark(crash)
		if inCare {
			p.counts.panicked.Add(1)
		}
		defer p.report(crash)
	}
	if p.timed && inCare {
		t.afterExecute(started)
	}
}

// runOffWorker runs t on a goroutine that is lending a worker or was made to by CallerRuns.
func (t *task) runOffWorker(caller *task) {
	defer t.settleOffWorker()
	var front *overlay
	if caller != nil {
		front = caller.read().front.ofWorker()
	}
	t.run(front)
}

func (t *task) settleOffWorker() {
	if t.has(returned) && !t.has(detached) {
		t.pool.counts.ranOffWorker.Add(1)
	}
	t.settle()
	t.awaitLoan()
}

// runOnSubmitter accepts t and runs it here.
func (t *task) runOnSubmitter(caller *task) error {
	if err := t.pool.acceptAsGuest(); err != nil {
		return err
	}
	defer t.pool.leave()
	t.runOffWorker(caller)
	return nil
}

// drop ends t without running it. The caller owns t, and settles it afterwards.
func (t *task) drop(err error, count *atomic.Uint64) {
	t.setErr(err)
	defer t.body.release(dropped)
	t.unwatch()
	t.body.stopWaiting(dropped)
	count.Add(1)
	t.afterDrop(err)
}

func (t *task) dropAndSettle(err error, count *atomic.Uint64) {
	defer t.settle()
	t.drop(err, count)
}

func (t *task) dropAsGuest(err error, count *atomic.Uint64) {
	defer t.pool.leave()
	t.dropAndSettle(err, count)
}

// refuse ends a task that was not accepted.
func (t *task) refuse(err error) {
	t.setErr(err)
	t.unwatch()
	defer t.settle()
	t.body.release(refused)
}

func (t *task) settle() {
	t.state.Or(settled)
	jitter.Point()
	if x := t.extras.Load(); x != nil {
		x.settle(t)
	}
	t.body.wake()
}

// cancelWaiting drops t if it is waiting, and reports whether it was.
func (t *task) cancelWaiting(err error) bool {
	if !t.withdraw() {
		return false
	}
	t.dropAsGuest(err, &t.pool.counts.canceled)
	return true
}

// cancel keeps t from starting, which it reports, or else ends its context.
func (t *task) cancel() bool {
	if t.cancelWaiting(context.Canceled) {
		return true
	}
	jitter.Point()
	if t.takeLoose() {
		t.refuse(context.Canceled)
		return true
	}
	t.interrupt(context.Canceled)
	return false
}

// abort is cancel for helpers, which may call it while the task is still being submitted.
func (t *task) abort(cause error) { abortAll([]*task{t}, cause) }

// abortAll dooms all the tasks first, so that none starts while it deals with another.
func abortAll(tasks []*task, cause error) {
	for _, t := range tasks {
		t.state.Or(doomed)
	}
	jitter.Point()
	dropDoomed(tasks, func(t *task) { t.interrupt(cause) })
}

// dropDoomed drops the tasks that are waiting, and passes the others to missed. It frees every place
// before it runs a hook, which may be slow or want one.
func dropDoomed(tasks []*task, missed func(*task)) {
	var withdrawn []*task
	for _, t := range tasks {
		if t.withdraw() {
			withdrawn = append(withdrawn, t)
		} else {
			missed(t)
		}
	}
	each(withdrawn, func(t *task) { t.dropAsGuest(t.doom(), &t.pool.counts.canceled) })
}

// funcTask is the record of an Execute that needs one.
type funcTask struct {
	task
	fn func()
}

// record returns the record of an item, making one for a bare function.
func (p *Pool) record(it item) *task {
	if it.task != nil {
		return it.task
	}
	var opts []TaskOption
	if it.priority != 0 {
		opts = []TaskOption{Priority(it.priority)}
	}
	t := newBody(p, funcTask{fn: it.fn}, opts)
	t.ctx = context.Background()
	return &t.task
}

func (t *funcTask) call(context.Context) error            { t.fn(); return nil }
func (t *funcTask) function() func(context.Context) error { return nil }
func (t *funcTask) release(ending)                        { t.fn = nil }

// contextTask is the record of an ExecuteContext.
type contextTask struct {
	task
	fn func(context.Context)
}

func (t *contextTask) call(ctx context.Context) error        { t.fn(ctx); return nil }
func (t *contextTask) function() func(context.Context) error { return nil }

func (t *contextTask) release(how ending) {
	t.fn = nil
	if how != dropped {
		return
	}
	// No future will tell, and a request's context ending early is the commonest way to lose work.
	if ended := t.ctx.Err(); ended != nil && is(t.err(), ended) && t.pool.toldOfCancel.CompareAndSwap(false, true) {
		t.pool.report(fmt.Errorf("executor: a task never started, because its context ended while it waited: %w "+
			"(use context.WithoutCancel for work that must outlive its context; this is reported once per pool)", ended))
	}
}

// errorTask is the record of a function that returns only an error.
type errorTask struct {
	task
	fn func(context.Context) error
}

func (t *errorTask) call(ctx context.Context) error        { return t.fn(ctx) }
func (t *errorTask) function() func(context.Context) error { return t.fn }
func (t *errorTask) release(ending)                        { t.fn = nil }
