//go:build unix

package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	runMain = "PIPELINE_RUN_MAIN"
	notice  = "pipeline: finishing the lines already read; press Ctrl-C again to abort\n"
	// Only a failing test uses up its patience.
	patience = time.Minute
)

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv(runMain) != "" {
		main()
	}
	if signal.Ignored(os.Interrupt) {
		// A shell's background job ignores Ctrl-C. Its children do too, unless it catches the signal.
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	m.Run()
}

// A program is a child process whose standard input stays open until the test closes it.
type program struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr *bufio.Reader
}

func start(t *testing.T, input string, args ...string) *program {
	self, err := os.Executable()
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Env = append(os.Environ(), runMain+"=1", "GORACE=atexit_sleep_ms=0")
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	stderr, err := cmd.StderrPipe()
	require.NoError(t, err)
	_, err = io.WriteString(stdin, input)
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	return &program{t, cmd, stdin, bufio.NewReader(stdout), bufio.NewReader(stderr)}
}

// await returns once the program has written something, and leaves that to be read.
func (p *program) await(output *bufio.Reader) {
	_, err := output.Peek(1)
	require.NoError(p.t, err)
}

func (p *program) ctrlC() { require.NoError(p.t, p.cmd.Process.Signal(os.Interrupt)) }

func (p *program) outcome() outcome {
	stdout, err := io.ReadAll(p.stdout)
	require.NoError(p.t, err)
	stderr, err := io.ReadAll(p.stderr)
	require.NoError(p.t, err)
	_ = p.cmd.Wait() // The status says how it went.
	return outcome{string(stdout), string(stderr), p.cmd.ProcessState.ExitCode()}
}

func TestProgramReadsStandardInputOrAFileAndShowsNoProgressOnAPipe(t *testing.T) {
	input, want := strings.Repeat("abc\n", 12), outcome{stdout: abcRecords(12)}
	for _, args := range [][]string{nil, {"-"}} {
		p := start(t, input, args...)
		require.NoError(t, p.stdin.Close())
		assert.Equal(t, want, p.outcome())
	}
	path := filepath.Join(t.TempDir(), "input.txt")
	require.NoError(t, os.WriteFile(path, []byte(input), 0o644))
	assert.Equal(t, want, start(t, "", path).outcome())
}

func TestProgramQuotesTheNameOfAFileThatItCannotRead(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("dir\x1b[2J", 0o755))
	for name, message := range map[string]string{
		"gone\x1b[2J": `open "gone\x1b[2J": no such file or directory`,
		"dir\x1b[2J":  `read "dir\x1b[2J": is a directory`,
	} {
		assert.Equal(t, outcome{"", "pipeline: " + message + "\n", 1}, start(t, "", name).outcome())
	}
}

func TestProgramStatesItsLimitWhenTheArgumentsAreWrong(t *testing.T) {
	for _, args := range [][]string{{"-rate", "0"}, {"-batch", "-1"}, {"a", "b"}} {
		got := start(t, "", args...).outcome()
		assert.Equal(t, 2, got.status)
		assert.Contains(t, got.stderr, "A line may have up to 65536 bytes.")
	}
}

func TestCtrlCFinishesTheLinesReadWhileStandardInputIsBlocked(t *testing.T) {
	p := start(t, strings.Repeat("abc\n", 40)+"half a li", "-rate", "100", "-batch", "1")
	p.await(p.stdout)
	p.ctrlC()
	assert.Equal(t, outcome{abcRecords(40), notice + "pipeline: interrupted after line 40\n", 130}, p.outcome())
}

func TestSecondCtrlCAborts(t *testing.T) {
	p := start(t, strings.Repeat("abc\n", 200), "-rate", "1", "-batch", "1") // Finishing would outlast the patience.
	p.await(p.stdout)
	p.ctrlC()
	p.await(p.stderr)
	p.ctrlC()

	got := p.outcome()
	assert.Equal(t, "signal: interrupt", p.cmd.ProcessState.String())
	assert.Equal(t, notice, got.stderr)
	assert.Equal(t, abcRecords(strings.Count(got.stdout, "\n")), got.stdout)
}
