package executor

import (
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A roster lists tasks so that they can be cancelled together, and notices when none is left.
// Tasks sit in rows, and only the last to leave a row takes the lock, which keeps workers off it.
type roster struct {
	mu    sync.Mutex
	rows  list.List[row] // none is empty
	spare *row           // the last that emptied
	owner interface{ emptiedLocked() }
}

// Rows double in length, so that a roster of one task is small.
const maxRowLength = 128

type row struct {
	roster *roster
	seats  []atomic.Pointer[task]
	node   list.Node[row]
	taken  atomic.Int32 // written under roster.mu
	left   atomic.Int32
}

// joinLocked returns t's row and its seat there.
func (r *roster) joinLocked(t *task) (*row, uint8) {
	last := r.rows.Back()
	if last == nil || int(last.taken.Load()) == len(last.seats) {
		length := 1
		if last != nil {
			length = min(2*len(last.seats), maxRowLength)
		}
		if last, r.spare = r.spare, nil; last == nil || len(last.seats) < length {
			last = &row{roster: r, seats: make([]atomic.Pointer[task], length)}
		}
		r.rows.PushBack(&last.node, last)
	}
	seat := last.taken.Add(1) - 1
	last.seats[seat].Store(t)
	return last, uint8(seat)
}

func (r *roster) emptyLocked() bool { return r.rows.Len() == 0 }

// leave tells the roster's owner if that was its last task.
func (w *row) leave(seat uint8) {
	w.seats[seat].Store(nil)
	left := w.left.Add(1)
	jitter.Point()
	if left != w.taken.Load() {
		return
	}
	jitter.Point()
	r := w.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	if !w.node.Linked() || w.left.Load() != w.taken.Load() {
		return // another has joined meanwhile, and has seen to the row or will
	}
	r.rows.Remove(&w.node)
	w.taken.Store(0)
	w.left.Store(0)
	r.spare = w
	if r.emptyLocked() {
		r.owner.emptiedLocked()
	}
}

func (r *roster) snapshot() []*task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.snapshotLocked()
}

func (r *roster) snapshotLocked() (tasks []*task) {
	for w := range r.rows.All() {
		for seat := range w.taken.Load() {
			if t := w.seats[seat].Load(); t != nil {
				tasks = append(tasks, t)
			}
		}
	}
	return tasks
}
