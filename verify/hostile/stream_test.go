package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/internal/window"
	"github.com/executor/executor/stream"
	"github.com/executor/executor/verify/internal/rounds"
)

// On the fake clock every item is brief. With so short a sample, items begin and cease to share tasks many times a round.
func init() { window.SampleLength = 2 }

// A pipeline is the plan for one loop over a stream of the numbers from 0, and the record of what became of it.
// It keeps its own books, since the rig's count one task for each call.
type pipeline struct {
	*rig
	items    int
	stages   []*stage
	unsorted bool          // A stage is unordered.
	doomed   bool          // An item is planned to fail.
	wanted   int           // The loop breaks after this many results.
	quietAt  int           // Before this item, or the end, the source waits until the loop has had all the earlier ones.
	caughtUp chan struct{} // The loop closes this then.
	failure  error
	over     atomic.Bool
}

type stage struct {
	stream.Options[int]
	calls        []call
	read, passed atomic.Int64 // These sum up sizes.
}

// A call is the plan for one item in one stage.
type call struct {
	ending      ending
	yields      int
	usesContext bool
	holds       bool // It waits until it is cancelled.
	runs        int  // This is plain, so the race detector sees a call that outlives the loop.
}

func (r *rig) newPipeline(mayFail bool) *pipeline {
	pl := &pipeline{rig: r, items: 1 + r.rng.IntN(24), caughtUp: make(chan struct{})}
	pl.wanted, pl.quietAt = rounds.Pick(r.rng, -1, -1, -1, 1+r.rng.IntN(pl.items)), 1+r.rng.IntN(pl.items)
	for range rounds.Pick(r.rng, 1, 1, 2, 3) {
		s := &stage{calls: make([]call, pl.items)}
		s.Window, s.Unordered = rounds.Pick(r.rng, 0, 1, 2, 5, 9), r.rng.IntN(3) == 0
		s.Budget, s.Size = rounds.Pick[int64](r.rng, 0, 0, 4), func(i int) int64 { return int64(i % 6) }
		for i := range s.calls {
			s.calls[i] = call{yields: r.someYields(), usesContext: r.rng.IntN(6) == 0}
		}
		pl.stages, pl.unsorted = append(pl.stages, s), pl.unsorted || s.Unordered
	}
	if pl.doomed = mayFail && r.rng.IntN(3) == 0; pl.doomed {
		calls := rounds.Pick(r.rng, pl.stages...).calls[r.rng.IntN(pl.items):]
		calls[0].ending = rounds.Pick(r.rng, fails, panics, exits)
		// With one worker and one tenant, the later items of a lone stage cannot get ahead of the failure.
		for i := 1; i < len(calls) && r.max == 1 && !r.fair && len(pl.stages) == 1; i++ {
			calls[i].holds = true
		}
	}
	return pl
}

func (pl *pipeline) source(ctx context.Context, emit func(int) error) error {
	for i := range pl.items {
		if err := emit(i); err != nil {
			return err
		}
		if i+1 == pl.quietAt {
			select {
			case <-pl.caughtUp:
			case <-ctx.Done():
				return nil
			}
		}
	}
	return nil
}

// attach returns the stage's output. An item counts as read once emit has returned, and as passed on before
// the next stage has it, so the count is never above the stage's own.
func (pl *pipeline) attach(s *stage, in stream.Source[int]) stream.Source[int] {
	weight, limit := func(int) int64 { return 1 }, int64(s.Window)
	if s.Budget > 0 {
		weight, limit = func(i int) int64 { return min(s.Size(i), s.Budget) }, s.Budget
	}
	metered := func(ctx context.Context, emit func(int) error) error {
		return in(ctx, func(i int) error {
			err := emit(i)
			if held := s.read.Add(weight(i)) - s.passed.Load(); err == nil && limit > 0 && held > limit {
				pl.errorf("a stage holds %d under a limit of %d", held, limit)
			}
			return err
		})
	}
	out := stream.Map(pl.pool, metered, func(ctx context.Context, i int) (int, error) { return i, pl.run(ctx, &s.calls[i]) }, &s.Options)
	return func(ctx context.Context, emit func(int) error) error {
		return out(ctx, func(i int) error {
			s.passed.Add(weight(i))
			return emit(i)
		})
	}
}

func (pl *pipeline) run(ctx context.Context, c *call) error {
	defer func() {
		if c.runs++; c.runs > 1 || pl.over.Load() {
			pl.errorf("an item ran twice, or after the loop")
		}
	}()
	rounds.Yield(c.yields)
	if c.holds {
		<-ctx.Done()
	} else if c.usesContext {
		ctx.Done()
	}
	switch c.ending {
	case fails:
		return errTask
	case panics:
		panic(errTask)
	case exits:
		runtime.Goexit()
	}
	return ctx.Err()
}

