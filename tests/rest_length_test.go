package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOneLongTaskDoesNotMakeAnIdlePoolRestForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := collapsedPool(t, time.Hour)
		elapsed := startClock()
		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Close())
		assert.LessOrEqual(t, elapsed(), time.Minute)
	})
}
