package executor

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/executor/executor/internal/gate"
	"github.com/executor/executor/internal/task"
)

// Keyed runs the tasks of one key one at a time, in order of submission, and different keys in parallel.
// Busy keys take turns, a panic does not end a key, and an idle key costs no memory:
// what a Keyed holds follows its unfinished tasks.
// It is safe for concurrent use, and needs no closing: its tasks are the pool's.
type Keyed[K comparable] struct {
	pool      *Pool
	capacity  int
	zeroLimit atomic.Bool
	gate      gate.Gate[K]
}

// NewKeyed returns a Keyed on p in which at most capacity tasks wait, counting all keys.
// A nil pool or a capacity below 1 is reported by each submission.
func NewKeyed[K comparable](p *Pool, capacity int) *Keyed[K] {
	k := &Keyed[K]{pool: p, capacity: capacity}
	if p.check(context.Background(), true) == nil {
		k.gate.InitKeyed((*host)(p), capacity)
	}
	return k
}

// SetLimit lets n tasks of each key run at once. They go to the pool in order of submission, and the others hold no
// worker meanwhile. The default is 1. Negative means no limit, and while it is 0, submissions get [ErrInvalid].
// A lower limit does not affect the tasks that have gone to the pool already.
func (k *Keyed[K]) SetLimit(n int) {
	if k.zeroLimit.Store(n == 0); n != 0 {
		k.gate.SetLimit(max(n, 0))
	}
}

// ExecuteContext is [Pool.ExecuteContext] for a task that starts only after the earlier ones of its key
// have ended. At capacity it waits for room, whatever the pool's policy, until ctx ends or the pool shuts down.
// A task needs no room if its key is under the limit and a worker is free, so one stuck key stops no other.
// If [DiscardOldest] drops the task, the error handler gets [ErrDiscarded] and the key goes on.
//
// A task of the same pool should pass its own context, as for [Future.Get]. Given the context of one of this
// Keyed's running tasks, or of a running task that descends from one, it exceeds the capacity instead of waiting.
//
// Hooks and the error handler must not wait here for room: they may be holding a worker, or the key of their task.
func (k *Keyed[K]) ExecuteContext(ctx context.Context, key K, fn func(context.Context), opts ...TaskOption) error {
	if err := k.check(ctx, key, fn != nil, opts); err != nil {
		return err
	}
	return k.gate.Submit(&k.pool.newTask(ctx, task.Plain, fn, keyedTask[K]{fn: fn}, opts).Ticket, key)
}

// SubmitKeyed is [Keyed.ExecuteContext] for a function with a result. If it returns an error, fn never runs and there
// is no future. The future also tells of a task that was dropped, so the error handler does not.
//
// Inside a task of the same pool, [Future.Get] may have to run the earlier tasks of the key too, and cancels the one
// that it is running if its context ends. A task must not wait for a later one of its own key.
func SubmitKeyed[K comparable, T any](ctx context.Context, k *Keyed[K], key K, fn func(context.Context) (T, error), opts ...TaskOption) (*Future[T], error) {
	if err := k.check(ctx, key, fn != nil, opts); err != nil {
		return nil, err
	}
	f := new(Future[T])
	t := k.pool.newTask(ctx, task.Plain, fn, keyedFutureTask[K, T]{fn: fn}, opts)
	t.bind(&t.Task, f)
	if err := k.gate.Submit(&t.Ticket, key); err != nil {
		return nil, err
	}
	return f, nil
}

func (k *Keyed[K]) check(ctx context.Context, key K, hasFunc bool, opts []TaskOption) error {
	if k == nil {
		return invalid("Keyed is nil, want one from NewKeyed")
	}
	switch err := k.pool.check(ctx, hasFunc, opts...); {
	case err != nil:
		return err
	case k.capacity < 1:
		return invalid("Keyed capacity is %d, want 1 or more", k.capacity)
	case k.zeroLimit.Load():
		return invalid("Keyed limit is 0, want 1 or more, or negative for none")
	case !equalsItself(key):
		return invalid("key is %v, want one that is comparable and equal to itself", key)
	}
	return nil
}

// equalsItself is false for NaN, which a map could never find again, and for a slice in an interface, which it cannot hash.
func equalsItself[K comparable](key K) (equal bool) {
	defer func() { _ = recover() }()
	same := key
	return key == same
}

// A keyHolder is a task that has its key from when it passes the gate until its last attempt is over.
type keyHolder[K comparable] struct{ gate.Ticket[K] }

func (t *keyHolder[K]) OnUnqueued(starting bool) {
	t.Ticket.OnUnqueued(starting)
	if !starting {
		t.Exit() // This comes before the hooks, which may wait for room that only the key's next task can make.
	}
}

func (t *keyHolder[K]) exitIfStarted() {
	if started, _ := t.Ran(); started {
		t.Exit()
	}
}

type keyedTask[K comparable] struct {
	keyHolder[K]
	fn func(context.Context)
}

func (t *keyedTask[K]) Call(ctx context.Context) error { t.fn(ctx); return nil }

func (t *keyedTask[K]) OnDetach(bool) func(context.Context) error {
	fn := t.fn
	return func(ctx context.Context) error { fn(ctx); return nil }
}

func (t *keyedTask[K]) OnEnd(how task.Outcome, err error) {
	t.fn = nil
	switch t.exitIfStarted(); {
	case how == task.Dropped && errors.Is(err, ErrDiscarded):
		t.Report(fmt.Errorf("it was a task of a Keyed, and never started: %w", err))
	case how == task.Dropped:
		t.ReportLoss(err)
	}
}

type keyedFutureTask[K comparable, T any] struct {
	keyHolder[K]
	promise[T]
}

func (t *keyedFutureTask[K, T]) OnDetach(bool) func(context.Context) error { return t.withoutResult() }

func (t *keyedFutureTask[K, T]) OnEnd(how task.Outcome, err error) {
	t.promise.OnEnd(how, err)
	t.exitIfStarted()
}

func (t *keyedFutureTask[K, T]) OnSettled() {
	t.letGo()
	t.Ticket.OnSettled()
}
