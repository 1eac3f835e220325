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
	offer             method = "Offer"
	offerEvenIfClosed method = "OfferEvenIfClosed"
	poll              method = "Poll"
	pollBefore        method = "PollBefore"
	tryPoll           method = "TryPoll"
	bar               method = "Bar"
	fence             method = "Fence"
	remove            method = "Remove"
	holds             method = "Holds"
	peek              method = "Peek"
	ready             method = "Ready"
	empty             method = "Empty"
	length            method = "Len"
	offered           method = "Offered"
	polled            method = "Polled"
	setCapacity       method = "SetCapacity"
	closeQueue        method = "Close"

	// This is no method of the queue, but the second step of an offer that succeeds.
	publish method = "publish"
)

// A call has an entry's id, a position, a capacity or a truth as its argument. Records have positive ids, functions
// negative. Its result is an id, a count, or 1 for true; 0 is none or false. Positions count from the queue's start.
type call struct {
	method   method
	argument int
	mayMiss  int   // This counts the successful offers that overlap a call of Len.
	aheadOf  []int // These are entries that an offer's entry is known to have been in front of.
}

func (c call) String() string { return fmt.Sprintf("%s %d", c.method, c.argument) }

func (c call) isOffer() bool { return c.method == offer || c.method == offerEvenIfClosed }

// An entry takes up room from the time it is claimed, and can be found once it is published.
type entry struct {
	id, position int
	published    bool
}

type state struct {
	entries                []entry
	offered, polled        int
	capacity               int
	fenceAt                int // This is fixed for a round.
	closed, barred, fenced bool
}

func truth(b bool) int {
	if b {
		return 1
	}
	return 0
}

// first returns the published entry that has the lowest position, or the zero value.
func (s state) first() entry {
	if i := slices.IndexFunc(s.entries, func(e entry) bool { return e.published }); i >= 0 {
		return s.entries[i]
	}
	return entry{}
}

func (s state) find(id int, published bool) int {
	return slices.IndexFunc(s.entries, func(e entry) bool { return e.id == id && e.published == published })
}

func (s state) without(id int) []entry {
	return slices.DeleteFunc(slices.Clone(s.entries), func(e entry) bool { return e.id == id })
}

// step reports whether c can give that result in state s, and returns the state after it.
func (s state) step(c call, result int) (bool, state) {
	switch first := s.first(); c.method {
	case offer, offerEvenIfClosed:
		fits := (!s.closed || c.method == offerEvenIfClosed) && len(s.entries) < s.capacity
		if slices.ContainsFunc(s.entries, func(e entry) bool { return slices.Contains(c.aheadOf, e.id) }) {
			return false, s
		}
		if fits {
			s.entries = append(slices.Clip(s.entries), entry{id: c.argument, position: s.offered})
			s.offered++
		}
		return result == truth(fits), s
	case publish:
		i := s.find(c.argument, false)
		if i < 0 {
			return false, s
		}
		s.entries = slices.Clone(s.entries)
		s.entries[i].published = true
	case poll, pollBefore, tryPoll:
		stopped := s.barred || s.fenced && first.position >= s.fenceAt
		if !first.published || c.method == tryPoll && stopped || c.method == pollBefore && first.position >= c.argument {
			return result == 0, s
		}
		s.entries = s.without(first.id)
		s.polled++
		return result == first.id, s
	case remove, holds:
		found := s.find(c.argument, true) >= 0
		if found && c.method == remove {
			s.entries = s.without(c.argument)
		}
		return result == truth(found), s
	case peek:
		return result == max(first.id, 0), s
	case ready:
		return result == truth(first.published), s
	case empty:
		return result == truth(len(s.entries) == 0), s
	case length: // It may miss the entries that arrive meanwhile, but never invents one.
		return max(0, len(s.entries)-c.mayMiss) <= result && result <= len(s.entries), s
	case offered:
		return result == s.offered, s
	case polled:
		return result == s.polled, s
	case setCapacity:
		s.capacity = c.argument
	case bar:
		s.barred = c.argument == 1
	case fence:
		s.fenced = c.argument == 1
	case closeQueue:
		s.closed = true
	}
	return true, s
}

func (s state) equal(to state) bool {
	return s.offered == to.offered && s.polled == to.polled && s.capacity == to.capacity &&
		s.closed == to.closed && s.barred == to.barred && s.fenced == to.fenced && slices.Equal(s.entries, to.entries)
}

func succeededInOffering(op porcupine.Operation) bool {
	return op.Input.(call).isOffer() && op.Output == 1
}

// leftBehind returns the entries that were surely there to be polled when the one with that id was. Any order that
// puts one of them in front fails at that poll. Refusing it at the offer spares the search every order of the offers between.
func leftBehind(history []porcupine.Operation, id int) (ids []int) {
	polls := make(map[int]porcupine.Operation)
	for _, op := range history {
		if m := op.Input.(call).method; m == poll || m == pollBefore || m == tryPoll {
			polls[op.Output.(int)] = op
		}
	}
	first, polled := polls[id]
	for _, op := range history {
		other := op.Input.(call).argument
		if polled && succeededInOffering(op) && op.Return < first.Call && first.Return < polls[other].Call {
			ids = append(ids, other)
		}
	}
	return ids
}

