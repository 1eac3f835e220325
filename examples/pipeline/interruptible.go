package main

import (
	"context"
	"io"

	"github.com/executor/executor"
)

// readSize is small, because every line that has been read must be finished after Ctrl-C.
const readSize = 1024

// An interruptibleReader gives up a blocked read when its context ends. A read of standard input cannot be
// cancelled, so it runs as a task, and only the wait for that task ends. It never reads ahead.
type interruptibleReader struct {
	ctx   context.Context
	input io.Reader
	pool  *executor.Pool // The pipeline's pool would throttle the reads, and wait for a blocked one at Close.
	err   error          // This is kept, because a terminal reports the end of input only once.
}

func newInterruptibleReader(ctx context.Context, input io.Reader) (*interruptibleReader, error) {
	pool, err := executor.NewSingle()
	return &interruptibleReader{ctx: ctx, input: input, pool: pool}, err
}

func (r *interruptibleReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	buffer := make([]byte, min(len(p), readSize)) // The task may outlive this call, so it must not use p.
	read, err := executor.Submit(r.ctx, r.pool, func(context.Context) (int, error) { return r.input.Read(buffer) })
	if err != nil {
		return 0, err
	}
	var n int
	n, r.err = read.Get(r.ctx)
	return copy(p, buffer[:n]), r.err
}

// Close does not wait for a read that is still blocked.
func (r *interruptibleReader) Close() { r.pool.ShutdownNow() }
