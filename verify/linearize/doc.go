// Package linearize checks that the concurrent FIFO behaves as if each call took effect at one instant.
// An offer that succeeds has two such instants: it claims a position and its room, and then publishes the entry.
//
// A round lets a few goroutines make random calls on a queue that is about to cross the end of a segment,
// or of a counter's range. Porcupine then looks for an order of those calls that a plain slice explains.
// With the tag "jitter", the queue also yields and stalls between its atomic steps.
//
//	go test ./linearize
//	go test -tags jitter ./linearize
//	go test -tags jitter ./linearize -timeout 1h -seed 7 -scale 100    # search further
package linearize
