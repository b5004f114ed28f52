package etcd

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

const (
	listPage = 10_000
	// defaultQuota is etcd's. Servers before 3.6 do not tell theirs.
	defaultQuota = 2 << 30
	// longHistory is the number of revisions from which a lack of compaction is sure.
	longHistory   = 1_000_000
	memberTimeout = 2 * time.Second
)

var _ tiered.Inspector = (*conn)(nil)

// List implements [tiered.Inspector].
func (c *conn) List(ctx context.Context, prefix string) ([]tiered.LockInfo, error) {
	queues, err := c.queues(ctx, prefix)
	if err != nil {
		return nil, classify(err)
	}
	var locks []tiered.LockInfo
	left := map[int64]time.Duration{}
	for _, key := range slices.Sorted(maps.Keys(queues)) {
		nodes := queues[key]
		held := session.Admitted(queueOf(nodes))
		lock := tiered.LockInfo{Key: key, Waiters: len(nodes) - held}
		for _, kv := range nodes[:held] {
			if _, known := left[kv.Lease]; !known && kv.Lease != 0 {
				resp, err := c.client.TimeToLive(ctx, clientv3.LeaseID(kv.Lease))
				if err != nil {
					return nil, classify(err)
				}
				left[kv.Lease] = max(time.Duration(resp.TTL)*time.Second, 0)
			}
			holder := describe(kv)
			holder.Left = left[kv.Lease]
			lock.Holders = append(lock.Holders, holder)
		}
		locks = append(locks, lock)
	}
	return locks, nil
}

// queues reads the nodes of the keys that start with prefix, all at one revision.
func (c *conn) queues(ctx context.Context, prefix string) (map[string][]*mvccpb.KeyValue, error) {
	// Leading dots are escaped in some keys and not in others.
	from := string(c.layout)
	if strings.Trim(prefix, ".") != "" {
		from += session.Escape(prefix)
	}
	queues, end := map[string][]*mvccpb.KeyValue{}, clientv3.GetPrefixRangeEnd(from)
	for rev := int64(0); ; {
		resp, err := c.client.Get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(rev), clientv3.WithLimit(listPage))
		if err != nil {
			return nil, err
		}
		for _, kv := range resp.Kvs {
			if key, ok := c.keyOf(kv.Key); ok && strings.HasPrefix(key, prefix) {
				queues[key] = append(queues[key], kv)
			}
		}
		if !resp.More {
			return queues, nil
		}
		from = string(resp.Kvs[len(resp.Kvs)-1].Key) + "\x00"
		if rev == 0 {
			rev = resp.Header.Revision
		}
	}
}

func describe(kv *mvccpb.KeyValue) tiered.HolderInfo {
	r := parseRecord(kv.Value)
	if r.Owner == "" {
		return tiered.HolderInfo{Owner: path.Base(string(kv.Key))}
	}
	return tiered.HolderInfo{Owner: r.Owner, Share: r.share(), Age: session.Age(r.Since), Revoked: r.Revoked}
}

// Revoke implements [tiered.Inspector].
func (c *conn) Revoke(ctx context.Context, key, owner string) (bool, error) {
	resp, err := c.client.Get(ctx, c.dir(session.Escape(key)), clientv3.WithPrefix())
	if err != nil {
		return false, classify(err)
	}
	holders := resp.Kvs[:session.Admitted(queueOf(resp.Kvs))]
	i := slices.IndexFunc(holders, func(kv *mvccpb.KeyValue) bool { return describe(kv).Owner == owner })
	if i < 0 {
		return false, nil
	}
	kv, r := holders[i], parseRecord(holders[i].Value)
	if r.Owner == "" {
		return false, fmt.Errorf("etcd: %w; etcdctl lease revoke %x ends its hold", session.ErrForeign, kv.Lease)
	}
	r.Revoked = true
	node, lease := string(kv.Key), clientv3.LeaseID(kv.Lease)
	// The holder watches its guard. A guard that is gone must not be made again.
	tell := clientv3.OpTxn(
		[]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(c.guard(lease)), ">", 0)},
		[]clientv3.Op{clientv3.OpPut(c.guard(lease), owner, clientv3.WithLease(lease))}, nil)
	done, err := c.client.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(node), "=", kv.CreateRevision)).
		Then(clientv3.OpPut(node, r.String(), clientv3.WithLease(lease)), tell).
		Commit()
	if err != nil {
		return false, classify(err)
	}
	return done.Succeeded, nil
}

