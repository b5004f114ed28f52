package policy

import (
	"fmt"
	"slices"
	"strings"
)

// CheckReload reports whether calls under next may run beside calls under live.
// For every key, the two must share a distributed tier, or there could be two
// holders. And they must pass the tiers that they share in the same order, the
// local one included, or each could wait for the other. A key that had no
// distributed tier needs only to keep the local one.
//
// configured names the pipeline's tiers in order, and local its local tier, if
// it has one. The error gives an example key and a safe way to make the change.
//
// The answer is exact, but for patterns that overlap in so many ways that comparing
// them would take seconds. Such a reload is refused.
func CheckReload(live, next *Set, configured []string, local string) error {
	before, after := routes(live, configured), routes(next, configured)
	search := overlapSearch{steps: maxSearchSteps}
	for i, j := range successions(live, next) {
		from, to := before[i], after[j]
		if shareTier(from, to, local) && sameOrder(from, to) {
			continue
		}
		a, b := live.policies[i].Match, next.policies[j].Match
		key, found := search.find(a, b, func(key string) bool { return live.Index(key) == i && next.Index(key) == j })
		if search.steps < 0 {
			return fmt.Errorf("unsafe reload: patterns %.80q and %.80q overlap in too many ways to prove "+
				"that no key goes from tiers %s to %s; change fewer patterns at once", a, b, list(from), list(to))
		}
		if found {
			key = example(key, func(key string) bool { return live.Index(key) == i && next.Index(key) == j })
			return fmt.Errorf("unsafe reload: key %q would go from tiers %s (policy %.80q) to %s (policy %.80q), %s",
				key, list(from), a, list(to), b, advise(from, to, local))
		}
	}
	return nil
}

// routes returns the names of each policy's tiers.
func routes(s *Set, configured []string) [][]string {
	routes := make([][]string, len(s.policies))
	for i, p := range s.policies {
		if p.Tiers == nil {
			routes[i] = configured
		}
		for _, t := range p.Tiers {
			routes[i] = append(routes[i], t.Name)
		}
	}
	return routes
}

// successions yields the positions of all pairs of policies between which a key
// might pass. A key changes patterns only if its pattern has gone and a weaker one
// takes over, or a stronger one is new.
func successions(live, next *Set) func(yield func(i, j int) bool) {
	position := func(s *Set, pattern string) (int, bool) {
		return slices.BinarySearchFunc(s.policies, pattern, func(p Policy, pattern string) int {
			return bySpecificity(p.Match, pattern)
		})
	}
	return func(yield func(i, j int) bool) {
		for i, p := range live.policies {
			j, kept := position(next, p.Match)
			end := len(next.policies)
			if kept {
				end = j + 1
			}
			for ; j < end; j++ {
				if !yield(i, j) {
					return
				}
			}
		}
		for j, p := range next.policies {
			for i, kept := position(live, p.Match); !kept && i < len(live.policies); i++ {
				if !yield(i, j) {
					return
				}
			}
		}
	}
}

// shareTier reports whether holders on the two routes exclude each other as
// widely as those on the first did.
func shareTier(from, to []string, local string) bool {
	return slices.ContainsFunc(from, func(tier string) bool {
		return (tier != local || len(from) == 1) && slices.Contains(to, tier)
	})
}

func sameOrder(from, to []string) bool {
	last := -1
	for _, tier := range from {
		if i := slices.Index(to, tier); i >= 0 {
			if i < last {
				return false
			}
			last = i
		}
	}
	return true
}

// advise says what is wrong with a change of route, and how to get there in steps.
func advise(from, to []string, local string) string {
	const converge = ", and wait after each step until the whole fleet has it"
	if !slices.ContainsFunc(to, func(tier string) bool { return tier != local }) {
		return "which leaves it no distributed tier, so two processes could hold it; " +
			"keep one, or restart the fleet with the new policy"
	}
	// Every route on the way has the anchor, the first distributed tier of one end.
	anchor := func(route []string) []string {
		i := max(0, slices.IndexFunc(route, func(tier string) bool { return tier != local }))
		return route[i : i+1]
	}
	union := func(a, b []string) []string {
		return append(slices.Clone(a), slices.DeleteFunc(slices.Clone(b), func(tier string) bool { return slices.Contains(a, tier) })...)
	}
	problem := "which pass the same tiers in another order, so calls could deadlock"
	if !shareTier(from, to, local) {
		problem = "which share no distributed tier, so it could have two holders"
	}
	way := [][]string{from, anchor(from), union(anchor(from), anchor(to)), anchor(to), to}
	switch both := union(from, to); {
	case sameOrder(both, to):
		way = [][]string{from, both, to}
	case slices.Contains(from, anchor(to)[0]):
		way = [][]string{from, anchor(to), to}
	}
	var steps []string
	for _, route := range slices.CompactFunc(way, slices.Equal) {
		steps = append(steps, list(route))
	}
	return problem + "; go " + strings.Join(steps, " -> ") + converge
}

// example makes a key that the search found look like a real one, if it can.
func example(key string, fits func(string) bool) string {
	for _, filler := range []string{"1", "x"} {
		if plain := strings.ReplaceAll(key, "*", filler); fits(plain) {
			return plain
		}
	}
	return key
}

// maxSearchSteps bounds one CheckReload to about a second of searching.
const maxSearchSteps = 20_000_000

// An overlapSearch looks for a key that two patterns match and no stronger one does.
//
// It tries each way to lay one pattern over the other, and puts a literal star
// where both leave the bytes open. No pattern can spell out that byte, so one that
// matches such a key matches every key of its shape. Hence, if any key escapes the
// stronger patterns, one of these does.
type overlapSearch struct {
	// steps is what is left of the budget. It is negative once a search has given up.
	steps int
	key   []byte
	fits  func(key string) bool
}

func (s *overlapSearch) find(a, b string, fits func(key string) bool) (key string, found bool) {
	if a == b {
		return a, fits(a)
	}
	// Patterns that start differently part at once below; those that end differently would not.
	endA, endB := a[strings.LastIndexByte(a, '*')+1:], b[strings.LastIndexByte(b, '*')+1:]
	if !strings.HasSuffix(endA, endB) && !strings.HasSuffix(endB, endA) {
		return "", false
	}
	s.key, s.fits = s.key[:0], fits
	if !s.merge(a, b) {
		return "", false
	}
	return string(s.key), true
}

// merge extends s.key in each way that matches both a and b, until one fits.
func (s *overlapSearch) merge(a, b string) bool {
	openA, openB := strings.HasPrefix(a, "*"), strings.HasPrefix(b, "*")
	if !openA && !openB && a != "" && b != "" && a[0] != b[0] {
		return false
	}
	if s.steps--; s.steps < 0 {
		return false
	}
	switch {
	case openA && openB:
		return s.emit('*', a[1:], b) || s.emit('*', a, b[1:])
	case openA:
		return b != "" && s.emit(b[0], a, b[1:]) || s.merge(a[1:], b)
	case openB:
		return a != "" && s.emit(a[0], a[1:], b) || s.merge(a, b[1:])
	case a == "" && b == "":
		s.steps -= len(s.key)
		return s.fits(string(s.key))
	}
	return a != "" && b != "" && s.emit(a[0], a[1:], b[1:])
}

// emit adds c to the key and merges the rest.
func (s *overlapSearch) emit(c byte, a, b string) bool {
	n := len(s.key)
	if c != '*' || n == 0 || s.key[n-1] != '*' {
		s.key = append(s.key, c)
	}
	if s.merge(a, b) {
		return true
	}
	s.key = s.key[:n]
	return false
}
