// Package stack answers two questions about the calling goroutine: which one it is, and whether its stack is deep.
package stack

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
)

// A Goroutine identifies a goroutine.
type Goroutine string

// Current returns the calling goroutine. It takes some microseconds.
//
// The runtime gives a goroutine's number only in a trace, whose cost grows with the stack. So this reads
// the short trace of a new goroutine, which names the one that created it.
func Current() Goroutine {
	traces := make(chan []byte)
	go func() { traces <- debug.Stack() }()
	_, rest, _ := bytes.Cut(<-traces, []byte(" in goroutine "))
	number, _, _ := bytes.Cut(rest, []byte("\n"))
	return Goroutine(number)
}

const (
	deepFrames = 4096
	sampleRate = 256
)

// Deep reports whether a recursion had better go on in a new goroutine. Counting frames is slow, so
// it counts in one call out of 256 and otherwise reports false. A recursion that asks at each level
// overshoots by 256 levels on average, and by 20,000 with a chance of one in 10³⁴.
func Deep() bool {
	var frame [1]uintptr
	return rand.Uint32N(sampleRate) == 0 && runtime.Callers(deepFrames, frame[:]) > 0
}
