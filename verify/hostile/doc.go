// Package hostile runs the real pool under schedules chosen to break it.
//
// Each test is many short rounds, at GOMAXPROCS 1, 2, 8 and 64. In a round a few goroutines race through
// a seeded plan, and a ledger records what became of each task. Then comes silence: any further call
// would repair a lost wake-up, so the test waits on a fake clock until every goroutine is blocked, and
// only then looks. With the tag "jitter", the pool also yields and stalls between its atomic steps.
//
//	go test -tags jitter ./hostile                                   # about 35 s
//	go test -tags jitter ./hostile -race -scale 0.2
//	go test -tags jitter ./hostile -timeout 2h -seed 7 -scale 100    # search further
//
// A failure prints the flags that repeat its round. They fix the plan and which steps are slow, but not
// the scheduler, so a rare failure may need a higher -scale to show again.
package hostile
