package tests

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestGroupWaitsForEveryMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, elapsed := executor.NewGroup(newFixed(t, 2)), startClock()
		require.NoError(t, g.Wait(t.Context()), "an empty group")
		written := make([]int, 4)
		for i := range written {
			g.Go(t.Context(), acting(func() {
				time.Sleep(time.Second)
				written[i] = i + 1
			}))
		}
		second := inBackground(func() error { return g.Wait(t.Context()) })
		require.NoError(t, g.Wait(t.Context()))
		assert.Equal(t, []int{1, 2, 3, 4}, written)
		assert.Equal(t, 2*time.Second, elapsed())
		assert.NoError(t, <-second)
	})
}

func TestGroupCanBeUsedAgainAfterSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := executor.NewGroup(newFixed(t, 1))
		for _, want := range []error{nil, nil, errBoom} {
			g.Go(t.Context(), lasting(time.Second, want))
			assert.Equal(t, want, g.Wait(t.Context()))
		}
	})
}

func TestGroupFirstFailureCancelsTheOthers(t *testing.T) {
	for name, tc := range map[string]struct {
		fail func(*testing.T, *executor.Pool, *executor.Group)
		want error
	}{
		"error": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
			g.Go(t.Context(), lasting(0, errBoom), executor.Priority(1))
			require.NoError(t, p.Resize(2, 2))
		}, errBoom},
		"panic": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
			g.Go(t.Context(), func(context.Context) error { panic(errBoom) }, executor.Priority(1))
			require.NoError(t, p.Resize(2, 2))
		}, errBoom},
		"refusal": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
			beginShutdown(p)
			g.Go(t.Context(), acting(mustNotRun(t)))
		}, executor.ErrShutdown},
		"drop": {func(t *testing.T, p *executor.Pool, g *executor.Group) {
			g.Go(t.Context(), acting(mustNotRun(t)), executor.Priority(-1))
			require.NoError(t, p.Execute(noop))
		}, executor.ErrDiscarded},
		"a member's own context": {func(t *testing.T, _ *executor.Pool, g *executor.Group) {
			g.Go(endingAfter(t, time.Nanosecond), acting(mustNotRun(t)))
		}, context.DeadlineExceeded},
	} {
		bubble(t, name, func(t *testing.T) {
			p := newFixed(t, 1, executor.WithQueue(executor.NewPriorityQueue(2)), executor.WithPolicy(executor.DiscardOldest), ignoreErrors())
			g, elapsed := executor.NewGroup(p), startClock()
			g.Go(t.Context(), func(ctx context.Context) error {
				_ = windingDown(time.Second)(ctx)
				return errors.New("a later error")
			})
			g.Go(t.Context(), acting(mustNotRun(t)))
			synctest.Wait()
			tc.fail(t, p, g)

			err := g.Wait(t.Context())
			assert.ErrorIs(t, err, tc.want)
			assert.NotContains(t, err.Error(), "later")
			assert.Equal(t, time.Second, elapsed().Truncate(promptly))

			g.Go(t.Context(), acting(mustNotRun(t)))
			assert.Equal(t, err, g.Wait(t.Context()), "a failed group stays failed")
			requireBalanced(t, p)
		})
	}
}

func TestGroupFailureFreesTheQueueAndSparesOtherWork(t *testing.T) {
	eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(4))
		failing, other := executor.NewGroup(p), executor.NewGroup(p)
		failing.Go(t.Context(), lasting(time.Second, errBoom))
		other.Go(t.Context(), func(ctx context.Context) error {
			time.Sleep(time.Hour)
			return ctx.Err()
		})
		for range 3 {
			failing.Go(t.Context(), acting(mustNotRun(t)))
		}
		elapsed := startClock()
		assert.ErrorIs(t, failing.Wait(t.Context()), errBoom)
		synctest.Wait()
		assert.Equal(t, time.Second, elapsed(), "members that never started need no worker")
		assert.Zero(t, p.Stats().Queued)
		assert.NoError(t, other.Wait(t.Context()))
		assert.EqualValues(t, 3, requireBalanced(t, p).Canceled)
	})
}

