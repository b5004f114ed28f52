package policy

import (
	"cmp"
	"fmt"
	"strings"
	"time"
)

const (
	// maxLiteral is the length of the longest key. A pattern that spells out more
	// bytes matches nothing.
	maxLiteral = 512
	// maxTiers bounds a policy's tiers and a file's backends.
	maxTiers = 64
)

// A validator checks one policy, before inheritance. Given a field, it returns
// an Error that names its place.
type validator func(field string) Error

func (at validator) policy(p Policy) *Error {
	return cmp.Or(
		at.match(p.Match),
		at.tiers(p.Tiers),
		positive(at, "wait", p.Wait),
		at.lease("lease", p.Lease),
		positiveOrNone(at, "slice", p.Slice),
		positiveOrNone(at, "max_hold", p.MaxHold),
		at.toggle("cache", p.Cache),
		at.toggle("degrade", p.Degrade),
		positive(at, "queue.per_key", p.Queue.PerKey),
		positive(at, "queue.total", p.Queue.Total),
		at.check(p.Commit.Check),
		positive(at, "commit.timeout", p.Commit.Timeout),
		positiveOrNone(at, "commit.retries", p.Commit.Retries),
		positiveOrNone(at, "commit.backoff", p.Commit.Backoff),
		positive(at, "commit.max_group", p.Commit.MaxGroup),
	)
}

func (at validator) match(pattern string) *Error {
	if pattern == "" {
		return at("match").because(`a policy needs a pattern; "*" matches every key`)
	}
	if n := len(pattern) - strings.Count(pattern, "*"); n > maxLiteral {
		return at("match").because("the pattern spells out %d bytes, and no key has more than %d", n, maxLiteral)
	}
	return nil
}

func (at validator) tiers(tiers []Tier) *Error {
	if tiers != nil && len(tiers) == 0 {
		return at("tiers").because("an empty list would lock nothing; leave it out to inherit the tiers")
	}
	if len(tiers) > maxTiers {
		return at("tiers").because("there are more than %d tiers", maxTiers)
	}
	seen := make(map[string]bool, len(tiers))
	for i, t := range tiers {
		switch {
		case t.Name == "":
			return at(tierField(i, "name")).because("a tier needs a name")
		case strings.Contains(t.Name, "://"):
			return at(tierField(i, "name")).because("a tier is picked by name; its URL belongs under backends")
		case seen[t.Name]:
			return at(tierField(i, "name")).because("tier %.80q is named twice", t.Name)
		}
		seen[t.Name] = true
		if err := cmp.Or(positive(at, tierField(i, "wait"), t.Wait), at.lease(tierField(i, "lease"), t.Lease)); err != nil {
			return err
		}
	}
	return nil
}

func tierField(i int, name string) string { return fmt.Sprintf("tiers[%d].%s", i, name) }

func (at validator) lease(field string, d time.Duration) *Error {
	if d != 0 && d < MinLease {
		return at(field).because("%v is too short to renew; the least is %v", d, MinLease)
	}
	return nil
}

func (at validator) toggle(field string, s Switch) *Error {
	if s > Off {
		return at(field).because("%d is neither On nor Off", s)
	}
	return nil
}

func (at validator) check(c Check) *Error {
	if c != "" && c != Version && c != RowLock {
		return at("commit.check").because("%.80q is neither %q nor %q", c, Version, RowLock)
	}
	return nil
}

func positive[T int | time.Duration](at validator, field string, v T) *Error {
	if v < 0 {
		return at(field).because("%v is negative", v)
	}
	return nil
}

func positiveOrNone[T int | time.Duration](at validator, field string, v T) *Error {
	if v == None {
		return nil
	}
	return positive(at, field, v)
}
