package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestWorkRunsOnThePoolAndShowsInMetrics(t *testing.T) {
	server := startServer(t)

	assert.Equal(t, reply{status: http.StatusOK, body: "9592\n"}, server.get("/primes?below=100000"))

	metrics := server.get("/metrics").body
	assert.Contains(t, metrics, `executor_tasks_completed_total{pool="primes"} 1`+"\n")
	assert.Contains(t, metrics, `executor_task_run_seconds_count{pool="primes"} 1`+"\n")
}

func TestFullServerShedsLoad(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-queue=1")
	running := server.admit(t, endless)
	waiting := server.admit(t, quick)

	assert.Equal(t, shed, server.get(quick))
	server.awaitCounts(t, counts{Active: 1, Queued: 1, Accepted: 2, Rejected: 1})

	running.leave()
	assert.Equal(t, quickAnswer, <-waiting.reply)
	assert.Equal(t, quickAnswer, server.get(quick))
}

func TestClientThatLeavesFreesItsPlace(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-queue=1")
	running := server.admit(t, endless)

	server.admit(t, endless).leave()
	server.awaitCounts(t, counts{Active: 1, Accepted: 2, Canceled: 1})
	next := server.admit(t, quick)

	running.leave()
	assert.Equal(t, quickAnswer, <-next.reply)
	server.awaitCounts(t, counts{Accepted: 3, Completed: 2, Canceled: 1})
}

func TestClientThatSendsABodyAndLeavesFreesItsWorker(t *testing.T) {
	server := startServer(t, "-max-workers=1")
	for i, rest := range []string{
		"Content-Length: 2\r\n\r\nhi",
		"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
		"Expect: 100-continue\r\nContent-Length: 2\r\n\r\nhi",
		fmt.Sprintf("Content-Length: %d\r\n\r\n%s", maxBody, strings.Repeat("a", maxBody)),
	} {
		conn := server.send(t, requestFor(endless)+rest)
		server.awaitCounts(t, counts{Active: 1, Accepted: i + 1, Completed: i})
		require.NoError(t, conn.Close())
		server.awaitCounts(t, counts{Accepted: i + 1, Completed: i + 1})
	}
}

func TestBadBodyNeverReachesThePool(t *testing.T) {
	server := startServer(t)
	for _, rest := range []string{
		"Content-Length: 9\r\n\r\nhi",
		fmt.Sprintf("Content-Length: %d\r\n\r\n%s", maxBody+1, strings.Repeat("a", maxBody+1)),
	} {
		conn := server.send(t, requestFor(endless)+rest)
		require.NoError(t, conn.CloseWrite())
		answer, err := io.ReadAll(conn)
		require.NoError(t, err)
		assert.Regexp(t, "(?s)^HTTP/1.1 400 .*at most 65536 bytes", string(answer))
	}
	server.awaitCounts(t, counts{})
}

func TestWorkStopsAtTheTimeout(t *testing.T) {
	server := startServer(t, "-timeout=50ms")
	assert.Equal(t, timedOut, server.get(endless))
	eventually(t, func(c *assert.CollectT) { assert.Zero(c, getJSON[counts](c, server, "/pool").Active) })
}

func TestResizeTakesEffectAtOnce(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-queue=1")
	server.admit(t, endless)
	waiting := server.admit(t, quick)

	resized := server.do(t.Context(), http.MethodPut, "/pool?min=2&max=2&queue=0")
	assert.Contains(t, resized.body, `"Max":2`)
	assert.Equal(t, quickAnswer, <-waiting.reply, "the new worker takes the backlog")

	server.admit(t, endless)
	assert.Equal(t, shed, server.get(quick), "nothing may wait any more")
}

func TestBadRequestsChangeNothing(t *testing.T) {
	server := startServer(t, "-max-workers=3")
	before := server.get("/pool")

	for _, bad := range []struct{ method, path, want string }{
		{http.MethodGet, "/primes", `below is ""`},
		{http.MethodGet, "/primes?below=-1", "from 0 to 1000000000"},
		{http.MethodGet, "/primes?below=1000000001", "from 0 to 1000000000"},
		{http.MethodPut, "/pool?min=0&max=1&queue=1", `min is "0"`},
		{http.MethodPut, "/pool?min=3&max=2&queue=1", `max is "2"; it must be a whole number from 3`},
		{http.MethodPut, "/pool?min=1&max=2&queue=many", `queue is "many"`},
	} {
		got := server.do(t.Context(), bad.method, bad.path)
		assert.Equal(t, http.StatusBadRequest, got.status, bad.path)
		assert.Contains(t, got.body, bad.want)
	}
	assert.Equal(t, before, server.get("/pool"))
}

