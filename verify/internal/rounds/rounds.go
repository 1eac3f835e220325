// Package rounds runs a test as many short seeded rounds, at several values of GOMAXPROCS.
// A test binary that imports it has the flags -seed, -scale and -round.
package rounds

import (
	"flag"
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

var (
	seed  = flag.Uint64("seed", 1, "seed of the rounds' plans and delays")
	scale = flag.Float64("scale", 1, "run this many times the usual number of rounds")
	only  = flag.Int("round", -1, "repeat this round in place of each of the others")
)

// A round that spins or waits for a mutex is never seen to be stuck, except by the wall clock.
const patience = time.Minute

// Run calls round n times at each GOMAXPROCS, or fewer where there are so many threads that rounds are
// slow, and stops at the first failure. The caller must not be parallel.
func Run(t *testing.T, n int, round func(*testing.T, *rand.Rand)) {
	if testing.Short() {
		n /= 4
	}
	for _, at := range []struct{ procs, divisor int }{{1, 1}, {2, 1}, {8, 4}, {64, 8}} {
		passed := t.Run(fmt.Sprintf("procs=%d", at.procs), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(at.procs))
			for i := range max(1, int(math.Ceil(*scale*float64(n)/float64(at.divisor)))) {
				if *only >= 0 {
					i = *only
				}
				play(t, i, round)
			}
		})
		if !passed {
			return
		}
	}
}

func play(t *testing.T, i int, round func(*testing.T, *rand.Rand)) {
	replay := fmt.Sprintf("to try it again: -run '%s' -seed %d -round %d", t.Name(), *seed, i)
	watchdog := time.AfterFunc(patience, func() {
		debug.SetTraceback("all")
		panic("a round is stuck; " + replay)
	})
	passed := false
	defer func() {
		watchdog.Stop()
		if t.Failed() {
			_ = recover() // synctest's complaint about the goroutines that the failure left behind
		}
		if !passed {
			t.Fatal(replay, describe(recover()))
		}
	}()
	rng := rand.New(rand.NewPCG(*seed, uint64(crc32.ChecksumIEEE([]byte(t.Name())))<<32|uint64(i)))
	seedJitter(rng.Uint32())
	round(t, rng)
	passed = !t.Failed()
}

// describe shows where every goroutine was at a panic, which is how synctest reports a deadlock.
func describe(panicked any) string {
	if panicked == nil {
		return ""
	}
	stacks := make([]byte, 1<<16)
	return fmt.Sprintf("\npanic: %v\n%s", panicked, stacks[:runtime.Stack(stacks, true)])
}

// Pick returns one of the choices.
func Pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

// Yield lets other goroutines run, that many times.
func Yield(times int) {
	for range times {
		runtime.Gosched()
	}
}
