package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
	"github.com/google/pprof/profile"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/node"
	"github.com/tierlock/tierlock/bench/internal/report"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/bench/internal/servers"
)

// patience bounds a run's set-up, and the draining of its last calls.
const patience = 2 * time.Minute

// A stage is a scenario with its servers ready.
type stage struct {
	*Runner
	scenario  scenario.Scenario
	servers   []*servers.Server // the lock service, then any database
	addresses map[scenario.Server]servers.Address
}

// run measures one contender once, and checks the outcome.
func (st stage) run(ctx context.Context, c contender.Contender) (entry report.Entry, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, st.Warmup+st.Window+patience, errors.New("the run did not end"))
	defer cancel()
	dir, err := os.MkdirTemp("", "tierlock-bench-")
	if err != nil {
		return entry, err
	}
	defer os.RemoveAll(dir)

	job := st.job(c, dir)
	defer func() { err = errors.Join(err, job.Env.Close()) }()
	guard, err := job.OpenGuard()
	if err != nil {
		return entry, err
	}
	defer guard.Close()
	audit, err := c.SetUp(ctx, &job.Env)
	if err != nil {
		return entry, fmt.Errorf("set up: %w", err)
	}

	var spent usage
	reports, err := runFleet(ctx, job, func(start time.Time) (err error) {
		spent, err = st.usage(ctx, start.Add(st.Warmup))
		return err
	})
	if err := errors.Join(guard.Err(), err); err != nil {
		return entry, err
	}
	if job.Profile {
		if err := st.saveProfile(c, reports); err != nil {
			return entry, fmt.Errorf("save the profile: %w", err)
		}
	}
	entry, counts := st.summarize(c, reports, spent)
	return entry, audit(ctx, counts.Acknowledged)
}

func (st stage) job(c contender.Contender, dir string) node.Job {
	job := node.Job{
		Env:       contender.Env{Scenario: st.scenario, Namespace: "b" + strings.ToLower(rand.Text()[:7]), Addresses: st.addresses},
		Contender: c.Name,
		GuardFile: filepath.Join(dir, "guard"),
		Warmup:    st.Warmup,
		Window:    st.Window,
		Profile:   st.Profiles != "",
	}
	if c.Role == contender.Ceiling {
		job.Env.Nodes = 1
	}
	return job
}

// saveProfile writes the nodes' profiles as one.
func (st stage) saveProfile(c contender.Contender, reports []node.Report) (err error) {
	profiles := make([]*profile.Profile, len(reports))
	for i, r := range reports {
		if profiles[i], err = profile.ParseData(r.Profile); err != nil {
			return err
		}
	}
	merged, err := profile.Merge(profiles)
	if err != nil {
		return err
	}
	file, err := os.Create(filepath.Join(st.Profiles, strings.ReplaceAll(st.scenario.Name+"."+c.Name, "/", "-")+".prof"))
	if err != nil {
		return err
	}
	return errors.Join(merged.Write(file), file.Close())
}

func (st stage) summarize(c contender.Contender, reports []node.Report, spent usage) (report.Entry, node.Counts) {
	var (
		total   node.Counts
		cpu     time.Duration
		loadCPU time.Duration
		allocs  uint64
		latency = node.NewHistogram()
		entry   = report.Entry{Contender: c.Name, Role: c.Role}
	)
	for _, r := range reports {
		total.Add(r.Counts)
		cpu += r.CPU
		loadCPU += r.LoadCPU
		allocs += r.Allocs
		latency.Merge(hdrhistogram.Import(r.Latency))
		entry.HeapAtStart += r.Heap[0]
		entry.HeapAtEnd += r.Heap[1]
	}
	calls := max(total.Done, 1)
	for _, r := range reports {
		entry.Shares = append(entry.Shares, float64(r.Done)/float64(calls))
	}
	entry.Throughput = float64(total.Done) / st.Window.Seconds()
	entry.Shed = float64(total.Shed) / st.Window.Seconds()
	entry.Starved = total.Starved
	entry.P50 = time.Duration(latency.ValueAtPercentile(50))
	entry.P99 = time.Duration(latency.ValueAtPercentile(99))
	entry.Longest = time.Duration(latency.Max())
	entry.NodeCPU = cpu / time.Duration(calls)
	entry.Allocs = math.Round(10*float64(allocs)/float64(calls)) / 10 // The harness makes a few.
	entry.Disturbance = spent.disturbance(cpu+loadCPU, st.Window)
	for i, server := range spent.servers {
		if perCall := max(server.CPU, 0) / time.Duration(calls); i == 0 {
			entry.ServerCPU, entry.RoundTrips = perCall, float64(server.Reads)/float64(calls)
		} else {
			entry.DatabaseCPU = perCall
		}
	}
	return entry, total
}
