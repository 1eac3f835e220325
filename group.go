package executor

import (
	"context"
	"errors"
	"fmt"

	"github.com/executor/executor/internal/chunks"
	"github.com/executor/executor/internal/gate"
	"github.com/executor/executor/internal/task"
)

// A Group is errgroup on a shared pool: a set of tasks, its members, that are waited for together.
// The first error, panic, refusal or drop cancels the other members, the work that they have submitted,
// and any members that are added later. It is safe for concurrent use.
type Group struct {
	pool *Pool
	gate gate.Gate[struct{}] // Its OnAbort ends the context from NewGroupContext.
}

type member struct {
	gate.Ticket[struct{}]
	fn func(context.Context) error
}

var errStoppedWhileRunning = fmt.Errorf("%w: %w", ErrStopped, context.Canceled)

// NewGroup returns an empty group whose members run on p. A nil pool is reported by Wait.
func NewGroup(p *Pool) *Group {
	g := &Group{pool: p}
	if p.check(context.Background(), true) == nil {
		g.gate.InitSingle((*host)(p))
	}
	return g
}

// NewGroupContext is [NewGroup] with a context derived from ctx, like errgroup's WithContext. That context ends when
// the group fails, with the error as its cause, or when Wait returns. A loop that feeds the group should watch it.
func NewGroupContext(ctx context.Context, p *Pool) (*Group, context.Context) {
	g, err := NewGroup(p), p.check(ctx, true)
	if ctx == nil {
		ctx = context.Background()
	}
	if ctx, g.gate.OnAbort = context.WithCancelCause(ctx); err != nil {
		g.gate.Abort(err)
	}
	return g, ctx
}

// SetLimit caps the members that run at once, without tying up workers. Negative means no cap; 0 fails
// the group with [ErrInvalid]. Lowering the limit does not stop members that are running or already queued.
func (g *Group) SetLimit(n int) {
	if n == 0 {
		g.gate.Abort(invalid("Group limit is 0, want 1 or more, or negative for none"))
		return
	}
	g.gate.SetLimit(max(n, 0))
}

// Go adds a member, whose context derives from ctx. It waits at the limit and for room in the pool,
// whatever the policy, until ctx ends or the pool shuts down; Wait reports that.
//
// A task of the same pool should pass its own context, as for [Future.Get], and can then add members during
// shutdown too. Given the context of a running member, or of a running task that descends from one,
// Go never waits, so members can add members.
func (g *Group) Go(ctx context.Context, fn func(context.Context) error, opts ...TaskOption) {
	if m := g.newMember(ctx, fn, opts); m != nil {
		g.add(m)
	}
}

// TryGo is [Group.Go] that never waits, and reports whether it has added the member. At the limit, or if the pool
// has no room, it returns false and the group goes on. It also returns false if the group has failed, or fails now.
func (g *Group) TryGo(ctx context.Context, fn func(context.Context) error, opts ...TaskOption) bool {
	m := g.newMember(ctx, fn, opts)
	return m != nil && g.gate.TrySubmit(&m.Ticket, struct{}{}) == nil
}

// newMember fails the group and returns nil if the arguments make no sense.
func (g *Group) newMember(ctx context.Context, fn func(context.Context) error, opts []TaskOption) *member {
	if err := g.pool.check(ctx, fn != nil, opts...); err != nil {
		g.gate.Abort(err)
		return nil
	}
	return g.pool.newTask(ctx, task.Subtask, fn, member{fn: fn}, opts)
}

func (g *Group) add(m *member) {
	_ = g.gate.Submit(&m.Ticket, struct{}{}) // OnEnd has the error.
}

func (m *member) Call(ctx context.Context) error            { return m.fn(ctx) }
func (m *member) OnDetach(bool) func(context.Context) error { return m.fn }

func (m *member) OnEnd(how task.Outcome, err error) {
	defer m.Exit() // This comes last, so that a failure lets no other member through.
	m.fn = nil
	//nolint:errorlint // Unwrapping a task's error is user code.
	if how == task.Ran && err == context.Canceled && errors.Is(context.Cause(m.Latest().Context()), ErrStopped) {
		// This races with the members that ShutdownNow hands back. The group's error is the same whichever wins.
		err = errStoppedWhileRunning
	}
	if err != nil && !task.IsNoRoom(err) {
		m.Gate().Abort(err)
	}
}

// Wait returns the group's first error, once every member that started has returned. If ctx ends first,
// the members are cancelled and that is the error. A task of the same pool should pass its own context,
// as for [Future.Get].
//
// Call it after the calls of Go from outside the group have returned, as with a sync.WaitGroup.
func (g *Group) Wait(ctx context.Context) error {
	if err := g.pool.check(ctx, true); err != nil {
		return err
	}
	if t := task.Of(ctx); t != nil && t.Running() && g.gate.Has(t) {
		return invalid("context is that of a member of this Group, which would wait for itself; want a wait from outside it")
	}
	if err := g.gate.Await(ctx); err != nil {
		g.gate.Abort(err)
		g.join(ctx)
	}
	err := g.gate.Failure()
	if g.gate.OnAbort != nil {
		g.gate.OnAbort(err)
	}
	return err
}

// join waits for the members that are left, whatever becomes of ctx.
func (g *Group) join(ctx context.Context) {
	_ = g.gate.Await(context.WithoutCancel(ctx)) // This cannot fail.
}

// For calls fn on p once for each i from 0 up to n, in no set order. It picks its own chunks, so the body may take
// nanoseconds or seconds, and need not be even. It uses the workers that the pool has or gains, lets other tasks
// take their turns, and waits for room whatever the policy. Hooks and [Stats] see a task for each turn, not for each i.
//
// The first error or panic, or the end of ctx, stops the rest, and is returned once no call of fn is running.
// So does [ErrDiscarded], if [DiscardOldest] drops a turn. A turn that [Pool.ShutdownNow] hands back cannot be run.
// A task of the same pool should pass its own context, as for [Future.Get], and can then call For during shutdown too.
func For(ctx context.Context, p *Pool, n int, fn func(ctx context.Context, i int) error) error {
	switch err := p.check(ctx, fn != nil); {
	case err != nil:
		return err
	case n < 0:
		return invalid("For count is %d, want 0 or more", n)
	case n == 0:
		return ctx.Err()
	}
	l := &loop{group: NewGroup(p), fn: fn}
	l.Init(l, n, fn)
	defer l.group.join(ctx) // A call that runs here may end the goroutine.
	defer l.Stop()
	l.Recruit(ctx)
	err := l.group.Wait(ctx)
	//nolint:errorlint // Unwrapping a task's error is user code.
	if err == context.Canceled && ctx.Err() == nil && p.State() >= StateStop { // A stopped runner could not recruit.
		return errStoppedWhileRunning
	}
	return err
}

// A loop is one call of For. Its runners are the members of a group.
type loop struct {
	chunks.Loop
	group *Group
	fn    func(context.Context, int) error
}

func (l *loop) Recruit(ctx context.Context) *task.Task {
	r := l.group.pool.newTask(ctx, task.Subtask, l.fn, runner{member{fn: l.Run}}, nil)
	l.group.add(&r.member)
	return &r.Task
}

func (l *loop) Hurry(ctx context.Context, t *task.Task) { hurry(ctx, t) }

type runner struct{ member }

// OnDetach gives nobody the loop's body, since For would not wait for those calls.
func (r *runner) OnDetach(bool) func(context.Context) error { return doNothing }

func doNothing(context.Context) error { return nil }
