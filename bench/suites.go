package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/executor/executor"
)

// us is the name of executor's column.
const us = "executor"

type role int

const (
	builtIn   role = iota // what a language or its standard library offers
	ours                  // executor
	library               // another Go pool
	yardstick             // shown for scale; no rival
)

// A contender runs all of a trial's tasks, from creating its pool to its end.
type contender struct {
	name  string
	role  role
	run   func(*trial)
	tenth bool // it runs a tenth of the tasks
}

// onATenth saves time on a slow peer that has no use for a longer run: it keeps no queue, or a
// backlog that only grows.
func onATenth(c contender) contender {
	c.tenth = true
	return c
}

func (c contender) tasks(s shape) int {
	if c.tenth {
		return max(1, s.tasks/10)
	}
	return s.tasks
}

// A row is a shape with its contenders, executor first.
type row struct {
	shape
	name, id   string
	contenders []contender
	maxRounds  int      // 0 for no limit
	shown      []figure // its suite's
	medians    map[string]sample
}

// A suite is one table.
type suite struct {
	name, about string
	shown       []figure // in each cell; the lead is taken from the first
	redrawn     bool     // by -random
	rows        []*row
}

func allRows(suites []suite) (rows []*row) {
	for _, s := range suites {
		rows = append(rows, s.rows...)
	}
	return rows
}

func newRow(name string, tasks, producers, workers int, contenders ...contender) *row {
	s := shape{tasks: tasks, producers: producers, workers: workers, capacity: executor.Unbounded, pools: 1, oneIn: 1, fanOut: 1}
	return &row{shape: s, name: name, contenders: contenders}
}

func (r *row) bounded(capacity int) *row            { r.capacity = capacity; return r }
func (r *row) repeated(pools int) *row              { r.pools = pools; return r }
func (r *row) onProcs(procs int) *row               { r.procs = procs; return r }
func (r *row) beside(hogs int) *row                 { r.hogs = hogs; return r }
func (r *row) computing(d time.Duration) *row       { r.compute = d; return r }
func (r *row) sleeping(d time.Duration) *row        { r.sleep = d; return r }
func (r *row) onlyOneIn(n int) *row                 { r.oneIn = n; return r }
func (r *row) paced(n int, tick time.Duration) *row { r.burst, r.tick = n, tick; return r }
func (r *row) using(c contextUse) *row              { r.contexts = c; return r }
func (r *row) fanningOut(n int) *row                { r.fanOut = n; return r }
func (r *row) withLevels(n int) *row                { r.levels = n; return r }
func (r *row) withWindow(n int) *row                { r.window = n; return r }
func (r *row) atMost(rounds int) *row               { r.maxRounds = rounds; return r }
func (r *row) weighed() *row                        { r.weigh = true; return r.atMost(1) }

