package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// A measure is a quantity that a trial measures, such as throughput or latency.
type measure struct {
	name, unit string
	per        float64 // how many of the measured units make one of these
	cost       bool    // less is better
}

var (
	produced  = measure{"in", "k/s", 1e3, false}
	consumed  = measure{"out", "k/s", 1e3, false}
	committed = measure{"commits", "/s", 1, false}
	replied   = measure{"replies", "/s", 1, false}
	compacted = measure{"compacted", "MB/s", 1e6, false}
	p50       = measure{"p50", "ms", 1, true}
	p99       = measure{"p99", "ms", 1, true}
	memory    = measure{"memory", "MiB", 1, true}
	startUp   = measure{"start", "ms", 1, true}
)

// number formats v to three significant digits, in the measure's unit.
func (m measure) number(v float64) string { return threeDigits(v / m.per) }

func threeDigits(v float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64) // FormatFloat's output always parses.
	return humanize.Commaf(rounded)
}

// figures are the values that one run measured. Rates are in records or bytes a second.
type figures map[measure]float64

func (f figures) String() string {
	var parts []string
	for _, m := range slices.SortedFunc(maps.Keys(f), func(a, b measure) int { return strings.Compare(a.name, b.name) }) {
		parts = append(parts, m.name+" "+m.number(f[m])+" "+m.unit)
	}
	return strings.Join(parts, ", ")
}

// A series is the values of one measure, with one value for each run, in order.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[(len(s)-1)/2] + sorted[len(s)/2]) / 2
}

type seriesKey struct {
	contest, entry string
	measure
}

type results map[seriesKey]series

func (r results) add(contest, entry string, found figures) {
	for m, v := range found {
		key := seriesKey{contest, entry, m}
		r[key] = append(r[key], v)
	}
}

// A target is how many times better than a rival Arus should be.
type target struct {
	work, contest string
	measure       measure
	entry, rival  string
	ratio         float64
}

// A row is a target with what was measured.
type row struct {
	target
	ours, theirs series
	ratios       series // one for each pair of runs in the same round; above 1, Arus did better
}

func (r row) met() bool { return r.ratios.median() >= r.ratio }

// tied reports whether each side did better in some of the runs.
func (r row) tied() bool { return slices.Min(r.ratios) < 1 && slices.Max(r.ratios) > 1 }

// compare returns a row for each target whose two entries were run.
func (r results) compare(targets []target) (rows []row) {
	for _, t := range targets {
		next := row{target: t, ours: r[seriesKey{t.contest, t.entry, t.measure}], theirs: r[seriesKey{t.contest, t.rival, t.measure}]}
		for i := range min(len(next.ours), len(next.theirs)) {
			ratio := next.ours[i] / next.theirs[i]
			if t.measure.cost {
				ratio = 1 / ratio
			}
			next.ratios = append(next.ratios, ratio)
		}
		if len(next.ratios) > 0 {
			rows = append(rows, next)
		}
	}
	return rows
}
