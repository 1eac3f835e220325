// Httpserver is an HTTP service that does its heavy work on a pool that sizes itself. It refuses the requests
// that it could not answer in time, shares its time fairly among tenants, frees the place of a client that left,
// serves Prometheus metrics, and drains on SIGTERM. README.md lists its routes and flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/executor/executor"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	var l limits
	flag.DurationVar(&l.timeout, "timeout", 5*time.Second, "how long a request may take, its wait included")
	flag.IntVar(&l.workers, "max-workers", maxWorkers, "the most requests that the pool may choose to work on at once")
	flag.IntVar(&l.queue, "queue", 1024, "the most requests that may wait for a worker")
	drainTimeout := flag.Duration("drain", 10*time.Second, "how long accepted requests may go on after SIGTERM")
	flag.Parse()

	// The pool settles near one worker for each core, and must leave a processor for reading requests
	// and refusing them. Otherwise the excess waits in the listener's backlog, where no policy sees it.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)

	if err := run(*addr, l, *drainTimeout); err != nil {
		slog.Error("exiting", "error", err)
		os.Exit(1)
	}
}

func run(addr string, l limits, drainTimeout time.Duration) error {
	if drainTimeout < 0 {
		return fmt.Errorf("-drain is %v; it must not be negative", drainTimeout)
	}
	svc, err := newService(l, countPrimes)
	if err != nil {
		return err
	}
	signaled, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	slog.Info("listening", "url", "http://"+listener.Addr().String(), "processors", runtime.GOMAXPROCS(0))
	server := &http.Server{Handler: svc, ReadHeaderTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	select {
	case err := <-failed:
		return err
	case <-signaled.Done():
	}
	stop() // a second signal now ends the process at once
	slog.Info("draining", "timeout", drainTimeout, "pool", svc.pool.Stats())
	err = drain(server, svc.pool, drainTimeout)
	slog.Info("stopped", "pool", svc.pool.Stats())
	return err
}

// drain lets accepted requests finish within the timeout, and then answers the rest with 503.
func drain(server *http.Server, pool *executor.Pool, timeout time.Duration) error {
	// The server goes first, because its handlers may still submit to the pool.
	shutdown := func(timeout time.Duration) error {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		if err := server.Shutdown(ctx); err != nil {
			return err
		}
		return pool.Shutdown(ctx)
	}
	if err := shutdown(timeout); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}

	unstarted := pool.ShutdownNow()
	late := fmt.Errorf("not drained after %v: interrupted the running tasks and dropped %d waiting", timeout, len(unstarted))
	return errors.Join(late, shutdown(2*time.Second)) // a moment for the handlers to write their answers
}
