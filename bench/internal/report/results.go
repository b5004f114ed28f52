// Package report holds the benchmark's results, judges them against their targets,
// and renders them as text, Markdown and a chart.
package report

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/scenario"
)

// Results is the content of a results file.
type Results struct {
	Machine Machine  `json:"machine"`
	Results []Result `json:"results"`
}

// A Result is one scenario's outcome. Its entries were measured back to back.
type Result struct {
	Scenario scenario.Scenario `json:"scenario"`
	// Servers names the products and versions that it ran on.
	Servers []string      `json:"servers"`
	Began   time.Time     `json:"began"`
	Window  time.Duration `json:"window_ns"`
	Entries []Entry       `json:"entries"`
	// Verdicts has one element for each of the scenario's targets.
	Verdicts []Verdict `json:"verdicts,omitempty"`
}

// An Entry is one contender's figures. Latencies are of whole calls: waiting, work
// and release.
type Entry struct {
	Contender string         `json:"contender"`
	Role      contender.Role `json:"role"`
	// Error says which call or check failed. There are no figures then.
	Error string `json:"error,omitempty"`

	// Throughput counts successful calls a second, and Shed those turned away.
	Throughput float64 `json:"throughput"`
	Shed       float64 `json:"shed,omitempty"`
	// Repeats holds the throughput of each repeat, lowest first.
	Repeats []float64 `json:"repeats,omitempty"`
	// Ratio is Throughput over that of the scenario's best peer, if it has one.
	Ratio float64 `json:"ratio,omitempty"`

	P50     time.Duration `json:"p50_ns"`
	P99     time.Duration `json:"p99_ns"`
	Longest time.Duration `json:"longest_ns"`
	// Shares is each node's part of the successful calls.
	Shares []float64 `json:"shares"`
	// Starved counts the callers that had no success in the whole window.
	Starved int64 `json:"starved"`

	// These are costs per successful call. ServerCPU is the lock service's. Servers'
	// CPU is known if the benchmark started them, and round trips for one caller on a
	// single Redis.
	Allocs      float64       `json:"allocs"`
	DatabaseCPU time.Duration `json:"database_cpu_ns,omitempty"`
	NodeCPU     time.Duration `json:"node_cpu_ns"`
	ServerCPU   time.Duration `json:"server_cpu_ns,omitempty"`
	RoundTrips  float64       `json:"round_trips,omitempty"`
	// Disturbance is the part of the machine's CPU time that other programs took.
	Disturbance float64 `json:"disturbance"`
	// HeapAtStart and HeapAtEnd are all nodes' live bytes, where calls are shed.
	HeapAtStart uint64 `json:"heap_at_start,omitempty"`
	HeapAtEnd   uint64 `json:"heap_at_end,omitempty"`
}

// Median returns the repeat whose throughput is the median, or the lower of the
// middle two. If any repeat failed, it returns that one.
func Median(repeats []Entry) Entry {
	if i := slices.IndexFunc(repeats, Entry.failed); i >= 0 {
		return repeats[i]
	}
	sorted := slices.SortedFunc(slices.Values(repeats), func(a, b Entry) int { return cmp.Compare(a.Throughput, b.Throughput) })
	median := sorted[(len(sorted)-1)/2]
	for _, e := range sorted {
		median.Repeats = append(median.Repeats, e.Throughput)
	}
	return median
}

func (e Entry) failed() bool { return e.Error != "" }

// disturbed allows for the kernel's own work, and for coarse clocks.
func (e Entry) disturbed() bool { return e.Disturbance > 0.15 }

// Failed reports whether a contender failed a call or a check.
func (r Result) Failed() bool { return slices.ContainsFunc(r.Entries, Entry.failed) }

// Add includes a result, in place of any for the same scenario on the same servers,
// and returns it as judged.
func (rs *Results) Add(result Result) Result {
	i := rs.index(result.Scenario.Name, result.Servers)
	if i < 0 {
		i = len(rs.Results)
		rs.Results = append(rs.Results, Result{})
	}
	rs.Results[i] = result
	rs.judge() // all of them, since this one may be another's base
	return rs.Results[i]
}

func (rs *Results) index(name string, servers []string) int {
	return slices.IndexFunc(rs.Results, func(r Result) bool { return r.Scenario.Name == name && slices.Equal(r.Servers, servers) })
}

// Load reads results files and merges them, later ones winning. They must come
// from one kind of machine.
func Load(paths ...string) (*Results, error) {
	merged := new(Results)
	for i, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var file Results
		if err := json.Unmarshal(data, &file); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if len(file.Results) == 0 {
			return nil, fmt.Errorf("%s holds no results", path)
		}
		if i > 0 && file.Machine != merged.Machine {
			return nil, fmt.Errorf("%s was measured on %v, but %s on %v", path, file.Machine, paths[0], merged.Machine)
		}
		merged.Machine = file.Machine
		for _, result := range file.Results {
			if err := checkPatterns(result.Scenario.Targets); err != nil {
				return nil, fmt.Errorf("%s: %s: %w", path, result.Scenario.Name, err)
			}
			merged.Add(result)
		}
	}
	return merged, nil
}

// Save writes rs to path. An interrupted Save leaves the old file whole.
func (rs *Results) Save(path string) error {
	data, err := json.MarshalIndent(rs, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(data, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
