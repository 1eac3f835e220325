package crew_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor/internal/alarm"
	"github.com/executor/executor/internal/backlog"
	"github.com/executor/executor/internal/crew"
)

// A rig is a crew of parked members whose goroutines never come to the lock, as in a busy process.
type rig struct {
	crew.Crew
	members []crew.Member
	starts  chan int
}

func newRig(size int) *rig {
	r, clock := &rig{members: make([]crew.Member, size), starts: make(chan int, 2*size)}, alarm.New(nil)
	r.Init(&clock)
	for i := size - 1; i >= 0; i-- {
		r.members[i].Start = func() { r.starts <- i }
		r.Rest(&r.members[i], crew.Parked, 0)
	}
	return r
}

// woken returns the members that have been woken since the last call.
func (r *rig) woken() (indexes []int) {
	r.TakeWakeups().Send()
	for synctest.Wait(); len(r.starts) > 0; {
		indexes = append(indexes, <-r.starts)
	}
	return indexes
}

func (r *rig) handOff(n int) {
	for range n {
		r.HandOff(backlog.Item{Func: func() {}})
	}
}

func TestOnlyABurstIsLeftToTheRelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(8)
		r.handOff(2)
		assert.ElementsMatch(t, []int{0, 1}, r.woken())

		time.Sleep(time.Millisecond)
		r.handOff(5)
		assert.ElementsMatch(t, []int{2, 3}, r.woken(), "the earlier wake-ups are no longer counted on")
		r.Relay(&r.members[0])
		assert.Empty(t, r.woken())
		r.Relay(&r.members[2])
		assert.Equal(t, []int{4}, r.woken())

		assert.False(t, r.Relieve(0).None())
		r.Relay(&r.members[3])
		assert.Equal(t, []int{6}, r.woken())
		assert.False(t, r.CanRelieve())
		assert.Equal(t, 2, r.Idle())
	})
}

func TestLateMemberIsNotNudgedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(3)
		for i := range r.members {
			r.Nudge()
			assert.Equal(t, []int{i}, r.woken())
			assert.False(t, r.NudgeIsOld())
			time.Sleep(time.Millisecond)
			assert.True(t, r.NudgeIsOld())
			r.Hasten()
			assert.Equal(t, []int{0, i + 1, 3}, []int{r.Count(crew.Awake), r.Count(crew.Late), r.Idle()})
		}
	})
}

func TestHastenSpursARelayThatHasStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(3)
		r.handOff(3)
		r.Hasten()
		assert.ElementsMatch(t, []int{0, 1}, r.woken())
		time.Sleep(time.Millisecond)
		assert.True(t, r.CanHasten())
		r.Hasten()
		assert.Equal(t, []int{2}, r.woken())
		assert.False(t, r.CanHasten())
	})
}

func TestLateMemberIsGivenATaskLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(2)
		r.Nudge()
		assert.Equal(t, []int{0}, r.woken())
		r.Hasten()
		r.handOff(1)
		assert.Equal(t, []int{1}, r.woken())
		r.handOff(1)
		assert.False(t, r.members[0].TakeHanded().None())
	})
}