// stepsOf gives each successful offer its second step. Both have the times of the call, so an offer that has
// returned is published, and nothing that is offered later can pass it.
func stepsOf(history []porcupine.Operation) (steps []porcupine.Operation) {
	for _, op := range history {
		c := op.Input.(call)
		for _, other := range history {
			if c.method == length && succeededInOffering(other) && other.Call <= op.Return && op.Call <= other.Return {
				c.mayMiss++
			}
		}
		if succeededInOffering(op) {
			c.aheadOf = leftBehind(history, c.argument)
		}
		op.Input = c
		if steps = append(steps, op); succeededInOffering(op) {
			op.Input = call{method: publish, argument: c.argument}
			steps = append(steps, op)
		}
	}
	return steps
}

func isLinearizable(from state, history []porcupine.Operation) bool {
	return porcupine.CheckOperations(porcupine.Model{
		Init:  func() any { return from },
		Step:  func(s, c, result any) (bool, any) { return s.(state).step(c.(call), result.(int)) },
		Equal: func(x, y any) bool { return x.(state).equal(y.(state)) },
	}, stepsOf(history))
}

// An answer is a call with its result.
type answer struct {
	method           method
	argument, result int
}

// inTurn returns a history in which each call returns before the next begins.
func inTurn(answers ...answer) (history []porcupine.Operation) {
	for i, a := range answers {
		began := int64(2*i + 1)
		history = append(history, porcupine.Operation{Input: call{method: a.method, argument: a.argument}, Output: a.result, Call: began, Return: began + 1})
	}
	return history
}

func TestModelRefusesWrongResults(t *testing.T) {
	full := state{entries: []entry{{1, 0, true}, {2, 1, true}}, offered: 2, capacity: 2}
	roomy := state{capacity: 2}
	for name, wrong := range map[string]struct {
		from    state
		answers []answer
	}{
		"over capacity":               {full, []answer{{offer, 3, 1}}},
		"over capacity under a lock":  {full, []answer{{offerEvenIfClosed, 3, 1}}},
		"refused with room":           {roomy, []answer{{offer, -1, 0}}},
		"accepted closed":             {roomy, []answer{{closeQueue, 0, 0}, {offer, -1, 1}}},
		"refused closed under a lock": {roomy, []answer{{closeQueue, 0, 0}, {offerEvenIfClosed, -1, 0}}},
		"out of order":                {full, []answer{{poll, 0, 2}}},
		"passed a returned offer":     {roomy, []answer{{offer, 1, 1}, {offer, 2, 1}, {poll, 0, 2}}},
		"missed a returned offer":     {roomy, []answer{{offer, 1, 1}, {ready, 0, 0}}},
		"polled nothing":              {full, []answer{{poll, 0, 0}}},
		"polled too late an entry":    {full, []answer{{pollBefore, 1, 1}, {pollBefore, 1, 2}}},
		"polled no earlier entry":     {full, []answer{{pollBefore, 1, 0}}},
		"passed the bar":              {full, []answer{{bar, 1, 0}, {tryPoll, 0, 1}}},
		"not removed":                 {full, []answer{{remove, 2, 0}}},
		"removed from thin air":       {full, []answer{{remove, 3, 1}}},
		"not held":                    {full, []answer{{holds, 2, 0}}},
		"held after removal":          {full, []answer{{remove, 2, 1}, {holds, 2, 1}}},
		"peeked at nothing":           {full, []answer{{peek, 0, 0}}},
		"ready when empty":            {roomy, []answer{{ready, 0, 1}}},
		"empty when full":             {full, []answer{{empty, 0, 1}}},
		"too long":                    {full, []answer{{length, 0, 3}}},
		"too short at rest":           {full, []answer{{length, 0, 1}}},
		"counted a refusal":           {full, []answer{{offer, 3, 0}, {offered, 0, 3}}},
		"counted a removal":           {full, []answer{{remove, 1, 1}, {polled, 0, 1}}},
	} {
		assert.False(t, isLinearizable(wrong.from, inTurn(wrong.answers...)), name)
	}
}

// The offer of record 1 lasts through all the other calls.
func TestModelOfAnOfferUnderWay(t *testing.T) {
	for name, history := range map[string]struct {
		right   bool
		answers []answer
	}{
		"takes room":             {true, []answer{{offer, 2, 1}, {offer, 3, 0}, {poll, 0, 2}}},
		"is not yet found":       {true, []answer{{empty, 0, 0}, {ready, 0, 0}, {peek, 0, 0}, {holds, 1, 0}, {remove, 1, 0}, {poll, 0, 0}}},
		"is passed":              {true, []answer{{empty, 0, 0}, {offer, 2, 1}, {poll, 0, 2}, {poll, 0, 1}}},
		"is passed once seen":    {false, []answer{{holds, 1, 1}, {offer, 2, 1}, {poll, 0, 2}}},
		"is hidden once seen":    {false, []answer{{ready, 0, 1}, {poll, 0, 0}}},
		"loses its position":     {false, []answer{{empty, 0, 0}, {offer, 2, 1}, {holds, 1, 1}, {poll, 0, 2}}},
		"gives up its room":      {false, []answer{{empty, 0, 0}, {offer, 2, 1}, {offer, 3, 1}}},
		"lets a later one early": {false, []answer{{offered, 0, 1}, {offer, 2, 1}, {pollBefore, 1, 2}}},
	} {
		slow := porcupine.Operation{Input: call{method: offer, argument: 1}, Output: 1, Return: 100}
		assert.Equal(t, history.right, isLinearizable(state{capacity: 2}, append(inTurn(history.answers...), slow)), name)
	}
}
