package redis

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

func TestLockAndSetNXExcludeEachOther(t *testing.T) {
	t.Parallel()
	r, prefix, ctx := testserver.SharedRedis(t), newPrefix(), t.Context()
	a, other, name := newProbe(t, r.URL(), Prefix(prefix)), plainClient(t, r), prefix+key
	setNX := func() bool {
		taken, err := other.SetNX(ctx, name, "theirs", longLease).Result()
		require.NoError(t, err)
		return taken
	}

	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	require.False(t, setNX())
	a.expect(tiered.Queued, newOp(tiered.Acquire, key, "waiter"))
	require.Equal(t, "string", other.Type(ctx, name).Val())
	require.InDelta(t, longLease, other.PTTL(ctx, name).Val(), float64(patience))
	a.expect(tiered.OK, newOp(tiered.Release, key, "waiter"))
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))

	require.True(t, setNX())
	a.expect(tiered.Busy, newOp(tiered.Try, key, "late"))
	require.Less(t, a.expect(tiered.Queued, newOp(tiered.Acquire, key, "late")).Recheck, maxRecheck/10, "nobody will wake it")
	a.expect(tiered.Gone, newOp(tiered.Release, key, "theirs"))
	require.Equal(t, "theirs", other.Get(ctx, name).Val(), "its owner compares the value before it deletes")
	locks, err := a.inspector().List(ctx, "")
	require.NoError(t, err)
	require.Len(t, locks, 1)
	require.Equal(t, "theirs", locks[0].Holders[0].Owner)
	require.Positive(t, locks[0].Holders[0].Left)

	do(t, r, "DEL", name)
	a.expect(tiered.OK, newOp(tiered.Acquire, key, "late"))
}

func TestKeyOfAnotherTypeIsBusyAndSpoilsNoBatch(t *testing.T) {
	t.Parallel()
	r, prefix := testserver.SharedRedis(t), newPrefix()
	a := newProbe(t, r.URL(), Prefix(prefix))
	do(t, r, "HSET", prefix+"hash", "thread", 1)
	a.expect(tiered.Busy, newOp(tiered.Try, "hash", "first"))
	for _, want := range []struct {
		kind  tiered.OpKind
		other tiered.Status
	}{{tiered.Try, tiered.Busy}, {tiered.Renew, tiered.Gone}, {tiered.Release, tiered.Gone}} {
		results, err := a.Exec(t.Context(), []tiered.Op{newOp(want.kind, "a", "a"), newOp(want.kind, "hash", "h"), newOp(want.kind, "b", "b")})
		require.NoError(t, err)
		require.Equal(t, []tiered.Status{tiered.OK, want.other, tiered.OK}, []tiered.Status{results[0].Status, results[1].Status, results[2].Status})
	}
	require.Equal(t, "1", do(t, r, "HGET", prefix+"hash", "thread"))
}

func TestNoKeyNamesHelperData(t *testing.T) {
	t.Parallel()
	text := rapid.Custom(func(t *rapid.T) string {
		parts := []string{reserved, escaped, "=", "#", "mark:", "state", "{0}", "{", "0}", "a"}
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(parts), 0, 4).Draw(t, "parts"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		n, neighbour := names{text.Draw(t, "prefix")}, names{text.Draw(t, "neighbour")}
		key := text.Filter(func(s string) bool { return s != "" }).Draw(t, "key")
		back, ok := n.key(n.lock(key))
		require.True(t, ok)
		require.Equal(t, key, back)
		before, after := neighbour.state()
		for _, helper := range []string{before + "0" + after, neighbour.mark(key)} {
			_, ok := n.key(helper)
			require.False(t, ok, helper)
		}
	})
}

func TestKeysThatSpellHelperDataAreOrdinaryLocks(t *testing.T) {
	t.Parallel()
	a := newProbe(t, startServer(t).URL(), Prefix(""))
	mark := newOp(tiered.Mark, "job", "runner")
	mark.Value = 7
	a.expect(tiered.OK, mark)
	keys := []string{escaped + "mark:job", reserved + "mark:job", reserved + "state{0}"}
	for i, key := range keys {
		a.expect(tiered.OK, newOp(tiered.Try, key, strconv.Itoa(i)))
	}
	locks, err := a.inspector().List(t.Context(), "")
	require.NoError(t, err)
	require.Len(t, locks, len(keys))
	for i, l := range locks {
		require.Equal(t, keys[i], l.Key)
	}
}

