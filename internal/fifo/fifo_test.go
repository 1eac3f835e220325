package fifo

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests use one goroutine. The module verify checks the queue under concurrency.

type record struct {
	slot Slot
	_    *int // keeps it out of the tiny allocator, which would tie its life to its neighbours'
}

func offer(q *Queue[record], r *record) bool { return q.Offer(Entry[record]{Record: r}, &r.slot) }

func remove(q *Queue[record], r *record) bool { return q.Remove(r, &r.slot) }

func poll(q *Queue[record]) *record { return q.Poll().Record }

func fill(t *testing.T, q *Queue[record], n int) []*record {
	records := make([]*record, n)
	for i := range records {
		records[i] = new(record)
		require.True(t, offer(q, records[i]))
	}
	return records
}

func removeAll(t *testing.T, q *Queue[record], records []*record) {
	for _, r := range records {
		require.True(t, remove(q, r))
	}
}

func drain(t *testing.T, q *Queue[record], want ...*record) {
	for _, r := range want {
		require.Same(t, r, poll(q))
	}
	require.True(t, q.Poll().None())
	require.True(t, q.Empty())
}

func segments(q *Queue[record]) (all []weak.Pointer[segment[record]]) {
	for _, seg := range q.segments {
		all = append(all, weak.Make(seg))
	}
	return all
}

func alive[T any](pointers ...weak.Pointer[T]) int {
	runtime.GC()
	return len(slices.DeleteFunc(slices.Clone(pointers), func(p weak.Pointer[T]) bool { return p.Value() == nil }))
}

func peek(q *Queue[record]) *record {
	r, _, _ := q.Peek()
	return r
}

func TestNewQueueIsEmptyAndHasNoSegment(t *testing.T) {
	q := New[record](math.MaxInt, 0)
	drain(t, q)
	assert.Nil(t, peek(q))
	assert.Zero(t, q.Len())
	assert.False(t, remove(q, new(record)))
	assert.Empty(t, segments(q))
	assert.EqualValues(t, min(math.MaxInt, maxCapacity), q.Capacity())
}

func TestCapacityIsExact(t *testing.T) {
	for _, capacity := range []int{0, 1, SegmentSize - 1, SegmentSize, SegmentSize + 1, 3 * SegmentSize} {
		q := New[record](capacity, 0)
		for range 3 {
			records := fill(t, q, capacity)
			assert.False(t, offer(q, new(record)))
			assert.Equal(t, capacity, q.Len())
			drain(t, q, records...)
		}
	}
}

func TestShrinkingTakesBackRoomAndKeepsEntries(t *testing.T) {
	q := New[record](10, 0)
	records := fill(t, q, 3)
	q.SetCapacity(2)
	for _, r := range records[:2] {
		assert.False(t, offer(q, new(record)))
		assert.Same(t, r, poll(q))
	}
	drain(t, q, records[2], fill(t, q, 1)[0])
}

func TestClosedQueueRefusesButStillGives(t *testing.T) {
	q := New[record](10, 0)
	records := fill(t, q, 3)
	q.Close()
	for range 2 * epochMask { // the epoch shares the word, and wraps
		q.SetCapacity(20)
		require.False(t, offer(q, new(record)))
	}
	assert.True(t, remove(q, records[1]))
	drain(t, q, records[0], records[2])
}

func TestOfferEvenIfClosedStillKeepsToTheCapacity(t *testing.T) {
	q := New[record](2, SegmentSize-1)
	first, second, third := fill(t, q, 1)[0], new(record), new(record)
	q.Close()
	assert.True(t, q.OfferEvenIfClosed(Entry[record]{Record: second}, &second.slot))
	assert.False(t, q.OfferEvenIfClosed(Entry[record]{Record: third}, &third.slot))
	drain(t, q, first, second)
	assert.False(t, offer(q, third), "the queue is still closed")
}

