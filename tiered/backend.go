package tiered

import (
	"context"
	"time"
)

// A Tier is one stage of a pipeline: either a [Local] or a [Backend].
type Tier interface {
	// Name is what policies, errors and metrics call the tier.
	Name() string
}

// A Backend is a distributed tier.
//
// A backend never waits for a lock. It executes batches of replay-safe
// operations and passes on hints. Deadlines, batching, retries, re-checks,
// renewal, clean-up, hand-off and re-entry are the pipeline's work.
type Backend interface {
	Tier
	// Connect returns a client of the lock service for one pipeline, which
	// closes it. It does no I/O. Conns of one Backend are as independent as
	// those of two processes.
	Connect(Hints) (Conn, error)
}

// A Driver builds a backend from a URL in a configuration file. Each backend's
// package exports one, so that a program links only the backends it names.
type Driver struct {
	// Schemes are the URL schemes that Open understands, in lower case.
	Schemes []string
	// Open returns a backend with the given name. It does no I/O, and its
	// errors never hold a password.
	Open func(name, url string) (Backend, error)
}

// A Conn is one pipeline's client of a lock service. Its methods are called
// concurrently.
type Conn interface {
	// Traits is called once, and does no I/O.
	Traits() Traits

	// Exec performs ops, in as few round trips as it can, and returns one
	// Result for each. An error or a panic stands for [Failed] for all of them.
	//
	// No two ops of a batch have the same key. Across batches, the ops on one key
	// are sent one at a time, with two exceptions: a Renew may overlap anything,
	// and once ctx has ended the pipeline stops waiting for the call, ignores
	// its results and may send the key's next op.
	Exec(ctx context.Context, ops []Op) ([]Result, error)

	// Close stops the Conn's goroutines and connections without waiting for a
	// silent server. It frees nothing that is still held: the holder may be
	// running yet, so its grant must last as long as the last Result promised.
	Close() error
}

// Traits tell the pipeline how to drive a [Conn]. Zero values are valid.
type Traits struct {
	// MaxBatch is the most ops in one Exec. The default is 256.
	MaxBatch int
	// Parallel is how many batches may be under way at once, renewals aside. The
	// default, 1, makes the largest batches.
	Parallel int
	// NoSemaphores says that the backend can tell readers from writers but cannot
	// count permits.
	NoSemaphores bool
}

// Hints lets a backend ask the pipeline to look again. A hint proves nothing,
// so a spurious one is harmless, and a missed one costs time only. The methods
// do not block, and may be called from any goroutine, Exec's included.
type Hints interface {
	// Wake repeats the owner's Acquire if it waits, and renews its grant if it
	// holds one. A hint that overtakes the answer to that Acquire is not lost.
	Wake(owner string)
	// WakeAll wakes every owner: hints may have been missed, the server has
	// restarted, or a session is gone.
	WakeAll()
}

// An Op is one operation on one lock. Sending it again, after any outcome, is
// as good as sending it once.
type Op struct {
	Kind OpKind
	// Doubt says that an earlier op of this owner got no answer. It may have been
	// applied, or be on its way still. On a Release, the backend must see to it
	// that a Try or Acquire which arrives later blocks nobody.
	Doubt bool
	// Key is 1 to [MaxKeyLen] arbitrary bytes.
	Key string
	// Owner names one request for the lock and the grant that it becomes. It is
	// never used again. It has at most [MaxOwnerLen] bytes, from A-Z, a-z, 0-9,
	// dot, dash and underscore.
	Owner string
	// Share is the same in all of an owner's ops.
	Share Share
	// Lease is how long a grant should outlive a silent client. It is the same in
	// all of an owner's ops.
	Lease time.Duration
	// Value is the argument of Raise and Mark.
	Value int64
}

// An OpKind says what an [Op] does. Any op may also be answered [Failed] or
// [Refused].
type OpKind uint8

