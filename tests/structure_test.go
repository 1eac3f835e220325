package tests

import (
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// helperFiles are the layer above the pool, which may use it only through a narrow seam.
var helperFiles = []string{"future.go", "group.go", "keyed.go", "map.go", "schedule.go"}

var positions = token.NewFileSet()

// librarySource parses the files that match the patterns, apart from tests.
func librarySource(t *testing.T, patterns ...string) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	for _, pattern := range patterns {
		for _, name := range glob(t, pattern) {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(positions, name, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files[name] = file
		}
	}
	return files
}

func glob(t *testing.T, pattern string) []string {
	t.Helper()
	names, err := filepath.Glob(pattern)
	if err != nil || len(names) == 0 {
		t.Fatalf("found no %s: %v", pattern, err)
	}
	return names
}

func TestRootHasFewFiles(t *testing.T) {
	if names := glob(t, "../*.go"); len(names) > 24 {
		t.Errorf("the root has %d Go files, want at most 24: %v", len(names), names)
	}
}

// checkRoot type-checks the root package, which tells a field or method from another of the same name.
func checkRoot(t *testing.T) (*types.Package, map[*ast.Ident]types.Object) {
	t.Helper()
	listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-export", "-f", "{{.ImportPath}}={{.Export}}", "..").Output()
	if err != nil {
		t.Fatalf("listing the root's dependencies: %v", err)
	}
	compiled := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		compiled[path] = file
	}
	config := types.Config{Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[path])
	})}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	root, err := config.Check("executor", positions, slices.Collect(maps.Values(librarySource(t, "../*.go"))), info)
	if err != nil {
		t.Fatal(err)
	}
	return root, info.Uses
}

func TestHelpersAndThePoolMeetAtANarrowSeam(t *testing.T) {
	for _, name := range helperFiles {
		glob(t, "../"+name)
	}
	inHelper := func(pos token.Pos) bool {
		return slices.Contains(helperFiles, filepath.Base(positions.Position(pos).Filename))
	}
	root, uses := checkRoot(t)
	seam := map[token.Pos]string{}
	for use, object := range uses {
		switch {
		case object.Pkg() != root || inHelper(use.Pos()) == inHelper(object.Pos()):
		case inHelper(object.Pos()):
			t.Errorf("%v: the pool uses %s, which belongs to a helper", positions.Position(use.Pos()), object.Name())
		case !object.Exported():
			seam[object.Pos()] = object.Name()
		}
	}
	if names := slices.Sorted(maps.Values(seam)); len(names) == 0 || len(names) > 20 {
		t.Errorf("the helpers use %d private names of the pool, want 1 to 20: %v", len(names), names)
	}
}

// A goroutine that yields goes behind every other that can run, which takes milliseconds in a busy process.
// Only ShutdownNow has to wait for another goroutine's turn.
func TestNothingYieldsItsProcessor(t *testing.T) {
	for _, file := range librarySource(t, "../*.go", "../stream/*.go", "../internal/*/*.go") {
		ast.Inspect(file, func(n ast.Node) bool {
			switch n := n.(type) {
			case *ast.File:
				return n.Name.Name != "jitter"
			case *ast.FuncDecl:
				return n.Name.Name != "takeAllLocked"
			case *ast.Ident:
				if n.Name == "Gosched" {
					t.Errorf("%v: the library yields", positions.Position(n.Pos()))
				}
			}
			return true
		})
	}
}
