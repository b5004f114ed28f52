package zookeeper

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

var _ tiered.Inspector = (*conn)(nil)

// ask calls fn on a wire whose server has caught up with the leader. If ctx ends first,
// ask returns at once.
func ask[T any](ctx context.Context, c *conn, fn func(*link, *wire) (T, error)) (T, error) {
	return session.Borrow(ctx, c.Conn, func(l *link) (result T, err error) {
		w, err := l.connected(ctx)
		if err == nil {
			_, err = w.Sync("/")
		}
		if err == nil {
			result, err = fn(l, w)
		}
		return result, classify(err)
	})
}

// List implements [tiered.Inspector].
func (c *conn) List(ctx context.Context, prefix string) ([]tiered.LockInfo, error) {
	return ask(ctx, c, func(_ *link, w *wire) ([]tiered.LockInfo, error) {
		names, _, err := w.Children(c.root())
		if err != nil {
			return nil, ignore(err, zk.ErrNoNode)
		}
		var locks []tiered.LockInfo
		for _, name := range names {
			if key, ok := session.Unescape(name); ok && strings.HasPrefix(key, prefix) {
				locks = append(locks, tiered.LockInfo{Key: key})
			}
		}
		reads, ctx := errgroup.WithContext(ctx)
		reads.SetLimit(maxBatch)
		for i := range locks {
			reads.Go(func() error {
				if ctx.Err() != nil {
					return ctx.Err()
				}
				return c.describe(w, &locks[i])
			})
		}
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		locks = slices.DeleteFunc(locks, func(l tiered.LockInfo) bool { return len(l.Holders)+l.Waiters == 0 })
		slices.SortFunc(locks, func(a, b tiered.LockInfo) int { return cmp.Compare(a.Key, b.Key) })
		return locks, nil
	})
}

func (c *conn) describe(w *wire, lock *tiered.LockInfo) error {
	holders, waiters, err := c.holders(w, lock.Key)
	lock.Waiters = waiters
	for _, h := range holders {
		lock.Holders = append(lock.Holders, h.HolderInfo)
	}
	return err
}

type holder struct {
	tiered.HolderInfo
	path    string
	foreign bool
}

func (c *conn) holders(w *wire, key string) (holders []holder, waiters int, err error) {
	lock := session.Escape(key)
	children, _, err := w.Children(c.dir(lock))
	if err != nil {
		return nil, 0, ignore(err, zk.ErrNoNode)
	}
	queue := queueOf(children)
	held := session.Admitted(queue)
	for _, e := range queue[:held] {
		path := c.node(lock, e.Name)
		data, stat, err := w.Get(path)
		if err != nil {
			if err := ignore(err, zk.ErrNoNode); err != nil {
				return nil, 0, err
			}
			continue
		}
		_, owner, _ := parseName(e.Name)
		holders = append(holders, holder{path: path, foreign: owner == "", HolderInfo: tiered.HolderInfo{
			Owner: cmp.Or(owner, string(data), e.Name), Share: e.Share, Age: session.Age(stat.Ctime), Revoked: string(data) == revokeMarker,
		}})
	}
	return holders, len(queue) - held, nil
}

// Revoke implements [tiered.Inspector]. The holder finds out at its next renewal.
func (c *conn) Revoke(ctx context.Context, key, owner string) (bool, error) {
	return ask(ctx, c, func(_ *link, w *wire) (bool, error) {
		if key == "" {
			return false, nil
		}
		holders, _, err := c.holders(w, key)
		i := slices.IndexFunc(holders, func(h holder) bool { return h.Owner == owner })
		switch {
		case i < 0:
			return false, err
		case holders[i].foreign:
			return false, fmt.Errorf("zookeeper: %w; deleting %q ends its hold", session.ErrForeign, holders[i].path)
		}
		_, err = w.Set(holders[i].path, []byte(revokeMarker), -1)
		return err == nil, ignore(err, zk.ErrNoNode)
	})
}

// Diagnose implements [tiered.Inspector].
func (c *conn) Diagnose(ctx context.Context) ([]tiered.Finding, error) {
	return ask(ctx, c, func(l *link, w *wire) ([]tiered.Finding, error) {
		return session.Diagnose(ctx,
			func() (tiered.Finding, error) { return c.checkSessions(ctx, w.Server()) },
			func() (tiered.Finding, error) { return checkMembers(w) },
			func() (tiered.Finding, error) { return checkFences(l, w) },
		)
	})
}

// checkSessions learns a server's bounds by asking for sessions beyond them.
func (c *conn) checkSessions(ctx context.Context, host string) (tiered.Finding, error) {
	f := tiered.Finding{Check: "session", Severity: tiered.Healthy}
	var bounds [2]time.Duration
	for i, asked := range []time.Duration{time.Millisecond, math.MaxInt32 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(ctx, maxDialTimeout)
		w, err := c.shakeHands(ctx, host, ticket{length: asked}, nil)
		cancel()
		if err != nil {
			return f, err
		}
		bounds[i] = w.socket.granted.length
		w.close(true)
	}
	f.Detail = fmt.Sprintf("sessions last from %v to %v", bounds[0], bounds[1])
	switch {
	case bounds[0] > session.DefaultLease:
		f.Severity = tiered.Warning
		f.Detail += ", so a dead holder blocks for longer than the default policy says: lower minSessionTimeout"
	case bounds[1] < session.DefaultLease:
		f.Severity = tiered.Warning
		f.Detail += ", so locks are lost sooner than the default policy says: raise maxSessionTimeout"
	}
	return f, nil
}

func checkMembers(w *wire) (tiered.Finding, error) {
	config, _, err := w.Get("/zookeeper/config")
	// A standalone server lists nobody.
	return session.CheckVoters(max(strings.Count(string(config), ":participant"), 1)), classify(err)
}

// checkFences tells how much of their range the fences have used. Each election adds 2^32.
func checkFences(l *link, w *wire) (tiered.Finding, error) {
	f := tiered.Finding{Check: "tokens", Severity: tiered.Healthy}
	offset, err := l.readOffset(w)
	if err != nil {
		return f, classify(err)
	}
	_, root, err := w.Exists(l.root())
	if err != nil {
		return f, classify(err)
	}
	elections := max(tiered.MaxFence-offset-root.Pzxid, 0) >> 32
	f.Detail = fmt.Sprintf("tokens last for about %d more leader elections", elections)
	if elections < 1000 {
		f.Severity = tiered.Danger
		f.Detail += ", and no lock is granted after that: move to a new ensemble"
	}
	return f, nil
}
