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
// A backlog is registered with the pool while it holds anything. That holds off WaitIdle and termination,
// and lets Stats and ShutdownNow find it.
type backlog struct {
	pool  *Pool
	tasks iter.Seq[*task] // yields the held tasks, under mu
	node  list.Node[backlog]

	mu      sync.Mutex
	line    line
	held    atomic.Int64 // written under mu
	crowded atomic.Bool  // the line wants service: whoever makes room without the lock looks at this afterwards
}

func (b *backlog) lock() {
	jitter.Point()
	b.mu.Lock()
}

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
	for {
		if err := b.line.wait(ctx, b, t, nil, try); !isFull(err) {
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
	if b.held.Load() > 1 {
		b.held.Add(-1) // first, so that Stats never counts it twice
		jitter.Point()
		if p.offer(item{task: t}, false) {
			return true
		}
		b.held.Add(1)
	}
	p.lock()
	defer p.unlock()
	if p.forceLocked(t, StateShutdown) != nil {
		return false
	}
	b.dropOneLocked()
	return true
}

// dropOneLocked needs the pool's lock too.
func (b *backlog) dropOneLocked() {
	if b.held.Add(-1) == 0 {
		b.pool.backlogs.Remove(&b.node)
	}
}

// unholdLocked accounts for a held task that the helper is about to give to a canceller, who becomes a guest.
// After ShutdownNow it reports false to all but that call, which must hand back every one.
func (b *backlog) unholdLocked(collecting bool) bool {
	p := b.pool
	p.lock()
	defer p.unlock()
	if !collecting {
		if p.State() >= StateStop {
			return false
		}
		p.guests++
	}
	p.tally.accepted++
	b.dropOneLocked()
	return true
}

func (b *backlog) snapshot() []*task {
	b.lock()
	defer b.unlock()
	return slices.Collect(b.tasks)
}

func (p *Pool) backlogsLocked() []*backlog { return slices.Collect(p.backlogs.All()) }
