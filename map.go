package executor

import (
	"context"
	"iter"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
)

// Map runs fn on p for each item of in, and yields the results in input order. It reads at most window
// items ahead of the loop, and waits for room whatever the pool's policy.
//
// The first error in that order is yielded after every result before it, and ends the sequence. An error
// or a break cancels the rest, and no call of fn is running once the loop is over. The input is read on the
// loop's goroutine, so while it blocks, no result is yielded. A task of the same pool should pass its own
// context, as for [Future.Get].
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
	failed atomic.Bool // some item has, so that reading on is pointless
	_      cacheLine

	first  atomic.Pointer[mapItem[In, Out]]
	last   *mapItem[In, Out]
	length int
	err    error // what ends the sequence
	over   bool
}

type mapItem[In, Out any] struct {
	task
	mapping *mapping[In, Out]
	next    atomic.Pointer[mapItem[In, Out]]
	in      In
	out     Out
}

func (m *mapping[In, Out]) run(in iter.Seq[In], window int) error {
	_, stop := m.pool.whileLending(m.ctx, m.cancel)
	defer func() {
		stop()
		m.cancel()
		for t := m.first.Load(); t != nil; t = t.next.Load() {
			t.join()
		}
	}()
	var refusal error
	for value := range in {
		refusal = m.submit(value)
		for !m.over && m.length > 0 && (m.length >= window || m.first.Load().has(settled)) {
			m.yieldFirst()
		}
		if refusal != nil || m.over || m.failed.Load() {
			break
		}
	}
	for !m.over && m.length > 0 {
		m.yieldFirst()
	}
	if m.over {
		return m.err
	}
	return refusal
}

// submit yields what becomes ready while it waits for room: the loop may want no more after that.
func (m *mapping[In, Out]) submit(value In) error {
	for !m.over {
		t := newBody(m.pool, mapItem[In, Out]{mapping: m, in: value}, nil)
		if err := t.init(m.ctx); err != nil {
			return err
		}
		if m.length == 0 {
			m.first.Store(t) // where cancel finds it, should it run on this goroutine
			m.last, m.length = t, 1
			_ = t.submitWaiting(m.ctx, nil) // a refusal is the item's error
			return nil
		}
		err := t.submitWaiting(m.ctx, &m.first.Load().task)
		if isFull(err) {
			m.yieldFirst()
			continue
		}
		if err == nil {
			m.link(t)
		}
		return err
	}
	return nil
}

func (m *mapping[In, Out]) link(t *mapItem[In, Out]) {
	previous := m.last
	previous.next.Store(t)
	m.last = t
	m.length++
	// An earlier item that failed a moment ago did not find this one. It set failed first.
	jitter.Point()
	if m.failed.Load() && !t.has(returned) {
		t.abort(context.Canceled)
	}
}

func (m *mapping[In, Out]) yieldFirst() {
	t := m.first.Load()
	if m.err = t.await(m.ctx); m.err == nil {
		m.err = t.err()
	}
	if m.over = m.err != nil; m.over {
		return
	}
	m.first.Store(t.next.Swap(nil))
	m.length--
	var out Out
	out, t.out = t.out, out
	m.over = !m.yield(out, nil)
}

func (m *mapping[In, Out]) cancel() { m.first.Load().abortOnwards(true) }

// abortOnwards cancels t and the items after it. Unless thorough, it stops where another call has been.
func (t *mapItem[In, Out]) abortOnwards(thorough bool) {
	var tasks []*task
	for ; t != nil && (thorough || !t.has(doomed)); t = t.next.Load() {
		tasks = append(tasks, &t.task)
	}
	abortAll(tasks, context.Canceled)
}

func (t *mapItem[In, Out]) call(ctx context.Context) (err error) {
	t.out, err = t.mapping.fn(ctx, t.in)
	return err
}

func (t *mapItem[In, Out]) function() func(context.Context) error {
	fn, in := t.mapping.fn, t.in
	return func(ctx context.Context) error {
		_, err := fn(ctx, in)
		return err
	}
}

func (t *mapItem[In, Out]) release(how ending) {
	var zero In
	t.in = zero
	if t.err() != nil && how != refused {
		t.mapping.failed.Store(true)
		jitter.Point()
		t.next.Load().abortOnwards(false)
	}
}
