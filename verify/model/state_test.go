package model

import (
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
	returned  outcome = "returned" // the cause of a context whose task has
	saturated outcome = "saturated"
	shutDown  outcome = "shutdown"
	stopped   outcome = "stopped"
	vetoed    outcome = "vetoed" // the error of a user's policy
)

// failed is the outcome of a task that returned an error of its own.
func failed(id int) outcome { return outcome(failure(id).Error()) }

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
	keyedFuture    kind = "SubmitKeyed"
	groupMember    kind = "Group.Go"
	batchMember    kind = "batch" // of InvokeAll, InvokeAny or Map
)

func (k kind) periodic() bool  { return k == fixedRate || k == fixedDelay || k == onCalendar }
func (k kind) job() bool       { return k == schedule || k.periodic() }
func (k kind) scheduled() bool { return k == submitAfter || k.job() }
func (k kind) future() bool    { return k == submit || k == submitAfter || k == keyedFuture }
func (k kind) hasKey() bool    { return k == keyed || k == keyedFuture }
func (k kind) gated() bool     { return k.hasKey() || k == groupMember }

// subtask reports whether the submitter is one that will wait for the task.
func (k kind) subtask() bool { return k == groupMember || k == batchMember }

// A request is a submission as the test makes it.
type request struct {
	kind          kind
	from          origin
	priority      int
	key, group    int
	delay, period time.Duration
	last          time.Duration // a calendar's last time
	retries       int           // how many attempts may follow the first
	pause         time.Duration // before each of those
}

// runsAgain reports whether the function may be called more than once.
func (r request) runsAgain() bool { return r.kind.periodic() || r.retries > 0 }

type phase int

const (
	unsent     phase = iota // its batch has not come to it
	atLimit                 // its submitter waits for its Group or Keyed
	cleared                 // it has passed every check, and its submitter has yet to join the line for the pool
	turnedAway              // it is refused, and its submitter has yet to hear
	blocked                 // its submitter waits for room in the pool
	delayed                 // accepted, not yet due, or between two attempts
	held                    // accepted, behind its key or its group's limit
	beside                  // accepted and free to run, but not in the queue
	queued
	taken // by a runner, which has yet to look at its context
	running
	returning // its function has, and its runner has yet to act on that
	failing   // a member that will not run, and has yet to tell its group
	over
)

type runner int

const (
	onWorker  runner = iota
	onCaller         // by a policy
	onWaiter         // on a loan
	onStandIn        // on a loan, by an extra worker
	detached
)

type task struct {
	request
	phase       phase
	runner      runner
	runs        int
	awaitsSetup bool // it was taken by a new worker, which is not yet set up

	justLetIn bool // it has stopped waiting for room in this step, and its submitter may not know yet
	seesSetup bool // it runs on the goroutine of a worker's set-up

	parent   int     // none, or the task whose work it is
	bound    bool    // it is cancelled when its parent is
	canceled bool    // it must not start, and can submit nothing
	stopped  bool    // ShutdownNow found it running, so it can submit nothing either
	cause    outcome // with which that is about to end its context
	ctx      ending  // of its own context, once it runs
	answer   outcome // what the submission returns
	how      outcome // its function ended, while it is returning
	result   outcome // how it ended
	lastErr  outcome // of the attempt before, while another has yet to start
	lastRun  bool    // it is a periodic job on which Cancel was called during a run

	since, started time.Duration // since is when it was submitted, or falls due
	offered        time.Duration // when its batch came to it, or it got past its Group or Keyed
}

func (t *task) waiting() bool { return t.phase == held || t.phase == beside || t.phase == queued }
func (t *task) paused() bool  { return t.phase == delayed && t.lastErr != "" }
func (t *task) pending() bool { return t.waiting() || t.phase == delayed }

func (t *task) hasRunner() bool {
	return t.phase == taken || t.phase == running || t.phase == returning
}
func (t *task) hasEnded() bool     { return t.phase == returning || t.phase == over }
func (t *task) waitsForRoom() bool { return t.phase == atLimit || t.phase == blocked }

// A model is one state that the pool may be in. It is plain data, so that it can be copied and compared.
// Both clone and fingerprint name each of its slices.
type model struct {
	facts
	idle []time.Duration // since when each idle worker has been so, longest first

	queue, held, delayed []int // tasks, in the order they will leave
	arrivals             []int // the tasks in and beside the queue, in the order they came

	roots       []root
	tasks       []task
	calls       []call
	groups      []group
	loans       []loan
	hesitations []hesitation
	spreading   []cancellation // the children of tasks that have just been aborted

	events []string // what hooks and the error handler heard in the last step, sorted
}

