package tests

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

type payload = [64]byte

// A tracker makes payloads, and tells how many of them something still keeps alive.
type tracker struct {
	made journal[weak.Pointer[payload]]
}

func (tr *tracker) payload() *payload {
	p := new(payload)
	tr.made.add(weak.Make(p))
	return p
}

// alive needs a bubble.
func (tr *tracker) alive() int {
	synctest.Wait()
	runtime.GC()
	return len(slices.DeleteFunc(tr.made.all(), func(ref weak.Pointer[payload]) bool { return ref.Value() == nil }))
}

func TestSettledFutureAndEndedJobHoldNoContext(t *testing.T) {
	submissions := map[string]func(context.Context, *executor.ScheduledPool) (interface{ Cancel() bool }, error){
		"Submit": func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return executor.Submit(ctx, s.Pool, yielding(0, windingDown(0)))
		},
		"SubmitAfter": func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return executor.SubmitAfter(ctx, s, time.Minute, yielding(0, windingDown(0)))
		},
	}
	for name, schedule := range union(repeaters, oneShot) {
		submissions[name] = func(ctx context.Context, s *executor.ScheduledPool) (interface{ Cancel() bool }, error) {
			return schedule(ctx, s, windingDown(0))
		}
	}
	for name, start := range submissions {
		for _, ending := range []string{"Cancel", "context", "ShutdownNow"} {
			bubble(t, name+"/"+ending, func(t *testing.T) {
				s := newScheduler(t, 2, executor.WithHooks(executor.Hooks{AfterExecute: func(executor.TaskInfo) {}}))
				var values tracker
				var kept []interface{ Cancel() bool }
				root, cancel := context.WithCancel(context.Background())
				defer cancel()
				for range 6 { // Two will be running at the end, and the others waiting.
					handle, err := start(context.WithValue(root, requestKey, values.payload()), s)
					require.NoError(t, err)
					kept = append(kept, handle)
				}
				advance(time.Minute)
				require.Equal(t, 6, values.alive())
				switch ending {
				case "Cancel":
					for _, handle := range kept {
						handle.Cancel()
					}
					synctest.Wait()
					cancel() // The pool itself goes on watching the latest context until then.
				case "context":
					cancel()
				default:
					s.ShutdownNow()
				}
				assert.Zero(t, values.alive())
				runtime.KeepAlive(kept)
			})
		}
	}
}

func TestFutureOfATaskThatRanHoldsItsResultAndNothingElse(t *testing.T) {
	eachBubble(t, map[string]func(*testing.T, *executor.Pool, func(context.Context)){
		"from outside": func(_ *testing.T, _ *executor.Pool, call func(context.Context)) { call(context.Background()) },
		"from a task":  inTask,
	}, func(t *testing.T, in func(*testing.T, *executor.Pool, func(context.Context))) {
		p := newFixed(t, 1)
		var values, results tracker
		var kept []*executor.Future[*payload]
		fn := func(ctx context.Context) (*payload, error) { ctx.Done(); return results.payload(), nil }
		in(t, p, func(ctx context.Context) {
			for range 5 {
				ctx := context.WithValue(ctx, requestKey, values.payload())
				f, err := executor.Submit(ctx, p, fn)
				assert.NoError(t, errors.Join(err, errorOf(f.Get(ctx))))
				futures, err := executor.InvokeAll(ctx, p, fn)
				assert.NoError(t, err)
				kept = append(kept, f, futures[0])
			}
		})
		assert.Zero(t, values.alive())
		assert.Equal(t, len(kept), results.alive())
		runtime.KeepAlive(kept)
	})
}

type payloadTask = func(context.Context) (*payload, error)

// resultTakers run a task three times, and let go of the results.
var resultTakers = map[string]func(context.Context, *executor.Pool, payloadTask){
	"Submit": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		for range 3 {
			_, _ = submitAndGet(ctx, p, fn)
		}
	},
	"InvokeAll": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		_, _ = executor.InvokeAll(ctx, p, fn, fn, fn)
	},
	"InvokeAny": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		_, _ = executor.InvokeAny(ctx, p, fn, fn, fn)
	},
	"Map": func(ctx context.Context, p *executor.Pool, fn payloadTask) {
		for range executor.Map(ctx, p, slices.Values([]payloadTask{fn, fn, fn}), 3, func(ctx context.Context, fn payloadTask) (*payload, error) { return fn(ctx) }) {
			break
		}
	},
}

type payloadError struct{ *payload }

func (payloadError) Error() string { return "an error with a payload" }

func TestKeptContextHoldsNoResult(t *testing.T) {
	each(t, resultTakers, func(t *testing.T, run func(context.Context, *executor.Pool, payloadTask)) {
		eachBubble(t, map[string]bool{"value": false, "error": true}, func(t *testing.T, fails bool) {
			var results tracker
			var kept journal[context.Context]
			run(t.Context(), newFixed(t, 3), func(ctx context.Context) (*payload, error) {
				kept.add(ctx)
				if time.Sleep(time.Second); fails {
					return nil, payloadError{results.payload()}
				}
				return results.payload(), nil
			})
			assert.Zero(t, results.alive())
			assert.Len(t, kept.all(), 3)
		})
	})
}

func TestTaskThatResubmitsItselfKeepsNoEarlierResult(t *testing.T) {
	eachBubble(t, only(wrappers, "own context", "WithValue", "WithoutCancel"), func(t *testing.T, wrap wrapper) {
		const generations = 100
		p, last := newFixed(t, 1), newGate(t)
		var results tracker
		var again payloadTask
		again = func(ctx context.Context) (*payload, error) {
			if len(results.made.all()) == generations {
				last.wait()
				return nil, ctx.Err()
			}
			return results.payload(), errorOf(executor.Submit(wrap(t, ctx), p, again))
		}
		submit(t, p, again)
		assert.Zero(t, results.alive())
		assert.EqualValues(t, 1, last.arrived.Load())
	})
}
