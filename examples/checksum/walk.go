package main

import (
	"context"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strings"
)

// walk yields the regular files under root in byte order of their paths, and
// each directory that cannot be listed, with its error. It holds only the
// listings of the directories that it is inside.
//
// filepath.WalkDir would put a/b before a.txt, clean the paths, and stop at a root that is a link.
func walk(ctx context.Context, root string) iter.Seq[file] {
	return func(yield func(file) bool) {
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			yield(file{path: root, err: err})
			return
		}
		walkDir(ctx, root, yield)
	}
}

func walkDir(ctx context.Context, dir string, yield func(file) bool) (more bool) {
	entries, err := os.ReadDir(dir)
	if err != nil && !yield(file{path: dir, err: err}) {
		return false
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(sortKey(a), sortKey(b)) })
	prefix := strings.TrimSuffix(dir, "/") + "/"
	for _, entry := range entries {
		path := prefix + entry.Name()
		switch {
		case ctx.Err() != nil,
			entry.IsDir() && !walkDir(ctx, path, yield),
			entry.Type().IsRegular() && !yield(file{path: path}):
			return false
		}
	}
	return true
}

// sortKey places a directory where the paths inside it belong.
func sortKey(entry fs.DirEntry) string {
	if entry.IsDir() {
		return entry.Name() + "/"
	}
	return entry.Name()
}
