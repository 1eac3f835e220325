package gate

import (
	"slices"
	"sync"

	"github.com/executor/executor/internal/task"
)

// A line lists the tasks of one key that have a slot and have yet to start, for the waits that want a task which is held
// behind them. Those hold the pool's lock, and so cannot take the gate's.
// It forgets a task that has started, so that a look does not cost more under a higher limit. A further attempt joins anew.
type line struct {
	runnable task.Listeners

	mu      sync.Mutex
	passed  []*task.Task // These may include some that have started.
	pruneAt int          // This is the length at which add next looks for those.
}

func cannotStart(t *task.Task) bool { return !t.Unstarted() }

// add lists the attempt of t that could start, if there is one.
func (l *line) add(t *task.Task) {
	if t = t.Startable(); t == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.passed) >= l.pruneAt {
		l.passed = slices.DeleteFunc(l.passed, cannotStart)
		l.pruneAt = 2 * len(l.passed)
	}
	l.passed = append(l.passed, t)
}

func (l *line) Unstarted(yield func(*task.Task) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.passed) > 0 && cannotStart(l.passed[0]) {
		l.passed[0], l.passed = nil, l.passed[1:]
	}
	for _, t := range l.passed {
		if !cannotStart(t) && !yield(t) {
			return
		}
	}
}

func (l *line) Runnable() *task.Listeners { return &l.runnable }

// Line returns the tasks of t's key that have passed, if t is held behind them.
// A gate keeps lines only from the first call on, since few programs wait for a keyed task inside a task.
func (t *Ticket[K]) Line() task.Line {
	if t.node == nil {
		return nil
	}
	g := t.gate
	g.lock()
	defer g.unlock()
	if !t.node.Linked() {
		return nil
	}
	if !g.keepsLines {
		g.keepsLines = true
		for _, other := range g.passed.Snapshot() {
			other.Body().(interface{ joinLineLocked() }).joinLineLocked()
		}
	}
	return t.lane.lineLocked()
}

func (t *Ticket[K]) joinLineLocked() { t.lane.lineLocked().add(&t.Task) }

func (l *lane[K]) lineLocked() *line {
	if l.line.Load() == nil {
		l.line.Store(new(line))
	}
	return l.line.Load()
}
