package tests

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

// A receipt is what a submitter has of its task. Its cancel is nil if the way in offers none.
type receipt struct {
	wait   action
	cancel func() bool
}

func refusal(err error) receipt { return receipt{wait: func(context.Context) error { return err }} }

func receiptOf(f *executor.Future[int], err error) receipt {
	if err != nil {
		return refusal(err)
	}
	return receipt{func(ctx context.Context) error { return errorOf(f.Get(ctx)) }, f.Cancel}
}

func jobReceipt(job *executor.Job, err error) receipt {
	if err != nil {
		return refusal(err)
	}
	return receipt{func(context.Context) error { <-job.Done(); return job.Err() }, job.Cancel}
}

// An entrance is a way in that takes options. It submits an action that is due at once.
type entrance func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt

// start submits from outside the pool, lets it come to rest, and returns where the task's error will arrive.
func (enter entrance) start(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (result <-chan error, cancel func() bool) {
	r := enter(ctx, s, fn, opts...)
	result = inBackground(func() error { return r.wait(context.Background()) })
	synctest.Wait()
	return result, r.cancel
}

// entrances tell the submitter how the task has ended.
var entrances = map[string]entrance{
	"Submit": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return receiptOf(executor.Submit(ctx, s.Pool, yielding(0, fn), opts...))
	},
	"AsCompleted": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		f, err := executor.Submit(ctx, s.Pool, yielding(0, fn), opts...)
		if err != nil {
			return refusal(err)
		}
		return receipt{func(ctx context.Context) error { return awaitCompleted(ctx, f) }, f.Cancel}
	},
	"Call": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return receipt{wait: func(context.Context) error { return errorOf(executor.Call(ctx, s.Pool, yielding(0, fn), opts...)) }}
	},
	"Group.Go": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		g := executor.NewGroup(s.Pool)
		g.Go(ctx, fn, opts...)
		return receipt{wait: g.Wait}
	},
	"Group.TryGo": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		g := executor.NewGroup(s.Pool)
		g.SetLimit(1)
		g.TryGo(ctx, fn, opts...)
		return receipt{wait: g.Wait}
	},
	"SubmitKeyed": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return receiptOf(executor.SubmitKeyed(ctx, executor.NewKeyed[int](s.Pool, 1), 0, yielding(0, fn), opts...))
	},
	"SubmitAfter": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return receiptOf(executor.SubmitAfter(ctx, s, 0, yielding(0, fn), opts...))
	},
	"Schedule": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return jobReceipt(s.Schedule(ctx, 0, fn, opts...))
	},
}

var (
	cancelableEntrances = only(entrances, "Submit", "SubmitKeyed", "SubmitAfter", "Schedule")
	// unscheduledEntrances work on a pool of any constructor, and borrow the worker of a task that waits.
	unscheduledEntrances = only(entrances, "Submit", "AsCompleted", "Call", "Group.Go", "Group.TryGo", "SubmitKeyed")
)

// errorlessEntrances take functions that return nothing. Their receipts tell only of a refusal.
var errorlessEntrances = map[string]entrance{
	"ExecuteContext": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return refusal(s.ExecuteContext(ctx, ignoring(fn), opts...))
	},
	"Keyed.ExecuteContext": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return refusal(executor.NewKeyed[int](s.Pool, 1).ExecuteContext(ctx, 0, ignoring(fn), opts...))
	},
}

// periodicEntrances run at once, and then about every hour.
var periodicEntrances = map[string]entrance{
	"ScheduleAtFixedRate": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return jobReceipt(s.ScheduleAtFixedRate(ctx, 0, time.Hour, fn, opts...))
	},
	"ScheduleWithFixedDelay": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		return jobReceipt(s.ScheduleWithFixedDelay(ctx, 0, time.Hour, fn, opts...))
	},
	"ScheduleOn": func(ctx context.Context, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) receipt {
		first := time.Now().Add(time.Nanosecond)
		hourly := calendarFunc(func(after time.Time) time.Time {
			if after.Before(first) {
				return first
			}
			return after.Truncate(time.Hour).Add(time.Hour)
		})
		defer time.Sleep(time.Nanosecond) // A calendar cannot name the present.
		return jobReceipt(s.ScheduleOn(ctx, hourly, fn, opts...))
	},
}

var allEntrances = union(entrances, union(errorlessEntrances, periodicEntrances))

// awaitCompleted waits for a future through AsCompleted, and returns its error.
func awaitCompleted(ctx context.Context, f *executor.Future[int]) error {
	if _, errs := completions(ctx, f); errs[0] != nil {
		return errs[0]
	}
	return errorOf(f.Get(ctx))
}

// futureWaits are the ways to wait for a future that can borrow the worker of a task.
var futureWaits = map[string]func(context.Context, *executor.Future[int]) error{
	"Get":         func(ctx context.Context, f *executor.Future[int]) error { return errorOf(f.Get(ctx)) },
	"AsCompleted": awaitCompleted,
}

// An attemptError is the failure of the attempt with that number.
type attemptError int

func (e attemptError) Error() string { return fmt.Sprintf("attempt %d failed", int(e)) }

