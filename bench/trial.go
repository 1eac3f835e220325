package main

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"syscall"
	"time"
)

// A shape is a load, the same for every contender.
type shape struct {
	tasks, producers, workers int
	capacity                  int // of the queue; submitters wait for room
	pools                     int // how many pools in a row get that many tasks
	procs                     int // GOMAXPROCS, or 0 for the default
	hogs                      int // other goroutines, which only compute

	// Besides marking the ledger, one task in every oneIn computes or sleeps.
	compute, sleep time.Duration
	oneIn          int

	// With a tick, a burst of tasks is submitted at each one, and their waits are recorded.
	burst int
	tick  time.Duration

	contexts contextUse
	fanOut   int  // tasks for each request
	levels   int  // of priority
	window   int  // of Map
	weigh    bool // record the heap that is still held when the work is over
}

type contextUse int

const (
	background contextUse = iota
	sharedContext
	contextPerTask
	contextPerRequest
	deadlinePerRequest
)

// A figure is something measured. All but the waits and the peak are per task.
type figure string

const (
	wall   figure = "wall ns"
	cpu    figure = "CPU ns"
	allocs figure = "allocations"
	peak   figure = "peak MiB"
	held   figure = "bytes held"
	p50    figure = "p50 µs"
	p99    figure = "p99 µs"
)

type sample map[figure]float64

// A request asks for one trial.
type request struct {
	SpinsPerMicro float64
	WatchMemory   bool
}

func (r request) spins(d time.Duration) int { return int(r.SpinsPerMicro * d.Seconds() * 1e6) }

// A trial is one run of one contender on one shape.
type trial struct {
	shape
	ledger []uint32 // how often each task ran
	plain  bool     // tasks do nothing but mark the ledger
	spins  int

	epoch time.Time
	waits []time.Duration // the time of submission, until the task starts

	shared      context.Context
	ownContexts []context.Context
	cancels     []context.CancelFunc

	baseHeap     float64
	began, ended usage
	sample       sample
}

// runTrial times c on s, and fails unless each task ran exactly once.
func runTrial(s shape, c contender, req request) (sample, error) {
	if s.procs > 0 {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(s.procs))
	}
	s.tasks = c.tasks(s)
	ledger := make([]uint32, s.tasks*s.pools)
	clear(ledger) // takes the page faults now
	t := &trial{
		shape:  s,
		plain:  s.compute == 0 && s.sleep == 0 && s.tick == 0,
		spins:  req.spins(s.compute),
		epoch:  time.Now(),
		shared: context.Background(),
		sample: sample{},
	}
	if s.tick > 0 {
		t.waits = make([]time.Duration, s.tasks)
	}
	switch s.contexts {
	case sharedContext:
		ctx, cancel := context.WithCancel(t.shared)
		defer cancel()
		t.shared = ctx
	case contextPerTask:
		t.ownContexts = make([]context.Context, s.tasks)
		t.cancels = make([]context.CancelFunc, s.tasks)
	}
	t.baseHeap = liveHeap()

	var stopWatching func() float64
	if req.WatchMemory {
		stopWatching = watchMemory()
	}
	t.startClock()
	for t.ledger = range slices.Chunk(ledger, s.tasks) {
		c.run(t)
	}
	for _, cancel := range t.cancels {
		cancel()
	}
	t.stopClock()
	if req.WatchMemory {
		t.sample[peak] = stopWatching() / (1 << 20)
	}

	if i := slices.IndexFunc(ledger, func(runs uint32) bool { return runs != 1 }); i >= 0 {
		return nil, fmt.Errorf("task %d of %d ran %d times", i, len(ledger), ledger[i])
	}
	n := float64(len(ledger))
	t.sample[wall] = float64(t.ended.at.Sub(t.began.at)) / n
	t.sample[cpu] = float64(t.ended.cpu-t.began.cpu) / n
	t.sample[allocs] = float64(t.ended.allocs-t.began.allocs) / n
	if t.waits != nil {
		t.sample[p50] = quantile(t.waits, 0.5).Seconds() * 1e6
		t.sample[p99] = quantile(t.waits, 0.99).Seconds() * 1e6
	}
	runtime.GC() // so that no collection runs on into the next contender's turn
	return t.sample, nil
}

// do is the body of task i.
func (t *trial) do(i int) {
	if !t.plain {
		t.work(i)
	}
	t.ledger[i]++
}

func (t *trial) work(i int) {
	if t.waits != nil {
		t.waits[i] = time.Since(t.epoch) - t.waits[i]
	}
	if i%t.oneIn == 0 {
		spin(t.spins)
		if t.sleep > 0 {
			time.Sleep(t.sleep)
		}
	}
}

