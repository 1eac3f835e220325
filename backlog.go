package executor

import (
	"context"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
)

// A backlog is the pool's view of the accepted tasks that a Keyed or a Group holds back, and the line of
// submitters that wait for the helper to have room.
//
// A held task always has a predecessor in the pool, whose release passes it on before the predecessor's
// owner is done. So Shutdown and WaitIdle need not know of backlogs; Stats and ShutdownNow do, and a
// backlog is registered with the pool while it holds anything.
type backlog struct {
	pool  *Pool
	tasks iter.Seq[*task] // yields the held tasks, under mu
	node  list.Node[backlog]

	mu      sync.Mutex
	line    line
	held    atomic.Int64 // written under mu
	crowded atomic.Bool  // the line wants service: whoever makes room without the lock looks at this afterwards
}

func (b *backlog) lock() { b.mu.Lock() }

func (b *backlog) unlock() {
	for b.publishLocked(); b.line.serve(false); {
		b.publishLocked()
	}
	b.mu.Unlock()
}

func (b *backlog) publishLocked() {
	if crowded := b.line.wantsService(); crowded != b.crowded.Load() {
		b.crowded.Store(crowded)
		jitter.Point()
	}
}

// madeRoom is called after making room without the lock.
func (b *backlog) madeRoom() {
	jitter.Point()
	if b.crowded.Load() {
		b.lock()
		b.unlock()
	}
}

// tryNow calls try under the lock, after serving those who came first.
func (b *backlog) tryNow(try func() error) error {
	b.lock()
	defer b.unlock()
	b.line.serve(false)
	return try()
}

// waitInLine waits until try, which is called under the lock, has another answer than ErrSaturated.
func (b *backlog) waitInLine(ctx context.Context, t *task, try func() error) error {
	b.pool.blockedInHelpers.Add(1)
	defer b.pool.blockedInHelpers.Add(-1)
	b.lock()
	defer b.unlock()
	for in := newInbox(); ; {
		if err := b.line.wait(ctx, b, t, in, try); !isFull(err) {
			return err
		}
	}
}

// holdLocked accepts one more task, which the helper then stores.
func (b *backlog) holdLocked() error {
	p := b.pool
	if b.held.Load() == 0 {
		p.lock()
		defer p.mu.Unlock() // nothing changes that needs balancing
	}
	// If ShutdownNow comes after this look, it finds the backlog registered and waits for its lock.
	if p.State() != StateRunning {
		return ErrShutdown
	}
	jitter.Point()
	if b.held.Add(1) == 1 {
		p.backlogs.PushBack(&b.node, b)
	}
	return nil
}

// passOnLocked moves a held task to the pool. After ShutdownNow it reports false, and the task stays for that to collect.
func (b *backlog) passOnLocked(t *task) bool {
	p := b.pool
	left := b.held.Add(-1) // first, so that Stats never counts it twice
	jitter.Point()
	if p.force(t, StateShutdown) != nil {
		b.held.Add(1)
		return false
	}
	if left == 0 {
		p.lock()
		p.backlogs.Remove(&b.node)
		p.unlock()
	}
	return true
}

// unholdLocked accounts for a task that the helper has given to a canceller, who becomes a guest.
func (b *backlog) unholdLocked() {
	p := b.pool
	p.lock()
	defer p.unlock()
	p.tally.accepted++
	p.guests++
	if b.held.Add(-1) == 0 {
		p.backlogs.Remove(&b.node)
	}
}

func (b *backlog) snapshot() []*task {
	b.lock()
	defer b.unlock()
	return slices.Collect(b.tasks)
}

func (p *Pool) backlogsLocked() []*backlog { return slices.Collect(p.backlogs.All()) }
