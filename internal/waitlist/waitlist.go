// Package waitlist is where submitters wait for room: in a pool, or at a gate. The owner's lock guards a list.
//
// Whoever makes room admits the waiting tasks on their submitters' behalf, in order, for as long as the room lasts.
// So no submitter starves, and none needs a turn on a processor before the next can be served.
//
// One thing keeps that from costing a wake-up for every task. While a submitter that was served is on its way back,
// the list is not urgent: its owner lets room build up, and lets newcomers take it.
package waitlist

import (
	"context"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/shrinkmap"
	"github.com/executor/executor/internal/task"
)

// A Lock is the owner's. Unlock calls Serve.
type Lock interface {
	Lock()
	Unlock()
}

// A List holds waiters, each with a value of type V. It is ready once it has had Init.
type List[V any] struct {
	// Thrifty makes Serve look past a refused waiter only so often that it looks at few for each call.
	Thrifty bool
	credit  int
	// OnJoin and OnLeave, if set, are called under the lock with the value of each waiter.
	OnJoin, OnLeave func(*V)

	lock     Lock
	blocked  *atomic.Int64
	waiters  list.List[Waiter[V]]
	byTask   shrinkmap.Map[*task.Task, *Waiter[V]]
	resuming bool // This says that a waiter which was served will take the lock when it next runs.
	spare    atomic.Pointer[Waiter[V]]
}

// A Waiter is one submitter.
type Waiter[V any] struct {
	Value V

	node     list.Node[Waiter[V]]
	wait     task.Wait
	task     *task.Task
	answer   error
	resumes  bool // This says that it is the one for which the list has set resuming.
	answered atomic.Bool
}

// Init gives l its owner's lock, and a count of waiters that it shares with other lists.
func (l *List[V]) Init(lock Lock, blocked *atomic.Int64) { l.lock, l.blocked = lock, blocked }

// Wait puts the submitter of t, which is nil for a bare function, at the end of the list. It then calls await with a
// wait that is over once there is an answer. It returns that answer, or else await's error. It is called without the lock.
func (l *List[V]) Wait(t *task.Task, value V, await func(task.Wait) error) (err error) {
	w := l.spare.Swap(nil)
	if w == nil {
		w = new(Waiter[V])
		w.wait = task.Wait{Over: w.answered.Load, Signal: task.NewSignal(), Partial: true}
	}
	w.task, w.Value = t, value
	l.join(w)
	unwinding := true
	defer func() {
		if unwinding { // Another task, which the wait ran, has ended the goroutine.
			err = context.Canceled
		}
		if err = l.leave(w, err); unwinding && err != nil && t != nil {
			t.Refuse(context.Canceled)
		}
	}()
	err = await(w.wait)
	unwinding = false
	return err
}

func (l *List[V]) join(w *Waiter[V]) {
	l.lock.Lock()
	defer l.lock.Unlock()
	l.waiters.PushBack(&w.node, w)
	l.blocked.Add(1)
	if l.OnJoin != nil {
		l.OnJoin(&w.Value)
	}
	if w.task != nil {
		l.byTask.Set(w.task, w)
		if w.task.Doomed() { // Its canceller may have looked for it too early.
			l.Answer(w, context.Canceled)
		}
	}
}

func (l *List[V]) leave(w *Waiter[V], reason error) error {
	if !w.answered.Load() || w.resumes {
		jitter.Point()
		l.lock.Lock()
		if w.node.Linked() {
			l.Answer(w, reason)
		}
		if w.resumes {
			l.resuming, w.resumes = false, false
		}
		l.lock.Unlock()
	}
	t, err := w.task, w.answer
	var none V
	w.task, w.Value, w.answer = nil, none, nil
	w.answered.Store(false)
	l.spare.Store(w)
	if err == context.Canceled && t != nil { //nolint:errorlint // This is Try's own answer.
		return task.ErrOf(t.Submitted())
	}
	return err
}

// Len returns the number of waiters.
func (l *List[V]) Len() int { return l.waiters.Len() }

// Urgent reports whether the owner must serve the list as soon as there is any room.
func (l *List[V]) Urgent() bool { return l.waiters.Len() > 0 && !l.resuming }

// First returns the waiter that came first, or nil.
func (l *List[V]) First() *Waiter[V] { return l.waiters.Front() }

// Last returns the waiter that came last, or nil.
func (l *List[V]) Last() *Waiter[V] { return l.waiters.Back() }

// Find returns the waiter of t, or nil.
func (l *List[V]) Find(t *task.Task) *Waiter[V] { return l.byTask.Get(t) }

// Serve offers each waiter's value to admit, until that returns [task.ErrNoRoom]; while selective says so,
// it then goes on to the others. Any other result is the waiter's answer. Serve reports whether any waiter got one.
func (l *List[V]) Serve(selective func() bool, admit func(V) error) (served bool) {
	const few = 16
	if l.Thrifty {
		if l.credit += few; l.credit < l.Len() {
			selective = nil
		} else {
			l.credit = 0
		}
	}
	for w := range l.waiters.All() {
		if l.Try(w, admit) {
			served = true
		} else if selective == nil || !selective() {
			break
		}
	}
	return served
}

// Try is Serve for one waiter.
func (l *List[V]) Try(w *Waiter[V], admit func(V) error) bool {
	// This calls no method of a user's context.
	err := context.Canceled
	if w.task == nil || w.task.Unstarted() && !w.task.Expired() {
		err = admit(w.Value)
	}
	if task.IsNoRoom(err) {
		return false
	}
	// A submitter that is itself a task is not counted on, since it may be running another task for long.
	if !l.resuming && (w.task == nil || w.task.Parent() == nil) {
		l.resuming, w.resumes = true, true
	}
	l.Answer(w, err)
	return true
}

// Answer takes w off the list and wakes it.
func (l *List[V]) Answer(w *Waiter[V], err error) {
	l.waiters.Remove(&w.node)
	l.blocked.Add(-1)
	if w.task != nil {
		l.byTask.Delete(w.task)
	}
	if l.OnLeave != nil {
		l.OnLeave(&w.Value)
	}
	w.answer = err
	w.answered.Store(true)
	jitter.Point()
	w.wait.Signal.Notify(nil)
}
