package etcd

import (
	"context"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/internal/session"
)

// A link is a [session.Link] on one etcd lease.
type link struct {
	layout
	client *clientv3.Client
	events session.Events
	lease  clientv3.LeaseID

	// ctx ends with the link, and its watchers with it.
	ctx      context.Context
	cancel   context.CancelFunc
	watchers sync.WaitGroup

	// beats carries keep-alives until hangUp is called. Only Extend touches them.
	beats  pb.Lease_LeaseKeepAliveClient
	hangUp context.CancelFunc

	mu sync.Mutex
	// epoch is the last known revision of the guard. Every transaction is conditional on
	// it, so touching the guard voids all that are still on their way.
	epoch int64
	// names has the nodes that places have or may have.
	names   map[string]nameState
	watches map[string]*watch
}

func (c *conn) open(ctx context.Context, length time.Duration, events session.Events) (*link, session.Term, error) {
	sent := time.Now()
	granted, err := c.client.Grant(ctx, int64(length/time.Second))
	if err != nil {
		return nil, session.Term{}, classify(err)
	}
	put, err := c.client.Put(ctx, c.guard(granted.ID), "", clientv3.WithLease(granted.ID))
	if err != nil {
		_, _ = c.client.Revoke(ctx, granted.ID) // Failing that, it expires.
		return nil, session.Term{}, classify(err)
	}
	l := &link{
		layout: c.layout, client: c.client, events: events, lease: granted.ID, epoch: put.Header.Revision,
		names: map[string]nameState{}, watches: map[string]*watch{},
	}
	// A member that is cut off from the leader then says so, and does not fall silent.
	l.ctx, l.cancel = context.WithCancel(clientv3.WithRequireLeader(context.Background()))
	l.watchers.Go(l.watchGuard)
	return l, session.Term{Length: time.Duration(granted.TTL) * time.Second, Since: sent}, nil
}

// Extend implements [session.Link].
func (l *link) Extend(ctx context.Context) (time.Time, error) {
	sent := time.Now()
	ttl, err := l.keepAlive(ctx)
	if err == nil && ttl <= 0 {
		return time.Time{}, session.ErrLost
	}
	return sent.Add(time.Duration(ttl) * time.Second), classify(err)
}

// keepAlive sends one keep-alive, and returns the TTL in its answer.
//
// Client.KeepAlive does not tell when it sent what. KeepAliveOnce opens a stream for each
// call, and each stream logs in anew, which costs the server a password hash.
func (l *link) keepAlive(ctx context.Context) (ttl int64, err error) {
	if l.client.ActiveConnection() == nil { // The client of an embedded server has none.
		resp, err := l.client.KeepAliveOnce(ctx, l.lease)
		if err != nil {
			return 0, err
		}
		return resp.TTL, nil
	}
	streamCtx := l.ctx
	if l.beats == nil {
		streamCtx, l.hangUp = context.WithCancel(l.ctx)
	}
	stop := context.AfterFunc(ctx, l.hangUp)
	defer func() {
		// A late answer must never be taken for that of a later request.
		if !stop() || err != nil {
			l.hangUp()
			l.beats = nil
		}
	}()
	if l.beats == nil {
		if l.beats, err = clientv3.RetryLeaseClient(l.client).LeaseKeepAlive(streamCtx); err != nil {
			return 0, err
		}
	}
	if err := l.beats.Send(&pb.LeaseKeepAliveRequest{ID: int64(l.lease)}); err != nil {
		return 0, err
	}
	resp, err := l.beats.Recv()
	return resp.GetTTL(), err
}

// Close implements [session.Link].
func (l *link) Close(ctx context.Context, end bool) {
	l.mu.Lock()
	l.cancel()
	l.mu.Unlock()
	if end {
		_, _ = l.client.Revoke(ctx, l.lease) // Failing that, it expires.
	}
	l.watchers.Wait()
}
