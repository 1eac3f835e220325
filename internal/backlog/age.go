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

	// These joined the queue after they had waited elsewhere, so they may be older than its head. Some may have left.
	latecomers []*task.Task
	sweepAt    int
}

// A mark says that the tasks from a position on came no earlier than a time.
type mark struct {
	position uint64
	time     time.Duration
}

// Mark says that the tasks which come from now on, for one [alarm.Grain] or until the next call, come at this time.
func (b *Backlog) Mark(now time.Duration) {
	a, latest := &b.ages, mark{b.Store.offered(), now}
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

// noteQueued follows the offer of a task that has a date.
func (b *Backlog) noteQueued(t *task.Task) {
	a := &b.ages
	if t.Order().Since >= a.now()-alarm.Grain {
		return
	}
	if a.latecomers = append(a.latecomers, t); len(a.latecomers) > a.sweepAt {
		b.sweepLatecomers()
	}
}

func (b *Backlog) sweepLatecomers() {
	a := &b.ages
	a.latecomers = slices.DeleteFunc(a.latecomers, func(t *task.Task) bool { return !b.Store.holds(t) })
	a.sweepAt = 2*len(a.latecomers) + 16
}

// Tidy lets go of tasks that have left. It is called when a worker finds nothing to do.
func (b *Backlog) Tidy() {
	if b.ages.latecomers != nil && b.Store.empty() {
		b.ages.latecomers, b.ages.sweepAt = nil, 0
	}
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
	b.sweepLatecomers()
	for _, t := range b.ages.latecomers {
		since = min(since, t.Order().Since)
	}
	for _, place := range [...]Place{FirstTasks, Overflow, Held} {
		if _, t := b.beside[place].First(); t != nil {
			since = min(since, t.Order().Since)
		}
	}
	return since
}
