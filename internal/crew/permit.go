package crew

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/jitter"
)

// A Permit lets one caller at a time run a task in the place of a sleeping member, without the pool's lock.
// The member counts as Busy until the permit is revoked. Callers find permits through a sync.Pool, so each processor
// tends to keep its own, and calls on different processors share no memory.
type Permit struct {
	word atomic.Uint64 // This counts the finished tasks, above the two flags.

	// Whoever set inUse owns these. If that was not set when the permit was revoked, the crew does.
	Member    *Member
	idleSince time.Duration
	timed     bool // This says that idleSince matters enough to read the clock for it.
	_         [32]byte
}

const (
	inUse = 1 << iota
	revoked
	oneFinished
)

// Permits are those of one crew. They are ready once they have had Init.
type Permits struct {
	clock  *alarm.Clock
	nearby *sync.Pool // This may lose permits, and may hold revoked ones.
	_      [64]byte
	issued []*Permit
	latest time.Duration // This is when the last was issued.
}

// Init readies ps for use.
func (ps *Permits) Init(clock *alarm.Clock) { ps.clock, ps.nearby = clock, new(sync.Pool) }

// Any reports whether any permit has yet to be revoked.
func (ps *Permits) Any() bool { return len(ps.issued) > 0 }

// Mislaid reports whether a caller that found no permit should suspect that some lie unused, rather than that it is
// part of a burst. Were each occasional caller to take another worker, none would reach its keep-alive.
func (ps *Permits) Mislaid() bool { return ps.Any() && ps.clock.Now()-ps.latest > time.Millisecond }

// Issue returns a permit for m, which is Busy and asleep. The caller offers it once the lock is released.
// Unless m may retire, it will count as idle only from when the permit is revoked.
func (ps *Permits) Issue(m *Member, now time.Duration, mayRetire bool) *Permit {
	p := &Permit{Member: m, idleSince: now, timed: mayRetire}
	ps.issued, ps.latest = append(ps.issued, p), now
	return p
}

// Offer lets Take find p. It needs no lock.
func (ps *Permits) Offer(p *Permit) { ps.nearby.Put(p) }

// Take returns a permit that the caller is now using, or nil. It needs no lock.
func (ps *Permits) Take() *Permit {
	for {
		p, _ := ps.nearby.Get().(*Permit)
		jitter.Point()
		if p == nil || p.word.Add(inUse)&revoked == 0 {
			return p
		}
	}
}

// Return ends a use of p with a task that returned, and reports false if p was revoked meanwhile. It needs no lock.
func (ps *Permits) Return(p *Permit) bool {
	if p.timed {
		p.idleSince = ps.clock.Now()
	}
	word := p.word.Load()
	jitter.Point()
	if word&revoked != 0 || !p.word.CompareAndSwap(word, word-inUse+oneFinished) {
		return false
	}
	ps.Offer(p)
	return true
}

// Revoked reports whether the crew has taken p back, which the caller is using.
func (p *Permit) Revoked() bool { return p.word.Load()&revoked != 0 }

// Revoke takes back every permit, and counts the tasks that started and that finished on them.
// Members whose permits are in use stay Busy, until their callers come to the lock. The others are Parked.
func (ps *Permits) Revoke(c *Crew) (started, finished uint64) {
	now := ps.clock.Now()
	unused := slices.DeleteFunc(ps.issued, func(p *Permit) bool {
		jitter.Point()
		word := p.word.Or(revoked)
		started, finished = started+word/oneFinished+word&inUse, finished+word/oneFinished
		if word&inUse == 0 && !p.timed {
			p.idleSince = now
		}
		return word&inUse != 0
	})
	slices.SortFunc(unused, func(a, b *Permit) int { return cmp.Compare(a.idleSince, b.idleSince) })
	for _, p := range unused {
		c.Rest(p.Member, Parked, p.idleSince)
		p.Member = nil // The sync.Pool must not keep the worker's pool alive.
	}
	ps.issued = nil
	return started, finished
}
