package backlog

import (
	"context"

	"github.com/executor/executor/internal/fair"
	"github.com/executor/executor/internal/task"
)

// Fair is a store that shares the workers' time among tenants. Each task must have had Label.
type Fair struct {
	tally
	limit
	// Tenants is for whoever times the tasks.
	Tenants fair.Queue[*task.Task]

	tenant func(context.Context) (string, int)
}

// NewFair returns a store that learns the name and weight of each task's tenant from the given function.
func NewFair(capacity int, tenant func(context.Context) (string, int)) *Fair {
	s := &Fair{tenant: tenant}
	s.SetCapacity(capacity)
	return s
}

// NewShare returns one for Label to fill in.
func (s *Fair) NewShare() *task.Share { return &task.Share{Of: &s.Tenants} }

// Label gives t its tenant. It calls the user's function, and if that panics, t is of the tenant with no name.
func (s *Fair) Label(t *task.Task) {
	if !s.labeled(t) {
		t.EditOrder().Share = s.NewShare()
	}
	share := t.Order().Share
	share.Tenant, share.Weight = s.tenant(t.Submitted())
}

func (s *Fair) labeled(t *task.Task) bool {
	share := t.Order().Share
	return share != nil && share.Of == &s.Tenants
}

// Selective is true while there is room for some tenant.
func (s *Fair) Selective() bool { return s.Len() < s.Capacity() }

// offer lets a tenant hold no more places than are free, which always leaves room for one that holds fewer.
func (s *Fair) offer(it Item) bool {
	share := it.Task.Order().Share
	if s.excess(share) > 0 {
		return false
	}
	s.Tenants.Push(&share.Entry, it.Task, share.Tenant, share.Weight)
	s.entered()
	return true
}

// excess returns by how many places a tenant's next task would go over its part of the capacity.
func (s *Fair) excess(share *task.Share) int {
	return s.Tenants.Held(share.Tenant) + 1 - (s.Capacity() - s.Len())
}

func (s *Fair) poll() Item {
	t := s.Tenants.Pop()
	if t != nil {
		s.left()
	}
	return Item{Task: t}
}

func (s *Fair) pollBefore(offered uint64) Item { return s.pollIfBehind(offered, s.poll) }

func (s *Fair) holds(t *task.Task) bool {
	share := t.Order().Share
	return share != nil && s.Tenants.Holds(&share.Entry)
}

func (s *Fair) remove(t *task.Task) bool {
	if !s.holds(t) {
		return false
	}
	s.Tenants.Remove(&t.Order().Share.Entry)
	s.left()
	return true
}

// evict never makes one tenant pay for another. Dropping a task of its own frees a place, and lowers what it holds.
func (s *Fair) evict(newcomer *task.Task) Item {
	share := newcomer.Order().Share
	if t := s.Tenants.First(share.Tenant); t != nil && s.excess(share) <= 2 && s.remove(t) {
		return Item{Task: t}
	}
	return Item{}
}

func (s *Fair) ahead(t *task.Task) int { return s.Tenants.Held(t.Order().Share.Tenant) }

func (s *Fair) oldest() (oldest *task.Task, _ uint64, found bool) {
	for t := range s.Tenants.Firsts() {
		if oldest == nil || t.Order().Since < oldest.Order().Since {
			oldest = t
		}
	}
	return oldest, 0, oldest != nil // Each task here has a date, so its position does not matter.
}
