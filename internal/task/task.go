// Package task is the record of one submission: its states, its context, and the ways to cancel it.
// It knows the pool only as a [Host]. docs/architecture.md draws the states.
//
// Whoever takes a task out of the place where it waits owns it: a worker, a canceller, a wait that lends its
// place, a policy or ShutdownNow. The owner alone ends it, by Run or Drop, which may call the pool and user code.
// Then it calls Settle, which wakes those who wait and may run under the pool's lock. A state word that
// owners compete for was turned down: a worker that lost would be neither idle nor holding a task.
package task

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/fair"
	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/ordered"
	"github.com/executor/executor/internal/panics"
)

// A Task is embedded in a [Body], and doubles as the context of the body's function. Its size decides its
// speed, so what few tasks need is kept behind pointers. It never holds a result, since a context may live long.
type Task struct {
	state atomic.Uint32
	kind  Kind

	Place uint8     // This says where in the pool it waits. The pool's lock guards it.
	Depth uint16    // This counts the tasks beneath it that are waiting for it to return. It wraps around.
	Slot  fifo.Slot // This is its position in a first-in, first-out queue.

	owner     *Owner
	ctx       context.Context // This is what it was submitted with, as resolve leaves it.
	firstDone <-chan struct{} // This is the Done channel that ctx had in Enter, unless ctx is standard.
	body      Body
	code      Code
	site      *Site
	sleeper   atomic.Pointer[Signal] // This wakes one call of Await.
	live      atomic.Pointer[liveContext]
	order     atomic.Pointer[Order]
	links     atomic.Pointer[links]
}

// The bits of Task.state.
const (
	doomed      uint32 = 1 << iota // It must not start.
	canceled                       // The work that it submits is cancelled.
	interrupted                    // Its context has ended, for the cause in its links.
	watched                        // It has joined a watcher.
	started                        // Its owner has begun to run it.
	lent                           // A wait is using its place.
	ended                          // Its function has returned, or will never be called.
	crashed                        // Its function panicked or called Goexit.
	failed                         // Its function returned an error, or crashed.
	shed                           // It was last refused because it would end too late.
	settled                        // Those who wait for it may go on.
	rejected                       // A policy is deciding about it.
	claimable                      // That policy has not yet disposed of it.
	detached                       // It is out of the pool's care.
	unclaimed                      // It is detached, and nobody has run or cancelled it.
	isParent                       // Work has been submitted with its context.
	timed                          // Its live context has its own time limit.
	retried                        // It is a first attempt, and there has been another.
	final                          // It is a first attempt, and there must be no more.
	paused                         // It is a later attempt, and is not yet due.
)

// A Kind says how a task enters its pool.
type Kind uint8

// The kinds.
const (
	// Plain is refused at shutdown, and meets the policy when the pool is full.
	Plain Kind = iota
	// Subtask is waited for by its submitter, so a running task may still submit one during shutdown.
	Subtask
	// Delayed starts at a set time.
	Delayed
	// Periodic is a delayed run of a job that repeats. Shutdown drops it.
	Periodic
	// Retried is an attempt after the first, delayed by its pause. Shutdown drops it during that.
	Retried
)

// An Outcome says how a task ended.
type Outcome uint8

// The outcomes.
const (
	Ran     Outcome = iota
	Crashed         // It ran, and the error handler has had its panic or Goexit.
	Dropped         // It was accepted, and never ran.
	Refused         // Its submitter got an error.
)

// A Body is what differs between the sorts of task. The embedded Task supplies the methods that most do not need.
type Body interface {
	Record() *Task
	// Call runs the function.
	Call(ctx context.Context) error
	// OnEnd comes once, after the hooks of the last attempt. It lets go of the function and acts on the outcome. It may call the pool.
	OnEnd(how Outcome, err error)
	// OnDetach returns the function in a form that outlives OnEnd, if the task must end though somebody may still
	// run that. It returns nil if the task can stay open instead. With mayStayOpen, its future need not settle.
	OnDetach(mayStayOpen bool) func(context.Context) error
	// OnUnqueued comes once, before any hook, as the task starts or is known never to.
	OnUnqueued(starting bool)
	// OnRunnable says that a wait could now run the task. It may run under the pool's lock.
	OnRunnable()
	// OnSettled comes last. It may run under the pool's lock.
	OnSettled()
	// Line returns the tasks that this one may have to wait for, or nil.
	Line() Line
}

// Record returns t, for the body that embeds it.
func (t *Task) Record() *Task { return t }

// OnDetach lets the task stay open.
func (t *Task) OnDetach(bool) func(context.Context) error { return nil }

