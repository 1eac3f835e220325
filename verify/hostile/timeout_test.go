package hostile

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// A task submits just as its time runs out. The submission is refused, or else the child is free of the limit.
func TestTimeoutRacesSubmission(t *testing.T) {
	inRounds(t, 200, ample, func(r *rig) {
		type key struct{}
		for range 1 + r.rng.IntN(3) {
			parent, child := r.newEntries(1, make(chan struct{}), succeeds)[0], r.newEntry(succeeds)
			wraps, yields := r.rng.IntN(2) == 0, r.rng.IntN(4)
			child.answer.Store(untold)
			child.during = func(ctx context.Context) {
				time.Sleep(tick)
				if _, limited := ctx.Deadline(); limited || ctx.Err() != nil {
					r.errorf("task %d has the time limit of its submitter: %v", child.id, ctx.Err())
				}
			}
			parent.during = func(ctx context.Context) {
				if wraps {
					ctx = context.WithValue(ctx, key{}, true)
				}
				time.Sleep(tick)
				rounds.Yield(yields)
				switch _, err := executor.Submit(ctx, r.pool, child.run); {
				case err == nil:
					child.input = child.id
					child.answer.Store(accepted)
				case !errors.Is(err, context.DeadlineExceeded):
					r.errorf("task %d was refused with %v", child.id, err)
				}
			}
			r.race(script{func() { _ = parent.submit(executor.Timeout(tick)) }})
		}
		r.outlastPauses()
	})
}

// The children hold for ever, on workers, in the waiter's place or in the queue. Only the waiter's limit can end them.
func TestTimeoutEndsWhatHelpersWaitFor(t *testing.T) {
	inRounds(t, 300, governed(lending), func(r *rig) {
		fork := rounds.Pick(r.rng, append(r.helperForks(), r.forkByCall)...)
		r.racing.Store(true)
		var scripts []script
		for range 1 + r.rng.IntN(r.max) {
			parent, children := r.newEntry(succeeds), r.newChildren(0, nil)
			lead := rounds.Pick(r.rng, 0, 0, tick)
			for _, e := range children {
				e.gate = make(chan struct{})
			}
			parent.during = func(ctx context.Context) {
				time.Sleep(lead)
				parent.wait(func() { _ = fork(ctx, children) })
				if r.noneOutlives(children); !errors.Is(ctx.Err(), context.DeadlineExceeded) {
					r.errorf("the wait of task %d ended with its context at %v", parent.id, ctx.Err())
				}
			}
			scripts = append(scripts, script{func() { _ = parent.submit(executor.Timeout(tick)) }})
		}
		r.race(scripts...)
		r.outlastPauses()
	})
}
