package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/promexecutor"
)

// Limits on what a request may ask for.
const (
	maxBelow   = 1_000_000_000
	maxWorkers = 1024
	maxQueue   = 100_000
)

// A counter does the heavy work of one request.
type counter func(ctx context.Context, below int) (int, error)

type service struct {
	http.Handler
	pool  *executor.Pool
	count counter

	resizing sync.Mutex // keeps two resizes from each setting half of the result
}

func newService(workers, queue int, count counter) (*service, error) {
	registry := prometheus.NewRegistry()
	pool, err := executor.New(workers, workers,
		executor.WithName("primes"),
		executor.WithQueue(executor.NewBoundedQueue(queue)),
		promexecutor.WithMetrics(registry),
	)
	if err != nil {
		return nil, err
	}

	mux := http.NewServeMux()
	s := &service{Handler: mux, pool: pool, count: count}
	mux.HandleFunc("GET /primes", s.primes)
	mux.HandleFunc("GET /pool", s.stats)
	mux.HandleFunc("PUT /pool", s.resize)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return s, nil
}

func (s *service) primes(w http.ResponseWriter, r *http.Request) {
	below, err := intParam(r, "below", 0, maxBelow)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	n, err := s.offload(r.Context(), below)
	switch {
	case err == nil:
		fmt.Fprintln(w, n)
	case errors.Is(err, executor.ErrRejected), errors.Is(err, executor.ErrStopped), r.Context().Err() != nil:
		w.Header().Set("Retry-After", "1")
		http.Error(w, "no capacity; try again later", http.StatusServiceUnavailable)
	default: // a panic, which the pool has logged with its stack
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

// offload runs the work within the pool's limit. The context of a request ends when its client leaves:
// that takes a waiting task out of the queue, and tells a running one to stop.
func (s *service) offload(ctx context.Context, below int) (int, error) {
	return executor.Call(ctx, s.pool, func(ctx context.Context) (int, error) { return s.count(ctx, below) })
}

func (s *service) stats(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(s.pool.Stats()) // fails only if the client has left
}

func (s *service) resize(w http.ResponseWriter, r *http.Request) {
	workers, workersErr := intParam(r, "workers", 1, maxWorkers)
	queue, queueErr := intParam(r, "queue", 0, maxQueue)
	if err := errors.Join(workersErr, queueErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	s.resizing.Lock()
	err := errors.Join(s.pool.Resize(workers, workers), s.pool.SetQueueCapacity(queue))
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
