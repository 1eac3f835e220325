package simulation

import (
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// A behaviour is what a dependency does with more calls than its knee.
type behaviour string

const (
	unlimited behaviour = "no bottleneck"
	slows     behaviour = "slows"
	thrashes  behaviour = "thrashes"
	refuses   behaviour = "refuses"
	keepsOn   behaviour = "keeps abandoned calls"
)

var behaviours = []behaviour{unlimited, slows, thrashes, refuses, keepsOn}

// An event is what happens during a run.
type event string

const (
	steady       event = "steady"
	within       event = "70% of capacity"
	spikes       event = "spikes"
	halfHour     event = "30 minutes"
	capacityDips event = "capacity falls and returns"
	latencyRises event = "latency rises"
	outage       event = "outage"
	twoPools     event = "two pools"
	batch        event = "batch"
)

var events = []event{steady, steady, within, spikes, halfHour, capacityDips, latencyRises, outage, twoPools, batch}

// A scenario is a dependency and its callers.
type scenario struct {
	seed      uint64
	behaviour behaviour
	event     event
	strength  float64 // This is the factor of a spike, a dip or a rise.
	hangs     bool    // This says that calls hang during an outage, instead of failing.

	knee     int           // With no bottleneck, this is the number of workers that the load needs.
	collapse float64       // Beyond the knee, each call slows as this power of the excess.
	run      time.Duration // This is the mean time of a call below the knee.
	sigma    float64       // Run times are log-normal, with this standard deviation of their logarithm.
	errors   float64       // This share of requests fails whatever the load.

	load     float64 // This is the offered load, as a multiple of the capacity.
	fanOut   int
	deadline time.Duration
	hangUp   bool // This says that callers leave at about the deadline, and do not announce it.
	length   time.Duration
}

// mostTasks keeps a run to a few seconds of real time, so the shortest tasks come only with small knees.
const mostTasks = 400_000

// drawScenario returns the scenario of a seed. Seeds in a row take the events in turn.
func drawScenario(seed uint64) scenario {
	r := rand.New(rand.NewPCG(seed, 0))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }
	s := scenario{seed: seed, event: events[seed%uint64(len(events))], collapse: 1, sigma: 0.1, fanOut: 1}
	for s.behaviour == "" || s.behaviour == unlimited && (s.event == capacityDips || s.event == batch) {
		s.behaviour = behaviours[r.IntN(len(behaviours))]
	}
	if s.event == latencyRises {
		s.behaviour = unlimited
	}
	if s.behaviour == thrashes || s.behaviour == keepsOn && r.IntN(2) == 0 {
		s.collapse = between(1.3, 2.5)
	}
	s.strength, s.hangs, s.hangUp = between(2, 4), r.IntN(2) == 0, r.IntN(4) == 0
	runTimes := between(5, 20)
	if r.IntN(3) == 0 {
		s.sigma, runTimes = 1, between(10, 30)
	}
	if s.event == latencyRises {
		runTimes *= s.strength
	}
	if r.IntN(4) == 0 {
		s.errors = between(0.02, 0.3)
	}
	if r.IntN(4) == 0 && s.event != batch {
		s.fanOut = 2 + r.IntN(5)
		runTimes += float64(s.fanOut)
	}
	for s.length == 0 || s.tasks() > mostTasks {
		s.knee, s.load = int(between(3, 501)), between(0.5, 10)
		switch {
		case s.behaviour == unlimited:
			s.knee, s.load = int(between(10, 2001)), 1
		case s.event == within:
			s.load = 0.7
		case s.event == spikes:
			s.load = between(0.5, 0.8)
		case s.event == batch:
			s.load = 1
		case s.event == halfHour:
			s.load = between(1.5, 10)
		}
		s.run = time.Duration(between(float64(time.Millisecond), float64(10*time.Second)))
		if s.length = max(time.Minute, 300*s.run); s.event == halfHour {
			s.length = max(s.length, 30*time.Minute)
		}
	}
	s.deadline = time.Duration(runTimes * float64(s.run))
	return s
}

func (s *scenario) tasks() float64 {
	return s.load * float64(s.knee) * float64(s.length) / float64(s.run)
}

// A phase is the state of the world for a part of a run.
type phase struct {
	load     float64
	knee     int
	slowness float64
	down     bool
}

// A run has this many parts, in each of which the phase stays the same.
const parts = 60

func (s *scenario) phase(part int) phase {
	p, middle := phase{load: s.load, knee: s.knee, slowness: 1}, part >= parts/3 && part < 2*parts/3
	switch {
	case s.event == spikes && part%20 >= 10 && part%20 < 13:
		p.load *= 2 * s.strength
	case s.event == capacityDips && middle:
		p.knee = max(int(float64(s.knee)/s.strength), 2)
	case s.event == latencyRises && part >= parts/3:
		p.slowness = s.strength
	case s.event == outage && part >= 25 && part < 30:
		p.down = true
	}
	return p
}

// servable returns the share of the offered requests that the dependency could answer.
func (s *scenario) servable(p phase) float64 {
	switch {
	case p.down:
		return 0
	case s.behaviour == unlimited:
		return 1
	}
	return min(float64(p.knee)/float64(s.knee)/p.load, 1)
}

func (s *scenario) String() string {
	return fmt.Sprintf("seed %d: %s; %s^%.1f at %d; run %v σ%.1f; load %.1f ×%d; deadline %.0f runs, hang up %t; errors %.2f",
		s.seed, s.event, s.behaviour, s.collapse, s.knee, s.run.Round(time.Millisecond), s.sigma, s.load, s.fanOut,
		float64(s.deadline)/float64(s.run), s.hangUp, s.errors)
}
