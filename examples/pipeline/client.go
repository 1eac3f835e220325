package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// errRefused marks an answer that another attempt would not change.
var errRefused = errors.New("the service refused it")

type client struct {
	http *http.Client
	url  string
}

func newClient(url string) client {
	// By default only two connections are kept, and the other workers would dial for each request.
	return client{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}, url}
}

// lookUp reads the whole reply before it returns, because the body dies with the task's context.
func (c client) lookUp(ctx context.Context, l line) (found facts, err error) {
	url := fmt.Sprintf("%s/?line=%d", c.url, l.Number)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(l.Text))
	if err != nil {
		return found, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return found, err
	}
	defer response.Body.Close()

	switch status := response.StatusCode; {
	case status == http.StatusTooManyRequests || status >= http.StatusInternalServerError:
		return found, fmt.Errorf("the service failed with status %d", status)
	case status != http.StatusOK:
		return found, fmt.Errorf("%w with status %d", errRefused, status)
	}
	err = json.NewDecoder(response.Body).Decode(&found)
	return found, err
}
