package main

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// roleVariable makes the test binary act as a server, so that tests reach the real program
// through its flags, sockets and signals, built with the race detector when they are.
const roleVariable = "HTTPSERVER_TEST_ROLE"

func TestMain(m *testing.M) {
	switch os.Getenv(roleVariable) {
	case "pool":
		main()
	case "no pool":
		serveWithoutPool()
	default:
		m.Run()
	}
}

// patience is how long a test waits for what must happen. Only a failing test uses it up.
const patience = time.Minute

// eventually retries check until its assertions hold.
func eventually(t *testing.T, check func(c *assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, check, patience, 10*time.Millisecond)
}

// A process is a child that is killed when its test ends.
type process struct {
	cmd    *exec.Cmd
	url    string
	exited chan struct{}

	mu     sync.Mutex
	stderr bytes.Buffer
}

func startProcess(t *testing.T, env []string, program string, args ...string) *process {
	t.Helper()
	p := &process{cmd: exec.CommandContext(t.Context(), program, args...), exited: make(chan struct{})}
	p.cmd.Env = append(os.Environ(), env...)
	p.cmd.Stderr = p
	require.NoError(t, p.cmd.Start())
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // exitCode reports the outcome
	}()
	t.Cleanup(func() {
		<-p.exited
		assert.NotContains(t, p.log(), "DATA RACE")
		if t.Failed() {
			t.Logf("%s logged:\n%s", program, p.log())
		}
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.Write(b)
}

func (p *process) log() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stderr.String()
}

var listeningOn = regexp.MustCompile(`(?i)listening.*(127\.0\.0\.1:[1-9]\d*)\s`)

// listening waits until the process has logged the port that the system gave it.
func (p *process) listening(t *testing.T) *process {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { assert.Regexp(c, listeningOn, p.log()) })
	p.url = "http://" + listeningOn.FindStringSubmatch(p.log())[1]
	return p
}

func (p *process) exitCode(t *testing.T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		require.FailNow(t, "the process did not exit")
	}
	return p.cmd.ProcessState.ExitCode()
}

func launch(t *testing.T, role string, flags ...string) *process {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	// One processor for the server leaves the others to its clients.
	env := []string{roleVariable + "=" + role, "GOMAXPROCS=1"}
	return startProcess(t, env, self, append([]string{"-addr=127.0.0.1:0", "-timeout=24h"}, flags...)...)
}

func startServer(t *testing.T, flags ...string) *process {
	t.Helper()
	return launch(t, "pool", flags...).listening(t)
}

// Without keep-alives there are no spare connections for a draining server to wait for.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * patience}

type reply struct {
	status     int
	retryAfter string
	body       string
	err        error
}

var (
	shed        = reply{status: http.StatusServiceUnavailable, retryAfter: "1", body: "no capacity; try again later\n"}
	timedOut    = reply{status: http.StatusGatewayTimeout, body: "not done in time\n"}
	quickAnswer = reply{status: http.StatusOK, body: "25\n"}
)

const (
	quick   = "/primes?below=100"
	endless = "/primes?below=1000000000" // hours of work
)

func (p *process) do(ctx context.Context, method, path string) reply {
	req, err := http.NewRequestWithContext(ctx, method, p.url+path, nil)
	if err != nil {
		return reply{err: err}
	}
	resp, err := client.Do(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header.Get("Retry-After"), string(body), err}
}

func (p *process) get(path string) reply {
	return p.do(context.Background(), http.MethodGet, path)
}

// requestFor returns a request's first lines, without the empty one that ends its header.
func requestFor(path string) string { return "GET " + path + " HTTP/1.1\r\nHost: test\r\n" }

// send writes text to a new connection, which stays open until the test ends.
func (p *process) send(t *testing.T, text string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(p.url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = io.WriteString(conn, text)
	require.NoError(t, err)
	return conn.(*net.TCPConn)
}

func getJSON[T any](t require.TestingT, p *process, path string) T {
	r := p.get(path)
	require.NoError(t, r.err)
	require.Equal(t, http.StatusOK, r.status, r.body)
	var v T
	require.NoError(t, json.Unmarshal([]byte(r.body), &v))
	return v
}

// counts is the part of the pool's statistics that the tests follow.
type counts struct {
	Active, Queued                          int
	Accepted, Completed, Canceled, Rejected int
}

func (p *process) awaitCounts(t *testing.T, want counts) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, want, getJSON[counts](c, p, "/pool")) })
}

// A visitor is a client whose request is under way.
type visitor struct {
	leave func()
	reply chan reply
}

// admit sends a request and returns once the pool has accepted it.
func (p *process) admit(t *testing.T, path string) visitor {
	t.Helper()
	before := getJSON[counts](t, p, "/pool").Accepted
	ctx, leave := context.WithCancel(t.Context())
	v := visitor{leave, make(chan reply, 1)}
	go func() { v.reply <- p.do(ctx, http.MethodGet, path) }()
	eventually(t, func(c *assert.CollectT) { assert.Equal(c, before+1, getJSON[counts](c, p, "/pool").Accepted) })
	return v
}
