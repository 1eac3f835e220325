package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/executor/executor/internal/gate"
	"github.com/executor/executor/internal/task"
)

// Keyed runs the tasks of one key one at a time, in order of submission, and different keys in parallel.
// Busy keys take turns, a panic does not end a key, and an idle key costs no memory:
// what a Keyed holds follows its unfinished tasks.
// It is safe for concurrent use, and needs no closing: its tasks are the pool's.
type Keyed[K comparable] struct {
	pool     *Pool
	capacity int
	gate     gate.Gate[K]
}

type keyedTask[K comparable] struct {
	gate.Ticket[K]
	fn func(context.Context)
}

// NewKeyed returns a Keyed on p in which at most capacity tasks wait, counting all keys.
// A nil pool or a capacity below 1 is reported by ExecuteContext.
func NewKeyed[K comparable](p *Pool, capacity int) *Keyed[K] {
	k := &Keyed[K]{pool: p, capacity: capacity}
	if p.check(context.Background(), true) == nil {
		k.gate.InitKeyed((*host)(p), capacity)
	}
	return k
}

// ExecuteContext is [Pool.ExecuteContext] for a task that starts only after the earlier ones of its key
// have ended. At capacity it waits for room, whatever the pool's policy, until ctx ends or the pool shuts down.
// If [DiscardOldest] drops the task, the error handler gets [ErrDiscarded] and the key goes on.
//
// A task of the same pool should pass its own context, as for [Future.Get]. Given the context of one of this
// Keyed's running tasks, or of a running task that descends from one, it exceeds the capacity instead of waiting.
//
// Hooks and the error handler must not wait here for room: they may be holding a worker, or the key of their task.
func (k *Keyed[K]) ExecuteContext(ctx context.Context, key K, fn func(context.Context)) error {
	if err := k.pool.check(ctx, fn != nil); err != nil {
		return err
	}
	if k.capacity < 1 {
		return invalid("Keyed capacity is %d, want 1 or more", k.capacity)
	}
	if !equalsItself(key) {
		return invalid("key is %v, want one that is comparable and equal to itself", key)
	}
	return k.gate.Submit(&newTask(ctx, k.pool, task.Plain, keyedTask[K]{fn: fn}, nil).Ticket, key)
}

// equalsItself is false for NaN, which a map could never find again, and for a slice in an interface, which it cannot hash.
func equalsItself[K comparable](key K) (equal bool) {
	defer func() { _ = recover() }()
	same := key
	return key == same
}

func (t *keyedTask[K]) Call(ctx context.Context) error { t.fn(ctx); return nil }

func (t *keyedTask[K]) OnDetach(bool) func(context.Context) error {
	fn := t.fn
	return func(ctx context.Context) error { fn(ctx); return nil }
}

func (t *keyedTask[K]) OnUnqueued(starting bool) {
	t.Ticket.OnUnqueued(starting)
	if !starting {
		t.Exit() // This comes before the hooks, which may wait for room that only the key's next task can make.
	}
}

func (t *keyedTask[K]) OnEnd(how task.Outcome, err error) {
	t.fn = nil
	switch {
	case how == task.Ran || how == task.Crashed:
		t.Exit()
	case how == task.Dropped && errors.Is(err, ErrDiscarded):
		t.Report(fmt.Errorf("executor: a task of a Keyed never started: %w", err))
	case how == task.Dropped:
		t.ReportLoss(err)
	}
}
