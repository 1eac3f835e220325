//go:build !unix

package main

import "io/fs"

// diskBytes is the file's length, since FileInfo has no block count on this system.
func diskBytes(info fs.FileInfo) int64 { return info.Size() }
