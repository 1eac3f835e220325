package shed

import (
	"math"
	"slices"
	"time"
)

// The spans of age start at a millisecond, and each is half an octave wide.
const (
	spans     = 48
	firstSpan = time.Millisecond
)

// Patience learns how long callers stay, from those who gave up and those who did not have to. It is the Kaplan-Meier
// estimate: a caller who was served says only that it would have stayed at least that long. The zero value is ready.
type Patience struct {
	spans    [spans]span
	unfolded int

	estimate    time.Duration
	confirmedAt time.Duration
	quitters    [4]uintptr // One caller with many tasks is one piece of evidence.
	next        int
}

type span struct {
	served, quit    float64 // These ended in this span, since the last fold.
	exposed, losses float64 // These are the recent callers who reached this span, and those of them who quit in it.
}

func (p *Patience) span(age time.Duration) *span {
	return &p.spans[int(min(max(2*math.Log2(float64(age)/float64(firstSpan)), 0), spans-1))]
}

// Served notes tasks that ended at the given age, with their callers still there.
func (p *Patience) Served(age time.Duration, tasks int) {
	p.span(age).served += float64(tasks)
	if p.unfolded++; p.unfolded >= 16 {
		p.fold()
	}
}

// Quit notes a caller who gave up on a task of the given age.
func (p *Patience) Quit(age, now time.Duration, caller uintptr) {
	if slices.Contains(p.quitters[:], caller) {
		return
	}
	p.quitters[p.next], p.next = caller, (p.next+1)%len(p.quitters)
	p.span(age).quit++
	p.fold()
	p.Confirm(age, now)
}

// Confirm notes a caller who may have given up. That is no ground for an estimate, but it keeps one from rising.
func (p *Patience) Confirm(age, now time.Duration) {
	if age >= p.estimate/2 {
		p.confirmedAt = now
	}
}

func (p *Patience) fold() {
	const (
		memory       = 64
		leastLosses  = 4
		mostQuitting = 0.3
	)
	reached := 0.0
	for i := range slices.Backward(p.spans[:]) {
		s := &p.spans[i]
		s.exposed, s.losses = s.exposed+reached+s.quit+s.served/2, s.losses+s.quit
		if s.exposed > memory {
			s.exposed, s.losses = memory, s.losses*memory/s.exposed
		}
		reached += s.served + s.quit
		s.served, s.quit = 0, 0
	}
	p.unfolded, p.estimate = 0, 0
	staying, losses := 1.0, 0.0
	for i, s := range p.spans {
		staying, losses = staying*(1-s.losses/(s.exposed+1)), losses+s.losses
		if staying < 1-mostQuitting && losses >= leastLosses {
			p.estimate = time.Duration(float64(firstSpan) * math.Exp2(float64(i)/2))
			return
		}
	}
}

// Estimate returns how long most callers stay, or 0 if they are not known to give up. It rises slowly while none does,
// since only a longer wait can show that they have become more patient.
func (p *Patience) Estimate(now time.Duration) time.Duration {
	if p.estimate == 0 {
		return 0
	}
	return p.estimate + (now-p.confirmedAt)/64
}
