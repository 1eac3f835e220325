package task

import "errors"

// A Mode tells a pool how to take a task in.
type Mode uint8

// The first four modes put the task where a worker will find it, and differ in what happens when the pool is full.
const (
	AskPolicy   Mode = iota // The policy decides.
	WaitForRoom             // The submitter waits.
	Try                     // The answer is ErrNoRoom.
	Overflow                // The task is accepted over the capacity.

	Hold  // The task is accepted, and waits until it is released.
	Delay // The task is accepted, and waits until the time in its Order.
	Due   // This is Delay for a task whose time has come.
	Keep  // The task is accepted, and the caller will run or drop it.
)

// Queues reports whether m is one of the first four modes.
func (m Mode) Queues() bool { return m <= Overflow }

// ErrNoRoom is the answer of a pool that is full. It never reaches a user.
var ErrNoRoom = errors.New("executor: no room")

// IsNoRoom compares without unwrapping, which could call user code.
func IsNoRoom(err error) bool { return err == ErrNoRoom } //nolint:errorlint // See above.
