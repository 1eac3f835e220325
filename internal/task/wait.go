package task

import (
	"context"
	"errors"
	"iter"

	"github.com/executor/executor/internal/jitter"
)

// A Signal wakes one goroutine, which then looks for itself at what has changed. Notices do not add up.
type Signal chan struct{}

// NewSignal returns a signal that has had no notice.
func NewSignal() Signal { return make(Signal, 1) }

// Notify wakes the signal's goroutine, now or the next time it sleeps.
func (s Signal) Notify(*Task) {
	select {
	case s <- struct{}{}:
	default:
	}
}

// A Wait describes what a goroutine waits for, in enough detail that the pool can run it if nobody else will.
type Wait struct {
	// Over reports whether the wait has what it came for.
	Over func() bool
	// Signal is notified when Over may have become true. It may be nil if Over depends only on Task.
	Signal Signal
	// Task, if set, is one whose changes the wait must hear of.
	Task *Task
	// Closed, if set, ends the wait with ErrClosed.
	Closed <-chan struct{}

	// The rest matters only if the goroutine acts for a running task, whose place can be lent.

	// Wanted yields the tasks that would bring the end nearer, the most urgent first. It runs under the pool's lock.
	Wanted iter.Seq[*Task]
	// Runnable, if set, tells when a wanted task may have become so.
	Runnable *Listeners
	// Partial says that the wait may be over before a wanted task is.
	Partial bool
	// Abandon, if set, is aborted when the wait's context ends while it is running a task. Otherwise that task is.
	Abandon interface{ Abort(cause error) }
}

// A Line is a set of tasks behind which others are held, so a wait for one of those must want these too.
type Line interface {
	// Unstarted yields those that have yet to start. It may be called under the pool's lock.
	Unstarted(yield func(*Task) bool)
	// Runnable tells of each as a wait could run it.
	Runnable() *Listeners
}

// LineFor returns the Line of t's body, if a wait with ctx could run its tasks.
func (t *Task) LineFor(ctx context.Context) Line {
	if t.Settled() || t.owner.Running(ctx) == nil {
		return nil
	}
	return t.body.Line()
}

// ErrClosed is the end of a wait whose Closed channel was closed.
var ErrClosed = errors.New("executor: closed")

// Await returns nil once w is over, or else why it ended. It runs no task.
func (w *Wait) Await(ctx context.Context) error {
	if w.Signal == nil {
		w.Signal = NewSignal()
		defer w.Task.Listen(w.Signal).Cancel()
	}
	for !w.Over() {
		if err := w.Sleep(ctx); err != nil && !w.Over() {
			return err
		}
	}
	return nil
}

// Sleep returns nil when Over may have become true, or else why the wait must end.
func (w *Wait) Sleep(ctx context.Context) error {
	over, expiry := ctx.Done(), w.Task.unwatchedExpiry()
	if expiry == over {
		expiry = nil
	}
	// The usual cases have code of their own, since each channel in a select has its price.
	switch {
	case expiry != nil || w.Closed != nil:
		select {
		case <-w.Signal:
		case <-expiry:
			Watch(w.Task)
		case <-over:
			return ErrOf(ctx)
		case <-w.Closed:
			return ErrClosed
		}
	case over != nil:
		select {
		case <-w.Signal:
		case <-over:
			return ErrOf(ctx)
		}
	default:
		<-w.Signal
	}
	return nil
}

// Await returns nil once t has settled, or ctx's error. It runs no task, and unless t has other waits, allocates nothing.
func (t *Task) Await(ctx context.Context) error {
	signal := t.owner.signals.Get().(*Signal)
	defer t.owner.signals.Put(signal) // A notice that comes late only makes the next wait look once more.
	if t.sleeper.CompareAndSwap(nil, signal) {
		defer t.sleeper.Store(nil)
	} else {
		defer t.Listen(*signal).Cancel()
	}
	jitter.Point()
	w := Wait{Signal: *signal, Task: t}
	for !t.Settled() {
		if err := w.Sleep(ctx); err != nil && !t.Settled() {
			return err
		}
	}
	return nil
}

// Receive waits until done is closed or ctx ends. If both have happened, done wins.
func Receive(ctx context.Context, done <-chan struct{}) error {
	over := ctx.Done()
	if over == nil {
		<-done
		return nil
	}
	select {
	case <-done:
	case <-over:
	}
	if IsClosed(done) {
		return nil
	}
	return ErrOf(ctx)
}

// IsClosed reports whether done is closed.
func IsClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Borrow takes the place of t for one other task, and reports false if t has returned or its place is lent already.
func (t *Task) Borrow() bool {
	for {
		state := t.state.Load()
		if state&(lent|ended) != 0 {
			return false
		}
		jitter.Point()
		if t.state.CompareAndSwap(state, state|lent) {
			return true
		}
	}
}

// GiveBack undoes Borrow.
func (t *Task) GiveBack() {
	t.state.And(^lent)
	t.notify()
}

// Lent reports whether a wait is using t's place. Once t has returned, that is a goroutine which it left behind.
func (t *Task) Lent() bool { return t.has(lent) }

// AwaitPlace returns once t, which has returned, has its place back.
func (t *Task) AwaitPlace() {
	if !t.Lent() {
		return
	}
	signal := NewSignal()
	jitter.Point()
	defer t.Listen(signal).Cancel()
	for t.Lent() {
		<-signal
	}
}