func TestGroupWaitContextCancelsTheMembers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, elapsed := executor.NewGroup(newFixed(t, 1)), startClock()
		g.Go(t.Context(), windingDown(time.Second))
		g.Go(t.Context(), acting(mustNotRun(t)))
		assert.ErrorIs(t, g.Wait(endingAfter(t, time.Second)), context.DeadlineExceeded)
		assert.Equal(t, 2*time.Second, elapsed())
	})
}

func TestGroupLimit(t *testing.T) {
	for name, tc := range map[string]struct{ limit, peak int }{"one": {1, 1}, "three": {3, 3}, "above the pool": {50, 6}, "negative": {-1, 6}} {
		t.Run(name, func(t *testing.T) {
			eachBubble(t, callers, func(t *testing.T, in place) {
				s, elapsed := newScheduler(t, 6), startClock()
				g := executor.NewGroup(s.Pool)
				g.SetLimit(2)
				g.SetLimit(tc.limit)
				var running gauge
				in(t, s, func(ctx context.Context) {
					for range 12 {
						g.Go(ctx, running.during(time.Second))
					}
					assert.NoError(t, g.Wait(ctx))
				})
				assert.Equal(t, tc.peak, running.peak())
				assert.Equal(t, time.Duration(12/tc.peak)*time.Second, elapsed())
			})
		})
	}
}

func TestGroupMembersBeyondTheLimit(t *testing.T) {
	bubble(t, "tie up no worker, and outlast Shutdown", func(t *testing.T) {
		p := newFixed(t, 2)
		var ran journal[int]
		g, first := heldGroup(t, p, acting(ran.adding(1)), acting(ran.adding(2)), acting(ran.adding(3)))
		assert.Equal(t, 3, p.Stats().Queued)
		assert.Equal(t, 7, valueOf(t, submit(t, p, returning(7))))
		beginShutdown(p)
		first.open()
		require.NoError(t, p.Close())
		assert.Equal(t, []int{1, 2, 3}, ran.all())
		assert.NoError(t, g.Wait(t.Context()))
	})
	bubble(t, "are handed back by ShutdownNow", func(t *testing.T) {
		p := newFixed(t, 2)
		g, first := heldGroup(t, p, acting(mustNotRun(t)), acting(mustNotRun(t)))
		assert.Len(t, p.ShutdownNow(), 2)
		first.open()
		assert.ErrorIs(t, g.Wait(t.Context()), executor.ErrStopped)
		assert.EqualValues(t, 2, requireBalanced(t, p).Canceled)
	})
	bubble(t, "are cancelled by a failure", func(t *testing.T) {
		p := newFixed(t, 2)
		g, first := heldGroup(t, p, lasting(0, errBoom), acting(mustNotRun(t)), acting(mustNotRun(t)))
		first.open()
		assert.ErrorIs(t, g.Wait(t.Context()), errBoom)
		assert.EqualValues(t, 2, requireBalanced(t, p).Canceled)
	})
	bubble(t, "are cancelled by their own context", func(t *testing.T) {
		p := newFixed(t, 2)
		g := executor.NewGroup(p)
		g.SetLimit(1)
		g.Go(t.Context(), func(ctx context.Context) error {
			g.Go(within(ctx, t, time.Second), acting(mustNotRun(t)))
			assert.Equal(t, 1, p.Stats().Queued)
			time.Sleep(time.Minute)
			assert.Zero(t, p.Stats().Queued)
			return nil
		})
		assert.ErrorIs(t, g.Wait(t.Context()), context.DeadlineExceeded)
	})
	bubble(t, "show in OldestWait", func(t *testing.T) {
		s, _ := watchedScheduler(t)
		heldGroup(t, s.Pool, succeed, succeed)
		synctest.Sleep(time.Minute)
		assert.Equal(t, time.Minute, s.OldestWait())
	})
	bubble(t, "start when the limit is raised", func(t *testing.T) {
		others := newGate(t)
		g, _ := heldGroup(t, newFixed(t, 8), acting(others.wait), acting(others.wait), acting(others.wait))
		g.SetLimit(3)
		synctest.Wait()
		assert.EqualValues(t, 2, others.arrived.Load())
	})
}

