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
	failing  float64       // This is the share of tasks that failed, in the recent rounds that had successes.
	// These give the squared coefficient of variation of run times, over the recent rounds.
	spreadSum, spreadWeight float64
}

type round struct {
	began          time.Duration
	successes      float64 // This includes the tasks of an earlier limit.
	work, crowding float64 // These are the sums of running, and of its square, over time.

	// The rest are of tasks that began under this limit.
	exposure                              float64 // This is the sum of fresh over time.
	pending                               float64 // This counts those that began, less those that ended.
	good, bad                             tally
	timings, squares                      float64 // These are the number of timings of successes, and the sum of their squared times.
	company                               float64 // This is the sum of running over the lives of the tasks.
	runningAtSuccesses, runningAtFailures float64 // These are sums of running at the starts of the tasks.
	cutShort, tooLate                     float64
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
	r.runningAtSuccesses += successes * float64(from.running)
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
	took := duration(seconds)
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

// busy returns the mean number of running tasks in this round.
func (m *meter) busy() float64 { return m.round.work / (m.at - m.round.began).Seconds() }

// duration converts a run time. It stops at a day, so that multiples of it cannot overflow.
func duration(seconds float64) time.Duration {
	return time.Duration(min(seconds, 24*60*60) * float64(time.Second))
}
