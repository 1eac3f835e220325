package hostile

import (
	"context"
	"testing/synctest"
	"time"

	"github.com/executor/executor"
)

// silence waits until nothing moves. Stats takes the pool's lock, and releasing that does whatever
// was left undone; so the figures must be the same a second time.
func (r *rig) silence() executor.Stats {
	r.t.Helper()
	synctest.Wait()
	sum, actors, inCall, turns := r.tally(), r.actors.Load(), r.throttle.inCall.Load(), r.throttle.turns.Load()
	s := r.pool.Stats()
	synctest.Wait()
	r.must(sum == r.tally() && actors == r.actors.Load() && s == r.pool.Stats(),
		"the pool was stuck until the next call, with\nledger: %+v\nstats: %+v\nand then had", sum, s)
	r.must(inCall == r.throttle.inCall.Load() && turns == r.throttle.turns.Load(), "the throttle was not called until the next call of the pool")
	r.must(!r.t.Failed(), "the round has failed")
	r.must(s.Limit == s.Max || r.autoSize && max(s.Core, 1) <= s.Limit && s.Limit < s.Max, "the limit is out of bounds")
	return s
}

// rest waits until the pool has done all that it can, and checks what holds of any pool then.
func (r *rig) rest() executor.Stats {
	r.t.Helper()
	s := r.outlastGovernor()
	sum := r.tally()
	onCallers, running, waits := uint64(r.onCallers.Load()), int(r.running.Load()), int(r.waits.Load())
	if r.outage.lasting { // a worker that is not yet set up is active, but has no task
		s.Active -= s.Workers - int(r.setUps.Load()-r.cleanUps.Load())
	}
	r.must(running <= s.Active && s.Active <= running+waits, "%d tasks are running on workers, beside %d waits", running, waits)
	r.must(s.Idle == 0 || s.Workers <= s.Max, "a worker above the maximum is idle")
	r.must(s.Idle == 0 || r.keepAlive > 0 || s.Workers <= r.floor(s), "a worker outlived a keep-alive of 0")
	r.must(s.Completed == sum.completed && s.Panicked == sum.crashed, "Completed or Panicked differs from the ledger")
	r.must(s.Accepted == s.Completed+s.Discarded+s.Canceled+uint64(s.Queued+s.Delayed)+sum.running, "the totals do not add up")
	r.must(s.Discarded == 0 || r.mayDiscard(), "the policy does not discard")
	if sum.untold == 0 && waits == 0 {
		r.must(s.Accepted == sum.accepted+onCallers, "Accepted differs from the ledger")
		r.must(uint64(s.Blocked) == sum.pending-onCallers, "Blocked differs from the ledger")
		// A submitter that gives up while it waits for room counts; one whose context had ended does not.
		r.must(s.Rejected-r.rejections.Load() <= r.withdrawals.Load(), "submitters saw %d rejections", r.rejections.Load())
	}
	if r.hooks {
		r.must(r.after.Load() == s.Completed && r.before.Load() == s.Completed+sum.running &&
			r.dropped.Load() == s.Discarded+s.Canceled,
			"hooks ran %d times before, %d after and %d for a drop", r.before.Load(), r.after.Load(), r.dropped.Load())
	}
	if r.setup && !r.outage.lasting {
		standIns := int(r.setUps.Load()-r.cleanUps.Load()) - s.Workers
		r.must(0 <= standIns && standIns <= waits, "%d set-ups, %d clean-ups", r.setUps.Load(), r.cleanUps.Load())
	}
	r.must(!r.closed.Load() || s.Blocked <= waits, "a submitter is blocked after shutdown")
	r.must(!r.stopped.Load() || s.Queued+s.Delayed == 0, "a task waits after ShutdownNow")
	if r.closed.Load() && s.Active+s.Queued+s.Delayed == 0 && onCallers == 0 {
		r.must(s.State == executor.StateTerminated && s.Workers == 0 && r.terminated.Load() == 1, "the pool has not terminated, once")
	} else {
		r.must(s.State <= executor.StateStop && r.terminated.Load() == 0, "the pool has terminated early")
	}
	return s
}

// floor returns how many workers may stay idle for ever.
func (r *rig) floor(s executor.Stats) int {
	if r.coreTimeout {
		return 0
	}
	return s.Core
}

// runLoose runs the detached tasks one at a time, while no other task does.
func (r *rig) runLoose() {
	r.runningLoose.Store(true)
	defer r.runningLoose.Store(false)
	for _, run := range r.loose {
		go run() // it may call Goexit
		synctest.Wait()
	}
	r.loose = nil
}

// idle waits for silence, when every caller must have returned and every task ended.
func (r *rig) idle() executor.Stats {
	r.t.Helper()
	s := r.rest()
	r.must(r.actors.Load() == 0, "%d callers are blocked for good", r.actors.Load())
	r.must(s.Active+s.Queued+s.Blocked+s.Delayed == 0, "the pool is not idle")
	for _, e := range r.entries {
		if e.runs.Load() > 0 {
			r.must(e.answer.Load() != refused && !e.prevented.Load(), "task %d ran, though it was refused or cancelled", e.id)
		} else if e.answer.Load() == accepted {
			r.must(e.isExcused() || r.mayDiscard() || r.mayGiveUp() || r.stopping.Load(), "task %d was lost", e.id)
		}
	}
	return s
}

// finish ends the pool, if the round has not, and balances the books.
func (r *rig) finish() {
	s := r.idle()
	if !r.closed.Load() && r.rng.IntN(2) == 0 {
		time.Sleep(r.keepAlive)
		s = r.rest()
		r.must(s.Workers <= r.floor(s), "a worker outlived the keep-alive")
	}
	r.race(script{r.shutDown})
	r.idle()
	r.runLoose()
	s = r.idle()

	sum, crashes := r.tally(), r.outage.exits.Load()+r.throttle.exits.Load()
	for _, e := range r.entries {
		if f := e.future.Load(); f != nil {
			r.must(isClosed(f.Done()), "the future of task %d never settled", e.id)
			e.get(context.Background())
		}
		if e.runs.Load() > 0 && e.ending >= panics {
			crashes++
		}
	}
	r.must(r.crashReports.Load() == crashes, "the error handler heard of %d crashes out of %d", r.crashReports.Load(), crashes)
	if r.policy != detach && !r.scheduled {
		r.must(sum.loose == r.handedBack.Load() || r.forkedByCall.Load(), "ShutdownNow handed back %d tasks", r.handedBack.Load())
		r.must(s.Canceled >= sum.prevented+sum.loose, "Canceled is too low")
	}
}
