package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// A fault replaces one piece of a source file, and names the test that notices.
type fault struct {
	name     string
	file     string // from the root of the checkout
	test     test
	old, new string
}

type test struct {
	suite
	name string
}

// A suite is a package of tests.
type suite struct {
	dir      string // from the root of the checkout
	inRounds bool   // it is built with the tag "jitter", and takes -seed
}

// plant returns the source of f's file, with the fault in it.
func (f fault) plant(root string) ([]byte, error) {
	source, err := os.ReadFile(filepath.Join(root, f.file))
	if err != nil {
		return nil, fmt.Errorf("%w (run this in the directory verify)", err)
	}
	if n := bytes.Count(source, []byte(f.old)); n != 1 {
		return nil, fmt.Errorf("matches %s %d times, want once", f.file, n)
	}
	return bytes.Replace(source, []byte(f.old), []byte(f.new), 1), nil
}

// A lab builds and runs tests, with and without faults.
type lab struct {
	config
	scratch string
	sound   map[suite]string // binaries that have no fault
	passes  map[test]int     // how many runs have passed in those
}

func newLab(c config, scratch string) *lab {
	return &lab{config: c, scratch: scratch, sound: map[suite]string{}, passes: map[test]int{}}
}

var (
	errFailed   = errors.New("the test failed")
	errTimedOut = errors.New("the test ran out of time")
)

// try returns how many runs of its test it took to catch f.
func (l *lab) try(f fault) (runs int, err error) {
	mutant, err := l.buildMutant(f)
	if err != nil {
		return 0, err
	}
	for start := time.Now(); runs == 0 || time.Since(start) < l.limit; {
		err := l.runTest(mutant, f.test, runs)
		switch runs++; {
		case errors.Is(err, errFailed):
			return runs, l.requirePasses(f.test, runs)
		case err != nil && !errors.Is(err, errTimedOut):
			return runs, err
		}
	}
	return runs, fmt.Errorf("survived %d runs of %s", runs, f.test.name)
}

func (l *lab) buildMutant(f fault) (binary string, err error) {
	source, err := f.plant(l.root)
	if err != nil {
		return "", err
	}
	original, err := filepath.Abs(filepath.Join(l.root, f.file))
	if err != nil {
		return "", err
	}
	planted, overlay := filepath.Join(l.scratch, "planted.go"), filepath.Join(l.scratch, "overlay.json")
	replace, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: planted}})
	if err = errors.Join(err, os.WriteFile(planted, source, 0o600), os.WriteFile(overlay, replace, 0o600)); err != nil {
		return "", err
	}
	return l.build(f.test.suite, "mutant", "-overlay", overlay)
}

// requirePasses makes sure that it was the fault that failed t, by repeating the same runs without it.
func (l *lab) requirePasses(t test, runs int) (err error) {
	if l.sound[t.suite] == "" {
		if l.sound[t.suite], err = l.build(t.suite, fmt.Sprint("sound", len(l.sound))); err != nil {
			return fmt.Errorf("without the fault: %w", err)
		}
	}
	for ; l.passes[t] < runs; l.passes[t]++ {
		if err := l.runTest(l.sound[t.suite], t, l.passes[t]); err != nil {
			return fmt.Errorf("without the fault, in run %d: %w", l.passes[t]+1, err)
		}
	}
	return nil
}

func (l *lab) build(s suite, name string, flags ...string) (binary string, err error) {
	binary = filepath.Join(l.scratch, name+".exe")
	if s.inRounds {
		flags = append(flags, "-tags=jitter")
	}
	// Leaving out the debugger's tables saves time.
	cmd := exec.Command("go", append([]string{"test", "-c", "-o", binary, "-vet=off", "-ldflags=-s -w"}, flags...)...)
	cmd.Dir = filepath.Join(l.root, s.dir)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("does not compile: %w\n%s", err, out)
	}
	return binary, nil
}

// runTest returns nil if t ran and passed. Each run has the next seed.
func (l *lab) runTest(binary string, t test, run int) error {
	const patience = 20 * time.Second
	cmd := exec.Command(binary, "-test.run=^"+t.name+"$", "-test.v", "-test.failfast", "-test.timeout="+patience.String())
	if t.inRounds {
		cmd.Args = append(cmd.Args, fmt.Sprint("-seed=", l.seed+uint64(run)))
	}
	cmd.Dir = filepath.Join(l.root, t.dir)
	out, err := cmd.CombinedOutput()
	says := func(text string) bool { return strings.Contains(string(out), text) }
	switch {
	case err == nil && says("--- PASS: "+t.name+" "):
		return nil
	case says("--- FAIL: " + t.name):
	case says("panic: test timed out"):
		return errTimedOut
	case says("=== RUN   "+t.name) && (says("\npanic: ") || says("\nfatal error: ")):
	default:
		return errors.Join(fmt.Errorf("%s neither passed nor failed:\n%s", t.name, out), err)
	}
	return fmt.Errorf("%w:\n%s", errFailed, out)
}
