package shrinkmap_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor/internal/shrinkmap"
)

func TestZeroValueIsAnEmptyMap(t *testing.T) {
	var m shrinkmap.Map[string, int]
	m.Delete("a")
	assert.Zero(t, m.Get("a"))

	m.Set("a", 1)
	m.Set("b", 2)
	m.Set("a", 3)
	assert.Equal(t, 3, m.Get("a"))
	assert.Equal(t, 2, m.Get("b"))
	m.Delete("a")
	assert.Zero(t, m.Get("a"))
}

func heapInUse() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestShrinksAndKeepsWhatIsLeft(t *testing.T) {
	const n = 200_000
	var m shrinkmap.Map[int, int]
	before := heapInUse()
	for key := range n {
		m.Set(key, -key)
	}
	full := heapInUse() - before
	for key := 3; key < n; key++ {
		m.Delete(key)
	}
	assert.Less(t, heapInUse()-before, full/50)
	assert.Equal(t, []int{-1, -2, 0}, []int{m.Get(1), m.Get(2), m.Get(3)})
}

func TestHoveringAtOneSizeDoesNotRebuild(t *testing.T) {
	const n = 1 << 16
	var m shrinkmap.Map[int, int]
	for key := range n {
		m.Set(key, key)
	}
	for key := n / 32; key < n; key++ {
		m.Delete(key)
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		m.Delete(0)
		m.Set(0, 0)
	}))
}
