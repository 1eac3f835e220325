package jdk

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const tracesFile = "testdata/traces.txt"

// A trace is one executor's configuration and everything that the recorder did to it.
type trace struct {
	seed, capacity, core, max int
	queue, policy             string
	coreTimeout               bool
	steps                     []step
}

// A step is one action and the JDK's state at rest after it.
type step struct {
	where        string // file, line and text
	verb, answer string
	args         []int
	rest         rest
	waiting      []int
	settled      map[int]string
}

// rest is what the JDK and the pool can both be asked directly.
type rest struct {
	State                            string
	Workers, Active, Largest, Queued int
	Completed                        uint64
	Running                          string
}

func loadTraces(t *testing.T) []*trace {
	text, err := os.ReadFile(tracesFile)
	require.NoError(t, err)
	var traces []*trace
	for i, line := range strings.Split(strings.TrimSpace(string(text)), "\n") {
		line = strings.TrimSpace(line)
		where := fmt.Sprintf("%s:%d: %s", tracesFile, i+1, line)
		if strings.HasPrefix(line, "pool ") {
			tr := new(trace)
			_, err := fmt.Sscanf(line, "pool %d %s %d %s %d %d %t",
				&tr.seed, &tr.queue, &tr.capacity, &tr.policy, &tr.core, &tr.max, &tr.coreTimeout)
			require.NoError(t, err, where)
			traces = append(traces, tr)
			continue
		}
		require.NotEmpty(t, traces, where)
		tr := traces[len(traces)-1]
		tr.steps = append(tr.steps, parseStep(t, line, where))
	}
	return traces
}

func parseStep(t *testing.T, line, where string) step {
	fields := strings.Split(line, "|")
	require.Len(t, fields, 6, where)
	verb, args, _ := strings.Cut(fields[0], " ")
	s := step{
		where:   where,
		verb:    verb,
		args:    numbers(t, args),
		answer:  fields[1],
		waiting: numbers(t, fields[4]),
		settled: map[int]string{},
	}
	r := &s.rest
	r.Running, r.Queued = fields[3], len(s.waiting)
	_, err := fmt.Sscan(fields[2], &r.State, &r.Workers, &r.Active, &r.Largest, &r.Completed)
	require.NoError(t, err, where)
	for _, item := range items(fields[5]) {
		id, outcome, _ := strings.Cut(item, "=")
		s.settled[numbers(t, id)[0]] = outcome
	}
	return s
}

func items(list string) []string {
	return strings.Fields(strings.ReplaceAll(list, ",", " "))
}

func numbers(t *testing.T, list string) []int {
	var ns []int
	for _, item := range items(list) {
		n, err := strconv.Atoi(item)
		require.NoError(t, err)
		ns = append(ns, n)
	}
	return ns
}

// A change to the recorder must not quietly stop it from reaching a case.
func TestTracesReachEveryCase(t *testing.T) {
	seen := map[string]int{}
	for _, tr := range loadTraces(t) {
		before := rest{State: "R"}
		for _, s := range tr.steps {
			answer, _, _ := strings.Cut(s.answer, " ")
			seen[s.verb+" "+answer]++
			seen[s.verb+" in "+before.State]++
			seen[tr.queue+" "+tr.policy+" "+answer]++
			if s.rest.Workers > before.Workers {
				seen[s.verb+" adds workers"]++
			}
			if s.rest.Workers < before.Workers {
				seen[s.verb+" ends workers"]++
			}
			if s.rest.Queued < before.Queued {
				seen[s.verb+" shortens the queue"]++
			}
			before = s.rest
		}
		require.Equal(t, "T", before.State, "trace %d ends before its pool does", tr.seed)
	}
	for _, want := range []string{
		"array abort rejected", "array callerruns caller", "array discard dropped", "array discardoldest evicted",
		"linked abort rejected", "linked callerruns caller", "linked discard dropped", "linked discardoldest evicted",
		"synchronous abort rejected", "synchronous callerruns caller", "synchronous discard dropped",
		"priority abort ok", "unbounded abort ok", "fixed abort ok", "cached abort ok",
		"cancel true", "cancel false", "submit in S", "execute in T", "throw in R", "throw in S", "throw in X",
		"prestart adds workers", "resize adds workers", "resize ends workers", "expire ends workers",
		"finish ends workers", "shutdown ends workers", "stop shortens the queue", "resize shortens the queue",
	} {
		require.GreaterOrEqual(t, seen[want], 5, want)
	}
}
