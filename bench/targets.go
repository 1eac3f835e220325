package main

import (
	"cmp"
	"math"
	"regexp"
	"runtime"
	"slices"
)

// A target is a bound on a value, over some rows.
type target struct {
	what    string
	rows    string // a regexp on their ids
	value   func(*row) (_ float64, ok bool)
	combine func([]float64) float64 // nil for the worst
	bound
}

type bound struct {
	limit   float64
	ceiling bool
	unit    string
}

func atLeast(times float64) bound             { return bound{limit: times, unit: "x"} }
func atMost(limit float64, unit string) bound { return bound{limit, true, unit} }

const (
	short    = `^execute/`
	fanOut   = `^futures/fanned out, Background`
	turns    = `^futures/in turn`
	groups   = `^compose/Group/`
	maps     = `^compose/Map`
	dueTimer = `^timers/falling due`
	sleepers = `^sleep/NewFixed`
)

var targets = []target{
	{"`Execute` over the best library, geometric mean (minimum)", short, lead(wall, libraries), geometricMean, atLeast(2)},
	{"`Execute` over the best library, geometric mean", short, lead(wall, libraries), geometricMean, atLeast(3)},
	{"`Execute` over a channel pool, geometric mean (minimum)", short, lead(wall, named("channel")), geometricMean, atLeast(1.2)},
	{"`Execute` over a channel pool, geometric mean", short, lead(wall, named("channel")), geometricMean, atLeast(1.4)},
	{"`Execute` over the JDK, geometric mean", short, lead(wall, isJDK), geometricMean, atLeast(3)},
	{"`Execute`: no shape behind any peer", short, lead(wall, rivals), nil, atLeast(1)},
	{"requests by `Submit` and `Get` over a channel pool, geometric mean", `^submit/[cw]`, lead(wall, named("channel")), geometricMean, atLeast(1)},
	{"requests by `Submit` and `Get` over pond, geometric mean", `^submit/[cw]`, lead(wall, libraries), geometricMean, atLeast(3)},
	{"requests by `Call` over a channel pool, geometric mean", `^call/[cw]`, lead(wall, named("channel")), geometricMean, atLeast(3)},
	{"requests by `Call` over a semaphore, geometric mean", `^call/[cw]`, lead(wall, named("semaphore")), geometricMean, atLeast(0.7)},
	{"a `Group` for each request over errgroup, geometric mean", `^fan/`, lead(wall, libraries), geometricMean, atLeast(1)},
	{"`ExecuteContext` with a context for each task, over pond", `^variants/ExecuteContext, context per`, lead(wall, libraries), nil, atLeast(1)},
	{"requests with the Prometheus adapter over those without, geometric mean", `^metrics/`, lead(wall, rivals), geometricMean, atLeast(0.7)},
	{"draining among cancelled futures or periodic runs, over the same without", `^drain/`, lead(wall, rivals), nil, atLeast(0.8)},
	{"`NewCached` over the best library", `^variants/NewCached`, lead(wall, libraries), nil, atLeast(1)},
	{"a synchronous queue over the best library", `^variants/synchronous`, lead(wall, libraries), nil, atLeast(1)},
	{"a user's queue over the best library", `^variants/user`, lead(wall, libraries), nil, atLeast(1)},
	{"`For` with a tiny body, over `conc/iter`", `^for/a square root/`, lead(wall, libraries), nil, atLeast(8)},
	{"`For` with a tiny body, over a loop chunked by hand", `^for/a square root/`, lead(wall, named("by hand")), nil, atLeast(0.75)},
	{"`For` with any body, over `conc/iter`", `^for/`, lead(wall, libraries), nil, atLeast(1)},
	{"`Execute`: allocations besides the closure", short, ownAllocations, nil, atMost(0, "")},
	{"`Submit`: allocations besides the closure", fanOut, ownAllocations, nil, atMost(2, "")},
	{"bytes per queued `Execute` task", `^memory/queued`, own(held), nil, atMost(32, " B")},
	{"a busy process: a channel pool's time over ours", `^busy/(the|blocked|short|tasks)`, lead(wall, named("channel")), nil, atLeast(0.5)},
	{"a busy process: a round trip needs no turn of the scheduler", `^busy/Submit`, own(wall), nil, atMost(100_000, " ns")},
	{"`NewAdaptive` over `NewFixed(GOMAXPROCS)`, with `Execute`", `^adaptive/Execute,`, lead(wall, rivals), nil, atLeast(0.9)},
	{"`NewAdaptive` over `NewFixed(GOMAXPROCS)`, any way in, geometric mean", `^adaptive/`, lead(wall, rivals), geometricMean, atLeast(0.9)},
	{"1 µs tasks: time over the work alone divided by the cores", `^work/1 µs`, overWorkAlone, nil, atMost(1.1, "x")},
	{"sleeping tasks over the better of ants and pond", sleepers, lead(wall, libraries), nil, atLeast(1)},
	{"sleeping tasks: the leaner one's memory over ours", sleepers, lead(peak, libraries), nil, atLeast(1)},
	{"futures fanned out, over pond (minimum)", fanOut, lead(wall, libraries), nil, atLeast(4)},
	{"futures fanned out, over pond", fanOut, lead(wall, libraries), nil, atLeast(6)},
	{"futures with a cancellable context, over pond", `^futures/fanned out, shared`, lead(wall, libraries), nil, atLeast(3)},
	{"submit and wait in turn, over pond", turns, lead(wall, libraries), nil, atLeast(2.5)},
	{"submit and wait in turn, over a goroutine and a channel", turns, lead(wall, named("go")), nil, atLeast(1)},
	{"`Group` over the better of errgroup and pond (minimum)", groups, lead(wall, rivals), nil, atLeast(2)},
	{"`Group` over the better of errgroup and pond", groups, lead(wall, rivals), nil, atLeast(3)},
	{"`Group` with `SetLimit`, over the same", `^compose/Group with`, lead(wall, rivals), nil, atLeast(2)},
	{"`Map` over conc's stream (minimum)", maps, lead(wall, rivals), nil, atLeast(2)},
	{"`Map` over conc's stream", maps, lead(wall, rivals), nil, atLeast(3)},
	{"`stream.Map` over the better of rill and conc's stream", `^stream/short`, lead(wall, rivals), nil, atLeast(2)},
	{"`stream.Map`: median time from ready to passed on", `^prompt/`, own(p50), nil, atMost(50, " µs")},
	{"timers falling due, over `time.AfterFunc` (minimum)", dueTimer, lead(wall, rivals), nil, atLeast(2)},
	{"timers falling due, over `time.AfterFunc`", dueTimer, lead(wall, rivals), nil, atLeast(3)},
	{"schedule then cancel, over `AfterFunc` and `Stop`", `^timers/schedule then`, lead(wall, rivals), nil, atLeast(1)},
	{"cost per timer, a million over a thousand (2x for log n, 2x for cache misses)", `^timers/schedule a `, own(wall), growth, atMost(4, "x")},
	{"`Keyed` over hashed channels", `^compose/Keyed`, lead(wall, rivals), nil, atLeast(0.5)},
	{"`Keyed` with one slow key: p99 to start, over hashed channels", `^steady/Keyed`, lead(p99, rivals), nil, atLeast(5)},
	{"heap left per member, item, retry, key or cancelled timer", `^memory/after`, own(held), nil, atMost(0.25, " B")},
	{"priority queue over `container/heap`", `^priority/`, lead(wall, rivals), nil, atLeast(2)},
	{"hooks on, over pond with none", `^variants/hooks on`, lead(wall, libraries), nil, atLeast(1)},
	{"p99 to start at light load, over a channel pool", `^steady/10? per ms`, lead(p99, named("channel")), nil, atLeast(1)},
	{"CPU time per task: a channel pool's over ours", `^(execute/|work/|size/ten|scale/|sleep/NewFixed|steady/[^K])`, lead(cpu, named("channel")), nil, atLeast(1)},
	{"a rejection, over pond's `TrySubmit`", `^overload/Abort`, lead(wall, libraries), nil, atLeast(1)},
}

