package task

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/shrinkmap"
)

// A watcher drops the waiting tasks whose contexts share one Done channel, when that closes. It lasts while
// there are such tasks, or while it is the pool's latest: the next submission most likely needs it again.
type watcher struct {
	done  <-chan struct{}
	all   *watchers
	index int // This is its place in all.open, whose lock guards it.
	tasks Set

	// The lock of tasks guards these.
	stop   func() bool // This is nil once the watcher is closed.
	latest bool
}

type watchers struct {
	latest atomic.Pointer[watcher]
	open   atomic.Pointer[[]atomic.Pointer[watcher]] // The first count of these are set. They are written under mu.
	count  atomic.Int64

	mu     sync.Mutex // This is taken after a watcher's lock.
	byDone shrinkmap.Map[<-chan struct{}, *watcher]
}

func (t *Task) watch() {
	if done := t.ctx.Done(); done != nil {
		t.owner.watchers.add(t, done)
		if t.owner.Host.Closed() { // The pool may have terminated, and then nobody else would close the watcher.
			t.owner.Unwatch()
		}
	}
}

// unwatch is called by t's owner once t no longer waits.
func (t *Task) unwatch() {
	if row := t.watched; row != nil {
		t.watched = nil
		Membership{row, t.watchedAt}.End()
	}
}

// Unwatch lets the latest watcher close like any other, so that no long-lived context keeps the pool alive.
func (o *Owner) Unwatch() { o.watchers.latest.Swap(nil).setLatest(false) }

func (ws *watchers) add(t *Task, done <-chan struct{}) {
	if w := ws.latest.Load(); w != nil && w.done == done && w.join(t) {
		return
	}
	ws.mu.Lock()
	w := ws.byDone.Get(done)
	ws.mu.Unlock()
	if w == nil || !w.join(t) {
		w = ws.start(t, done)
	}
	w.setLatest(true)
	jitter.Point()
	if previous := ws.latest.Swap(w); previous != w {
		previous.setLatest(false)
	}
}

// start makes a watcher for t. Submitters that race may each make one for a channel, which does no harm.
func (ws *watchers) start(t *Task, done <-chan struct{}) *watcher {
	w := &watcher{all: ws, done: done}
	w.tasks.Emptied = w
	w.tasks.mu.Lock()
	defer w.tasks.mu.Unlock()
	w.stop = context.AfterFunc(&steadyContext{t.ctx, done}, w.fire)
	w.addLocked(t)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byDone.Set(done, w)
	w.index = int(ws.count.Load())
	ws.resizeLocked(w.index + 1)[w.index].Store(w)
	ws.count.Add(1)
	return w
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

// sweepLimit bounds the time that a full pool takes to refuse a task.
const sweepLimit = 2048

// Sweep frees the places of waiting tasks whose contexts have ended, ahead of their watchers, which run on goroutines
// of their own. It looks at up to 2,048 distinct contexts. It reports false if no task was ever watched.
func (o *Owner) Sweep() bool {
	current := o.watchers.open.Load()
	if current == nil {
		return false
	}
	var taken []*Task
	// A watcher only ever moves towards the front, so going backwards misses none.
	open := *current
	for i := min(len(open), sweepLimit) - 1; i >= 0; i-- {
		jitter.Point()
		if w := open[i].Load(); w != nil && IsClosed(w.done) {
			taken = w.takeTasks(taken)
		}
	}
	if len(taken) > 0 {
		go dropTaken(taken) // Their hooks are not the caller's business.
	}
	return true
}

func (w *watcher) join(t *Task) bool {
	jitter.Point()
	w.tasks.mu.Lock()
	defer w.tasks.mu.Unlock()
	if w.stop != nil {
		w.addLocked(t)
	}
	return w.stop != nil
}

func (w *watcher) addLocked(t *Task) {
	m := w.tasks.joinLocked(t)
	t.watched, t.watchedAt = m.row, m.index
}

func (w *watcher) setLatest(latest bool) {
	if w == nil {
		return
	}
	w.tasks.mu.Lock()
	defer w.tasks.mu.Unlock()
	if w.latest = latest; w.tasks.rows.Len() == 0 {
		w.Notify(nil)
	}
}

func (w *watcher) fire() {
	w.setLatest(false)
	jitter.Point()
	dropTaken(w.takeTasks(nil))
}

// takeTasks dooms the watcher's tasks, and appends to taken those that it could withdraw.
func (w *watcher) takeTasks(taken []*Task) []*Task {
	for _, t := range w.tasks.Snapshot() {
		if t.state.Or(doomed); t.take() {
			taken = append(taken, t)
		}
	}
	return taken
}

// Notify closes a watcher that has no tasks, unless it is the latest. The lock of its tasks is held.
func (w *watcher) Notify(*Task) {
	if w.latest || w.stop == nil {
		return
	}
	jitter.Point()
	w.stop()
	w.stop = nil
	w.all.remove(w)
}
