package executor

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

// Map runs fn on p for each item of in, and yields the results in input order. It reads at most window
// items ahead of the loop, and waits for room whatever the pool's policy.
//
// The first error in that order is yielded after every result before it, and ends the sequence. If ctx ends before
// the input does, that is an error too. An error or a break cancels the rest, and no call of fn is running once
// the loop is over. The input is read on the loop's goroutine, so while it blocks, no result is yielded.
//
// A task of the same pool should pass its own context, as for [Future.Get], and can then call Map during shutdown too.
func Map[In, Out any](ctx context.Context, p *Pool, in iter.Seq[In], window int, fn func(context.Context, In) (Out, error)) iter.Seq2[Out, error] {
	return func(yield func(Out, error) bool) {
		err := p.check(ctx, fn != nil)
		switch {
		case err != nil:
		case in == nil:
			err = invalid("Map input is nil, want a sequence")
		case window < 1:
			err = invalid("Map window is %d, want 1 or more", window)
		default:
			m := &mapping[In, Out]{ctx: ctx, pool: p, fn: fn, yield: yield}
			err = m.run(in, window)
		}
		if err != nil {
			var zero Out
			yield(zero, err)
		}
	}
}

// A mapping is one loop over Map. Its items form a list, from the next to be yielded to the last read.
type mapping[In, Out any] struct {
	ctx    context.Context
	pool   *Pool
	fn     func(context.Context, In) (Out, error)
	yield  func(Out, error) bool
	failed atomic.Bool // This says that some item has, so that reading on is pointless.
	_      [64]byte    // Workers read the fields above, and the loop writes those below.

	first, last *mapItem[In, Out]
	submitting  *mapItem[In, Out] // This is not yet in the list.
	length      int
	err         error // This is what ends the sequence.
	over        bool
}

type mapItem[In, Out any] struct {
	task.Task
	mapping *mapping[In, Out]
	next    atomic.Pointer[mapItem[In, Out]]
	in      In
	out     Out
	err     error
}

func (m *mapping[In, Out]) run(in iter.Seq[In], window int) error {
	defer m.stop()
	refusal := m.read(in, window)
	for !m.over && m.length > 0 {
		m.yieldFirst()
	}
	if m.over {
		return m.err
	}
	return refusal
}

// read submits items and yields results until either should stop. It returns why the input was cut short, if it was.
func (m *mapping[In, Out]) read(in iter.Seq[In], window int) error {
	watched := task.Steady(m.ctx)
	for value := range in {
		refusal := m.submit(value)
		for !m.over && m.length > 0 && (m.length >= window || m.first.Settled()) {
			m.yieldFirst()
		}
		if refusal != nil || m.over || m.failed.Load() {
			return refusal
		}
	}
	return watched.Err() // An input that watches the context ends without saying why.
}

// submit yields what becomes ready while it waits for room: the loop may want no more after that.
func (m *mapping[In, Out]) submit(value In) error {
	for !m.over {
		t := newTask(m.ctx, m.pool, task.Subtask, mapItem[In, Out]{mapping: m, in: value}, nil)
		var first *task.Task
		if m.first != nil {
			first = &m.first.Task
		}
		m.submitting = t
		err := m.pool.submitUntil(&t.Task, first)
		if m.submitting = nil; !task.IsNoRoom(err) {
			if err == nil {
				m.link(t)
			}
			return err
		}
		m.yieldFirst()
	}
	return nil
}

func (m *mapping[In, Out]) link(t *mapItem[In, Out]) {
	if m.length++; m.first == nil {
		m.first, m.last = t, t
		return
	}
	m.last.next.Store(t)
	m.last = t
	// An earlier item that failed a moment ago did not find this one, but it set failed first.
	jitter.Point()
	if m.failed.Load() {
		task.Abort(context.Canceled, &t.Task)
	}
}

func (m *mapping[In, Out]) yieldFirst() {
	t := m.first
	if m.err = await(m.ctx, &t.Task); m.err == nil {
		m.err = t.err
	}
	if m.over = m.err != nil; !m.over {
		m.over = !m.yield(m.pop(), nil)
	}
}

// pop takes out the first item, which has settled, and leaves nothing in it for a kept context to hold.
func (m *mapping[In, Out]) pop() (out Out) {
	t := m.first
	m.first = t.next.Swap(nil)
	m.length--
	out, t.out, t.err = t.out, out, nil
	return out
}

func (m *mapping[In, Out]) stop() {
	if m.submitting != nil { // A task that ran on this goroutine has ended it.
		m.link(m.submitting)
	}
	m.first.abortOnwards(true)
	for m.first != nil {
		join(m.ctx, &m.first.Task)
		m.pop()
	}
}

// abortOnwards cancels t and the items after it. Unless thorough, it stops where another call has been.
func (t *mapItem[In, Out]) abortOnwards(thorough bool) {
	var tasks []*task.Task
	for ; t != nil && (thorough || !t.Doomed()); t = t.next.Load() {
		tasks = append(tasks, &t.Task)
	}
	task.Abort(context.Canceled, tasks...)
}

func (t *mapItem[In, Out]) Call(ctx context.Context) (err error) {
	t.out, err = t.mapping.fn(ctx, t.in)
	return err
}

func (t *mapItem[In, Out]) OnDetach(bool) func(context.Context) error {
	fn, in := t.mapping.fn, t.in
	return func(ctx context.Context) error {
		_, err := fn(ctx, in)
		return err
	}
}

func (t *mapItem[In, Out]) OnEnd(how task.Outcome, err error) {
	m := t.mapping
	var zero In
	t.mapping, t.in, t.err = nil, zero, err
	if err != nil && how != task.Refused {
		m.failed.Store(true)
		jitter.Point()
		t.next.Load().abortOnwards(false)
	}
}
