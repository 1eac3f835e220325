package sizing

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A dependency says how a call that starts as one of n goes: by what factor it is slowed, and whether it fails.
type dependency func(n float64, r *rand.Rand) (slowdown float64, fails bool)

func shares(knee, steepness float64) dependency {
	return func(n float64, _ *rand.Rand) (float64, bool) { return math.Pow(max(n/knee, 1), steepness), false }
}

func collides(knee float64) dependency {
	return func(n float64, _ *rand.Rand) (float64, bool) { return math.Pow(1+math.Pow(n/knee, 1.6), 1/1.6), false }
}

func refusesOver(knee float64) dependency {
	return func(n float64, _ *rand.Rand) (float64, bool) {
		if n > knee {
			return 0.1, true
		}
		return 1, false
	}
}

func failingAnyway(share float64, d dependency) dependency {
	return func(n float64, r *rand.Rand) (float64, bool) {
		slowdown, fails := d(n, r)
		return slowdown, fails || r.Float64() < share
	}
}

const runTime = 100 * time.Millisecond

// A batch always has tasks waiting.
type batch struct {
	Controller
	random  *rand.Rand
	now     time.Duration
	running []call // These are in the order of their ends.
}

type call struct {
	mark    Mark
	end     time.Duration
	outcome Outcome
}

func newBatch(seed uint64, least, most int) *batch {
	b := &batch{Waiting: func() int { return 1000 }, random: rand.New(rand.NewPCG(seed, 0))}
	b.SetBounds(least, most, 0)
	return b
}

// run returns the successes in each run time, and the mean limit over time.
func (b *batch) run(d dependency, runTimes int) (successes, limit float64) {
	for until := b.now + time.Duration(runTimes)*runTime; b.now < until; {
		b.Crowd(b.now, false)
		for len(b.running) < b.Open() {
			slowdown, fails := d(float64(len(b.running)+1), b.random)
			c := call{mark: b.Begin(b.now, false), end: b.now + time.Duration(slowdown*(0.85+0.3*b.random.Float64())*float64(runTime))}
			if fails {
				c.outcome = Failed
			}
			at, _ := slices.BinarySearchFunc(b.running, c, func(x, y call) int { return int(min(max(x.end-y.end, -1), 1)) })
			b.running = slices.Insert(b.running, at, c)
		}
		c := b.running[0]
		limit += float64(b.Limit()) * float64(c.end-b.now) / float64(runTime)
		b.now, b.running = c.end, b.running[1:]
		if b.End(c.mark, b.now, 1, c.outcome); c.outcome == Succeeded {
			successes++
		}
	}
	return successes / float64(runTimes), limit / float64(runTimes)
}

func TestLimitFindsTheKnee(t *testing.T) {
	for name, c := range map[string]struct {
		dependency
		best, mostLimit float64
	}{
		"slows":            {shares(40, 1), 40, 60},
		"slows, small":     {shares(3, 1), 3, 4.5},
		"thrashes":         {shares(40, 2), 40, 50},
		"refuses":          {refusesOver(40), 40, 45},
		"collides":         {collides(6), 6, 45},
		"unrelated errors": {failingAnyway(0.3, shares(40, 1)), 28, 60},
	} {
		for seed := range uint64(3) {
			b := newBatch(seed, 1, 10_000)
			b.run(c.dependency, 60)
			successes, limit := b.run(c.dependency, 400)
			assert.Greater(t, successes, 0.85*c.best, "%s, seed %d", name, seed)
			assert.Less(t, limit, c.mostLimit, "%s, seed %d", name, seed)
		}
	}
}

func TestLimitReachesTheMostWithoutABottleneck(t *testing.T) {
	for failing, runTimes := range map[float64]int{0: 15, 0.3: 20, 0.95: 2000} {
		b := newBatch(1, 1, 1000)
		b.run(failingAnyway(failing, shares(math.Inf(1), 1)), runTimes)
		_, limit := b.run(failingAnyway(failing, shares(math.Inf(1), 1)), 50)
		assert.Greater(t, limit, 800.0, "%v of the tasks fail", failing)
	}
}

func TestLimitFollowsTheKneeAndDoesNotDrift(t *testing.T) {
	b := newBatch(1, 1, 10_000)
	for _, knee := range []float64{30, 10, 60} {
		b.run(shares(knee, 1), 100)
		for range 4 {
			successes, limit := b.run(shares(knee, 1), 500)
			assert.Greater(t, successes, 0.9*knee)
			assert.Less(t, limit, 1.5*knee)
		}
	}
}

func TestLimitComesBackAfterAnOutage(t *testing.T) {
	b := newBatch(1, 1, 10_000)
	b.run(shares(40, 1), 100)
	b.run(failingAnyway(1, shares(40, 1)), 100)
	require.Equal(t, 1, b.Limit())
	b.run(shares(40, 1), 20)
	successes, _ := b.run(shares(40, 1), 100)
	assert.Greater(t, successes, 36.0)
}

func TestLimitKeepsToItsBounds(t *testing.T) {
	b := newBatch(1, 20, 30)
	_, limit := b.run(shares(5, 2), 2000)
	assert.InDelta(t, 21, limit, 1.5)
	b.SetBounds(2, 4, b.now)
	assert.Equal(t, 4, b.Limit())
	b.SetBounds(50, 60, b.now)
	assert.Equal(t, 50, b.Limit())
}

func TestLimitDoesNotRiseWhileNothingWaits(t *testing.T) {
	b := newBatch(1, 4, 100)
	for now := time.Duration(0); now < time.Minute; now += runTime {
		b.End(b.Begin(now, false), now+runTime, 1, Succeeded)
		require.Equal(t, 4, b.Limit())
	}
}

func TestLimitRisesSlowlyWhileNothingEnds(t *testing.T) {
	b := newBatch(1, 1, 200)
	b.Begin(0, false)
	limitAt := func(when time.Duration) int {
		for at, opens := b.OpensAt(); opens && at <= when; at, opens = b.OpensAt() {
			b.Crowd(at, false)
		}
		return b.Limit()
	}
	assert.Equal(t, 3, limitAt(12*time.Second))
	assert.GreaterOrEqual(t, limitAt(time.Minute), 100)
	assert.Equal(t, 200, limitAt(time.Hour))
}

func BenchmarkEndOfRound(b *testing.B) {
	batch := newBatch(1, 1, 10_000)
	batch.run(shares(40, 1), 100)
	for r := batch.belief.last; b.Loop(); {
		batch.learn(r, false)
		batch.probe(batch.approach(r), r.noise)
	}
}
