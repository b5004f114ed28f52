package main

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/internal/printable"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func (c *cli) explainCommand() *cobra.Command {
	var tiers []string
	cmd := &cobra.Command{
		Use:               "explain KEY",
		Short:             "Show the policy that governs a key, with every field filled in",
		Example:           "  tierlock policy explain account:7 --config locks.yaml",
		Args:              arguments(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(_ context.Context, args []string) error {
			key := printable.Parse(args[0])
			if key == "" || len(key) > tiered.MaxKeyLen {
				return exitf(exitUsage, "a key has 1 to %d bytes, not %d", tiered.MaxKeyLen, len(key))
			}
			f, err := c.file()
			if err != nil {
				return err
			}
			if f == nil {
				return exitf(exitUsage, "no policy file: give --config, or set TIERLOCK_CONFIG")
			}
			set, err := spelledOut(f, configured(f, tiers))
			if err != nil {
				return err
			}
			e := explain(key, set.For(key), f.Policies.Hash())
			return show(&c.printer, e, e.rows()...)
		}),
	}
	addTiersFlag(cmd, &tiers)
	return cmd
}

// An explanation is a key's policy, spelled as in a file.
type explanation struct {
	Key     string      `json:"key"`
	Hash    string      `json:"hash"`
	Match   string      `json:"match"`
	Tiers   []tierUsage `json:"tiers,omitempty"`
	Wait    string      `json:"wait"`
	Lease   string      `json:"lease"`
	Slice   string      `json:"slice"`
	MaxHold string      `json:"max_hold"`
	Cache   bool        `json:"cache"`
	Degrade bool        `json:"degrade"`
	Queue   queueUsage  `json:"queue"`
	Commit  commitUsage `json:"commit"`
}

type tierUsage struct {
	Name  string `json:"name"`
	Wait  string `json:"wait"`
	Lease string `json:"lease,omitempty"`
}

type queueUsage struct {
	PerKey int `json:"per_key"`
	Total  int `json:"total"`
}

type commitUsage struct {
	Check    policy.Check `json:"check"`
	Timeout  string       `json:"timeout"`
	Retries  int          `json:"retries"`
	Backoff  string       `json:"backoff"`
	MaxGroup int          `json:"max_group"`
}

func explain(key string, p policy.Policy, hash string) explanation {
	e := explanation{
		Key: printable.Text(key), Hash: hash, Match: printable.Text(p.Match),
		Wait: spell(p.Wait), Lease: spell(p.Lease), Slice: spell(p.Slice), MaxHold: spell(p.MaxHold),
		Cache: p.Cache == policy.On, Degrade: p.Degrade == policy.On, Queue: queueUsage(p.Queue),
		Commit: commitUsage{p.Commit.Check, spell(p.Commit.Timeout), max(p.Commit.Retries, 0), spell(p.Commit.Backoff), p.Commit.MaxGroup},
	}
	for _, t := range p.Tiers {
		usage := tierUsage{Name: t.Name, Wait: spell(min(cmp.Or(t.Wait, p.Wait), p.Wait))}
		if t.Name != localTier {
			usage.Lease = spell(t.Lease)
		}
		e.Tiers = append(e.Tiers, usage)
	}
	return e
}

func spell(d time.Duration) string {
	if d == policy.None {
		return "none"
	}
	return d.String()
}

func (e explanation) rows() [][]string {
	rows := [][]string{{"key", e.Key}, {"hash", e.Hash}, {"match", e.Match}}
	if len(e.Tiers) == 0 {
		rows = append(rows, []string{"tiers", "all of the program's, in its order"})
	}
	for i, t := range e.Tiers {
		usage := t.Name + ", wait " + t.Wait
		if t.Lease != "" {
			usage += ", lease " + t.Lease
		}
		rows = append(rows, []string{fmt.Sprintf("tiers[%d]", i), usage})
	}
	return append(rows, [][]string{
		{"wait", e.Wait},
		{"lease", e.Lease},
		{"slice", e.Slice},
		{"max_hold", e.MaxHold},
		{"cache", strconv.FormatBool(e.Cache)},
		{"degrade", strconv.FormatBool(e.Degrade)},
		{"queue.per_key", strconv.Itoa(e.Queue.PerKey)},
		{"queue.total", strconv.Itoa(e.Queue.Total)},
		{"commit.check", string(e.Commit.Check)},
		{"commit.timeout", e.Commit.Timeout},
		{"commit.retries", strconv.Itoa(e.Commit.Retries)},
		{"commit.backoff", e.Commit.Backoff},
		{"commit.max_group", strconv.Itoa(e.Commit.MaxGroup)},
	}...)
}
