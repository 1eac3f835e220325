package window

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

// results is the way from one producer to one consumer: it counts what lies between them, and wakes either.
// Each of the two says that it is about to sleep and then looks again, and whoever changes a fact then looks for a sleeper.
type results[Out any] struct {
	toProducer, toConsumer task.Signal
	onFailure              func() // If this is set, it is called when an error has become the end.

	endAt atomic.Uint64 // The consumer gets endErr once it has had this many results, and no other is ready.
	_     cacheLine

	// These belong to the producer.
	read, seenPassed   uint64
	reserved, seenFree int64 // These sum up sizes, and may wrap around.
	_                  cacheLine

	// Only the consumer writes these.
	head   cursor[cell[Out]]
	passed atomic.Uint64
	freed  atomic.Int64
	_      cacheLine

	producerWaits atomic.Bool
	awaited       atomic.Pointer[cell[Out]] // The consumer sleeps until this is ready.
	_             cacheLine

	mu     sync.Mutex // This may be taken under any other lock.
	endErr error
}

type cacheLine [64]byte

// A cell holds one result.
type cell[Out any] struct {
	out   Out
	size  int64
	task  atomic.Pointer[task.Task] // In an ordered window, this is the item's own, if it has one.
	ready atomic.Bool
}

const noEnd = math.MaxUint64

// init returns the position of the first result.
func (r *results[Out]) init() cursor[cell[Out]] {
	r.toProducer, r.toConsumer, r.head = task.NewSignal(), task.NewSignal(), newChain[cell[Out]]()
	r.endAt.Store(noEnd)
	return r.head
}

// Len returns how many items have been read and not passed on. It is for the producer.
func (r *results[Out]) Len() int { return int(r.read - r.passed.Load()) }

// fits reports whether one more item would keep within both limits. An item that is alone always does.
func (r *results[Out]) fits(size int64, items int, budget int64) bool {
	fits := func() bool {
		held := r.read - r.seenPassed
		return held == 0 || held < uint64(items) && size <= budget-(r.reserved-r.seenFree)
	}
	if fits() { // This spares the producer the consumer's cache line.
		return true
	}
	r.seenPassed = r.passed.Load()
	r.seenFree = r.freed.Load()
	return fits()
}

// awaitRoom returns once hasRoom does, or with the error that has ended r.
func (r *results[Out]) awaitRoom(hasRoom func() bool) error {
	for !r.Ended() {
		if hasRoom() {
			return nil
		}
		r.producerWaits.Store(true)
		if jitter.Point(); !hasRoom() {
			<-r.toProducer
		}
	}
	if err := r.err(); err != nil {
		return err
	}
	return errOver
}

func (r *results[Out]) count(size int64) { r.read, r.reserved = r.read+1, r.reserved+size }

func (r *results[Out]) publish(c *cell[Out], out Out, size int64) {
	c.out, c.size = out, size
	c.ready.Store(true)
	if jitter.Point(); r.awaited.Load() == c {
		r.toConsumer.Notify(nil)
	}
}

// End makes err, which is nil for a success, follow the first results, unless an end has been set that is no later.
// It reports whether it did.
func (r *results[Out]) End(at uint64, err error) (earliest bool) {
	r.mu.Lock()
	earliest = at < r.endAt.Load()
	if earliest {
		r.endErr = err
		r.endAt.Store(at)
	}
	r.mu.Unlock()
	if !earliest {
		return false
	}
	jitter.Point()
	r.toConsumer.Notify(nil)
	r.toProducer.Notify(nil)
	if err != nil && r.onFailure != nil {
		r.onFailure()
	}
	return true
}

// Ended reports whether reading on is pointless.
func (r *results[Out]) Ended() bool { return r.endAt.Load() != noEnd }

func (r *results[Out]) err() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.endErr
}

// Ready reports whether the consumer has a result or the end to come to.
func (r *results[Out]) Ready() bool {
	return r.head.cell().ready.Load() || r.passed.Load() >= r.endAt.Load()
}

// pass gives out the next result, once await has waited for it. It reports false at the end, or with an error of either.
// The item counts against the limits until out returns.
func (r *results[Out]) pass(await func() error, out func(Out) error) (more bool, _ error) {
	c := r.head.cell()
	if !r.Ready() {
		r.awaited.Store(c)
		jitter.Point()
		if err := await(); err != nil {
			return false, err
		}
	}
	if !c.ready.Load() {
		return false, r.err()
	}
	var none Out
	value := c.out
	if c.out = none; c.task.Load() != nil {
		c.task.Store(nil)
	}
	if err := out(value); err != nil {
		return false, err
	}
	if r.head.advance(); c.size != 0 {
		r.freed.Add(c.size)
	}
	r.passed.Add(1)
	if jitter.Point(); r.producerWaits.Load() && r.producerWaits.Swap(false) {
		r.toProducer.Notify(nil)
	}
	return true, nil
}
