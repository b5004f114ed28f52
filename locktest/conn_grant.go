package locktest

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// grantCases check each op on its own.
var grantCases = []testCase{
	{name: "GrantExcludesOthers", run: grantExcludesOthers},
	{name: "RacingTriesHaveOneWinner", run: racingTriesHaveOneWinner},
	{name: "OpsCanBeReplayed", run: opsCanBeReplayed},
	{name: "RenewNeverCreates", run: renewNeverCreates},
	{name: "ReleaseHeedsTheOwner", run: releaseHeedsTheOwner},
	{name: "LateRequestBlocksNobody", run: lateRequestBlocksNobody},
	{name: "FencesRise", run: fencesRise, needs: needTokens},
	{name: "RaiseLiftsLaterFences", run: raiseLiftsLaterFences, needs: needTokens},
	{name: "MarksOnlyRise", run: marksOnlyRise, needs: needMarks},
	{name: "KeysAreComparedExactly", run: keysAreComparedExactly},
	{name: "FullBatchesAreAnsweredInOrder", run: fullBatchesAreAnsweredInOrder},
	{name: "FreeKeysLeaveLittleBehind", run: freeKeysLeaveLittleBehind, needs: needCount},
}

func grantExcludesOthers(s *scene) {
	a, b := s.probe(), s.probe()
	holder := a.request(key, exclusive)
	holder.Owner += strings.Repeat("x", tiered.MaxOwnerLen-len(holder.Owner))
	holder.expect(tiered.Try, tiered.OK)
	b.requireBusy(exclusive)
	a.requireBusy(exclusive) // Owners are told apart even within one session.
	holder.expect(tiered.Renew, tiered.OK)
	holder.release()
	b.requireFree() // The refused tries have left nothing.

	holder = a.request(key, exclusive)
	holder.expect(tiered.Acquire, tiered.OK)
	b.requireBusy(exclusive)
}

func racingTriesHaveOneWinner(s *scene) {
	probes := []*probe{s.probe(), s.probe(), s.probe(), s.probe()}
	keys := numberedKeys(min(16, probes[0].maxBatch))
	var races []<-chan []tiered.Result
	for _, p := range probes {
		p.requireFree() // Connect first, so that the race is close.
	}
	for _, p := range probes {
		ops := opsOf(tiered.Try, p.requests(keys))
		races = append(races, async(s, func() []tiered.Result {
			results, err := p.conn.Exec(s.Context(), ops)
			if err != nil {
				return nil // A batch that failed has won nothing.
			}
			return results
		}))
	}
	won := map[string]bool{}
	for _, race := range races {
		for i, r := range await(s, "a batch is answered", race) {
			if r.Status == tiered.OK {
				require.False(s, won[keys[i]], "%s was granted twice", keys[i])
				won[keys[i]] = true
			}
		}
	}
	if s.has(needFIFO) { // Without a queue, as in a quorum, a vote can be split.
		require.NotEmpty(s, won, "nobody won any key")
	}
}

func opsCanBeReplayed(s *scene) {
	a, b := s.probe(), s.probe()
	for _, kind := range []tiered.OpKind{tiered.Try, tiered.Acquire} {
		holder := a.request(key, exclusive)
		first := holder.expect(kind, tiered.OK)
		holder.expect(kind, tiered.OK)
		replay := holder.inDoubt().expect(kind, tiered.OK)
		require.GreaterOrEqual(s, replay.Fence, first.Fence)
		holder.expect(tiered.Renew, tiered.OK)
		holder.inDoubt().expect(tiered.Renew, tiered.OK)

		waiter := b.enqueue(exclusive)
		waiter.expect(tiered.Acquire, tiered.Queued)
		waiter.inDoubt().expect(tiered.Acquire, tiered.Queued)

		// One release undoes any number of requests, and a second harms nobody.
		holder.release()
		waiter.acquire()
		again := holder.inDoubt().do(tiered.Release)
		require.Contains(s, []string{"OK", "Gone"}, statusNames[again.Status])
		a.requireBusy(exclusive)
		waiter.expect(tiered.Renew, tiered.OK)
		waiter.release()
		a.requireFree()
	}
}

func renewNeverCreates(s *scene) {
	a, b := s.probe(), s.probe()
	a.request(key, exclusive).expect(tiered.Renew, tiered.Gone)
	b.requireFree()

	former, _ := a.take(key, exclusive)
	former.release()
	former.expect(tiered.Renew, tiered.Gone)
	holder, _ := b.take(key, exclusive)
	former.expect(tiered.Renew, tiered.Gone)
	holder.expect(tiered.Renew, tiered.OK)
	holder.release()
	b.requireFree()
}

