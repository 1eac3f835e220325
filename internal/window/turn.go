package window

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/jitter"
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

const (
	briefItem    = 2 * time.Microsecond
	allowance    = 20 * time.Microsecond // A turn may take this much longer than its items should.
	itemsPerLook = 16                    // A look at the clock costs as much as an item.
	longestTurn  = 1024

	// Results flow fast if this many are passed on in the time of twice as many brief items.
	sampleLength = 256
)

type turns[In, Out any] struct {
	brief atomic.Bool
	_     cacheLine

	// These belong to the producer.
	tail    cursor[item[In, Out]]
	offered atomic.Uint64
	_       cacheLine

	standby atomic.Bool
	_       cacheLine

	// The lock of the results guards these.
	head                 cursor[item[In, Out]]
	claimed, seenOffered uint64
}

// offer is Add that leaves the item to the runners.
func (w *Window[In, Out]) offer(in In, size int64) error {
	ts := &w.turns
	if ts.tail.segment == nil {
		ts.tail = newChain[item[In, Out]]()
		ts.head = ts.tail // No runner has been made yet.
	}
	*ts.tail.prepare() = item[In, Out]{in, size, w.nextPlace()}
	ts.tail.advance()
	w.added(size)
	ts.offered.Add(1)
	err := w.wantStandby(task.WaitForRoom)
	if err != nil {
		w.failUnclaimed(err)
	}
	return err
}

func (w *Window[In, Out]) wantStandby(mode task.Mode) error {
	if jitter.Point(); w.turns.standby.Load() || w.turns.standby.Swap(true) {
		return nil
	}
	s := w.NewTask(w.ctx)
	s.runner = true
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
	relieved := true // If the pool has shut down, there is no standby, and this runner must see the items out.
	for items := 1; ; items++ {
		more := s.deliverAndClaim()
		if !s.hasItem {
			return nil
		}
		if more && relieved {
			relieved = w.wantStandby(task.Overflow) == nil
		}
		if err = s.Halted(); err == nil {
			s.out, err = w.Func(ctx, s.in)
		}
		if err != nil {
			return err
		}
		slow := s.ContextUsed() || (items == 1 || items%itemsPerLook == 0) && time.Since(began) > allowance+time.Duration(items)*briefItem
		if slow {
			w.turns.brief.Store(false)
		}
		if relieved && (slow || items >= longestTurn) {
			return nil
		}
	}
}

// deliverAndClaim hands over the runner's result, if it has one, and gives it the next item, if there is one.
// It reports whether that leaves more.
func (s *Step[In, Out]) deliverAndClaim() (more bool) {
	var done *cell[Out]
	w, ts, size := s.window, &s.window.turns, s.size
	w.mu.Lock()
	if s.hasItem {
		done = s.cellLocked()
	}
	next := w.unclaimedLocked()
	if s.hasItem = next != nil; s.hasItem {
		s.item, *next = *next, item[In, Out]{}
		ts.head.advance()
		ts.claimed++
		more = w.unclaimedLocked() != nil
	}
	w.mu.Unlock()
	if done != nil {
		w.publish(done, s.out, size)
	}
	return more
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
	if m.results++; m.results%sampleLength != 0 {
		return
	}
	now := time.Now()
	if fast := now.Sub(m.since) < 2*sampleLength*briefItem; fast != brief.Load() {
		brief.Store(fast)
	}
	m.since = now
}
