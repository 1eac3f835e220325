//go:build !jitter

// Package jitter marks the steps of the pool's protocols at which a hostile scheduler could do harm.
// Built with the tag "jitter", each mark may yield or stall; otherwise it compiles to nothing.
package jitter

// Point marks a gap between two atomic steps.
func Point() {}