func releaseHeedsTheOwner(s *scene) {
	a, b := s.probe(), s.probe()
	holder, _ := a.take(key, exclusive)
	namesake := a.request(key, exclusive)
	namesake.Owner = holder.Owner[:len(holder.Owner)-1]
	otherCase := a.request(key, exclusive)
	otherCase.Owner = strings.ToUpper(holder.Owner)
	for _, stranger := range []request{b.request(key, exclusive), a.request(key, exclusive), namesake, otherCase} {
		stranger.expect(tiered.Release, tiered.Gone)
		b.requireBusy(exclusive)
	}
	b.enqueue(exclusive).release()
	holder.expect(tiered.Renew, tiered.OK)
	holder.release()
	b.requireFree()
}

// lateRequestBlocksNobody plays a request that was given up, and that reaches
// the server only after the release which was to undo it.
func lateRequestBlocksNobody(s *scene) {
	a, b := s.probe(), s.probe()
	arriveLate := func(kind tiered.OpKind) {
		late := a.request(key, exclusive)
		late.inDoubt().do(tiered.Release)
		ctx, cancel := context.WithTimeout(s.Context(), patience)
		defer cancel()
		_, _ = a.conn.Exec(ctx, []tiered.Op{late.op(kind)}) // Nobody hears the answer.
	}
	for _, kind := range []tiered.OpKind{tiered.Try, tiered.Acquire} {
		arriveLate(kind)
		holder := b.request(key, exclusive)
		holder.acquire()
		arriveLate(kind)
		holder.release()
	}
	b.request(key, exclusive).acquire()
}

func fencesRise(s *scene) {
	probes := []*probe{s.probe(), s.probe()}
	holder, last := probes[0].take(key, exclusive)
	for i := range 12 {
		var fence int64
		if p := probes[i%2]; i%3 == 0 {
			holder.release()
			holder, fence = p.take(key, exclusive)
		} else {
			next := p.enqueue(exclusive)
			holder.release()
			holder, fence = next, next.acquire().Fence
		}
		require.Greater(s, fence, last, "grant %d", i)
		last = fence
	}
}

func raiseLiftsLaterFences(s *scene) {
	a, b := s.probe(), s.probe()
	holder, fence := a.take(key, exclusive)
	holder.withValue(1).expect(tiered.Raise, tiered.OK) // It lowers nothing.
	holder.release()
	require.Greater(s, b.requireFree(), fence)

	// The larger steps are beyond any clock, and the last is close to the limit.
	for _, step := range []int64{1000, 1 << 46, tiered.MaxFence / 2} {
		holder, fence = a.take(key, exclusive)
		floor := fence + step
		waiter := b.enqueue(exclusive) // Its place is older than the Raise.
		holder.withValue(floor).expect(tiered.Raise, tiered.OK)
		holder.withValue(floor).inDoubt().expect(tiered.Raise, tiered.OK)
		holder.withValue(floor-1).expect(tiered.Raise, tiered.OK)
		holder.release()
		next := waiter.acquire().Fence
		require.Greater(s, next, floor, "the fence of a waiter")
		waiter.release()

		later := a.requireFree()
		require.Greater(s, later, next, "the fence after the key was free")
		newcomer := s.probe()
		require.Greater(s, newcomer.requireFree(), later, "the fence of a new Conn")
		require.NoError(s, newcomer.close())
	}
}

func marksOnlyRise(s *scene) {
	a, b := s.probe(), s.probe()
	holder, _ := b.take(key, exclusive) // The lock of the same key is another matter.
	first := a.request(key, exclusive).withValue(9)
	first.expect(tiered.Mark, tiered.OK)
	first.inDoubt().expect(tiered.Mark, tiered.OK)
	holder.release()
	b.requireFree()

	mark := func(p *probe, key string, v int64, want tiered.Status) {
		p.request(key, exclusive).withValue(v).expect(tiered.Mark, want)
	}
	mark(a, key, 9, tiered.Busy)
	mark(b, key, 9, tiered.Busy)
	mark(b, key, 8, tiered.Busy)
	mark(b, "other", 1, tiered.OK)
	mark(b, key, 10, tiered.OK) // Less than 9, if compared as text.
	first.inDoubt().expect(tiered.Mark, tiered.Busy)
	mark(a, key, 1<<53-2, tiered.OK)
	mark(b, key, 1<<53-2, tiered.Busy)
	mark(b, key, 1<<53-1, tiered.OK)
	mark(a, key, 1<<53-1, tiered.Busy)
}

