package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/destel/rill"
	"github.com/executor/executor"
	"github.com/executor/executor/stream"
	concstream "github.com/sourcegraph/conc/stream"
)

// This file has the contenders that are pipelines, and retries. Each stage has the shape's workers,
// except that executor's stages share one pool of that size.

// A pipeline is a number of stages, of which the last does the task and the others pass it on.
type pipeline struct {
	stages    int
	unordered bool
}

func (pl pipeline) String() string {
	return fmt.Sprint(pl.stages, map[bool]string{false: " ordered", true: " unordered"}[pl.unordered])
}

func (pl pipeline) step(t *trial, stage int) func(int) (int, error) {
	if stage < pl.stages-1 {
		return func(i int) (int, error) { return i, nil }
	}
	return func(i int) (int, error) {
		if t.do(i); t.waits != nil {
			t.waits[i] = time.Since(t.epoch)
		}
		return i, nil
	}
}

// sink returns what takes each result. On a paced shape it records how long that had been ready.
func (pl pipeline) sink(t *trial) (take func(i int), finish func()) {
	taken := 0
	return func(i int) {
		if t.waits != nil {
			t.waits[i] = time.Since(t.epoch) - t.waits[i]
		}
		if !pl.unordered {
			expect(taken, i)
		}
		taken++
	}, func() { expect(t.tasks, taken) }
}

func (pl pipeline) contenders(opts ...executor.Option) []contender {
	return []contender{
		onPool(fixed(opts...), pl.onExecutor),
		{name: "rill", role: library, run: pl.onRill},
		{name: "conc", role: library, run: pl.onConc},
	}
}

func (pl pipeline) onExecutor(t *trial, p *executor.Pool) {
	items := stream.Source[int](func(_ context.Context, emit func(int) error) error {
		t.produce(func(i int) { check(emit(i)) })
		return nil
	})
	for stage := range pl.stages {
		step := pl.step(t, stage)
		items = stream.Map(p, items, func(_ context.Context, i int) (int, error) { return step(i) }, &stream.Options[int]{Unordered: pl.unordered})
	}
	take, finish := pl.sink(t)
	for i, err := range items.All(t.shared) {
		take(must(i, err))
	}
	finish()
	t.weighAfter(p, items)
}

func (pl pipeline) onRill(t *trial) {
	items, apply := rill.Generate(func(send func(int), _ func(error)) { t.produce(send) }), rill.OrderedMap[int, int]
	if pl.unordered {
		apply = rill.Map[int, int]
	}
	for stage := range pl.stages {
		items = apply(items, t.workers, pl.step(t, stage))
	}
	take, finish := pl.sink(t)
	for item := range items {
		take(must(item.Value, item.Error))
	}
	finish()
}

// onConc keeps the order whatever the shape, since conc's stream has no other way.
func (pl pipeline) onConc(t *trial) {
	take, finish := pl.sink(t)
	defer finish()
	for stage := pl.stages - 1; stage >= 0; stage-- {
		s, step, next := concstream.New().WithMaxGoroutines(t.workers), pl.step(t, stage), take
		defer s.Wait()
		take = func(i int) {
			s.Go(func() concstream.Callback {
				result := must(step(i))
				return func() { next(result) }
			})
		}
	}
	t.produce(take)
}

var errTryAgain = errors.New("try again")

// retried makes each of the shape's tasks an attempt of one submission.
func retried(t *trial, p *executor.Pool) {
	next := 0
	f := must(executor.Submit(t.shared, p, func(context.Context) (int, error) {
		t.do(next)
		if next++; next < t.tasks {
			return 0, errTryAgain
		}
		t.recordHeld()
		return 0, nil
	}, executor.Retry(func(int, error) (time.Duration, bool) { return 0, true })))
	must(f.Get(t.shared))
}
