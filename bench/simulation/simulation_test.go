package simulation

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
)

var (
	seeds = flag.String("report", "", "report on this `range` of seeds, such as 5000-5099, and test nothing")
	only  = flag.String("only", "", "report on the contenders whose name matches this `regexp`")
	each  = flag.Bool("each", false, "report each scenario")
	trace = flag.Bool("trace", false, "report the samples of each scenario")
)

func TestMain(m *testing.M) {
	if flag.Parse(); *seeds != "" {
		_ = flag.Set("test.run", "^TestReport$") // This cannot fail.
	}
	m.Run()
}

func scoreAll(t *testing.T, c contender, first, last uint64) (scores []score) {
	for seed := first; seed <= last; seed++ {
		if s := draw(seed); s.event != batch || c.name == adaptive.name {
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
