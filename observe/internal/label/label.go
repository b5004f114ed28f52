// Package label puts errors into the words that all observers use.
package label

import (
	"context"
	"errors"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

// A Reason says why a call failed. It is below [Reasons].
type Reason int

// The reasons, gravest first: an error that matches several has the first.
const (
	Unknown Reason = iota
	Lost
	Unavailable
	Overloaded
	Timeout
	Conflict
	Invalid
	Closed
	Busy
	Canceled
	// Other is any error that is not the library's, such as that of the caller's function.
	Other

	// Reasons is their number.
	Reasons
)

var reasons = [Reasons]struct {
	name   string
	errors []error
}{
	Unknown:     {"outcome_unknown", []error{commit.ErrOutcomeUnknown}},
	Lost:        {"lost", []error{tiered.ErrLost}},
	Unavailable: {"unavailable", []error{tiered.ErrUnavailable}},
	Overloaded:  {"overloaded", []error{tiered.ErrOverloaded}},
	Timeout:     {"timeout", []error{tiered.ErrTimeout}},
	Conflict:    {"conflict", []error{commit.ErrConflict}},
	Invalid: {"invalid", []error{
		tiered.ErrInvalidKey, tiered.ErrInvalidOption, tiered.ErrCapacity, tiered.ErrUpgrade, commit.ErrIDReused,
	}},
	Closed:   {"closed", []error{tiered.ErrClosed}},
	Busy:     {"busy", []error{tiered.ErrBusy}},
	Canceled: {"canceled", []error{context.Canceled}},
	Other:    {name: "other"},
}

// ReasonOf returns the reason of err, which is not nil.
func ReasonOf(err error) Reason {
	// A business's refusals can be most of its calls, so they are told apart first.
	if _, ours := errors.AsType[*tiered.Error](err); !ours {
		return Other
	}
	for r := range Other {
		for _, kind := range reasons[r].errors {
			if errors.Is(err, kind) {
				return r
			}
		}
	}
	return Other
}

func (r Reason) String() string { return reasons[r].name }
