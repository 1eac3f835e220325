package main

import "slices"

func library(name string) test   { return test{suite{"tests", false}, name} }
func queue(name string) test     { return test{suite{"internal/fifo", false}, name} }
func calendar(name string) test  { return test{suite{"internal/calendar", false}, name} }
func crew(name string) test      { return test{suite{"internal/crew", false}, name} }
func hostile(name string) test   { return test{suite{"verify/hostile", true}, name} }
func linearize(name string) test { return test{suite{"verify/linearize", true}, name} }

// Each row is a name, a file and the test that catches the fault; then the text to find, and what replaces it.
// A test on the fake clock is the better catcher, since it needs no luck. Where a fault only opens a gap between
// two steps, a jitter.Point there lets the hostile schedules find it.
var faults = slices.Concat(poolFaults, taskFaults, lendingFaults, helperFaults, timeFaults, queueFaults, overloadFaults, windowFaults,
	termsFaults, diagnosisFaults)
