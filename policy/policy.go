// Package policy says how each resource is locked: which tiers in which order,
// how long to wait, how long a lease lasts, and how changes are committed.
package policy

import "time"

// A Policy governs the keys that its pattern matches. A field left at zero is
// taken from the "*" policy, and failing that from the defaults.
type Policy struct {
	// Match is a pattern in which * stands for any run of bytes. Of the patterns
	// that match a key, the most specific wins.
	Match string
	// Tiers lists the tiers to pass, in order. The default is all of the
	// pipeline's, in its order.
	Tiers []Tier
	// Wait bounds a call's waiting in all tiers together. The default is 30 s.
	Wait time.Duration
	// Lease is how long a grant outlives a silent holder. It is renewed every
	// third of that. The default is 10 s.
	Lease time.Duration
	// Slice is how long a process may hand a grant from caller to caller before
	// other processes get their turn. The default is 10 ms. None turns hand-off off.
	Slice time.Duration
	// MaxHold is the time after which a lease's context ends and renewal stops. The
	// default is None.
	MaxHold time.Duration
	// Cache lets a process keep the grant of a key that it reuses until the end of
	// the slice, although nobody waits. The default is Off.
	Cache Switch
	// Degrade lets Update and Apply go on under the commit check alone while a lock
	// backend is unreachable. The default is Off.
	Degrade Switch
	Queue   Queue
	Commit  Commit
}

// A Tier picks one of the pipeline's tiers by name.
type Tier struct {
	Name string
	// Wait bounds the waiting in this tier. The policy's Wait cuts it short.
	Wait time.Duration
	// Lease replaces the policy's Lease in this tier.
	Lease time.Duration
}

// Queue bounds how many calls may wait. Past a bound, a call fails at once.
type Queue struct {
	// PerKey counts the calls of this process that wait for the key. The default is
	// 200,000.
	PerKey int
	// Total counts the calls that wait in the pipeline, for any key. The default is
	// 1,000,000.
	Total int
}

// Commit configures the last tier, the check in the database.
type Commit struct {
	// Check is how a concurrent writer is caught. The default is Version.
	Check Check
	// Timeout bounds the database work of one call, retries included. The default
	// is 10 s.
	Timeout time.Duration
	// Retries is how often a call is repeated after a conflict, or None. The
	// default is 10.
	Retries int
	// Backoff is the mean pause before the first retry, or None. It doubles with
	// each further one. The default is 2 ms.
	Backoff time.Duration
	// MaxGroup is the most calls in one transaction. The default is 1,000.
	MaxGroup int
}

// A Check is a way to catch a concurrent writer.
type Check string

const (
	// Version guards each write with the row's version field.
	Version Check = "version"
	// RowLock reads rows with SELECT … FOR UPDATE, and needs no version field.
	RowLock Check = "rowlock"
)

// A Switch is a setting that is on, off or, at zero, inherited.
type Switch uint8

// The positions of a [Switch].
const (
	On Switch = iota + 1
	Off
)

// None sets Slice, MaxHold, Commit.Retries or Commit.Backoff to nothing at all,
// where zero would inherit a value.
const None = -1

// MinLease is the shortest lease that leaves time to renew it.
const MinLease = 100 * time.Millisecond
