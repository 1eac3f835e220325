package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
)

func TestCanceledTasksDoNotRaiseALimitForWhichNoneWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPool(t, 1, 1000, executor.WithAutoSize())
		for range 1000 {
			f := submit(t, p, yielding(0, untilCanceled))
			synctest.Sleep(10 * time.Millisecond)
			f.Cancel()
			synctest.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, 1, p.Stats().Limit)
	})
}
