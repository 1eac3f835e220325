// Jobs runs two periodic jobs until SIGTERM or Ctrl-C, then lets the runs in progress finish.
//
//	go run ./examples/jobs [-grace DURATION]
//
// The heartbeat starts every second, however long it takes. The backup rests
// for a second after each run, and goes on although every third run fails.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/executor/executor"
)

func main() {
	grace := flag.Duration("grace", 5*time.Second, "how long runs in progress may take after the signal")
	flag.Parse()
	if flag.NArg() > 0 || *grace < 0 {
		flag.Usage()
		os.Exit(2)
	}
	signaled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(signaled, stop) // a second signal kills
	if err := run(signaled.Done(), os.Stdout, *grace); err != nil {
		fmt.Fprintln(os.Stderr, "jobs:", err)
		os.Exit(1)
	}
}

func run(stop <-chan struct{}, out io.Writer, grace time.Duration) error {
	start, logger := time.Now(), log.New(out, "", 0)
	say := func(text string) { logger.Printf("%5.1fs  %s", time.Since(start).Seconds(), text) }

	pool, err := executor.NewScheduled(2, executor.WithErrorHandler(func(err error) { say("error: " + err.Error()) }))
	if err != nil {
		return err
	}
	defer pool.Close()
	say("running until Ctrl-C or SIGTERM")

	// The jobs do not get the signal's context, which would interrupt the runs in progress.
	ctx := context.Background()
	_, err = pool.ScheduleAtFixedRate(ctx, time.Second, time.Second, func(ctx context.Context) error {
		say("heartbeat")
		return work(ctx, 100*time.Millisecond)
	}, executor.Name("heartbeat"))
	if err != nil {
		return err
	}
	backups := 0 // needs no lock: runs of one job never overlap
	_, err = pool.ScheduleWithFixedDelay(ctx, 200*time.Millisecond, time.Second, func(ctx context.Context) error {
		backups++
		name := fmt.Sprint("backup ", backups)
		say(name + " started")
		if err := work(ctx, 1500*time.Millisecond); err != nil {
			return err
		}
		if backups%3 == 0 {
			return errors.New("simulated failure")
		}
		say(name + " done")
		return nil
	}, executor.Name("backup")) // The error handler's errors then say which job has failed.
	if err != nil {
		return err
	}

	<-stop
	say("stopping")
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	if err := pool.Shutdown(ctx); err != nil {
		pool.ShutdownNow()
		return fmt.Errorf("interrupted the runs still going after %v: %w", grace, err)
	}
	say(fmt.Sprintf("stopped after %d runs", pool.Stats().Completed))
	return nil
}

// work stands for a call that takes d and honors its context.
func work(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