const (
	// Try takes the lock if that needs no waiting and passes no waiter. It is
	// answered OK, also if the owner holds the lock already, or Busy, in which
	// case it leaves nothing behind.
	Try OpKind = iota + 1

	// Acquire is Try, except that the owner takes or keeps a place in the key's
	// first-come, first-served queue and is answered Queued. It is repeated on a
	// hint and after [Result.Recheck]. A place that was lost is taken anew. The
	// places of dead clients expire, side by side and within a lease.
	Acquire

	// Renew extends the owner's grant and is answered OK, or Gone if the grant has
	// expired, vanished or been revoked. It never creates anything.
	Renew

	// Release ends the owner's grant or place in the queue, and has the next in
	// line woken. It is answered Gone only if the owner surely had neither, and
	// otherwise OK.
	Release

	// Raise makes the fence of every later grant of the key greater than Value. It
	// is sent while the owner holds the key, and answered OK. It keeps tokens
	// rising between holders that pass different, overlapping sets of backends. A
	// backend whose fences do not follow its clock raises those of all its keys.
	Raise

	// Mark stores Value, with the owner, as the key's mark, unless another owner
	// has stored that value or a greater one. It is answered OK if the stored mark
	// is now this owner's, and otherwise Busy. Marks belong to no session, never
	// expire, and have nothing to do with the lock of the same key. Value is
	// positive and below 2^53.
	Mark
)

// A Result answers an [Op].
type Result struct {
	Status Status

	// Fence comes with OK for Try and Acquire. It is below [MaxFence], and greater
	// than the fence of every earlier grant of the key that excludes this one. A
	// backend that has no such number gives zero.
	Fence int64

	// Valid comes with OK for Try, Acquire and Renew: the server will keep the
	// grant at least this long, counted from when Exec was called. The pipeline
	// takes off its own margin, and renews after a third.
	//
	// With Failed for Release, it is how much longer the grant may linger if that
	// can exceed its lease, as on a session that other grants keep alive. The
	// pipeline goes on trying for that long.
	Valid time.Duration

	// Recheck comes with Queued: the Acquire is to be repeated after this long if
	// no hint comes. Zero means a third of the lease, and at most a second.
	Recheck time.Duration

	// Err is the cause of Failed or Refused. It never holds a password.
	Err error
}

// A Status is the outcome of an [Op].
type Status uint8

const (
	// Failed means that the op may or may not have been applied, and that
	// repeating it may help.
	Failed Status = iota
	// Refused means that repeating the op cannot help: a wrong password, a missing
	// table, or [ErrCapacity].
	Refused
	// OK means granted, renewed, released, raised or marked.
	OK
	// Queued means that the owner has a place in the queue.
	Queued
	// Busy means that others hold or await the key, or have marked it.
	Busy
	// Gone means that the owner does not hold the key.
	Gone
)

// A Share is how much of a lock an owner wants. The zero Share is all of it,
// and excludes every other.
//
// Other shares of one key may be held together while their weights add up to no
// more than their capacity. One whose capacity differs from that of a share
// that is held or queued is refused with [ErrCapacity].
type Share struct {
	Weight, Capacity int32
}

// Exclusive reports whether s is the whole lock.
func (s Share) Exclusive() bool { return s.Capacity == 0 }

// Limits of the contract.
const (
	// MaxKeyLen is the longest key, in bytes.
	MaxKeyLen = 512
	// MaxOwnerLen is the longest owner id, in bytes.
	MaxOwnerLen = 80
	// ReadCapacity is the capacity of a read lock, whose weight is 1. Semaphores
	// have less.
	ReadCapacity = 1 << 30
	// MaxFence bounds fences. A grant's tokens are its fence followed by 14 bits
	// that count its holders.
	MaxFence = 1 << (63 - holderBits)

	holderBits = 14
)

// A backend whose fences must survive the loss of its data derives them from
// its clock, as the number of FenceTicks since FenceEpoch. That stays below
// [MaxFence] until 2096, and runs faster than a server can grant.
const (
	// FenceEpoch is the start of 2025, in Unix seconds.
	FenceEpoch = 1_735_689_600
	// FenceTick is the resolution of a fence that is derived from a clock.
	FenceTick = 4 * time.Microsecond
)
