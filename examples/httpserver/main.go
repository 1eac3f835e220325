// Httpserver is an HTTP service that does its heavy work on a pool that sizes itself. It refuses the requests
// that it could not answer in time, shares its time fairly among tenants, frees the place of a client that left,
// lists its running tasks, serves Prometheus metrics, and drains on SIGTERM.
// README.md lists its routes and flags.
package main

import (
	"context"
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
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8080", "`address` to listen on")
	var l limits
	flag.DurationVar(&l.timeout, "timeout", 5*time.Second, "how long a request may take, its wait included")
	flag.IntVar(&l.workers, "max-workers", maxWorkers, "the most requests that the pool may choose to work on at once")
	flag.IntVar(&l.queue, "queue", 1024, "the most requests that may wait for a worker")
	drainTimeout := flag.Duration("drain", 10*time.Second, "how long accepted requests may go on after SIGTERM")
	spare := flag.Bool("spare-processor", true, "raise GOMAXPROCS by one, which turns off the runtime's automatic updates of it")
	flag.Parse()

	if *spare {
		addSpareProcessor()
	}
	if err := run(*addr, l, *drainTimeout); err != nil {
		slog.Error("exiting", "error", err)
		os.Exit(1)
	}
}

// addSpareProcessor leaves a processor for reading requests and refusing them, when the pool has settled near one worker
// for each core. Without it the excess waits in the listener's backlog, where no policy sees it.
// The runtime cannot be asked for one more than its default, and it never updates a number that a program has set.
func addSpareProcessor() {
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 1)
	slog.Info("GOMAXPROCS is fixed, to keep a spare processor for refusing requests; -spare-processor=false lets it follow the CPU limit")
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
	server := &http.Server{Handler: svc, ReadTimeout: 5 * time.Second, IdleTimeout: time.Minute}
	closeSilentOnShutdown(server)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()

	select {
	case err := <-failed:
		return err
	case <-signaled.Done():
	}
	stop() // a second signal now ends the process at once
	slog.Info("draining", "timeout", drainTimeout, "pool", svc.pool.Stats())
	err = drain(server, svc, drainTimeout)
	slog.Info("stopped", "pool", svc.pool.Stats())
	return err
}
