package hostile

import (
	"context"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// Due one-shots may take the queue's fast path, and periodic runs never do. The only worker comes
// free just as a mix of both falls due, at times more than are moved in one go.
func TestDueTasksOfBothKindsKeepTheirOrder(t *testing.T) {
	rounds.Run(t, 600, func(t *testing.T, rng *rand.Rand) {
		synctest.Test(t, func(t *testing.T) {
			s, err := executor.NewScheduled(1)
			assert.NoError(t, err)
			yields := rng.IntN(8)
			assert.NoError(t, s.Execute(func() { time.Sleep(time.Second); rounds.Yield(yields) }))
			var want, got []int
			for i := range rounds.Pick(rng, 2, 3, 4, 5, 6, 7, 8, 300) {
				note := func(context.Context) error { got = append(got, i); return nil }
				if want = append(want, i); rng.IntN(3) == 0 {
					_, err = s.ScheduleAtFixedRate(t.Context(), time.Second, time.Hour, note)
				} else {
					_, err = s.Schedule(t.Context(), time.Second, note)
				}
				assert.NoError(t, err)
			}
			synctest.Sleep(2 * time.Second)
			stats := s.Stats()
			assert.NoError(t, s.Close())
			assert.Equal(t, want, got)
			assert.Equal(t, stats.Accepted, stats.Completed+uint64(stats.Delayed))
		})
	})
}
