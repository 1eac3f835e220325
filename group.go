package executor

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A Group is errgroup on a shared pool: a set of tasks, its members, that are waited for together.
// The first error, panic, refusal or drop cancels the other members and any that are added later.
// It is safe for concurrent use.
type Group struct {
	backlog
	waiting list.List[member] // held at the limit; guarded by backlog.mu
	limit   atomic.Int64      // written under backlog.mu; 0 for none
	err     atomic.Pointer[error]
	lenders atomic.Int32 // calls of Wait that lend a worker
	_       cacheLine

	// A member occupies a slot from when it passes the limit until it is released.
	slotsTaken atomic.Int64
	changed    chan struct{} // closed when Wait should look again; guarded by members.mu
	runnable   []*task       // for the lenders to try; guarded by members.mu
	members    roster
	_          cacheLine

	slotsFreed atomic.Int64
}

type member struct {
	errorTask
	group   *Group
	node    *list.Node[member] // set if it was ever held; guarded by backlog.mu
	row     *row               // in the group's roster, once it is there
	seat    uint8
	hasSlot bool
}

// NewGroup returns an empty group whose members run on p. A nil pool is reported by Wait.
func NewGroup(p *Pool) *Group {
	g := new(Group)
	g.pool, g.tasks, g.members.owner = p, g.heldTasks, g
	return g
}

// SetLimit caps the members that run at once, without tying up workers. Negative means no cap; 0 fails
// the group with [ErrInvalid]. Members that have passed an earlier limit are not called back.
func (g *Group) SetLimit(n int) {
	if n == 0 {
		g.fail(invalid("Group limit is 0, want 1 or more, or negative for none"))
		return
	}
	g.lock()
	defer g.unlock()
	g.limit.Store(int64(max(n, 0)))
	g.passOnWaitingLocked()
}

// Go adds a member, whose context derives from ctx. It waits at the limit and for room in the pool,
// whatever the policy, until ctx ends or the pool shuts down; Wait reports that. Given the context of one
// of the pool's tasks it never waits, so members can add members.
func (g *Group) Go(ctx context.Context, fn func(context.Context) error, opts ...TaskOption) {
	p := g.pool
	if err := p.check(ctx, fn != nil); err != nil {
		g.fail(err)
		return
	}
	m := newBody(p, member{group: g}, opts)
	m.fn = fn
	if err := m.init(ctx); err != nil {
		g.fail(err)
		return
	}
	if m.enter(func() error { return p.countRefusal(m.admit(ctx)) }) == nil {
		m.announce()
	}
}

func (m *member) admit(ctx context.Context) error {
	g := m.group
	nested := g.pool.isTaskContext(ctx)
	if g.limit.Load() == 0 {
		m.takeSlot()
	} else {
		held := false
		err := g.tryNow(func() error {
			err := m.passLimitLocked()
			if held = nested && isFull(err); held {
				return m.holdLocked()
			}
			return err
		})
		if isFull(err) {
			err = g.waitInLine(ctx, &m.task, m.passLimitLocked)
		}
		if held || err != nil {
			return err
		}
	}
	jitter.Point()
	if err := m.enroll(); err != nil {
		return err
	}
	jitter.Point()
	if nested {
		return g.pool.force(&m.task)
	}
	return m.executeWaiting(ctx, nil)
}

func (m *member) takeSlot() {
	m.hasSlot = true
	m.group.slotsTaken.Add(1)
}

func (g *Group) hasFreeSlot() bool {
	limit := g.limit.Load()
	return limit == 0 || g.slotsTaken.Load()-g.slotsFreed.Load() < limit
}

func (m *member) passLimitLocked() error {
	g := m.group
	if g.failure() != nil {
		return context.Canceled
	}
	if g.waiting.Len() > 0 || !g.hasFreeSlot() {
		return ErrSaturated
	}
	m.takeSlot()
	return nil
}

// enroll fails if the group has. Otherwise a later failure will find m.
func (m *member) enroll() error {
	g := m.group
	g.members.mu.Lock()
	defer g.members.mu.Unlock()
	if g.failure() != nil {
		return context.Canceled
	}
	m.row, m.seat = g.members.joinLocked(&m.task)
	return nil
}

func (m *member) holdLocked() error {
	g := m.group
	err := m.enroll()
	if err == nil {
		err = g.holdLocked()
	}
	if err == nil {
		m.node = new(list.Node[member])
		g.waiting.PushBack(m.node, m)
	}
	return err
}

func (g *Group) passOnWaitingLocked() {
	for m := g.waiting.Front(); m != nil && g.hasFreeSlot() && g.failure() == nil; m = g.waiting.Front() {
		m.takeSlot()
		if !g.passOnLocked(&m.task) {
			return
		}
		g.waiting.Remove(m.node)
		m.announce()
	}
}

