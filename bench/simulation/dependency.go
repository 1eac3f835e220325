package simulation

import (
	"container/heap"
	"context"
	"errors"
	"math"
	"sync"
	"time"
)

var (
	errUnavailable = errors.New("the dependency is unavailable")
	errUnrelated   = errors.New("the call failed for a reason of its own")
)

// A dependency shares itself evenly among its calls. So all of them progress at one speed,
// and a single timer serves the one that is nearest its end.
type dependency struct {
	scenario *scenario

	mu       sync.Mutex
	phase    phase
	calls    calls
	progress float64 // This is the work that a call would have done had it been there from the start, in seconds.
	at       time.Time
	timer    *time.Timer

	callSeconds, kneeSeconds float64
}

type call struct {
	endsAt float64 // This is a value of progress.
	index  int     // This is negative once the call has ended.
	done   chan struct{}
}

func newDependency(s *scenario) *dependency {
	d := &dependency{scenario: s, phase: s.phase(0), at: time.Now()}
	d.timer = time.AfterFunc(s.length, func() { d.change(func() {}) }) // The first change sets it anew.
	return d
}

// speed returns the seconds of work that each call does in a second.
func (d *dependency) speed() float64 {
	excess := float64(len(d.calls)) / float64(d.phase.knee)
	switch s := d.scenario; {
	case d.phase.down && s.hangs:
		return 0
	case excess <= 1 || s.behaviour == unlimited || s.behaviour == refuses:
		return 1 / d.phase.slowness
	default:
		return math.Pow(excess, -s.collapse) / d.phase.slowness
	}
}

// change brings the calls up to date, applies a change, and sets the timer for the next end.
func (d *dependency) change(apply func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	elapsed := time.Since(d.at).Seconds()
	d.at, d.progress = time.Now(), d.progress+elapsed*d.speed()
	d.callSeconds += elapsed * float64(len(d.calls))
	d.kneeSeconds += elapsed * float64(d.phase.knee)
	for len(d.calls) > 0 && d.calls[0].endsAt <= d.progress {
		close(heap.Pop(&d.calls).(*call).done)
	}
	if apply(); len(d.calls) == 0 || d.speed() == 0 {
		d.timer.Stop()
		return
	}
	d.timer.Reset(time.Duration(min((d.calls[0].endsAt-d.progress)/d.speed(), 1e6)*1e9) + 10)
}

// A job is what one task asks of the dependency.
type job struct {
	work  float64 // This is in seconds.
	fails bool
}

func (d *dependency) serve(ctx context.Context, j job) error {
	var c *call
	s := d.scenario
	d.change(func() {
		if d.phase.down && !s.hangs || s.behaviour == refuses && len(d.calls) >= d.phase.knee {
			return
		}
		c = &call{endsAt: d.progress + j.work, done: make(chan struct{})}
		heap.Push(&d.calls, c)
	})
	if c == nil {
		time.Sleep(s.run / 20)
		return errUnavailable
	}
	select {
	case <-c.done:
		if j.fails {
			return errUnrelated
		}
		return nil
	case <-ctx.Done():
		d.change(func() {
			if c.index >= 0 && (s.behaviour != keepsOn || d.phase.down) {
				heap.Remove(&d.calls, c.index)
			}
		})
		return ctx.Err()
	}
}

// calls is a heap, with the call that ends first on top.
type calls []*call

func (h calls) Len() int           { return len(h) }
func (h calls) Less(i, j int) bool { return h[i].endsAt < h[j].endsAt }

func (h calls) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *calls) Push(x any) {
	c := x.(*call)
	c.index, *h = len(*h), append(*h, c)
}

func (h *calls) Pop() any {
	c := (*h)[len(*h)-1]
	c.index, *h = -1, (*h)[:len(*h)-1]
	return c
}
