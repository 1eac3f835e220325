//go:build jitter

package rounds

import "github.com/executor/executor/internal/jitter"

func seedJitter(seed uint32) { jitter.Seed(seed) }
