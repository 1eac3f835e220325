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
}

func (o outcome) median() time.Duration { return o.served[len(o.served)/2] }
func (o outcome) worst() time.Duration  { return o.served[len(o.served)-1] }

func (o outcome) String() string {
	return fmt.Sprintf("%4d served, %4d shed; latency median %v, worst %v",
		len(o.served), o.shed, o.median().Round(time.Millisecond), o.worst().Round(time.Millisecond))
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
			if got.status == http.StatusOK {
				result.served = append(result.served, latency)
			} else if assert.Equal(t, shed, got) {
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
	return func(context.Context, int) (int, error) {
		for range turns {
			busy <- struct{}{}
			time.Sleep(cost / turns)
			<-busy
		}
		return 0, nil
	}
}

// The comparison is asserted on the fake clock, where other load on the machine cannot change it.
func TestOverloadOnTheFakeClock(t *testing.T) {
	const (
		workers, queue = 2, 8
		cost           = 20 * time.Millisecond
		interval       = cost / workers / overload
		bound          = (queue/workers + 1) * cost // a full queue ahead, then the request itself
	)
	for _, duration := range []time.Duration{time.Second, 2 * time.Second, 4 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			load := func(h http.Handler) outcome {
				return offer(t, int(duration/interval), interval, func() reply {
					w := httptest.NewRecorder()
					h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, quick, nil))
					return reply{status: w.Code, retryAfter: w.Header().Get("Retry-After"), body: w.Body.String()}
				})
			}
			svc, err := newService(workers, queue, simulatedProcessors(workers, cost))
			require.NoError(t, err)
			defer svc.pool.Close()

			pooled := load(svc)
			unpooled := load(withoutPool(simulatedProcessors(workers, cost)))
			t.Logf("%v with the pool:    %v", duration, pooled)
			t.Logf("%v without the pool: %v", duration, unpooled)

			assert.LessOrEqual(t, pooled.worst(), bound, "the bound does not depend on how long the overload lasts")
			assert.GreaterOrEqual(t, len(pooled.served), int(workers*duration/cost), "shedding costs no throughput")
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
		pooledServer := startServer(t, "-workers=1", "-queue=4")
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
	assert.Contains(t, launch(t, "pool").listening(t).log(), "workers=1 processors=2")
}
