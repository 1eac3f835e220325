// Postgres compares NewAdaptive with fixed pools in front of a real PostgreSQL, and prints the results as Markdown.
// It starts a server of its own on loopback and removes it afterwards. It needs a Unix system, and Debian's
// postgresql-15 or initdb and postgres on the PATH.
//
//	go run -C bench ./postgres                           # transfers wait for row locks: five minutes
//	go run -C bench ./postgres -workload serializable    # transfers that conflict fail
//	go run -C bench ./postgres -rounds 1 -duration 2s    # a first look
//
// Each trial starts with a new pool, so the time that NewAdaptive takes to find its size counts against it.
// The exit status is 1 if the accounts do not add up after a trial.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type options struct {
	load
	workload                      string
	rounds, accounts, connections int
}

func main() {
	log.SetFlags(0)
	// Each of these signals would otherwise leave the server and its files behind.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if err := run(ctx, os.Args[1:], os.Stdout, os.Stderr); err != nil {
		log.Fatal("postgres: ", err)
	}
}

func parseOptions(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet("postgres", flag.ExitOnError)
	flags.StringVar(&o.workload, "workload", "locks", "`name` of the workload: locks or serializable")
	flags.DurationVar(&o.duration, "duration", 10*time.Second, "length of a trial")
	flags.IntVar(&o.rounds, "rounds", 3, "trials of each pool")
	flags.IntVar(&o.accounts, "accounts", 32, "rows that the transfers contend for")
	flags.IntVar(&o.connections, "connections", 256, "open connections, which is also the most that a fixed pool's size doubles to")
	flags.IntVar(&o.clients, "clients", 512, "callers, each of which calls again when it has its answer")
	flags.DurationVar(&o.deadline, "deadline", 3*time.Second, "time that a call has, its wait included")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	_, known := workloads[o.workload]
	switch {
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case !known:
		return o, fmt.Errorf("-workload is %q, want locks or serializable", o.workload)
	case o.duration <= 0:
		return o, fmt.Errorf("-duration is %v, want more than 0", o.duration)
	case o.deadline <= 0:
		return o, fmt.Errorf("-deadline is %v, want more than 0", o.deadline)
	case o.rounds < 1:
		return o, fmt.Errorf("-rounds is %d, want at least 1", o.rounds)
	case o.accounts < 2:
		return o, fmt.Errorf("-accounts is %d, want at least 2", o.accounts)
	case o.connections < 1:
		return o, fmt.Errorf("-connections is %d, want at least 1", o.connections)
	case o.clients < o.connections:
		return o, fmt.Errorf("-clients is %d, want at least the %d of -connections", o.clients, o.connections)
	}
	return o, nil
}

func run(ctx context.Context, args []string, report, progress io.Writer) (err error) {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	server, err := startServer(ctx, o.connections)
	if err != nil {
		return causeOf(ctx, err)
	}
	defer func() { err = errors.Join(causeOf(ctx, err), server.remove()) }()
	bank, err := openBank(ctx, server.url, workloads[o.workload], o.accounts, o.connections)
	if err != nil {
		return err
	}
	defer bank.db.Close()

	var version string
	if err := bank.db.QueryRow(ctx, "SHOW server_version").Scan(&version); err != nil {
		return err
	}
	contenders, err := compare(ctx, o, bank, progress)
	if err != nil {
		return err
	}
	fmt.Fprintf(report, "PostgreSQL %s, workload %s on %d rows, %d clients with deadlines of %v. Medians of %d × %v from a cold pool.\n\n",
		version, o.workload, o.accounts, o.clients, o.deadline, o.rounds, o.duration)
	writeTable(report, contenders)
	return nil
}

// causeOf prefers an interruption to err. Ctrl-C reaches the server too, and the errors that follow are of no interest.
func causeOf(ctx context.Context, err error) error {
	return cmp.Or(context.Cause(ctx), err)
}

// compare gives each contender one trial a round, in a new order each time, so that a slow spell favors none.
func compare(ctx context.Context, o options, b *bank, progress io.Writer) ([]*contender, error) {
	contenders := newContenders(o.connections)
	for round := range o.rounds {
		for _, i := range rand.Perm(len(contenders)) {
			c := contenders[i]
			if err := b.vacuum(ctx); err != nil {
				return nil, err
			}
			r, err := o.trial(ctx, c, b.transfer)
			if err == nil {
				err = b.audit(ctx)
			}
			if err != nil {
				return nil, fmt.Errorf("%v: %w", c, err)
			}
			c.results = append(c.results, r)
			fmt.Fprintf(progress, "round %d of %d: %-14v %5.0f in time a second\n", round+1, o.rounds, c, r.perSecond[inTime])
		}
	}
	return contenders, nil
}
