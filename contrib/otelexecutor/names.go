package otelexecutor

import (
	"fmt"
	"reflect"
	"sync"

	"go.opentelemetry.io/otel/metric"

	"github.com/executor/executor"
)

// liveNames holds a claim for each pool that has not terminated. OpenTelemetry does not notice
// two pools with one name: it would mix their totals, and one's gauges would hide the other's.
var liveNames sync.Map

type claim struct {
	provider any
	name     string
}

func claimName(provider metric.MeterProvider, name string) (release func(), _ error) {
	key := claim{provider, name}
	if !reflect.ValueOf(provider).Comparable() {
		key.provider = reflect.TypeOf(provider) // such a value would panic as a map key
	}
	if _, taken := liveNames.LoadOrStore(key, nil); taken {
		return nil, fmt.Errorf("%w: the meter provider has a live pool named %q; give each its own name with executor.WithName", executor.ErrInvalid, name)
	}
	return func() { liveNames.Delete(key) }, nil
}
