// Package sizing finds how many tasks a pool should run at once: the fewest that give the most successes a second.
// It is a pure function of the events that it is told of, and has no clock, lock or goroutine.
//
// By Little's law, successes a second are the tasks running divided by the worker time that a success costs. That cost
// is level up to some concurrency, the knee, and rises beyond it. So the work has three parts. A meter turns the
// events of a round, which lasts about one run time, into a reading of the cost at one concurrency. A belief weighs
// every candidate for the knee by how well it has predicted the readings. The [Controller] moves the limit to the
// median candidate, and now and then probes a side that the readings have not ruled out.
//
// Three rules stand beside that. A rise stops at what steady arrivals need (demand.go). A pool in which no task ends
// grows slowly (stall.go). Places rest while one task after another is cut short (rests.go).
//
// Two simpler designs were turned down. Comparing the run time with its lowest value drifts upwards in lasting
// overload, and takes a slower dependency for a full one. Comparing each round with the one before forgets what
// earlier rounds showed, so with uneven tasks it wanders.
package sizing

import (
	"time"
)

// A Controller is ready once it has had SetBounds. It is not safe for concurrent use.
type Controller struct {
	// Waiting returns how many tasks are waiting.
	Waiting func() int
	// Sheds says that the pool puts an end by itself to a queue in which every task starts too late.
	Sheds bool

	least, most, limit int

	meter  meter
	belief belief
	demand demand
	rests  rests

	rise      float64 // This is the factor of the next rise.
	climbing  bool    // This says that the knee is thought to be beyond the next rise.
	backedOff bool    // This says that the limit is on its way back from a round in which nothing succeeded.
	raised    bool    // This says that the round began with a rise.
	// Each round adds the weight of the candidates on one side of the limit. At 1, that side is due a probe.
	doubtAbove, doubtBelow float64
	reach                  float64 // This widens the next probe upwards, as a logarithm, after some that settled nothing.

	proven float64 // This is a concurrency that was once below the knee, and has not been tried since.

	crowded    bool          // This says that a task has waited for the limit in this round.
	quietSince time.Duration // This is when a task last ended, or the pool last ceased to be empty.
	stalls     int           // This counts the rises since then.
}

// SetBounds keeps the limit from least to most, both at least 1. It starts at least.
func (c *Controller) SetBounds(least, most int, now time.Duration) {
	if c.limit == 0 {
		c.rise, c.climbing = 2, true
	}
	c.least, c.most = least, most
	c.setLimit(c.limit, now)
}

// Limit returns how many tasks should run at once.
func (c *Controller) Limit() int { return c.limit }

// Open returns the limit, less the places that are resting. It may be 0.
func (c *Controller) Open() int { return max(c.limit-len(c.rests.until), 0) }

// Collapsed reports whether a whole generation of tasks has been cut short, with next to no success since.
func (c *Controller) Collapsed() bool {
	return len(c.rests.until) > 0 && c.rests.lateness > float64(max(c.limit, lasting))
}

// Growth returns the factor by which the limit is expected to grow in each run time, while tasks wait.
func (c *Controller) Growth() float64 {
	if !c.climbing || c.limit == c.most {
		return 1
	}
	return c.rise
}

// Begin starts the timing of tasks that run one after another in one place. If that place is borrowed,
// it is that of another task which is being timed.
func (c *Controller) Begin(now time.Duration, borrowed bool) Mark {
	if c.meter.running == 0 {
		c.quietSince = now
	}
	return c.meter.begin(now, borrowed)
}

// End ends the timing of some tasks, of which all but the last succeeded. It reports whether that ended a round.
func (c *Controller) End(from Mark, now time.Duration, tasks int, last Outcome) (roundOver bool) {
	if tasks > 0 {
		c.quietSince, c.stalls = now, 0
	}
	c.meter.end(from, now, tasks, last)
	if c.rests.release(now); tasks > 0 && !from.borrowed {
		c.demand.departures += float64(tasks)
		c.rests.note(last, from.at, now, duration(c.meter.unloaded), c.limit)
	}
	if c.meter.running >= c.limit && c.meter.draining {
		c.meter.restart(now, true) // The round begins once the tasks of a higher limit have gone.
		return false
	}
	c.meter.draining = false
	verdict := c.meter.verdict(now, c.climbing || c.backedOff, c.raised)
	if verdict == unfinished || verdict == blind && c.Sheds {
		return false
	}
	before := c.limit
	c.demand.measure(now, c.Waiting()+c.meter.running, c.limit)
	next := c.decide(verdict)
	c.meter.restart(now, false)
	c.setLimit(int(min(next, float64(c.most))), now)
	c.crowded, c.raised = false, c.limit > before
	c.backedOff = verdict == hopeless || c.backedOff && c.raised
	return true
}

func (c *Controller) setLimit(limit int, now time.Duration) {
	if limit = min(max(limit, c.least), c.most); limit != c.limit {
		c.limit = limit
		c.meter.restart(now, true)
		c.meter.draining = c.meter.running >= limit
	}
}
