//go:build unix

package main

import (
	"io/fs"
	"syscall"
)

// diskBytes counts allocated blocks, so a sparse file is small and a short one is a whole block.
func diskBytes(info fs.FileInfo) int64 { return info.Sys().(*syscall.Stat_t).Blocks * 512 }
