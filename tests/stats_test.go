package tests

import (
	"encoding/json"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestStatsCountEachOutcome(t *testing.T) {
	eachQueue(t, boundedKinds, func(t *testing.T, kind queueKind) {
		var policy executor.Policy
		p := newPool(t, 2, 3, kind.option(2), ignoreErrors(),
			executor.WithPolicy(func(p *executor.Pool, task executor.Task) error { return policy(p, task) }))
		want := executor.Stats{State: executor.StateRunning, Core: 2, Max: 3, Limit: 3}
		check := func(after string) {
			t.Helper()
			synctest.Wait()
			require.Equal(t, want, p.Stats(), "after %s", after)
		}

		require.NoError(t, p.Execute(noop))
		require.NoError(t, p.Execute(explode))
		want.Workers, want.Idle, want.Largest = 2, 2, 2
		want.Accepted, want.Completed, want.Panicked = 2, 2, 1
		check("a return and a panic")

		g := occupy(t, p, 2)
		doomed := submit(t, p, calling(mustNotRun(t)))
		want.Active, want.Idle, want.Queued, want.Accepted = 2, 0, 1, 5
		check("queueing")

		doomed.Cancel()
		want.Queued, want.Canceled = 0, 1
		check("Cancel")

		for range 3 {
			require.NoError(t, p.Execute(g.wait))
		}
		want.Workers, want.Active, want.Largest, want.Queued, want.Accepted = 3, 3, 3, 2, 8
		check("growth")

		policy = executor.Abort
		require.Error(t, p.Execute(noop))
		want.Rejected = 1
		check("Abort")

		policy = executor.Discard
		require.NoError(t, p.Execute(noop))
		want.Accepted, want.Discarded = 9, 1
		check("Discard")

		policy = executor.Block
		executeInBackground(p, noop)
		want.Blocked = 1
		check("Block")

		p.ShutdownNow()
		want.State, want.Blocked, want.Queued, want.Rejected, want.Canceled = executor.StateStop, 0, 0, 2, 3
		check("ShutdownNow")

		g.open()
		want.State, want.Workers, want.Active, want.Completed = executor.StateTerminated, 0, 0, 5
		check("termination")
	})
}

func TestTotalsOutliveTheWorkersThatCountedThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := grownPool(t, 0, 4, ignoreErrors())
		require.NoError(t, p.Execute(explode))
		synctest.Sleep(time.Hour)
		assert.Equal(t, executor.Stats{
			State: executor.StateRunning, Max: 4, Limit: 4, Largest: 4, Accepted: 5, Completed: 5, Panicked: 1,
		}, p.Stats())
	})
}

func TestStateNames(t *testing.T) {
	for state, name := range map[executor.State]string{
		executor.StateRunning: "running", executor.StateShutdown: "shutdown", executor.StateStop: "stop",
		executor.StateTidying: "tidying", executor.StateTerminated: "terminated",
	} {
		assert.Equal(t, name, state.String())
		text, err := state.MarshalText()
		require.NoError(t, err)
		assert.Equal(t, name, string(text))

		var decoded executor.State
		require.NoError(t, decoded.UnmarshalText(text))
		assert.Equal(t, state, decoded)
	}
	assertInvalid(t, new(executor.State).UnmarshalText([]byte("napping")), "napping")
	assert.Contains(t, executor.State(42).String(), "42")
	assert.IsIncreasing(t, []executor.State{
		executor.StateRunning, executor.StateShutdown, executor.StateStop, executor.StateTidying, executor.StateTerminated,
	})
}

func TestStatsEncodeEveryField(t *testing.T) {
	stats := executor.Stats{
		State: executor.StateShutdown, Core: 1, Max: 2, Limit: 16, Workers: 3, Active: 4, Idle: 5, Largest: 6, Queued: 7, Delayed: 8,
		Blocked: 9, Accepted: 10, Completed: 11, Panicked: 12, Discarded: 13, Canceled: 14, Rejected: 15, Failed: 17,
	}
	const want = `{"state": "shutdown", "core": 1, "max": 2, "limit": 16, "workers": 3, "active": 4, "idle": 5, "largest": 6, "queued": 7,
		"delayed": 8, "blocked": 9, "accepted": 10, "completed": 11, "panicked": 12, "discarded": 13, "canceled": 14, "rejected": 15, "failed": 17}`

	encoded, err := json.Marshal(stats)
	require.NoError(t, err)
	assert.JSONEq(t, want, strings.ToLower(string(encoded)))

	assert.Equal(t, slog.KindGroup, stats.LogValue().Kind())
	var logged strings.Builder
	slog.New(slog.NewJSONHandler(&logged, nil)).Info("load", "pool", stats)
	var record struct{ Pool json.RawMessage }
	require.NoError(t, json.Unmarshal([]byte(logged.String()), &record))
	assert.JSONEq(t, want, string(record.Pool))
}
