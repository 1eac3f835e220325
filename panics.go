package executor

import (
	"errors"
	"log/slog"
	"reflect"
	"runtime"
	"runtime/debug"
)

// reportedError is a crash that the error handler has had already, or was the source of.
type reportedError struct{ error }

// unmark returns the error beneath a reportedError, which is never wrapped.
func unmark(err error) (_ error, reported bool) {
	if marked, ok := err.(*reportedError); ok { //nolint:errorlint // see above
		return marked.error, true
	}
	return err, false
}

// protect calls user code, and sets *crash to nil, a *PanicError or ErrGoexit. It does not return after
// Goexit or a panic of the error handler, so whatever must follow is deferred by the caller.
func protect(crash *error, fn func()) {
	*crash = ErrGoexit
	defer func() {
		if value := recover(); value != nil {
			caught(crash, value)
		}
	}()
	fn()
	*crash = nil
}

func caught(crash *error, value any) {
	*crash = &PanicError{Value: value, Stack: debug.Stack()}
	if raisedByHandler() {
		*crash = &reportedError{*crash}
		panic(value)
	}
}

// raisedByHandler reports whether the panic being recovered came out of an error handler. It asks the
// stack, because the handler may be any pool's and a wrapped value would reach the user's own recover.
func raisedByHandler() bool {
	pcs := make([]uintptr, 64)
	for runtime.Callers(0, pcs) == len(pcs) {
		pcs = make([]uintptr, 4*len(pcs))
	}
	recovers, reports := funcName(protect), funcName((*Pool).report)
	for frames := runtime.CallersFrames(pcs); ; {
		if frame, more := frames.Next(); !more || frame.Function == recovers || frame.Function == reports {
			return frame.Function == reports
		}
	}
}

func funcName[F any](fn F) string { return runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name() }

// stayFatal is given what a pool's own goroutine recovers at its top, which can only be the error handler's
// panic. Nobody must be told that all is well while the program goes down.
func stayFatal(recovered any) {
	if recovered != nil {
		panic(recovered)
	}
}

// guard calls user code whose crash goes to the error handler and changes nothing else.
func (p *Pool) guard(fn func()) {
	var crash error
	defer func() { p.report(crash) }()
	protect(&crash, fn)
}

// report gives err, if there is one, to the error handler.
func (p *Pool) report(err error) {
	if _, reported := unmark(err); reported || err == nil {
		return
	}
	if p.handler != nil {
		p.handler(err)
		return
	}
	attrs := []any{slog.Any("error", err)}
	if p.name != "" {
		attrs = append(attrs, slog.String("pool", p.name))
	}
	var panicked *PanicError
	protect(new(error), func() { errors.As(err, &panicked) }) // a user's Unwrap may panic
	if panicked != nil {
		attrs = append(attrs, slog.String("stack", string(panicked.Stack)))
	}
	slog.Error("executor: unhandled error", attrs...)
}

// each calls fn for every element, even if user code beneath it ends the goroutine.
func each[E any](elements []E, fn func(E)) {
	defer func() {
		if len(elements) > 0 {
			each(elements, fn)
		}
	}()
	for len(elements) > 0 {
		next := elements[0]
		elements = elements[1:]
		fn(next)
	}
}
