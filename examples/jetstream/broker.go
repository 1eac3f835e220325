package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// embedServer starts a NATS server on loopback. Its queue lasts until stop is called.
func embedServer(opts *server.Options) (srv *server.Server, stop func(), err error) {
	dir, err := os.MkdirTemp("", "jetstream-")
	if err != nil {
		return nil, nil, err
	}
	opts.Host, opts.JetStream, opts.StoreDir, opts.NoSigs = "127.0.0.1", true, dir, true
	srv, err = server.NewServer(opts)
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	stop = func() {
		srv.Shutdown()
		srv.WaitForShutdown()
		os.RemoveAll(dir)
	}
	srv.Start()
	if !srv.ReadyForConnections(5 * time.Second) {
		stop()
		return nil, nil, fmt.Errorf("cannot serve on port %d: choose another with -port, or join a running server with -url", opts.Port)
	}
	return srv, stop, nil
}
