package main

// termsFaults are in the terms on which a task runs: its retries, its time limit and its turn under a key.
var termsFaults = []fault{
	{"retry/pause-ignored", "internal/task/retry.go", library("TestRetryAsksAfterEachErrorAndPausesAsTold"),
		"SubmitAfter(next, terms.pause)", "SubmitAfter(next, 0)"},
	{"retry/priority-lost", "internal/task/retry.go", library("TestRetriedTaskKeepsItsPriority"),
		"Priority: t.Order().Priority, ", ""},
	{"retry/shutdown-hides-last-error", "internal/task/retry.go", library("TestShutdownLetsTheLastErrorStand"),
		"how, err = Ran, a.lastErr", ""},
	{"retry/cancel-misses-later-attempt", "internal/task/retry.go", library("TestCancelOfALaterAttemptReachesItsWork"),
		"latest := first.Latest()", "latest := first"},
	{"timeout/return-leaves-context-open", "internal/task/terms.go", library("TestContextOfATimedTaskEndsWhenItReturns"),
		"context.WithTimeout(unlimited.Context, limit)", "context.WithTimeout(context.WithoutCancel(unlimited.Context), limit)"},
	{"timeout/not-marked", "internal/task/terms.go", library("TestHelpersGiveUpAtTheirCallersTimeout"),
		"t.state.Or(timed)", ""},

	{"bypass/needs-no-free-worker", "internal/gate/bypass.go", library("TestFullKeyedAdmitsOneTaskForEachFreeWorker"),
		"b.asked = !g.pool.HasFreeWorker(&b.request); !b.asked", "!b.asked"},
	{"bypass/freed-slot-not-offered", "internal/gate/gate.go", library("TestFullKeyedAdmitsATaskOnceItWouldNotWait"),
		"g.bypass.offerSlot(l)", ""},
	{"bypass/request-not-retracted", "internal/gate/gate.go", library("TestBusyPoolDoesNotKeepAKeyedThatWantedAFreeWorker"),
		"g.bypass.stopAsking()", ""},
	{"line/starts-empty", "internal/gate/line.go", library("TestTaskCanWaitForAHeldKeyedTaskOnItsOnlyWorker"),
		"t.lane.lineLocked().add(&t.Task)", "t.lane.lineLocked()"},
	{"line/newcomer-unannounced", "internal/gate/gate.go", library("TestTaskCanWaitBehindARetriedTaskOfTheKeyOnItsOnlyWorker"),
		"line.runnable.Notify(&t.Task)", ""},
}
