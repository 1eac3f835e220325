package hostile

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

func TestEveryQueueAndPolicy(t *testing.T) {
	for _, queue := range queueKinds {
		for _, policy := range policyKinds {
			t.Run(fmt.Sprintf("%s/%s", queue, policy), func(t *testing.T) {
				inRounds(t, 100, governed(func(rng *rand.Rand) shape { return newShape(rng, queue, policy) }), playStorm)
			})
		}
	}
}

// A storm is a series of bursts of random calls, with silence after each. A burst is short, since
// only its last calls can leave a fault for the silence to show.
type storm struct {
	*rig
	holds      bool
	resized    bool
	gates      []func()
	capacities []int // those that the queue may have now
	last       executor.Stats
}

func playStorm(r *rig) {
	s := &storm{rig: r, holds: r.rng.IntN(3) > 0, capacities: []int{r.capacity}}
	// A round uses only some kinds of call, so that the others do not cover up for them.
	moves := []func() func(){s.submission}
	for _, move := range []func() func(){
		s.submission, s.submission, s.cancelFuture, s.endContext, s.get, s.resize, s.setCapacity, s.prestart, s.waitIdle, s.readStats,
	} {
		if r.rng.IntN(3) == 0 {
			moves = append(moves, move)
		}
	}
	if s.holds {
		moves = append(moves, s.release)
	}
	if r.verdicts != nil {
		moves = append(moves, func() func() { return r.throttle.resume })
	}
	for bursts := 2 + r.rng.IntN(5); bursts > 0; bursts-- {
		scripts := make([]script, 1+r.rng.IntN(4))
		for i := range scripts {
			for range 1 + r.rng.IntN(3) {
				scripts[i] = append(scripts[i], rounds.Pick(r.rng, moves...)())
			}
		}
		if bursts <= 2 && r.rng.IntN(2) == 0 {
			scripts = append(scripts, script{rounds.Pick(r.rng, r.shutDown, r.stop, s.close)})
		}
		time.Sleep(rounds.Pick(r.rng, 0, tick)) // the burst may begin just as workers retire
		r.race(scripts...)
		if (r.verdicts != nil || r.autoSize) && r.rng.IntN(2) == 0 { // The next burst finds tasks that are being held back.
			s.last = r.silence()
		} else {
			s.check()
		}
	}
	var scripts []script
	for _, open := range s.gates {
		scripts = append(scripts, script{open})
	}
	r.race(scripts...)
	s.check()
}

func (s *storm) submission() func() {
	e := s.newEntry(mostlySuccess...)
	if s.holds && s.rng.IntN(2) == 0 {
		e.gate = make(chan struct{})
		s.gates = append(s.gates, sync.OnceFunc(func() { close(e.gate) }))
	}
	switch previous := s.recent(); {
	case s.rng.IntN(2) == 0:
	case previous.cancel == nil && s.sheds && s.rng.IntN(3) > 0:
		e.ctx, e.cancel = context.WithTimeout(context.Background(), rounds.Pick(s.rng, tick, 2*tick, 30*tick, time.Second))
	case previous.cancel == nil:
		e.ctx, e.cancel = context.WithCancel(context.Background())
	default:
		e.ctx, e.cancel = previous.ctx, previous.cancel
	}
	var opts []executor.TaskOption
	if s.queue == priority {
		opts = append(opts, executor.Priority(s.rng.IntN(3)))
	}
	submit := e.anyWay()
	return func() { _ = submit(opts...) }
}

// recent returns one of the last entries, which may be planned for this very burst.
func (s *storm) recent() *entry {
	if len(s.entries) == 0 {
		s.newEntry(succeeds)
	}
	return rounds.Pick(s.rng, s.entries[max(0, len(s.entries)-4):]...)
}

func (s *storm) release() func() {
	if len(s.gates) == 0 {
		return s.submission()
	}
	i := s.rng.IntN(min(len(s.gates), 3))
	open := s.gates[i]
	s.gates = append(slices.Delete(s.gates, i, i+1), open) // its caller may block before it gets there
	return open
}

func (s *storm) cancelFuture() func() { return s.recent().cancelFuture }

func (s *storm) endContext() func() {
	if e := s.recent(); e.cancel != nil {
		return e.cancel
	}
	return s.submission()
}

func (s *storm) get() func() {
	if s.policy == detach { // a detached future settles only when the round is over
		return s.submission()
	}
	e := s.recent()
	return func() { e.get(context.Background()) }
}

