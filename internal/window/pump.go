package window

import (
	"cmp"
	"context"
	"math"

	"github.com/executor/executor/internal/panics"
	"github.com/executor/executor/internal/task"
)

// Limits bound the items that a window has read and not passed on.
type Limits[In any] struct {
	Items  int // With 0, the limit follows the pool's workers.
	Budget int64
	// Size is nil if there is no budget. Its error ends the window.
	Size func(In) (int64, error)
	// Alone says that no two items may share a task.
	Alone bool
}

// The default window lets each worker have a few items, so that a slow one does not idle the rest of an ordered stage.
// While results flow fast it is wider, so that each wake-up is shared by many.
const itemsPerWorker, leastItems, briefItems, mostItems = 4, 64, 1024, 1 << 16

func (l *Limits[In]) items(pool Pool, brief bool) int {
	if l.Items > 0 {
		return l.Items
	}
	items := leastItems + min(pool.Workers(), (mostItems-leastItems)/itemsPerWorker)*itemsPerWorker
	if brief {
		return max(items, briefItems)
	}
	return items
}

// Pump is Init, the whole work and Stop, for input that may wait. It calls in on a goroutine of its own, and out on the
// caller's with each result, and returns once nothing of that is running.
func (w *Window[In, Out]) Pump(ctx context.Context, catcher *panics.Catcher, limits Limits[In],
	in func(context.Context, func(In) error) error, out func(Out) error,
) error {
	s := newStage(ctx)
	w.Init(s.input.tasksContext)
	defer s.list(w.Pool, w.tasks)()
	defer w.Stop()

	ctx = task.Steady(ctx)
	done, budget := ctx.Done(), cmp.Or(limits.Budget, math.MaxInt64)
	submit := func(t *task.Task) error { return w.Pool.Submit(t, task.WaitForRoom) }
	add := func(value In) (err error) {
		var size int64
		if limits.Size != nil {
			size, err = limits.Size(value)
		}
		hasRoom := func() bool { return w.fits(size, limits.items(w.Pool, w.turns.brief.Load()), budget) }
		if err == nil {
			err = w.awaitRoom(hasRoom)
		}
		switch {
		case err != nil:
		case task.IsClosed(done):
			err = task.ErrOf(ctx)
		case w.turns.brief.Load() && w.Pool.MayShare(limits.items(w.Pool, true)):
			err = w.offer(value, size)
		default:
			if err = w.endSpell(); err == nil {
				err = w.Add(value, size, submit)
			}
		}
		if err != nil {
			w.Finish(err) // The source may not pass it on.
		}
		return err
	}

	var speed speedometer
	wait := s.waiting(ctx, w.Pool, task.Wait{Over: w.Ready, Signal: w.toConsumer})
	return pump(s, catcher, &w.results, func(ctx context.Context) error { return in(ctx, add) }, w.Finish, wait, func(value Out) error {
		if task.IsClosed(done) {
			return task.ErrOf(ctx)
		}
		if !limits.Alone {
			speed.note(&w.turns.brief)
		}
		return out(value)
	}, func() { w.cancel() })
}

// Forward is Pump with no function and room for one item. It passes on whatever in emits, even after ctx has ended.
func Forward[T any](ctx context.Context, catcher *panics.Catcher, in func(context.Context, func(T) error) error, out func(T) error) error {
	r := new(results[T])
	tail := r.init()
	add := func(value T) error {
		err := r.awaitRoom(func() bool { return r.Len() == 0 })
		if err == nil {
			r.count(0)
			r.publish(tail.prepare(), value, 0)
			tail.advance()
		}
		return err
	}
	s := newStage(ctx)
	wait := s.waiting(context.WithoutCancel(ctx), nil, task.Wait{Over: r.Ready, Signal: r.toConsumer})
	return pump(s, catcher, r, func(ctx context.Context) error { return in(ctx, add) }, func(err error) { r.End(r.read, err) }, wait, out,
		func() { r.End(0, context.Canceled) })
}

// pump runs produce on a goroutine, which then calls finish, and consumes the results until they end.
// Then it calls stop, and waits for that goroutine.
func pump[Out any](s *stage, catcher *panics.Catcher, r *results[Out],
	produce func(context.Context) error, finish func(error), wait func() error, out func(Out) error, stop func(),
) error {
	watched, produced := task.Steady(s.ctx), make(chan struct{})
	r.onFailure = s.stopInput
	go func() {
		defer close(produced)
		var crash, err error
		// An input that watches the context may end without saying why.
		defer func() { finish(cmp.Or(crash, err, watched.Err())) }()
		catcher.Protect(&crash, func() { err = produce(&s.input) })
	}()
	defer func() { <-produced }()
	defer stop()
	defer s.stopInput()
	for {
		if more, err := r.pass(wait, out); !more {
			return err
		}
	}
}
