package main

import (
	"container/heap"
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/bytedance/gopkg/util/gopool"
	"github.com/gammazero/workerpool"
	"github.com/panjf2000/ants/v2"
	"github.com/executor/executor"
	concpool "github.com/sourcegraph/conc/pool"
	"golang.org/x/sync/errgroup"
)

// This file has the contenders that run tasks with no result. Each writes the closure that its
// API takes, so that none pays for an adapter.

// channelSize stands in where the shape has no bound.
const channelSize = 1024

// A constructor makes the executor pool for a shape.
type constructor func(shape) (*executor.Pool, error)

// fixed is NewFixed, with the shape's bound if it has one.
func fixed(opts ...executor.Option) constructor {
	return func(s shape) (*executor.Pool, error) {
		if s.capacity == executor.Unbounded {
			return executor.NewFixed(s.workers, opts...)
		}
		bound := []executor.Option{executor.WithQueue(executor.NewBoundedQueue(s.capacity)), executor.WithPolicy(executor.Block)}
		return executor.New(s.workers, s.workers, append(bound, opts...)...)
	}
}

func withQueue(newQueue func() executor.Queue) constructor {
	return func(s shape) (*executor.Pool, error) {
		return executor.New(s.workers, s.workers, executor.WithQueue(newQueue()), executor.WithPolicy(executor.Block))
	}
}

func priorityQueue() executor.Queue { return executor.NewPriorityQueue(executor.Unbounded) }

// usersQueue hides a built-in queue's type, so that the pool treats it as any user's.
func usersQueue() executor.Queue { return struct{ executor.Queue }{executor.NewUnboundedQueue()} }

func elastic(s shape) (*executor.Pool, error) {
	return executor.New(1, s.workers, executor.WithPolicy(executor.Block))
}

func growFirst(s shape) (*executor.Pool, error) {
	return executor.New(0, s.workers, executor.WithGrowFirst(), executor.WithQueue(executor.NewUnboundedQueue()))
}

func single(shape) (*executor.Pool, error) { return executor.NewSingle() }

func cached(shape) (*executor.Pool, error) { return executor.NewCached() }

func adaptive(shape) (*executor.Pool, error) {
	return executor.NewAdaptive(executor.WithPolicy(executor.Block))
}

// sizing sets NewAdaptive, which starts cold, against a fixed pool of the shape's size.
func sizing(use func(*trial, *executor.Pool)) []contender {
	rightSize := onPool(fixed(), use)
	rightSize.name, rightSize.role = "NewFixed", builtIn
	return []contender{onPool(adaptive, use), rightSize}
}

func scheduled(s shape) (*executor.Pool, error) {
	return must(executor.NewScheduled(s.workers)).Pool, nil
}

var emptyHooks = executor.WithHooks(executor.Hooks{
	BeforeExecute: func(executor.TaskInfo) {},
	AfterExecute:  func(executor.TaskInfo) {},
})

// onPool is executor as a contender: it makes a pool, uses it and closes it.
func onPool(newPool constructor, use func(*trial, *executor.Pool)) contender {
	return contender{name: us, role: ours, run: func(t *trial) {
		p := must(newPool(t.shape))
		use(t, p)
		check(p.Close())
	}}
}

func execute(t *trial, p *executor.Pool) {
	t.produce(func(i int) { check(p.Execute(func() { t.do(i) })) })
}

func executeContext(t *trial, p *executor.Pool) {
	t.produce(func(i int) { check(p.ExecuteContext(t.context(i), func(context.Context) { t.do(i) })) })
}

// without makes executor a peer of itself, for a shape that measures what something costs it.
func without(c contender) contender {
	c.name, c.role = "without", builtIn
	return c
}

// draining times how long the workers take over a backlog. Before the clock starts, disturb is called
// after every thousandth submission, and what it returns is called once the backlog is complete.
func draining(disturb func(*executor.ScheduledPool) (later func())) contender {
	return contender{name: us, role: ours, run: func(t *trial) {
		s := must(executor.NewScheduled(t.workers))
		release := t.holdWorkers(executeOn(s.Pool))
		var pending []func()
		t.produce(func(i int) {
			if check(s.Execute(func() { t.do(i) })); i%1000 == 999 {
				pending = append(pending, disturb(s))
			}
		})
		for _, later := range pending {
			later()
		}
		t.startClock()
		release()
		check(s.WaitIdle(t.shared))
		t.stopClock()
		check(s.Close())
	}}
}

