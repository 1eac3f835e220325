package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestThrottledPoolGrowsRatherThanShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := seasonedPool(t, executor.WithThrottle(neverThrottles))
		occupy(t, p, 1)
		require.NoError(t, p.Resize(1, 2))
		assert.NoError(t, viaGet.run(endingAfter(t, 1500*time.Millisecond), asScheduler(p), succeed))
	})
}