// oddKeys are distinct, but not to a backend that folds case, trims, normalises,
// truncates, parses or escapes carelessly, or that derives the names of its own
// data from a key.
func oddKeys() []string {
	keys := []string{
		"a", "A", "a ", " a", " ", "a/b", "a/", "/a", "/", "//", "a%2Fb", "a%2fb", "%", "%25", "_", "a_", "*", "a*", "?", "[a]",
		"{a}", "{a}b", "{}", "{", "}", "}x", "a{b}", ".", "..", "a/..", "./a", "\x00", "a\x00", "a\x00b", "\n", "a\r\n",
		"'", `"`, "`", `\`, `a\`, "a' OR ''='", "@a", "$1", ":", "a:", "#", "|", "=", "1", "01", "1.0",
		"\u00e9", "e\u0301", "e", "账户", "😀", "😁", "\xff", "\xfe", "\xc3", "\ufffd", "zookeeper",
		strings.Repeat("\xff", tiered.MaxKeyLen),
		strings.Repeat("\xff", tiered.MaxKeyLen-1),
		strings.Repeat("\xff", tiered.MaxKeyLen-1) + "\xfe",
	}
	for _, helper := range []string{"queue", "q", "fence", "mark", "lock-0000000000"} {
		keys = append(keys, helper, "a:"+helper, "{a}:"+helper, "a/"+helper, helper+":a", helper+"/a", "\x00"+helper)
	}
	return keys
}

func keysAreComparedExactly(s *scene) {
	a, b := s.probe(), s.probe()
	keys := oddKeys()
	holders, waiters := a.requests(keys), b.requests(keys)

	// The first key has every kind of helper data before the others are taken.
	holders[0].expect(tiered.Try, tiered.OK)
	waiters[0].expect(tiered.Acquire, tiered.Queued)
	if s.has(needMarks) {
		marks := opsOf(tiered.Mark, a.requests(keys))
		for i := range marks {
			marks[i].Value = 1
		}
		a.expect(tiered.OK, marks...)
	}
	for _, holder := range holders[1:] { // One by one, since a batch could hide a clash.
		holder.expect(tiered.Try, tiered.OK)
	}
	b.expect(tiered.Queued, opsOf(tiered.Acquire, waiters)...)
	if s.has(needInspector) {
		require.Equal(s, slices.Sorted(slices.Values(keys)), keysOf(a.list("")))
	}
	a.expect(tiered.OK, opsOf(tiered.Renew, holders)...)
	a.expect(tiered.OK, opsOf(tiered.Release, holders)...)
	for _, waiter := range waiters {
		waiter.acquire()
	}
	b.expect(tiered.OK, opsOf(tiered.Release, waiters)...)
}

func fullBatchesAreAnsweredInOrder(s *scene) {
	a, b := s.probe(), s.probe()
	keys := numberedKeys(max(a.maxBatch, 6))
	for i := range keys {
		keys[i] += strings.Repeat("/", 100)
	}
	held := a.requests(keys)
	a.expect(tiered.OK, opsOf(tiered.Acquire, held)...)
	a.expect(tiered.OK, opsOf(tiered.Renew, held)...)
	b.expect(tiered.Busy, opsOf(tiered.Try, b.requests(keys))...)

	// Neighbours get different answers, so a result in the wrong place shows.
	ops, want := make([]tiered.Op, len(keys)), make([]tiered.Status, len(keys))
	for i, holder := range held {
		other := a.request(holder.Key, exclusive)
		switch i % 6 {
		case 0:
			ops[i], want[i] = holder.op(tiered.Release), tiered.OK
		case 1:
			ops[i], want[i] = other.op(tiered.Try), tiered.Busy
		case 2:
			ops[i], want[i] = other.op(tiered.Acquire), tiered.Queued
		case 3:
			ops[i], want[i] = other.op(tiered.Renew), tiered.Gone
		case 4:
			ops[i], want[i] = a.request(holder.Key+"new", exclusive).op(tiered.Try), tiered.OK
		case 5:
			ops[i], want[i] = other.op(tiered.Release), tiered.Gone
		}
	}
	for i, r := range a.exec(ops...) {
		requireStatus(s, want[i], ops[i], r)
	}
}

func freeKeysLeaveLittleBehind(s *scene) {
	const names, allowed = 1000, 100
	count := func() int {
		n, err := s.h.Count(s.Context(), s.namespace)
		require.NoError(s, err)
		return n
	}
	a := s.probe()
	a.lease = s.shortLease()
	holder, _ := a.take(key, exclusive)
	require.Positive(s, count(), "Count does not see a lock that is held")
	holder.release()

	for keys := range slices.Chunk(numberedKeys(names), 50) {
		rs := a.requests(keys)
		a.expect(tiered.OK, opsOf(tiered.Acquire, rs)...)
		a.exec(opsOf(tiered.Release, rs)...)
	}
	s.eventually("the server has dropped the data of free keys", func() bool {
		time.Sleep(10 * pollEvery)
		return count() <= allowed
	})
}
