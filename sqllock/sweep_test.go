package sqllock

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

func (c client) names() (names []string) {
	for _, r := range c.rows("") {
		names = append(names, r.name)
	}
	return names
}

func TestOldRowsGoAndFencesStillRise(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		c := s.client()
		var tries, releases []tiered.Op
		for i := range 2*maxRows + 1 {
			tries = append(tries, op(tiered.Try, fmt.Sprint("once", i), "a"))
			releases = append(releases, op(tiered.Release, fmt.Sprint("once", i), "a"))
		}
		var before int64
		for batch := range slices.Chunk(tries, maxRows) {
			before = max(before, c.expect(tiered.OK, batch...).Fence)
		}
		for batch := range slices.Chunk(releases, maxRows) {
			c.expect(tiered.OK, batch...)
		}

		dead, mark, raise, bury := op(tiered.Try, "dead", "a"), op(tiered.Mark, "marked", "a"), op(tiered.Raise, "raised", "a"), op(tiered.Release, "buried", "a")
		dead.Lease, mark.Value, raise.Value, bury.Doubt = time.Millisecond, 1, before+int64(time.Hour/tiered.FenceTick), true
		_, err := c.Exec(t.Context(), []tiered.Op{dead, mark, raise, bury, op(tiered.Try, "held", "a")})
		require.NoError(t, err)

		eventually(t, "only rows of use are left", func() bool {
			require.NoError(t, c.sweepNow(t.Context(), ""))
			names := slices.DeleteFunc(c.names(), func(name string) bool { return name == sweeperName })
			return slices.Equal(names, []string{"buried", "held", "marked", "raised"})
		})
		assert.Greater(t, c.expect(tiered.OK, op(tiered.Try, "once0", "b")).Fence, before)
		assert.Greater(t, c.expect(tiered.OK, op(tiered.Try, "raised", "b")).Fence, raise.Value)
	})
}

func TestARowThatIsTakenDuringASweepStays(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		c := s.client()
		_, since, err := c.table.checkClock(t.Context())
		require.NoError(t, err)
		c.expect(tiered.OK, op(tiered.Try, "k", "holder"))
		require.NoError(t, c.table.delete(t.Context(), []string{"k"}, since))
		c.expect(tiered.OK, op(tiered.Renew, "k", "holder"))
	})
}

func TestOneClientSweepsForAll(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		// These clients send no op, so they do not sweep by themselves.
		a, b := s.client(), s.client()
		plant := func() {
			values := strings.Repeat(", (?, 1, '', '', '')", maxRows)[1:]
			var names []any
			for i := range maxRows {
				names = append(names, fmt.Sprint(i))
			}
			if s.dialect == "sqlite" {
				values = strings.ReplaceAll(values, "?", "CAST(? AS BLOB)")
			}
			s.exec(insert+"VALUES"+values, names...)
		}
		plant()
		assert.Equal(t, tiered.Warning, diagnose(a)["table"].Severity)
		began := time.Now()
		require.NoError(t, a.table.sweepIfDue(t.Context()))
		assert.Equal(t, []string{sweeperName}, a.names())
		assert.Equal(t, tiered.Healthy, diagnose(a)["table"].Severity)

		plant()
		require.NoError(t, b.table.sweepIfDue(t.Context()))
		if time.Since(began) < sweepEvery {
			assert.Len(t, b.names(), maxRows+1)
		}
		locks, err := a.List(t.Context(), "")
		require.NoError(t, err)
		assert.Empty(t, locks, "the sweeper's own lock is not listed")
	})
}

func TestALoneReleaseErasesNothingThatCameSince(t *testing.T) {
	each(t, everywhere, func(_ *testing.T, s site) {
		a, b := s.client(), s.client()
		a.expect(tiered.OK, op(tiered.Try, "k", "first"))
		b.expect(tiered.Queued, op(tiered.Acquire, "k", "second"))
		a.expect(tiered.OK, op(tiered.Release, "k", "first"))
		a.expect(tiered.Busy, op(tiered.Try, "k", "third"))

		b.expect(tiered.OK, op(tiered.Acquire, "k", "second"))
		s.exec("DELETE FROM tierlock_locks")
		b.expect(tiered.Gone, op(tiered.Release, "k", "second"))
	})
}

func TestAJournalStaysShort(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		c := s.client()
		for i := range 30 {
			c.expect(tiered.OK, op(tiered.Acquire, "k", fmt.Sprint(i)))
			c.expect(tiered.OK, op(tiered.Release, "k", fmt.Sprint(i)))
			require.Less(t, len(c.rows("k")[0].journal), 2*shortJournal)
		}
		c.expect(tiered.OK, op(tiered.Try, "k", "holder"))
		for i := range 60 {
			c.expect(tiered.OK, op(tiered.Renew, "k", "holder"))
			c.expect(tiered.Busy, op(tiered.Try, "k", fmt.Sprint("rival", i)))
			require.Less(t, len(c.rows("k")[0].journal), longJournal)
		}
		c.expect(tiered.OK, op(tiered.Release, "k", "holder"))
		assert.Empty(t, c.seen)
		assert.Empty(t, c.waiting)
	})
}