func TestGroupGoWaitsAtTheLimit(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(p *executor.Pool, g *executor.Group, first *gate)
		took time.Duration
		want error
	}{
		"until a member returns":    {func(_ *executor.Pool, _ *executor.Group, first *gate) { first.open() }, time.Second, nil},
		"until its context ends":    {func(*executor.Pool, *executor.Group, *gate) {}, time.Minute, context.DeadlineExceeded},
		"until the pool shuts down": {func(p *executor.Pool, _ *executor.Group, _ *gate) { beginShutdown(p) }, time.Second, executor.ErrShutdown},
		"until the pool stops":      {func(p *executor.Pool, _ *executor.Group, _ *gate) { p.ShutdownNow() }, time.Second, executor.ErrShutdown},
		"until the group fails":     {func(_ *executor.Pool, g *executor.Group, _ *gate) { _ = g.Wait(endedContext()) }, time.Second, context.Canceled},
	} {
		bubble(t, name, func(t *testing.T) {
			p, elapsed := newFixed(t, 2), startClock()
			g, first := heldGroup(t, p)
			time.AfterFunc(time.Second, func() { tc.end(p, g, first) })
			ran := false
			g.Go(endingAfter(t, time.Minute), acting(func() { ran = true }))
			assert.Equal(t, tc.took, elapsed())
			first.open()
			assert.ErrorIs(t, g.Wait(t.Context()), tc.want)
			assert.Equal(t, tc.want == nil, ran)
		})
	}
}

func TestGroupFailureReleasesGoFromAFullQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, withBound(1))
		occupy(t, p, 2)
		g := executor.NewGroup(p)
		time.AfterFunc(time.Second, func() { g.Go(endedContext(), succeed) })
		g.Go(t.Context(), acting(mustNotRun(t)))
		assert.ErrorIs(t, g.Wait(t.Context()), context.Canceled)
	})
}

func TestGroupMembersAddMembersWithoutBlocking(t *testing.T) {
	for name, limit := range map[string]int{"no limit": -1, "limit": 1} {
		t.Run(name, func(t *testing.T) {
			eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
				g := executor.NewGroup(newFixed(t, 1, kind.option(1)))
				g.SetLimit(limit)
				var running gauge
				var visited atomic.Int32
				var visit func(depth int) action
				visit = func(depth int) action {
					return func(ctx context.Context) error {
						defer running.enter()()
						visited.Add(1)
						for range 3 * min(depth, 1) {
							g.Go(ctx, visit(depth-1))
						}
						return ctx.Err()
					}
				}
				g.Go(t.Context(), visit(4))
				require.NoError(t, g.Wait(t.Context()))
				assert.EqualValues(t, 1+3+9+27+81, visited.Load())
				assert.Equal(t, 1, running.peak(), "Go does not run the new member in place")
			})
		})
	}
}

func TestGroupPassesOnPriority(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, executor.WithQueue(executor.NewPriorityQueue(8)))
		busy, g := occupy(t, p, 1), executor.NewGroup(p)
		var ran journal[int]
		for _, n := range []int{1, 3, 2} {
			g.Go(t.Context(), acting(ran.adding(n)), executor.Priority(n))
		}
		busy.open()
		require.NoError(t, g.Wait(t.Context()))
		assert.Equal(t, []int{3, 2, 1}, ran.all())
	})
}

func TestGroupMemberCannotWaitForItsOwnGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := executor.NewGroup(newFixed(t, 1))
		g.Go(t.Context(), g.Wait)
		assert.ErrorIs(t, g.Wait(t.Context()), executor.ErrInvalid)
	})
}

func TestGroupWaitInATaskRunsAMemberAddedFromOutside(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		p := newFixed(t, 1, kind.option(1), executor.WithPolicy(executor.Discard))
		g, ran := executor.NewGroup(p), false
		time.AfterFunc(time.Second, func() { g.Go(t.Context(), acting(func() { ran = true })) })
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, p.Execute(noop)) // fills the queue
			g.Go(ctx, lasting(time.Minute, nil))
			assert.NoError(t, g.Wait(ctx))
		})
		assert.True(t, ran)
	})
}

