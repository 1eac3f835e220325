package gate

import "github.com/executor/executor/internal/list"

// A bypass lets submitters past a gate that is full, if their tasks would not wait: the key has a slot, and the pool has
// a free worker. So one stuck key stops no other. It sorts the gate's waiters by which of the two they lack, so that
// no event costs a look at them all. The gate's lock guards it. Nil is a bypass that lets nobody past.
type bypass[K comparable] struct {
	gate       *Gate[K]
	wantWorker list.List[claim[K]] // The keys of these may have a slot. The other claims are in their lanes.
	asked      bool                // This says that the pool will call onFreeWorker.
	request    Request
}

// A Request asks a pool to say when it has a free worker.
type Request struct {
	Node list.Node[Request] // The pool's lock guards this.
	Tell func()
}

// A claim is one waiter's place in a bypass.
type claim[K comparable] struct {
	node   list.Node[claim[K]]
	ticket *Ticket[K]
	key    K
	lane   *lane[K] // This is set while the claim is in it.
}

func newBypass[K comparable](g *Gate[K]) *bypass[K] {
	b := &bypass[K]{gate: g}
	b.request.Tell = b.onFreeWorker
	g.waiters.OnJoin, g.waiters.OnLeave = b.add, b.remove
	return b
}

func (b *bypass[K]) add(w *waiter[K]) {
	w.claim = claim[K]{ticket: w.ticket, key: w.ticket.key}
	b.wantWorker.PushBack(&w.claim.node, &w.claim)
}

func (b *bypass[K]) remove(w *waiter[K]) {
	c := &w.claim
	if c.lane != nil {
		c.lane.blocked.Remove(&c.node)
		return
	}
	b.wantWorker.Remove(&c.node)
	if l := b.gate.lanes.byKey.Get(c.key); l != nil {
		b.offerSlot(l) // The claim may have been offered one that it did not use.
	}
}

// offerSlot lets the first claim in a lane try again, if the lane has a slot.
func (b *bypass[K]) offerSlot(l *lane[K]) {
	if c := l.blocked.Front(); c != nil && b.gate.passesLocked(l) {
		l.blocked.Remove(&c.node)
		c.lane = nil
		b.wantWorker.PushBack(&c.node, c)
	}
}

func (b *bypass[K]) serve() {
	if b == nil {
		return
	}
	g := b.gate
	for c := b.wantWorker.Front(); c != nil && !b.asked; c = b.wantWorker.Front() {
		if l := g.lanes.byKey.Get(c.key); l != nil && !g.passesLocked(l) {
			b.wantWorker.Remove(&c.node)
			c.lane = l
			l.blocked.PushBack(&c.node, c)
			g.releaseLocked(l) // This publishes the claim, and then looks for a slot that was freed meanwhile.
		} else if b.asked = !g.pool.HasFreeWorker(&b.request); !b.asked {
			g.waiters.Try(g.waiters.Find(&c.ticket.Task), func(w waiter[K]) error { return g.admitLocked(w.ticket, true) })
		}
	}
}

// stopAsking keeps a pool that stays busy from holding on to a gate whose tasks are over.
func (b *bypass[K]) stopAsking() {
	b.asked = b.asked && !b.gate.pool.Retract(&b.request)
}

func (b *bypass[K]) onFreeWorker() {
	b.gate.lock()
	defer b.gate.unlock()
	b.asked = false
}
