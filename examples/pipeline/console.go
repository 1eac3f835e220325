package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"sync"
)

const eraseLine = "\r\x1b[K"

// A console writes records and messages, and may keep a progress line below them.
type console struct {
	stdout, stderr io.Writer
	showsProgress  bool
	lastLine       int // Only the pipeline's loop changes this.

	mu       sync.Mutex // guards stderr and progress, but not stdout, which may block when Ctrl-C comes
	progress bool       // the progress line is on the screen
}

func isTerminal(f *os.File) bool {
	info, err := f.Stat()
	return err == nil && info.Mode()&fs.ModeCharDevice != 0
}

// write sends a batch to stdout in one piece.
func (c *console) write(batch []record) error {
	text, err := jsonLines(batch)
	if err != nil {
		return err
	}
	c.eraseProgress()
	if _, err := c.stdout.Write(text); err != nil {
		return err
	}
	c.lastLine = batch[len(batch)-1].Number
	c.drawProgress()
	return nil
}

// JSON leaves these control characters as they are, and a terminal may obey them.
var highControls = regexp.MustCompile(`[\x7f-\x9f]`)

func jsonLines(batch []record) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	for _, r := range batch {
		if err := encoder.Encode(r); err != nil {
			return nil, err
		}
	}
	return highControls.ReplaceAllFunc(text.Bytes(), func(control []byte) []byte {
		return fmt.Appendf(nil, `\u%04x`, bytes.Runes(control)[0])
	}), nil
}

func (c *console) report(err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		// The name is quoted so that it cannot send commands to the terminal.
		err = fmt.Errorf("%s %q: %w", pathErr.Op, pathErr.Path, pathErr.Err)
	}
	c.say(err.Error())
}

func (c *console) say(message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLocked()
	fmt.Fprintln(c.stderr, "pipeline:", message)
}

func (c *console) drawProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.showsProgress {
		fmt.Fprintf(c.stderr, "done up to line %d", c.lastLine)
		c.progress = true
	}
}

func (c *console) eraseProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.eraseLocked()
}

func (c *console) eraseLocked() {
	if c.progress {
		fmt.Fprint(c.stderr, eraseLine)
		c.progress = false
	}
}
