package otelexecutor

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/executor/executor"
)

// liveNames holds a claim for each pool that has not terminated. OpenTelemetry does not notice
// two pools with one name: it would mix their totals, and one's gauges would hide the other's.
var liveNames = struct {
	sync.Mutex
	claims map[string][]*claim
}{claims: map[string][]*claim{}}

type claim struct{ provider metric.MeterProvider }

func claimName(provider metric.MeterProvider, name string) (release func(), _ error) {
	if _, off := provider.Meter(ScopeName).(noop.Meter); off {
		return func() {}, nil
	}
	mine := &claim{provider}
	liveNames.Lock()
	defer liveNames.Unlock()
	if slices.ContainsFunc(liveNames.claims[name], mine.meets) {
		return nil, fmt.Errorf("%w: the meter provider has a live pool named %q; give each its own name with executor.WithName", executor.ErrInvalid, name)
	}
	liveNames.claims[name] = append(liveNames.claims[name], mine)
	return func() { mine.release(name) }, nil
}

func (c *claim) release(name string) {
	liveNames.Lock()
	defer liveNames.Unlock()
	liveNames.claims[name] = slices.DeleteFunc(liveNames.claims[name], func(other *claim) bool { return other == c })
	if len(liveNames.claims[name]) == 0 {
		delete(liveNames.claims, name)
	}
}

// meets reports whether the metrics of two claims end up in one place. It asks for the meters each time,
// because the first global provider hands out those of its successor after otel.SetMeterProvider.
func (c *claim) meets(other *claim) bool {
	return same(c.provider, other.provider) || same(c.provider.Meter(ScopeName), other.provider.Meter(ScopeName))
}

// same is ==, except that it is false where that would panic.
func same(a, b any) bool { return reflect.ValueOf(a).Comparable() && a == b }
