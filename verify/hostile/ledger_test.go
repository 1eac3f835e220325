package hostile

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// How a task's function ends.
type ending int

const (
	succeeds ending = iota
	fails
	panics
	exits
)

var errTask = errors.New("the task's own error")

// What the submitter was told.
const (
	unsent int32 = iota
	pending
	accepted
	refused
	untold // submitted through a helper, which does not answer for each task
)

// An entry is the plan for one task, and the record of what became of it. Entries share no atomic but
// the count of running tasks, since each would order goroutines and blind the race detector.
type entry struct {
	rig    *rig
	id     int
	ending ending
	yields int
	gate   chan struct{} // if there is one, the task holds until it is closed or the task's context ends
	ctx    context.Context
	cancel context.CancelFunc
	during func(context.Context) // the test's own part of the task

	// These belong to the task's goroutine.
	conn       *conn // This is what its worker's set-up gave it, if anything.
	carryingOn bool  // This says that it has given its place to waits on other goroutines.

	input, output int // plain, so that the race detector checks that the pool hands them over

	answer      atomic.Int32
	future      atomic.Pointer[executor.Future[int]]
	runs        atomic.Int32
	over        atomic.Bool
	ranLoose    atomic.Bool // it was run after being detached
	hasContext  atomic.Bool // its function was given one
	interrupted atomic.Bool // its context had ended when its function returned
	excused     atomic.Bool // something other than the end of ctx may keep it from running
	tooLate     atomic.Bool // whoever waited for it has stopped, or its turn has passed, so it must not start
	prevented   atomic.Bool // a call has said that it kept it from running
}

func (r *rig) newEntry(endings ...ending) *entry {
	e := &entry{
		rig:    r,
		id:     len(r.entries) + 1,
		ending: rounds.Pick(r.rng, endings...),
		yields: r.someYields(),
		ctx:    r.someContext(),
	}
	r.entries = append(r.entries, e)
	return e
}

// mostlySuccess are endings for a task whose goroutine is nobody else's.
var mostlySuccess = []ending{succeeds, succeeds, succeeds, succeeds, succeeds, succeeds, succeeds, succeeds, succeeds, fails, panics, exits}

func (e *entry) run(ctx context.Context) (int, error) {
	r := e.rig
	if e.runs.Add(1) > 1 {
		r.errorf("task %d ran twice", e.id)
	}
	if e.answer.Load() != untold && e.input != e.id {
		r.errorf("task %d did not see what was written before its submission", e.id)
	}
	defer e.over.Store(true)
	if r.runningLoose.Load() {
		e.ranLoose.Store(true)
	} else {
		if e.tooLate.Load() {
			r.errorf("task %d started too late", e.id)
		}
		e.enter(ctx)
		defer e.leave(ctx)
	}
	rounds.Yield(e.yields)
	if e.during != nil {
		e.during(ctx)
	}
	if e.gate != nil && !e.ranLoose.Load() {
		select {
		case <-e.gate:
		case <-ctx.Done():
		}
	}
	e.output = e.id
	switch e.ending {
	case fails:
		return 0, errTask
	case panics:
		panic(errTask)
	case exits:
		runtime.Goexit()
	}
	return e.id, nil
}

func (e *entry) enter(ctx context.Context) {
	r := e.rig
	r.occupy()
	r.throttle.noteStart()
	e.conn, _ = ctx.Value(connKey{}).(*conn)
	if e.conn == nil && r.setup && r.policy != callerRuns && ctx != context.Background() {
		r.errorf("task %d ran without a set-up", e.id)
	}
	e.conn.take(e)
}

func (e *entry) leave(ctx context.Context) {
	e.interrupted.Store(ctx.Err() != nil)
	e.conn.release()
	if e.carryingOn {
		e.rig.waits.Add(-1)
	} else {
		e.rig.running.Add(-1)
	}
}

// wait makes a call, on the task's own goroutine, that may lend its place and its set-up. Both must be back afterwards.
func (e *entry) wait(call func()) {
	e.conn.release()
	defer e.conn.take(e)
	e.waitElsewhere(call)
}

// waitElsewhere is wait for a call that leaves the waiting to other goroutines, which may not lend the set-up.
func (e *entry) waitElsewhere(call func()) {
	r := e.rig
	r.waits.Add(1)
	r.running.Add(-1)
	defer r.waits.Add(-1)
	defer r.occupy()
	call()
}

// waitAside makes a call on a new goroutine, which may lend the task's place while the task carries on or has returned.
func (e *entry) waitAside(call func()) {
	r := e.rig
	if !e.carryingOn && !r.single && !e.ranLoose.Load() {
		e.carryingOn = true
		r.waits.Add(1)
		r.running.Add(-1)
	}
	r.waits.Add(1)
	r.actors.Add(1)
	go func() {
		defer r.actors.Add(-1)
		defer r.waits.Add(-1)
		call()
	}()
}

func (e *entry) runForError(ctx context.Context) error {
	_, err := e.run(ctx)
	return err
}

func (e *entry) runQuietly(ctx context.Context) { _, _ = e.run(ctx) }

func (e *entry) isRunning() bool { return e.runs.Load() > 0 && !e.over.Load() }

