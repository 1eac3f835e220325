package stream

import (
	"context"
	"slices"

	"github.com/executor/executor"
)

// Options tune a [Map]. Nil and the zero values are good defaults.
type Options[In any] struct {
	// Window caps the items that have been read and not yet passed on, apart from the one that the source is offering.
	// An item counts until the next stage or the loop's body has taken it. The default is 64, and 4 more for each
	// worker that the pool has at the time, up to 65,536. While the items are so short that they share tasks, it is at least 1,024.
	// An ordered stage stops reading while its first item is slow or pauses for a retry, so such a stage may need more.
	Window int
	// Unordered passes results on as they finish, instead of in the order of the input.
	Unordered bool
	// Budget, if above 0, caps the sum of Size over the items that Window counts. An item that is larger than
	// the budget goes through alone.
	Budget int64
	// Size is called once for each item, if there is a Budget. It must not be negative.
	Size func(In) int64
	// Task is given to the task of each item, as with [executor.Timeout] and [executor.Retry].
	Task []executor.TaskOption
}

// Map returns the source of what fn gives for each item of in. It runs fn on p, and waits for room whatever the
// pool's policy. On a pool that sheds, an item that would miss the context's deadline fails with [executor.ErrSaturated].
//
// An error or panic of fn ends the source. In an ordered stage it comes after the results before it, and cancels only
// the later items; in an unordered one it cancels all the rest. So does an error of in. Nonsense among the arguments
// is an [executor.ErrInvalid] when the source is used.
//
// Each item is a task of the pool. But where hundreds in a row take under two microseconds each, several may share a
// task, and the pool's Stats then count that one. They never do with Options.Task, on a pool with hooks or a throttle,
// or on one that a window's items would make grow by filling its queue.
func Map[In, Out any](p *executor.Pool, in Source[In], fn func(context.Context, In) (Out, error), opts *Options[In]) Source[Out] {
	var own executor.PipeOptions[In]
	if opts != nil {
		own = executor.PipeOptions[In](*opts)
		own.Task = slices.Clone(own.Task)
	}
	return func(ctx context.Context, emit func(Out) error) error {
		return executor.Pipe(ctx, p, in, fn, emit, own)
	}
}
