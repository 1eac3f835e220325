package main

import (
	"context"
	"io"
	"os"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func mustParse(t *testing.T, args ...string) options {
	t.Helper()
	o, err := parseOptions(args)
	require.NoError(t, err)
	return o
}

type recording []sample

func (r *recording) show(s sample) error { *r = append(*r, s); return nil }
func (r *recording) close() error        { return nil }

// settled returns the mean readings in the second half of a phase.
func (r recording) settled(phase int) (fixed, adaptive reading) {
	const perPhase = int(phaseTime / sampleTime)
	half := r[phase*perPhase+perPhase/2 : (phase+1)*perPhase]
	add := func(mean *reading, next reading) {
		n := float64(len(half))
		mean.limit += next.limit / n
		mean.goodput += next.goodput / n
		mean.timedOut += next.timedOut / n
	}
	for _, s := range half {
		add(&fixed, s.fixed)
		add(&adaptive, s.adaptive)
	}
	return fixed, adaptive
}

func TestAdaptivePoolFollowsTheCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var samples recording
		require.NoError(t, run(t.Context(), mustParse(t, "-duration=24s"), &samples))
		require.Len(t, samples, 48)

		fixed, _ := samples.settled(0)
		assert.InEpsilon(t, samples[0].possible, fixed.goodput, 0.1, "the fixed pool starts with the right size")
		fixed, low := samples.settled(1)
		assert.Greater(t, low.goodput, fixed.goodput)
		assert.Less(t, low.timedOut, fixed.timedOut)
		fixed, high := samples.settled(2)
		assert.Greater(t, high.goodput, fixed.goodput)
		assert.Greater(t, high.limit, low.limit)
	})
}

func TestLinesArePlain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, run(t.Context(), mustParse(t, "-duration=2s"), &lines{w: &out}))
		assert.Regexp(t, `^`+heading+`( +\d\.\ds +20 +20( +\d+){7}\n){4}Of the possible goodput, .*\d%\.\n$`, out.String())
	})
}

var escapes = regexp.MustCompile(`\x1b\[[?\d;]*[a-zA-Z]`)

func TestPictureFitsTheTerminalAndGivesItBackWhenInterrupted(t *testing.T) {
	for runFor, args := range map[time.Duration][]string{
		20 * time.Second:       {"-rate=1", "-workers=1"},
		600 * time.Millisecond: {"-rate=20000", "-workers=10000"},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, interrupt := context.WithCancel(t.Context())
			time.AfterFunc(runFor-time.Millisecond, interrupt)
			var out strings.Builder
			o := mustParse(t, append(args, "-duration=0")...)
			require.NoError(t, run(ctx, o, &picture{w: &out, options: o, colored: true}))

			moving, last, restored := strings.Cut(out.String(), leaveScreen)
			require.True(t, restored)
			assert.Contains(t, last, "NewAdaptive()")
			for frame := range strings.SplitSeq(moving, goHome) {
				rows := strings.Split(escapes.ReplaceAllString(frame, ""), "\n")
				assert.LessOrEqual(t, len(rows), 24)
				for _, row := range rows {
					assert.Less(t, utf8.RuneCountInString(row), 80, row)
				}
			}
		})
	}
}

func TestCellsShowTheBarAndTheMark(t *testing.T) {
	var p picture
	c := chart{rows: 3, top: 24, best: func(sample) float64 { return 12 }}
	for value, bottomUp := range map[float64]string{0: " ╌ ", 4: "▄╌ ", 12: "█▄ ", 18: "█╌▂", 99: "█╌█"} {
		assert.Equal(t, bottomUp, p.cell(c, 0, value, sample{})+p.cell(c, 1, value, sample{})+p.cell(c, 2, value, sample{}))
	}
}

func TestFailedWriteEndsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		require.NoError(t, r.Close())
		assert.ErrorIs(t, run(t.Context(), mustParse(t, "-duration=0"), &lines{w: w}), io.ErrClosedPipe)
	})
}

func TestPipeIsNoTerminal(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer r.Close()
	defer w.Close()
	assert.False(t, isTerminal(w))
}

func TestBadFlagsAreExplained(t *testing.T) {
	for arg, want := range map[string]string{
		"-duration=-1s": "-duration is -1s, want at least 500ms",
		"-rate=0":       "-rate is 0, want 1 to 20000",
		"-rate=20001":   "-rate is 20001",
		"-workers=0":    "-workers is 0, want 1 to 10000",
		"fast":          `unexpected argument "fast"`,
	} {
		_, err := parseOptions([]string{arg})
		assert.ErrorContains(t, err, want)
	}
}
