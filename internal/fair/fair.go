// Package fair is a queue that shares the time of some workers among tenants, by weight. It has no clock or lock.
//
// Each tenant has an account of the worker time that it has used, divided by its weight, and the lowest account among
// those with waiting items goes next. Time is charged as it passes. An item that is running also counts for its tenant's
// usual run time until it ends, or a tenant with long items would take every worker before its account had risen.
//
// A tenant that begins to wait has its account raised to the front, which is that of the tenants now being served,
// so being idle banks nothing. A tenant with no items is forgotten once the front has passed it or nothing waits.
package fair

import (
	"iter"
	"math"
	"time"

	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/ordered"
	"github.com/executor/executor/internal/shrinkmap"
)

// Each turn costs this many seconds, so that weights count even where items take no time or nobody times them.
const turnCost = 1e-6

// A Queue is empty in its zero value. It is not safe for concurrent use.
type Queue[T any] struct {
	tenants shrinkmap.Map[string, *Tenant[T]]
	waiting ordered.Tree[*Tenant[T]] // These have items. A key is never above its account, but may lag.
	debtors ordered.Tree[*Tenant[T]] // These have no item, waiting or running.
	weight  float64                  // This is the sum over the waiting tenants.
	length  int
	seq     uint64

	front float64
	now   time.Duration // This is the latest time that the queue was told.
	usual float64       // This is the mean run time of all tenants, in seconds.
}

// A Tenant is the state of one name.
type Tenant[T any] struct {
	name   string
	weight float64
	items  list.List[Entry[T]]
	key    ordered.Key
	tree   *ordered.Tree[*Tenant[T]] // This is the one that has it, or nil.
	joined bool                      // This says that it has had no turn since it began to wait.

	used      float64
	chargedTo time.Duration
	running   int
	usual     float64 // This is 0 until one of its items has ended.
}

// An Entry is an item's place in a queue. It is embedded in the item, and the zero value is in none.
type Entry[T any] struct {
	node   list.Node[Entry[T]]
	tenant *Tenant[T]
	item   T
}

// Holds reports whether e is in q.
func (q *Queue[T]) Holds(e *Entry[T]) bool {
	return e.tenant != nil && q.tenants.Get(e.tenant.name) == e.tenant
}

// Len returns the number of waiting items.
func (q *Queue[T]) Len() int { return q.length }

// Held returns the number of waiting items of one tenant.
func (q *Queue[T]) Held(name string) int {
	if t := q.tenants.Get(name); t != nil {
		return t.items.Len()
	}
	return 0
}

// First returns the oldest waiting item of one tenant, or the zero value.
func (q *Queue[T]) First(name string) (item T) {
	if q.Held(name) > 0 {
		item = q.tenants.Get(name).items.Front().item
	}
	return item
}

// Firsts yields the oldest waiting item of each tenant.
func (q *Queue[T]) Firsts() iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, t := range q.waiting.All() {
			if !yield(t.items.Front().item) {
				return
			}
		}
	}
}

// Push adds an item behind the others of its tenant. The latest weight of a tenant holds, and counts as at least 1.
func (q *Queue[T]) Push(e *Entry[T], item T, name string, weight int) {
	t := q.tenant(name, weight)
	e.tenant, e.item = t, item
	t.items.PushBack(&e.node, e)
	if q.length++; t.items.Len() == 1 {
		t.used += max(q.front-q.account(t), 0)
		t.joined = true
		q.file(t)
	}
}

// tenant returns the tenant of a name, which has the given weight from now.
func (q *Queue[T]) tenant(name string, weight int) *Tenant[T] {
	t := q.tenants.Get(name)
	if t == nil {
		t = &Tenant[T]{name: name, weight: 1, used: q.front}
		q.tenants.Set(name, t)
	}
	if w := float64(max(weight, 1)); w != t.weight {
		account := q.account(t)
		q.unfile(t)
		t.weight = w
		t.used += account - q.account(t)
		if t.items.Len() > 0 {
			q.file(t)
		}
	}
	return t
}

// Pop removes the item that should start next, or returns the zero value.
func (q *Queue[T]) Pop() (item T) {
	t := q.next()
	if t == nil {
		return item
	}
	if account := q.account(t); t.joined {
		// The front moves on a little, or a stream of new tenants would keep the others waiting for ever.
		q.front = max(q.front, account) + max(q.usual, turnCost)/max(q.weight, 1)
	} else {
		q.front = account
	}
	t.used, t.joined = t.used+turnCost/t.weight, false
	e := t.items.Front()
	item = e.item
	q.take(e)
	q.file(t)
	return item
}

