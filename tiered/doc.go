// Package tiered locks a key in a process, then across a fleet.
//
// A call passes the tiers that its key's policy names, and leaves them in reverse:
//
//	caller ─▶ outer backends ─▶ local tier ─▶ inner backends ─▶ lease
//	          (usually none)    one contender  one holder in
//	                            per process    the whole fleet
//
// The inner backends form one grant. When its holder unlocks and another caller of
// the same process waits, the grant is handed on with no round trip, until its time
// slice is over and other processes get their turn. Operations that are pending
// together share a round trip, and waiters are woken by the backend.
//
// # Guarantees
//
// While a lease's context is alive, nobody else holds its keys. The lease is
// renewed in the background. Its deadline is counted from the sending of the last
// request that extended it, less a tenth, so a holder that is cut off is told before
// the backend can grant the key again.
//
// No lock can stop a process that is paused past its lease, or a backend that
// forgets its data. Against those, guard the write itself: with [Lease.Token], or
// with a commit tier such as package dbversion.
//
// # Re-entry
//
// Passing a lease's context to another call on the same key lends the lock to that
// call. Deeper calls use the inner lease's context. Two borrowers from one lease
// exclude each other, and the key is released when the last of them has unlocked.
//
// # Writing a tier
//
// A distributed tier implements [Backend]. Package locktest checks it.
package tiered
