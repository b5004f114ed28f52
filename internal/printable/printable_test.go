package printable

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestTextQuotesOnlyWhatWouldMislead(t *testing.T) {
	for in, want := range map[string]string{
		"order:42": "order:42", "账户 7": "账户 7", "<b>": "<b>", "": "", "`a`": "`a`",
		"a ": `"a "`, "a\nb": `"a\nb"`, "\xff": `"\xff"`, "a\u202eb": `"a\u202eb"`, `"a "`: `"\"a \""`,
	} {
		assert.Equal(t, want, Text(in))
		assert.Equal(t, in, Parse(want))
	}
}

func TestTextIsValidAndCanBeUndone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := string(rapid.SliceOf(rapid.Byte()).Draw(t, "in"))
		out := Text(in)
		require.True(t, utf8.ValidString(out))
		require.Equal(t, in, Parse(out))
	})
}
