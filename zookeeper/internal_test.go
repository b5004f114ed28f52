package zookeeper

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

func TestNames(t *testing.T) {
	type parsed struct {
		owner string
		share tiered.Share
		seq   int64
	}
	for name, want := range map[string]parsed{
		stem("clock-1.2.x", tiered.Share{}) + "0000000007":               {"clock-1.2.x", tiered.Share{}, 7},
		stem("a", tiered.Share{Weight: 2, Capacity: 5}) + "0000000010":   {"a", tiered.Share{Weight: 2, Capacity: 5}, 10},
		"_c_0f8fad5b-d9cb-469f-a165-70867728950e-lock-0000000003":        {seq: 3},
		"_c_0f8fad5b-d9cb-469f-a165-70867728950e-__READ__0000000004":     {seq: 4},
		"0f8fad5bd9cb469fa16570867728950e__lock__0000000005":             {seq: 5},
		stem("a", tiered.Share{Weight: 6, Capacity: 5}) + "0000000006":   {seq: 6},
		stem("a", tiered.Share{Weight: -1, Capacity: -1}) + "0000000006": {seq: 6},
	} {
		e, owner, ok := parseName(name)
		require.True(t, ok, name)
		require.Equal(t, want, parsed{owner, e.Share, e.Seq}, name)
	}
	require.Empty(t, queueOf([]string{"leases", "7", "a@all-lock-"}))
}

func TestProbeCountsOnceTheLeaderHasHeardOfIt(t *testing.T) {
	const length = 8 * time.Second
	start := time.Now()
	w := &wire{dialed: start, socket: &socket{granted: ticket{length: length}}}
	at := func(ms int) time.Time { return start.Add(time.Duration(ms) * time.Millisecond) }
	for _, c := range []struct{ sent, answered, proven int }{
		{1000, 1010, 0},
		{2010, 2020, 0},
		{3020, 5000, 1000},
		{6000, 6010, 2010}, // The slow one may have reached the server only just now.
		{7010, 7020, 3020},
	} {
		require.Equal(t, at(c.proven).Add(length), w.extend(touch{at(c.sent), at(c.answered)}), c)
	}
}

func TestOnlyOwnUnusedContainersGoStale(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dirs
		d.add("unused", true)
		d.add("used", true)
		d.add("foreign", false)
		time.Sleep(dirsPeriod)
		require.Empty(t, d.takeStale(10))
		require.True(t, d.use("used"))
		time.Sleep(dirsPeriod)
		require.Equal(t, []string{"unused"}, d.takeStale(10))
		require.False(t, d.use("foreign"))
		require.True(t, d.use("used"))
	})
}

func TestDirsAreBounded(t *testing.T) {
	var d dirs
	for i := range 8 * dirsLimit {
		d.add(strconv.Itoa(i), true)
	}
	require.LessOrEqual(t, len(d.young)+len(d.old), 2*dirsLimit)
	require.Len(t, d.stale, 4*dirsLimit)
}
