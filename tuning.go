package executor

import "time"

// Prestart starts the missing core workers, and returns how many that was.
func (p *Pool) Prestart() int {
	p.lock()
	defer p.unlock()
	started := 0
	for ; p.State() == StateRunning && p.workerCount() < p.core; started++ {
		p.addWorker(item{})
	}
	return started
}

// Resize sets both sizes in one step, or returns [ErrInvalid] and changes nothing. A higher core size
// starts workers for the waiting tasks. Above a lower maximum, workers leave as they become free;
// above a lower core size, after the keep-alive. No running task is disturbed.
func (p *Pool) Resize(coreSize, maxSize int) error {
	if p.single {
		return invalid("cannot resize a pool from NewSingle to core %d, max %d; want NewFixed(1) for that", coreSize, maxSize)
	}
	if err := checkSizes(coreSize, maxSize); err != nil {
		return err
	}
	p.lock()
	defer p.unlock()
	p.core, p.max = coreSize, maxSize
	p.readClockLocked()
	return nil
}

// SetKeepAlive changes how long a worker that may retire stays idle first. The time that workers
// have already been idle counts.
func (p *Pool) SetKeepAlive(d time.Duration) error {
	if err := checkKeepAlive(d); err != nil {
		return err
	}
	p.lock()
	defer p.unlock()
	p.keepAlive = d
	p.readClockLocked()
	return nil
}

// SetQueueCapacity changes the capacity of a built-in queue; for any other it returns [ErrInvalid].
// Shrinking drops nothing: the queue refuses tasks until it is under the new limit.
func (p *Pool) SetQueueCapacity(n int) error {
	if err := checkCapacity(n); err != nil {
		return err
	}
	builtin, ok := p.store.(builtinStore)
	if !ok {
		return invalid("cannot set capacity %d on a queue of type %T, want a built-in queue", n, p.queue)
	}
	p.lock()
	defer p.unlock()
	builtin.setCapacity(n)
	return nil
}

func checkSizes(coreSize, maxSize int) error {
	switch {
	case maxSize < 1 || maxSize > maxWorkers:
		return invalid("max size is %d, want 1 to %d", maxSize, maxWorkers)
	case coreSize < 0 || coreSize > maxSize:
		return invalid("core size is %d, want 0 to the max size, %d", coreSize, maxSize)
	}
	return nil
}

func checkKeepAlive(d time.Duration) error {
	if d < 0 {
		return invalid("keep-alive is %v, want 0 or more", d)
	}
	return nil
}

func checkCapacity(n int) error {
	if n < 0 {
		return invalid("queue capacity is %d, want 0 or more", n)
	}
	return nil
}
