// Package gate holds tasks back from a pool: it lets a limited number of each key through at a time, in order.
//
// A task that has passed has one of its key's slots until it exits. One that finds no slot is held: the pool has
// accepted it, and keeps it aside until the gate releases it. When the gate may hold no more, the submitter waits.
//
// Locking follows the pool's rule. Code under the lock changes facts, and unlock does what they call for and
// publishes whether anybody waits. A task that makes room without the lock looks at that afterwards.
package gate

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/task"
	"github.com/executor/executor/internal/waitlist"
)

// A Pool is what a gate needs of the pool behind it. The gate may hold its lock during a call that cannot wait.
type Pool interface {
	// Execute gives t to the pool.
	Execute(t *task.Task, mode task.Mode) error
	// TryAgain is Execute with [task.Try] for a task that has just found no room, once the pool has freed what it can.
	TryAgain(t *task.Task) error
	// HasFreeWorker reports whether a task would start at once. If not, the pool calls later.Tell when one would.
	HasFreeWorker(later *Request) bool
	// Retract takes back what HasFreeWorker was given, and reports whether that was in time.
	Retract(later *Request) bool
	// Release lets workers have a task that was given with [task.Hold], if it is still waiting.
	Release(t *task.Task)
	// Await returns nil once w is over, or ctx's error.
	Await(ctx context.Context, w task.Wait) error
	// AwaitRoom is Await for the submitter of t. It also ends when the pool would no longer take t.
	AwaitRoom(t *task.Task, w task.Wait) error
	// Shed returns an error if t would miss its deadline, when the given number of tasks must run before it in turn.
	Shed(t *task.Task, turns int) error
	// GaveUp counts a submitter that got err instead of room.
	GaveUp(err error)
	// Blocked returns the count of submitters that wait for room.
	Blocked() *atomic.Int64
}

// A Gate is ready once it has had InitSingle or InitKeyed. It is safe for concurrent use.
type Gate[K comparable] struct {
	// OnAbort, if set before the first task, is given the first cause in each call of Abort.
	OnAbort func(cause error)

	pool     Pool
	capacity uint64      // This is how many tasks may be waiting to start. With 0, there is one key and no such room.
	crowded  atomic.Bool // This says that submitters are waiting.
	runnable task.Listeners
	emptied  task.Listeners
	_        cacheLine

	mu           sync.Mutex
	limit        int // This is the number of slots of each key, or 0 for no limit.
	lanes        lanes[K]
	waiters      waitlist.List[waiter[K]]
	bypass       *bypass[K] // This is nil if there is one key.
	keepsLines   bool
	failure      error
	entered      uint64
	eldest       int      // This is the lowest Generation among the tasks that have entered.
	seenUnqueued uint64   // This is an earlier value of unqueued, which spares submitters that cache line.
	passed       task.Set // These are the tasks that are not held, until they settle.
	single       lane[K]

	// These count the tasks that have entered, and have stopped waiting to start or have left.
	unqueued, left atomic.Uint64
	tidyAt         atomic.Uint64 // This is the value of left at which idle lanes are next looked for.
}

type cacheLine [64]byte

// A waiter is a submitter that waits for room at the gate.
type waiter[K comparable] struct {
	ticket *Ticket[K]
	claim  claim[K]
}

// A Ticket is the part of a task that passes a gate. It is embedded in the task's body, which must call Exit.
type Ticket[K comparable] struct {
	task.Task
	gate *Gate[K]

	// The gate's lock guards these. If the task is never held, they are set before the pool has it.
	key      K
	lane     *lane[K]
	inPassed task.Membership
	node     *list.Node[Ticket[K]] // This is set for good if the task is held.
}

// InitSingle readies a gate that has one key and no limit. It holds only tasks that must not be made to wait.
func (g *Gate[K]) InitSingle(pool Pool) {
	g.pool, g.passed.Emptied, g.passed.Runnable, g.runnable.Relay = pool, &g.emptied, &g.runnable, true
	g.waiters.Init((*lock[K])(g), pool.Blocked())
}

// InitKeyed readies a gate with one slot for each key, behind which up to capacity tasks wait to start.
// They never wait for room in the pool.
func (g *Gate[K]) InitKeyed(pool Pool, capacity int) {
	g.InitSingle(pool)
	g.capacity, g.limit, g.bypass = uint64(capacity), 1, newBypass(g)
}

type lock[K comparable] Gate[K]

func (l *lock[K]) Lock()   { (*Gate[K])(l).lock() }
func (l *lock[K]) Unlock() { (*Gate[K])(l).unlock() }

func (g *Gate[K]) lock() {
	jitter.Point()
	g.mu.Lock()
}

func (g *Gate[K]) unlock() {
	if crowded := g.waiters.Len() > 0; crowded != g.crowded.Load() {
		g.crowded.Store(crowded)
		jitter.Point()
	}
	g.serveLocked()
	g.mu.Unlock()
}

