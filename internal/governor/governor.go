// Package governor times the tasks of a pool, and tells what it sees to the parts that act on it: the sizing of the
// limit, the prediction of waits, and the accounts of tenants. The pool's lock guards everything, except where a method
// says otherwise.
//
// The unit of timing is a stint, which lasts from one visit of a worker to the lock until its next. That is one task,
// or for very short ones as many as fit into a fraction of a millisecond, so that they keep the pool's fast path.
package governor

import (
	"cmp"
	"context"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/fair"
	"github.com/executor/executor/internal/shed"
	"github.com/executor/executor/internal/sizing"
	"github.com/executor/executor/internal/task"
)

const (
	stintLength = 250 * time.Microsecond
	longestRun  = 256 // This is the most tasks in a stint.

	// Tasks are brief below this mean run time. Then it costs too much to time or judge each of them.
	briefRun = 50 * time.Microsecond
	// A brief task is not judged if it has this many times its expected wait, counted as at least leastWait.
	// One with no deadline is taken to have a second, unless callers are known to leave sooner.
	ample, leastWait = 8, 4 * time.Millisecond
)

// A Governor serves one pool.
type Governor struct {
	clock   *alarm.Clock
	backlog *backlog.Backlog
	fair    *backlog.Fair // This is nil for any other queue.
	sheds   bool

	// These are read without the lock.
	epoch    atomic.Uint32 // A stint that began with another value ends after its current task.
	safeTime atomic.Int64  // A task that has this long is in no danger. It is 0 if that is not known.
	patient  atomic.Bool   // This says that a task with no deadline has that long.
	_        [64]byte

	sizer     *sizing.Controller // This is nil if the pool does not size itself.
	predictor shed.Predictor
}

// New returns the governor of the pool that has the given clock and backlog.
func New(clock *alarm.Clock, b *backlog.Backlog, sizes, sheds bool) *Governor {
	g := &Governor{clock: clock, backlog: b, sheds: sheds}
	if g.fair, _ = b.Store.(*backlog.Fair); sizes {
		g.sizer = &sizing.Controller{Waiting: b.RunnableLen, Sheds: sheds}
	}
	if sheds {
		b.CountRanks()
	}
	return g
}

// Sizer returns the controller of the limit, or nil. So does a nil governor.
func (g *Governor) Sizer() *sizing.Controller {
	if g == nil {
		return nil
	}
	return g.sizer
}

// A Place says where a task runs.
type Place uint8

// The places.
const (
	Own      Place = iota // It is one of those that the limit counts.
	Borrowed              // It is that of a task which waits.
	Outside               // It is a submitter's goroutine.
)

// A Stint is the timing of one goroutine's tasks. Between Begin and End it belongs to that goroutine.
type Stint struct {
	open   bool
	place  Place
	began  time.Duration
	epoch  uint32
	mark   sizing.Mark
	tenant *fair.Tenant[*task.Task]

	tasks, most int
	last        ending
}

// An ending is what Note found of the last task of a stint. The zero value is a success that teaches nothing else.
type ending struct {
	dropped  bool
	outcome  sizing.Outcome
	mayLeave bool // This says that its caller could leave, and had no deadline. Only then are the rest set.
	since    time.Duration
	outlived bool // This says that its context had ended.
	caller   uintptr
}

// Begin opens a stint with t, which is nil for a bare function.
func (g *Governor) Begin(s *Stint, t *task.Task, place Place, now time.Duration) {
	*s = Stint{open: true, place: place, began: now, epoch: g.epoch.Load(), tasks: 1, most: 1}
	if g.fair != nil {
		share := t.Order().Share
		s.tenant = g.fair.Tenants.Begin(share.Tenant, share.Weight, now)
	}
	if place == Outside {
		return
	}
	if run, known := g.predictor.Run(); known {
		s.most = int(min(stintLength/max(run, 1), longestRun))
	}
	g.predictor.Begin(now, !g.backlog.Ready())
	if g.sizer != nil {
		s.mark = g.sizer.Begin(now, place == Borrowed)
	}
}

// Note records how the stint's current task has ended. It needs no lock, and may call the task's context.
func (s *Stint) Note(t *task.Task) {
	ran, _ := t.Ran()
	outlived := t.Expired()
	s.last = ending{dropped: !ran}
	switch {
	case t.Failed() && outlived, t.TimedOut():
		s.last.outcome = sizing.CutShort
	case t.Failed() && t.Interrupted(), !ran && !outlived:
		s.last.outcome = sizing.Aborted
	case t.Failed():
		s.last.outcome = sizing.Failed
	case outlived && t.Submitted().Err() == context.DeadlineExceeded:
		s.last.outcome = sizing.CutShort // A function with no result has no other way to say so.
	}
	if order := t.Order(); order.Deadline == shed.NoDeadline {
		s.last.mayLeave, s.last.since, s.last.outlived, s.last.caller = true, order.Since, outlived, t.Caller()
	}
}

// NoteCrash is Note for a bare function that has crashed.
func (s *Stint) NoteCrash() { s.last = ending{outcome: sizing.Failed} }

