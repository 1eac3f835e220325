// Package alarm is a monotonic clock with one timer.
package alarm

import (
	"math"
	"sync/atomic"
	"time"
)

// A Clock tells the time as a duration since it was made. Now and At are safe for concurrent use, and the
// other methods need the owner's lock.
type Clock struct {
	epoch time.Time
	ring  func()
	timer *time.Timer
	relay *atomic.Pointer[func()] // The runtime may keep a stopped timer until its time, so that reaches ring through this.
	armed bool
	at    time.Duration
}

// New returns a clock whose alarm calls ring on a goroutine of its own. That call must call Rang.
func New(ring func()) Clock { return Clock{epoch: time.Now(), ring: ring} }

// Now returns the time.
func (c *Clock) Now() time.Duration { return time.Since(c.epoch) }

// At returns the clock's time at a moment.
func (c *Clock) At(moment time.Time) time.Duration { return moment.Sub(c.epoch) }

// RingsBy reports whether the alarm is set for the given time or before.
func (c *Clock) RingsBy(at time.Duration) bool { return c.armed && c.at <= at }

// Set makes the alarm ring at the given time or before. The alarm is only ever brought forward:
// ringing once for nothing is cheaper than resetting it whenever its reason goes away.
func (c *Clock) Set(at time.Duration) {
	if c.RingsBy(at) {
		return
	}
	c.armed, c.at = true, at
	if c.timer == nil {
		relay := new(atomic.Pointer[func()])
		relay.Store(&c.ring)
		c.relay, c.timer = relay, time.AfterFunc(at-c.Now(), func() {
			if ring := relay.Load(); ring != nil {
				(*ring)()
			}
		})
	} else {
		c.timer.Reset(at - c.Now())
	}
}

// Rang notes that the alarm is no longer set.
func (c *Clock) Rang() { c.armed = false }

// Stop turns the alarm off for good.
func (c *Clock) Stop() {
	if c.timer != nil {
		c.timer.Stop()
		c.relay.Store(nil)
	}
}

// Later adds a delay to a time. A negative delay is 0, and the sum does not overflow.
func Later(at, delay time.Duration) time.Duration {
	return at + min(max(delay, 0), math.MaxInt64-at)
}
