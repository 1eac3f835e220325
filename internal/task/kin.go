package task

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
)

// kin is a task's place among the tasks that submitted it and those that it has submitted.
//
// Tasks that are bound to their parents form a family, which is one list in the order of a walk around the tree.
// Each task has two marks in it, and its descendants lie between them. So cancelling a task is a walk from one mark
// to the other, and when a task takes its marks out, its descendants pass to its ancestors at no cost.
// A tree of standard contexts was turned down: it cannot lose its middle, so a task that resubmits itself would
// build a chain without end.
type kin struct {
	// This is the submitter. Once the task has ended, it is the nearest ancestor that had not.
	parent     atomic.Pointer[Task]
	bound      bool
	generation int

	family      atomic.Pointer[sync.Mutex] // This guards the marks of one family, and stands for it.
	open, close mark
}

type mark struct {
	prev, next *mark
	task       *Task // Only the opening mark has this.
}

func (t *Task) kin() *kin {
	if l := t.links.Load(); l != nil {
		return l.kin.Load()
	}
	return nil
}

// Parent returns the task with whose context t was submitted, or nil. It is for use before t ends.
func (t *Task) Parent() *Task {
	if k := t.kin(); k != nil {
		return k.parent.Load()
	}
	return nil
}

// Generation returns how many ancestors t has had.
func (t *Task) Generation() int {
	if k := t.kin(); k != nil {
		return k.generation
	}
	return 0
}

func (t *Task) family() *sync.Mutex {
	if k := t.kin(); k != nil {
		return k.family.Load()
	}
	return nil
}

// remembered returns the nearest of t and its ancestors that has not returned without being cancelled, or nil.
// The others mean nothing to their descendants, so it points those that it passes at its answer.
func (t *Task) remembered() *Task {
	nearest := t
	for nearest != nil && nearest.state.Load()&(ended|canceled) == ended {
		nearest = nearest.Parent()
	}
	for t != nil && t != nearest && t.Generation() > 0 && (nearest == nil || t.Generation() > nearest.Generation()) {
		jitter.Point()
		t = t.kin().parent.Swap(nearest)
	}
	return nearest
}

// adopt links t, which nobody else knows yet, to its parent.
func (t *Task) adopt(from origin) {
	both := new(struct {
		links links
		kin   kin
	})
	if !from.parent.has(isParent) {
		from.parent.state.Or(isParent)
	}
	k := &both.kin
	k.parent.Store(from.parent)
	k.bound, k.generation = from.bound, from.parent.Generation()+1
	both.links.kin.Store(k)
	t.links.Store(&both.links)
	if from.bound && (from.late || !t.join(k, from.parent)) {
		t.state.Or(doomed)
	}
}

// join puts t between the marks of its nearest bound ancestor that can still be cancelled.
// It reports false if that one has been.
func (t *Task) join(k *kin, parent *Task) bool {
	family := parent.makeFamily()
	jitter.Point()
	family.Lock()
	defer family.Unlock()
	for ancestor := parent.remembered(); ancestor != nil && ancestor.family() == family; ancestor = ancestor.remembered() {
		switch state := ancestor.state.Load(); {
		case state&canceled != 0:
			return false
		case state&ended == 0:
			k.insert(t, &ancestor.kin().close)
			k.family.Store(family)
			return true
		}
	}
	return true
}

// makeFamily returns the family of t, and founds one if t is in none.
func (t *Task) makeFamily() *sync.Mutex {
	if family := t.family(); family != nil {
		return family
	}
	l := t.makeLinks()
	if l.kin.Load() == nil {
		l.kin.CompareAndSwap(nil, new(kin))
	}
	k, family := l.kin.Load(), new(sync.Mutex)
	family.Lock()
	defer family.Unlock()
	jitter.Point()
	founded := k.family.CompareAndSwap(nil, family)
	jitter.Point()
	if founded && !t.has(ended) {
		k.insert(t, nil)
	}
	return k.family.Load()
}

// insert puts k's marks in front of another, or starts a list with them.
func (k *kin) insert(t *Task, before *mark) {
	k.open = mark{next: &k.close, task: t}
	k.close = mark{prev: &k.open, next: before}
	if before != nil {
		k.open.prev = before.prev
		before.prev.next, before.prev = &k.open, &k.close
	}
}

func (m *mark) remove() {
	if m.prev != nil {
		m.prev.next = m.next
	}
	if m.next != nil {
		m.next.prev = m.prev
	}
	*m = mark{}
}

// retire is called as k's task ends. The marks of a task that was cancelled are left to its canceller,
// who may still need them.
func (k *kin) retire(removeMarks bool) {
	if k == nil {
		return
	}
	nearest := k.parent.Load().remembered()
	jitter.Point()
	k.parent.Store(nearest)
	if family := k.family.Load(); family != nil && removeMarks {
		family.Lock()
		defer family.Unlock()
		k.open.remove()
		k.close.remove()
	}
}

// cancelKin marks t as cancelled. It dooms the descendants that this cancels, and appends them to tasks.
func (t *Task) cancelKin(tasks []*Task) []*Task {
	if !t.setUnlessEnded(canceled) {
		return tasks
	}
	jitter.Point()
	family := t.family()
	if family == nil {
		return tasks
	}
	family.Lock()
	defer family.Unlock()
	k, first := t.kin(), len(tasks)
	for m := k.open.next; m != nil && m != &k.close; m = m.next {
		if d := m.task; d != nil {
			if d.state.Or(doomed); d.setUnlessEnded(canceled) {
				tasks = append(tasks, d)
			}
		}
	}
	k.open.remove()
	k.close.remove()
	for _, d := range tasks[first:] {
		d.kin().open.remove()
		d.kin().close.remove()
	}
	return tasks
}

// DescendsFrom reports whether t's submitter is running, and is or descends from a running task that matches.
// No task of a Generation below eldest does.
func (t *Task) DescendsFrom(eldest int, matches func(*Task) bool) bool {
	parent := t.Parent()
	if parent == nil || parent.has(ended) {
		return false
	}
	for ancestor := parent; ancestor != nil && ancestor.Generation() >= eldest; ancestor = ancestor.Parent().remembered() {
		if ancestor.Running() && matches(ancestor) {
			return true
		}
	}
	return false
}

// EndsWith reports whether t is sure to be cancelled when ctx ends, unless that is only because a task returns.
func (t *Task) EndsWith(ctx context.Context) bool {
	if own, ok := ctx.(*taskContext); ok {
		k := t.kin()
		return k != nil && k.bound && k.parent.Load() == (*Task)(own) && !(*Task)(own).Timed()
	}
	done := ctx.Done()
	return done == nil || done == t.ctx.Done()
}

// WhileWanted calls wait with a context that ends when t's submitter should stop waiting. The parent is what Parent
// returned before t could end. Its return is no reason to stop, so then it calls wait once more, until rest ends.
func (t *Task) WhileWanted(parent *Task, rest context.Context, wait func(context.Context) error) error {
	if parent == nil || !t.kin().bound {
		return wait(t.ctx)
	}
	if err := wait(parent.Context()); err == nil || !parent.EndedOnlyByReturning(parent.Context()) {
		return err
	}
	return wait(anonymous{rest})
}

// anonymous ends with a task's context, but a wait cannot act for that task.
type anonymous struct{ context.Context }

func (c anonymous) Value(key any) any {
	if key == cancelKey {
		return c.Context.Value(key)
	}
	return nil
}
