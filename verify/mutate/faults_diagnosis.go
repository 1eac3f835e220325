package main

// diagnosisFaults are in what a pool tells of itself: the running tasks, the ages of those that wait, and profiler labels.
var diagnosisFaults = []fault{
	{"running/shortest-first", "diagnose.go", library("TestRunningListsTheLongestFirst"),
		"cmp.Compare(a.Since, b.Since)", "cmp.Compare(b.Since, a.Since)"},
	{"rough/reading-kept-for-good", "internal/alarm/rough.go", library("TestRunningIsRightAfterAFloodOfTinyTasks"),
		"r.reading.Store(0)", ""},
	{"age/wait-for-room-forgotten", "reject.go", library("TestOldestWaitCountsTheTimeThatASubmitterWaitedForRoom"),
		"t.EditOrder().Date(since)", ""},
	{"age/marks-thinned-too-far", "internal/backlog/age.go", library("TestOldestWaitFollowsALongBacklogWithoutHooks"),
		"if 20*(end-", "if 2*(end-"},
	{"age/latecomer-overlooked", "internal/backlog/age.go", library("TestOldestWaitCountsTheTimeThatAKeyHeldATask"),
		"a.latecomers = append(a.latecomers, t)", ""},
	{"age/plain-tasks-ahead-overlooked", "internal/backlog/age.go", library("TestOldestWaitCountsTheTimeThatAKeyHeldATask"),
		"unnoted != a.unnoted {", "unnoted != a.unnoted && false {"},
	{"labels/pools-label-lost", "internal/task/labels.go", library("TestATaskHasTheLabelsOfItsContextAndItsPool"),
		"return pprof.WithLabels(ctx, o.label).Value(labelsKey)", "return submitted"},
	{"labels/left-for-a-bare-function", "worker.go", library("TestATaskLeavesNoLabelsBehind"),
		"w.wearOwnLabels()\n\t\t\trunning = code", "running = code"},
	{"run/crashed-function-runs-again", "worker.go", library("TestACrashAmongPlainFunctionsIsBlamedOnItsOwn"),
		"return item{Task: it.Task}", "return it"},
}
