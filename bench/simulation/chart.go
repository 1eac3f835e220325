package simulation

import (
	"bytes"
	"image/color"
	"os"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// charted is a dependency that thrashes, at twice its capacity, which falls to a third for 20 seconds.
var charted = scenario{
	behaviour: thrashes, event: capacityDips, strength: 3, knee: 60, collapse: 1.5, run: 50 * time.Millisecond, sigma: 0.1,
	load: 2, fanOut: 1, deadline: 500 * time.Millisecond, length: time.Minute,
}

// writeChart draws the limit beside the knee. It has no background, and its mid-tones suit both light and dark pages.
func writeChart(path string, samples []sample) error {
	ink, blue := color.RGBA{0x76, 0x7c, 0x85, 0xff}, color.RGBA{0x1f, 0x7a, 0xe8, 0xff}
	p := plot.New()
	p.BackgroundColor, p.Y.Min, p.Legend.Top = nil, 0, true
	p.Title.Text, p.X.Label.Text, p.Y.Label.Text = "The limit of NewAdaptive, from a cold start in overload", "seconds", "tasks at once"
	add := func(name string, c color.Color, width vg.Length, value func(sample) int) {
		var points plotter.XYs
		for _, s := range samples {
			points = append(points, plotter.XY{X: s.at.Seconds(), Y: float64(value(s))})
		}
		line := must(plotter.NewLine(points))
		line.Color, line.Width, line.StepStyle = c, width, plotter.PreStep
		p.Add(line)
		p.Legend.Add(name, line)
	}
	add("what the dependency can take", color.NRGBA{ink.R, ink.G, ink.B, 0x70}, 5, func(s sample) int { return s.knee })
	add("the limit", blue, 1.25, func(s sample) int { return s.limit })
	p.Y.Max *= 1.25 // This leaves room for the legend.
	for _, style := range []*text.Style{
		&p.Title.TextStyle, &p.Legend.TextStyle, &p.X.Label.TextStyle, &p.Y.Label.TextStyle, &p.X.Tick.Label, &p.Y.Tick.Label,
	} {
		style.Color, style.Font = ink, font.Font{Typeface: "Liberation", Variant: "Sans", Size: 11}
	}
	p.X.Color, p.Y.Color, p.X.Tick.Color, p.Y.Tick.Color = ink, ink, ink, ink

	const margin = 8
	canvas := vgsvg.New(560, 240)
	p.Draw(draw.Crop(draw.New(canvas), margin, -margin, margin, -margin))
	var svg bytes.Buffer
	must(canvas.WriteTo(&svg))
	return os.WriteFile(path, bytes.ReplaceAll(svg.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif")), 0o644)
}