func TestBadFlagsAreExplained(t *testing.T) {
	for flag, want := range map[string]string{"-max-workers=-2": "-2", "-queue=-3": "-3", "-timeout=0": "must be positive", "-drain=-1s": "must not be negative"} {
		server := launch(t, "pool", flag)
		assert.Equal(t, 1, server.exitCode(t), flag)
		assert.Regexp(t, "exiting error=.*"+want, server.log())
	}
}

func TestDefaultAddressIsLoopback(t *testing.T) {
	usage := launch(t, "pool", "-help")
	require.Zero(t, usage.exitCode(t))
	assert.Contains(t, usage.log(), `(default "127.0.0.1:8080")`)
}

func TestPanicIsAnInternalError(t *testing.T) {
	svc, err := newService(limits{timeout: patience, workers: 1}, func(context.Context, int) (int, error) { panic("a private detail") })
	require.NoError(t, err)
	defer svc.pool.Close()

	w := httptest.NewRecorder()
	svc.ServeHTTP(w, httptest.NewRequest(http.MethodGet, quick, nil))

	assert.Equal(t, http.StatusInternalServerError, w.Code)
	assert.Equal(t, "internal error\n", w.Body.String())
}

// terminate sends SIGTERM and waits until the server has begun to drain.
func (p *process) terminate(t *testing.T) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(syscall.SIGTERM))
	eventually(t, func(c *assert.CollectT) { assert.Contains(c, p.log(), "draining") })
}

func TestSIGTERMFinishesAcceptedRequests(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-drain=1h")
	running := server.admit(t, endless)
	waiting := server.admit(t, quick)

	server.terminate(t)
	eventually(t, func(c *assert.CollectT) { assert.ErrorIs(c, server.get("/pool").err, syscall.ECONNREFUSED) })
	running.leave()

	assert.Equal(t, quickAnswer, <-waiting.reply)
	assert.Zero(t, server.exitCode(t))
	assert.Regexp(t, `(?i)stopped .*state=terminated`, server.log())
}

func TestDrainEndsAtItsDeadline(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-drain=50ms")
	running := server.admit(t, endless)
	waiting := server.admit(t, quick)

	server.terminate(t)

	assert.Equal(t, shed, <-running.reply)
	assert.Equal(t, shed, <-waiting.reply)
	assert.Equal(t, 1, server.exitCode(t))
	assert.Contains(t, server.log(), "not drained after 50ms; requests cut short: 2")
}

func TestDrainThatLosesNoWorkSucceeds(t *testing.T) {
	for name, tc := range map[string]struct{ drain, sent string }{
		"a silent connection":             {"2s", ""},
		"a silent connection and no time": {"0", ""},
		"half a request":                  {"0", requestFor(quick)},
		"half a body":                     {"0", requestFor(quick) + "Content-Length: 9\r\n\r\nhi"},
		"an idle connection":              {"0", requestFor("/pool") + "\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := startServer(t, "-drain="+tc.drain)
			server.send(t, tc.sent)
			require.Equal(t, quickAnswer, server.get(quick), "the server has accepted the connection before this one")

			server.terminate(t)

			assert.Zero(t, server.exitCode(t))
			assert.Regexp(t, `(?i)stopped .*state=terminated`, server.log())
		})
	}
}

func TestShutdownDoesNotWaitForASilentConnection(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	defer server.Close()
	closeSilentOnShutdown(server.Config)
	server.Start()
	local := &process{url: server.URL}
	silent := local.send(t, "")
	require.NoError(t, local.get("/").err, "the server has accepted the connection before this one")

	// With no time, Shutdown itself closes only the connections that are idle or old.
	_ = within(0, server.Config.Shutdown)

	_, err := silent.Read(make([]byte, 1))
	assert.ErrorIs(t, err, io.EOF)
}

func TestDrainReportsATaskThatDoesNotStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := simulatedService(t)
		require.NoError(t, svc.pool.Execute(func() { time.Sleep(time.Hour) }))
		assert.EqualError(t, drain(new(http.Server), svc, time.Second), "tasks that did not stop: 1")
	})
}

func TestSecondSignalEndsTheDrain(t *testing.T) {
	server := startServer(t, "-drain=1h")
	server.admit(t, endless)

	server.terminate(t)
	require.NoError(t, server.cmd.Process.Signal(syscall.SIGTERM))

	assert.Equal(t, -1, server.exitCode(t), "ended by the signal")
}
