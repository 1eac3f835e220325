package model

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/executor/executor"
)

// A system is the real pool, with what it takes to drive and watch it.
type system struct {
	pool      *executor.Pool
	scheduler *executor.ScheduledPool
	keyed     *executor.Keyed[int]
	groups    []*executor.Group
	epoch     time.Time
	roots     []context.Context
	cancels   []context.CancelFunc
	abandoned chan struct{}

	mu         sync.Mutex
	tasks      []*realTask
	calls      []string
	events     []string
	setUp      int
	handedBack []int // not nil while the tasks from ShutdownNow say who they are
}

type realTask struct {
	orders chan func() // for it to carry out while it runs
	finish chan outcome

	// Guarded by system.mu.
	seen      taskView
	ctx       context.Context
	goroutine string // known only if it sees a set-up
	future    *executor.Future[int]
	job       *executor.Job
}

// failure is the error that the task with this id returns.
type failure int

func (f failure) Error() string { return fmt.Sprint("failure ", int(f)) }

type (
	rootKey  struct{}
	setupKey struct{}
	otherKey struct{}
)

// A setup is what a worker's set-up provides. The system's lock guards it.
type setup struct {
	goroutine string
	closed    bool
}

// goroutine names the calling one.
func goroutine() string {
	var trace [32]byte
	return strings.Fields(string(trace[:runtime.Stack(trace[:], false)]))[1]
}

type intFunc = func(context.Context) (int, error)

func newSystem(c config) (s *system, err error) {
	s = &system{epoch: time.Now(), abandoned: make(chan struct{})}
	s.roots, s.cancels = []context.Context{context.Background()}, []context.CancelFunc{func() {}}
	opts := []executor.Option{executor.WithErrorHandler(func(err error) { s.report(handled(outcomeOf(err))) })}
	if c.hooks {
		opts = append(opts, executor.WithHooks(executor.Hooks{
			BeforeExecute: func(info executor.TaskInfo) { s.report(began(info.Wait)) },
			AfterExecute:  func(info executor.TaskInfo) { s.report(ran(info.Run, outcomeOf(info.Err))) },
			Dropped:       func(info executor.TaskInfo) { s.report(dropped(outcomeOf(info.Err))) },
			Terminated:    func() { s.report(terminated) },
		}))
	}
	if c.workerSetup {
		opts = append(opts, executor.WithWorkerSetup(func(ctx context.Context, _ int) (context.Context, func(), error) {
			s.locked(func() { s.setUp++ })
			own := &setup{goroutine: goroutine()}
			return context.WithValue(ctx, setupKey{}, own), func() { s.locked(func() { s.setUp, own.closed = s.setUp-1, true }) }, nil
		}))
	}
	if s.pool, s.scheduler, err = c.build(opts...); err != nil {
		return nil, err
	}
	s.keyed = executor.NewKeyed[int](s.pool, c.keyedCapacity)
	return s, nil
}

func (s *system) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *system) report(event string) { s.locked(func() { s.events = append(s.events, event) }) }

// abandon lets every goroutine end, so that a failure is not buried under a deadlock.
func (s *system) abandon() {
	close(s.abandoned)
	for _, cancel := range s.cancels {
		cancel()
	}
	s.pool.ShutdownNow()
}

func (s *system) addRoot(r root) {
	ctx, cancel := context.Background(), func() {}
	if r.task != none {
		ctx = s.task(r.task).ctx
	}
	if r.severed {
		ctx = context.WithoutCancel(ctx)
	}
	if r.deadline > 0 {
		ctx, cancel = context.WithDeadline(ctx, s.epoch.Add(r.deadline))
	} else if !r.severed {
		ctx, cancel = context.WithCancel(ctx)
	}
	ctx = context.WithValue(ctx, rootKey{}, len(s.roots))
	s.roots, s.cancels = append(s.roots, ctx), append(s.cancels, cancel)
}

// at makes a call that may block, with the origin's context and on the origin's goroutine.
func (s *system) at(from origin, call func(context.Context)) {
	ctx := s.roots[from.root]
	if from.bound {
		ctx = s.task(from.task).ctx
	}
	if from.wrapped {
		ctx = context.WithValue(ctx, otherKey{}, true)
	}
	if from.inside {
		s.task(from.task).orders <- func() { call(ctx) }
	} else {
		go call(ctx)
	}
}

// task returns a copy, to be read without the lock.
func (s *system) task(id int) (t realTask) {
	s.locked(func() { t = *s.tasks[id] })
	return t
}