func catalogue() []suite {
	const (
		k, million = 1000, 1000 * 1000
		µs, ms     = time.Microsecond, time.Millisecond
	)
	cores := runtime.GOMAXPROCS(0)
	plain := onPool(fixed(), execute)
	fastest := []contender{plain, channelPool, pondPool, goPool}
	withJDK := slices.Concat(fastest, []contender{jdk})
	withLoops := slices.Concat(withJDK, []contender{workAlone, workSplit})
	blocking := []contender{plain, channelPool, jdk, pondPool, onATenth(antsPool), onATenth(concPool), onATenth(errGroup)}
	everyone := slices.Concat(blocking, []contender{goPool, onATenth(workerPool), onATenth(goStatement)})
	prompt := []contender{plain, channelPool, pondPool, goStatement}

	var unbounded, bounded []*row
	for _, size := range [][2]int{{1, 2}, {1, 64}, {8, 8}, {100, 2}, {100, 64}} {
		unbounded = append(unbounded, newRow("NewFixed", 500*k, size[0], size[1], everyone...))
		bounded = append(bounded, newRow("Block", 500*k, size[0], size[1], blocking...).bounded(1024))
	}
	var busy []*row
	for _, procs := range []int{1, 2} {
		add := func(name string, hogs int, contenders []contender, r *row) {
			r.name, r.contenders = fmt.Sprintf("%s, %d computing, GOMAXPROCS %d", name, hogs, procs), contenders
			busy = append(busy, r.onProcs(procs).beside(hogs))
		}
		add("the calls alone", 8, busyContenders(fixed(), callsAlone), newRow("", 5*k, 1, 4))
		add("the calls alone", 32, busyContenders(fixed(), callsAlone), newRow("", 5*k, 1, 4).atMost(3))
		add("blocked submitters", 8, busyContenders(fixed(), blockedSubmitters), newRow("", 1500, 1500, 4).bounded(12))
		add("short tasks", 8, busyContenders(fixed(), untilDone), newRow("", 500*k, 8, 8).bounded(1024))
		add("tasks that sleep 1 ms", 8, busyContenders(fixed(), untilDone), newRow("", 256, 1, 256).sleeping(ms))
		add("tasks that sleep 1 ms on NewCached", 8, busyContenders(cached, untilDone), newRow("", 256, 1, 256).sleeping(ms))
		add("Submit and Get behind another task", 8, roundTrips(fixed()), newRow("", 1, 1, 4).computing(200*µs))
		add("Submit and Get behind another task, priority queue", 8, roundTrips(withQueue(priorityQueue)), newRow("", 1, 1, 4).computing(200*µs))
		add("Submit and Get behind another task on NewCached", 8, roundTrips(cached), newRow("", 1, 1, 4).computing(200*µs))
	}
	requests := func(tasks, fanOut int, contenders ...contender) (rows []*row) {
		for _, clients := range []int{1, 14, 200} {
			rows = append(rows,
				newRow("cancellable", tasks, clients, 8, contenders...).using(contextPerRequest).fanningOut(fanOut),
				newRow("with a deadline", tasks, clients, 8, contenders...).using(deadlinePerRequest).fanningOut(fanOut))
		}
		return rows
	}
	longer := func(contenders ...contender) []*row {
		return []*row{
			newRow("tasks of 1 µs", 50*k, 14, 8, contenders...).using(contextPerRequest).computing(µs),
			newRow("tasks of 100 µs", k, 14, 8, contenders...).using(contextPerRequest).computing(100 * µs),
		}
	}
	submitters := []contender{onPool(fixed(), submitAndGet), channelWithReply, pondWithResult}
	callers := []contender{onPool(fixed(), call), channelWithReply, aroundSemaphore}
	fanners := []contender{onPool(fixed(), smallGroups), smallErrgroups}
	loopers := []contender{onPool(fixed(), forLoop), concLoop, chunkedByHand}
	variant := func(name string, newPool constructor, use func(*trial, *executor.Pool)) *row {
		return newRow(name, 300*k, 1, 8, onPool(newPool, use), channelPool, pondPool)
	}
	policy := func(name string, p executor.Policy, dropped func(*trial, int) bool) *row {
		return newRow(name, 200*k, 1, 2, overloaded(p, dropped), pondTrySubmit).bounded(64)
	}
	priority := []contender{onPool(withQueue(priorityQueue), prioritized), heapPool}
	ordered, byKey := onPool(fixed(), orderedMap), onPool(fixed(), keyed)
	oneStage := pipeline{stages: 1}
	var streams []*row
	for _, pl := range []pipeline{oneStage, {1, true}, {3, false}, {3, true}} {
		streams = append(streams, newRow(fmt.Sprint("short, ", pl), 300*k, 1, 8, pl.contenders()...))
	}
	streams = append(streams,
		newRow("few, 1 ordered", 100, 1, 8, oneStage.contenders()...).repeated(300),
		newRow("hooks on, 1 ordered", 200*k, 1, 8, oneStage.contenders(emptyHooks)...),
		newRow("1 µs, 1 ordered", 100*k, 1, 8, oneStage.contenders()...).computing(µs),
		newRow("10 µs, 1 ordered", 10*k, 1, 8, oneStage.contenders()...).computing(10*µs),
		newRow("sleeping 1 ms in 100 short, 1 ordered", 50*k, 1, 64, oneStage.contenders()...).sleeping(ms).onlyOneIn(100))

	return []suite{
		{name: "execute", about: "Short tasks. `Block` is a bounded queue whose submitters wait; peers that cannot make them wait are left out.",
			redrawn: true, rows: slices.Concat(unbounded, bounded)},
		{name: "submit", about: "`Submit` and `Get` with a new context for each request, against a channel pool with a reply channel. All honour the context.",
			rows: slices.Concat(requests(50*k, 1, submitters...), longer(submitters...))},
		{name: "call", about: "The same requests through `Call`, and with `x/sync/semaphore` around the function.",
			rows: slices.Concat(requests(100*k, 1, callers...), longer(callers...))},
		{name: "fan", about: "A `Group` for each request, against `errgroup.WithContext`. Each task selects on its context.",
			rows: slices.Concat(requests(50*k, 2, fanners...), requests(50*k, 10, fanners...))},
		{name: "metrics", about: "Requests with the Prometheus adapter attached, against the same without it.", rows: []*row{
			newRow("Submit and Get", 50*k, 1, 8, measured(submitAndGet)...).using(contextPerRequest),
			newRow("Submit and Get", 50*k, 200, 8, measured(submitAndGet)...).using(contextPerRequest),
			newRow("Call", 100*k, 1, 8, measured(call)...).using(contextPerRequest),
			newRow("Call", 100*k, 200, 8, measured(call)...).using(contextPerRequest),
		}},
		{name: "drain", about: "Working off a backlog of `Execute`, against the same without the entries that are mixed into it.", rows: []*row{
			newRow("a cancelled future in 1000", 500*k, 1, cores, draining(cancelAFuture), without(draining(leaveAlone))),
			newRow("a periodic run in 1000", 500*k, 1, cores, draining(startAJob), without(draining(leaveAlone))),
		}},
		{name: "for", about: "`For` over floats, against `conc/iter` and a loop with one chunk for each worker.", rows: []*row{
			newRow("a square root", 10*million, 1, cores, loopers...),
			newRow("a square root, few", 10*k, 1, cores, loopers...),
			newRow("1 µs", 100*k, 1, cores, loopers...).computing(µs),
			newRow("100 µs", k, 1, cores, loopers...).computing(100 * µs),
			newRow("1 ms in 1000 short", 100*k, 1, cores, loopers...).computing(ms).onlyOneIn(k),
			newRow("sleeping 1 ms", 2*k, 1, 64, loopers...).sleeping(ms),
			newRow("sleeping 1 ms in 100 short", 100*k, 1, 64, loopers...).sleeping(ms).onlyOneIn(100),
		}},
		{name: "work", about: "Tasks that compute. The loops do the same work with no pool.", rows: []*row{
			newRow("1 µs", 100*k, 1, cores, withLoops...).computing(µs),
			newRow("100 µs", k, 1, cores, withLoops...).computing(100 * µs),
			newRow("1 ms in 1000 short", 100*k, 1, 8, withLoops...).computing(ms).onlyOneIn(k),
		}},
		{name: "adaptive", about: "Tasks that compute, on a new `NewAdaptive` with `Block` and on `NewFixed(GOMAXPROCS)`.", rows: []*row{
			newRow("Execute, 50 ns", 3*million, 1, cores, sizing(execute)...).computing(50 * time.Nanosecond),
			newRow("Execute, 50 ns", 3*million, 8, cores, sizing(execute)...).computing(50 * time.Nanosecond),
			newRow("Execute, 1 µs", 500*k, 1, cores, sizing(execute)...).computing(µs),
			newRow("Execute, 50 µs", 20*k, 1, cores, sizing(execute)...).computing(50 * µs),
			newRow("Execute, 5 ms", 200, 1, cores, sizing(execute)...).computing(5 * ms),
			newRow("ExecuteContext, 1 µs", 300*k, 1, cores, sizing(executeContext)...).computing(µs).using(contextPerTask),
			newRow("Call, 1 µs", 300*k, 200, cores, sizing(call)...).computing(µs).using(deadlinePerRequest),
			newRow("Call, 100 µs", 10*k, 200, cores, sizing(call)...).computing(100 * µs).using(deadlinePerRequest),
			newRow("Submit and Get, 1 µs", 200*k, 200, cores, sizing(submitAndGet)...).computing(µs).using(deadlinePerRequest),
			newRow("Group, 1 µs", 200*k, 14, cores, sizing(smallGroups)...).computing(µs).using(deadlinePerRequest).fanningOut(10),
			newRow("For, 1 µs", million, 1, cores, sizing(forLoop)...).computing(µs),
		}},
		{name: "size", about: "Few tasks and many.", rows: []*row{
			newRow("create, run one, close", 1, 1, 8, plain, channelPool, pondPool).repeated(3 * k),
			newRow("ten", 10, 1, 8, withJDK...).repeated(300),
			newRow("ten thousand", 10*k, 1, 8, withJDK...).repeated(20),
			newRow("ten million", 10*million, 1, 8, plain, channelPool, pondPool, jdk).atMost(3),
		}},
		{name: "scale", about: "Producers and `GOMAXPROCS`.", rows: []*row{
			newRow("many producers", 500*k, k, 8, withJDK...),
			newRow("GOMAXPROCS 1", 500*k, 8, 8, fastest...).onProcs(1),
			newRow("GOMAXPROCS 2", 500*k, 8, 8, fastest...).onProcs(2),
			newRow("GOMAXPROCS 8", 500*k, 8, 8, fastest...).onProcs(8),
		}},
		{name: "busy", about: "Other goroutines compute meanwhile. The channel has room for every task, unless the shape has a capacity.",
			shown: []figure{wall}, rows: busy},
		{name: "sleep", about: "Tasks that sleep for 10 ms.", shown: []figure{wall, cpu, peak}, rows: []*row{
			newRow("NewFixed", 250*k, 1, 50*k, plain, pondPool, antsPool, channelPool).sleeping(10 * ms),
			newRow("grow-first", 250*k, 1, 50*k, onPool(growFirst, execute), pondPool, antsPool).sleeping(10 * ms).atMost(3),
		}},
		{name: "steady", about: "From submission to start, at a steady rate.", shown: []figure{p99, p50, cpu}, rows: []*row{
			newRow("1 per ms", 500, 1, 8, prompt[:3]...).paced(1, ms),
			newRow("10 per ms", k, 1, 8, prompt...).paced(10, ms),
			newRow("200 per ms", 20*k, 1, 8, prompt...).paced(200, ms),
			newRow("bursts of 5000 every 10 ms", 50*k, 1, 8, prompt...).paced(5*k, 10*ms),
			newRow("Keyed, 100 per ms, one key asleep half the time", 10*k, 1, 8, byKey, hashedChannels).paced(100, ms).sleeping(5 * ms).onlyOneIn(k),
		}},
		{name: "variants", about: "Contexts, queues, presets and hooks. The peers have no hooks and watch no context.", rows: []*row{
			variant("ExecuteContext, Background", fixed(), executeContext),
			variant("ExecuteContext, shared context", fixed(), executeContext).using(sharedContext),
			variant("ExecuteContext, context per task", fixed(), executeContext).using(contextPerTask),
			variant("unbounded queue", withQueue(executor.NewUnboundedQueue), execute),
			variant("priority queue", withQueue(priorityQueue), execute),
			variant("synchronous queue", withQueue(executor.NewSynchronousQueue), execute).bounded(0),
			variant("user's queue", withQueue(usersQueue), execute),
			variant("New, core 1", elastic, execute).bounded(1024),
			variant("grow-first", growFirst, execute),
			variant("NewScheduled", scheduled, execute),
			newRow("NewSingle", 300*k, 1, 1, onPool(single, execute), channelPool, pondPool),
			newRow("NewCached", 100*k, 1, 1<<20, onPool(cached, execute), pondPool, antsPool, goStatement),
			variant("hooks on", fixed(emptyHooks), execute),
			newRow("Stats", 100*k, 1, 8, onPool(fixed(), stats), pondCounters),
		}},
		{name: "overload", about: "One submission to a full pool, against pond's `TrySubmit`.", rows: []*row{
			policy("Abort", executor.Abort, dropsNone),
			policy("CallerRuns", executor.CallerRuns, dropsNone),
			policy("Discard", executor.Discard, dropsAll),
			policy("DiscardOldest", executor.DiscardOldest, dropsOldest),
		}},
		{name: "priority", about: "Every task waits before the first starts. The heap is behind a mutex and a condition variable.", rows: []*row{
			newRow("10 priorities", million, 1, 2, priority...).withLevels(10).atMost(3),
			newRow("a million priorities", million, 1, 2, priority...).withLevels(million).atMost(3),
		}},
		{name: "futures", about: "`Submit` and `Get`. `go` is a goroutine and a channel for each task.", redrawn: true, rows: []*row{
			newRow("fanned out, Background", 200*k, 1, 8, futureContenders(fannedOut)...),
			newRow("fanned out, shared context", 200*k, 1, 8, futureContenders(fannedOut)...).using(sharedContext),
			newRow("fanned out, context per task", 200*k, 1, 8, futureContenders(fannedOut)...).using(contextPerTask),
			newRow("in turn, Background", 50*k, 1, 8, futureContenders(inTurn)...),
			newRow("in turn, shared context", 50*k, 1, 8, futureContenders(inTurn)...).using(sharedContext),
		}},
		{name: "compose", about: "Against pond's groups, errgroup with a limit, conc's stream, and 10,000 keys hashed onto channels.", redrawn: true, rows: []*row{
			newRow("Group", 200*k, 1, 2, group(false), pondGroup, errGroup),
			newRow("Group", 200*k, 1, 64, group(false), pondGroup, errGroup),
			newRow("Group with SetLimit", 200*k, 1, 8, group(true), pondGroup, errGroup),
			newRow("InvokeAll", 200*k, 1, 8, onPool(fixed(), invokeAll), pondResultGroup),
			newRow("Map", 200*k, 1, 8, ordered, concStream).withWindow(8),
			newRow("Map", 200*k, 1, 8, ordered, concStream).withWindow(256),
			newRow("Keyed", 500*k, 1, 8, byKey, hashedChannels),
		}},
		{name: "stream", about: "`stream.Map` with one stage and with three, against rill's `Map` and `OrderedMap` and conc's stream.", redrawn: true, rows: streams},
		{name: "prompt", about: "From a result of `stream.Map` being ready to the loop having it, on a source that pauses.", shown: []figure{p50, p99}, rows: []*row{
			newRow("1 per ms", 500, 1, 8, oneStage.contenders()...).paced(1, ms),
			newRow("bursts of 100 every ms", 20*k, 1, 8, oneStage.contenders()...).paced(100, ms),
			newRow("bursts of 100 every ms, unordered", 20*k, 1, 8, pipeline{1, true}.contenders()...).paced(100, ms),
		}},
		{name: "timers", about: "Timers that fall due together are timed from that moment.", rows: []*row{
			newRow("falling due", 100*k, 1, cores, timerContenders(fallDue)...),
			newRow("schedule then cancel", 200*k, 1, cores, timerContenders(cancelEach)...),
			newRow("schedule a thousand, cancel them", k, 1, cores, timerContenders(cancelAll)...).repeated(200),
			newRow("schedule a million, cancel them", million, 1, cores, timerContenders(cancelAll)...).atMost(3),
		}},
		{name: "memory", about: "Growth of the live heap, with the pool still open.", shown: []figure{held}, rows: []*row{
			newRow("queued Execute, closure aside", million, 1, 2, onPool(fixed(), weighQueue)).weighed(),
			newRow("after Group members", million, 1, 8, group(false)).weighed(),
			newRow("after Map items", million, 1, 8, ordered).withWindow(256).weighed(),
			newRow("after stream items", 10*million, 1, 8, oneStage.contenders()[0]).weighed(),
			newRow("after retries, in the last", million, 1, 8, onPool(fixed(), retried)).weighed(),
			newRow("after keys", million, 1, 8, byKey).weighed(),
			newRow("after cancelled timers", million, 1, 8, timerContenders(cancelAll)[0]).weighed(),
		}},
	}
}

