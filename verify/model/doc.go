// Package model checks the whole public API against a sequential model of it.
//
// A test makes a random pool and takes random steps on a fake clock, each on the pool and on the
// model. Tasks hold until a step ends them, so after every step the pool comes to rest, and all
// that a user could see of it must then equal what the model shows. Where the pool is free to
// choose, as between two blocked submitters, the model follows every choice and keeps those that
// the pool bears out.
//
// Calls are made from outside, by running tasks, and by other goroutines with a task's context or
// one that derives from it. The rules come from the library's doc comments. Only what those leave
// open follows its code: when a wait starts a stand-in, and how the wait gets its place back.
//
// The model has one pool, its set-ups never fail, and it has Retry but not Timeout. Random trees of tasks on
// two pools check that nested waits end, during Shutdown too, and that cancellation reaches every depth.
//
// The tests are seeded and take a few seconds. To search further, with a fresh seed:
//
//	go test ./model -timeout 1h -rapid.seed=0 -rapid.checks=50000
//
// Add -tags jitter to have the pool yield and stall between its atomic steps meanwhile.
package model
