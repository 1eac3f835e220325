package tests

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/executor/executor"
)

// A turnstile is a throttle whose calls return only when the test lets them.
type turnstile struct {
	passes chan struct{}
	calls  atomic.Int32
	ended  journal[error] // These are the causes of the contexts that ended a call.
}

func newTurnstile() *turnstile { return &turnstile{passes: make(chan struct{}, 1000)} }

func (ts *turnstile) option() executor.Option {
	return executor.WithThrottle(func(ctx context.Context) error {
		ts.calls.Add(1)
		select {
		case <-ts.passes:
			return nil
		case <-ctx.Done():
			ts.ended.add(context.Cause(ctx))
			return ctx.Err()
		}
	})
}

// admit lets n calls return, and the pool come to rest after each.
func (ts *turnstile) admit(n int) {
	for range n {
		ts.passes <- struct{}{}
		synctest.Wait()
	}
}

// pausing takes d, unless its context ends first.
func pausing(d time.Duration) action {
	return func(ctx context.Context) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// auditedThrottle allows a start every gap. It fails the test if calls overlap, or a task starts without a call of its own.
func auditedThrottle(t *testing.T, gap time.Duration) []executor.Option {
	var inside, turns atomic.Int32
	return []executor.Option{
		executor.WithThrottle(func(ctx context.Context) error {
			assert.EqualValues(t, 1, inside.Add(1), "calls of the throttle overlap")
			defer inside.Add(-1)
			err := pausing(gap)(ctx)
			if err == nil {
				turns.Add(1)
			}
			return err
		}),
		executor.WithHooks(executor.Hooks{BeforeExecute: func(info executor.TaskInfo) {
			if info.Context.Value(unauditedKey) == nil {
				assert.GreaterOrEqual(t, turns.Add(-1), int32(0), "a task started without a turn")
			}
		}}),
	}
}

// audited returns a context for the composer's tasks. Hooks also see the turns of For that find nothing left to do,
// and those need no call of the throttle.
func (c composer) audited(t *testing.T) context.Context {
	ctx := endingAfter(t, time.Hour)
	if c.is(viaFor) {
		return context.WithValue(ctx, unauditedKey, true)
	}
	return ctx
}

const tenantKey, unauditedKey contextKey = "tenant", "unaudited"

type tenant struct {
	name   string
	weight int
}

func asTenant(name string, weight int) context.Context {
	return context.WithValue(context.Background(), tenantKey, tenant{name, weight})
}

func tenantOf(ctx context.Context) (string, int) {
	who, _ := ctx.Value(tenantKey).(tenant)
	return who.name, who.weight
}

func withFairQueue(capacity int) executor.Option {
	return executor.WithQueue(executor.NewFairQueue(capacity, tenantOf))
}

// A traffic is requests that arrive at random, whatever becomes of the earlier ones.
type traffic struct {
	perSecond float64
	length    time.Duration
	patience  time.Duration
	hangsUp   bool            // This says that a caller cancels, and announces no deadline.
	base      context.Context // This may be nil.
}

// A tally says what became of the requests of a traffic.
type tally struct{ served, refused, late, failed float64 }

func (c tally) offered() float64 { return c.served + c.refused + c.late + c.failed }

// send makes each request on a goroutine of its own, and waits for them all.
func (tr traffic) send(request action) (c tally) {
	var requests sync.WaitGroup
	var mu sync.Mutex
	random, elapsed := rand.New(rand.NewPCG(1, uint64(tr.perSecond))), startClock()
	for elapsed() < tr.length {
		time.Sleep(time.Duration(random.ExpFloat64() / tr.perSecond * float64(time.Second)))
		requests.Go(func() {
			ctx, cancel := tr.newContext()
			defer cancel()
			err := request(ctx)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case ctx.Err() != nil:
				c.late++
			case errors.Is(err, executor.ErrSaturated):
				c.refused++
			case err != nil:
				c.failed++
			default:
				c.served++
			}
		})
	}
	requests.Wait()
	return c
}

func (tr traffic) newContext() (context.Context, context.CancelFunc) {
	if tr.base == nil {
		tr.base = context.Background()
	}
	if !tr.hangsUp {
		return context.WithTimeout(tr.base, tr.patience)
	}
	ctx, cancel := context.WithCancel(tr.base)
	timer := time.AfterFunc(tr.patience, cancel)
	return ctx, func() { timer.Stop(); cancel() }
}

// through returns a request that runs the actions on p.
func (c composer) through(p *executor.Pool, fns ...action) action {
	return func(ctx context.Context) error { return c.run(ctx, asScheduler(p), fns...) }
}

// A governance is a choice among the ways of governing a pool. Its options give the pool a queue of the given capacity.
type governance func(t *testing.T, capacity int) []executor.Option

// governances has every combination of the four, including none.
var governances = func() map[string]governance {
	all := map[string]governance{
		"FIFO": func(_ *testing.T, n int) []executor.Option { return []executor.Option{withBound(n)} },
		"fair": func(_ *testing.T, n int) []executor.Option { return []executor.Option{withFairQueue(n)} },
	}
	for _, extra := range []struct {
		name    string
		options func(*testing.T) []executor.Option
	}{
		{"sizing", func(*testing.T) []executor.Option { return []executor.Option{executor.WithAutoSize()} }},
		{"shedding", func(*testing.T) []executor.Option { return []executor.Option{executor.WithShedding()} }},
		{"throttle", func(t *testing.T) []executor.Option { return auditedThrottle(t, time.Millisecond) }},
	} {
		more := map[string]governance{}
		for name, base := range all {
			more[name+"+"+extra.name] = func(t *testing.T, n int) []executor.Option { return slices.Concat(base(t, n), extra.options(t)) }
		}
		all = union(all, more)
	}
	return all
}()
