package history

import (
	"fmt"
	"slices"
)

// A Promise is something that a run must show to hold.
type Promise string

// The promises. The last three are checked while the workers run.
const (
	Exclusion    Promise = "exclusion"
	TokensRise   Promise = "tokens rise"
	Conservation Promise = "money is conserved"
	ExactlyOnce  Promise = "payments count exactly once"
	Linearizable Promise = "accounts are linearizable"
	Recovery     Promise = "work resumes"
	NothingLeft  Promise = "nothing is left"
	NoSurprise   Promise = "no crash or undocumented error"
)

// A Violation is evidence against a promise.
type Violation struct {
	Promise Promise
	// At is when it happened, if that is known.
	At     Time `json:",omitempty"`
	Detail string
}

func (v Violation) String() string { return fmt.Sprintf("%s: %s", v.Promise, v.Detail) }

// Terms are the limits of what the lock backends of a run promise.
type Terms struct {
	// NoTokens says that the backend has none.
	NoTokens bool
	// Amnesia has the times at which the backend may have forgotten live grants.
	// They excuse overlapping holders, and their tokens. Nothing excuses the books.
	Amnesia []Span
}

// A Verdict is the outcome of [Check].
type Verdict struct {
	Violations []Violation
	// Excused would be violations but for the terms.
	Excused []Violation
	Counts  Counts
}

// Counts say how much was checked. Each call is counted once.
type Counts struct {
	Holds, Misses                  int
	Paid, Refused, Failed, Unknown int
}

// Calls returns the sum.
func (c Counts) Calls() int { return c.Holds + c.Misses + c.Paid + c.Refused + c.Failed + c.Unknown }

// Broke reports whether a promise has been violated.
func (v *Verdict) Broke(p Promise) bool {
	return slices.ContainsFunc(v.Violations, func(v Violation) bool { return v.Promise == p })
}

// Blame adds a violation.
func (v *Verdict) Blame(p Promise, at Time, format string, args ...any) {
	v.Violations = append(v.Violations, Violation{Promise: p, At: at, Detail: fmt.Sprintf(format, args...)})
}

// Check judges a history, and the books that it left.
func Check(h History, books Books, terms Terms) Verdict {
	var v Verdict
	v.checkHolds(h.Holds, terms)
	v.checkBalances(books)
	payments := byID(h.Attempts)
	v.checkLedger(payments, books.Entries)
	v.checkOrder(payments, books.Entries)
	for _, s := range h.Surprises {
		v.Blame(NoSurprise, 0, "%s", s)
	}

	outcomes := map[Outcome]int{}
	for _, a := range h.Attempts {
		outcomes[a.Outcome]++
	}
	v.Counts = Counts{
		Holds: len(slices.DeleteFunc(slices.Clone(h.Holds), func(h Hold) bool { return h.Extra })), Misses: h.Misses,
		Paid: outcomes[Paid], Refused: outcomes[Refused], Failed: outcomes[Failed], Unknown: outcomes[Unknown],
	}
	return v
}
