// Package sizing finds how many tasks a pool should run at once: the fewest that give the most successes a second.
// It is a pure function of the events that it is told of, and has no clock, lock or goroutine.
//
// By Little's law, successes a second are the tasks running divided by the worker time that a success costs. That cost
// is level up to some concurrency, the knee, and rises beyond it. So the work has three parts. A meter turns the
// events of a round, which lasts about one run time, into a reading of the cost at one concurrency. A belief weighs
// every candidate for the knee by how well it has predicted the readings. The [Controller] moves the limit to the
// median candidate, and now and then probes a side that the readings have not ruled out.
//
// Two simpler designs were turned down. Comparing the run time with its lowest value drifts upwards in lasting
// overload, and takes a slower dependency for a full one. Comparing each round with the one before forgets what
// earlier rounds showed, so with uneven tasks it wanders.
package sizing

import (
	"math"
	"time"
)

const (
	// A rise is by a factor in this range, and each in a row is the square of the last. A greater top would reach a far
	// knee sooner, but overshoot it by so much that a dependency which thrashes would lose more than was gained.
	leastRise, mostRise = 1.25, 3
	mostFall            = 3
	spare               = 1.4 // Steady arrivals get this many times the places that they would keep busy.

	// A probe is wide enough to show through the noise, within this range of logarithms.
	leastProbe, mostProbe = 0.2, 0.4
	// A candidate counts towards a probe if it is further than this from the limit, as a logarithm.
	nearEnough = 0.15
	// Readings at one concurrency cannot show that it is too high, so there is always some doubt below it.
	leastDoubt = 0.015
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
		c.rests.note(last, from.at, now, time.Duration(c.meter.unloaded*float64(time.Second)), c.limit)
	}
	if c.meter.running >= c.limit && c.meter.draining {
		c.meter.restart(now, true) // The round begins once the tasks of a higher limit have gone.
		return false
	}
	c.meter.draining = false
	verdict := c.meter.verdict(now, c.climbing || c.backedOff)
	if verdict == unfinished || verdict == blind && c.Sheds {
		return false
	}
	before := c.limit
	c.demand.measure(now, c.Waiting()+c.meter.running, c.limit)
	next := c.decide(verdict)
	c.meter.restart(now, false)
	c.setLimit(next, now)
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

// decide returns the limit for the next round.
func (c *Controller) decide(verdict verdict) int {
	limit := float64(c.limit)
	if verdict == blind {
		if !c.crowded {
			return c.limit
		}
		return max(c.limit, int(min(c.belief.quantile(0.5), math.Ceil(limit*leastRise))))
	}
	r, before := c.meter.read(), c.belief.last
	if verdict != hopeless || c.raised {
		c.belief.learn(r)
	}
	refusedAt := c.meter.contrast.refusedAt()
	if c.raised && r.failing > 0.5 && r.tasks >= 6 && before.failing < r.failing/3 {
		refusedAt = r.concurrency
	}
	if refusedAt > 0 && (verdict != hopeless || c.raised) {
		c.belief.learnRefusal(refusedAt)
		c.meter.contrast = contrast{}
	} else if verdict == hopeless {
		// An outage says nothing about the knee, but it looks like a collapse, and then only backing off helps.
		c.climbing, c.rise = false, leastRise
		if !c.crowded {
			return c.limit
		}
		return c.limit / 2
	}

	v := c.belief.view()
	highest := max(math.Ceil(limit*c.rise), v.safe, min(c.proven, limit*mostRise))
	if c.belief.elevated() {
		// Clients that answer each other's rises with their own would ruin a dependency that they share.
		v.median, highest = c.belief.quantile(0.25), max(math.Ceil(limit*min(c.rise, 1.5)), min(c.proven, limit*mostRise))
	} else {
		c.proven = max(c.proven, min(v.safe, r.concurrency))
	}
	c.climbing = v.median > highest
	next := math.Round(min(max(v.median, limit/mostFall), highest))
	switch {
	case !c.crowded:
		return min(int(next), c.limit)
	case verdict == swamped:
		c.climbing, c.rise = false, leastRise
		return int(min(next, limit/leastRise))
	case c.demand.steady:
		// More than the arrivals need would only clear the queue sooner, at the risk of passing the knee.
		next = min(next, math.Ceil(max(spare*c.demand.rate*c.meter.usual, limit*1.1)))
	}
	if next > limit && c.climbing {
		c.rise = min(c.rise*c.rise, mostRise)
		if next >= c.proven {
			c.proven = 0
		}
		return int(next)
	}
	c.rise = leastRise
	return int(c.probe(next, r.noise))
}

// probe returns where to spend the next round, given the best guess. Only a round beside the guess can show that
// the knee has moved, and it costs goodput, so a side gets one as often as it is likely to be better.
func (c *Controller) probe(guess, noise float64) float64 {
	near, factor := nearEnough, math.Exp(min(max(2*noise, leastProbe), mostProbe))
	if c.belief.refuses() { // A small excess shows, and a large one does much harm.
		near, factor = nearEnough/2, 1.1
	}
	below, above := c.belief.beyond(guess, near)
	if c.meter.busy() < 0.95*float64(c.limit) { // A higher limit would gain little.
		above /= 4
	}
	if c.belief.elevated() {
		below += 4 * leastDoubt
	}
	c.doubtBelow, c.doubtAbove = c.doubtBelow+below+leastDoubt, c.doubtAbove+above
	switch {
	case c.doubtAbove >= max(1, c.doubtBelow):
		if c.doubtAbove = 0; noise > leastProbe && c.proven > 2*guess { // Noise would hide a smaller step.
			factor, c.proven = 2, c.proven/2
		}
		return max(math.Round(guess*factor), guess+1)
	case c.doubtBelow >= 1:
		// Far past the knee every theory predicts the same, so only a round near it can tell them apart. That costs more.
		deeper := min(max(math.Exp(c.belief.depth())/factor, 1), 2)
		c.doubtBelow, factor = 2*(1-deeper), factor*deeper
		return min(math.Round(guess/factor), guess-1)
	}
	return guess
}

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
