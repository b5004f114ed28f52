package label

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

func TestTextQuotesOnlyWhatWouldMislead(t *testing.T) {
	for in, want := range map[string]string{
		"order:42": "order:42", "账户 7": "账户 7", "<b>": "<b>", "": "",
		"a ": `"a "`, "a\nb": `"a\nb"`, "\xff": `"\xff"`, "a\u202eb": `"a\u202eb"`, `"a "`: `"\"a \""`,
	} {
		assert.Equal(t, want, Text(in))
	}
}

func TestTextIsValidAndCanBeUndone(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		in := string(rapid.SliceOf(rapid.Byte()).Draw(t, "in"))
		out := Text(in)
		require.True(t, utf8.ValidString(out))
		if strings.HasPrefix(out, `"`) {
			out, _ = strconv.Unquote(out)
		}
		require.Equal(t, in, out)
	})
}

func TestReasonOf(t *testing.T) {
	ours := func(kind, cause error) error { return &tiered.Error{Kind: kind, Cause: cause} }
	refusal := errors.New("insufficient funds")
	for _, c := range []struct {
		err  error
		want string
	}{
		{refusal, "other"},
		{context.Canceled, "other"}, // of the caller's function
		{ours(commit.ErrNotFound, nil), "other"},
		{ours(context.Canceled, nil), "canceled"},
		{ours(tiered.ErrBusy, nil), "busy"},
		{ours(tiered.ErrClosed, nil), "closed"},
		{ours(tiered.ErrOverloaded, nil), "overloaded"},
		{ours(tiered.ErrInvalidKey, nil), "invalid"},
		{ours(commit.ErrConflict, nil), "conflict"},
		{fmt.Errorf("pay: %w", ours(tiered.ErrTimeout, context.DeadlineExceeded)), "timeout"},
		{ours(tiered.ErrUnavailable, tiered.ErrTimeout), "unavailable"},
		{errors.Join(context.Canceled, ours(tiered.ErrLost, nil)), "lost"},
		{commit.Unknown("k", refusal), "outcome_unknown"},
	} {
		assert.Equal(t, c.want, ReasonOf(c.err).String(), "%v", c.err)
	}
}