// win leaves the queue as a producer does that has won a position and lost its processor.
// The producer goes on when write is called.
func win(t *testing.T, q *Queue[record]) (r *record, write func()) {
	r = fill(t, q, 1)[0]
	_, c := q.findLocked(r, r.slot.position.Load())
	c.record.Store(nil)
	return r, func() { c.record.Store(r) }
}

func TestPollPassesOverACellThatIsNotYetWritten(t *testing.T) {
	for _, behind := range []int{1, 3 * SegmentSize} {
		for _, start := range []uint64{0, SegmentSize - 1} {
			q := New[record](behind+1, start)
			late, write := win(t, q)
			records := fill(t, q, behind)
			assert.False(t, offer(q, new(record)), "the unwritten entry takes up room")
			for i, r := range records {
				require.Same(t, r, peek(q))
				require.Same(t, r, []func() Entry[record]{q.Poll, q.TryPoll}[i%2]().Record)
			}
			assert.True(t, q.Poll().None())
			assert.False(t, q.Empty())
			assert.Equal(t, 1, q.Len())
			assert.Equal(t, start+uint64(behind), q.Polled())
			assert.LessOrEqual(t, len(segments(q)), 2)

			later := fill(t, q, behind)
			write()
			drain(t, q, append([]*record{late}, later...)...)
			assert.Equal(t, q.Offered(), q.Polled())
		}
	}
}

func TestFunctionBehindAnUnwrittenCellIsPolledOnce(t *testing.T) {
	q := New[record](10, 0)
	first, writeFirst := win(t, q)
	second, writeSecond := win(t, q)
	require.True(t, q.Offer(Entry[record]{Func: func() {}}, nil))
	assert.NotNil(t, q.Poll().Func)
	assert.True(t, q.Poll().None())
	writeSecond()
	assert.Same(t, second, poll(q))
	writeFirst()
	drain(t, q, first)
}

func TestReadyMeansThatPollWouldFindAnEntry(t *testing.T) {
	q := New[record](10, SegmentSize-1)
	assert.False(t, q.Ready())
	late, write := win(t, q)
	assert.False(t, q.Ready(), "the only entry is not written")
	behind := fill(t, q, 1)[0]
	assert.True(t, q.Ready())
	require.True(t, remove(q, behind))
	assert.False(t, q.Ready())
	write()
	q.Bar(true)
	assert.True(t, q.Ready(), "the bar is not for Poll")
	drain(t, q, late)
	assert.False(t, q.Ready())
}

func TestHoldsOnlyWhatWaitsInThisQueue(t *testing.T) {
	q, other := New[record](10, SegmentSize-2), New[record](10, SegmentSize-2)
	holds := func(r *record) bool { return q.Holds(r, &r.slot) }
	assert.False(t, holds(new(record)), "the queue has no segment")
	records := fill(t, q, 4)
	late, write := win(t, q)
	assert.False(t, holds(fill(t, other, 1)[0]))
	poll(q)
	require.True(t, remove(q, records[2]))
	for i, want := range []bool{false, true, false, true} {
		assert.Equal(t, want, holds(records[i]), "record %d", i)
	}
	assert.False(t, holds(late))
	assert.False(t, remove(q, late))
	write()
	assert.True(t, holds(late))
	drain(t, q, records[1], records[3], late)
}

func TestPollBeforeTakesOnlyEarlierEntries(t *testing.T) {
	for _, start := range []uint64{0, SegmentSize - 2, 1<<(64-flagBits) - 2} {
		q := New[record](10, start)
		assert.True(t, q.PollBefore(q.Offered()).None())
		earlier := fill(t, q, 3)
		late, write := win(t, q)
		mark := q.Offered()
		later := fill(t, q, 2)
		require.True(t, remove(q, earlier[1]))

		assert.Same(t, earlier[0], q.PollBefore(mark).Record)
		assert.Same(t, earlier[2], q.PollBefore(mark).Record)
		assert.True(t, q.PollBefore(mark).None(), "what is behind the unwritten entry came later")
		write()
		assert.Same(t, late, q.PollBefore(mark).Record)
		assert.True(t, q.PollBefore(mark).None())
		drain(t, q, later...)
	}
}

