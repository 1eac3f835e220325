package calendar

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var midnight = time.Date(2030, time.March, 1, 0, 0, 0, 0, time.UTC)

// stopClock makes the wall clock stand at midnight, and returns a function that sets it to a time after that.
func stopClock(t *testing.T) (set func(time.Duration)) {
	now := midnight
	Now = func() time.Time { return now }
	t.Cleanup(func() { Now = time.Now })
	return func(d time.Duration) { now = midnight.Add(d) }
}

func every(period time.Duration) func(time.Time) time.Time {
	return func(after time.Time) time.Time { return after.Truncate(period).Add(period) }
}

// advance returns the follower's next time, as a duration since midnight.
func advance(t *testing.T, f *Follower) time.Duration {
	t.Helper()
	more, err := f.Advance()
	require.NoError(t, err)
	require.True(t, more)
	return f.target.Sub(midnight)
}

func TestWait(t *testing.T) {
	const target = 3 * horizon
	for name, tc := range map[string]struct {
		now, wait time.Duration
		setBack   bool
	}{
		"far off, it sleeps until the horizon": {0, target - horizon, false},
		"just beyond the horizon, it naps":     {target - horizon - 1, nap, false},
		"within the horizon, it naps":          {target - time.Hour, nap, false},
		"the last nap is short":                {target - 1, 1, false},
		"the time has come":                    {target, 0, false},
		"the time has passed":                  {target + horizon, 0, false},
		"a second back is only drift":          {-time.Second, target + time.Second - horizon, false},
		"any more is a correction":             {-time.Second - 1, nap, true},
	} {
		t.Run(name, func(t *testing.T) {
			set := stopClock(t)
			f := Follow(func(time.Time) time.Time { return midnight.Add(target) })
			advance(t, f)
			set(tc.now)
			wait, setBack := f.Wait()
			assert.Equal(t, tc.wait, wait)
			assert.Equal(t, tc.setBack, setBack)
		})
	}
}

// The caller has begun to cancel the run, so that must not fall due after all.
func TestSetBackStandsUntilTheNextAdvanceAndLosesNoTime(t *testing.T) {
	set := stopClock(t)
	f := Follow(every(time.Hour))
	advance(t, f)
	for _, now := range []time.Duration{-time.Minute, 2 * time.Hour} {
		set(now)
		wait, setBack := f.Wait()
		assert.True(t, setBack)
		assert.Positive(t, wait)
	}
	set(time.Minute)
	assert.Equal(t, time.Hour, advance(t, f), "that time was never served")
	_, setBack := f.Wait()
	assert.False(t, setBack)
}

func TestOnlyTheLatestTimesAreNotServedAgain(t *testing.T) {
	const served = remembered + 2
	set := stopClock(t)
	f := Follow(every(time.Hour))
	for range served {
		set(advance(t, f))
	}
	set(2 * time.Hour)
	assert.Equal(t, (served+1)*time.Hour, advance(t, f))

	set(0)
	f.Wait()
	assert.Equal(t, time.Hour, advance(t, f))
	assert.Len(t, f.served, remembered)
}

func TestCalendarThatAnswersWithThePast(t *testing.T) {
	answering := func(times ...time.Duration) *Follower {
		return Follow(func(time.Time) time.Time {
			next := times[0]
			times = times[min(1, len(times)-1):]
			return midnight.Add(next)
		})
	}
	stopClock(t)
	t.Run("is due at once while it moves forwards", func(t *testing.T) {
		f := answering(-2*time.Hour, -time.Hour)
		for _, want := range []time.Duration{-2 * time.Hour, -time.Hour} {
			assert.Equal(t, want, advance(t, f))
			wait, _ := f.Wait()
			assert.Zero(t, wait)
		}
	})
	for name, second := range map[string]time.Duration{"fails if it stands still": -time.Hour, "fails if it moves backwards": -2 * time.Hour} {
		t.Run(name, func(t *testing.T) {
			f := answering(-time.Hour, second)
			advance(t, f)
			more, err := f.Advance()
			assert.False(t, more)
			assert.ErrorContains(t, err, midnight.Add(second).String())
		})
	}
}

func TestCalendarMayEndWhileServedTimesArePassedOver(t *testing.T) {
	set := stopClock(t)
	last := midnight.Add(time.Hour)
	f := Follow(func(after time.Time) time.Time {
		if after.Before(last) {
			return last.In(time.FixedZone("east", 3600))
		}
		return time.Time{}
	})
	set(advance(t, f))
	set(0)
	more, err := f.Advance()
	assert.False(t, more)
	assert.NoError(t, err)
}

// Two times that both have a monotonic reading are compared by it, which would hide a change of the wall clock.
func TestMonotonicReadingsAreLeftOut(t *testing.T) {
	var asked time.Time
	f := Follow(func(after time.Time) time.Time {
		asked = after
		return time.Now().Add(time.Hour)
	})
	advance(t, f)
	assert.NotContains(t, asked.String(), "m=")
	assert.NotContains(t, f.target.String(), "m=")
}
