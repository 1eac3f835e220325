// Du prints the disk space that a directory tree takes, in KiB.
//
//	go run ./examples/du [-d DEPTH] [DIR]
//
// Each directory is a task that waits for the tasks of its subdirectories, and
// the pool has two workers. That does not deadlock, because a task that waits
// with its own context lends its worker to the task that it waits for.
//
// The figures are those of du -k -H -l -d DEPTH DIR: a symbolic link is followed
// only if it is DIR, and a file counts under each of its hard links.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"unicode"

	"github.com/executor/executor"
)

const workers = 2

func main() {
	depth := flag.Uint("d", 1, "list directories down to this `depth`; 0 prints only the total")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: du [-d DEPTH] [DIR]\nPrints the KiB on disk under DIR (default .).")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() > 1 {
		flag.Usage()
		os.Exit(2)
	}
	dir := append(flag.Args(), ".")[0]

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, dir, *depth)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "du:", strings.ReplaceAll(err.Error(), "\n", "\ndu: "))
		os.Exit(1)
	}
}

// run prints the sizes of what it could read, and returns the errors for the rest.
func run(ctx context.Context, out io.Writer, dir string, depth uint) error {
	info, err := os.Stat(dir)
	if err != nil {
		return describe(err)
	}
	pool, err := executor.NewFixed(workers)
	if err != nil {
		return err
	}
	defer pool.Close()

	root, err := measurer{pool, depth}.submit(ctx, dir, info, 0)
	if err != nil {
		return err
	}
	total, err := root.Get(ctx)
	if err != nil {
		return err
	}
	_, err = io.WriteString(out, strings.Join(total.lines, ""))
	return errors.Join(append(total.unreadable, err)...)
}

// usage is what a directory's task reports to its parent.
type usage struct {
	bytes      int64
	lines      []string
	unreadable []error
}

type measurer struct {
	pool      *executor.Pool
	listDepth uint
}

func (m measurer) submit(ctx context.Context, path string, info fs.FileInfo, depth uint) (*executor.Future[usage], error) {
	return executor.Submit(ctx, m.pool, func(ctx context.Context) (usage, error) {
		total := usage{bytes: diskBytes(info)}
		if info.IsDir() {
			if err := m.addEntries(ctx, &total, path, depth); err != nil {
				return usage{}, err
			}
		}
		if depth <= m.listDepth {
			total.lines = append(total.lines, fmt.Sprintf("%d\t%s\n", (total.bytes+1023)/1024, printable(path)))
		}
		return total, nil
	})
}

func (m measurer) addEntries(ctx context.Context, total *usage, dir string, depth uint) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		total.unreadable = append(total.unreadable, describe(err))
	}
	var children []*executor.Future[usage]
	for _, entry := range entries {
		info, err := entry.Info()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			total.unreadable = append(total.unreadable, describe(err))
		case info.IsDir():
			child, err := m.submit(ctx, strings.TrimSuffix(dir, "/")+"/"+entry.Name(), info, depth+1)
			if err != nil {
				return err
			}
			children = append(children, child)
		default:
			total.bytes += diskBytes(info)
		}
	}
	for _, child := range children {
		// ctx is this task's own, so Get runs the child here if no worker has started it.
		sub, err := child.Get(ctx)
		if err != nil {
			return err
		}
		total.bytes += sub.bytes
		total.lines = append(total.lines, sub.lines...)
		total.unreadable = append(total.unreadable, sub.unreadable...)
	}
	return nil
}

// printable quotes a text that would break its line or send commands to the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

func describe(err error) error { return errors.New(printable(err.Error())) }
