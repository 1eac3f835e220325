package executor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/jitter"
)

// A Job is a scheduled function. It ends after its last run, on Cancel, with its context, or at shutdown.
// Its methods are safe for concurrent use.
type Job struct {
	// A one-shot job is its own task. A periodic one only settles, when its last run has.
	loudTask
	series *series
}

// A loudTask's error goes to the error handler, since nobody need be waiting for it.
type loudTask struct{ errorTask }

func (t *loudTask) release(how ending) {
	t.fn = nil
	if how == ran {
		t.pool.report(t.err())
	}
}

// A plan returns when the run after last is due, if there is one. For the first run, last is nil.
type plan func(last *jobRun) (due time.Duration, more bool, err error)

type series struct {
	plan      plan
	latest    atomic.Pointer[jobRun]
	unsettled atomic.Int32 // runs; each arms the next before it settles
}

type jobRun struct {
	loudTask
	job     *Job
	started time.Duration
}

// Cancel ends the job, and the context of a run in progress. It reports whether this call kept a run from
// starting, which for a periodic job means that it had not ended yet.
func (j *Job) Cancel() bool {
	if j == nil || j.pool == nil {
		return false
	}
	if j.series == nil {
		return j.cancel()
	}
	first := j.stopReason() == nil && j.state.Or(doomed)&(doomed|returned) == 0
	jitter.Point()
	if run := j.series.latest.Load(); run != nil {
		run.abort(context.Canceled)
	}
	return first
}

// Done returns a channel that is closed once the job has ended and no run is in progress.
func (j *Job) Done() <-chan struct{} { return j.doneChan() }

// Err returns nil until the job is done, and then why: [context.Canceled], its context's error,
// [ErrShutdown] or [ErrStopped]; for a one-shot that ran, what it returned.
func (j *Job) Err() error {
	if !j.has(settled) {
		return nil
	}
	return j.err()
}

func (s *ScheduledPool) repeat(ctx context.Context, fn func(context.Context) error, next plan) (*Job, error) {
	if err := s.pool().check(ctx, fn != nil); err != nil {
		return nil, err
	}
	j := newBody(s.Pool, Job{series: &series{plan: next}}, nil)
	j.fn = fn
	if err := j.init(ctx); err != nil {
		return nil, err
	}
	if s.State() != StateRunning {
		return nil, s.countRefusal(ErrShutdown)
	}
	j.series.unsettled.Store(1) // on behalf of this call
	defer j.runSettled()
	if err := j.armAfter(nil); err != nil {
		return nil, s.countRefusal(err)
	}
	return j, nil
}

// stopReason returns why a periodic job must not run again, or nil.
func (j *Job) stopReason() error {
	if j.has(doomed) {
		return context.Canceled
	}
	if err := j.ctx.Err(); err != nil {
		return err
	}
	switch j.pool.State() {
	case StateRunning:
		return nil
	case StateShutdown:
		return ErrShutdown
	}
	return ErrStopped
}

// armAfter submits the next run, or else ends the job and returns why.
func (j *Job) armAfter(last *jobRun) (err error) {
	var due time.Duration
	var more bool
	var crash error
	defer func() {
		if crash != nil {
			err = crash
		}
		if !more {
			j.end(err)
		}
		if !more && last != nil {
			j.pool.report(err)
		}
	}()
	if protect(&crash, func() { due, more, err = j.series.plan(last) }); !more {
		return err
	}
	run := newDetailedBody(j.pool, jobRun{job: j}, nil)
	run.ctx, run.fn = j.ctx, j.fn
	j.series.unsettled.Add(1)
	j.series.latest.Store(run)
	jitter.Point()
	if j.has(doomed) { // Cancel found the run before this one
		run.state.Or(doomed)
	}
	return run.enter(func() error { return run.delay(due, j.pool.now()) })
}

func (j *Job) end(err error) {
	if j.state.Or(returned)&doomed != 0 {
		err = context.Canceled
	}
	j.setErr(err)
	j.fn, j.series.plan = nil, nil
}

func (j *Job) runSettled() {
	if j.series.unsettled.Add(-1) == 0 {
		j.series.latest.Store(nil)
		j.settle()
	}
}

func (r *jobRun) call(ctx context.Context) error {
	r.started = r.pool.now()
	return r.fn(ctx)
}

func (r *jobRun) release(how ending) {
	defer r.passOn(how)
	r.loudTask.release(how)
}

func (r *jobRun) passOn(how ending) {
	j := r.job
	switch reason := j.stopReason(); {
	case how == dropped:
		j.end(r.err())
	case reason != nil:
		j.end(reason)
	default:
		r.started = max(r.started, r.read().since)
		_ = j.armAfter(r) // Err has it
	}
}

func (r *jobRun) wake() { r.job.runSettled() }
