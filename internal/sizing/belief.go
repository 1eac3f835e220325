package sizing

import (
	"math"
)

// A level is a normal estimate of the logarithm of the cost below the knee.
type level struct{ mean, variance float64 }

func (l level) blurred(by float64) level { return level{l.mean, l.variance + by*by} }

// observe returns the likelihood of a value that has the given variance, and the level that follows from it.
func (l level) observe(value, variance float64) (float64, level) {
	miss, total := value-l.mean, l.variance+variance
	gain, score := l.variance/total, miss*miss/total
	next := level{mean: l.mean + gain*miss, variance: gain * variance}
	if score > 50 {
		return 0, next
	}
	return math.Exp(-score/2) / math.Sqrt(total), next
}

// A belief is a Bayesian filter over the candidates. The zero value has seen nothing.
type belief struct {
	theories []theory // There is one for each candidate.
	leader   level    // This is the level of the theories that have most weight.

	floor float64 // This follows the lowest of the leader's levels.

	last   reading
	jitter float64 // This is the variance between like rounds that their tasks do not explain, as on a busy machine.
}

type theory struct {
	weight float64
	level  level
	excess float64 // This is what it predicted for the last reading.
}

// These are the chances, in each round, of what could make a good theory miss.
const (
	kneeMoves    = 0.006
	levelReturns = 0.002
	levelMoves   = 0.002
	bothMove     = 0.002
	fluke        = 0.003

	drift      = 0.01 // This is the standard deviation of the level's creep.
	leastNoise = 0.025
	// No real dependency has exactly one of the shapes. The error is the same in each round at one concurrency,
	// so it is put down to the level, as this share of each change in the excess.
	misfit = 0.15
)

func (b *belief) learn(r reading) {
	all := candidates()
	if b.theories == nil {
		b.floor = math.Inf(1)
		b.theories, b.leader = make([]theory, len(all)), level{mean: r.cost, variance: 25}
		for i := range all {
			b.theories[i] = theory{weight: all[i].prior, level: b.leader}
		}
	}
	b.learnJitter(r)
	noise, creep := r.noise*r.noise+leastNoise*leastNoise+b.jitter, drift*drift+b.jitter/4
	logConcurrency := math.Log(r.concurrency)
	kept, moved := level{b.leader.mean, b.leader.variance + creep}, level{b.leader.mean, b.leader.variance + 1}
	returned := level{b.floor - 0.1, 0.02} // The floor errs on the high side.
	total, heaviest, elevated := 0.0, 0.0, b.elevated()
	for i := range all {
		c, t := &all[i], &b.theories[i]
		excess, scatter := c.shape.excess(logConcurrency - c.logKnee)
		value, variance := r.cost-excess, noise+scatter
		own := level{t.level.mean, t.level.variance + creep}.blurred(misfit * (excess - t.excess))
		t.excess = excess

		// A theory has the weight of every story that leads to it, and the level of the likeliest.
		var sum, most float64
		tell := func(chance, likelihood float64, next level) {
			weight := chance * likelihood
			if sum += weight; weight > most {
				most, t.level = weight, next
			}
		}
		likelihood, next := own.observe(value, variance)
		tell(t.weight, likelihood, next)
		likelihood, _ = own.observe(value, 9*variance+0.25)
		tell(t.weight*fluke, likelihood, own)
		likelihood, next = kept.blurred(misfit*excess).observe(value, variance)
		tell(c.prior*kneeMoves, likelihood, next)
		if elevated {
			likelihood, next = returned.blurred(misfit*excess).observe(value, variance)
			tell(c.prior*levelReturns, likelihood, next)
		}
		likelihood, next = moved.observe(value, variance)
		tell(t.weight*levelMoves+c.prior*bothMove, likelihood, next)

		if c.shape.steepness == 0 && excess > 0 {
			sum *= r.mayRefuse(1 - math.Exp(c.logKnee-logConcurrency))
		}
		t.weight, total = sum, total+sum
		if sum/c.prior > heaviest {
			heaviest, b.leader = sum/c.prior, t.level
		}
	}
	if total < 1e-200 { // The work has changed beyond recognition.
		*b = belief{}
		b.learn(r)
		return
	}
	b.normalize(total)
	const forgetting = 0.001
	b.floor = min(b.floor+forgetting, b.leader.mean+2*math.Sqrt(b.leader.variance)+r.noise)
}

// refuses reports whether the dependency most likely refuses the calls beyond its knee.
func (b *belief) refuses() bool {
	return b.expect(func(s *shape, _ *theory) float64 {
		if s.steepness == 0 {
			return 1
		}
		return 0
	}) > 0.7
}

// expect returns the mean of a function over the theories.
func (b *belief) expect(of func(*shape, *theory) float64) (mean float64) {
	for i, c := range candidates() {
		mean += b.theories[i].weight * of(c.shape, &b.theories[i])
	}
	return mean
}

// depth returns the logarithm of how far the last reading was past the knee.
func (b *belief) depth() float64 {
	return b.expect(func(s *shape, t *theory) float64 { return t.excess * min(s.steepness, 1/s.steepness) })
}

// elevated reports whether tasks cost much more than they once did, even below the knee.
// The dependency may be slower, or other clients may have filled it.
func (b *belief) elevated() bool { return b.leader.mean > b.floor+0.4 }

func (b *belief) learnJitter(r reading) {
	last := b.last
	if b.last = r; math.Abs(r.concurrency-last.concurrency) > 0.03*r.concurrency {
		return
	}
	explained := (r.noise*r.noise + last.noise*last.noise) / 2
	seen := (r.cost - last.cost) * (r.cost - last.cost) / 2
	seen = min(seen, 6*(explained+b.jitter+leastNoise*leastNoise)) // One leap is a change, not noise.
	b.jitter = max(b.jitter+(seen-explained-b.jitter)/10, 0)
}

// quantile returns the concurrency that the best one is below with the given chance.
func (b *belief) quantile(share float64) float64 {
	all := candidates()
	for i, t := range b.theories {
		if share -= t.weight; share <= 0 {
			return all[i].best
		}
	}
	return all[len(all)-1].best
}

// beyond returns the weight of the candidates on each side of a limit, further from it than a logarithm.
func (b *belief) beyond(limit, distance float64) (below, above float64) {
	low, high := min(limit/math.Exp(distance), limit-0.5), max(limit*math.Exp(distance), limit+0.5)
	for i, c := range candidates() {
		if c.best < low {
			below += b.theories[i].weight
		} else if c.best > high {
			above += b.theories[i].weight
		}
	}
	return below, above
}

// learnRefusal takes note that the dependency refuses calls at the given concurrency.
func (b *belief) learnRefusal(concurrency float64) {
	all, total := candidates(), 0.0
	for i := range all {
		c, t := &all[i], &b.theories[i]
		// The lower the knee, the less likely it is that only the peaks would fail.
		if past := math.Log(concurrency) - c.logKnee; c.shape.steepness == 0 && past > 0 {
			t.weight, t.level = t.weight+c.prior*math.Exp(-4*past), b.leader
		} else if past <= 0 {
			t.weight /= 1e5
		}
		total += t.weight
	}
	b.normalize(total)
}

func (b *belief) normalize(total float64) {
	for i := range b.theories {
		b.theories[i].weight /= total
	}
}
