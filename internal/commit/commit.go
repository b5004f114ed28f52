// Package commit holds what all commit tiers share, whatever they store in: their
// errors, and the rules for repeating an attempt that met another writer.
package commit

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// The errors of a commit tier. Each tier's package exports and documents them.
var (
	ErrConflict       = errors.New("another writer changed the data")
	ErrNotFound       = errors.New("not found")
	ErrIDReused       = errors.New("id was already used for another request")
	ErrOutcomeUnknown = errors.New("commit was sent but not answered, so its outcome is unknown")
)

// Tier is the name under which a commit tier appears in errors.
const Tier = "commit"

// maxPause keeps the doubling back-off from sleeping a call's whole timeout away.
const maxPause = time.Second

// Pause returns how long to wait after a call's nth conflict, counted from 1. It
// reports false if the settings allow no further attempt.
func Pause(c policy.Commit, n int) (time.Duration, bool) {
	if n > c.Retries {
		return 0, false
	}
	if c.Backoff <= 0 {
		return 0, true
	}
	mean := c.Backoff
	for ; n > 1 && mean < maxPause; n-- {
		mean = min(2*mean, maxPause)
	}
	return mean/2 + rand.N(mean), true //nolint:gosec // Jitter needs no secrecy.
}

// Unknown returns the error for a commit that went unanswered. It keeps only the
// cause's text: a caller who tests for a timeout or a cancelled context must not
// conclude that nothing was applied.
func Unknown(key string, cause error) error {
	return &tiered.Error{Key: key, Tier: Tier, Kind: ErrOutcomeUnknown, Cause: errors.New(cause.Error())}
}

// Expired returns the error for a call that was not applied because ctx, which
// must have ended, did so.
func Expired(ctx context.Context, key string) error {
	kind, cause := context.Canceled, context.Cause(ctx)
	switch {
	case errors.Is(cause, tiered.ErrLost):
		return cause
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		kind = tiered.ErrTimeout
	}
	if !errors.Is(cause, ctx.Err()) {
		cause = fmt.Errorf("%w: %w", ctx.Err(), cause)
	}
	return &tiered.Error{Key: key, Tier: Tier, Kind: kind, Cause: cause}
}

// Conflict returns the error by which an attempt asks to be repeated. The cause
// may be nil. Only this error is ever repeated: an ErrConflict that a user's
// function passes on from a call of its own is not.
func Conflict(cause error) error { return conflict{cause} }

type conflict struct{ cause error }

func (c conflict) Error() string { return Exhausted("", c.cause).Error() }

// Exhausted returns the error for a call that met one conflict too many. The cause
// may be nil.
func Exhausted(key string, cause error) error {
	return &tiered.Error{Key: key, Tier: Tier, Kind: ErrConflict, Cause: cause}
}

// Retry runs attempt until it returns anything but a [Conflict], within the commit
// settings of key's policy, and reports EventConflict and EventCommit. The caller
// holds the key, and ctx is the lease's context.
//
// An attempt gets a context that also ends with the policy's timeout, and the
// number of conflicts so far. If it returns that context's error, Retry returns
// [Expired] instead.
func Retry(ctx context.Context, p *tiered.Pipeline, key string, attempt func(ctx context.Context, conflicts int) error) (err error) {
	settings, start := p.Policy(key).Commit, time.Now()
	defer func(ctx context.Context) {
		p.Report(ctx, tiered.Event{Kind: tiered.EventCommit, Key: key, Duration: time.Since(start), Err: err})
	}(ctx)
	ctx, cancel := context.WithTimeout(ctx, settings.Timeout)
	defer cancel()

	for conflicts := 0; ctx.Err() == nil; {
		err := attempt(ctx, conflicts)
		c, ok := err.(conflict) //nolint:errorlint // A wrapped conflict is somebody else's.
		if !ok {
			if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
				break
			}
			return err
		}
		p.Report(ctx, tiered.Event{Kind: tiered.EventConflict, Key: key})
		conflicts++
		pause, ok := Pause(settings, conflicts)
		if !ok {
			return Exhausted(key, c.cause)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
	return Expired(ctx, key)
}
