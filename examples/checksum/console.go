package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	progressInterval = 100 * time.Millisecond
	eraseLine        = "\r\x1b[K"
)

// console writes results and errors, and on a terminal keeps a progress line below them.
type console struct {
	stdout, stderr                     io.Writer
	stdoutIsTerminal, stderrIsTerminal bool
	hashed                             byteCounter

	mu       sync.Mutex // guards the writers and the fields below
	files    int
	progress bool // the progress line is on the screen
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}

func (c *console) print(line string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stdoutIsTerminal {
		c.eraseLocked()
	}
	c.files++
	_, err := io.WriteString(c.stdout, line)
	return err
}

func (c *console) report(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLocked()
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		// Quoted, so that a file's name cannot send commands to the terminal.
		err = fmt.Errorf("%s %q: %w", pathErr.Op, pathErr.Path, pathErr.Err)
	}
	fmt.Fprintln(c.stderr, "checksum:", err)
}

// showProgress redraws the progress line until stop, which erases it.
func (c *console) showProgress() (stop func()) {
	if !c.stderrIsTerminal {
		return func() {}
	}
	ticker, done := time.NewTicker(progressInterval), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				c.draw()
			case <-done:
				return
			}
		}
	}()
	return func() {
		done <- struct{}{}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.eraseLocked()
	}
}

func (c *console) draw() {
	c.mu.Lock()
	defer c.mu.Unlock()
	fmt.Fprintf(c.stderr, "%s%d files, %.1f MiB", eraseLine, c.files, float64(c.hashed.Load())/(1<<20))
	c.progress = true
}

func (c *console) eraseLocked() {
	if c.progress {
		fmt.Fprint(c.stderr, eraseLine)
		c.progress = false
	}
}

// byteCounter is a Writer that only counts.
type byteCounter struct{ atomic.Int64 }

func (b *byteCounter) Write(p []byte) (int, error) {
	b.Add(int64(len(p)))
	return len(p), nil
}
