package policy

import (
	"cmp"
	"math"
	"strings"
)

// canonical turns each run of stars into one.
func canonical(pattern string) string {
	for strings.Contains(pattern, "**") {
		pattern = strings.ReplaceAll(pattern, "**", "*")
	}
	return pattern
}

// bySpecificity orders canonical patterns, the winner first: more bytes spelled
// out, then fewer stars, then the later first star, then byte order. By the first
// two, a pattern always beats one that matches all of its keys and more.
func bySpecificity(a, b string) int {
	starsA, starsB := strings.Count(a, "*"), strings.Count(b, "*")
	return cmp.Or(
		cmp.Compare(len(b)-starsB, len(a)-starsA),
		cmp.Compare(starsA, starsB),
		cmp.Compare(strings.IndexByte(b, '*'), strings.IndexByte(a, '*')),
		cmp.Compare(a, b),
	)
}

// A matcher finds the first of a list of patterns that matches a key.
//
// With marks for its start and end, a pattern is a series of words between stars:
// "a*b*c" is ^a, b, c$. It matches if its words occur in order, and the leftmost
// occurrence of each is as good as any. The first words of all patterns form one
// Aho-Corasick automaton, which finds them in a single pass over the key. Each word
// leads to the automaton of the words that follow it, which runs at most once, on
// the rest of the key. So patterns whose first word is absent cost nothing.
type matcher struct {
	root *state
	// last is the position of "*", which has no words.
	last int
}

// A symbol is a byte of a key, or one of the two marks around it.
type symbol uint16

const (
	keyStart symbol = 256 + iota
	keyEnd
	symbols

	// noSymbol labels no edge.
	noSymbol = symbols
)

// A state stands for the start of one or more words.
type state struct {
	// Most states have one edge, from label to next. Those with more have a table,
	// which keeps memory in proportion to the patterns.
	label symbol
	next  *state
	table *[symbols]*state
	// fallback is the state of the longest proper suffix. It is nil at a root.
	fallback *state
	// word is the longest one that ends here.
	word *word
}

type word struct {
	text string
	// pattern is the position of the one that ends with this word, or MaxInt. best is
	// the lowest position among all that have come through it.
	pattern, best int
	// rest is the root of the words that follow, if any do.
	rest *state
	// shorter is the next word that ends where this one does.
	shorter *word
}

// compile takes canonical patterns, of which the last is "*".
func compile(patterns []string) matcher {
	m := matcher{last: len(patterns) - 1}
	var roots []*state
	for i, pattern := range patterns[:m.last] {
		var w *word
		root := &m.root
		texts := strings.Split(pattern, "*")
		for j, text := range texts {
			if text == "" {
				continue
			}
			if *root == nil {
				*root = &state{label: noSymbol}
				roots = append(roots, *root)
			}
			s := (*root).insert(text, j == 0, j == len(texts)-1)
			if s.word == nil {
				s.word = &word{text: text, pattern: math.MaxInt, best: i}
			}
			w, root = s.word, &s.word.rest
		}
		w.pattern = i
	}
	for _, root := range roots {
		root.link()
	}
	return m
}

// insert adds a word's path below s, and returns its end.
func (s *state) insert(text string, first, last bool) *state {
	if first {
		s = s.child(keyStart)
	}
	for i := range len(text) {
		s = s.child(symbol(text[i]))
	}
	if last {
		s = s.child(keyEnd)
	}
	return s
}

// child returns the state at the end of the edge c, which it adds if need be.
func (s *state) child(c symbol) *state {
	if s.label == noSymbol {
		s.label, s.next = c, &state{label: noSymbol}
	}
	if s.label == c {
		return s.next
	}
	if s.table == nil {
		s.table = new([symbols]*state)
		s.table[s.label] = s.next
	}
	if s.table[c] == nil {
		s.table[c] = &state{label: noSymbol}
	}
	return s.table[c]
}

// link turns the tree below s into an automaton. It goes breadth first, because
// a state's fallback is nearer the root and must be complete before it.
func (s *state) link() {
	for queue := []*state{s}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		otherwise := func(c symbol) *state {
			if parent == s {
				return s
			}
			return parent.fallback.step(c)
		}
		adopt := func(c symbol, child *state) {
			child.fallback = otherwise(c)
			if child.word == nil {
				child.word = child.fallback.word
			} else {
				child.word.shorter = child.fallback.word
			}
			queue = append(queue, child)
		}
		switch {
		case parent.table != nil:
			for c := range symbols {
				if child := parent.table[c]; child != nil {
					adopt(c, child)
				} else {
					parent.table[c] = otherwise(c)
				}
			}
		case parent.next != nil:
			adopt(parent.label, parent.next)
		}
	}
}

func (s *state) step(c symbol) *state {
	for {
		switch {
		case s.table != nil:
			return s.table[c]
		case s.label == c:
			return s.next
		case s.fallback == nil:
			return s
		}
		s = s.fallback
	}
}

func (m matcher) find(key string) int {
	if m.root == nil {
		return m.last
	}
	return m.root.step(keyStart).scan(key, m.last)
}

// scan reads text from s on, and returns the lowest position of a pattern that it
// completes, or best if that is lower.
func (s *state) scan(text string, best int) int {
	for i := range len(text) {
		s = s.step(symbol(text[i]))
		for w := s.word; w != nil; w = w.shorter {
			best = min(best, w.pattern)
			// Going on from the leftmost occurrence only is what bounds the work.
			if w.rest != nil && w.best < best && !strings.Contains(text[:i], w.text) {
				best = w.rest.scan(text[i+1:], best)
			}
		}
	}
	for w := s.step(keyEnd).word; w != nil; w = w.shorter {
		best = min(best, w.pattern)
	}
	return best
}