// A script is a task that does something else at each attempt.
type script struct {
	steps    []action // Any attempt after these fails with its number.
	attempts atomic.Int32
	starts   journal[time.Duration]
	elapsed  func() time.Duration
}

// newScript returns a task whose attempts are the given steps. A nil step fails with its number.
func newScript(steps ...action) *script { return &script{steps: steps, elapsed: startClock()} }

func (s *script) run(ctx context.Context) error {
	s.starts.add(s.elapsed().Truncate(time.Millisecond))
	n := int(s.attempts.Add(1))
	if n > len(s.steps) || s.steps[n-1] == nil {
		return attemptError(n)
	}
	return s.steps[n-1](ctx)
}

// assertStarts checks at which seconds the attempts have started.
func (s *script) assertStarts(t *testing.T, seconds ...time.Duration) {
	t.Helper()
	var want []time.Duration
	for _, n := range seconds {
		want = append(want, n*time.Second)
	}
	assert.Equal(t, want, s.starts.all(), "the starts of the attempts")
}

// retryUpTo allows that many attempts in all.
func retryUpTo(attempts int, pause time.Duration) executor.TaskOption {
	return executor.Retry(func(attempt int, _ error) (time.Duration, bool) { return pause, attempt < attempts })
}

// retryEvery gives up only after so many attempts that a lost cancellation fails its test and does not hang it.
func retryEvery(pause time.Duration) executor.TaskOption { return retryUpTo(1000, pause) }

// mustNotRetry fails the test if it is asked.
func mustNotRetry(t *testing.T) executor.TaskOption {
	return executor.Retry(func(attempt int, err error) (time.Duration, bool) {
		t.Errorf("asked whether to retry attempt %d, which ended with %v", attempt, err)
		return 0, false
	})
}

// requireHooksAgree is requireBalanced that also holds the hooks against the totals.
func requireHooksAgree(t *testing.T, p *executor.Pool, seen *hookLog) executor.Stats {
	t.Helper()
	s := requireBalanced(t, p)
	assert.Len(t, seen.before.all(), int(s.Completed), "BeforeExecute")
	assert.Len(t, seen.after.all(), int(s.Completed), "AfterExecute")
	assert.Len(t, seen.dropped.all(), int(s.Canceled+s.Discarded), "Dropped")
	return s
}

// submitKeyed submits a task that must be accepted.
func submitKeyed[K comparable](t *testing.T, k *executor.Keyed[K], key K, fn action, opts ...executor.TaskOption) *executor.Future[int] {
	t.Helper()
	f, err := executor.SubmitKeyed(context.Background(), k, key, yielding(0, fn), opts...)
	require.NoError(t, err)
	return f
}

func newPreset(t *testing.T, construct func(...executor.Option) (*executor.Pool, error), opts ...executor.Option) *executor.Pool {
	t.Helper()
	p, err := construct(opts...)
	require.NoError(t, err)
	return stopAtEnd(t, p)
}

// An intervention ends a task from outside. Its cause is what the context of a running task then gives.
type intervention struct {
	cause     error
	entrances map[string]entrance
	// start submits the task and returns where its error will arrive, and the means to end it.
	start func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func())
}

var interventions = map[string]intervention{
	"context": {errBoom, entrances, func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func()) {
		ctx, cancel := context.WithCancelCause(t.Context())
		result, _ := enter.start(ctx, s, fn, opts...)
		return result, func() { cancel(errBoom) }
	}},
	"Cancel": {context.Canceled, cancelableEntrances, func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func()) {
		result, cancel := enter.start(t.Context(), s, fn, opts...)
		return result, func() { cancel() }
	}},
	"cancelled ancestor": {context.Canceled, entrances, func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func()) {
		other := newFixed(t, 2)
		ctx, ancestor := runningTask(t.Context(), t, other)
		ctx, _ = runningTask(ctx, t, other)
		result, _ := enter.start(ctx, s, fn, opts...)
		return result, func() { ancestor.Cancel() }
	}},
	"ancestor's group fails": {errBoom, entrances, func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func()) {
		g, member := executor.NewGroup(newFixed(t, 2)), make(chan context.Context)
		g.Go(t.Context(), func(ctx context.Context) error { member <- ctx; return windingDown(0)(ctx) })
		result, _ := enter.start(<-member, s, fn, opts...)
		return result, func() { g.Go(t.Context(), lasting(0, errBoom)) }
	}},
	"ShutdownNow": {executor.ErrStopped, entrances, func(t *testing.T, enter entrance, s *executor.ScheduledPool, fn action, opts ...executor.TaskOption) (<-chan error, func()) {
		result, _ := enter.start(t.Context(), s, fn, opts...)
		return result, func() { s.ShutdownNow() }
	}},
}

// eachIntervention runs the test on the fake clock, once for each intervention and each way in that it applies to.
func eachIntervention(t *testing.T, test func(*testing.T, entrance, intervention)) {
	t.Helper()
	each(t, interventions, func(t *testing.T, in intervention) {
		eachBubble(t, in.entrances, func(t *testing.T, enter entrance) { test(t, enter, in) })
	})
}
