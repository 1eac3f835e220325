// Package executor is a worker pool: Java's ThreadPoolExecutor, made native to Go.
//
// A [Pool] runs tasks on a bounded set of goroutines:
//
//	pool, err := executor.New(4, 16)
//	if err != nil {
//		return err
//	}
//	defer pool.Close() // waits for every accepted task
//	err = pool.Execute(func() { fmt.Println("hello") })
//
// [Pool.Execute] takes a plain function, [Pool.ExecuteContext] one with a context, and [Submit] one with
// a result, for which it returns a [Future].
//
// # The promise
//
// A submission that returns an error never runs its task. One that returns nil ends in exactly one way:
// the task runs once, or is discarded by a policy, cancelled, or handed back by [Pool.ShutdownNow].
// Every future settles on each of those paths. A panic costs no worker: it becomes a [*PanicError] for
// the future and the error handler, which by default logs it.
//
// # Admission
//
// Below the core size, each submission starts a worker. From there on, tasks wait in the [Queue]. When that
// is full, workers are added up to the maximum size, and retire again after the keep-alive. When that is
// reached too, the [Policy] decides: [Abort], [Block], [CallerRuns], [Discard], [DiscardOldest] or your own.
// [NewFixed], [NewSingle] and [NewCached] are the common settings. [Pool.Resize], [Pool.SetKeepAlive] and
// [Pool.SetQueueCapacity] change them while the pool runs, and [Pool.Stats] and [Hooks] show what it does.
//
// # Contexts
//
// A task whose context ends while it waits never starts. A running task's context has the values and
// deadline of the submitted one, and ends with it, on [Future.Cancel], on ShutdownNow, and when the task
// returns. Work that a task submits with its own context survives the task's return, and still stops with
// the context that the task was submitted with.
//
// # Waiting inside a task
//
// A task that waits for other tasks of its pool would deadlock once every worker did the same. So pass the
// task's own context to the wait: [Future.Get], [Group.Wait], [Map], [InvokeAll], [InvokeAny],
// [AsCompleted], or a submission under Block. The call then runs what it waits for on the caller's worker.
// That holds at any depth, even with one worker, and for a context derived from the task's own. It does
// not cover Done channels, other contexts, or cycles across pools.
//
// # Scheduling and composition
//
// A [ScheduledPool] starts tasks after a delay, at a fixed rate or by a [Calendar]. On any pool, a [Group]
// is errgroup, [Map] is an ordered parallel stream, and [Keyed] keeps order per key. Their tasks are the
// pool's like any other, for limits, hooks, counts and shutdown.
package executor
