package tiered

import (
	"context"
	"time"
)

// An Inspector is a [Conn] that lets an operator see and end grants across the
// fleet.
type Inspector interface {
	// List returns the locks whose keys start with prefix and that are held or
	// awaited, in byte order. It changes nothing.
	List(ctx context.Context, prefix string) ([]LockInfo, error)

	// Revoke has the owner's next Renew answered Gone, and wakes it if it can. The
	// key stays taken until the owner releases it or its lease runs out, so the
	// holder is told before anybody else gets it. Revoke reports false if the
	// owner does not hold the key.
	Revoke(ctx context.Context, key, owner string) (bool, error)

	// Diagnose checks the server's settings for what endangers locks. It returns
	// an error if the server cannot be asked.
	Diagnose(ctx context.Context) ([]Finding, error)
}

// LockInfo describes one lock on a backend.
type LockInfo struct {
	Key     string
	Holders []HolderInfo
	// Waiters counts places in the backend's queue. A process that uses the local
	// tier has one for all of its callers.
	Waiters int
}

// HolderInfo describes one grant on a backend.
type HolderInfo struct {
	// Owner is the grant's id; see [ParseOwner]. For a lock that other software
	// took, it is whatever that stored.
	Owner string
	Share Share
	// Age is the time since the grant, and Left the time until it expires unless
	// renewed. Each is zero if the backend cannot tell.
	Age, Left time.Duration
	Revoked   bool
}

// A Finding is the outcome of one check by [Inspector.Diagnose].
type Finding struct {
	// Check is a short fixed name, such as "eviction".
	Check    string
	Severity Severity
	// Detail says what was found and, unless all is well, what to change.
	Detail string
}

// Severity grades a [Finding].
type Severity string

// The severities, from best to worst.
const (
	Healthy Severity = "ok"
	Warning Severity = "warning"
	Danger  Severity = "danger"
)