// addTask returns a new task and its function, which obeys orders until told to finish.
func (s *system) addTask() (*realTask, intFunc) {
	t, id := &realTask{orders: make(chan func()), finish: make(chan outcome)}, len(s.tasks)
	s.locked(func() { s.tasks = append(s.tasks, t) })
	return t, func(ctx context.Context) (int, error) {
		s.mu.Lock()
		if s.handedBack != nil {
			defer s.mu.Unlock()
			s.handedBack = append(s.handedBack, id)
			return id, nil
		}
		t.ctx, t.seen.Running = ctx, true
		if t.seen.Runs++; ctx.Value(setupKey{}) != nil {
			t.goroutine = goroutine()
		}
		s.mu.Unlock()
		defer s.locked(func() { t.seen.Running = false })
		return id, t.obey(id, s.abandoned)
	}
}

func (t *realTask) obey(id int, abandoned <-chan struct{}) error {
	for {
		select {
		case order := <-t.orders:
			order()
		case <-abandoned:
			return nil
		case how := <-t.finish:
			switch how {
			case ok:
				return nil
			case canceled, deadline:
				return sentinels[how]
			case panicked:
				panic("on purpose")
			case exited:
				runtime.Goexit()
			}
			return failure(id)
		}
	}
}

func (s *system) submit(r request) {
	t, valueFn := s.addTask()
	errFn := func(ctx context.Context) error {
		_, err := valueFn(ctx)
		return err
	}
	fn := func(ctx context.Context) { _ = errFn(ctx) } // never told to fail
	var opts []executor.TaskOption
	if r.priority != 0 {
		opts = append(opts, executor.Priority(r.priority))
	}
	if r.retries > 0 {
		opts = append(opts, executor.Retry(func(attempt int, _ error) (time.Duration, bool) { return r.pause, attempt <= r.retries }))
	}
	groups := s.groups
	s.at(r.from, func(ctx context.Context) {
		var future *executor.Future[int]
		var job *executor.Job
		var err error
		switch r.kind {
		case execute:
			err = s.pool.Execute(func() { fn(context.Background()) }, opts...)
		case executeContext:
			err = s.pool.ExecuteContext(ctx, fn, opts...)
		case submit:
			future, err = executor.Submit(ctx, s.pool, valueFn, opts...)
		case submitAfter:
			future, err = executor.SubmitAfter(ctx, s.scheduler, r.delay, valueFn, opts...)
		case schedule:
			job, err = s.scheduler.Schedule(ctx, r.delay, errFn)
		case fixedRate:
			job, err = s.scheduler.ScheduleAtFixedRate(ctx, r.delay, r.period, errFn)
		case fixedDelay:
			job, err = s.scheduler.ScheduleWithFixedDelay(ctx, r.delay, r.period, errFn)
		case onCalendar:
			job, err = s.scheduler.ScheduleOn(ctx, calendar{r, s.epoch}, errFn)
		case keyed:
			err = s.keyed.ExecuteContext(ctx, r.key, fn)
		case keyedFuture:
			future, err = executor.SubmitKeyed(ctx, s.keyed, r.key, valueFn, opts...)
		case groupMember:
			groups[r.group].Go(ctx, errFn, opts...)
		}
		s.locked(func() { t.future, t.job, t.seen.Answer = future, job, outcomeOf(err) })
	})
}

type calendar struct {
	request
	epoch time.Time
}

func (c calendar) Next(after time.Time) time.Time {
	next, more := c.nextOnCalendar(after.Sub(c.epoch))
	if !more {
		return time.Time{}
	}
	return c.epoch.Add(next)
}

func (s *system) cancel(id int) bool {
	t := s.task(id)
	if t.job != nil {
		return t.job.Cancel()
	}
	return t.future.Cancel()
}

// stop calls ShutdownNow, and learns which tasks it handed back by running them.
func (s *system) stop() (ids []int) {
	tasks := s.pool.ShutdownNow()
	s.locked(func() { s.handedBack = []int{} })
	for _, t := range tasks {
		t.Detach()()
	}
	s.locked(func() { ids, s.handedBack = s.handedBack, nil })
	return ids
}

// view also clears the events.
func (s *system) view(answer string) view {
	v := view{Answer: answer, Stats: s.pool.Stats(), OldestWait: s.pool.OldestWait()}
	s.locked(func() {
		slices.Sort(s.events)
		v.SetUp, v.Events, s.events = s.setUp, s.events, nil
		v.Calls, v.Tasks = slices.Clone(s.calls), make([]taskView, len(s.tasks))
		for id, t := range s.tasks {
			v.Tasks[id] = t.view(id, s.epoch)
		}
	})
	return v
}

func (t *realTask) view(id int, epoch time.Time) taskView {
	v := t.seen
	if t.ctx != nil {
		v.Context.ending = endingOf(t.ctx)
	}
	if v.Running {
		v.Context.Value, _ = t.ctx.Value(rootKey{}).(int)
		if at, has := t.ctx.Deadline(); has {
			v.Context.Deadline = at.Sub(epoch)
		}
		v.Context.Setup = t.viewSetup()
	}
	switch {
	case t.future != nil:
		v.Result = resultOf(id, t.future)
	case t.job != nil && closed(t.job.Done()):
		v.Result = outcomeOf(t.job.Err())
	}
	return v
}