// A plan determines the suites, so that a child process can make the same ones.
type plan struct {
	Quick bool
	Seed  uint64
}

func (p plan) suites() []suite {
	suites := catalogue()
	random := rand.New(rand.NewPCG(p.Seed, 0))
	if p.Seed != 0 {
		suites = slices.DeleteFunc(suites, func(s suite) bool { return !s.redrawn })
	}
	for i := range suites {
		s := &suites[i]
		if s.shown == nil {
			s.shown = []figure{wall, cpu}
		}
		for _, r := range s.rows {
			if p.Seed != 0 {
				r.redraw(random, s.name == "execute")
			}
			if r.capacity != executor.Unbounded {
				r.name += fmt.Sprint(", capacity ", r.capacity)
			}
			if r.fanOut > 1 {
				r.name += fmt.Sprint(", groups of ", r.fanOut)
			}
			if r.window > 0 {
				r.name += fmt.Sprint(", window ", r.window)
			}
			if p.Quick {
				r.shrink()
			}
			r.id = fmt.Sprintf("%s/%s/p%d/w%d", s.name, r.name, r.producers, r.workers)
			r.shown = s.shown
		}
	}
	return suites
}

// redraw picks each size afresh, evenly on a logarithmic scale.
func (r *row) redraw(random *rand.Rand, producersToo bool) {
	between := func(low, high int) int {
		return int(math.Round(float64(low) * math.Pow(float64(high)/float64(low), random.Float64())))
	}
	r.tasks, r.workers = between(r.tasks/2, r.tasks*2), between(2, 64)
	if producersToo {
		r.producers = between(1, 100)
	}
	if r.capacity != executor.Unbounded {
		r.capacity = between(64, 8192)
	}
	if r.window > 0 {
		r.window = between(r.workers, 1024)
	}
}

// shrink makes the row take a moment.
func (r *row) shrink() {
	r.tasks, r.pools, r.hogs = min(r.tasks, 200), min(r.pools, 2), min(r.hogs, 1)
	if r.tick > 0 {
		r.tasks = min(r.tasks, 10*r.burst)
	}
	if r.sleep > 0 {
		r.workers = min(r.workers, r.tasks)
	}
}
