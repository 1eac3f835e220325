//go:build jitter

package model

import "github.com/executor/executor/internal/jitter"

func init() { seedJitter = jitter.Seed }
