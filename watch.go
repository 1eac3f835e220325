package executor

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/shrinkmap"
)

// A watcher drops the waiting tasks whose contexts share one Done channel, when that closes.
// It lasts only while there are such tasks.
type watcher struct {
	roster
	done   <-chan struct{}
	stop   func() bool
	closed bool // guarded by roster.mu
}

type watchers struct {
	last atomic.Pointer[watcher] // spares most submissions the lock and the map

	mu     sync.Mutex
	byDone shrinkmap.Map[<-chan struct{}, *watcher]
}

func (t *task) watch() {
	if done := t.ctx.Done(); done != nil {
		t.pool.watchers.add(t, done)
	}
}

func (ws *watchers) add(t *task, done <-chan struct{}) {
	if w := ws.last.Load(); w != nil && w.done == done && w.join(t) {
		return
	}
	ws.mu.Lock()
	defer ws.mu.Unlock()
	w := ws.byDone.Get(done)
	if w == nil || !w.join(t) {
		w = &watcher{done: done}
		w.join(t)
		w.stop = context.AfterFunc(t.ctx, w.fire)
		ws.byDone.Set(done, w)
	}
	ws.last.Store(w)
}

func (w *watcher) join(t *task) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		w.joinLocked(t)
		t.watcher = w
	}
	return !w.closed
}

func (w *watcher) fire() {
	each(w.snapshot(), func(t *task) { t.cancelWaiting(t.doom()) })
}

// unwatch is called by t's owner once t no longer waits.
func (t *task) unwatch() {
	if t.watcher != nil {
		t.pool.watchers.remove(t)
	}
}

func (ws *watchers) remove(t *task) {
	w, wasLast := t.watcher, false
	t.watcher = nil
	w.leave(func() { w.closed, wasLast = true, true })
	if !wasLast {
		return
	}
	w.stop()
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byDone.Get(w.done) == w {
		ws.byDone.Delete(w.done)
	}
	ws.last.CompareAndSwap(w, nil)
}
