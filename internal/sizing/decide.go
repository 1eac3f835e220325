package sizing

import (
	"math"
)

const (
	// A rise is by a factor in this range, and each in a row is the square of the last. A greater top would reach a far
	// knee sooner, but overshoot it by so much that a dependency which thrashes would lose more than was gained.
	leastRise, mostRise = 1.25, 3
	waryRise            = 1.5
	mostFall            = 3
	spare               = 1.4 // Steady arrivals get this many times the places that they would keep busy.

	// A probe is wide enough to show through the noise, within this range of logarithms.
	leastProbe, mostProbe = 0.2, 0.4
	// A candidate counts towards a probe if it is further than this from the limit, as a logarithm.
	nearEnough = 0.15
	// Readings at one concurrency cannot show that it is too high, so there is always some doubt below it.
	leastDoubt = 0.015
)

// decide returns the limit for the next round.
func (c *Controller) decide(verdict verdict) float64 {
	limit := float64(c.limit)
	if verdict == blind {
		if !c.crowded {
			return limit
		}
		return max(limit, min(c.belief.quantile(0.5), math.Ceil(limit*leastRise)))
	}
	r := c.meter.read()
	if explained := c.learn(r, verdict == hopeless); !explained {
		// An outage says nothing about the knee, but it looks like a collapse, and then only backing off helps.
		if c.climbing, c.rise = false, leastRise; c.crowded {
			return limit / 2
		}
		return limit
	}
	next := c.approach(r)
	switch {
	case !c.crowded:
		return min(next, limit)
	case verdict == swamped:
		c.climbing, c.rise = false, leastRise
		return min(next, limit/leastRise)
	case c.demand.steady:
		// More than the arrivals need would only clear the queue sooner, at the risk of passing the knee.
		next = min(next, math.Ceil(max(spare*c.demand.rate*c.meter.usual, limit*1.1)))
	}
	if next <= limit || !c.climbing {
		c.rise = leastRise
		return c.probe(next, r.noise)
	}
	if c.rise, c.reach = min(c.rise*c.rise, mostRise), 0; next >= c.proven {
		c.proven = 0
	}
	return next
}

// learn gives the belief a reading, and reports whether the belief can now account for it.
// A round without a success is put down to the limit only if that has just risen.
func (c *Controller) learn(r reading, hopeless bool) (explained bool) {
	if hopeless && !c.raised {
		return false
	}
	refusedAt := c.meter.contrast.refusedAt()
	if c.raised && r.tasks >= 6 && r.failing > max(0.5, 3*c.belief.last.failing) {
		refusedAt = r.concurrency
	}
	if c.belief.learn(r); refusedAt == 0 {
		return !hopeless
	}
	c.belief.learnRefusal(refusedAt)
	c.meter.contrast = contrast{}
	return true
}

// approach returns the best guess of the belief, or as near to it as one step may go.
func (c *Controller) approach(r reading) float64 {
	limit := float64(c.limit)
	target, safe := c.belief.quantile(0.5), c.belief.quantile(0.03)
	back := min(c.proven, limit*mostRise)
	highest := max(math.Ceil(limit*c.rise), safe, back)
	if c.belief.elevated() {
		// Clients that answer each other's rises with their own would ruin a dependency that they share.
		target, highest = c.belief.quantile(0.25), max(math.Ceil(limit*min(c.rise, waryRise)), back)
	} else {
		c.proven = max(c.proven, min(safe, r.concurrency))
	}
	c.climbing = target > highest
	return math.Round(min(max(target, limit/mostFall), highest))
}

// probe returns where to spend the next round, given the best guess. Only a round beside the guess can show that
// the knee has moved, and it costs goodput, so a side gets one as often as it is likely to be better.
func (c *Controller) probe(guess, noise float64) float64 {
	near, factor := nearEnough, math.Exp(min(max(2*noise, leastProbe), mostProbe))
	if c.belief.refuses() { // A small excess shows, and a large one does much harm.
		near, factor = nearEnough/2, 1.1
	}
	below, above := c.belief.beyond(guess, near)
	if above < 0.1 {
		c.reach = 0
	}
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
		factor, c.reach = min(factor*math.Exp(c.reach), 2), c.reach+leastProbe/2
		return max(math.Round(guess*factor), guess+1)
	case c.doubtBelow >= 1:
		// Far past the knee every theory predicts the same, so only a round near it can tell them apart. That costs more.
		deeper := min(max(math.Exp(c.belief.depth())/factor, 1), 2)
		c.doubtBelow, factor = 2*(1-deeper), factor*deeper
		return min(math.Round(guess/factor), guess-1)
	}
	return guess
}
