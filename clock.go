package executor

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

// This file reads the time for the pool, and does what its alarm is set for.

func (p *Pool) readClockLocked() time.Duration {
	p.lastRead = p.clock.Now()
	return p.lastRead
}

// glance is roughNow for a caller that may hold the lock, or must not set the alarm.
func (p *Pool) glance() time.Duration {
	if now, ok := p.rough.Load(); ok {
		return now
	}
	return p.now()
}

// roughNow returns about the time, and seldom reads the clock. It is called without the lock.
func (p *Pool) roughNow() time.Duration {
	if now, ok := p.rough.Load(); ok {
		return now
	}
	return p.roughNowSlow()
}

func (p *Pool) roughNowSlow() time.Duration {
	p.lock()
	defer p.unlock()
	return p.roughNowLocked()
}

func (p *Pool) roughNowLocked() time.Duration {
	now, fresh := p.markLocked()
	if fresh {
		p.rough.Offer(&p.clock, now)
	}
	return now
}

// markLocked comes before anything joins the backlog, and reports whether it had to read the clock.
// While the rough clock has no reading, the signals send submitters here.
func (p *Pool) markLocked() (now time.Duration, fresh bool) {
	if now, kept := p.rough.Load(); kept {
		return now, false
	}
	now = p.clock.Now()
	p.backlog.Mark(now)
	return now, true
}

// ring is called by the pool's one alarm, which serves delayed tasks, idle workers, a stalled limit,
// the rough clock and the patrol alike.
func (p *Pool) ring() {
	p.lock()
	p.clock.Rang()
	p.rough.Age(&p.clock, p.readClockLocked())
	p.promoteLocked()
	if p.governor != nil {
		p.governor.Doubt()
	}
	patrols := p.patrol.due.Swap(false)
	p.unlock() // This retires the workers whose time has come.
	if patrols {
		p.watchWaiting()
	}
}

// A patrol has the contexts of the waiting tasks watched, a little after they were accepted, or when their places are
// wanted. A submitter queues its task and then looks at due. The alarm clears that and then looks at the queue.
type patrol struct {
	due  atomic.Bool // This says that the alarm is set for a patrol. It is written under the pool's lock.
	ever atomic.Bool // This says that one has been due.
	mu   sync.Mutex  // This is held throughout a patrol, so that another cannot finish while tasks are still unwatched.
}

// missing reports whether t, which has just begun to wait or is nil, needs a patrol that is not yet due.
func (pt *patrol) missing(t *task.Task) bool {
	jitter.Point()
	return t != nil && t.MayExpire() && !pt.due.Load()
}

func (p *Pool) wantPatrolLocked(t *task.Task) {
	if p.patrol.missing(t) && p.State() < StateStop {
		p.patrol.due.Store(true)
		p.patrol.ever.Store(true)
		p.clock.Set(p.readClockLocked() + task.WatchDelay)
	}
}

func (p *Pool) watchWaiting() {
	jitter.Point()
	p.patrol.mu.Lock()
	defer p.patrol.mu.Unlock()
	p.lock()
	tasks := p.backlog.TakeUnwatched()
	p.unlock()
	task.Watch(tasks...)
	task.Watch(p.backlog.ScanUnwatched()...) // The queue comes last, since a task can move there from another place.
}

// promoteLocked lets workers have some of the tasks that are due, and reports whether there were any.
// It holds the lock for microseconds however many are due, and sets the alarm for the rest.
func (p *Pool) promoteLocked() bool { return p.promoteByLocked(p.placeOrOverflowLocked) }

// promoteByLocked is promoteLocked with the way in for further attempts. With nil, it leaves those to the alarm.
func (p *Pool) promoteByLocked(readmit func(*task.Task)) bool {
	const batch = 256
	if p.backlog.Len(backlog.Delayed) == 0 {
		return false
	}
	roomToSpare := p.policy == nil && p.backlog.Store.Capacity() >= fixedCapacity
	promoted := p.backlog.Promote(p.readClockLocked(), batch, roomToSpare, readmit)
	if p.backlog.Len(backlog.Delayed) > 0 {
		p.clock.Set(p.backlog.NextDue())
	}
	return promoted
}
