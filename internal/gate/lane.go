package gate

import (
	"slices"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/shrinkmap"
)

// A lane is the state of one key. The gate's lock guards the fields that are not atomic.
type lane[K comparable] struct {
	key     K
	held    list.List[Ticket[K]]
	blocked list.List[claim[K]]  // These submitters wait for a slot, or for room in the gate.
	taken   uint64               // This counts the slots that were ever taken.
	line    atomic.Pointer[line] // This is nil unless the gate keeps lines.
	_       [32]byte             // Submitters write the fields above, and workers those below.
	holding atomic.Bool          // This says that held or blocked may have tasks.
	freed   atomic.Uint64
}

func (l *lane[K]) publish() {
	if holding := l.held.Len()+l.blocked.Len() > 0; holding != l.holding.Load() {
		l.holding.Store(holding)
		jitter.Point()
	}
}

func (l *lane[K]) slotsTaken() uint64 { return l.taken - l.freed.Load() }

func (l *lane[K]) idle() bool { return l.held.Len()+l.blocked.Len() == 0 && l.slotsTaken() == 0 }

// lanes has the lane of each key that has tasks, and some idle ones: a task that leaves seldom takes the lock.
type lanes[K comparable] struct {
	byKey shrinkmap.Map[K, *lane[K]]
	all   []*lane[K]
}

func (ls *lanes[K]) len() int { return len(ls.all) }

func (ls *lanes[K]) of(key K) *lane[K] {
	l := ls.byKey.Get(key)
	if l == nil {
		l = &lane[K]{key: key}
		ls.byKey.Set(key, l)
		ls.all = append(ls.all, l)
	}
	return l
}

// turns returns how many rounds of a key's tasks must run before a new one, when the key has that many slots.
func (ls *lanes[K]) turns(key K, slots int) int {
	l := ls.byKey.Get(key)
	if l == nil || slots == 0 {
		return 0
	}
	return (l.held.Len() + int(l.slotsTaken())) / slots
}

func (ls *lanes[K]) forgetIdle() {
	const few = 64
	ls.all = slices.DeleteFunc(ls.all, func(l *lane[K]) bool {
		if !l.idle() {
			return false
		}
		ls.byKey.Delete(l.key)
		var none K
		l.key = none // Somebody may keep a task's context, and with it the lane.
		l.line.Store(nil)
		return true
	})
	if cap(ls.all) > 16*(len(ls.all)+few) {
		ls.all = append([]*lane[K](nil), ls.all...)
	}
}
