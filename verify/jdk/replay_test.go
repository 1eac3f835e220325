package jdk

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/executor/executor"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestPoolDoesWhatTheJDKDid(t *testing.T) {
	for _, tr := range loadTraces(t) {
		// A pool with hooks keeps a record for each task, and so takes other paths than one without.
		for name, extra := range map[string][]executor.Option{
			"plain":  nil,
			"hooked": {executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) {}})},
		} {
			t.Run(fmt.Sprintf("%d-%s-%s-%s", tr.seed, tr.queue, tr.policy, name), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					r := &replay{t: t, pool: newPool(t, tr, extra), want: expectation{futures: map[int]string{}}}
					defer r.abandon()
					for _, s := range tr.steps {
						r.check(s)
					}
				})
			})
		}
	}
}

func newPool(t *testing.T, tr *trace, extra []executor.Option) *executor.Pool {
	opts := append([]executor.Option{
		executor.WithErrorHandler(func(error) {}),
		executor.WithPolicy(map[string]executor.Policy{
			"abort":         executor.Abort,
			"callerruns":    executor.CallerRuns,
			"discard":       executor.Discard,
			"discardoldest": executor.DiscardOldest,
		}[tr.policy]),
	}, extra...)
	if tr.coreTimeout {
		opts = append(opts, executor.WithCoreTimeout())
	}
	var pool *executor.Pool
	var err error
	switch tr.queue {
	case "fixed":
		pool, err = executor.NewFixed(tr.max, opts...)
	case "cached":
		pool, err = executor.NewCached(opts...)
	default:
		pool, err = executor.New(tr.core, tr.max, append(opts, executor.WithQueue(map[string]executor.Queue{
			"array":       executor.NewBoundedQueue(tr.capacity),
			"linked":      executor.NewBoundedQueue(tr.capacity),
			"unbounded":   executor.NewUnboundedQueue(),
			"priority":    executor.NewPriorityQueue(executor.Unbounded),
			"synchronous": executor.NewSynchronousQueue(),
		}[tr.queue]))...)
	}
	require.NoError(t, err)
	return pool
}

// expectation turns the JDK's record into what the pool must show.
// Every intended difference that the traces meet is applied here; docs/jdk.md lists them.
type expectation struct {
	shutDown   bool
	callerRuns uint64
	futures    map[int]string // outcomes of the settled futures
}

func (e *expectation) after(r *replay, s step) (answer string, _ rest) {
	answer = s.answer
	maps.Copy(e.futures, s.settled)
	settle := func(outcome string, ids ...int) {
		for _, id := range ids {
			if r.tasks[id].future != nil {
				e.futures[id] = outcome
			}
		}
	}
	submission := s.verb == "execute" || s.verb == "submit"
	victim, evicted := strings.CutPrefix(answer, "evicted ")
	switch {
	case submission && e.shutDown && (answer == "rejected" || answer == "dropped"):
		answer = "shut down" // no policy is asked
	case answer == "caller":
		e.callerRuns++ // counted like any other run
	case answer == "dropped":
		settle("discarded", s.args[0]) // the JDK leaves this future pending, like the next two
	case evicted:
		answer = "ok"
		settle("discarded", numbers(r.t, victim)...)
	case s.verb == "stop":
		settle("stopped", numbers(r.t, answer)...)
	case s.verb == "cancel" && answer == "false":
		delete(e.futures, s.args[0]) // a running task's future waits for it...
	case s.verb == "finish":
		settle("ok", s.args[0]) // ...and holds its result
	case s.verb == "throw":
		settle("threw", s.args[0])
	}
	e.shutDown = s.rest.State != "R"
	s.rest.Completed += e.callerRuns
	return answer, s.rest
}

// A held task keeps its goroutine until release is closed.
type held struct {
	future  *executor.Future[int]
	release chan struct{}
	throws  bool // set before the release

	// Guarded by replay.mu.
	ctx               context.Context // nil until it starts, and for a task from Execute
	started, returned bool
}

type replay struct {
	t       *testing.T
	pool    *executor.Pool
	want    expectation
	stopped bool

	mu    sync.Mutex
	tasks []*held
}

func (r *replay) check(s step) {
	answer := r.do(s)
	synctest.Wait()
	wantAnswer, wantRest := r.want.after(r, s)
	require.Equal(r.t, wantAnswer, answer, s.where)
	require.Equal(r.t, wantRest, r.rest(), s.where)
	require.Equal(r.t, r.want.futures, r.settledFutures(), s.where)
	for _, id := range s.waiting {
		require.False(r.t, r.started(r.tasks[id]), "task %d has started after %s", id, s.where)
	}
}

