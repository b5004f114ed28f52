package scenario

// A Metric is a figure that a run yields.
type Metric string

// The metrics that a target can bound.
const (
	Throughput Metric = "throughput"
	P99        Metric = "p99"
	Longest    Metric = "longest wait"
	LeastShare Metric = "smallest node's share"
	MostShare  Metric = "largest node's share"
	Starved    Metric = "callers never served"
	HeapGrowth Metric = "heap growth"
	RoundTrips Metric = "round trips a call"
	Allocs     Metric = "allocations a call"
)

// A Target bounds one of tierlock's metrics. With Versus or Base, the bound is on
// the ratio to that figure.
type Target struct {
	Metric Metric `json:"metric"`
	// Of names the variant of tierlock that is meant, if not the usual one.
	Of string `json:"of,omitempty"`
	// Bound is a floor for throughput and the smallest share, and a ceiling for
	// everything else.
	Bound float64 `json:"bound"`
	// Versus is a regular expression for other contenders in the same scenario. The
	// one that does best on the metric counts.
	Versus string `json:"versus,omitempty"`
	// Base names another scenario, whose figure for tierlock counts.
	Base string `json:"base,omitempty"`
}

// Floor reports whether more of the metric is better.
func (m Metric) Floor() bool { return m == Throughput || m == LeastShare }
