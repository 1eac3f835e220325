package stream_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/executor/executor"
	"github.com/executor/executor/stream"
)

func liveHeap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// A result alone takes 32 bytes, so anything that is kept for each item shows.
func TestHeapStaysFlat(t *testing.T) {
	const items, settled, allowance = 16_000, 2000, 200 << 10
	table(t, map[string][]executor.TaskOption{"shared tasks": nil, "a task each": {executor.Priority(0)}}, func(t *testing.T, task []executor.TaskOption) {
		each(t, orders, func(t *testing.T, unordered bool) {
			var kept context.Context
			fn := func(ctx context.Context, i int) (int, error) {
				if i != settled/2 {
					return i, nil
				}
				if kept = ctx; unordered {
					time.Sleep(time.Hour) // All the others pass it.
				}
				return i, nil
			}
			passed, before := 0, int64(0)
			for _, err := range stream.Map(newPool(t, 2), span(0, items), fn, &options{Window: 100, Unordered: unordered, Task: task}).All(t.Context()) {
				require.NoError(t, err)
				switch passed++; passed {
				case settled:
					before = liveHeap()
				case items - 200:
					assert.Less(t, liveHeap()-before, int64(allowance))
				}
			}
			assert.Equal(t, items, passed)
			assert.Error(t, kept.Err())
		})
	})
}
