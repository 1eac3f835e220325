package task

import (
	"runtime"
	"strings"
	"sync"
	"unsafe"
)

// A Code says which function a task runs, and unlike the function keeps nothing alive. Zero is none.
type Code uintptr

// CodeOf returns the code of fn, which is a function and not nil. A function value points to the address of its code.
// Package reflect reads the same word, but that would add a tenth to the cost of a short task.
func CodeOf[F any](fn F) Code { return **(**Code)(unsafe.Pointer(&fn)) }

// names has the name of each Code that was asked for, since hooks ask twice for every task and the runtime is slow to answer.
// It cannot outgrow the program's functions.
var names sync.Map

// Name returns the function's name as a stack trace shows it.
func (c Code) Name() string {
	if name, known := names.Load(c); known {
		return name.(string)
	}
	name := strings.TrimSuffix(runtime.FuncForPC(uintptr(c)).Name(), "-fm") // That suffix marks a method value.
	names.Store(c, name)
	return name
}

// Name returns the name that t was given, or else its function's.
func (t *Task) Name() string {
	if terms := t.Order().Terms; terms != nil && terms.Name != "" {
		return terms.Name
	}
	return t.code.Name()
}
