// Package throttle keeps the turns of a pool whose starts are rationed. Each call of the user's function that succeeds
// earns one turn, and each start spends one. The pool's lock guards everything but Asker.Granted.
//
// Workers take the turns that they find. A goroutine that would run a task itself asks for one, and is woken with it.
// When both want turns, they get them alternately.
package throttle

import (
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/task"
)

// Turns has none in its zero value.
type Turns struct {
	unspent    int
	askers     list.List[Asker]
	callers    int  // This counts the askers that have a task of their own.
	askersNext bool // This says that a worker had the last turn.

	gap   time.Duration
	calls int
}

// An Asker is a goroutine that wants a turn.
type Asker struct {
	Signal task.Signal
	// HasTask says that its task is in its own hands, and does not wait in the pool.
	HasTask bool

	node    list.Node[Asker]
	granted atomic.Bool
}

// Granted reports whether Collect would find a turn. It needs no lock.
func (a *Asker) Granted() bool { return a.granted.Load() }

// Unspent returns the number of turns that are there for the taking.
func (ts *Turns) Unspent() int { return ts.unspent }

// Earn adds the turn of a call that took the given time.
func (ts *Turns) Earn(took time.Duration) {
	const memory = 8
	ts.unspent, ts.calls = ts.unspent+1, min(ts.calls+1, memory)
	// One long call is more likely a pause than a new rate.
	ts.gap += (min(took, 4*ts.gap+time.Second) - ts.gap) / time.Duration(ts.calls)
}

// Gap returns about how long a call takes.
func (ts *Turns) Gap() time.Duration { return ts.gap }

// Spend uses a turn, of which there is one.
func (ts *Turns) Spend(byWorker bool) { ts.unspent, ts.askersNext = ts.unspent-1, byWorker }

// Refund undoes Spend, for a task that did not start after all.
func (ts *Turns) Refund() { ts.unspent++ }

// Ask puts a behind the other askers.
func (ts *Turns) Ask(a *Asker) {
	if ts.askers.PushBack(&a.node, a); a.HasTask {
		ts.callers++
	}
}

// Collect undoes Ask, if there was one. A turn that a has been granted is there for the taking again.
func (ts *Turns) Collect(a *Asker) {
	if a.node.Linked() {
		ts.remove(a)
	} else if a.granted.Swap(false) {
		ts.unspent++
	}
}

func (ts *Turns) remove(a *Asker) {
	if ts.askers.Remove(&a.node); a.HasTask {
		ts.callers--
	}
}

// Wanted reports whether another turn would be used, when workers could start the given number of tasks,
// and any task waits in the pool or not.
func (ts *Turns) Wanted(startable int, waiting bool) bool {
	return ts.unspent < startable || ts.unspent == 0 && (ts.callers > 0 || waiting && ts.askers.Len() > 0)
}

// Grant gives a turn to the first asker that can use it, if askers are due one, which it reports.
func (ts *Turns) Grant(startable int) bool {
	if ts.unspent == 0 || ts.unspent <= startable && !ts.askersNext {
		return false
	}
	a := ts.firstAble(startable)
	if a == nil {
		return false
	}
	ts.remove(a)
	ts.Spend(false)
	a.granted.Store(true)
	a.Signal.Notify(nil)
	return true
}

// firstAble passes over an asker whose task is in the pool while a worker could start one. It would only ask again.
func (ts *Turns) firstAble(startable int) *Asker {
	if startable == 0 {
		return ts.askers.Front()
	}
	if ts.callers > 0 {
		for a := range ts.askers.All() {
			if a.HasTask {
				return a
			}
		}
	}
	return nil
}