func TestBarStopsOnlyTryPoll(t *testing.T) {
	q := New[record](10, SegmentSize-2)
	records := fill(t, q, 5)
	q.Bar(true)
	for _, r := range records[:2] { // and again at the end of the segment
		assert.True(t, q.TryPoll().None())
		assert.Same(t, r, poll(q))
	}
	assert.True(t, q.TryPoll().None())
	assert.True(t, remove(q, records[2]))
	assert.True(t, q.TryPoll().None())
	q.Bar(false)
	assert.Same(t, records[3], q.TryPoll().Record)
	drain(t, q, records[4])
}

func TestFenceStopsTryPollOnlyAtItsPosition(t *testing.T) {
	q := New[record](10, SegmentSize-2)
	records := fill(t, q, 3)
	q.Fence(true, q.Offered())
	records = append(records, fill(t, q, 3)...)
	assert.True(t, remove(q, records[2]))
	assert.Same(t, records[0], q.TryPoll().Record)
	assert.Same(t, records[1], q.TryPoll().Record)
	assert.True(t, q.TryPoll().None(), "past a tombstone")
	assert.True(t, q.TryPoll().None())
	assert.Same(t, records[3], poll(q))
	q.Fence(false, 0)
	assert.Same(t, records[4], q.TryPoll().Record)
	drain(t, q, records[5])
}

func TestTombstonesAtTheHeadDoNotCount(t *testing.T) {
	q := New[record](3, 0)
	records := fill(t, q, 3)
	removeAll(t, q, records[1:])
	assert.Same(t, records[0], poll(q))
	assert.True(t, q.Empty())
	assert.False(t, q.Ready())
	drain(t, q, fill(t, q, 3)...)
}

func TestScanVisitsEachRecordThatWaits(t *testing.T) {
	q := New[record](10*SegmentSize, SegmentSize-2)
	scan := func() (seen []*record) {
		q.Scan(func(r *record) { seen = append(seen, r) })
		return seen
	}
	records := fill(t, q, 3*SegmentSize)
	require.True(t, q.Offer(Entry[record]{Func: func() {}}, nil))
	assert.Same(t, records[0], poll(q))
	removeAll(t, q, records[2:2*SegmentSize])
	assert.True(t, slices.Equal(slices.Concat(records[1:2], records[2*SegmentSize:]), scan()))
	assert.Empty(t, scan())

	late, write := win(t, q)
	behind := fill(t, q, 1)
	assert.True(t, slices.Equal(behind, scan()))
	write()
	assert.True(t, slices.Contains(scan(), late))
	assert.Empty(t, scan())
}

func TestFunctionsKeepTheirTurnAndHideFromPeek(t *testing.T) {
	q := New[record](10, 0)
	called := false
	first := fill(t, q, 1)[0]
	require.True(t, q.Offer(Entry[record]{Func: func() { called = true }}, nil))
	last := fill(t, q, 1)[0]

	assert.Same(t, first, peek(q))
	assert.True(t, remove(q, first))
	assert.Nil(t, peek(q))
	q.Poll().Func()
	assert.True(t, called)
	assert.Same(t, last, peek(q))
	drain(t, q, last)
}

func TestRemoveFindsOnlyWhatWaitsInThisQueue(t *testing.T) {
	q, other := New[record](10, 0), New[record](10, 0)
	records := fill(t, q, 3)
	fill(t, other, 3)
	assert.False(t, remove(other, records[1]))
	assert.False(t, q.Remove(new(record), &records[1].slot), "never offered")
	assert.Same(t, records[0], q.Poll().Record)
	assert.False(t, remove(q, records[0]), "polled")
	assert.True(t, remove(q, records[1]))
	assert.False(t, remove(q, records[1]))
	drain(t, q, records[2])
}

