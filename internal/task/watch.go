package task

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/shrinkmap"
)

// WatchDelay is how long a task may wait before its pool watches its context. Watching costs more than all the rest
// of a submission, and most tasks start sooner. Only tests change it.
var WatchDelay = 4 * time.Millisecond

// A watcher drops the waiting tasks whose contexts share one Done channel, when that closes.
// It lasts while there are such tasks.
type watcher struct {
	done  <-chan struct{}
	all   *watchers
	index int // This is its place in all.open, whose lock guards it.
	tasks Set
	stop  func() bool // This is nil once the watcher is closed. The lock of tasks guards it.
}

type watchers struct {
	open  atomic.Pointer[[]atomic.Pointer[watcher]] // The first count of these are set. They are written under mu.
	count atomic.Int64

	mu     sync.Mutex // This is taken after a watcher's lock.
	byDone shrinkmap.Map[<-chan struct{}, *watcher]
}

// Unwatched reports whether t, which may be nil, waits with a context that can end and that nobody watches.
// A doomed task counts, since whoever doomed it may have yet to free its place.
func (t *Task) Unwatched() bool {
	return t != nil && t.MayExpire() && !t.has(watched|started|ended|detached)
}

// unwatchedExpiry is expiry while nobody else is sure to drop t when that closes, and otherwise nil. t may be nil.
func (t *Task) unwatchedExpiry() <-chan struct{} {
	if !t.Unwatched() || t.Doomed() {
		return nil
	}
	return t.expiry()
}

// Watch makes the end of its context drop each task, for as long as that waits. Those whose contexts have ended
// already are out of their places when it returns.
func Watch(tasks ...*Task) {
	var taken []*Task
	defer func() { dropLater(taken) }() // One task's context may panic, which must not lose the others.
	panics.Each(tasks, func(t *Task) {
		if !t.Unwatched() {
			return
		}
		if !IsClosed(t.expiry()) { // A channel that is open is its context's own.
			t.watch()
		}
		if t.Expired() { // Its watcher may have fired before it joined.
			taken = t.doomAndTake(taken)
		}
	})
}

// dropLater is dropTaken for a caller that has no business with the tasks' hooks.
// Each context gets a goroutine, so that one request's slow hook holds up no other.
func dropLater(taken []*Task) {
	byContext := map[contextID][]*Task{}
	for _, t := range taken {
		id := t.contextID()
		byContext[id] = append(byContext[id], t)
	}
	for _, tasks := range byContext {
		go dropTaken(tasks)
	}
}

func (t *Task) watch() {
	t.makeLinks().swapWatcher(t.owner.watchers.add(t)).End() // Another call may have got there first.
	jitter.Point()
	if t.state.Or(watched)&(started|ended|detached) != 0 {
		t.unwatch()
	}
}

// unwatch is called once t's state says that it no longer waits.
func (t *Task) unwatch() {
	if t.has(watched) {
		t.links.Load().swapWatcher(Membership{}).End()
	}
}

func (l *links) swapWatcher(m Membership) Membership {
	l.mu.Lock()
	defer l.mu.Unlock()
	m, l.inWatcher = l.inWatcher, m
	return m
}

func (ws *watchers) add(t *Task) Membership {
	ws.mu.Lock()
	w := ws.byDone.Get(t.expiry())
	ws.mu.Unlock()
	if w != nil {
		jitter.Point()
		if m, open := w.join(t); open {
			return m
		}
	}
	return ws.start(t)
}

// start makes a watcher for t. Callers that race may each make one for a channel, which does no harm.
func (ws *watchers) start(t *Task) Membership {
	w := &watcher{all: ws, done: t.expiry()}
	w.tasks.Emptied = w
	w.tasks.mu.Lock()
	defer w.tasks.mu.Unlock()
	w.stop = context.AfterFunc(&steadyContext{t.ctx, w.done}, func() { dropTaken(w.takeTasks(nil)) })
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byDone.Set(w.done, w)
	w.index = int(ws.count.Load())
	ws.resizeLocked(w.index + 1)[w.index].Store(w)
	ws.count.Add(1)
	return w.tasks.joinLocked(t)
}

func (ws *watchers) remove(w *watcher) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byDone.Get(w.done) == w {
		ws.byDone.Delete(w.done)
	}
	open, count := *ws.open.Load(), int(ws.count.Load())
	last := open[count-1].Load()
	last.index = w.index
	open[w.index].Store(last)
	jitter.Point()
	open[count-1].Store(nil)
	ws.resizeLocked(int(ws.count.Add(-1)))
}

// resizeLocked returns the list of open watchers, with room for n and not much more.
func (ws *watchers) resizeLocked(n int) []atomic.Pointer[watcher] {
	const few = 8
	var open []atomic.Pointer[watcher]
	if current := ws.open.Load(); current != nil {
		open = *current
	}
	if n <= len(open) && len(open) <= 8*n+8*few {
		return open
	}
	resized := make([]atomic.Pointer[watcher], 2*n+few)
	for i := range ws.count.Load() {
		resized[i].Store(open[i].Load())
	}
	ws.open.Store(&resized)
	return resized
}

// Sweep frees the places of watched tasks whose contexts have ended, ahead of their watchers, which run on goroutines
// of their own. It looks at no more distinct contexts than limit.
func (o *Owner) Sweep(limit int) {
	current := o.watchers.open.Load()
	if current == nil {
		return
	}
	var taken []*Task
	// A watcher only ever moves towards the front, so going backwards misses none.
	open := *current
	for i := min(len(open), limit) - 1; i >= 0; i-- {
		jitter.Point()
		if w := open[i].Load(); w != nil && IsClosed(w.done) {
			taken = w.takeTasks(taken)
		}
	}
	dropLater(taken)
}

func (w *watcher) join(t *Task) (m Membership, open bool) {
	w.tasks.mu.Lock()
	defer w.tasks.mu.Unlock()
	if w.stop == nil {
		return m, false
	}
	return w.tasks.joinLocked(t), true
}

// takeTasks dooms the watcher's tasks, and appends to taken those that it could withdraw.
func (w *watcher) takeTasks(taken []*Task) []*Task {
	jitter.Point()
	for _, t := range w.tasks.Snapshot() {
		taken = t.doomAndTake(taken)
	}
	return taken
}

func (t *Task) doomAndTake(taken []*Task) []*Task {
	if t.state.Or(doomed); t.take() {
		return append(taken, t)
	}
	return taken
}

// Notify closes the watcher as its last task leaves. The lock of its tasks is held.
func (w *watcher) Notify(*Task) {
	jitter.Point()
	w.stop()
	w.stop = nil
	w.all.remove(w)
}
