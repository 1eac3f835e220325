package docs_test

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// crawl fetches start and the pages that it leads to, each once. It gives each page
// or its error to visit, which returns the links to follow and may be called concurrently.
func crawl(ctx context.Context, client *http.Client, start *url.URL, visit func(page *url.URL, body []byte, err error) []*url.URL) error {
	pool, err := executor.NewFixed(32)
	if err != nil {
		return err
	}
	defer pool.Close()
	hosts := executor.NewKeyed[string](pool, 1000)
	hosts.SetLimit(2)

	var seen sync.Map
	var follow func(ctx context.Context, page url.URL)
	follow = func(ctx context.Context, page url.URL) {
		page.Fragment = ""
		if _, again := seen.LoadOrStore(page.String(), true); again {
			return
		}
		err := hosts.ExecuteContext(ctx, page.Host, func(ctx context.Context) {
			body, err := download(ctx, client, &page)
			for _, link := range visit(&page, body, err) {
				follow(ctx, *link)
			}
		}, executor.Timeout(10*time.Second))
		if err != nil {
			visit(&page, nil, err)
		}
	}
	follow(ctx, *start)
	return cmp.Or(pool.WaitIdle(ctx), ctx.Err())
}

// download returns up to 1 MiB of a page. It reads the body here, because that dies with the task's context.
func download(ctx context.Context, client *http.Client, page *url.URL) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, page.String(), nil)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("status %d", response.StatusCode)
	}
	return io.ReadAll(io.LimitReader(response.Body, 1<<20))
}

// linksIn takes each word of a page for a link.
func linksIn(page *url.URL, body []byte) (links []*url.URL) {
	for word := range strings.FieldsSeq(string(body)) {
		links = append(links, must(page.Parse(word)))
	}
	return links
}

func Example_crawler() {
	pages := map[string]string{"/": "/about /about#team", "/about": "/ /gone"}
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if pages[r.URL.Path] == "" {
			w.WriteHeader(http.StatusNotFound)
		}
		fmt.Fprint(w, pages[r.URL.Path])
	}))
	defer site.Close()

	check(crawl(context.Background(), site.Client(), must(url.Parse(site.URL+"/")), func(page *url.URL, body []byte, err error) []*url.URL {
		fmt.Println(page.Path, err)
		return linksIn(page, body)
	}))
	// Output:
	// / <nil>
	// /about <nil>
	// /gone status 404
}

// A web answers requests in memory. Each page takes a second, and the first links to all the others.
type web struct {
	index string
	delay time.Duration // This is how long visit takes.

	mu         sync.Mutex
	open, most map[string]int // requests by host
	visits     map[string][]error
}

func newWeb(pagesByHost map[string]int) *web {
	w := &web{open: map[string]int{}, most: map[string]int{}, visits: map[string][]error{}}
	for host, pages := range pagesByHost {
		for i := range pages {
			w.index += fmt.Sprintf("http://%s/%d ", host, i)
		}
	}
	return w
}

func (w *web) count(host string, change int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.open[host] += change
	w.most[host] = max(w.most[host], w.open[host])
}

func (w *web) RoundTrip(r *http.Request) (*http.Response, error) {
	w.count(r.Host, +1)
	defer w.count(r.Host, -1)
	takes, body := time.Second, "http://index.test/"
	switch r.Host {
	case "index.test":
		body = w.index
	case "stuck.test":
		takes = time.Hour
	}
	select {
	case <-time.After(takes):
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(body))}, nil
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
}

func (w *web) crawl(ctx context.Context) error {
	return crawl(ctx, &http.Client{Transport: w}, must(url.Parse("http://index.test/")), func(page *url.URL, body []byte, err error) []*url.URL {
		time.Sleep(w.delay)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.visits[page.String()] = append(w.visits[page.String()], err)
		return linksIn(page, body)
	})
}

func TestCrawlerFetchesEachPageOnceAndTwoOfAHostAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := newWeb(map[string]int{"a.test": 600, "b.test": 600, "stuck.test": 40}), time.Now()
		require.NoError(t, w.crawl(t.Context()))

		assert.Equal(t, map[string]int{"index.test": 1, "a.test": 2, "b.test": 2, "stuck.test": 2}, w.most)
		assert.Equal(t, (1+600/2)*time.Second, time.Since(start), "the stuck host holds up no other")
		assert.Len(t, w.visits, 1+600+600+40)
		for page, errs := range w.visits {
			require.Len(t, errs, 1, page)
			if strings.Contains(page, "stuck") {
				assert.ErrorIs(t, errs[0], context.DeadlineExceeded)
			} else {
				assert.NoError(t, errs[0], page)
			}
		}
	})
}

func TestCrawlerReportsLinksThatAreFoundAfterTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWeb(map[string]int{"a.test": 1})
		w.delay = time.Minute
		require.NoError(t, w.crawl(t.Context()))
		assert.Equal(t, []error{context.DeadlineExceeded}, w.visits["http://a.test/0"])
	})
}

func TestCrawlerStopsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 5500*time.Millisecond)
		defer cancel()
		w, start := newWeb(map[string]int{"a.test": 100}), time.Now()
		assert.ErrorIs(t, w.crawl(ctx), context.DeadlineExceeded)
		assert.Less(t, time.Since(start), 6*time.Second)
	})
}
