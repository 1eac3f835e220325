package throttle

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor/internal/task"
)

func ask(ts *Turns, hasTask bool) *Asker {
	a := &Asker{Signal: task.NewSignal(), HasTask: hasTask}
	ts.Ask(a)
	return a
}

func TestTurnIsWantedOnlyIfItWouldBeUsed(t *testing.T) {
	for name, tc := range map[string]struct {
		unspent, startable int
		askersHaveTasks    []bool
		waiting, want      bool
	}{
		"nothing to do":              {},
		"a task but no place":        {waiting: true},
		"fewer turns than starts":    {unspent: 1, startable: 2, waiting: true, want: true},
		"as many turns as starts":    {unspent: 2, startable: 2, waiting: true},
		"an asker with a task":       {askersHaveTasks: []bool{true}, want: true},
		"an asker and a spare turn":  {askersHaveTasks: []bool{true}, unspent: 1},
		"an asker for a queued task": {askersHaveTasks: []bool{false}, waiting: true, want: true},
		"an asker whose task left":   {askersHaveTasks: []bool{false}},
	} {
		var ts Turns
		for range tc.unspent {
			ts.Earn(0)
		}
		for _, hasTask := range tc.askersHaveTasks {
			ask(&ts, hasTask)
		}
		assert.Equal(t, tc.want, ts.Wanted(tc.startable, tc.waiting), name)
	}
}

func TestWorkersAndAskersAlternate(t *testing.T) {
	var ts Turns
	var granted []bool
	for range 6 {
		ask(&ts, true)
		ts.Earn(0)
		if granted = append(granted, ts.Grant(1)); ts.Unspent() > 0 {
			ts.Spend(true)
		}
	}
	assert.Equal(t, []bool{false, true, false, true, false, true}, granted)
}

func TestTurnsAreConservedAndGrantedInOrder(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var ts Turns
	var asking, granted []*Asker
	owned := 0
	collectOne := func(askers []*Asker) []*Asker {
		if len(askers) == 0 {
			return nil
		}
		i := random.IntN(len(askers))
		ts.Collect(askers[i])
		ts.Collect(askers[i]) // The second does nothing.
		require.False(t, askers[i].Granted())
		return slices.Delete(askers, i, i+1)
	}
	for range 10_000 {
		switch op := random.IntN(9); {
		case op == 0:
			ts.Earn(time.Second)
			owned++
		case op <= 2 && ts.Unspent() > 0:
			if ts.Spend(op == 1); random.IntN(4) == 0 {
				ts.Refund()
			} else {
				owned--
			}
		case op == 3:
			asking = append(asking, ask(&ts, random.IntN(2) == 0))
		case op == 4:
			asking = collectOne(asking)
		case op == 5:
			granted = collectOne(granted)
		case op > 5:
			due := len(asking) > 0 && ts.Unspent() > 0
			require.Equal(t, due, ts.Grant(0))
			if due {
				require.True(t, asking[0].Granted())
				require.Len(t, asking[0].Signal, 1)
				granted, asking = append(granted, asking[0]), asking[1:]
			}
		}
		require.Equal(t, owned, ts.Unspent()+len(granted))
		hasCaller := slices.ContainsFunc(asking, func(a *Asker) bool { return a.HasTask })
		require.Equal(t, hasCaller && ts.Unspent() == 0, ts.Wanted(0, false))
	}
}

func TestGapFollowsTheRateButNotAPause(t *testing.T) {
	var ts Turns
	ts.Earn(10 * time.Millisecond)
	assert.Equal(t, 10*time.Millisecond, ts.Gap())
	ts.Earn(time.Hour)
	assert.Less(t, ts.Gap(), time.Second)
	for _, gap := range []time.Duration{time.Millisecond, time.Minute, time.Second} {
		for range 100 {
			ts.Earn(gap)
		}
		assert.InEpsilon(t, gap, ts.Gap(), 0.05)
	}
}
