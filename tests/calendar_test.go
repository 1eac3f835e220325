package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
)

// dailyAtNine is the calendar of the cron line "0 9 * * *". The fake clock starts at midnight.
var dailyAtNine = calendarFunc(func(after time.Time) time.Time {
	return after.Add(-9 * time.Hour).Truncate(24 * time.Hour).Add(33 * time.Hour)
})

// runsByWallClock starts a calendar job, and records the time of each run since midnight of the first day.
func runsByWallClock(t *testing.T, when executor.Calendar) (*wallClock, jobUnderTest, *journal[time.Duration]) {
	clock, midnight, runs := newWallClock(t), time.Now().Round(0), new(journal[time.Duration])
	j := startRepeating(t, func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleOn(ctx, when, fn)
	}, acting(func() { runs.add(clock.now().Sub(midnight)) }))
	return clock, j, runs
}

// assertOnTime checks that each run was within a minute of its time, and not before it.
func assertOnTime(t *testing.T, runs *journal[time.Duration], want ...time.Duration) {
	t.Helper()
	var minutes []time.Duration
	for _, at := range runs.all() {
		minutes = append(minutes, at.Truncate(time.Minute))
	}
	assert.Equal(t, want, minutes)
}

func TestCalendarJobFollowsTheWallClock(t *testing.T) {
	const day = 24 * time.Hour
	for name, tc := range map[string]struct {
		at, jump time.Duration
		want     []time.Duration
	}{
		"a sleep until before its time":  {time.Hour, 7*time.Hour + 11*time.Second, []time.Duration{9 * time.Hour, day + 9*time.Hour}},
		"a sleep past its time":          {time.Hour, 10 * time.Hour, []time.Duration{11 * time.Hour, day + 9*time.Hour}},
		"a sleep past several times":     {time.Hour, 3 * day, []time.Duration{3*day + time.Hour, 3*day + 9*time.Hour, 4*day + 9*time.Hour}},
		"set back a little":              {9*time.Hour - time.Second, -time.Hour, []time.Duration{9 * time.Hour, day + 9*time.Hour}},
		"set back to before its run":     {10 * time.Hour, -2 * time.Hour, []time.Duration{9 * time.Hour, day + 9*time.Hour}},
		"set back to an earlier morning": {time.Hour, -17 * time.Hour, []time.Duration{9*time.Hour - day, 9 * time.Hour}},
	} {
		bubble(t, name, func(t *testing.T) {
			clock, _, runs := runsByWallClock(t, dailyAtNine)
			advance(tc.at)
			clock.jump(tc.jump)
			advance(36*time.Hour - tc.at)
			assertOnTime(t, runs, tc.want...)
		})
	}
}

func TestCalendarJobResumesSoonAfterAFastClockIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logged := captureDefaultLog(t)
		clock, j, runs := runsByWallClock(t, onTheMinute)
		advance(70 * time.Second)
		clock.jump(2 * time.Hour)
		advance(90 * time.Second)
		clock.jump(-2 * time.Hour)
		assertOnTime(t, runs, time.Minute, 2*time.Hour+time.Minute, 2*time.Hour+2*time.Minute)

		advance(3 * time.Minute)
		assertOnTime(t, runs, time.Minute, 2*time.Hour+time.Minute, 2*time.Hour+2*time.Minute, 4*time.Minute, 5*time.Minute)
		assert.NoError(t, j.job.Err())
		assert.Equal(t, 1, requireBalanced(t, j.pool).Delayed)
		assert.Empty(t, logged.String())
	})
}

func TestCalendarJobEndsAsItsClockIsSetBack(t *testing.T) {
	for name, tc := range jobEndings {
		bubble(t, name, func(t *testing.T) {
			clock, j, runs := runsByWallClock(t, dailyAtNine)
			clock.jump(-time.Hour)
			time.Sleep(30 * time.Second) // The job notices at this very moment.
			tc.end(t, j)
			synctest.Wait()
			assert.ErrorIs(t, endedErr(t, j.job), tc.want)
			assert.Empty(t, runs.all())
			assert.Zero(t, requireBalanced(t, j.pool).Delayed)
		})
	}
}

func TestOtherJobsIgnoreTheWallClock(t *testing.T) {
	eachBubble(t, only(repeaters, "fixed rate", "fixed delay"), func(t *testing.T, repeat repeater) {
		clock := newWallClock(t)
		fn, starts := timedRuns()
		startRepeating(t, repeat, fn)
		for _, jump := range []time.Duration{time.Hour, -2 * time.Hour} {
			clock.jump(jump)
			advance(time.Minute)
		}
		assert.Equal(t, []int{60, 120}, starts.all())
	})
}
