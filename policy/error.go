package policy

import (
	"fmt"
	"strings"
)

// An Error says why a policy or a file was refused, and where.
type Error struct {
	// File and Line are set as far as they are known. Lines count from 1.
	File string
	Line int
	// Match is the pattern of the policy at fault, if there is one.
	Match string
	// Field is spelled as in the file, such as "tiers[1].lease".
	Field string
	// Reason quotes the offending text and says what would be right. It never
	// holds a backend's URL.
	Reason string
}

func (e *Error) Error() string {
	var b strings.Builder
	switch {
	case e.File != "" && e.Line > 0:
		fmt.Fprintf(&b, "%s:%d: ", e.File, e.Line)
	case e.File != "":
		fmt.Fprintf(&b, "%s: ", e.File)
	}
	if e.Match != "" {
		fmt.Fprintf(&b, "policy %.80q: ", e.Match)
	}
	if e.Field != "" {
		fmt.Fprintf(&b, "%s: ", e.Field)
	}
	b.WriteString(e.Reason)
	return b.String()
}

// because returns a copy of e, which so far names a place only, with a reason.
func (e Error) because(format string, args ...any) *Error {
	e.Reason = fmt.Sprintf(format, args...)
	return &e
}
