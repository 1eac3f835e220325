package task

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
)

// links ties a task to other goroutines and tasks. Most tasks need none, so it is made on first use.
// Whoever changes Task.state looks at the links afterwards, and whoever adds a link looks at the state afterwards.
type links struct {
	listeners Listeners
	live      atomic.Pointer[liveContext]
	cause     atomic.Pointer[error] // This says why the task was interrupted.
	kin       atomic.Pointer[kin]

	mu     sync.Mutex
	done   chan struct{}
	closed bool
}

type liveContext struct {
	context.Context
	cancel context.CancelCauseFunc
}

func (t *Task) makeLinks() *links {
	if t.links.Load() == nil {
		jitter.Point()
		t.links.CompareAndSwap(nil, new(links))
	}
	return t.links.Load()
}

// NewSettled returns a task of no pool that has settled, for any number of goroutines to share.
func NewSettled() *Task {
	t := new(Task)
	t.state.Store(ended | settled)
	return t
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done returns a channel that is closed once t has settled.
func (t *Task) Done() <-chan struct{} {
	if t.has(settled) {
		return closedChannel
	}
	l := t.makeLinks()
	jitter.Point()
	l.mu.Lock()
	if l.done == nil {
		l.done = make(chan struct{})
	}
	l.mu.Unlock()
	if t.has(settled) {
		l.closeDone()
	}
	return l.done
}

func (l *links) closeDone() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.done != nil && !l.closed {
		l.closed = true
		close(l.done)
	}
}

// Listen has l told when t settles, when a wait could run it, and when it has its place back from a loan.
func (t *Task) Listen(l Listener) {
	if !t.has(settled) || t.Lent() {
		t.makeLinks().listeners.Listen(l)
	}
}

// Unlisten undoes Listen.
func (t *Task) Unlisten(l Listener) {
	if links := t.links.Load(); links != nil {
		links.listeners.Unlisten(l)
	}
}

func (t *Task) notify() {
	jitter.Point()
	if l := t.links.Load(); l != nil {
		l.listeners.Notify(t)
	}
}

// Announce says that a wait could now run t. It may be called under the pool's lock.
func (t *Task) Announce() {
	t.notify()
	t.body.OnRunnable()
}

// A Listener is told of changes to tasks. It must be comparable, and must not block or call the pool.
type Listener interface{ Notify(changed *Task) }

// A Source tells listeners of changes from the time they join, so a listener looks for itself after joining.
type Source interface {
	Listen(Listener)
	Unlisten(Listener)
}

// Listeners is a Source that costs one atomic load while nobody listens. The zero value is ready.
type Listeners struct {
	count atomic.Int32
	mu    sync.Mutex
	all   []Listener
}

// Listen adds l.
func (ls *Listeners) Listen(l Listener) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.all = append(ls.all, l)
	ls.count.Add(1)
}

// Unlisten removes l, if it is there.
func (ls *Listeners) Unlisten(l Listener) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if i := slices.Index(ls.all, l); i >= 0 {
		ls.all = slices.Delete(ls.all, i, i+1)
		ls.count.Add(-1)
	}
}

// Notify tells every listener.
func (ls *Listeners) Notify(changed *Task) {
	jitter.Point()
	if ls.count.Load() == 0 {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for _, l := range ls.all {
		l.Notify(changed)
	}
}
