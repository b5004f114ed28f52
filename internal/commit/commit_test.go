package commit_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestPausesDoubleUpToASecond(t *testing.T) {
	settings := policy.Commit{Retries: math.MaxInt, Backoff: 2 * time.Millisecond}
	for n, mean := range map[int]time.Duration{1: 2 * time.Millisecond, 4: 16 * time.Millisecond, math.MaxInt: time.Second} {
		pause, ok := commit.Pause(settings, n)
		assert.True(t, ok)
		assert.InDelta(t, mean, pause, float64(mean/2))
	}
	_, ok := commit.Pause(policy.Commit{Retries: policy.None}, 1)
	assert.False(t, ok)
}

func TestRetryRepeatsOnlyItsOwnConflictsAndOnlyInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		set, err := policy.New(policy.Policy{Match: "*", Commit: policy.Commit{Retries: 2, Timeout: time.Second}})
		require.NoError(t, err)
		p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Policies: set})
		require.NoError(t, err)
		defer p.Close()

		foreign := fmt.Errorf("inner call: %w", commit.Conflict(nil))
		for _, tc := range []struct {
			takes      time.Duration
			fails, end error
			attempts   int
		}{
			{0, nil, nil, 1},
			{0, commit.Conflict(nil), commit.ErrConflict, 3},
			{0, foreign, foreign, 1},
			{600 * time.Millisecond, commit.Conflict(nil), tiered.ErrTimeout, 2},
		} {
			attempts := 0
			err := commit.Retry(t.Context(), p, "key", func(context.Context, int) error {
				attempts++
				time.Sleep(tc.takes)
				return tc.fails
			})
			assert.ErrorIs(t, err, tc.end)
			assert.Equal(t, tc.attempts, attempts)
		}
	})
}
