package locktest

import (
	"context"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// inspectCases check [tiered.Inspector].
var inspectCases = []testCase{
	{name: "ListShowsHoldersAndWaiters", run: listShowsHoldersAndWaiters, needs: needInspector},
	{name: "ListTakesThePrefixLiterally", run: listTakesThePrefixLiterally, needs: needInspector},
	{name: "RevokedGrantStaysTaken", run: revokedGrantStaysTaken, needs: needInspector},
	{name: "DiagnoseExplainsItsFindings", run: diagnoseExplainsItsFindings, needs: needInspector},
}

func keysOf(locks []tiered.LockInfo) []string {
	var keys []string
	for _, l := range locks {
		keys = append(keys, l.Key)
	}
	return keys
}

func listShowsHoldersAndWaiters(s *scene) {
	a, operator := s.probe(), s.probe()
	require.Empty(s, operator.list(""))
	holder, _ := a.take(key, exclusive)
	first, second := a.enqueue(exclusive), a.enqueue(exclusive)
	first.expect(tiered.Acquire, tiered.Queued) // A re-check is no further waiter.

	locks := operator.list("")
	require.Equal(s, []string{key}, keysOf(locks))
	if s.has(needFIFO) {
		require.Equal(s, 2, locks[0].Waiters)
	}
	require.Len(s, locks[0].Holders, 1)
	info := locks[0].Holders[0]
	require.Equal(s, tiered.HolderInfo{Owner: holder.Owner, Age: info.Age, Left: info.Left}, info)
	require.InDelta(s, longLease, info.Left, float64(longLease), "Left")
	require.InDelta(s, longLease, info.Age, float64(longLease), "Age")

	second.release()
	first.release()
	holder.release()
	require.Empty(s, operator.list(""))

	if s.has(needShares) {
		one, _ := a.take(key, reader)
		other, _ := a.take(key, reader)
		locks = operator.list(key)
		require.Len(s, locks, 1)
		shares := map[string]tiered.Share{}
		for _, h := range locks[0].Holders {
			shares[h.Owner] = h.Share
		}
		require.Equal(s, map[string]tiered.Share{one.Owner: reader, other.Owner: reader}, shares)
		require.Zero(s, locks[0].Waiters)
	}
}

func listTakesThePrefixLiterally(s *scene) {
	a := s.probe()
	keys := []string{"A", "a", "a%b", "a*b", "a/b", "a?b", "a[b]", `a\b`, "a_b", "ab", "a\xff", "a\xff\xff", "b", "账户"}
	a.expect(tiered.OK, opsOf(tiered.Try, a.requests(keys))...)
	for prefix, want := range map[string][]string{
		"": keys, "a": keys[1:12], "A": {"A"}, "c": nil, "abc": nil,
		"a%": {"a%b"}, "a*": {"a*b"}, "a/": {"a/b"}, "a?": {"a?b"}, "a[": {"a[b]"}, `a\`: {`a\b`}, "a_": {"a_b"},
		"a\xff": {"a\xff", "a\xff\xff"}, "账户"[:1]: {"账户"},
	} {
		require.Equal(s, want, keysOf(a.list(prefix)), "prefix %q", prefix)
	}
}

func revokedGrantStaysTaken(s *scene) {
	a, operator := s.probe(), s.probe()
	bystander, _ := a.take("other", exclusive)
	holder, _ := a.take(key, exclusive)
	waiter := operator.enqueue(exclusive)
	require.False(s, operator.revoke(key, waiter.Owner), "a waiter holds nothing")
	require.False(s, operator.revoke(key, bystander.Owner), "that owner holds another key")
	require.False(s, operator.revoke("free", holder.Owner))
	holder.expect(tiered.Renew, tiered.OK)

	require.True(s, operator.revoke(key, holder.Owner))
	locks := operator.list(key)
	require.Len(s, locks, 1)
	require.Len(s, locks[0].Holders, 1)
	require.Equal(s, holder.Owner, locks[0].Holders[0].Owner)
	require.True(s, locks[0].Holders[0].Revoked)
	waiter.expect(tiered.Acquire, tiered.Queued)
	holder.expect(tiered.Renew, tiered.Gone)
	holder.inDoubt().expect(tiered.Renew, tiered.Gone)
	waiter.expect(tiered.Acquire, tiered.Queued)
	bystander.expect(tiered.Renew, tiered.OK)

	holder.do(tiered.Release)
	waiter.acquire()
	waiter.expect(tiered.Renew, tiered.OK)
}

func diagnoseExplainsItsFindings(s *scene) {
	ctx, cancel := context.WithTimeout(s.Context(), patience)
	defer cancel()
	findings, err := s.probe().inspector().Diagnose(ctx)
	require.NoError(s, err)
	require.NotEmpty(s, findings)
	for _, f := range findings {
		require.NotEmpty(s, f.Check)
		require.NotEmpty(s, f.Detail, f.Check)
		require.Contains(s, []tiered.Severity{tiered.Healthy, tiered.Warning, tiered.Danger}, f.Severity, f.Check)
	}
}
