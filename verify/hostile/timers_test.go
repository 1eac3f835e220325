package hostile

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// Tasks take no time on the fake clock, so each must start at the very instant at which it is due.
// One that a later timer or call sets going is late, and fails the round.

const horizon = 4 // ticks within which a round's calls are made, and its longest delay

func scheduled(rng *rand.Rand) shape {
	s := blocking(rng)
	s.scheduled = true
	return s
}

func (r *rig) someTicks() time.Duration { return time.Duration(r.rng.IntN(horizon)) * tick }

// later returns a script that takes the steps at some tick.
func (r *rig) later(steps ...func()) script {
	pause := r.someTicks()
	return append(script{func() { time.Sleep(pause) }}, steps...)
}

// mustStartAt fails the round unless e starts at the time that due then holds.
func (e *entry) mustStartAt(due *time.Time) {
	e.during = func(context.Context) {
		if off := time.Since(*due); off != 0 && !e.ranLoose.Load() {
			e.rig.errorf("task %d started %v after it was due", e.id, off)
		}
	}
}

func TestDelayedTasksStartOnTime(t *testing.T) {
	inRounds(t, 1500, scheduled, func(r *rig) {
		scripts := []script{r.later(r.maybeShutdown()...)}
		for _, e := range r.newEntries(1+r.rng.IntN(6), nil, mostlySuccess...) {
			var due time.Time
			e.mustStartAt(&due)
			delay, submit := r.someTicks(), rounds.Pick(r.rng, e.anyWay(), nil, nil)
			scripts = append(scripts, r.later(func() {
				if due = time.Now(); submit != nil {
					_ = submit()
					return
				}
				due = due.Add(delay)
				_ = e.submitAfter(delay)
			}))
			switch r.rng.IntN(6) {
			case 0:
				scripts = append(scripts, r.later(e.cancelFuture))
			case 1:
				e.ctx, e.cancel = context.WithCancel(context.Background())
				scripts = append(scripts, r.later(e.cancel))
			}
		}
		r.race(scripts...)
		time.Sleep(2 * horizon * tick)
	})
}

// A waiter that holds the only worker must be told when the awaited task falls due.
func TestTaskAwaitsDelayedTask(t *testing.T) {
	inRounds(t, 600, governed(scheduled), func(r *rig) {
		var scripts []script
		for _, parent := range r.newEntries(r.max, nil, succeeds) {
			child, delay, pause := r.newEntry(succeeds), r.someTicks(), r.someTicks()
			parent.during = func(ctx context.Context) {
				var f *executor.Future[int]
				_ = child.send(func() (err error) {
					f, err = executor.SubmitAfter(ctx, r.scheduler, delay, child.run)
					return err
				})
				time.Sleep(pause)
				parent.wait(func() { child.checkResult(f.Get(ctx)) })
			}
			scripts = append(scripts, script{func() { _ = parent.submit() }})
		}
		r.race(scripts...)
		if time.Sleep(time.Duration(r.max) * horizon * tick); r.verdicts != nil || r.autoSize {
			time.Sleep(time.Hour) // The parents may have started late.
		}
	})
}

func TestPeriodicJobsKeepTimeAndEnd(t *testing.T) {
	inRounds(t, 1000, scheduled, func(r *rig) {
		start := time.Now()
		scripts := []script{r.later(r.maybeShutdown()...)}
		var checks []func()
		for range 1 + r.rng.IntN(3) {
			// A run at each tick has its entry, and one more shows a job that outlives its end.
			runs := r.newUntold(horizon + 1)
			var count atomic.Int32
			ctx, cancel := context.WithCancel(context.Background())
			schedule := rounds.Pick(r.rng, r.scheduler.ScheduleAtFixedRate, r.scheduler.ScheduleWithFixedDelay)
			job, err := schedule(ctx, 0, tick, func(ctx context.Context) error {
				if r.runningLoose.Load() {
					return nil
				}
				n := int(count.Add(1)) - 1
				if at := time.Since(start); at != time.Duration(n)*tick || n >= horizon {
					r.errorf("run %d of a job started at %v", n, at)
				}
				return runs[min(n, horizon)].runForError(ctx)
			})
			r.must(err == nil, "scheduling failed: %v", err)

			var endedAt time.Duration
			end := rounds.Pick(r.rng, cancel, func() { job.Cancel() })
			scripts = append(scripts, r.later(end, func() {
				endedAt = time.Since(start)
				<-job.Done()
				r.noneOutlives(runs)
				if time.Since(start) != endedAt {
					r.errorf("a job that was cancelled at %v ended at %v", endedAt, time.Since(start))
				}
			}))
			checks = append(checks, func() {
				cancel()
				r.must(r.explains(ctx, nil, job.Err()), "a job ended with %v", job.Err())
				r.must(r.closing.Load() || time.Duration(count.Load())*tick >= endedAt, "a job missed a run before %v", endedAt)
			})
		}
		r.race(scripts...)
		time.Sleep((horizon + 1) * tick)
		r.idle()
		for _, check := range checks {
			check()
		}
	})
}
