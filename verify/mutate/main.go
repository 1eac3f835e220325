// Mutate breaks the pool's protocols one way at a time, and requires a test to catch each fault.
//
//	go run ./mutate                    # every fault; some minutes
//	go run ./mutate -slice 8 -seed 3   # eight of them, for CI
//	go run ./mutate -only '^keyed/'    # by name
//
// A fault is planted with go test -overlay, so the checkout is never edited. The test that the table names
// then runs, with a new seed each time, until it fails or the limit has passed. Mutate exits with status 1
// if a fault survives, does not match the source exactly once or does not compile, or if its test does not
// pass without it. A test that only runs out of time has caught nothing.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"time"
)

type config struct {
	root  string // of the library's checkout
	only  string
	slice int
	seed  uint64
	limit time.Duration
	out   io.Writer
}

func main() {
	c := config{root: "..", out: os.Stdout}
	flag.StringVar(&c.only, "only", "", "plant only the faults whose names match this `regexp`")
	flag.IntVar(&c.slice, "slice", 0, "plant only this `many` faults, chosen by the seed; 0 for all")
	flag.Uint64Var(&c.seed, "seed", 1, "seed of the slice, and of each test's first run")
	flag.DurationVar(&c.limit, "limit", time.Minute, "how long to keep running a test before its fault has survived")
	flag.Parse()
	if err := c.run(faults); err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func (c config) run(table []fault) error {
	chosen, err := c.choose(table)
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "mutate")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	l := newLab(c, scratch)
	var failures []error
	for _, f := range chosen {
		start := time.Now()
		runs, err := l.try(f)
		verdict := fmt.Sprintf("caught by %s in run %d", f.test.name, runs)
		if err != nil {
			verdict = "FAILED"
			failures = append(failures, fmt.Errorf("%s: %w", f.name, err))
		}
		fmt.Fprintf(c.out, "%-46s %5.1f s  %s\n", f.name, time.Since(start).Seconds(), verdict)
	}
	fmt.Fprintf(c.out, "caught %d of %d planted faults (the table has %d)\n", len(chosen)-len(failures), len(chosen), len(table))
	return errors.Join(failures...)
}

func (c config) choose(table []fault) ([]fault, error) {
	only, err := regexp.Compile(c.only)
	if err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(table), func(f fault) bool { return !only.MatchString(f.name) })
	switch {
	case len(chosen) == 0:
		return nil, fmt.Errorf("-only is %q, want it to match the name of a fault", c.only)
	case c.slice < 0:
		return nil, fmt.Errorf("-slice is %d, want 0 or more", c.slice)
	case c.limit <= 0:
		return nil, fmt.Errorf("-limit is %v, want more than 0", c.limit)
	case c.slice == 0:
		return chosen, nil
	}
	rand.New(rand.NewPCG(c.seed, 0)).Shuffle(len(chosen), func(i, j int) { chosen[i], chosen[j] = chosen[j], chosen[i] })
	return chosen[:min(c.slice, len(chosen))], nil
}
