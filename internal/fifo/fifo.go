// Package fifo is a first-in, first-out queue for many producers and consumers, with an exact and
// adjustable capacity, closing, and removal from the middle.
//
// Entries have consecutive positions, and live in segments. A producer wins a position with
// one CAS on the tail and then writes the cell; a consumer sees the cell written and wins it with one
// CAS on the head. Neither reads the other's word until it runs out of room or of entries.
//
// Everything rare takes the mutex: adding and leaving a segment, granting producers more room, and
// removal. Whoever moves the head under the mutex sets its frozen bit meanwhile, which defeats the CAS of any
// consumer under way. Remove leaves a tombstone, and a consumer that comes to one takes the mutex to pass it.
// So an entry goes either to Poll or to Remove, and the length is exact under the mutex.
// The barred bit likewise defeats TryPoll, which leaves the entries to those who call Poll. A fence does so
// only from some position on.
// Letting consumers skip tombstones on their own was turned down: for a moment the entry would count
// as gone twice, and a producer could exceed the capacity.
//
// Nobody waits for a producer that has won a position and not yet written it, since that producer may
// have lost its processor for many milliseconds. Its entry takes up room but cannot be polled yet,
// and Poll takes the entries behind it as Remove would.
package fifo

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/spin"
)

// A word is a position, which wraps around, above eight bits of flags:
//
//	tail: | position: 56 | epoch: 7 | closed: 1 |
//	head: | position: 56 | unused: 4 | holed: 1 | fenced: 1 | barred: 1 | frozen: 1 |
const (
	flagBits = 8
	step     = 1 << flagBits
	flags    = step - 1

	closed    = 1
	epochUnit = 2
	epochMask = flags &^ closed
	frozen    = 1
	barred    = 2
	fenced    = 4
	holed     = 8 // This says that there are tombstones.

	// SegmentSize is the number of cells allocated at a time.
	SegmentSize = 256
	span        = SegmentSize * step

	maxCapacity = 1 << 54
)

func position(word uint64) uint64 { return word &^ flags }

// distance returns how many positions lie from one word to the other, negative if to comes first.
func distance(from, to uint64) int64 { return int64(position(to)-position(from)) >> flagBits }

func index(word uint64) uint8 { return uint8(word >> flagBits) }

// Entry is a function or a record. The zero value stands for no entry.
type Entry[R any] struct {
	Func   func()
	Record *R
}

// None reports whether e is the zero value.
func (e Entry[R]) None() bool { return e.Func == nil && e.Record == nil }

// Slot remembers where a record was put, for Remove.
type Slot struct{ position atomic.Uint64 }

// A cell is unwritten while record is nil. With the queue's marker there, it holds fn.
type cell[R any] struct {
	fn     func()
	record atomic.Pointer[R]
}

type segment[R any] struct {
	end   uint64 // the position after the last cell
	cells [SegmentSize]cell[R]
	dead  int // guarded by Queue.mu
}

type cacheLine [128]byte

// Queue is safe for concurrent use.
type Queue[R any] struct {
	marker, tombstone *R
	capacity          atomic.Int64
	_                 cacheLine

	tail    atomic.Uint64
	limit   atomic.Uint64 // positions before this one have a cell and fit the capacity
	tailSeg atomic.Pointer[segment[R]]
	_       cacheLine

	head    atomic.Uint64
	fence   atomic.Uint64 // This position counts while the head is fenced.
	headSeg atomic.Pointer[segment[R]]
	_       cacheLine

	mu       sync.Mutex
	segments []*segment[R] // from the head's to the tail's, without those between that hold only tombstones
	dead     int64         // tombstones between head and tail
	removed  uint64

	scanned uint64 // Scan has seen every entry before this position, and alone uses it.
}

// New returns an empty queue. Its first position is start, which only tests have reason to make other than 0.
func New[R any](capacity int, start uint64) *Queue[R] {
	q := &Queue[R]{marker: new(R), tombstone: new(R)}
	if start <<= flagBits; start != 0 {
		q.head.Store(start)
		q.tail.Store(start)
		q.scanned = start
	}
	q.SetCapacity(capacity)
	return q
}

// Offer appends e, unless the queue is full or closed. A record comes with its slot. It may pause after a collision.
func (q *Queue[R]) Offer(e Entry[R], slot *Slot) bool { return q.offer(e, slot, closed) }

// OfferEvenIfClosed is Offer for a producer that holds a lock, which tells it when to stop. It never pauses.
func (q *Queue[R]) OfferEvenIfClosed(e Entry[R], slot *Slot) bool { return q.offer(e, slot, 0) }