// send records a submission, and returns its error.
func (e *entry) send(submit func() error) (err error) {
	r := e.rig
	late := r.pool.State() != executor.StateRunning
	e.input = e.id
	e.answer.Store(pending)
	defer func() { // deferred, since a task that runs on its submitter may end the goroutine
		if err == nil {
			e.answer.Store(accepted)
		} else {
			e.answer.Store(refused)
		}
	}()
	switch err = submit(); {
	case err == nil:
		if late {
			r.errorf("task %d was accepted after shutdown", e.id)
		}
	case errors.Is(err, executor.ErrShutdown) && r.closing.Load(),
		errors.Is(err, executor.ErrSaturated) && r.policy == abort && !late:
		r.rejections.Add(1)
	case isEndOfContext(err) && e.isExcused():
		r.withdrawals.Add(1)
	default:
		r.errorf("task %d was refused without cause: %v", e.id, err)
	}
	return err
}

func (e *entry) execute(opts ...executor.TaskOption) error {
	return e.send(func() error { return e.rig.pool.Execute(func() { e.runQuietly(context.Background()) }, opts...) })
}

func (e *entry) executeContext(opts ...executor.TaskOption) error {
	e.hasContext.Store(true)
	return e.send(func() error { return e.rig.pool.ExecuteContext(e.ctx, e.runQuietly, opts...) })
}

func (e *entry) submit(opts ...executor.TaskOption) error {
	return e.sendFuture(func() (*executor.Future[int], error) { return executor.Submit(e.ctx, e.rig.pool, e.run, opts...) })
}

// submitFrom submits e with the context of another task, whose return is no excuse for losing e.
func (e *entry) submitFrom(ctx context.Context) error {
	return e.sendFuture(func() (*executor.Future[int], error) {
		f, err := executor.Submit(ctx, e.rig.pool, e.run)
		if err != nil && e.rig.stopping.Load() && ctx.Err() != nil { // ShutdownNow ends that context, which may be noticed first.
			e.excused.Store(true)
		}
		return f, err
	})
}

func (e *entry) submitAfter(delay time.Duration) error {
	return e.sendFuture(func() (*executor.Future[int], error) {
		return executor.SubmitAfter(e.ctx, e.rig.scheduler, delay, e.run)
	})
}

func (e *entry) sendFuture(submit func() (*executor.Future[int], error)) error {
	e.hasContext.Store(true)
	return e.send(func() error {
		f, err := submit()
		e.future.Store(f)
		return err
	})
}

// anyWay returns one of the ways to submit e.
func (e *entry) anyWay() func(...executor.TaskOption) error {
	return rounds.Pick(e.rig.rng, e.execute, e.executeContext, e.submit)
}

func (e *entry) isExcused() bool { return e.excused.Load() || e.ctx.Err() != nil }

// cancelFuture cancels e's future, if it has one yet.
func (e *entry) cancelFuture() {
	f := e.future.Load()
	if f == nil {
		return
	}
	e.excused.Store(true)
	if !f.Cancel() {
		return
	}
	if e.prevented.Swap(true) {
		e.rig.errorf("two calls of Cancel each kept task %d from starting", e.id)
	}
	if !isClosed(f.Done()) {
		e.rig.errorf("the future of task %d had not settled when Cancel returned true", e.id)
	}
}

// get waits for e's future, if it has one yet.
func (e *entry) get(ctx context.Context) {
	if f := e.future.Load(); f != nil {
		value, err := f.Get(ctx)
		e.checkResult(value, err)
	}
}

// checkResult compares what a wait has reported with the ledger.
func (e *entry) checkResult(value int, err error) {
	r := e.rig
	ran := e.runs.Load() > 0
	var right bool
	switch panicked := new(executor.PanicError); {
	case errors.Is(err, executor.ErrStopped):
		right = r.stopping.Load() && (!ran || e.ranLoose.Load())
	case errors.Is(err, executor.ErrDiscarded):
		right = !ran && r.mayDiscard()
	case isEndOfContext(err):
		right = !ran && e.isExcused()
	case !ran && (errors.Is(err, errSetUp) || errors.Is(err, executor.ErrGoexit)):
		right = r.mayGiveUp()
	case !e.over.Load() || e.output != e.id:
	case err == nil:
		right = e.ending == succeeds && value == e.id
	case errors.As(err, &panicked):
		right = e.ending == panics
	case errors.Is(err, executor.ErrGoexit):
		right = e.ending == exits
	default:
		right = e.ending == fails && errors.Is(err, errTask)
	}
	if !right {
		r.errorf("task %d (ending %d, ran %t, over %t) gave %d, %v", e.id, e.ending, ran, e.over.Load(), value, err)
	}
}

func isClosed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// A tally sums up the ledger.
type tally struct {
	accepted, pending, untold, running, completed, crashed, loose, prevented uint64
}

func (r *rig) tally() (sum tally) {
	count := func(n *uint64, holds bool) {
		if holds {
			*n++
		}
	}
	for _, e := range r.entries {
		completed := e.over.Load() && !e.ranLoose.Load()
		count(&sum.accepted, e.answer.Load() == accepted)
		count(&sum.pending, e.answer.Load() == pending)
		count(&sum.untold, e.answer.Load() == untold)
		count(&sum.running, e.isRunning())
		count(&sum.completed, completed)
		count(&sum.crashed, completed && e.ending >= panics)
		count(&sum.loose, e.ranLoose.Load())
		count(&sum.prevented, e.prevented.Load())
	}
	return sum
}
