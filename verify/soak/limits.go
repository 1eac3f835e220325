package main

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/executor/executor"
)

// A refusal takes microseconds. This leaves room for a garbage collection of the full pool.
const promptly = time.Second

func (c config) limits() error {
	fixed, err := executor.NewFixed(2, executor.WithName("fixed"))
	if err != nil {
		return err
	}
	if err := c.fillToLimit(fixed, 2, 1<<24); err != nil || c.small {
		return err
	}
	cached, err := executor.NewCached(executor.WithName("cached"))
	if err != nil {
		return err
	}
	return c.fillToLimit(cached, 1<<20, 0)
}

// fillToLimit requires p to accept exactly that many tasks that hold, to refuse the next, and to run them all.
func (c config) fillToLimit(p *executor.Pool, workers, queued int) (err error) {
	var ran atomic.Int64
	gate := make(chan struct{})
	task := func() { <-gate; ran.Add(1) }
	defer func() {
		close(gate)
		if err = errors.Join(err, p.Close()); err == nil && ran.Load() != int64(workers+queued) {
			err = fmt.Errorf("pool %q ran %d tasks out of %d", p.Name(), ran.Load(), workers+queued)
		}
	}()
	for i := range workers + queued {
		if err := p.Execute(task); err != nil {
			return fmt.Errorf("task %d out of %d: %w", i+1, workers+queued, err)
		}
	}
	began := time.Now()
	refusal := p.Execute(task)
	took := time.Since(began)
	if !errors.Is(refusal, executor.ErrSaturated) {
		return fmt.Errorf("the full pool %q answered %w, want ErrSaturated", p.Name(), refusal)
	}
	c.printf("limits: task %d was refused in %v: %v", workers+queued+1, took, refusal)
	for _, fact := range []string{p.Name(), fmt.Sprint(workers, " workers"), fmt.Sprint(queued, " tasks")} {
		if !strings.Contains(refusal.Error(), fact) {
			return fmt.Errorf("the refusal does not say %q: %w", fact, refusal)
		}
	}
	if took > promptly && !c.small {
		return fmt.Errorf("pool %q took %v to refuse, want at most %v", p.Name(), took, promptly)
	}
	return nil
}
