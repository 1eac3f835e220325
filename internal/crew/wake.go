package crew

import (
	"time"

	"github.com/executor/executor/internal/backlog"
)

// Waking few members.
//
// A wake-up costs more than a short task, so a burst of tasks gets only a few. For tasks in the queue, the pool nudges
// one member at a time. A sleeping member that is given a task is Busy from then on, but in a burst such members are
// woken in a relay: each wakes the next before it runs its task. Meanwhile a member that comes free can relieve one
// of them, which then sleeps on.
//
// In a busy process, a member that has been woken may wait many milliseconds for a processor, and must not hold up
// unrelated tasks for so long. So a wake-up is counted on only for a short spell.

// Spell is that time. Only tests change it.
var Spell = 100 * time.Microsecond

// A task is part of a burst if it finds this many wake-ups of the current spell under way.
const burst = 2

func (c *Crew) deliver(m *Member, it backlog.Item) {
	m.delivered = it
	c.Set(m, Busy)
	c.unwoken.PushBack(&m.node, m)
	c.spurRelay()
}

// spurRelay wakes the next member, unless enough recent wake-ups are under way.
func (c *Crew) spurRelay() {
	if c.underWay == burst {
		if now := c.clock.Now(); now-c.spellBegan > Spell {
			c.spell, c.spellBegan, c.underWay = c.spell+1, now, 0
		}
	}
	c.wakeNext()
}

// Relay is called for each member that was woken with a task, before it runs that.
func (c *Crew) Relay(m *Member) {
	if m.spell == c.spell {
		c.underWay--
	}
	c.wakeNext()
}

func (c *Crew) wakeNext() {
	if m := c.unwoken.Front(); m != nil && c.underWay < burst {
		c.unwoken.Remove(&m.node)
		m.spell = c.spell
		c.underWay++
		c.wakeLater(m)
	}
}

// CanRelieve reports whether a member is still asleep with a task.
func (c *Crew) CanRelieve() bool { return c.unwoken.Len() > 0 }

// Relieve returns the task of the first such member, which is idle from now.
func (c *Crew) Relieve(now time.Duration) backlog.Item {
	m := c.unwoken.Front()
	c.unwoken.Remove(&m.node)
	c.Rest(m, Parked, now)
	return m.TakeDelivered()
}

// Nudge wakes the parked member that went idle last to look for a task. There is one.
func (c *Crew) Nudge() {
	c.nudgedAt.Store(int64(c.clock.Now()))
	m := c.lastIdle(func(s State) bool { return s == Parked })
	c.count(m, Awake)
	c.wakeLater(m)
}

// NudgeIsOld reports whether the last call of Nudge was more than a spell ago. It needs no lock.
func (c *Crew) NudgeIsOld() bool { return c.clock.Now()-time.Duration(c.nudgedAt.Load()) > Spell }

// CanHasten reports whether some member sleeps on because another has been woken.
func (c *Crew) CanHasten() bool { return c.CanRelieve() || c.counts[Parked] > 0 && c.counts[Awake] > 0 }

// Hasten stops counting on old wake-ups. The caller has found that NudgeIsOld.
func (c *Crew) Hasten() {
	c.spurRelay()
	for m := range c.idle.Backward() {
		if c.counts[Awake] == 0 {
			return
		}
		if m.state == Awake {
			c.count(m, Late)
		}
	}
}
