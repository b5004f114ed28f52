package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/internal/printable"
	"github.com/tierlock/tierlock/tiered"
)

func (c *cli) lsCommand() *cobra.Command {
	var f fleet
	cmd := &cobra.Command{
		Use:   "ls [PREFIX]",
		Short: "List the locks that are held or awaited",
		Long: `List the locks that are held or awaited, across the fleet.

AGE is the time since the grant, and LEFT the time until it expires unless it is
renewed. WAITERS counts places in the server's queue: a process has one for all
of its callers. OWNER names the grant, for "tierlock revoke".`,
		Example:           "  tierlock ls\n  tierlock ls account: --json",
		Args:              arguments(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(ctx context.Context, args []string) error {
			return f.use(&c.source, func() error {
				answers := f.list(ctx, prefix(args))
				locks, failure := gather(answers), failures(answers)
				if failure != nil && len(locks) == 0 {
					return failure // an empty list would say that nothing is held
				}
				return errors.Join(show(&c.printer, locks, lockTable(locks)...), failure)
			})
		}),
	}
	f.addFlags(cmd)
	return cmd
}

func prefix(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return printable.Parse(args[0])
}

// A lock is one key on one backend. Its strings are spelled by [printable.Text].
type lock struct {
	Tier    string   `json:"tier"`
	Key     string   `json:"key"`
	Holders []holder `json:"holders"`
	Waiters int      `json:"waiters"`
}

type holder struct {
	Owner string `json:"owner"`
	// Host and PID are unknown for a lock that other software took.
	Host    string  `json:"host,omitempty"`
	PID     int     `json:"pid,omitempty"`
	Mode    string  `json:"mode"`
	Age     seconds `json:"age_seconds,omitempty"`
	Left    seconds `json:"left_seconds,omitempty"`
	Revoked bool    `json:"revoked"`
}

func (f *fleet) list(ctx context.Context, prefix string) []answer[[]lock] {
	return ask(ctx, f, func(ctx context.Context, s server) ([]lock, error) {
		infos, err := s.List(ctx, prefix)
		locks := make([]lock, len(infos))
		for i, info := range infos {
			locks[i] = lock{s.Name(), printable.Text(info.Key), make([]holder, len(info.Holders)), info.Waiters}
			for j, h := range info.Holders {
				locks[i].Holders[j] = describe(h)
			}
		}
		return locks, err
	})
}

func gather(answers []answer[[]lock]) []lock {
	locks := []lock{}
	for _, a := range answers {
		locks = append(locks, a.value...)
	}
	return locks
}

func describe(h tiered.HolderInfo) holder {
	host, pid, _ := tiered.ParseOwner(h.Owner)
	mode := fmt.Sprintf("%d/%d", h.Share.Weight, h.Share.Capacity)
	switch h.Share.Capacity {
	case 0:
		mode = "exclusive"
	case tiered.ReadCapacity:
		mode = "shared"
	}
	return holder{printable.Text(h.Owner), printable.Text(host), pid, mode, seconds(h.Age), seconds(h.Left), h.Revoked}
}

// lockTable has a row for each holder, and one for a lock that only has waiters.
func lockTable(locks []lock) [][]string {
	rows := [][]string{{"TIER", "KEY", "MODE", "HOST", "PID", "AGE", "LEFT", "WAITERS", "OWNER"}}
	for _, l := range locks {
		waiters := strconv.Itoa(l.Waiters)
		if len(l.Holders) == 0 {
			rows = append(rows, []string{l.Tier, l.Key, "-", "-", "-", "-", "-", waiters, "-"})
		}
		for _, h := range l.Holders {
			mode, host, pid := h.Mode, "-", "-"
			if h.Revoked {
				mode += ",revoked"
			}
			if h.PID != 0 {
				host, pid = h.Host, strconv.Itoa(h.PID)
			}
			rows = append(rows, []string{l.Tier, l.Key, mode, host, pid, h.Age.String(), h.Left.String(), waiters, h.Owner})
		}
	}
	return rows
}

// String says where the holder runs.
func (h holder) String() string {
	if h.PID == 0 {
		return "other software"
	}
	return fmt.Sprintf("pid %d on %s", h.PID, h.Host)
}
