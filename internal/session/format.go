package session

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
)

// Escape turns a key into one segment of a path. Letters, digits and -_.~$&+=:@
// stay as they are, so that other software can name the same lock. No result starts
// with "!", which is left to the backends' own records.
func Escape(key string) string {
	if key == "." || key == ".." {
		return strings.Repeat("%2E", len(key))
	}
	return url.PathEscape(key)
}

// Unescape undoes [Escape]. It reports false for a name that no key has.
func Unescape(name string) (string, bool) {
	key, err := url.PathUnescape(name)
	return key, err == nil && key != "" && Escape(key) == name
}

// FormatNumber spells an offset or a mark, so that byte order is numeric order.
func FormatNumber(n int64) string { return fmt.Sprintf("%016d", n) }

// FormatMark spells a mark and its owner.
func FormatMark(value int64, owner string) string { return FormatNumber(value) + " " + owner }

// ParseNumber reads the number in a record of [FormatNumber] or [FormatMark].
func ParseNumber(path string, record []byte) (int64, error) {
	digits, _, _ := strings.Cut(string(record), " ")
	n, err := strconv.ParseUint(digits, 10, 54)
	if err != nil {
		return 0, Refuse(fmt.Errorf("%q holds %.40q, which tierlock did not write", path, record))
	}
	return int64(n), nil //nolint:gosec // It has 54 bits.
}

// Marked reports whether the stored mark is the one that a [Mark] step asks for, or a
// later one of the same owner.
func Marked(step *Step, record []byte) bool {
	_, owner, _ := strings.Cut(string(record), " ")
	return owner == step.Owner
}