// next returns the waiting tenant with the lowest account, or one near it if many keys lag.
func (q *Queue[T]) next() *Tenant[T] {
	const mostRefiled = 8
	_, t := q.waiting.First()
	for n := 0; n < mostRefiled && t != nil && t.running > 0 && t.chargedTo != q.now; n++ {
		q.file(t)
		_, t = q.waiting.First()
	}
	return t
}

// Remove takes out an item that is in q.
func (q *Queue[T]) Remove(e *Entry[T]) {
	t := e.tenant
	if q.take(e); t.items.Len() == 0 {
		q.file(t)
	}
}

func (q *Queue[T]) take(e *Entry[T]) {
	e.tenant.items.Remove(&e.node)
	*e = Entry[T]{}
	q.length--
}

// Begin charges a tenant for one worker, until End is called with the result.
func (q *Queue[T]) Begin(name string, weight int, now time.Duration) *Tenant[T] {
	q.now = now
	t := q.tenants.Get(name)
	if t == nil || t.items.Len() == 0 { // Items that still wait came later, and so did their weight.
		t = q.tenant(name, weight)
	}
	q.account(t)
	t.running++
	q.file(t)
	return t
}

// End undoes Begin. Ran is how long the item took, or negative if it never started.
func (q *Queue[T]) End(t *Tenant[T], ran, now time.Duration) {
	q.now = now
	q.account(t)
	if t.running--; ran >= 0 {
		follow(&t.usual, ran.Seconds())
		follow(&q.usual, ran.Seconds())
	}
	q.file(t)
}

func follow(mean *float64, sample float64) {
	if sample = max(sample, turnCost); *mean == 0 {
		*mean = sample
	}
	*mean += (sample - *mean) / 8
}

// Ahead returns about how much worker time would be given out before a new item of a tenant started,
// and how long that tenant's items take. Both are 0 until an item has ended.
func (q *Queue[T]) Ahead(name string, weight int) (work, run time.Duration) {
	own, held, share, others := q.usual, 0.0, float64(max(weight, 1)), q.waiting.Len()
	if t := q.tenants.Get(name); t != nil {
		if own, held = q.usualOf(t), float64(t.items.Len()); held > 0 {
			others--
		}
	}
	inTurns := held*own*max(q.weight/share, 1) + float64(others)*q.usual
	ifLast := held*own + (float64(q.length)-held)*max(q.usual, own)
	return time.Duration(min(inTurns, ifLast, 1e9) * 1e9), time.Duration(own * 1e9)
}

func (q *Queue[T]) usualOf(t *Tenant[T]) float64 {
	if t.usual > 0 {
		return t.usual
	}
	return q.usual
}

// account brings t's charges up to date, and returns its account.
func (q *Queue[T]) account(t *Tenant[T]) float64 {
	share := float64(t.running) / t.weight
	t.used += share * (q.now - t.chargedTo).Seconds()
	t.chargedTo = q.now
	return max(t.used+share*max(q.usualOf(t), turnCost), 0)
}

// file puts t where its state calls for, and forgets the tenants that no longer matter.
func (q *Queue[T]) file(t *Tenant[T]) {
	q.unfile(t)
	q.seq++
	t.key = ordered.Key{Rank: rank(q.account(t)), Seq: q.seq}
	if t.items.Len() > 0 {
		t.tree = &q.waiting
		q.weight += t.weight
	} else if t.running == 0 {
		t.tree = &q.debtors
	}
	if t.tree != nil {
		t.tree.Insert(t.key, t)
	}
	// A long debt must not let the debtors outnumber the rest, so the least of them are forgiven.
	const spareDebtors = 64
	for key, debtor := q.debtors.First(); debtor != nil; key, debtor = q.debtors.First() {
		if q.length > 0 && key.Rank > rank(q.front) && q.debtors.Len() <= q.waiting.Len()+spareDebtors {
			break
		}
		q.unfile(debtor)
		q.tenants.Delete(debtor.name)
	}
}

func (q *Queue[T]) unfile(t *Tenant[T]) {
	if t.tree == nil {
		return
	}
	if t.tree.Delete(t.key); t.tree == &q.waiting {
		if q.weight -= t.weight; q.waiting.Len() == 0 {
			q.weight = 0 // Rounding does not add up.
		}
	}
	t.tree = nil
}

// rank keeps the order of accounts, which are not negative.
func rank(account float64) int64 { return int64(math.Float64bits(account)) }
