package status

import (
	_ "embed"
	"html/template"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

//go:embed page.html
var pageText string

var page = sync.OnceValue(func() *template.Template { return template.Must(template.New("page").Parse(pageText)) })

// seconds is a duration that is a number in JSON, and has a unit on the page.
type seconds float64

// secondsOf makes zero of a policy's None.
func secondsOf(d time.Duration) seconds { return seconds(max(d, 0).Seconds()) }

// String keeps about three digits.
func (s seconds) String() string {
	digits := func(x seconds) string {
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float64(x), 'e', 2, 64), 64)
		return strconv.FormatFloat(rounded, 'f', -1, 64)
	}
	switch {
	case s == 0:
		return "0"
	case s < 1e-3:
		return digits(s*1e6) + " µs"
	case s < 1:
		return digits(s*1e3) + " ms"
	case s < 600:
		return digits(s) + " s"
	case s < 3*3600:
		return digits(s/60) + " min"
	default:
		return digits(s/3600) + " h"
	}
}

// A bar is one period in a tier's chart.
type bar struct {
	X    int
	Mean seconds
	// Height is in percent of the highest bar in any tier, so that charts compare.
	Height float64
}

// Peak returns the value of a full bar.
func (r report) Peak() (peak seconds) {
	for _, t := range r.Tiers {
		peak = max(peak, slices.Max(t.Means))
	}
	return peak
}

// Bars returns the chart of a tier. Any wait at all gets a bar that can be seen.
func (r report) Bars(t tierRow) (bars []bar) {
	const least = 2
	peak := r.Peak()
	for i, mean := range t.Means {
		if mean > 0 {
			bars = append(bars, bar{X: i, Mean: mean, Height: max(float64(100*mean/peak), least)})
		}
	}
	return bars
}

// Route returns the tiers that a policy passes.
func (p policyRow) Route() string {
	if len(p.Tiers) == 0 {
		return "all"
	}
	return strings.Join(p.Tiers, " → ")
}