func (g *Group) heldTasks(yield func(*task) bool) {
	for m := range g.waiting.All() {
		if !yield(&m.task) {
			return
		}
	}
}

func (m *member) unhold(collecting bool) bool {
	g := m.group
	g.lock()
	defer g.unlock()
	if m.node == nil || !m.node.Linked() || !g.unholdLocked(collecting) {
		return false
	}
	g.waiting.Remove(m.node)
	return true
}

func (m *member) release(ending) {
	g := m.group
	m.fn = nil
	if m.has(stopped) && is(m.err(), context.Canceled) {
		// It races with the members that ShutdownNow hands back. The group's error is the same whichever wins.
		g.fail(fmt.Errorf("%w: %w", ErrStopped, m.err()))
	} else if m.err() != nil {
		g.fail(m.err())
	}
	if !m.hasSlot {
		return
	}
	g.slotsFreed.Add(1)
	jitter.Point()
	if g.limit.Load() != 0 {
		g.lock()
		defer g.unlock()
		g.passOnWaitingLocked()
	}
}

func (m *member) wake() {
	if m.row != nil {
		m.row.leave(m.seat)
	}
}

func (m *member) announce() {
	g := m.group
	jitter.Point()
	if g.lenders.Load() == 0 {
		return
	}
	g.members.mu.Lock()
	defer g.members.mu.Unlock()
	if len(g.runnable) == cap(g.runnable) { // the lenders may be busy for long, while workers run these
		g.runnable = slices.DeleteFunc(g.runnable, func(t *task) bool { return t.has(settled) })
		g.runnable = slices.Grow(g.runnable, len(g.runnable))
	}
	g.runnable = append(g.runnable, &m.task)
	g.signalLocked()
}

func (g *Group) emptiedLocked() { g.signalLocked() }

func (g *Group) signalLocked() {
	if g.changed != nil {
		close(g.changed)
		g.changed = nil
	}
}

func (g *Group) failure() error {
	if err := g.err.Load(); err != nil {
		return *err
	}
	return nil
}

// fail records the group's first error, and cancels the members with that as the cause.
func (g *Group) fail(err error) {
	if !g.err.CompareAndSwap(nil, &err) {
		return
	}
	g.madeRoom() // those in line at the limit give up
	abortAll(g.members.snapshot(), err)
}

// Wait returns the group's first error, once every member that started has returned. If ctx ends first,
// the members are cancelled and that is the error. A task of the same pool should pass its own context,
// not an enclosing task's. Wait then runs the members that have not started on the caller's worker.
//
// Call it after the calls of Go from outside the group have returned, as with a sync.WaitGroup.
func (g *Group) Wait(ctx context.Context) error {
	if err := g.pool.check(ctx, true); err != nil {
		return err
	}
	if t := g.pool.runningTask(ctx); t != nil {
		if m, ok := t.body.(*member); ok && m.group == g {
			return invalid("context is that of a member of this Group, which would wait for itself; want a wait from outside it")
		}
	}
	if err := g.await(ctx); err != nil {
		g.fail(err)
		_ = g.await(context.Background()) // which cannot end
	}
	return g.failure()
}

func (g *Group) await(ctx context.Context) (err error) {
	lender, stop := g.pool.whileLending(ctx, func() { g.fail(ctx.Err()) })
	if lender != nil {
		g.addLender(1)
		defer g.addLender(-1)
		defer func() {
			if !stop() {
				err = ctx.Err()
			}
		}()
	}
	for {
		next, changed := g.look(lender != nil)
		switch {
		case next != nil:
			lender.help(ctx, next)
			if ctx.Err() != nil {
				return ctx.Err()
			}
		case changed == nil:
			return nil
		case receive(ctx, changed) != nil:
			return ctx.Err()
		}
	}
}

func (g *Group) addLender(delta int32) {
	g.members.mu.Lock()
	defer g.members.mu.Unlock()
	switch lenders := g.lenders.Add(delta); {
	case lenders == 0:
		g.runnable = nil
	case lenders == 1 && delta > 0:
		g.runnable = g.members.snapshotLocked()
	}
}

// look returns a member for a lender to try, or else a channel to wait on, or neither if the group is empty.
func (g *Group) look(lending bool) (next *task, changed <-chan struct{}) {
	g.members.mu.Lock()
	defer g.members.mu.Unlock()
	switch {
	case g.members.emptyLocked():
		return nil, nil
	case lending && len(g.runnable) > 0:
		next, g.runnable[0] = g.runnable[0], nil
		g.runnable = g.runnable[1:]
		return next, nil
	case g.changed == nil:
		g.changed = make(chan struct{})
	}
	return nil, g.changed
}
