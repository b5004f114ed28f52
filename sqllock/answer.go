package sqllock

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// clockStep is the resolution of the coarsest database clock, SQLite's.
	clockStep = time.Millisecond

	// The waiter that is next polls between minPoll and maxHeadPoll apart, and
	// those behind it less often, down to once in maxPoll.
	minPoll     = time.Millisecond
	maxHeadPoll = 100 * time.Millisecond
	maxPoll     = time.Second
)

var (
	errBuried   = errors.New("sqllock: the owner has been released")
	errFull     = fmt.Errorf("sqllock: %w: a key has at most %d holders and waiters", tiered.ErrOverloaded, maxClaims)
	errVanished = errors.New("sqllock: the lock's row changed before the answer could be read")
)

// A view is a lock as the database showed it at some time during an Exec.
type view struct {
	*lock
	journal string
	now     micros
	err     error // if the journal is unreadable; lock is then nil
}

func viewOf(r row) view {
	l, err := replay(r.journal)
	return view{lock: l, journal: r.journal, now: r.now, err: err}
}

// answer returns the result of an op that is in the journal, or in its past:
// on MySQL other clients may write between the op and the view. If pushed, waiters
// are woken, and need not poll.
func (v view) answer(op tiered.Op, pushed bool) tiered.Result {
	if v.err != nil {
		return tiered.Result{Status: tiered.Refused, Err: v.err}
	}
	switch op.Kind {
	case tiered.Try, tiered.Acquire:
		return v.answerRequest(op, pushed)
	case tiered.Renew:
		if c := v.find(op.Owner); c.holds() && !c.revoked && v.left(c) > 0 {
			return tiered.Result{Status: tiered.OK, Valid: v.left(c)}
		}
		return tiered.Result{Status: tiered.Gone}
	case tiered.Release:
		if slices.Contains(v.strangers, op.Owner) {
			return tiered.Result{Status: tiered.Gone}
		}
	case tiered.Mark:
		if v.mark.owner != op.Owner {
			return tiered.Result{Status: tiered.Busy}
		}
	case tiered.Raise:
	}
	return tiered.Result{Status: tiered.OK}
}

func (v view) answerRequest(op tiered.Op, pushed bool) tiered.Result {
	switch c := v.find(op.Owner); {
	case c.holds() && v.left(c) > 0:
		return tiered.Result{Status: tiered.OK, Fence: c.fence, Valid: v.left(c)}
	case c.holds():
		return tiered.Result{Status: tiered.Failed, Err: errVanished}
	case c == nil && v.buried(op.Owner):
		return tiered.Result{Status: tiered.Refused, Err: errBuried}
	case c == nil && v.disagreesWith(op.Share):
		return tiered.Result{Status: tiered.Refused, Err: tiered.ErrCapacity}
	case op.Kind == tiered.Try:
		return tiered.Result{Status: tiered.Busy}
	case c != nil:
		return tiered.Result{Status: tiered.Queued, Recheck: v.recheck(op, pushed)}
	case v.full():
		return tiered.Result{Status: tiered.Refused, Err: errFull}
	default:
		return tiered.Result{Status: tiered.Failed, Err: errVanished}
	}
}

// settles reports whether a repeated Acquire can be answered from the view as it
// is: the owner's claim is fresh, and no claim has run out.
func (v view) settles(op tiered.Op) bool {
	if v.err != nil {
		return false
	}
	c := v.find(op.Owner)
	return c != nil && v.left(c) > op.Lease-op.Lease/3 &&
		!slices.ContainsFunc(v.claims, func(c claim) bool { return c.expires <= v.now })
}

// recheck returns when a waiter should look again: in time to keep its place and
// to see a claim ahead of it run out. One that must poll expects each turn ahead
// of it to take as long as the present one has so far, and looks four times as
// often.
func (v view) recheck(op tiered.Op, pushed bool) time.Duration {
	place, holders := v.index(op.Owner), v.holders()
	wait := min(maxPoll, op.Lease/3)
	for _, c := range v.claims[:place] {
		wait = min(wait, duration(c.expires-v.now))
	}
	if !pushed && len(holders) > 0 {
		turn := duration(v.now - holders[len(holders)-1].granted)
		wait = min(wait, time.Duration(place-len(holders)+1)*min(max(turn/4, minPoll), maxHeadPoll))
	}
	return max(wait, minPoll)
}

// left is how long the database will keep c, counted from any time before the view.
func (v view) left(c *claim) time.Duration { return duration(c.expires-v.now) - clockStep }
