package etcd

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/internal/session"
)

// Apply implements [session.Link] with one transaction:
//
//	if the guard is as last seen:  step, step, …  [read the offset]  [touch the guard]
//	else:                          read the guard
func (l *link) Apply(ctx context.Context, steps []*session.Step) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	if s := steps[0]; len(steps) == 1 && s.Final && !s.Doubt {
		l.deleteAlone(ctx, s)
		return
	}

	ops := make([]clientv3.Op, 0, len(steps)+2)
	var doubt, reads bool
	for _, s := range steps {
		doubt = doubt || s.Doubt && (s.Kind == session.Enter || s.Kind == session.Leave)
		reads = reads || s.Kind == session.Enter || s.Kind == session.Look
		ops = append(ops, l.request(s))
	}
	if reads {
		ops = append(ops, clientv3.OpGet(l.offset()))
	}

	resp, err := l.commit(ctx, ops, doubt)
	if err != nil {
		for _, s := range steps {
			s.Err = err
		}
		return
	}
	var offset int64
	if reads {
		if kvs := resp.Responses[len(ops)-1].GetResponseRange().Kvs; len(kvs) > 0 {
			offset, err = session.ParseNumber(l.offset(), kvs[0].Value)
		}
	}
	for i, s := range steps {
		s.Rev, s.Offset = resp.Header.Revision, offset
		l.answer(s, resp.Responses[i])
		if s.Queue != nil {
			s.Err = err
		}
	}
}

// deleteAlone spares the server a transaction. No guard can stop this request, so if it
// goes unanswered, the node's name is never used again.
func (l *link) deleteAlone(ctx context.Context, s *session.Step) {
	resp, err := l.client.Delete(ctx, s.Node.Name)
	if s.Err = classify(err); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.names[s.Node.Name] = spoiled
		return
	}
	s.Done = resp.Deleted > 0
	l.free(s)
}

// commit runs ops under the guard. With touch, no write that was sent before can be
// applied afterwards.
func (l *link) commit(ctx context.Context, ops []clientv3.Op, touch bool) (*clientv3.TxnResponse, error) {
	guard := l.guard(l.lease)
	if touch {
		ops = append(ops, clientv3.OpPut(guard, "", clientv3.WithLease(l.lease)))
	}
	for {
		resp, err := l.client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(guard), "=", l.seenEpoch(0))).
			Then(ops...).
			Else(clientv3.OpGet(guard)).
			Commit()
		if err != nil {
			return nil, classify(err)
		}
		if resp.Succeeded {
			if touch {
				l.seenEpoch(resp.Header.Revision)
			}
			return resp, nil
		}
		kvs := resp.Responses[0].GetResponseRange().Kvs
		if len(kvs) == 0 {
			return nil, session.ErrLost
		}
		l.seenEpoch(kvs[0].ModRevision)
	}
}

// seenEpoch takes note of a revision of the guard, and returns the latest.
func (l *link) seenEpoch(rev int64) int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch = max(l.epoch, rev)
	return l.epoch
}

func (l *link) request(s *session.Step) clientv3.Op {
	switch s.Kind {
	case session.Enter:
		return l.enter(s)
	case session.Look:
		return clientv3.OpGet(l.dir(s.Lock), clientv3.WithPrefix())
	case session.Leave:
		return clientv3.OpDelete(s.Node.Name)
	case session.Lift:
		return putIfGreater(l.offset(), s.Value, session.FormatNumber(s.Value))
	case session.Mark:
		return putIfGreater(l.mark(s.Lock), s.Value, session.FormatMark(s.Value, s.Owner))
	default:
		return clientv3.OpGet(s.Node.Name)
	}
}

// enter returns a nested transaction that succeeds if it has made the node and that is
// the whole queue. Otherwise its last answer is the queue.
func (l *link) enter(s *session.Step) clientv3.Op {
	if s.Node.Name == "" {
		s.Node.Name = l.reserve(s.Lock)
	}
	dir := l.dir(s.Lock)
	value := record{Owner: s.Owner, Weight: s.Share.Weight, Capacity: s.Share.Capacity, Since: time.Now().UnixMilli()}
	// Putting the node again, after a doubt, keeps its revision of creation.
	put := clientv3.OpPut(s.Node.Name, value.String(), clientv3.WithLease(l.lease))
	var otherwise []clientv3.Op
	if !s.Shy {
		otherwise = []clientv3.Op{put, clientv3.OpGet(dir, clientv3.WithPrefix())}
	}
	empty := clientv3.Compare(clientv3.CreateRevision(dir), "=", 0).WithPrefix()
	return clientv3.OpTxn([]clientv3.Cmp{empty}, []clientv3.Op{put}, otherwise)
}

// putIfGreater returns a nested transaction that reads key if it holds n or more, and
// otherwise stores value. A comparison with a missing key is false.
func putIfGreater(key string, n int64, value string) clientv3.Op {
	// "~" sorts after the space that parts a mark from its owner.
	atLeast := clientv3.Compare(clientv3.Value(key), ">", session.FormatNumber(n-1)+"~")
	return clientv3.OpTxn([]clientv3.Cmp{atLeast}, []clientv3.Op{clientv3.OpGet(key)}, []clientv3.Op{clientv3.OpPut(key, value)})
}

func (l *link) answer(s *session.Step, resp *pb.ResponseOp) {
	nested := resp.GetResponseTxn()
	switch s.Kind {
	case session.Enter:
		switch {
		case nested.Succeeded:
			s.Node.Seq = s.Rev
			s.Queue = []session.Entry{{Node: s.Node, Share: s.Share}}
		case s.Shy:
			l.free(s)
		default:
			s.Queue = queueOf(nested.Responses[1].GetResponseRange().Kvs)
		}
	case session.Look:
		s.Queue = queueOf(resp.GetResponseRange().Kvs)
	case session.Check:
		kvs := resp.GetResponseRange().Kvs
		s.Done = len(kvs) > 0 && kvs[0].CreateRevision == s.Node.Seq
		s.Revoked = s.Done && kvs[0].Version > 1 && parseRecord(kvs[0].Value).Revoked
	case session.Leave:
		s.Done = resp.GetResponseDeleteRange().Deleted > 0
		l.free(s)
	case session.Mark:
		s.Done = !nested.Succeeded || session.Marked(s, nested.Responses[0].GetResponseRange().Kvs[0].Value)
	case session.Lift:
	}
}

// A nameState says whether a new node may have a name.
type nameState uint8

const (
	vacant nameState = iota
	reserved
	spoiled
)

// reserve returns the first name in a queue that no place of this session has.
func (l *link) reserve(lock string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for n := 0; ; n++ {
		name := l.node(lock, l.lease, n)
		if l.names[name] == vacant {
			l.names[name] = reserved
			return name
		}
	}
}

// free gives up the name of a node that is gone, and that no guarded write can touch.
func (l *link) free(s *session.Step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.names[s.Node.Name] != spoiled {
		delete(l.names, s.Node.Name)
	}
	s.Node = session.Node{}
}
