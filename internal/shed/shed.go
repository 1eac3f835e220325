// Package shed predicts whether a task would end while its caller is still there. It is a pure function of the events
// that it is told of, and has no clock, lock or goroutine.
//
// A queue serves two ends. It absorbs a burst, for which it should take every task that can be on time. In lasting
// overload it only has to keep the workers busy, and its length is all delay and risk: an error in the prediction then
// makes every task late at once. So a queue that has not been empty for long is held to a part of each task's time.
package shed

import (
	"math"
	"slices"
	"time"
)

// NoDeadline is the deadline of a task whose context can end, but does not say when.
const NoDeadline = time.Duration(math.MaxInt64)

// A Request is a task that would have to wait.
type Request struct {
	Since, Deadline time.Duration
	Caller          uintptr // This is the same for tasks that stand or fall together.
}

// An Outlook is what lies before a request.
type Outlook struct {
	Ahead  int           // This counts the waiting tasks that would start first.
	Places int           // This is how many tasks run at once.
	Growth float64       // This is the factor by which Places grows in each run time.
	Gap    time.Duration // This is the least time between two starts.
	Turns  int           // This counts the tasks that must have waited and run, one after another, before it may wait.
	// Collapsed says that no task is ending in time, so that nothing can be predicted until the queue has emptied.
	Collapsed bool

	// Where tenants differ, these are the worker time that would be given out first, and the request's own run time.
	Work, Run time.Duration
}

// A Predictor has seen nothing in its zero value. It is not safe for concurrent use.
type Predictor struct {
	Patience Patience

	run, deviation float64 // These are the mean run time and the mean distance from it, in seconds.
	samples        float64
	stirredAt      time.Duration // This is when a task last began or ended.
	emptyAt        time.Duration // This is when no task was last seen to wait.

	callers [8]uintptr // These have had a task accepted lately.
	next    int
}

// Run returns the mean run time of recent tasks, and reports false if none has ended.
func (p *Predictor) Run() (time.Duration, bool) { return time.Duration(p.run * 1e9), p.samples > 0 }

// Begin notes the start of a task, and whether it leaves none waiting.
func (p *Predictor) Begin(now time.Duration, empty bool) {
	if p.stirredAt = now; empty {
		p.emptyAt = now
	}
}

// End notes the end of a task, when the given number run at once.
func (p *Predictor) End(now, ran time.Duration, places int) {
	const leastMemory = 32
	p.stirredAt, p.samples = now, min(p.samples+1, float64(max(leastMemory, places)))
	p.run += (ran.Seconds() - p.run) / p.samples
	p.deviation += (math.Abs(ran.Seconds()-p.run) - p.deviation) / p.samples
}

// Late reports whether r should be refused. If not, it counts as accepted.
func (p *Predictor) Late(r Request, o Outlook, now time.Duration) bool {
	allowance := r.Deadline - r.Since
	if r.Deadline == NoDeadline {
		// A caller that has stayed so long is not like those that the pool has learned from.
		if allowance = p.Patience.Estimate(now); allowance == 0 || now-r.Since > 3*allowance {
			return false
		}
	}
	wait, run, ahead := p.forecast(o, now)
	slack := (allowance - (now - r.Since)).Seconds() - run
	if 1.1*wait > slack || o.Collapsed {
		return true
	}
	if slices.Contains(p.callers[:], r.Caller) { // Refusing this one would waste the others.
		return false
	}
	enough := 2*math.Sqrt(float64(o.Places)) + 2 // With so many tasks waiting, a worker seldom finds none.
	if now-p.emptyAt > allowance && ahead > enough && 3*wait > slack {
		return true
	}
	p.callers[p.next], p.next = r.Caller, (p.next+1)%len(p.callers)
	return false
}

// forecast returns the seconds until a request starts, those within which it would very likely end after that,
// and the number of ordinary tasks that would go first.
func (p *Predictor) forecast(o Outlook, now time.Duration) (wait, run, ahead float64) {
	ahead, run = float64(o.Ahead), p.run
	each, spread := max(p.run, 1e-9), 2.5*p.deviation
	if o.Run > 0 {
		run, ahead = o.Run.Seconds(), o.Work.Seconds()/each
		spread = min(spread*run/each, run)
	}
	// The tasks that are running have all taken this long already.
	silence := (now - p.stirredAt).Seconds()
	if o.Gap > 0 {
		silence = 0 // There may be none.
	}
	places := float64(o.Places)
	wait = max((ahead+1)*each, float64(o.Ahead+1)*silence) / places
	if o.Growth > 1 {
		round := 1.5 * max(each, silence) // A rise takes a little more than a run time.
		wait = min(wait, round*math.Log1p(wait/round*(o.Growth-1))/math.Log(o.Growth)+round)
	}
	wait = max(wait, (ahead+1)*o.Gap.Seconds())
	return wait + float64(o.Turns)*(wait+run), run + spread, ahead
}
