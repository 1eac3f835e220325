package sizing

import (
	"math"
)

// A contrast compares how many tasks were running at the starts of those that failed, and of those that did not.
// A dependency may refuse only the peaks of a light load, which hardly shows in the mean of a round.
type contrast struct {
	good, bad tally
	squares   float64
}

func (c *contrast) add(running float64, failed bool) {
	if c.squares += running * running; failed {
		c.bad.add(1, running)
	} else {
		c.good.add(1, running)
	}
}

// refusedAt returns the mean concurrency of the failures if that is higher beyond doubt, and otherwise 0.
func (c *contrast) refusedAt() float64 {
	const beyondDoubt = 4
	if c.good.count == 0 || c.bad.count < 3 {
		return 0
	}
	count := c.good.count + c.bad.count
	mean, atFailures := (c.good.sum+c.bad.sum)/count, c.bad.sum/c.bad.count
	variance := (c.squares/count - mean*mean + 0.1) * (1/c.good.count + 1/c.bad.count)
	if atFailures-c.good.sum/c.good.count < beyondDoubt*math.Sqrt(variance) {
		return 0
	}
	return atFailures
}
