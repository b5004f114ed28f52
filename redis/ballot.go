package redis

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

var errNoMajority = errors.New("redis: no majority of the Redlock's servers")

// A ballot collects the answers of a quorum's members to one batch.
type ballot struct {
	q *quorum
	// ops go to the servers, and at says where their results belong.
	ops []tiered.Op
	at  []int
	// cast is signalled by every vote.
	cast chan struct{}

	mu      sync.Mutex
	votes   [][]tiered.Result // by member; nil until it has answered
	results []tiered.Result
	// outcomes has each op's status once the ballot is closed.
	outcomes []tiered.Status
}

// vote takes a member's answers, also if they come too late to count.
func (b *ballot) vote(m *member, results []tiered.Result) {
	b.mu.Lock()
	for i, other := range b.q.members {
		if other == m {
			b.votes[i] = results
		}
	}
	closed := b.outcomes != nil
	b.mu.Unlock()
	if closed {
		b.undo(m, results)
	}
	b.cast <- struct{}{}
}

// tally reports whether further votes are worth waiting for no longer, and whether a
// majority has voted.
func (b *ballot) tally() (decided, quorate bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	voted, awaited := 0, 0
	for i, m := range b.q.members {
		if b.votes[i] != nil {
			voted++
		} else if !m.lagging.Load() {
			awaited++
		}
	}
	if voted < b.q.majority {
		return false, false
	}
	for i := range b.ops {
		// A member that lags is still needed by an op that has no majority of answers.
		if r, final := b.count(i, nil); !final && (awaited > 0 || r.Status == tiered.Failed && voted < len(b.votes)) {
			return false, true
		}
	}
	return true, true
}

func (b *ballot) excuseAbsent() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i, m := range b.q.members {
		if b.votes[i] == nil {
			m.lagging.Store(true)
		}
	}
}

// count returns the result of an op by the votes so far, and whether more could not improve
// it. A failure gets an error only if it is given a cause to fall back on.
func (b *ballot) count(i int, cause error) (r tiered.Result, final bool) {
	var n [tiered.Gone + 1]int
	var failed, refused error
	recheck := maxRecheck
	for _, vote := range b.votes {
		if vote == nil {
			continue
		}
		switch n[vote[i].Status]++; vote[i].Status {
		case tiered.Queued:
			recheck = min(recheck, vote[i].Recheck)
		case tiered.Failed:
			failed = vote[i].Err
		case tiered.Refused:
			refused = vote[i].Err
		default:
		}
	}
	op, majority := &b.ops[i], b.q.majority
	veto := len(b.votes) - majority + 1
	denied := n[tiered.Queued] + n[tiered.Busy] + n[tiered.Gone]
	answered := n[tiered.OK]+denied >= majority
	switch {
	case n[tiered.OK] >= majority:
		// The servers' clocks may run at different speeds.
		lease := min(op.Lease, maxLease)
		return tiered.Result{Status: tiered.OK, Valid: lease - lease/100 - 2*time.Millisecond}, true
	case n[tiered.Refused] >= veto:
		return tiered.Result{Status: tiered.Refused, Err: refused}, true
	case n[tiered.Gone] >= veto:
		return tiered.Result{Status: tiered.Gone}, true
	case answered && op.Kind == tiered.Release:
		return tiered.Result{Status: tiered.OK}, false
	case answered && op.Kind == tiered.Try:
		return tiered.Result{Status: tiered.Busy}, denied >= veto
	case answered && op.Kind == tiered.Acquire:
		return tiered.Result{Status: tiered.Queued, Recheck: recheck}, denied >= veto
	case cause == nil:
		return tiered.Result{}, false
	}
	if cause = cmp.Or(failed, refused, cause); !errors.Is(cause, errNoMajority) {
		cause = fmt.Errorf("%w: %w", errNoMajority, cause)
	}
	return tiered.Result{Status: tiered.Failed, Err: cause}, false
}

// close returns the results of the whole batch.
func (b *ballot) close(cause error) []tiered.Result {
	b.mu.Lock()
	b.outcomes = make([]tiered.Status, len(b.ops))
	for i, at := range b.at {
		b.results[at], _ = b.count(i, cause)
		b.outcomes[i] = b.results[at].Status
	}
	votes := append([][]tiered.Result(nil), b.votes...)
	b.mu.Unlock()
	for i, vote := range votes {
		b.undo(b.q.members[i], vote)
	}
	return b.results
}

// undo gives back what a member granted to requests that won no majority.
func (b *ballot) undo(m *member, vote []tiered.Result) {
	var ops []tiered.Op
	for i, r := range vote {
		switch op := b.ops[i]; {
		case b.outcomes[i] == tiered.Queued && r.Status == tiered.OK:
			ops = append(ops, yieldOp(op, r.Fence))
		case b.outcomes[i] == tiered.Busy && r.Status != tiered.Busy:
			op.Kind = tiered.Release
			ops = append(ops, op)
		}
	}
	if len(ops) > 0 {
		m.submit(errand{ops: ops})
	}
}

// yieldOp returns the op that turns the grant with the given fence back into the place of
// an Acquire. The value is taken by the ticket, so the fence travels as the share, which
// the server has already.
func yieldOp(acquire tiered.Op, fence int64) tiered.Op {
	acquire.Kind = yield
	acquire.Share = tiered.Share{Weight: int32(fence >> 25), Capacity: int32(fence & (1<<25 - 1))}
	return acquire
}
