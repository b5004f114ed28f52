package tiered

import (
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/tierlock/tierlock/internal/shrink"
)

// A shelf keeps, by key, the inner grant that a caller who has a seat may use although
// nobody passed it one. That is either a grant that readers or a group share, which is
// there while it has users, or a cached one, which has none and is there until its
// slice ends.
type shelf struct {
	shards [16]shelfShard
}

type shelfShard struct {
	mu     sync.Mutex
	grants shrink.Map[string, *grant]
}

var shelfSeed = maphash.MakeSeed()

func (s *shelf) lock(key string) *shelfShard {
	sh := &s.shards[maphash.String(shelfSeed, key)%uint64(len(s.shards))]
	sh.mu.Lock()
	return sh
}

// obtain returns the inner grant for pt: g if there is one, else the shelf's if that
// admits the caller, else a new one.
func (s *shelf) obtain(pt *part, g *grant, o *Option, now instant) *grant {
	sh := s.lock(pt.key)
	defer sh.mu.Unlock()
	shelved, found := sh.grants.Get(pt.key)
	if g == nil && found && (pt.joined || shelved.users == 0) && shelved.admit(pt.plan, o, now) {
		g = shelved
	}
	if g == nil {
		g = newGrant(pt.plan, pt.plan.inner, pt.key, o)
	}
	if found && shelved.users == 0 {
		sh.grants.Delete(pt.key)
		if shelved != g {
			shelved.release(now)
		}
	}
	if pt.joined {
		g.users++
		sh.grants.Set(pt.key, g)
	}
	return g
}

// leave counts out a user of g. It reports whether that was the last, which then has g
// to itself.
func (s *shelf) leave(g *grant) bool {
	sh := s.lock(g.key)
	defer sh.mu.Unlock()
	if g.users--; g.users > 0 {
		return false
	}
	sh.remove(g)
	return true
}

func (sh *shelfShard) remove(g *grant) bool {
	shelved, _ := sh.grants.Get(g.key)
	if shelved == g {
		sh.grants.Delete(g.key)
	}
	return shelved == g
}

// park caches g, which has no user, if its key's history says that this pays.
func (s *shelf) park(g *grant, now instant) bool {
	p := g.plan.p
	left, rivals := g.sliceLeft(now)
	if !p.table.Reused(g.key, g.plan.slice, rivals) || left <= 0 {
		return false
	}
	sh := s.lock(g.key)
	defer sh.mu.Unlock()
	// Read under the mutex, so that the clear after a reload or a shutdown misses nothing.
	if _, taken := sh.grants.Get(g.key); taken || p.closing.Load() || p.current.Load() != g.plan.gen {
		return false
	}
	sh.grants.Set(g.key, g)
	if g.parked == nil {
		g.parked = time.AfterFunc(left, func() { s.evict(g) })
	} else {
		g.parked.Reset(left)
	}
	return true
}

// evict releases g if it is cached.
func (s *shelf) evict(g *grant) {
	sh := s.lock(g.key)
	defer sh.mu.Unlock()
	if g.users == 0 && sh.remove(g) {
		g.parked.Stop()
		g.release(g.plan.p.clock.now())
	}
}

// clear releases all cached grants.
func (s *shelf) clear() {
	for i := range s.shards {
		sh := &s.shards[i]
		sh.mu.Lock()
		grants := slices.Collect(sh.grants.Values())
		sh.mu.Unlock()
		for _, g := range grants {
			s.evict(g)
		}
	}
}
