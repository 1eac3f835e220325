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
	cmd.Env = append(os.Environ(), runMainVar+"=1", "TMPDIR="+dir)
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

func TestEveryJobSurvivesAKilledProcess(t *testing.T) {
	t.Parallel()
	const total = 90
	q := newTestQueue(t, minAckWait)
	args := []string{"-url", q.url, "-workers", "2"}
	victim, survivors := start(t, args...), []*process{start(t, args...), start(t, args...)}
	await(t, "all three to fetch", func() bool { return q.source().CachedInfo().NumWaiting == 3 })
	require.NoError(t, publishJobs(t.Context(), q.js, total, 200*time.Millisecond))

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
	require.NoError(t, publishJobs(t.Context(), q.js, total, time.Second))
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
		"-workers": "0", "-queue": "-1", "-publish": "-1",
		"-ack-wait": "10ms", "-job-time": "-1s", "-retry": "-1s", "-grace": "-1s",
	} {
		p := start(t, "-port", "-1", name, value)
		await(t, "an error that names "+name, func() bool {
			return regexp.MustCompile(`exiting err=.*` + name).MatchString(p.log())
		})
		assert.EqualError(t, p.Wait(), "exit status 1")
	}
}
