package locktest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A store is the state of a [Memory], and the reference for what each
// [tiered.Op] means. It does no I/O, reads no clock and takes no mutex.
type store struct {
	// lines has an entry for each key that is held or awaited.
	lines map[string]line
	marks map[string]mark
	// buried has the owners that were released in doubt. A request of theirs may
	// still be on its way, and nobody would release what it took.
	buried map[string]bool
	// fence is the greatest that was given out or raised to. One counter for all
	// keys lets a free key leave nothing behind.
	fence int64
	hints []hint
}

// A line is a key's holders and waiters, in order of arrival.
//
// A claim is admitted once it fits together with all that came before it. Those
// only ever leave, so an admitted claim stays admitted, and none is overtaken.
type line []*claim

// A claim is one owner's place in a line.
type claim struct {
	owner   string
	share   tiered.Share
	conn    *memoryConn // where its hints go
	expires time.Time
	fence   int64 // zero while it waits
	granted time.Time
	revoked bool
}

type mark struct {
	owner string
	value int64
}

type hint struct {
	conn  *memoryConn
	owner string
}

var errBuried = errors.New("locktest: the owner has been released")

// reset forgets all but the fence, which a real server would get back from its
// clock.
func (s *store) reset() {
	*s = store{lines: map[string]line{}, marks: map[string]mark{}, buried: map[string]bool{}, fence: s.fence}
}

func (s *store) apply(from *memoryConn, op tiered.Op, now time.Time) tiered.Result {
	s.expire(op.Key, now)
	switch op.Kind {
	case tiered.Try, tiered.Acquire:
		return s.acquire(from, op, now)
	case tiered.Renew:
		return s.renew(op, now)
	case tiered.Release:
		return s.release(op)
	case tiered.Raise:
		s.fence = max(s.fence, op.Value)
		return tiered.Result{Status: tiered.OK}
	case tiered.Mark:
		return s.mark(op)
	default:
		return tiered.Result{Status: tiered.Refused, Err: fmt.Errorf("locktest: unknown kind of op %d", op.Kind)}
	}
}

func (s *store) acquire(from *memoryConn, op tiered.Op, now time.Time) tiered.Result {
	if s.buried[op.Owner] {
		return tiered.Result{Status: tiered.Refused, Err: errBuried}
	}
	l := s.lines[op.Key]
	c := l.find(op.Owner)
	if c == nil {
		if l.disagreesWith(op.Share) {
			return tiered.Result{Status: tiered.Refused, Err: tiered.ErrCapacity}
		}
		c = &claim{owner: op.Owner, share: op.Share, conn: from}
		l = append(l, c)
	}
	admitted := slices.Contains(l.admitted(), c)
	if !admitted && op.Kind == tiered.Try {
		return tiered.Result{Status: tiered.Busy}
	}
	s.lines[op.Key] = l
	if !c.revoked {
		c.expires = now.Add(op.Lease)
	}
	if !admitted {
		return tiered.Result{Status: tiered.Queued}
	}
	if !c.holds() {
		s.fence++
		c.fence, c.granted = s.fence, now
	}
	return tiered.Result{Status: tiered.OK, Fence: c.fence, Valid: c.expires.Sub(now)}
}

func (s *store) renew(op tiered.Op, now time.Time) tiered.Result {
	c := s.lines[op.Key].find(op.Owner)
	if !c.holds() || c.revoked {
		return tiered.Result{Status: tiered.Gone}
	}
	c.expires = now.Add(op.Lease)
	return tiered.Result{Status: tiered.OK, Valid: op.Lease}
}

func (s *store) release(op tiered.Op) tiered.Result {
	if op.Doubt {
		s.buried[op.Owner] = true
	}
	if !s.remove(op.Key, func(c *claim) bool { return c.owner == op.Owner }) {
		return tiered.Result{Status: tiered.Gone}
	}
	return tiered.Result{Status: tiered.OK}
}

func (s *store) mark(op tiered.Op) tiered.Result {
	if op.Value > s.marks[op.Key].value {
		s.marks[op.Key] = mark{owner: op.Owner, value: op.Value}
	}
	if s.marks[op.Key].owner != op.Owner {
		return tiered.Result{Status: tiered.Busy}
	}
	return tiered.Result{Status: tiered.OK}
}

func (s *store) revoke(key, owner string, now time.Time) bool {
	s.expire(key, now)
	c := s.lines[key].find(owner)
	if !c.holds() {
		return false
	}
	c.revoked = true
	s.wake(c)
	return true
}

func (s *store) lose(key string, now time.Time) bool {
	s.expire(key, now)
	for _, c := range s.lines[key] {
		if c.holds() {
			s.wake(c)
		}
	}
	return s.remove(key, (*claim).holds)
}

func (s *store) describe(key string, now time.Time) tiered.LockInfo {
	info := tiered.LockInfo{Key: key}
	for _, c := range s.lines[key] {
		switch {
		case c.expired(now):
		case c.holds():
			info.Holders = append(info.Holders, tiered.HolderInfo{
				Owner: c.owner, Share: c.share, Age: now.Sub(c.granted), Left: c.expires.Sub(now), Revoked: c.revoked,
			})
		default:
			info.Waiters++
		}
	}
	return info
}

// expire drops the claims of silent clients. Each has its own deadline, so the
// delays that dead waiters cause do not add up.
func (s *store) expire(key string, now time.Time) {
	s.remove(key, func(c *claim) bool { return c.expired(now) })
}

// remove drops the claims on key that match, wakes the waiters that this admits,
// and reports whether any matched.
func (s *store) remove(key string, match func(*claim) bool) bool {
	before := len(s.lines[key])
	l := slices.DeleteFunc(s.lines[key], match)
	if len(l) == before {
		return false
	}
	s.lines[key] = l
	if len(l) == 0 {
		delete(s.lines, key)
	}
	for _, c := range l.admitted() {
		if !c.holds() {
			s.wake(c)
		}
	}
	return true
}

func (s *store) wake(c *claim) { s.hints = append(s.hints, hint{conn: c.conn, owner: c.owner}) }

func (s *store) takeHints() []hint {
	hints := s.hints
	s.hints = nil
	return hints
}

// admitted returns the longest head of l whose claims may be held together.
func (l line) admitted() line {
	if len(l) > 0 && l[0].share.Exclusive() {
		return l[:1]
	}
	var used int64
	for i, c := range l {
		used += int64(c.share.Weight)
		if c.share.Exclusive() || used > int64(c.share.Capacity) {
			return l[:i]
		}
	}
	return l
}

func (l line) disagreesWith(s tiered.Share) bool {
	return !s.Exclusive() && slices.ContainsFunc(l, func(c *claim) bool {
		return !c.share.Exclusive() && c.share.Capacity != s.Capacity
	})
}

// find returns the owner's claim, or nil.
func (l line) find(owner string) *claim {
	if i := slices.IndexFunc(l, func(c *claim) bool { return c.owner == owner }); i >= 0 {
		return l[i]
	}
	return nil
}

func (c *claim) holds() bool { return c != nil && c.fence != 0 }

func (c *claim) expired(now time.Time) bool { return !now.Before(c.expires) }
