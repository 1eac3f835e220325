package executor

import (
	"math"
	"time"
)

// A pool's times are durations since its epoch, on the monotonic clock.
func (p *Pool) now() time.Duration { return time.Since(p.epoch) }

// later adds a delay to a time. A negative delay is 0, and the sum does not overflow.
func later(at, delay time.Duration) time.Duration {
	return at + min(max(delay, 0), math.MaxInt64-at)
}

// alarm is the pool's one timer, for delayed tasks and idle workers alike. It is only ever brought
// forward: ringing once for nothing is cheaper than resetting it whenever its reason goes away.
type alarm struct {
	timer *time.Timer
	armed bool
	at    time.Duration
	clock time.Duration // the latest time read under the lock
}

func (p *Pool) readClockLocked() time.Duration {
	p.alarm.clock = p.now()
	return p.alarm.clock
}

func (p *Pool) setAlarmLocked(at time.Duration) {
	a := &p.alarm
	if a.armed && a.at <= at {
		return
	}
	a.armed, a.at = true, at
	if a.timer == nil {
		a.timer = time.AfterFunc(at-p.now(), p.ring)
	} else {
		a.timer.Reset(at - p.now())
	}
}

func (p *Pool) ring() {
	p.lock()
	defer p.unlock() // which retires the workers whose time has come
	p.alarm.armed = false
	p.readClockLocked()
	for p.promoteLocked(batchSize) {
		p.unlock() // lets workers begin on a crowd of due tasks while the rest are moved
		p.lock()
	}
}

// delay accepts t, to start no earlier than due.
func (t *task) delay(due, now time.Duration) error {
	p := t.pool
	t.edit().since = due
	p.lock()
	defer p.unlock()
	if p.State() != StateRunning {
		return ErrShutdown
	}
	p.tally.accepted++
	p.keepLocked(t, inDelay, int64(due))
	if due <= now {
		p.promoteDueLocked()
	} else {
		p.setAlarmLocked(due)
	}
	return nil
}

// promoteDueLocked lets workers have the tasks that are due, and reports whether there were any.
func (p *Pool) promoteDueLocked() bool { return p.promoteLocked(math.MaxInt) }

func (p *Pool) promoteLocked(atMost int) (promoted bool) {
	if p.delayed.Len() == 0 {
		return false
	}
	for now := p.readClockLocked(); p.delayed.Len() > 0 && atMost > 0; promoted, atMost = true, atMost-1 {
		key, t := p.delayed.First()
		if due := time.Duration(key.Rank); due > now {
			p.setAlarmLocked(due)
			break
		}
		p.delayed.Delete(key)
		if !p.queueDueLocked(t) {
			p.laneLocked(t)
		}
		t.notify() // a waiter may now run it
	}
	return promoted
}

// queueDueLocked puts a due task on the fast path, if it can do no harm there: the queue has room to
// spare, no policy could drop it, and it is no run of a periodic job, which Shutdown must find.
func (p *Pool) queueDueLocked(t *task) bool {
	if _, periodic := t.body.(*jobRun); periodic || p.fifo == nil || p.policy != nil || p.fifo.Capacity() < fixedCapacity {
		return false
	}
	if p.besideQueueLocked() > 0 && !p.barred {
		return false // a worker could take it before an earlier one in the lane
	}
	t.where = elsewhere
	if !p.store.offer(item{task: t}) {
		return false
	}
	p.tally.accepted-- // the queue has counted it again
	return true
}
