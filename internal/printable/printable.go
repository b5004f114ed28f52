// Package printable spells keys, which are arbitrary bytes, for people to read.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text returns s as it is if it reads as what it is, and otherwise as a quoted Go
// string. The result is valid UTF-8, which exporters insist on, and different
// strings stay different.
func Text(s string) string {
	if utf8.ValidString(s) && s == strings.TrimSpace(s) && !strings.HasPrefix(s, `"`) &&
		!strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return s
	}
	return strconv.Quote(s)
}

// Parse undoes [Text].
func Parse(text string) string {
	if s, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return s
	}
	return text
}
