package list_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor/internal/list"
)

type element struct {
	node list.Node[element]
}

func TestBehavesAsASlice(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	var l list.List[element]
	var want []*element
	elements := make([]element, 4)
	for range 1000 {
		e := &elements[rng.IntN(len(elements))]
		i := slices.Index(want, e)
		require.Equal(t, i >= 0, e.node.Linked())
		if i >= 0 {
			l.Remove(&e.node)
			want = slices.Delete(want, i, i+1)
			require.Zero(t, e.node, "a removed node keeps nothing alive")
		} else {
			l.PushBack(&e.node, e)
			want = append(want, e)
		}

		require.Equal(t, len(want), l.Len())
		require.True(t, slices.Equal(want, slices.Collect(l.All())))
		backward := slices.Collect(l.Backward())
		slices.Reverse(backward)
		require.True(t, slices.Equal(want, backward))
		var front, back *element
		if len(want) > 0 {
			front, back = want[0], want[len(want)-1]
		}
		require.Same(t, front, l.Front())
		require.Same(t, back, l.Back())
	}
}

func TestLoopMayRemoveItsNodeAndBreak(t *testing.T) {
	var l list.List[element]
	elements := make([]element, 5)
	for i := range elements {
		l.PushBack(&elements[i].node, &elements[i])
	}
	for e := range l.All() {
		if l.Remove(&e.node); e == &elements[2] {
			break
		}
	}
	assert.Equal(t, 2, l.Len())
	assert.Same(t, &elements[3], l.Front())
}

func TestNeverAllocates(t *testing.T) {
	var l list.List[element]
	e := new(element)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		l.PushBack(&e.node, e)
		l.Remove(&e.node)
	}))
}
