package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// overload is how many times the server's capacity the load tests offer.
const overload = 5

// withoutPool is the usual way to write the service: the work runs on the request's goroutine.
func withoutPool(count counter) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		below, err := intParam(r, "below", 0, maxBelow)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		if n, err := count(r.Context(), below); err == nil {
			fmt.Fprintln(w, n)
		}
	})
}

func serveWithoutPool() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	log.Println("listening on", listener.Addr())
	log.Fatal(http.Serve(listener, withoutPool(countPrimes)))
}

// An outcome is what the clients of a load test saw.
type outcome struct {
	served []time.Duration // latencies, sorted
	shed   int
	late   int
}

func (o outcome) median() time.Duration { return o.served[len(o.served)/2] }
func (o outcome) worst() time.Duration  { return o.served[len(o.served)-1] }

func (o outcome) String() string {
	return fmt.Sprintf("%4d served, %4d shed, %d late; latency median %v, worst %v",
		len(o.served), o.shed, o.late, o.median().Round(time.Millisecond), o.worst().Round(time.Millisecond))
}

// offer sends requests at a steady rate, however slowly they are answered. Latency counts
// from the time when a request was due, so that a sender that falls behind hides nothing.
func offer(t *testing.T, requests int, interval time.Duration, send func() reply) outcome {
	t.Helper()
	var (
		wg     sync.WaitGroup
		mu     sync.Mutex
		result outcome
	)
	due := time.Now()
	for range requests {
		due = due.Add(interval)
		time.Sleep(time.Until(due))
		sent := due
		wg.Go(func() {
			got := send()
			latency := time.Since(sent)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case got.status == http.StatusOK:
				result.served = append(result.served, latency)
			case got == timedOut:
				result.late++
			case assert.Equal(t, shed, got):
				result.shed++
			}
		})
	}
	wg.Wait()
	require.NotEmpty(t, result.served)
	slices.Sort(result.served)
	return result
}

// simulatedProcessors returns work that needs one of n processors for the given time.
// As under the Go scheduler, the requests in progress take turns in short slices.
func simulatedProcessors(n int, cost time.Duration) counter {
	const turns = 4
	busy := make(chan struct{}, n)
	return func(ctx context.Context, _ int) (int, error) {
		for range turns {
			if ctx.Err() != nil {
				return 0, context.Cause(ctx)
			}
			busy <- struct{}{}
			time.Sleep(cost / turns)
			<-busy
		}
		return 0, nil
	}
}

// serve calls a handler directly, as the given tenant.
func serve(h http.Handler, tenant, path string) reply {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, path, nil)
	r.Header.Set(tenantHeader, tenant)
	h.ServeHTTP(w, r)
	return reply{status: w.Code, retryAfter: w.Header().Get("Retry-After"), body: w.Body.String()}
}

// The simulated server can answer 100 requests a second.
const (
	processors    = 2
	simulatedCost = 20 * time.Millisecond
	floodInterval = simulatedCost / processors / overload
)

func simulatedService(t *testing.T) *service {
	t.Helper()
	svc, err := newService(limits{timeout: time.Second, workers: maxWorkers, queue: 1024}, simulatedProcessors(processors, simulatedCost))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, svc.pool.Close()) })
	return svc
}

// The comparison is asserted on the fake clock, where other load on the machine cannot change it.
func TestOverloadOnTheFakeClock(t *testing.T) {
	for _, duration := range []time.Duration{8 * time.Second, 16 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			load := func(h http.Handler) outcome {
				return offer(t, int(duration/floodInterval), floodInterval, func() reply { return serve(h, "", quick) })
			}
			svc := simulatedService(t)
			pooled := load(svc)
			unpooled := load(withoutPool(simulatedProcessors(processors, simulatedCost)))
			t.Logf("%v with the pool:    %v", duration, pooled)
			t.Logf("%v without the pool: %v", duration, unpooled)

			capacity := int(processors * duration / simulatedCost)
			bound := svc.timeout * 5 / 4 // Work that is in its last slice at the deadline still ends.
			assert.LessOrEqual(t, pooled.worst(), bound, "the bound does not depend on how long the overload lasts")
			assert.GreaterOrEqual(t, len(pooled.served), capacity*9/10, "shedding costs little throughput")
			assert.Less(t, pooled.late, pooled.shed/8, "most of the excess is refused, not left to time out")
			assert.Greater(t, unpooled.median(), 2*duration, "without a pool, latency grows with the overload")
		})
	}
}

// Real time is at the mercy of the machine, so this test prints its latencies (go test -v)
// and asserts only what holds at any speed.
func TestOverloadOnLoopback(t *testing.T) {
	if testing.Short() {
		t.Skip("keeps a processor busy for several seconds")
	}
	const path = "/primes?below=150000"
	unpooledServer := launch(t, "no pool").listening(t)
	costs := make([]time.Duration, 5)
	for i := range costs {
		start := time.Now()
		require.Equal(t, http.StatusOK, unpooledServer.get(path).status)
		costs[i] = time.Since(start)
	}
	cost := slices.Min(costs)
	t.Logf("a request takes %v on the server's one processor", cost.Round(100*time.Microsecond))

	for _, requests := range []int{50, 100, 200} {
		pooledServer := startServer(t, "-max-workers=1", "-queue=8")
		pooled := offer(t, requests, cost/overload, func() reply { return pooledServer.get(path) })
		unpooled := offer(t, requests, cost/overload, func() reply { return unpooledServer.get(path) })
		t.Logf("%3d requests with the pool:    %v", requests, pooled)
		t.Logf("%3d requests without the pool: %v", requests, unpooled)

		served := len(pooled.served)
		pooledServer.awaitCounts(t, counts{Accepted: served, Completed: served, Rejected: pooled.shed})
		assert.Equal(t, 1, getJSON[struct{ Largest int }](t, pooledServer, "/pool").Largest)
		assert.Len(t, unpooled.served, requests)
	}
}

func TestBusyWorkersLeaveAProcessorForRefusing(t *testing.T) {
	logged := startServer(t).log()
	assert.Contains(t, logged, "processors=2")
	assert.Contains(t, logged, "GOMAXPROCS is fixed")
}

func TestGOMAXPROCSCanBeLeftToTheRuntime(t *testing.T) {
	logged := startServer(t, "-spare-processor=false").log()
	assert.Contains(t, logged, "processors=1")
	assert.NotContains(t, logged, "GOMAXPROCS is fixed")
}
