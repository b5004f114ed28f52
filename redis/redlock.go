package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/internal/shrink"
	"github.com/tierlock/tierlock/tiered"
)

// stragglerLimit is how long a majority that has decided nothing waits for the rest. A
// server that misses it is not waited for again until it has answered.
const stragglerLimit = 500 * time.Millisecond

var (
	errNoSemaphores = errors.New("redis: Redlock cannot count the permits of a semaphore")
	errNoMarks      = errors.New("redis: Redlock cannot order the runs of a scheduled job")
)

// A quorum is one pipeline's client of a Redlock. Every op goes to all servers, and is
// answered as soon as a majority agrees.
//
// Queues that were ordered by arrival could each have another waiter at the head for good.
// So a waiter brings a ticket, by which all servers order it alike, and yields the grants
// that do not make a majority. The earliest ticket then gets them all.
type quorum struct {
	members  []*member
	majority int

	mu      sync.Mutex
	tickets shrink.Map[string, int64] // by owner, from the first request to the release
	latest  int64
}

func checkQuorum(addresses []string) error {
	if len(addresses) < 3 {
		return fmt.Errorf("a Redlock needs three servers or more, and has %d", len(addresses))
	}
	for i, address := range addresses {
		if j := slices.Index(addresses, address); j < i {
			return fmt.Errorf("servers %d and %d of the Redlock are the same", j+1, i+1)
		}
	}
	return nil
}

func newQuorum(t *Tier, clients []goredis.UniversalClient, hints tiered.Hints) *quorum {
	q := &quorum{majority: len(clients)/2 + 1}
	for _, client := range clients {
		q.members = append(q.members, newMember(newConn(t, client, hints)))
	}
	return q
}

// Traits implements [tiered.Conn].
func (q *quorum) Traits() tiered.Traits { return tiered.Traits{NoSemaphores: true} }

// Exec implements [tiered.Conn].
func (q *quorum) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	b := q.newBallot(ops)
	if len(b.ops) == 0 {
		return b.results, nil
	}
	for _, m := range q.members {
		m.submit(errand{ops: b.ops, ballot: b})
	}
	var stragglers <-chan time.Time
	for {
		select {
		case <-b.cast:
		case <-stragglers:
			b.excuseAbsent()
		case <-ctx.Done():
			return b.close(ctx.Err()), nil
		}
		decided, quorate := b.tally()
		if decided {
			return b.close(errNoMajority), nil
		}
		if quorate && stragglers == nil {
			stragglers = time.After(stragglerLimit)
		}
	}
}

// newBallot gives the ops their tickets, and answers those that need no server.
func (q *quorum) newBallot(ops []tiered.Op) *ballot {
	b := &ballot{
		q: q, results: make([]tiered.Result, len(ops)), cast: make(chan struct{}, len(q.members)),
		ops: make([]tiered.Op, 0, len(ops)), at: make([]int, 0, len(ops)), votes: make([][]tiered.Result, len(q.members)),
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for i, op := range ops {
		switch {
		case op.Kind == tiered.Raise: // There are no fences.
			b.results[i].Status = tiered.OK
		case op.Kind == tiered.Mark:
			b.results[i] = tiered.Result{Status: tiered.Refused, Err: errNoMarks}
		case grants(op.Kind) && !op.Share.Exclusive() && op.Share.Capacity != tiered.ReadCapacity:
			b.results[i] = tiered.Result{Status: tiered.Refused, Err: errNoSemaphores}
		default:
			op.Value = q.ticket(&op)
			b.ops, b.at = append(b.ops, op), append(b.at, i)
		}
	}
	return b
}

// ticket returns the time of the owner's first Acquire, in microseconds. Clocks that differ
// cost fairness only.
func (q *quorum) ticket(op *tiered.Op) int64 {
	switch op.Kind {
	case tiered.Release:
		q.tickets.Delete(op.Owner)
	case tiered.Renew:
		return 1 // The script asks only whether there is one.
	case tiered.Acquire:
		ticket, ok := q.tickets.Get(op.Owner)
		if !ok {
			q.latest = max(q.latest+1, time.Now().UnixMicro())
			ticket = q.latest
			q.tickets.Set(op.Owner, ticket)
		}
		return ticket
	default:
	}
	return 0
}

// Close implements [tiered.Conn].
func (q *quorum) Close() error {
	_, errs := askAll(q, func(m *member) (struct{}, error) { return struct{}{}, m.close() })
	return errors.Join(errs...)
}

// askAll calls f for all members concurrently, and returns the answers and the errors.
func askAll[T any](q *quorum, f func(*member) (T, error)) (answers []T, errs []error) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for _, m := range q.members {
		wg.Go(func() {
			answer, err := f(m)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = append(errs, err)
			} else {
				answers = append(answers, answer)
			}
		})
	}
	wg.Wait()
	return answers, errs
}

