package task

import (
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// links ties a task to other goroutines and tasks. Most tasks need none, so it is made on first use.
// Whoever changes Task.state looks at the links afterwards, and whoever adds a link looks at the state afterwards.
type links struct {
	listeners Listeners
	cause     atomic.Pointer[error] // This says why the task was interrupted.
	kin       atomic.Pointer[kin]

	mu        sync.Mutex
	done      chan struct{}
	closed    bool
	inWatcher Membership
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
func (t *Task) Listen(l Listener) *Subscription {
	if t.has(settled) && !t.Lent() {
		return nil
	}
	return t.makeLinks().listeners.Listen(l)
}

func (t *Task) notify() {
	jitter.Point()
	if l := t.links.Load(); l != nil {
		l.listeners.Notify(t)
	}
}

// Announce says that a wait could now run t. Whoever makes a task runnable that a wait may already want must
// call this or the body's OnRunnable, or that wait would sleep on. It may be called under the pool's lock.
func (t *Task) Announce() {
	t.notify()
	t.body.OnRunnable()
}

// A Listener is told of changes to tasks. It must not block or call the pool.
type Listener interface{ Notify(changed *Task) }

// Listeners are told of changes from the time they join, so a listener looks for itself after joining.
// That costs one atomic load while nobody listens. The zero value is ready.
type Listeners struct {
	// Relay says that one listener can see to any change. Only the first is told, and when it goes, so is the next.
	Relay bool

	count atomic.Int32
	mu    sync.Mutex
	all   list.List[Subscription]
}

// A Subscription is a listener's place among others. Nil is none.
type Subscription struct {
	listener Listener
	source   *Listeners
	node     list.Node[Subscription]
}

// Listen adds l.
func (ls *Listeners) Listen(l Listener) *Subscription {
	s := &Subscription{listener: l, source: ls}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.all.PushBack(&s.node, s)
	ls.count.Add(1)
	return s
}

// Cancel undoes Listen. It is called once.
func (s *Subscription) Cancel() {
	if s == nil {
		return
	}
	ls := s.source
	ls.mu.Lock()
	defer ls.mu.Unlock()
	wasFirst := ls.all.Front() == s
	ls.all.Remove(&s.node)
	ls.count.Add(-1)
	if next := ls.all.Front(); ls.Relay && wasFirst && next != nil {
		next.listener.Notify(nil)
	}
}

// Notify tells the listeners.
func (ls *Listeners) Notify(changed *Task) {
	jitter.Point()
	if ls.count.Load() == 0 {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for s := range ls.all.All() {
		if s.listener.Notify(changed); ls.Relay {
			return
		}
	}
}
