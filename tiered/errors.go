package tiered

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// The categories of [Error], for [errors.Is].
var (
	// ErrBusy means that TryLock found the key held or awaited. Try again later.
	ErrBusy = errors.New("lock is busy")
	// ErrTimeout means that the wait, or the caller's deadline, ran out. Nothing
	// is held, and the call may be repeated.
	ErrTimeout = errors.New("timed out")
	// ErrOverloaded means that a queue was full, so the call did not wait. Back
	// off before repeating it.
	ErrOverloaded = errors.New("too many callers are waiting")
	// ErrUnavailable means that a backend did not answer or refused to serve. From
	// Unlock, it means that the release goes on in the background.
	ErrUnavailable = errors.New("lock backend is unavailable")
	// ErrLost means that the lock ended before its holder unlocked it. Somebody
	// else may have held it since, so unfenced work under it needs checking.
	ErrLost = errors.New("lock was lost")
	// ErrClosed means that the pipeline is shutting down.
	ErrClosed = errors.New("pipeline is closed")
	// ErrInvalidKey means that a key is empty or too long, or that a call names no
	// keys or too many. Repeating the call cannot help.
	ErrInvalidKey = errors.New("invalid key")
	// ErrInvalidOption means that a call asks for an impossible wait, lease, weight
	// or capacity, or has a nil context. Repeating it cannot help.
	ErrInvalidOption = errors.New("invalid option")
	// ErrCapacity means that others use the key as a semaphore of another capacity,
	// or one side uses it as a semaphore and the other as a read lock.
	ErrCapacity = errors.New("callers disagree on the lock's capacity")
	// ErrUpgrade means that the caller holds a share of the key and asked for more,
	// which could wait for itself. Unlock first.
	ErrUpgrade = errors.New("cannot upgrade a shared lock")
)

// ErrHeldTooLong is the cause of an [ErrLost] that the policy's MaxHold brought
// about.
var ErrHeldTooLong = errors.New("held for longer than the policy allows")

// ErrPoliciesInUse means that [Pipeline.SetPolicies] must wait for leases that were
// taken under earlier policies. Try the same set again later.
var ErrPoliciesInUse = errors.New("keys are still in use under earlier policies")

// Error is the error that a pipeline's calls and leases return.
type Error struct {
	Key string
	// Tier names the tier at which the call failed, if it got to one.
	Tier string
	// Waited is how long the call had been waiting, in all tiers together.
	Waited time.Duration
	// Kind is one of the categories above, or [context.Canceled].
	Kind error
	// Cause is the underlying error, such as the client library's or the context's.
	// It may be nil.
	Cause error
}

func (e *Error) Error() string {
	var b strings.Builder
	fmt.Fprintf(&b, "tierlock: key %.80q", e.Key)
	if e.Tier != "" {
		fmt.Fprintf(&b, ", tier %s", e.Tier)
	}
	if e.Waited >= time.Millisecond {
		fmt.Fprintf(&b, ", after %v", e.Waited.Round(time.Millisecond))
	}
	if !errors.Is(e.Cause, e.Kind) {
		fmt.Fprintf(&b, ": %v", e.Kind)
	}
	if e.Cause != nil {
		fmt.Fprintf(&b, ": %v", e.Cause)
	}
	return b.String()
}

// Unwrap returns the category and the cause.
func (e *Error) Unwrap() []error {
	if e.Cause == nil {
		return []error{e.Kind}
	}
	return []error{e.Kind, e.Cause}
}
