package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestQuietTenantIsServedDuringAFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const duration, quietInterval = 8 * time.Second, 100 * time.Millisecond
		svc := simulatedService(t)
		flood := make(chan outcome)
		go func() {
			flood <- offer(t, int(duration/floodInterval), floodInterval, func() reply { return serve(svc, "noisy", quick) })
		}()
		quiet := offer(t, int(duration/quietInterval), quietInterval, func() reply { return serve(svc, "quiet", quick) })
		noisy := <-flood
		t.Logf("quiet: %v", quiet)
		t.Logf("noisy: %v", noisy)

		assert.Zero(t, quiet.shed+quiet.late)
		assert.Less(t, quiet.median(), noisy.median()/2)
		assert.Greater(t, noisy.shed, len(noisy.served))
	})
}

func TestTenantNamesReachNoMetric(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := simulatedService(t)
		before := serve(svc, "", "/metrics").body
		for i := range 100 {
			name := fmt.Sprintf("<b>acme\"}\x1b[2J\xff%d", i)
			require.Equal(t, reply{status: http.StatusOK, body: "0\n"}, serve(svc, name, quick))
		}

		after := serve(svc, "", "/metrics").body
		assert.Equal(t, strings.Count(before, "\n"), strings.Count(after, "\n"), "the number of series stays the same")
		assert.NotContains(t, after+serve(svc, "", "/pool").body, "acme")
	})
}

func TestLongTenantNameIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := simulatedService(t)
		longest := strings.Repeat("a", maxTenantLength)
		assert.Equal(t, http.StatusOK, serve(svc, longest, quick).status)
		assert.Equal(t, reply{status: http.StatusBadRequest, body: "X-Tenant has 65 bytes; it may have at most 64\n"},
			serve(svc, longest+"a", quick))
	})
}
