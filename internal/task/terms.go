package task

import (
	"context"
	"sync/atomic"
	"time"
)

// Terms are what the options of one submission say about running it. All its attempts share them.
type Terms struct {
	Name string
	// Timeout, if above 0, ends the context of each attempt that long after its start.
	Timeout time.Duration
	// Retry, if set, is asked after each attempt that returns an error.
	Retry func(attempts int, err error) (pause time.Duration, again bool)

	latest    atomic.Pointer[Task] // This is nil until there is a second attempt.
	unsettled atomic.Int32

	// These belong to the owner of the latest attempt.
	attempts int
	pause    time.Duration
	again    bool
}

// startTimeout puts a context with the time limit in front of t's live one, which somebody may have made already.
// Work that t submits is made from t.ctx, and so never sees the limit.
func (t *Task) startTimeout(limit time.Duration) {
	unlimited := t.makeLive()
	limited, stop := context.WithTimeout(unlimited.Context, limit)
	_ = stop // The end of its parent stops its timer.
	t.live.Store(&liveContext{Context: limited, cancel: unlimited.cancel})
	t.state.Or(timed)
}

// Timed reports whether t, which may be nil, has started with a time limit of its own.
func (t *Task) Timed() bool { return t != nil && t.has(timed) }

// TimedOut reports whether t has a time limit of its own, and its context ended at a deadline.
func (t *Task) TimedOut() bool {
	return t.has(timed) && t.live.Load().Err() == context.DeadlineExceeded //nolint:errorlint // The context package never wraps it.
}
