package executor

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
	roster
	all  *watchers
	done <-chan struct{}

	// Guarded by roster.mu.
	stop   func() bool // nil once it is closed
	latest bool
}

type watchers struct {
	latest atomic.Pointer[watcher]

	mu     sync.Mutex // taken after a roster's
	byDone shrinkmap.Map[<-chan struct{}, *watcher]
}

func (t *task) watch() {
	if done := t.ctx.Done(); done != nil {
		t.pool.watchers.add(t, done)
	}
}

// unwatch is called by t's owner once t no longer waits.
func (t *task) unwatch() {
	if row := t.watched; row != nil {
		t.watched = nil
		row.leave(t.watchedSeat)
	}
}

func (ws *watchers) add(t *task, done <-chan struct{}) {
	if w := ws.latest.Load(); w != nil && w.done == done && w.join(t) {
		return
	}
	ws.mu.Lock()
	w := ws.byDone.Get(done)
	ws.mu.Unlock()
	if w == nil || !w.join(t) {
		w = ws.open(t, done)
	}
	w.setLatest(true)
	jitter.Point()
	if previous := ws.latest.Swap(w); previous != w {
		previous.setLatest(false)
	}
	if t.pool.State() != StateRunning { // termination may have passed, and nobody else would close it
		ws.release()
	}
}

// open makes a watcher for t. Submitters that race may each make one for a channel, which does no harm.
func (ws *watchers) open(t *task, done <-chan struct{}) *watcher {
	w := &watcher{all: ws, done: done}
	w.owner = w
	w.mu.Lock()
	defer w.mu.Unlock()
	t.watched, t.watchedSeat = w.joinLocked(t)
	w.stop = context.AfterFunc(t.ctx, w.fire)
	ws.mu.Lock()
	defer ws.mu.Unlock()
	ws.byDone.Set(done, w)
	return w
}

// release lets the latest watcher close like any other.
func (ws *watchers) release() { ws.latest.Swap(nil).setLatest(false) }

func (w *watcher) join(t *task) bool {
	jitter.Point()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stop != nil {
		t.watched, t.watchedSeat = w.joinLocked(t)
	}
	return w.stop != nil
}

func (w *watcher) setLatest(latest bool) {
	if w == nil {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.latest = latest; w.emptyLocked() {
		w.emptiedLocked()
	}
}

func (w *watcher) fire() {
	w.setLatest(false)
	jitter.Point()
	dropDoomed(w.snapshot(), func(*task) {})
}

func (w *watcher) emptiedLocked() {
	if w.latest || w.stop == nil {
		return
	}
	jitter.Point()
	w.stop()
	w.stop = nil
	ws := w.all
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byDone.Get(w.done) == w {
		ws.byDone.Delete(w.done)
	}
}
