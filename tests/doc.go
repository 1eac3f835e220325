// Package tests checks the library through its public API, mostly on the fake clock of testing/synctest.
//
// Each file is named for its topic. What several of them need is in the rig:
//
//	rig_test.go         subtests, clocks, gates, journals and measures of memory
//	rig_pools_test.go   pools, their options and their set-ups
//	rig_queues_test.go  every kind of queue
//	rig_tasks_test.go   bodies of tasks, and the contexts that a call can be made with
//	rig_ways_test.go    every way to submit and to wait, so that one test can cover them all
//	rig_jobs_test.go    calendars and jobs
//
// The ledger, in ledger_test.go, audits a race once it is over.
package tests
