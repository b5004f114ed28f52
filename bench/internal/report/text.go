package report

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
)

// Text renders one result for a terminal.
func (r Result) Text() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s: %s\n", r.Scenario.Name, r.describe())
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range r.table() {
		_, _ = fmt.Fprintf(table, "  %s\n", strings.Join(row, "\t"))
	}
	_ = table.Flush() // A strings.Builder takes every write.
	for _, e := range r.Entries {
		if e.failed() {
			fmt.Fprintf(&b, "  FAILED %s: %s\n", e.Contender, e.Error)
		}
	}
	for _, v := range r.Verdicts {
		fmt.Fprintf(&b, "  %s: %s (%s)\n", v.Outcome, v.goal(), v.measured())
	}
	return b.String()
}

// Summary counts the targets by outcome, and lists those that were missed, and
// the scenarios that are worth running again on a quieter machine.
func (rs *Results) Summary() string {
	var missed strings.Builder
	counts := make(map[Outcome]int)
	var disturbed []string
	for _, r := range rs.Results {
		if slices.ContainsFunc(r.Entries, Entry.disturbed) {
			disturbed = append(disturbed, r.Scenario.Name)
		}
		for _, v := range r.Verdicts {
			counts[v.Outcome]++
			if v.Outcome == Missed {
				fmt.Fprintf(&missed, "  %s: %s (%s)\n", r.Scenario.Name, v.goal(), v.measured())
			}
		}
	}
	summary := fmt.Sprintf("Targets: %d met, %d not measured, %d missed\n%s", counts[Met], counts[NotMeasured], counts[Missed], &missed)
	if len(disturbed) > 0 {
		summary += "Other programs were busy during " + strings.Join(disturbed, ", ") + "\n"
	}
	return summary
}
