package simulation

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

var (
	seeds = flag.String("report", "", "report on this `range` of seeds, such as 5000-5099, and test nothing")
	only  = flag.String("only", "", "report on the contenders whose name matches this `regexp`")
	each  = flag.Bool("each", false, "report each scenario")
	chart = flag.String("chart", "", "write an SVG chart of the limit to this `file`, and test nothing")
	trace = flag.Bool("trace", false, "report the samples of each scenario")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *seeds+*chart != "" {
		_ = flag.Set("test.run", "^Test(Report|Chart)$") // This cannot fail.
	}
	m.Run()
}

func scoreAll(t *testing.T, c contender, first, last uint64) (scores []score) {
	for seed := first; seed <= last; seed++ {
		if s := drawScenario(seed); s.event != batch || c.name == adaptive.name {
			scores = append(scores, score{scenario: s})
		}
	}
	var runs errgroup.Group
	runs.SetLimit(runtime.GOMAXPROCS(0))
	for i := range scores {
		runs.Go(func() error {
			t.Run(fmt.Sprint(c.name, "/", scores[i].seed), func(t *testing.T) { scores[i].result = simulate(t, scores[i].scenario, c) })
			return nil
		})
	}
	require.NoError(t, runs.Wait())
	return scores
}

func TestReport(t *testing.T) {
	if *seeds == "" {
		t.Skip("this is a report, for -report")
	}
	var first, last uint64
	_, err := fmt.Sscanf(*seeds, "%d-%d", &first, &last)
	require.NoError(t, err, "-report is %q, want two seeds such as 5000-5099", *seeds)
	wanted, err := regexp.Compile(*only)
	require.NoError(t, err)
	var ours []score
	writeHeading(os.Stdout, "Contender")
	for _, c := range contenders {
		if !wanted.MatchString(c.name) {
			continue
		}
		scores := scoreAll(t, c, first, last)
		if c.name == adaptive.name {
			ours = scores
		}
		for _, s := range scores {
			if *each || *trace {
				fmt.Println(&s)
			}
			for i := 0; *trace && i < len(s.samples); i++ {
				fmt.Printf("%+v\n", s.samples[i])
			}
		}
		writeRow(os.Stdout, c.name, where(scores, func(s *score) bool { return s.event != batch }))
	}
	if ours != nil {
		writeBreakdown(os.Stdout, ours)
	}
}

func TestChart(t *testing.T) {
	if *chart == "" {
		t.Skip("this is a drawing, for -chart")
	}
	r := simulate(t, charted, adaptive)
	require.NoError(t, writeChart(*chart, r.samples))
	fmt.Println(&score{charted, r})
}

// The slice has every event once. A few scenarios outside it do miss a target, which the report shows.
func TestSliceMeetsTheTargets(t *testing.T) {
	scores := scoreAll(t, adaptive, firstOfSlice, firstOfSlice+uint64(len(events))-1)
	for _, s := range scores {
		assert.Empty(t, s.misses(), &s)
	}
	assert.GreaterOrEqual(t, meanGoodput(scores), 0.9)
}

const firstOfSlice = 41

// plain is a dependency that shares itself among more than ten calls.
func plain(load float64) scenario {
	return scenario{
		behaviour: slows, event: steady, knee: 10, collapse: 1, run: 50 * time.Millisecond, sigma: 0.1,
		load: load, fanOut: 1, deadline: 400 * time.Millisecond, length: 20 * time.Second,
	}
}

func TestEveryContenderServesALightLoad(t *testing.T) {
	for _, c := range contenders {
		assert.Greater(t, simulate(t, plain(0.3), c).goodput, 0.95, c.name)
	}
}

func TestTheRightSizeNeedsSheddingInOverload(t *testing.T) {
	without, with := simulate(t, plain(2), rightSize), simulate(t, plain(2), rightSizeShedding)
	assert.Less(t, without.goodput, 0.2)
	assert.GreaterOrEqual(t, with.goodput, 0.95)
	assert.Less(t, with.timedOut, 0.02)
	assert.InDelta(t, 0.5, with.refused, 0.05, "the dependency serves half of the load")
	assert.InDelta(t, 1, with.crowding, 0.02)
}
