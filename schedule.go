package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/calendar"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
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

// NewScheduled returns [NewFixed] with a delay queue, for tasks that start later or repeat.
func NewScheduled(n int, opts ...Option) (*ScheduledPool, error) {
	p, err := newDelayingPool(n, opts)
	if err != nil {
		return nil, err
	}
	return &ScheduledPool{Pool: p}, nil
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
func SubmitAfter[T any](ctx context.Context, s *ScheduledPool, delay time.Duration, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	if err := s.pool().check(ctx, fn != nil, opts...); err != nil {
		return nil, err
	}
	f := new(Future[T])
	if err := (*host)(s.Pool).SubmitAfter(s.Pool.newTask(ctx, task.Delayed, fn, futureTask[T]{fn: fn}, opts).settling(f), delay); err != nil {
		return nil, err
	}
	return f, nil
}

// Schedule runs fn once, no earlier than delay from now. Its error goes to [Job.Err], and to the error handler
// unless it only says that the run's context has ended.
func (s *ScheduledPool) Schedule(ctx context.Context, delay time.Duration, fn func(context.Context) error, opts ...TaskOption) (*Job, error) {
	if err := s.pool().check(ctx, fn != nil, opts...); err != nil {
		return nil, err
	}
	j := new(Job)
	if err := (*host)(s.Pool).SubmitAfter(s.Pool.newTask(ctx, task.Delayed, fn, oneShot{fn: fn}, opts).settling(&j.once), delay); err != nil {
		return nil, err
	}
	return j, nil
}

// ScheduleAtFixedRate runs fn at initial from now, and every period after that. Runs never overlap:
// when they fall behind, one starts at once and the other missed ones are skipped.
// An error or panic goes to the error handler as for [ScheduledPool.Schedule], and the job goes on.
func (s *ScheduledPool) ScheduleAtFixedRate(ctx context.Context, initial, period time.Duration, fn func(context.Context) error, opts ...TaskOption) (*Job, error) {
	return s.repeatEvery(ctx, initial, period, fn, opts, func(last *jobRun) time.Duration {
		onGrid := func(at time.Duration) time.Duration { return at - (at-last.Order().Since)%period }
		return max(alarm.Later(onGrid(max(last.started, last.Order().Since)), period), onGrid(s.now()))
	})
}

// ScheduleWithFixedDelay runs fn at initial from now, and again delay after the end of each run.
// An error or panic goes to the error handler as for [ScheduledPool.Schedule], and the job goes on.
func (s *ScheduledPool) ScheduleWithFixedDelay(ctx context.Context, initial, delay time.Duration, fn func(context.Context) error, opts ...TaskOption) (*Job, error) {
	return s.repeatEvery(ctx, initial, delay, fn, opts, func(*jobRun) time.Duration { return alarm.Later(s.now(), delay) })
}

func (s *ScheduledPool) repeatEvery(ctx context.Context, initial, period time.Duration, fn func(context.Context) error, opts []TaskOption, next func(last *jobRun) time.Duration) (*Job, error) {
	if period <= 0 {
		return nil, invalid("period is %v, want more than 0", period)
	}
	return s.repeat(ctx, fn, opts, func(last *jobRun) (appointment, error) {
		if last == nil {
			return appointment{due: alarm.Later(s.now(), initial)}, nil
		}
		return appointment{due: next(last)}, nil
	})
}

// ScheduleOn runs fn at the times that the calendar gives, asking for the next after each run. The job ends with a
// nil [Job.Err] at the zero time, and with [ErrInvalid] if the calendar does not advance.
// An error or panic of fn goes to the error handler as for [ScheduledPool.Schedule], and the job goes on.
//
// The times are those of the wall clock, which is read every 30 s while the job waits. So a run is never early, and is
// at most that late after the machine has slept or its clock was set. When the clock has been set back, the waiting
// run is cancelled and the calendar is asked again. The job never runs twice for one of its last 64 times.
func (s *ScheduledPool) ScheduleOn(ctx context.Context, when Calendar, fn func(context.Context) error, opts ...TaskOption) (*Job, error) {
	if when == nil {
		return nil, invalid("calendar is nil, want one with a Next method")
	}
	follower := calendar.Follow(when.Next)
	return s.repeat(ctx, fn, opts, func(*jobRun) (appointment, error) {
		switch more, err := follower.Advance(); {
		case err != nil:
			return appointment{none: true}, invalid("%v", err)
		case !more:
			return appointment{none: true}, nil
		}
		wait, _ := follower.Wait()
		return appointment{due: alarm.Later(s.now(), wait), wallClock: follower}, nil
	})
}

// A Job is a scheduled function. It ends after its last run, on Cancel, with its context, or at shutdown.
// Its methods are safe for concurrent use.
type Job struct {
	once   Future[struct{}] // This is unused if the job has a series.
	series *series
}

// Cancel ends the job. It cancels a run in progress, with the work that this run has submitted. It reports whether
// this call kept a run from starting, which for a periodic job means that it had not ended yet.
func (j *Job) Cancel() bool {
	if j != nil && j.series != nil {
		return j.series.cancel()
	}
	return j != nil && j.once.Cancel()
}

// Done returns a channel that is closed once the job has ended and no run is in progress.
func (j *Job) Done() <-chan struct{} {
	if j.series != nil {
		return j.series.done
	}
	return j.once.Done()
}

// Err returns nil until the job is done, and then why: [context.Canceled], its context's error,
// [ErrShutdown] or [ErrStopped]; for a one-shot that ran, what it returned.
func (j *Job) Err() error {
	if j.series != nil && task.IsClosed(j.series.done) {
		return j.series.err
	}
	if t := j.once.task.Load(); t != nil && t.Settled() {
		return j.once.err
	}
	return nil
}

type oneShot struct {
	futureTask[struct{}]
	fn func(context.Context) error
}

func (t *oneShot) Call(ctx context.Context) error            { return t.fn(ctx) }
func (t *oneShot) OnDetach(bool) func(context.Context) error { return t.fn }

func (t *oneShot) OnEnd(how task.Outcome, err error) {
	t.fn = nil
	t.futureTask.OnEnd(how, err)
	if how == task.Ran {
		t.ReportFailure(err)
	}
}

// An appointment says when a periodic job runs next.
type appointment struct {
	none      bool
	due       time.Duration
	wallClock *calendar.Follower // If this is set, it has the last word when the run falls due.
}

// A series is the runs of a periodic job. Each run submits the next before it settles.
type series struct {
	plan      atomic.Pointer[plan] // This is nil once the job has ended.
	latest    atomic.Pointer[task.Task]
	state     atomic.Uint32
	unsettled atomic.Int32
	err       error
	done      chan struct{}
}

// The bits of series.state.
const (
	seriesCanceled uint32 = 1 << iota
	seriesEnded
)

type plan struct {
	pool *Pool
	ctx  context.Context
	fn   func(context.Context) error
	opts []TaskOption
	next func(last *jobRun) (appointment, error) // For the first run, last is nil.
}

type jobRun struct {
	task.Task
	plan    *plan
	series  *series
	started time.Duration
}

var errClockSetBack = fmt.Errorf("executor: the clock was set back: %w", context.Canceled)

func (s *ScheduledPool) repeat(ctx context.Context, fn func(context.Context) error, opts []TaskOption, next func(*jobRun) (appointment, error)) (*Job, error) {
	if err := s.pool().check(ctx, fn != nil, opts...); err != nil {
		return nil, err
	}
	plan := &plan{pool: s.Pool, ctx: task.Origin(ctx), fn: fn, opts: slices.Clone(opts), next: next}
	series := &series{done: make(chan struct{})}
	series.plan.Store(plan)
	series.unsettled.Store(1) // This is on behalf of this call.
	defer series.settleRun()
	err := cmp.Or(task.Refusal(plan.ctx), plan.stopReason())
	if err == nil {
		err = series.submitAfter(plan, nil)
	}
	if errors.Is(err, ErrStopped) {
		err = ErrShutdown
	}
	if err != nil {
		s.countShutdown(err)
		return nil, err
	}
	return &Job{series: series}, nil
}

// stopReason returns why the job must not run again, apart from Cancel.
func (p *plan) stopReason() error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	switch p.pool.State() {
	case StateRunning:
		return task.Refusal(p.ctx)
	case StateShutdown:
		return ErrShutdown
	}
	return ErrStopped
}

