package local

import (
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// heatBatch is how many contended claims a live entry counts before it tells the
// history, which is too slow to be told of each.
const heatBatch = 64

// An entry is one key's holders and queue, and the [tiered.Seat] of each holder.
//
// It is in its shard exactly while it has a holder. The head of its queue never
// fits beside the holders.
type entry struct {
	table *table
	shard *shard
	key   string

	holders int32
	// The holders are one group, or have shares that weigh this much in all, or
	// there is one exclusive holder and both fields are zero.
	group  *tiered.Group
	weight int32
	// Capacity is common to all sharers, who are the holders and waiters that have
	// a share. It means nothing if there are none.
	capacity, sharers int32

	head, tail *waiter
	waiting    int32
	heat       int32
	listed     bool // in the shard's unswept

	token, since atomic.Int64
}

// arrive seats a claim, refuses it, or counts it in for the queue.
func (e *entry) arrive(c *tiered.Claim) (seated bool, err error) {
	shared := !c.Share.Exclusive()
	seated = e.head == nil && e.fits(c.Share, c.Group)
	waits := !seated || e.group != nil
	switch {
	case shared && e.sharers > 0 && c.Share.Capacity != e.capacity:
		return false, tiered.ErrCapacity
	case !seated && c.Wait <= 0:
		return false, tiered.ErrBusy
	case waits && e.backlog() >= c.MaxQueue:
		return false, tiered.ErrOverloaded
	}
	if shared {
		e.capacity = c.Share.Capacity
		e.sharers++
	}
	if waits {
		e.heat++
	}
	if seated {
		e.seat(c.Share, c.Group)
	}
	return seated, nil
}

func (e *entry) backlog() int {
	if e.group != nil {
		return int(e.waiting + e.holders - 1)
	}
	return int(e.waiting)
}

func (e *entry) fits(s tiered.Share, g *tiered.Group) bool {
	switch {
	case e.holders == 0:
		return true
	case s.Exclusive():
		return g != nil && g == e.group
	default:
		return e.weight > 0 && s.Weight <= s.Capacity-e.weight
	}
}

func (e *entry) seat(s tiered.Share, g *tiered.Group) {
	e.holders++
	e.weight += s.Weight
	e.group = g
}

func (e *entry) unseat(s tiered.Share) {
	e.holders--
	e.weight -= s.Weight
}

// forget uncounts a holder or waiter that has gone.
func (e *entry) forget(s tiered.Share) {
	if !s.Exclusive() {
		e.sharers--
	}
}

// admit seats the waiters that fit, in order. The first gets the baton.
func (e *entry) admit(baton tiered.Baton) {
	for w := e.head; w != nil && e.fits(w.share, w.group); w = e.head {
		e.seat(w.share, w.group)
		w.baton, baton = baton, tiered.Baton{}
		e.dequeue(w)
	}
}

func (e *entry) Pass(s tiered.Share, baton tiered.Baton) bool {
	e.shard.mu.Lock()
	e.unseat(s)
	if w := e.head; w == nil || !e.fits(w.share, w.group) {
		e.seat(s, e.group)
		e.shard.mu.Unlock()
		return false
	}
	e.depart(s, baton)
	return true
}

func (e *entry) Leave(s tiered.Share) {
	e.shard.mu.Lock()
	e.unseat(s)
	e.depart(s, tiered.Baton{})
}

// depart finishes an unseated holder's leaving, and unlocks the shard.
func (e *entry) depart(s tiered.Share, baton tiered.Baton) {
	e.forget(s)
	if e.holders == 0 && e.head != nil {
		e.since.Store(0) // the next may have to wait in a later tier
	}
	e.admit(baton)
	t, key, empty := e.table, e.key, e.holders == 0
	var heat int32
	if empty || e.heat >= heatBatch {
		heat, e.heat = e.heat, 0
	}
	if empty {
		e.shard.entries.Delete(key)
	}
	e.shard.mu.Unlock()

	if empty {
		*e = entry{table: t}
		t.entries.Put(e)
	}
	if heat > 0 {
		t.warm(key, heat)
	}
}

func (e *entry) Note(token int64, since time.Time) {
	e.token.Store(token)
	e.since.Store(since.UnixNano())
}

func (e *entry) state() tiered.LockState {
	state := tiered.LockState{Key: e.key, Waiters: int(e.holders + e.waiting)}
	// Until one of them is noted, those who have a seat still wait in later tiers.
	if since := e.since.Load(); since != 0 {
		state.Holders, state.Waiters = int(e.holders), int(e.waiting)
		state.Token, state.Since = e.token.Load(), time.Unix(0, since)
	}
	return state
}
