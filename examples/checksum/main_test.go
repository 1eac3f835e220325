package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

// abc starts the line for a file that holds "abc": the digest is the one in FIPS 180.
const abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  "

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// enterTree changes to a new directory in which each of the paths holds "abc".
func enterTree(t *testing.T, paths ...string) {
	t.Chdir(t.TempDir())
	for _, path := range paths {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte("abc"), 0o644))
	}
}

// enterLongTree makes more files than the window, then the given ones, which
// are therefore listed but not yet opened when the first line is printed.
func enterLongTree(t *testing.T, last ...string) (leadingLines string) {
	var paths []string
	for i := range window + 2 {
		paths = append(paths, fmt.Sprintf("%04d", i))
		leadingLines += abc + "./" + paths[i] + "\n"
	}
	enterTree(t, append(paths, last...)...)
	return leadingLines
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

type outcome struct {
	stdout, stderr string
	status         int
}

// checksum runs the program, and calls atFirstLine as that line is printed.
func checksum(ctx context.Context, dir string, atFirstLine ...func()) outcome {
	var stdout, stderr strings.Builder
	status := run(ctx, dir, &console{stderr: &stderr, stdout: writerFunc(func(p []byte) (int, error) {
		for _, fn := range atFirstLine {
			fn()
		}
		atFirstLine = nil
		return stdout.Write(p)
	})})
	return outcome{stdout.String(), stderr.String(), status}
}

func TestPrintsInByteOrderOfPaths(t *testing.T) {
	enterTree(t, "a0", "a/c/d", "a/b", "a.txt", "Z", ".hidden")
	want := abc + "./.hidden\n" + abc + "./Z\n" + abc + "./a.txt\n" + abc + "./a/b\n" + abc + "./a/c/d\n" + abc + "./a0\n"
	assert.Equal(t, outcome{stdout: want}, checksum(t.Context(), "."))
}

func TestKeepsTheArgumentAsTyped(t *testing.T) {
	enterTree(t, "d/f")
	for arg, path := range map[string]string{"d": "d/f", "d/": "d/f", "./d/../d": "./d/../d/f", "d/f": "d/f"} {
		assert.Equal(t, outcome{stdout: abc + path + "\n"}, checksum(t.Context(), arg))
	}
}

func TestMissingDirectoryFails(t *testing.T) {
	enterTree(t)
	got := checksum(t.Context(), "gone\x1b[2J")
	assert.Equal(t, 1, got.status)
	assert.Empty(t, got.stdout)
	assert.Contains(t, got.stderr, `"gone\x1b[2J"`)
}

func TestUnreadableEntriesAreReportedAndTheRestPrinted(t *testing.T) {
	leading := enterLongTree(t, "x", "y/f", "z")
	got := checksum(t.Context(), ".", func() {
		require.NoError(t, errors.Join(os.Remove("x"), os.RemoveAll("y")))
	})
	assert.Equal(t, 1, got.status)
	assert.Equal(t, leading+abc+"./z\n", got.stdout)
	assert.Regexp(t, `^checksum: open "./x": .+\nchecksum: open "./y": .+\n$`, got.stderr)
}

func TestInterruptLeavesWholeLines(t *testing.T) {
	all := enterLongTree(t)
	ctx, interrupt := context.WithCancel(t.Context())
	got := checksum(ctx, ".", interrupt)
	assert.Equal(t, 130, got.status)
	assert.Equal(t, "checksum: interrupted\n", got.stderr)
	assert.Less(t, len(got.stdout), len(all))
	assert.Equal(t, all[:len(got.stdout)], got.stdout)
	assert.True(t, strings.HasSuffix(got.stdout, "\n"))
}

func TestFailedWriteEndsTheRun(t *testing.T) {
	enterTree(t, "a", "b")
	var stderr strings.Builder
	full := writerFunc(func([]byte) (int, error) { return 0, errors.New("disk full") })
	assert.Equal(t, 1, run(t.Context(), ".", &console{stdout: full, stderr: &stderr}))
	assert.Equal(t, "checksum: disk full\n", stderr.String())
}

func TestProgressShowsOnlyOnATerminal(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "first\nsecond\n",
		true: "first\n" + eraseLine + "1 files, 1.5 MiB" + eraseLine +
			"second\n" + eraseLine + "2 files, 1.5 MiB" + eraseLine,
	} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			con := &console{stdout: &screen, stderr: &screen, stdoutIsTerminal: terminal, stderrIsTerminal: terminal}
			stop := con.showProgress()
			_, err := con.hashed.Write(make([]byte, 3<<19))
			require.NoError(t, err)
			for _, line := range []string{"first\n", "second\n"} {
				require.NoError(t, con.print(line))
				time.Sleep(progressInterval + time.Millisecond)
			}
			stop()
			assert.Equal(t, want, screen.String())
		})
	}
}
