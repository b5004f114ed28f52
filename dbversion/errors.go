package dbversion

import (
	"errors"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// The errors of this package, for [errors.Is]. They come inside a [*tiered.Error],
// which names the key. A function's own error is returned as it is.
var (
	// ErrConflict means that other writers changed a row before each of the attempts
	// that the policy allows. The call may be repeated.
	ErrConflict = commit.ErrConflict
	// ErrNotFound means that a row does not exist, or is soft-deleted.
	ErrNotFound = commit.ErrNotFound
	// ErrIDReused means that the id given to [Once] was used for another request.
	ErrIDReused = commit.ErrIDReused
	// ErrOutcomeUnknown means that COMMIT was sent and not answered in time. Repeat
	// the call only if it has [Once].
	ErrOutcomeUnknown = commit.ErrOutcomeUnknown
	// ErrStaleToken means that a later holder of the lock has passed [Fence]. Roll back.
	ErrStaleToken = errors.New("fencing token is stale")
	// ErrSoldOut means that all of a [Stock]'s stripes together hold too little.
	ErrSoldOut = errors.New("not enough stock")
)

// Why a unit was rolled back although none of its calls is at fault.
var (
	errStale    = errors.New("a row changed after it was read")
	errHeld     = errors.New("another transaction has locked a row")
	errDeserted = errors.New("a call left before the commit")
	errUndone   = errors.New("an unanswered commit did not take effect")
)

// A collision is a duplicate key on a row that was absent when the unit looked.
type collision struct {
	error
	// absent is how many rows the unit was creating. It is zero if it was storing ids,
	// and negative if it was inserting before it had stored them.
	absent int
}

func (c collision) Unwrap() error { return c.error }

// An unanswered is the error of a COMMIT that may have taken effect.
type unanswered struct{ error }

// contended reports whether err says that a unit lost to another transaction.
func contended(err error) bool {
	class := sqldb.Classify(err)
	return class == sqldb.Conflict || class == sqldb.LockTimeout || errors.Is(err, errUndone)
}

func failure(key string, kind, cause error) error {
	return &tiered.Error{Key: key, Tier: commit.Tier, Kind: kind, Cause: cause}
}

// databaseFailure is the error of a call whose unit failed for good.
func databaseFailure(key string, err error) error {
	if lost, ok := errors.AsType[unanswered](err); ok {
		return commit.Unknown(key, lost.error)
	}
	if sqldb.Classify(err) == sqldb.Connection {
		return failure(key, tiered.ErrUnavailable, err)
	}
	return failure(key, err, nil)
}
