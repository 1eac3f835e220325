//go:build !jitter

package rounds

func seedJitter(uint32) {}
