package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tierlock/tierlock/bench/internal/scenario"
)

// blank stands for a figure that does not apply.
const blank = "–"

// figure rounds to three significant digits, which is more than a run can promise.
func figure(x float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 2, 64), 64)
	return humanize.Commaf(rounded)
}

func unlessZero(x float64) string {
	if x == 0 {
		return blank
	}
	return figure(x)
}

func ratio(x float64) string {
	switch {
	case x == 0:
		return blank
	case x < 0.01:
		return "<0.01×"
	case x < 1:
		x = math.Round(x*100) / 100
	}
	return figure(x) + "×"
}

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return blank
	case d < time.Microsecond:
		return figure(float64(d)) + " ns"
	case d < time.Millisecond:
		return figure(float64(d)/float64(time.Microsecond)) + " µs"
	case d < time.Second:
		return figure(float64(d)/float64(time.Millisecond)) + " ms"
	}
	return figure(d.Seconds()) + " s"
}

func percent(x float64) string { return fmt.Sprintf("%.0f", 100*x) }

// shares lists each node's share, or their range if there are many.
func (e Entry) shares() string {
	if len(e.Shares) < 2 {
		return blank
	}
	if len(e.Shares) > 4 {
		least, most := e.shareRange()
		return percent(least) + "–" + percent(most)
	}
	each := make([]string, len(e.Shares))
	for i, share := range e.Shares {
		each[i] = percent(share)
	}
	return strings.Join(each, "/")
}

func (e Entry) heap() string {
	if e.HeapAtStart == 0 {
		return blank
	}
	return humanize.Bytes(e.HeapAtStart) + ", " + humanize.Bytes(e.HeapAtEnd)
}

func (e Entry) disturbance() string {
	if !e.disturbed() {
		return blank
	}
	return percent(e.Disturbance) + " %"
}

func (r Result) describe() string {
	if len(r.Servers) == 0 {
		return r.Scenario.Describe()
	}
	return r.Scenario.Describe() + "; " + strings.Join(r.Servers, " and ")
}

var columns = []struct {
	title string
	cell  func(Entry) string
}{
	{"Contender", func(e Entry) string { return e.Contender }},
	{"Calls/s", func(e Entry) string { return figure(e.Throughput) }},
	{"vs best peer", func(e Entry) string { return ratio(e.Ratio) }},
	{"p50", func(e Entry) string { return duration(e.P50) }},
	{"p99", func(e Entry) string { return duration(e.P99) }},
	{"Longest", func(e Entry) string { return duration(e.Longest) }},
	{"Nodes' shares, %", Entry.shares},
	{"Starved", func(e Entry) string { return unlessZero(float64(e.Starved)) }},
	{"Shed/s", func(e Entry) string { return unlessZero(e.Shed) }},
	{"Heap at start, end", Entry.heap},
	{"Allocs", func(e Entry) string { return unlessZero(e.Allocs) }},
	{"Node CPU", func(e Entry) string { return duration(e.NodeCPU) }},
	{"Lock server CPU", func(e Entry) string { return duration(e.ServerCPU) }},
	{"Database CPU", func(e Entry) string { return duration(e.DatabaseCPU) }},
	{"Other programs' CPU", Entry.disturbance},
}

// table has a header, and a row for each contender that did not fail. It leaves
// out the columns that would be blank.
func (r Result) table() [][]string {
	entries := slices.DeleteFunc(slices.Clone(r.Entries), Entry.failed)
	rows := make([][]string, 1+len(entries))
	for _, column := range columns {
		if !slices.ContainsFunc(entries, func(e Entry) bool { return column.cell(e) != blank }) {
			continue
		}
		rows[0] = append(rows[0], column.title)
		for i, e := range entries {
			rows[1+i] = append(rows[1+i], column.cell(e))
		}
	}
	return rows
}

func (v Verdict) format(x float64) string {
	switch metric := v.Target.Metric; {
	case metric == scenario.LeastShare || metric == scenario.MostShare:
		return figure(100*x) + " %"
	case metric == scenario.Starved:
		return humanize.Comma(int64(x))
	case metric == scenario.HeapGrowth || v.Target.Versus != "" || v.Target.Base != "":
		return figure(x) + "×"
	}
	return figure(x)
}

// goal states the target, as in "throughput ≥ 10× guarded-update".
func (v Verdict) goal() string {
	relation := "≤"
	if v.Target.Metric.Floor() {
		relation = "≥"
	}
	return strings.TrimSpace(fmt.Sprintf("%s %s %s %s %s", v.Target.Of, v.Target.Metric, relation, v.format(v.Target.Bound), v.Against))
}

func (v Verdict) measured() string {
	if v.Outcome == NotMeasured {
		return blank
	}
	return v.format(v.Value)
}
