package linearize

import (
	"fmt"
	"slices"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
)

type method string

const (
	offerFunc   method = "Offer(func)"
	offerRecord method = "Offer(record)"
	poll        method = "Poll"
	tryPoll     method = "TryPoll"
	bar         method = "Bar"
	remove      method = "Remove"
	peek        method = "Peek"
	empty       method = "Empty"
	length      method = "Len"
	setCapacity method = "SetCapacity"
	closeQueue  method = "Close"
)

// A call has an entry's id, a capacity or a truth as its argument. Records have positive ids, functions negative.
// Its result is an id, a length, or 1 for true; 0 is none or false.
type call struct {
	method   method
	argument int
	// The records whose Offer overlapped this call. One that is still being written has its place,
	// but Remove and Peek may not find it yet.
	inFlight []int
	alone    bool // no other call overlapped it
}

func (c call) String() string { return fmt.Sprintf("%s %d", c.method, c.argument) }

type state struct {
	ids      []int
	capacity int
	closed   bool
	barred   bool
}

func truth(b bool) int {
	if b {
		return 1
	}
	return 0
}

// step reports whether c can give that result in state s, and returns the state after it.
func (s state) step(c call, result int) (bool, state) {
	first := 0
	if len(s.ids) > 0 {
		first = s.ids[0]
	}
	switch c.method {
	case offerFunc, offerRecord:
		fits := !s.closed && len(s.ids) < s.capacity
		if fits {
			s.ids = append(slices.Clip(s.ids), c.argument)
		}
		return result == truth(fits), s
	case poll, tryPoll:
		if c.method == tryPoll && s.barred {
			return result == 0, s
		}
		s.ids = s.ids[truth(first != 0):]
		return result == first, s
	case remove:
		i := slices.Index(s.ids, c.argument)
		if result == 0 || i < 0 {
			return result == 0 && (i < 0 || slices.Contains(c.inFlight, c.argument)), s
		}
		s.ids = slices.Concat(s.ids[:i], s.ids[i+1:])
	case peek:
		return result == max(first, 0) || result == 0 && slices.Contains(c.inFlight, first), s
	case empty:
		return result == truth(first == 0), s
	case length: // it may miss entries while others offer and poll, but never invents one
		return result == len(s.ids) || !c.alone && 0 <= result && result < len(s.ids), s
	case setCapacity:
		s.capacity = c.argument
	case bar:
		s.barred = c.argument == 1
	case closeQueue:
		s.closed = true
	}
	return true, s
}

func isLinearizable(from state, history []porcupine.Operation) bool {
	return porcupine.CheckOperations(porcupine.Model{
		Init: func() any { return from },
		Step: func(s, c, result any) (bool, any) { return s.(state).step(c.(call), result.(int)) },
		Equal: func(x, y any) bool {
			a, b := x.(state), y.(state)
			return a.capacity == b.capacity && a.closed == b.closed && a.barred == b.barred && slices.Equal(a.ids, b.ids)
		},
	}, history)
}

func TestModelRefusesWrongResults(t *testing.T) {
	full := state{ids: []int{1, 2}, capacity: 2}
	for name, wrong := range map[string]struct {
		from   state
		call   call
		result int
	}{
		"over capacity":         {full, call{method: offerRecord, argument: 3}, 1},
		"refused with room":     {state{capacity: 1}, call{method: offerFunc, argument: -1}, 0},
		"accepted closed":       {state{capacity: 1, closed: true}, call{method: offerFunc, argument: -1}, 1},
		"out of order":          {full, call{method: poll}, 2},
		"polled nothing":        {full, call{method: poll}, 0},
		"passed the bar":        {state{ids: []int{1}, barred: true}, call{method: tryPoll}, 1},
		"not removed":           {full, call{method: remove, argument: 2}, 0},
		"removed from thin air": {full, call{method: remove, argument: 3}, 1},
		"peeked at nothing":     {full, call{method: peek}, 0},
		"empty when full":       {full, call{method: empty}, 1},
		"too long":              {full, call{method: length}, 3},
		"too short at rest":     {full, call{method: length, alone: true}, 1},
	} {
		assert.False(t, isLinearizable(wrong.from, []porcupine.Operation{{Input: wrong.call, Output: wrong.result, Return: 1}}), name)
	}
}
