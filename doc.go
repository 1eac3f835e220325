// Package executor is a worker pool that can find its own size and shed overload. It is also Java's
// ThreadPoolExecutor, made native to Go.
//
// A [Pool] runs tasks on a bounded set of goroutines. [NewAdaptive] needs no numbers, and [New] takes a core and
// a maximum size:
//
//	pool, err := executor.New(4, 16)
//	if err != nil {
//		return err
//	}
//	defer pool.Close() // waits for every accepted task
//	err = pool.Execute(func() { fmt.Println("hello") })
//
// [Pool.Execute] takes a plain function, [Pool.ExecuteContext] one with a context, and [Submit] one with
// a result, for which it returns a [Future]. [Call] submits and waits in one step, and is the fastest way to put the
// pool's limit around a request. [For] is a parallel loop. The options [Timeout], [Retry], [Name] and [Priority]
// say more about one task.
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
// [Pool.SetQueueCapacity] change them while the pool runs.
//
// # Overload
//
// [NewAdaptive] needs no numbers. It has [WithAutoSize], which finds how many tasks should run at once, and
// [WithShedding], which refuses a task at once if it would end after its deadline. [NewFairQueue] shares the workers'
// time among tenants, and [WithThrottle] limits the rate of starts or pauses the pool. Any pool may have any of them.
//
// # Contexts
//
// A task whose context ends while it waits never starts, and gives up its place within 10 ms.
// A running task's context has the values and deadline of the submitted one, and ends with it, on [Future.Cancel],
// on ShutdownNow, at its Timeout, and when the task returns. In the last case its cause says so, and matches
// [context.Canceled]. So a result that is bound to that context, such as an HTTP response's body, dies with the task.
//
// Work that a task submits with its own context survives the task's return. It stops when the task is cancelled
// while it runs, and with the context that the task was submitted with. That holds on any pool, at any depth.
//
// # Waiting inside a task
//
// A task that waits for other tasks of its pool would deadlock once every worker did the same. So pass the
// task's own context, or one derived from it, to the call that waits: [Future.Get], [Call], [For], [Group.Go], [Group.Wait],
// [Map], [InvokeAll], [InvokeAny], [AsCompleted], [Keyed.ExecuteContext], a stream, or a submission under Block.
// If what it waits for
// has no worker, and the pool has none idle and would start none, the call runs it in the waiting task's place.
// That works at any depth, even with one worker. It does not cover Done channels, other contexts, or cycles across pools.
//
// A task that is run in this way is on the waiter's time. When the wait's context ends, the task is cancelled,
// and the wait returns its context's error once the task has returned. If the task calls runtime.Goexit on the waiter's
// goroutine, that ends the waiting task too.
//
// The task may run on the waiter's goroutine or on that of an extra worker, which [Stats] does not count.
// If the wait is over first, the waiting task goes on as soon as a worker comes free or the pool may grow.
// On a pool with [WithWorkerSetup], an extra worker has a set-up of its own, and is started only in these cases:
//   - The wait is on another goroutine than its task.
//   - Waits are nested 1,024 deep, or 16 deep in a task that [CallerRuns] runs.
//   - The wait is for room, in AsCompleted or for a stream, and no other worker has come free for a second.
//
// On a pool from [NewSingle], a wait on another goroutine than its task runs nothing.
//
// # Scheduling and composition
//
// A [ScheduledPool] starts tasks after a delay, at a fixed rate or by a [Calendar]. On any pool, a [Group]
// is errgroup, [Map] transforms a sequence in order, and [Keyed] keeps order or a limit per key. Package
// [github.com/executor/executor/stream] builds pipelines. Their tasks are the pool's like any other, for limits,
// hooks, counts and shutdown.
//
// # Diagnosis
//
// [Pool.Running] lists the running tasks, [Pool.OldestWait] tells how long the queue has stood, and [Pool.Stats] has
// the counts. None needs setting up. [Hooks] see each task. A task runs with the pprof labels of the context that it was
// submitted with, and with the label "pool" if the pool has a name.
//
// A task shares its goroutine with others, so it must not return with its thread locked by runtime.LockOSThread.
package executor
