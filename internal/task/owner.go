package task

import (
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/panics"
)

// A Host is what a task needs of its pool.
type Host interface {
	// Withdraw takes t from where it waits, and reports whether it was there.
	// If so, the caller owns t and is the pool's guest until it calls Leave.
	Withdraw(t *Task) bool
	Leave()
	// Assess comes before a pool that sheds is offered t.
	Assess(t *Task)
	// Await returns nil once w is over, or ctx's error. It may lend the place of the running task of ctx.
	Await(ctx context.Context, w Wait) error
	// Accepting reports whether the pool has yet to shut down.
	Accepting() bool
	// SubmitAfter submits t to start after a pause. If it returns an error, t has ended and settled.
	SubmitAfter(t *Task, pause time.Duration) error
	// Refused counts a submission that failed.
	Refused(t *Task, err error)
	// Dropped counts a task that will never start, and calls the hooks.
	Dropped(t *Task, err error)
	// Starting calls the hooks that precede a task, and Finished calls those that follow it.
	Starting(t *Task, began time.Duration)
	Finished(t *Task, began time.Duration, err error)
	Now() time.Duration
	// Report gives an error of t to the error handler.
	Report(t *Task, err error)
}

// An Owner is the part of a pool that its tasks share.
type Owner struct {
	Host   Host
	Hooked bool // This says whether to call Starting and Finished. It is set before the first task.
	Sheds  bool // This says whether to call Assess.
	// Labels has the pool's own profiler labels, and nothing else.
	Labels context.Context

	label       pprof.LabelSet
	labelsValue any

	catcher     *panics.Catcher
	hookExited  error // This is the end of a task whose goroutine did not get past the hooks.
	errShutdown error // Shutdown drops tasks with this.
	stopCause   atomic.Pointer[error]
	toldOfLoss  atomic.Bool
	signals     *sync.Pool // A channel must stay within one bubble of testing/synctest, so each pool has its own.
	_           [64]byte   // Every running task reads the fields above, and submitters write those below.
	watchers    watchers
}

// Init readies o for use.
func (o *Owner) Init(host Host, catcher *panics.Catcher, errShutdown error) {
	o.Host, o.catcher, o.hookExited, o.errShutdown = host, catcher, panics.Silence(catcher.Goexit), errShutdown
	o.signals = &sync.Pool{New: func() any {
		signal := NewSignal()
		return &signal
	}}
}

// Stop ends the context of each task that has yet to return, as far as anybody who asks it can tell.
// The pool then interrupts the running tasks, for the sake of those who already wait on a Done channel.
func (o *Owner) Stop(cause error) { o.stopCause.Store(&cause) }

func (t *Task) stopCause() error {
	if cause := t.owner.stopCause.Load(); cause != nil && !t.has(detached) {
		return *cause
	}
	return nil
}

// Running returns the task of this pool that ctx belongs to, if that task is running.
func (o *Owner) Running(ctx context.Context) *Task {
	if t := Of(ctx); t != nil && t.owner == o && t.Running() {
		return t
	}
	return nil
}

// Report gives err, if there is one, to the error handler of t's pool.
func (t *Task) Report(err error) { t.owner.Host.Report(t, err) }

// ReportFailure is Report for what t's function returned. It leaves out an orderly stop.
func (t *Task) ReportFailure(err error) {
	if err == nil {
		return
	}
	t = t.Latest()
	if cutShort := t.has(canceled) || t.Interrupted() || t.ctx.Err() != nil; !cutShort || !t.owner.IsEndOf(t.Context(), err) {
		t.Report(err)
	}
}

// IsEndOf reports whether ctx has ended, and err is or wraps its error or its cause.
func (o *Owner) IsEndOf(ctx context.Context, err error) (is bool) {
	if ctx.Err() != nil {
		// The methods of err are user code.
		o.catcher.Protect(new(error), func() { is = errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)) })
	}
	return is
}

// ReportLoss is for a task that was dropped with err and has no future to say so. A request's context that
// ends early is the commonest way to lose work, so the error handler hears of the first such case in each pool.
func (t *Task) ReportLoss(err error) {
	// The context of a task that ShutdownNow hands back may have ended too, with that very cause.
	handedBack := err == t.stopCause() //nolint:errorlint // It is never wrapped here.
	if !handedBack && t.owner.IsEndOf(t.ctx, err) && t.owner.toldOfLoss.CompareAndSwap(false, true) {
		t.Report(fmt.Errorf("it never started, because its context ended while it waited: %w "+
			"(use context.WithoutCancel for work that must outlive its context; this is reported once per pool)", err))
	}
}
