package sqllock

import (
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// These are part of the stored format: clients that differed on them would
// replay a journal differently.
const (
	// maxClaims bounds a row, which each operation rewrites, to about half a megabyte.
	maxClaims = 4096
	// burial is how long a buried owner's requests are ignored.
	burial = micros(time.Minute / time.Microsecond)
)

// A lock is the state of one key. It is a function of the journal alone: it
// does no I/O and reads no clock.
type lock struct {
	// fence is the greatest that was granted or raised to.
	fence int64
	// claims are in order of arrival, so holders come before waiters.
	claims []claim
	graves []grave
	mark   mark

	// The rest tells what the journal's operations did, and is not folded.

	// woken are the owners that the last operation granted or revoked.
	woken []string
	// strangers are the owners whose release found nothing.
	strangers []string
}

// A claim is one owner's grant or place in the queue.
type claim struct {
	owner   string
	share   tiered.Share
	expires micros
	fence   int64 // zero while it waits
	granted micros
	revoked bool
}

// A grave shuts out an owner that gave up while a request of its own may have
// been on its way. Nobody would release what that request took.
type grave struct {
	owner   string
	expires micros
}

type mark struct {
	owner string
	value int64
}

func (l *lock) apply(r record) {
	switch r.verb {
	case factFence:
		l.fence = r.args[0]
	case factMarked:
		l.mark = mark{r.owner, r.args[0]}
	case factBuried:
		l.graves = append(l.graves, grave{r.owner, r.time})
	case factWaiter, factHolder, factRevoked:
		l.claims = append(l.claims, claim{
			owner: r.owner, share: shareOf(r.args[0], r.args[1]), expires: r.time,
			fence: r.args[2], granted: r.args[3], revoked: r.verb == factRevoked,
		})
	default:
		l.woken = l.woken[:0]
		l.expire(r.time)
		l.admit(r.time) // before a Try looks for waiters
		l.operate(r)
		l.admit(r.time)
	}
}

func (l *lock) operate(r record) {
	c := l.find(r.owner)
	switch r.verb {
	case opTry, opAcquire:
		if c == nil {
			l.join(r)
		} else {
			c.extend(r.time + r.args[0])
		}
	case opRenew:
		if c.holds() {
			c.extend(r.time + r.args[0])
		}
	case opRelease, opBury:
		if c == nil {
			l.strangers = append(l.strangers, r.owner)
		}
		l.claims = slices.DeleteFunc(l.claims, func(c claim) bool { return c.owner == r.owner })
		if r.verb == opBury && !l.buried(r.owner) && len(l.graves) < maxClaims {
			l.graves = append(l.graves, grave{r.owner, r.time + burial})
		}
	case opRaise:
		l.fence = max(l.fence, r.args[0])
	case opMark:
		if r.args[0] > l.mark.value {
			l.mark = mark{r.owner, r.args[0]}
		}
	case opRevoke:
		if c.holds() {
			c.revoked = true
			l.woken = append(l.woken, c.owner)
		}
	default:
	}
}

func (l *lock) join(r record) {
	share := shareOf(r.args[1], r.args[2])
	if l.buried(r.owner) || l.disagreesWith(share) || l.full() {
		return
	}
	l.claims = append(l.claims, claim{owner: r.owner, share: share, expires: r.time + r.args[0]})
	if r.verb == opTry && l.fitting() < len(l.claims) {
		l.claims = l.claims[:len(l.claims)-1]
	}
}

// expire drops what has run out. Each claim has its own deadline, so the delays
// that dead waiters cause do not add up.
func (l *lock) expire(now micros) {
	l.claims = slices.DeleteFunc(l.claims, func(c claim) bool { return c.expires <= now })
	l.graves = slices.DeleteFunc(l.graves, func(g grave) bool { return g.expires <= now })
}

// admit grants the lock to the waiters whose turn it is. A grant lasts as long as
// the place would have, so its owner can learn of it without writing.
func (l *lock) admit(now micros) {
	for i := range l.fitting() {
		if c := &l.claims[i]; !c.holds() {
			l.fence = max(l.fence+1, fenceAt(now))
			c.fence, c.granted = l.fence, now
			l.woken = append(l.woken, c.owner)
		}
	}
}

// fitting returns how many of the first claims may be held together.
func (l *lock) fitting() int {
	var used int64
	for i, c := range l.claims {
		if c.share.Exclusive() {
			return max(i, 1)
		}
		if used += int64(c.share.Weight); used > int64(c.share.Capacity) {
			return i
		}
	}
	return len(l.claims)
}

// forgettable reports whether a missing row would serve as well as this one from
// the given time on. That includes the fence: the clock must have passed it.
func (l *lock) forgettable(since micros) bool {
	return l.mark.value == 0 && l.fence < fenceAt(since) &&
		!slices.ContainsFunc(l.claims, func(c claim) bool { return c.expires > since }) &&
		!slices.ContainsFunc(l.graves, func(g grave) bool { return g.expires > since })
}

func (l *lock) index(owner string) int {
	return slices.IndexFunc(l.claims, func(c claim) bool { return c.owner == owner })
}

// find returns the owner's claim, or nil.
func (l *lock) find(owner string) *claim {
	if i := l.index(owner); i >= 0 {
		return &l.claims[i]
	}
	return nil
}

// holders returns the claims that are granted.
func (l *lock) holders() []claim { return l.claims[:l.fitting()] }

func (l *lock) buried(owner string) bool {
	return slices.ContainsFunc(l.graves, func(g grave) bool { return g.owner == owner })
}

func (l *lock) disagreesWith(s tiered.Share) bool {
	return !s.Exclusive() && slices.ContainsFunc(l.claims, func(c claim) bool {
		return !c.share.Exclusive() && c.share.Capacity != s.Capacity
	})
}

func (l *lock) full() bool { return len(l.claims) >= maxClaims }

func (c *claim) holds() bool { return c != nil && c.fence != 0 }

// extend never shortens a claim: a statement that was held up is applied after
// later ones, whose answers must stay true.
func (c *claim) extend(until micros) {
	if !c.revoked {
		c.expires = max(c.expires, until)
	}
}

func shareOf(weight, capacity int64) tiered.Share {
	return tiered.Share{Weight: int32(weight), Capacity: int32(capacity)} //nolint:gosec // They were stored from int32s.
}

// fenceAt returns the least fence of a grant at the given time. Because fences
// follow the clock, a key's row can be deleted without their starting over.
func fenceAt(now micros) int64 {
	return (now - tiered.FenceEpoch*time.Second.Microseconds()) / tiered.FenceTick.Microseconds()
}