func (g *Gate[K]) serveLocked() {
	if g.waiters.Len() > 0 {
		g.waiters.Serve(nil, func(w waiter[K]) error { return g.admitLocked(w.ticket, false) })
		g.bypass.serve()
	}
}

// madeRoom is called after making room without the lock.
func (g *Gate[K]) madeRoom() {
	jitter.Point()
	if g.crowded.Load() {
		g.lock()
		g.unlock()
	}
}

// SetLimit sets the number of slots of each key, or with 0 lifts the limit.
func (g *Gate[K]) SetLimit(n int) {
	g.lock()
	defer g.unlock()
	g.limit = n
	g.releaseLocked(&g.single)
	for _, l := range g.lanes.all {
		g.releaseLocked(l)
	}
}

// Submit passes t through the gate to the pool, waiting for room in either if need be. A task never waits if its
// submitter is one of the gate's running tasks or descends from one, since it might wait for itself.
func (g *Gate[K]) Submit(t *Ticket[K], key K) error {
	t.gate, t.key = g, key
	return t.Enter(func() error {
		err := g.tryAdmit(t)
		waited := task.IsNoRoom(err)
		if waited {
			err = g.waiters.Wait(&t.Task, waiter[K]{ticket: t}, func(w task.Wait) error { return g.pool.AwaitRoom(&t.Task, g.wanting(w)) })
		}
		if err == errPoolFull { //nolint:errorlint // It is never wrapped.
			err = g.pool.Execute(&t.Task, task.WaitForRoom)
			t.OnRunnable()
		} else if err != nil && (waited || t.Shed()) {
			g.pool.GaveUp(err)
		}
		return err
	})
}

// TrySubmit is Submit that returns [task.ErrNoRoom] instead of waiting.
func (g *Gate[K]) TrySubmit(t *Ticket[K], key K) error {
	t.gate, t.key = g, key
	return t.Enter(func() error {
		err := g.tryAdmit(t)
		if err == errPoolFull { //nolint:errorlint // It is never wrapped.
			err = g.pool.TryAgain(&t.Task)
			t.OnRunnable()
		}
		return err
	})
}

// errPoolFull is the answer for a task that has a slot, and whose submitter must now wait for room in the pool.
var errPoolFull = errors.New("executor: the pool behind the gate is full")

func (g *Gate[K]) tryAdmit(t *Ticket[K]) error {
	g.lock()
	defer g.unlock()
	g.serveLocked() // The waiters came first.
	err := g.admitLocked(t, false)
	if (task.IsNoRoom(err) || err == errPoolFull) && t.DescendsFrom(g.eldest, g.Has) { //nolint:errorlint // It is never wrapped.
		if t.lane != nil {
			return g.executeLocked(t, task.Overflow)
		}
		return g.admitLocked(t, true)
	}
	return err
}

// wanting makes w a wait for the gate's tasks. If they all have one key, they stand or fall with it.
func (g *Gate[K]) wanting(w task.Wait) task.Wait {
	if w.Wanted, w.Runnable = g.passed.Unstarted, &g.runnable; g.capacity == 0 {
		w.Abandon = g
	}
	return w
}

// admitLocked returns ErrNoRoom if the gate has none for t, which cannot happen with exempt.
func (g *Gate[K]) admitLocked(t *Ticket[K], exempt bool) error {
	if g.failure != nil {
		return context.Canceled
	}
	if g.capacity > 0 && t.Assessed() && !t.DescendsFrom(g.eldest, g.Has) { // It never waits for room in the pool.
		if err := g.pool.Shed(&t.Task, g.lanes.turns(t.key, g.limit)); err != nil {
			return err
		}
	}
	if !exempt && !g.hasRoomLocked() {
		return task.ErrNoRoom
	}
	if g.entered++; g.entered == 1 || t.Generation() < g.eldest {
		g.eldest = t.Generation()
	}
	var none K
	t.lane, t.key = g.laneLocked(t.key), none // Somebody may keep the task's context, and must not keep the key.
	if !g.passesLocked(t.lane) {
		jitter.Point()
		t.node = new(list.Node[Ticket[K]])
		t.lane.held.PushBack(t.node, t)
		defer g.releaseLocked(t.lane)
		return g.pool.Execute(&t.Task, task.Hold)
	}
	g.passLocked(t)
	if exempt || g.capacity > 0 {
		return g.executeLocked(t, task.Overflow)
	}
	return g.executeLocked(t, task.Try)
}

func (g *Gate[K]) executeLocked(t *Ticket[K], mode task.Mode) error {
	err := g.pool.Execute(&t.Task, mode)
	if task.IsNoRoom(err) {
		return errPoolFull
	}
	t.OnRunnable()
	return err
}

func (g *Gate[K]) hasRoomLocked() bool {
	if g.capacity == 0 {
		return g.passesLocked(&g.single)
	}
	if g.entered-g.seenUnqueued >= g.capacity {
		g.seenUnqueued = g.unqueued.Load()
	}
	return g.entered-g.seenUnqueued < g.capacity
}

