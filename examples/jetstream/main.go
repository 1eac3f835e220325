// Jetstream shares one NATS JetStream work queue among several processes, each
// with its own pool. Every job is processed at least once, even if a process dies.
// Within a process, the jobs of one subject run one at a time and in order.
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

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// minAckWait leaves a keep-alive time to reach the server.
const minAckWait = time.Second

type config struct {
	url      string
	port     int
	publish  int
	subjects int
	job      job
	ackWait  time.Duration
	limits
}

func main() {
	var cfg config
	flag.StringVar(&cfg.url, "url", "", "NATS server to use (default: embed one)")
	flag.IntVar(&cfg.port, "port", 4222, "loopback port of the embedded server; -1 picks a free one")
	flag.IntVar(&cfg.publish, "publish", 0, "jobs to publish before working")
	flag.IntVar(&cfg.subjects, "subjects", 16, "subjects that the published jobs are dealt to")
	flag.Float64Var(&cfg.job.FailRate, "fail-rate", 0, "chance, from 0 to 1, that an attempt at a published job fails")
	flag.DurationVar(&cfg.job.Time, "job-time", 500*time.Millisecond, "how long each published job takes")
	flag.DurationVar(&cfg.ackWait, "ack-wait", 30*time.Second, "silence after which a job goes to another process; the first process sets it")
	flag.IntVar(&cfg.workers, "workers", 4, "jobs that this process runs at once")
	flag.IntVar(&cfg.queue, "queue", 4, "jobs that may wait in its pool, and that it fetches at once")
	flag.DurationVar(&cfg.retry, "retry", 5*time.Second, "pause before a failed job is tried again")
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
	case c.queue < 1:
		return fmt.Errorf("-queue is %d, want at least 1", c.queue)
	case c.subjects < 1:
		return fmt.Errorf("-subjects is %d, want at least 1", c.subjects)
	case !(c.job.FailRate >= 0 && c.job.FailRate <= 1):
		return fmt.Errorf("-fail-rate is %v, want 0 to 1", c.job.FailRate)
	case c.ackWait < minAckWait:
		return fmt.Errorf("-ack-wait is %v, want at least %v", c.ackWait, minAckWait)
	case c.publish < 0 || c.job.Time < 0 || c.retry < 0 || c.grace < 0:
		return errors.New("-publish, -job-time, -retry and -grace must not be negative")
	}
	return nil
}

func run(ctx context.Context, cfg config) error {
	if err := cfg.validate(); err != nil {
		return err
	}
	if cfg.url == "" {
		srv, stop, err := embedServer(&server.Options{Port: cfg.port})
		if err != nil {
			return err
		}
		defer stop()
		cfg.url = srv.ClientURL()
		slog.Info("serving", "url", cfg.url)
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
	q, err := openQueue(ctx, js, cfg.ackWait)
	if err != nil {
		return err
	}
	if err := publishJobs(ctx, js, cfg.publish, cfg.subjects, cfg.job); err != nil {
		return err
	}
	if err := consume(ctx, q, cfg.limits, runJob); err != nil {
		return err
	}
	// The last messages given back may still be in the client's buffer.
	if err := conn.FlushTimeout(2 * time.Second); err != nil {
		return fmt.Errorf("server unreachable, so jobs given back will sit out their ack wait: %w", err)
	}
	return nil
}