func TestDeadSegmentsAreUnlinked(t *testing.T) {
	for name, reorder := range map[string]func([]*record){"forwards": func([]*record) {}, "backwards": slices.Reverse[[]*record]} {
		t.Run(name, func(t *testing.T) {
			q := New[record](math.MaxInt, 0)
			records := fill(t, q, 10*SegmentSize)
			before := segments(q)
			middle := records[1 : len(records)-1]
			reorder(middle)
			removeAll(t, q, middle)
			assert.Equal(t, 2, alive(before...))
			assert.Equal(t, 2, q.Len())
			drain(t, q, records[0], records[len(records)-1])
			runtime.KeepAlive(records)
		})
	}
}

func TestChurnBehindAStuckHeadKeepsTwoSegments(t *testing.T) {
	q := New[record](2, 0)
	first := fill(t, q, 1)[0]
	for range 10 * SegmentSize {
		removeAll(t, q, fill(t, q, 1))
	}
	assert.Len(t, segments(q), 2)
	drain(t, q, first)
}

func TestSpentSegmentsAreFreedWhileTheirRecordsLive(t *testing.T) {
	q := New[record](math.MaxInt, 0)
	records := fill(t, q, 10*SegmentSize)
	before := segments(q)
	drain(t, q, records...)
	assert.Equal(t, 1, alive(before...))
	runtime.KeepAlive(q)
	runtime.KeepAlive(records)
}

func TestCellsLetGoOfWhatHasLeft(t *testing.T) {
	q := New[record](10, 0)
	offerWeakly := func(asFunc bool) weak.Pointer[record] {
		r := new(record)
		if asFunc {
			require.True(t, q.Offer(Entry[record]{Func: func() { runtime.KeepAlive(r) }}, nil))
		} else {
			require.True(t, offer(q, r))
		}
		return weak.Make(r)
	}
	polled, captured, waiting, removed := offerWeakly(false), offerWeakly(true), offerWeakly(false), offerWeakly(false)
	poll(q)
	poll(q)
	require.True(t, remove(q, removed.Value()))
	assert.Zero(t, alive(polled, captured, removed))
	assert.Equal(t, 1, alive(waiting))
	runtime.KeepAlive(q)
}

func TestAllocatesOnlySegments(t *testing.T) {
	q := New[record](1, 0)
	fn := func() {}
	assert.Equal(t, 1.0, testing.AllocsPerRun(10, func() {
		for range SegmentSize {
			q.Offer(Entry[record]{Func: fn}, nil)
			q.Poll()
		}
	}))
}

func TestBehavesAsASlice(t *testing.T) {
	const positions = 1 << (64 - flagBits)
	for _, start := range []uint64{0, 7, 1<<32 - 300, positions/2 - 300, positions - 300} {
		rng := rand.New(rand.NewPCG(1, start))
		capacity := 4 * SegmentSize
		q := New[record](capacity, start)
		var want []*record
		offered, polled := start, start
		for range 150 {
			kind, at := rng.IntN(7), rng.IntN(len(want)+1)
			for range rng.IntN(1 << rng.IntN(10)) { // in runs, so that whole segments fill and die
				switch r := new(record); {
				case kind < 3:
					require.Equal(t, len(want) < capacity, offer(q, r))
					if len(want) < capacity {
						want = append(want, r)
						offered++
					}
				case kind == 3:
					capacity = rng.IntN(6 * SegmentSize)
					q.SetCapacity(capacity)
				case kind == 4 && len(want) > 0:
					require.Same(t, want[0], peek(q))
					require.Same(t, want[0], poll(q))
					want = want[1:]
					polled++
				case kind > 4 && at < len(want):
					require.True(t, remove(q, want[at]))
					want = slices.Delete(want, at, at+1)
				}
			}
			require.Equal(t, len(want), q.Len())
			require.Equal(t, len(want) == 0, q.Empty())
			require.Equal(t, offered%positions, q.Offered())
			require.Equal(t, polled%positions, q.Polled()%positions)
		}
		drain(t, q, want...)
		assert.True(t, q.Empty())
	}
}
