package sizing

import "time"

// rests keeps places closed for a while, when one task after another is cut short.
//
// Each such task frees its place early, so the limit no longer limits how many calls are made.
// A dependency that goes on with abandoned calls would drown in them.
type rests struct {
	until    []time.Duration // These are roughly in order.
	lateness float64         // This counts the tasks that were cut short, and fades with each success.
}

// This many tasks can be cut short in a row by chance.
const lasting = 4

// note takes the end of a task, when tasks usually take the given time.
func (r *rests) note(how Outcome, began, now, usual time.Duration, limit int) {
	const longest = 4
	switch how {
	case Succeeded:
		if r.lateness = min(r.lateness, 4*lasting) / 2; r.lateness < 1 {
			r.until = nil
		}
	case CutShort:
		if r.lateness++; r.lateness > lasting {
			runs := min(r.lateness/float64(max(limit, lasting)), longest)
			r.until = append(r.until, max(began+usual, now)+time.Duration(runs*float64(usual)))
		}
	}
}

func (r *rests) release(now time.Duration) {
	for len(r.until) > 0 && r.until[0] <= now {
		r.until = r.until[1:]
	}
}
