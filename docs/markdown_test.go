package docs_test

import (
	"fmt"
	"go/build"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSnippetsAreCompiledAndLinksResolve(t *testing.T) {
	repo := loadTree(t, os.DirFS(".."))
	require.Contains(t, repo.pages, "docs/recipes.md")
	for _, problem := range repo.problems() {
		t.Error(problem)
	}
}

func TestMarkdownCheckFindsEachKindOfProblem(t *testing.T) {
	file := func(lines ...string) *fstest.MapFile {
		return &fstest.MapFile{Data: []byte(strings.Join(lines, "\n"))}
	}
	repo := loadTree(t, fstest.MapFS{
		"a.go":          file("package a", "func f() {", "\tone()", "", "\ttwo()", "\tthree()", "}"),
		"ignored.go":    file("//go:build ignore", "", "package a", "var ignored int"),
		"testdata/b.go": file("package b", "var data int"),
		"docs/good.md": file(
			"# The `Get` call, again", "# Twice", "# Twice",
			"  ```go", "  one()", "  two()", "  ```",
			"```text", "[no link](nowhere)", "```", "`Submit[T](ctx)`",
			"[a](../a.go#L2) [b](#the-get-call-again) [c](good.md#twice-1) [d](https://example.com/x) [e](../docs/)"),
		"bad.md": file(
			"```go", "one()", "three()", "```",
			"```go", "ne()", "```",
			"```go", "var ignored int", "```",
			"```go", "var data int", "```",
			"[a](gone.md) ![b](gone.svg \"title\") [c](docs/good.md#gone)",
			"[d]: gone.txt",
			`<img src="gone.png">`,
			"```go"),
	})

	assert.ElementsMatch(t, []string{
		"bad.md:1: no compiled Go file has these lines",
		"bad.md:5: no compiled Go file has these lines",
		"bad.md:8: no compiled Go file has these lines",
		"bad.md:11: no compiled Go file has these lines",
		"bad.md:14: broken link to gone.md",
		"bad.md:14: broken link to gone.svg",
		"bad.md:14: broken link to docs/good.md#gone",
		"bad.md:15: broken link to gone.txt",
		"bad.md:16: broken link to gone.png",
		"bad.md:17: code block is never closed",
	}, repo.problems())
}

// A tree is a repository's Markdown pages and the Go code they may quote.
type tree struct {
	files   fs.FS
	pages   map[string]page
	sources []string // normalized
}

func loadTree(t *testing.T, files fs.FS) tree {
	t.Helper()
	repo := tree{files: files, pages: map[string]page{}}
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if name == ".git" && entry.IsDir() || name == ".ci/tools" {
			return fs.SkipDir
		}
		isPage := path.Ext(name) == ".md"
		if entry.IsDir() || !isPage && !isCompiled(files, name) {
			return nil
		}
		text, err := fs.ReadFile(files, name)
		if isPage {
			repo.pages[name] = parsePage(string(text))
		} else {
			repo.sources = append(repo.sources, normalize(string(text)))
		}
		return err
	})
	require.NoError(t, err)
	return repo
}

var skippedByGo = regexp.MustCompile(`(^|/)(testdata/|[._])`)

// isCompiled reports whether go test ./... builds the file, in whichever module it is.
func isCompiled(files fs.FS, name string) bool {
	if path.Ext(name) != ".go" || skippedByGo.MatchString(name) {
		return false
	}
	target := build.Default
	target.JoinPath = path.Join
	target.OpenFile = func(name string) (io.ReadCloser, error) { return files.Open(name) }
	matches, err := target.MatchFile(path.Split(name))
	return matches && err == nil
}

// normalize drops blank lines and indentation, and puts a newline at both ends
// of every line, so that a substring of the result is a run of whole lines.
func normalize(code string) string {
	var out strings.Builder
	out.WriteString("\n")
	for line := range strings.Lines(code) {
		if line = strings.TrimSpace(line); line != "" {
			out.WriteString(line + "\n")
		}
	}
	return out.String()
}

func (r tree) problems() (found []string) {
	for name, p := range r.pages {
		report := func(line int, what string) { found = append(found, fmt.Sprintf("%s:%d: %s", name, line, what)) }
		for _, snippet := range p.snippets {
			code := normalize(snippet.text)
			if !slices.ContainsFunc(r.sources, func(source string) bool { return strings.Contains(source, code) }) {
				report(snippet.line, "no compiled Go file has these lines")
			}
		}
		for _, link := range p.links {
			if !r.resolves(name, link.text) {
				report(link.line, "broken link to "+link.text)
			}
		}
		if p.unclosedBlock != 0 {
			report(p.unclosedBlock, "code block is never closed")
		}
	}
	slices.Sort(found)
	return found
}

// resolves reports whether a link on page from leads somewhere. It trusts absolute URLs.
func (r tree) resolves(from, link string) bool {
	u, err := url.Parse(link)
	if err != nil || u.IsAbs() {
		return err == nil
	}
	target := from
	if u.Path != "" {
		target = path.Join(path.Dir(from), u.Path)
	}
	if p, ok := r.pages[target]; ok && u.Fragment != "" {
		return slices.Contains(p.anchors, u.Fragment)
	}
	_, err = fs.Stat(r.files, target)
	return err == nil
}

type excerpt struct {
	line int
	text string
}

type page struct {
	snippets, links []excerpt
	anchors         []string
	unclosedBlock   int // its first line, or 0
}

var (
	fencePattern   = regexp.MustCompile("^\\s*(```+|~~~+)\\s*(\\w*)")
	headingPattern = regexp.MustCompile(`^#+\s+(.*\S)`)
	codeSpan       = regexp.MustCompile("`[^`]*`")
	linkPattern    = regexp.MustCompile(`(?:\]\(|^\[[^\]^]+\]:\s+|\b(?:src|srcset|href)=")([^\s)"]+)`)
	notInAnchor    = regexp.MustCompile(`[^\pL\pN _-]`)
)

func parsePage(text string) (p page) {
	var fence, language string
	var block excerpt
	headings := map[string]int{}
	for i, line := range strings.Split(text, "\n") {
		marks := fencePattern.FindStringSubmatch(line)
		switch {
		case fence == "" && marks != nil:
			fence, language, block = marks[1], marks[2], excerpt{line: i + 1}
		case fence == "":
			for _, link := range linkPattern.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, ""), -1) {
				p.links = append(p.links, excerpt{i + 1, link[1]})
			}
			if heading := headingPattern.FindStringSubmatch(line); heading != nil {
				p.anchors = append(p.anchors, anchor(heading[1], headings))
			}
		case marks != nil && strings.HasPrefix(marks[1], fence):
			if language == "go" || language == "golang" {
				p.snippets = append(p.snippets, block)
			}
			fence = ""
		default:
			block.text += line + "\n"
		}
	}
	if fence != "" {
		p.unclosedBlock = block.line
	}
	return p
}

// anchor names a heading as GitHub does, numbering those it has seen before.
func anchor(heading string, seen map[string]int) string {
	name := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
	if seen[name]++; seen[name] > 1 {
		return fmt.Sprintf("%s-%d", name, seen[name]-1)
	}
	return name
}
