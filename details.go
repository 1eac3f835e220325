package executor

import (
	"time"

	"github.com/executor/executor/internal/ordered"
)

// details is the part of a task that a plain one, which goes through the FIFO and succeeds, does without.
// The size of a record decides how fast it is.
type details struct {
	err   error    // its owner's
	front *overlay // its owner's

	priority int
	since    time.Duration // when it was submitted or is due; unset unless delayed or the pool is timed
	key      ordered.Key   // in whichever tree holds it; guarded by Pool.mu
	ticket   uint64        // its order of arrival in the line of blocked submitters, or in a user's queue; likewise
}

var noDetails details

// read returns t's details, not to be written.
func (t *task) read() *details {
	if d := t.details.Load(); d != nil {
		return d
	}
	return &noDetails
}

// edit returns t's details, making them if need be. The caller owns t.
func (t *task) edit() *details {
	d := t.details.Load()
	if d == nil {
		d = new(details)
		t.details.Store(d)
	}
	return d
}

func (t *task) err() error { return t.read().err }

func (t *task) setErr(err error) {
	if err != nil {
		t.edit().err = err
	}
}

type bodyPointer[B any] interface {
	*B
	body
}

// newBody allocates a copy of b, and in the same piece its details if they are sure to be needed.
// Copying makes the first touch of a fresh page a write: a read would cost a second page fault.
func newBody[B any, P bodyPointer[B]](p *Pool, b B, opts []TaskOption) P {
	if p.detailed || len(opts) > 0 {
		return newDetailedBody[B, P](p, b, opts)
	}
	plain := b
	return bind(p, P(&plain))
}

func bind[P body](p *Pool, b P) P {
	t := b.record()
	t.pool, t.body = p, b
	return b
}

func newDetailedBody[B any, P bodyPointer[B]](p *Pool, b B, opts []TaskOption) P {
	both := &struct {
		body    B
		details details
	}{body: b}
	both.details.priority = priorityOf(opts)
	if p.timed {
		both.details.since = p.now()
	}
	P(&both.body).record().details.Store(&both.details)
	return bind(p, P(&both.body))
}
