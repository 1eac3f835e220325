package docs_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata" // The tests need no time zone files on the machine.

	"github.com/robfig/cron/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// scheduleCron takes a spec such as "CRON_TZ=Europe/Paris 30 4 * * MON-FRI", "@daily" or "@every 1m".
func scheduleCron(ctx context.Context, pool *executor.ScheduledPool, spec string, fn func(context.Context) error) (*executor.Job, error) {
	// The parser panics at a time zone with no space after it.
	if strings.Contains(spec, "TZ=") && !strings.Contains(spec, " ") {
		return nil, fmt.Errorf("cron spec %q: want a space and a schedule after the time zone", spec)
	}
	schedule, err := cron.ParseStandard(spec)
	if err != nil {
		return nil, fmt.Errorf("cron spec %q: %w", spec, err)
	}
	// ScheduleOn asks for the next time after a run, so it would add the run's length to each interval.
	if every, ok := schedule.(cron.ConstantDelaySchedule); ok {
		return pool.ScheduleAtFixedRate(ctx, time.Until(every.Next(time.Now())), every.Delay, fn)
	}
	return pool.ScheduleOn(ctx, schedule, fn)
}

// A diary notes when a job starts. Each run takes the given time.
type diary struct {
	takes time.Duration

	mu     sync.Mutex
	starts []time.Time
}

func (d *diary) run() {
	d.mu.Lock()
	d.starts = append(d.starts, time.Now())
	d.mu.Unlock()
	time.Sleep(d.takes)
}

func (d *diary) format(zone *time.Location, layout string) (starts []string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, start := range d.starts {
		starts = append(starts, start.In(zone).Format(layout))
	}
	return starts
}

// runBoth runs a spec with the recipe and with a cron.Cron, from one time to another on the fake clock.
func runBoth(t *testing.T, spec string, takes time.Duration, from, to time.Time) (recipe, reference *diary) {
	recipe, reference = &diary{takes: takes}, &diary{takes: takes}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(from))
		pool := must(executor.NewScheduled(1))
		defer pool.Close()
		must(scheduleCron(t.Context(), pool, spec, func(context.Context) error {
			recipe.run()
			return nil
		}))
		c := cron.New()
		must(c.AddFunc(spec, reference.run))
		c.Start()
		time.Sleep(time.Until(to))
		go pool.Close()
		<-c.Stop().Done()
	})
	return recipe, reference
}

var noon = time.Date(2027, time.January, 4, 12, 0, 0, 0, time.UTC)

func TestCronStartsASlowJobEveryMinuteAsCronDoes(t *testing.T) {
	want := []string{"12:01:00.000", "12:02:00.000", "12:03:00.000", "12:04:00.000"}
	for _, spec := range []string{"@every 1m", "CRON_TZ=UTC @every 1m", "* * * * *"} {
		recipe, reference := runBoth(t, spec, 40*time.Second, noon.Add(300*time.Millisecond), noon.Add(270*time.Second))
		assert.Equal(t, want, recipe.format(time.UTC, "15:04:05.000"), spec)
		assert.Equal(t, want, reference.format(time.UTC, "15:04:05.000"), spec)
	}
}

func TestCronRunsNeverOverlap(t *testing.T) {
	for spec, want := range map[string][]string{
		"* * * * *": {"12:01:00", "12:03:00", "12:05:00"},
		"@every 1m": {"12:01:00", "12:02:30", "12:04:00"},
	} {
		recipe, reference := runBoth(t, spec, 90*time.Second, noon, noon.Add(310*time.Second))
		assert.Equal(t, want, recipe.format(time.UTC, time.TimeOnly), spec)
		assert.Len(t, reference.starts, 5, "cron.Cron lets them overlap")
	}
}

func TestCronAtAChangeOfDaylightSavingTime(t *testing.T) {
	paris := must(time.LoadLocation("Europe/Paris"))
	spring := time.Date(2027, time.March, 27, 0, 0, 0, 0, paris)
	autumn := time.Date(2027, time.October, 30, 0, 0, 0, 0, paris)
	for _, c := range []struct {
		spec string
		from time.Time
		want []string
	}{
		{"CRON_TZ=Europe/Paris 30 2 * * *", spring, []string{"27 02:30 CET", "29 02:30 CEST"}},
		{"CRON_TZ=Europe/Paris 30 2 * * *", autumn, []string{"30 02:30 CEST", "31 02:30 CEST", "31 02:30 CET", "01 02:30 CET"}},
		{"CRON_TZ=Europe/Paris 30 4 * * *", spring, []string{"27 04:30 CET", "28 04:30 CEST", "29 04:30 CEST"}},
		{"CRON_TZ=Europe/Paris 30 4 * * *", autumn, []string{"30 04:30 CEST", "31 04:30 CET", "01 04:30 CET"}},
		{"CRON_TZ=UTC 30 2 * * *", spring, []string{"27 03:30 CET", "28 04:30 CEST", "29 04:30 CEST"}},
		{"CRON_TZ=UTC 30 2 * * *", autumn, []string{"30 04:30 CEST", "31 03:30 CET", "01 03:30 CET"}},
	} {
		recipe, reference := runBoth(t, c.spec, time.Second, c.from, c.from.AddDate(0, 0, 3))
		assert.Equal(t, c.want, recipe.format(paris, "02 15:04 MST"), c.spec)
		assert.Equal(t, c.want, reference.format(paris, "02 15:04 MST"), c.spec)
	}
}

func TestCronGivesAnErrorForABadSpec(t *testing.T) {
	pool := must(executor.NewScheduled(1))
	defer pool.Close()
	for _, spec := range []string{"CRON_TZ=UTC", "TZ=UTC", "CRON_TZ=", "CRON_TZ=UTC\t@daily", "CRON_TZ=UTC ", "CRON_TZ=Nowhere @daily", "", "* * *", "@every"} {
		_, err := scheduleCron(t.Context(), pool, spec, func(context.Context) error { return nil })
		assert.ErrorContains(t, err, fmt.Sprintf("cron spec %q: ", spec))
	}
}

func TestCronJobForADayThatNeverComesEndsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := must(executor.NewScheduled(1))
		defer pool.Close()
		job, err := scheduleCron(t.Context(), pool, "0 0 30 2 *", func(context.Context) error { return nil })
		require.NoError(t, err)
		<-job.Done()
		assert.NoError(t, job.Err())
		assert.Zero(t, pool.Stats().Completed)
	})
}

func TestCronJobGoesOnAfterAnErrorUntilItIsCancelled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, failures := t.Context(), make(chan error, 10)
		sendReport := func(context.Context) error { return errBusy }
		logError := func(err error) { failures <- err }

		pool, err := executor.NewScheduled(4, executor.WithErrorHandler(logError))
		check(err)
		defer pool.Close()
		job, err := scheduleCron(ctx, pool, "CRON_TZ=UTC 30 4 * * *", sendReport)
		check(err)

		time.Sleep(48 * time.Hour)
		job.Cancel()
		<-job.Done()
		assert.Len(t, failures, 2)
		assert.ErrorIs(t, job.Err(), context.Canceled)
	})
}
