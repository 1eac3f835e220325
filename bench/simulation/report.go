package simulation

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
)

// A score is a scenario with one contender's result.
type score struct {
	scenario
	result
}

// misses returns the targets of NewAdaptive that the result falls short of.
func (s *score) misses() (missed []string) {
	check := func(ok bool, format string, value float64) {
		if !ok {
			missed = append(missed, fmt.Sprintf(format, value))
		}
	}
	check(s.goodput >= 0.8, "goodput %.1f%%", 100*s.goodput)
	check(s.crowding <= 1.5 || s.behaviour == unlimited, "%.2f times the knee", s.crowding)
	check(s.timedOut <= 0.1 || !s.mayBeRefused(), "%.1f%% timed out", 100*s.timedOut)
	check(s.refused < 0.02 || s.event != within, "%.1f%% refused", 100*s.refused)
	return missed
}

// mayBeRefused is false for a Group with no deadline, which waits for room by design.
func (s *scenario) mayBeRefused() bool { return !s.hangUp || s.fanOut == 1 }

func (s *score) String() string {
	return fmt.Sprintf("goodput %3.0f%%, refused %4.1f%%, timed out %4.1f%%, %.2f knees | %v | %s",
		100*s.goodput, 100*s.refused, 100*s.timedOut, s.crowding, &s.scenario, strings.Join(s.misses(), "; "))
}

// A goodput below this counts as this, or one collapse would make a geometric mean 0.
const leastGoodput = 0.01

func meanGoodput(scores []score) float64 {
	sum := 0.0
	for _, s := range scores {
		sum += math.Log(max(s.goodput, leastGoodput))
	}
	return math.Exp(sum / float64(len(scores)))
}

func where(scores []score, keep func(*score) bool) []score {
	return slices.DeleteFunc(slices.Clone(scores), func(s score) bool { return !keep(&s) })
}

func writeHeading(w io.Writer, first string) {
	fmt.Fprintf(w, "\n| %s | Scenarios | Goodput, mean | Lowest | At 80%% or more | Timed out, mean | Calls over knee, mean |\n", first)
	fmt.Fprintln(w, "|---|--:|--:|--:|--:|--:|--:|")
}

func writeRow(w io.Writer, name string, scores []score) {
	if len(scores) == 0 {
		return
	}
	lowest, good := 1.0, where(scores, func(s *score) bool { return s.goodput >= 0.8 })
	var timedOut, crowding, knees float64
	for _, s := range scores {
		if lowest, timedOut = min(lowest, s.goodput), timedOut+s.timedOut; s.behaviour != unlimited {
			crowding, knees = crowding+s.crowding, knees+1
		}
	}
	crowded := ""
	if knees > 0 {
		crowded = fmt.Sprintf("%.2f", crowding/knees)
	}
	fmt.Fprintf(w, "| %s | %d | %.1f%% | %.0f%% | %d | %.1f%% | %s |\n",
		name, len(scores), 100*meanGoodput(scores), 100*lowest, len(good), 100*timedOut/float64(len(scores)), crowded)
}

// writeBreakdown shows where NewAdaptive is strong and weak, and every target that it missed.
func writeBreakdown(w io.Writer, scores []score) {
	writeHeading(w, "NewAdaptive, where")
	for _, b := range behaviours {
		writeRow(w, "dependency: "+string(b), where(scores, func(s *score) bool { return s.behaviour == b }))
	}
	for _, e := range slices.Compact(slices.Clone(events)) {
		writeRow(w, string(e), where(scores, func(s *score) bool { return s.event == e }))
	}
	writeRow(w, "heavy tails", where(scores, func(s *score) bool { return s.sigma == 1 }))
	writeRow(w, "unrelated errors", where(scores, func(s *score) bool { return s.errors > 0 }))
	writeRow(w, "fan-outs", where(scores, func(s *score) bool { return s.fanOut > 1 }))
	writeRow(w, "callers hang up", where(scores, func(s *score) bool { return s.hangUp && s.event != batch }))
	missing := where(scores, func(s *score) bool { return s.misses() != nil })
	fmt.Fprintf(w, "\nNewAdaptive: goodput %.1f%%; it missed a target in %d of %d scenarios.\n\n",
		100*meanGoodput(scores), len(missing), len(scores))
	for _, s := range missing {
		fmt.Fprintln(w, "-", &s)
	}
}
