package fair

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type job struct {
	Entry[*job]
	name   string
	weight int
	run    time.Duration

	charged *Tenant[*job]
	ends    time.Duration
}

// A workshop runs the jobs of a queue on a clock of its own.
type workshop struct {
	Queue[*job]
	workers int
	clock   time.Duration
	running []*job
}

func (w *workshop) add(name string, weight int, run time.Duration) *job {
	j := &job{name: name, weight: weight, run: run}
	w.Push(&j.Entry, j, name, weight)
	return j
}

func (w *workshop) start() *job {
	j := w.Pop()
	j.charged, j.ends = w.Begin(j.name, j.weight, w.clock), w.clock+j.run
	w.running = append(w.running, j)
	return j
}

// step gives every free worker a job, and returns the first to end.
func (w *workshop) step() *job {
	for len(w.running) < w.workers && w.Len() > 0 {
		w.start()
	}
	slices.SortStableFunc(w.running, func(a, b *job) int { return cmp.Compare(a.ends, b.ends) })
	j := w.running[0]
	w.running, w.clock = w.running[1:], j.ends
	w.End(j.charged, j.run, w.clock)
	return j
}

// repeatFor adds each job again as it ends, and returns each tenant's share of the time.
func (w *workshop) repeatFor(period time.Duration) map[string]float64 {
	shares := map[string]float64{}
	for until := w.clock + period; w.clock < until; {
		j := w.step()
		shares[j.name] += float64(j.run) / float64(period) / float64(w.workers)
		w.add(j.name, j.weight, j.run)
	}
	return shares
}

func TestSharesOfTimeFollowTheWeights(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		w, weights, total := workshop{workers: 1 + random.IntN(8)}, make([]int, 2+random.IntN(4)), 0
		for i := range weights {
			weight, run := random.IntN(8)-1, []time.Duration{1, 7, 50}[random.IntN(3)]*time.Second
			weights[i], total = max(weight, 1), total+max(weight, 1)
			for range 2 * w.workers {
				w.add(strconv.Itoa(i), weight, run)
			}
		}
		shares := w.repeatFor(time.Hour)
		for i, weight := range weights {
			assert.InDelta(t, float64(weight)/float64(total), shares[strconv.Itoa(i)], 0.05, "seed %d, tenant %d", seed, i)
		}
	}
}

// addSeconds adds n jobs of a second each.
func (w *workshop) addSeconds(name string, weight, n int) {
	for range n {
		w.add(name, weight, time.Second)
	}
}

func TestPastEarnsNeitherCreditNorDebt(t *testing.T) {
	w := workshop{workers: 2}
	w.addSeconds("idle", 1, 1)
	w.step()
	w.addSeconds("busy", 1, 3)
	w.repeatFor(time.Hour)
	w.addSeconds("idle", 1, 3)
	assert.InDelta(t, 0.5, w.repeatFor(30 * time.Second)["idle"], 0.1)
}

func TestLatestWeightHoldsForTheItemsThatAlreadyWait(t *testing.T) {
	w := workshop{workers: 1}
	w.addSeconds("raised", 1, 100)
	w.addSeconds("level", 1, 100)
	w.addSeconds("raised", 3, 1)
	for range 40 {
		w.step()
	}
	assert.InDelta(t, 101-30, w.Held("raised"), 2)
}

func TestStreamOfNewTenantsStarvesNobodyAndIsForgotten(t *testing.T) {
	w, turns := workshop{workers: 1}, 0
	w.addSeconds("old", 1, 2)
	w.add("new", 1, time.Second)
	w.add("newer", 1, time.Second)
	for n := range 3000 {
		if j := w.step(); j.name == "old" {
			turns++
			w.add("old", 1, time.Second)
		} else {
			w.add(strconv.Itoa(n), 1, time.Second)
		}
		require.Less(t, w.debtors.Len(), 100)
	}
	assert.Greater(t, turns, 500, "half of an even share of the turns")
}

func TestAheadForetellsEachTenantsWait(t *testing.T) {
	w := workshop{workers: 1}
	work, run := w.Ahead("loud", 1)
	assert.Zero(t, work+run, "no job has ended")
	w.addSeconds("loud", 1, 101)
	w.step()
	w.addSeconds("modest", 1, 10)
	for name, seconds := range map[string]float64{"loud": 110, "modest": 20, "quiet": 2} {
		work, run := w.Ahead(name, 1)
		assert.InDelta(t, seconds, work.Seconds(), 1.5, name)
		assert.Equal(t, time.Second, run, name)
	}
}

func TestQueueAgreesWithAListForEachTenant(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var w workshop
	var other Queue[*job]
	lists, length := map[string][]*job{}, 0
	leave := func(j *job, at int) {
		require.Same(t, lists[j.name][at], j)
		require.False(t, w.Holds(&j.Entry))
		lists[j.name], length = slices.Delete(lists[j.name], at, at+1), length-1
	}
	const pushing = 5000
	for n := 0; n < pushing || length+len(w.running) > 0; n++ {
		name := strconv.Itoa(random.IntN(6))
		switch op, own := random.IntN(7), lists[name]; {
		case op < 3 && n < pushing:
			j := w.add(name, random.IntN(5)-1, time.Duration(random.IntN(3))*time.Second)
			lists[name], length = append(own, j), length+1
			require.True(t, w.Holds(&j.Entry))
			require.False(t, other.Holds(&j.Entry))
		case op == 3 && len(own) > 0:
			at := random.IntN(len(own))
			w.Remove(&own[at].Entry)
			leave(own[at], at)
		case op <= 5 && length > 0:
			leave(w.start(), 0)
		}
		if len(w.running) > 0 && random.IntN(2) == 0 {
			j := w.running[0]
			w.running, w.clock = w.running[1:], max(w.clock, j.ends)
			w.End(j.charged, j.run-time.Second, w.clock) // Some never started.
		}
		var firsts []*job
		for name, own := range lists {
			if require.Equal(t, len(own), w.Held(name)); len(own) > 0 {
				require.Same(t, own[0], w.First(name))
				firsts = append(firsts, own[0])
			}
		}
		for j := range w.Firsts() {
			require.True(t, slices.Contains(firsts, j))
		}
		require.Len(t, slices.Collect(w.Firsts()), len(firsts))
		require.Equal(t, length, w.Len())
	}
	assert.Nil(t, w.Pop())
	assert.Zero(t, w.weight)
	for name := range lists {
		assert.Nil(t, w.First(name))
		assert.Nil(t, w.tenants.Get(name), "an idle tenant is forgotten")
	}
}
