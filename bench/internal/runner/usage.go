package runner

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/tierlock/tierlock/bench/internal/cputime"
	"github.com/tierlock/tierlock/bench/internal/servers"
)

// A usage is what has been spent outside the nodes.
type usage struct {
	servers []servers.Usage
	// machine is the CPU time of everything on the machine, and runner that of this
	// process, whose proxies add the round trip.
	machine, runner time.Duration
}

// usage returns what is spent in the window that opens at from.
func (st stage) usage(ctx context.Context, from time.Time) (usage, error) {
	before, err := st.sample(ctx, from)
	if err != nil {
		return usage{}, err
	}
	spent, err := st.sample(ctx, from.Add(st.Window))
	if err != nil {
		return usage{}, err
	}
	spent.machine -= before.machine
	spent.runner -= before.runner
	for i, earlier := range before.servers {
		spent.servers[i].CPU -= earlier.CPU
		spent.servers[i].Reads -= earlier.Reads
	}
	return spent, nil
}

// sample returns the totals at the given time.
func (st stage) sample(ctx context.Context, at time.Time) (total usage, err error) {
	select {
	case <-ctx.Done():
		return total, context.Cause(ctx)
	case <-time.After(time.Until(at)):
	}
	if total.machine, err = cputime.Machine(); err != nil {
		return total, err
	}
	total.runner = cputime.Of(os.Getpid())
	for _, server := range st.servers {
		spent, err := server.Usage(ctx)
		if err != nil {
			return total, fmt.Errorf("measure %s: %w", server.Kind, err)
		}
		total.servers = append(total.servers, spent)
	}
	return total, nil
}

// disturbance returns the part of the machine that other programs took, given the
// nodes' CPU time.
func (u usage) disturbance(nodes, window time.Duration) float64 {
	others := u.machine - u.runner - nodes
	for _, server := range u.servers {
		others -= server.CPU
	}
	return max(0, float64(others)/float64(window)/float64(runtime.NumCPU()))
}