func (q *Queue[R]) offer(e Entry[R], slot *Slot, stopAt uint64) bool {
	for {
		tail := q.tail.Load()
		if tail&stopAt != 0 {
			return false
		}
		jitter.Point()
		if distance(tail, q.limit.Load()) <= 0 {
			if !q.extend() {
				return false
			}
			continue
		}
		jitter.Point()
		seg := q.tailSeg.Load() // the tail's, if the CAS finds that it has not moved
		if e.Record != nil {
			slot.position.Store(position(tail))
		}
		jitter.Point()
		if !q.tail.CompareAndSwap(tail, tail+step) {
			if stopAt != 0 {
				spin.BackOff()
			}
			continue
		}
		jitter.Point()
		c := &seg.cells[index(tail)]
		if e.Record == nil {
			c.fn = e.Func
			c.record.Store(q.marker)
		} else {
			c.record.Store(e.Record)
		}
		return true
	}
}

// extend moves the limit past the tail, or reports that the queue is full.
func (q *Queue[R]) extend() bool {
	// The head is read last, so the queue was at least this long when the capacity was read.
	tail, capacity := q.tail.Load(), q.capacity.Load()
	jitter.Point()
	if head := q.head.Load(); head&(frozen|holed) == 0 && distance(head, tail) >= capacity {
		return false
	}

	q.mu.Lock()
	defer q.mu.Unlock()
	tail = position(q.tail.Load())
	jitter.Point()
	room := q.capacity.Load() - (distance(q.head.Load(), tail) - q.dead)
	if room <= 0 {
		return false
	}
	seg := q.tailSeg.Load()
	if seg == nil || seg.end == tail {
		seg = q.growLocked(tail)
	}
	jitter.Point()
	q.limit.Store(tail + uint64(min(room, distance(tail, seg.end)))*step)
	return true
}

func (q *Queue[R]) growLocked(tail uint64) *segment[R] {
	seg := &segment[R]{end: tail&^(span-1) + span}
	if q.segments = append(q.segments, seg); len(q.segments) == 1 {
		q.headSeg.Store(seg)
	}
	q.dropIfDeadLocked(len(q.segments) - 2)
	q.tailSeg.Store(seg)
	return seg
}

// Poll takes the first entry that has been written.
func (q *Queue[R]) Poll() Entry[R] { return q.poll(0) }

// PollBefore is Poll among the entries that came before an earlier value of Offered.
func (q *Queue[R]) PollBefore(offered uint64) Entry[R] {
	admits := func(at uint64) bool { return distance(at, offered<<flagBits) > 0 }
	if !admits(q.head.Load()) {
		return Entry[R]{}
	}
	return q.pollSlow(0, admits)
}

// TryPoll is Poll for a caller that holds no lock, and so may pause after a collision.
// It takes nothing while the queue is barred, and nothing from behind the fence.
func (q *Queue[R]) TryPoll() Entry[R] { return q.poll(barred | fenced) }

// Bar says whether TryPoll may take entries from now on, even in a call that is under way.
func (q *Queue[R]) Bar(on bool) { q.setHeadFlag(barred, on) }

// Fence is Bar for the entries that came after an earlier value of Offered. While it is on, it may only move back,
// towards the tail.
func (q *Queue[R]) Fence(on bool, offered uint64) {
	if on {
		q.fence.Store(offered << flagBits)
	}
	jitter.Point()
	q.setHeadFlag(fenced, on)
}

func (q *Queue[R]) setHeadFlag(flag uint64, on bool) {
	if on {
		q.head.Or(flag)
	} else {
		q.head.And(^flag)
	}
}

// stops reports whether any of the given flags of the head keeps a consumer from the entry at a position.
func (q *Queue[R]) stops(flags, at uint64) bool {
	return flags != 0 && (flags&barred != 0 || distance(at, q.fence.Load()) <= 0)
}

func (q *Queue[R]) poll(stopAt uint64) Entry[R] {
	for lost := 0; ; lost++ {
		head := q.head.Load()
		if q.stops(head&stopAt, head) {
			return Entry[R]{}
		}
		jitter.Point()
		c, record := q.cellAt(head)
		jitter.Point()
		if record != nil && q.head.CompareAndSwap(head, head+step) {
			jitter.Point()
			return q.take(c, record)
		}
		jitter.Point()
		if record == nil && q.head.Load() == head {
			return q.pollSlow(stopAt, func(uint64) bool { return true })
		}
		if lost > 0 && stopAt != 0 {
			spin.BackOff()
		}
	}
}

