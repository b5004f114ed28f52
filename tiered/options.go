package tiered

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/policy"
)

// An Option changes one call. The zero Option changes nothing.
type Option struct {
	wait, lease time.Duration
	share       Share
	group       *Group
	commit      bool
	try         bool
	err         error
}

// WithWait bounds the call's waiting, in place of the policy's and its tiers' waits.
func WithWait(d time.Duration) Option {
	if d <= 0 {
		return Option{err: fmt.Errorf("wait %v is not positive; TryLock does not wait", d)}
	}
	return Option{wait: min(d, forever)}
}

// WithLease sets the lease in every tier, in place of the policy's.
func WithLease(d time.Duration) Option {
	if d < policy.MinLease {
		return Option{err: fmt.Errorf("lease %v is too short to renew; the least is %v", d, policy.MinLease)}
	}
	return Option{lease: min(d, forever)}
}

// Shared asks for a read lock: any number of readers may hold a key together, and
// a plain Lock is the writer. Readers that come after a waiting writer wait behind it.
func Shared() Option { return Option{share: readShare} }

var readShare = Share{Weight: 1, Capacity: ReadCapacity}

// ForCommit is for commit tiers, such as package dbversion, which check every
// write themselves. Their calls skip unreachable backends if the policy says to
// degrade; see [Lease.Degraded].
//
// With a group, calls that name it hold a key together in this process, on one
// distributed grant, and it is for the commit tier to order them. With nil, the
// lock is exclusive.
func ForCommit(g *Group) Option { return Option{commit: true, group: g} }

// A Group is a set of calls that may hold a key together; see [ForCommit].
type Group struct {
	_ byte // distinct groups need distinct addresses
}

// NewGroup returns a group that excludes every other.
func NewGroup() *Group { return new(Group) }

// with returns o, overridden by what the other options set.
func (o Option) with(others []Option) Option {
	for i := range others {
		n := &others[i]
		o.wait = cmp.Or(n.wait, o.wait)
		o.lease = cmp.Or(n.lease, o.lease)
		o.group = cmp.Or(n.group, o.group)
		o.commit = o.commit || n.commit
		o.err = cmp.Or(o.err, n.err)
		if !n.share.Exclusive() {
			if !o.share.Exclusive() && o.share != n.share {
				o.err = errSharedMix
			}
			o.share = n.share
		}
	}
	if o.commit && !o.share.Exclusive() {
		o.err = errSharedMix
	}
	return o
}

var errSharedMix = errors.New("a call is only one of a read lock, a semaphore's acquire and a commit")

// together reports whether such calls may use one grant at the same time.
func (o *Option) together() bool { return o.group != nil || o.share == readShare }
