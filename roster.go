package executor

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
)

// A roster lists tasks so that they can be cancelled together, and notices when none is left.
// Leaving is one atomic add, which keeps workers off the submitter's lock: the entries of tasks that
// are over stay until enough have left to be worth a sweep.
type roster struct {
	mu     sync.Mutex
	tasks  []*task
	joined uint64
	_      cacheLine

	left    atomic.Uint64
	sweepAt atomic.Uint64 // never above joined, unless the roster is empty
}

// This many entries of finished tasks may always linger.
const sweepSlack = 128

func (r *roster) joinLocked(t *task) {
	r.tasks = append(r.tasks, t)
	r.joined++
}

func (r *roster) emptyLocked() bool { return r.joined == r.left.Load() }

// leave calls emptied, under the lock, if it finds the roster empty. The last to leave always does.
func (r *roster) leave(emptied func()) {
	left := r.left.Add(1)
	jitter.Point()
	if left < r.sweepAt.Load() {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	// Look again after each change of the mark: others may have passed it while they saw the old one.
	for left = r.left.Load(); left >= r.sweepAt.Load(); left = r.left.Load() {
		remaining := r.joined - left
		jitter.Point()
		r.sweepAt.Store(left + max(1, remaining/2, min(remaining, sweepSlack)))
		r.sweepLocked(remaining)
		if remaining == 0 {
			emptied()
		}
	}
}

func (r *roster) sweepLocked(remaining uint64) {
	if remaining == 0 {
		clear(r.tasks)
		r.tasks = r.tasks[:0]
	} else {
		r.tasks = slices.DeleteFunc(r.tasks, func(t *task) bool { return t.has(returned | settled | detached) })
	}
	if cap(r.tasks) > 8*max(len(r.tasks), sweepSlack) {
		r.tasks = append([]*task(nil), r.tasks...)
	}
}

func (r *roster) snapshot() []*task {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.tasks)
}