// cellAt returns the cell of an earlier value of the head. Its record is nil if only the mutex can tell what is there.
func (q *Queue[R]) cellAt(head uint64) (*cell[R], *R) {
	seg := q.headSeg.Load()
	if head&frozen != 0 || seg == nil || seg.end == position(head) {
		return nil, nil
	}
	c := &seg.cells[index(head)]
	if record := c.record.Load(); record != q.tombstone {
		return c, record
	}
	return nil, nil
}

func (q *Queue[R]) pollSlow(stopAt uint64, admits func(position uint64) bool) Entry[R] {
	if q.Empty() {
		return Entry[R]{}
	}
	q.freeze()
	defer q.thaw()
	i, at, found := q.firstLocked()
	head := q.head.Load()
	jitter.Point()
	if !found || q.stops(head&stopAt, at) || !admits(at) {
		return Entry[R]{}
	}
	c := &q.segments[i].cells[index(at)]
	e := q.take(c, c.record.Load())
	if at == position(head) {
		q.head.Add(step)
	} else {
		q.buryLocked(i, c)
	}
	return e
}

// firstLocked returns the segment and the position of the first entry that has been written. The head is frozen.
func (q *Queue[R]) firstLocked() (i int, at uint64, found bool) {
	q.skipLocked()
	before := q.tail.Load() // An entry after this one may follow one that is written once the search has passed it.
	for i, seg := range q.segments {
		at := seg.end - span
		if i == 0 {
			at = position(q.head.Load())
		}
		for ; at != seg.end && distance(at, before) > 0; at += step {
			if record := seg.cells[index(at)].record.Load(); record != nil && record != q.tombstone {
				return i, at, true
			}
			jitter.Point()
		}
		if at != seg.end {
			break
		}
	}
	return 0, 0, false
}

// take empties a cell that the head has just passed.
func (q *Queue[R]) take(c *cell[R], record *R) Entry[R] {
	if record != q.marker {
		c.record.Store(nil)
		return Entry[R]{Record: record}
	}
	fn := c.fn
	c.fn = nil
	return Entry[R]{Func: fn}
}

// freeze takes the mutex, and with it the sole right to move the head.
func (q *Queue[R]) freeze() {
	q.mu.Lock()
	q.head.Or(frozen)
	jitter.Point()
}

func (q *Queue[R]) thaw() {
	q.skipLocked()
	jitter.Point()
	head := q.head.Load()
	if hasHoles := q.dead > 0; hasHoles != (head&holed != 0) {
		q.setHeadFlag(holed, hasHoles)
	}
	q.setHeadFlag(frozen, false)
	q.mu.Unlock()
}

// skipLocked moves the frozen head past tombstones and spent segments.
func (q *Queue[R]) skipLocked() {
	from := position(q.head.Load())
	head, seg := from, q.headSeg.Load()
	for {
		if head == seg.end {
			if len(q.segments) == 1 {
				break
			}
			seg = q.dropFirstLocked()
			head = seg.end - span // past any segments that were dropped
			q.headSeg.Store(seg)
		} else if seg.cells[index(head)].record.Load() == q.tombstone {
			head += step
		} else {
			break
		}
	}
	jitter.Point()
	if head != from {
		q.dead -= distance(from, head)
		q.head.Add(head - from)
	}
}

// dropFirstLocked returns the new first segment.
func (q *Queue[R]) dropFirstLocked() *segment[R] {
	const few = 8
	q.segments[0] = nil
	switch rest := q.segments[1:]; {
	case len(rest) > few:
		q.segments = rest
	case len(rest) == few:
		q.segments = slices.Clone(rest) // lets go of the array that a burst needed
	default:
		q.segments = slices.Delete(q.segments, 0, 1)
	}
	return q.segments[0]
}

// Remove takes record out of the queue, and reports false if it is not there, or not yet.
func (q *Queue[R]) Remove(record *R, slot *Slot) bool {
	at := slot.position.Load()
	if q.isPast(at) {
		return false
	}
	jitter.Point()
	q.freeze()
	defer q.thaw()
	i, c := q.findLocked(record, at)
	if c == nil {
		return false
	}
	q.removed++
	q.buryLocked(i, c)
	return true
}

