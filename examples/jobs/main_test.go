package main

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func runFor(d, grace time.Duration) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	defer cancel()
	var out strings.Builder
	err := run(ctx.Done(), &out, grace)
	return out.String(), err
}

func TestJobsKeepTimeSurviveAFailureAndFinishTheirRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out, err := runFor(8500*time.Millisecond, time.Minute)
		require.NoError(t, err)
		assert.Equal(t, `  0.0s  running until Ctrl-C or SIGTERM
  0.2s  backup 1 started
  1.0s  heartbeat
  1.7s  backup 1 done
  2.0s  heartbeat
  2.7s  backup 2 started
  3.0s  heartbeat
  4.0s  heartbeat
  4.2s  backup 2 done
  5.0s  heartbeat
  5.2s  backup 3 started
  6.0s  heartbeat
  6.7s  error: executor: task "backup": simulated failure
  7.0s  heartbeat
  7.7s  backup 4 started
  8.0s  heartbeat
  8.5s  stopping
  9.2s  backup 4 done
  9.2s  stopped after 12 runs
`, out)
	})
}

func TestRunThatOutlastsTheGraceIsInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		out, err := runFor(500*time.Millisecond, time.Second)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 1500*time.Millisecond, time.Since(start))
		assert.NotContains(t, out, "backup 1 done")
	})
}
