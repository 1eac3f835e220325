package linearize

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor/internal/fifo"
	"github.com/executor/executor/verify/internal/rounds"
)

const positions = 1 << 56

func TestAcrossBoundaries(t *testing.T) {
	for _, boundary := range []struct {
		name     string
		position uint64
	}{
		{"segment", fifo.SegmentSize},
		{"32 bits of the word", 1 << 24},
		{"32 bits of the position", 1 << 32},
		{"sign of the word", positions / 2},
		{"wrap", positions},
	} {
		t.Run(boundary.name, func(t *testing.T) {
			rounds.Run(t, 1500, func(t *testing.T, rng *rand.Rand) {
				s := newSubject(rng, boundary.position-rng.Uint64N(8), rounds.Pick(rng, 0, 1, 1, 2, 3, 5, math.MaxInt))
				s.fill(t, rng.IntN(min(s.from.capacity, 4)+1))
				s.race(t, s.plan())
			})
		})
	}
}

// The queue starts with three segments of tombstones, but for a few entries: removing those unlinks
// segments under the feet of consumers and producers.
func TestAmongDeadSegments(t *testing.T) {
	rounds.Run(t, 200, func(t *testing.T, rng *rand.Rand) {
		before := rng.IntN(3)
		s := newSubject(rng, rounds.Pick[uint64](rng, fifo.SegmentSize, positions-fifo.SegmentSize)-uint64(before), math.MaxInt)
		s.fill(t, before+3*fifo.SegmentSize-rng.IntN(3))
		s.from.entries = slices.DeleteFunc(s.from.entries, func(e entry) bool {
			atEdge := (e.id-before+1)%fifo.SegmentSize < 3
			if atEdge && rng.IntN(3) == 0 {
				return false
			}
			require.Equal(t, 1, s.do(call{method: remove, argument: e.id}))
			return true
		})
		s.from.capacity = len(s.from.entries) + rng.IntN(3)
		s.queue.SetCapacity(s.from.capacity)
		s.race(t, s.plan())
	})
}

// Producers that stall between their two steps leave gaps, which consumers must pass without losing the order of the rest.
func TestAmongUnwrittenCells(t *testing.T) {
	rounds.Run(t, 500, func(t *testing.T, rng *rand.Rand) {
		s := newSubject(rng, fifo.SegmentSize-rng.Uint64N(8), rounds.Pick(rng, 3, math.MaxInt, math.MaxInt))
		plans := make([][]call, 3+rng.IntN(2))
		for client := range plans {
			for range 2 + rng.IntN(3) {
				c := call{method: rounds.Pick(rng, poll, poll, tryPoll, pollBefore, peek, ready), argument: 1 + rng.IntN(4)}
				if client < 2 || rng.IntN(4) == 0 {
					c = call{method: offer, argument: s.newID() * rounds.Pick(rng, 1, 1, -1)}
				}
				plans[client] = append(plans[client], c)
			}
		}
		s.race(t, plans)
	})
}

// Once Remove has missed the only entry, a Poll under way has it, and the tombstone behind it does not count.
func TestEmptyWhilePollPassesATombstone(t *testing.T) {
	rounds.Run(t, 2000, func(t *testing.T, rng *rand.Rand) {
		s := newSubject(rng, 0, 2)
		s.fill(t, 2)
		first, second := s.records[0], s.records[1]
		require.True(t, s.queue.Remove(second, &second.slot))
		var polling sync.WaitGroup
		defer polling.Wait()
		polling.Go(func() { s.queue.Poll() })
		rounds.Yield(rng.IntN(8))
		s.queue.Remove(first, &first.slot)
		require.True(t, s.queue.Empty())
	})
}

type record struct {
	id   int
	slot fifo.Slot
}

// A subject is a queue under test.
type subject struct {
	rng     *rand.Rand
	queue   *fifo.Queue[record]
	start   uint64
	from    state     // what it holds when the race begins
	records []*record // by id, less one
	epoch   time.Time
}

func newSubject(rng *rand.Rand, start uint64, capacity int) *subject {
	return &subject{rng: rng, queue: fifo.New[record](capacity, start), start: start, from: state{capacity: capacity}, epoch: time.Now()}
}

func (s *subject) newID() int {
	s.records = append(s.records, new(record))
	return len(s.records)
}

func (s *subject) fill(t *testing.T, n int) {
	for range n {
		id := s.newID()
		require.Equal(t, 1, s.do(call{method: offer, argument: id}))
		s.from.entries = append(s.from.entries, entry{id: id, position: s.from.offered, published: true})
		s.from.offered++
	}
}

// identify returns the id of a polled entry. A function tells its own by panicking: it has no result,
// and a shared variable would need a lock.
func identify(e fifo.Entry[record]) (id int) {
	switch {
	case e.Record != nil:
		return e.Record.id
	case e.Func != nil:
		defer func() { id = recover().(int) }()
		e.Func()
	}
	return 0
}

func (s *subject) entryOf(id int) (fifo.Entry[record], *fifo.Slot) {
	if id < 0 {
		return fifo.Entry[record]{Func: func() { panic(id) }}, nil
	}
	r := s.records[id-1]
	r.id = id // This is written here, so that the race detector checks that the queue hands it over.
	return fifo.Entry[record]{Record: r}, &r.slot
}

