package otelexecutor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"

	"github.com/executor/executor"
)

const errorTypeKey = attribute.Key("error.type")

// errorType sorts errors into a few classes, so that they can label a metric.
func errorType(err error) attribute.KeyValue {
	switch {
	case isCrash(err):
		return errorTypeKey.String("panic")
	case matches(err, executor.ErrDiscarded):
		return errorTypeKey.String("discarded")
	case matches(err, executor.ErrStopped), matches(err, executor.ErrShutdown):
		return errorTypeKey.String("shutdown")
	case matches(err, context.Canceled):
		return errorTypeKey.String("canceled")
	case matches(err, context.DeadlineExceeded):
		return errorTypeKey.String("timeout")
	default:
		return errorTypeKey.String("_OTHER")
	}
}

// droppedOnRequest reports whether a task never ran because it was cancelled, or was not yet due at Shutdown.
func droppedOnRequest(task executor.TaskInfo) bool {
	return matches(task.Err, context.Canceled) || matches(task.Err, executor.ErrShutdown)
}

// stoppedOnRequest reports whether a task that ran was cancelled, and its error says only that.
// ShutdownNow does not count, since it cuts short work that is still wanted.
func stoppedOnRequest(task executor.TaskInfo) bool {
	if task.Err == nil || isCrash(task.Err) || !matches(task.Context.Err(), context.Canceled) {
		return false
	}
	cause := context.Cause(task.Context)
	if isReturn(cause) || matches(cause, executor.ErrStopped) {
		return false
	}
	return matches(task.Err, context.Canceled) || matches(task.Err, cause)
}

// isReturn reports whether a task's context has ended only because the task returned. The pool does not export that cause.
func isReturn(cause error) bool {
	return strings.HasPrefix(fmt.Sprint(cause), "executor: the task has returned")
}

func isCrash(err error) bool {
	return matches(err, executor.ErrGoexit) || falseOnPanic(func() bool { return errors.As(err, new(*executor.PanicError)) })
}

func matches(err, target error) bool {
	return falseOnPanic(func() bool { return errors.Is(err, target) })
}

// falseOnPanic is for looking inside a user's error. The methods of one that holds a nil pointer often panic.
func falseOnPanic(test func() bool) bool {
	defer func() { _ = recover() }()
	return test()
}
