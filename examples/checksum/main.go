// Checksum hashes the files under a directory in parallel and prints what
// sha256sum prints for them, in path order.
//
//	go run ./examples/checksum [DIR]
//
// DIR defaults to the current directory. The output is that of
//
//	find -H DIR -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum
//
// so DIR may be a symbolic link, while links, pipes and devices below it are
// left out. The exit status is 1 if anything could not be read, and 130 after Ctrl-C.
package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"runtime"
	"strings"

	"github.com/executor/executor"
)

// window is how far hashing may run ahead of printing. It bounds the memory,
// and keeps the other workers busy while one is on a large file.
const window = 256

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: checksum [DIR]\nPrints the SHA-256 of each regular file under DIR (default .), in path order.")
	}
	flag.Parse()
	dir := "."
	if flag.NArg() == 1 {
		dir = flag.Arg(0)
	} else if flag.NArg() > 1 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	context.AfterFunc(ctx, stop) // a second Ctrl-C kills
	os.Exit(run(ctx, dir, &console{
		stdout: os.Stdout, stdoutIsTerminal: isTerminal(os.Stdout),
		stderr: os.Stderr, stderrIsTerminal: isTerminal(os.Stderr),
	}))
}

// run returns the exit status.
func run(ctx context.Context, dir string, con *console) int {
	defer con.showProgress()()
	unreadable, err := printSums(ctx, dir, con)
	switch {
	case errors.Is(err, context.Canceled):
		con.report(errors.New("interrupted"))
		return 130
	case err != nil:
		con.report(err)
		return 1
	case unreadable > 0:
		return 1
	}
	return 0
}

// file carries its own error, because one returned to Map would end the
// sequence, and an unreadable file should not stop the others.
type file struct {
	path string
	sum  []byte
	err  error
}

func printSums(ctx context.Context, dir string, con *console) (unreadable int, err error) {
	workers := runtime.GOMAXPROCS(0)
	pool, err := executor.New(workers, workers, executor.WithQueue(executor.NewBoundedQueue(window)))
	if err != nil {
		return 0, err
	}
	defer pool.Close()

	hash := func(ctx context.Context, f file) (file, error) {
		if f.err == nil {
			f.sum, f.err = hashFile(ctx, f.path, &con.hashed)
		}
		return f, ctx.Err()
	}
	for f, err := range executor.Map(ctx, pool, walk(ctx, dir), window, hash) {
		if err != nil {
			return unreadable, err
		}
		if f.err != nil {
			unreadable++
			con.report(f.err)
		} else if err := con.print(sumLine(f)); err != nil {
			return unreadable, err
		}
	}
	return unreadable, ctx.Err()
}

var errNotRegular = errors.New("not a regular file")

func hashFile(ctx context.Context, path string, progress io.Writer) ([]byte, error) {
	f, err := os.OpenFile(path, openFlags, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, &fs.PathError{Op: "read", Path: path, Err: errNotRegular}
	}

	// Closing the file ends the copy, however much of it is left.
	defer context.AfterFunc(ctx, func() { f.Close() })()
	digest := sha256.New()
	if _, err := io.Copy(io.MultiWriter(digest, progress), f); err != nil {
		return nil, err
	}
	return digest.Sum(nil), nil
}

var nameEscaper = strings.NewReplacer(`\`, `\\`, "\n", `\n`, "\r", `\r`)

// sumLine follows GNU sha256sum, which marks an escaped name with a backslash at the start of the line.
func sumLine(f file) string {
	name, mark := nameEscaper.Replace(f.path), ""
	if name != f.path {
		mark = `\`
	}
	return fmt.Sprintf("%s%x  %s\n", mark, f.sum, name)
}
