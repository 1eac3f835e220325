package sizing

import (
	"math"
	"time"
)

// A reading is what one round showed.
type reading struct {
	concurrency    float64
	cost           float64 // This is the logarithm of the seconds of worker time for each success.
	noise          float64 // This is the standard error of cost.
	tasks, failing float64 // These are the number of tasks, and the share of them that failed.
}

// mayRefuse returns how well the reading fits a dependency that refuses at least the given share of the tasks.
func (r *reading) mayRefuse(share float64) float64 {
	missing := max(share-r.failing, 0)
	return max(math.Exp(-2*r.tasks*missing*missing), 1e-6)
}

// A verdict says what a round has come to.
type verdict uint8

const (
	unfinished verdict = iota
	readable
	swamped  // Most tasks run until their contexts end.
	hopeless // Tasks fail, and none succeeds.
	blind    // Tasks start too late to show anything.
)

// verdict says whether the round has seen enough. In a hurry, it settles for less.
func (m *meter) verdict(now time.Duration, hurry, raised bool) verdict {
	const (
		fewest    = 3
		precision = 0.15
		mostTurns = 4
	)
	r, elapsed := &m.round, now-m.round.began
	shortest := 50 * time.Millisecond
	if hurry {
		shortest = 15 * time.Millisecond
	}
	if elapsed < shortest || r.work == 0 {
		return unfinished
	}
	concurrency := r.crowding / r.work
	enough := max(fewest, 0.6*concurrency)
	// Quick failures end first, so they alone decide only once the successes have had their time.
	// That is not needed if they came with a rise.
	overdue := r.good.count < enough && (elapsed.Seconds() > 3*m.usual || raised && m.failing < 0.15) && (m.usual > 0 || r.pending < 1)
	timingOut := r.cutShort > r.good.count && r.cutShort >= max(fewest, 0.1*concurrency)
	// Where most tasks always fail, it takes more failures to show that the successes have stopped.
	telling := max(enough, 2*fewest, 4/(1-m.failing))
	switch failing := timingOut || overdue && r.bad.count >= telling; {
	case failing && r.good.count == 0:
		return hopeless
	case timingOut:
		return swamped
	case failing:
		return readable
	case overdue && r.tooLate >= 3*max(enough, 2*fewest):
		return blind
	}
	if !hurry && elapsed.Seconds() < 2*mostTurns*m.unloaded {
		enough = max(enough, min(max(m.spread()/(precision*precision), 3*fewest), mostTurns*concurrency))
	}
	if r.good.count < enough {
		return unfinished
	}
	return readable
}

// read returns the reading of a round that is readable or hopeless.
func (m *meter) read() reading {
	r := &m.round
	good, bad := r.good, r.bad
	if good.count == 0 {
		cost := max(bad.sum/bad.count, m.usual) * min(bad.count, 4)
		return reading{concurrency: max(r.crowding/r.work, r.runningAtFailures/bad.count), cost: math.Log(cost), noise: 1,
			tasks: bad.count - r.cutShort, failing: 1}
	}
	mean, perSuccess := good.sum/good.count, r.exposure/good.count
	if (m.at - r.began).Seconds() > 30*mean { // The tasks of an earlier limit no longer weigh much.
		perSuccess = r.work / r.successes
	}
	m.learnRunTime(mean)

	spread := m.spread()
	weight := min(4*spread/(1+spread), 1)
	blend := func(ofEnded, ofAll float64) float64 {
		return math.Pow(ofEnded, 1-weight) * math.Pow(max(ofAll, ofEnded/8), weight)
	}
	concurrency := blend(max(r.company/(good.sum+bad.sum), 1), r.crowding/r.work)
	// Where calls queue in the dependency, it is those before a call that slow it, and the first after a rise have fewer.
	// That must not pass for a gentle curve. After a great rise it is safer to heed all the company.
	atStart := max(r.runningAtSuccesses/good.count, concurrency/1.15)
	concurrency = min(concurrency, atStart)
	cost := blend((good.sum+bad.sum)/good.count, perSuccess)
	// Where a few tasks make the spread huge, they are mostly ones that wait for a processor in every round alike.
	variance := min(spread, 6) / r.timings
	if quick := bad.count - r.cutShort; quick > 0 {
		// A quick failure is no bargain, so it costs as much as a success. Quick failures end before the successes
		// that started with them, for which the pending tasks stand in.
		successes := good.count + max(r.pending, 0)*max(1-bad.sum/bad.count/mean, 0)
		cost = max(cost, blend(mean, perSuccess-bad.sum/good.count)*(1+quick/successes))
		// A dependency that refuses at once never lets the mean pass its knee.
		concurrency = max(concurrency, r.runningAtFailures/bad.count)
	}
	variance += (bad.count + 0.1 + m.failing) / (good.count + bad.count + 1) / (good.count + 1)
	return reading{concurrency: concurrency, cost: math.Log(cost), noise: math.Sqrt(variance),
		tasks: good.count + bad.count, failing: bad.count / (good.count + bad.count)}
}

func (m *meter) learnRunTime(mean float64) {
	const memory = 0.8
	r := &m.round
	m.usual = mean
	m.failing += (r.bad.count/(r.good.count+r.bad.count) - m.failing) / 4
	m.unloaded = min(m.unloaded+(mean-m.unloaded)/16, mean*(1+2*math.Sqrt(m.spread()/r.timings)))
	m.spreadSum = memory*m.spreadSum + r.timings*max(r.squares/r.good.count/(mean*mean)-1, 0)
	m.spreadWeight = memory*m.spreadWeight + r.timings - 1
}
