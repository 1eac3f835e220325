package gate

import (
	"slices"
	"sync"

	"github.com/executor/executor/internal/task"
)

// A line lists the tasks that have the slots of one key, for the waits that want a task which is held behind them.
// Those hold the pool's lock, and so cannot take the gate's.
type line struct {
	runnable task.Listeners

	mu     sync.Mutex
	passed []*task.Task // These may include some that are over.
}

func (l *line) add(t *task.Task, slotsTaken uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if uint64(len(l.passed)) >= 2*slotsTaken {
		l.passed = slices.DeleteFunc(l.passed, (*task.Task).Settled)
	}
	l.passed = append(l.passed, t)
}

func (l *line) Unstarted(yield func(*task.Task) bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, t := range l.passed {
		if t.Startable() != nil && !yield(t) {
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

func (t *Ticket[K]) joinLineLocked() { t.lane.lineLocked().add(&t.Task, t.lane.slotsTaken()) }

func (l *lane[K]) lineLocked() *line {
	if l.line.Load() == nil {
		l.line.Store(new(line))
	}
	return l.line.Load()
}
