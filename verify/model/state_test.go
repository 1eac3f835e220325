package model

import (
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"github.com/executor/executor"
)

// none stands for no task, call, group or key.
const none = -1

// An outcome names an error, or the lack of one. The zero outcome means "not yet".
type outcome string

const (
	ok        outcome = "ok"
	canceled  outcome = "canceled"
	deadline  outcome = "deadline"
	discarded outcome = "discarded"
	exited    outcome = "goexit"
	invalid   outcome = "invalid"
	panicked  outcome = "panic"
	saturated outcome = "saturated"
	shutDown  outcome = "shutdown"
	stopped   outcome = "stopped"
	vetoed    outcome = "vetoed" // the error of a user's policy
)

// failed is the outcome of a task that returned an error of its own.
func failed(id int) outcome { return outcome(failure(id).Error()) }

// An origin says with which context, and on which goroutine, a call is made.
type origin struct {
	root   int  // one of the test's contexts
	task   int  // none, or a task that follows that context and whose own is used
	inside bool // the call is made by that task, while it runs
}

// A kind says which function submits a task.
type kind string

const (
	execute        kind = "Execute"
	executeContext kind = "ExecuteContext"
	submit         kind = "Submit"
	submitAfter    kind = "SubmitAfter"
	schedule       kind = "Schedule"
	fixedRate      kind = "ScheduleAtFixedRate"
	fixedDelay     kind = "ScheduleWithFixedDelay"
	onCalendar     kind = "ScheduleOn"
	keyed          kind = "Keyed.ExecuteContext"
	groupMember    kind = "Group.Go"
	batchMember    kind = "batch" // of InvokeAll, InvokeAny or Map
)

func (k kind) periodic() bool  { return k == fixedRate || k == fixedDelay || k == onCalendar }
func (k kind) job() bool       { return k == schedule || k.periodic() }
func (k kind) scheduled() bool { return k == submitAfter || k.job() }
func (k kind) future() bool    { return k == submit || k == submitAfter }

// A request is a submission as the test makes it.
type request struct {
	kind          kind
	from          origin
	priority      int
	key, group    int
	delay, period time.Duration
	last          time.Duration // a calendar's last time
}

type phase int

const (
	unsent  phase = iota // its batch has not come to it
	atLimit              // its submitter waits for its Group or Keyed
	blocked              // its submitter waits for room in the pool
	delayed              // accepted, not yet due
	held                 // accepted, behind its key or its group's limit
	beside               // accepted and free to run, but not in the queue
	queued
	taken // by a worker, which has yet to look at its context
	running
	failing // a member that will not run, and has yet to tell its group
	over
)

type runner int

const (
	onWorker runner = iota
	onCaller        // by a policy, or on a waiting task's loan
	detached
)

type task struct {
	request
	phase       phase
	runner      runner
	runs        int
	awaitsSetup bool // it was taken by a new worker, which is not yet set up

	stopped bool    // ShutdownNow was the first to end its context
	ctxErr  outcome // why its context has ended
	answer  outcome // what the submission returned
	result  outcome // how it ended
	ending  outcome // set when a periodic job is cancelled during a run

	since, started time.Duration // since is when it was submitted, or falls due
}

func (t *task) waiting() bool { return t.phase == held || t.phase == beside || t.phase == queued }
func (t *task) pending() bool { return t.waiting() || t.phase == delayed }

type root struct {
	deadline time.Duration // 0 for none
	err      outcome
}

// A model is one state that the pool may be in. It is plain data, so that it can be copied and compared.
type model struct {
	config
	now   time.Duration
	state executor.State

	busy, free int             // workers that have a task, and that have just finished one
	idle       []time.Duration // since when each of the others has been idle, longest first

	queue, held, delayed []int // tasks, in the order they will leave
	arrivals             []int // the tasks in and beside the queue, in the order they came

	roots  []root
	tasks  []task
	calls  []call
	groups []group

	totals executor.Stats // only Largest and the counters
	warned bool           // the error handler has heard of a cancelled ExecuteContext task

	answer string   // what the last step returned
	events []string // what hooks and the error handler heard in the last step, sorted
}

func (m *model) clone() *model {
	c := *m
	c.idle, c.events = slices.Clone(m.idle), slices.Clone(m.events)
	c.queue, c.arrivals = slices.Clone(m.queue), slices.Clone(m.arrivals)
	c.held, c.delayed = slices.Clone(m.held), slices.Clone(m.delayed)
	c.roots, c.tasks = slices.Clone(m.roots), slices.Clone(m.tasks)
	c.calls, c.groups = slices.Clone(m.calls), slices.Clone(m.groups)
	return &c
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint is equal for equal models.
func (m *model) fingerprint() uint64 {
	var h maphash.Hash
	h.SetSeed(fingerprintSeed)
	for _, t := range m.tasks {
		maphash.WriteComparable(&h, t)
	}
	rest := *m
	rest.tasks, rest.calls = nil, nil
	for _, c := range m.calls {
		h.WriteString(c.log)
		if !c.returned {
			rest.calls = append(rest.calls, c)
		}
	}
	fmt.Fprint(&h, rest)
	return h.Sum64()
}

// A move is something that can happen by itself. It acts on the model that offered it, or a copy.
type move func(*model)

func (m *model) moves() []move {
	return slices.Concat(m.workerMoves(), m.admissionMoves(), m.cancelMoves(), m.clockMoves(), m.releaseMoves(), m.callMoves())
}

// settle returns every state of rest that the models can reach, whatever the order of their moves.
func settle(models []*model) (atRest []*model) {
	seen := map[uint64]bool{}
	branched := false
	for len(models) > 0 {
		branched = branched || len(models) > 1
		m := models[len(models)-1]
		models = models[:len(models)-1]
		m.conclude()
		if branched {
			key := m.fingerprint()
			if seen[key] {
				continue
			}
			seen[key] = true
		}
		moves := m.moves()
		if len(moves) == 0 {
			atRest = append(atRest, m)
		}
		for i, move := range moves {
			next := m
			if i < len(moves)-1 {
				next = m.clone()
			}
			move(next)
			models = append(models, next)
		}
	}
	return atRest
}

// ids lists the tasks for which wanted is true.
func (m *model) ids(wanted func(*task) bool) (ids []int) {
	for id := range m.tasks {
		if wanted(&m.tasks[id]) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (m *model) count(wanted func(*task) bool) (n int) {
	for id := range m.tasks {
		if wanted(&m.tasks[id]) {
			n++
		}
	}
	return n
}

func (m *model) report(event string) {
	at, _ := slices.BinarySearch(m.events, event)
	m.events = slices.Insert(m.events, at, event)
}

func (m *model) hook(event string) {
	if m.hooks {
		m.report(event)
	}
}

func without(ids []int, id int) []int {
	return slices.DeleteFunc(ids, func(other int) bool { return other == id })
}
