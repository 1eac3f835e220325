// Package chunks shares the indexes of a loop among runners, which are tasks of some pool.
//
// A runner claims a chunk at a time. Its chunks double while they take next to no time, so a tiny body pays for
// no synchronisation, and a slow one is claimed singly. A chunk may still turn out slow, so a runner reads one word
// after each call, and when a timer has changed that, it gives back the rest of its chunk. Stealing from a chunk
// was turned down: its runner would need an atomic write for each call, which costs more than a tiny body.
//
// While indexes are unclaimed, at least one runner waits for a worker, and starts as soon as the pool has one.
// A runner ends after a short turn and leaves a successor at the back of the queue, so that other tasks get theirs.
// It leaves none if as many wait as are running, so a loop that has lost its workers does not fill the queue.
package chunks

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/task"
)

const (
	chunkTime = 20 * time.Microsecond // A claim takes a few thousandths of this.
	turnTime  = time.Millisecond
	maxChunk  = 1 << 14 // This holds on a fake clock, where no chunk takes any time.
	// A chunk is at most this fraction of a runner's share of what is left, so that the runners finish together.
	partsOfShare = 4
)

// A Loop is ready once it has had Init.
type Loop struct {
	body  func(context.Context, int) error
	pool  Pool
	epoch atomic.Uint32 // A change of this ends every chunk.
	_     [64]byte

	mu        sync.Mutex
	spans     []span // These are the unclaimed indexes.
	unclaimed int
	running   int
	waiting   int          // This counts the runners that have been called for and have not started.
	recruits  []*task.Task // These include the waiting runners, once they are submitted.
	stopped   bool
	timer     *time.Timer
	timerSet  bool
}

// A Pool is what a loop needs of its pool. Each ctx is that of a runner.
type Pool interface {
	// Recruit submits a task that calls Run, without waiting for room.
	Recruit(ctx context.Context) *task.Task
	// Hurry runs t on the calling goroutine, unless a worker has it.
	Hurry(ctx context.Context, t *task.Task)
}

// A span is the indexes from one up to, and not including, another.
type span struct{ from, to int }

// Init readies l to call body with each index below n. The caller submits the first runner.
func (l *Loop) Init(pool Pool, n int, body func(context.Context, int) error) {
	l.pool, l.body, l.spans, l.unclaimed, l.waiting = pool, body, []span{{0, n}}, n, 1
}

// Run is one runner's turn. If it fails, by an error, a crash or the end of ctx, the others stop too.
func (l *Loop) Run(ctx context.Context) error {
	l.mu.Lock()
	l.waiting--
	l.running++
	l.mu.Unlock()
	failed := true
	defer func() {
		if failed {
			l.Stop()
		}
	}()
	err := l.takeTurn(ctx)
	if failed = err != nil; !failed {
		// The loop must not wait for idle runners to reach the head of a long queue, or for a worker's set-up.
		for _, t := range l.leave() {
			l.pool.Hurry(ctx, t)
		}
	}
	return err
}

func (l *Loop) takeTurn(ctx context.Context) error {
	var rest span
	began := time.Now()
	for size, elapsed := 1, time.Duration(0); ; {
		if elapsed >= turnTime {
			size = 0
		}
		chunk, epoch, recruit := l.claim(rest, size)
		if recruit {
			l.recruit(ctx)
		}
		if chunk.from == chunk.to {
			return nil
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		next, err := l.runChunk(ctx, chunk, epoch)
		if err != nil {
			return err
		}
		now := time.Since(began)
		if size = next - chunk.from; now-elapsed < chunkTime {
			size = min(2*size, maxChunk)
		} else {
			size = max(1, int(time.Duration(size)*chunkTime/(now-elapsed)))
		}
		rest, elapsed = span{next, chunk.to}, now
	}
}

// runChunk returns the first index that it did not reach.
func (l *Loop) runChunk(ctx context.Context, chunk span, epoch uint32) (int, error) {
	body := l.body
	for i := chunk.from; ; {
		if err := body(ctx, i); err != nil {
			return 0, err
		}
		if i++; i == chunk.to || l.epoch.Load() != epoch {
			return i, nil
		}
	}
}

// claim takes back the rest of a runner's chunk and gives it the next, of at most size indexes. With a size of 0,
// the runner's turn is over. It reports whether the runner must recruit another.
func (l *Loop) claim(rest span, size int) (chunk span, epoch uint32, recruit bool) {
	jitter.Point()
	l.mu.Lock()
	defer l.mu.Unlock()
	if rest.from < rest.to {
		l.spans, l.unclaimed = append(l.spans, rest), l.unclaimed+rest.to-rest.from
	}
	if l.stopped || l.unclaimed == 0 {
		return span{}, 0, false
	}
	last := &l.spans[len(l.spans)-1]
	length := min(size, last.to-last.from, 1+l.unclaimed/(partsOfShare*(l.running+1)))
	chunk = span{last.from, last.from + length}
	if last.from = chunk.to; last.from == last.to {
		l.spans = l.spans[:len(l.spans)-1]
	}
	if length > 1 {
		l.setTimerLocked()
	}
	l.unclaimed -= length
	if recruit = l.unclaimed > 0 && (l.waiting == 0 || size == 0 && l.waiting < l.running); recruit {
		l.waiting++
	}
	return chunk, l.epoch.Load(), recruit
}

func (l *Loop) recruit(ctx context.Context) {
	t := l.pool.Recruit(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.recruits) > 2*l.waiting {
		l.recruits = slices.DeleteFunc(l.recruits, func(t *task.Task) bool { return !t.Unstarted() })
	}
	l.recruits = append(l.recruits, t)
}

// leave ends a turn. If it was the loop's last, it returns the runners that are no longer needed.
func (l *Loop) leave() (idle []*task.Task) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.running--; l.running == 0 && l.unclaimed == 0 {
		idle, l.recruits = slices.DeleteFunc(l.recruits, func(t *task.Task) bool { return !t.Unstarted() }), nil
	}
	return idle
}

func (l *Loop) setTimerLocked() {
	switch {
	case l.timerSet:
	case l.timer == nil:
		l.timer = time.AfterFunc(turnTime, l.ring)
	default:
		l.timer.Reset(turnTime)
	}
	l.timerSet = true
}

func (l *Loop) ring() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timerSet = false
	l.epoch.Add(1)
}

// Stop ends each runner after the call that it is in, and turns the timer off.
func (l *Loop) Stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopped = true
	l.epoch.Add(1)
	if l.timer != nil {
		l.timer.Stop()
	}
}
