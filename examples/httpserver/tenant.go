package main

import (
	"context"
	"fmt"
	"net/http"
)

const (
	tenantHeader    = "X-Tenant"
	maxTenantLength = 64 // The queue keeps a name for as long as its tenant has work.
)

type tenantKey struct{}

// withTenant returns the request's context with the tenant's name in it. The client chose that name,
// so only the queue and the list of running tasks see it.
// As a metric's label, it would let a client make any number of series.
func withTenant(r *http.Request) (context.Context, error) {
	name := r.Header.Get(tenantHeader)
	if len(name) > maxTenantLength {
		return nil, fmt.Errorf("%s has %d bytes; it may have at most %d", tenantHeader, len(name), maxTenantLength)
	}
	return context.WithValue(r.Context(), tenantKey{}, name), nil
}

// tenantOf gives every tenant the same weight. Requests that name none are one tenant together.
func tenantOf(ctx context.Context) (name string, weight int) {
	name, _ = ctx.Value(tenantKey{}).(string)
	return name, 1
}
