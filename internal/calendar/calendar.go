// Package calendar follows a calendar by the wall clock, which can jump, while timers run on the monotonic clock,
// which may stand still when the machine sleeps.
package calendar

import (
	"fmt"
	"slices"
	"time"
)

// Now reads the wall clock. Only tests replace it.
var Now = time.Now

const (
	// A wait is cut into naps of this length, after each of which the wall clock is read again.
	nap = 30 * time.Second
	// No sleep or correction is expected to be longer than this, so a time that is further off needs no naps yet.
	horizon = 366 * 24 * time.Hour
	// This many of the latest times are remembered, so as not to serve one again after the clock was set back.
	remembered = 64
)

// A Follower tells one job when to run. It is not safe for concurrent use.
type Follower struct {
	next    func(time.Time) time.Time
	asked   time.Time // No time of the calendar lies between this and target.
	target  time.Time
	setBack bool
	served  []time.Time
}

// Follow returns a follower of the calendar whose Next method is given.
func Follow(next func(time.Time) time.Time) *Follower { return &Follower{next: next} }

func wallClock() time.Time { return Now().Round(0) } // Round strips the monotonic reading.

// Advance moves on to the calendar's next time, and reports whether there is one.
// It returns an error if the calendar does not advance.
func (f *Follower) Advance() (more bool, err error) {
	if !f.target.IsZero() && !f.setBack {
		f.served = append(f.served[max(0, len(f.served)+1-remembered):], f.target)
	}
	f.asked, f.setBack = wallClock(), false
	for from, nudged := f.asked, false; ; {
		f.target = f.next(from).Round(0)
		switch {
		case f.target.IsZero():
			return false, nil
		case !f.isSpent(f.target):
			return true, nil
		case f.target.After(from):
			from, nudged = f.target, false
		case !nudged: // Some calendars answer the very time that they are asked about.
			from, nudged = from.Add(time.Nanosecond), true
		default:
			return false, fmt.Errorf("calendar gave %v after %v, want a later time or the zero time", f.target, f.served[len(f.served)-1])
		}
	}
}

func (f *Follower) isSpent(at time.Time) bool {
	if len(f.served) > 0 && at.Before(f.asked) && at.Before(f.served[len(f.served)-1]) {
		return true
	}
	return slices.ContainsFunc(f.served, at.Equal)
}

// Wait returns how long to wait before calling it again, or 0 once the time has come. If it reports that the
// clock has been set back, the calendar may have an earlier time to offer, and the caller should Advance.
func (f *Follower) Wait() (wait time.Duration, setBack bool) {
	now := wallClock()
	if f.setBack = f.setBack || now.Before(f.asked.Add(-time.Second)); f.setBack {
		return nap, true
	}
	left := max(0, f.target.Sub(now))
	return max(min(left, nap), left-horizon), false
}