// Holds reports whether record is in the queue.
func (q *Queue[R]) Holds(record *R, slot *Slot) bool {
	at := slot.position.Load()
	if q.isPast(at) {
		return false
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	_, c := q.findLocked(record, at)
	return c != nil
}

func (q *Queue[R]) isPast(at uint64) bool {
	return q.headSeg.Load() == nil || distance(q.head.Load(), at) < 0
}

// findLocked returns the segment and the cell that hold record at that position, or a nil cell.
func (q *Queue[R]) findLocked(record *R, at uint64) (int, *cell[R]) {
	i, found := q.segmentLocked(at)
	if !found || q.isPast(at) || q.segments[i].cells[index(at)].record.Load() != record {
		return 0, nil
	}
	return i, &q.segments[i].cells[index(at)]
}

// segmentLocked returns the index of the segment that has a position, or else of the next.
func (q *Queue[R]) segmentLocked(at uint64) (i int, found bool) {
	return slices.BinarySearchFunc(q.segments, at&^(span-1)+span, func(seg *segment[R], end uint64) int {
		return cmp.Compare(distance(end, seg.end), 0)
	})
}

// Scan calls visit with each record that has been written since the last call and is still there.
// It may add some that it has visited before, or that have just left. Calls must not overlap.
func (q *Queue[R]) Scan(visit func(*R)) {
	at, end := q.scanned, position(q.tail.Load())
	if head := position(q.head.Load()); distance(at, head) > 0 {
		at = head
	}
	if q.scanned = end; distance(at, end) <= 0 {
		return
	}
	q.mu.Lock()
	first, _ := q.segmentLocked(at)
	segments := slices.Clone(q.segments[first:])
	q.mu.Unlock()
	for _, seg := range segments {
		if start := seg.end - span; distance(at, start) > 0 {
			at = start
		}
		for ; at != seg.end && distance(at, end) > 0; at += step {
			jitter.Point()
			switch record := seg.cells[index(at)].record.Load(); {
			case record == nil && q.scanned == end:
				q.scanned = at // Its producer may have yet to write it.
			case record != nil && record != q.marker && record != q.tombstone:
				visit(record)
			}
		}
	}
}

// buryLocked makes a tombstone of a cell of segment i, which holds no function. The head is frozen.
func (q *Queue[R]) buryLocked(i int, c *cell[R]) {
	c.record.Store(q.tombstone)
	q.dead++
	q.segments[i].dead++
	q.dropIfDeadLocked(i)
}

func (q *Queue[R]) dropIfDeadLocked(i int) {
	if i > 0 && i < len(q.segments)-1 && q.segments[i].dead == SegmentSize {
		q.segments = slices.Delete(q.segments, i, i+1)
	}
}

// SetCapacity changes the capacity. A queue that is longer keeps its entries.
func (q *Queue[R]) SetCapacity(capacity int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	// Take back the room granted so far. The new epoch defeats the CAS of a producer that has seen it.
	q.limit.Store(position(q.tail.Load()))
	for {
		jitter.Point()
		tail := q.tail.Load()
		if q.tail.CompareAndSwap(tail, tail&^epochMask|(tail+epochUnit)&epochMask) {
			break
		}
	}
	jitter.Point()
	q.capacity.Store(min(int64(capacity), maxCapacity))
}

// Close makes every later Offer fail.
func (q *Queue[R]) Close() { q.tail.Or(closed) }

// Empty reports whether the queue holds nothing, counting an entry that is still being written.
func (q *Queue[R]) Empty() bool {
	head := q.head.Load()
	var dead int64
	if head&(frozen|holed) != 0 {
		q.mu.Lock()
		defer q.mu.Unlock()
		head, dead = q.head.Load(), q.dead
	}
	jitter.Point()
	return distance(head, q.tail.Load()) == dead
}

// Ready reports whether there is an entry for Poll. It may be wrong about one that is being polled.
func (q *Queue[R]) Ready() bool {
	if _, record := q.cellAt(q.head.Load()); record != nil {
		return true
	}
	_, _, found := q.Peek()
	return found
}

// Len returns the number of entries. While others offer and poll, it may miss some.
func (q *Queue[R]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	tail := q.tail.Load()
	jitter.Point()
	return int(max(0, distance(q.head.Load(), tail)-q.dead))
}

// Peek returns the first entry's record, which is nil for a function, and the value of Offered that it met.
func (q *Queue[R]) Peek() (record *R, offered uint64, found bool) {
	if q.Empty() {
		return nil, 0, false
	}
	q.freeze()
	defer q.thaw()
	i, at, found := q.firstLocked()
	if found {
		if record = q.segments[i].cells[index(at)].record.Load(); record == q.marker {
			record = nil
		}
	}
	return record, at >> flagBits, found
}

// Offered returns the tail's position: how many entries were ever accepted.
func (q *Queue[R]) Offered() uint64 { return q.tail.Load() >> flagBits }

// Polled returns how many entries Poll has returned.
func (q *Queue[R]) Polled() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.head.Load()>>flagBits + uint64(q.dead) - q.removed
}

// Capacity returns the capacity, which is at most 1<<54.
func (q *Queue[R]) Capacity() int { return int(q.capacity.Load()) }
