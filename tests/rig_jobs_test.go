package tests

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

type calendarFunc func(time.Time) time.Time

func (f calendarFunc) Next(after time.Time) time.Time { return f(after) }

// onTheMinute is the calendar of the cron line "* * * * *". The fake clock starts on a whole minute.
var onTheMinute = calendarFunc(func(after time.Time) time.Time { return after.Truncate(time.Minute).Add(time.Minute) })

// timetable is a calendar of the given seconds from now, after which it answers the zero time.
func timetable(seconds ...time.Duration) executor.Calendar {
	start := time.Now()
	return calendarFunc(func(after time.Time) time.Time {
		i := slices.IndexFunc(seconds, func(n time.Duration) bool { return start.Add(n * time.Second).After(after) })
		if i < 0 {
			return time.Time{}
		}
		return start.Add(seconds[i] * time.Second)
	})
}

func scheduleOnce(t *testing.T, s *executor.ScheduledPool, delay time.Duration, fn action) *executor.Job {
	t.Helper()
	job, err := s.Schedule(context.Background(), delay, fn)
	require.NoError(t, err)
	return job
}

// endedErr returns the error of a job that must have ended already.
func endedErr(t *testing.T, job *executor.Job) error {
	t.Helper()
	require.True(t, isClosed(job.Done()), "the job has not ended")
	return job.Err()
}

// A repeater schedules a job that first runs in a minute, and then about once a minute.
type repeater func(context.Context, *executor.ScheduledPool, action) (*executor.Job, error)

var repeaters = map[string]repeater{
	"fixed rate": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleAtFixedRate(ctx, time.Minute, time.Minute, fn)
	},
	"fixed delay": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleWithFixedDelay(ctx, time.Minute, time.Minute, fn)
	},
	"calendar": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
		return s.ScheduleOn(ctx, onTheMinute, fn)
	},
}

// oneShot schedules a job that runs once, in a minute.
var oneShot = map[string]repeater{"one-shot": func(ctx context.Context, s *executor.ScheduledPool, fn action) (*executor.Job, error) {
	return s.Schedule(ctx, time.Minute, fn)
}}

// timedRuns returns a job whose first runs take the given numbers of seconds, and the second at which each run starts.
func timedRuns(seconds ...int) (action, *journal[int]) {
	starts, elapsed := new(journal[int]), startClock()
	return acting(func() {
		starts.add(int(elapsed() / time.Second))
		if len(seconds) > 0 {
			time.Sleep(time.Duration(seconds[0]) * time.Second)
			seconds = seconds[1:]
		}
	}), starts
}

type jobUnderTest struct {
	pool   *executor.Pool
	job    *executor.Job
	cancel context.CancelFunc
}

func startRepeating(t *testing.T, repeat repeater, fn action) jobUnderTest {
	s := newScheduler(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	job, err := repeat(ctx, s, fn)
	require.NoError(t, err)
	return jobUnderTest{s.Pool, job, cancel}
}

var jobEndings = map[string]struct {
	end        func(*testing.T, jobUnderTest)
	want       error
	interrupts bool
}{
	"Cancel":      {func(t *testing.T, j jobUnderTest) { assert.True(t, j.job.Cancel()) }, context.Canceled, true},
	"context":     {func(_ *testing.T, j jobUnderTest) { j.cancel() }, context.Canceled, true},
	"Shutdown":    {func(_ *testing.T, j jobUnderTest) { beginShutdown(j.pool) }, executor.ErrShutdown, false},
	"ShutdownNow": {func(_ *testing.T, j jobUnderTest) { j.pool.ShutdownNow() }, executor.ErrStopped, true},
}
