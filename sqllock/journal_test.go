package sqllock

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tierlock/tierlock/tiered"
)

// The format outlives releases, so this journal must always mean this.
func TestTheStoredFormat(t *testing.T) {
	l, err := replay(`1800000000000000 acquire a 10000000 0 0
1800000000000100 acquire b 10000000 1 2
1800000000000200 acquire c 10000000 1 2
1800000000000300 acquire d 10000000 1 2
1800000000000400 try e 10000000 1 2
1800000000000500 bury f
1800000000000600 acquire f 10000000 0 0
1800000000001000 release a
1800000000002000 renew b 20000000
1800000000003000 revoke c
1800000000004000 mark g 7
1800000000005000 tidy -
`)
	require.NoError(t, err)
	assert.Equal(t, `0 fence - 16077600000251
0 marked g 7
1800000020002000 holder b 1 2 16077600000250 1800000000001000
1800000010000200 revoked c 1 2 16077600000251 1800000000001000
1800000010000300 waiter d 1 2
1800000060000500 buried f
`, l.fold())
}

func TestADamagedJournalIsRefused(t *testing.T) {
	for _, journal := range []string{
		"1 release a", "1 steal a\n", "x release a\n", "1 renew a\n", "1 release a 2\n", "1 release \"\n", "\n",
	} {
		_, err := replay(journal)
		assert.ErrorIs(t, err, errUnreadable, "%q", journal)
	}
}

// Times may step back: a statement that waited for its row is applied after later ones.
func anyRecord(t *rapid.T, now *micros) record {
	*now += rapid.Int64Range(-300, 1000).Draw(t, "step")
	share := rapid.SampledFrom([]tiered.Share{{}, {Weight: 1, Capacity: 3}, {Weight: 2, Capacity: 3}, {Weight: 1, Capacity: 2}}).Draw(t, "share")
	return record{
		time:  *now,
		verb:  rapid.SampledFrom([]verb{opTry, opAcquire, opAcquire, opRenew, opRelease, opBury, opRaise, opMark, opRevoke, opTidy}).Draw(t, "verb"),
		owner: fmt.Sprint(rapid.IntRange(0, 7).Draw(t, "owner")),
		args:  [4]int64{rapid.Int64Range(1, 8000).Draw(t, "lease"), int64(share.Weight), int64(share.Capacity)},
	}
}

func TestFoldingChangesNothingAndHoldersAlwaysFit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var whole, folded string
		now, fence := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro(), int64(0)
		for range 40 {
			line := string(anyRecord(t, &now).appendTo(nil))
			whole += line
			l, err := replay(whole)
			require.NoError(t, err)
			short, err := replay(folded + line)
			require.NoError(t, err)
			folded = short.fold()
			require.Equal(t, l.fold(), folded)

			var holders, weight int32
			for i, c := range l.claims {
				if c.holds() {
					holders, weight = holders+1, weight+c.share.Weight
					require.EqualValues(t, i+1, holders, "a holder has passed a waiter")
					require.True(t, holders == 1 || !l.claims[0].share.Exclusive() && !c.share.Exclusive() && weight <= c.share.Capacity, whole)
				}
			}
			require.True(t, holders > 0 || len(l.claims) == 0, "the lock is free and awaited")
			require.GreaterOrEqual(t, l.fence, fence)
			fence = l.fence
		}
	})
}

func TestAFullRowRefusesTheNext(t *testing.T) {
	l := new(lock)
	for i := range maxClaims {
		l.claims = append(l.claims, claim{owner: fmt.Sprint(i), expires: 2})
	}
	l.apply(record{time: 1, verb: opAcquire, owner: "next", args: [4]int64{1000}})
	result := view{lock: l, now: 1}.answer(op(tiered.Acquire, "k", "next"), false)
	assert.Equal(t, tiered.Refused, result.Status)
	assert.ErrorIs(t, result.Err, tiered.ErrOverloaded)
}
