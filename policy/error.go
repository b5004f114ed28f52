package policy

import (
	"fmt"
	"regexp"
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
	// Text is the offending text of the file, without anything that might be a
	// password.
	Text string
	// Reason says what is wrong.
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
	if e.Text != "" && e.Text != e.Match && !strings.Contains(e.Reason, e.Text) {
		fmt.Fprintf(&b, " (found %q)", e.Text)
	}
	return b.String()
}

// because returns a copy of e, which so far names a place only, with a reason.
func (e Error) because(format string, args ...any) *Error {
	e.Reason = fmt.Sprintf(format, args...)
	return &e
}

// secrets find where a URL or a password may begin: after a scheme or a telling
// name, or at the start of a word that holds an @.
var secrets = []*regexp.Regexp{
	regexp.MustCompile(`(?i)(?:[:：]//|url|password|secret|token)(.)`),
	regexp.MustCompile(`(\S*@)`),
}

// excerpt returns as much of the file's text as is safe and useful in an error.
func excerpt(text string) string {
	text = strings.TrimSpace(text)
	shown := text
	for _, secret := range secrets {
		if at := secret.FindStringSubmatchIndex(shown); at != nil {
			shown = shown[:at[2]]
		}
	}
	if shown = fmt.Sprintf("%.80s", shown); shown != text {
		return shown + "…"
	}
	return text
}
