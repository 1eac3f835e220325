package executor

import (
	"context"
	"reflect"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/shed"
	"github.com/executor/executor/internal/stack"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/throttle"
	"github.com/executor/executor/internal/waitlist"
)

// A Policy decides about a task for which the pool has no room. It runs on the submitter's goroutine,
// with no lock held, and is not asked after shutdown.
//
// A policy of your own can dispose of its task once, during the call: by passing it to one of the
// built-in policies, or with [Task.Detach]. Then the submitter gets nil, and an error from the policy goes
// to the error handler. Otherwise the submitter gets the policy's error or [*PanicError],
// and nil discards the task.
type Policy func(p *Pool, t Task) error

// Abort refuses the task with an [ErrSaturated] that gives the pool's name and load, and says if the task was shed.
// It is the default.
func Abort(p *Pool, t Task) error {
	if err := p.check(context.Background(), true); err != nil {
		return err
	}
	return p.saturated(t.t)
}

// saturated returns the refusal of t, which may be nil. It needs no lock.
func (p *Pool) saturated(t *task.Task) error {
	workers := min(p.ctl.workers(), int(p.limit.Load()))
	return &saturatedError{name: p.name, workers: workers, queued: p.backlog.Len(backlog.Queue), shed: t.Shed()}
}

// refuseLate is saturated for a helper's task that was shed.
func (p *Pool) refuseLate(t *task.Task) error {
	p.totals.shed.Add(1)
	return p.saturated(t)
}

// CallerRuns runs the task on the submitter's goroutine, which slows the submitter down. Hooks, panics
// and counts are as on a worker. If that goroutine's stack is some thousands of calls deep,
// the task may run on a new goroutine instead, while the submitter waits.
func CallerRuns(p *Pool, t Task) error { return dispose(p, t, runOnSubmitter) }

// Discard drops the task, and the submitter gets nil. Its future gets [ErrDiscarded].
func Discard(p *Pool, t Task) error { return dispose(p, t, discard) }

// DiscardOldest drops the head of the queue to make room; from a [NewPriorityQueue], the oldest task of
// the lowest priority, or the new task if that is lower still. Where dropping makes no room,
// or the new task was shed, it drops the new task. From a [NewFairQueue] it drops only a task of the same tenant.
// The future of a dropped task gets [ErrDiscarded].
func DiscardOldest(p *Pool, t Task) error { return dispose(p, t, displace) }

// Block waits for room, until the task's context ends (its error) or the pool shuts down ([ErrShutdown]).
// A task of the same pool that submits with its own context lends its place to the new task,
// so that it cannot deadlock. Beyond 10,000 such calls within one another, the new task is accepted
// over the queue's capacity instead.
func Block(p *Pool, t Task) error {
	return dispose(p, t, func(p *Pool, t *task.Task) error { return p.waitForRoom(blockedItem{Task: t}, nil) })
}

func isBlock(policy Policy) bool {
	return reflect.ValueOf(policy).Pointer() == reflect.ValueOf(Block).Pointer()
}

// Detach takes the task out of the pool's care, and returns a function that runs it on the calling
// goroutine, at most once and without hooks. A panic still goes to the pool's error handler.
//
// A task that a policy detaches counts as discarded, but its future settles only when the function has
// run, or on Cancel. A task from [Pool.ShutdownNow] runs all the same, though its future has settled.
// For a task that has started or been dropped, the function does nothing.
func (t Task) Detach() func() {
	record := t.t
	if record == nil {
		return func() {}
	}
	p := poolOf(record)
	if record.TakeToDetach() || dispose(p, t, keep) == nil {
		defer p.leave()
		record = record.Detach(ErrDiscarded, true)
	}
	return func() {
		if record.ClaimDetached() {
			defer record.Settle()
			record.Run(nil)
		}
	}
}

// reject deals with an item for which the pool had no room.
func (p *Pool) reject(it item) (err error) {
	if p.blocks {
		err = p.waitForRoom(blockedItem{item: it}, nil)
	} else if err = p.retryAfterSweep(it); task.IsNoRoom(err) {
		err = p.askPolicy(it)
	}
	if err != nil {
		(*host)(p).GaveUp(err)
	}
	return err
}

// retryAfterSweep makes sure that the pool is not full of tasks whose contexts have ended.
// If a place was freed meanwhile, the task that took it may have ended too.
func (p *Pool) retryAfterSweep(it item) error {
	if !p.patrol.ever.Load() {
		return task.ErrNoRoom
	}
	// This bounds the time of a refusal. Those of a pool that sheds are many, and rest on an estimate anyway.
	contexts := 2048
	if it.Task.Shed() {
		contexts = 32
	}
	for {
		withdrawn := p.totals.withdrawn.Load()
		p.watchWaiting()
		p.tasks.Sweep(contexts)
		if err := p.execute(it, task.Try); !task.IsNoRoom(err) || p.totals.withdrawn.Load() == withdrawn {
			return err
		}
	}
}