func leaveAlone(*executor.ScheduledPool) func() { return func() {} }

func cancelAFuture(s *executor.ScheduledPool) func() {
	f := must(executor.Submit(context.Background(), s.Pool, func(context.Context) (int, error) { panic("it was cancelled") }))
	return func() { f.Cancel() }
}

// startAJob leaves a run that is due behind the tasks so far.
func startAJob(s *executor.ScheduledPool) func() {
	must(s.ScheduleAtFixedRate(context.Background(), 0, time.Hour, func(context.Context) error { return nil }))
	return func() {}
}

// weighQueue records the bytes that waiting tasks take, their closures aside.
func weighQueue(t *trial, p *executor.Pool) {
	defer t.holdWorkers(executeOn(p))()
	tasks := make([]func(), t.tasks)
	t.produce(func(i int) { tasks[i] = func() { t.do(i) } })
	t.baseHeap = liveHeap()
	t.produce(func(i int) { check(p.Execute(tasks[i])) })
	t.recordHeld()
	runtime.KeepAlive(tasks)
}

func executeOn(p *executor.Pool) func(func()) error {
	return func(task func()) error { return p.Execute(task) }
}

func newPond(t *trial) pond.Pool { return pond.NewPool(t.workers, pond.WithQueueSize(t.capacity)) }

// serveChannel starts a worker that runs what arrives on tasks.
func serveChannel(workers *sync.WaitGroup, tasks <-chan func()) {
	workers.Go(func() {
		for task := range tasks {
			task()
		}
	})
}

var (
	jdk = contender{name: "JDK"} // see JdkPool.java

	channelPool = contender{name: "channel", run: func(t *trial) {
		size := t.capacity
		if size == executor.Unbounded {
			size = channelSize
		}
		tasks := make(chan func(), size)
		var workers sync.WaitGroup
		for range t.workers {
			serveChannel(&workers, tasks)
		}
		t.produce(func(i int) { tasks <- func() { t.do(i) } })
		close(tasks)
		workers.Wait()
	}}

	goStatement = contender{name: "go", run: func(t *trial) {
		var tasks sync.WaitGroup
		tasks.Add(t.tasks)
		t.produce(func(i int) { go func() { t.do(i); tasks.Done() }() })
		tasks.Wait()
	}}

	pondPool = contender{name: "pond", role: library, run: func(t *trial) {
		p := newPond(t)
		t.produce(func(i int) { check(p.Go(func() { t.do(i) })) })
		p.StopAndWait()
	}}

	antsPool = contender{name: "ants", role: library, run: func(t *trial) {
		// ants advises preallocation for very large pools of long tasks.
		p := must(ants.NewPool(t.workers, ants.WithPreAlloc(t.sleep > 0)))
		t.produce(func(i int) { check(p.Submit(func() { t.do(i) })) })
		check(p.ReleaseTimeout(time.Minute))
	}}

	goPool = contender{name: "gopool", role: library, run: func(t *trial) {
		p := gopool.NewPool("bench", int32(t.workers), gopool.NewConfig())
		var tasks sync.WaitGroup // gopool has no way to wait
		tasks.Add(t.tasks)
		t.produce(func(i int) { p.Go(func() { t.do(i); tasks.Done() }) })
		tasks.Wait()
	}}

	workerPool = contender{name: "workerpool", role: library, run: func(t *trial) {
		p := workerpool.New(t.workers)
		t.produce(func(i int) { p.Submit(func() { t.do(i) }) })
		p.StopWait()
	}}

	concPool = contender{name: "conc", role: library, run: func(t *trial) {
		p := concpool.New().WithMaxGoroutines(t.workers)
		t.produce(func(i int) { p.Go(func() { t.do(i) }) })
		p.Wait()
	}}

	errGroup = contender{name: "errgroup", role: library, run: func(t *trial) {
		var g errgroup.Group
		g.SetLimit(t.workers)
		t.produce(func(i int) { g.Go(func() error { t.do(i); return nil }) })
		check(g.Wait())
	}}

	workAlone = contender{name: "loop, 1 core", role: yardstick, run: func(t *trial) { t.split(1, t.do) }}
	workSplit = contender{name: "loop, all cores", role: yardstick, run: func(t *trial) { t.split(runtime.GOMAXPROCS(0), t.do) }}
)

func isJDK(c contender) bool { return c.name == jdk.name }

