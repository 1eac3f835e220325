package simulation

import (
	"context"
	"errors"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limit/functions"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"
	"golang.org/x/sync/errgroup"

	"github.com/executor/executor"
)

type work = func(context.Context) error

// A guard stands between the callers and the dependency.
type guard struct {
	pool *executor.Pool                          // This is nil for a limiter.
	pass func(ctx context.Context, w work) error // This is nil for a pool.
}

var errLimited = errors.New("the limiter refused the call")

type contender struct {
	name string
	make func(s *scenario, opts ...executor.Option) guard
}

var adaptive = contender{name: "NewAdaptive", make: func(_ *scenario, opts ...executor.Option) guard {
	return guard{pool: must(executor.NewAdaptive(opts...))}
}}

var rightSize = contender{"New at the right size", func(s *scenario, opts ...executor.Option) guard {
	return fixed(s.rightSize(), opts)
}}

var rightSizeShedding = contender{"New at the right size, WithShedding", func(s *scenario, opts ...executor.Option) guard {
	return fixed(s.rightSize(), append(opts, executor.WithShedding()))
}}

// Each tuned limiter has one setting for all scenarios: short windows, and room to go as low and as high as they need.
const (
	tunedWindow           = 100 * time.Millisecond
	tunedSamples          = 20
	tunedFirst, tunedMost = 8, 10_000
	tunedSmoothing        = 0.5
)

var contenders = []contender{
	adaptive,
	{"no limit", func(*scenario, ...executor.Option) guard {
		return guard{pass: func(ctx context.Context, w work) error { return w(ctx) }}
	}},
	{"New(32, 32)", func(_ *scenario, opts ...executor.Option) guard { return fixed(32, opts) }},
	rightSize,
	rightSizeShedding,
	{"failsafe-go", func(*scenario, ...executor.Option) guard {
		return failsafe(adaptivelimiter.NewWithDefaults[struct{}](), 0)
	}},
	{"Vegas", atDefaults(func() core.Limit { return limit.NewDefaultVegasLimit("", nil, nil) })},
	{"Gradient2", atDefaults(func() core.Limit { return limit.NewDefaultGradient2Limit("", nil, nil) })},
	{"AIMD", atDefaults(func() core.Limit { return limit.NewDefaultAIMDLimit("", nil) })},
	{"failsafe-go, tuned", func(s *scenario, _ ...executor.Option) guard {
		return failsafe(adaptivelimiter.NewBuilder[struct{}]().WithLimits(1, tunedMost, tunedFirst).
			WithRecentWindow(tunedWindow, 10*tunedWindow, tunedSamples).WithQueueing(2, 3).Build(), s.deadline/4)
	}},
	{"Vegas, tuned", tuned(func() core.Limit {
		return limit.NewVegasLimitWithRegistry("", tunedFirst, nil, tunedMost, -1, nil, nil, nil, nil, nil, -1, nil, nil)
	})},
	{"Gradient2, tuned", tuned(func() core.Limit {
		return must(limit.NewGradient2Limit("", tunedFirst, tunedMost, 1, functions.SqrtRootFunction(1), tunedSmoothing, 600, nil, nil))
	})},
	{"AIMD, tuned", tuned(func() core.Limit { return limit.NewAIMDLimit("", tunedFirst, 0.9, 1, nil) })},
}

// rightSize returns the size that somebody who knew the dependency at the start would give each pool.
func (s *scenario) rightSize() int {
	size := s.knee
	if s.behaviour == unlimited {
		size += size / 2
	}
	return (size + s.pools() - 1) / s.pools()
}

func (s *scenario) pools() int {
	if s.event == twoPools {
		return 2
	}
	return 1
}

func fixed(size int, opts []executor.Option) guard {
	return guard{pool: must(executor.New(size, size, opts...))}
}

// signalsLoad reports whether a limiter should be told of err as a drop. It is spared the unrelated errors,
// which a pool has to tell apart by itself.
func signalsLoad(err error) bool { return err != nil && !errors.Is(err, errUnrelated) }

// failsafe lets a call wait for a permit for the given time, which by default is none.
func failsafe(l adaptivelimiter.AdaptiveLimiter[struct{}], wait time.Duration) guard {
	return guard{pass: func(ctx context.Context, w work) error {
		permit, err := l.AcquirePermitWithMaxWait(ctx, wait)
		if errors.Is(err, adaptivelimiter.ErrExceeded) {
			return errLimited
		} else if err != nil {
			return err
		}
		if err = w(ctx); errors.Is(err, errUnavailable) {
			permit.Drop() // Here that means to ignore the call's time.
		} else {
			permit.Record()
		}
		return err
	}}
}

func atDefaults(law func() core.Limit) func(*scenario, ...executor.Option) guard {
	return windowed(law, time.Second, 100)
}

func tuned(law func() core.Limit) func(*scenario, ...executor.Option) guard {
	return windowed(law, tunedWindow, tunedSamples)
}

func windowed(newLaw func() core.Limit, window time.Duration, samples int) func(*scenario, ...executor.Option) guard {
	const leastRunTime = 100 * time.Microsecond // This is the library's default.
	return func(*scenario, ...executor.Option) guard {
		law := newLaw()
		l := must(limiter.NewDefaultLimiter(law, int64(window), int64(window), int64(leastRunTime), samples,
			strategy.NewPreciseStrategy(law.EstimatedLimit()), limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance))
		return guard{pass: func(ctx context.Context, w work) error {
			listener, ok := l.Acquire(ctx)
			if !ok {
				return errLimited
			}
			err := w(ctx)
			if signalsLoad(err) {
				listener.OnDropped()
			} else {
				listener.OnSuccess()
			}
			return err
		}}
	}
}

// request does the parts of one request at once, and returns the first error.
func (g guard) request(ctx context.Context, parts []work) error {
	switch {
	case g.pool != nil && len(parts) == 1:
		_, err := executor.Call(ctx, g.pool, func(ctx context.Context) (struct{}, error) { return struct{}{}, parts[0](ctx) })
		return err
	case g.pool != nil:
		group := executor.NewGroup(g.pool)
		for _, part := range parts {
			group.Go(ctx, part)
		}
		return group.Wait(ctx)
	case len(parts) == 1:
		return g.pass(ctx, parts[0])
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range parts {
		group.Go(func() error { return g.pass(ctx, part) })
	}
	return group.Wait()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
