package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
)

var errPlanned = errors.New("planned panic")

// A subject is a pool, and what is watched for as long as it lives.
type subject struct {
	pool *executor.Pool
	// | the most tasks that may run: 32 | those that do: 32 |, in one word so that a task sees both at once.
	load    atomic.Int64
	crashes atomic.Int64 // that the error handler has heard of
	fault   atomic.Pointer[error]
}

func newSubject(opts ...executor.Option) (s *subject, err error) {
	s = new(subject)
	s.load.Store(4 << 32)
	s.pool, err = executor.New(2, 4, append(opts, executor.WithErrorHandler(s.handle))...)
	return s, err
}

func (s *subject) fail(format string, args ...any) {
	err := fmt.Errorf(format, args...)
	s.fault.CompareAndSwap(nil, &err)
}

func (s *subject) handle(err error) {
	switch {
	case errors.Is(err, errPlanned), errors.Is(err, executor.ErrGoexit):
		s.crashes.Add(1)
	case !errors.Is(err, context.Canceled):
		s.fail("the error handler got: %w", err)
	}
}

// resize holds the pool to a lower maximum as soon as its workers are down to that.
func (s *subject) resize(core, size int) {
	change := (int64(size) - s.load.Load()>>32) << 32
	s.load.Add(max(change, 0))
	if err := s.pool.Resize(core, size); err != nil {
		s.fail("Resize: %w", err)
	}
	if !eventually(func() bool { return s.pool.Stats().Workers <= size }) {
		s.fail("workers above the maximum did not leave: %+v", s.pool.Stats())
	}
	s.load.Add(min(change, 0))
}

// An entry is the record of one task. All but runs is its submitter's until the batch is over.
type entry struct {
	runs      atomic.Int32
	future    *executor.Future[int]
	crashes   bool
	accepted  bool
	mayNotRun bool // its context was ended
	prevented bool // Cancel returned true
}

type totals struct {
	ran, crashed, canceled, discarded, handedBack, refused, resizes, restarts int
}

type batch struct {
	*subject
	root       context.Context
	ledger     []entry
	restarts   bool
	handedBack int
	sent       atomic.Int64 // roughly
}

func (b *batch) run(rng *rand.Rand, sum *totals) error {
	watchdog := time.AfterFunc(2*patience, func() { panic(fmt.Sprintf("a batch is stuck: %+v", b.pool.Stats())) })
	defer watchdog.Stop()
	defer clear(b.ledger)
	before := b.pool.Stats()

	var submitters sync.WaitGroup
	n := pick(rng, 1, 2, 4, 10)
	for i := range n {
		own := rand.New(rand.NewPCG(rng.Uint64(), 0))
		submitters.Go(func() { b.submitAll(own, i*len(b.ledger)/n, (i+1)*len(b.ledger)/n) })
	}
	for last := int64(len(b.ledger) * (90 + rng.IntN(10)) / 100); b.sent.Load() < last; sum.resizes++ {
		size := 1 + rng.IntN(pick(rng, 4, mostWorkers))
		b.resize(rng.IntN(size+1), size)
		time.Sleep(time.Millisecond)
	}
	wait := b.pool.WaitIdle
	if b.restarts {
		sum.restarts++
		if wait = b.pool.AwaitTermination; rng.IntN(2) == 0 {
			b.handedBack = len(b.pool.ShutdownNow())
		} else if err := b.pool.Close(); err != nil {
			return err
		}
	}
	submitters.Wait()
	if err := wait(context.Background()); err != nil {
		return err
	}
	return b.audit(before, b.pool.Stats(), sum)
}

// submitAll submits a stretch of the ledger, in runs that share a context.
func (b *batch) submitAll(rng *rand.Rand, from, to int) {
	for from < to {
		end := min(to, from+1+rng.IntN(200))
		ctx, cancel := b.root, func() {}
		ends := rng.IntN(10) == 0
		if ends {
			ctx, cancel = context.WithCancel(b.root)
		}
		for id := from; id < end; id++ {
			b.submit(ctx, rng, id)
			b.ledger[id].mayNotRun = ends
			if earlier := &b.ledger[max(from, id-rng.IntN(8))]; rng.IntN(20) == 0 && earlier.future != nil && earlier.future.Cancel() {
				earlier.prevented = true
			}
		}
		cancel()
		b.sent.Add(int64(end - from))
		from = end
	}
}