func (s *subject) sinceStart(position uint64) int { return int((position - s.start) % positions) }

func (s *subject) do(c call) int {
	switch q := s.queue; c.method {
	case offer:
		return truth(q.Offer(s.entryOf(c.argument)))
	case offerEvenIfClosed:
		return truth(q.OfferEvenIfClosed(s.entryOf(c.argument)))
	case poll:
		return identify(q.Poll())
	case pollBefore:
		return identify(q.PollBefore((s.start + uint64(c.argument)) % positions))
	case tryPoll:
		return identify(q.TryPoll())
	case bar:
		q.Bar(c.argument == 1)
	case fence:
		q.Fence(c.argument == 1, (s.start+uint64(s.from.fenceAt))%positions)
	case remove:
		r := s.records[c.argument-1]
		return truth(q.Remove(r, &r.slot))
	case holds:
		r := s.records[c.argument-1]
		return truth(q.Holds(r, &r.slot))
	case ready:
		return truth(q.Ready())
	case offered:
		return s.sinceStart(q.Offered())
	case polled:
		return s.sinceStart(q.Polled())
	case peek:
		if r, _, _ := q.Peek(); r != nil {
			return r.id
		}
	case empty:
		return truth(q.Empty())
	case length:
		return q.Len()
	case setCapacity:
		q.SetCapacity(c.argument)
	case closeQueue:
		q.Close()
	}
	return 0
}

// timed reads the clock, since a shared counter would order the goroutines for the race detector.
func (s *subject) timed(client int, c call) porcupine.Operation {
	began := time.Since(s.epoch)
	result := s.do(c)
	return porcupine.Operation{ClientId: client, Input: c, Output: result, Call: int64(began), Return: int64(time.Since(s.epoch))}
}

// plan returns the calls of each goroutine. A round uses only some of the rarer methods.
func (s *subject) plan() [][]call {
	methods := []method{offer, offer, offer, poll, tryPoll}
	for _, rarer := range [][]method{
		{remove}, {remove, remove}, {setCapacity}, {setCapacity}, {bar, bar}, {fence, tryPoll}, {pollBefore, pollBefore},
		{offerEvenIfClosed}, {offerEvenIfClosed, closeQueue}, {holds}, {peek}, {ready}, {empty}, {length}, {offered, polled},
	} {
		if s.rng.IntN(3) == 0 {
			methods = append(methods, rarer...)
		}
	}
	s.from.fenceAt = max(0, s.from.offered-2+s.rng.IntN(4))
	var known []int
	for _, e := range s.from.entries {
		known = append(known, e.id)
	}
	plans := make([][]call, 2+s.rng.IntN(3))
	for i := range len(plans) * (2 + s.rng.IntN(5)) {
		c := call{method: rounds.Pick(s.rng, methods...)}
		needsRecord := c.method == remove || c.method == holds
		if needsRecord && len(known) == 0 {
			c.method = offer
		}
		switch {
		case s.rng.IntN(60) == 0:
			c.method = closeQueue
		case c.isOffer() && s.rng.IntN(3) == 0:
			c.argument = -1 - i
		case c.isOffer():
			c.argument = s.newID()
			known = append(known, c.argument)
		case needsRecord:
			c.argument = rounds.Pick(s.rng, known...)
		case c.method == pollBefore: // The position lies among those that the race is about.
			c.argument = max(0, s.from.offered-2+s.rng.IntN(4+i/2))
		case c.method == bar || c.method == fence:
			c.argument = s.rng.IntN(2)
		case c.method == setCapacity:
			c.argument = s.rng.IntN(len(s.from.entries) + 4)
		}
		plans[i%len(plans)] = append(plans[i%len(plans)], c)
	}
	return plans
}

// race runs a plan, drains the queue and checks the whole history.
func (s *subject) race(t *testing.T, plans [][]call) {
	histories := make([][]porcupine.Operation, len(plans))
	begin := make(chan struct{})
	var clients sync.WaitGroup
	for client, calls := range plans {
		clients.Go(func() {
			<-begin
			for _, c := range calls {
				histories[client] = append(histories[client], s.timed(client, c))
			}
		})
	}
	close(begin)
	clients.Wait()

	history := slices.Concat(histories...)
	history = append(history, s.timed(0, call{method: length}), s.timed(0, call{method: offer, argument: math.MinInt}))
	for drained := false; !drained; drained = history[len(history)-1].Output == 0 {
		history = append(history, s.timed(0, call{method: poll}))
	}
	for _, m := range []method{offered, polled, empty} {
		history = append(history, s.timed(0, call{method: m}))
	}
	if !isLinearizable(s.from, history) {
		t.Fatalf("no order explains this history, from %+v at position %d:\n%s", s.from, s.start, format(history))
	}
}

func format(history []porcupine.Operation) string {
	var text strings.Builder
	for _, op := range slices.SortedFunc(slices.Values(history), func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) }) {
		fmt.Fprintf(&text, "%9d to %9d ns, goroutine %d: %v gave %v\n", op.Call, op.Return, op.ClientId, op.Input, op.Output)
	}
	return text.String()
}
