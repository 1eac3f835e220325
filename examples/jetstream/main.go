// Jetstream shares one NATS JetStream work queue among several processes, each
// with its own pool. Every job is processed at least once, even if a process dies.
//
//	go run . -publish 200                  # embeds a server, fills the queue and works
//	go run . -url nats://127.0.0.1:4222    # joins in
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

type config struct {
	url     string
	port    int
	publish int
	jobTime time.Duration
	ackWait time.Duration
	limits
}

func main() {
	var cfg config
	flag.StringVar(&cfg.url, "url", "", "NATS server to use (default: embed one)")
	flag.IntVar(&cfg.port, "port", 4222, "loopback port of the embedded server; -1 picks a free one")
	flag.IntVar(&cfg.publish, "publish", 0, "jobs to publish before working")
	flag.DurationVar(&cfg.jobTime, "job-time", 500*time.Millisecond, "how long each published job takes")
	flag.DurationVar(&cfg.ackWait, "ack-wait", 30*time.Second, "silence after which a job goes to another process; the first process sets it")
	flag.IntVar(&cfg.workers, "workers", 4, "jobs that this process runs at once")
	flag.IntVar(&cfg.queue, "queue", 4, "jobs that it fetches ahead")
	flag.DurationVar(&cfg.retry, "retry", 5*time.Second, "pause before a failed job is delivered again")
	flag.DurationVar(&cfg.grace, "grace", 20*time.Second, "time that running jobs get after SIGINT or SIGTERM")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := run(ctx, cfg); err != nil {
		slog.Error("exiting", "err", err)
		os.Exit(1)
	}
}

func (c config) validate() error {
	switch {
	case c.workers < 1:
		return fmt.Errorf("-workers is %d, want at least 1", c.workers)
	case c.ackWait < minAckWait:
		return fmt.Errorf("-ack-wait is %v, want at least %v", c.ackWait, minAckWait)
	case c.queue < 0 || c.publish < 0:
		return errors.New("-queue and -publish must not be negative")
	case c.jobTime < 0 || c.retry < 0 || c.grace < 0:
		return errors.New("-job-time, -retry and -grace must not be negative")
	}
	return nil
}

func run(ctx context.Context, cfg config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	if cfg.url == "" {
		url, stop, err := embedServer(cfg.port)
		if err != nil {
			return err
		}
		defer stop()
		cfg.url = url
		slog.Info("serving", "url", url)
	}

	conn, err := nats.Connect(cfg.url, nats.MaxReconnects(-1))
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	source, err := openQueue(ctx, js, cfg.ackWait)
	if err != nil {
		return err
	}
	if err := publishJobs(ctx, js, cfg.publish, cfg.jobTime); err != nil {
		return err
	}
	if err := consume(ctx, source, cfg.limits, runJob); err != nil {
		return err
	}
	// The last messages given back may still be in the client's buffer.
	if err := conn.FlushTimeout(2 * time.Second); err != nil {
		return fmt.Errorf("server unreachable, so jobs given back will sit out their ack wait: %w", err)
	}
	return nil
}