// OnUnqueued does nothing.
func (t *Task) OnUnqueued(bool) {}

// OnRunnable does nothing.
func (t *Task) OnRunnable() {}

// OnSettled does nothing.
func (t *Task) OnSettled() {}

// Line returns nil.
func (t *Task) Line() Line { return nil }

// Order is what decides when a task starts. A plain task in a first-in, first-out queue has none.
type Order struct {
	Priority int
	// Since is when it was submitted, or else when it is due. It is exact if the pool has hooks or may shed it.
	Since time.Duration
	Dated bool // This says that Since is set.
	// Deadline is 0 unless the pool may shed it.
	Deadline time.Duration
	// Share is set for a fair queue.
	Share *Share
	// Terms is set if it has a name or a time limit, or may be retried.
	Terms *Terms
	// Postpone, if set, is asked when the task falls due, and returns how much longer it must wait.
	// It runs under the pool's lock.
	Postpone func() time.Duration

	// The pool's lock guards these.
	Key       ordered.Key // This finds it in the tree that holds it.
	Arrival   uint64      // This finds it in a user's queue.
	Unwatched int         // This finds it in the backlog's list of unwatched tasks, counting from 1.
}

// Date sets Since.
func (o *Order) Date(since time.Duration) { o.Since, o.Dated = since, true }

// A Share says whose a task is.
type Share struct {
	Of     *fair.Queue[*Task] // This is the queue whose tenants are meant.
	Tenant string
	Weight int
	Entry  fair.Entry[*Task]
}

var noOrder Order

// Order returns t's order, which the caller must not change.
func (t *Task) Order() *Order {
	if order := t.order.Load(); order != nil {
		return order
	}
	return &noOrder
}

// EditOrder returns t's order, for t's owner to change.
func (t *Task) EditOrder() *Order {
	order := t.order.Load()
	if order == nil {
		order = new(Order)
		t.order.Store(order)
	}
	return order
}

// A BodyPointer is a pointer to a struct that embeds a Task.
type BodyPointer[B any] interface {
	*B
	Body
}

// New returns a task that is about to be submitted with ctx. It copies body and order, which may be nil, into one
// allocation. Copying makes the first touch of a fresh page a write, where a read would cost a second page fault.
func New[B any, P BodyPointer[B]](ctx context.Context, owner *Owner, kind Kind, code Code, body B, order *Order) P {
	var made P
	if order == nil {
		alone := body
		made = &alone
	} else {
		both := &struct {
			body  B
			order Order
		}{body, *order}
		made = &both.body
		made.Record().order.Store(&both.order)
	}
	made.Record().init(ctx, owner, kind, code, made)
	return made
}

func (t *Task) init(ctx context.Context, owner *Owner, kind Kind, code Code, body Body) {
	t.owner, t.kind, t.code, t.body = owner, kind, code, body
	from := resolve(ctx)
	if t.ctx = from.Context; from.parent != nil {
		t.adopt(from)
	}
}

func (t *Task) has(bits uint32) bool { return t.state.Load()&bits != 0 }

// Kind returns the kind that New was given.
func (t *Task) Kind() Kind { return t.kind }

// Owner returns t's pool.
func (t *Task) Owner() *Owner { return t.owner }

// Body returns the body that embeds t.
func (t *Task) Body() Body { return t.body }

// Unstarted reports whether t has yet to start, and still may.
func (t *Task) Unstarted() bool { return !t.has(doomed | started | ended | detached) }

// Running reports whether t is running in its pool's care.
func (t *Task) Running() bool { return t.state.Load()&(started|ended|detached) == started }

// Ran reports whether t, which has ended, was started, and if so whether it crashed.
func (t *Task) Ran() (ran, didCrash bool) { return t.has(started), t.has(crashed) }

// Failed reports whether t, which has ended, returned an error or crashed.
func (t *Task) Failed() bool { return t.has(failed) }

// Assessed reports whether its pool may shed t, which may be nil.
func (t *Task) Assessed() bool { return t != nil && t.Order().Deadline != 0 }

// Shed returns what MarkShed was last given for t, which may be nil.
func (t *Task) Shed() bool { return t != nil && t.has(shed) }

// MarkShed records whether t would end too late if it waited, and returns that.
func (t *Task) MarkShed(late bool) bool {
	if late {
		t.state.Or(shed)
	} else if t.has(shed) {
		t.state.And(^shed)
	}
	return late
}

// Settled reports whether those who wait for t may go on.
func (t *Task) Settled() bool { return t.has(settled) }

// Doomed reports whether t has been aborted, or its context was seen to end while it waited.
func (t *Task) Doomed() bool { return t.has(doomed) }

