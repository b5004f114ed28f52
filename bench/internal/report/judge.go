package report

import (
	"regexp"
	"slices"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/scenario"
)

// A Verdict is how tierlock did against a target.
type Verdict struct {
	Target scenario.Target `json:"target"`
	// Against names the contender or scenario that Value is a ratio to, if any.
	Against string  `json:"against,omitempty"`
	Value   float64 `json:"value"`
	Outcome Outcome `json:"outcome"`
}

// An Outcome says whether a target was met.
type Outcome string

// The outcomes. A target is not measured if a figure that it needs is missing.
const (
	Met         Outcome = "met"
	Missed      Outcome = "missed"
	NotMeasured Outcome = "not measured"
)

// judge works out every ratio and verdict.
func (rs *Results) judge() {
	for i := range rs.Results {
		r := &rs.Results[i]
		if peer, ok := r.bestPeer(); ok && peer.Throughput > 0 {
			for j := range r.Entries {
				r.Entries[j].Ratio = r.Entries[j].Throughput / peer.Throughput
			}
		}
		r.Verdicts = nil
		for _, target := range r.Scenario.Targets {
			r.Verdicts = append(r.Verdicts, rs.verdict(*r, target))
		}
	}
}

func (rs *Results) verdict(r Result, target scenario.Target) Verdict {
	v := Verdict{Target: target, Outcome: NotMeasured}
	subject, ok := r.subject()
	if target.Of != "" {
		subject, ok = r.best(target.Metric, func(e Entry) bool { return e.Contender == target.Of })
	}
	if !ok {
		return v
	}
	value := subject.figure(target.Metric)
	if target.Versus != "" || target.Base != "" {
		var other Entry
		if other, v.Against = rs.yardstick(r, target); v.Against == "" || other.figure(target.Metric) == 0 {
			return v
		}
		value /= other.figure(target.Metric)
	}
	v.Value, v.Outcome = value, Missed
	if !better(target.Metric, target.Bound, value) {
		v.Outcome = Met
	}
	return v
}

// yardstick returns the entry that a relative target compares with, and its name.
// The name is empty if there is none.
func (rs *Results) yardstick(r Result, target scenario.Target) (Entry, string) {
	if target.Base != "" {
		if i := rs.index(target.Base, r.Servers); i >= 0 {
			if base, ok := rs.Results[i].subject(); ok {
				return base, target.Base
			}
		}
		return Entry{}, ""
	}
	versus := regexp.MustCompile(target.Versus)
	rival := func(e Entry) bool { return versus.MatchString(e.Contender) }
	// A rival that failed might have been the best.
	if slices.ContainsFunc(r.Entries, func(e Entry) bool { return rival(e) && e.failed() }) {
		return Entry{}, ""
	}
	best, _ := r.best(target.Metric, rival)
	return best, best.Contender
}

func checkPatterns(targets []scenario.Target) error {
	for _, target := range targets {
		if _, err := regexp.Compile(target.Versus); err != nil {
			return err
		}
	}
	return nil
}

func (r Result) subject() (Entry, bool) {
	return r.best(scenario.Throughput, func(e Entry) bool { return e.Role == contender.Subject })
}

func (r Result) bestPeer() (Entry, bool) {
	return r.best(scenario.Throughput, func(e Entry) bool { return e.Role == contender.Peer })
}

// best returns the eligible entry that does best on a metric.
func (r Result) best(metric scenario.Metric, eligible func(Entry) bool) (best Entry, found bool) {
	for _, e := range r.Entries {
		if eligible(e) && !e.failed() && (!found || better(metric, e.figure(metric), best.figure(metric))) {
			best, found = e, true
		}
	}
	return best, found
}

// better reports whether a is strictly better than b.
func better(metric scenario.Metric, a, b float64) bool {
	if metric.Floor() {
		return a > b
	}
	return a < b
}

func (e Entry) figure(metric scenario.Metric) float64 {
	switch metric {
	case scenario.P99:
		return float64(e.P99)
	case scenario.Longest:
		return float64(e.Longest)
	case scenario.LeastShare:
		least, _ := e.shareRange()
		return least
	case scenario.MostShare:
		_, most := e.shareRange()
		return most
	case scenario.Starved:
		return float64(e.Starved)
	case scenario.HeapGrowth:
		return float64(e.HeapAtEnd) / float64(max(e.HeapAtStart, 1))
	case scenario.RoundTrips:
		return e.RoundTrips
	case scenario.Allocs:
		return e.Allocs
	default:
		return e.Throughput
	}
}

func (e Entry) shareRange() (least, most float64) {
	if len(e.Shares) == 0 {
		return 0, 0
	}
	return slices.Min(e.Shares), slices.Max(e.Shares)
}
