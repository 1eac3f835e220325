package hostile

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/executor/executor"
	"github.com/executor/executor/verify/internal/rounds"
)

// governed gives one pool in three some of the features for overload.
// It suits a test that counts neither on the order of tasks nor on their starting at once.
func governed(newShape func(*rand.Rand) shape) func(*rand.Rand) shape {
	return func(rng *rand.Rand) shape {
		s := newShape(rng)
		if rng.IntN(3) > 0 {
			return s
		}
		s.autoSize, s.sheds = rng.IntN(3) == 0, rng.IntN(3) == 0
		if rng.IntN(2) == 0 {
			s.verdicts = someVerdicts(rng)
		}
		if s.queue != priority && s.queue != custom && rng.IntN(3) == 0 {
			s.fair = true
		}
		return s
	}
}

func (s shape) governorOptions(th *throttle) (opts []executor.Option) {
	if s.autoSize {
		opts = append(opts, executor.WithAutoSize())
	}
	if s.sheds {
		opts = append(opts, executor.WithShedding())
	}
	if s.verdicts != nil {
		opts = append(opts, executor.WithThrottle(th.wait))
	}
	return opts
}

// anyTenant shares no memory between its callers, which would blind the race detector.
func anyTenant(context.Context) (name string, weight int) {
	return [...]string{"", "a", "b"}[rand.IntN(3)], rand.IntN(3)
}

// A verdict is how a call of the throttle goes.
type verdict string

const (
	passes  verdict = "passes"
	dawdles verdict = "dawdles"
	lags    verdict = "lags"
	pauses  verdict = "pauses" // It passes once it is resumed, or after longPause.
	errs    verdict = "errs"
	crashes verdict = "crashes"
	quits   verdict = "quits"
)

const longPause = time.Minute

var errThrottle = errors.New("the throttle's own error")

// someVerdicts returns a cycle in which at least one call succeeds.
func someVerdicts(rng *rand.Rand) []verdict {
	verdicts := []verdict{rounds.Pick(rng, passes, passes, dawdles, lags)}
	for range rng.IntN(5) {
		verdicts = append(verdicts, rounds.Pick(rng, passes, passes, dawdles, dawdles, lags, pauses, rounds.Pick(rng, errs, crashes, quits)))
	}
	rng.Shuffle(len(verdicts), func(i, j int) { verdicts[i], verdicts[j] = verdicts[j], verdicts[i] })
	return verdicts
}

// A throttle goes through its verdicts again and again. With none, the pool has no throttle.
type throttle struct {
	verdicts []verdict
	errorf   func(string, ...any)
	resumed  chan struct{}
	calls    int // This is plain, so that the race detector sees two calls that are not ordered.

	inCall, backingOff, over atomic.Bool
	turns, starts            atomic.Uint64
	exits                    atomic.Uint64
}

func newThrottle(verdicts []verdict, errorf func(string, ...any)) *throttle {
	return &throttle{verdicts: verdicts, errorf: errorf, resumed: make(chan struct{})}
}

func (th *throttle) wait(ctx context.Context) error {
	if th.inCall.Swap(true) {
		th.errorf("two calls of the throttle overlap")
	}
	defer th.inCall.Store(false)
	if th.over.Load() {
		th.errorf("the throttle was called after termination")
	}
	th.calls++
	v := th.verdicts[th.calls%len(th.verdicts)]
	th.backingOff.Store(v == errs || v == crashes || v == quits)
	switch v {
	case dawdles:
		rounds.Yield(1 + th.calls%7)
	case lags, pauses:
		length := tick
		if v == pauses {
			length = longPause
		}
		select {
		case <-time.After(length):
		case <-th.resumed:
		case <-ctx.Done():
			rounds.Yield(th.calls % 3)
			return ctx.Err()
		}
	case errs:
		return errThrottle
	case crashes:
		panic(errThrottle)
	case quits:
		th.exits.Add(1)
		runtime.Goexit()
	}
	th.turns.Add(1)
	return nil
}

// resume lets a call that lags or pauses succeed now.
func (th *throttle) resume() {
	select {
	case th.resumed <- struct{}{}:
	default:
	}
}

func (th *throttle) noteStart() {
	if th.verdicts == nil {
		return
	}
	if starts, turns := th.starts.Add(1), th.turns.Load(); starts > turns {
		th.errorf("%d tasks started after %d calls of the throttle had succeeded", starts, turns)
	}
}

func (th *throttle) noteTermination() {
	if th.over.Store(true); th.inCall.Load() {
		th.errorf("the pool terminated during a call of the throttle")
	}
}

// moveOn ends the call that is under way or the pause after a failure, and reports whether there was either.
func (th *throttle) moveOn() bool {
	const longestBackoff = 5 * time.Second
	switch {
	case th.inCall.Load():
		th.resume()
	case th.backingOff.Swap(false):
		turns := th.turns.Load()
		for pause := firstBackoff; pause < 2*longestBackoff && th.turns.Load() == turns && !th.inCall.Load() && !th.backingOff.Load(); pause *= 2 {
			synctest.Sleep(pause)
		}
	default:
		return false
	}
	return true
}

// outlastGovernor waits for silence, and lets time pass for as long as the throttle or the limit may hold a task back.
// The limit waits for a few run times, and no task has run for longer than the round.
func (r *rig) outlastGovernor() executor.Stats {
	r.t.Helper()
	giveUpAt := 10*time.Since(r.began) + 10*time.Minute
	for pause := 20 * tick; ; {
		s := r.silence()
		switch {
		case r.throttle.moveOn():
		case s.Limit < s.Max && s.Active >= s.Limit && s.Queued+s.Blocked+int(r.waits.Load()) > 0 && pause < giveUpAt:
			time.Sleep(pause)
			pause *= 2
		default:
			return s
		}
	}
}

// someContext returns one that outlasts the round. A pool that sheds judges only tasks whose contexts can end.
func (r *rig) someContext() context.Context {
	if !r.sheds || r.rng.IntN(3) == 0 {
		return context.Background()
	}
	ctx, cancel := context.WithCancel(context.Background())
	r.t.Cleanup(cancel)
	if r.rng.IntN(2) == 0 {
		const century = 100 * 365 * 24 * time.Hour
		ctx, cancel = context.WithTimeout(ctx, century)
		r.t.Cleanup(cancel)
	}
	return ctx
}

func isEndOfContext(err error) bool {
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
