// Package list is a doubly linked list whose nodes live inside their owners, so that it never allocates.
package list

import "iter"

// Node is a place in at most one List.
type Node[T any] struct {
	prev, next *Node[T]
	owner      *T
}

// List is empty in its zero value. It is not safe for concurrent use.
type List[T any] struct {
	front, back *Node[T]
	length      int
}

// Len returns the number of nodes.
func (l *List[T]) Len() int { return l.length }

// Front returns the owner of the first node, or nil.
func (l *List[T]) Front() *T {
	if l.front == nil {
		return nil
	}
	return l.front.owner
}

// Back returns the owner of the last node, or nil.
func (l *List[T]) Back() *T {
	if l.back == nil {
		return nil
	}
	return l.back.owner
}

// PushBack appends n, which is in no list, on behalf of owner.
func (l *List[T]) PushBack(n *Node[T], owner *T) {
	n.prev, n.owner = l.back, owner
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.length++
}

// Linked reports whether n is in a list.
func (n *Node[T]) Linked() bool { return n.owner != nil }

// Remove unlinks n, which is in l.
func (l *List[T]) Remove(n *Node[T]) {
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	*n = Node[T]{}
	l.length--
}

// All yields the owners from front to back. The loop may remove the node it is at.
func (l *List[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.front; n != nil; {
			next := n.next
			if !yield(n.owner) {
				return
			}
			n = next
		}
	}
}

// Backward yields the owners from back to front.
func (l *List[T]) Backward() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for n := l.back; n != nil && yield(n.owner); {
			n = n.prev
		}
	}
}
