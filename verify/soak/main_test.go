package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func tiny(t *testing.T) config {
	return config{seed: 1, tasks: 3 * batchSize, queued: 20_000, small: true, out: t.Output()}
}

func TestChurnAndBacklogPassAtATinySize(t *testing.T) {
	for _, part := range []string{"churn", "backlog"} {
		c := tiny(t)
		c.only = part
		assert.NoError(t, c.run())
	}
}

func TestUnknownPartIsAnError(t *testing.T) {
	assert.ErrorContains(t, config{only: "everything"}.run(), `-only is "everything"`)
}

func TestLimitMustBeExact(t *testing.T) {
	for capacity, exact := range map[int]bool{9: false, 10: true, 11: false} {
		p, err := executor.NewFixed(2, executor.WithName("fixed"), executor.WithQueue(executor.NewBoundedQueue(capacity)))
		require.NoError(t, err)
		assert.Equal(t, exact, tiny(t).fillToLimit(p, 2, 10) == nil, "capacity %d", capacity)
	}
}

func TestAuditNoticesAWrongNumberOfRuns(t *testing.T) {
	for runs, complaint := range map[int32]string{0: "tasks were lost", 2: "ran 2 times"} {
		b := &batch{subject: new(subject), ledger: []entry{{accepted: true}}}
		b.ledger[0].runs.Store(runs)
		assert.ErrorContains(t, b.audit(executor.Stats{}, executor.Stats{Accepted: 1, Completed: 1}, new(totals)), complaint)
	}
}