// produce calls submit for every task, from the shape's producers and at its pace.
func (t *trial) produce(submit func(i int)) {
	if t.contexts == contextPerTask {
		next := submit
		submit = func(i int) {
			t.ownContexts[i], t.cancels[i] = context.WithCancel(t.shared)
			next(i)
		}
	}
	if t.tick == 0 {
		t.split(t.producers, submit)
		return
	}
	ticker := time.NewTicker(t.tick)
	defer ticker.Stop()
	for i := range t.tasks {
		if i%t.burst == 0 {
			<-ticker.C
		}
		t.waits[i] = time.Since(t.epoch)
		submit(i)
	}
}

// split shares the tasks among n goroutines, of which the caller is one.
func (t *trial) split(n int, each func(i int)) {
	share := func(k int) {
		for i, end := k*t.tasks/n, (k+1)*t.tasks/n; i < end; i++ {
			each(i)
		}
	}
	var others sync.WaitGroup
	for k := 1; k < n; k++ {
		others.Go(func() { share(k) })
	}
	share(0)
	others.Wait()
}

// context returns the context to submit task i with.
func (t *trial) context(i int) context.Context {
	if t.contexts == contextPerTask {
		return t.ownContexts[i]
	}
	return t.shared
}

// holdWorkers keeps every worker busy until release is called.
func (t *trial) holdWorkers(submit func(func()) error) (release func()) {
	gate := make(chan struct{})
	for range t.workers {
		started := make(chan struct{})
		check(submit(func() { close(started); <-gate }))
		<-started
	}
	return func() { close(gate) }
}

// recordHeld notes how much the live heap has grown.
func (t *trial) recordHeld() { t.sample[held] = max(0, liveHeap()-t.baseHeap) / float64(t.tasks) }

type usage struct {
	at     time.Time
	cpu    time.Duration
	allocs uint64
}

// startClock starts the clock afresh, for a contender whose set-up is not part of the comparison.
func (t *trial) startClock() {
	t.began.allocs, t.began.cpu = readCounters()
	t.began.at = time.Now()
}

// stopClock stops the clock unless the contender already has.
func (t *trial) stopClock() {
	if t.ended.at.IsZero() {
		t.ended.at = time.Now()
		t.ended.allocs, t.ended.cpu = readCounters()
	}
}

func readCounters() (allocs uint64, cpu time.Duration) {
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	var self syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &self))
	return mem.Mallocs, time.Duration(self.Utime.Nano() + self.Stime.Nano())
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // a sync.Pool lets go on the second
	var mem runtime.MemStats
	runtime.ReadMemStats(&mem)
	return float64(mem.HeapAlloc)
}

// watchMemory samples heap and stacks until stop, which returns their greatest growth in bytes.
func watchMemory() (stop func() float64) {
	classes := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	read := func() float64 {
		metrics.Read(classes)
		return float64(classes[0].Value.Uint64() + classes[1].Value.Uint64())
	}
	base := read()
	highest := base
	done := make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for ticks := time.Tick(time.Millisecond); ; {
			select {
			case <-ticks:
				highest = max(highest, read())
			case <-done:
				return
			}
		}
	})
	return func() float64 {
		close(done)
		watcher.Wait()
		return max(highest, read()) - base
	}
}

// spin is CPU work that touches no memory. JdkPool.java has the same loop.
//
//go:noinline
func spin(n int) {
	x := uint64(1)
	for range n {
		x = x*x + 3
	}
	if x == 2 { // never so, but it keeps the compiler from dropping the work
		panic("unreachable")
	}
}

// calibrateSpin returns the turns of spin that take a microsecond on this machine.
func calibrateSpin() float64 {
	const turns = 1 << 20
	best := time.Duration(math.MaxInt64)
	for range 20 {
		began := time.Now()
		spin(turns)
		best = min(best, time.Since(began))
	}
	return turns / (best.Seconds() * 1e6)
}

// scatter maps i to a number below n that looks random and is the same for every contender.
func scatter(i, n int) int {
	x := uint64(i) * 0x9e3779b97f4a7c15
	x = (x ^ x>>32) * 0x9e3779b97f4a7c15
	return int((x >> 32) * uint64(n) >> 32)
}

// quantile sorts values and interpolates between the two nearest to q.
func quantile[T ~int64 | ~float64](values []T, q float64) T {
	slices.Sort(values)
	rank := q * float64(len(values)-1)
	below, above := values[int(rank)], values[int(math.Ceil(rank))]
	return below + T(float64(above-below)*(rank-math.Floor(rank)))
}

// check ends the run on an error: no shape should cause one.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
