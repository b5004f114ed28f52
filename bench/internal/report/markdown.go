package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Markdown renders rs as sections of a page: an overview, the targets, and then
// every figure.
func (rs *Results) Markdown() string {
	var b strings.Builder
	fmt.Fprintf(&b, "## Overview\n\nMeasured on %v. Throughput is in calls a second.\n\n", rs.Machine)
	writeTable(&b, rs.overview(), 3)
	b.WriteString("## Targets\n\n")
	writeTable(&b, rs.targets(), 2)
	b.WriteString("## Every figure\n\n")
	for _, r := range rs.Results {
		fmt.Fprintf(&b, "### %s\n\n%s. %s\n\n", escape(rs.label(r)), escape(r.describe()), r.method())
		writeTable(&b, r.table(), 1)
		for _, e := range r.Entries {
			if e.failed() {
				fmt.Fprintf(&b, "**%s failed:** %s\n\n", escape(e.Contender), escape(e.Error))
			}
		}
	}
	return strings.TrimSuffix(b.String(), "\n")
}

func (rs *Results) overview() [][]string {
	rows := [][]string{{"Scenario", "Servers", "Best peer", "Peer", "tierlock", "Ratio", "Peer's p99", "tierlock's p99"}}
	for _, r := range rs.Results {
		subject, ok := r.subject()
		if !ok {
			continue
		}
		peerName, peerThroughput := blank, blank
		peer, ok := r.bestPeer()
		if ok {
			peerName, peerThroughput = peer.Contender, figure(peer.Throughput)
		}
		rows = append(rows, []string{
			r.Scenario.Name, cmp.Or(strings.Join(r.Servers, ", "), blank), peerName, peerThroughput,
			figure(subject.Throughput), ratio(subject.Ratio), duration(peer.P99), duration(subject.P99),
		})
	}
	return rows
}

func (rs *Results) targets() [][]string {
	rows := [][]string{{"Scenario", "Target", "Measured", "Outcome"}}
	for _, r := range rs.Results {
		for _, v := range r.Verdicts {
			rows = append(rows, []string{rs.label(r), v.goal(), v.measured(), string(v.Outcome)})
		}
	}
	return rows
}

// label names a result, with its last server if the scenario ran on several.
func (rs *Results) label(r Result) string {
	twin := func(other Result) bool {
		return other.Scenario.Name == r.Scenario.Name && !slices.Equal(other.Servers, r.Servers)
	}
	if len(r.Servers) > 0 && slices.ContainsFunc(rs.Results, twin) {
		return r.Scenario.Name + " on " + r.Servers[len(r.Servers)-1]
	}
	return r.Scenario.Name
}

func (r Result) method() string {
	if subject, _ := r.subject(); len(subject.Repeats) > 1 {
		return fmt.Sprintf("The median of %d runs of %v; tierlock's ranged from %s to %s calls a second.",
			len(subject.Repeats), r.Window, figure(slices.Min(subject.Repeats)), figure(slices.Max(subject.Repeats)))
	}
	return fmt.Sprintf("Runs of %v.", r.Window)
}

// writeTable aligns the first textColumns left, and the others right.
func writeTable(b *strings.Builder, rows [][]string, textColumns int) {
	if len(rows) < 2 {
		return
	}
	for i, row := range rows {
		for _, cell := range row {
			fmt.Fprintf(b, "| %s ", escape(cell))
		}
		b.WriteString("|\n")
		if i == 0 {
			b.WriteString(strings.Repeat("|---", textColumns) + strings.Repeat("|--:", len(row)-textColumns) + "|\n")
		}
	}
	b.WriteString("\n")
}

var escape = strings.NewReplacer(`\`, `\\`, "|", `\|`, "*", `\*`, "_", `\_`, "`", "\\`", "[", `\[`, "<", "&lt;", "\n", " ").Replace
