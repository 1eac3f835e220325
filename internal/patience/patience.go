// Package patience decides how a task's wait gets a wanted task run on a pool with worker set-up,
// when the wait may be over before that task is. The pool's lock guards everything but Wait.RanOut and Wait.Renew.
//
// Running the task inline risks a deadlock, if the task waits for the waiter. A stand-in does not, but it needs a
// set-up of its own, which is dear and for which there may be no resource left. So the wait first counts on the other
// workers. If those all wait too, it runs the task inline. If none comes free for a second, it tries one stand-in, and
// after that its worker runs tasks inline until another worker does come free.
package patience

import (
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/stack"
	"github.com/executor/executor/internal/task"
)

const length = time.Second

// A Method is what a wait does about a task that has no worker.
type Method uint8

// The methods.
const (
	Hesitate Method = iota
	RunInline
	StartStandIn
)

// Waits are the waits of a pool's tasks that are not running a task inline. The zero value is ready.
type Waits struct {
	all   list.List[Wait]
	stuck int
	alone stack.Goroutine // This is the worker, if any, that has waited in vain for another to come free.
}

// A Wait is one of those. Nil is a wait that has not joined.
type Wait struct {
	node     list.Node[Wait]
	signal   task.Signal
	stuck    bool
	hesitant bool
	timer    *time.Timer
	ranOut   *atomic.Bool
}

// Join adds a wait that signal wakes, while that many workers are engaged.
// A stuck wait is one that cannot end without a worker's help.
func (ws *Waits) Join(signal task.Signal, stuck bool, engaged int) *Wait {
	w := &Wait{signal: signal, stuck: stuck}
	ws.all.PushBack(&w.node, w)
	if stuck {
		if ws.stuck++; ws.stuck >= engaged {
			ws.WakeHesitant()
		}
	}
	return w
}

// Remove undoes Join.
func (ws *Waits) Remove(w *Wait) {
	ws.all.Remove(&w.node)
	if w.Renew(); w.stuck {
		ws.stuck--
	}
}

// Choose returns the method for w, which is on the goroutine of the given worker, while that many workers are engaged.
func (ws *Waits) Choose(w *Wait, worker stack.Goroutine, engaged int) Method {
	switch {
	case ws.alone == worker:
		return RunInline
	case w == nil:
		return Hesitate
	case ws.stuck >= engaged:
		return RunInline
	case w.RanOut():
		ws.alone = worker
		w.Renew()
		w.start() // The stand-in's set-up gets as long again.
		return StartStandIn
	}
	w.start()
	return Hesitate
}

// NoteFree is called when a worker has finished a task or its set-up.
func (ws *Waits) NoteFree(worker stack.Goroutine) {
	if worker != ws.alone {
		ws.alone = ""
	}
}

// WakeHesitant makes the waits that hesitate choose again.
func (ws *Waits) WakeHesitant() {
	for w := range ws.all.All() {
		if w.hesitant {
			w.hesitant = false
			w.signal.Notify(nil)
		}
	}
}

// Hesitate has w woken by the next WakeHesitant.
func (w *Wait) Hesitate() {
	if w != nil {
		w.hesitant = true
	}
}

func (w *Wait) start() {
	if w.timer == nil {
		ranOut := new(atomic.Bool)
		w.ranOut, w.timer = ranOut, time.AfterFunc(length, func() {
			ranOut.Store(true)
			w.signal.Notify(nil)
		})
	}
}

// RanOut reports whether w's second has passed. Like Renew, it is for the wait's own goroutine.
func (w *Wait) RanOut() bool { return w != nil && w.ranOut != nil && w.ranOut.Load() }

// Renew gives w a whole second again, from when it next hesitates.
func (w *Wait) Renew() {
	if w != nil && w.timer != nil {
		w.timer.Stop()
		w.timer, w.ranOut = nil, nil
	}
}
