package window

import (
	"reflect"
	"sync/atomic"
)

// A cursor is a position in a chain of segments, which one goroutine at a time extends and another follows.
// No segment is used twice, so what the last cursor has passed is garbage, and memory follows the items in between.
type cursor[T any] struct {
	segment *segment[T]
	index   int
}

type segment[T any] struct {
	cells []T
	first uint64 // This is the position of the first cell in the chain.
	next  atomic.Pointer[segment[T]]
}

// Segments grow in length up to this many bytes, so that a short chain is small.
const segmentBytes = 4096

func newChain[T any]() cursor[T] { return cursor[T]{segment: &segment[T]{cells: make([]T, 1)}} }

func (c *cursor[T]) cell() *T { return &c.segment.cells[c.index] }

// position returns how many cells lie before c. That of the zero cursor is 0.
func (c *cursor[T]) position() uint64 {
	if c.segment == nil {
		return 0
	}
	return c.segment.first + uint64(c.index)
}

// prepare returns the cell at c, and makes sure that another follows it. The writer calls it before it publishes a cell.
func (c *cursor[T]) prepare() *T {
	if s := c.segment; c.index == len(s.cells)-1 && s.next.Load() == nil {
		most := max(1, segmentBytes/int(reflect.TypeFor[T]().Size()))
		s.next.Store(&segment[T]{cells: make([]T, min(4*len(s.cells), most)), first: s.first + uint64(len(s.cells))})
	}
	return c.cell()
}

func (c *cursor[T]) advance() {
	if c.index++; c.index == len(c.segment.cells) {
		c.segment, c.index = c.segment.next.Load(), 0
	}
}
