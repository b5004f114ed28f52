package label

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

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
