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
				s.race(t)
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
		s.from.ids = slices.DeleteFunc(s.from.ids, func(id int) bool {
			atEdge := (id-before+1)%fifo.SegmentSize < 3
			if atEdge && rng.IntN(3) == 0 {
				return false
			}
			require.Equal(t, 1, s.do(call{method: remove, argument: id}))
			s.removed++
			return true
		})
		s.from.capacity = len(s.from.ids) + rng.IntN(3)
		s.queue.SetCapacity(s.from.capacity)
		s.race(t)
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
	removed int       // before that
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
		require.Equal(t, 1, s.do(call{method: offerRecord, argument: id}))
		s.from.ids = append(s.from.ids, id)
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

func (s *subject) do(c call) int {
	switch q := s.queue; c.method {
	case offerFunc:
		return truth(q.Offer(fifo.Entry[record]{Func: func() { panic(c.argument) }}, nil))
	case offerRecord:
		r := s.records[c.argument-1]
		r.id = c.argument // here, so that the race detector checks that the queue hands it over
		return truth(q.Offer(fifo.Entry[record]{Record: r}, &r.slot))
	case poll:
		return identify(q.Poll())
	case tryPoll:
		return identify(q.TryPoll())
	case bar:
		q.Bar(c.argument == 1)
	case remove:
		r := s.records[c.argument-1]
		return truth(q.Remove(r, &r.slot))
	case peek:
		if r := q.Peek(); r != nil {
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
	methods := []method{offerRecord, offerRecord, offerFunc, poll, tryPoll}
	for _, m := range []method{remove, remove, remove, peek, empty, length, setCapacity, setCapacity, bar, bar} {
		if s.rng.IntN(2) == 0 {
			methods = append(methods, m)
		}
	}
	removable := slices.Clone(s.from.ids)
	plans := make([][]call, 2+s.rng.IntN(3))
	for i := range len(plans) * (2 + s.rng.IntN(5)) {
		c := call{method: rounds.Pick(s.rng, methods...)}
		switch {
		case s.rng.IntN(60) == 0:
			c.method = closeQueue
		case c.method == offerFunc:
			c.argument = -1 - i
		case c.method == bar:
			c.argument = s.rng.IntN(2)
		case c.method == setCapacity:
			c.argument = s.rng.IntN(len(s.from.ids) + 4)
		case c.method == remove && len(removable) > 0:
			c.argument = rounds.Pick(s.rng, removable...)
		case c.method == remove, c.method == offerRecord:
			c = call{method: offerRecord, argument: s.newID()}
			removable = append(removable, c.argument)
		}
		plans[i%len(plans)] = append(plans[i%len(plans)], c)
	}
	return plans
}

// race runs a plan, drains the queue and checks the whole history.
func (s *subject) race(t *testing.T) {
	plans := s.plan()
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
	history = append(history, s.timed(0, call{method: length}), s.timed(0, call{method: offerFunc, argument: math.MinInt}))
	for drained := false; !drained; drained = history[len(history)-1].Output == 0 {
		history = append(history, s.timed(0, call{method: poll}))
	}
	noteOverlaps(history)
	if !isLinearizable(s.from, history) {
		t.Fatalf("no order explains this history, from %+v at position %d:\n%s", s.from, s.start, format(history))
	}
	s.checkCounts(t, history)
}

func noteOverlaps(history []porcupine.Operation) {
	for i, op := range history {
		c := op.Input.(call)
		c.alone = true
		for j, other := range history {
			if i == j || other.Return < op.Call || op.Return < other.Call {
				continue
			}
			c.alone = false
			if offer := other.Input.(call); offer.method == offerRecord {
				c.inFlight = append(c.inFlight, offer.argument)
			}
		}
		history[i].Input = c
	}
}

func (s *subject) checkCounts(t *testing.T, history []porcupine.Operation) {
	offered, polled := s.start+uint64(len(s.from.ids)+s.removed), s.start
	for _, op := range history {
		switch succeeded := uint64(truth(op.Output != 0)); op.Input.(call).method {
		case offerFunc, offerRecord:
			offered += succeeded
		case poll, tryPoll:
			polled += succeeded
		}
	}
	require.Equal(t, offered%positions, s.queue.Offered(), "Offered")
	require.Equal(t, offered%positions, s.queue.Passed(), "Passed")
	require.Equal(t, polled%positions, s.queue.Polled()%positions, "Polled")
}

func format(history []porcupine.Operation) string {
	var text strings.Builder
	for _, op := range slices.SortedFunc(slices.Values(history), func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) }) {
		fmt.Fprintf(&text, "%9d to %9d ns, goroutine %d: %v gave %v\n", op.Call, op.Return, op.ClientId, op.Input, op.Output)
	}
	return text.String()
}
