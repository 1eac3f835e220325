package executor

import (
	"context"
	"slices"
	"sync"

	"github.com/executor/executor/internal/jitter"
)

// extras is the part of a task that is made on first use, since most tasks never need it.
type extras struct {
	mu        sync.Mutex
	closed    bool
	done      chan struct{}
	inboxes   []*inbox
	cause     error // why it was interrupted
	live      *liveContext
	submitted context.Context // during the policy's call, if it differs from task.ctx
}

// lockExtras returns t's extras, locked. Whoever changes t.state looks for extras afterwards,
// so the caller reads t.state only now.
func (t *task) lockExtras() *extras {
	x := t.extras.Load()
	if x == nil {
		jitter.Point()
		if x = new(extras); !t.extras.CompareAndSwap(nil, x) {
			x = t.extras.Load()
		}
	}
	jitter.Point()
	x.mu.Lock()
	return x
}

// doneChan returns a channel that is closed once t has settled.
func (t *task) doneChan() <-chan struct{} {
	x := t.lockExtras()
	defer x.mu.Unlock()
	if x.done == nil {
		x.done = make(chan struct{})
	}
	if t.has(settled) {
		x.closeLocked()
	}
	return x.done
}

func (x *extras) closeLocked() {
	if x.done != nil && !x.closed {
		x.closed = true
		close(x.done)
	}
}

func (x *extras) settle(t *task) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.closeLocked()
	x.postLocked(t)
}

// notify tells those who follow t that it has changed.
func (t *task) notify() {
	jitter.Point()
	if x := t.extras.Load(); x != nil {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.postLocked(t)
	}
}

func (x *extras) postLocked(t *task) {
	for _, in := range x.inboxes {
		in.post(t)
	}
}

// An inbox lets one goroutine wait for news of many tasks: that one has settled, has fallen due,
// or has its worker back from a loan.
type inbox struct {
	signal   chan struct{}
	followed []*task
	keeps    bool // whether to note which tasks had news

	mu     sync.Mutex
	posted []*task
}

// newInbox follows the tasks that are not nil.
func newInbox(tasks ...*task) *inbox {
	in := &inbox{signal: make(chan struct{}, 1)}
	for _, t := range tasks {
		in.follow(t)
	}
	return in
}

// follow brings news from now on; the caller looks at t afterwards.
func (in *inbox) follow(t *task) {
	if t == nil {
		return
	}
	x := t.lockExtras()
	defer x.mu.Unlock()
	x.inboxes = append(x.inboxes, in)
	in.followed = append(in.followed, t)
}

func (in *inbox) close() {
	for _, t := range in.followed {
		x := t.lockExtras()
		x.inboxes = slices.DeleteFunc(x.inboxes, func(other *inbox) bool { return other == in })
		x.mu.Unlock()
	}
}

func (in *inbox) post(t *task) {
	if in.keeps {
		in.mu.Lock()
		in.posted = append(in.posted, t)
		in.mu.Unlock()
	}
	in.poke()
}

func (in *inbox) poke() {
	select {
	case in.signal <- struct{}{}:
	default:
	}
}

func (in *inbox) drain() {
	select {
	case <-in.signal:
	default:
	}
}

func (in *inbox) take() []*task {
	in.mu.Lock()
	defer in.mu.Unlock()
	posted := in.posted
	in.posted = nil
	return posted
}

// wait returns when there may be news, or ctx has ended.
func (in *inbox) wait(ctx context.Context) {
	select {
	case <-in.signal:
	case <-ctx.Done():
	}
}