// Diagnose implements [tiered.Inspector].
func (c *conn) Diagnose(ctx context.Context) ([]tiered.Finding, error) {
	findings, err := session.Diagnose(ctx,
		func() (tiered.Finding, error) { return c.checkCompaction(ctx) },
		func() (tiered.Finding, error) { return c.checkMembers(ctx) },
		func() (tiered.Finding, error) { return c.checkSpace(ctx) },
		func() (tiered.Finding, error) { return c.checkLeases(ctx) },
	)
	return findings, classify(err)
}

func (c *conn) checkCompaction(ctx context.Context) (tiered.Finding, error) {
	const advice = "locks leave revisions behind until the store is full: start etcd with --auto-compaction-retention=5m"
	f := tiered.Finding{Check: "compaction"}
	resp, err := c.client.Get(ctx, c.offset(), clientv3.WithRev(1))
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		f.Severity, f.Detail = tiered.Healthy, "the history has been compacted"
	case err != nil:
		return f, err
	case resp.Header.Revision < longHistory:
		f.Severity, f.Detail = tiered.Warning, "the history has not been compacted yet; "+advice
	default:
		f.Severity, f.Detail = tiered.Danger, fmt.Sprintf("none of %d revisions has been compacted; %s", resp.Header.Revision, advice)
	}
	return f, nil
}

func (c *conn) checkMembers(ctx context.Context) (tiered.Finding, error) {
	f := tiered.Finding{Check: "members"}
	resp, err := c.client.MemberList(ctx)
	if err != nil {
		return f, err
	}
	voters := 0
	for _, m := range resp.Members {
		if !m.IsLearner {
			voters++
		}
	}
	return session.CheckVoters(voters), nil
}

func (c *conn) checkSpace(ctx context.Context) (tiered.Finding, error) {
	f := tiered.Finding{Check: "space", Severity: tiered.Healthy}
	var fullest float64
	var silent error
	for _, endpoint := range c.client.Endpoints() {
		ctx, cancel := context.WithTimeout(ctx, memberTimeout)
		status, err := c.client.Status(ctx, endpoint)
		cancel()
		if err != nil {
			silent = fmt.Errorf("%s: %w", endpoint, err)
			continue
		}
		if len(status.Errors) > 0 {
			f.Severity, f.Detail = tiered.Danger, endpoint+" reports: "+strings.Join(status.Errors, "; ")
			return f, nil
		}
		quota := status.DbSizeQuota
		if quota <= 0 {
			quota = defaultQuota
		}
		fullest = max(fullest, 100*float64(status.DbSize)/float64(quota))
	}
	f.Detail = fmt.Sprintf("the store takes %.0f%% of its quota", fullest)
	if fullest >= 80 {
		f.Severity = tiered.Danger
		f.Detail += ", and no lock is granted once it is full: compact and defragment it"
		return f, nil
	}
	return f, silent
}

func (c *conn) checkLeases(ctx context.Context) (tiered.Finding, error) {
	f := tiered.Finding{Check: "lease", Severity: tiered.Healthy}
	granted, err := c.client.Grant(ctx, 1)
	if err != nil {
		return f, err
	}
	_, _ = c.client.Revoke(ctx, granted.ID) // Failing that, it expires.
	f.Detail = fmt.Sprintf("the shortest lease is %d s", granted.TTL)
	if time.Duration(granted.TTL)*time.Second > session.DefaultLease {
		f.Severity = tiered.Warning
		f.Detail += ", so a dead holder blocks for longer than the default policy says: lower --election-timeout"
	}
	return f, nil
}
