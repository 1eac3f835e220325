package executor

import (
	"context"
	"fmt"
	"runtime/pprof"
	"time"

	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/throttle"
)

// Throttling.
//
// In a pool with a throttle, no task is handed to a worker. Each waits in the backlog until a worker that looks for
// it finds a turn too. One goroutine earns the turns, and lives only while there is a place for the task of the next:
// turns that were earned sooner would be spent in a burst.

// throttling is the state of a pool's throttle. The pool's lock guards it.
type throttling struct {
	throttle.Turns
	cancel    context.CancelCauseFunc // This is set while the goroutine that earns turns is there.
	callBegan time.Duration

	backoff, retryAt time.Duration // These belong to that goroutine.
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
		ctx, th.cancel = context.WithCancelCause(p.tasks.Labels)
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
	pprof.SetGoroutineLabels(ctx) // This sheds those of whoever happened to start the goroutine.
	if pause := th.retryAt - p.now(); pause > 0 {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	wanted := func() bool {
		p.lock()
		defer p.unlock()
		return p.wantsTurnLocked() && ctx.Err() == nil
	}
	for wanted() && p.callThrottle(ctx) {
		p.lock()
		th.Earn(p.readClockLocked() - th.callBegan)
		th.callBegan = p.lastRead
		p.unlock() // This may put the turn to use.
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
			p.report(fmt.Errorf("waiting for the throttle: %w", cause))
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