func (s *storm) resize() func() {
	size := 1 + s.rng.IntN(4)
	s.resized = true
	return s.resizeTo(s.rng.IntN(size+1), size)
}

func (s *storm) setCapacity() func() {
	if !s.hasBuiltinQueue() {
		return s.submission()
	}
	capacity := s.rng.IntN(4)
	s.capacities = append(s.capacities, capacity)
	return func() {
		if err := s.pool.SetQueueCapacity(capacity); err != nil {
			s.errorf("SetQueueCapacity: %v", err)
		}
	}
}

func (s *storm) prestart() func() { return func() { s.pool.Prestart() } }

func (s *storm) close() {
	s.shutDown()
	if err := s.pool.Close(); err != nil || s.pool.State() != executor.StateTerminated || s.terminated.Load() != 1 {
		s.errorf("Close returned %v in state %v", err, s.pool.State())
	}
}

// waitIdle checks that the wait outlasts the tasks that were accepted before it began.
func (s *storm) waitIdle() func() {
	entries := s.entries
	return func() {
		earlier := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.answer.Load() != accepted })
		if err := s.pool.WaitIdle(context.Background()); err != nil {
			s.errorf("the wait failed: %v", err)
		}
		for _, e := range earlier {
			if e.isRunning() || e.runs.Load() == 0 && !e.isExcused() && !s.mayDiscard() && !s.stopping.Load() {
				s.errorf("the wait ended before task %d", e.id)
			}
		}
	}
}

func (s *storm) readStats() func() { return s.statsReader(s.last, 3) }

// check adds to rest what holds when every task was submitted straight to the pool.
func (s *storm) check() {
	s.t.Helper()
	now := s.rest()
	s.last = now
	wanted := max(now.Core, 1)
	if s.growFirst || s.autoSize {
		wanted = now.Max
	}
	s.must(now.Queued == 0 || now.Idle == 0 && now.Workers >= wanted, "a task waits for no reason")
	// A task that was accepted for a worker in set-up waits beside the queue if Resize takes that worker away.
	s.must(now.Queued <= s.mostQueued() || s.setup && s.resized, "the queue is over its capacity")
	s.must(now.Blocked == 0 || now.Idle == 0 && now.Workers >= now.Max && (now.Queued >= s.leastWhenFull() || s.mayHaveShed()),
		"a submitter is blocked though there is room")

	mayWait := 0
	for _, e := range s.entries {
		canceled := e.hasContext.Load() && (e.excused.Load() || e.ctx.Err() != nil)
		interrupted := canceled || e.hasContext.Load() && s.stopped.Load()
		s.must(!interrupted || !e.isRunning(), "the context of task %d has not ended", e.id)
		s.must(!canceled || e.answer.Load() != pending, "the submitter of task %d outlasted its context", e.id)
		if e.answer.Load() == accepted && e.runs.Load() == 0 && !canceled {
			mayWait++
		}
		if f := e.future.Load(); f != nil && s.policy != detach && (canceled || e.over.Load()) {
			s.must(isClosed(f.Done()), "the future of task %d has not settled", e.id)
		}
	}
	s.must(now.Queued <= mayWait, "a cancelled task still has its place in the queue")
	// From now on a lower maximum binds, unless a Resize is still to come or a caller may run a task
	// beside the workers that have yet to leave.
	if s.actors.Load() == 0 && (s.policy != callerRuns || now.Workers <= now.Max) {
		s.ceiling.Store(int32(now.Max))
	}
}

// mostQueued allows for the one task that a throttle keeps beside the queue.
func (s *storm) mostQueued() int {
	most := slices.Max(s.capacities)
	if s.verdicts != nil && most != executor.Unbounded {
		most++
	}
	return most
}

// leastWhenFull returns the shortest queue that can refuse a task. A fair one gives a tenant half of its places.
func (s *storm) leastWhenFull() int {
	least := slices.Min(s.capacities)
	if s.fair {
		least -= least / 2
	}
	return least
}

// mayHaveShed reports whether a blocked submitter may have found the queue full because its task would be late.
func (s *storm) mayHaveShed() bool {
	return s.sheds && slices.ContainsFunc(s.entries, func(e *entry) bool {
		return e.answer.Load() == pending && e.hasContext.Load() && e.ctx.Done() != nil
	})
}