func (t *realTask) viewSetup() setupView {
	switch seen, _ := t.ctx.Value(setupKey{}).(*setup); {
	case seen == nil:
		return ""
	case seen.goroutine != t.goroutine:
		return othersSetup
	case seen.closed:
		return closedSetup
	}
	return ownSetup
}

func endingOf(ctx context.Context) (e ending) {
	if ctx.Err() == nil {
		return e
	}
	switch cause := context.Cause(ctx); {
	case errors.Is(cause, executor.ErrStopped):
		e.cause = stopped
	case errors.Is(cause, context.Canceled) && strings.Contains(cause.Error(), "returned"):
		e.cause = returned
	}
	e.err = outcomeOf(ctx.Err())
	return e
}

func closed(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

func resultOf(id int, f *executor.Future[int]) outcome {
	if !closed(f.Done()) {
		return ""
	}
	value, err := f.Get(context.Background())
	if err == nil && value != id {
		return valued(value)
	}
	return outcomeOf(err)
}

var sentinels = map[outcome]error{
	canceled: context.Canceled, deadline: context.DeadlineExceeded, vetoed: errVeto,
	discarded: executor.ErrDiscarded, exited: executor.ErrGoexit, invalid: executor.ErrInvalid,
	saturated: executor.ErrSaturated, shutDown: executor.ErrShutdown, stopped: executor.ErrStopped,
}

// outcomeOf names everything that err matches.
func outcomeOf(err error) outcome {
	if err == nil {
		return ok
	}
	var matches []outcome
	for name, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			matches = append(matches, name)
		}
	}
	if _, ok := errors.AsType[*executor.PanicError](err); ok {
		matches = append(matches, panicked)
	}
	parts := []error{err}
	if all, isJoin := err.(interface{ Unwrap() []error }); isJoin {
		parts = all.Unwrap()
	}
	for _, part := range parts {
		if own, ok := errors.AsType[failure](part); ok {
			matches = append(matches, failed(int(own)))
		}
	}
	if matches == nil {
		return outcome("unknown error: " + err.Error())
	}
	return joined(matches)
}

func (s *system) begin(q query) {
	var futures []*executor.Future[int]
	var fns []intFunc
	for _, id := range q.tasks {
		if id < len(s.tasks) {
			futures = append(futures, s.task(id).future)
		} else {
			_, fn := s.addTask()
			fns = append(fns, fn)
		}
	}
	i, groups := len(s.calls), s.groups
	s.locked(func() { s.calls = append(s.calls, "") })
	say := func(words ...any) { s.locked(func() { s.calls[i] += fmt.Sprintln(words...) }) }

	s.at(q.from, func(ctx context.Context) {
		switch q.verb {
		case get:
			_, err := futures[0].Get(ctx)
			say(outcomeOf(err))
		case waitIdle:
			say(outcomeOf(s.pool.WaitIdle(ctx)))
		case awaitTermination:
			say(outcomeOf(s.pool.AwaitTermination(ctx)))
		case shutdown:
			say(outcomeOf(s.pool.Shutdown(ctx)))
		case closePool:
			say(outcomeOf(s.pool.Close()))
		case groupWait:
			say(outcomeOf(groups[q.group].Wait(ctx)))
		case asCompleted:
			for f, err := range executor.AsCompleted(ctx, futures...) {
				if err != nil {
					say(outcomeOf(err))
				} else {
					say(q.tasks[slices.Index(futures, f)])
				}
			}
			say("end")
		case invokeAll:
			settled, err := executor.InvokeAll(ctx, s.pool, fns...)
			var results []outcome
			for n, f := range settled {
				results = append(results, resultOf(q.tasks[n], f))
			}
			say(results, outcomeOf(err))
		case invokeAny:
			say(valueOrError(executor.InvokeAny(ctx, s.pool, fns...)))
		case mapItems:
			s.mapOver(ctx, q, fns, say)
		}
	})
}

func (s *system) mapOver(ctx context.Context, q query, fns []intFunc, say func(...any)) {
	input := func(yield func(intFunc) bool) {
		for _, fn := range fns {
			if !yield(fn) {
				return
			}
		}
		if q.stalls {
			select {
			case <-ctx.Done():
			case <-s.abandoned:
			}
		}
	}
	taken := 0
	for value, err := range executor.Map(ctx, s.pool, input, q.window, apply) {
		say(valueOrError(value, err))
		if taken++; taken == q.takes {
			break
		}
	}
	say("end")
}

func apply(ctx context.Context, fn intFunc) (int, error) { return fn(ctx) }

func valueOrError(value int, err error) outcome {
	if err != nil {
		return outcomeOf(err)
	}
	return valued(value)
}
