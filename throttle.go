package executor

import (
	"context"
	"fmt"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/throttle"
)

// Throttling.
//
// In a pool with a throttle, no task is handed to a worker. Each waits in the backlog until a worker that looks for
// it finds a turn too. One goroutine earns the turns, and lives only while there is a place for the task of the next:
// turns that were earned sooner would be spent in a burst.

// WithThrottle makes each start wait for one call of wait to return nil. The Wait method of a rate.Limiter fits, and
// a wait that blocks pauses the pool. Meanwhile tasks stay in the queue, hold no worker and can be cancelled.
//
// The pool makes one call at a time, and only while a task is waiting. If that task never starts, the next one has
// the benefit of the call. The context ends on [Pool.ShutdownNow], or after [Pool.Shutdown] once no task is left, and
// the pool terminates only when the call has returned. An error or panic goes to the error handler, and the call is
// made again after a pause that doubles from 10 ms to 5 s.
func WithThrottle(wait func(context.Context) error) Option {
	return option(required(wait != nil, "throttle"), func(c *config) { c.throttleWait = wait })
}

// throttling is the state of a pool's throttle. The pool's lock guards it.
type throttling struct {
	throttle.Turns
	cancel    context.CancelCauseFunc // This is set while the goroutine that earns turns is there.
	callBegan time.Duration

	backoff, retryAt time.Duration // These belong to that goroutine.
}

// hasPlaceLocked reports whether a worker is idle or would be started, and the limit would let it run a task.
func (p *Pool) hasPlaceLocked() bool {
	return p.vacanciesLocked() > 0 && (p.crew.Idle() > 0 || p.lacksWorkersLocked())
}

// turnsLocked returns how many tasks the throttle would let start, if there is one.
func (p *Pool) turnsLocked() int {
	if p.throttle == nil {
		return maxWorkers
	}
	return p.throttle.Unspent()
}

func (p *Pool) spendTurnLocked(byWorker bool) {
	if p.throttle != nil {
		p.throttle.Spend(byWorker)
	}
}

func (p *Pool) refundTurnLocked() {
	if p.throttle != nil {
		p.throttle.Refund()
	}
}

func (p *Pool) throttleGapLocked() time.Duration {
	gap := max(p.throttle.Gap(), 1)
	if p.throttle.cancel != nil {
		gap = max(gap, p.readClockLocked()-p.throttle.callBegan)
	}
	return gap
}

// startableLocked returns how many tasks workers could start, given the turns.
func (p *Pool) startableLocked() int {
	// No worker is started for tasks that those with a failing set-up would have, so a wait must be able to run them.
	if !p.hasPlaceLocked() || p.crew.Idle() == 0 && p.backlog.RunnableLen() <= p.crew.Count(crew.Failing) {
		return 0
	}
	return min(p.backlog.RunnableLen(), max(p.crew.Idle(), 1), p.vacanciesLocked())
}

func (p *Pool) wantsTurnLocked() bool {
	return p.State() < StateStop && p.throttle.Wanted(p.startableLocked(), p.backlog.RunnableLen()+p.blocked.Len() > 0)
}

// balanceThrottleLocked is balanceLocked for the throttle.
func (p *Pool) balanceThrottleLocked() bool {
	switch th := p.throttle; {
	case th.Grant(p.startableLocked()):
		return true
	case th.cancel == nil && p.wantsTurnLocked():
		var ctx context.Context
		ctx, th.cancel = context.WithCancelCause(p.labeled(context.Background()))
		th.callBegan = p.readClockLocked()
		seat := new(crew.Seat) // This holds off termination, but not WaitIdle.
		p.seats.PushBack(&seat.Node, seat)
		go p.earnTurns(ctx, seat)
	case th.cancel == nil:
	case p.State() >= StateStop:
		th.cancel(ErrStopped)
	case p.State() == StateShutdown && p.backlog.Idle() && p.backlog.Len(backlog.Delayed) == 0 && !p.wantsTurnLocked():
		th.cancel(ErrShutdown)
	}
	return false
}

// earnTurns returns when no turn is wanted, or after a call that fails. Balancing then starts it afresh if need be.
func (p *Pool) earnTurns(ctx context.Context, seat *crew.Seat) {
	th := p.throttle
	defer func() {
		panics.StayFatal(recover())
		p.lock()
		th.cancel(nil)
		th.cancel = nil
		p.vacateAndUnlock(seat)
	}()
	if pause := th.retryAt - p.now(); pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	for earned := false; ; earned = true {
		p.lock()
		if earned {
			th.Earn(p.readClockLocked() - th.callBegan)
			th.callBegan = p.lastRead
			p.unlock() // This may put the turn to use.
			p.lock()
		}
		wanted := p.wantsTurnLocked() && ctx.Err() == nil
		if p.unlock(); !wanted || !p.callThrottle(ctx) {
			return
		}
	}
}

// callThrottle reports whether the user's function returned nil.
func (p *Pool) callThrottle(ctx context.Context) bool {
	var crash, err error
	defer func() {
		if crash != nil {
			err = crash
		}
		cause, silent := panics.Unsilence(err)
		if err == nil || crash == nil && ctx.Err() != nil {
			p.throttle.backoff = 0
			return
		}
		p.throttle.backoff = nextBackoff(p.throttle.backoff)
		if p.throttle.retryAt = p.now() + p.throttle.backoff; !silent {
			p.report(fmt.Errorf("executor: waiting for the throttle: %w", cause))
		}
	}()
	catcher.Protect(&crash, func() { err = p.throttleWait(ctx) })
	return crash == nil && err == nil
}

// queueThrottledLocked is placeLocked for a pool with a throttle. Where another pool would hand the item to a worker
// though the queue is full, this one lets it wait beside the queue, one at a time.
func (p *Pool) queueThrottledLocked(it item, shed bool) bool {
	switch {
	case !shed && p.backlog.Offer(it):
		return true
	case shed && p.backlog.RunnableLen() > 0: // One more worker would not bring its turn nearer.
		return false
	case p.vacanciesLocked() <= 0 || p.backlog.HasOverflow() || p.backlog.RunnableLen() > 0 && p.hasPlaceLocked():
		return false
	}
	p.backlog.Put(p.taskOf(it), backlog.Overflow)
	return true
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

// hasTurnLocked reports whether the throttle, if there is one, would let the wait run a task. If not, it asks.
func (l *lending) hasTurnLocked() bool {
	p := l.pool
	if p.throttle == nil || p.throttle.Unspent() > 0 && p.startableLocked() == 0 {
		return true
	}
	if l.listening {
		l.asker = &throttle.Asker{Signal: l.Signal}
		p.throttle.Ask(l.asker)
	}
	return false
}

func (l *lending) stopAskingLocked() {
	if l.asker != nil {
		l.pool.throttle.Collect(l.asker)
		l.asker = nil
	}
}
