package executor

// setStateLocked keeps the idle stack and the counts of workers in step with their states.
func (p *Pool) setStateLocked(w *worker, state workerState) {
	p.countLocked(w.state, -1)
	p.countLocked(state, +1)
	w.state = state
	switch idle := state == workerAwake || state == workerParked; {
	case idle && !w.node.Linked():
		// Even for a core worker: Resize may let it retire, and must not restart its clock.
		w.idleSince = p.readClockLocked()
		p.idle.PushBack(&w.node, w)
	case !idle && w.node.Linked():
		p.idle.Remove(&w.node)
	}
}

func (p *Pool) countLocked(state workerState, delta int) {
	switch state {
	case workerStarting:
		p.starting += delta
	case workerBusy:
		p.busy += delta
	case workerAwake:
		p.awake += delta
	}
}

func (p *Pool) assignLocked(w *worker) {
	p.setStateLocked(w, workerBusy)
	p.tally.assigned++
}

func (p *Pool) hasSpareWorkerLocked() bool {
	return p.idle.Len() > 0 || p.starting > p.reserved.Len()
}

// handOffLocked gives a task to a spare worker: the one that went idle last, or else one that is starting.
func (p *Pool) handOffLocked(it item) {
	w := p.idle.Back()
	switch {
	case w == nil:
		p.reserveLocked(it)
		return
	case w.state == workerParked:
		w.delivered = it
		p.wakeLaterLocked(w)
	default:
		w.handed = it
	}
	p.assignLocked(w)
}

// nudgeLocked wakes a parked worker to look for a task.
func (p *Pool) nudgeLocked(w *worker) {
	p.setStateLocked(w, workerAwake)
	p.wakeLaterLocked(w)
}

func (p *Pool) retireLocked(w *worker) {
	if w.state == workerParked {
		p.wakeLaterLocked(w)
	}
	p.setStateLocked(w, workerRetired)
	p.addWorkerCount(-1)
}

// retireIdleLocked retires the worker that has been idle longest if its time has come, or sets the
// alarm for that time. No task is waiting.
func (p *Pool) retireIdleLocked() bool {
	w := p.idle.Front()
	if w == nil {
		return false
	}
	if p.State() == StateRunning || p.delayed.Len() > 0 || p.backlogs.Len() > 0 {
		if !p.mayRetireLocked() {
			return false
		}
		if at := later(w.idleSince, p.keepAlive); at > p.alarm.clock {
			p.setAlarmLocked(at)
			return false
		}
	}
	p.retireLocked(w)
	return true
}

func (p *Pool) mayRetireLocked() bool { return p.coreTimeout || p.workerCount() > p.core }

func (p *Pool) wakeLaterLocked(w *worker) { w.nextToWake, p.toWake = p.toWake, w }

func (p *Pool) resume(w *worker) {
	if w.wake == nil {
		go p.runWorker(w)
		return
	}
	w.wake <- struct{}{}
}
