package main

import (
	"fmt"
	"io"
	"slices"
)

// median returns the median of one figure over the contender's trials.
func (c *contender) median(figure func(result) float64) float64 {
	var values []float64
	for _, r := range c.results {
		values = append(values, figure(r))
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

func (c *contender) rate(how outcome) float64 {
	return c.median(func(r result) float64 { return r.perSecond[how] })
}

func writeTable(w io.Writer, contenders []*contender) {
	best := 0.0
	for _, c := range contenders {
		if c.size > 0 {
			best = max(best, c.rate(inTime))
		}
	}
	fmt.Fprintln(w, "| Pool | In time /s | Share of the best fixed size | Mean limit | Conflicts /s | Refused /s | Late /s |")
	fmt.Fprintln(w, "|---|--:|--:|--:|--:|--:|--:|")
	for _, c := range contenders {
		share := "n/a"
		if best > 0 {
			share = fmt.Sprintf("%.0f%%", 100*c.rate(inTime)/best)
		}
		limit := c.median(func(r result) float64 { return r.meanLimit })
		fmt.Fprintf(w, "| `%v` | %.0f | %s | %.1f | %.0f | %.0f | %.0f |\n",
			c, c.rate(inTime), share, limit, c.rate(conflicted), c.rate(refused), c.rate(late))
	}
}
