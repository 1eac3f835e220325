package sizing

import "time"

// A demand measures how fast tasks arrive, and whether that depends on how fast they are served.
type demand struct {
	rate float64 // This is the arrivals a second in the last round.
	// This says that the rate stayed the same through a rise of the limit, and has since. That of a batch would have
	// fallen to nothing, and that of callers who each wait for their last task would have risen.
	steady bool

	at             time.Duration
	present, limit int
	departures     float64 // This counts the tasks that have ended or been refused since then.
}

// measure ends a round that had the given limit, with the given number of tasks waiting or running.
func (d *demand) measure(now time.Duration, present, limit int) {
	const fewest, tolerance = 20, 1.4
	arrivals := d.departures + float64(present-d.present)
	rate := arrivals / (now - d.at).Seconds()
	same := arrivals >= fewest && rate < d.rate*tolerance && d.rate < rate*tolerance
	*d = demand{rate: rate, steady: same && (d.steady || limit >= 2*d.limit), at: now, present: present, limit: limit}
}
