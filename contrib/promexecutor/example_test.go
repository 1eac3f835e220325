package promexecutor_test

import (
	"expvar"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/executor/executor"
	"github.com/executor/executor/contrib/promexecutor"
)

func Example() {
	pool, err := executor.New(4, 16,
		executor.WithName("thumbnails"),
		promexecutor.WithMetrics(prometheus.DefaultRegisterer),
	)
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	http.Handle("GET /metrics", promhttp.Handler())
	log.Print(http.ListenAndServe("127.0.0.1:8080", nil))
}

func ExampleWithMetrics_severalPools() {
	registry := prometheus.NewRegistry()
	metrics := promexecutor.WithMetrics(registry, promexecutor.WithBuckets(time.Second, time.Minute, time.Hour))
	for name, size := range map[string]int{"reports": 2, "backups": 1} {
		pool, err := executor.NewFixed(size, executor.WithName(name), metrics)
		if err != nil {
			log.Fatal(err)
		}
		defer pool.Close()
	}

	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		if family.GetName() == "executor_max_workers" {
			for _, series := range family.GetMetric() {
				fmt.Println(series.GetLabel()[0].GetValue(), series.GetGauge().GetValue())
			}
		}
	}
	// Output:
	// backups 1
	// reports 2
}

// The same figures are at hand without Prometheus, through the standard library.
func Example_slogAndExpvar() {
	pool, err := executor.New(4, 16, executor.WithName("thumbnails"))
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	logger.Info("load", "pool", pool.Stats())

	expvar.Publish("thumbnails", expvar.Func(func() any { return pool.Stats() }))
	fmt.Println(expvar.Get("thumbnails"))
	// Output:
	// level=INFO msg=load pool.state=running pool.core=4 pool.max=16 pool.limit=16 pool.workers=0 pool.active=0 pool.idle=0 pool.largest=0 pool.queued=0 pool.delayed=0 pool.blocked=0 pool.accepted=0 pool.completed=0 pool.failed=0 pool.panicked=0 pool.discarded=0 pool.canceled=0 pool.rejected=0
	// {"State":"running","Core":4,"Max":16,"Limit":16,"Workers":0,"Active":0,"Idle":0,"Largest":0,"Queued":0,"Delayed":0,"Blocked":0,"Accepted":0,"Completed":0,"Failed":0,"Panicked":0,"Discarded":0,"Canceled":0,"Rejected":0}
}

func withoutTime(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return attr
}
