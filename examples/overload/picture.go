package main

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"
)

// The picture has a screen of its own, with no cursor and no wrapping of lines.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	goHome      = "\x1b[H"
	eraseRight  = "\x1b[K"
)

// A style is the parameter of the escape sequence that selects it.
type style string

const (
	bold   style = "1"
	faint  style = "2"
	invert style = "7"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
	cyan   style = "36"
)

const (
	chartWidth = 33
	axisWidth  = 6
	bestMark   = "╌"
)

// A chart plots one figure over time, on the same scale for both pools.
type chart struct {
	title, unit string
	color       style
	rows        int
	top         float64
	value       func(reading) float64
	best        func(sample) float64 // This is nil if the chart has no mark.
}

// picture is the display for a terminal.
type picture struct {
	options
	w       io.Writer
	colored bool
	recent  []sample
	score   score
}

func (p *picture) show(s sample) error {
	prefix := goHome
	if len(p.recent) == 0 {
		prefix = enterScreen + goHome
	}
	p.recent = append(p.recent[max(len(p.recent)+1-chartWidth, 0):], s)
	p.score.add(s)
	_, err := io.WriteString(p.w, prefix+strings.Join(p.frame(), eraseRight+"\n")+eraseRight)
	return err
}

// close gives the terminal back, and leaves the last frame on it.
func (p *picture) close() error {
	if len(p.recent) == 0 {
		return nil
	}
	_, err := fmt.Fprintln(p.w, leaveScreen+strings.Join(p.frame(), "\n"))
	return err
}

func (p *picture) frame() []string {
	now := p.recent[len(p.recent)-1]
	frame := []string{
		fmt.Sprintf(" The dependency can serve %s at once: %.0f a second, with %d offered.",
			p.paint(bold, fmt.Sprint(now.capacity, " calls")), float64(now.capacity)/callTime.Seconds(), p.rate),
		"",
	}
	left := p.panel(fmt.Sprintf("NewFixed(%d)", p.workers), p.score.fixed, func(s sample) reading { return s.fixed })
	right := p.panel("NewAdaptive()", p.score.adaptive, func(s sample) reading { return s.adaptive })
	for i := range left {
		frame = append(frame, left[i]+" "+right[i])
	}
	legend := fmt.Sprintf(" %s what the dependency allows · %v deadlines · %.0f s · Ctrl-C stops",
		strings.Repeat(bestMark, 2), deadline, now.elapsed.Seconds())
	return append(frame, p.paint(faint, legend))
}

func (p *picture) charts() []chart {
	mostCalls, offered := float64(max(slices.Max(capacities[:])*4/3, p.workers)), float64(p.rate)
	return []chart{
		{"limit", "", cyan, 6, mostCalls, func(r reading) float64 { return r.limit }, func(s sample) float64 { return float64(s.capacity) }},
		{"goodput", "/s", green, 5, offered, func(r reading) float64 { return r.goodput }, func(s sample) float64 { return s.possible }},
		{"refused at once", "/s", yellow, 2, offered, func(r reading) float64 { return r.refused }, nil},
		{"timed out", "/s", red, 2, offered, func(r reading) float64 { return r.timedOut }, nil},
	}
}

// panel returns the lines for one pool, which all have the same width.
func (p *picture) panel(name string, goodput float64, of func(sample) reading) []string {
	caption := func(s style, left, right string) string {
		gap := strings.Repeat(" ", max(chartWidth-utf8.RuneCountInString(left+right), 1))
		return strings.Repeat(" ", axisWidth) + p.paint(s, left+gap+right)
	}
	panel := []string{caption(bold+";"+invert, " "+name, fmt.Sprintf("%.0f%% of possible ", p.score.percent(goodput)))}
	for _, c := range p.charts() {
		latest := c.value(of(p.recent[len(p.recent)-1]))
		panel = append(panel, caption(bold, c.title, fmt.Sprintf("%.0f%s", latest, c.unit)))
		for row := c.rows - 1; row >= 0; row-- {
			var line strings.Builder
			line.WriteString(p.paint(faint, c.axis(row)))
			for _, s := range p.recent {
				line.WriteString(p.cell(c, row, c.value(of(s)), s))
			}
			panel = append(panel, line.String()+strings.Repeat(" ", chartWidth-len(p.recent)))
		}
	}
	return panel
}

func (c chart) axis(row int) string {
	switch row {
	case c.rows - 1:
		return fmt.Sprintf("%*.0f┤", axisWidth-1, c.top)
	case 0:
		return fmt.Sprintf("%*d┤", axisWidth-1, 0)
	}
	return fmt.Sprintf("%*s", axisWidth, "│")
}

// bars has a character for each height from 0 to 8 eighths of a row.
var bars = []rune(" ▁▂▃▄▅▆▇█")

// cell returns the part of a sample's bar that lies in a row, or the mark if the bar does not end there.
func (p *picture) cell(c chart, row int, value float64, s sample) string {
	eighths := func(v float64) int { return int(math.Round(v/c.top*float64(8*c.rows))) - 8*row }
	height := min(max(eighths(value), 0), 8)
	if c.best != nil {
		marked := eighths(c.best(s)) > 0 && eighths(c.best(s)) <= 8
		switch {
		case marked && height == 0:
			return bestMark
		case marked && eighths(value) > 8 && row < c.rows-1:
			return p.paint(c.color+";"+invert, bestMark)
		}
	}
	return p.paint(c.color, string(bars[height]))
}

func (p *picture) paint(s style, text string) string {
	if !p.colored || text == " " {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}