// Doom returns why t must not start, or nil.
func (t *Task) Doom() error {
	if t.doomedOrExpired() {
		return ErrOf(t.ctx)
	}
	return t.ctx.Err()
}

func (t *Task) doomedOrExpired() bool { return t.has(doomed) || t.Expired() }

// Enter surrounds admit, which gives t to its pool, with what every submission needs. If it returns an error, t has
// ended and settled.
func (t *Task) Enter(admit func() error) error {
	if t.noteExpiry(); t.owner.Sheds {
		t.owner.Host.Assess(t)
	}
	err := t.Doom()
	if err == nil {
		jitter.Point()
		err = admit()
	}
	if err != nil {
		t.owner.Host.Refused(t, err)
		t.Refuse(err)
		return err
	}
	// A canceller that came while t was on its way did not find it, but it published its reason first.
	jitter.Point()
	if t.doomedOrExpired() {
		t.Withdraw(t.Doom())
	}
	return nil
}

// Run runs t at a site, which may be nil, or drops t if it is doomed.
// The caller owns t, and settles it afterwards even if Run does not return.
func (t *Task) Run(site *Site) {
	inCare := !t.has(detached)
	if inCare && t.dropIfDoomed() {
		return
	}
	jitter.Point()
	t.site = site
	t.state.Or(started)
	t.unwatch()
	jitter.Point()
	t.body.OnUnqueued(true)
	terms := t.Order().Terms
	if terms != nil && terms.Timeout > 0 {
		t.startTimeout(terms.Timeout)
	}
	hooked := t.owner.Hooked && inCare
	var began time.Duration
	var err error
	crash := t.owner.hookExited
	defer func() { t.finish(crash, err, hooked, began) }()
	if hooked {
		began = t.owner.Host.Now()
		t.owner.Host.Starting(t, began)
	}
	t.owner.catcher.Protect(&crash, func() {
		if err = t.body.Call(t.Context()); err != nil && terms != nil {
			t.askRetry(err)
		}
	})
}

var errBrokenContext = errors.New("executor: the task's context panicked")

func (t *Task) dropIfDoomed() bool {
	err := errBrokenContext // This stays if the context panics, so that the task does not pass for a success.
	defer func() {
		if err != nil {
			t.Drop(err)
		}
	}()
	err = t.Doom()
	return err != nil
}

func (t *Task) finish(crash, err error, hooked bool, began time.Duration) {
	how, bits := Ran, ended
	if crash != nil {
		how, bits = Crashed, ended|crashed
		err, _ = panics.Unsilence(crash)
	}
	if err != nil {
		bits |= failed
	}
	if cause := t.stopCause(); cause != nil {
		t.Interrupt(cause)
	}
	t.end(bits)
	defer t.conclude(how, err)
	if crash != nil {
		defer t.Report(crash)
	}
	if hooked {
		t.owner.Host.Finished(t, began, err)
	}
}

// end sets the bit ended, among others, and does what follows for t's context and its kin.
func (t *Task) end(bits uint32) {
	jitter.Point()
	before := t.state.Or(bits)
	jitter.Point()
	if l := t.links.Load(); l != nil {
		l.kin.Load().retire(before&canceled == 0)
	}
	t.syncContext()
}

// Drop ends t without running it. The caller owns t, and settles it afterwards.
func (t *Task) Drop(err error) {
	defer t.body.OnEnd(Dropped, err)
	t.neverStart()
	t.owner.Host.Dropped(t, err)
}

// DropAndSettle is Drop and then Settle, even if a hook ends the goroutine.
func (t *Task) DropAndSettle(err error) {
	defer t.Settle()
	t.Drop(err)
}

// Refuse ends and settles a task that the pool does not count as accepted.
func (t *Task) Refuse(err error) {
	defer t.Settle()
	defer t.body.OnEnd(Refused, err)
	t.neverStart()
}

func (t *Task) neverStart() {
	t.end(ended)
	t.unwatch()
	t.body.OnUnqueued(false)
}

// Settle lets those who wait for t go on. A first attempt gets a call for each attempt, and the last of those counts.
func (t *Task) Settle() {
	terms := t.Order().Terms
	if t.has(retried) && terms.unsettled.Add(-1) > 0 {
		return
	}
	if terms != nil && t.kind != Retried {
		terms.Retry = nil // Somebody may keep the context of an attempt.
	}
	t.state.Or(settled)
	jitter.Point()
	if sleeper := t.sleeper.Load(); sleeper != nil {
		sleeper.Notify(t)
	}
	if l := t.links.Load(); l != nil {
		l.closeDone()
		l.listeners.Notify(t)
	}
	t.body.OnSettled()
}
