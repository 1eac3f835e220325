package sizing

import (
	"time"
)

// A pool in which no task ends may hold tasks that need each other, or slow tasks that more company would slow further.
// So its limit gains only two while a task of ten seconds could be running, and then half as much again at each step.
var earlyStalls = [...]time.Duration{20 * time.Millisecond, time.Second, 13 * time.Second}

const laterStalls = 4 * time.Second

// Rests go by the usual run time, which may be that of quite other tasks. So a pool that runs nothing soon tries one.
const longestShut = 10 * time.Second

// shut reports whether every place is resting, and no task is running.
func (c *Controller) shut() bool { return c.Open() == 0 && c.meter.running == 0 }

// OpensAt returns when to call Crowd again if tasks wait until then. It reports false if no place could open.
func (c *Controller) OpensAt() (time.Duration, bool) {
	if c.shut() {
		return min(c.rests.until[0], c.quietSince+longestShut), true
	}
	if len(c.rests.until) > 0 {
		return c.rests.until[0], true
	}
	return c.stallsAt(), c.limit < c.most
}

func (c *Controller) stallsAt() time.Duration {
	last := len(earlyStalls) - 1
	silence := earlyStalls[min(c.stalls, last)] + time.Duration(max(c.stalls-last, 0))*laterStalls
	return c.quietSince + time.Duration(4*(c.stalls+1))*c.meter.lifetime + silence
}

// Crowd says that a task is waiting for the limit now, or has been refused. It raises the limit if none has ended for long.
func (c *Controller) Crowd(now time.Duration, refused bool) {
	if c.crowded = true; refused {
		c.demand.departures++
	}
	wasShut := c.shut()
	if c.rests.release(now); c.shut() && now >= c.quietSince+longestShut {
		c.rests.until = c.rests.until[len(c.rests.until)-c.limit+1:]
	}
	if wasShut && !c.shut() { // Nothing ended because nothing ran, which is no stall.
		c.quietSince = now
	}
	at := c.stallsAt()
	if now < at {
		return
	}
	c.quietSince += now - at // Time in which nothing waited does not bring the later steps nearer.
	if c.stalls++; c.stalls < len(earlyStalls) {
		c.setLimit(c.limit+1, now)
	} else {
		c.setLimit(c.limit+(c.limit+1)/2, now)
	}
}
