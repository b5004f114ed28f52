package tiered

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// Stats is the part of a pipeline's state that is cheap to read.
type Stats struct {
	// Waiting counts the calls that are acquiring.
	Waiting int
	// PolicyHash identifies the policies in force.
	PolicyHash string
	// Draining counts the keys that are still held or awaited under earlier policies. A
	// fleet has converged when all its processes have one hash and none is draining.
	Draining int
	Backends []BackendState
}

// BackendState is a backend's health, as this process's own calls have found it.
type BackendState struct {
	Name string
	// Down says that the backend has failed for long enough to open the breaker.
	Down bool
	// FailingSince and Err tell of the failures since the last answer, if any.
	FailingSince time.Time
	Err          error
}

// Stats returns the pipeline's present state, in constant time.
func (p *Pipeline) Stats() Stats {
	s := Stats{Waiting: int(p.waiting.Load()), PolicyHash: p.Policies().Hash()}
	s.Draining = p.draining() // after the hash, so that a reload in between cannot hide keys
	now := p.clock.now()
	for _, l := range p.links {
		b := BackendState{Name: l.name, Down: l.down(now)}
		if f := l.failing.Load(); f != nil {
			b.FailingSince, b.Err = p.clock.wall(f.since), f.cause
		}
		s.Backends = append(s.Backends, b)
	}
	return s
}

// A Snapshot shows what one process holds and waits for. Its keys are read one after
// another, not at one instant.
type Snapshot struct {
	Stats
	// Keys counts the keys that are held or awaited.
	Keys int
	// Locks has those with the longest queues and, among equals, the oldest.
	Locks []LockState
	// Hot has the keys that callers have queued for most often lately, hottest first.
	// Only the local tier keeps that history.
	Hot []HotKey
}

// LockState is one key in one process.
type LockState struct {
	Key string
	// Policy is the pattern of the policy that is now in force for the key.
	Policy           string
	Holders, Waiters int
	// Token and Since are those of the newest holder. They are zero if there is none.
	Token int64
	Since time.Time
}

// A HotKey is a key that callers have had to queue for.
type HotKey struct {
	Key string
	// Heat counts those callers. Each counts half as much after every 30 seconds.
	Heat float64
}

// Snapshot returns the pipeline's present state, with up to limit locks and as many hot
// keys. It takes time in proportion to the keys in use, and holds up no caller for long.
func (p *Pipeline) Snapshot(limit int) Snapshot {
	limit = max(limit, 0)
	s := Snapshot{Stats: p.Stats()}
	locks := p.outerLocks()
	if p.table != nil {
		s.Hot = p.table.Hot(limit)
		for state := range p.table.Locks() {
			state.Waiters += locks[state.Key].Waiters
			locks[state.Key] = state
		}
	}
	s.Keys = len(locks)
	s.Locks = slices.SortedFunc(maps.Values(locks), func(a, b LockState) int {
		return cmp.Or(cmp.Compare(b.Waiters, a.Waiters), a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key))
	})
	s.Locks = slices.Clone(s.Locks[:min(limit, len(s.Locks))])
	for i := range s.Locks {
		s.Locks[i].Policy = p.Policy(s.Locks[i].Key).Match
	}
	return s
}

// outerLocks returns the callers that the local tier does not see.
func (p *Pipeline) outerLocks() map[string]LockState {
	locks := make(map[string]LockState)
	for _, l := range p.links {
		for _, h := range l.all() {
			g := h.g
			if len(g.plan.outer) == 0 || h.stage != &g.plan.outer[0] {
				continue
			}
			state := locks[g.key]
			state.Key = g.key
			g.state.Lock()
			switch {
			case h.freed, g.plan.local && g.holds[len(g.holds)-1].held:
			case !g.sealed:
				state.Waiters++
			default:
				state.Holders++
				if since := p.clock.wall(g.sliceEnd.add(-g.plan.slice)); since.After(state.Since) {
					state.Token, state.Since = g.fence<<holderBits, since
				}
			}
			g.state.Unlock()
			if state.Holders+state.Waiters > 0 {
				locks[g.key] = state
			}
		}
	}
	return locks
}
