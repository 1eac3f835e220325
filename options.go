package executor

import (
	"context"
	"time"

	"github.com/executor/executor/internal/task"
)

// An Option sets up a pool. Unless it says otherwise, a later one replaces an earlier one of its kind.
type Option func(*config) error

type config struct {
	name            string
	firstKeepAlive  time.Duration
	queue           Queue
	policy          Policy // Nil stands for Abort.
	blocks          bool   // This says that the policy is Block, which needs no task record.
	handler         func(error)
	observers       []func(*Pool) (Hooks, error)
	setup           func(context.Context, int) (context.Context, func(), error)
	throttleWait    func(context.Context) error
	autoSize, sheds bool
	coreTimeout     bool
	growFirst       bool
	cancelDelayed   bool
	single          bool
}

// option applies set, unless err says that its argument is invalid.
func option(err error, set func(*config)) Option {
	return func(c *config) error {
		if err == nil {
			set(c)
		}
		return err
	}
}

func required(given bool, what string) error {
	if !given {
		return invalid("%s is nil, want one or leave the option out", what)
	}
	return nil
}

func checkSizes(coreSize, maxSize int) error {
	switch {
	case maxSize < 1 || maxSize > maxWorkers:
		return invalid("max size is %d, want 1 to %d", maxSize, maxWorkers)
	case coreSize < 0 || coreSize > maxSize:
		return invalid("core size is %d, want 0 to the max size, %d", coreSize, maxSize)
	}
	return nil
}

func checkKeepAlive(d time.Duration) error {
	if d < 0 {
		return invalid("keep-alive is %v, want 0 or more", d)
	}
	return nil
}

// WithName names the pool in [Abort]'s error, logs and metrics, and gives its tasks and workers the pprof label "pool".
func WithName(name string) Option {
	return option(nil, func(c *config) { c.name = name })
}

// WithKeepAlive sets how long a worker above the core size stays idle before it retires.
// The default is 60 s; 0 means at once.
func WithKeepAlive(d time.Duration) Option {
	return option(checkKeepAlive(d), func(c *config) { c.firstKeepAlive = d })
}

// WithCoreTimeout lets core workers retire after the keep-alive too.
func WithCoreTimeout() Option {
	return option(nil, func(c *config) { c.coreTimeout = true })
}

// WithGrowFirst makes the pool grow to its maximum size before it queues: with no idle worker,
// a submission gets a new one.
func WithGrowFirst() Option {
	return option(nil, func(c *config) { c.growFirst = true })
}

// WithAutoSize makes the pool choose how many tasks run at once, from the core size to the maximum. It looks for the
// fewest that give the most successful tasks a second, and goes on looking as that changes. A task succeeds unless it
// returns an error, panics or outlasts its deadline, so let a dependency's refusal be the task's error.
//
// The limit, which [Stats] shows, starts at the core size and grows only while tasks wait. If they wait and none ends,
// it grows slowly, so tasks that need each other get going. Workers above a lower limit retire after the keep-alive.
func WithAutoSize() Option {
	return option(nil, func(c *config) { c.autoSize, c.growFirst = true, true })
}

// WithShedding refuses a task at once if it would not end before its context's deadline: the task finds the queue full,
// and the [Policy] answers. Where callers give up without a deadline, the pool learns how long they stay.
// In lasting overload it also keeps waits to about a third of the time that tasks have.
//
// A task that can start now is never shed, nor is one whose context cannot end, and no accepted task is dropped.
// [Group], [Map], [For], [InvokeAll], [InvokeAny] and [Keyed] get [ErrSaturated] for a task that would miss
// its deadline. With no deadline they wait for room.
func WithShedding() Option {
	return option(nil, func(c *config) { c.sheds = true })
}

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

// WithQueue sets the queue in which tasks wait. A queue serves one pool.
func WithQueue(q Queue) Option {
	return option(required(q != nil, "queue"), func(c *config) { c.queue = q })
}

// WithPolicy sets what happens to a task for which the pool has no room. The default is [Abort].
func WithPolicy(p Policy) Option {
	return option(required(p != nil, "policy"), func(c *config) { c.policy, c.blocks = p, isBlock(p) })
}

// WithErrorHandler sets the function that gets every panic, and each error that has no caller to go to.
// The error is wrapped in one that names the pool and the task, so test it with [errors.Is] or [errors.As].
// The default logs to [log/slog.Default] at error level, with a panic's stack. The handler may be called
// concurrently and may call the pool. Its own panic is not recovered, which is how to make panics fatal.
func WithErrorHandler(h func(error)) Option {
	return option(required(h != nil, "error handler"), func(c *config) { c.handler = h })
}

// WithHooks adds hooks. It may be given several times; hooks of one kind run in the order given.
func WithHooks(h Hooks) Option {
	return WithObserver(func(*Pool) (Hooks, error) { return h, nil })
}

