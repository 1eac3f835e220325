package sizing

import (
	"cmp"
	"math"
	"slices"
	"sync"
)

// A shape is one way in which the cost of a success can rise past the knee.
type shape struct {
	steepness float64 // Far past the knee, the cost rises as this power of the concurrency. At 0 it leaps.
	roundness float64 // This is 0 for a sharp knee.
	best      float64 // This is the concurrency to aim for, as a multiple of the knee.
	prior     float64
}

var shapes = [...]shape{
	// The dependency shares a fixed capacity among its calls, of which other clients make none, or half.
	{steepness: 1, best: 1.15, prior: 0.3},
	{steepness: 0.5, best: 1.1, prior: 0.04},
	// It thrashes, a little or a lot.
	{steepness: 1.4, best: 1.04, prior: 0.1},
	{steepness: 2, best: 1, prior: 0.12},
	{steepness: 3.5, best: 1, prior: 0.08},
	// It refuses.
	{best: 1, prior: 0.1},
	// Its calls collide more and more often, as they do on a database's locks. In the last shape it then thrashes.
	{steepness: 1, roundness: 0.25, best: 1.6, prior: 0.08},
	{steepness: 1, roundness: 0.45, best: 3, prior: 0.06},
	{steepness: 1, roundness: 0.7, best: 5.5, prior: 0.05},
	{steepness: 1.5, roundness: 0.33, best: 1.25, prior: 0.05},
}

// excess returns what the shape adds to the logarithm of the cost, and the variance of that between rounds.
// Past is the logarithm of the concurrency over the knee.
func (s *shape) excess(past float64) (mean, variance float64) {
	switch {
	case s.roundness > 0 && past > -6*s.roundness:
		mean = s.steepness * s.roundness * math.Log1p(math.Exp(past/s.roundness))
	case past < 0.002:
		return 0, 0
	case s.steepness == 0:
		return 1, 0.5
	default:
		mean = s.steepness * past
	}
	return mean, 0
}

// A candidate is a knee and a shape.
type candidate struct {
	shape   *shape
	logKnee float64
	best    float64
	prior   float64
}

// candidates returns them all, in the order of their best concurrency.
var candidates = sync.OnceValue(func() (all []candidate) {
	const usualMost, most = 4096, 1 << 29
	total := 0.0
	for knee, next := 1.0, 0.0; knee < most; knee = next {
		next = max(knee+1, math.Round(knee*1.06))
		prior := math.Log(next / knee)
		if knee < 3 {
			prior /= 3
		} else if knee > usualMost {
			next = math.Round(knee * 1.4)
			prior = math.Log(next/knee) / 8
		}
		for i := range shapes {
			s := &shapes[i]
			all = append(all, candidate{shape: s, logKnee: math.Log(knee), best: knee * s.best, prior: prior * s.prior})
			total += prior * s.prior
		}
	}
	for i := range all {
		all[i].prior /= total
	}
	slices.SortStableFunc(all, func(a, b candidate) int { return cmp.Compare(a.best, b.best) })
	return all
})