// facts is the part of a model that needs no deep copy.
type facts struct {
	config
	now   time.Duration
	state executor.State

	busy, free int  // workers that have a task, and that have just finished one
	passedOver bool // the last worker to come free took a task, though a loan was recalled
	repaid     bool // a loan has ended in this step, so a free worker may be its lender's
	finishing  bool // a running task has asked for room since Shutdown, so idle workers stay

	mostSleepers int  // the most tasks that were asleep in a wait at once, in this step
	lostPatience bool // a wait has hesitated in vain, so later ones need not

	keyLimit     int  // negative for no limit
	zeroKeyLimit bool // the last limit that was set is 0, so the one before holds for the tasks that came earlier

	totals executor.Stats // only Largest and the counters
	warned bool           // the error handler has heard of a cancelled ExecuteContext task
	answer string         // what the last step returned
}

func (m *model) clone() *model {
	c := *m
	c.idle, c.events = slices.Clone(m.idle), slices.Clone(m.events)
	c.queue, c.arrivals = slices.Clone(m.queue), slices.Clone(m.arrivals)
	c.held, c.delayed = slices.Clone(m.held), slices.Clone(m.delayed)
	c.roots, c.tasks = slices.Clone(m.roots), slices.Clone(m.tasks)
	c.calls, c.groups = slices.Clone(m.calls), slices.Clone(m.groups)
	c.loans, c.hesitations = slices.Clone(m.loans), slices.Clone(m.hesitations)
	c.spreading = slices.Clone(m.spreading)
	return &c
}

var fingerprintSeed = maphash.MakeSeed()

// fingerprint is equal for models that will behave alike.
func (m *model) fingerprint() uint64 {
	var h maphash.Hash
	h.SetSeed(fingerprintSeed)
	for id, t := range m.tasks {
		if t.phase == over && t.runs == 0 && m.loanTo(id) == nil {
			t = task{answer: t.answer, result: t.result, justLetIn: t.justLetIn} // How far it had come no longer matters.
		}
		maphash.WriteComparable(&h, t)
	}
	for _, c := range m.calls {
		if h.WriteString(c.log); !c.returned {
			hashAll(&h, c.tasks)
			maphash.WriteComparable(&h, c.progress)
		}
	}
	for _, ids := range [][]int{m.queue, m.held, m.delayed, m.arrivals} {
		hashAll(&h, ids)
	}
	hashAll(&h, m.idle)
	hashAll(&h, m.roots)
	hashAll(&h, m.groups)
	hashAll(&h, m.loans)
	hashAll(&h, m.hesitations)
	hashAll(&h, m.spreading)
	hashAll(&h, m.events)
	maphash.WriteComparable(&h, m.facts)
	return h.Sum64()
}

func hashAll[T comparable](h *maphash.Hash, values []T) {
	maphash.WriteComparable(h, len(values))
	for _, value := range values {
		maphash.WriteComparable(h, value)
	}
}

// A move is something that can happen by itself. It acts on the model that offered it, or a copy.
type move func(*model)

// moves lists what can happen next. The pool may rest while only optional moves are left.
func (m *model) moves() (moves, optional []move) {
	moves = slices.Concat(m.admissionMoves(), m.contextMoves(), m.clockMoves(), m.releaseMoves(), m.callMoves())
	for _, more := range []func() (moves, optional []move){m.workerMoves, m.cancelMoves, m.loanMoves, m.repaymentMoves} {
		must, may := more()
		moves, optional = append(moves, must...), append(optional, may...)
	}
	return moves, optional
}

// settle returns every state of rest that the models can reach, whatever the order of their moves.
// It leaves the given ones as they are, and follows no state that is not promising.
func settle(from []*model, promising func(*model) bool) (atRest []*model) {
	var models []*model
	for _, m := range from {
		models = append(models, m.clone())
	}
	seen := map[uint64]bool{}
	branched := false
	for len(models) > 0 {
		branched = branched || len(models) > 1
		m := models[len(models)-1]
		models = models[:len(models)-1]
		if m.conclude(); !promising(m) {
			continue
		}
		if branched {
			key := m.fingerprint()
			if seen[key] {
				continue
			}
			seen[key] = true
		}
		moves, optional := m.moves()
		if len(moves) == 0 {
			atRest = append(atRest, m)
			branched = branched || len(optional) > 0
		}
		for i, move := range append(optional, moves...) {
			next := m
			if len(moves) == 0 || i < len(optional)+len(moves)-1 {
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
