package tests

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestPanicBecomesAPanicError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1, ignoreErrors())
		panicOf := func(fn func()) *executor.PanicError {
			_, err := submit(t, p, calling(fn)).Get(t.Context())
			var panicErr *executor.PanicError
			require.ErrorAs(t, err, &panicErr)
			return panicErr
		}

		err := panicOf(explode)
		assert.Equal(t, errBoom, err.Value)
		assert.ErrorIs(t, err, errBoom)
		assert.Contains(t, string(err.Stack), "tests.explode")

		err = panicOf(func() { panic(42) })
		assert.Equal(t, 42, err.Value)
		assert.ErrorContains(t, err, "42")
		assert.NoError(t, errors.Unwrap(err))

		var recurse func(levels int)
		recurse = func(levels int) {
			if levels == 0 {
				explode()
			}
			recurse(levels - 1)
		}
		assert.ErrorIs(t, panicOf(func() { recurse(1000) }), errBoom, "far from the task's first frame")

		assert.ErrorAs(t, panicOf(func() { panic(nil) }), new(*runtime.PanicNilError))
	})
}

func TestPanicAndGoexitReachTheHandlerAndTheFuture(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		p := newFixed(t, 1, handler)
		require.NoError(t, p.Execute(m.happen))
		require.NoError(t, p.Execute(m.happen))
		require.NoError(t, p.ExecuteContext(t.Context(), func(context.Context) { m.happen() }))
		_, err := submit(t, p, calling(m.happen)).Get(t.Context())

		assert.ErrorIs(t, err, m.err)
		assertReported(t, errs, m.err, m.err, m.err, m.err)
		s := requireBalanced(t, p)
		assert.EqualValues(t, 4, s.Completed)
		assert.EqualValues(t, 4, s.Panicked)
	})
}

func TestPoolKeepsItsCapacityAfterPanicAndGoexit(t *testing.T) {
	eachQueue(t, allKinds, func(t *testing.T, kind queueKind) {
		for _, m := range mishaps {
			p := newPool(t, 3, 3, kind.option(4), executor.WithPolicy(executor.Block), ignoreErrors())
			for range 20 {
				require.NoError(t, p.Execute(m.happen))
			}
			assert.EqualValues(t, 20, requireBalanced(t, p).Panicked)
			assert.EqualValues(t, 3, occupy(t, p, 3).arrived.Load())
			assert.Equal(t, 3, p.Stats().Largest)
		}
	})
}

func TestBacklogSurvivesPanicAndGoexitDuringShutdown(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		p := newPool(t, 0, 1, ignoreErrors())
		g := occupy(t, p, 1)
		require.NoError(t, p.Execute(m.happen))
		last := submit(t, p, returning(1))
		require.NoError(t, p.Execute(m.happen))
		beginShutdown(p)
		g.open()
		require.NoError(t, p.Close())
		assert.NoError(t, settledErr(t, last))
		assert.EqualValues(t, 2, p.Stats().Panicked)
	})
}

func TestCallerRunsRecoversAPanicButNotGoexit(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		handler, errs := collectErrors()
		p, g := saturatedPool(t, executor.CallerRuns, handler)
		assert.Equal(t, m.name == "panic", survives(func() { assert.NoError(t, p.Execute(m.happen)) }))
		assertReported(t, errs, m.err)

		g.open()
		s := requireBalanced(t, p)
		assert.EqualValues(t, 2, s.Completed)
		assert.EqualValues(t, 1, s.Panicked)
	})
}

func TestHandlerMayCallThePool(t *testing.T) {
	eachMishap(t, func(t *testing.T, m mishap) {
		var p *executor.Pool
		var ran journal[string]
		p = newFixed(t, 1, executor.WithErrorHandler(func(error) {
			callEverything(t, p)
			assert.NoError(t, p.Execute(ran.adding("retry")))
		}))
		require.NoError(t, p.Execute(m.happen))
		requireBalanced(t, p)
		assert.Equal(t, []string{"retry"}, ran.all())
	})
}

func TestHandlerThatCallsGoexitLosesNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// This is what t.Fatal in a handler does.
		p := newFixed(t, 1, executor.WithErrorHandler(func(error) { runtime.Goexit() }))
		failed, next := submit(t, p, calling(explode)), submit(t, p, returning(1))
		synctest.Wait()
		assert.ErrorIs(t, settledErr(t, failed), errBoom)
		assert.NoError(t, settledErr(t, next))
		requireBalanced(t, p)
	})
}

func TestDefaultHandlerLogsThePanicWithItsStack(t *testing.T) {
	p := newFixed(t, 1, executor.WithName("mailer"))
	logged := captureDefaultLog(t)
	require.NoError(t, p.Execute(explode))
	require.NoError(t, p.Close())
	for _, want := range []string{"level=ERROR", "mailer", "boom", "tests.explode"} {
		assert.Contains(t, logged.String(), want)
	}
	assert.Equal(t, 1, strings.Count(logged.String(), "\n"), "one record on one line")
}

// The methods of a nil *fs.PathError panic, Unwrap among them.
func TestTypedNilErrorIsReportedLikeAnyOther(t *testing.T) {
	var typedNil error = (*fs.PathError)(nil)
	for name, provoke := range map[string]func(*testing.T, ...executor.Option){
		"panic in a task": func(t *testing.T, opts ...executor.Option) {
			require.NoError(t, newFixed(t, 1, opts...).Execute(func() { panic(typedNil) }))
		},
		"panic in a future's task": func(t *testing.T, opts ...executor.Option) {
			<-submit(t, newFixed(t, 1, opts...), calling(func() { panic(typedNil) })).Done()
		},
		"job": func(t *testing.T, opts ...executor.Option) {
			scheduleOnce(t, newScheduler(t, 1, opts...), 0, lasting(0, typedNil))
		},
		"set-up": func(t *testing.T, opts ...executor.Option) {
			newFixed(t, 1, append(opts, withSetup(func(context.Context, int) error { return typedNil }))...).Prestart()
		},
		"policy": func(t *testing.T, opts ...executor.Option) {
			p, _ := saturatedPool(t, func(p *executor.Pool, task executor.Task) error {
				assert.NoError(t, executor.Discard(p, task))
				return typedNil
			}, opts...)
			require.NoError(t, p.Execute(noop))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			handler, errs := collectErrors()
			provoke(t, handler)
			synctest.Wait()
			assert.Len(t, errs.all(), 1)

			logged := captureDefaultLog(t)
			provoke(t)
			synctest.Wait()
			assert.Equal(t, 1, strings.Count(logged.String(), "level=ERROR"), "by the default handler")
		})
	}
}

func TestHandlerPanicReachesTheSubmitterUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		p, g := saturatedPool(t, executor.CallerRuns, executor.WithErrorHandler(func(error) { calls++; panic("fatal") }))
		assert.PanicsWithValue(t, "fatal", func() { _ = p.Execute(explode) })
		assert.Equal(t, 1, calls, "the handler is not told of its own panic")
		g.open()
		assert.EqualValues(t, 1, requireBalanced(t, p).Panicked)
	})
}

// fatalPrograms each get a pool of one worker whose handler panics the first time it is called.
var fatalPrograms = map[string]struct {
	option executor.Option
	task   func(ctx context.Context, p *executor.Pool)
}{
	"task":   {withBound(1), func(context.Context, *executor.Pool) { explode() }},
	"Goexit": {withBound(1), func(context.Context, *executor.Pool) { runtime.Goexit() }},
	"hook": {
		executor.WithHooks(executor.Hooks{BeforeExecute: func(executor.TaskInfo) { explode() }}),
		func(context.Context, *executor.Pool) {},
	},
	"task run by a waiting task": {withBound(1), func(ctx context.Context, p *executor.Pool) {
		if f, err := executor.Submit(ctx, p, calling(explode)); err == nil {
			_, _ = f.Get(ctx)
		}
	}},
	"task run by a submitting task": {executor.WithPolicy(executor.CallerRuns), func(_ context.Context, p *executor.Pool) {
		_ = p.Execute(explode)
	}},
	"task run for another pool's task": {withBound(1), func(_ context.Context, p *executor.Pool) {
		if other, err := executor.NewFixed(1, ignoreErrors()); err == nil {
			_ = p.SetQueueCapacity(0)
			_ = other.Execute(func() { _ = p.Execute(explode) })
			_ = other.Close()
		}
	}},
}

