// Package ordered is a B+ tree. Unlike a heap it reaches both ends, removes an entry without keeping an
// index in it, and costs next to nothing when keys come and go in order, as they mostly do in a pool.
package ordered

import (
	"iter"
	"math"
)

const fanout = 64

// Key orders entries by Rank, and those of one rank by Seq.
type Key struct {
	Rank int64
	Seq  uint64
}

func (k Key) less(other Key) bool {
	return k.Rank < other.Rank || k.Rank == other.Rank && k.Seq < other.Seq
}

// Tree maps distinct keys to values. It is empty in its zero value and not safe for concurrent use.
type Tree[V any] struct {
	root   *node[V]
	length int
}

// An entry holds a value in a leaf. Above the leaves it holds a child, whose keys are all at least
// the entry's, unless it is the first.
type entry[V any] struct {
	key   Key
	value V
	child *node[V]
}

// A node uses entries[lo:hi], so that taking the first moves nothing. Only the root is ever empty.
type node[V any] struct {
	lo, hi  int
	inner   bool
	entries [fanout]entry[V]
}

// Len returns the number of entries.
func (t *Tree[V]) Len() int { return t.length }

// Insert adds a key that the tree does not have.
func (t *Tree[V]) Insert(key Key, value V) {
	if t.root == nil {
		t.root = new(node[V])
	}
	if right := t.root.insert(key, value); right != nil {
		root := &node[V]{hi: 2, inner: true}
		root.entries[0], root.entries[1] = t.root.link(), right.link()
		t.root = root
	}
	t.length++
}

// Get returns the value of key, or the zero value.
func (t *Tree[V]) Get(key Key) (value V) {
	if t.length == 0 {
		return value
	}
	n := t.root
	for n.inner {
		n = n.entries[n.floor(key)].child
	}
	if i := n.floor(key); i >= n.lo && n.entries[i].key == key {
		value = n.entries[i].value
	}
	return value
}

// Delete removes key, and reports whether it was there.
func (t *Tree[V]) Delete(key Key) bool {
	if t.length == 0 || !t.root.delete(key) {
		return false
	}
	t.length--
	for t.root.inner && t.root.len() == 1 {
		t.root = t.root.entries[t.root.lo].child
	}
	return true
}

// First returns the entry with the least key, or zero values.
func (t *Tree[V]) First() (key Key, value V) {
	if t.length == 0 {
		return key, value
	}
	n := t.root
	for n.inner {
		n = n.entries[n.lo].child
	}
	return n.entries[n.lo].key, n.entries[n.lo].value
}

// FirstOfLastRank returns the entry with the least Seq among those of the greatest Rank, or zero values.
func (t *Tree[V]) FirstOfLastRank() (key Key, value V) {
	if t.length == 0 {
		return key, value
	}
	n := t.root
	for n.inner {
		n = n.entries[n.hi-1].child
	}
	t.root.ascend(Key{Rank: n.entries[n.hi-1].key.Rank}, func(k Key, v V) bool {
		key, value = k, v
		return false
	})
	return key, value
}

// All yields the entries in order. The loop must not change the tree.
func (t *Tree[V]) All() iter.Seq2[Key, V] {
	return func(yield func(Key, V) bool) {
		if t.length > 0 {
			t.root.ascend(Key{Rank: math.MinInt64}, yield)
		}
	}
}

func (n *node[V]) len() int { return n.hi - n.lo }

func (n *node[V]) link() entry[V] { return entry[V]{key: n.entries[n.lo].key, child: n} }

// floor returns the index of the last entry that is not above key, or lo-1.
// The first child of an inner node takes every key below the second's.
func (n *node[V]) floor(key Key) int {
	lo, hi := n.lo, n.hi
	if n.inner {
		lo++
	}
	if lo == hi || !key.less(n.entries[hi-1].key) {
		return hi - 1
	}
	if !n.inner {
		// A leaf is likely not in the cache. Its lines load together in a scan, and one by one in a binary search.
		for hi > lo && key.less(n.entries[hi-1].key) {
			hi--
		}
		return hi - 1
	}
	for lo < hi {
		if mid := (lo + hi) >> 1; key.less(n.entries[mid].key) {
			hi = mid
		} else {
			lo = mid + 1
		}
	}
	return lo - 1
}

// insert returns n's new right sibling if n had to split.
func (n *node[V]) insert(key Key, value V) *node[V] {
	i, e := n.floor(key), entry[V]{key: key, value: value}
	if n.inner {
		right := n.entries[i].child.insert(key, value)
		if right == nil {
			return nil
		}
		e = right.link()
	}
	if i++; n.len() < fanout {
		n.put(i, e)
		return nil
	}
	right := &node[V]{inner: n.inner}
	n.hi = fanout / 2
	right.hi = copy(right.entries[:], n.entries[n.hi:])
	clear(n.entries[n.hi:])
	if i <= n.hi {
		n.put(i, e)
	} else {
		right.put(i-n.hi, e)
	}
	return right
}

func (n *node[V]) put(i int, e entry[V]) {
	if n.hi == fanout {
		i -= n.lo
		n.pack()
	}
	if i < n.hi {
		copy(n.entries[i+1:], n.entries[i:n.hi])
	}
	n.entries[i] = e
	n.hi++
}

// pack moves the entries to the start of the array.
func (n *node[V]) pack() {
	n.lo, n.hi = 0, copy(n.entries[:], n.entries[n.lo:n.hi])
	clear(n.entries[n.hi:])
}

func (n *node[V]) cut(i int) {
	if i == n.lo {
		n.lo++
	} else {
		n.hi--
		copy(n.entries[i:], n.entries[i+1:n.hi+1])
		i = n.hi
	}
	n.entries[i] = entry[V]{}
	if n.lo == n.hi {
		n.lo, n.hi = 0, 0
	}
}

func (n *node[V]) delete(key Key) bool {
	i := n.lo
	if n.len() > 1 && !key.less(n.entries[i+1].key) {
		i = n.floor(key)
	}
	e := &n.entries[i]
	if !n.inner {
		if e.key != key {
			return false
		}
		n.cut(i)
		return true
	}
	if !e.child.delete(key) {
		return false
	}
	switch left := e.child.len(); {
	case left == 0:
		n.cut(i)
	case left < fanout/4 && i > n.lo:
		n.mergeIfSparse(i)
	}
	return true
}

// mergeIfSparse moves child i into the one before it, so that memory follows the entries held.
func (n *node[V]) mergeIfSparse(i int) {
	left, right := n.entries[i-1].child, n.entries[i].child
	if left.len()+right.len() > fanout*3/4 {
		return
	}
	if right.inner {
		right.entries[right.lo].key = n.entries[i].key // no longer first, so it must be a true bound
	}
	left.pack()
	left.hi += copy(left.entries[left.hi:], right.entries[right.lo:right.hi])
	n.cut(i)
}

func (n *node[V]) ascend(from Key, yield func(Key, V) bool) bool {
	for _, e := range n.entries[max(n.lo, n.floor(from)):n.hi] {
		if n.inner && !e.child.ascend(from, yield) || !n.inner && !e.key.less(from) && !yield(e.key, e.value) {
			return false
		}
	}
	return true
}
