// Command chaos runs workers against real servers on loopback, injects faults, and
// checks the recorded history. See docs/chaos.md.
//
// It exits with 1 if a promise was broken, and with 2 if it could not tell.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/chaos"
	"github.com/tierlock/tierlock/internal/chaos/fleet"
)

func main() {
	fleet.ServeWorker()
	logging.Disable() // Workers have logs of their own for what go-redis has to say.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		if errors.Is(err, errViolated) {
			os.Exit(1)
		}
		os.Exit(2)
	}
}

var errViolated = errors.New("a promise was broken")

// maxDuration keeps a history within a few gigabytes of memory.
const maxDuration = time.Hour

type options struct {
	chaos.Config
	topologies      []chaos.Topology
	parallel        int
	sabotage, tally string
	verbose         bool
}

func parse(args []string, stderr io.Writer) (o options, err error) {
	flags := flag.NewFlagSet("chaos", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.DurationVar(&o.Duration, "duration", 30*time.Second, "how long to inject faults into each topology")
	flags.Uint64Var(&o.Seed, "seed", 1, "fixes the order of the faults and the callers' choices")
	flags.DurationVar(&o.Think, "think", 50*time.Millisecond, "mean pause of a caller between its calls")
	flags.DurationVar(&o.Slack, "slack", 5*time.Second, "added to the time allowed for recovery")
	flags.IntVar(&o.parallel, "parallel", 2, "topologies that run at once")
	flags.StringVar(&o.sabotage, "sabotage", "", fmt.Sprintf("build the workers with a `defect`, one of %q", chaos.Defects()))
	flags.StringVar(&o.tally, "tally", "", "append the results to `file`, and report on all that it holds")
	flags.BoolVar(&o.verbose, "v", false, "log each fault")
	flags.Func("fault", "inject only the faults that match `regexp`", func(s string) (err error) {
		o.Faults, err = regexp.Compile(s)
		return err
	})
	o.topologies = chaos.Topologies()
	flags.Func("topology", "run only the topologies that match `regexp`", func(s string) error {
		wanted, err := regexp.Compile(s)
		if err != nil {
			return err
		}
		o.topologies = slices.DeleteFunc(o.topologies, func(t chaos.Topology) bool { return !wanted.MatchString(t.Name) })
		if len(o.topologies) == 0 {
			return fmt.Errorf("it matches none of %v", chaos.Topologies())
		}
		return nil
	})
	switch err := flags.Parse(args); {
	case err != nil:
		return o, err
	case flags.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.Duration <= 0 || o.Duration > maxDuration:
		return o, fmt.Errorf("-duration must be positive and at most %v; add longer runs up with -tally", maxDuration)
	case o.parallel < 1 || o.Think < 0 || o.Slack < 0:
		return o, errors.New("-parallel must be positive, and -think and -slack must not be negative")
	}
	return o, nil
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	o, err := parse(args, stderr)
	if err != nil {
		return err
	}
	o.Logger = slog.New(slog.DiscardHandler)
	if o.verbose {
		o.Logger = slog.New(slog.NewTextHandler(stderr, nil))
	}
	if o.sabotage != "" {
		if o.Env, err = chaos.Arm(o.sabotage); err != nil {
			return err
		}
		dir, err := os.MkdirTemp("", "tierlock-sabotage-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if o.Program, err = chaos.BuildSabotaged(ctx, dir); err != nil {
			return err
		}
	}

	results, err := o.runAll(ctx, stderr)
	if o.tally != "" {
		var tallyErr error
		results, tallyErr = addUp(o.tally, results)
		err = errors.Join(err, tallyErr)
	}
	if slices.ContainsFunc(results, func(r chaos.Result) bool { return len(r.Violations) > 0 }) {
		err = errors.Join(errViolated, err)
	}
	return errors.Join(err, chaos.Report(stdout, results))
}

// runAll goes on after a topology has failed.
func (o options) runAll(ctx context.Context, stderr io.Writer) (results []chaos.Result, err error) {
	var mu sync.Mutex
	var g errgroup.Group
	g.SetLimit(o.parallel)
	for _, t := range o.topologies {
		g.Go(func() error {
			result, kept, failure := o.runOne(ctx, t)
			mu.Lock()
			defer mu.Unlock()
			if kept != "" {
				fmt.Fprintf(stderr, "%s: the history and the logs are in %s\n", t.Name, kept)
			}
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("%s: %w", t.Name, failure))
			} else {
				results = append(results, result)
			}
			return nil
		})
	}
	_ = g.Wait()
	return results, err
}

// runOne returns the run's folder if there is something in it to look into.
func (o options) runOne(ctx context.Context, t chaos.Topology) (_ chaos.Result, kept string, err error) {
	if ctx.Err() != nil {
		return chaos.Result{}, "", ctx.Err()
	}
	c := o.Config
	c.Topology, c.Logger = t, c.Logger.With("topology", t.Name)
	if c.Dir, err = os.MkdirTemp("", "tierlock-chaos-"); err != nil {
		return chaos.Result{}, "", err
	}
	result, err := chaos.Run(ctx, c)
	if len(result.Violations) > 0 || err != nil && ctx.Err() == nil {
		return result, c.Dir, err
	}
	return result, "", errors.Join(err, os.RemoveAll(c.Dir))
}

// addUp appends results to a file, and returns all that it then holds.
func addUp(path string, results []chaos.Result) ([]chaos.Result, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return results, err
	}
	defer file.Close()
	var earlier []chaos.Result
	for decoder := json.NewDecoder(file); decoder.More(); {
		var r chaos.Result
		if err := decoder.Decode(&r); err != nil {
			return results, fmt.Errorf("%s is no tally: %w", path, err)
		}
		earlier = append(earlier, r)
	}
	for _, r := range results {
		err = errors.Join(err, json.NewEncoder(file).Encode(r))
	}
	return append(earlier, results...), err
}
