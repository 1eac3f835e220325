package executor

import (
	"runtime"
	"time"

	"github.com/executor/executor/internal/fifo"
)

// Tiny tasks are cheapest when their worker stays a batch behind their submitter. Any closer, and the two
// trade a cache line, or a wake-up, for every task. Much further, and the backlog leaves the cache and
// burdens the collector. Nothing here affects which task runs where, only when.
const (
	batchSize    = 256
	leastBatch   = 8
	spinsPerTask = 100 // about the time that one submission takes

	// How many tasks a worker runs before it tries holding back. Each try that does not pay doubles it,
	// so that any other load spends next to nothing on spinning.
	leastPatience = 32
	mostPatience  = 1 << 16

	// A yield that takes this long shows that other goroutines want every processor.
	slowYield = 5 * time.Millisecond

	longBacklog = 4 * batchSize
)

// A pacer decides when its worker holds back: it stays awake on the idle stack for some microseconds,
// while a batch builds up. It claims no batch, so a long task never holds up short ones.
type pacer struct {
	untilCheck int32
	patience   int32 // 0 while holding back pays
}

func newPacer() pacer { return pacer{untilCheck: leastPatience, patience: leastPatience} }

// batch is small enough that holding back cannot fill the queue.
func (p *Pool) batch() int { return min(batchSize, p.store.capacity()/4) }

// caughtUp is called after each task.
func (pace *pacer) caughtUp(p *Pool) bool {
	pace.untilCheck--
	return pace.untilCheck <= 0 && pace.check(p)
}

func (pace *pacer) check(p *Pool) bool {
	ahead := p.store.len()
	pace.untilCheck = int32(min(max(ahead, leastPatience), mostPatience))
	return ahead < p.batch() && p.batch() >= leastBatch
}

func (pace *pacer) paying() bool { return pace.patience == 0 }

func (pace *pacer) holdBack(p *Pool, afterRecord bool) {
	batch, before := p.batch(), p.store.len()
	if afterRecord && pace.paying() {
		// Records keep the collector busy, which would otherwise take the submitter's processor.
		yielded := p.now()
		runtime.Gosched()
		if p.now()-yielded > slowYield {
			pace.untilCheck, pace.patience = mostPatience, mostPatience
			return
		}
	}
	for i := batch * spinsPerTask; i > 0 && p.signals.Load()&balanceAfterPoll == 0; {
		i--
	}
	if ahead := p.store.len(); ahead-before > batch/8 {
		pace.untilCheck, pace.patience = int32(min(ahead, mostPatience)), 0
	} else {
		pace.patience = min(max(2*pace.patience, leastPatience), mostPatience)
		pace.untilCheck = pace.patience
	}
}

// makeWay is called by a submitter while a worker is awake. If that one has yet to get a processor
// though the backlog is long, the submitter offers its own, once for each segment of the queue.
func (p *Pool) makeWay() {
	if tail := p.fifo.Offered(); tail%fifo.SegmentSize == 0 && int64(tail-p.fifo.Passed()) >= longBacklog {
		runtime.Gosched()
	}
}
