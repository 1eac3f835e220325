// Admission draws where a pool puts each task when none of them finishes:
// on a core worker, in the queue, on an extra worker, or before the policy.
//
//	go run ./examples/admission [-grow-first]
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/executor/executor"
)

const (
	coreSize  = 10
	maxSize   = 20
	queueSize = 10
	tasks     = 35
)

type place string

const (
	coreWorker  place = "core worker"
	queue       place = "queue"
	extraWorker place = "extra worker"
	policy      place = "policy"
)

func main() {
	growFirst := flag.Bool("grow-first", false, "add extra workers before using the queue")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(os.Stdout, *growFirst); err != nil {
		fmt.Fprintln(os.Stderr, "admission:", err)
		os.Exit(1)
	}
}

func run(out io.Writer, growFirst bool) error {
	opts := []executor.Option{executor.WithName("demo"), executor.WithQueue(executor.NewBoundedQueue(queueSize))}
	if growFirst {
		opts = append(opts, executor.WithGrowFirst())
	}
	pool, err := executor.New(coreSize, maxSize, opts...)
	if err != nil {
		return err
	}

	release := make(chan struct{})
	var places []place
	var refusal error
	for range tasks {
		before := pool.Stats()
		err := pool.Execute(func() { <-release })
		places = append(places, placeOf(before, pool.Stats(), err))
		if err != nil {
			refusal = err
		}
	}
	close(release)
	if err := pool.Close(); err != nil {
		return err
	}

	stats := pool.Stats()
	_, err = fmt.Fprintf(out, "Core %d, max %d, a queue of %d, and %d tasks that hold their workers:\n\n%s\n"+
		"The policy, Abort, said: %v\nOnce released, %d tasks completed on %d workers; %d were rejected.\n",
		coreSize, maxSize, queueSize, tasks, picture(places), refusal, stats.Completed, stats.Largest, stats.Rejected)
	return err
}

// placeOf reads where a task went from what its submission did to the pool.
func placeOf(before, after executor.Stats, err error) place {
	switch {
	case errors.Is(err, executor.ErrRejected):
		return policy
	case after.Workers == before.Workers:
		return queue
	case after.Workers <= after.Core:
		return coreWorker
	default:
		return extraWorker
	}
}

// picture has a row for each place and a column for each task.
func picture(places []place) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-13s", "task")
	for n := 5; n <= len(places); n += 5 {
		fmt.Fprintf(&b, "%5d", n)
	}
	b.WriteByte('\n')
	for _, row := range []place{coreWorker, queue, extraWorker, policy} {
		fmt.Fprintf(&b, "%-13s", row)
		first, last := 0, 0
		for i, p := range places {
			if p != row {
				b.WriteByte('.')
				continue
			}
			b.WriteByte('#')
			if last = i + 1; first == 0 {
				first = last
			}
		}
		fmt.Fprintf(&b, "  %d-%d\n", first, last)
	}
	return b.String()
}
