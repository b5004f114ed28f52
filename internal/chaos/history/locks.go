package history

import (
	"cmp"
	"fmt"
	"slices"
)

// checkHolds sweeps over the holds in order of their start. Each is a span during
// which its lease was certainly alive, so there is no order to search for: spans
// that exclude each other must not touch.
func (v *Verdict) checkHolds(holds []Hold, terms Terms) {
	keys := map[string]*keyState{}
	for _, h := range slices.SortedFunc(slices.Values(holds), func(a, b Hold) int { return cmp.Compare(a.From, b.From) }) {
		k := keys[h.Key]
		if k == nil {
			k = &keyState{}
			keys[h.Key] = k
		}
		blame := func(p Promise, format string, args ...any) {
			list := &v.Violations
			if slices.ContainsFunc(terms.Amnesia, func(s Span) bool { return s.contains(h.From) }) {
				list = &v.Excused
			}
			*list = append(*list, Violation{Promise: p, At: h.From, Detail: fmt.Sprintf(format, args...)})
		}
		if !k.enter(h) {
			blame(Exclusion, "%q was held by all of %v", h.Key, k.live)
		}
		if terms.NoTokens {
			continue
		}
		if h.Token <= 0 {
			v.Blame(TokensRise, h.From, "%q was held without a token by %v", h.Key, h)
		} else if earlier, ok := k.outranked(h); ok {
			blame(TokensRise, "%q was held by %v after %v", h.Key, h, earlier)
		}
	}
}

func (h Hold) String() string {
	return fmt.Sprintf("{%s from %v to %v, share %d/%d, token %d}", h.Worker, h.From, h.To, h.Weight, h.Capacity, h.Token)
}

func (h Hold) excludes(other Hold) bool {
	return h.Capacity == 0 || h.Capacity != other.Capacity || h.Weight+other.Weight > h.Capacity
}

type keyState struct {
	live []Hold
	// highest has, for each share, the hold with the greatest token so far.
	highest []Hold
}

// enter adds h to the live holds, and reports whether there was room for it.
func (k *keyState) enter(h Hold) bool {
	k.live = slices.DeleteFunc(k.live, func(other Hold) bool { return other.To < h.From })
	fits, used := !slices.ContainsFunc(k.live, h.excludes), 0
	k.live = append(k.live, h)
	for _, other := range k.live {
		used += other.Weight
	}
	return fits && used <= h.Capacity
}

// outranked returns an earlier hold that excludes h and has no lower token, if
// there is one. It remembers h.
func (k *keyState) outranked(h Hold) (earlier Hold, found bool) {
	if i := slices.IndexFunc(k.highest, func(o Hold) bool { return h.excludes(o) && o.Token >= h.Token }); i >= 0 {
		earlier, found = k.highest[i], true
	}
	switch i := slices.IndexFunc(k.highest, func(o Hold) bool { return o.Weight == h.Weight && o.Capacity == h.Capacity }); {
	case i < 0:
		k.highest = append(k.highest, h)
	case h.Token > k.highest[i].Token:
		k.highest[i] = h
	}
	return earlier, found
}
