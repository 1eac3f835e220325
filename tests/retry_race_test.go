package tests

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
)

func TestRetriesOfKeyedTasksRaceWithEveryEnding(t *testing.T) {
	raceRounds(t, func(t *testing.T, r *raceRound) {
		const submitters, tasks, keys, attempts = 3, 8, 3, 3
		limit, pause := 1+r.random.IntN(2), time.Duration(r.random.IntN(2))
		k := executor.NewKeyed[int](r.s.Pool, 1+r.random.IntN(3))
		k.SetLimit(limit)
		var inside [keys]gauge
		for submitter := range submitters {
			r.callers.Go(func() {
				for n := range tasks {
					var made atomic.Int32
					key := (submitter + n) % keys
					f, err := executor.SubmitKeyed(r.ctx, k, key, yielding(0, func(context.Context) error {
						defer inside[key].enter()()
						r.ran()
						return attemptError(made.Add(1))
					}), retryUpTo(attempts, pause), executor.Timeout(time.Hour))
					if err != nil {
						return
					}
					r.callers.Go(func() {
						if runtime.Gosched(); n%2 == 0 {
							f.Cancel()
						}
						_, err := f.Get(context.Background())
						atTheEnd := made.Load()
						if last, ok := err.(attemptError); ok { //nolint:errorlint // A task's error is never wrapped.
							assert.EqualValues(t, atTheEnd, last, "the future has the error of an earlier attempt")
						}
						assert.Error(t, err)
						time.Sleep(time.Second)
						assert.Equal(t, atTheEnd, made.Load(), "an attempt started after the future had settled")
						assert.LessOrEqual(t, inside[key].peak(), limit)
					})
				}
			})
		}
	})
}