func (p *Pool) askPolicy(it item) (err error) {
	if it.Task.Shed() {
		p.totals.shed.Add(1)
	}
	if p.policy == nil {
		return p.saturated(it.Task)
	}
	t := p.taskOf(it)
	t.Reject()
	var crash error
	unwinding := true
	defer func() {
		if crash != nil {
			err = crash
		}
		ran, _ := t.Ran()
		switch disposed := t.Decided(); {
		case disposed && unwinding && ran: // The task itself ended the goroutine, and has said so.
		case disposed:
			p.reportFor(t, err)
			err = nil
		case unwinding:
			t.Refuse(err)
		case err == nil:
			err = discard(p, t)
		}
	}()
	catcher.Protect(&crash, func() { err = p.policy(p, Task{t}) })
	unwinding = false
	return err
}

// dispose lets a built-in policy act on t. If that fails, t is again the calling policy's.
func dispose(p *Pool, t Task, act func(*Pool, *task.Task) error) error {
	if t.t == nil || poolOf(t.t) != p || !t.t.Claim() {
		return errNotRejected
	}
	err := act(p, t.t)
	// If the policy has returned meanwhile, leaving this call on another goroutine, its submitter got nil.
	if err != nil && !t.t.Unclaim() && discard(p, t.t) != nil {
		t.t.Refuse(err)
	}
	return err
}

var errNotRejected = invalid("task is not this policy's to dispose of; want the pool and task of a call in progress, once")

// keep accepts t, and makes the caller its owner and a guest.
func keep(p *Pool, t *task.Task) error {
	p.lock()
	defer p.unlock()
	err := p.acceptLocked(item{Task: t}, task.Keep)
	if err == nil {
		p.guests++
	}
	return err
}

func discard(p *Pool, t *task.Task) error {
	p.lock()
	if err := p.acceptLocked(item{Task: t}, task.Keep); err != nil {
		p.unlock()
		return err
	}
	p.dropAndUnlock(ErrDiscarded, item{Task: t})
	return nil
}

func runOnSubmitter(p *Pool, t *task.Task) error {
	submitter := p.submitterOf(t)
	if err := p.lockWithTurn(t); err != nil {
		return err
	}
	if err := p.acceptLocked(item{Task: t}, task.Keep); err != nil {
		p.unlock()
		return err
	}
	guest := p.seatGuestLocked(t)
	p.spendTurnLocked(false)
	p.beginLocked(guest, item{Task: t}, governor.Outside)
	p.unlock()
	if t.Depth = submittersDepth; !stack.Deep() {
		p.runAsGuest(guest, func() {
			if t.SubmitterHasLabels() { // Otherwise those that the goroutine has could not be put back.
				defer t.ReturnLabels(t.Parent())
				t.WearLabels()
			}
			t.Run(p.siteBeneath(submitter))
		})
		return nil
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		p.runAsGuest(guest, func() {
			t.WearLabels()
			t.Run(p.newSite())
		})
	}()
	<-done
	return nil
}

// lockWithTurn takes the lock once there is a turn for t, which its submitter is to run. If it returns an error,
// the submitter has given up and does not hold the lock.
func (p *Pool) lockWithTurn(t *task.Task) error {
	if p.lock(); p.throttle == nil {
		return nil
	}
	asker := &throttle.Asker{Signal: task.NewSignal(), HasTask: true}
	p.throttle.Ask(asker)
	p.totals.blocked.Add(1)
	p.unlock()
	err := (*host)(p).AwaitRoom(t, task.Wait{Over: asker.Granted, Signal: asker.Signal})
	p.lock()
	p.totals.blocked.Add(-1)
	if p.throttle.Collect(asker); err != nil {
		p.unlock()
	}
	return err
}

// siteBeneath returns the site of the calling goroutine, which may be that of submitter. That may be nil.
func (p *Pool) siteBeneath(submitter *task.Task) *task.Site {
	if submitter != nil && p.hasSites() {
		if site := submitter.SharedSite(); site != nil {
			return site
		}
	}
	return p.newSite()
}

// A submitter on the fast path can take the room that displace has made. It then tries again, this often.
const maxEvictions = 4

func displace(p *Pool, t *task.Task) error {
	var room [maxEvictions + 1]item
	victims, it := room[:0], item{Task: t}
	p.lock()
	p.serveBlockedLocked() // They came first.
	err := p.acceptLocked(it, task.Try)
	for tries := 0; task.IsNoRoom(err) && !t.Shed() && tries < maxEvictions; tries++ {
		victim := p.backlog.Evict(t)
		victims = append(victims, victim)
		jitter.Point()
		if err = p.acceptLocked(it, task.Try); victim.None() || !p.backlog.HasFastPath() {
			break
		}
	}
	if task.IsNoRoom(err) {
		victims, err = append(victims, it), p.acceptLocked(it, task.Keep)
	}
	p.dropAndUnlock(ErrDiscarded, victims...)
	return err
}

