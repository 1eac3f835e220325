package promexecutor

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// A histogram is the sum of one part for each processor. With a single part, every task would write the same memory.
type histogram struct {
	parts  []prometheus.Histogram
	nearby sync.Pool // This tends to give a processor the part that it had before.
}

func newHistogram(opts prometheus.HistogramOpts) *histogram {
	parts := make([]prometheus.Histogram, runtime.GOMAXPROCS(0))
	for i := range parts {
		parts[i] = prometheus.NewHistogram(opts)
	}
	var turn atomic.Uint64
	next := func() any { return parts[turn.Add(1)%uint64(len(parts))] }
	return &histogram{parts: parts, nearby: sync.Pool{New: next}}
}

func (h *histogram) observe(d time.Duration) {
	part := h.nearby.Get().(prometheus.Histogram)
	part.Observe(d.Seconds())
	h.nearby.Put(part)
}

// Desc implements [prometheus.Metric].
func (h *histogram) Desc() *prometheus.Desc { return h.parts[0].Desc() }

// Write implements [prometheus.Metric].
func (h *histogram) Write(out *dto.Metric) error {
	if err := h.parts[0].Write(out); err != nil {
		return err
	}
	sum := out.GetHistogram()
	for _, part := range h.parts[1:] {
		var written dto.Metric
		if err := part.Write(&written); err != nil {
			return err
		}
		*sum.SampleCount += written.GetHistogram().GetSampleCount()
		*sum.SampleSum += written.GetHistogram().GetSampleSum()
		for i, bucket := range written.GetHistogram().GetBucket() {
			*sum.Bucket[i].CumulativeCount += bucket.GetCumulativeCount()
		}
	}
	return nil
}
