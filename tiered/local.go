package tiered

import (
	"context"
	"iter"
	"time"
)

// Local is the in-process tier, which package local implements. It lets one
// contender per process through to the backends after it, and carries their
// grant from each holder to the next.
type Local interface {
	Tier
	// Open returns the tier's table. It fails while another pipeline has it open.
	Open() (Table, error)
}

// A Table orders the callers of one process, first come, first served per key.
type Table interface {
	// Acquire waits for a seat. It fails with ErrBusy, ErrTimeout, ErrOverloaded,
	// ErrCapacity, ErrClosed or ctx's error, and then holds nothing.
	Acquire(ctx context.Context, c Claim) (Admission, error)

	// Reused records an unlock of key, and reports whether its grant is worth
	// keeping for the given time: the key was unlocked as recently as that, and no
	// other process has wanted it lately. Rivals says that one just did.
	Reused(key string, within time.Duration, rivals bool) bool
	// Hot returns the n keys that callers have queued for most often lately.
	Hot(n int) []HotKey
	// Locks iterates over the keys that are held or awaited.
	Locks() iter.Seq[LockState]

	// Dismiss fails all waiting and later calls of Acquire with ErrClosed.
	Dismiss()
	// Close stops the table's goroutines. Seats may still be given up afterwards.
	Close()
}

// A Claim asks a [Table] for a key.
type Claim struct {
	Key   string
	Share Share
	// Group, with the zero Share, lets the claim in beside others of its group.
	Group *Group
	// Since is the present time, which the caller has just read.
	Since time.Time
	// Wait is how long to queue. At zero, a claim that would have to gets ErrBusy.
	Wait time.Duration
	// MaxQueue is how many claims may be waiting already. All but one of a group's
	// holders count as waiting, because they do so further on.
	MaxQueue int
}

// An Admission is a [Table]'s answer to a [Claim].
type Admission struct {
	Seat Seat
	// Baton is what the previous holder passed, if anything.
	Baton Baton
	// Queued says that the claim had to wait.
	Queued bool
}

// A Seat is a holder's place at a key. It is given up once, by Leave or by a
// Pass that succeeds, with the share that it was claimed with.
type Seat interface {
	// Pass gives up the seat if that admits a waiter, who gets the baton. Otherwise
	// it changes nothing and reports false.
	Pass(Share, Baton) bool
	// Leave gives up the seat.
	Leave(Share)
	// Note records the newest holder's token and start, for [Table.Locks].
	Note(token int64, since time.Time)
}

// A Baton is a distributed grant on its way from one local holder to the next.
type Baton struct{ grant *grant }
