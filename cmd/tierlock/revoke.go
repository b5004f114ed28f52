package main

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/internal/printable"
)

func (c *cli) revokeCommand() *cobra.Command {
	var f fleet
	cmd := &cobra.Command{
		Use:   "revoke KEY OWNER",
		Short: "End one grant of a lock",
		Long: `End one grant of a lock. KEY and OWNER are spelled as "tierlock ls" shows them.
With KEY alone, its holders are listed and nothing is changed.

An owner names one grant and is never used again, so a later holder cannot be hit.
The holder is told first: its lease's context ends. The key is free when it has
unlocked, or when its lease has run out.`,
		Example:           "  tierlock revoke job:settle 1.K3JX7QW2M5ZD.4711.web-3",
		Args:              arguments(1, 2),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context, args []string) error {
			key := printable.Parse(args[0])
			return f.use(&c.source, func() error {
				if len(args) == 1 {
					return c.offerOwners(ctx, &f, key)
				}
				return c.revoke(ctx, &f, key, printable.Parse(args[1]))
			})
		}),
	}
	f.addFlags(cmd)
	return cmd
}

func (c *cli) offerOwners(ctx context.Context, f *fleet, key string) error {
	answers, shown := f.list(ctx, key), printable.Text(key)
	locks := slices.DeleteFunc(gather(answers), func(l lock) bool { return l.Key != shown || len(l.Holders) == 0 })
	switch err := failures(answers); {
	case len(locks) > 0:
		return errors.Join(show(&c.printer, locks, lockTable(locks)...),
			exitf(exitUsage, "nothing was revoked: name the grant by adding its OWNER, such as %s", locks[0].Holders[0].Owner), err)
	case err != nil:
		return err
	}
	return exitf(exitFailure, "nobody holds %q", key)
}

type revocation struct {
	Key   string   `json:"key"`
	Owner string   `json:"owner"`
	Tiers []string `json:"tiers"`
}

func (c *cli) revoke(ctx context.Context, f *fleet, key, owner string) error {
	answers := ask(ctx, f, func(ctx context.Context, s server) (bool, error) { return s.Revoke(ctx, key, owner) })
	done := revocation{Key: printable.Text(key), Owner: printable.Text(owner)}
	var rows [][]string
	for _, a := range answers {
		if a.value {
			done.Tiers = append(done.Tiers, a.tier)
			rows = append(rows, line("revoked %s on %s; it is free once its holder has unlocked, or its lease has run out", done.Key, a.tier))
		}
	}
	switch err := failures(answers); {
	case len(done.Tiers) > 0:
		// A holder that loses one tier loses the lock.
		if err != nil {
			c.complain(err)
		}
		return show(&c.printer, done, rows...)
	case err != nil:
		return err
	}
	return exitf(exitFailure, "nothing was revoked: %q does not hold %q", owner, key)
}