// MayExtend reports whether the stint has room for another task. It needs no lock.
func (g *Governor) MayExtend(s *Stint) bool {
	return s.tasks < s.most && s.last.outcome == sizing.Succeeded && !s.last.outlived && s.epoch == g.epoch.Load()
}

// Extend adds a task to the stint. It needs no lock.
func (s *Stint) Extend() { s.tasks, s.last.mayLeave = s.tasks+1, false }

// End closes a stint if it is open, while the given number of tasks run at once.
// It reports whether the last task was dropped instead of started.
func (g *Governor) End(s *Stint, now time.Duration, places int) (dropped bool) {
	if !s.open {
		return false
	}
	s.open = false
	tasks, each := s.tasks, time.Duration(-1)
	// Aborted tasks count even if they never start. Were they the only ones, an old estimate would stand for ever.
	if s.last.dropped && s.last.outcome != sizing.Aborted {
		tasks--
	}
	if tasks > 0 {
		each = (now - s.began) / time.Duration(tasks)
	}
	if s.tenant != nil {
		g.fair.Tenants.End(s.tenant, each, now)
		s.tenant = nil
	}
	if s.last.mayLeave {
		g.learnPatience(s, now)
	}
	if s.place != Outside && tasks > 0 {
		if run, _ := g.predictor.Run(); s.last.outcome == sizing.CutShort {
			// Were late starts taken for quick tasks, yet more would be let in.
			each = max(each, run)
		}
		if g.predictor.End(now, each, places); g.sheds {
			g.publishSafeTime(now, places)
		}
	}
	if s.place != Outside && g.sizer != nil && g.sizer.End(s.mark, now, tasks, s.last.outcome) {
		g.epoch.Add(1)
	}
	return s.last.dropped
}

func (g *Governor) learnPatience(s *Stint, now time.Duration) {
	patience, age := &g.predictor.Patience, now-s.last.since
	switch {
	case !s.last.outlived:
		patience.Served(age, s.tasks)
	case s.last.dropped || s.last.outcome == sizing.CutShort:
		patience.Served(age, s.tasks-1)
		patience.Quit(age, now, s.last.caller)
	default: // The task may have ended its context itself, as with a deferred cancel.
		patience.Confirm(age, now)
	}
}

// Withdrawn notes a task that has left the pool before its turn.
func (g *Governor) Withdrawn(t *task.Task) {
	if order := t.Order(); order.Deadline == shed.NoDeadline && t.Expired() {
		now := g.clock.Now()
		g.predictor.Patience.Quit(now-order.Since, now, t.Caller())
	}
}

// Brief reports whether tasks are so short that some may go untimed.
func (g *Governor) Brief() bool {
	run, known := g.predictor.Run()
	return known && run < briefRun && g.fair == nil
}

// Doubt ends the stints after their current tasks, and takes back what the governor has said of them,
// since their tasks may have become long.
func (g *Governor) Doubt() {
	g.epoch.Add(1)
	g.safeTime.Store(0)
}

// publishSafeTime seldom writes, since every submitter reads.
func (g *Governor) publishSafeTime(now time.Duration, places int) {
	var safe time.Duration
	if run, _ := g.predictor.Run(); g.Brief() {
		wait := max(run*time.Duration(g.backlog.RunnableLen()/places), leastWait)
		safe = ample << bits.Len64(uint64(wait))
	}
	if patient := safe < cmp.Or(g.predictor.Patience.Estimate(now), time.Second); patient != g.patient.Load() {
		g.patient.Store(patient)
	}
	if int64(safe) != g.safeTime.Load() {
		g.safeTime.Store(int64(safe))
	}
}

// Assess gives t, which is being submitted, the times by which Late will judge it. With mayTrust, it leaves a task
// alone that is in no danger. It needs no lock, and calls the task's context.
func (g *Governor) Assess(t *task.Task, mayTrust bool) {
	if !t.MayExpire() || t.Kind() >= task.Delayed {
		return
	}
	at, timed := t.Submitted().Deadline()
	safe := time.Duration(g.safeTime.Load())
	if mayTrust && safe > 0 && (timed && time.Until(at) > safe || !timed && g.patient.Load()) {
		return
	}
	order := t.EditOrder()
	order.Date(g.clock.Now())
	if order.Deadline = shed.NoDeadline; timed {
		order.Deadline = min(max(g.clock.At(at), 1), shed.NoDeadline-1)
	}
}

// Late reports whether t, which has been assessed, would end too late if it waited.
// The outlook has what only the pool knows.
func (g *Governor) Late(t *task.Task, o shed.Outlook, now time.Duration) bool {
	order := t.Order()
	if o.Ahead = g.backlog.Ahead(t); g.fair != nil {
		o.Work, o.Run = g.fair.Tenants.Ahead(order.Share.Tenant, order.Share.Weight)
	}
	if g.sizer != nil {
		goesFirst := o.Ahead == 0 && g.backlog.Ready() // The late tasks are those of other tenants or lower priorities.
		o.Growth, o.Collapsed = g.sizer.Growth(), g.sizer.Collapsed() && !goesFirst
	}
	return g.predictor.Late(shed.Request{Since: order.Since, Deadline: order.Deadline, Caller: t.Caller()}, o, now)
}
