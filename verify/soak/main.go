// Soak checks the pool at sizes that are too large for go test, and exits with status 1 if a check fails.
//
//	go run ./soak           # some minutes, and several GB of memory
//	go run ./soak -small    # some seconds, for CI
//
// It has three parts, and -only picks one:
//
//   - churn runs 100 million tasks with random panics, Goexit, cancellation, resizing and restarts.
//     None may be lost or run twice, no more than the maximum may run at once, and the heap and the
//     number of goroutines must stay flat.
//   - backlog requires the time and memory per task with 10 million queued to be within 1.5 times
//     those with 1 million. Run it on a quiet machine.
//   - limits fills NewFixed's queue and NewCached's workers, and expects a prompt and clear refusal.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
)

type config struct {
	seed   uint64
	tasks  int  // that churn runs
	queued int  // in the longer backlog
	small  bool // leave out what needs a quiet machine or much memory
	only   string
	out    io.Writer
}

func main() {
	c := config{tasks: 100_000_000, queued: 10_000_000, out: os.Stdout}
	flag.Uint64Var(&c.seed, "seed", 1, "seed of the random choices")
	flag.BoolVar(&c.small, "small", false, "run 2 million tasks, queue 500,000, judge no times, and leave out NewCached's limit")
	flag.StringVar(&c.only, "only", "", "run one `part`: churn, backlog or limits")
	flag.Parse()
	if c.small {
		c.tasks, c.queued = 2_000_000, 500_000
	}
	if err := c.run(); err != nil {
		fmt.Fprintln(os.Stderr, "soak:", err)
		os.Exit(1)
	}
}

type part struct {
	name string
	run  func() error
}

func (c config) run() (err error) {
	parts := slices.DeleteFunc([]part{{"churn", c.churn}, {"backlog", c.backlog}, {"limits", c.limits}},
		func(p part) bool { return c.only != "" && c.only != p.name })
	if len(parts) == 0 {
		return fmt.Errorf("-only is %q, want churn, backlog or limits", c.only)
	}
	for _, p := range parts {
		if failure := p.run(); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", p.name, failure))
		}
	}
	return err
}

func (c config) printf(format string, args ...any) { fmt.Fprintf(c.out, format+"\n", args...) }

// liveHeap returns the bytes that are reachable.
func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
