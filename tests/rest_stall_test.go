package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPlaceThatHasRestedIsNotTakenForAStall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := collapsedPool(t, time.Second)
		synctest.Sleep(time.Hour)
		keepBusy(t, p, time.Second)
		synctest.Wait()
		assert.Equal(t, 1, p.Stats().Limit)
	})
}
