package docs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/executor/executor"
)

func Example_readme() {
	lookUpPrice := func(context.Context) (int, error) { return 42, nil }
	pool, err := executor.NewAdaptive() // no sizes: make one for each dependency, at start-up
	check(err)
	defer pool.Close()

	handler := func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		defer cancel()
		price, err := executor.Call(ctx, pool, lookUpPrice) // waits its turn, runs, and returns the result
		if errors.Is(err, executor.ErrSaturated) {          // it would have missed its deadline, so it was refused at once
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, price, err)
	}

	response := httptest.NewRecorder()
	handler(response, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/price", nil))
	fmt.Print(response.Body)
	// Output: 42 <nil>
}