// A verdict is what a run says of a target.
type verdict struct {
	value   float64
	worst   *row // set where the value is the worst of several
	met     bool
	partial bool // a shape or a peer was left out
}

func (t target) judge(rows []*row) (v verdict, measured bool) {
	var values []float64
	var sources []*row
	ids := regexp.MustCompile(t.rows)
	for _, r := range rows {
		if !ids.MatchString(r.id) {
			continue
		}
		v.partial = v.partial || slices.ContainsFunc(r.contenders, func(c contender) bool {
			return r.medians[c.name] == nil && !isJDK(c)
		})
		if value, ok := t.value(r); ok {
			values, sources = append(values, value), append(sources, r)
		}
	}
	switch {
	case len(values) == 0:
		return v, false
	case t.combine != nil:
		v.value = t.combine(values)
	case t.ceiling:
		v.value = slices.Max(values)
	default:
		v.value = slices.Min(values)
	}
	if t.combine == nil && len(values) > 1 {
		v.worst = sources[slices.Index(values, v.value)]
	}
	v.met = t.ceiling && v.value <= t.limit || !t.ceiling && v.value >= t.limit
	return v, !math.IsNaN(v.value)
}

func libraries(c contender) bool { return c.role == library }
func rivals(c contender) bool    { return c.role == library || c.role == builtIn }

func named(name string) func(contender) bool {
	return func(c contender) bool { return c.name == name }
}

// best returns the medians of the contender with the lowest f among some, or nil.
func (r *row) best(f figure, among func(contender) bool) sample {
	var field []sample
	for _, c := range r.contenders {
		if _, ok := r.medians[c.name][f]; ok && among(c) {
			field = append(field, r.medians[c.name])
		}
	}
	if field == nil {
		return nil
	}
	return slices.MinFunc(field, func(a, b sample) int { return cmp.Compare(a[f], b[f]) })
}

// lead is the best peer's figure divided by executor's.
func lead(f figure, among func(contender) bool) func(*row) (float64, bool) {
	return func(r *row) (float64, bool) {
		peer := r.best(f, among)
		mine, ok := r.medians[us][f]
		return peer[f] / mine, ok && peer != nil
	}
}

func own(f figure) func(*row) (float64, bool) {
	return func(r *row) (float64, bool) {
		value, ok := r.medians[us][f]
		return value, ok
	}
}

// ownAllocations is rounded to a tenth, which amortises a queue's segments and the workers.
func ownAllocations(r *row) (float64, bool) {
	value, ok := own(allocs)(r)
	return math.Abs(math.Round((value-1)*10) / 10), ok
}

func overWorkAlone(r *row) (float64, bool) {
	speedUp, ok := lead(wall, named(workAlone.name))(r)
	return float64(runtime.GOMAXPROCS(0)) / speedUp, ok
}

func geometricMean(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += math.Log(value)
	}
	return math.Exp(sum / float64(len(values)))
}

func growth(values []float64) float64 {
	if len(values) != 2 {
		return math.NaN()
	}
	return values[1] / values[0]
}
