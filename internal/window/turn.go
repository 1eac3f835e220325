package window

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/spin"
	"github.com/executor/executor/internal/task"
)

// Sharing tasks.
//
// A task for each item costs more than a tiny item does. So while results flow fast, the producer leaves its items
// unclaimed, and runners claim them one at a time. Giving a runner a batch was turned down: one slow item would hold up
// the rest of it. A turn is over after a slow item, and after one that has made use of its context, so that the context
// ends with the item and a cancellation reaches only that item's work.
//
// While an item is unclaimed, one runner is on standby: it waits for a worker. The producer publishes an item and then
// looks for a standby. A runner ceases to be the standby and then looks for items, and replaces itself if it leaves any.
//
// Items start in their order, as they would with a task each, since one may wait for an earlier one. So a spell of
// sharing ends only once all its items are claimed, and a runner claims none of a later spell, which would take it
// past the tasks in between.

const (
	briefItem    = 2 * time.Microsecond
	allowance    = 20 * time.Microsecond // A turn may take this much longer than its items should.
	itemsPerLook = 16                    // A look at the clock costs as much as an item.
	longestTurn  = 1024
)

// SampleLength results flow fast if they are passed on in the time of twice as many brief items. Only tests change it.
var SampleLength = 256

type turns[In, Out any] struct {
	brief atomic.Bool
	spell atomic.Uint32
	_     cacheLine

	// These belong to the producer.
	tail    cursor[item[In, Out]]
	offered atomic.Uint64
	sharing bool
	_       cacheLine

	standby atomic.Bool
	_       cacheLine

	// The lock of the results guards these.
	head                 cursor[item[In, Out]]
	claimed, seenOffered uint64
	spellEnding          bool // The producer sleeps until every item is claimed.
}

// offer is Add that leaves the item to the runners.
func (w *Window[In, Out]) offer(in In, size int64) error {
	ts := &w.turns
	if ts.tail.segment == nil {
		ts.tail = newChain[item[In, Out]]()
		ts.head = ts.tail // No runner has been made yet.
	}
	if !ts.sharing {
		ts.sharing = true
		ts.spell.Add(1)
	}
	*ts.tail.prepare() = item[In, Out]{in, size, w.nextPlace()}
	ts.tail.advance()
	w.added(size)
	ts.offered.Add(1)
	err := w.wantStandby(w.ctx, task.WaitForRoom)
	if err != nil {
		w.failUnclaimed(err)
	}
	return err
}

// endSpell returns once no item is unclaimed, or with the error that has ended w.
func (w *Window[In, Out]) endSpell() error {
	ts := &w.turns
	if !ts.sharing {
		return nil
	}
	ts.sharing = false
	return w.awaitRoom(func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		ts.spellEnding = ts.claimed != ts.offered.Load()
		return !ts.spellEnding
	})
}

func (w *Window[In, Out]) wantStandby(ctx context.Context, mode task.Mode) error {
	if jitter.Point(); w.turns.standby.Load() || w.turns.standby.Swap(true) {
		return nil
	}
	s := w.NewTask(ctx)
	s.runner, s.spell = true, w.turns.spell.Load()
	return w.launch(s, func(t *task.Task) error { return w.Pool.Submit(t, mode) })
}

// OnUnqueued says that a runner is no longer the standby.
func (s *Step[In, Out]) OnUnqueued(bool) {
	if s.runner {
		s.window.turns.standby.Store(false)
		jitter.Point()
	}
}

func (s *Step[In, Out]) takeTurn(ctx context.Context) (err error) {
	w, began := s.window, time.Now()
	for items := 1; ; items++ {
		if s.deliverAndClaim() && !w.turns.standby.Load() {
			err = s.replace()
		}
		if !s.hasItem {
			return err
		}
		if err = cmp.Or(s.Halted(), err); err == nil {
			s.out, err = w.Func(ctx, s.in)
		}
		if err != nil {
			return err
		}
		slow := s.ContextUsed() || (items == 1 || items%itemsPerLook == 0) && time.Since(began) > allowance+time.Duration(items)*briefItem
		if slow {
			w.turns.brief.Store(false)
		}
		if slow || items >= longestTurn {
			return nil
		}
	}
}

// replace sees to it that there is a standby. A pool that has shut down takes one only as a part of the runner's job.
func (s *Step[In, Out]) replace() error {
	w := s.window
	if w.Pool.Accepting() && w.wantStandby(w.ctx, task.Overflow) == nil {
		return nil
	}
	return w.wantStandby(s.Context(), task.Overflow)
}

// deliverAndClaim hands over the runner's result, if it has one, and gives it the next item, if its spell has one.
// It reports whether that leaves any.
func (s *Step[In, Out]) deliverAndClaim() (more bool) {
	var done *cell[Out]
	w, ts, size := s.window, &s.window.turns, s.size
	if !w.mu.TryLock() {
		spin.BackOff()
		w.mu.Lock()
	}
	if s.hasItem {
		done = s.cellLocked()
	}
	next := w.unclaimedLocked()
	if s.hasItem = next != nil && s.spell == ts.spell.Load(); s.hasItem {
		s.item, *next = *next, item[In, Out]{}
		ts.head.advance()
		ts.claimed++
		next = w.unclaimedLocked()
	}
	spellOver := ts.spellEnding && next == nil
	w.mu.Unlock()
	if done != nil {
		w.publish(done, s.out, size)
	}
	if spellOver {
		w.toProducer.Notify(nil)
	}
	return next != nil
}

// unclaimedLocked returns the first item that no runner has, or nil if there is none that matters.
func (w *Window[In, Out]) unclaimedLocked() *item[In, Out] {
	ts := &w.turns
	if ts.claimed == ts.seenOffered {
		ts.seenOffered = ts.offered.Load()
	}
	if ts.claimed == ts.seenOffered || ts.head.cell().place.position() >= w.endAt.Load() {
		return nil
	}
	return ts.head.cell()
}

// failUnclaimed follows the loss of the standby, whose fate is that of the item that it would have had.
func (w *Window[In, Out]) failUnclaimed(err error) {
	w.mu.Lock()
	next := w.unclaimedLocked()
	if next == nil {
		w.mu.Unlock()
		return
	}
	place := next.place
	w.mu.Unlock()
	w.fail(place, err)
}

// A speedometer belongs to the consumer, and says when results flow fast.
type speedometer struct {
	results int
	since   time.Time
}

func (m *speedometer) note(brief *atomic.Bool) {
	if m.results++; m.results < SampleLength {
		return
	}
	now := time.Now()
	if fast := now.Sub(m.since) < 2*time.Duration(SampleLength)*briefItem; fast != brief.Load() {
		brief.Store(fast)
	}
	m.results, m.since = 0, now
}
