package sizing

import (
	"math"
	"time"
)

// An Outcome says how a task ended.
type Outcome uint8

// The outcomes.
const (
	Succeeded Outcome = iota
	Failed
	CutShort // Its caller gave up while it ran.
	Aborted  // It was cancelled for the sake of another task, such as the winner of a race.
)

// A Mark is the start of a timing.
type Mark struct {
	at       time.Duration
	work     float64
	running  int
	borrowed bool
	limits   uint64
}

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

// A meter turns the starts and ends of tasks into readings.
//
// There are two ways to tell a mean run time before every task has ended. The mean of those that have is exact for
// even tasks, and too low for uneven ones, whose short tasks end first. Worker time over endings is exact for tasks
// that are as likely to end at any age, and too high for even ones that started together. A meter blends the two.
type meter struct {
	running  int
	fresh    int           // This counts those of them that began under this limit.
	at       time.Duration // This is the time of the last event.
	work     float64       // This is the sum of running over time, in seconds.
	limits   uint64        // This counts the changes of the limit.
	draining bool          // This says that the limit has fallen, and no task has started since.
	round    round
	contrast contrast

	lifetime time.Duration // This is about how long the longer of the recent tasks took, however they ended.
	usual    float64       // This is the mean run time of the last round's successes, in seconds.
	unloaded float64       // This follows the lowest such mean.
	// These give the squared coefficient of variation of run times, over the recent rounds.
	spreadSum, spreadWeight float64
}

type round struct {
	began          time.Duration
	successes      float64 // This includes the tasks of an earlier limit.
	work, crowding float64 // These are the sums of running, and of its square, over time.

	// The rest are of tasks that began under this limit.
	exposure          float64 // This is the sum of fresh over time.
	pending           float64 // This counts those that began, less those that ended.
	good, bad         tally
	timings, squares  float64 // These are the number of timings of successes, and the sum of their squared times.
	company           float64 // This is the sum of running over the lives of the tasks.
	runningAtFailures float64
	cutShort, tooLate float64
}

type tally struct{ count, sum float64 }

func (t *tally) add(count, each float64) { t.count, t.sum = t.count+count, t.sum+count*each }

func (m *meter) advance(now time.Duration) {
	running, work := float64(m.running), float64(m.running)*(now-m.at).Seconds()
	m.round.exposure += float64(m.fresh) * (now - m.at).Seconds()
	m.at, m.work = now, m.work+work
	m.round.work += work
	m.round.crowding += running * work
}

func (m *meter) restart(now time.Duration, limitChanged bool) {
	m.advance(now)
	if m.round = (round{began: now}); limitChanged {
		m.limits, m.fresh, m.contrast = m.limits+1, 0, contrast{}
	}
}

func (m *meter) begin(now time.Duration, borrowed bool) Mark {
	if m.advance(now); !borrowed {
		m.running++
		m.fresh++
	}
	m.round.pending++
	return Mark{at: now, work: m.work, running: m.running, borrowed: borrowed, limits: m.limits}
}

func (m *meter) end(from Mark, now time.Duration, tasks int, last Outcome) {
	if m.advance(now); !from.borrowed {
		m.running--
	}
	r, current := &m.round, from.limits == m.limits
	if current {
		if r.pending--; !from.borrowed {
			m.fresh--
		}
	}
	// On a fake clock a task can take no time at all.
	each := max((now-from.at).Seconds()/float64(max(tasks, 1)), 1e-9)
	if tasks > 0 {
		m.learnLifetime(each, last)
	}
	successes, failures := float64(tasks), 0.0
	if tasks > 0 && last != Succeeded {
		successes--
		// A task that started too late for its deadline says nothing about the concurrency.
		if last == Failed || last == CutShort && each > (1.3+2*math.Sqrt(min(m.spread(), 1)))*m.unloaded {
			failures = 1
		} else {
			r.tooLate++
		}
	}
	if r.successes += successes; !current || successes+failures == 0 {
		return
	}
	r.good.add(successes, each)
	r.bad.add(failures, each)
	r.company += m.work - from.work
	if last <= Failed {
		m.contrast.add(float64(from.running), last == Failed)
	}
	r.runningAtFailures += failures * float64(from.running)
	if last == CutShort {
		r.cutShort += failures
	}
	if successes > 0 {
		r.timings++
		r.squares += successes * each * each
	}
}

func (m *meter) learnLifetime(seconds float64, how Outcome) {
	took := time.Duration(seconds * float64(time.Second))
	if m.lifetime = max(m.lifetime, took/2); how == Succeeded {
		m.lifetime += (took - m.lifetime) / 8
	}
	if m.unloaded == 0 && how == Succeeded {
		m.usual, m.unloaded = seconds, seconds
	}
}

// spread returns the squared coefficient of variation of run times. The first tasks to end understate it.
func (m *meter) spread() float64 {
	return (m.spreadSum*(1+20/(m.spreadWeight+5)) + 0.2) / (m.spreadWeight + 0.4)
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
func (m *meter) verdict(now time.Duration, hurry bool) verdict {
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
	overdue := r.good.count < enough && elapsed.Seconds() > 3*m.usual && (m.usual > 0 || r.pending < 1)
	timingOut := r.cutShort > r.good.count && r.cutShort >= max(fewest, 0.1*concurrency)
	switch failing := timingOut || overdue && r.bad.count >= max(enough, 2*fewest); {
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
	variance += (bad.count + 0.5) / (good.count + bad.count + 1) / (good.count + 1)
	return reading{concurrency: concurrency, cost: math.Log(cost), noise: math.Sqrt(variance),
		tasks: good.count + bad.count, failing: bad.count / (good.count + bad.count)}
}

func (m *meter) learnRunTime(mean float64) {
	const memory = 0.8
	r := &m.round
	m.usual = mean
	m.unloaded = min(m.unloaded+(mean-m.unloaded)/16, mean*(1+2*math.Sqrt(m.spread()/r.timings)))
	m.spreadSum = memory*m.spreadSum + r.timings*max(r.squares/r.good.count/(mean*mean)-1, 0)
	m.spreadWeight = memory*m.spreadWeight + r.timings - 1
}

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

// busy returns the mean number of running tasks in this round.
func (m *meter) busy() float64 { return m.round.work / (m.at - m.round.began).Seconds() }
