package otelexecutor_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor/internal/calendar"
)

type hourly struct{}

func (hourly) Next(after time.Time) time.Time { return after.Truncate(time.Hour).Add(time.Hour) }

func TestSettingTheClockBackIsNoError(t *testing.T) {
	var offset atomic.Int64
	calendar.Now = func() time.Time { return time.Now().Add(time.Duration(offset.Load())) }
	defer func() { calendar.Now = time.Now }()
	synctest.Test(t, func(t *testing.T) {
		sdk := newTraceSDK()
		pool := start(t, "a", sdk.telemetry)
		_, err := pool.ScheduleOn(sdk.ctx, hourly{}, func(context.Context) error { return nil })
		require.NoError(t, err)

		offset.Store(int64(-10 * time.Minute))
		time.Sleep(time.Minute)

		assert.Equal(t, []string{calledOff, calledOff}, endings(sdk.ended(t, pool.Pool, 2)))
	})
}
