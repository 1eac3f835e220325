package crew

import (
	"sync/atomic"
	"time"

	"github.com/executor/executor/internal/governor"
	"github.com/executor/executor/internal/jitter"
	"github.com/executor/executor/internal/list"
	"github.com/executor/executor/internal/task"
)

// A Seat is a goroutine that runs tasks: a worker's, or a guest's. ShutdownNow and Running find the running tasks through them.
type Seat struct {
	Node  list.Node[Seat]
	Task  atomic.Pointer[task.Task] // This needs no lock, and stays until the task settles.
	Stint *governor.Stint           // This is nil until a governor has timed a task here.

	// These need no lock either. They are written only when they change, which in a stream of tasks is seldom.
	since atomic.Int64
	bare  atomic.Uintptr // This is the code of the bare function that is running, or 0.
}

// Begin says that the seat is about to run t.
func (s *Seat) Begin(t *task.Task, now time.Duration) {
	s.Clear()
	s.stamp(now)
	s.Task.Store(t)
}

// BeginBare says that the seat is about to run a bare function.
func (s *Seat) BeginBare(code task.Code, now time.Duration) {
	if s.stamp(now); s.bare.Load() != uintptr(code) {
		s.bare.Store(uintptr(code))
	}
}

// Clear says that the seat's bare function, if it had one, is over.
func (s *Seat) Clear() {
	if s.bare.Load() != 0 {
		s.bare.Store(0)
	}
}

func (s *Seat) stamp(now time.Duration) {
	if s.since.Load() != int64(now) {
		s.since.Store(int64(now))
	}
}

// A Sighting is what a seat was running.
type Sighting struct {
	Task  *task.Task // This is nil for a bare function.
	Since time.Duration
	bare  task.Code
}

// Look reports what the seat is running. It reads in the opposite order to that of the writes, so a task that has just
// begun never gets the time of the one before.
func (s *Seat) Look() (_ Sighting, running bool) {
	t, bare := s.Task.Load(), task.Code(s.bare.Load())
	jitter.Point()
	since := time.Duration(s.since.Load())
	if t != nil && t.Running() {
		return Sighting{Task: t, Since: since}, true
	}
	return Sighting{Since: since, bare: bare}, bare != 0
}

// Name returns the name of the task or the function.
func (s Sighting) Name() string {
	if s.Task != nil {
		return s.Task.Name()
	}
	return s.bare.Name()
}

// Note tells the timing of the seat's task, if there is one, how t has ended. It is called without the lock.
func (s *Seat) Note(t *task.Task) {
	if s.Stint != nil {
		s.Stint.Note(t)
	}
}

// Settle settles the seat's task, if it has one.
func (s *Seat) Settle() {
	if t := s.Task.Load(); t != nil {
		s.Task.Store(nil)
		jitter.Point()
		t.Settle()
	}
}