// assertFatal runs the program in a process of its own, which must crash with the message.
func assertFatal(t *testing.T, message string, program func()) {
	t.Helper()
	const variable = "EXECUTOR_TEST_FATAL_PROGRAM"
	if os.Getenv(variable) != "" {
		program()
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.timeout=1m")
	child.Env = append(os.Environ(), variable+"=yes")
	output, err := child.CombinedOutput()
	assert.ErrorAs(t, err, new(*exec.ExitError))
	assert.Regexp(t, "(?m)^\\s*panic: "+message, string(output))
	assert.NotContains(t, string(output), "test timed out")
	assert.NotContains(t, string(output), "Error Trace", "an assertion failed before the crash")
}

func TestHandlerPanicIsFatal(t *testing.T) {
	for name, program := range fatalPrograms {
		t.Run(name, func(t *testing.T) {
			assertFatal(t, "handler gave up", func() {
				first := true
				p := newPool(t, 1, 1, withBound(0), executor.WithPolicy(executor.CallerRuns), program.option,
					executor.WithErrorHandler(func(err error) {
						if first {
							first = false
							panic(fmt.Sprint("handler gave up: ", err))
						}
					}))
				require.NoError(t, p.ExecuteContext(t.Context(), func(ctx context.Context) { program.task(ctx, p) }))
				require.NoError(t, errors.Join(p.WaitIdle(t.Context()), p.Close()))
			})
		})
	}
}

// A brittleContext panics in Err once it has been broken.
type brittleContext struct {
	context.Context
	broken atomic.Bool
}

func (c *brittleContext) Err() error {
	if c.broken.Load() {
		panic("the context broke")
	}
	return c.Context.Err()
}

func TestPoolsOwnPanicIsFatalAndNeverATasks(t *testing.T) {
	// Each of these is the task of the only free worker. It submits with ctx, which breaks before the pool looks at it again.
	programs := map[string]func(own context.Context, ctx *brittleContext, p *executor.Pool){
		"on a worker": func(_ context.Context, ctx *brittleContext, p *executor.Pool) {
			_ = p.ExecuteContext(ctx, func(context.Context) {})
			ctx.broken.Store(true)
		},
		"on a worker after a plain function": func(_ context.Context, ctx *brittleContext, p *executor.Pool) {
			_ = p.Execute(noop)
			_ = p.ExecuteContext(ctx, func(context.Context) {})
			ctx.broken.Store(true)
		},
		"under CallerRuns": func(_ context.Context, ctx *brittleContext, p *executor.Pool) {
			_ = p.SetQueueCapacity(0)
			_ = p.ExecuteContext(ctx, func(context.Context) {})
		},
	}
	for name, start := range waiters {
		programs["in "+name] = func(own context.Context, ctx *brittleContext, p *executor.Pool) {
			wait := start(ctx, p, succeed)
			ctx.broken.Store(true)
			_ = wait(own)
		}
	}
	each(t, programs, func(t *testing.T, program func(context.Context, *brittleContext, *executor.Pool)) {
		assertFatal(t, "the context broke", func() {
			ctx, busy := &brittleContext{Context: context.Background()}, newGate(t)
			p := newFixed(t, 2, executor.WithErrorHandler(func(err error) { fmt.Println("Error Trace: the handler got", err) }),
				executor.WithPolicy(func(p *executor.Pool, task executor.Task) error {
					ctx.broken.Store(true)
					return executor.CallerRuns(p, task)
				}))
			require.NoError(t, p.Execute(busy.wait))
			inTask(t, p, func(own context.Context) { program(own, ctx, p) })
			_ = p.Resize(1, 1)
			busy.open()
			require.NoError(t, p.Close())
		})
	})
}
