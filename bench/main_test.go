package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain lets the test binary stand in for the command in child processes.
func TestMain(m *testing.M) {
	if _, ok := os.LookupEnv(childVariable); ok {
		main()
		return
	}
	m.Run()
}

func output(t *testing.T, args ...string) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, run(args, &out))
	return out.String()
}

func TestQuickRunCoversEveryShapeAndTarget(t *testing.T) {
	chart := filepath.Join(t.TempDir(), "chart.svg")
	report := output(t, "-quick", "-chart", chart)

	for _, r := range allRows(plan{Quick: true}.suites()) {
		assert.Contains(t, report, "| "+r.name+" |")
	}
	for _, target := range targets {
		if !strings.Contains(target.what, "JDK") || !strings.Contains(report, "no JDK") {
			assert.Contains(t, report, "| "+target.what+" |")
		}
	}
	assert.NotContains(t, report, "partial run")
	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	assert.Contains(t, string(svg), ">executor</text>")
}

func TestFiltersAndProfile(t *testing.T) {
	profile := filepath.Join(t.TempDir(), "cpu.prof")
	report := output(t, "-quick", "-run", "^execute/Block", "-only", "executor|pond", "-cpuprofile", profile)

	assert.Contains(t, report, "| P/W | executor | pond | lead |")
	assert.NotContains(t, report, "| NewFixed |")
	assert.Contains(t, report, "partial run")
	info, err := os.Stat(profile)
	require.NoError(t, err)
	assert.Positive(t, info.Size())
}

func TestRandomShapesFollowTheSeed(t *testing.T) {
	assert.Equal(t, output(t, "-list", "-random", "1"), output(t, "-list", "-random", "1"))
	assert.NotEqual(t, output(t, "-list", "-random", "1"), output(t, "-list", "-random", "2"))
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, args := range map[string][]string{
		"-rounds is 0":        {"-rounds", "0"},
		"nothing matches":     {"-run", "no such shape"},
		"-chart needs":        {"-run", "^timers/", "-chart", "unused.svg"},
		"unexpected argument": {"execute"},
	} {
		assert.ErrorContains(t, run(args, new(strings.Builder)), want)
	}
}

func TestTaskThatDoesNotRunOnceIsCaught(t *testing.T) {
	for want, runs := range map[string]int{"task 7 of 10 ran 0 times": 0, "task 7 of 10 ran 2 times": 2} {
		faulty := contender{run: func(t *trial) {
			t.produce(func(i int) {
				if i != 7 {
					t.do(i)
				}
			})
			for range runs {
				t.do(7)
			}
		}}
		_, err := runTrial(newRow("", 10, 3, 1).shape, faulty, request{})
		assert.EqualError(t, err, want)
	}
}

func TestTargetsCompareWithTheBestPeer(t *testing.T) {
	measured := func(id string, mine, pond, ants float64) *row {
		return &row{id: id, contenders: []contender{{name: us, role: ours}, pondPool, antsPool},
			medians: map[string]sample{us: {wall: mine}, "pond": {wall: pond}, "ants": {wall: ants}}}
	}
	rows := []*row{measured("a/1", 10, 80, 90), measured("a/2", 10, 50, 20), measured("b/1", 10, 1, 1)}

	mean, _ := target{"", "^a/", lead(wall, libraries), geometricMean, atLeast(3)}.judge(rows)
	assert.InDelta(t, 4, mean.value, 1e-9)
	assert.True(t, mean.met)

	worst, _ := target{"", "^a/", lead(wall, libraries), nil, atLeast(3)}.judge(rows)
	assert.Equal(t, verdict{value: 2, worst: rows[1]}, worst)

	ceiling, _ := target{"", "^b/", own(wall), nil, atMost(9, "")}.judge(rows)
	assert.Equal(t, verdict{value: 10}, ceiling)
}
