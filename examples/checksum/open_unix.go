//go:build unix

package main

import (
	"os"
	"syscall"
)

// A pipe may have replaced a file since the walk saw it, and a plain open would wait for its writer.
const openFlags = os.O_RDONLY | syscall.O_NONBLOCK
