package main

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// needPostgres skips the test if PostgreSQL is missing, except in CI, where that is a failure.
// It also checks that the test leaves no server's files behind.
func needPostgres(t *testing.T) {
	t.Helper()
	_, err := findPrograms()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	require.NoError(t, err)

	dir, err := os.MkdirTemp("", "") // The server's user could not enter t.TempDir.
	require.NoError(t, err)
	require.NoError(t, os.Chmod(dir, 0o711))
	t.Setenv("TMPDIR", dir)
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir), "only an empty directory can be removed") })
}

var tiny = []string{"-rounds=1", "-duration=200ms", "-connections=4", "-clients=8", "-accounts=4"}

func TestEachWorkloadKeepsTheAccountsRight(t *testing.T) {
	needPostgres(t)
	for name := range workloads {
		var report strings.Builder
		require.NoError(t, run(t.Context(), append(tiny, "-workload="+name), &report, io.Discard), name)
		for _, want := range []string{"`NewAdaptive()`", "`NewFixed(1)`", "`NewFixed(4)`"} {
			assert.Contains(t, report.String(), want)
		}
	}
}

func TestAuditFindsLostMoneyAndUncountedTransfers(t *testing.T) {
	needPostgres(t)
	ctx := t.Context()
	server, err := startServer(ctx, 2)
	require.NoError(t, err)
	defer server.remove() //nolint:errcheck // needPostgres checks what is left.
	bank, err := openBank(ctx, server.url, workloads["locks"], 2, 2)
	require.NoError(t, err)
	defer bank.db.Close()
	assert.EqualValues(t, 2, bank.db.Stat().IdleConns(), "every connection is open beforehand")
	require.NoError(t, bank.audit(ctx))

	bank.committed.Add(1)
	assert.EqualError(t, bank.audit(ctx), "the accounts hold 0 in 4 entries, want 0 in 6")
	bank.committed.Add(-1)

	_, err = bank.db.Exec(ctx, "UPDATE accounts SET balance = balance - 1 WHERE id = 0")
	require.NoError(t, err)
	assert.EqualError(t, bank.audit(ctx), "the accounts hold -1 in 4 entries, want 0 in 4")
}

type interrupter func()

func (interrupt interrupter) Write(p []byte) (int, error) {
	interrupt()
	return len(p), nil
}

func TestInterruptRemovesTheServer(t *testing.T) {
	needPostgres(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	assert.ErrorIs(t, run(ctx, tiny, io.Discard, interrupter(cancel)), context.Canceled)
}

func TestTrialCountsOnlyAnswersInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		transfer := func(context.Context) error {
			time.Sleep(99 * time.Millisecond)
			return nil
		}
		for deadline, want := range map[time.Duration][outcomes]float64{time.Second: {inTime: 20}, time.Millisecond: {late: 20}} {
			got, err := load{clients: 2, deadline: deadline, duration: time.Second}.trial(t.Context(), &contender{size: 2}, transfer)
			require.NoError(t, err)
			assert.Equal(t, result{perSecond: want, meanLimit: 2}, got)
		}
	})
}

func TestTableComparesMediansWithTheBestFixedSize(t *testing.T) {
	withRates := func(size int, rates ...float64) *contender {
		c := &contender{size: size}
		for _, rate := range rates {
			c.results = append(c.results, result{perSecond: [outcomes]float64{inTime: rate}, meanLimit: 3})
		}
		return c
	}
	var table strings.Builder
	writeTable(&table, []*contender{withRates(0, 220, 0, 900), withRates(1, 40, 60), withRates(2, 200)})
	assert.Contains(t, table.String(), "| `NewAdaptive()` | 220 | 110% | 3.0 |")
	assert.Contains(t, table.String(), "| `NewFixed(1)` | 50 | 25% |")
}

func TestBadFlagsAreExplained(t *testing.T) {
	for _, arg := range []string{"-workload=x", "-duration=0", "-deadline=-1s", "-rounds=0", "-accounts=1", "-connections=0", "-clients=3", "stray"} {
		_, err := parseOptions([]string{arg})
		name, _, _ := strings.Cut(arg, "=")
		assert.ErrorContains(t, err, name)
	}
}
