package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// maxSlotLead is how far ahead a slot may lie. A claim keeps all earlier slots from
// running and never expires, so a mistyped year would stop a job for good.
const maxSlotLead = time.Hour

var errSlotTaken = errors.New("has been claimed already")

// A runner holds the flags of "run".
type runner struct {
	wait, lease, every, killAfter time.Duration
	noWait, shared, quiet         bool
	slotText                      string
	conflictCode                  uint8
	// given reports whether a flag was on the command line.
	given func(flag string) bool
}

func (c *cli) runCommand() *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use:   "run KEY [flags] -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock",
		Long: `Run a command while holding a lock, in the manner of flock(1).

The command gets TIERLOCK_KEY, the fencing token in TIERLOCK_TOKEN, and with --every
or --slot, TIERLOCK_SLOT. Signals are passed on to its process group, which is
stopped if the lock is lost or tierlock is killed.

The exit code is the command's, or
  75   the lock was not acquired, or the slot was another's
  69   the backend is unavailable
  70   the lock was lost
  64   bad usage; 78 for a bad policy file
  126  the command could not be started; 127 if it was not found`,
		Example: `  tierlock run deploy:shop --wait 5m -- ./deploy.sh
  tierlock run db:shop --shared -- pg_dump shop
  tierlock run job:settle --every 1m --no-wait --quiet -- ./settle   # in every host's crontab`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return fmt.Errorf("usage: %s", cmd.UseLine())
			}
			return nil
		},
		RunE: action(func(ctx context.Context, args []string) error { return r.run(ctx, &c.source, args[0], args[1:]) }),
	}
	flags := cmd.Flags()
	flags.DurationVarP(&r.wait, "wait", "w", 0, "give up after this long (default: the policy file's wait, or no limit)")
	flags.BoolVarP(&r.noWait, "no-wait", "n", false, "give up at once if the lock is held or awaited")
	flags.BoolVarP(&r.shared, "shared", "s", false, "take a read lock, which others may hold too")
	flags.DurationVar(&r.lease, "lease", 0, "how long the lock outlives a crash (default: the policy's, 10s)")
	flags.DurationVar(&r.every, "every", 0, "run once in the fleet in each period of this length")
	flags.StringVar(&r.slotText, "slot", "", "run once in the fleet for the slot due at this RFC 3339 `time`")
	flags.DurationVar(&r.killAfter, "kill-after", time.Second, "after a loss, the time from SIGTERM to SIGKILL")
	flags.Uint8VarP(&r.conflictCode, "conflict-exit-code", "E", exitNotAcquired, "exit `code` if the lock was not acquired")
	flags.BoolVarP(&r.quiet, "quiet", "q", false, "print nothing if the lock was not acquired")
	cmd.MarkFlagsMutuallyExclusive("wait", "no-wait")
	cmd.MarkFlagsMutuallyExclusive("every", "slot", "shared")
	r.given = flags.Changed
	return cmd
}

func (r *runner) run(ctx context.Context, s *source, key string, argv []string) error {
	slot, err := r.slot(time.Now())
	if err != nil {
		return err
	}
	if r.given("wait") && r.wait <= 0 {
		return exitf(exitUsage, "--wait must be above zero; --no-wait does not wait")
	}
	// A command that cannot start should neither queue nor use up a slot.
	child, err := newChild(argv, r.killAfter)
	if err != nil {
		return err
	}
	p, err := pipeline(s, key)
	if err != nil {
		return err
	}
	defer p.Close()

	ctx, stop := child.catchSignals(ctx)
	defer stop()
	err = r.hold(ctx, p, key, slot, func(ctx context.Context) error {
		env := []string{"TIERLOCK_KEY=" + key, "TIERLOCK_TOKEN=" + strconv.FormatInt(tiered.FromContext(ctx).Token(), 10)}
		if !slot.IsZero() {
			env = append(env, "TIERLOCK_SLOT="+slot.Format(time.RFC3339Nano))
		}
		return child.run(ctx, env)
	})
	switch {
	case errors.Is(err, tiered.ErrLost):
		loss, _ := errors.AsType[*tiered.Error](err)
		return loss // whatever the command made of being stopped
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case errors.As(err, new(*exitError)) || exitCode(err) != exitNotAcquired:
		return err
	case r.quiet:
		return &exitError{code: int(r.conflictCode)}
	}
	return &exitError{int(r.conflictCode), err}
}

// slot returns the time of the slot to claim, or zero.
func (r *runner) slot(now time.Time) (time.Time, error) {
	switch {
	case r.given("every") && r.every < time.Second:
		return time.Time{}, exitf(exitUsage, "--every must be 1s or more")
	case r.given("every"):
		return now.UTC().Truncate(r.every), nil
	case !r.given("slot"):
		return time.Time{}, nil
	}
	slot, err := time.Parse(time.RFC3339, r.slotText)
	switch {
	case err != nil || slot.Unix() <= 0:
		return time.Time{}, exitf(exitUsage, "--slot must be a time after 1970, such as %s", now.Format(time.RFC3339))
	case slot.Sub(now) > maxSlotLead:
		return time.Time{}, exitf(exitUsage, "--slot is in the future, and its claim would keep the job from running until then")
	}
	return slot.UTC(), nil
}

// pipeline returns one in which key passes at least one backend.
func pipeline(s *source, key string) (*tiered.Pipeline, error) {
	f, backends, err := s.open()
	if err != nil {
		return nil, err
	}
	// The outcome says all that the log would.
	cfg := tiered.Config{Tiers: []tiered.Tier{local.New()}, Logger: slog.New(slog.DiscardHandler)}
	for _, b := range backends {
		cfg.Tiers = append(cfg.Tiers, b.Backend)
	}
	if f != nil {
		cfg.Policies = f.Policies
	} else if cfg.Policies, err = policy.New(policy.Policy{Match: "*", Wait: math.MaxInt64}); err != nil {
		return nil, err
	}
	if p := cfg.Policies.For(key); len(p.Tiers) == 1 && p.Tiers[0].Name == localTier {
		return nil, exitf(exitConfig, "policy %q has the local tier only, which keeps out no other process", p.Match)
	}
	p, err := tiered.New(cfg)
	if err != nil {
		return nil, &exitError{exitConfig, err}
	}
	return p, nil
}

// hold runs work under key, in the way that the flags ask for.
func (r *runner) hold(ctx context.Context, p *tiered.Pipeline, key string, slot time.Time, work func(context.Context) error) (err error) {
	var opts []tiered.Option
	if r.given("wait") {
		opts = append(opts, tiered.WithWait(r.wait))
	}
	if r.given("lease") {
		opts = append(opts, tiered.WithLease(r.lease))
	}
	if r.shared {
		opts = append(opts, tiered.Shared())
	}
	if r.noWait {
		lease, tryErr := p.TryLock(ctx, key, opts...)
		if tryErr != nil {
			return tryErr
		}
		defer func() {
			if lost := lease.Unlock(); errors.Is(lost, tiered.ErrLost) {
				err = lost
			}
		}()
		ctx = lease.Context() // so the calls below re-enter, and do not wait
	}
	if slot.IsZero() {
		return p.Do(ctx, key, work, opts...)
	}
	claimed, err := p.RunOnce(ctx, key, slot, work, opts...)
	if err == nil && !claimed {
		return fmt.Errorf("key %q: the slot of %s, or a later one, %w", key, slot.Format(time.RFC3339), errSlotTaken)
	}
	return err
}
