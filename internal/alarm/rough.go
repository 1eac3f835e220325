package alarm

import (
	"sync/atomic"
	"time"
)

// Grain is how long a [Rough] keeps a reading, and so about how far it can be behind.
const Grain = 8 * time.Millisecond

// A reading is kept only once this many were wanted within a grain. At a lower rate, the timer would cost more.
const worthKeeping = 16

// A Rough tells a busy pool the time for the price of an atomic load. It keeps one reading of a clock until that clock's
// alarm says that it is too old. A ticker was turned down: it would have to run for as long as a task does.
// This has no timer once nobody asks, so neither has a pool that is idle or stuck.
//
// Only Load is safe without the lock of the clock's owner. The zero value has no reading.
type Rough struct {
	reading atomic.Int64 // This is one more than the time, so that 0 is none.

	offers     int
	firstOffer time.Duration
}

// Load returns the reading, if there is one.
func (r *Rough) Load() (now time.Duration, ok bool) {
	reading := r.reading.Load()
	return time.Duration(reading - 1), reading != 0
}

// Offer gives r a reading of c that was needed because Load had none.
func (r *Rough) Offer(c *Clock, now time.Duration) {
	if now-r.firstOffer >= Grain {
		r.offers, r.firstOffer = 0, now
	}
	if r.offers++; r.offers >= worthKeeping {
		r.reading.Store(int64(now) + 1)
		c.Set(now + Grain)
	}
}

// Age is called whenever the alarm has rung.
func (r *Rough) Age(c *Clock, now time.Duration) {
	switch taken, ok := r.Load(); {
	case !ok:
	case now >= taken+Grain:
		r.reading.Store(0)
	default:
		c.Set(taken + Grain)
	}
}