func (pl *pipeline) loop(ctx context.Context, batchSize int) {
	defer pl.over.Store(true)
	s := stream.Source[int](pl.source)
	for _, next := range pl.stages {
		s = pl.attach(next, s)
	}
	if batchSize > 0 {
		s = unbatch(stream.Batch(s, batchSize, tick))
	}
	seen, results := make([]bool, pl.items), 0
	for i, err := range s.All(ctx) {
		if err != nil {
			pl.failure = err
			pl.checkFailure(ctx, results, err)
			return
		}
		if seen[i] || !pl.unsorted && i != results {
			pl.errorf("result %d is item %d", results, i)
		}
		if seen[i], results = true, results+1; results == pl.wanted {
			return
		}
		if results == pl.quietAt {
			close(pl.caughtUp)
		}
	}
	if results < pl.items || pl.doomed {
		pl.errorf("the loop succeeded with %d results of %d", results, pl.items)
	}
}

func unbatch(batches stream.Source[[]int]) stream.Source[int] {
	return func(ctx context.Context, emit func(int) error) error {
		return batches(ctx, func(batch []int) (err error) {
			for i := 0; i < len(batch) && err == nil; i++ {
				err = emit(batch[i])
			}
			return err
		})
	}
}

func (pl *pipeline) checkFailure(ctx context.Context, results int, err error) {
	planned := errors.Is(err, errTask) || errors.Is(err, executor.ErrGoexit)
	if !planned && !pl.explains(ctx, nil, err) {
		pl.errorf("the loop got %v", err)
	}
	inPlace := pl.unsorted && pl.doomed
	for _, s := range pl.stages {
		inPlace = inPlace || results < pl.items && s.calls[results].ending != succeeds
	}
	if planned && !inPlace {
		pl.errorf("the loop got %v after %d results", err, results)
	}
}

// inStreamRounds plays n rounds. Every loop must end with no further call, and the pool must then terminate.
func inStreamRounds(t *testing.T, n int, newShape func(*rand.Rand) shape, round func(*rig)) {
	rounds.Run(t, n, func(t *testing.T, rng *rand.Rand) {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, rng, newShape(rng), rng.IntN(3) == 0)
			round(r)
			time.Sleep(time.Hour) // Batches and throttles take time.
			s := r.silence()
			r.must(r.actors.Load() == 0 && s.Active+s.Queued+s.Blocked == 0, "a pipeline is stuck")
			r.race(script{r.shutDown})
			r.must(r.silence().State == executor.StateTerminated, "the pool has not terminated")
		})
	})
}

func TestStream(t *testing.T) {
	inStreamRounds(t, 300, governed(anyPolicy), func(r *rig) {
		ctx, cancel := r.maybeCanceled()
		pl, batchSize := r.newPipeline(true), rounds.Pick(r.rng, 0, 0, 0, 1, 3)
		end := r.oneIn(3, r.lagging(400, rounds.Pick(r.rng, r.shutDown, r.stop)))
		r.race(script{func() { pl.loop(ctx, batchSize) }}, cancel, end)
	})
}

// A task that has begun sees its pipeline out, though it may hold the only worker and the pool may shut down.
func TestStreamInsideATask(t *testing.T) {
	inStreamRounds(t, 150, governed(anyPolicy), func(r *rig) {
		pl, batchSize := r.newPipeline(false), rounds.Pick(r.rng, 0, 0, 1, 3)
		began := make(chan struct{})
		r.race(script{func() {
			_, err := executor.Call(context.Background(), r.pool, func(ctx context.Context) (int, error) {
				close(began)
				pl.loop(ctx, batchSize)
				return 0, nil
			})
			if err != nil || pl.failure != nil {
				r.errorf("the task got %v, and its caller %v", pl.failure, err)
			}
		}}, r.oneIn(2, append(script{func() { <-began }}, r.lagging(200, r.shutDown)...)))
	})
}

func TestOneWorkerStartsItemsOfAStreamInOrder(t *testing.T) {
	inStreamRounds(t, 100, oneWorker, func(r *rig) {
		pl, next := r.newPipeline(false), 0
		s := pl.stages[0]
		inOrder := func(ctx context.Context, i int) (int, error) {
			if next++; i != next-1 {
				r.errorf("item %d started in the turn of item %d", i, next-1)
			}
			return i, pl.run(ctx, &s.calls[i])
		}
		close(pl.caughtUp)
		r.race(script{func() {
			if err := stream.Map(r.pool, pl.source, inOrder, &s.Options)(context.Background(), func(int) error { return nil }); err != nil {
				r.errorf("the loop got %v", err)
			}
		}})
	})
}

func oneWorker(rng *rand.Rand) shape {
	s := anyShape(rng, abort)
	s.core, s.max = 1, 1
	return s
}
