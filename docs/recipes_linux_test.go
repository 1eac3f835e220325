package docs_test

import (
	"context"
	"runtime"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
)

func TestTasksStayOnTheThreadThatTheSetUpLocked(t *testing.T) {
	pool := must(newPoolOnOneThread())
	defer pool.Close()
	thread := func(context.Context) (int, error) {
		runtime.Gosched() // A goroutine that is not locked may move here.
		return syscall.Gettid(), nil
	}
	first := must(executor.Call(t.Context(), pool, thread))
	for range 1000 {
		require.Equal(t, first, must(executor.Call(t.Context(), pool, thread)))
		require.NotEqual(t, first, syscall.Gettid(), "the thread runs nothing else")
	}
}
