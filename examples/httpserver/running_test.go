package main

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// slowService works on two requests at once, for a minute each.
func slowService(t *testing.T) *service {
	t.Helper()
	svc, err := newService(limits{timeout: time.Hour, workers: 2, queue: 8}, func(context.Context, int) (int, error) {
		time.Sleep(time.Minute)
		return 0, nil
	})
	require.NoError(t, err)
	require.NoError(t, svc.pool.Resize(2, 2))
	t.Cleanup(func() { assert.NoError(t, svc.pool.Close()) })
	return svc
}

func TestRunningTasksAreListedLongestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		svc := slowService(t)
		for _, tenant := range []string{"acme", "", "still waiting"} {
			go serve(svc, tenant, quick)
			time.Sleep(1500 * time.Millisecond)
		}
		assert.JSONEq(t, `[{"Name":"count primes","Tenant":"acme","Seconds":4.5}, {"Name":"count primes","Tenant":"","Seconds":3}]`,
			serve(svc, "", "/pool/running").body)

		time.Sleep(2 * time.Minute)
		assert.Equal(t, "[]\n", serve(svc, "", "/pool/running").body)
	})
}

func TestATenantsNameStaysTextInTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "<b>\"}\\ \x1b[2J\u009b\u202e\x7f\U000e0041 é"
		svc := slowService(t)
		go serve(svc, name+"\xff", quick)
		synctest.Wait()

		w := httptest.NewRecorder()
		svc.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/pool/running", nil))

		assert.Equal(t, http.Header{"Content-Type": {"application/json"}, "X-Content-Type-Options": {"nosniff"}}, w.Header())
		assert.Regexp(t, "^[ -;=?-~é\ufffd]*\n$", w.Body.String(), "nothing but plain characters, and the one that replaces a bad byte")
		var tasks []runningTask
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &tasks))
		assert.Equal(t, []runningTask{{Name: "count primes", Tenant: name + "\ufffd"}}, tasks)
	})
}
