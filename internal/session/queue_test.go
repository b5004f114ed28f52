package session

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tierlock/tierlock/tiered"
)

func drawQueue(t *rapid.T) []Entry {
	shares := rapid.SliceOfN(rapid.SampledFrom([]tiered.Share{
		{}, {Weight: 1, Capacity: 3}, {Weight: 2, Capacity: 3}, {Weight: 3, Capacity: 3}, {Weight: 1, Capacity: 2},
	}), 1, 7).Draw(t, "shares")
	queue := make([]Entry, len(shares))
	for i, share := range shares {
		queue[i] = Entry{Node: Node{Name: strconv.Itoa(i), Seq: int64(i)}, Share: share}
	}
	return queue
}

func TestAdmittedEntriesFitTogether(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		queue := drawQueue(t)
		holders := queue[:Admitted(queue)]
		require.NotEmpty(t, holders)
		var used int32
		for _, e := range holders {
			used += e.Share.Weight
			require.Equal(t, holders[0].Share.Capacity, e.Share.Capacity)
			require.LessOrEqual(t, used, e.Share.Capacity)
			require.True(t, len(holders) == 1 || !e.Share.Exclusive())
		}
	})
}

// A departure never unseats a holder, and admits no waiter whose blocker has stayed.
func TestDepartures(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		queue := drawQueue(t)
		before, blocker := decide(queue)
		for len(queue) > 1 {
			i := rapid.IntRange(0, len(queue)-2).Draw(t, "leaver")
			if queue[i].Node == blocker {
				return
			}
			queue = slices.Delete(queue, i, i+1)
			after, _ := decide(queue)
			if before == admit {
				require.Equal(t, admit, after)
			} else if blocker.Name != "" {
				require.NotEqual(t, admit, after)
			}
		}
	})
}

func TestEscapedKeysAreOneSegment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		key := string(rapid.SliceOfN(rapid.SampledFrom([]byte("a./%!2F \x00\xff")), 1, 5).Draw(t, "key"))
		name := Escape(key)
		require.False(t, name == "." || name == ".." || strings.ContainsAny(name, "/!\x00") || !utf8.ValidString(name), name)
		back, ok := Unescape(name)
		require.True(t, ok)
		require.Equal(t, key, back)
	})
}
