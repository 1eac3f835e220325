package tests

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestInvalidTaskOptions(t *testing.T) {
	for names, option := range map[string]executor.TaskOption{
		"timeout.*0s":  executor.Timeout(0),
		"timeout.*-7s": executor.Timeout(-7 * time.Second),
		"retry.*nil":   executor.Retry(nil),
	} {
		bubble(t, names, func(t *testing.T) {
			s := newScheduler(t, 1)
			before := s.Stats()
			assertInvalid(t, s.Execute(mustNotRun(t), option), names)
			for _, enter := range allEntrances {
				result, _ := enter.start(t.Context(), s, acting(mustNotRun(t)), executor.Priority(1), option)
				assertInvalid(t, returned(t, result), names)
			}
			assert.Equal(t, before, s.Stats(), "nonsense changes nothing")
		})
	}
}

func TestLaterTaskOptionReplacesAnEarlierOfItsKind(t *testing.T) {
	eachBubble(t, entrances, func(t *testing.T, enter entrance) {
		task := newScript(pausing(time.Hour), succeed)
		result, _ := enter.start(t.Context(), newScheduler(t, 1), task.run,
			mustNotRetry(t), executor.Timeout(time.Second), retryEvery(time.Second), executor.Timeout(time.Minute), executor.TaskOption{})
		assert.NoError(t, <-result)
		task.assertStarts(t, 0, 61)
	})
}

// orderOfPriorities submits tasks of the priorities 2, 1 and 3 to a busy pool, and returns the order in which they run.
func orderOfPriorities(t *testing.T, enter entrance) []int {
	s := newScheduler(t, 1, executor.WithQueue(executor.NewPriorityQueue(10)))
	keepBusy(t, s.Pool, time.Second)
	var ran journal[int]
	for _, priority := range []int{2, 1, 3} {
		enter.start(t.Context(), s, acting(ran.adding(priority)), executor.Priority(priority))
	}
	synctest.Sleep(time.Second)
	return ran.all()
}

func TestEveryUnscheduledWayInPassesOnPriority(t *testing.T) {
	eachBubble(t, union(unscheduledEntrances, errorlessEntrances), func(t *testing.T, enter entrance) {
		assert.Equal(t, []int{3, 2, 1}, orderOfPriorities(t, enter))
	})
}

func TestScheduledTasksStartInOrderOfDueTimeWhateverTheirPriority(t *testing.T) {
	eachBubble(t, union(periodicEntrances, only(entrances, "SubmitAfter", "Schedule")), func(t *testing.T, enter entrance) {
		assert.Equal(t, []int{2, 1, 3}, orderOfPriorities(t, enter))
	})
}

func TestExecuteRunsItsFunctionOnceWhateverTheOptions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newFixed(t, 1)
		require.NoError(t, p.Execute(func() { time.Sleep(time.Minute) }, executor.Timeout(time.Second), mustNotRetry(t)))
		assert.EqualValues(t, 1, requireBalanced(t, p).Completed)
	})
}