// WithObserver is [WithHooks] for hooks that need their pool, such as those of a metrics adapter.
// The constructor calls attach once with the new pool, which attach may keep and inspect but must not
// yet submit to. An error fails the constructor, after the Terminated hooks added so far have run.
func WithObserver(attach func(*Pool) (Hooks, error)) Option {
	return option(required(attach != nil, "observer"), func(c *config) { c.observers = append(c.observers, attach) })
}

// WithWorkerSetup runs setup on each new worker's goroutine before its first task. Ids count up from 0
// and are not reused; ctx ends on [Pool.ShutdownNow] or at termination. The values of the context that
// setup returns show in the contexts of the tasks that run on that goroutine, in front of the submitter's. Work that
// those tasks submit does not inherit them. The cleanup, which may be nil, runs there too when the worker retires.
//
// A task that waits for another may have an extra worker started in its place, with a set-up of its own;
// "Waiting inside a task" in the package's documentation says when.
//
// An error or panic goes to the error handler, and setup is tried again after a pause that doubles from
// 10 ms to 5 s; meanwhile the task may go to another worker. After shutdown setup is tried only while a
// task waits, without a pause: a failure retires that worker if another is set up, and otherwise cancels
// one waiting task with that error.
func WithWorkerSetup(setup func(ctx context.Context, id int) (_ context.Context, cleanup func(), _ error)) Option {
	return option(required(setup != nil, "worker set-up"), func(c *config) { c.setup = setup })
}

// WithCancelDelayedOnShutdown makes [Pool.Shutdown] cancel the one-shot tasks that are not yet due,
// with [ErrShutdown], instead of waiting for them. It is for [NewScheduled] only.
func WithCancelDelayedOnShutdown() Option {
	return option(nil, func(c *config) { c.cancelDelayed = true })
}

// A TaskOption says something about one task. The zero value says nothing, and a later one replaces an earlier one of its kind.
type TaskOption struct {
	kind     taskOptionKind
	priority int
	name     string
	timeout  time.Duration
	retry    *func(int, error) (time.Duration, bool) // The pointer keeps the type comparable.
}

type taskOptionKind uint8

const (
	priorityOption taskOptionKind = iota + 1
	timeoutOption
	retryOption
	nameOption
)

// Priority sets a task's priority. In a priority queue higher runs first; the default is 0.
// The other built-in queues ignore it, and scheduled tasks start in order of due time whatever it is.
func Priority(n int) TaskOption { return TaskOption{kind: priorityOption, priority: n} }

// Name names a task in [Pool.Running], in [Hooks] and in the errors that go to the error handler. The default, also for
// an empty name, is the name of its function. Spans take the name too, so it should be one of a few, such as "resize image".
func Name(name string) TaskOption { return TaskOption{kind: nameOption, name: name} }

// Timeout ends a task's context, with [context.DeadlineExceeded], once the task has run for d. The time that it waits
// for a worker does not count, and each attempt or run of a job gets d afresh. A submission with a d of 0 or less
// gets [ErrInvalid].
//
// Work that the task submits does not inherit the limit, and goes on after it. But a call that waits with the task's
// context gives up then, and [Call], [Group.Wait] and the other helpers cancel what they were waiting for.
// From then on, a submission with that context gets its error too.
func Timeout(d time.Duration) TaskOption { return TaskOption{kind: timeoutOption, timeout: d} }

// Retry runs a task again after it has returned an error. The function next gets the number of attempts so far, from 1,
// and the error. It says whether to try again and after what pause. It is called on the task's goroutine, so one
// that several tasks share must be safe for concurrent use. A task that panics, or has no error to return, is never retried.
//
// The pause holds no worker, but the task keeps its key in a [Keyed] and its place under a [Group]'s limit. Afterwards
// it waits its turn like a new task, and is never refused. If its context ends or it is cancelled meanwhile, it ends at
// once with that error. At [Pool.Shutdown] it ends with the error of its last attempt, and its key goes on.
// It takes no room in the queue or in a Keyed during the pause, so neither limits how many tasks are in one.
//
// A future, group or job sees only the last attempt. [Hooks] and [Stats] see each attempt as a task.
func Retry(next func(attempt int, err error) (pause time.Duration, again bool)) TaskOption {
	return TaskOption{kind: retryOption, retry: &next}
}

func checkTaskOptions(opts []TaskOption) error {
	for _, opt := range opts {
		switch {
		case opt.kind == timeoutOption && opt.timeout <= 0:
			return invalid("timeout is %v, want more than 0", opt.timeout)
		case opt.kind == retryOption && *opt.retry == nil:
			return required(false, "retry function")
		}
	}
	return nil
}

// orderOf returns what the options say about one task.
func orderOf(opts []TaskOption) (order task.Order) {
	for _, opt := range opts {
		if order.Terms == nil && opt.kind >= timeoutOption {
			order.Terms = new(task.Terms)
		}
		switch opt.kind {
		case priorityOption:
			order.Priority = opt.priority
		case timeoutOption:
			order.Terms.Timeout = opt.timeout
		case retryOption:
			order.Terms.Retry = *opt.retry
		case nameOption:
			order.Terms.Name = opt.name
		}
	}
	return order
}
