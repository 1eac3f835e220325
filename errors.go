package executor

import (
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"

	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/task"
)

// Test for these with [errors.Is]: the error that a call returns may say more.
var (
	// ErrRejected matches both ways in which a pool refuses a task: ErrSaturated and ErrShutdown.
	ErrRejected = errors.New("executor: task rejected")
	// ErrSaturated means that the pool had no room for the task, or has shed it.
	ErrSaturated = fmt.Errorf("%w: pool is saturated", ErrRejected)
	// ErrShutdown means that the pool has been shut down.
	ErrShutdown = fmt.Errorf("%w: pool is shut down", ErrRejected)
	// ErrDiscarded means that a policy dropped the task.
	ErrDiscarded = errors.New("executor: task discarded")
	// ErrStopped means that ShutdownNow handed the task back, or ended its context.
	ErrStopped = errors.New("executor: pool stopped")
	// ErrGoexit means that the function called runtime.Goexit.
	ErrGoexit = errors.New("executor: runtime.Goexit was called")
	// ErrInvalid means that an argument made no sense. The message names it and what is allowed.
	ErrInvalid = errors.New("executor: invalid argument")
)

var errNilContext = invalid("context is nil, want context.Background() or another")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

// is compares without unwrapping. Unwrap may be user code, and panics on a nil pointer in an error.
func is(err, target error) bool { return err == target } //nolint:errorlint // See above.

// PanicError is a recovered panic. It is used as a pointer: find it with [errors.As].
type PanicError struct {
	Value any    // what was passed to panic
	Stack []byte // of the goroutine, where it panicked
}

// Error describes the value, without the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("executor: panic: %v", e.Value) }

// Unwrap returns Value if that is an error.
func (e *PanicError) Unwrap() error {
	err, _ := e.Value.(error)
	return err
}

// saturatedError makes its message only when asked, since most callers under overload never do.
type saturatedError struct {
	name            string
	workers, queued int
	shed            bool
}

func (e *saturatedError) Error() string {
	pool := "pool"
	if e.name != "" {
		pool += " " + strconv.Quote(e.name)
	}
	message := fmt.Sprintf("%v: %s is saturated (%d workers busy, %d tasks queued)", ErrRejected, pool, e.workers, e.queued)
	if e.shed {
		message += ": the task would not end before its deadline, or before its caller gave up"
	}
	return message
}

func (e *saturatedError) Unwrap() error { return ErrSaturated }

// catcher is how the library calls user code.
var catcher = &panics.Catcher{
	Panic:  func(value any, stack []byte) error { return &PanicError{Value: value, Stack: stack} },
	Goexit: ErrGoexit,
}

// A reportedError is what the error handler gets. It makes its message only when asked, since that calls user code.
type reportedError struct {
	pool, task string // Either may be empty.
	err        error
}

func (e *reportedError) Error() string {
	message := "executor: "
	if e.pool != "" {
		message += "pool " + strconv.Quote(e.pool) + ": "
	}
	if e.task != "" {
		message += "task " + strconv.Quote(e.task) + ": "
	}
	return message + strings.TrimPrefix(fmt.Sprint(e.err), "executor: ") // Package fmt survives an Error method that panics.
}

func (e *reportedError) Unwrap() error { return e.err }

// guard calls user code whose crash goes to the error handler and changes nothing else.
func (c *config) guard(fn func()) { c.guardFor(nil, fn) }

// guardFor is guard for code that is about t, which may be nil.
func (c *config) guardFor(t *task.Task, fn func()) {
	var crash error
	defer func() { c.reportFor(t, crash) }()
	catcher.Protect(&crash, fn)
}

// report gives err, if there is one, to the error handler.
func (c *config) report(err error) { c.reportAs("", err) }

// reportFor is report for an error of t, which may be nil.
func (c *config) reportFor(t *task.Task, err error) {
	if t == nil || err == nil {
		c.report(err)
	} else {
		c.reportAs(t.Name(), err)
	}
}

func (c *config) reportAs(taskName string, err error) {
	if _, silent := panics.Unsilence(err); silent || err == nil {
		return
	}
	if c.handler != nil {
		panics.Fatal(func() { c.handler(&reportedError{pool: c.name, task: taskName, err: err}) })
		return
	}
	attrs := []any{slog.Any("error", err)}
	if c.name != "" {
		attrs = append(attrs, slog.String("pool", c.name))
	}
	if taskName != "" {
		attrs = append(attrs, slog.String("task", taskName))
	}
	var panicked *PanicError
	catcher.Protect(new(error), func() { panicked, _ = errors.AsType[*PanicError](err) }) // A user's Unwrap may panic.
	if panicked != nil {
		attrs = append(attrs, slog.String("stack", string(panicked.Stack)))
	}
	panics.Fatal(func() { slog.Error("executor: unhandled error", attrs...) })
}
