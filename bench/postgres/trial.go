package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/executor/executor"
)

// A contender is a pool under test, with the result of each of its trials.
type contender struct {
	size    int // This is 0 for the adaptive pool.
	results []result
}

// newContenders returns the adaptive pool, and then fixed pools whose sizes double up to the largest.
func newContenders(largest int) []*contender {
	contenders := []*contender{{}}
	for size := 1; size <= largest; size *= 2 {
		contenders = append(contenders, &contender{size: size})
	}
	return contenders
}

func (c *contender) String() string {
	if c.size == 0 {
		return "NewAdaptive()"
	}
	return fmt.Sprintf("NewFixed(%d)", c.size)
}

func (c *contender) newPool() (*executor.Pool, error) {
	if c.size == 0 {
		return executor.NewAdaptive()
	}
	return executor.NewFixed(c.size)
}

// An outcome is how a call ended.
type outcome int

const (
	inTime outcome = iota
	conflicted
	refused
	late
	outcomes
)

type result struct {
	perSecond [outcomes]float64
	meanLimit float64
}

// A load is a closed loop of clients. There are more than any pool runs at once, so tasks always wait,
// and the deadline is long enough for a pool of a good size to serve them all.
type load struct {
	clients            int
	deadline, duration time.Duration
}

// refusalPause is the mean time that a refused client stays away. Calling again at once would take the database's processors.
const refusalPause = 100 * time.Millisecond

// trial puts the load on a new pool. It counts the calls that end within the duration.
func (l load) trial(ctx context.Context, c *contender, transfer func(context.Context) error) (result, error) {
	pool, err := c.newPool()
	if err != nil {
		return result{}, err
	}
	defer pool.Close()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer time.AfterFunc(l.duration, stop).Stop() // A deadline here would shorten those of the last calls.
	end := time.Now().Add(l.duration)

	var counts [outcomes]atomic.Int64
	clients, ctx := errgroup.WithContext(ctx)
	for range l.clients {
		clients.Go(func() error {
			for {
				how, err := l.call(ctx, pool, transfer)
				if ctx.Err() != nil || time.Now().After(end) {
					return nil
				}
				if err != nil {
					return err
				}
				counts[how].Add(1)
				if how == refused {
					time.Sleep(refusalPause/2 + rand.N(refusalPause))
				}
			}
		})
	}

	r := result{meanLimit: meanLimit(ctx, pool)}
	err = clients.Wait()
	for how := range counts {
		r.perSecond[how] = float64(counts[how].Load()) / l.duration.Seconds()
	}
	return r, err
}

// call returns an error only for a failure that load does not explain.
func (l load) call(ctx context.Context, pool *executor.Pool, transfer func(context.Context) error) (outcome, error) {
	due := time.Now().Add(l.deadline)
	ctx, cancel := context.WithDeadline(ctx, due)
	defer cancel()
	_, err := executor.Call(ctx, pool, func(ctx context.Context) (struct{}, error) { return struct{}{}, transfer(ctx) })
	switch {
	case errors.Is(err, executor.ErrSaturated):
		return refused, nil
	case isConflict(err):
		return conflicted, nil
	case errors.Is(err, context.DeadlineExceeded), err == nil && time.Now().After(due):
		return late, nil
	}
	return inTime, err
}

// meanLimit samples the pool's limit until ctx ends.
func meanLimit(ctx context.Context, pool *executor.Pool) float64 {
	sum := 0
	for samples := 1; ; samples++ {
		sum += pool.Stats().Limit
		select {
		case <-ctx.Done():
			return float64(sum) / float64(samples)
		case <-time.After(20 * time.Millisecond):
		}
	}
}