// A blockedItem is that of a submitter that waits for room. It has not been accepted.
type blockedItem struct {
	item
	arrival uint64
	since   time.Duration
	helper  bool // This says that the submitter would rather be refused than miss its deadline.
}

// A task that resubmits itself to a full pool would otherwise never let its ancestors go on.
const maxBlockedDepth = 10_000

// waitForRoomAsHelper is waitForRoom for a task that does not meet the policy, and has just found no room.
func (p *Pool) waitForRoomAsHelper(it item, until *task.Task) error {
	err := p.unlessDoomedToMiss(it.Task, task.ErrNoRoom)
	if task.IsNoRoom(err) {
		err = p.waitForRoom(blockedItem{item: it, helper: true}, until)
	}
	if err != nil && !task.IsNoRoom(err) {
		(*host)(p).GaveUp(err)
	}
	return err
}

// unlessDoomedToMiss returns err, the pool's answer to a helper's task. If that task was shed for its deadline,
// the helper is refused instead of waiting for room. It needs no lock.
func (p *Pool) unlessDoomedToMiss(t *task.Task, err error) error {
	if task.IsNoRoom(err) && t.Shed() && t.Order().Deadline != shed.NoDeadline {
		return p.refuseLate(t)
	}
	return err
}

// waitForRoom accepts an item once the pool has room for it, or a wait runs it.
// If until is not nil, it gives up with task.ErrNoRoom when that task settles.
func (p *Pool) waitForRoom(b blockedItem, until *task.Task) error {
	t := b.Task
	if t != nil {
		if submitter := p.submitterOf(t); submitter != nil && submitter.Depth == maxBlockedDepth {
			return p.execute(b.item, task.Overflow)
		}
	}
	b.arrival, b.since = p.backlog.Arrival(), p.glance()
	return p.blocked.Wait(t, b, func(w task.Wait) error {
		if t != nil {
			t.Announce()
			w.Wanted = only(t)
		}
		if until == nil {
			return (*host)(p).AwaitRoom(t, w)
		}
		answered := w.Over
		w.Over = func() bool { return answered() || until.Settled() }
		w.Wanted = func(yield func(*task.Task) bool) { _ = yield(until) && yield(t) }
		defer until.Listen(w.Signal).Cancel()
		if err := (*host)(p).AwaitRoom(t, w); err != nil {
			return err
		}
		return task.ErrNoRoom // This counts only if there is no answer.
	})
}

func (p *Pool) serveBlockedLocked() bool { return p.blocked.Len() > 0 && p.serveWaitListLocked() }

func (p *Pool) serveWaitListLocked() bool {
	// Where submitters wait because they were shed, the newest has the best chance of being on time.
	served := false
	for p.blocked.Len() > 1 && p.blocked.First().Value.Task.Shed() && p.blocked.Try(p.blocked.Last(), p.admitLocked) {
		served = true
	}
	return p.blocked.Serve(p.backlog.Store.Selective, p.admitLocked) || served
}

func (p *Pool) admitLocked(b blockedItem) error {
	err := p.acceptLocked(p.datedLocked(b.item, b.since), task.Try)
	if b.helper {
		return p.unlessDoomedToMiss(b.Task, err)
	}
	return err
}

// takeBlockedLocked accepts the item of a blocked submitter, for a caller that runs it at once.
func (p *Pool) takeBlockedLocked(w *waitlist.Waiter[blockedItem]) (taken bool) {
	p.blocked.Try(w, func(b blockedItem) error {
		err := p.acceptLocked(b.item, task.Keep)
		taken = err == nil
		return err
	})
	return taken
}

// takeOverdueLocked gives a free worker the item of a blocked submitter, if that has waited longer than the overflow.
// A synchronous queue has room only while a worker is idle, and a busy overflow would never let one be.
func (p *Pool) takeOverdueLocked() item {
	if w := p.blocked.First(); w != nil && p.backlog.OverflowIsNext(w.Value.arrival) {
		if it := w.Value.item; p.takeBlockedLocked(w) {
			return it
		}
	}
	return item{}
}

// datedLocked returns an item that has waited for room since the given time, in a form that the backlog will not take for new.
// That may cost an allocation, so a short wait is forgotten.
func (p *Pool) datedLocked(it item, since time.Duration) item {
	if it.Task != nil && it.Task.Order().Dated || p.glance()-since <= 2*alarm.Grain {
		return it
	}
	t := p.taskOf(it)
	t.EditOrder().Date(since)
	return item{Task: t}
}
