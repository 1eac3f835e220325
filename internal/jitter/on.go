//go:build jitter

// Package jitter marks the steps of the pool's protocols at which a hostile scheduler could do harm.
// In this build, each mark may yield or stall.
package jitter

import "runtime"

// These are read and written without synchronization, out of the race detector's sight. An atomic or a
// lock here would order the goroutines that pass a Point, and so hide the races of the code under test.
// A lost update only repeats a draw.
var seed, draws uint32

// Seed chooses how each Point behaves from now on. The goroutines' timing is still the scheduler's,
// so a seed makes a schedule likely, not certain.
//
//go:norace
func Seed(s uint32) { seed, draws = s, s }

// Point marks a gap between two atomic steps, and may yield or stall there. It never sleeps or blocks,
// so it leaves the clock of a synctest bubble alone.
//
// A race needs one goroutine to stall while others run through several steps, which delays spread evenly
// seldom bring about. So each seed leaves most call sites calm and makes a few slow.
//
//go:norace
func Point() {
	var site [2]uintptr // two frames, so that a Point in a shared helper has a temper for each use
	runtime.Callers(2, site[:])
	temper := mix(mix(seed^uint32(site[0]))^uint32(site[1])) % 8
	if temper > 2 {
		return
	}
	draws += 0x9e3779b9
	draw := mix(draws)
	switch length := draw >> 8; {
	case draw%2 == 0:
	case temper == 0: // long enough for another goroutine to finish a whole call
		yield(1 + length%32)
	case temper == 1:
		yield(1)
	default: // keeps the processor, so that only those already running get ahead
		for range length % 8192 {
		}
	}
}

func yield(times uint32) {
	for range times {
		runtime.Gosched()
	}
}

// mix makes every bit of the result depend on every bit of x.
func mix(x uint32) uint32 {
	for range 3 {
		x = (x ^ x>>15) * 0x9e3779b1
	}
	return x ^ x>>16
}
