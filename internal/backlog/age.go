package backlog

import (
	"math"
	"slices"
	"sort"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/task"
)

// ages tells how long tasks have waited, with no clock read for each. The pool marks the time at least once in
// each [alarm.Grain] in which it accepts any. A task that has an Order gets the latest mark as its date, unless it has
// a better one. For the rest, the marks say when the queue reached each position.
type ages struct {
	marks  []mark
	thinAt int

	// These became runnable after they had waited elsewhere, so they may be older than the tasks ahead. Some may have left.
	latecomers []*task.Task
	recount    bool // This says that Tidy should see how many are left. That takes the queue's lock, so it is seldom set.
	// This is the latest date of a runnable task. One that fell due may be younger than the latest mark.
	youngest time.Duration
	// These count the tasks that the queue has had with noteRunnable, and those without it at the last call.
	noted, unnoted uint64
}

// A mark says that the tasks from a position on came no earlier than a time.
type mark struct {
	position uint64
	time     time.Duration
}

// Mark says that the tasks which come from now on, for one [alarm.Grain] or until the next call, come at this time.
func (b *Backlog) Mark(now time.Duration) {
	a, latest := &b.ages, mark{b.Store.offered(), now}
	a.recount = true
	if last := len(a.marks) - 1; last >= 0 && a.marks[last].position == latest.position {
		a.marks = a.marks[:last]
	}
	if a.marks = append(a.marks, latest); len(a.marks) > a.thinAt {
		a.thin(now)
	}
}

// thin drops each mark whose tasks the one before would date to within a twentieth of their age.
// So the number of marks grows with the logarithm of the pool's life.
func (a *ages) thin(now time.Duration) {
	kept := a.marks[:1]
	for i := 1; i < len(a.marks); i++ {
		// The mark's last task came a grain after it. A mark that is dropped later must speak for those it stands in for.
		end := a.marks[i].time + alarm.Grain
		if i+1 < len(a.marks) {
			end = max(end, a.marks[i+1].time)
		}
		if 20*(end-kept[len(kept)-1].time) > now-end {
			kept = append(kept, a.marks[i])
		}
	}
	a.marks, a.thinAt = kept, 2*len(kept)+16
}

func (a *ages) now() time.Duration { return a.marks[len(a.marks)-1].time }

func (a *ages) timeAt(position uint64) time.Duration {
	after := sort.Search(len(a.marks), func(i int) bool { return a.marks[i].position > position })
	return a.marks[max(after-1, 0)].time
}

func (a *ages) date(t *task.Task) {
	if !t.Order().Dated {
		t.EditOrder().Date(a.now())
	}
}

// noteRunnable is called when a task that has a date joins the queue, the overflow or the first tasks.
func (b *Backlog) noteRunnable(t *task.Task) {
	a, since := &b.ages, t.Order().Since
	// The latest mark counts only if a task has come by it. So timers that fall due in a crowd are no latecomers.
	if unnoted := b.Store.offered() - a.noted; unnoted != a.unnoted {
		a.unnoted, a.youngest = unnoted, max(a.youngest, a.now())
	}
	if a.youngest = max(a.youngest, since); since < a.youngest-alarm.Grain {
		a.latecomers = append(a.latecomers, t)
	}
}

// Tidy lets go of the latecomers that have left. Most leave in order. It looks for the others, which takes long,
// only once they are sure to be the greater part.
func (b *Backlog) Tidy() {
	a := &b.ages
	if len(a.latecomers) == 0 || !a.recount && b.Ready() {
		return
	}
	a.recount = false
	for len(a.latecomers) > 0 && b.hasLeft(a.latecomers[0]) {
		a.latecomers[0], a.latecomers = nil, a.latecomers[1:]
	}
	if len(a.latecomers) == 0 {
		a.latecomers = nil
	} else if len(a.latecomers) > 2*b.RunnableLen() {
		a.latecomers = slices.Clone(slices.DeleteFunc(a.latecomers, b.hasLeft))
	}
}

func (b *Backlog) hasLeft(t *task.Task) bool { return !b.Runnable(t) }

// takeDated is takeQueued for an item that may go on to wait elsewhere, where its position no longer tells its age.
func (b *Backlog) takeDated() Item {
	var position uint64
	if store, ok := b.Store.(*priorityStore); ok {
		key, _ := store.tasks.First()
		position = key.Seq
	} else if b.fast != nil {
		b.Bar(true) // The head must stay where it is. The pool lifts the bar as it unlocks.
		_, position, _ = b.fast.Peek()
	}
	it := b.takeQueued()
	if it.None() {
		return it
	}
	t := b.TaskOf(it)
	if !t.Order().Dated {
		t.EditOrder().Date(b.ages.timeAt(position))
	}
	return Item{Task: t}
}

// OldestSince returns since when the oldest task has waited, apart from delayed ones, or else the end of time.
func (b *Backlog) OldestSince() time.Duration {
	since := time.Duration(math.MaxInt64)
	switch t, position, found := b.Store.oldest(); {
	case t != nil && t.Order().Dated:
		since = t.Order().Since
	case found:
		since = b.ages.timeAt(position)
	}
	for _, t := range b.ages.latecomers {
		if t.Order().Since < since && b.Runnable(t) {
			since = t.Order().Since
		}
	}
	for _, place := range [...]Place{FirstTasks, Overflow, Held} {
		if _, t := b.beside[place].First(); t != nil {
			since = min(since, t.Order().Since)
		}
	}
	return since
}
