// Package history records what worker processes saw, and judges it afterwards.
//
// The checks use nothing but the records and the final contents of the database.
// They share no code with the library that they judge.
package history

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// A Time is a reading of the machine's monotonic clock, in nanoseconds. Unlike
// that of a [time.Time], it compares across processes.
type Time int64

// Now reads the clock.
func Now() Time {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err) // Every supported system has that clock.
	}
	return Time(ts.Nano())
}

// Add returns t+d.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

func (t Time) String() string { return fmt.Sprintf("%.6f", time.Duration(t).Seconds()) }

// A Span is a stretch of time, with both its ends.
type Span struct{ From, To Time }

func (s Span) contains(t Time) bool { return s.From <= t && t <= s.To }

// A Hold is a time during which a lease's context was certainly alive: From was
// read after the grant, and To before a look at the context that found it so.
type Hold struct {
	Span
	Worker string
	Key    string
	// Weight and Capacity are zero for an exclusive hold.
	Weight, Capacity int `json:",omitempty"`
	Token            int64
	// Extra marks all but the first key of a call that took several.
	Extra bool `json:",omitempty"`
}

// A Payment moves money between two accounts.
type Payment struct {
	ID           string
	Payer, Payee string
	Amount       int64
}

// A State is an account at one moment. Seq counts the payments that have touched it.
type State struct{ Seq, Balance int64 }

// A Receipt has the states in which a payment left its accounts. That of a
// refusal has the states that it found.
type Receipt struct{ Payer, Payee State }

// An Outcome is what a caller was told about a payment.
type Outcome string

// The outcomes.
const (
	// Unknown means that the library said so, or that the caller died first.
	Unknown Outcome = "unknown"
	// Paid means durably committed.
	Paid Outcome = "paid"
	// Refused means that the payer had too little.
	Refused Outcome = "refused"
	// Failed means any other error, which promises that the call applied nothing.
	Failed Outcome = "failed"
)

// An Attempt is one call that tried to make a payment.
type Attempt struct {
	Span // To is zero if the call never returned
	Payment
	Outcome Outcome
	Receipt Receipt `json:",omitzero"`
	Err     string  `json:",omitempty"`
}

// A History is what all workers of a run have recorded.
type History struct {
	Holds    []Hold
	Attempts []Attempt
	// Misses counts the calls that got no lock.
	Misses int
	// Surprises are what no fault can justify, such as an error of the wrong kind.
	Surprises []string
}

// Opening is the balance with which every account starts.
const Opening = 100

// Books are the contents of the database after a run.
type Books struct {
	Accounts map[string]State
	Entries  []Entry
}

// An Entry is a row of the ledger, written in the same transaction as the balances.
type Entry struct {
	Payment Payment
	Receipt Receipt
}
