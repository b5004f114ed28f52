package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// probes is how many locks are timed. The first also pays for connecting.
	probes = 3
	// slowRoundTrip is where a server starts to limit the rate of locks.
	slowRoundTrip = 100 * time.Millisecond
)

func (c *cli) doctorCommand() *cobra.Command {
	var f fleet
	var strict bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the backends for what endangers locks",
		Long: `Check that each backend answers, read its settings, and time a few locks on keys
of the doctor's own. The exit code is 69 if a backend does not answer, and 1 if a
finding is a danger.`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context, _ []string) error {
			return f.use(&c.source, func() error { return c.doctor(ask(ctx, &f, examine), strict) })
		}),
	}
	f.addFlags(cmd)
	cmd.Flags().BoolVar(&strict, "strict", false, "fail on warnings too")
	return cmd
}

// A checkup is the doctor's report on one backend.
type checkup struct {
	Tier      string    `json:"tier"`
	RoundTrip seconds   `json:"round_trip_seconds,omitempty"`
	Findings  []finding `json:"findings"`
}

type finding struct {
	Check    string          `json:"check"`
	Severity tiered.Severity `json:"severity"`
	Detail   string          `json:"detail"`
}

func (c *cli) doctor(answers []answer[checkup], strict bool) error {
	var checkups []checkup
	rows := [][]string{{"TIER", "CHECK", "RESULT", "DETAIL"}}
	code := 0
	for _, a := range answers {
		reach := finding{"reachable", tiered.Healthy, "the server answers"}
		if a.err != nil {
			reach.Severity, reach.Detail, code = tiered.Danger, a.err.Error(), exitUnavailable
		}
		up := checkup{a.tier, a.value.RoundTrip, slices.Insert(a.value.Findings, 0, reach)}
		checkups = append(checkups, up)
		for _, f := range up.Findings {
			rows = append(rows, []string{up.Tier, f.Check, string(f.Severity), f.Detail})
			if f.Severity == tiered.Danger || strict && f.Severity == tiered.Warning {
				code = max(code, exitFailure)
			}
		}
	}
	if err := show(&c.printer, checkups, rows...); err != nil || code == 0 {
		return err
	}
	return &exitError{code: code}
}

func examine(ctx context.Context, s server) (checkup, error) {
	settings, err := s.Diagnose(ctx)
	if err != nil {
		return checkup{}, err
	}
	took, err := timeLocks(ctx, s)
	locking := finding{"locking", tiered.Healthy, fmt.Sprintf("a lock's round trip takes %v", seconds(took))}
	switch {
	case err != nil:
		locking.Severity, locking.Detail = tiered.Danger, "could not take and release a lock: "+err.Error()
	case took > slowRoundTrip:
		locking.Severity = tiered.Warning
		locking.Detail += ", which every turn between processes pays; look at the network and the server's disk"
	}
	up := checkup{RoundTrip: seconds(took), Findings: []finding{locking}}
	for _, f := range settings {
		up.Findings = append(up.Findings, finding(f))
	}
	if s.isSQL() {
		up.Findings = append(up.Findings, s.checkCommitTables(ctx))
	}
	return up, nil
}

// timeLocks returns the median time to take a free lock. Unlike a ping, that shows
// that the user may write, and includes the server's disk and replicas.
func timeLocks(ctx context.Context, conn tiered.Conn) (time.Duration, error) {
	key := "tierlock-doctor:" + rand.Text()
	var times []time.Duration
	for range probes {
		op := tiered.Op{Key: key, Owner: rand.Text(), Lease: 10 * time.Second}
		start := time.Now()
		if err := send(ctx, conn, tiered.Try, op); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
		if err := send(ctx, conn, tiered.Release, op); err != nil {
			return 0, err
		}
	}
	slices.Sort(times)
	return times[probes/2], nil
}

func send(ctx context.Context, conn tiered.Conn, kind tiered.OpKind, op tiered.Op) error {
	op.Kind = kind
	results, err := conn.Exec(ctx, []tiered.Op{op})
	switch {
	case err != nil:
		return err
	case results[0].Err != nil:
		return results[0].Err
	case results[0].Status != tiered.OK:
		return fmt.Errorf("the server does not keep the lock %s as it should", op.Key)
	}
	return nil
}