func (b *batch) submit(ctx context.Context, rng *rand.Rand, id int) {
	e, luck := &b.ledger[id], rng.IntN(2000)
	e.crashes = luck < 2
	work := func() {
		load := b.load.Add(1)
		defer b.load.Add(-1)
		if running, most := int32(load), int32(load>>32); running > most {
			b.fail("%d tasks ran at once, with a maximum of %d", running, most)
		}
		e.runs.Add(1)
		switch {
		case luck == 0:
			panic(errPlanned)
		case luck == 1:
			runtime.Goexit()
		case luck < 40: // so that more tasks overlap than there are processors
			runtime.Gosched()
		}
	}
	var err error
	switch rng.IntN(4) {
	case 0:
		e.future, err = executor.Submit(ctx, b.pool, func(context.Context) (int, error) { work(); return id, nil }, executor.Priority(luck%3))
	case 1:
		err = b.pool.ExecuteContext(ctx, func(context.Context) { work() })
	default:
		err = b.pool.Execute(work)
	}
	if e.accepted = err == nil; !e.accepted && (!b.restarts || !errors.Is(err, executor.ErrRejected)) {
		b.fail("task %d was refused: %w", id, err)
	}
}

// audit compares the ledger with itself and with the pool's counts, and adds it to sum.
func (b *batch) audit(before, after executor.Stats, sum *totals) error {
	var accepted, ran, crashed, unexplained int
	for id := range b.ledger {
		e := &b.ledger[id]
		runs := int(e.runs.Load())
		switch {
		case runs > 1, runs == 1 && (!e.accepted || e.prevented):
			b.fail("task %d ran %d times (accepted %t, cancelled %t)", id, runs, e.accepted, e.prevented)
		case !e.accepted:
			continue
		case runs == 0 && !e.prevented && !e.mayNotRun && e.future == nil:
			unexplained++
		case e.future != nil:
			b.auditFuture(id, e)
		}
		accepted++
		ran += runs
		if e.crashes {
			crashed += runs
		}
	}
	discarded, canceled := int(after.Discarded-before.Discarded), int(after.Canceled-before.Canceled)
	if unexplained > discarded+b.handedBack || accepted != ran+discarded+canceled {
		b.fail("tasks were lost: %d accepted, %d ran, %d discarded, %d cancelled, %d handed back", accepted, ran, discarded, canceled, b.handedBack)
	}
	heard := int(b.crashes.Swap(0))
	if accepted != int(after.Accepted-before.Accepted) || ran != int(after.Completed-before.Completed) ||
		crashed != int(after.Panicked-before.Panicked) || crashed != heard {
		b.fail("%d accepted, %d ran, %d crashed and %d reported, but the counts went from %+v to %+v", accepted, ran, crashed, heard, before, after)
	}
	sum.ran += ran
	sum.crashed += crashed
	sum.canceled += canceled - b.handedBack
	sum.discarded += discarded
	sum.handedBack += b.handedBack
	sum.refused += len(b.ledger) - accepted
	if fault := b.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}

var endedContext = func() context.Context {
	ctx, cancel := context.WithDeadline(context.Background(), time.Time{})
	defer cancel()
	return ctx
}()

func (b *batch) auditFuture(id int, e *entry) {
	value, err := e.future.Get(endedContext) // which a future that has settled ignores
	var right bool
	switch {
	case e.runs.Load() == 0:
		right = errors.Is(err, context.Canceled) && (e.prevented || e.mayNotRun) ||
			b.restarts && (errors.Is(err, executor.ErrDiscarded) || errors.Is(err, executor.ErrStopped))
	case e.crashes:
		right = errors.Is(err, errPlanned) || errors.Is(err, executor.ErrGoexit)
	default:
		right = err == nil && value == id
	}
	if !right {
		b.fail("the future of task %d, which ran %d times, gave %d and the error %v", id, e.runs.Load(), value, err)
	}
}
