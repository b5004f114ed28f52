// Package node is one process of the fleet under test: it opens a contender, drives
// it, and reports what it saw.
//
// A node and the runner that started it exchange JSON values over its standard
// input and output: a Job in, true out once it is ready, the time to start in,
// true in once the servers have been measured, and a Report out. A node exits when
// its input closes, so none outlives its runner.
package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/guard"
	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
)

// Variable is set in the environment of a node.
const Variable = "TIERLOCK_BENCH_NODE"

// A Job tells a node what to run.
type Job struct {
	Env       contender.Env
	Contender string
	Node      int
	GuardFile string
	// Calls are measured for Window, which begins after Warmup.
	Warmup, Window time.Duration
	// Profile asks for a CPU profile.
	Profile bool
}

// OpenGuard maps the job's guard file.
func (j *Job) OpenGuard() (*guard.Guard, error) {
	return guard.Open(j.GuardFile, max(j.Env.Population(), scenario.Width))
}

// A Report is what one node saw.
type Report struct {
	Counts
	// Latency holds the calls that succeeded in the window, and how long those that
	// had not returned by its end had waited so far.
	Latency *hdrhistogram.Snapshot
	// CPU is the processor time that the contender used in the window. If that is a
	// service, LoadCPU is the time of the node that called it.
	CPU, LoadCPU time.Duration
	// Allocs counts the heap allocations in the window.
	Allocs uint64
	// Heap is the live heap and stacks at the window's start and end, in bytes. It is
	// measured only where calls are shed, because that takes a collection.
	Heap [2]uint64
	// Profile is in pprof's format, and covers the warm-up too.
	Profile []byte
}

// Counts are the figures that add up over callers and nodes.
type Counts struct {
	// Done counts the calls that succeeded in the window, and Shed those that were
	// turned away in it.
	Done, Shed int64
	// Starved counts the callers of a closed loop that had no success in the window.
	Starved int64
	// Acknowledged holds all successful calls, whether in the window or not.
	Acknowledged ledger.Total
}

// Add includes other in c.
func (c *Counts) Add(other Counts) {
	c.Done += other.Done
	c.Shed += other.Shed
	c.Starved += other.Starved
	c.Acknowledged.Add(other.Acknowledged)
}

// Main runs a node and exits, if this process was started as one. Otherwise it
// returns at once.
func Main(contenders []contender.Contender) {
	if os.Getenv(Variable) == "" {
		return
	}
	if err := serve(contenders); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(contenders []contender.Contender) error {
	ctx := context.Background()
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	var job Job
	if err := in.Decode(&job); err != nil {
		return fmt.Errorf("read the job: %w", err)
	}
	i := slices.IndexFunc(contenders, func(c contender.Contender) bool { return c.Name == job.Contender })
	if i < 0 {
		return fmt.Errorf("no contender is named %q", job.Contender)
	}
	defer job.Env.Close() // after a failure
	call, err := contenders[i].Open(ctx, &job.Env)
	if err != nil {
		return fmt.Errorf("open: %w", err)
	}
	load, err := newLoad(&job, call)
	if err != nil {
		return err
	}

	var start time.Time
	if err := errors.Join(out.Encode(true), in.Decode(&start)); err != nil {
		return fmt.Errorf("wait for the start: %w", err)
	}
	measured := make(chan struct{})
	go func() {
		if in.Decode(new(bool)) == nil {
			close(measured)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
		_ = syscall.Kill(-os.Getpid(), syscall.SIGKILL) // this node and its children
	}()
	report, err := load.run(ctx, start)
	if err != nil {
		return err
	}
	<-measured // PostgreSQL's record of a connection's CPU time goes with the connection.
	if err := job.Env.Close(); err != nil {
		return fmt.Errorf("close: %w", err)
	}
	return out.Encode(report)
}
