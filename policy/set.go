package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"
)

// defaults is what the "*" policy inherits.
var defaults = Policy{
	Match:   "*",
	Wait:    30 * time.Second,
	Lease:   10 * time.Second,
	Slice:   10 * time.Millisecond,
	MaxHold: None,
	Cache:   Off,
	Degrade: Off,
	Queue:   Queue{PerKey: 200_000, Total: 1_000_000},
	Commit: Commit{
		Check:    Version,
		Timeout:  10 * time.Second,
		Retries:  10,
		Backoff:  2 * time.Millisecond,
		MaxGroup: 1000,
	},
}

// A Set gives every key a policy. It is made by [New] or [Load], never changes,
// and is safe for concurrent use.
type Set struct {
	// policies are resolved and sorted by specificity, so the last is "*".
	policies []Policy
	matcher  matcher
	hash     string
	mentions []mention
}

// A mention is the first place that names a tier.
type mention struct {
	tier  string
	place Error
}

// New checks the policies and returns them as a set. Their order does not
// matter. With none, every key has the defaults. A refusal is an [*Error].
func New(policies ...Policy) (*Set, error) {
	return build(policies, func(i int, field string) Error {
		return Error{Match: policies[i].Match, Field: field}
	})
}

// build is New, with a function that places a field of the i-th policy.
func build(given []Policy, place func(i int, field string) Error) (*Set, error) {
	s := &Set{policies: slices.Clone(given)}
	patterns := make(map[string]int, len(given))
	mentioned := make(map[string]bool)
	for i, p := range given {
		at := validator(func(field string) Error { return place(i, field) })
		if err := at.policy(p); err != nil {
			return nil, err
		}
		pattern := canonical(p.Match)
		if first, ok := patterns[pattern]; ok {
			if line := place(first, "match").Line; line > 0 {
				return nil, at("match").because("the policy on line %d has the same pattern", line)
			}
			return nil, at("match").because("two policies have this pattern")
		}
		patterns[pattern] = i
		s.policies[i].Match = pattern
		for j, t := range p.Tiers {
			if !mentioned[t.Name] {
				mentioned[t.Name] = true
				s.mentions = append(s.mentions, mention{t.Name, at(tierField(j, "name"))})
			}
		}
	}
	if _, ok := patterns["*"]; !ok {
		s.policies = append(s.policies, Policy{Match: "*"})
	}
	slices.SortFunc(s.policies, func(a, b Policy) int { return bySpecificity(a.Match, b.Match) })

	base := s.policies[len(s.policies)-1].inherit(defaults)
	sorted := make([]string, len(s.policies))
	for i, p := range s.policies {
		s.policies[i], sorted[i] = p.inherit(base), p.Match
	}
	s.matcher = compile(sorted)
	s.hash = digest(s.policies)
	return s, nil
}

// inherit fills p's zero fields from base. The result shares no memory with either.
func (p Policy) inherit(base Policy) Policy {
	if p.Tiers != nil {
		p.Tiers = slices.Clone(p.Tiers)
	} else {
		p.Tiers = slices.Clone(base.Tiers)
		for i := range p.Tiers {
			// A lease that the policy asks for beats one that comes with inherited tiers.
			fill(&p.Tiers[i].Lease, base.Lease)
			p.Tiers[i].Lease = cmp.Or(p.Lease, p.Tiers[i].Lease)
		}
	}
	fill(&p.Wait, base.Wait)
	fill(&p.Lease, base.Lease)
	fill(&p.Slice, base.Slice)
	fill(&p.MaxHold, base.MaxHold)
	fill(&p.Cache, base.Cache)
	fill(&p.Degrade, base.Degrade)
	fill(&p.Queue.PerKey, base.Queue.PerKey)
	fill(&p.Queue.Total, base.Queue.Total)
	fill(&p.Commit.Check, base.Commit.Check)
	fill(&p.Commit.Timeout, base.Commit.Timeout)
	fill(&p.Commit.Retries, base.Commit.Retries)
	fill(&p.Commit.Backoff, base.Commit.Backoff)
	fill(&p.Commit.MaxGroup, base.Commit.MaxGroup)
	for i := range p.Tiers {
		fill(&p.Tiers[i].Lease, p.Lease)
	}
	return p
}

func fill[T comparable](field *T, inherited T) { *field = cmp.Or(*field, inherited) }

// digest spells out the fields, so that processes of different releases agree.
func digest(policies []Policy) string {
	var b []byte
	for _, p := range policies {
		b = fmt.Appendf(b, "%x %d %d %d %d %d %d %d %d %s %d %d %d %d", p.Match,
			p.Wait, p.Lease, p.Slice, p.MaxHold, p.Cache, p.Degrade, p.Queue.PerKey, p.Queue.Total,
			p.Commit.Check, p.Commit.Timeout, p.Commit.Retries, p.Commit.Backoff, p.Commit.MaxGroup)
		for _, t := range p.Tiers {
			b = fmt.Appendf(b, " %x %d %d", t.Name, cmp.Or(t.Wait, p.Wait), t.Lease)
		}
		b = append(b, '\n')
	}
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:6])
}

// Policies returns a copy of the policies, from the most specific to "*", which
// is always there. They are resolved: no field is zero, except for a tier's Wait
// (no bound of its own) and Tiers (all of the pipeline's).
func (s *Set) Policies() []Policy {
	policies := slices.Clone(s.policies)
	for i := range policies {
		policies[i].Tiers = slices.Clone(policies[i].Tiers)
	}
	return policies
}

// Index returns the position in [Set.Policies] of the key's policy. It allocates
// nothing, and its time follows the length of the key, not the size of the set.
func (s *Set) Index(key string) int { return s.matcher.find(key) }

// For returns the key's resolved policy. It allocates nothing, so the policy's
// Tiers are the set's own and must not be changed.
func (s *Set) For(key string) Policy { return s.policies[s.Index(key)] }

// Hash returns twelve hexadecimal digits that stand for the resolved policies.
// Their order, comments, spelling and the backends' URLs do not enter into it.
func (s *Set) Hash() string { return s.hash }

// CheckTiers returns an [*Error] if a policy names a tier that is not configured.
func (s *Set) CheckTiers(configured []string) error {
	for _, m := range s.mentions {
		if !slices.Contains(configured, m.tier) {
			return m.place.because("tier %.80q is not configured; the tiers are %s", m.tier, list(configured))
		}
	}
	return nil
}

func list(names []string) string { return "[" + strings.Join(names, ", ") + "]" }