// askMajority is askAll with an error unless a majority has answered.
func askMajority[T any](q *quorum, f func(*member) (T, error)) ([]T, []error, error) {
	answers, errs := askAll(q, f)
	if len(answers) < q.majority {
		return nil, nil, fmt.Errorf("%w: %w", errNoMajority, errors.Join(errs...))
	}
	return answers, errs, nil
}

// List implements [tiered.Inspector]. It shows what a majority of the servers has.
func (q *quorum) List(ctx context.Context, prefix string) ([]tiered.LockInfo, error) {
	lists, _, err := askMajority(q, func(m *member) ([]tiered.LockInfo, error) { return m.conn.List(ctx, prefix) })
	views := map[string][]tiered.LockInfo{}
	for _, l := range slices.Concat(lists...) {
		views[l.Key] = append(views[l.Key], l)
	}
	var locks []tiered.LockInfo
	for _, v := range views {
		if l := q.agree(v); len(l.Holders)+l.Waiters > 0 {
			locks = append(locks, l)
		}
	}
	slices.SortFunc(locks, byKey)
	return locks, err
}

// agree merges the servers' views of one lock.
func (q *quorum) agree(views []tiered.LockInfo) tiered.LockInfo {
	l := tiered.LockInfo{Key: views[0].Key}
	if len(views) < q.majority {
		return l
	}
	slices.SortFunc(views, func(a, b tiered.LockInfo) int { return b.Waiters - a.Waiters })
	l.Waiters = views[q.majority-1].Waiters
	votes := map[string]int{}
	for _, view := range views {
		for _, h := range view.Holders {
			if votes[h.Owner]++; votes[h.Owner] == q.majority {
				l.Holders = append(l.Holders, h)
			}
		}
	}
	return l
}

// Revoke implements [tiered.Inspector].
func (q *quorum) Revoke(ctx context.Context, key, owner string) (bool, error) {
	// A waiter may have the grant of a minority for a moment, and is not to be revoked.
	locks, err := q.List(ctx, key)
	if err != nil || len(locks) == 0 || locks[0].Key != key ||
		!slices.ContainsFunc(locks[0].Holders, func(h tiered.HolderInfo) bool { return h.Owner == owner }) {
		return false, err
	}
	held, _, err := askMajority(q, func(m *member) (bool, error) { return m.conn.Revoke(ctx, key, owner) })
	return slices.Contains(held, true), err
}

// Diagnose implements [tiered.Inspector].
func (q *quorum) Diagnose(ctx context.Context) ([]tiered.Finding, error) {
	lists, errs, err := askMajority(q, func(m *member) ([]tiered.Finding, error) { return m.conn.Diagnose(ctx) })
	if err != nil {
		return nil, err
	}
	f := tiered.Finding{
		Check: "quorum", Severity: tiered.Healthy,
		Detail: fmt.Sprintf("%d of %d servers answer, and a lock needs %d", len(lists), len(q.members), q.majority),
	}
	for _, err := range errs {
		f.Severity, f.Detail = tiered.Warning, f.Detail+"; "+err.Error()
	}
	findings := append(slices.Concat(lists...), f)
	slices.SortFunc(findings, byCheck)
	return findings, nil
}