// do takes the step and answers in the recorder's words.
func (r *replay) do(s step) string {
	switch s.verb {
	case "execute", "submit":
		return r.submit(s)
	case "finish", "throw":
		task := r.tasks[s.args[0]]
		task.throws = s.verb == "throw"
		close(task.release)
	case "cancel":
		return strconv.FormatBool(r.tasks[s.args[0]].future.Cancel())
	case "resize":
		require.NoError(r.t, r.pool.Resize(s.args[0], s.args[1]), s.where)
	case "prestart":
		return strconv.Itoa(r.pool.Prestart())
	case "expire":
		// As the recorder does it. Sleeping for a minute would also age the core workers.
		require.NoError(r.t, r.pool.SetKeepAlive(time.Nanosecond))
		synctest.Sleep(time.Nanosecond)
		require.NoError(r.t, r.pool.SetKeepAlive(time.Minute))
	case "shutdown":
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = r.pool.Shutdown(ended) // only says whether the pool has ended yet, as the state does
	case "stop":
		r.stopped = true
		return r.identify(r.pool.ShutdownNow())
	default:
		r.t.Fatalf("unknown step at %s", s.where)
	}
	return ""
}

func (r *replay) submit(s step) string {
	task := &held{release: make(chan struct{})}
	r.tasks = append(r.tasks, task)
	var opts []executor.TaskOption
	if priority := s.args[1]; priority != 0 {
		opts = append(opts, executor.Priority(priority))
	}
	before := r.pool.Stats()
	result := make(chan error, 1)
	go func() {
		if s.verb == "execute" {
			result <- r.pool.Execute(func() { r.hold(task) }, opts...)
			return
		}
		var err error
		task.future, err = executor.Submit(context.Background(), r.pool, func(ctx context.Context) (int, error) {
			r.mu.Lock()
			task.ctx = ctx
			r.mu.Unlock()
			r.hold(task)
			return s.args[0], nil
		}, opts...)
		result <- err
	}()
	synctest.Wait()
	if len(result) == 0 && r.started(task) {
		close(task.release)
		require.NoError(r.t, <-result, s.where)
		return "caller"
	}
	switch err := <-result; {
	case errors.Is(err, executor.ErrShutdown):
		return "shut down"
	case errors.Is(err, executor.ErrSaturated):
		return "rejected"
	case err != nil:
		return err.Error()
	case r.pool.Stats().Discarded > before.Discarded && !strings.HasPrefix(s.answer, "evicted"):
		// Which task went shows in the futures, or else in what runs and is handed back later.
		return "dropped"
	}
	return "ok"
}

func (r *replay) hold(task *held) {
	r.mu.Lock()
	task.started = true
	r.mu.Unlock()
	<-task.release
	r.mu.Lock()
	task.returned = true
	r.mu.Unlock()
	if task.throws {
		panic("thrown on purpose")
	}
}

func (r *replay) started(task *held) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return task.started
}

// identify names the tasks that ShutdownNow handed back, by running each.
func (r *replay) identify(unstarted []executor.Task) string {
	var ids []string
	for _, handedBack := range unstarted {
		var candidates []int
		for id, task := range r.tasks {
			if !r.started(task) {
				candidates = append(candidates, id)
			}
		}
		go handedBack.Detach()()
		synctest.Wait()
		for _, id := range candidates {
			if r.started(r.tasks[id]) {
				ids = append(ids, strconv.Itoa(id))
				close(r.tasks[id].release)
			}
		}
	}
	return strings.Join(ids, ",")
}

func (r *replay) rest() rest {
	stats := r.pool.Stats()
	r.mu.Lock()
	defer r.mu.Unlock()
	var running []string
	for id, task := range r.tasks {
		if !task.started || task.returned {
			continue
		}
		name := strconv.Itoa(id)
		// A task from Execute has no context in which to see an interrupt.
		if task.ctx == nil && r.stopped || task.ctx != nil && task.ctx.Err() != nil {
			name += "!"
		}
		running = append(running, name)
	}
	return rest{
		State: map[executor.State]string{
			executor.StateRunning: "R", executor.StateShutdown: "S", executor.StateStop: "X", executor.StateTerminated: "T",
		}[stats.State],
		Workers: stats.Workers, Active: stats.Active, Largest: stats.Largest, Queued: stats.Queued,
		Completed: stats.Completed,
		Running:   strings.Join(running, ","),
	}
}

func (r *replay) settledFutures() map[int]string {
	outcomes := map[int]string{}
	for id, task := range r.tasks {
		if task.future == nil {
			continue
		}
		select {
		case <-task.future.Done():
			outcomes[id] = outcome(id, task.future)
		default:
		}
	}
	return outcomes
}

func outcome(id int, settled *executor.Future[int]) string {
	var panicked *executor.PanicError
	switch value, err := settled.Get(context.Background()); {
	case err == nil && value == id:
		return "ok"
	case errors.As(err, &panicked):
		return "threw"
	case errors.Is(err, executor.ErrDiscarded):
		return "discarded"
	case errors.Is(err, executor.ErrStopped):
		return "stopped"
	case errors.Is(err, context.Canceled):
		return "canceled"
	default:
		return fmt.Sprint(value, err)
	}
}

// abandon ends a replay that failed halfway, so that the failure is not buried under a deadlock.
func (r *replay) abandon() {
	r.pool.ShutdownNow()
	for _, task := range r.tasks {
		select {
		case <-task.release:
		default:
			close(task.release)
		}
	}
}
