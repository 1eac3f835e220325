package task

import (
	"runtime"
	"strings"
	"unsafe"
)

// A Code says which function a task runs, and unlike the function keeps nothing alive. Zero is none.
type Code uintptr

// CodeOf returns the code of fn, which is a function and not nil. A function value points to the address of its code.
// Package reflect reads the same word, but that would add a tenth to the cost of a short task.
func CodeOf[F any](fn F) Code { return **(**Code)(unsafe.Pointer(&fn)) }

// Name returns the function's name as a stack trace shows it.
func (c Code) Name() string {
	return strings.TrimSuffix(runtime.FuncForPC(uintptr(c)).Name(), "-fm") // That suffix marks a method value.
}

// Name returns the name that t was given, or else its function's.
func (t *Task) Name() string {
	if terms := t.Order().Terms; terms != nil && terms.Name != "" {
		return terms.Name
	}
	return t.code.Name()
}
