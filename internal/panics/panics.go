// Package panics calls users' code, which may panic or end its goroutine with runtime.Goexit.
//
// A panic belongs to the nearest call of Protect or Fatal beneath it on the stack. Protect turns it into an
// error. Fatal lets it through every Protect further down, so that a task which happens to be on the stack is not
// blamed for a panic of the error handler or of the pool itself.
package panics

import (
	"reflect"
	"runtime"
	"runtime/debug"
)

// A Catcher says which errors stand for a crash, which is a panic or a Goexit.
type Catcher struct {
	Panic  func(value any, stack []byte) error
	Goexit error
}

// Protect calls fn, and sets *crash to nil or to the error for its crash. It does not return after
// a Goexit or a fatal panic, so the caller defers whatever must follow.
func (c *Catcher) Protect(crash *error, fn func()) {
	*crash = c.Goexit
	defer func() {
		if *crash == nil {
			return // This saves the call of recover.
		}
		if value := recover(); value != nil {
			c.caught(crash, value)
		}
	}()
	fn()
	*crash = nil
}

func (c *Catcher) caught(crash *error, value any) {
	*crash = c.Panic(value, debug.Stack())
	if isFatal() {
		*crash = Silence(*crash)
		panic(value)
	}
}

// Fatal calls fn, whose panic no Protect recovers.
func Fatal(fn func()) { fn() }

// isFatal asks the stack, because a panic that was marked by wrapping its value would reach the user's
// own recover in that form.
func isFatal() bool {
	pcs := make([]uintptr, 64)
	for runtime.Callers(0, pcs) == len(pcs) {
		pcs = make([]uintptr, 4*len(pcs))
	}
	protect, fatal := funcName((*Catcher).Protect), funcName(Fatal)
	for frames := runtime.CallersFrames(pcs); ; {
		if frame, more := frames.Next(); !more || frame.Function == protect || frame.Function == fatal {
			return frame.Function == fatal
		}
	}
}

func funcName[F any](fn F) string { return runtime.FuncForPC(reflect.ValueOf(fn).Pointer()).Name() }

// StayFatal is given what a goroutine of the pool recovers at its top. It stops the deferred function
// that calls it, since nobody must be told that all is well while the program goes down.
func StayFatal(recovered any) {
	if recovered != nil {
		panic(recovered)
	}
}

type silenced struct{ error }

// Silence marks a crash that the error handler has had already, or was the source of.
func Silence(crash error) error { return &silenced{crash} }

// Unsilence returns the error beneath the mark, and whether it had one.
func Unsilence(err error) (_ error, silent bool) {
	if marked, ok := err.(*silenced); ok { //nolint:errorlint // The mark is never wrapped.
		return marked.error, true
	}
	return err, false
}

// Each calls fn for every element, even if user code beneath it ends the goroutine.
func Each[E any](elements []E, fn func(E)) {
	defer func() {
		if len(elements) > 0 {
			Each(elements, fn)
		}
	}()
	for len(elements) > 0 {
		next := elements[0]
		elements = elements[1:]
		fn(next)
	}
}
