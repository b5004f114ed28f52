package tiered

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/policy"
)

// A generation is one set of policies, bound to the pipeline's tiers.
type generation struct {
	set   *policy.Set
	plans []plan // in the order of set.Policies
	// floor is the least fence of its grants. A key that nobody locks while a migration's
	// backends overlap is never raised in the new one. But no backend's fences run ahead
	// of the clock, so the time of the move is above all that the old one gave out.
	floor int64
	// keys counts the keys that are held or being acquired under this generation.
	keys atomic.Int64
}

// A plan is a policy with its tiers looked up.
type plan struct {
	policy.Policy
	p   *Pipeline
	gen *generation
	// The outer backends come before the local tier, and the inner ones after it.
	// Without a local tier, all are outer.
	outer, inner []stage
	local        bool
	localWait    time.Duration
	// slice is how long the inner grant may serve further callers, if positive.
	slice time.Duration
}

// A stage is one backend in a plan.
type stage struct {
	link        *link
	wait, lease time.Duration
}

func (g *generation) plan(key string) *plan { return &g.plans[g.set.Index(key)] }

func (pl *plan) stages() []stage { return slices.Concat(pl.outer, pl.inner) }

func (p *Pipeline) compile(set *policy.Set) (*generation, error) {
	if set == nil {
		var err error
		if set, err = policy.New(); err != nil {
			return nil, err
		}
	}
	if err := set.CheckTiers(p.names); err != nil {
		return nil, err
	}
	g := &generation{set: set}
	for _, pol := range set.Policies() {
		g.plans = append(g.plans, p.bind(g, pol))
	}
	return g, nil
}

func (p *Pipeline) bind(g *generation, pol policy.Policy) plan {
	if len(pol.Tiers) == 0 {
		for _, name := range p.names {
			pol.Tiers = append(pol.Tiers, policy.Tier{Name: name, Lease: pol.Lease})
		}
	}
	pol.Wait = min(pol.Wait, forever)
	pl := plan{Policy: pol, p: p, gen: g, slice: min(pol.Slice, forever)}
	for _, t := range pol.Tiers {
		wait := min(cmp.Or(t.Wait, pol.Wait), forever)
		if t.Name == p.localName {
			pl.local, pl.localWait = true, wait
			continue
		}
		i := slices.IndexFunc(p.links, func(l *link) bool { return l.name == t.Name })
		s := stage{link: p.links[i], wait: wait, lease: min(t.Lease, forever)}
		if pl.local {
			pl.inner = append(pl.inner, s)
		} else {
			pl.outer = append(pl.outer, s)
		}
	}
	if len(pl.outer) > 0 {
		// Each caller comes with a fence of its own, which its token must build on.
		pl.slice = policy.None
	}
	return pl
}

// pin returns the current generation, with n more keys counted under it.
func (p *Pipeline) pin(n int) *generation {
	for {
		g := p.current.Load()
		g.keys.Add(int64(n))
		// If it is still current, any later reload sees the count.
		if p.current.Load() == g {
			return g
		}
		p.unpin(g, n)
	}
}

func (p *Pipeline) unpin(g *generation, n int) {
	g.keys.Add(-int64(n))
	p.progress()
}

// Policy returns the policy in force for key, with every field filled in. Its Tiers
// must not be changed.
func (p *Pipeline) Policy(key string) policy.Policy { return p.current.Load().plan(key).Policy }

// Policies returns the policies in force.
func (p *Pipeline) Policies() *policy.Set { return p.current.Load().set }

// SetPolicies replaces the policies, atomically. Calls in flight and leases keep
// the ones that they began with. Nil means the defaults.
//
// It refuses a set under which some key would not be excluded from holders under
// the present policies, or under earlier ones that are still in use; see
// [policy.CheckReload]. In the second case, the error is [ErrPoliciesInUse].
func (p *Pipeline) SetPolicies(set *policy.Set) error {
	next, err := p.compile(set)
	if err != nil {
		return fmt.Errorf("tierlock: %w", err)
	}
	p.reload.Lock()
	defer p.reload.Unlock()
	if p.closing.Load() {
		return fmt.Errorf("tierlock: %w", ErrClosed)
	}
	current := p.current.Load()
	if err := policy.CheckReload(current.set, next.set, p.names, p.localName); err != nil {
		return fmt.Errorf("tierlock: %w", err)
	}
	p.older = slices.DeleteFunc(p.older, (*generation).idle)
	for _, g := range p.older {
		if err := policy.CheckReload(g.set, next.set, p.names, p.localName); err != nil {
			return fmt.Errorf("tierlock: %w (%s): %w", ErrPoliciesInUse, g.set.Hash(), err)
		}
	}
	if next.floor = current.floor; !slices.EqualFunc(current.plans, next.plans, sameRoute) {
		next.floor = max(next.floor, clockFence(time.Now().Add(clockSkew)))
	}
	p.older = append(p.older, current)
	p.current.Store(next)
	p.shelf.clear() // no later call could use what is cached
	return nil
}

// clockSkew is how far a backend's clock may be ahead of this process's for a
// generation's floor to hold.
const clockSkew = time.Second

// sameRoute reports whether two plans send the same keys to the same backends.
func sameRoute(a, b plan) bool {
	return a.Match == b.Match && slices.EqualFunc(a.stages(), b.stages(), func(a, b stage) bool { return a.link == b.link })
}

func (g *generation) idle() bool { return g.keys.Load() == 0 }

// draining counts the keys that are held or being acquired under replaced generations.
func (p *Pipeline) draining() (keys int) {
	p.reload.Lock()
	defer p.reload.Unlock()
	for _, g := range p.older {
		keys += int(g.keys.Load())
	}
	return keys
}

// idle reports whether no key is held or being acquired. The pipeline must be closing.
func (p *Pipeline) idle() bool { return p.draining() == 0 && p.current.Load().idle() }
