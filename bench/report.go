package main

import (
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/klauspost/cpuid/v2"
)

func printHeader(out io.Writer, args []string, o *options, jvm *jvm) {
	fmt.Fprintf(out, "`%s`: %s, %s\n", strings.Join(append([]string{"go run -C bench ."}, args...), " "), machine(), peerVersions(jvm))
	if o.Quick {
		fmt.Fprint(out, "\n**A smoke test: these figures mean nothing.**\n")
	}
	fmt.Fprintf(out, `
Figures are per task, from creating the pool to its end: medians of %d interleaved runs (at most 3 on the largest shapes) after a warm-up, each contender in its own process.
A short task is a new closure that marks its own array element and does nothing else; every run checks that each task ran once. P/W is producers and workers. † ran a tenth of the tasks, to save time.
Lead is the best peer's first figure over executor's: below 1, executor loses. Allocations (the closure is one) and peak MiB (heap and stacks, in the warm-up) are executor's / the best Go peer's.
`, o.rounds)
}

func machine() string {
	return fmt.Sprintf("%s %s/%s, %s, %d cores", runtime.Version(), runtime.GOOS, runtime.GOARCH, cpuid.CPU.BrandName, runtime.GOMAXPROCS(0))
}

func peerVersions(jvm *jvm) string {
	peers := []string{"no JDK"}
	if jvm != nil {
		peers[0] = "JDK " + jvm.version
	}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			for _, name := range []string{"pond", "ants", "gopkg", "workerpool", "conc", "rill", "x/sync"} {
				if strings.Contains(module.Path+"/", "/"+name+"/") {
					peers = append(peers, name+" "+module.Version)
				}
			}
		}
	}
	return strings.Join(peers, ", ") + "."
}

func printSuite(out io.Writer, s suite) {
	rows := slices.DeleteFunc(slices.Clone(s.rows), func(r *row) bool { return len(r.medians) == 0 })
	if len(rows) == 0 {
		return
	}
	var columns []string
	for _, r := range rows {
		for _, c := range r.contenders {
			if r.medians[c.name] != nil && !slices.Contains(columns, c.name) {
				columns = append(columns, c.name)
			}
		}
	}
	var legend []string
	for _, f := range s.shown {
		legend = append(legend, string(f))
	}
	fmt.Fprintf(out, "\n**%s** (%s). %s\n\n", s.name, strings.Join(legend, " / "), s.about)
	printHeadings(out, slices.Concat([]string{"shape", "tasks", "P/W"}, columns, []string{"lead", string(allocs), string(peak)}))
	for _, r := range rows {
		tasks := strconv.Itoa(r.tasks)
		if r.pools > 1 {
			tasks += fmt.Sprintf(" × %d pools", r.pools)
		}
		cells := []string{r.name, tasks, fmt.Sprintf("%d/%d", r.producers, r.workers)}
		for _, name := range columns {
			cell := joinFigures(s.shown, r.medians[name])
			if i := slices.IndexFunc(r.contenders, named(name)); cell != "" && r.contenders[i].tenth {
				cell += " †"
			}
			cells = append(cells, cell)
		}
		var ratio string
		if value, ok := lead(s.shown[0], rivals)(r); ok {
			ratio = fmt.Sprintf("**%.2fx**", value)
		}
		peer := r.best(s.shown[0], func(c contender) bool { return rivals(c) && !isJDK(c) })
		printCells(out, append(cells, ratio,
			joinFigures([]figure{allocs}, r.medians[us], peer), joinFigures([]figure{peak}, r.medians[us], peer)))
	}
}

func printTargets(out io.Writer, rows []*row) {
	fmt.Fprint(out, "\n**Targets.** Where a target covers several shapes, the worst counts, unless it names a mean.\n\n")
	printHeadings(out, []string{"what", "target", "measured", "verdict", "worst shape"})
	for _, t := range targets {
		v, measured := t.judge(rows)
		if !measured {
			continue
		}
		sign, word, where := "≥", "**missed**", ""
		if t.ceiling {
			sign = "≤"
		}
		if v.met {
			word = "met"
		}
		if v.partial {
			word += " (partial run)"
		}
		if v.worst != nil {
			where = v.worst.id
		}
		printCells(out, []string{t.what, fmt.Sprintf("%s %g%s", sign, t.limit, t.unit), fmt.Sprintf("%.2f%s", v.value, t.unit), word, where})
	}
}

func printHeadings(out io.Writer, headings []string) {
	printCells(out, headings)
	fmt.Fprintln(out, "|"+strings.Repeat("---|", len(headings)))
}

func printCells(out io.Writer, cells []string) {
	fmt.Fprintln(out, "|", strings.Join(cells, " | "), "|")
}

func joinFigures(figures []figure, samples ...sample) string {
	var parts []string
	for _, s := range samples {
		for _, f := range figures {
			if value, ok := s[f]; ok {
				parts = append(parts, number(value))
			}
		}
	}
	return strings.Join(parts, " / ")
}

// number keeps about as many digits as a measurement can bear.
func number(value float64) string {
	decimals := 0
	if value < 1 {
		decimals = 2
	} else if value < 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
