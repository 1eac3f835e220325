package docs_test

import (
	"fmt"
	"slices"

	"github.com/executor/executor"
)

// stack serves the newest task first.
type stack struct {
	tasks    []executor.Task
	capacity int
}

func (s *stack) Len() int { return len(s.tasks) }

func (s *stack) Offer(t executor.Task) bool {
	if len(s.tasks) == s.capacity {
		return false
	}
	s.tasks = append(s.tasks, t)
	return true
}

func (s *stack) Poll() (executor.Task, bool) {
	last := len(s.tasks) - 1
	if last < 0 {
		return executor.Task{}, false
	}
	t := s.tasks[last]
	s.tasks = slices.Delete(s.tasks, last, last+1) // Zeroes the slot, so the task can be freed.
	return t, true
}

func (s *stack) Remove(t executor.Task) bool {
	i := slices.Index(s.tasks, t)
	if i >= 0 {
		s.tasks = slices.Delete(s.tasks, i, i+1)
	}
	return i >= 0
}

func Example_customQueue() {
	pool, err := executor.New(1, 1, executor.WithQueue(&stack{capacity: 100}))
	check(err)
	defer pool.Close()

	release := make(chan struct{})
	check(pool.Execute(func() { <-release }))
	for i := range 3 {
		check(pool.Execute(func() { fmt.Println(i) }))
	}
	close(release)
	// Output:
	// 2
	// 1
	// 0
}
