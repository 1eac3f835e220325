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
	CutShort // Its context ended while it ran.
)

// A Mark is the start of a timing.
type Mark struct {
	at       time.Duration
	work     float64
	running  int
	borrowed bool
}

// A reading is what one round showed.
type reading struct {
	concurrency float64
	cost        float64 // This is the logarithm of the seconds of worker time for each success.
	noise       float64 // This is the standard error of cost.
	hopeless    bool    // This says that no task succeeded.
}

// A meter turns the starts and ends of tasks into readings.
//
// There are two ways to tell a mean run time before every task has ended. The mean of those that have is exact for
// even tasks, and too low for uneven ones, whose short tasks end first. Worker time over endings is exact for tasks
// that are as likely to end at any age, and too high for even ones that started together. A meter blends the two.
type meter struct {
	running  int
	at       time.Duration // This is the time of the last event.
	work     float64       // This is the sum of running over time, in seconds.
	changed  time.Duration // This is when the limit last changed.
	draining bool          // This says that the limit has fallen, and no task has started since.
	round    round

	usual    time.Duration // This is the mean run time of the last round's successes.
	unloaded float64       // This follows the lowest such mean, in seconds.
	// These give the squared coefficient of variation of run times, over the recent rounds.
	spreadSum, spreadWeight float64
}

type round struct {
	began          time.Duration
	work, crowding float64 // These are the sums of running, and of its square, over time.
	successes      float64 // This includes the tasks of an earlier limit, as failureTime does.
	failureTime    float64

	// The rest are of tasks that began under this limit.
	pending           float64 // This counts those that began, less those that ended.
	good, bad         tally
	timings, squares  float64 // These are the number of timings of successes, and the sum of their squared times.
	company           float64 // This is the sum of running over the lives of the tasks.
	runningAtFailures float64
	cutShort          float64
}

type tally struct{ count, time float64 }

func (t *tally) add(count, each float64) { t.count, t.time = t.count+count, t.time+count*each }

func (m *meter) advance(now time.Duration) {
	running, work := float64(m.running), float64(m.running)*(now-m.at).Seconds()
	m.at, m.work = now, m.work+work
	m.round.work += work
	m.round.crowding += running * work
}

func (m *meter) restart(now time.Duration, limitChanged bool) {
	m.advance(now)
	if m.round = (round{began: now}); limitChanged {
		m.changed = now
	}
}

func (m *meter) begin(now time.Duration, borrowed bool) Mark {
	if m.advance(now); !borrowed {
		m.running++
	}
	m.round.pending++
	return Mark{at: now, work: m.work, running: m.running, borrowed: borrowed}
}

func (m *meter) end(from Mark, now time.Duration, tasks int, last Outcome) {
	if m.advance(now); !from.borrowed {
		m.running--
	}
	r, current := &m.round, from.at >= m.changed
	if current {
		r.pending--
	}
	// On a fake clock a task can take no time at all.
	each := max((now-from.at).Seconds()/float64(max(tasks, 1)), 1e-9)
	successes, failures := float64(tasks), 0.0
	if tasks > 0 && last != Succeeded {
		successes--
		// A task that started too late for its deadline says nothing about the concurrency.
		if last == Failed || each > 1.5*m.unloaded {
			failures = 1
		}
	}
	r.successes += successes
	r.failureTime += failures * each
	if !current || successes+failures == 0 {
		return
	}
	r.good.add(successes, each)
	r.bad.add(failures, each)
	r.company += m.work - from.work
	r.runningAtFailures += failures * float64(from.running)
	if last == CutShort {
		r.cutShort += failures
	}
	if successes > 0 {
		r.timings++
		r.squares += successes * each * each
	}
}

// spread returns the squared coefficient of variation of run times. It starts from 1.
func (m *meter) spread() float64 { return (m.spreadSum + 1) / (m.spreadWeight + 1) }

// ready reports whether the round has seen enough. In a hurry, it settles for less.
func (m *meter) ready(now time.Duration, hurry bool) bool {
	const (
		fewest    = 3
		precision = 0.15
		mostTurns = 8
	)
	r, elapsed := &m.round, now-m.round.began
	shortest := 50 * time.Millisecond
	if hurry {
		shortest = 15 * time.Millisecond
	}
	if elapsed < shortest || r.work == 0 {
		return false
	}
	concurrency := r.crowding / r.work
	enough := max(fewest, 0.6*concurrency)
	if r.bad.count >= max(enough, 2*fewest) && (r.cutShort > r.good.count || r.good.count < enough && elapsed > 3*m.usual && r.work > 0 && (m.usual > 0 || r.pending < 1)) {
		return true
	}
	if !hurry {
		enough = max(enough, min(m.spread()/(precision*precision), mostTurns*concurrency))
	}
	return r.good.count >= enough
}

// read returns the reading of a round that is ready.
func (m *meter) read() reading {
	r := &m.round
	good, bad := r.good, r.bad
	if good.count == 0 {
		cost := max(bad.time, bad.count*m.usual.Seconds()) * 2
		return reading{concurrency: max(r.crowding/r.work, r.runningAtFailures/bad.count), cost: math.Log(cost), noise: 1, hopeless: true}
	}
	mean := good.time / good.count
	m.learnRunTime(mean)

	spread := m.spread()
	weight := min(2*spread/(1+spread), 1)
	blend := func(ofEnded, ofAll float64) float64 {
		return math.Pow(ofEnded, 1-weight) * math.Pow(max(ofAll, ofEnded/8), weight)
	}
	concurrency := blend(max(r.company/(good.time+bad.time), 1), r.crowding/r.work)
	cost := blend((good.time+bad.time)/good.count, r.work/r.successes)
	variance := spread / max(r.timings, r.timings*r.successes/good.count*weight)
	if bad.count > 0 {
		// A quick failure is no bargain, so it costs as much as a success. Quick failures end before the successes
		// that started with them, for which the pending tasks stand in.
		successes := good.count + max(r.pending, 0)*max(1-bad.time/bad.count/mean, 0)
		cost = max(cost, blend(mean, (r.work-r.failureTime)/r.successes)*(1+bad.count/successes))
		// A dependency that refuses at once never lets the mean pass its knee.
		concurrency = max(concurrency, r.runningAtFailures/bad.count)
	}
	variance += (bad.count + 0.5) / (good.count + bad.count + 1) / (good.count + 1)
	return reading{concurrency: concurrency, cost: math.Log(cost), noise: math.Sqrt(variance)}
}

func (m *meter) learnRunTime(mean float64) {
	const memory = 0.8
	r := &m.round
	m.usual = time.Duration(mean * float64(time.Second))
	if m.unloaded == 0 || mean < m.unloaded {
		m.unloaded = mean
	} else {
		m.unloaded += (mean - m.unloaded) / 16
	}
	m.spreadSum = memory*m.spreadSum + r.timings*max(r.squares/r.good.count/(mean*mean)-1, 0)
	m.spreadWeight = memory*m.spreadWeight + r.timings - 1
}
