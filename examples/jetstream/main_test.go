package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const runMainVar = "JETSTREAM_TEST_RUN_MAIN"

// TestMain lets the test binary stand in for the program.
func TestMain(m *testing.M) {
	if os.Getenv(runMainVar) != "" {
		main()
		return
	}
	m.Run()
}

type process struct {
	*exec.Cmd
	t       *testing.T
	logPath string
}

func start(t *testing.T, args ...string) *process {
	t.Helper()
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()

	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), runMainVar+"=1", "TMPDIR="+dir, "GORACE=atexit_sleep_ms=0")
	cmd.Stderr = log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return &process{Cmd: cmd, t: t, logPath: log.Name()}
}

func (p *process) log() string {
	p.t.Helper()
	log, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	return string(log)
}

// jobs lists the jobs for which the process has logged event.
func (p *process) jobs(event string) (ids []int) {
	p.t.Helper()
	for _, match := range regexp.MustCompile(event+` job=(\d+)\n`).FindAllStringSubmatch(p.log(), -1) {
		id, err := strconv.Atoi(match[1])
		require.NoError(p.t, err)
		ids = append(ids, id)
	}
	return ids
}

func (p *process) terminate() {
	p.t.Helper()
	require.NoError(p.t, p.Process.Signal(syscall.SIGTERM))
	require.NoError(p.t, p.Wait(), p.log())
}

// awaitFailure waits for the process to exit with an error that matches pattern.
func (p *process) awaitFailure(pattern string) {
	p.t.Helper()
	exiting := regexp.MustCompile(`exiting err=.*` + pattern)
	await(p.t, "an exit with "+pattern, func() bool { return exiting.MatchString(p.log()) })
	assert.EqualError(p.t, p.Wait(), "exit status 1")
}

func TestSubjectsStayInOrderThroughFailuresAndRestarts(t *testing.T) {
	t.Parallel()
	const total, subjects = 120, 3
	q := newTestQueue(t, never)
	require.NoError(t, publishJobs(t.Context(), q.js, total, subjects, job{Time: 5 * time.Millisecond, FailRate: 0.3}))

	var finished []int
	for _, left := range []int{90, 50, 0} {
		p := start(t, "-url", q.url, "-queue", "8", "-retry", "5ms")
		await(t, "some jobs to finish", func() bool { return q.stored() <= left })
		p.terminate()
		finished = append(finished, p.jobs("finished")...)
	}

	require.Len(t, finished, total)
	var last [subjects]int
	for _, id := range finished {
		require.Greater(t, id, last[id%subjects], "in %v", finished)
		last[id%subjects] = id
	}
}

func TestEveryJobSurvivesAKilledProcess(t *testing.T) {
	t.Parallel()
	const total = 60
	q := newTestQueue(t, minAckWait)
	args := []string{"-url", q.url, "-workers", "2"}
	victim, survivors := start(t, args...), []*process{start(t, args...), start(t, args...)}
	q.awaitFetches(3)
	q.publishJobs(total, job{Time: 100 * time.Millisecond})

	await(t, "the victim to finish a job", func() bool { return len(victim.jobs("finished")) > 0 })
	require.NoError(t, victim.Process.Kill())
	require.ErrorContains(t, victim.Wait(), "killed")

	q.awaitEmpty()
	finished := victim.jobs("finished")
	for _, survivor := range survivors {
		survivor.terminate()
		finished = append(finished, survivor.jobs("finished")...)
	}
	slices.Sort(finished)
	assert.Len(t, slices.Compact(finished), total)
	assert.Greater(t, q.deliveries(), total, "the victim held no job when it died")
}

func TestSIGTERMHandsTheBacklogToAnotherProcess(t *testing.T) {
	t.Parallel()
	const total = 4
	q := newTestQueue(t, never)
	q.publishJobs(total, job{Time: 500 * time.Millisecond})
	leaving := start(t, "-url", q.url, "-workers", "1", "-retry", never.String())
	await(t, "a job to start", func() bool { return len(leaving.jobs("started")) > 0 })

	leaving.terminate()
	assert.Equal(t, leaving.jobs("started"), leaving.jobs("finished"))
	other := start(t, "-url", q.url)
	q.awaitEmpty()
	other.terminate()

	assert.NotEmpty(t, other.jobs("finished"))
	assert.ElementsMatch(t, []int{1, 2, 3, 4}, append(leaving.jobs("finished"), other.jobs("finished")...))
}

func TestEmbedsAServerOnLoopbackByDefault(t *testing.T) {
	t.Parallel()
	p := start(t, "-port", "-1", "-publish", "3", "-job-time", "1ms")

	await(t, "the jobs to finish", func() bool { return len(p.jobs("finished")) == 3 })
	p.terminate()

	assert.Contains(t, p.log(), "serving url=nats://127.0.0.1:")
}

func TestBadFlagsAreNamed(t *testing.T) {
	t.Parallel()
	for name, value := range map[string]string{
		"-workers": "0", "-queue": "0", "-subjects": "0", "-fail-rate": "NaN", "-publish": "-1",
		"-ack-wait": "10ms", "-job-time": "-1s", "-retry": "-1s", "-grace": "-1s",
	} {
		p := start(t, "-port", "-1", name, value)
		p.awaitFailure(name)
	}
}
