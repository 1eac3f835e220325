// Overload shows a fixed pool and an adaptive one side by side, each in front of a simulated dependency whose
// capacity changes. The fixed pool has the right size and queue for the first capacity, and for no other.
//
//	go run ./examples/overload
//	go run ./examples/overload -workers 40 -duration 0    # another fixed size, until Ctrl-C
//
// On a terminal it draws a moving picture, of 80 columns and 24 rows. Elsewhere it prints a line for each sample.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

const maxRate, maxWorkers = 20_000, 10_000

type options struct {
	duration      time.Duration
	rate, workers int
}

func main() {
	log.SetFlags(0)
	log.SetPrefix("overload: ")
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	var out display = &lines{w: os.Stdout}
	if isTerminal(os.Stdout) {
		out = &picture{w: os.Stdout, options: o, colored: os.Getenv("NO_COLOR") == ""}
	}
	if err := run(ctx, o, out); err != nil {
		log.Fatal(err)
	}
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("overload", flag.ExitOnError)
	flags.DurationVar(&o.duration, "duration", 48*time.Second, "how long to run, or 0 to run until Ctrl-C")
	flags.IntVar(&o.rate, "rate", 800, "requests a second that each pool is offered")
	flags.IntVar(&o.workers, "workers", capacities[0], "size of the fixed pool")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q: -help lists the flags", flags.Arg(0))
	case o.duration != 0 && o.duration < sampleTime:
		return o, fmt.Errorf("-duration is %v, want at least %v, or 0 to run until Ctrl-C", o.duration, sampleTime)
	case o.rate < 1 || o.rate > maxRate:
		return o, fmt.Errorf("-rate is %d, want 1 to %d", o.rate, maxRate)
	case o.workers < 1 || o.workers > maxWorkers:
		return o, fmt.Errorf("-workers is %d, want 1 to %d", o.workers, maxWorkers)
	}
	return o, nil
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0 && os.Getenv("TERM") != "dumb"
}