// The first member keeps a worker to the end, and each of the others has a task that is asleep in Wait.
func TestSleepingGroupWaitsRunTheMembersThatBecomeRunnable(t *testing.T) {
	const waits = 4
	type arrival struct {
		held    bool
		queue   quirkyQueue
		arrange func(g *executor.Group, member action)
	}
	addInTurn := func(g *executor.Group, member action) {
		g.SetLimit(-1)
		for range waits {
			g.Go(context.Background(), member)
			synctest.Wait()
		}
	}
	refused := false
	refuseEveryOther := func(q *sliceQueue, task executor.Task) bool { refused = !refused; return !refused && q.Offer(task) }
	eachBubble(t, map[string]arrival{
		"added in turn":                       {arrange: addInTurn},
		"added to a queue that was just full": {arrange: addInTurn, queue: quirkyQueue{offer: refuseEveryOther}},
		"released together":                   {held: true, arrange: func(g *executor.Group, _ action) { g.SetLimit(-1) }},
	}, func(t *testing.T, tc arrival) {
		p, members := newFixed(t, 1+waits, tc.queue.option(waits)), newGate(t)
		var behind []action
		if tc.held {
			behind = slices.Repeat([]action{acting(members.wait)}, waits)
		}
		g, _ := heldGroup(t, p, behind...)
		for range waits {
			submit(t, p, yielding(0, g.Wait))
		}
		synctest.Wait()
		tc.arrange(g, acting(members.wait))
		synctest.Wait()
		assert.EqualValues(t, waits, members.arrived.Load())
	})
}

func TestGroupMemberThatFailsLetsNoOtherPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(t, 2)
		assert.Equal(t, errBoom, viaLimitedGroup.run(t.Context(), s, lasting(time.Second, errBoom), acting(mustNotRun(t))))
		assert.EqualValues(t, 1, s.Stats().Accepted)
	})
}

func TestGroupWaitThatGivesUpCancelsEveryMemberWhileItRunsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, elapsed := newScheduler(t, 2), startClock()
		g := executor.NewGroup(s.Pool)
		g.Go(t.Context(), func(ctx context.Context) error {
			err := windingDown(0)(ctx)
			assert.Equal(t, time.Minute, elapsed())
			return err
		})
		inTask(t, s.Pool, func(ctx context.Context) {
			g.Go(ctx, lasting(time.Hour, nil))
			assert.Equal(t, context.DeadlineExceeded, g.Wait(within(ctx, t, time.Minute)))
		})
	})
}

func TestPoolWaitsForTheMembersThatAFailedGroupStillHolds(t *testing.T) {
	for name, wait := range map[string]func(*executor.Pool, context.Context) error{
		"WaitIdle": (*executor.Pool).WaitIdle,
		"Shutdown": (*executor.Pool).Shutdown,
	} {
		bubble(t, name, func(t *testing.T) {
			var dropped atomic.Int32
			p := newPool(t, 0, 1, executor.WithKeepAlive(0), executor.WithHooks(executor.Hooks{Dropped: func(executor.TaskInfo) {
				time.Sleep(time.Minute)
				dropped.Add(1)
			}}))
			g, first := heldGroup(t, p, slices.Repeat([]action{acting(mustNotRun(t))}, 5)...)
			failed := inBackground(func() error { return g.Wait(endedContext()) })
			time.AfterFunc(time.Second, first.open)
			require.NoError(t, wait(p, t.Context()))
			assert.EqualValues(t, 5, dropped.Load())
			assert.ErrorIs(t, <-failed, context.Canceled)
		})
	}
}

// The member that has the only slot has returned, so there is nothing to cancel, but its hook keeps the slot.
func TestGroupFailureReleasesGoFromTheLimitWhileAHookRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hook := newGate(t)
		g := executor.NewGroup(newFixed(t, 2, executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) { hook.wait() }})))
		g.SetLimit(1)
		g.Go(t.Context(), succeed)
		blocked := inBackground(func() error { g.Go(t.Context(), succeed); return nil })
		synctest.Wait()
		require.Empty(t, blocked)
		g.SetLimit(0)
		synctest.Wait()
		assert.Len(t, blocked, 1, "Go is still blocked after its group has failed")
		hook.open()
		assert.ErrorIs(t, g.Wait(t.Context()), executor.ErrInvalid)
	})
}
