package shed

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	run = 100 * time.Millisecond
	now = time.Minute
)

// warm returns a predictor that has seen even tasks, and whose queue was last empty that long ago.
func warm(standing time.Duration) *Predictor {
	p := new(Predictor)
	p.Begin(now-standing, true)
	for range 50 {
		p.End(now, run, 10)
	}
	return p
}

// longest returns how many tasks may be ahead of one that has the given time.
func longest(p *Predictor, allowance time.Duration, o Outlook) int {
	for o.Ahead = 0; !p.Late(Request{Since: now, Deadline: now + allowance, Caller: uintptr(o.Ahead + 1)}, o, now); {
		o.Ahead++
	}
	p.callers = [len(p.callers)]uintptr{}
	return o.Ahead
}

func TestQueueMayBeAsLongAsTheDeadlineAllows(t *testing.T) {
	const fits = 90 // Ten places run this many tasks before one that ends after a second.
	assert.InDelta(t, fits/1.1, longest(warm(0), time.Second, Outlook{Places: 10}), 1.5, "a burst")
	assert.InDelta(t, fits/3, longest(warm(time.Minute), time.Second, Outlook{Places: 10}), 1.5, "lasting overload")
	assert.InDelta(t, 18/1.1, longest(warm(0), time.Second, Outlook{Places: 10, Gap: run / 2}), 1.5, "a throttle")
	assert.Greater(t, longest(warm(0), time.Second, Outlook{Places: 10, Growth: 2}), 2*fits, "a rising limit")
	assert.Less(t, longest(warm(0), time.Second, Outlook{Places: 10, Turns: 4}), 10, "behind others of its key")
	assert.Zero(t, longest(warm(0), run, Outlook{Places: 10}))
	assert.Zero(t, longest(warm(0), time.Hour, Outlook{Places: 10, Collapsed: true}))
}

func TestSiblingOfAnAcceptedTaskNeedsOnlyToBeOnTime(t *testing.T) {
	p := warm(time.Minute)
	late := func(caller uintptr, ahead int) bool {
		return p.Late(Request{Since: now, Deadline: now + time.Second, Caller: caller}, Outlook{Ahead: ahead, Places: 10}, now)
	}
	assert.Equal(t, []bool{false, false, true, true}, []bool{late(1, 20), late(1, 50), late(2, 50), late(1, 100)})
}

func TestSilenceCountsAsRunTime(t *testing.T) {
	p := warm(0)
	late := func(at time.Duration) bool {
		return p.Late(Request{Since: at, Deadline: at + time.Second, Caller: 1}, Outlook{Ahead: 5, Places: 10}, at)
	}
	assert.False(t, late(now+run))
	assert.True(t, late(now+5*time.Second))
}

func TestPatienceIsLearnedOnlyFromManyCallers(t *testing.T) {
	var p Patience
	for range 1000 {
		p.Quit(run, now, 1)
	}
	assert.Zero(t, p.Estimate(now), "one caller with many tasks")

	for caller := range uintptr(1000) {
		if p.Served(2*run, 1); caller%10 == 0 {
			p.Quit(run/2, now, caller+2)
		}
	}
	assert.Zero(t, p.Estimate(now), "a few who leave early")

	for caller := range uintptr(10) {
		p.Quit(time.Second, now, caller+2000)
	}
	assert.InDelta(t, 0.85, p.Estimate(now).Seconds(), 0.15)
	assert.Greater(t, p.Estimate(now+time.Hour), 10*time.Second, "nobody has left for long")

	for range 1000 {
		p.Served(3*time.Second, 1)
	}
	assert.Zero(t, p.Estimate(now), "callers stay longer now")
}
