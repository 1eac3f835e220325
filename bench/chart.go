package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"image/color"
	"os"
	"slices"
	"strings"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// The chart has no background, and its mid-tones stand out from both white and near-black.
var (
	ink     = color.RGBA{0x76, 0x7c, 0x85, 0xff}
	ourBar  = color.RGBA{0x1f, 0x7a, 0xe8, 0xff}
	peerBar = color.RGBA{0x8c, 0x95, 0x9f, 0xff}
)

// chartNames spells out the columns whose short names need the tables to explain them.
var chartNames = map[string]string{
	channelPool.name: "channel and workers",
	goStatement.name: "go statement",
	jdk.name:         "JDK ThreadPoolExecutor",
}

func charted(r *row) bool { return strings.HasPrefix(r.id, "execute/NewFixed/") }

// writeChart draws each contender's throughput, as a geometric mean over the charted rows.
func writeChart(path string, rows []*row) error {
	rates := map[string][]float64{}
	var names []string
	for _, r := range rows {
		if !charted(r) {
			continue
		}
		for name, medians := range r.medians {
			if rates[name] == nil {
				names = append(names, name)
			}
			rates[name] = append(rates[name], 1000/medians[wall])
		}
	}
	if names == nil {
		return errors.New("-chart: no contender ran on the execute/NewFixed shapes")
	}
	rate := func(name string) float64 { return geometricMean(rates[name]) }
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(rate(a), rate(b)) })

	p := plot.New()
	p.BackgroundColor = nil
	var labels plotter.XYLabels
	var ticks []string
	for i, name := range names {
		bar := must(plotter.NewBarChart(plotter.Values{rate(name)}, 15))
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, float64(i), peerBar, 0
		if name == us {
			bar.Color = ourBar
		}
		p.Add(bar)
		labels.XYs = append(labels.XYs, plotter.XY{X: rate(name), Y: float64(i)})
		labels.Labels = append(labels.Labels, fmt.Sprintf("%.1f", rate(name)))
		ticks = append(ticks, cmp.Or(chartNames[name], name))
	}
	values := must(plotter.NewLabels(labels))
	values.Offset = vg.Point{X: 5, Y: -4}
	for i := range values.TextStyle {
		setText(&values.TextStyle[i], 12)
	}
	p.Add(values)
	p.NominalY(ticks...)
	p.HideX()
	p.Title.Text, p.Title.Padding = "Millions of short tasks a second (more is better)", 10
	p.X.Label.Text = fmt.Sprintf("Geometric mean of %d mixes of producers and workers\n%s", len(rates[names[0]]), machine())
	setText(&p.Title.TextStyle, 14)
	setText(&p.X.Label.TextStyle, 10)
	setText(&p.Y.Tick.Label, 12)

	const margin = 8
	canvas := vgsvg.New(560, vg.Length(90+22*len(names)))
	p.Draw(draw.Crop(draw.New(canvas), margin, -margin, margin, -margin))
	var svg bytes.Buffer
	must(canvas.WriteTo(&svg))
	// Arial has the same metrics, for readers without the font that the layout was made with.
	portable := bytes.ReplaceAll(svg.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,sans-serif"))
	return os.WriteFile(path, portable, 0o644)
}

func setText(style *text.Style, size vg.Length) {
	style.Color = ink
	style.Font = font.Font{Typeface: "Liberation", Variant: "Sans", Size: size}
}
