package etcd

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	// watchLinger is how long a queue stays watched after its last waiter was heard of. A
	// waiter is heard of every second, and a key that was contended tends to be so again.
	watchLinger = 5 * time.Second
	// rewatchPause keeps a watch that cannot be made from spinning.
	rewatchPause = 100 * time.Millisecond
)

// A watch hears of the deletions in one queue.
type watch struct {
	cancel context.CancelFunc
	used   time.Time
	// heard is the revision of the last deletion that was passed on, or of the watch's start.
	heard int64
}

// Watch implements [session.Link].
func (l *link) Watch(lock, _ string, rev int64) (late bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	w := l.watches[lock]
	if w == nil {
		ctx, cancel := context.WithCancel(l.ctx)
		w = &watch{cancel: cancel}
		l.watches[lock] = w
		l.watchers.Go(func() { l.watchQueue(ctx, lock, w) })
	}
	w.used = time.Now()
	return w.heard > rev
}

func (l *link) watchQueue(ctx context.Context, lock string, w *watch) {
	hear := func(rev int64) {
		l.mu.Lock()
		defer l.mu.Unlock()
		w.heard = max(w.heard, rev)
	}
	l.follow(ctx, l.dir(lock), func(resp clientv3.WatchResponse) {
		if resp.Created {
			hear(resp.Header.Revision)
			l.events.Missed(lock)
		}
		for _, e := range resp.Events {
			hear(e.Kv.ModRevision)
			l.events.Left(lock, string(e.Kv.Key))
		}
	}, clientv3.WithPrefix(), clientv3.WithFilterPut())
}

// watchGuard hears of revocations, and of the end of the lease.
func (l *link) watchGuard() {
	l.follow(l.ctx, l.guard(l.lease), func(resp clientv3.WatchResponse) {
		if resp.Created && resp.Header.Revision > l.seenEpoch(0) {
			l.events.WakeAll()
		}
		for _, e := range resp.Events {
			switch {
			case e.Type == mvccpb.Event_DELETE:
				l.events.Lost()
			case len(e.Kv.Value) > 0:
				l.seenEpoch(e.Kv.ModRevision)
				l.events.Wake(string(e.Kv.Value))
			}
		}
	})
}

// follow watches key until ctx ends, and starts over when etcd ends the watch, as it does
// after a compaction or without a leader.
//
// A watch starts now, and its creation is reported so that the gap can be made up for by
// reading. One that starts in the past would be served only every 100 ms.
func (l *link) follow(ctx context.Context, key string, handle func(clientv3.WatchResponse), opts ...clientv3.OpOption) {
	opts = append(opts, clientv3.WithCreatedNotify())
	for ctx.Err() == nil {
		for responses, open := l.client.Watch(ctx, key, opts...), true; open; {
			var resp clientv3.WatchResponse
			select {
			case resp, open = <-responses:
			case <-ctx.Done():
				return // A stream that is stuck would not close the channel.
			}
			if open && resp.Err() == nil {
				handle(resp)
			}
		}
		select {
		case <-time.After(rewatchPause):
		case <-ctx.Done():
		}
	}
}

// Tidy implements [session.Link].
func (l *link) Tidy(context.Context) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for lock, w := range l.watches {
		if time.Since(w.used) > watchLinger {
			w.cancel()
			delete(l.watches, lock)
		}
	}
}