// submitAfter submits the run that follows last, or else ends the job and returns why.
func (s *series) submitAfter(plan *plan, last *jobRun) (err error) {
	next := appointment{none: true}
	var crash error
	defer func() {
		if crash != nil {
			err = crash
		}
		if next.none {
			s.end(err)
			if last != nil {
				last.Report(err)
			}
		}
	}()
	if catcher.Protect(&crash, func() { next, err = plan.next(last) }); next.none {
		return err
	}
	run := plan.pool.newTask(plan.ctx, task.Periodic, plan.fn, jobRun{plan: plan, series: s}, plan.opts)
	if follower := next.wallClock; follower != nil {
		run.EditOrder().Postpone = func() time.Duration {
			wait, setBack := follower.Wait()
			if setBack {
				go run.Withdraw(errClockSetBack)
			}
			return wait
		}
	}
	s.unsettled.Add(1)
	s.latest.Store(&run.Task)
	jitter.Point()
	if s.isCanceled() { // Cancel found the run before this one.
		task.Abort(context.Canceled, &run.Task)
	}
	return plan.pool.submitAt(&run.Task, next.due, plan.pool.now())
}

func (s *series) cancel() bool {
	plan := s.plan.Load()
	first := plan != nil && plan.stopReason() == nil && s.state.Or(seriesCanceled) == 0
	jitter.Point()
	if run := s.latest.Load(); run != nil {
		task.Abort(context.Canceled, run)
	}
	return first
}

func (s *series) isCanceled() bool { return s.state.Load()&seriesCanceled != 0 }

func (s *series) end(err error) {
	if s.state.Or(seriesEnded)&seriesCanceled != 0 {
		err = context.Canceled
	}
	s.err = err
	s.plan.Store(nil)
}

func (s *series) settleRun() {
	if s.unsettled.Add(-1) == 0 {
		s.latest.Store(nil)
		close(s.done)
	}
}

func (r *jobRun) Call(ctx context.Context) error {
	r.started = r.plan.pool.now()
	return r.plan.fn(ctx)
}

func (r *jobRun) OnDetach(bool) func(context.Context) error { return r.plan.fn }
func (r *jobRun) OnSettled()                                { r.series.settleRun() }

func (r *jobRun) OnEnd(how task.Outcome, err error) {
	defer r.passOn(how, err)
	if how == task.Ran {
		r.ReportFailure(err)
	}
}

// passOn submits the next run, or ends the job.
func (r *jobRun) passOn(how task.Outcome, err error) {
	plan, s := r.plan, r.series
	r.plan, r.EditOrder().Postpone = nil, nil
	neverRan := how == task.Dropped || how == task.Refused
	switch reason := plan.stopReason(); {
	case how == task.Refused && reason != nil:
		s.end(reason)
	case neverRan && err != errClockSetBack: //nolint:errorlint // It is never wrapped.
		s.end(err)
	case reason != nil || s.isCanceled():
		s.end(reason)
	default:
		_ = s.submitAfter(plan, r) // Job.Err has it.
	}
}
