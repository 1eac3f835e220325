package sizing

import "time"

// rests keeps places closed whose tasks were cut short, until those tasks would have ended.
//
// When every task starts just before its deadline, each frees its place at once, and the limit no longer limits how
// many calls are made. A dependency that goes on with abandoned calls would drown in them.
type rests struct {
	until    []time.Duration // These are roughly in order.
	lateness float64         // This counts the tasks that were cut short early, and fades with each other one.
}

// note takes the end of a task, which ordinarily would have ended at the given time.
func (r *rests) note(how Outcome, usualEnd, now time.Duration) {
	const lasting = 4
	if how != CutShort {
		r.lateness = min(r.lateness, 2*lasting) / 2
	} else if usualEnd > now {
		if r.lateness++; r.lateness > lasting {
			r.until = append(r.until, usualEnd)
		}
	}
}

func (r *rests) release(now time.Duration) {
	for len(r.until) > 0 && r.until[0] <= now {
		r.until = r.until[1:]
	}
}
