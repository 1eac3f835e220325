package executor

import (
	"context"
	"time"
)

// A ScheduledPool is a [Pool] that can also start tasks later, once or repeatedly. Delayed tasks never
// start early, start in order of due time, and once due are never rejected or discarded.
// A negative delay is 0. Pass the embedded Pool to [Submit], [NewGroup] and the other helpers.
//
// [Pool.Shutdown] ends periodic jobs and lets one-shot tasks run when they are due,
// unless the pool has [WithCancelDelayedOnShutdown].
type ScheduledPool struct {
	*Pool
	_ struct{}
}

// A Calendar gives the times at which a job runs. A schedule from github.com/robfig/cron fits.
type Calendar interface {
	// Next returns the first time after the given one, or the zero time if there is none.
	Next(time.Time) time.Time
}

func (s *ScheduledPool) pool() *Pool {
	if s == nil {
		return nil
	}
	return s.Pool
}

// SubmitAfter is [Submit] for a task that starts no earlier than delay from now.
func SubmitAfter[T any](ctx context.Context, s *ScheduledPool, delay time.Duration, fn func(context.Context) (T, error)) (*Future[T], error) {
	if err := s.pool().check(ctx, fn != nil); err != nil {
		return nil, err
	}
	f := newDetailedBody(s.Pool, Future[T]{fn: fn}, nil)
	if err := s.submitAfter(ctx, &f.task, delay); err != nil {
		return nil, err
	}
	return f, nil
}

// Schedule runs fn once, no earlier than delay from now. Its error goes to the error handler and to [Job.Err].
func (s *ScheduledPool) Schedule(ctx context.Context, delay time.Duration, fn func(context.Context) error) (*Job, error) {
	if err := s.pool().check(ctx, fn != nil); err != nil {
		return nil, err
	}
	j := newDetailedBody(s.Pool, Job{}, nil)
	j.fn = fn
	if err := s.submitAfter(ctx, &j.task, delay); err != nil {
		return nil, err
	}
	return j, nil
}

func (s *ScheduledPool) submitAfter(ctx context.Context, t *task, delay time.Duration) error {
	if err := t.init(ctx); err != nil {
		return err
	}
	now := s.now()
	return s.countRefusal(t.enter(func() error { return t.delay(later(now, delay), now) }))
}

// ScheduleAtFixedRate runs fn at initial from now, and every period after that. Runs never overlap:
// when they fall behind, one starts at once and the other missed ones are skipped.
// An error or panic goes to the error handler, and the job goes on.
func (s *ScheduledPool) ScheduleAtFixedRate(ctx context.Context, initial, period time.Duration, fn func(context.Context) error) (*Job, error) {
	return s.repeatEvery(ctx, initial, period, fn, func(last *jobRun) (time.Duration, bool, error) {
		onGrid := func(at time.Duration) time.Duration { return at - (at-last.read().since)%period }
		return max(later(onGrid(last.started), period), onGrid(s.now())), true, nil
	})
}

// ScheduleWithFixedDelay runs fn at initial from now, and again delay after the end of each run.
// An error or panic goes to the error handler, and the job goes on.
func (s *ScheduledPool) ScheduleWithFixedDelay(ctx context.Context, initial, delay time.Duration, fn func(context.Context) error) (*Job, error) {
	return s.repeatEvery(ctx, initial, delay, fn, func(*jobRun) (time.Duration, bool, error) {
		return later(s.now(), delay), true, nil
	})
}

func (s *ScheduledPool) repeatEvery(ctx context.Context, initial, period time.Duration, fn func(context.Context) error, next plan) (*Job, error) {
	if period <= 0 {
		return nil, invalid("period is %v, want more than 0", period)
	}
	return s.repeat(ctx, fn, func(last *jobRun) (time.Duration, bool, error) {
		if last == nil {
			return later(s.now(), initial), true, nil
		}
		return next(last)
	})
}

// ScheduleOn runs fn at the times that the calendar gives, asking for the next after each run. It never
// runs twice for one time. The job ends with a nil [Job.Err] at the zero time, and with [ErrInvalid] if the
// calendar does not advance. An error or panic of fn goes to the error handler, and the job goes on.
//
// The wait for each time is measured on the monotonic clock, so setting the wall clock does not move it.
func (s *ScheduledPool) ScheduleOn(ctx context.Context, when Calendar, fn func(context.Context) error) (*Job, error) {
	if when == nil {
		return nil, invalid("calendar is nil, want one with a Next method")
	}
	var previous time.Time
	return s.repeat(ctx, fn, func(*jobRun) (time.Duration, bool, error) {
		from := time.Now()
		if from.Before(previous) { // the wall clock has been set back
			from = previous
		}
		next := when.Next(from)
		if !next.IsZero() && !next.After(previous) {
			next = when.Next(from.Add(time.Nanosecond))
		}
		if next.IsZero() {
			return 0, false, nil
		}
		if !next.After(previous) {
			return 0, false, invalid("calendar gave %v after %v, want a later time or the zero time", next, previous)
		}
		previous = next
		delay := time.Until(next) // before the pool's clock, so that the run cannot be early
		return later(s.now(), delay), true, nil
	})
}

// takeEndedByShutdownLocked removes the waiting tasks that a shutdown does not wait for.
func (p *Pool) takeEndedByShutdownLocked() (ended []*task) {
	p.promoteDueLocked()
	for _, where := range [...]place{inReserve, inLane, inDelay} {
		for _, t := range p.treeOf(where).All() {
			if _, periodic := t.body.(*jobRun); periodic || where == inDelay && p.cancelDelayed {
				ended = append(ended, t)
			}
		}
	}
	for _, t := range ended {
		p.removeLocked(t)
	}
	return ended
}