// passesLocked reports whether a new task of the lane would not be held.
func (g *Gate[K]) passesLocked(l *lane[K]) bool { return l.held.Len() == 0 && g.hasSlotLocked(l) }

func (g *Gate[K]) hasSlotLocked(l *lane[K]) bool {
	return g.limit == 0 || l.slotsTaken() < uint64(g.limit)
}

func (g *Gate[K]) laneLocked(key K) *lane[K] {
	if g.capacity == 0 {
		return &g.single
	}
	return g.lanes.of(key)
}

func (g *Gate[K]) passLocked(t *Ticket[K]) {
	t.lane.taken++
	t.inPassed = g.passed.Join(&t.Task)
	if g.keepsLines {
		t.lane.lineLocked() // OnRunnable puts t in it.
	}
}

// releaseLocked gives the free slots of a lane to its held tasks, and then offers one to a submitter that waits.
func (g *Gate[K]) releaseLocked(l *lane[K]) {
	l.publish()
	defer l.publish()
	for t := l.held.Front(); t != nil && g.hasSlotLocked(l); t = l.held.Front() {
		l.held.Remove(t.node)
		g.passLocked(t)
		g.pool.Release(&t.Task)
		t.Announce()
	}
	g.bypass.offerSlot(l)
}

// Has reports whether t came through g.
func (g *Gate[K]) Has(t *task.Task) bool {
	ticket, ok := t.First().Body().(interface{ Gate() *Gate[K] })
	return ok && ticket.Gate() == g
}

// Abort makes a gate with one key cancel every task that it has, and refuse any more. Only the first call counts.
func (g *Gate[K]) Abort(cause error) {
	g.lock()
	first := g.failure == nil
	if first {
		g.failure = cause
		for t := range g.single.held.All() {
			g.single.held.Remove(t.node)
			t.inPassed = g.passed.Join(&t.Task)
		}
	}
	cause = g.failure
	g.unlock()
	jitter.Point()
	if g.OnAbort != nil { // A submitter that the first call has turned away may get here before that does.
		g.OnAbort(cause)
	}
	if first {
		task.Abort(cause, g.passed.Snapshot()...)
	}
}

// Failure returns the cause given to Abort, or nil.
func (g *Gate[K]) Failure() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.failure
}

// Await returns nil once every task that has entered has settled, or ctx's error.
func (g *Gate[K]) Await(ctx context.Context) error {
	if g.passed.Empty() {
		return nil
	}
	signal := task.NewSignal()
	defer g.emptied.Listen(signal).Cancel()
	return g.pool.Await(ctx, g.wanting(task.Wait{Over: g.passed.Empty, Signal: signal}))
}

// Gate returns the gate that t was submitted to.
func (t *Ticket[K]) Gate() *Gate[K] { return t.gate }

// Exit frees t's slot, or its place among the held tasks. It is called once, before t settles.
func (t *Ticket[K]) Exit() {
	g, l := t.gate, t.lane
	if l == nil {
		return
	}
	if t.node == nil || !g.unhold(t) {
		l.freed.Add(1)
	}
	jitter.Point()
	if l.holding.Load() {
		g.lock()
		g.releaseLocked(l)
		g.unlock()
	}
	if g.capacity == 0 {
		g.madeRoom()
	} else if left := g.left.Add(1); left >= g.tidyAt.Load() {
		g.tidy()
	}
}

// unhold takes t out of its lane if it is still held, and reports whether it was.
func (g *Gate[K]) unhold(t *Ticket[K]) bool {
	g.lock()
	defer g.unlock()
	held := t.node.Linked()
	if held {
		t.lane.held.Remove(t.node)
	}
	return held
}

// tidy keeps the lanes in proportion to the unfinished tasks, and leaves none once those are over.
// It looks again each time half of those tasks have left.
func (g *Gate[K]) tidy() {
	g.lock()
	defer g.unlock()
	// A task that leaves meanwhile sees the old mark, and so comes here too.
	if left := g.left.Load(); left >= g.tidyAt.Load() {
		unfinished := g.entered - left
		jitter.Point()
		g.tidyAt.Store(left + max(1, unfinished/2))
		if uint64(g.lanes.len()) > 4*unfinished {
			g.lanes.forgetIdle()
		}
		if unfinished == 0 {
			g.bypass.stopAsking()
		}
	}
}

// OnUnqueued frees t's share of the capacity.
func (t *Ticket[K]) OnUnqueued(bool) {
	if g := t.gate; t.lane != nil && g.capacity > 0 {
		g.unqueued.Add(1)
		g.madeRoom()
	}
}

// OnRunnable tells the waits that may want to run t.
func (t *Ticket[K]) OnRunnable() {
	t.inPassed.Announce(&t.Task)
	if line := t.lane.line.Load(); line != nil {
		line.add(&t.Task)
		line.runnable.Notify(&t.Task)
	}
}

// OnSettled lets Await return if t was the last.
func (t *Ticket[K]) OnSettled() { t.inPassed.End() }
