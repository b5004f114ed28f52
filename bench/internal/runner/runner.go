// Package runner runs scenarios: for each contender it starts a fleet of nodes,
// checks exclusion or the books, and sums up what the nodes saw.
package runner

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/report"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/bench/internal/servers"
)

// A Runner runs scenarios one at a time. The program must call node.Main with the
// same contenders, because each node is a copy of it.
type Runner struct {
	Servers    *servers.Set
	Contenders []contender.Contender
	// Select, if not nil, picks contenders by name, in place of a scenario's Only.
	Select         *regexp.Regexp
	Warmup, Window time.Duration
	Repeats        int
	// Profiles, if not empty, is a folder for a CPU profile of each run's nodes.
	Profiles string
	// Progress is told of each run as it begins.
	Progress func(s scenario.Scenario, contender string)

	warmed *servers.Server
}

// Field returns the contenders that run in s.
func (r *Runner) Field(s scenario.Scenario) []contender.Contender {
	only := regexp.MustCompile(s.Only)
	return slices.DeleteFunc(slices.Clone(r.Contenders), func(c contender.Contender) bool {
		picked := c.Role == contender.Subject || only.MatchString(c.Name)
		if r.Select != nil {
			picked = r.Select.MatchString(c.Name)
		}
		return !picked || !c.Enters(s)
	})
}

// Runs returns how often each contender runs in s.
func (r *Runner) Runs(s scenario.Scenario) int { return max(r.Repeats, s.Repeats) }

// Run runs each contender in s. A contender that fails a call or a check is
// reported in its entry; an error means that the scenario could not be run.
func (r *Runner) Run(ctx context.Context, s scenario.Scenario) (report.Result, error) {
	result := report.Result{Scenario: s, Began: time.Now().UTC().Truncate(time.Second), Window: r.Window}
	stage := stage{Runner: r, scenario: s, addresses: make(map[scenario.Server]servers.Address)}
	for _, kind := range s.Servers() {
		server, err := r.Servers.Get(ctx, kind)
		if err != nil {
			return result, err
		}
		address, closeProxy, err := server.Delayed(s.RTT)
		if err != nil {
			return result, err
		}
		defer closeProxy()
		stage.addresses[kind] = address
		stage.servers = append(stage.servers, server)
		result.Servers = append(result.Servers, server.Version)
	}
	if err := r.warmJVM(ctx, stage); err != nil {
		return result, fmt.Errorf("warm ZooKeeper up: %w", err)
	}

	// Repeats take turns, so that a slow spell of the machine hits all alike.
	field := r.Field(s)
	runs := make([][]report.Entry, len(field))
	for range r.Runs(s) {
		for i, c := range field {
			r.Progress(s, c.Name)
			entry, err := stage.run(ctx, c)
			if ctx.Err() != nil {
				return result, context.Cause(ctx)
			}
			if err != nil {
				entry = report.Entry{Contender: c.Name, Role: c.Role, Error: err.Error()}
			}
			runs[i] = append(runs[i], entry)
		}
	}
	for _, repeats := range runs {
		result.Entries = append(result.Entries, report.Median(repeats))
	}
	return result, nil
}

// warmJVM lets a new ZooKeeper compile its code before it is measured, or whoever
// ran first would pay for that. Each contender uses other requests, so each takes part.
func (r *Runner) warmJVM(ctx context.Context, warm stage) error {
	if warm.scenario.Backend != scenario.ZooKeeper || r.warmed == warm.servers[0] {
		return nil
	}
	r.warmed = warm.servers[0]
	warm.scenario = scenario.Scenario{
		Name: "warm-up", Op: scenario.Lock, Keys: scenario.Distinct, Backend: scenario.ZooKeeper, Nodes: 1, Callers: 64,
	}
	warm.Runner = &Runner{Contenders: r.Contenders, Select: r.Select, Window: min(2*r.Window, 4*time.Second)}
	for _, c := range warm.Field(warm.scenario) {
		if _, err := warm.run(ctx, c); err != nil {
			return fmt.Errorf("%s: %w", c.Name, err)
		}
	}
	return nil
}
