package tests

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
			synctest.Sleep(tc.at)
			clock.jump(tc.jump)
			synctest.Sleep(36*time.Hour - tc.at)
			assertOnTime(t, runs, tc.want...)
		})
	}
}

func TestCalendarJobResumesSoonAfterAFastClockIsCorrected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logged := captureDefaultLog(t)
		clock, j, runs := runsByWallClock(t, onTheMinute)
		synctest.Sleep(70 * time.Second)
		clock.jump(2 * time.Hour)
		synctest.Sleep(90 * time.Second)
		clock.jump(-2 * time.Hour)
		assertOnTime(t, runs, time.Minute, 2*time.Hour+time.Minute, 2*time.Hour+2*time.Minute)

		synctest.Sleep(3 * time.Minute)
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
			synctest.Sleep(promptly)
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
			synctest.Sleep(time.Minute)
		}
		assert.Equal(t, []int{60, 120}, starts.all())
	})
}

func TestCalendarJobEndsAtTheZeroTime(t *testing.T) {
	for _, times := range [][]time.Duration{nil, {5}, {5, 7, 30}} {
		synctest.Test(t, func(t *testing.T) {
			s, elapsed := newScheduler(t, 1, ignoreErrors()), startClock()
			var starts journal[time.Duration]
			job, err := s.ScheduleOn(t.Context(), timetable(times...), func(context.Context) error {
				starts.add(elapsed() / time.Second)
				return errBoom
			})
			require.NoError(t, err)
			<-job.Done()
			assert.NoError(t, job.Err())
			assert.False(t, job.Cancel())
			assert.Equal(t, times, starts.all())
			assert.EqualValues(t, len(times), requireBalanced(t, s.Pool).Accepted)
		})
	}
}

func TestCalendarJobNeverRunsTwiceForOneTime(t *testing.T) {
	bubble(t, "a calendar that answers the time it is asked about", func(t *testing.T) {
		inclusive := calendarFunc(func(after time.Time) time.Time { return onTheMinute(after.Add(-time.Nanosecond)) })
		synctest.Sleep(time.Second)
		fn, starts := timedRuns()
		_, err := newScheduler(t, 1).ScheduleOn(t.Context(), inclusive, fn)
		require.NoError(t, err)
		synctest.Sleep(3 * time.Minute)
		assert.Equal(t, []int{59, 119, 179}, starts.all())
	})
	bubble(t, "a calendar that is stuck", func(t *testing.T) {
		only := time.Now().Add(time.Minute)
		fn, starts := timedRuns()
		job, err := newScheduler(t, 1, ignoreErrors()).ScheduleOn(t.Context(), calendarFunc(func(time.Time) time.Time { return only }), fn)
		require.NoError(t, err)
		<-job.Done()
		assert.ErrorIs(t, job.Err(), executor.ErrInvalid)
		assert.Equal(t, []int{60}, starts.all())
	})
}

func TestCalendarThatPanicsEndsOnlyItsJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, seen := watchedScheduler(t)
		job, err := s.ScheduleOn(t.Context(), calendarFunc(func(after time.Time) time.Time {
			if s.Stats().Accepted > 0 {
				panic(errBoom)
			}
			return onTheMinute(after)
		}), succeed)
		require.NoError(t, err)
		<-job.Done()
		assert.ErrorIs(t, job.Err(), errBoom)
		assert.NoError(t, viaSchedule.run(t.Context(), s, succeed))
		assertReported(t, &seen.handled, errBoom)
	})
}

func TestPeriodicJobEndsWhileItsCalendarIsAsked(t *testing.T) {
	// The calendar is asked between one run and the next, when there is no run to cancel.
	for name, tc := range jobEndings {
		bubble(t, name, func(t *testing.T) {
			self := make(chan jobUnderTest, 1)
			fn, starts := timedRuns()
			j := startRepeating(t, func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
				return s.ScheduleOn(ctx, calendarFunc(func(after time.Time) time.Time {
					if len(starts.all()) > 0 {
						tc.end(t, <-self)
					}
					return onTheMinute(after)
				}), fn)
			}, fn)
			self <- j
			synctest.Sleep(time.Minute)
			assert.ErrorIs(t, endedErr(t, j.job), tc.want)
			synctest.Sleep(time.Hour)
			assert.Equal(t, []int{60}, starts.all())
			assert.Zero(t, requireBalanced(t, j.pool).Delayed)
		})
	}
}
