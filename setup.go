package executor

import (
	"context"
	"fmt"
	"time"
)

// The pause after a failed set-up doubles from the first value to the second.
const (
	firstBackoff = 10 * time.Millisecond
	maxBackoff   = 5 * time.Second
)

// workerSetup belongs to one worker's goroutine. It is nil in a pool without WithWorkerSetup.
type workerSetup struct {
	id      int
	hasID   bool
	front   *overlay
	cleanup func()
	failure error // of the last attempt; kept here so that it survives runtime.Goexit
	backoff time.Duration
}

func (s *workerSetup) values() *overlay {
	if s == nil {
		return nil
	}
	return s.front
}

// reserveLocked keeps a task for a worker that is not yet set up. Any worker may take it meanwhile.
func (p *Pool) reserveLocked(it item) {
	if !it.none() {
		p.keepLocked(p.record(it), inReserve, 0)
	}
}

// setUp tries until the worker is set up, and reports false if it retired instead.
func (p *Pool) setUp(w *worker) bool {
	for p.backOff(w) && p.mayTrySetup(w) {
		if p.trySetup(w.setup) {
			return true
		}
	}
	return false
}

func (p *Pool) mayTrySetup(w *worker) bool {
	p.lock()
	defer p.unlock()
	if w.state != workerStarting { // its goroutine replaces one that a task ended
		p.checkInLocked(w)
		p.setStateLocked(w, workerStarting)
		w.settleFinished()
	}
	s := w.setup
	needless := p.State() != StateRunning || s.backoff > 0 && p.mayRetireLocked()
	if needless && !p.hasWorkLocked() || p.workerCount() > p.max {
		p.retireLocked(w)
		return false
	}
	if !s.hasID {
		s.id, s.hasID = p.workerIDs, true
		p.workerIDs++
	}
	return true
}

func (p *Pool) trySetup(s *workerSetup) bool {
	var ctx context.Context
	var cleanup func()
	var err error
	protect(&s.failure, func() { ctx, cleanup, err = p.setup(p.setupCtx, s.id) })
	if s.failure == nil {
		s.failure = err
	}
	if s.failure != nil {
		return false
	}
	*s = workerSetup{front: overlaid(nil, ctx), cleanup: cleanup}
	if s.front != nil {
		s.front.worker = true
	}
	return true
}

// backOff deals with the last attempt's failure, if it had one, and reports false if the worker retired.
func (p *Pool) backOff(w *worker) bool {
	s := w.setup
	err, reported := unmark(s.failure)
	if err == nil {
		return true
	}
	if !reported {
		s.failure = &reportedError{err} // in case the handler ends this goroutine
		p.report(fmt.Errorf("executor: setting up worker %d: %w", s.id, err))
	}
	s.failure = nil
	if p.State() != StateRunning {
		return p.giveUp(w, err)
	}
	s.backoff = min(max(2*s.backoff, firstBackoff), maxBackoff)
	timer := time.NewTimer(s.backoff)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-p.closing:
	}
	return true
}

// giveUp makes each failure after shutdown cost a worker or a task, so that the pool ends.
func (p *Pool) giveUp(w *worker, err error) bool {
	p.lock()
	p.setupGaveUp = true
	if p.workerCount() > p.starting {
		p.retireLocked(w)
		p.unlock()
		return false
	}
	it := p.takeLocked()
	if it.none() {
		p.unlock()
		return true
	}
	p.guests++
	p.unlock()
	p.record(it).dropAsGuest(err, &p.counts.canceled)
	return true
}

func (p *Pool) cleanUp(s *workerSetup) {
	if s == nil || s.cleanup == nil {
		return
	}
	cleanup := s.cleanup
	s.cleanup = nil
	p.guard(cleanup)
}
