package chaos

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/history"
)

// Report writes tables of results, added up by topology, and then the violations.
func Report(w io.Writer, results []Result) error {
	var names []string
	byTopology := map[string]*tally{}
	all := newTally()
	for _, t := range Topologies() {
		for _, r := range results {
			if r.Topology != t.Name {
				continue
			}
			if byTopology[t.Name] == nil {
				names, byTopology[t.Name] = append(names, t.Name), newTally()
			}
			byTopology[t.Name].add(r)
			all.add(r)
		}
	}

	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "topology\tfaults\tcalls\tholds\tpaid\trefused\tfailed\tunknown\tmedian recovery\tlongest\texcused\tviolations")
	for _, name := range names {
		byTopology[name].row(table, name)
	}
	all.row(table, "all")

	fmt.Fprintln(table, "\nLongest recovery in seconds (number of faults), and * where a broken promise was excused:")
	fmt.Fprintln(table, "fault\t"+strings.Join(names, "\t"))
	for _, fault := range slices.Sorted(maps.Keys(all.recoveries)) {
		fmt.Fprint(table, fault)
		for _, name := range names {
			fmt.Fprint(table, "\t"+byTopology[name].cell(fault))
		}
		fmt.Fprintln(table)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	for _, r := range results {
		r.listViolations(w)
	}
	return nil
}

// listViolations shows the first few of each promise. The rest tend to follow from them.
func (r Result) listViolations(w io.Writer) {
	const most = 3
	shown := map[history.Promise]int{}
	for _, v := range r.Violations {
		if shown[v.Promise]++; shown[v.Promise] <= most {
			fmt.Fprintf(w, "\nVIOLATION on %s, seed %d, last fault %s:\n%v\n", r.Topology, r.Seed, cmp.Or(r.faultBefore(v.At), "unknown"), v)
		}
	}
}

// faultBefore names the last fault that began before t, if any.
func (r Result) faultBefore(t history.Time) string {
	for _, round := range slices.Backward(r.Rounds) {
		if round.From <= t {
			return round.Fault
		}
	}
	return ""
}

type tally struct {
	history.Counts
	excused, violations int
	recoveries          map[string][]time.Duration // by fault
	excusing            map[string]bool            // the faults that have excused something
}

func newTally() *tally {
	return &tally{recoveries: map[string][]time.Duration{}, excusing: map[string]bool{}}
}

func (t *tally) add(r Result) {
	c := r.Counts
	t.Counts = history.Counts{
		Holds: t.Holds + c.Holds, Misses: t.Misses + c.Misses,
		Paid: t.Paid + c.Paid, Refused: t.Refused + c.Refused, Failed: t.Failed + c.Failed, Unknown: t.Unknown + c.Unknown,
	}
	t.excused, t.violations = t.excused+len(r.Excused), t.violations+len(r.Violations)
	for _, round := range r.Rounds {
		t.recoveries[round.Fault] = append(t.recoveries[round.Fault], round.Recovery)
	}
	for _, v := range r.Excused {
		t.excusing[r.faultBefore(v.At)] = true
	}
}

func (t *tally) row(w io.Writer, name string) {
	times := slices.Concat(slices.Collect(maps.Values(t.recoveries))...)
	slices.Sort(times)
	var median, longest time.Duration
	if n := len(times); n > 0 {
		median, longest = times[n/2], times[n-1]
	}
	fmt.Fprintf(w, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t%d\t%.2f s\t%.2f s\t%d\t%d\n", name, len(times), t.Calls(),
		t.Holds, t.Paid, t.Refused, t.Failed, t.Unknown, median.Seconds(), longest.Seconds(), t.excused, t.violations)
}

func (t *tally) cell(fault string) string {
	times := t.recoveries[fault]
	if len(times) == 0 {
		return "-"
	}
	cell := fmt.Sprintf("%.1f (%d)", slices.Max(times).Seconds(), len(times))
	if t.excusing[fault] {
		cell += " *"
	}
	return cell
}
