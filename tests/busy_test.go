package tests

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// These tests check why the pool keeps up in a busy process. The module bench has the figures.

// A stalledContext keeps its submitter from running once that is blocked, as a busy scheduler would.
type stalledContext struct {
	context.Context
	stall func()
}

func (c stalledContext) Done() <-chan struct{} {
	c.stall()
	return nil
}

func TestBlockedSubmittersNeedNoTurnOnAProcessorToBeLetIn(t *testing.T) {
	limitedGroup := map[string]producer{"Group with a limit": func(p *executor.Pool) func(context.Context, action) error {
		add := bounds["Group"].make(p)
		add(context.Background(), succeed)
		return func(ctx context.Context, fn action) error { add(ctx, fn); return nil }
	}}
	eachBubble(t, union(producers, limitedGroup), func(t *testing.T, produce producer) {
		const submitters = 100
		p, scheduler := newFixed(t, 2, withBound(2), executor.WithPolicy(executor.Block)), newGate(t)
		busy, add := occupy(t, p, 2), produce(p)
		var ran journal[int]
		for n := 1; p.Stats().Blocked < submitters; n++ {
			ahead := p.Stats().Blocked
			ctx := stalledContext{context.Background(), func() {
				if p.Stats().Blocked > ahead {
					scheduler.wait()
				}
			}}
			go func() { assert.NoError(t, add(ctx, acting(ran.adding(n)))) }()
			synctest.Wait()
		}
		require.EqualValues(t, submitters, scheduler.arrived.Load())
		busy.open()
		synctest.Wait()
		assert.Greater(t, len(ran.all()), submitters)
		assert.Zero(t, p.Stats().Blocked+p.Stats().Queued)
	})
}

func TestDueTasksAreLookedAtAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const jobs = 3000
		// The pool reads the wall clock under its lock for each calendar job that is due, and each ring of its alarm is a goroutine.
		var readers journal[string]
		var counting atomic.Bool
		replaceWallClock(t, func() time.Time {
			if counting.Load() {
				readers.add(goroutineID())
			}
			return time.Now()
		})
		s := newScheduler(t, 1)
		occupy(t, s.Pool, 1)
		for range jobs {
			require.NoError(t, starters["ScheduleOn"](t.Context(), s, succeed))
		}
		counting.Store(true)
		time.Sleep(time.Second)
		first := s.Stats()
		synctest.Wait()
		assert.Equal(t, jobs, first.Queued+first.Delayed)

		reads := map[string]int{}
		for _, reader := range readers.all() {
			reads[reader]++
		}
		assert.Len(t, readers.all(), jobs)
		assert.LessOrEqual(t, slices.Max(slices.Collect(maps.Values(reads))), jobs/10)
		assert.Equal(t, jobs, s.Stats().Queued)
	})
}

func TestFailingAGroupCostsAFewOffersForEachBlockedSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const submitters = 300
		offers := 0
		p, busy := saturatedPool(t, executor.Block, countingOffers(&offers, 1))
		require.NoError(t, p.Execute(noop))
		g := executor.NewGroup(p)
		var released atomic.Int32
		for range submitters {
			executeInBackground(p, noop)
		}
		synctest.Wait()
		for range submitters {
			go func() { g.Go(t.Context(), acting(mustNotRun(t))); released.Add(1) }()
		}
		synctest.Wait()
		require.Equal(t, 2*submitters, p.Stats().Blocked)

		offers = 0
		assert.Equal(t, context.Canceled, g.Wait(endedContext()))
		synctest.Wait()
		assert.EqualValues(t, submitters, released.Load())
		assert.LessOrEqual(t, offers, 10*submitters)
		assert.Equal(t, submitters, p.Stats().Blocked)
		busy.open()
		assert.EqualValues(t, 2+submitters, requireBalanced(t, p).Completed)
	})
}
