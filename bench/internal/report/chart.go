package report

import (
	_ "embed"
	"errors"
	"slices"
	"strings"
	"text/template"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The chart's measures, in pixels.
const (
	chartTop  = 52
	rowHeight = 48
	fullBar   = 330
)

type chartRow struct {
	Y                    int
	Label, Server, Ratio string
	Subject, Peer        chartBar
}

type chartBar struct {
	Width       float64
	Value, Name string
}

// Chart draws the headline scenarios as an SVG image: tierlock beside the best peer.
// Of a scenario that ran on several servers, it draws the first.
func (rs *Results) Chart() (string, error) {
	var rows []chartRow
	for _, r := range rs.Results {
		subject, _ := r.subject()
		drawn := slices.ContainsFunc(rows, func(row chartRow) bool { return row.Label == r.Scenario.Headline })
		if r.Scenario.Headline == "" || subject.Ratio == 0 || drawn || len(r.Servers) == 0 {
			continue
		}
		peer, _ := r.bestPeer()
		bar := func(e Entry) chartBar {
			width := fullBar * e.Throughput / max(subject.Throughput, peer.Throughput)
			return chartBar{Width: max(width, 1), Value: figure(e.Throughput), Name: e.Contender}
		}
		rows = append(rows, chartRow{
			Y:       chartTop + len(rows)*rowHeight,
			Label:   r.Scenario.Headline,
			Server:  strings.Join(r.Servers, " + "),
			Ratio:   ratio(subject.Ratio),
			Subject: bar(subject),
			Peer:    bar(peer),
		})
	}
	if len(rows) == 0 {
		return "", errors.New("no headline scenario has figures for both tierlock and a peer")
	}
	var b strings.Builder
	err := chartTemplate.Execute(&b, struct {
		Rows    []chartRow
		Machine Machine
		Bottom  int
		Height  int
	}{rows, rs.Machine, chartTop + len(rows)*rowHeight, chartTop + len(rows)*rowHeight + 24})
	return b.String(), err
}