func TestFlushedScriptsCauseNoError(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a := newProbe(t, r.URL())
	for _, kind := range []tiered.OpKind{tiered.Try, tiered.Renew, tiered.Release, tiered.Acquire} {
		do(t, r, "SCRIPT", "FLUSH")
		result := a.once(newOp(kind, key, "owner"))
		require.Equal(t, tiered.OK, result.Status, result.Err)
	}
}

func TestEvictionIsALossAndTokensRise(t *testing.T) {
	t.Parallel()
	r := startServer(t, "--maxmemory-policy", "allkeys-random")
	a := newProcess(t, r.URL())
	lost := a.lock(key, tiered.WithLease(3*time.Second))
	do(t, r, "CONFIG", "SET", "maxmemory", 1)
	eventually(t, "the lock is evicted", func() bool { return do(t, r, "EXISTS", "tierlock:"+key) == "0" })
	do(t, r, "CONFIG", "SET", "maxmemory", 0)

	await(t, "the holder is told", lost.Context().Done())
	require.ErrorIs(t, lost.Unlock(), tiered.ErrLost)
	require.Greater(t, newProcess(t, r.URL()).cycle(key), lost.Token())
}

func TestFullServerThatEvictsNothingKeepsLocking(t *testing.T) {
	t.Parallel()
	r := startServer(t, "--maxmemory", "1")
	_, err := r.Do("SET", "data", 1)
	require.ErrorContains(t, err, "OOM")
	a := newProbe(t, r.URL())
	for _, kind := range []tiered.OpKind{tiered.Try, tiered.Renew, tiered.Release} {
		a.expect(tiered.OK, newOp(kind, key, "owner"))
	}
}

func TestTenThousandNamesLeaveOneKey(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	a := newProbe(t, r.URL())
	for batch := range 40 {
		for _, kind := range []tiered.OpKind{tiered.Acquire, tiered.Release} {
			ops := make([]tiered.Op, 250)
			for i := range ops {
				name := fmt.Sprint(batch, "-", i)
				ops[i] = newOp(kind, name, name)
			}
			results, err := a.Exec(t.Context(), ops)
			require.NoError(t, err)
			require.Equal(t, tiered.OK, results[0].Status, results[0].Err)
		}
	}
	require.Equal(t, "[tierlock:#tierlock:state{0}]", do(t, r, "KEYS", "*"))
	require.Equal(t, "4", do(t, r, "HLEN", "tierlock:#tierlock:state{0}"), "run, epoch, fence and one client")
}

// batches matches the calls of the batch script that name an owner.
func batches(owner string) netfault.Match {
	call, names := netfault.Contains("evalsha"), netfault.Contains(owner)
	return func(request []byte) bool { return call(request) && names(request) }
}

func TestBatchIsOneRequest(t *testing.T) {
	t.Parallel()
	proxy := netfault.New(t, testserver.SharedRedis(t).Addr())
	a := newProbe(t, "redis://"+proxy.Addr(), Prefix(newPrefix()))
	a.expect(tiered.OK, newOp(tiered.Try, "held", "warm-up"))
	sent := proxy.Count(batches("counted"))
	_, err := a.Exec(t.Context(), []tiered.Op{
		newOp(tiered.Try, "a", "counted1"), newOp(tiered.Acquire, "held", "counted2"), newOp(tiered.Release, "c", "counted3"),
	})
	require.NoError(t, err)
	require.Equal(t, 1, sent.Load())
}

// By itself go-redis would send the request again, and nobody would learn that the first is
// still on its way.
func TestRequestThatLandsAfterItsCleanUpTakesNothing(t *testing.T) {
	t.Parallel()
	r, prefix := testserver.SharedRedis(t), newPrefix()
	proxy := netfault.New(t, r.Addr())
	a := probeOn(t, New(clientOf(t, proxy.Addr()), Prefix(prefix)))
	a.expect(tiered.OK, newOp(tiered.Try, "other", "warm-up"))

	trap := proxy.DelayRequest(batches("ghost"), netfault.Forever)
	go trap.HangUp()
	// The mark shows when the batch has landed.
	mark := newOp(tiered.Mark, "landed", "ghost")
	mark.Value = 1
	results, err := a.Exec(t.Context(), []tiered.Op{newOp(tiered.Acquire, key, "ghost"), mark})
	require.NoError(t, err)
	require.Equal(t, tiered.Failed, results[0].Status)

	release := newOp(tiered.Release, key, "ghost")
	release.Doubt = true
	a.expect(tiered.Gone, release)
	trap.Release()
	eventually(t, "the request has landed", func() bool { return do(t, r, "EXISTS", names{prefix}.mark("landed")) == "1" })
	a.expect(tiered.OK, newOp(tiered.Try, key, "next"))
}

