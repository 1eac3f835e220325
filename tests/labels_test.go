package tests

import (
	"context"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

var labelsLine = regexp.MustCompile(`# labels: (.*)`)

// labelsOfGoroutineIn returns the profiler labels of the goroutine that is in the named function.
func labelsOfGoroutineIn(t *testing.T, function string) string {
	var profile strings.Builder
	assert.NoError(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	for entry := range strings.SplitSeq(profile.String(), "\n\n") {
		if strings.Contains(entry, function) {
			if labels := labelsLine.FindStringSubmatch(entry); labels != nil {
				return labels[1]
			}
			return "{}"
		}
	}
	return "no such goroutine"
}

func ownLabels(t *testing.T) string { return labelsOfGoroutineIn(t, "tests.labelsOfGoroutineIn") }

func asUser(ctx context.Context, user string, do func(context.Context)) {
	pprof.Do(ctx, pprof.Labels("user", user), do)
}

func spoilLabels() {
	pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("left", "behind")))
}

func TestATaskHasTheLabelsOfItsContextAndItsPool(t *testing.T) {
	for name, want := range map[string]string{"": `{"user":"a"}`, "db": `{"pool":"db", "user":"a"}`} {
		eachComposer(t, lendingComposers, func(t *testing.T, c composer) {
			s := newScheduler(t, 1, executor.WithName(name))
			s.Prestart()
			synctest.Wait()
			check := func(ctx context.Context) error {
				assert.Equal(t, want, ownLabels(t))
				pprof.Do(ctx, pprof.Labels("step", "1"), func(context.Context) {})
				assert.Equal(t, want, ownLabels(t), "its context has them too")
				if !c.is(viaFor) { // Its calls share a task.
					spoilLabels()
				}
				return nil
			}
			asUser(t.Context(), "a", func(ctx context.Context) {
				require.NoError(t, c.run(ctx, s, check, check))
				assert.Equal(t, `{"user":"a"}`, ownLabels(t), "the caller has its own back")
				require.NoError(t, viaGet.run(ctx, s, func(ctx context.Context) error {
					defer func() { assert.Equal(t, want, ownLabels(t), "a task that has lent its place has its own back") }()
					return c.run(ctx, s, check, check)
				}))
			})
		})
	}
}

func TestATaskLeavesNoLabelsBehind(t *testing.T) {
	for name, want := range map[string]string{"": "{}", "db": `{"pool":"db"}`} {
		eachQueue(t, holdingKinds, func(t *testing.T, kind queueKind) {
			p, g := saturatedPool(t, executor.Abort, kind.option(8), executor.WithName(name))
			check := func() {
				assert.Equal(t, want, ownLabels(t))
				spoilLabels()
			}
			asUser(t.Context(), "a", func(ctx context.Context) {
				require.NoError(t, p.ExecuteContext(ctx, func(context.Context) {}))
				require.NoError(t, p.Execute(check))
				require.NoError(t, p.Execute(check))
				submit(t, p, calling(check))
			})
			g.open()
			synctest.Wait()
			assert.Equal(t, want, labelsOfGoroutineIn(t, "runWorker"), "an idle worker has only the pool's")
		})
	}
}

func TestCallerRunsGivesTheSubmitterItsLabelsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := saturatedPool(t, executor.CallerRuns, executor.WithName("db"))
		asUser(t.Context(), "a", func(ctx context.Context) {
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) {
				assert.Equal(t, `{"pool":"db", "user":"a"}`, ownLabels(t))
			}))
			assert.Equal(t, `{"user":"a"}`, ownLabels(t))
			require.NoError(t, p.Execute(noop))
			assert.Equal(t, `{"user":"a"}`, ownLabels(t))
		})
	})
}

func TestACallOnItsCallerInATaskGivesThePoolsLabelBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 2, executor.WithName("db"))
		p.Prestart()
		synctest.Wait()
		inTask(t, p, func(ctx context.Context) {
			assert.NoError(t, errorOf(executor.Call(ctx, p, calling(spoilLabels))))
			assert.Equal(t, `{"pool":"db"}`, ownLabels(t))
		})
	})
}

func TestACleanupAfterGoexitHasOnlyThePoolsLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen journal[string]
		c := connector{hangUp: func(int) { seen.add(ownLabels(t)) }}
		p := newFixed(t, 1, c.option(t), executor.WithName("db"), ignoreErrors())
		asUser(t.Context(), "a", func(ctx context.Context) {
			require.NoError(t, p.ExecuteContext(ctx, func(context.Context) { runtime.Goexit() }))
		})
		synctest.Wait()
		assert.Equal(t, []string{`{"pool":"db"}`}, seen.all())
	})
}

func TestAThrottleHasOnlyThePoolsLabel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen journal[string]
		p := newFixed(t, 1, executor.WithName("db"), executor.WithThrottle(func(context.Context) error {
			seen.add(ownLabels(t))
			return nil
		}))
		asUser(t.Context(), "a", func(ctx context.Context) { require.NoError(t, p.ExecuteContext(ctx, func(context.Context) {})) })
		synctest.Wait()
		assert.Equal(t, []string{`{"pool":"db"}`}, seen.all())
	})
}
