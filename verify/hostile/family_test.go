package hostile

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// A family is the plan for a tree of tasks on two pools, each of which is submitted with its parent's context.
type family struct {
	rng     *rand.Rand
	rigs    [2]*rig
	members []*relative
	cue     chan struct{} // This is closed in the race. Some tasks wait for it before they submit, or before they return.
	gate    chan struct{} // This is closed after the race. Until then some tasks hold, unless their contexts end.
}

type relative struct {
	*entry
	parent   *relative
	children []*relative
	submit   func(context.Context)
	abort    func() // This is nil if the task cannot be cancelled by itself.

	submitting atomic.Bool
	hit        atomic.Bool // This says that a cancellation of the task itself has returned.
}

type heirloom struct{}

func (f *family) plan(parent *relative, depth int) *relative {
	r := rounds.Pick(f.rng, f.rigs[:]...)
	m := &relative{entry: r.newEntry(succeeds, succeeds, succeeds, panics), parent: parent}
	f.members = append(f.members, m)
	m.chooseWay()
	if depth == 0 && f.rng.IntN(3) > 0 || f.rng.IntN(4) == 0 {
		m.gate = f.gate
	}
	for range min(depth, rounds.Pick(f.rng, 1, 1, 2)) {
		m.children = append(m.children, f.plan(m, depth-1))
	}
	cuedAt, addsValue, aside := f.rng.IntN(2*len(m.children)+3), f.rng.IntN(3) == 0, f.rng.IntN(5) == 0
	m.during = func(ctx context.Context) {
		if addsValue {
			ctx = context.WithValue(ctx, heirloom{}, m.id)
		}
		for i, child := range m.children {
			submit := func() {
				if i == cuedAt {
					<-f.cue
				}
				child.submitting.Store(true)
				defer child.submitting.Store(false)
				child.submit(ctx)
			}
			if aside { // The task may have returned by the time its context is used.
				m.waitAside(submit)
			} else {
				m.wait(submit)
			}
		}
		if cuedAt == len(m.children) {
			<-f.cue
		}
	}
	return m
}

func (m *relative) chooseWay() {
	switch r := m.rig; r.rng.IntN(5) {
	case 0:
		keyed := executor.NewKeyed[int](r.pool, 1)
		m.submit = func(ctx context.Context) {
			_ = m.send(func() error { return keyed.ExecuteContext(ctx, 0, m.runQuietly) })
		}
	case 1:
		g := executor.NewGroup(r.pool)
		m.answer.Store(untold)
		m.ending = succeeds // A failure would be one more cancellation.
		m.submit = func(ctx context.Context) { g.Go(ctx, m.runForError) }
		m.abort = func() { g.SetLimit(0); m.hit.Store(true) }
	default:
		m.submit = func(ctx context.Context) { _ = m.submitFrom(ctx) }
		m.abort = func() {
			if m.future.Load() != nil {
				m.cancelFuture()
				m.hit.Store(true)
			}
		}
	}
}

// excuse is for a task that is to be cancelled. If it has returned already, that will mean nothing to its descendants.
func (m *relative) excuse() {
	if m.over.Load() {
		return
	}
	var all func(*relative)
	all = func(m *relative) {
		m.excused.Store(true)
		for _, child := range m.children {
			all(child)
		}
	}
	all(m)
}

// isCanceled reports whether m or an ancestor is known to have been cancelled before it returned.
func (m *relative) isCanceled() bool {
	return m != nil && (m.interrupted.Load() || m.hit.Load() && !m.over.Load() || m.parent.isCanceled())
}

func (f *family) check() {
	for _, r := range f.rigs {
		s, mayWait := r.rest(), 0
		for _, m := range f.members {
			switch future := m.future.Load(); {
			case m.rig != r:
			case m.isCanceled():
				r.must(!m.isRunning(), "the context of task %d has not ended", m.id)
				r.must(!m.submitting.Load(), "the submitter of task %d is still waiting for room", m.id)
				r.must(future == nil || isClosed(future.Done()), "task %d is still waiting", m.id)
				r.must(m.excused.Load(), "task %d was cancelled, though none of its ancestors was", m.id)
				m.tooLate.Store(true)
			case m.runs.Load() == 0:
				mayWait++
			}
		}
		r.must(s.Queued <= mayWait, "a cancelled task still has its place in the queue")
	}
}

// Relatives are submitted, start, return and are cancelled while a cancellation goes through their family.
// It must reach all that descend from its task, and no others.
func TestCancelReachesEveryDescendant(t *testing.T) {
	inRounds(t, 700, governed(lending), func(r *rig) {
		// This one always has room, since tasks that wait for room in each other's pools would deadlock.
		other := r.neighbor(newShape(r.rng, unbounded, abort))
		f := &family{rng: r.rng, rigs: [2]*rig{r, rounds.Pick(r.rng, r, other, other)}, cue: make(chan struct{}), gate: make(chan struct{})}
		root := f.plan(nil, 1+r.rng.IntN(4))
		if r.rng.IntN(2) == 0 {
			root.gate = f.gate
		}
		r.race(script{func() { root.submit(context.Background()) }})
		r.rest()
		scripts := []script{r.lagging(8, func() { close(f.cue) }), r.maybeReadStats()}
		targets := slices.DeleteFunc(slices.Clone(f.members), func(m *relative) bool { return m.abort == nil })
		for range min(len(targets), r.rng.IntN(4)) {
			m := rounds.Pick(r.rng, targets[0], rounds.Pick(r.rng, targets...))
			m.excuse()
			scripts = append(scripts, r.lagging(20, m.abort))
		}
		r.race(scripts...)
		f.check()
		// Those in the middle have returned by now, and have left their descendants to the root.
		if root.abort != nil && r.rng.IntN(2) == 0 {
			root.excuse()
			r.race(script{root.abort})
			f.check()
		}
		close(f.gate)
		f.check()
		for _, m := range f.members {
			r.must(m.over.Load() || m.excused.Load(), "task %d was lost", m.id)
		}
		other.finish()
	})
}

// The descendants go to a pool whose workers are all busy, so nobody comes by to find one that the cancellation has missed.
func TestCancelReachesDescendantOnItsWayIn(t *testing.T) {
	inRounds(t, 100, ample, func(r *rig) {
		busy := r.neighbor(blocking(r.rng))
		release := busy.occupyWorkers()
		for range laps {
			root, child := r.newEntries(1, make(chan struct{}), succeeds)[0], &relative{entry: busy.newEntry(succeeds)}
			child.chooseWay()
			child.excused.Store(true)
			child.tooLate.Store(true)
			submitter, leaves := root, r.rng.IntN(2) == 0
			if r.rng.IntN(2) == 0 {
				submitter = r.newEntry(succeeds)
				submitter.excused.Store(true)
				root.during = func(ctx context.Context) { _ = submitter.submitFrom(ctx) }
			}
			cue := make(chan struct{})
			submitter.during = func(ctx context.Context) {
				submit := func() { <-cue; child.submit(ctx) }
				if leaves {
					submitter.waitAside(submit)
				} else {
					submit()
				}
			}
			r.must(root.submit() == nil, "the root was refused")
			r.rest()
			r.race(script{func() { close(cue) }}, r.lagging(8, root.cancelFuture))
			s := busy.rest()
			busy.must(s.Queued+s.Blocked == 0, "a task outlasted its ancestor's cancellation")
			r.idle()
		}
		release()
		busy.finish()
	})
}