func TestSilentSubscriptionIsReplaced(t *testing.T) {
	t.Parallel()
	proxy := netfault.New(t, testserver.SharedRedis(t).Addr())
	a := newProbe(t, "redis://"+proxy.Addr(), Prefix(newPrefix()))
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	a.awaitHint("*")

	// Whatever follows on that connection waits behind the reply.
	trap := proxy.DelayReply(netfault.Contains("\r\nping\r\n"), netfault.Forever)
	await(t, "the subscription is pinged", trap.Sprung())
	a.awaitHint("*")
	a.expect(tiered.Queued, newOp(tiered.Acquire, key, "waiter"))
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))
	a.awaitHint("waiter")
}

func TestWaiterLooksAgainWhenTheHolderRunsOut(t *testing.T) {
	t.Parallel()
	a := newProbe(t, testserver.SharedRedis(t).URL(), Prefix(newPrefix()))
	holder := newOp(tiered.Try, key, "holder")
	holder.Lease = maxRecheck / 2
	a.expect(tiered.OK, holder)
	// After a stall the holder has run out already, and there is no Recheck.
	require.LessOrEqual(t, a.once(newOp(tiered.Acquire, key, "waiter")).Recheck, holder.Lease+5*time.Millisecond)
}

func TestLocksWorkUnderAnACLWithoutChannelsOrInfo(t *testing.T) {
	t.Parallel()
	r := startServer(t)
	do(t, r, "ACL", "SETUSER", "app", "on", ">secret", "~tierlock:*", "resetchannels", "+@all", "-@dangerous")
	a := newProbe(t, "redis://app:secret@"+r.Addr())
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	a.expect(tiered.Queued, newOp(tiered.Acquire, key, "waiter"))
	a.expect(tiered.OK, newOp(tiered.Release, key, "holder"))
	a.expect(tiered.OK, newOp(tiered.Acquire, key, "waiter"))
	require.Equal(t, map[string]tiered.Severity{"scripts": tiered.Healthy, "wake-ups": tiered.Warning, "settings": tiered.Warning}, a.diagnose())

	stranger := newProbe(t, "redis://app:secret@"+r.Addr(), Prefix("other:"))
	require.ErrorContains(t, stranger.expect(tiered.Refused, newOp(tiered.Try, key, "stranger")).Err, "ACL")
}

func TestDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/redis.md")
	require.NoError(t, err)
	r := startServer(t)
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile(`ACL SETUSER .*`).FindString(string(page))) {
		command = append(command, word)
	}
	do(t, r, command...)

	a := newProbe(t, "redis://locks:password@"+r.Addr())
	a.expect(tiered.OK, newOp(tiered.Try, key, "holder"))
	a.awaitHint("*")
	a.expect(tiered.Queued, newOp(tiered.Acquire, key, "waiter"))
	release := newOp(tiered.Release, key, "holder")
	release.Doubt = true
	a.expect(tiered.OK, release)
	a.awaitHint("waiter")
	a.expect(tiered.OK, newOp(tiered.Acquire, key, "waiter"))
	a.granted(patience, spread(tiered.Try, "bulk"))
	a.granted(patience, spread(tiered.Release, "bulk"))
	_, err = a.inspector().List(t.Context(), "")
	require.NoError(t, err)
	a.diagnose()
	require.Equal(t, "[]", do(t, r, "ACL", "LOG"), "something was denied")
}

func TestDiagnoseGradesSettings(t *testing.T) {
	t.Parallel()
	r := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{Durable: true})
	a := newProbe(t, r.URL())
	for check, severity := range a.diagnose() {
		require.Equal(t, tiered.Healthy, severity, check)
	}
	do(t, r, "CONFIG", "SET", "maxmemory-policy", "volatile-lru", "appendonly", "no")
	require.Subset(t, a.diagnose(), map[string]tiered.Severity{"eviction": tiered.Warning, "persistence": tiered.Warning})
	do(t, r, "CONFIG", "SET", "maxmemory", "1gb")
	require.Equal(t, tiered.Danger, a.diagnose()["eviction"])
	require.Equal(t, tiered.Danger, newProbe(t, r.URL(), Replicas(1)).diagnose()["replicas"])

	r.Kill()
	_, err := a.inspector().Diagnose(t.Context())
	require.Error(t, err)
}
