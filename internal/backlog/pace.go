package backlog

import "github.com/executor/executor/internal/spin"

// Tiny tasks are cheapest when their worker stays a batch behind their submitter. Any closer, and the two
// trade a cache line, or a wake-up, for every task. Nothing here affects which task runs where, only when.
const (
	batchSize    = 256
	leastBatch   = 8
	spinsPerTask = 100 // This is about the time that one submission takes.

	// A worker runs this many tasks before it tries a pause. Each pause that does not pay doubles the number,
	// so that any other load spends next to nothing on spinning.
	leastPatience = 32
	mostPatience  = 1 << 16
)

// A Pacer makes a worker that has caught up with a stream of tasks spin for some microseconds, while a batch builds
// up. The worker holds no lock and counts as busy meanwhile, so any other may be woken for those tasks.
// It claims no batch, so a long task never holds up short ones. The zero value is ready.
type Pacer struct {
	taken, checkAt, patience int
}

// Step is called by the worker with each task that it takes from b.
func (p *Pacer) Step(b *Backlog) {
	if p.taken++; p.taken >= p.checkAt && b.fast != nil {
		p.check(b)
	}
}

func (p *Pacer) check(b *Backlog) {
	first := p.checkAt == 0
	batch, before := min(batchSize, b.fast.Capacity()/4), b.fast.Len() // A pause must not fill the queue.
	p.taken, p.checkAt = 0, max(before, leastPatience)
	if first || before >= batch || batch < leastBatch {
		return
	}
	spin.For(batch * spinsPerTask)
	if after := b.fast.Len(); after-before > batch/8 {
		p.checkAt, p.patience = after, 0
	} else {
		p.patience = min(max(2*p.patience, leastPatience), mostPatience)
		p.checkAt = p.patience
	}
}