// overload times submissions to a pool whose workers are held and whose queue is full. The
// submitter marks the ledger for a task that must not run, so one that does is counted twice.
func (t *trial) overload(fill func(func()) error, submit func(i int)) {
	defer t.holdWorkers(fill)()
	for range t.capacity {
		check(fill(func() {}))
	}
	t.startClock()
	t.produce(submit)
	t.stopClock()
}

// overloaded is executor with a policy. dropped says whether task i must never run.
func overloaded(policy executor.Policy, dropped func(t *trial, i int) bool) contender {
	newPool := func(s shape) (*executor.Pool, error) {
		return executor.NewFixed(s.workers, executor.WithQueue(executor.NewBoundedQueue(s.capacity)), executor.WithPolicy(policy))
	}
	return onPool(newPool, func(t *trial, p *executor.Pool) {
		t.overload(executeOn(p), func(i int) {
			if p.Execute(func() { t.do(i) }) != nil || dropped(t, i) {
				t.do(i)
			}
		})
	})
}

func dropsNone(*trial, int) bool       { return false }
func dropsAll(*trial, int) bool        { return true }
func dropsOldest(t *trial, i int) bool { return i < t.tasks-t.capacity }

var pondTrySubmit = contender{name: "pond", role: library, run: func(t *trial) {
	p := newPond(t)
	t.overload(p.Go, func(i int) {
		if _, ok := p.TrySubmit(func() { t.do(i) }); !ok {
			t.do(i)
		}
	})
	p.StopAndWait()
}}

// readCounts times calls of a function that reads a pool's counts and returns its workers.
func (t *trial) readCounts(submit func(func()) error, workers func() int) {
	defer t.holdWorkers(submit)()
	t.startClock()
	t.produce(func(i int) {
		if n := workers(); n != t.workers {
			panic(fmt.Sprintf("the pool reports %d workers, want %d", n, t.workers))
		}
		t.do(i)
	})
	t.stopClock()
}

func stats(t *trial, p *executor.Pool) {
	t.readCounts(executeOn(p), func() int { return p.Stats().Workers })
}

var pondCounters = contender{name: "pond", role: library, run: func(t *trial) {
	p := newPond(t)
	t.readCounts(p.Go, func() int {
		_ = p.SubmittedTasks() + p.WaitingTasks() + p.CompletedTasks() + p.FailedTasks() + p.DroppedTasks() + p.CanceledTasks()
		return int(p.RunningWorkers())
	})
	p.StopAndWait()
}}

// prioritized queues every task before the first may start.
func prioritized(t *trial, p *executor.Pool) {
	defer t.holdWorkers(executeOn(p))()
	t.produce(func(i int) { check(p.Execute(func() { t.do(i) }, executor.Priority(scatter(i, t.levels)))) })
}

var heapPool = contender{name: "container/heap", run: func(t *trial) {
	var (
		mu      sync.Mutex
		changed = sync.NewCond(&mu)
		waiting taskHeap
		closed  bool
		workers sync.WaitGroup
	)
	take := func() func() {
		mu.Lock()
		defer mu.Unlock()
		for len(waiting) == 0 {
			if closed {
				return nil
			}
			changed.Wait()
		}
		return heap.Pop(&waiting).(rankedTask).run
	}
	t.produce(func(i int) {
		task := rankedTask{scatter(i, t.levels), i, func() { t.do(i) }}
		mu.Lock()
		heap.Push(&waiting, task)
		mu.Unlock()
		changed.Signal()
	})
	for range t.workers {
		workers.Go(func() {
			for task := take(); task != nil; task = take() {
				task()
			}
		})
	}
	mu.Lock()
	closed = true
	mu.Unlock()
	changed.Broadcast()
	workers.Wait()
}}

type rankedTask struct {
	priority, arrival int
	run               func()
}

// taskHeap keeps executor's order: higher first, then by arrival.
type taskHeap []rankedTask

func (h taskHeap) Len() int      { return len(h) }
func (h taskHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *taskHeap) Push(x any)   { *h = append(*h, x.(rankedTask)) }

func (h taskHeap) Less(i, j int) bool {
	if h[i].priority != h[j].priority {
		return h[i].priority > h[j].priority
	}
	return h[i].arrival < h[j].arrival
}

func (h *taskHeap) Pop() any {
	last := len(*h) - 1
	task := (*h)[last]
	(*h)[last] = rankedTask{}
	*h = (*h)[:last]
	return task
}
