package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/promexecutor"
)

// Limits on what a request may ask for.
const (
	maxBelow   = 1_000_000_000
	maxBody    = 64 << 10
	maxWorkers = 1024
	maxQueue   = 100_000
)

// A counter does the heavy work of one request.
type counter func(ctx context.Context, below int) (int, error)

// limits holds the bounds within which the pool decides for itself.
type limits struct {
	timeout        time.Duration
	workers, queue int
}

func (l limits) check() error {
	switch {
	case l.timeout <= 0:
		return fmt.Errorf("-timeout is %v; it must be positive", l.timeout)
	case l.workers < 1 || l.workers > maxWorkers:
		return fmt.Errorf("-max-workers is %d; it must be from 1 to %d", l.workers, maxWorkers)
	case l.queue < 0 || l.queue > maxQueue:
		return fmt.Errorf("-queue is %d; it must be from 0 to %d", l.queue, maxQueue)
	}
	return nil
}

type service struct {
	http.Handler
	pool    *executor.Pool
	count   counter
	timeout time.Duration

	resizing sync.Mutex   // This keeps two resizes from each setting half of the result.
	cutShort atomic.Int64 // This counts the requests that were not done because the pool was stopped.
}

func newService(l limits, count counter) (*service, error) {
	if err := l.check(); err != nil {
		return nil, err
	}
	registry := prometheus.NewRegistry()
	pool, err := executor.NewAdaptive(
		executor.WithName("primes"),
		executor.WithQueue(executor.NewFairQueue(l.queue, tenantOf)),
		promexecutor.WithMetrics(registry),
	)
	if err != nil {
		return nil, err
	}
	if err := pool.Resize(1, l.workers); err != nil {
		return nil, errors.Join(err, pool.Close())
	}

	mux := http.NewServeMux()
	s := &service{Handler: mux, pool: pool, count: count, timeout: l.timeout}
	mux.HandleFunc("GET /primes", s.primes)
	mux.HandleFunc("GET /pool", s.stats)
	mux.HandleFunc("GET /pool/running", s.running)
	mux.HandleFunc("PUT /pool", s.resize)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return s, nil
}

func (s *service) primes(w http.ResponseWriter, r *http.Request) {
	below, belowErr := intParam(r, "below", 0, maxBelow)
	ctx, tenantErr := withTenant(r)
	if err := errors.Join(belowErr, tenantErr, discardBody(w, r)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	// The deadline tells the pool which requests to refuse. The context also ends when the client leaves:
	// that takes a waiting task out of the queue, and tells a running one to stop.
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	n, err := executor.Call(ctx, s.pool, func(ctx context.Context) (int, error) { return s.count(ctx, below) },
		executor.Name("count primes"))
	if errors.Is(err, executor.ErrStopped) || errors.Is(err, executor.ErrShutdown) {
		s.cutShort.Add(1)
	}
	switch {
	case err == nil:
		fmt.Fprintln(w, n)
	case errors.Is(err, context.DeadlineExceeded):
		http.Error(w, "not done in time", http.StatusGatewayTimeout)
	case errors.Is(err, executor.ErrRejected), errors.Is(err, executor.ErrStopped), r.Context().Err() != nil:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "no capacity; try again later", http.StatusServiceUnavailable)
	default: // a panic, which the pool has logged with its stack
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

// discardBody reads the request to its end. Until then net/http does not watch the connection, so the request's context
// would not end when the client leaves.
func discardBody(w http.ResponseWriter, r *http.Request) error {
	if _, err := io.Copy(io.Discard, http.MaxBytesReader(w, r.Body, maxBody)); err != nil {
		return fmt.Errorf("the body must arrive whole and in time, and may have at most %d bytes", maxBody)
	}
	return nil
}

func (s *service) stats(w http.ResponseWriter, _ *http.Request) { writeJSON(w, s.pool.Stats()) }

func (s *service) resize(w http.ResponseWriter, r *http.Request) {
	least, leastErr := intParam(r, "min", 1, maxWorkers)
	most, mostErr := intParam(r, "max", max(least, 1), maxWorkers)
	queue, queueErr := intParam(r, "queue", 0, maxQueue)
	if err := errors.Join(leastErr, mostErr, queueErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	s.resizing.Lock()
	err := errors.Join(s.pool.Resize(least, most), s.pool.SetQueueCapacity(queue))
	s.resizing.Unlock()
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	s.stats(w, r)
}

func intParam(r *http.Request, name string, least, most int) (int, error) {
	text := r.URL.Query().Get(name)
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s is %q; it must be a whole number from %d to %d", name, text, least, most)
	}
	return n, nil
}
