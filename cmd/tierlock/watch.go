package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

func (c *cli) watchCommand() *cobra.Command {
	var f fleet
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "watch [PREFIX]",
		Short: "Print changes to the locks, until interrupted",
		Long: `Print the locks that are held, and then each change, until interrupted.

The events are held, revoked, released and waiters. They come from comparing one
listing with the next, so a hold shorter than the interval may go unseen. A server
that fails is reported once, and asked again.`,
		Example:           "  tierlock watch job: --interval 200ms",
		Args:              arguments(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context, args []string) error {
			if interval <= 0 {
				return exitf(exitUsage, "--interval must be above zero")
			}
			ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
			defer stop()
			return f.use(&c.source, func() error { return c.watch(ctx, &f, prefix(args), interval) })
		}),
	}
	f.addFlags(cmd)
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "pause between two listings")
	return cmd
}

func (c *cli) watch(ctx context.Context, f *fleet, prefix string, interval time.Duration) error {
	// Each server's last listing, and its latest error.
	known := make([]answer[[]lock], len(f.servers))
	for first := true; ; first = false {
		answers := f.list(ctx, prefix)
		if ctx.Err() != nil {
			return nil
		}
		if first && !slices.ContainsFunc(answers, func(a answer[[]lock]) bool { return a.err == nil }) {
			return failures(answers)
		}
		for i, a := range answers {
			var err error
			if known[i], err = c.announce(known[i], a); err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
	}
}

// announce prints what is new in a server's answer, and returns what is known after it.
func (c *cli) announce(known, next answer[[]lock]) (answer[[]lock], error) {
	if next.err != nil {
		if known.err == nil {
			c.complain(next.failure())
		}
		next.value = known.value
		return next, nil
	}
	var errs []error
	for _, e := range changes(known.value, next.value, time.Now()) {
		errs = append(errs, show(&c.printer, e, e.row()))
	}
	return next, errors.Join(errs...)
}

type event struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"event"`
	Tier    string    `json:"tier"`
	Key     string    `json:"key"`
	Waiters int       `json:"waiters"`
	Holder  holder    `json:"holder,omitzero"`
}

func (e event) row() []string {
	detail := fmt.Sprintf("%d waiting", e.Waiters)
	switch h := e.Holder; e.Kind {
	case "held", "revoked":
		detail = fmt.Sprintf("%s by %v, age %v, left %v, %s, owner %s", h.Mode, h, h.Age, h.Left, detail, h.Owner)
	case "released":
		detail = fmt.Sprintf("by %v, %s, owner %s", h, detail, h.Owner)
	}
	return []string{e.Time.Format("15:04:05.000"), fmt.Sprintf("%-8s", e.Kind), e.Tier, e.Key, detail}
}

// changes returns the events that lead from one listing to the next, releases first.
func changes(before, after []lock, now time.Time) (events []event) {
	was, is := index(before), index(after)
	for _, l := range before {
		waiters := is.waiters[l.Key]
		for _, h := range l.Holders {
			if _, still := is.revoked[grant{l.Key, h.Owner}]; !still {
				h.Left = 0
				events = append(events, event{now, "released", l.Tier, l.Key, waiters, h})
			}
		}
		if waiters != l.Waiters {
			events = append(events, event{now, "waiters", l.Tier, l.Key, waiters, holder{}})
		}
	}
	for _, l := range after {
		for _, h := range l.Holders {
			switch revoked, seen := was.revoked[grant{l.Key, h.Owner}]; {
			case h.Revoked && !revoked:
				events = append(events, event{now, "revoked", l.Tier, l.Key, l.Waiters, h})
			case !seen:
				events = append(events, event{now, "held", l.Tier, l.Key, l.Waiters, h})
			}
		}
		if _, seen := was.waiters[l.Key]; !seen && len(l.Holders) == 0 {
			events = append(events, event{now, "waiters", l.Tier, l.Key, l.Waiters, holder{}})
		}
	}
	return events
}

type grant struct{ key, owner string }

// A listing has an entry for every key, and one for every grant.
type listing struct {
	waiters map[string]int
	revoked map[grant]bool
}

func index(locks []lock) listing {
	l := listing{make(map[string]int), make(map[grant]bool)}
	for _, lock := range locks {
		l.waiters[lock.Key] = lock.Waiters
		for _, h := range lock.Holders {
			l.revoked[grant{lock.Key, h.Owner}] = h.Revoked
		}
	}
	return l
}
