package locktest

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// A defect answers op in place of a sound backend, which it may ask.
type defect func(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result

// broken is a Memory with a defect.
type broken struct {
	*Memory
	defect defect
	mute   bool // it gives no hints
}

func (b broken) Connect(hints tiered.Hints) (tiered.Conn, error) {
	if b.mute {
		hints = &hintLog{}
	}
	conn, err := b.Memory.Connect(hints)
	return brokenConn{conn, b.defect}, err
}

type brokenConn struct {
	tiered.Conn
	defect defect
}

func (c brokenConn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	results := make([]tiered.Result, len(ops))
	for i, op := range ops {
		results[i] = c.defect(op, func(op tiered.Op) tiered.Result {
			answers, err := c.Conn.Exec(ctx, []tiered.Op{op})
			if err != nil {
				return tiered.Result{Err: err}
			}
			return answers[0]
		})
	}
	return results, nil
}

// mishears changes each op on its way in.
func mishears(change func(*tiered.Op)) defect {
	return func(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result {
		change(&op)
		return sound(op)
	}
}

// misreports changes each result on its way out.
func misreports(change func(*tiered.Result)) defect {
	return func(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result {
		r := sound(op)
		change(&r)
		return r
	}
}

// mistakes performs ops of one kind as another.
func mistakes(kind, other tiered.OpKind) defect {
	return mishears(func(op *tiered.Op) {
		if op.Kind == kind {
			op.Kind = other
		}
	})
}

// pretends answers OK to ops of a kind, and does nothing.
func pretends(kind tiered.OpKind) defect {
	return func(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result {
		if op.Kind == kind {
			return tiered.Result{Status: tiered.OK, Valid: op.Lease}
		}
		return sound(op)
	}
}

// busyWithItself is SET NX, resent.
func busyWithItself() defect {
	var seen sync.Map
	return func(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result {
		if _, again := seen.LoadOrStore(op.Owner, true); again && op.Kind == tiered.Try {
			return tiered.Result{Status: tiered.Busy}
		}
		return sound(op)
	}
}

// hasNoQueue leaves the key to whoever asks next.
func hasNoQueue(op tiered.Op, sound func(tiered.Op) tiered.Result) tiered.Result {
	if op.Kind != tiered.Acquire {
		return sound(op)
	}
	op.Kind = tiered.Try
	r := sound(op)
	if r.Status == tiered.Busy {
		r.Status = tiered.Queued
	}
	return r
}

var flawless = mishears(func(*tiered.Op) {})

// judged returns the suite's verdict on one case. Time is simulated, so a case
// that waits in vain costs nothing.
func judged(t *testing.T, path string, b broken) (failure string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		parts := cast(t, harness(func(m *Memory) tiered.Backend { return broken{m, b.defect, b.mute} }))
		i := slices.IndexFunc(parts, func(p part) bool { return p.path == path })
		require.GreaterOrEqual(t, i, 0, "there is no case %s", path)
		failure = parts[i].judge(t)
	})
	return failure
}

func TestBrokenTiersFail(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		broken
		caughtBy string
	}{
		"grants everybody": {
			broken{defect: mishears(func(op *tiered.Op) { op.Key += op.Owner })},
			"Conn/GrantExcludesOthers Pipeline/OneHolderAtATime Pipeline/ReadersAndWritersNeverMeet Pipeline/JobRunsOncePerSlot",
		},
		"folds the case of keys": {
			broken{defect: mishears(func(op *tiered.Op) { op.Key = strings.ToLower(op.Key) })},
			"Conn/KeysAreComparedExactly",
		},
		"truncates owners": {
			broken{defect: mishears(func(op *tiered.Op) { op.Owner = op.Owner[:16] })},
			"Conn/ReleaseHeedsTheOwner",
		},
		"is busy with itself": {
			broken{defect: busyWithItself()},
			"Conn/OpsCanBeReplayed Pipeline/LostReplyIsHarmless",
		},
		"creates on renewal": {
			broken{defect: mistakes(tiered.Renew, tiered.Try)},
			"Conn/RenewNeverCreates Pipeline/UnlockDuringRenewalIsClean Pipeline/WipeIsALossAndTokensRise",
		},
		"does not renew":   {broken{defect: pretends(tiered.Renew)}, "Pipeline/RenewalWorksAfterALoss Pipeline/LateGrantIsValid"},
		"does not release": {broken{defect: pretends(tiered.Release)}, "Pipeline/UnlockFreesTheKeyAtOnce Pipeline/GivingUpLeavesNothing"},
		"does not raise":   {broken{defect: pretends(tiered.Raise)}, "Conn/RaiseLiftsLaterFences"},
		"does not mark":    {broken{defect: pretends(tiered.Mark)}, "Conn/MarksOnlyRise Pipeline/JobRunsOncePerSlot"},
		"expires early": {
			broken{defect: misreports(func(r *tiered.Result) { r.Valid *= 2 })},
			"Conn/GrantLastsAsLongAsPromised Pipeline/StalledHolderIsToldFirst",
		},
		"never expires": {
			broken{defect: mishears(func(op *tiered.Op) { op.Lease = time.Hour })},
			"Conn/DeadWaitersExpireSideBySide Pipeline/CloseLeavesLocksToExpire",
		},
		"lets late requests in": {
			broken{defect: mishears(func(op *tiered.Op) { op.Doubt = false })},
			"Conn/LateRequestBlocksNobody Pipeline/AbandonedRequestBlocksNobody",
		},
		"repeats fences": {
			broken{defect: misreports(func(r *tiered.Result) { r.Fence = min(r.Fence, 2) })},
			"Conn/FencesRise Pipeline/OneHolderAtATime",
		},
		"ignores weights": {
			broken{defect: mishears(func(op *tiered.Op) { op.Share.Weight = min(op.Share.Weight, 1) })},
			"Conn/WeightsAddUpToTheCapacity Conn/AgreesWithMemory/seed1 Pipeline/SemaphoreAdmitsItsCapacity",
		},
		"has no queue":   {broken{defect: hasNoQueue}, "Conn/QueueIsFirstComeFirstServed Conn/TryPassesNoWaiter Pipeline/WriterDoesNotStarve"},
		"gives no hints": {broken{defect: flawless, mute: true}, "Conn/ReleaseWakesTheNext"},
		"has waiters spin": {
			broken{defect: misreports(func(r *tiered.Result) { r.Recheck = 50 * time.Millisecond })},
			"WithoutLocal/WaitersAreQuiet",
		},
	} {
		t.Run(name, func(t *testing.T) {
			for path := range strings.FieldsSeq(c.caughtBy) {
				require.NotEmpty(t, judged(t, path, c.broken), "%s should fail", path)
				require.Empty(t, judged(t, path, broken{defect: flawless}), "%s should pass without the defect", path)
			}
		})
	}
}

func TestOnlyAStallExcusesAFailure(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		stall           time.Duration
		failures, plays int
		passes          bool
	}{
		"no stall":                 {stall: 0, failures: 1, plays: 1},
		"a stall that is trifling": {stall: briefLease / 10, failures: 1, plays: 1},
		"one stall":                {stall: answerTimeout, failures: 1, plays: 2, passes: true},
		"a failure that persists":  {stall: answerTimeout, failures: 10, plays: 3},
	} {
		t.Run(name, func(t *testing.T) {
			plays := 0
			p := part{run: func(s *scene) {
				plays++
				require.Equal(t, briefLease<<(plays-1), s.shortLease())
				s.stalledSince(time.Now().Add(-c.stall))
				require.Greater(s, plays, c.failures)
			}}
			synctest.Test(t, func(t *testing.T) { require.Equal(t, c.passes, p.judge(t) == "") })
			require.Equal(t, c.plays, plays)
		})
	}
}
