package model

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	pooltask "github.com/executor/executor/internal/task"
)

func TestMain(m *testing.M) {
	// Defaults only: the command line is parsed later, and wins.
	for name, value := range map[string]string{"seed": "1", "checks": "350", "steps": "80", "nofailfile": "true"} {
		if _, set := os.LookupEnv("RAPID_" + strings.ToUpper(name)); set {
			continue
		}
		if err := flag.Set("rapid."+name, value); err != nil {
			panic(err)
		}
	}
	// The model knows one state after each step, and not the moments before the pool notices that a context has ended.
	pooltask.WatchDelay = 0
	goleak.VerifyTestMain(m)
}

// seedJitter chooses where the pool stalls, in a build with the jitter tag.
var seedJitter = func(uint32) {}

var anyPreset = []preset{newPool, newPool, newPool, newPool, newPool, newPool, newFixed, newSingle, newCached}

func TestPool(t *testing.T) {
	check(t, anyPreset, times(8, submitTask))
}

func TestScheduling(t *testing.T) {
	check(t, []preset{newScheduled}, times(6, scheduleTask), times(3, passTime))
}

func TestKeyed(t *testing.T) {
	check(t, anyPreset, times(8, submitKeyed), times(1, limitKeys))
}

func TestGroup(t *testing.T) {
	check(t, anyPreset, times(8, addMember), times(2, waitForGroup))
}

func TestInvokeAndMap(t *testing.T) {
	check(t, anyPreset, times(4, startBatch), times(2, finishTask))
}

// TestNesting keeps small pools full of tasks that wait for each other.
func TestNesting(t *testing.T) {
	check(t, []preset{newPool, newPool, newFixed, newSingle}, times(4, waitForFutures), times(2, cancelTask), times(2, cancelContext),
		times(2, submitKeyed), times(3, addMember), times(1, waitForGroup), times(2, startBatch))
}

func TestEverythingAtOnce(t *testing.T) {
	check(t, []preset{newPool, newScheduled},
		times(3, scheduleTask), times(3, submitKeyed), times(1, limitKeys), times(3, addMember), times(1, waitForGroup), times(1, startBatch))
}

func times(n int, a action) []action { return slices.Repeat([]action{a}, n) }

// check runs pools made by the presets through the actions that suit any pool, and the given ones.
func check(t *testing.T, presets []preset, more ...[]action) {
	actions := slices.Concat(
		times(4, submitTask), times(8, finishTask), times(2, cancelTask), times(2, waitForFutures),
		times(3, passTime), times(3, tune), []action{cancelContext, waitForPool, endPool}, slices.Concat(more...))

	rapid.Check(t, func(t *rapid.T) {
		x := &machine{t: t}
		// If a fault strands a goroutine, the bubble's deadlock takes the place of the failure and its log.
		defer func() { t.Log(lines(x.steps), "\n", x.failure) }()
		rapid.SyncTest(t, func(t *rapid.T) {
			c := drawConfig(t, presets)
			sys, err := newSystem(c)
			require.NoError(t, err)
			defer sys.abandon()
			x.real, x.models = sys, []*model{{config: c, keyLimit: 1, roots: []root{{task: none}}}}
			x.nesting = pick(t, "nesting", 2, 2, 4)
			x.do(fmt.Sprintf("%+v", c), func(*model) {})
			addContext(x)
			t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) { pick(t, "action", actions...)(x) }})
			x.drain()
		})
	})
}
