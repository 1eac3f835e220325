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

func (e *reportedError) Unwrap() error { return e.error }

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
	for skip := 0; ; skip += len(pcs) {
		n := runtime.Callers(skip, pcs)
		if n == 0 {
			return false
		}
		frames := runtime.CallersFrames(pcs[:n])
		for more := true; more; {
			var frame runtime.Frame
			switch frame, more = frames.Next(); frame.Function {
			case funcName(protect):
				return false
			case funcName((*Pool).report):
				return true
			}
		}
	}
}

func funcName[F any](fn F) string { return runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name() }

// guard calls user code whose crash goes to the error handler and changes nothing else.
func (p *Pool) guard(fn func()) {
	var crash error
	defer func() { p.report(crash) }()
	protect(&crash, fn)
}

// report gives err, if there is one, to the error handler.
func (p *Pool) report(err error) {
	if err == nil {
		return
	}
	if known := new(reportedError); errors.As(err, &known) {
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
	if panicked := new(PanicError); errors.As(err, &panicked) {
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
