package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"
)

// grace is how long handlers have to write their answers once the pool has been stopped.
const grace = 2 * time.Second

// drain lets accepted requests finish within the timeout, and then answers the rest with 503.
// It fails only if work was lost. A connection that is merely still open is no failure.
func drain(server *http.Server, svc *service, timeout time.Duration) error {
	defer server.Close()

	// The server goes first, because its handlers may still submit to the pool.
	if within(timeout, server.Shutdown) != nil {
		svc.pool.ShutdownNow()
		_ = within(grace, server.Shutdown) // Whether a task is still running is for the pool to say.
	}
	var cutShort, stuck error
	if within(grace, svc.pool.Shutdown) != nil {
		stuck = fmt.Errorf("tasks that did not stop: %d", len(svc.pool.Running()))
	}
	if n := svc.cutShort.Load(); n > 0 {
		cutShort = fmt.Errorf("not drained after %v; requests cut short: %d", timeout, n)
	}
	return errors.Join(cutShort, stuck)
}

func within(timeout time.Duration, wait func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return wait(ctx)
}

// closeSilentOnShutdown makes the server close, as it begins to shut down, the connections that have yet to send a request.
// Browsers and load balancers open those ahead of need. Shutdown would wait for them, though it would serve none.
func closeSilentOnShutdown(server *http.Server) {
	closing, begin := context.WithCancel(context.Background())
	server.RegisterOnShutdown(begin)
	var silent sync.Map // For each connection, this has the function that spares it.
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		if state == http.StateNew {
			silent.Store(conn, context.AfterFunc(closing, func() { _ = conn.Close() }))
		} else if spare, ok := silent.LoadAndDelete(conn); ok {
			spare.(func() bool)()
		}
	}
}
